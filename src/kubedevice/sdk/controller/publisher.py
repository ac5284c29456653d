"""Keeps a controller's pools in slices, and withdraws those that are gone."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache

from msgspec import Struct
from msgspec.structs import replace

from kubedevice.kube import Client
from kubedevice.model.claims import DeviceResult
from kubedevice.model.core import NodeSelector
from kubedevice.model.releases import BINDING_CONDITIONS, PARTITIONS
from kubedevice.model.slices import ResourceSlice
from kubedevice.sdk.api.errors import DriverError
from kubedevice.sdk.api.settings import Timings
from kubedevice.sdk.controller.pools import Reach, ValidPool, node_selector
from kubedevice.sdk.resourceslice.desired import Content, DesiredDevices, ServerFeatures, unconditional
from kubedevice.sdk.resourceslice.publisher import (
    BOUND_ANNOTATION,
    NAMESPACE_ANNOTATION,
    Changes,
    Publisher,
    plan_changes,
    slice_name,
    wanted_slices,
)
from kubedevice.sdk.state.pool_names import own_pool, single_device_pool


class DesiredPool(Struct, frozen=True):
    """The devices of a pool that some node reaches, and by name the selector of each. None is all nodes."""

    devices: DesiredDevices
    selectors: Mapping[str, NodeSelector | None]
    is_per_device: bool


def desired_pools(
    pools: Mapping[str, ValidPool],
    hostnames: Mapping[str, str],
    partition_type_attribute: str = "",
    stuck: Collection[tuple[str, str]] = (),
) -> tuple[dict[str, DesiredPool], list[str]]:
    """What to publish in a cluster with these nodes, and a message for each thing that is left out.

    `stuck` has the pool and name of each device that no claim could be given yet. One that draws counters stays, or
    the scheduler would not count them for a claim that already waits for it.
    """

    @cache
    def selector_of(reach: Reach) -> NodeSelector | None:
        return node_selector(reach, hostnames)

    desired, notes = {}, []
    for name, pool in pools.items():
        if name in hostnames:
            notes.append(f"the pool {name} is left out: a node has that name, and so has the pool of its driver")
            continue
        selectors = {}
        for device, reach in pool.reaches.items():
            try:
                selectors[device] = selector_of(reach)
            except ValueError as error:
                notes.append(f"in the pool {name}, the device {device!r} is left out: {error}")
        devices = [pool.devices[each] for each in selectors]
        taken = {it.entry.name for it in devices if (name, it.entry.name) in stuck and not it.counter_sets}
        offered = DesiredDevices(devices, taken=taken, partition_type_attribute=partition_type_attribute)
        desired[name] = DesiredPool(offered, selectors, pool.is_per_device)
    return desired, notes


class Layout(Struct, frozen=True):
    """How one of the controller's pools is published."""

    slices: dict[str, list[Content]]
    """By the name of the pool that they announce."""
    notes: list[str]
    """A message for each way in which they fall short."""
    awaits_release: bool
    """Whether it would be otherwise but for what claims hold."""


def lay_out_pool(
    driver: str, name: str, pool: DesiredPool, features: ServerFeatures, held: Mapping[str, Collection[str]]
) -> Layout:
    """A reach for each device goes into one pool where the cluster can take that, and otherwise into a pool for each.

    A slice for each reach would not do. Before 1.35 a pool is incomplete to a node that reaches only some of its
    slices, and the scheduler then fails every claim for all devices, of any driver. A pool for each reach would rename
    a device whose reach changes. To the scheduler a renamed device is a free one, so none is renamed while it is held.
    """
    held_together = set(held.get(name, ()))
    held_apart = {each for each in pool.selectors if each in held.get(single_device_pool(name, each), ())}
    has_gate = PARTITIONS in features.gates
    if held_apart and not held_together:  # counters cannot span pools
        features = replace(features, gates=features.gates - {PARTITIONS})
    offered = pool.devices
    if BINDING_CONDITIONS not in features.gates:  # nothing to warn of, since `prepare` waits instead
        offered = replace(offered, devices=list(map(unconditional, offered.devices)))
    slices, notes = wanted_slices(driver, offered, features, held_together | held_apart)
    may_seem_incomplete = len(slices) > 1 and not features.release.counts_slices_of_other_nodes
    is_better_apart = may_seem_incomplete and not any(each.counter_sets for each in slices)
    is_apart = pool.is_per_device and (not has_gate or (is_better_apart and not held_together))
    if is_apart or (held_apart and not held_together):
        pools = {
            single_device_pool(name, it.name): [replace(each, devices=(it,), node_selector=pool.selectors[it.name])]
            for each in slices
            for it in each.devices
            if it.name not in held_together
        }
        return Layout(pools or {name: [Content()]}, notes, awaits_release=bool(held_together) or not is_apart)
    slices = [replace(each, devices=tuple(it for it in each.devices if it.name not in held_apart)) for each in slices]
    if len(selectors := set(pool.selectors.values())) > 1:
        slices = [_with_own_selectors(each, pool.selectors) for each in slices]
    else:
        slices = [replace(each, node_selector=next(iter(selectors), None)) for each in slices]
    return Layout({name: slices}, notes, awaits_release=bool(held_apart) or (pool.is_per_device and is_better_apart))


