"""Keeps a controller's pools in slices, and withdraws those that are gone."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache

from msgspec import Struct
from msgspec.structs import replace

from kubedevice.kube import Client
from kubedevice.model.core import NodeSelector
from kubedevice.model.releases import PARTITIONS
from kubedevice.model.slices import ResourceSlice
from kubedevice.sdk.api.settings import Timings
from kubedevice.sdk.controller.pools import Reach, ValidPool, node_selector
from kubedevice.sdk.resourceslice.desired import Content, DesiredDevices, ServerFeatures, listed
from kubedevice.sdk.resourceslice.devices import ValidDevice
from kubedevice.sdk.resourceslice.publisher import (
    BOUND_ANNOTATION,
    NAMESPACE_ANNOTATION,
    Changes,
    Publisher,
    plan_changes,
    slice_name,
    wanted_slices,
)


class DesiredPool(Struct, frozen=True):
    """The devices of a pool that some node reaches, and by name the selector of each. None is all nodes."""

    devices: DesiredDevices
    selectors: Mapping[str, NodeSelector | None]

    @property
    def is_per_device(self) -> bool:
        return len(set(self.selectors.values())) > 1


def desired_pools(
    pools: Mapping[str, ValidPool], hostnames: Mapping[str, str], partition_type_attribute: str = ""
) -> tuple[dict[str, DesiredPool], list[str]]:
    """What to publish in a cluster with these nodes, and a message for each thing that is left out."""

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
        desired[name] = DesiredPool(
            DesiredDevices(devices, partition_type_attribute=partition_type_attribute), selectors
        )
    return desired, notes


def pool_slices(
    driver: str, pool: DesiredPool, features: ServerFeatures, held: Collection[str], namespace: str
) -> tuple[list[Content], list[str]]:
    """The pool's slices, and a message for each way in which they fall short."""
    notes = []
    if pool.is_per_device and PARTITIONS not in features.gates:
        pool, left_out = _with_one_selector(pool)
        notes.append(
            f"the cluster lacks the feature gate {PARTITIONS.name}, so devices that other nodes reach than the first "
            f"are left out, and need pools of their own: {listed(left_out)}"
        )
    slices, shortfalls = wanted_slices(driver, pool.devices, features, held)
    if pool.is_per_device:
        slices = [_with_own_selectors(each, pool.selectors) for each in slices]
    else:
        slices = [replace(each, node_selector=next(iter(pool.selectors.values()), None)) for each in slices]
    bound = {each.entry.name for each in pool.devices.devices if each.device.binding_conditions}

    def annotated(content: Content) -> Content:
        names = ",".join(each.name for each in content.devices if each.name in bound)
        return replace(content, annotations={NAMESPACE_ANNOTATION: namespace, BOUND_ANNOTATION: names})

    return list(map(annotated, slices)), notes + shortfalls


def _with_own_selectors(content: Content, selectors: Mapping[str, NodeSelector | None]) -> Content:
    devices = (
        replace(it, node_selector=selectors[it.name], all_nodes=not selectors[it.name]) for it in content.devices
    )
    return replace(content, devices=tuple(devices), per_device_node_selection=bool(content.devices))


def _with_one_selector(pool: DesiredPool) -> tuple[DesiredPool, list[ValidDevice]]:
    """The devices with the first one's selector, and the others.

    A slice for each selector would not do. A pool is incomplete to a node that sees only some of its slices, and the
    scheduler then fails the claims that ask for all devices there.
    """
    first = next(iter(pool.selectors.values()))
    kept = {name: each for name, each in pool.selectors.items() if each == first}
    devices = replace(pool.devices, devices=[each for each in pool.devices.devices if each.entry.name in kept])
    return DesiredPool(devices, kept), [each for each in pool.devices.devices if each.entry.name not in kept]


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
    ) -> None:
        super().__init__(client, driver, "", _Leader(leads), timings)
        self._held = held
        self._pools: Mapping[str, DesiredPool] = {}
        self._left_out: Sequence[str] = ()

    def publish_pools(self, pools: Mapping[str, DesiredPool], left_out: Sequence[str]) -> None:
        if (pools, left_out) != (self._pools, self._left_out):
            self._pools, self._left_out = pools, left_out
            self.look_again()

    def _needs_gates(self) -> bool:
        return any(each.is_per_device or each.devices.needs_gates for each in self._pools.values())

    def _has_alpha_fields(self) -> bool:
        return any(each.devices.has_alpha_fields for each in self._pools.values())

    def _plan(self, stored: Sequence[ResourceSlice], features: ServerFeatures) -> tuple[list[Changes], list[str]]:
        by_pool = defaultdict[str, list[ResourceSlice]](list)
        for each in stored:
            if each.spec.pool.name in self._pools or NAMESPACE_ANNOTATION in each.metadata.annotations:
                by_pool[each.spec.pool.name].append(each)
        # Withdrawals first, so that a device which moves is never in two pools.
        changes = [Changes(delete=tuple(slices)) for name, slices in by_pool.items() if name not in self._pools]
        notes, held, namespace = list(self._left_out), self._held(), self._client.default_namespace
        for name, pool in self._pools.items():
            slices, shortfalls = pool_slices(self._driver, pool, features, held.get(name, ()), namespace)
            wanted = {slice_name(self._driver, _stem(name), index): each for index, each in enumerate(slices)}
            changes.append(plan_changes(self._driver, "", wanted, by_pool[name], self._trimmed, name))
            notes += (f"in the pool {name}, {each}" for each in shortfalls)
        return changes, notes


def _stem(pool: str) -> str:
    """A pool's name may have slashes, which that of a slice may not."""
    return f"{pool.replace('/', '-')}-{hashlib.sha256(pool.encode()).hexdigest()[:8]}"
