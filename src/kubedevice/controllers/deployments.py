"""The Deployment controller. `next_sizes` decides each step of a rollout."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from kubedevice.controllers.context import ControllerContext
from kubedevice.controllers.owners import (
    Dependents,
    WorkloadController,
    condition,
    controller_of,
    with_entries,
)
from kubedevice.controllers.pods import active, ready_count
from kubedevice.kube import record_event
from kubedevice.model.codec import content_key, from_json
from kubedevice.model.core import Pod, whole_number
from kubedevice.model.meta import Json, Object, PartialStruct
from kubedevice.model.names import generated_name
from kubedevice.model.workloads import Deployment, ReplicaSet, Workload


class RollingUpdate(PartialStruct, frozen=True):
    max_surge: int | str = "25%"
    max_unavailable: int | str = "25%"


class Strategy(PartialStruct, frozen=True):
    type: str = "RollingUpdate"
    rolling_update: RollingUpdate = RollingUpdate()


class DeploymentSpec(PartialStruct, frozen=True):
    replicas: int = 1
    paused: bool = False
    strategy: Strategy = Strategy()
    revision_history_limit: int = 10

    @property
    def surge(self) -> int:
        return math.ceil(self._amount(self.strategy.rolling_update.max_surge))

    @property
    def least_available(self) -> int:
        if self.strategy.type == "Recreate":
            return self.replicas
        unavailable = math.floor(self._amount(self.strategy.rolling_update.max_unavailable))
        return max(0, self.replicas - (unavailable or int(not self.surge)))

    def _amount(self, value: int | str) -> float:
        if isinstance(value, int):
            return value
        percent = value.removesuffix("%")
        return self.replicas * int(percent) / 100 if percent.isdecimal() else 0


class Size(NamedTuple):
    """How many pods a ReplicaSet has."""

    wanted: int
    ready: int
    present: int
    """Also those that are still terminating."""


def next_sizes(spec: DeploymentSpec, current: Size, old: Sequence[Size]) -> list[int]:
    """Returns the replicas for each of the old sets, oldest first, and then for the current one."""
    old_wanted = sum(each.wanted for each in old)
    if spec.paused:
        return [*(each.wanted for each in old), max(0, spec.replicas - old_wanted)]
    if spec.strategy.type == "Recreate":
        blocked = any(each.wanted or each.present for each in old)
        return [*[0] * len(old), min(current.wanted, spec.replicas) if blocked else spec.replicas]
    sizes = [each.wanted for each in old]
    spare = old_wanted + min(current.ready, current.wanted, spec.replicas) - spec.least_available
    for floors in ([each.ready for each in old], [0] * len(old)):  # those that are not ready go first
        for index, floor in enumerate(floors):
            cut = max(0, min(spare, sizes[index] - floor))
            sizes[index] -= cut
            spare -= cut
    return [*sizes, min(spec.replicas, max(current.wanted, spec.replicas + spec.surge - old_wanted))]


_HASH = "pod-template-hash"
_REVISION = "deployment.kubernetes.io/revision"


class DeploymentController(WorkloadController[ReplicaSet]):
    """Gives each template of a Deployment a ReplicaSet, and moves the replicas to the current one."""

    def __init__(self, context: ControllerContext) -> None:
        super().__init__(context, Deployment, ReplicaSet)
        self._pods = Dependents(context, Pod)
        context.informers.subscribe(Pod, self._pod_changed)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        """That a terminating pod has gone does not show in its ReplicaSet."""
        if old and not new and (owner := controller_of(old)):
            self._dependent_changed(None, self._dependents.objects.get((old.namespace, owner.name)))

    async def sync(self, owner: Workload, whole: Json) -> Json:
        spec, digest = from_json(DeploymentSpec, whole["spec"]), _digest(whole["spec"]["template"])
        if not spec.paused:
            await self._make_current(owner, whole, digest)
        sets = sorted(self._dependents.of(owner), key=_revision)
        if sets:
            sizes = [self._size(each) for each in sets]
            for each, replicas in zip(sets, next_sizes(spec, sizes[-1], sizes[:-1]), strict=True):
                await self._scale(owner, each, replicas)
            spent = [each for each, size in zip(sets[:-1], sizes, strict=False) if not any(size)]
            await self._dependents.delete(spent[: max(0, len(spent) - spec.revision_history_limit)])
        return self._status(owner, whole, spec, digest)

    async def _make_current(self, owner: Workload, whole: Json, digest: str) -> None:
        """The template's ReplicaSet exists, and has the highest revision."""
        sets = self._dependents.of(owner)
        current = next((each for each in sets if each.metadata.labels.get(_HASH) == digest), None)
        revision = max((_revision(each) + (each is not current) for each in sets), default=1)
        if current is None:
            await self._dependents.create(owner, [_replica_set(owner.name, whole["spec"], digest, revision)])
        elif _revision(current) != revision:
            await self._dependents.patch(current, {"metadata": {"annotations": {_REVISION: str(revision)}}})

    def _size(self, replica_set: ReplicaSet) -> Size:
        pods = self._pods.of(replica_set)
        return Size(replica_set.spec.replicas, ready_count(pods), sum(not pod.finished for pod in pods))

    async def _scale(self, owner: Workload, replica_set: ReplicaSet, replicas: int) -> None:
        if replicas != (before := replica_set.spec.replicas):
            await self._dependents.patch(replica_set, {"spec": {"replicas": replicas}})
            way = "up" if replicas > before else "down"
            message = f"Scaled {way} replica set {replica_set.name} from {before} to {replicas}"
            await record_event(self._client, owner, "Normal", "ScalingReplicaSet", message, "deployment-controller")

    def _status(self, owner: Workload, whole: Json, spec: DeploymentSpec, digest: str) -> Json:
        pods = [pod for each in self._dependents.of(owner) for pod in active(self._pods.of(each))]
        ready, updated = ready_count(pods), sum(pod.metadata.labels.get(_HASH) == digest for pod in pods)
        available, done = ready >= spec.least_available, len(pods) == ready == updated == spec.replicas
        has, level = ("has", "Available") if available else ("does not have", "Unavailable")
        reason = "NewReplicaSetAvailable" if done else "ReplicaSetUpdated"
        state = "has successfully progressed" if done else "is progressing"
        return {
            "observedGeneration": whole["metadata"].get("generation"),
            "replicas": len(pods),
            "updatedReplicas": updated,
            "readyReplicas": ready,
            "availableReplicas": ready,
            "unavailableReplicas": max(len(pods), spec.replicas) - ready,
            "conditions": [
                condition(
                    whole, "Available", available, f"MinimumReplicas{level}", f"Deployment {has} minimum availability."
                ),
                condition(whole, "Progressing", True, reason, f'ReplicaSet "{_set_name(owner.name, digest)}" {state}.'),
            ],
        }


def _digest(template: Json) -> str:
    metadata = template.get("metadata") or {}
    text = content_key((metadata.get("labels") or {}, metadata.get("annotations") or {}, template.get("spec"))).decode()
    return "".join(generated_name(text, half)[-5:] for half in range(2))


def _revision(obj: Object) -> int:
    return whole_number(obj.metadata.annotations.get(_REVISION, "")) or 0


def _set_name(deployment: str, digest: str) -> str:
    return f"{deployment[:242].rstrip('.')}-{digest}"


def _replica_set(deployment: str, spec: Json, digest: str, revision: int) -> Json:
    template, selector = with_entries(spec["template"], "labels", {_HASH: digest}), spec.get("selector") or {}
    return {
        "metadata": {
            "name": _set_name(deployment, digest),
            "labels": template["metadata"]["labels"],
            "annotations": {_REVISION: str(revision)},
        },
        "spec": {
            "replicas": 0,
            "selector": selector | {"matchLabels": (selector.get("matchLabels") or {}) | {_HASH: digest}},
            "template": template,
        },
    }
