"""Looks for a placement of a gang by backtracking, where its scheduler takes the first choice for each pod.

The pods are really placed, so what is found is sound. When a pod lacks devices, those of the gang's pods that it
competes with are chosen again together with its own. The search is complete within its steps, but for rules that depend
on the order of the pods, and for claims that several pods share or whose devices cost their node something.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from kubedevice.allocator import (
    AllocationError,
    Demand,
    MissingClass,
    Problem,
    allocate_together,
    allocations,
    translate,
)
from kubedevice.model.claims import Allocation, ResourceClaim
from kubedevice.model.core import Pod, PodAffinityTerm
from kubedevice.model.meta import NamespacedName
from kubedevice.scheduling.candidate import Candidate
from kubedevice.scheduling.claims import MissingClaim, is_free_for, owns
from kubedevice.scheduling.gang import Gang, PodSet
from kubedevice.scheduling.outcome import Outcome, Verdict
from kubedevice.scheduling.plugins.dynamic_resources import CANNOT_ALLOCATE
from kubedevice.scheduling.plugins.node_allocatable import DeviceCosts
from kubedevice.scheduling.snapshot import NodeInfo, NodeSet
from kubedevice.scheduling.topology import PodQuery, QueryIndex
from kubedevice.simulation.admission.refusal import Refused
from kubedevice.simulation.gangs.trial import GangScheduler, Trial
from kubedevice.simulation.planner import Pending, Planner
from kubedevice.simulation.why.gangs.rules import rules_of

_STEPS = 2000
"""How often a pod may be tried on a node, beyond twice for each pod."""
_DEVICE_STEPS = 5000
_MOST_TOGETHER = 64
"""The most pods whose devices are chosen at once."""


class Assignment(NamedTuple):
    """One pod's part of a placement."""

    pod: Pod
    node: str
    allocations: dict[str, Allocation]
    """Of the claims that are allocated for it, by its name for each."""


def find_placement(gang: Gang, planner: Planner, schedulers: Mapping[str, GangScheduler]) -> list[Assignment]:
    """Nodes and devices for enough of the gang's waiting pods, or nothing. The planner is left as it was."""
    with planner.snapshot.transaction():
        return _Search(gang, Trial(planner, schedulers), schedulers).run()


@dataclass(eq=False)
class _Set:
    """A pod set, with the most of its pods that each node could take, whatever their devices."""

    pod_set: PodSet
    gang: Gang
    room: dict[str, int]
    nodes: NodeSet


@dataclass(eq=False)
class _Group:
    """Pods that must share a domain."""

    domains: Sequence[NodeSet]
    members: Counter[_Set] = field(default_factory=Counter)
    chosen: NodeSet = 0


class _Member(NamedTuple):
    pod: Pod
    of: _Set
    groups: tuple[_Group, ...]
    """The widest first."""


def required_terms(pod: Pod) -> Sequence[PodAffinityTerm]:
    affinity = pod.spec.affinity and pod.spec.affinity.pod_affinity
    return affinity.required_during_scheduling_ignored_during_execution if affinity else ()


def _least(gang: Gang) -> int:
    return max(gang.min_count, sum(sorted(map(_least, gang.subgroups))[: gang.min_subgroups]))


