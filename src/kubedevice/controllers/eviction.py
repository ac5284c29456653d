"""Deletes pods whose devices have a NoExecute taint that their claims do not tolerate, or not for longer."""

import asyncio
import math
import time
from collections.abc import Iterable, Mapping, Sequence

from kubedevice.allocator import Inventory
from kubedevice.controllers.context import Informers, references
from kubedevice.controllers.pods import set_condition
from kubedevice.controllers.rate_limit import RateLimiter, TimedWorkerQueue
from kubedevice.kube import Client, WorkQueue, record_event
from kubedevice.model.claims import ResourceClaim
from kubedevice.model.core import Pod, Taint, Toleration
from kubedevice.model.meta import NamespacedName
from kubedevice.model.slices import DeviceClass, DeviceTaintRule, ResourceSlice
from kubedevice.system.clock import seconds_of
from kubedevice.system.tasks import Background, in_daemon_thread

_NO_EXECUTE = "NoExecute"
_Device = tuple[str, str, str]
"""Driver, pool and name."""
_Source = ResourceSlice | DeviceClass | DeviceTaintRule


def due_time(taint: Taint, tolerations: Iterable[Toleration]) -> float:
    """In seconds since the epoch, or infinity. A toleration for any effect does not count here."""
    seconds = [each.toleration_seconds for each in tolerations if each.effect == _NO_EXECUTE and each.tolerates(taint)]
    if None in seconds:
        return math.inf
    return seconds_of(taint.time_added) + min((max(each or 0, 0) for each in seconds), default=0)


def claim_due_time(claim: ResourceClaim, taints: Mapping[_Device, Sequence[Taint]]) -> float:
    results = claim.status.allocation.devices.results if claim.status.allocation else ()
    times = (
        due_time(taint, each.tolerations)
        for each in results
        for taint in taints.get((each.driver, each.pool, each.device), ())
    )
    return min(times, default=math.inf)


def evicting_taints(
    slices: Sequence[ResourceSlice], classes: Sequence[DeviceClass], rules: Sequence[DeviceTaintRule]
) -> dict[_Device, list[Taint]]:
    """The devices' own, and those of the rules."""
    return {
        (indexed.pool.driver, indexed.pool.name, indexed.spec.devices[position].name): evicting
        for indexed in Inventory((), slices, classes, rules).slices
        for position, taints in indexed.taints.items()
        if (evicting := [each for each in taints if each.effect == _NO_EXECUTE])
    }


class DeviceTaintEvictionController:
    def __init__(self, client: Client, cache: Informers) -> None:
        self._client, self._cache = client, cache
        self._queue = WorkQueue[NamespacedName]()
        self._alarms = TimedWorkerQueue(self._queue.add)
        self._taints: dict[_Device, list[Taint]] = {}
        self._tainted_slices: dict[NamespacedName, tuple[str, str]] = {}
        """Each with its driver and pool."""
        self._outdated = asyncio.Event()
        self._current = asyncio.Event()
        cache.subscribe(ResourceSlice, self._slice_changed)
        cache.subscribe(DeviceClass, self._source_changed)
        cache.subscribe(DeviceTaintRule, self._source_changed)
        cache.subscribe(ResourceClaim, self._claim_changed)
        cache.subscribe(Pod, self._pod_changed)

    async def run(self) -> None:
        async with Background() as background:
            background.start(self._follow_taints())
            await self._queue.run(self._judge)

    def _slice_changed(self, old: ResourceSlice | None, new: ResourceSlice | None) -> None:
        if old:
            self._tainted_slices.pop(old.key, None)
        if new and any(taint.effect == _NO_EXECUTE for device in new.spec.devices for taint in device.taints):
            self._tainted_slices[new.key] = new.spec.driver, new.spec.pool.name
        self._source_changed(old, new)

    def _source_changed(self, old: _Source | None, new: _Source | None) -> None:
        if not old or not new or old.spec != new.spec:
            self._outdated.set()

    def _claim_changed(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        if self._taints and (claim := new or old):
            for key in self._cache.pods_naming(claim.key):
                self._queue.add(key)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old and not new:
            self._alarms.cancel(old.key)
        elif new and self._taints:
            self._queue.add(new.key)

    async def _follow_taints(self) -> None:
        pace = RateLimiter()
        while await self._outdated.wait():
            self._current.clear()
            await pace.rested()
            self._outdated.clear()
            began = time.monotonic()
            before, self._taints = self._taints, await self._find_taints()
            if before != self._taints:
                for key in self._cache.pods.objects:
                    self._queue.add(key)
            self._current.set()
            pace.charge(began)

    async def _find_taints(self) -> dict[_Device, list[Taint]]:
        rules = [each for each in self._cache.rules.objects.values() if each.spec.taint.effect == _NO_EXECUTE]
        pools, classes = set(self._tainted_slices.values()), list(self._cache.classes.objects.values())
        if not rules and not pools:
            return {}
        published = self._cache.slices.objects.values()
        slices = [each for each in published if rules or (each.spec.driver, each.spec.pool.name) in pools]
        return await in_daemon_thread(lambda: evicting_taints(slices, classes, rules), "taints")

    async def _judge(self, key: NamespacedName) -> None:
        await self._current.wait()
        pod = self._cache.pods.objects.get(key)
        if pod is None or not pod.spec.node_name or pod.metadata.deletion_timestamp:
            self._alarms.cancel(key)
            return
        due = min((claim_due_time(claim, self._taints) for claim in self._reserved_claims(pod)), default=math.inf)
        if due == math.inf:
            if self._alarms.cancel(key):
                await self._tell(pod, "Cancelling deletion")
        elif due > time.time():
            self._alarms.set(key, due)
        else:
            message = "Device Taint manager: deleting due to NoExecute taint"
            if await set_condition(
                self._client, pod, "DisruptionTarget", "True", "DeletionByDeviceTaintManager", message
            ):
                await self._tell(pod, "Marking for deletion")
            await self._client.delete(Pod, pod.name, pod.namespace, pod.metadata.uid)

    def _reserved_claims(self, pod: Pod) -> list[ResourceClaim]:
        claims = filter(None, map(self._cache.claims.objects.get, references(pod)))
        return [claim for claim in claims if any(each.uid == pod.metadata.uid for each in claim.status.reserved_for)]

    async def _tell(self, pod: Pod, message: str) -> None:
        component = "device-taint-eviction-controller"
        await record_event(self._client, pod, "Normal", "DeviceTaintManagerEviction", message, component)
