"""The device taint eviction controller."""

import asyncio
import math
import time
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from kubedevice.allocator import Inventory
from kubedevice.controllers.context import ControllerContext, references
from kubedevice.controllers.pods import set_condition
from kubedevice.controllers.rate_limit import RateLimiter, TimedWorkerQueue
from kubedevice.kube import WorkQueue, record_event
from kubedevice.model.claims import ResourceClaim
from kubedevice.model.core import Pod, Taint, Toleration
from kubedevice.model.meta import NamespacedName
from kubedevice.model.releases import TAINTS
from kubedevice.model.slices import DeviceClass, DeviceTaintRule, ResourceSlice
from kubedevice.system.clock import seconds_of
from kubedevice.system.tasks import Background, in_daemon_thread

_NO_EXECUTE = "NoExecute"
_Device = tuple[str, str, str]
"""Driver, pool and name."""
_Source = ResourceSlice | DeviceClass | DeviceTaintRule


def due_time(taint: Taint, tolerations: Iterable[Toleration]) -> float:
    """Says when the taint evicts, in seconds since the epoch, or infinity. Only NoExecute tolerations count."""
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
    """Returns the NoExecute taints of each device that has some: its own, and those of the rules."""
    rules = [each for each in rules if each.spec.taint.effect == _NO_EXECUTE]
    if not rules:  # then most pools need no indexing
        pools = {(each.spec.driver, each.spec.pool.name) for each in slices if any(x.taints for x in each.spec.devices)}
        slices = [each for each in slices if (each.spec.driver, each.spec.pool.name) in pools]
    return {
        (indexed.pool.driver, indexed.pool.name, indexed.spec.devices[position].name): evicting
        for indexed in Inventory((), slices, classes, rules).slices
        for position, taints in indexed.taints.items()
        if (evicting := [each for each in taints if each.effect == _NO_EXECUTE])
    }


class DeviceTaintEvictionController:
    """Deletes pods whose devices have a NoExecute taint that their claims do not tolerate, or not for longer."""

    def __init__(self, context: ControllerContext) -> None:
        self._context, self._client, self._informers = context, context.client, context.informers
        self._queue = WorkQueue[NamespacedName]()
        self._timers = TimedWorkerQueue(self._queue.add)
        self._taints: dict[_Device, list[Taint]] = {}
        self._outdated = asyncio.Event()
        self._current = asyncio.Event()
        context.informers.subscribe(ResourceSlice, self._source_changed)
        context.informers.subscribe(DeviceClass, self._source_changed)
        context.informers.subscribe(DeviceTaintRule, self._source_changed)
        context.informers.subscribe(ResourceClaim, self._claim_changed)
        context.informers.subscribe(Pod, self._pod_changed)

    async def run(self) -> None:
        if not self._context.has(TAINTS):
            return
        async with Background() as background:
            background.start(self._follow_taints())
            await self._queue.run(self._sync_pod)

    def _source_changed(self, old: _Source | None, new: _Source | None) -> None:
        if not old or not new or old.spec != new.spec:
            self._outdated.set()

    def _claim_changed(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        if self._taints and (claim := new or old):
            for key in self._informers.pods_naming(claim.key):
                self._queue.add(key)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old and not new:
            self._timers.cancel(old.key)
        elif new and self._taints:
            self._queue.add(new.key)

    async def _follow_taints(self) -> None:
        limiter = RateLimiter()
        while await self._outdated.wait():
            self._current.clear()
            await limiter.wait()
            self._outdated.clear()
            began = time.monotonic()
            informers = self._informers.slices, self._informers.classes, self._informers.rules
            sources: list[list[Any]] = [list(each.objects.values()) for each in informers]
            before, self._taints = self._taints, await in_daemon_thread(partial(evicting_taints, *sources), "taints")
            if before != self._taints:
                for key in self._informers.pods.objects:
                    self._queue.add(key)
            self._current.set()
            limiter.charge(began)

    async def _sync_pod(self, key: NamespacedName) -> None:
        await self._current.wait()
        pod = self._informers.pods.objects.get(key)
        if pod is None or not pod.spec.node_name or pod.metadata.deletion_timestamp:
            self._timers.cancel(key)
            return
        due = min((claim_due_time(claim, self._taints) for claim in self._reserved_claims(pod)), default=math.inf)
        if due == math.inf:
            if self._timers.cancel(key):
                await self._record(pod, "Cancelling deletion")
        elif due > time.time():
            self._timers.add_at(key, due)
        else:
            reason, message = "DeletionByDeviceTaintManager", "Device Taint manager: deleting due to NoExecute taint"
            if await set_condition(self._client, pod, "DisruptionTarget", "True", reason, message):
                await self._record(pod, "Marking for deletion")
            await self._client.delete(Pod, pod.name, pod.namespace, pod.metadata.uid)

    def _reserved_claims(self, pod: Pod) -> list[ResourceClaim]:
        claims = filter(None, map(self._informers.claims.objects.get, references(pod)))
        return [claim for claim in claims if any(each.uid == pod.metadata.uid for each in claim.status.reserved_for)]

    async def _record(self, pod: Pod, message: str) -> None:
        component = "device-taint-eviction-controller"
        await record_event(self._client, pod, "Normal", "DeviceTaintManagerEviction", message, component)
