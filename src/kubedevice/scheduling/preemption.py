"""Chooses the node and the victims for a pod that fits nowhere, as kube-scheduler's DefaultPreemption does.

Removing a pod frees its resources, its ports and its place in affinity and spread. It frees no DRA device.
"""

from collections import Counter
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial
from heapq import heappop, heappush
from typing import NamedTuple

from kubedevice.allocator import AllocationError
from kubedevice.model.core import Pod
from kubedevice.model.meta import NamespacedName, OwnerReference
from kubedevice.model.policy import PodDisruptionBudget
from kubedevice.scheduling.disruption import desired_healthy
from kubedevice.scheduling.outcome import NodeFit, Status
from kubedevice.scheduling.ranking import FindDevices, NodeTable, Ranking, Refusals
from kubedevice.scheduling.snapshot import NodeInfo, NodeSet, Snapshot, union
from kubedevice.scheduling.topology import PodQuery, QueryIndex

_NOW = "~"
"""The start time of a pod that has not started. It sorts after any timestamp."""


def _importance(pod: Pod) -> tuple[int, str, NamespacedName]:
    """The most important pod sorts first: by priority, then by how long it has run."""
    return -pod.priority, pod.status.start_time or _NOW, pod.key


def _is_healthy(pod: Pod) -> bool:
    is_ready = any(each.type == "Ready" and each.status == "True" for each in pod.status.conditions)
    return is_ready and not pod.metadata.deletion_timestamp


class Priorities:
    """How many pods on the nodes have each priority. In most clusters this shows at once that none can be preempted."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._pods = Counter[int]()
        snapshot.watch_pods(self._changed)

    def _changed(self, pod: Pod, node: NodeInfo, sign: int) -> None:
        self._pods[pod.priority] += sign

    def has_below(self, priority: int) -> bool:
        return any(count for each, count in self._pods.items() if each < priority)


class DisruptionBudgets:
    """How many more pods each PodDisruptionBudget lets go. A budget with no status is worked out from its pods."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._index = QueryIndex[PodDisruptionBudget]()
        budgets = snapshot.listers.list(PodDisruptionBudget)
        self._is_empty = not budgets
        self.allowed = {each.key: 0 for each in budgets}
        self._hosts = {each.key: Counter[NodeSet]() for each in budgets}
        """How many of its pods each node has."""
        if not budgets:
            return
        for each in budgets:
            if each.spec.selector and (terms := each.spec.selector.terms()):
                self._index.add(PodQuery(frozenset([each.namespace]), terms), each)
        snapshot.watch_pods(self._changed)
        owners = {each.key: Counter[OwnerReference]() for each in budgets if not each.status.observed_generation}
        for key, node in snapshot.node_of.items() if owners else ():
            for each in self._index.matching(pod := node.pods[key]):
                if each.key in owners and pod.controller:
                    owners[each.key][pod.controller] += 1
        for each in budgets:
            if each.key not in owners:
                self.allowed[each.key] = each.status.disruptions_allowed
            elif (desired := desired_healthy(each, owners[each.key], snapshot.listers)) is None:
                self.allowed[each.key] = 0
            else:
                self.allowed[each.key] -= desired  # so far it has counted the healthy pods

    def _changed(self, pod: Pod, node: NodeInfo, sign: int) -> None:
        for budget in self._index.matching(pod):
            self.allowed[budget.key] += sign * _is_healthy(pod)
            self._hosts[budget.key][node.bit] += sign

    def violating(self, pods: list[Pod]) -> set[NamespacedName]:
        """Those whose budget has run out if the pods go in that order. The scheduler protects none without labels."""
        gone, found = Counter[NamespacedName](), set()
        for pod in () if self._is_empty else pods:
            for budget in self._index.matching(pod) if pod.metadata.labels else ():
                if pod.name not in budget.status.disrupted_pods:
                    gone[budget.key] += 1
                    if gone[budget.key] > self.allowed[budget.key]:
                        found.add(pod.key)
        return found

    def changed_since(self, before: dict[NamespacedName, int]) -> NodeSet:
        """The nodes on which other pods may be violating than when `allowed` was so."""
        return union(
            node
            for key, now in (self.allowed.items() if self.allowed != before else ())
            if now != before[key] and max(now, before[key]) > 0
            for node, count in self._hosts[key].items()
            if count > min(now, before[key])
        )


