"""Which writes turn the slices on the server into those that the driver wants."""

import hashlib
from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from kubedevice.model.meta import ObjectMeta
from kubedevice.model.slices import PoolReference, ResourceSlice, SliceDevice, SliceSpec
from kubedevice.sdk.resourceslice.layout import Content


class Changes(Struct, frozen=True):
    delete: tuple[ResourceSlice, ...] = ()
    update: tuple[ResourceSlice, ...] = ()
    create: tuple[ResourceSlice, ...] = ()


def slice_name(driver: str, node: str, index: int) -> str:
    """Fixed, so that a create whose reply was lost makes no twin. The index leads, as allocation goes by name."""
    digest = hashlib.sha256(f"{driver}/{node}".encode()).hexdigest()[:5]
    return f"{index:05x}-{driver.lower()}-{node}"[:247].rstrip(".-") + f"-{digest}"


def content_of(stored: ResourceSlice) -> Content:
    """Without the times that the server stamps on taints."""
    devices = tuple(
        replace(device, taints=tuple(replace(taint, time_added="") for taint in device.taints))
        for device in stored.spec.devices
    )
    return Content(devices, stored.spec.shared_counters)


def plan_changes(
    driver: str,
    node: str,
    wanted: Mapping[str, Content],
    stored: Sequence[ResourceSlice],
    trimmed: Mapping[str, tuple[Content, Content]],
) -> Changes:
    """`wanted` is by slice name. `trimmed` has what we sent and what the server made of it, where those differed.

    The scheduler uses only a pool's highest generation, so a change to several slices raises it: nobody then
    sees old and new slices as one pool.
    """
    kept = {each.name: each for each in stored if each.name in wanted and each.spec.pool.name == node}
    obsolete = tuple(each for each in stored if each.name not in kept)
    changed = {
        name
        for name, each in kept.items()
        if (found := content_of(each)) != wanted[name] and trimmed.get(name) != (wanted[name], found)
    }
    generation = max((each.spec.pool.generation for each in stored), default=0)
    if obsolete or len(kept) < len(wanted) or len(changed) > 1:
        generation += 1
    pool = PoolReference(node, generation, len(wanted))

    def spec(name: str, old: Sequence[SliceDevice] = ()) -> SliceSpec:
        devices = _with_taint_times(wanted[name].devices, old)
        return SliceSpec(driver, pool, node, devices=devices, shared_counters=wanted[name].counter_sets)

    return Changes(
        delete=obsolete,
        update=tuple(
            replace(each, spec=spec(name, each.spec.devices))
            for name, each in kept.items()
            if name in changed or each.spec.pool != pool
        ),
        create=tuple(ResourceSlice(ObjectMeta(name=name), spec(name)) for name in wanted if name not in kept),
    )


def _with_taint_times(devices: Sequence[SliceDevice], old: Sequence[SliceDevice]) -> tuple[SliceDevice, ...]:
    """A taint that stays keeps its time, from which tolerations count down to eviction."""
    stamped = {(device.name, replace(taint, time_added="")): taint for device in old for taint in device.taints}
    return tuple(
        replace(device, taints=tuple(stamped.get((device.name, taint), taint) for taint in device.taints))
        for device in devices
    )
