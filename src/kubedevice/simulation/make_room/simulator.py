"""Plays evictions and placements in a planner's snapshot. Everything is undone with the snapshot's transaction."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from kubedevice.allocator import AllocationError, MissingClass, in_turn
from kubedevice.model.core import Pod
from kubedevice.scheduling.claims import MissingClaim
from kubedevice.scheduling.gang import Gang
from kubedevice.scheduling.outcome import NodeFit, Outcome, Verdict
from kubedevice.scheduling.ranking import Ranking
from kubedevice.scheduling.snapshot import NodeInfo, NodeSet
from kubedevice.simulation.admission.refusal import Refused
from kubedevice.simulation.make_room.affinity import looks_beyond_node
from kubedevice.simulation.make_room.movable import Group
from kubedevice.simulation.planner import Pending, Planner

if TYPE_CHECKING:
    from kubedevice.simulation.gangs.turns import Gangs


class GroupMove(NamedTuple):
    """Some pods that go together, and the node that their replacements get."""

    group: Group
    to: NodeInfo


def size_of(moves: Sequence[GroupMove]) -> int:
    """How many pods are moved."""
    return sum(len(each.group.pods) for each in moves)


class OutOfSteps(Exception):
    """The search has reached its limit."""


class Simulator:
    """A planner in which pods are moved, with a count of the work that is done."""

    def __init__(self, planner: Planner, gangs: "Gangs | None") -> None:
        self.planner, self.snapshot, self.gangs = planner, planner.snapshot, gangs
        self.moves: list[GroupMove] = []
        self.moved: set[Group] = set()
        """Those that have been evicted."""
        self.terminating: list[tuple[Pod, NodeInfo]] = []
        """The pods that are being deleted and count as gone, each with its node."""
        self.steps_left = float("inf")

    def spend(self, steps: float = 1) -> None:
        """A step is about the work of trying one pod on one node. Raises OutOfSteps."""
        self.steps_left -= steps
        if self.steps_left < 0:
            raise OutOfSteps

    def gang_of(self, pod: Pod) -> Gang | None:
        return self.gangs.gang_of.get(pod.key) if self.gangs else None

    def ranking(self, pod: Pod) -> Ranking | None:
        """The pod's plugins, ready to be asked, whatever its gates and quota. None if it is refused for every node."""
        planner = self.planner
        with suppress(Refused, MissingClaim, MissingClass, AllocationError):
            if not isinstance(pending := planner.admit(pod), Pending):
                admitted = planner.creation.admitted(pod)[0]
                pending = Pending(admitted, planner.claims_of(admitted), "")
            ranking = planner.framework.ranking(pending.pod, pending.claims)
            ranking.pod_info.pod = pending.pod
            return None if ranking.pod_info.pre_filter() else ranking
        return None

    def fitting(self, pod: Pod, nodes: NodeSet) -> Iterator[NodeInfo]:
        """Those of the nodes that would take the pod now."""
        self.spend()
        if nodes & self.snapshot.all_nodes and (ranking := self.ranking(pod)):
            passing = ranking.filtered(nodes)[0] & ~ranking.devices.all_refused
            yield from (node for node in self.snapshot.nodes_in(passing) if self.has_devices(ranking, node))

    def has_devices(self, ranking: Ranking, node: NodeInfo) -> bool:
        pod_info = ranking.pod_info
        with suppress(AllocationError):
            answer = ranking.devices.answer(node, partial(pod_info.find_devices, budget=self.planner.framework.budget))
            return isinstance(answer, NodeFit) and not pod_info.filter_cost(node, answer)
        return False

    def fits(self, pod: Pod, nodes: NodeSet) -> bool:
        return any(self.fitting(pod, nodes))

    def might_fit(self, pod: Pod, nodes: NodeSet) -> bool:
        """Whether it fits, or could once other pods have landed that its affinity or spread counts."""
        if not looks_beyond_node(pod):
            return self.fits(pod, nodes)
        if not (ranking := self.ranking(pod)):
            return False
        ranking.filtered(nodes)
        return any(self.has_devices(ranking, each) for each in self.snapshot.nodes_in(ranking.table.passing & nodes))

    def let_end(self, pods: Sequence[Pod]) -> None:
        """Takes away pods that are being deleted."""
        self.terminating = [(pod, self.snapshot.node_of[pod.key]) for pod in pods]
        for pod in pods:
            self.planner.delete(pod)

    def evict(self, group: Group) -> None:
        for pod in group.pods:
            self.planner.delete(pod)
        self.moved.add(group)
        self.snapshot.on_undo(partial(self.moved.discard, group))

    def land(self, group: Group, nodes: NodeSet) -> list[Outcome]:
        """Gives an evicted group's replacements the best of those nodes.

        It returns nothing unless all certainly fit, and the caller must then undo what it has done.
        """
        outcomes = []
        for pod in group.replacements:
            self.spend(2)
            outcome = self.planner.decide(pod, may_preempt=False, within=nodes)
            if outcome.verdict is not Verdict.FITS:
                return []
            self.planner.commit(pod, outcome)
            outcomes.append(outcome)
            nodes = self.snapshot.nodes[outcome.node].bit
        self.moves.append(GroupMove(group, self.snapshot.nodes[outcomes[0].node]))
        self.snapshot.on_undo(self.moves.pop)
        return outcomes

    def play(self, moves: Sequence[GroupMove]) -> bool:
        """Makes the moves in order, and says whether all succeed."""
        for group, to in moves:
            self.evict(group)
            if not self.land(group, to.bit):
                return False
        return True

    def occupy(self, pod: Pod, nodes: NodeSet) -> NodeSet:
        """Puts a waiting pod on the best of those nodes, whatever its gates and its gang. Returns that node, or 0."""
        self.spend(2)
        if pod.spec.scheduling_gates:
            pod = replace(pod, spec=replace(pod.spec, scheduling_gates=()))
        if not (outcome := self.planner.decide(pod, may_preempt=False, within=nodes)).node:
            return 0
        self.planner.commit(pod, outcome)
        return self.snapshot.nodes[outcome.node].bit

    def uses_shared_pool(self, pod: Pod) -> bool:
        """Whether it might get devices that more than one node can reach."""
        slices = self.snapshot.inventory.shared_slices
        if not slices or not (ranking := self.ranking(pod)):
            return False
        requests = ranking.devices.plugin.widest_demand.requests
        return any(in_turn(each.selections, x)[0] for _, group in requests for each in group for x in slices)
