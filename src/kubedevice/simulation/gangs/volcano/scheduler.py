"""Reads Volcano's gangs, and decides on each."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

from kubedevice.model.core import Pod, whole_number
from kubedevice.model.custom.volcano import HyperNode
from kubedevice.model.meta import NamespacedName
from kubedevice.model.phrases import counted
from kubedevice.model.policy import PriorityClass
from kubedevice.scheduling.gang import Decision, Gang, PodSet
from kubedevice.scheduling.outcome import Verdict
from kubedevice.scheduling.profile import Profile
from kubedevice.scheduling.snapshot import Snapshot
from kubedevice.simulation.gangs import batch
from kubedevice.simulation.gangs.batch import Amounts
from kubedevice.simulation.gangs.startup import never_complete, too_few
from kubedevice.simulation.gangs.trial import GangScheduler, Trial, pod_sets_of
from kubedevice.simulation.gangs.volcano.allocate import Allocation, Order, is_best_effort, task_order
from kubedevice.simulation.gangs.volcano.groups import SCHEDULER, Group, Groups, role_of
from kubedevice.simulation.gangs.volcano.hyper_nodes import HyperNodes, constraint_of
from kubedevice.simulation.gangs.volcano.queues import Queues, amounts_of
from kubedevice.simulation.planner import Planner

_PLUGINS_OWN = ("volcano.sh/", "huawei.com/Ascend", "huawei.com/npu")
"""Resources that optional plugins share out or place by rules of their own."""
_MOST_ROUNDS = 600
"""Ten minutes of Volcano's scheduling."""
_GO_MAP_SLOTS = 8
"""Go walks a small map from one of this many places, so most of its entries seldom come last."""


