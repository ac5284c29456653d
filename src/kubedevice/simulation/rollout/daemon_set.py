"""The DaemonSet controller."""

import math
from collections import deque

from kubedevice.model.meta import NamespacedName
from kubedevice.model.workloads import RollingUpdate
from kubedevice.simulation.rollout.controller import Controller, Replica, scaled
from kubedevice.simulation.workloads import node_of, pinned


class DaemonSetController(Controller):
    """Replaces the pod of each node: a few nodes at a time, and with a surge beside the old pod."""

    def set_up(self) -> None:
        rollout = self.rollout
        given = rollout.strategy.rolling_update or RollingUpdate()
        self._surge = scaled(given.max_surge, 0, rollout.wanted, math.ceil)
        self._unavailable = scaled(given.max_unavailable, 1, rollout.wanted, math.ceil) or 1
        self._nodes = set(rollout.nodes)
        self._new = {node_of(pod): pod.key for pod in rollout.new.pods}
        self._old: dict[str, NamespacedName] = {node_of(x): x.key for each in rollout.old for x in each.pods}
        self._bare = [each for each in rollout.nodes if each not in self._new and each not in self._old]
        self._waiting = deque(each for each in rollout.nodes if each in self._old and each not in self._new)
        """The nodes that have only an old pod."""
        self._surging = [each for each in rollout.nodes if each in self._old and each in self._new]
        self._has_begun = False

    def kept(self) -> list[Replica]:
        return [each for each in super().kept() if node_of(each.pod) in self._nodes]

    def _reconcile(self) -> None:
        for node in self._bare:
            self._create_on(node)
        self._bare = []
        if self.rollout.is_held:
            return
        if not self._has_begun:
            self._has_begun = True
            self._delete_strays()
        # An old pod that is not ready is replaced at once, whatever the limits.
        for replica in [x for each in self.rollout.old for x in self._unready[each].values()]:
            self._replace(node_of(replica.pod))
        for node in self._surging:
            if node in self._old and self._is_ready(self.replicas[self._new[node]]):
                self._replace(node)
        self._surging = [each for each in self._surging if each in self._old]
        while self._waiting and self._has_allowance():
            if (node := self._waiting.popleft()) not in self._old:
                continue
            if self._surge:
                self._surging.append(node)
                self._create_on(node)
            else:
                self._replace(node)

    def _has_allowance(self) -> bool:
        if self._surge:
            return len(self._surging) < self._surge
        return len(self._unready[self.rollout.new]) < self._unavailable

    def _delete_strays(self) -> None:
        """An old pod gets no successor on a node that takes no new pod, nor if it is its node's second."""
        for replica in self.outdated():
            node = node_of(replica.pod)
            if node not in self._nodes or self._old[node] != replica.pod.key:
                self._delete(replica)

    def _replace(self, node: str) -> None:
        self._delete(self.replicas[self._old.pop(node)])
        if node not in self._new:
            self._create_on(node)

    def _create_on(self, node: str) -> None:
        self._create(self.rollout.new, spec=pinned(self.rollout.new.spec, node))
        self._new[node] = self._step.created[-1].key