class _Cost(NamedTuple):
    """What preempting on a node costs, the weightiest first."""

    violations: int
    highest_priority: int
    priorities: int
    """Their sum, each raised so that one more victim always adds to it."""
    victims: int
    earliest_start: tuple[int, ...]
    """Of the most important victim, inverted: the one that started last loses least."""
    node: str


_Option = tuple[_Cost, tuple[Pod, ...]]
"""A node's cost and victims."""


def _dry_run(
    snapshot: Snapshot, node: NodeInfo, priority: int, refusal: Callable[[NodeInfo], object], is_local: bool = False
) -> _Option | None:
    """Removes every less important pod, and then brings back each that can stay, those that a budget protects first.

    A `refusal` that `is_local` looks at the node alone, so a copy of that will do, which is much quicker.
    """
    lower = sorted((each for each in node.pods.values() if each.priority < priority), key=_importance)
    violating, victims = snapshot.shared(DisruptionBudgets).violating(lower), []
    if not lower:
        return None
    trial = node.copy() if is_local else node
    remove = trial.remove if is_local else snapshot.remove_pod
    with nullcontext() if is_local else snapshot.transaction():
        for pod in lower:
            remove(pod.key)
        if refusal(trial):
            return None
        for pod in sorted(lower, key=lambda each: each.key not in violating):
            if is_local:
                trial.add(pod.key, pod, node.requests[pod.key])
            else:
                snapshot.add_pod(pod, node.name)
            if refusal(trial):
                remove(pod.key)
                victims.append(pod)
    if not victims:
        return None
    victims.sort(key=_importance)
    started = tuple(-ord(each) for each in victims[0].status.start_time or _NOW)
    violations, priorities = sum(each.key in violating for each in victims), sum(x.priority + 2**31 for x in victims)
    return _Cost(violations, victims[0].priority, priorities, len(victims), started, node.name), tuple(victims)