class Volcano(GangScheduler):
    """Enqueues a group, allocates its pods, and binds them once there are enough."""

    name = SCHEDULER
    api_groups = ("scheduling.volcano.sh", "topology.volcano.sh")
    # By default its `binpack` and its score for the least requested node cancel out.
    profile = Profile(weights={"NodeResourcesFit": 0}, default_constraints=(), deallocates=False)
    reads_pod_groups = True

    def __init__(self, planner: Planner) -> None:
        super().__init__(planner)
        self._groups: list[Group] = []
        self._queue_of: dict[NamespacedName, str] = {}
        self._gangs: list[Gang] = []
        self._earlier: dict[Group, dict[str, Amounts]] = {}
        """By queue, what the groups before each reserve."""
        self._reserves: dict[Group, Amounts] = {}
        self._started = defaultdict[str, Amounts](Counter)
        """The part of that which groups have come to use."""

    def gangs(self, waiting: Sequence[Pod]) -> Iterable[Gang]:
        scenario = self.scenario
        running = (pod for pod in scenario.pods if pod.spec.node_name)
        succeeded = (pod for pod in scenario.ended if pod.status.phase == "Succeeded")
        self._groups = list(Groups(self).of([*waiting, *running, *succeeded]))
        self._queue_of |= {pod.key: group.queue for group in self._groups for pod in group.pods}
        self._gangs = [self._gang(each) for each in self._groups if _waits(each.pods[0])]
        return self._gangs

    def _gang(self, group: Group) -> Gang:
        spec, namespace, hyper_nodes = group.spec, group.pods[0].namespace, self.listers.list(HyperNode)
        alive = [pod for pod in group.pods if not pod.is_done and pod.key not in self.scenario.leaving]
        parts: dict[tuple[int, tuple[str, ...]], list[Pod]] = defaultdict(list)
        for pod in alive:
            matches = ((index, each.values_of(pod.metadata.labels)) for index, each in enumerate(spec.sub_group_policy))
            parts[next((each for each in matches if each[1]), (-1, ()))].append(pod)
        own, subgroups = parts.pop((-1, ()), []), []
        for index, values in sorted(parts, key=lambda key: (whole_number(key[1][0]) or 0, key)):
            policy, pods = spec.sub_group_policy[index], parts[index, values]
            name, topology = "-".join((policy.name, *values)), constraint_of(policy.network_topology, hyper_nodes)
            sets, running = _split(pods)
            part = Gang("subgroup", namespace, name, sets, policy.sub_group_size, self.name, topology, running)
            subgroups.append(replace(part, details=policy.name, has_fixed_size=True))
        sets, running = _split(own)
        return Gang(
            group.kind,
            namespace,
            group.name,
            sets,
            max(0, spec.min_member - sum(pod.is_done for pod in group.pods)),
            self.name,
            constraint_of(spec.network_topology, hyper_nodes),
            running,
            tuple(subgroups),
            sum(each.min_sub_groups for each in spec.sub_group_policy),
            group,
            group.states_minimum,
        )

    def priority(self, gang: Gang) -> int | None:
        named = self.listers.get(PriorityClass, gang.details.spec.priority_class_name)
        return named.value if named else super().priority(gang)

    def queues(self, trial: Trial) -> Queues:
        return trial.snapshot.shared(self._queues)

    def _queues(self, snapshot: Snapshot) -> Queues:
        return Queues(snapshot, self._groups, self._queue_of)

    def place(self, gang: Gang, trial: Trial) -> Decision:
        group: Group = gang.details
        queues = self.queues(trial)
        self._queue_of |= {pod.key: group.queue for pod in gang.pods}  # they may be copies under new names
        if refusal := group.obstacle or queues.obstacle(group) or self._obstacle(gang, trial):
            return refusal
        reserved, in_order = reserved_by(gang, trial), partial(task_order, trial=trial)
        pending = queues.enqueue(group, reserved, self._unused(group, trial, queues))

        def allocate(order: Order = in_order) -> Decision:
            return Allocation(gang, trial, reserved, queues.caps(group.queue), order).run()

        undo, decision = trial.savepoint(), allocate()
        if doubt := batch.extended_resource_doubt(gang, trial, "Volcano") or _unmodelled(gang, trial):
            return Decision.undecided(doubt)
        if decision.fits or decision.holds:
            if pending:
                return pending
            placed = [pod for pod in gang.pods if pod.key in trial.placed]
            taken = batch.total(batch.requests(pod, trial) for pod in placed)
            if doubt := next(queues.doubts(group.queue, taken, placed), "") or _left_to_chance(gang, trial):
                return batch.doubted(decision, doubt)
            return batch.short_of_all(gang, decision, trial) if group.wants_all else decision
        if gang.kind == "Pod" and decision.blocker:
            decision = replace(decision, message=decision.blocker.outcome.message)
        if batch.fits_without(queues.reclaimable(group.queue, reserved), trial, allocate):
            return batch.doubted(
                decision, "it might fit if Volcano reclaimed what other queues hold beyond their share"
            )
        if decision.domains and (order := _scarcest_first(gang, trial)):
            fits = allocate(order).fits
            undo()
            if fits:
                return batch.doubted(
                    decision, "it fits if its pods take other nodes, and Volcano breaks ties at random"
                )
        return decision

    def _obstacle(self, gang: Gang, trial: Trial) -> Decision | None:
        if refusal := too_few(gang) or _incomplete(gang) or never_complete(gang, self.scenario):
            return refusal
        spec = gang.details.spec
        asked = [each.network_topology for each in (spec, *spec.sub_group_policy) if each.network_topology]
        if asked and (fault := trial.snapshot.shared(HyperNodes).fault):
            return Decision.undecided(f"{fault}, and Volcano then holds back the jobs that have a network topology")
        if any(each.mode != "soft" for each in asked) and not self.listers.has_all(HyperNode):
            absent = self.listers.absent(HyperNode, "of each tier", "", "")
            hidden = self.listers.why_unlisted(HyperNode)
            cause = f"we cannot see the HyperNodes: {hidden}" if hidden else "the input lacks the HyperNodes; add them"
            if absent:
                return replace(Decision.of(absent), message=f"it has a hard network topology, and {cause}")
        return None

    def _unused(self, group: Group, trial: Trial, queues: Queues) -> dict[str, Amounts]:
        """A group that is enqueued and does not fit goes on reserving its `minResources`."""
        if not self._earlier:
            so_far: dict[str, Amounts] = {}
            for gang in sorted(self._gangs, key=lambda each: not each.details.is_enqueued):
                each, reserved = gang.details, reserved_by(gang, trial)
                self._earlier[each] = so_far
                if not gang.bound and not each.obstacle and (each.is_enqueued or queues.can_enqueue(each, reserved)):
                    self._reserves[each] = reserved
                    so_far = so_far | {each.queue: so_far.get(each.queue, Amounts()) + reserved}
        return {name: amounts - self._started[name] for name, amounts in self._earlier[group].items()}

    def admitted(self, gang: Gang, decision: Decision, trial: Trial) -> None:
        group: Group = gang.details
        if (decision.fits or decision.holds) and (reserved := self._reserves.pop(group, None)):
            self._started[group.queue].update(reserved)
            trial.snapshot.on_undo(partial(self._started[group.queue].subtract, reserved))
            trial.snapshot.on_undo(partial(self._reserves.update, {group: reserved}))


