"""Keeps up the number of a ReplicaSet's pods."""

import time

from kubedevice.controllers.context import Informers
from kubedevice.controllers.owners import (
    BATCH,
    Dependents,
    WorkloadController,
    active,
    least_valuable,
    pod_from,
    ready_count,
)
from kubedevice.kube import Client
from kubedevice.model.core import Pod
from kubedevice.model.meta import Json
from kubedevice.model.workloads import Workload
from kubedevice.simulation.workloads import MAX_PODS
from kubedevice.system.clock import seconds_of

_LONGEST_REST_SECONDS = 300


class ReplicaSetController(WorkloadController[Pod]):
    def __init__(self, client: Client, cache: Informers, kind: type[Workload], pods: Dependents[Pod]) -> None:
        super().__init__(client, cache, kind, pods)
        self._rests: dict[str, tuple[float, float]] = {}
        """By uid, when the rest ends: by the pods' times, and by the monotonic clock."""

    def _owner_changed(self, old: Workload | None, new: Workload | None) -> None:
        super()._owner_changed(old, new)
        if old and not new:
            self._rests.pop(old.metadata.uid, None)

    async def sync(self, owner: Workload, whole: Json) -> Json:
        pods = self._dependents
        missing = whole["spec"].get("replicas", 1) - len(active(pods.of(owner)))
        if missing < 0:
            await pods.delete(least_valuable(active(pods.of(owner)), min(-missing, BATCH)))
        elif missing and (rest := self._rest_left(owner)) > 0:
            self._alarms.set_in(owner.key, rest)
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

    def _rest_left(self, owner: Workload) -> float:
        """Pods that a kubelet rejects at once would otherwise be replaced as fast as the machine allows."""
        pods, uid = self._dependents.of(owner), owner.metadata.uid
        failed = [seconds_of(pod.metadata.creation_timestamp) for pod in pods if pod.status.phase == "Failed"]
        rest = min(len(failed) ** 2, _LONGEST_REST_SECONDS)
        ends = max(failed, default=0) + rest
        if uid not in self._rests or self._rests[uid][0] != ends:
            self._rests[uid] = ends, time.monotonic() + min(rest, ends - time.time())
        return self._rests[uid][1] - time.monotonic()
