"""Works out the cordons with which some moves succeed whichever fitting node the scheduler picks, or says why none do.

Scores are not relied on, since the scheduler draws among the best and samples a large cluster. A replacement is left to
land where it will if more nodes would take it than the pods before it could fill. Otherwise every other node that
would take it is cordoned. Where a pending pod could take a place meanwhile, the node gets a taint, which only the pod
that the place is for is made to tolerate.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby, islice

from kubedevice.model.core import Pod
from kubedevice.model.meta import NamespacedName
from kubedevice.scheduling.outcome import Outcome
from kubedevice.scheduling.preemption import Priorities
from kubedevice.scheduling.snapshot import NodeInfo, NodeSet, union
from kubedevice.simulation.make_room.affinity import counts, looks_beyond_node, required_terms
from kubedevice.simulation.make_room.bounds import Bounds, Needs, Resource
from kubedevice.simulation.make_room.movable import Group, ignores_cordons, named_claims
from kubedevice.simulation.make_room.simulator import GroupMove
from kubedevice.simulation.make_room.turns import Turns, take_turns
from kubedevice.simulation.make_room.waiting import Waiting
from kubedevice.simulation.queued_workloads import suspended_in_queues


class Uncertain(Exception):
    """The moves would work only with luck. The message says why."""


@dataclass
class Stage:
    """One move, or the arrival of some of the pods that the room is for."""

    pods: Sequence[Pod]
    """Those that get a node."""
    closed: NodeSet = 0
    """The nodes that must be cordoned meanwhile."""
    opened: NodeSet = 0
    """Those that must not be."""
    is_contested: bool = False
    """Whether another pod might take the place, so that the opened nodes need the taint."""
    move: GroupMove | None = None
    outcomes: Sequence[Outcome] = ()
    """Of a move's replacements."""
    is_free: bool = False
    """Whether a replacement may land on another node than its move says."""


@dataclass
class Steering:
    """The stages of some moves, in order."""

    stages: list[Stage] = field(default_factory=list)
    reserved: NodeSet = 0
    """The nodes on which a pending pod would land unless they were cordoned from the start."""
    fit_already: dict[NamespacedName, NodeSet] = field(default_factory=dict)
    """The pending pods that some of those nodes would take without any move, and so may have by the first step."""
    terminating: Sequence[tuple[Pod, str]] = ()
    """The pods that are being deleted and must have ended first, each with its node."""
    arranged: dict[NamespacedName, Outcome] = field(default_factory=dict)
    """The pending pods that are let in first, in this order, on nodes that the scheduler might not choose."""


def _bits(nodes: Iterable[NodeInfo]) -> NodeSet:
    return union(each.bit for each in nodes)


def _may_land_anywhere(group: Group, everyone: Sequence[Pod]) -> bool:
    """False if another of those pods depends on where its claims are allocated, or vies with it for new volumes."""
    named = set().union(*map(named_claims, group.pods))
    makes_volumes = any(each.ephemeral for pod in group.pods for each in pod.spec.volumes)
    for other in (x for x in everyone if (named or makes_volumes) and all(x is not y for y in group.replacements)):
        if named & named_claims(other) or (makes_volumes and any(x.claim_name(other.name) for x in other.spec.volumes)):
            return False
    return True


