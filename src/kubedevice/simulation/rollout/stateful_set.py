"""The StatefulSet controller."""

import math
from collections import deque

from kubedevice.model.workloads import RollingUpdate
from kubedevice.simulation.rollout.controller import Controller, Replica, scaled
from kubedevice.simulation.rollout.revisions import ordinal_of


class StatefulSetController(Controller):
    """Fills the ordinals upwards, and then deletes and updates pods downwards, `maxUnavailable` at a time."""

    def set_up(self) -> None:
        rollout, spec = self.rollout, self.rollout.workload.spec
        self._is_ordered = spec.pod_management_policy != "Parallel"
        self._ordinals = range(spec.ordinals.start, spec.ordinals.start + rollout.wanted)
        rolling = rollout.strategy.rolling_update or RollingUpdate()
        self._partition = spec.ordinals.start + rolling.partition
        self._max_unavailable = scaled(rolling.max_unavailable, 1, rollout.wanted, math.floor)
        """The field is gone from the workload while its gate is off."""
        pods = sorted((x for each in (*rollout.old, rollout.new) for x in each.pods), key=lambda x: ordinal_of(x.name))
        present, current = {ordinal_of(pod.name) for pod in pods}, {pod.key for pod in rollout.new.pods}
        self._missing = deque(each for each in self._ordinals if each not in present)
        self._condemned = [pod.key for pod in pods if ordinal_of(pod.name) not in self._ordinals]
        updated = range(self._partition, self._ordinals.stop)
        self._to_update = [pod.key for pod in pods if pod.key not in current and ordinal_of(pod.name) in updated]

    def outdated(self) -> list[Replica]:
        """The pods below the partition stay as they are."""
        return [self.replicas[key] for key in (*self._to_update, *self._condemned)]

    def _unready_ordinals(self) -> list[int]:
        return [ordinal_of(each.pod.name) for each in self.unready()]

    def _reconcile(self) -> None:
        self._create_missing()
        if self._is_ordered and (self._missing or any(each in self._ordinals for each in self._unready_ordinals())):
            return
        self._delete_condemned()
        if self._condemned or self.rollout.is_held or not self._to_update:
            return
        if self._max_unavailable > 1:
            self._update_several()
            return
        replica = self.replicas[self._to_update[-1]]
        if all(each <= ordinal_of(replica.pod.name) for each in self._unready_ordinals()):
            self._to_update.pop()
            self._delete(replica)
            self._create(self.rollout.new, replica.pod.name)

    def _update_several(self) -> None:
        """Their ordinals are then filled upwards, like any that are missing."""
        for _ in range(min(self._max_unavailable - len(self.unready()), len(self._to_update))):
            replica = self.replicas[self._to_update.pop()]
            self._delete(replica)
            self._missing.appendleft(ordinal_of(replica.pod.name))
        self._create_missing()

    def _create_missing(self) -> None:
        rollout = self.rollout
        while self._missing:
            waits_for = (
                (each for each in self._unready_ordinals() if each in self._ordinals) if self._is_ordered else ()
            )
            if min(waits_for, default=math.inf) < self._missing[0]:
                return
            ordinal = self._missing.popleft()
            revision = rollout.old[0] if rollout.old and ordinal < self._partition else rollout.new
            self._taken.add((rollout.workload.namespace, name := f"{rollout.workload.name}-{ordinal}"))
            self._create(revision, name)

    def _delete_condemned(self) -> None:
        while self._condemned:
            replica = self.replicas[self._condemned[-1]]
            # In order, a pod that is not ready goes only if it is the first such.
            if self._is_ordered and not self._is_ready(replica) and len(self.unready()) > 1:
                return
            self._condemned.pop()
            self._delete(replica)
