"""The ReplicaSet controller."""

import time

from kubedevice.controllers.context import ControllerContext
from kubedevice.controllers.owners import (
    BATCH,
    WorkloadController,
    pod_from,
)
from kubedevice.controllers.pods import active, least_valuable, ready_count
from kubedevice.model.core import Pod
from kubedevice.model.meta import Json
from kubedevice.model.workloads import ReplicaSet, Workload
from kubedevice.simulation.workloads import MAX_PODS
from kubedevice.system.clock import seconds_of

_LONGEST_BACKOFF_SECONDS = 300


class ReplicaSetController(WorkloadController[Pod]):
    """Keeps up the number of a ReplicaSet's pods."""

    def __init__(self, context: ControllerContext) -> None:
        super().__init__(context, ReplicaSet, Pod)
        self._backoffs: dict[str, tuple[float, float]] = {}
        """By uid, when the backoff ends: by the pods' times, and by the monotonic clock."""

    def _owner_changed(self, old: Workload | None, new: Workload | None) -> None:
        super()._owner_changed(old, new)
        if old and not new:
            self._backoffs.pop(old.metadata.uid, None)

    async def sync(self, owner: Workload, whole: Json) -> Json:
        pods = self._dependents
        missing = whole["spec"].get("replicas", 1) - len(active(pods.of(owner)))
        if missing < 0:
            await pods.delete(least_valuable(active(pods.of(owner)), min(-missing, BATCH)))
        elif missing and (backoff := self._backoff_left(owner)) > 0:
            self._timers.add_after(owner.key, backoff)
        else:
            count = min(missing, BATCH, MAX_PODS - len(pods.objects))
            await pods.create(owner, [pod_from(whole["spec"]["template"], f"{owner.name}-")] * count)
        count, ready = len(active(pods.of(owner))), ready_count(pods.of(owner))
        return {
            "observedGeneration": whole["metadata"].get("generation"),
            "replicas": count,
            "fullyLabeledReplicas": count,
            "readyReplicas": ready,
            "availableReplicas": ready,
        }

    def _backoff_left(self, owner: Workload) -> float:
        """Pods that a kubelet rejects at once would otherwise be replaced as fast as the machine allows."""
        pods, uid = self._dependents.of(owner), owner.metadata.uid
        failed = [seconds_of(pod.metadata.creation_timestamp) for pod in pods if pod.status.phase == "Failed"]
        backoff = min(len(failed) ** 2, _LONGEST_BACKOFF_SECONDS)
        ends = max(failed, default=0) + backoff
        if uid not in self._backoffs or self._backoffs[uid][0] != ends:
            self._backoffs[uid] = ends, time.monotonic() + min(backoff, ends - time.time())
        return self._backoffs[uid][1] - time.monotonic()
