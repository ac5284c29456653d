"""The controller that answers each ResourcePoolStatusRequest, once, and deletes it an hour later."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from kubedevice.allocator import IndexedSlice, Inventory, Pool
from kubedevice.controllers.context import ControllerContext
from kubedevice.controllers.rate_limit import TimedWorkerQueue
from kubedevice.kube import NotFound, WorkQueue
from kubedevice.model.claims import ResourceClaim
from kubedevice.model.kinds import POOL_STATUS_REQUESTS
from kubedevice.model.meta import Condition, NamespacedName
from kubedevice.model.phrases import counted
from kubedevice.model.pool_status import (
    PartitionTypeStatus,
    PoolStatus,
    PoolStatusRequestSpec,
    PoolStatusRequestStatus,
    ResourcePoolStatusRequest,
    ShareableCapacityStatus,
    ShareableSummary,
)
from kubedevice.model.quantity import Quantity
from kubedevice.model.releases import POOL_STATUS, Release
from kubedevice.model.slices import DeviceTaintRule, ResourceSlice, SliceDevice
from kubedevice.system.clock import seconds_of, timestamp
from kubedevice.system.tasks import in_daemon_thread

KEPT_SECONDS = 3600
_MOST_ENTRIES = 32
_LONGEST_ERROR = 256
_Place = tuple[IndexedSlice, int]
"""A device's slice, and its position there."""


class _NoSummary(Exception):
    """The text is a pool's `validationError`, which starts with a word for programs."""


def answer(
    spec: PoolStatusRequestSpec,
    slices: Iterable[ResourceSlice],
    claims: Iterable[ResourceClaim],
    rules: Iterable[DeviceTaintRule],
    release: Release,
) -> PoolStatusRequestStatus:
    """The status of a request, without its condition."""
    asked = (x for x in slices if x.spec.driver == spec.driver and spec.pool_name in (None, x.spec.pool.name))
    inventory = Inventory((), asked, (), rules)
    for claim in claims:
        if claim.status.allocation:
            inventory.hold(claim.key, claim.status.allocation)
    pools = sorted(inventory.pools.values(), key=lambda pool: pool.name)
    return PoolStatusRequestStatus(len(pools), tuple(_status_of(each, spec, release) for each in pools[: spec.limit]))


def _status_of(pool: Pool, spec: PoolStatusRequestSpec, release: Release) -> PoolStatus:
    nodes, generation = {each.spec.node_name for each in pool.slices}, pool.slices[0].spec.pool.generation
    node_name = nodes.pop() if len(nodes) == 1 else ""
    status = PoolStatus(driver=pool.driver, pool_name=pool.name, generation=generation, node_name=node_name)
    if len(pool.slices) < pool.expected_slices:
        error = f"generation {generation} has {len(pool.slices)} of {pool.expected_slices} slices"
        return replace(status, validation_error=f"PoolIncomplete: {error}" if release.summarises_pools else error)
    places = [(indexed, position) for indexed in pool.slices for position in range(len(indexed.spec.devices))]
    free = [each for each in places if not _is_in_use(each)]
    tainted = sum(map(_is_tainted, free))
    status = replace(
        status,
        resource_slice_count=len(pool.slices),
        total_devices=len(places),
        allocated_devices=len(places) - len(free),
        available_devices=len(free) - tainted,
        unavailable_devices=tainted,
    )
    if not release.summarises_pools:
        return status
    try:
        status = replace(status, shareable_summary=_shareable_summary(pool, places))
        return replace(status, partition_summary=_partitions(pool, places, spec.default_partition_type_attribute))
    except _NoSummary as error:
        return replace(status, validation_error=str(error).encode()[:_LONGEST_ERROR].decode(errors="ignore"))


def _device_at(place: _Place) -> SliceDevice:
    return place[0].spec.devices[place[1]]


def _is_in_use(place: _Place) -> bool:
    return bool(place[0].in_use >> place[1] & 1)


def _is_tainted(place: _Place) -> bool:
    return any(each.effect in ("NoSchedule", "NoExecute") for each in place[0].taints.get(place[1], ()))


def _partitions(pool: Pool, places: Sequence[_Place], default: str | None) -> tuple[PartitionTypeStatus, ...]:
    """The request's default attribute counts only for a pool in which no slice names one."""
    fallback = None if any(each.spec.partition_type_attribute for each in pool.slices) else default
    types: dict[tuple[str, str], list[_Place]] = defaultdict(list)
    for place in places:
        device, attribute = _device_at(place), place[0].spec.partition_type_attribute or fallback
        if attribute and device.consumes_counters:
            found = device.attributes.get(attribute) or device.attributes.get(attribute.removeprefix(f"{pool.driver}/"))
            if found is None or (value := found.string) is None:
                raise _NoSummary(f"PartitionTypeMissing: the device {device.name} has no string {attribute}")
            types[attribute, value].append(place)
    if len(types) > _MOST_ENTRIES:
        raise _NoSummary(f"PartitionSummaryOverCap: there are {len(types)} types, and room for {_MOST_ENTRIES}")
    for (_, value), members in types.items():
        if len({_cost(_device_at(each)) for each in members}) > 1:
            raise _NoSummary(f"PartitionCostMismatch: the devices of the type {value} consume different amounts")
    return tuple(PartitionTypeStatus(*key, len(types[key]), _room_for(pool, types[key])) for key in sorted(types))


