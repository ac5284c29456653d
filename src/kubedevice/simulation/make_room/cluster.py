"""Plays evictions and placements in a planner's snapshot. Everything is undone with the snapshot's transaction."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from kubedevice.allocator import AllocationError, MissingClass, in_turn
from kubedevice.model.core import HOSTNAME, Pod, PodAffinityTerm
from kubedevice.model.meta import NamespacedName
from kubedevice.scheduling.claims import MissingClaim
from kubedevice.scheduling.gang import Decision, Gang
from kubedevice.scheduling.outcome import DEPENDS_ON, NodeFit, Outcome, Verdict
from kubedevice.scheduling.ranking import Ranking
from kubedevice.scheduling.retries import waits_for_pods
from kubedevice.scheduling.snapshot import NodeInfo, NodeSet
from kubedevice.simulation.admission.refusal import Refused
from kubedevice.simulation.make_room.movable import Group
from kubedevice.simulation.planner import Pending, Planner

if TYPE_CHECKING:
    from kubedevice.simulation.gangs.turns import Gangs


class Move(NamedTuple):
    """Some pods that go together, and the node that their replacements get."""

    group: Group
    to: NodeInfo


def size_of(moves: Sequence[Move]) -> int:
    """How many pods are moved."""
    return sum(len(each.group.pods) for each in moves)


class OutOfSteps(Exception):
    """The search has reached its limit."""


@dataclass
class Turns:
    """What becomes of some waiting pods."""

    placed: dict[NamespacedName, tuple[Pod, Outcome]] = field(default_factory=dict)
    """Those that certainly fit, in the order of their placing."""
    refused: dict[NamespacedName, tuple[Pod, Outcome]] = field(default_factory=dict)
    """The others, each as its gang's scheduler has edited it."""
    gangs: dict[Gang, Decision] = field(default_factory=dict)
    arranged: Sequence[NamespacedName] = ()
    """Those that went first, in this order, to nodes that we chose."""


class Cluster:
    """A planner in which pods are moved, with a count of the work that is done."""

    def __init__(self, planner: Planner, gangs: "Gangs | None") -> None:
        self.planner, self.snapshot, self.gangs = planner, planner.snapshot, gangs
        self.moves: list[Move] = []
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
        self.moves.append(Move(group, self.snapshot.nodes[outcomes[0].node]))
        self.snapshot.on_undo(self.moves.pop)
        return outcomes

    def play(self, moves: Sequence[Move]) -> bool:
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

    def place(self, pods: Sequence[Pod], may_preempt: bool = False) -> Turns:
        """Gives waiting pods their turns, as `plan` would."""
        turns = Turns()
        for pod in pods:
            if not (gang := self.gang_of(pod)):
                self._place_pod(pod, may_preempt, turns)
            elif gang not in turns.gangs:
                self._place_gang(gang, may_preempt, turns)
        before = 0
        while before < (before := len(turns.placed)):
            for pod, outcome in list(turns.refused.values()):
                if not outcome.is_final and (waits_for_pods(outcome) or outcome.code == DEPENDS_ON):
                    self._place_pod(pod, may_preempt, turns)
        return turns

    def _place_pod(self, pod: Pod, may_preempt: bool, turns: Turns) -> None:
        self.spend(2)
        outcome = self.planner.decide(pod, may_preempt)
        if outcome.node:
            self.planner.commit(pod, outcome)
        else:
            self.planner.leave_pending(pod)
        turns.refused.pop(pod.key, None)
        (turns.placed if outcome.verdict is Verdict.FITS else turns.refused)[pod.key] = pod, outcome

    def _place_gang(self, gang: Gang, may_preempt: bool, turns: Turns) -> None:
        from kubedevice.simulation.gangs.trial import Trial

        assert self.gangs
        self.spend(4 * len(gang.pods))
        trial = Trial(self.planner, self.gangs.schedulers)
        decision = turns.gangs[gang] = trial.run(gang)
        for key, (pod, outcome) in trial.placed.items() if decision.fits else ():
            (turns.placed if outcome.verdict is Verdict.FITS else turns.refused)[key] = pod, outcome
        for pod in decision.released if decision.fits else ():
            self._place_pod(pod, may_preempt, turns)
        verdict = Verdict.DOES_NOT_FIT if decision.fits else decision.verdict
        left_out = Outcome(verdict, decision.message, code=decision.code, is_final=True)
        turns.refused |= {
            pod.key: (pod, left_out)
            for pod in gang.pods
            if pod.key not in turns.placed and pod.key not in turns.refused
        }

    def uses_shared_pool(self, pod: Pod) -> bool:
        """Whether it might get devices that more than one node can reach."""
        slices = self.snapshot.inventory.shared_slices
        if not slices or not (ranking := self.ranking(pod)):
            return False
        requests = ranking.devices.plugin.widest_demand.requests
        return any(in_turn(each.selections, x)[0] for _, group in requests for each in group for x in slices)


def required_terms(pod: Pod) -> tuple[Sequence[PodAffinityTerm], Sequence[PodAffinityTerm]]:
    """Those of its affinity for other pods, and those of its anti-affinity."""
    rules = (pod.spec.affinity.pod_affinity, pod.spec.affinity.pod_anti_affinity) if pod.spec.affinity else (None, None)
    near, far = (each.required_during_scheduling_ignored_during_execution if each else () for each in rules)
    return near, far


def looks_beyond_node(pod: Pod) -> bool:
    """Whether a pod that lands on one node may decide if this one fits on another."""
    near, far = required_terms(pod)
    is_spread = any(each.when_unsatisfiable == "DoNotSchedule" for each in pod.spec.topology_spread_constraints)
    return bool(near) or is_spread or any(each.topology_key != HOSTNAME for each in far)


def counts(pod: Pod, other: Pod) -> bool:
    """Whether a rule by which the pod looks beyond its node may select the other."""
    near, far = required_terms(pod)
    is_near = pod.namespace == other.namespace
    terms = (*near, *(each for each in far if each.topology_key != HOSTNAME))
    selectors = [x.label_selector for x in terms if is_near or x.namespaces or x.namespace_selector is not None]
    spread = pod.spec.topology_spread_constraints if is_near else ()
    selectors += (each.label_selector for each in spread if each.when_unsatisfiable == "DoNotSchedule")
    return any(each is not None and each.matches(other.metadata.labels) for each in selectors)