def _annotated(content: Content, bound: Collection[str], namespace: str) -> Content:
    names = ",".join(each.name for each in content.devices if each.name in bound)
    return replace(content, annotations={NAMESPACE_ANNOTATION: namespace, BOUND_ANNOTATION: names})


def _with_own_selectors(content: Content, selectors: Mapping[str, NodeSelector | None]) -> Content:
    devices = (
        replace(it, node_selector=selectors[it.name], all_nodes=not selectors[it.name]) for it in content.devices
    )
    return replace(content, devices=tuple(devices), per_device_node_selection=bool(content.devices))


class _Leader(Struct, frozen=True):
    leads: Callable[[], bool]

    def held(self) -> Collection[str]:
        return ()

    async def after_wipe(self) -> None:
        """No kubelet is to be waited for."""


class PoolPublisher(Publisher):
    """The controller of a driver's ResourceSlices that name no node.

    A pool that one node reaches gets a selector too, since a kubelet wipes the slices that name it. Pools that
    somebody else has published are left alone. `held` gives the devices that claims have, by pool.
    """

    def __init__(
        self,
        client: Client,
        driver: str,
        leads: Callable[[], bool],
        held: Callable[[], Mapping[str, Collection[str]]],
        timings: Timings,
        adopts_slices: bool,
    ) -> None:
        super().__init__(client, driver, "", _Leader(leads), timings)
        self._held, self._adopts_slices = held, adopts_slices
        self._pools: Mapping[str, DesiredPool] = {}
        self._left_out: Sequence[str] = ()
        self._published: Collection[str] = ()
        self._awaits_release = False

    async def check_namespace(self) -> None:
        """Raises DriverError or ApiError."""
        self._require_own(await self._client.list(ResourceSlice, field_selector=self._selector))

    def _require_own(self, stored: Iterable[ResourceSlice]) -> None:
        """A controller in another namespace has other Leases, so both would lead, and neither know what is bound."""
        ours = self._client.default_namespace
        for each in () if self._adopts_slices else stored:
            if (theirs := each.metadata.annotations.get(NAMESPACE_ANNOTATION, ours)) != ours:
                raise DriverError(
                    f"the controller of {self._driver} has published from the namespace {theirs}, and this one is in "
                    f"{ours}. Run it there; or, once that one has unbound all and is gone, delete its ResourceSlices"
                )

    def publish_pools(self, pools: Mapping[str, DesiredPool], left_out: Sequence[str]) -> None:
        if (pools, left_out) != (self._pools, self._left_out):
            self._pools, self._left_out = pools, left_out
            self.look_again()

    def follow_allocation(self, results: Sequence[DeviceResult]) -> None:
        """The scheduler may have given out a device just as it was renamed."""
        is_renamed = any(own_pool(each.pool) in self._pools and each.pool not in self._published for each in results)
        if is_renamed or self._awaits_release:
            self.look_again()

    def _needs_gates(self) -> bool:
        return any(each.is_per_device or each.devices.needs_gates for each in self._pools.values())

    def _has_alpha_fields(self) -> bool:
        return any(each.devices.has_alpha_fields for each in self._pools.values())

    def _plan(self, stored: Sequence[ResourceSlice], features: ServerFeatures) -> tuple[list[Changes], list[str]]:
        notes, held, namespace = list(self._left_out), self._held(), self._client.default_namespace
        self._require_own(stored)
        wanted: dict[str, dict[str, Content]] = {}
        self._awaits_release = False
        for name, pool in self._pools.items():
            layout = lay_out_pool(self._driver, name, pool, features, held)
            self._awaits_release |= layout.awaits_release
            notes += (f"in the pool {name}, {each}" for each in layout.notes)
            bound = {each.entry.name for each in pool.devices.devices if each.device.binding_conditions}
            for published, slices in layout.slices.items():
                wanted[published] = {
                    slice_name(self._driver, _stem(published), index): _annotated(each, bound, namespace)
                    for index, each in enumerate(slices)
                }
        self._published, by_pool = set(wanted), defaultdict[str, list[ResourceSlice]](list)
        for each in stored:
            if each.spec.pool.name in wanted or NAMESPACE_ANNOTATION in each.metadata.annotations:
                by_pool[each.spec.pool.name].append(each)
        # Withdrawals first, so that a device which moves is never in two pools.
        changes = [Changes(delete=tuple(slices)) for name, slices in by_pool.items() if name not in wanted]
        changes += (
            plan_changes(self._driver, "", it, by_pool[name], self._trimmed, name) for name, it in wanted.items()
        )
        return changes, notes


def _stem(pool: str) -> str:
    """A pool's name may have slashes, which that of a slice may not."""
    return f"{pool.replace('/', '-')}-{hashlib.sha256(pool.encode()).hexdigest()[:8]}"
