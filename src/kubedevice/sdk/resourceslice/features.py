"""What an API server keeps of a slice. It drops the fields of a feature that is off, and says nothing."""

from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from kubedevice.kube import Client
from kubedevice.model.core import Taint
from kubedevice.model.features import gates_of_devices
from kubedevice.model.meta import ObjectMeta
from kubedevice.model.quantity import Quantity
from kubedevice.model.releases import (
    BINDING_CONDITIONS,
    CONSUMABLE_CAPACITY,
    DEFAULT_RELEASE,
    PARTITIONS,
    TAINTS,
    Gate,
    Release,
)
from kubedevice.model.slices import (
    Counter,
    CounterConsumption,
    CounterSet,
    PoolReference,
    ResourceSlice,
    SliceDevice,
    SliceSpec,
)

_ONE = {"one": Counter(Quantity.parse(1))}
_SAMPLE = SliceDevice(
    "sample",
    consumes_counters=(CounterConsumption("sample", _ONE),),
    taints=(Taint("sample", effect="NoSchedule"),),
    allow_multiple_allocations=True,
    binds_to_node=True,
    binding_conditions=("Ready",),
    binding_failure_conditions=("Failed",),
)


class Abilities(Struct, frozen=True):
    """The default serves for devices that need no gate."""

    gates: frozenset[Gate] = frozenset()
    release: Release = DEFAULT_RELEASE


def gates_of(devices: Iterable[SliceDevice]) -> frozenset[Gate]:
    """The gates that the devices need, of those for which there is a fallback."""
    return gates_of_devices(devices, (PARTITIONS, TAINTS, CONSUMABLE_CAPACITY, BINDING_CONDITIONS))


async def ask_abilities(client: Client, driver: str, node: str, unused_name: str) -> Abilities:
    """By a dry run: were a real slice to lose its counters, the scheduler could act on it before we had mended it."""
    release = await client.release() or DEFAULT_RELEASE
    spec = SliceSpec(driver, PoolReference(node, 1, 1), node, devices=(_SAMPLE,))
    if not release.has_counters_apart:
        spec = replace(spec, shared_counters=(CounterSet("sample", _ONE),))
    reply = await client.create(ResourceSlice(ObjectMeta(unused_name), spec), dry_run=True)
    return Abilities(gates_of(reply.spec.devices), release)
