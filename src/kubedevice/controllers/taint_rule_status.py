"""The condition EvictionInProgress of a DeviceTaintRule, which the eviction controller writes from 1.35."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec.structs import replace

from kubedevice.controllers.context import ControllerContext
from kubedevice.controllers.device_taints import (
    NO_EXECUTE,
    RuleIndex,
    device_of,
    devices_in_use,
    due_time,
    results_of,
    selects_by_name,
)
from kubedevice.controllers.rate_limit import RateLimiter
from kubedevice.kube import Conflict, NotFound, WorkQueue
from kubedevice.model.claims import DeviceResult, ResourceClaim
from kubedevice.model.codec import from_json, to_json
from kubedevice.model.core import Pod
from kubedevice.model.meta import Condition, NamespacedName, Object
from kubedevice.model.phrases import counted
from kubedevice.model.slices import DeviceTaintRule, ResourceSlice
from kubedevice.system.clock import timestamp
from kubedevice.system.tasks import Background

EVICTION_IN_PROGRESS = "EvictionInProgress"
_NO_EFFECT = "None"


@dataclass
class Reach:
    """What one rule selects."""

    published: int = 0
    allocated: int = 0
    pods: list[Pod] = field(default_factory=list)
    """Those that it evicts sooner or later, or would with the effect NoExecute."""


def rules_that_evict(results: Iterable[DeviceResult], index: RuleIndex) -> set[str]:
    """The uids of the rules whose taint some result does not tolerate for ever, if its effect is NoExecute."""
    return {
        rule.metadata.uid
        for each in results
        for rule in index.selecting(device_of(each))
        if due_time(replace(rule.spec.taint, effect=NO_EXECUTE), each.tolerations) < math.inf
    }


def reach_of(
    rules: Sequence[DeviceTaintRule],
    slices: Iterable[ResourceSlice],
    claims: Mapping[NamespacedName, ResourceClaim],
    pods: Iterable[Pod],
) -> dict[str, Reach]:
    """By the rule's uid."""
    index, reach = RuleIndex(rules), defaultdict[str, Reach](Reach)
    for pod in pods:
        for uid in rules_that_evict(devices_in_use(pod, claims), index):
            reach[uid].pods.append(pod)
    if previews := RuleIndex(each for each in rules if each.spec.taint.effect == _NO_EFFECT):
        for device in {(each.spec.driver, each.spec.pool.name, x.name) for each in slices for x in each.spec.devices}:
            for rule in previews.selecting(device):
                reach[rule.metadata.uid].published += 1
        for device in set(map(device_of, results_of(claims.values()))):
            for rule in previews.selecting(device):
                reach[rule.metadata.uid].allocated += 1
    return reach


def condition_for(rule: DeviceTaintRule, reach: Reach, evicted: int) -> Condition:
    """The condition, without its time."""
    pods = f"{counted(len(reach.pods), 'pod')} in {counted(len({each.namespace for each in reach.pods}), 'namespace')}"
    effect, so_far = rule.spec.taint.effect, f"This controller has evicted {counted(evicted, 'pod')}."
    if effect == _NO_EFFECT:
        devices = f"{counted(reach.published, 'published device')} and {counted(reach.allocated, 'allocated device')}"
        reason, message = "NoEffect", f"It selects {devices}. NoExecute would evict {pods}. This is counted only once."
    elif effect != NO_EXECUTE:
        reason, message = "OtherEffect", f"The effect {effect} evicts nobody."
    elif reach.pods:
        reason, message = "PodsPendingEviction", f"Yet to be evicted: {pods}. {so_far}"
    else:
        reason, message = "Completed" if evicted else "NotStarted", so_far
    holds = effect == NO_EXECUTE and bool(reach.pods)
    return Condition(EVICTION_IN_PROGRESS, str(holds), rule.metadata.generation, reason=reason, message=message)


def _stored_condition(rule: DeviceTaintRule) -> Condition:
    conditions = (from_json(Condition, each) for each in rule.status.get("conditions") or ())
    return next((each for each in conditions if each.type == EVICTION_IN_PROGRESS), Condition())


def _is_settled(rule: DeviceTaintRule) -> bool:
    """Only a rule that evicts has news after its first condition."""
    stored = _stored_condition(rule)
    is_current = bool(stored.type) and stored.observed_generation == rule.metadata.generation
    return is_current and rule.spec.taint.effect != NO_EXECUTE


class RuleStatusWriter:
    """Keeps each rule's condition true."""

    def __init__(self, context: ControllerContext) -> None:
        self._context, self._informers = context, context.informers
        self._evicted = defaultdict[str, set[str]](set)
        """The uids of the pods, by that of the rule."""
        self._wanted: dict[NamespacedName, tuple[DeviceTaintRule, Condition]] = {}
        self._queue = WorkQueue[NamespacedName]()
        self._outdated = asyncio.Event()
        context.informers.subscribe(DeviceTaintRule, self._rule_changed)
        context.informers.subscribe(ResourceClaim, self._changed)
        context.informers.subscribe(Pod, self._changed)

    def note_eviction(self, pod: Pod, rule_uids: Iterable[str]) -> None:
        """Call it before the pod is deleted. It may be called again for the same pod."""
        for uid in rule_uids:
            self._evicted[uid].add(pod.metadata.uid)

    async def run(self) -> None:
        limiter = RateLimiter()
        async with Background() as background:
            background.start(self._queue.run(self._write))
            while await self._outdated.wait():
                await limiter.wait()
                self._outdated.clear()
                began = time.monotonic()
                self._work_out_conditions()
                limiter.charge(began)

    def _rule_changed(self, old: DeviceTaintRule | None, new: DeviceTaintRule | None) -> None:
        if old and not new:
            self._evicted.pop(old.metadata.uid, None)
        self._outdated.set()

    def _changed(self, old: Object | None, new: Object | None) -> None:
        if self._informers.rules.objects:
            self._outdated.set()

    def _work_out_conditions(self) -> None:
        informers = self._informers
        rules = [each for each in self._context.taint_rules() if selects_by_name(each) and not _is_settled(each)]
        pods = informers.pods.objects.values() if rules else ()
        reach = reach_of(rules, informers.slices.objects.values(), informers.claims.objects, pods)
        for rule in rules:
            stored = _stored_condition(rule)
            wanted = condition_for(rule, reach[rule.metadata.uid], len(self._evicted[rule.metadata.uid]))
            since = stored.last_transition_time if stored.status == wanted.status else timestamp()
            if (wanted := replace(wanted, last_transition_time=since)) != stored:
                self._wanted[rule.key] = rule, wanted
                self._queue.add(rule.key)
            else:
                self._wanted.pop(rule.key, None)

    async def _write(self, key: NamespacedName) -> None:
        if key not in self._wanted:
            return
        rule, condition = self._wanted[key]
        others = [each for each in rule.status.get("conditions") or () if each.get("type") != EVICTION_IN_PROGRESS]
        status = {"conditions": [*others, to_json(condition)]}
        with suppress(NotFound, Conflict):  # then the rule has changed, and is judged afresh
            await self._context.client.update_status(replace(rule, status=status))
        if self._wanted.get(key) == (rule, condition):
            del self._wanted[key]
