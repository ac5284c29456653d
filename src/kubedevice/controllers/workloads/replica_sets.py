"""Keeps up the number of a ReplicaSet's pods."""

import time
from collections.abc import Sequence

from kubedevice.controllers.workloads.owners import BATCH, OwnerController
from kubedevice.controllers.workloads.templates import active, least_valuable, pod_from, ready_count
from kubedevice.model.core import Pod
from kubedevice.model.meta import Json
from kubedevice.model.workloads import Workload
from kubedevice.placement.workloads import MAX_PODS
from kubedevice.system.clock import seconds_of

_LONGEST_REST_SECONDS = 300


class ReplicaSets(OwnerController[Pod]):
    async def sync(self, owner: Workload, whole: Json) -> Json:
        pods = self._dependents
        missing = whole["spec"].get("replicas", 1) - len(active(pods.of(owner)))
        if missing < 0:
            await pods.delete(least_valuable(active(pods.of(owner)), min(-missing, BATCH)))
        elif missing and (rested_at := _rested_at(pods.of(owner))) > time.time():
            self._alarms.set(owner.key, rested_at)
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


def _rested_at(pods: Sequence[Pod]) -> float:
    """Pods that a kubelet rejects at once would otherwise be replaced as fast as the machine allows."""
    failed = [seconds_of(pod.metadata.creation_timestamp) for pod in pods if pod.status.phase == "Failed"]
    return max(failed) + min(len(failed) ** 2, _LONGEST_REST_SECONDS) if failed else 0.0