def _waits(pod: Pod) -> bool:
    return not pod.spec.node_name and not pod.is_done


def _split(pods: Sequence[Pod]) -> tuple[tuple[PodSet, ...], tuple[Pod, ...]]:
    return pod_sets_of(filter(_waits, pods)), tuple(pod for pod in pods if pod.spec.node_name)


def reserved_by(gang: Gang, trial: Trial) -> Amounts:
    """The group's `minResources`. Controllers add up each task's least number of pods, and then any others."""
    group: Group = gang.details
    spec = group.spec
    if spec.min_resources is not None:
        return amounts_of(spec.min_resources)
    pods, seen, ranks = [*gang.bound, *gang.pods], Counter[str](), {}
    is_by_task = sum(spec.min_task_member.values()) <= spec.min_member
    for pod in pods:
        seen[role := role_of(pod)] += 1
        ranks[pod.key] = is_by_task and seen[role] > spec.min_task_member.get(role, 0)
    count = group.reserves - (spec.min_member - gang.min_count)
    first = sorted(pods, key=lambda pod: ranks[pod.key])[: max(0, count)]
    reserved = batch.total(batch.requests(pod, trial) for pod in first)
    del reserved["pods"]
    return reserved


def _incomplete(gang: Gang) -> Decision | None:
    spec, roles = gang.details.spec, Counter(map(role_of, gang.details.pods))
    subgroups = Counter(each.details for each in gang.subgroups)
    short = [
        f'{counted(each.min_sub_groups, "subgroup")} of "{each.name}", and has {subgroups[each.name]}'
        for each in spec.sub_group_policy
        if subgroups[each.name] < each.min_sub_groups
    ]
    if sum(spec.min_task_member.values()) <= spec.min_member:
        tasks = spec.min_task_member.items()
        short += (f'{counted(n, "pod")} of the task "{x}", and has {roles[x]}' for x, n in tasks if roles[x] < n)
    return Decision(Verdict.DOES_NOT_FIT, f"the {gang} needs {short[0]}", "gang-incomplete") if short else None


def _unmodelled(gang: Gang, trial: Trial) -> str:
    has_tier = any(part.topology.required for part in gang.tree())
    for pod in batch.samples(gang):
        amounts = batch.requests(pod, trial)
        if name := next((each for each in amounts if each.startswith(_PLUGINS_OWN)), ""):
            return f"a plugin of Volcano that we do not model places {name}"
        if pod.metadata.annotations.get("volcano.sh/numa-topology-policy", "none") != "none":
            return "it has a NUMA topology policy, and we do not model NUMA nodes"
        if has_tier and is_best_effort(amounts):
            return (
                f"Volcano ignores the network topology for {pod.name}, which requests no CPU, memory or extended "
                "resource; give it a request"
            )
    return ""


def _left_to_chance(gang: Gang, trial: Trial) -> str:
    """Volcano tries the HyperNodes in a random order, and keeps only the last one's DRA allocations.

    So a round binds the pods only if the best came last, for the gang and for each of its subgroups.
    """
    hyper_nodes, rounds = trial.snapshot.shared(HyperNodes), 1
    for part in (gang, *gang.subgroups[: gang.min_subgroups]):
        placed = (trial.placed[pod.key][1] for pod in part.pods if pod.key in trial.placed)
        if part.topology.required and any(each.allocations for each in placed):
            choices = max((len(domains) for _, domains in hyper_nodes.levels(part.topology)), default=1)
            rounds *= max(choices, _GO_MAP_SLOTS) if choices > 1 else 1
    if rounds <= _MOST_ROUNDS:
        return ""
    return (
        "there is room, but Volcano loses the DRA devices that it chose unless it happens to try the best HyperNode "
        "last, which is unlikely with so many; ask for the devices through a device plugin"
    )


def _scarcest_first(gang: Gang, trial: Trial) -> Order | None:
    """For a gang of unlike pods, the order that starts with those which the nodes take fewest of."""
    sets = [each for part in gang.tree() for each in part.pod_sets if each.pods]
    counters = {each: trial.counter(each.pods[0]) for each in sets}
    room = {each: sum(each.on(trial.nodes).values()) if each else 0 for each in set(counters.values())}
    ranks = {pod.key: room[counters[each]] for each in sets for pod in each.pods}
    return (lambda pod: (ranks[pod.key],)) if len(room) > 1 else None