class Steerer:
    """Confirms moves by playing them. Use it while the cluster is as the input has it."""

    def __init__(self, bounds: Bounds, waiting: Waiting) -> None:
        self._bounds, self._simulator, self._snapshot = bounds, bounds.simulator, bounds.snapshot
        self._waiting, self._planner = waiting, bounds.simulator.planner
        self._asked = waiting.keys
        scenario, before = self._planner.scenario, waiting.before
        outcomes = (outcome for _, outcome in (*before.placed.values(), *before.refused.values()))
        self._victims = {pod.key for each in outcomes for pod in each.victims}
        """Those that are preempted even if nothing is moved."""
        terminating = self._simulator.terminating
        self._ending = _bits(node for _, node in terminating)
        """The nodes whose room is not free yet, so that no replacement can count on them unless the steps wait."""
        # A ReplicaSet replaces a pod as soon as that is deleted, but other controllers may wait for its end.
        is_due = any(pod.controller and pod.controller.kind != "ReplicaSet" for pod, _ in terminating)
        self._has_unseen_rivals = is_due or bool(
            self._victims or scenario.rollouts or any(suspended_in_queues(scenario))
        )
        """Whether pods may yet be created, or come by preempting."""
        self._schedulable = [x for x in waiting.pending if x.key in before.placed or self._simulator.might_fit(x, -1)]
        """The pending pods that may get a node at any moment."""
        self._is_uniform = len({self._simulator.ranking(pod) for pod in waiting.asked}) == 1

    def steer(self, moves: Sequence[GroupMove]) -> Steering:
        """Raises Uncertain. The pods that are asked about fit after the moves as they are given."""
        groups = [each.group for each in moves]
        actors = [*(pod for each in groups for pod in each.replacements), *self._waiting.asked]
        everyone = [*actors, *(pod for pod in self._waiting.pending if pod.key not in self._asked)]
        interdependent = self._interdependent(everyone, len(actors))
        steered = {
            x for x in groups if not _may_land_anywhere(x, everyone) or any(pod.key in interdependent for pod in x.pods)
        }
        try:
            return self._settled(moves, steered, interdependent)
        except Uncertain:
            if len(steered) == len(groups):
                raise
        return self._settled(moves, set(groups), interdependent)

    def _interdependent(self, pods: Sequence[Pod], actors: int) -> set[NamespacedName]:
        """Those whose landing may decide whether another of the pods fits elsewhere. The first `actors` must fit."""
        found = set()
        for index, pod in enumerate(pods):
            for other in (pods if index < actors else pods[:actors]) if looks_beyond_node(pod) else ():
                if other is not pod and not (pod.key in found and other.key in found) and counts(pod, other):
                    found |= {pod.key, other.key}
        pooled = [pod.key for pod in pods if self._simulator.uses_shared_pool(pod)]
        return found.union(pooled if len(pooled) > 1 and pooled[0] in {pod.key for pod in pods[:actors]} else ())

    def _settled(
        self, moves: Sequence[GroupMove], steered: set[Group], interdependent: set[NamespacedName]
    ) -> Steering:
        """Widens the nodes that are kept from unsteered pods, and the moves that are `steered`, until both hold."""
        turns = self._expected(moves, [each.to.bit for each in moves])[1]
        kept = _bits(each.group.node for each in moves)
        while True:
            kept |= self._nodes_of(turns.placed.values()) | _bits(to for group, to in moves if group in steered)
            known = len(steered)
            with self._snapshot.transaction():
                steering = self._moves(moves, steered, kept, interdependent)
                if len(steered) > known or steering.reserved & ~kept:
                    kept |= steering.reserved
                    continue
            sure = [each.opened & ~(self._ending & ~kept) for each in steering.stages]
            outcomes, turns = self._expected(moves, sure)
            if not self._nodes_of(turns.placed.values()) & ~kept:
                break
        with self._snapshot.transaction():
            steering = self._moves(moves, steered, kept, interdependent)
            steering.stages += self._arrivals(turns, interdependent)
        steering.arranged = {key: turns.placed[key][1] for key in turns.arranged}
        for stage, landed in zip(steering.stages, outcomes, strict=False):
            assert stage.move
            stage.move, stage.outcomes = stage.move._replace(to=self._snapshot.nodes[landed[0].node]), landed
        actors = [pod for stage in steering.stages for pod in stage.pods]
        steering.terminating = [
            (pod, node.name)
            for pod, node in self._simulator.terminating
            if node.bit & kept or any(self._bears_on(pod, each) for each in actors)
        ]
        return steering

    def _bears_on(self, pod: Pod, other: Pod) -> bool:
        """Whether a pod may keep the other from any node."""
        shares_pool = pod.spec.resource_claims and self._simulator.uses_shared_pool(other)
        return bool(counts(pod, other) or counts(other, pod) or named_claims(pod) & named_claims(other) or shares_pool)

    def _nodes_of(self, placed: Iterable[tuple[Pod, Outcome]]) -> NodeSet:
        return self._snapshot.named(outcome.node for _, outcome in placed)

    def _expected(self, moves: Sequence[GroupMove], opened: Sequence[NodeSet]) -> tuple[list[list[Outcome]], Turns]:
        """Where the scheduler's scores put the replacements and the pods that are asked about. Raises Uncertain."""
        simulator, waiting, outcomes = self._simulator, self._waiting, []
        with self._snapshot.transaction():
            for (group, _), nodes in zip(moves, opened, strict=True):
                simulator.evict(group)
                outcomes.append(simulator.land(group, nodes))
            turns = waiting.place()
            if not all(outcomes) or turns.refused:
                raise Uncertain("the scheduler would put a pod where it is in the way")
            for pod, outcome in take_turns(simulator, waiting.rest, may_preempt=True).placed.values():
                for victim in (each for each in outcome.victims if each.key not in self._victims):
                    raise Uncertain(f"the pending pod {pod.full_name} would then preempt {victim.full_name}")
        turns.placed = {key: each for key, each in turns.placed.items() if key in self._asked}
        return outcomes, turns

    def _moves(
        self, moves: Sequence[GroupMove], steered: set[Group], kept: NodeSet, interdependent: set[NamespacedName]
    ) -> Steering:
        """Plays the moves but lands no unsteered replacement, which leaves each node the most room that it may have.

        Those that cannot be left to the scheduler are added to `steered`.
        """
        simulator, steering = self._simulator, Steering()
        unsteered = [pod for pod in self._schedulable if pod.key not in interdependent]
        fit_already = {pod.key: nodes for pod in unsteered if (nodes := _bits(simulator.fitting(pod, kept)))}
        steering.fit_already = {key: nodes for key, nodes in fit_already.items() if moves or key not in self._asked}
        is_foreseeable = not (self._has_unseen_rivals or any(map(looks_beyond_node, unsteered)))
        steering.reserved = union(fit_already.values()) if is_foreseeable else kept
        for index, move in enumerate(moves):
            group, to = move
            awaited = _bits(each.to for each in moves[index:] if each.group in steered)
            steering.reserved |= self._reached(kept, interdependent, awaited)
            simulator.evict(group)
            steering.reserved |= self._reached(kept, interdependent, awaited)
            if self._rivals(group.node.bit & ~steering.reserved):
                steering.reserved |= group.node.bit
            pod = group.replacements[0]
            if group not in steered and (choice := self._choice(group, kept | self._ending, unsteered)):
                closed = self._reached_by(group.replacements, kept) | group.node.bit | self._too_small(group, ~kept)
                # While a pod is still ending, it may keep its own replacement from every node with room.
                closed |= union(map(self._preemptible, filter(looks_beyond_node, group.replacements)))
                ending = self._reached_by(group.replacements, self._ending & ~kept)
                closed |= ending if group.pods[1:] else 0  # as yet they may have room for only some of the pods
                is_free = choice > 1 or bool(ending & ~closed)
                stage = Stage(group.replacements, closed, ~(kept | closed), move=move, is_free=is_free)
                unsteered += group.replacements
            else:
                steered.add(group)
                stage = self._steered_stage(move)
                if not simulator.land(group, to.bit):
                    raise Uncertain(f"{pod.full_name} would not fit on {to.name} if other pods landed elsewhere")
            steering.stages.append(stage)
        steering.reserved |= self._reached(kept, interdependent, 0)
        return steering

    def _steered_stage(self, move: GroupMove) -> Stage:
        (group, to), pods = move, move.group.replacements
        closed = union(_bits(self._simulator.fitting(pod, -1)) for pod in pods) | group.node.bit
        is_contested = self._rivals(to.bit)
        if is_contested or to is group.node:  # it is pending for a moment
            closed |= union(map(self._preemptible, pods))
        return Stage(pods, closed & ~to.bit, to.bit, is_contested, move)

    def _rivals(self, nodes: NodeSet, but: Iterable[Pod] = ()) -> bool:
        """Whether a pending pod might land on one of the nodes, or preempt there."""
        own = {pod.key for pod in but}
        pods = (pod for pod in self._waiting.pending if pod.key not in own)
        may_take = (self._simulator.might_fit(pod, nodes) or self._preemptible(pod, nodes) for pod in pods)
        return bool(nodes) and (self._has_unseen_rivals or any(may_take))

    def _reached(self, kept: NodeSet, interdependent: set[NamespacedName], awaited: NodeSet) -> NodeSet:
        """The nodes that would take a pending pod which has to wait. Raises Uncertain if no cordon holds one back."""
        found = 0
        for pod in self._waiting.pending:
            is_interdependent, is_unstoppable = pod.key in interdependent, ignores_cordons(self._planner, pod)
            if (is_interdependent or is_unstoppable) and (
                nodes := _bits(self._simulator.fitting(pod, -1 if is_interdependent else kept))
            ):
                is_welcome = (
                    pod.key in self._asked and self._is_uniform and not is_interdependent and not nodes & awaited
                )
                if is_unstoppable and not is_welcome:
                    raise Uncertain(f"the pending pod {pod.full_name} tolerates a cordon, and may take the room")
                found |= nodes
        return found

    def _too_small(self, group: Group, nodes: NodeSet) -> NodeSet:
        """Those of the nodes on which one of several replacements could get their claim, with no room for the rest."""
        found = 0
        for node in self._snapshot.nodes_in(self._reached_by(group.replacements, nodes) if group.pods[1:] else 0):
            with self._snapshot.transaction():
                found |= 0 if self._simulator.land(group, node.bit) else node.bit
        return found

    def _choice(self, group: Group, kept: NodeSet, earlier: Sequence[Pod]) -> int:
        """0 unless a node is left for the group wherever the earlier pods land. Otherwise 1 if it has only that one."""
        pod, enough = group.replacements[0], len(earlier) + len(self._victims) + 1
        if group.pods[1:]:  # an earlier pod might leave a node room for only some of them
            whole = self._reached_by(group.replacements, ~kept) & ~self._too_small(group, ~kept) if enough == 1 else 0
            return min(2, whole.bit_count())
        nodes = list(islice(self._simulator.fitting(pod, ~kept), enough + 1))
        if len(nodes) >= enough:
            return min(2, len(nodes))
        needs, largest = self._bounds.needs(pod), self._largest(earlier)
        if not needs or largest is None or self._victims or not _is_simple(needs):
            return 0
        return min(2, len(nodes)) * (sum(self._landings_to_fill(needs, x, largest) for x in nodes) >= enough)

    def _largest(self, pods: Sequence[Pod]) -> Counter[Resource] | None:
        """The most that one of the pods takes of each resource, if counts say all. Devices have the empty name."""
        largest = Counter[Resource]()
        for pod in pods:
            if not (needs := self._bounds.needs(pod)) or required_terms(pod)[1]:
                return None
            largest |= Counter({**needs.requests, "": needs.ranking.devices.plugin.widest_demand.most_devices})
        return largest

    def _landings_to_fill(self, needs: Needs, node: NodeInfo, largest: Counter[Resource]) -> int:
        """How many pods must land on the node before it may refuse the one with those needs."""
        slices = [each for each, _ in self._snapshot.inventory.view(node.name).slices]
        if any(x.shareable or x.taints or x.barriers or x.pool.counters.left or not x.spec.node_name for x in slices):
            return 1
        sizes = (
            (x.free - x.wanted, largest[x.resource if isinstance(x.resource, str) else ""]) for x in needs.on(node)
        )
        return min((spare // size + 1 for spare, size in sizes if size), default=1 << 20)

    def _preemptible(self, pod: Pod, nodes: NodeSet = -1) -> NodeSet:
        """Those of the nodes on which the pod might preempt others if it found none with room."""
        if pod.spec.preemption_policy == "Never" or not self._snapshot.shared(Priorities).has_below(pod.priority):
            return 0
        if not (ranking := self._simulator.ranking(pod)) or not ranking.pod_info.profile.preempts:
            return 0
        found = 0
        for node in self._snapshot.nodes_in(union(x for x, status in ranking.filtered(nodes)[1] if status.resolvable)):
            emptied = node.copy()
            for key in (key for key, each in node.pods.items() if each.priority < pod.priority):
                emptied.remove(key)
            is_changed = len(emptied.pods) < len(node.pods)
            if is_changed and not ranking.table.filter(emptied) and self._simulator.has_devices(ranking, node):
                found |= node.bit
        return found

    def _arrivals(self, turns: Turns, interdependent: set[NamespacedName]) -> list[Stage]:
        """The pods that are asked about come batch by batch, so that none takes the place of a later one."""
        simulator = self._simulator
        batches = [list(each) for _, each in groupby(turns.placed.values(), lambda each: self._batch_of(each[0]))]
        nodes = [self._nodes_of(each) for each in batches]
        stages, arrived = [], list[Pod]()
        for index, batch in enumerate(batches):
            arrived += (pods := [pod for pod, _ in batch])
            reached = self._reached_by(pods, union(nodes[index + 1 :]))
            stages.append(Stage(pods, reached & ~nodes[index], nodes[index], self._rivals(nodes[index], arrived)))
        for index, (batch, stage) in enumerate(zip(batches[:-1], stages, strict=False)):
            later, name = union(nodes[index + 1 :]), stage.pods[0].full_name
            if any(pod.key in interdependent for pod in stage.pods):
                stage.closed |= self._reached_by(stage.pods, -1) & ~stage.opened
            if stage.closed and any(ignores_cordons(self._planner, pod) for pod in stage.pods):
                raise Uncertain(f"{name} tolerates a cordon, and may take the place of another pod")
            for pod, outcome in batch:
                simulator.occupy(pod, self._snapshot.named([outcome.node]))
            if stage.opened.bit_count() > 1 and self._reached_by(stage.pods, stage.opened & later):
                raise Uncertain(f"the pods that come with {name} may land so that they leave a later pod no place")
        for pod in (pod for stage in stages if stage.is_contested for pod in stage.pods):
            if pod.spec.scheduling_gates and pod.metadata.resource_version:
                raise Uncertain(f"another pending pod may take the room while {pod.full_name} waits for its queue")
        return stages

    def _reached_by(self, pods: Sequence[Pod], nodes: NodeSet) -> NodeSet:
        """Those of the nodes that would take one more pod like one of those."""
        distinct = {self._simulator.ranking(pod): pod for pod in pods} if nodes else {}
        return union(_bits(self._simulator.fitting(pod, nodes)) for pod in distinct.values())

    def _batch_of(self, pod: Pod) -> Hashable:
        """A gang's pods cannot be let in one by one, and nor can those of a workload that is yet to be created."""
        scenario, is_stored = self._planner.scenario, bool(pod.metadata.resource_version)
        if self._is_uniform:
            return None
        workload = None if is_stored else scenario.made_by.get(pod.key)
        return self._simulator.gang_of(pod) or (scenario.top_of(workload) if workload else pod.key)


def _is_simple(needs: Needs) -> bool:
    """Whether a node that takes the pod goes on doing so for as long as it has enough of what can be counted."""
    pod_info, demand = needs.ranking.pod_info, needs.ranking.devices.plugin.widest_demand
    requests = [each for _, group in demand.requests for each in group]
    if len(requests) > 1 or demand.constraints or any(each.wants_all or each.capacity for each in requests):
        return False
    return not (
        pod_info.costs.nodes or required_terms(pod_info.pod)[1] or any(x.limits_copies() for x in pod_info.filters)
    )