class VictimQueue:
    """The nodes by what preempting there costs, for pods that are alike. It looks again only at those that changed."""

    @staticmethod
    def local(table: NodeTable, priority: int) -> "VictimQueue":
        """As far as the node-local plugins decide it, which many pods have in common."""
        run = partial(_dry_run, table.snapshot, priority=priority, refusal=table.filter, is_local=True)
        return VictimQueue(table.snapshot, run, lambda changed: 0)

    @staticmethod
    def full(ranking: Ranking, find_devices: FindDevices) -> "VictimQueue":
        """As all the plugins decide it."""
        pod_info, snapshot = ranking.pod_info, ranking.pod_info.snapshot

        def refusal(node: NodeInfo) -> Status | bool | None:
            return bool(pod_info.pre_filter()) or pod_info.filter(node) or cost_refusal(node)

        def cost_refusal(node: NodeInfo) -> Status | bool | None:
            if not pod_info.costs.nodes & node.bit:
                return None
            try:
                answer = ranking.devices.answer(node, find_devices)
                return answer if isinstance(answer, Status) else pod_info.filter_cost(node, answer)
            except AllocationError:
                return True

        def affected_by(changed: NodeSet) -> NodeSet:
            return union(each.nodes_affected_by(changed) for each in ranking.others)

        run = partial(_dry_run, snapshot, priority=pod_info.pod.priority, refusal=refusal)
        return VictimQueue(snapshot, run, affected_by, reads_devices=bool(pod_info.costs.nodes))

    def __init__(
        self,
        snapshot: Snapshot,
        dry_run: Callable[[NodeInfo], _Option | None],
        affected_by: Callable[[NodeSet], NodeSet],
        reads_devices: bool = False,
    ) -> None:
        self._snapshot, self.dry_run, self._affected_by = snapshot, dry_run, affected_by
        self._budgets = self._snapshot.shared(DisruptionBudgets)
        self._heap: list[_Cost] = []
        self._options: dict[str, _Option | None] = {}
        self._known: NodeSet = 0
        self._changes, self._allowed = snapshot.changes(reads_devices), self._budgets.allowed.copy()

    def _refresh(self, nodes: NodeSet) -> None:
        snapshot = self._snapshot
        changed = self._changes.take()
        self._known &= ~(changed | self._affected_by(changed) | self._budgets.changed_since(self._allowed))
        self._allowed = self._budgets.allowed.copy()
        for node in snapshot.nodes_in(nodes & ~self._known):
            old = self._options.get(node.name)
            new = self._options[node.name] = self.dry_run(node)
            if new and not (old and old[0] == new[0]):
                heappush(self._heap, new[0])
        self._known |= nodes

    def cheapest(self, nodes: NodeSet, accepts: Callable[[NodeInfo], bool]) -> _Option | None:
        """The best of those nodes that `accepts` passes."""
        self._refresh(nodes)
        found, passed_over = None, set()
        while self._heap and not found:
            cost = heappop(self._heap)
            if (option := self._options[cost.node]) and option[0] == cost:
                passed_over.add(cost)
                if (node := self._snapshot.nodes[cost.node]).bit & nodes and accepts(node):
                    found = option
        for cost in passed_over:
            heappush(self._heap, cost)
        return found


def preempt(
    ranking: Ranking, refusals: Refusals, local: VictimQueue, full: VictimQueue, find_devices: FindDevices
) -> tuple[NodeInfo, NodeFit, tuple[Pod, ...]] | None:
    """The node whose victims matter least, the pod's devices there, and the victims."""
    pod_info, snapshot, fits = ranking.pod_info, ranking.pod_info.snapshot, dict[str, NodeFit]()
    pod = pod_info.pod

    def has_devices(node: NodeInfo) -> bool:
        with suppress(AllocationError):
            if isinstance(answer := ranking.devices.answer(node, find_devices), NodeFit):
                fits[node.name] = answer
        return node.name in fits

    nodes = union(having for having, status in refusals if status.resolvable) & ~ranking.devices.all_refused
    # Where no victim matters to a plugin that looks beyond the node, that plugin's answer stands as it is.
    involved = union(each.nodes_to_preempt_on(pod.priority) for each in ranking.others) | pod_info.costs.nodes
    # The room kept on a node depends on who asks, so those nodes are never cached.
    nominated = snapshot.named([*snapshot.nominated, pod.status.nominated_node_name])
    plain = nodes & ~involved & ~nominated
    for plugin in ranking.others:
        plain &= ~union(having for having, _ in plugin.refusals(plain))
    tried = map(full.dry_run, snapshot.nodes_in(nodes & nominated))
    options = [each for each in tried if each and has_devices(snapshot.nodes[each[0].node])]
    # A pod whose earlier victims are still ending waits for them.
    waited_for = [x for x in options if x[0].node == pod.status.nominated_node_name and _are_ending(x[1])]
    pod_info.pre_filter()
    options += filter(
        None, [local.cheapest(plain, has_devices), full.cheapest(nodes & involved & ~nominated, has_devices)]
    )
    pod_info.pre_filter()
    if not options:
        return None
    cost, victims = min(waited_for or options, key=lambda each: each[0])
    return snapshot.nodes[cost.node], fits[cost.node], victims


def _are_ending(pods: tuple[Pod, ...]) -> bool:
    return all(each.metadata.deletion_timestamp for each in pods)
