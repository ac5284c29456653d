"""The controller of generic ephemeral volumes."""

from contextlib import suppress

from kubedevice.controllers.context import WORKERS, ControllerContext
from kubedevice.kube import ApiError, Conflict, WorkQueue, record_event
from kubedevice.model.codec import to_json
from kubedevice.model.core import Pod
from kubedevice.model.meta import Json, NamespacedName, OwnerReference
from kubedevice.model.storage import PersistentVolumeClaim


class EphemeralVolumeController:
    """Makes the PersistentVolumeClaim of each ephemeral volume of a waiting pod. The pod owns the claim."""

    def __init__(self, context: ControllerContext) -> None:
        self._client, self._pods = context.client, context.informers.pods.objects
        self._claims = context.informers.informer(PersistentVolumeClaim).objects
        self._queue = WorkQueue[NamespacedName]()
        context.informers.subscribe(Pod, self._pod_changed)
        context.informers.subscribe(PersistentVolumeClaim, self._claim_changed)

    async def run(self) -> None:
        await self._queue.run(self._sync, WORKERS)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if new and not old and any(each.ephemeral for each in new.spec.volumes):
            self._queue.add(new.key)

    def _claim_changed(self, old: PersistentVolumeClaim | None, new: PersistentVolumeClaim | None) -> None:
        if old and not new and (owner := old.controller) and owner.kind == "Pod":
            self._queue.add((old.namespace, owner.name))

    async def _sync(self, key: NamespacedName) -> None:
        pod = self._pods.get(key)
        if not pod or pod.is_done or pod.spec.node_name:
            return
        names = {each.name: each.claim_name(pod.name) for each in pod.spec.volumes if each.ephemeral}
        if missing := {volume: name for volume, name in names.items() if (pod.namespace, name) not in self._claims}:
            whole = await self._client.get_whole(Pod, pod.name, pod.namespace)
            for volume in (each for each in whole["spec"].get("volumes", ()) if each["name"] in missing):
                await self._create(pod, missing[volume["name"]], volume)

    async def _create(self, pod: Pod, name: str, volume: Json) -> None:
        template = volume.get("ephemeral", {}).get("volumeClaimTemplate", {})
        owner = OwnerReference("v1", "Pod", pod.name, pod.metadata.uid, True, True)
        metadata = template.get("metadata", {}) | {"name": name, "ownerReferences": [to_json(owner)]}
        try:
            with suppress(Conflict):
                body = {"metadata": metadata, "spec": template.get("spec", {})}
                await self._client.create_whole(PersistentVolumeClaim, body, pod.namespace)
        except ApiError as error:
            message = f"ephemeral volume {volume['name']}: create PVC {name}: {error}"
            await record_event(self._client, pod, "Warning", "FailedBinding", message, "ephemeral_volume")
            raise
