"""The Deployment controller, with the order in which a ReplicaSet deletes pods. It also scales down other kinds."""

import heapq
import math
from collections import Counter, defaultdict
from itertools import count

from kubedevice.model.core import whole_number
from kubedevice.model.meta import NamespacedName
from kubedevice.model.workloads import RollingUpdate
from kubedevice.simulation.rollout.controller import Controller, Replica, scaled
from kubedevice.simulation.rollout.revisions import Revision, Rollout

DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"


def surge_and_unavailable(rollout: Rollout) -> tuple[int, int]:
    """How many pods there may be above `replicas`, and how many ready ones below."""
    given = rollout.strategy.rolling_update or RollingUpdate()
    surge = scaled(given.max_surge, "25%", rollout.wanted, math.ceil)
    unavailable = scaled(given.max_unavailable, "25%", rollout.wanted, math.floor)
    return min(rollout.wanted, surge), min(rollout.wanted, unavailable or int(not surge))


class DeploymentController(Controller):
    """Moves replicas from the old ReplicaSets to the new one."""

    def set_up(self) -> None:
        self._must_rescale = self.rollout.is_rescaled
        self._terminating: list[NamespacedName] = []
        self._pods_by_node = Counter[str]()
        self._orders = {each: _DeletionOrder(self._pods_by_node) for each in self._ready}

    def _reconcile(self) -> None:
        rollout = self.rollout
        self._step.deleted += self._terminating
        self._terminating = []
        if self._must_rescale:
            self._must_rescale = False
            self._rescale()
            if self._step.created:
                return
        if rollout.is_held:
            return
        self._shrink(rollout.new, self._size(rollout.new) - rollout.wanted)
        if rollout.strategy.type == "Recreate":
            for each in rollout.old:
                self._shrink(each, self._size(each))
            self._grow(rollout.new, rollout.wanted - self._size(rollout.new))
            return
        while self._roll():
            pass
        if not self._step.created:
            self._step.deleted += self._terminating
            self._terminating = []

    def _rescale(self) -> None:
        """A new count goes first to the revisions that have pods, in proportion, even if they are outdated."""
        rollout, total = self.rollout, len(self.replicas)
        active = sorted((each for each in reversed(self._ready) if self._size(each)), key=self._size, reverse=True)
        if not active or (rollout.strategy.type == "Recreate" and not rollout.is_held):
            return
        allowed = rollout.wanted + (surge_and_unavailable(rollout)[0] if len(active) > 1 and rollout.wanted else 0)
        sizes = [self._size(each) * allowed // total for each in active]
        sizes[0] += allowed - sum(sizes)
        for revision, size in zip(active, sizes, strict=True):
            self._shrink(revision, self._size(revision) - size)
            self._grow(revision, size - self._size(revision))

    def _roll(self) -> bool:
        """One round of a rolling update. Returns whether it has made room for another."""
        rollout, (surge, unavailable) = self.rollout, surge_and_unavailable(self.rollout)
        self._grow(
            rollout.new, min(rollout.wanted + surge - len(self.replicas), rollout.wanted - self._size(rollout.new))
        )
        before = len(self.replicas)
        spare = before - len(self._unready[rollout.new]) - (rollout.wanted - unavailable)
        for candidates in (self._unready, self._ready):
            for revision in rollout.old:
                number = max(0, min(spare, len(candidates[revision])))
                # The controller does not wait for these to go, so the pods that it creates now find them there.
                self._shrink(revision, number, self._terminating)
                spare -= number
        return len(self.replicas) < before

    def _grow(self, revision: Revision, number: int) -> None:
        for _ in range(number):
            self._create(revision)

    def _shrink(self, revision: Revision, number: int, among: list[NamespacedName] | None = None) -> None:
        if number <= 0:
            return
        unready = heapq.nsmallest(number, reversed(self._unready[revision].values()), key=_progress)
        for replica in (*unready, *self._orders[revision].first(number - len(unready))):
            self._delete(replica, among)

    def _add(self, replica: Replica, is_ready: bool) -> None:
        super()._add(replica, is_ready)
        if is_ready:
            self._orders[replica.revision].add(replica)
        self._count(replica.node, 1)

    def _remove(self, replica: Replica) -> None:
        self._orders[replica.revision].discard(replica)
        super()._remove(replica)
        self._count(replica.node, -1)

    def _count(self, node: str, change: int) -> None:
        self._pods_by_node[node] += change
        for each in self._orders.values():
            each.changed_nodes.add(node)


def _progress(replica: Replica) -> tuple[bool, bool, int]:
    """Of pods that are not ready, those that have got least far go first."""
    return bool(replica.node), replica.pod.status.phase == "Running", _cost(replica)


def _cost(replica: Replica) -> int:
    return whole_number(replica.pod.metadata.annotations.get(DELETION_COST, "")) or 0


class _DeletionOrder:
    """A ReplicaSet's ready pods: by deletion cost, then those on nodes with more of the workload, then the newest."""

    def __init__(self, pods_by_node: Counter[str]) -> None:
        self._pods_by_node, self._serials = pods_by_node, count()
        self.changed_nodes: set[str] = set()
        self._present: set[Replica] = set()
        self._on_node: dict[str, list[tuple[int, int, Replica]]] = defaultdict(list)
        """A heap for each node. Replicas are added oldest first."""
        self._heads: list[tuple[int, int, int, str]] = []
        """A heap of each node's first pod. An entry is skipped if it no longer holds."""

    def add(self, replica: Replica) -> None:
        self._present.add(replica)
        heapq.heappush(self._on_node[replica.node], (_cost(replica), -next(self._serials), replica))

    def discard(self, replica: Replica) -> None:
        self._present.discard(replica)

    def first(self, number: int) -> list[Replica]:
        """Takes out that many. The nodes are ranked once for them all."""
        for node in self.changed_nodes:
            self._offer(node)
        self.changed_nodes.clear()
        chosen: list[Replica] = []
        while len(chosen) < number:
            entry = heapq.heappop(self._heads)
            if entry == self._head(node := entry[-1]):
                chosen.append(heapq.heappop(self._on_node[node])[-1])
                self._offer(node)
        return chosen

    def _offer(self, node: str) -> None:
        if head := self._head(node):
            heapq.heappush(self._heads, head)

    def _head(self, node: str) -> tuple[int, int, int, str] | None:
        heap = self._on_node[node]
        while heap and heap[0][-1] not in self._present:
            heapq.heappop(heap)
        return (heap[0][0], -self._pods_by_node[node], heap[0][1], node) if heap else None