def _cost(device: SliceDevice) -> frozenset[object]:
    """Without the names of the sets, since each card of a pool has its own."""
    return frozenset(Counter(item for each in device.consumes_counters for item in each.counters.items()).items())


def _room_for(pool: Pool, places: Sequence[_Place]) -> int:
    """How many of the free ones among those devices the counters have room for, if they are taken in order."""
    left, room = list(pool.counters.left), 0
    for indexed, position in (each for each in places if not _is_in_use(each) and not pool.flaw):
        if all(left[counter] >= amount for counter, amount in indexed.counters.draws[position]):
            room += 1
            for counter, amount in indexed.counters.draws[position]:
                left[counter] -= amount
    return room


def _shareable_summary(pool: Pool, places: Sequence[_Place]) -> ShareableSummary | None:
    shareable = [each for each in places if _device_at(each).allow_multiple_allocations]
    totals: dict[str, Quantity] = {}
    consumed = Counter[str]()
    for device in map(_device_at, shareable):
        use = pool.uses.get(device.name)
        for name, capacity in device.capacity.items():
            totals[name] = totals.get(name, Quantity(0)) + capacity.value
            if use:
                consumed[name] += capacity.value.nanos if use.whole else use.consumed.get(name, 0)
    if len(totals) > _MOST_ENTRIES:
        raise _NoSummary(f"ShareableSummaryOverCap: there are {len(totals)} capacities, and room for {_MOST_ENTRIES}")
    capacities = tuple(
        ShareableCapacityStatus(
            name, total, *(Quantity(x, total.notation) for x in (consumed[name], max(total.nanos - consumed[name], 0)))
        )
        for name, total in sorted(totals.items())
    )
    used = sum(map(_is_in_use, shareable))
    return ShareableSummary(len(shareable) - used, used, capacities) if shareable else None


class ResourcePoolStatusRequestController:
    """Says how many devices of a driver's pools are allocated and how many are left."""

    def __init__(self, context: ControllerContext) -> None:
        self._context, self._client = context, context.client
        self._queue = WorkQueue[NamespacedName]()
        self._expiries = TimedWorkerQueue(self._queue.add)
        if context.has(POOL_STATUS) and context.configuration.serves(POOL_STATUS_REQUESTS.plural):
            self._requests = context.informers.informer(ResourcePoolStatusRequest).objects
            context.informers.subscribe(ResourcePoolStatusRequest, self._request_changed)

    async def run(self) -> None:
        await self._queue.run(self._sync)

    def _request_changed(self, old: ResourcePoolStatusRequest | None, new: ResourcePoolStatusRequest | None) -> None:
        if new:
            self._queue.add(new.key)
        elif old:
            self._expiries.cancel(old.key)

    async def _sync(self, key: NamespacedName) -> None:
        if not (request := self._requests.get(key)):
            return
        with suppress(NotFound):
            if request.status is None:
                await self._client.update_status(replace(request, status=await self._answer(request.spec)))
            elif (expiry := _answered_at(request) + KEPT_SECONDS) > time.time():
                self._expiries.add_at(key, expiry)
            else:
                await self._client.delete(ResourcePoolStatusRequest, request.name, uid=request.metadata.uid)

    async def _answer(self, spec: PoolStatusRequestSpec) -> PoolStatusRequestStatus:
        """Asks the server, not the informers: the answer is final, and must show all earlier writes."""
        context = self._context
        slices = await self._client.list(ResourceSlice, field_selector=f"spec.driver={spec.driver}")
        claims = await self._client.list(ResourceClaim)
        rules = await self._client.list(DeviceTaintRule) if context.follows_taint_rules else []
        work = partial(answer, spec, slices, claims, rules, context.configuration.release)
        status = await in_daemon_thread(work, "pool status")
        message = f"Counted the devices of {counted(len(status.pools), 'pool')}."
        done = Condition("Complete", "True", 0, timestamp(), "CalculationComplete", message)
        return replace(status, conditions=(done,))


def _answered_at(request: ResourcePoolStatusRequest) -> float:
    times = [each.last_transition_time for each in (request.status.conditions if request.status else ())]
    return max(map(seconds_of, (request.metadata.creation_timestamp, *times)))
