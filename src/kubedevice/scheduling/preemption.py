"""Chooses the node and the victims for a pod that fits nowhere, as kube-scheduler's DefaultPreemption does.

Removing a pod frees its resources, its ports and its place in affinity and spread. It frees no DRA device.
"""

import math
from collections import Counter
from collections.abc import Callable
from contextlib import nullcontext, suppress
from heapq import heappop, heappush
from typing import NamedTuple

from kubedevice.allocator import AllocationError
from kubedevice.model.core import Pod
from kubedevice.model.meta import NamespacedName
from kubedevice.model.policy import PodDisruptionBudget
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
        for each in budgets:
            if each.spec.selector and (terms := each.spec.selector.terms()):
                self._index.add(PodQuery(frozenset([each.namespace]), terms), each)
        self._healthy, self._managed = Counter[NamespacedName](), Counter[NamespacedName]()
        if budgets:
            snapshot.watch_pods(self._changed)
        self._needed = {each.key: self._healthy_needed(each) for each in budgets}

    def _changed(self, pod: Pod, node: NodeInfo, sign: int) -> None:
        for budget in self._index.matching(pod):
            self._healthy[budget.key] += sign * _is_healthy(pod)
            self._managed[budget.key] += sign * bool(pod.controller)

    def _healthy_needed(self, budget: PodDisruptionBudget) -> int:
        spec, healthy, expected = budget.spec, self._healthy[budget.key], self._managed[budget.key]
        if budget.status.observed_generation:
            return healthy - budget.status.disruptions_allowed
        if isinstance(spec.min_available, int):
            return spec.min_available
        amount = spec.max_unavailable if spec.min_available is None else spec.min_available
        if amount is None or not expected:
            return healthy
        number = amount if isinstance(amount, int) else math.ceil(int(amount[:-1]) * expected / 100)
        return max(0, expected - number) if spec.min_available is None else number

    def violating(self, pods: list[Pod]) -> set[NamespacedName]:
        """Those whose budget has run out if the pods go in that order."""
        gone, found = Counter[NamespacedName](), set()
        for pod in () if self._is_empty else pods:
            for budget in self._index.matching(pod):
                if pod.name not in budget.status.disrupted_pods:
                    gone[budget.key] += 1
                    if gone[budget.key] > self._healthy[budget.key] - self._needed[budget.key]:
                        found.add(pod.key)
        return found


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


def _dry_run(
    snapshot: Snapshot, node: NodeInfo, priority: int, refusal: Callable[[NodeInfo], object], is_local: bool = False
) -> tuple[_Cost, tuple[Pod, ...]] | None:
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
    """The nodes by what preempting there costs, as far as node-local plugins decide it, for pods of one priority."""

    def __init__(self, table: NodeTable, priority: int) -> None:
        self._table, self._priority, self._snapshot = table, priority, table.snapshot
        self._heap: list[_Cost] = []
        self._costs: dict[str, _Cost] = {}
        self._known: NodeSet = 0
        self._seen = self._snapshot.pod_changes.position()

    def _evaluate(self, node: NodeInfo) -> tuple[_Cost, tuple[Pod, ...]] | None:
        found = _dry_run(self._snapshot, node, self._priority, self._table.filter, is_local=True)
        if not found:
            self._costs.pop(node.name, None)
        elif self._costs.get(node.name) != found[0]:
            self._costs[node.name] = found[0]
            heappush(self._heap, found[0])
        return found

    def cheapest(self, nodes: NodeSet, accepts: Callable[[NodeInfo], bool]) -> tuple[_Cost, tuple[Pod, ...]] | None:
        """The best of those nodes that `accepts` passes."""
        snapshot = self._snapshot
        self._known &= ~snapshot.pod_changes.since(self._seen)
        self._seen = snapshot.pod_changes.position()
        for node in snapshot.nodes_in(nodes & ~self._known):
            self._evaluate(node)
        self._known |= nodes
        found, passed_over = None, set()
        while self._heap and not found:
            cost = heappop(self._heap)
            if self._costs.get(cost.node) != cost:
                continue
            passed_over.add(cost)
            if (node := snapshot.nodes[cost.node]).bit & nodes and accepts(node):
                # Evictions elsewhere may have used up a budget since.
                found = again if (again := self._evaluate(node)) and again[0] == cost else None
        for cost in passed_over:
            heappush(self._heap, cost)
        return found


def preempt(
    ranking: Ranking, refusals: Refusals, queue: VictimQueue, find_devices: FindDevices
) -> tuple[NodeInfo, NodeFit, tuple[Pod, ...]] | None:
    """The node whose victims matter least, the pod's devices there, and the victims."""
    pod_info, snapshot, fits = ranking.pod_info, ranking.pod_info.snapshot, dict[str, NodeFit]()
    pod = pod_info.pod

    def has_devices(node: NodeInfo) -> bool:
        with suppress(AllocationError):
            if isinstance(answer := ranking.devices.answer(node, find_devices), NodeFit):
                fits[node.name] = answer
        return node.name in fits

    def refusal(node: NodeInfo) -> Status | bool | None:
        return bool(pod_info.pre_filter()) or pod_info.filter(node)

    nodes = union(having for having, status in refusals if status.resolvable) & ~ranking.devices.all_refused
    # Where no victim matters to a plugin that looks beyond the node, that plugin's answer stands as it is.
    involved = union(each.nodes_to_preempt_on(pod.priority) for each in ranking.others) | snapshot.named(
        snapshot.nominated
    )
    plain = nodes & ~involved
    for plugin in ranking.others:
        plain &= ~union(having for having, _ in plugin.refusals(plain))
    tried = (_dry_run(snapshot, node, pod.priority, refusal) for node in snapshot.nodes_in(nodes & involved))
    options = [each for each in tried if each and has_devices(snapshot.nodes[each[0].node])]
    pod_info.pre_filter()
    # A pod whose earlier victims are still ending waits for them.
    waited_for = [x for x in options if x[0].node == pod.status.nominated_node_name and _are_ending(x[1])]
    options += filter(None, [queue.cheapest(plain, has_devices)])
    if not options:
        return None
    cost, victims = min(waited_for or options, key=lambda each: each[0])
    return snapshot.nodes[cost.node], fits[cost.node], victims


def _are_ending(pods: tuple[Pod, ...]) -> bool:
    return all(each.metadata.deletion_timestamp for each in pods)
