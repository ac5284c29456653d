"""Which taints are on a device, and when they evict the pods that use it."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import product

from kubedevice.allocator import Inventory
from kubedevice.controllers.context import references
from kubedevice.model.claims import DeviceResult, ResourceClaim
from kubedevice.model.core import Pod, Taint, Toleration
from kubedevice.model.meta import NamespacedName
from kubedevice.model.slices import DeviceClass, DeviceTaintRule, ResourceSlice
from kubedevice.system.clock import seconds_of

NO_EXECUTE = "NoExecute"
DeviceId = tuple[str, str, str]
"""Driver, pool and name."""


def device_of(result: DeviceResult) -> DeviceId:
    return result.driver, result.pool, result.device


def results_of(claims: Iterable[ResourceClaim]) -> Iterator[DeviceResult]:
    allocations = (claim.status.allocation for claim in claims)
    return (result for each in allocations if each for result in each.devices.results)


def devices_in_use(pod: Pod, claims: Mapping[NamespacedName, ResourceClaim]) -> list[DeviceResult]:
    """The devices for which a pod could be evicted. One that has no node, or is being deleted, has none."""
    if not pod.spec.node_name or pod.metadata.deletion_timestamp:
        return []
    named = filter(None, map(claims.get, references(pod)))
    return [*results_of(x for x in named if any(each.uid == pod.metadata.uid for each in x.status.reserved_for))]


def due_time(taint: Taint, tolerations: Iterable[Toleration]) -> float:
    """Says when the taint evicts, in seconds since the epoch, or infinity. Only NoExecute tolerations count."""
    seconds = [each.toleration_seconds for each in tolerations if each.effect == NO_EXECUTE and each.tolerates(taint)]
    if None in seconds:
        return math.inf
    return seconds_of(taint.time_added) + min((max(each or 0, 0) for each in seconds), default=0)


def first_due_time(results: Iterable[DeviceResult], taints_of: Callable[[DeviceId], Iterable[Taint]]) -> float:
    times = (due_time(taint, each.tolerations) for each in results for taint in taints_of(device_of(each)))
    return min(times, default=math.inf)


def evicting_taints(
    slices: Sequence[ResourceSlice], classes: Sequence[DeviceClass], rules: Sequence[DeviceTaintRule]
) -> dict[DeviceId, list[Taint]]:
    """Returns the NoExecute taints of each published device that has some: its own, and those of the rules."""
    if not rules:  # then most pools need no indexing
        pools = {(each.spec.driver, each.spec.pool.name) for each in slices if any(x.taints for x in each.spec.devices)}
        slices = [each for each in slices if (each.spec.driver, each.spec.pool.name) in pools]
    return {
        (indexed.pool.driver, indexed.pool.name, indexed.spec.devices[position].name): evicting
        for indexed in Inventory((), slices, classes, rules).slices
        for position, taints in indexed.taints.items()
        if (evicting := [each for each in taints if each.effect == NO_EXECUTE])
    }


def selects_by_name(rule: DeviceTaintRule) -> bool:
    """Whether a device's name is enough to tell if the rule selects it. That is so for every rule made from 1.35."""
    where = rule.spec.device_selector
    return not where or not (where.device_class_name or where.selectors)


class RuleIndex:
    """Finds the rules that select a device by its driver, pool and name, whether or not a slice lists it."""

    def __init__(self, rules: Iterable[DeviceTaintRule] = ()) -> None:
        self._rules: dict[tuple[str, ...], list[DeviceTaintRule]] = defaultdict(list)
        for rule in filter(selects_by_name, rules):
            if where := rule.spec.device_selector:
                self._rules[where.driver, where.pool, where.device].append(rule)

    def __bool__(self) -> bool:
        return bool(self._rules)

    def selecting(self, device: DeviceId) -> list[DeviceTaintRule]:
        selectors = product(*(("", part) for part in device))
        return [rule for each in selectors for rule in self._rules.get(each, ())]
