"""The PersistentVolume controller, and how it and the scheduler write a binding."""

import asyncio
import time
from contextlib import suppress

from msgspec.structs import replace

from kubedevice.allocator import Inventory
from kubedevice.controllers.context import ControllerContext
from kubedevice.controllers.rate_limit import RateLimiter
from kubedevice.kube import WorkQueue
from kubedevice.model.codec import to_json
from kubedevice.model.meta import Json, Object
from kubedevice.model.storage import PersistentVolume, PersistentVolumeClaim, PhaseStatus, StorageClass
from kubedevice.scheduling.listers import Listers
from kubedevice.scheduling.snapshot import Snapshot
from kubedevice.simulation.volumes import VolumeControllers

_CATCH_UP_SECONDS = 5.0


class PersistentVolumeController:
    """Gives claims the default class, binds them to volumes as `plan` does, and keeps the volumes' phases.

    It provisions nothing, and deletes no released volume.
    """

    def __init__(self, context: ControllerContext) -> None:
        self._context, informers = context, context.informers
        self._claims = informers.informer(PersistentVolumeClaim).objects
        self._volumes = informers.informer(PersistentVolume).objects
        self._classes = informers.informer(StorageClass).objects
        self._deleted_claims: set[str] = set()
        """Their uids."""
        self._queue, self._limiter = WorkQueue[str](), RateLimiter()
        for kind in (PersistentVolumeClaim, PersistentVolume, StorageClass):
            informers.subscribe(kind, self._changed)

    async def run(self) -> None:
        await self._queue.run(self._sync)

    def _changed(self, old: Object | None, new: Object | None) -> None:
        if isinstance(old, PersistentVolumeClaim) and not new:
            self._deleted_claims.add(old.metadata.uid)
        self._queue.add("the volumes")  # claims compete for them, so all are looked at together

    async def _sync(self, _: str) -> None:
        await self._limiter.wait()
        began, deleted = time.monotonic(), set(self._deleted_claims)
        volumes = [_with_phase(each, deleted) for each in self._volumes.values()]
        unbound = [each for each in self._claims.values() if not each.is_bound]
        listers = Listers([*self._classes.values(), *volumes, *unbound])
        VolumeControllers(Snapshot(Inventory([], [], [], []), {}, listers))
        changed: list[Object] = [each for each in listers.list(PersistentVolume) if each is not self._volumes[each.key]]
        changed += (each for each in listers.list(PersistentVolumeClaim) if each is not self._claims[each.key])
        before = [self._context.informers.informer(type(each)).objects[each.key] for each in changed]
        self._limiter.charge(began)
        for old, new in zip(before, changed, strict=True):
            await write_change(self._context, old, new)
        self._deleted_claims -= deleted


def _with_phase(volume: PersistentVolume, deleted_claims: set[str]) -> PersistentVolume:
    reference, phase = volume.spec.claim_ref, volume.status.phase
    if not reference or (not reference.uid and phase != "Bound"):
        phase = "Available"
    elif reference.uid in deleted_claims:
        phase = "Released"
    return volume if phase == volume.status.phase else replace(volume, status=PhaseStatus(phase))


def _merge_patch(old: Json, new: Json) -> Json:
    """The JSON merge patch that makes `new` of `old`, and leaves alone the fields that neither has."""
    patch: Json = dict.fromkeys(old.keys() - new.keys())
    for name, value in new.items():
        if value != (before := old.get(name)):
            patch[name] = _merge_patch(before, value) if isinstance(before, dict) and isinstance(value, dict) else value
    return patch


async def write_change(context: ControllerContext, old: Object, new: Object) -> None:
    """Writes what `new` changes of `old`, and returns once the informer shows it."""
    client, kind, informer = context.client, type(new), context.informers.informer(type(new))
    patch, written = _merge_patch(to_json(old), to_json(new)), old
    status, identity = patch.pop("status", None), {"uid": old.metadata.uid}
    if patch:
        patch["metadata"] = patch.get("metadata", {}) | identity
        written = await client.patch(kind, new.name, patch, new.namespace)
    if status:
        written = await client.patch(kind, new.name, {"metadata": identity, "status": status}, new.namespace, True)

    def is_shown() -> bool:
        seen = informer.objects.get(new.key)
        return seen is None or int(seen.metadata.resource_version) >= int(written.metadata.resource_version)

    with suppress(TimeoutError):
        async with asyncio.timeout(_CATCH_UP_SECONDS):  # wait_for can swallow a cancellation
            await informer.until(is_shown)