class _Search:
    def __init__(self, gang: Gang, trial: Trial, schedulers: Mapping[str, GangScheduler]) -> None:
        self._gang, self._trial, self._schedulers = gang, trial, schedulers
        self._planner, self._snapshot = trial.planner, trial.snapshot
        self._steps = _STEPS + 2 * len(gang.pods)
        self._spare = len(gang.pods) + len(gang.bound) - _least(gang)
        self._left_out = Counter[Gang]()
        self._on_node: dict[str, list[NamespacedName]] = defaultdict(list)
        self._levels: dict[tuple[str, int, str], Sequence[NodeSet]] = {}
        self._members = self._in_order(list(self._members_of(gang, (self._group([trial.nodes]),))))

    def run(self) -> list[Assignment]:
        """Each choice is a generator, which makes one option true at a time and undoes it when it is resumed."""
        choices, seen = [], set[_Group]()
        runs = Counter((each.of, each.groups) for each in self._members)
        for before, member in zip([None, *self._members], self._members, strict=False):
            choices += [partial(self._domains, member, each) for each in member.groups if each not in seen]
            seen.update(member.groups)
            twin = before.pod if before and _are_alike(before, member) else None
            choices.append(partial(self._nodes, member, twin, runs[member.of, member.groups]))
            runs[member.of, member.groups] -= 1
        stack = [choices[0]()] if choices and self._count(self._gang) is not None else []
        while stack and self._steps > 0:
            if not next(stack[-1], False):
                stack.pop()
            elif len(stack) < len(choices):
                stack.append(choices[len(stack)]())
            else:
                return [
                    self._assignment(*found) for pod in self._gang.pods if (found := self._trial.placed.get(pod.key))
                ]
        return []

    def _assignment(self, pod: Pod, outcome: Outcome) -> Assignment:
        now = {name: self._snapshot.claims[x.key] for name, x in outcome.claims.items() if not x.status.allocation}
        return Assignment(pod, outcome.node, {k: v.status.allocation for k, v in now.items() if v.status.allocation})

    # What must hold

    def _group(self, domains: Sequence[NodeSet], running: Sequence[Pod] = ()) -> _Group:
        held = self._snapshot.named(pod.spec.node_name for pod in running)
        return _Group([each for each in domains if each & held == held] if held else domains)

    def _within(self, gang: Gang, level: str, running: Sequence[Pod] = ()) -> tuple[_Group, ...]:
        key = gang.scheduler, id(gang.details), level
        if level and key not in self._levels:
            self._levels[key] = rules_of(gang, self._trial, self._schedulers).domains(gang, level)
        return (self._group(self._levels[key], running),) if level else ()

    def _members_of(self, gang: Gang, outer: tuple[_Group, ...]) -> Iterator[_Member]:
        outer += self._within(gang, gang.topology.required, gang.bound)
        for pod_set in (each for each in gang.pod_sets if each.pods):
            with self._profile(gang):
                room = self._room(pod_set)
            of = _Set(pod_set, gang, room, self._snapshot.named(room))
            own, slices = outer + self._within(gang, pod_set.topology.required), dict[int, tuple[_Group, ...]]()
            for index, pod in enumerate(pod_set.pods):
                for layer, (level, size) in enumerate(pod_set.topology.slices or gang.topology.slices):
                    if index % size == 0:
                        slices[layer] = self._within(gang, level)
                yield _Member(pod, of, sum(slices.values(), own))
        for each in gang.subgroups:
            yield from self._members_of(each, outer)

    def _in_order(self, members: list[_Member]) -> list[_Member]:
        """The sets with the least room to spare first, but a pod after those that it must be near."""
        members = self._with_leaders(members)
        sets = dict.fromkeys(each.of for each in members)
        slack = {each: sum(each.room.values()) / len(each.pod_set.pods) for each in sets}
        for member in members:
            for group in member.groups:
                group.members[member.of] += 1
        return sorted(members, key=lambda x: (True, 0) if required_terms(x.pod) else (False, slack[x.of]))

    def _with_leaders(self, members: list[_Member]) -> list[_Member]:
        """An affinity to one pod of the gang, as with exclusive topology, makes a group. That only saves steps."""
        index, followers = QueryIndex[tuple[PodQuery, str]](), defaultdict(list)
        for at, (pod, _, _) in enumerate(members):
            for term in required_terms(pod):
                if term.label_selector and not term.namespaces and not term.namespace_selector:
                    key = PodQuery(frozenset([pod.namespace]), term.label_selector.terms()), term.topology_key
                    followers[key].append(at)
                    if len(followers[key]) == 1:
                        index.add(key[0], key)
        if not followers:
            return members
        matches: dict[tuple[PodQuery, str], list[int | None]] = defaultdict(list)
        running = ((None, node.pods[key]) for key, node in self._snapshot.node_of.items())
        for place, pod in (*enumerate(each.pod for each in members), *running):
            for key in index.matching(pod):
                matches[key].append(place)
        for key, (leader, *others) in matches.items():
            if leader is not None and not others:
                group = _Group(list(self._trial.domains(key[1]).values()))
                for at in {leader, *followers[key]}:
                    members[at] = members[at]._replace(groups=(*members[at].groups, group))
        return members

    def _count(self, gang: Gang) -> int | None:
        """How many pods it has if all that are still to come get a node. None if that is too few."""
        whole = [count for each in gang.subgroups if (count := self._count(each)) is not None]
        count = sum(whole) + len(gang.running) + sum(len(each.pods) for each in gang.pod_sets) - self._left_out[gang]
        return count if count >= gang.min_count and len(whole) >= gang.min_subgroups else None

    def _profile(self, gang: Gang) -> AbstractContextManager[None]:
        scheduler = self._schedulers[gang.scheduler]
        return self._planner.framework.for_gang(scheduler.profile, scheduler.reads_pod_groups)

    def _room(self, pod_set: PodSet) -> dict[str, int]:
        """The trial counts with the devices that the scheduler would take, and others may leave room for more."""
        pod, planner = pod_set.pods[0], self._planner
        room, known = dict(self._trial.counts(pod)), dict[Problem, int]()
        with suppress(Refused, MissingClaim, MissingClass):
            pod = planner.creation.admitted(pod)[0]
            claims = {name: claim for name, claim in planner.claims_of(pod).items() if owns(pod, claim)}
            devices = planner.framework.pod_info(Candidate.of(pod, claims)).devices
            for name, count in room.items():
                demand, view = devices.demand_on(self._snapshot.nodes[name])[0], self._snapshot.inventory.view(name)
                has_choice = len(demand.requests) > 1 or demand.has_choices or demand.constraints
                if (
                    demand.requests
                    and count < len(pod_set.pods)
                    and (has_choice or view.counter_pools or view.shareable)
                ):
                    with suppress(AllocationError):
                        if (problem := translate(demand, view)) not in known:
                            most = min(len(pod_set.pods), _MOST_TOGETHER)
                            while count < most and allocate_together([(demand, view)] * (count + 1), _DEVICE_STEPS):
                                count += 1
                            known[problem] = count
                        room[name] = max(count, known[problem])
        return room

    def _room_in(self, of: _Set, nodes: NodeSet) -> int:
        return sum(of.room[node.name] for node in self._snapshot.nodes_in(nodes & of.nodes))

    # The choices

    def _domains(self, member: _Member, group: _Group) -> Iterator[bool]:
        """Those with room for enough of the group, the fullest first."""
        around = self._trial.nodes
        for outer in member.groups[: member.groups.index(group)]:
            around &= outer.chosen
        needed = group.members.total() - self._spare + self._left_out.total()
        roomy = []
        for nodes in (each for each in group.domains if each & around):
            room = {of: self._room_in(of, nodes & around) for of in group.members}
            if sum(min(room[of], count) for of, count in group.members.items()) >= max(needed, 1):
                roomy.append((sum(room.values()), nodes))
        self._steps -= 1 + len(group.domains) // 32
        for group.chosen in [nodes for _, nodes in sorted(roomy, key=lambda each: each[0])] + [0] * (needed <= 0):
            yield True

    def _nodes(self, member: _Member, twin: Pod | None, remaining: int) -> Iterator[bool]:
        """A pod that is like its twin before it takes no earlier node, since the two could swap."""
        pod, of, groups = member
        nodes = of.nodes
        for group in groups:
            nodes &= group.chosen
        if twin:
            placed = self._snapshot.node_of.get(twin.key)
            nodes &= -placed.bit if placed else 0
        for number, node in enumerate(self._snapshot.nodes_in(nodes)):
            # Only after a step back is it worth seeing whether the rest of the twins have room.
            if number > 1 and _may_swap(pod) and self._room_in(of, nodes & -node.bit) + self._spare < remaining:
                break
            self._steps -= 1
            undo = self._trial.savepoint()
            with self._profile(of.gang):
                outcome = self._place(pod, node)
            if outcome.verdict is Verdict.FITS:
                self._on_node[node.name].append(pod.key)
                yield True
                self._on_node[node.name].pop()
            undo()
            if self._steps <= 0 or not (outcome.node or outcome.misses):
                break
        if self._spare > self._left_out.total():
            self._left_out[of.gang] += 1
            self._steps -= 1
            if self._count(self._gang) is not None:
                yield True
            self._left_out[of.gang] -= 1

    def _place(self, pod: Pod, node: NodeInfo) -> Outcome:
        outcome = self._trial.place(pod, node.bit)
        if not outcome.node and CANNOT_ALLOCATE in outcome.misses:
            with suppress(AllocationError):
                if self._make_room(pod, node):
                    return self._trial.place(pod, node.bit)
        return outcome

    def _make_room(self, pod: Pod, node: NodeInfo) -> bool:
        """Gives the pod's rivals other devices, with which it has its own. Raises AllocationError."""
        snapshot, view = self._snapshot, self._snapshot.inventory.view
        rivals = list(self._rivals(pod, node))
        if not 0 < len(rivals) < _MOST_TOGETHER or not isinstance(pending := self._planner.admit(pod), Pending):
            return False
        devices = self._planner.framework.pod_info(Candidate.of(pending.pod, pending.claims)).devices
        for claim in (claim for _, _, claims in rivals for claim in claims):
            snapshot.set_allocation(claim.key, None)
        wants = [(demand, view(name)) for demand, name, _ in rivals]
        self._steps -= len(rivals) // 4
        if not (solutions := allocate_together([*wants, (devices.demand_on(node)[0], view(node.name))], _DEVICE_STEPS)):
            return False
        for want, solution, (_, _, claims) in zip(wants, solutions, rivals, strict=False):
            for claim, held in zip(claims, allocations(*want, solution, [x.full_name for x in claims]), strict=True):
                snapshot.set_claim(replace(claim, status=replace(claim.status, allocation=held)))
        return True

    def _rivals(self, pod: Pod, node: NodeInfo) -> Iterator[tuple[Demand, str, list[ResourceClaim]]]:
        """The placed pods whose devices may change, on this node and on those that shared pools link to it."""
        snapshot, linked, inventory = self._snapshot, [node.name], self._snapshot.inventory
        others = (
            {name for name, keys in self._on_node.items() if keys} - {node.name} if inventory.shared_slices else set()
        )
        for name in linked:
            pools = set(inventory.view(name).pools)
            linked += (near := sorted(each for each in others if not pools.isdisjoint(inventory.view(each).pools)))
            others.difference_update(near)
            for key in () if snapshot.shared(DeviceCosts).nodes & snapshot.nodes[name].bit else self._on_node[name]:
                rival, outcome = self._trial.placed[key]
                keys = dict.fromkeys(each.key for each in outcome.claims.values() if not each.status.allocation)
                claims = [snapshot.claims[each] for each in keys]
                is_own = all(is_free_for(rival, each) for each in claims) and keys.keys().isdisjoint(pod.claim_keys())
                if outcome.fit and claims and is_own:
                    yield outcome.fit.demand, name, claims


def _may_swap(pod: Pod) -> bool:
    """Whether it matters neither which of two such pods has a node, nor which came first."""
    spec = pod.spec
    has_volumes = any(each.persistent_volume_claim for each in spec.volumes)
    return not (has_volumes or required_terms(pod) or spec.topology_spread_constraints)


def _are_alike(first: _Member, second: _Member) -> bool:
    return first.of is second.of and first.groups == second.groups and _may_swap(second.pod)
