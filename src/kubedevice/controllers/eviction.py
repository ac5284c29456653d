"""The device taint eviction controller."""

import asyncio
import math
import time
from functools import partial

from kubedevice.controllers.context import ControllerContext
from kubedevice.controllers.device_taints import (
    NO_EXECUTE,
    DeviceId,
    RuleIndex,
    devices_in_use,
    evicting_taints,
    first_due_time,
)
from kubedevice.controllers.pods import set_condition
from kubedevice.controllers.rate_limit import RateLimiter, TimedWorkerQueue
from kubedevice.controllers.taint_rule_status import RuleStatusWriter, rules_that_evict
from kubedevice.kube import WorkQueue, record_event
from kubedevice.model.claims import ResourceClaim
from kubedevice.model.core import Pod, Taint
from kubedevice.model.meta import NamespacedName
from kubedevice.model.releases import TAINTS
from kubedevice.model.slices import DeviceClass, DeviceTaintRule, ResourceSlice, TaintRuleSpec
from kubedevice.system.tasks import Background, in_daemon_thread

_Source = ResourceSlice | DeviceClass | DeviceTaintRule


class DeviceTaintEvictionController:
    """Deletes pods whose devices have a NoExecute taint that their claims do not tolerate, or not for longer."""

    def __init__(self, context: ControllerContext) -> None:
        self._context, self._client, self._informers = context, context.client, context.informers
        self._queue = WorkQueue[NamespacedName]()
        self._timers = TimedWorkerQueue(self._queue.add)
        self._taints: dict[DeviceId, list[Taint]] = {}
        self._by_name = RuleIndex()
        """The rules that evict, where they also reach a device that is no longer published."""
        self._status = RuleStatusWriter(context)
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
            if self._context.configuration.release.has_taint_rule_status:
                background.start(self._status.run())
            await self._queue.run(self._sync_pod)

    def _source_changed(self, old: _Source | None, new: _Source | None) -> None:
        if not old or not new or old.spec != new.spec:
            self._outdated.set()

    def _claim_changed(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        if (self._taints or self._by_name) and (claim := new or old):
            for key in self._informers.pods_naming(claim.key):
                self._queue.add(key)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old and not new:
            self._timers.cancel(old.key)
        elif new and (self._taints or self._by_name):
            self._queue.add(new.key)

    async def _follow_taints(self) -> None:
        limiter, by_name = RateLimiter(), list[TaintRuleSpec]()
        while await self._outdated.wait():
            self._current.clear()
            await limiter.wait()
            self._outdated.clear()
            began = time.monotonic()
            slices, classes = (
                list(self._informers.slices.objects.values()),
                list(self._informers.classes.objects.values()),
            )
            rules = [each for each in self._context.taint_rules() if each.spec.taint.effect == NO_EXECUTE]
            before = self._taints, by_name
            self._taints = await in_daemon_thread(partial(evicting_taints, slices, classes, rules), "taints")
            if self._context.configuration.release.evicts_from_unpublished_devices:
                self._by_name, by_name = RuleIndex(rules), [each.spec for each in rules]
            if before != (self._taints, by_name):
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
        results = devices_in_use(pod, self._informers.claims.objects)
        due = first_due_time(results, self._taints_of)
        if due == math.inf:
            if self._timers.cancel(key):
                await self._record(pod, "Cancelling deletion")
        elif due > time.time():
            self._timers.add_at(key, due)
        else:
            reason, message = "DeletionByDeviceTaintManager", "Device Taint manager: deleting due to NoExecute taint"
            if await set_condition(self._client, pod, "DisruptionTarget", "True", reason, message):
                await self._record(pod, "Marking for deletion")
            self._status.note_eviction(pod, rules_that_evict(results, self._by_name))
            await self._client.delete(Pod, pod.name, pod.namespace, pod.metadata.uid)

    def _taints_of(self, device: DeviceId) -> list[Taint]:
        return [*self._taints.get(device, ()), *(each.spec.taint for each in self._by_name.selecting(device))]

    async def _record(self, pod: Pod, message: str) -> None:
        component = "device-taint-eviction-controller"
        await record_event(self._client, pod, "Normal", "DeviceTaintManagerEviction", message, component)
