"""What a claim's devices cost their node in CPU, memory and the like, as a pod's status records it."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from kubedevice.allocator.capacity import spelling
from kubedevice.model.claims import Allocation, DeviceResult, ResourceClaim
from kubedevice.model.core import MappedResource, NodeAllocatableClaimStatus, OverheadResource, PodSpec
from kubedevice.model.quantity import NANO, Quantity
from kubedevice.model.resources import quantity_of
from kubedevice.model.slices import NodeAllocatableMapping, SliceDevice, SliceSpec

CostlyDevices = Mapping[tuple[str, str, str], SliceDevice]
"""The devices that cost node resources, by driver, pool and name."""


class UnknownCost(LookupError):
    """A device's cost goes by a consumed capacity, and its allocation records none."""


def costly_devices(slices: Iterable[SliceSpec]) -> CostlyDevices:
    return {
        (spec.driver, spec.pool.name, device.name): device
        for spec in slices
        for device in spec.devices
        if device.node_allocatable_resources or device.node_allocatable_resource_mappings
    }


def mappings_of(device: SliceDevice) -> dict[str, NodeAllocatableMapping]:
    """By resource, what the device is of its node. Those of 1.36 are given in the later form."""
    return {
        name: NodeAllocatableMapping(each.capacity_key, each.allocation_multiplier, each.allocation_multiplier)
        for name, each in device.node_allocatable_resource_mappings.items()
    } | {name: each.mapping for name, each in device.node_allocatable_resources.items() if each.mapping}


def containers_using(spec: PodSpec, entry: str, claim: ResourceClaim) -> tuple[str, ...]:
    """The containers that name the claim, by `entry` or by another of the pod's names for it."""
    names = {each.name for each in spec.resource_claims if entry == each.name or claim.name == each.resource_claim_name}
    containers = (*spec.init_containers, *spec.containers)
    return tuple(each.name for each in containers if any(use.name in names for use in each.resources.claims))


def claim_statuses(
    spec: PodSpec, claims: Mapping[str, ResourceClaim], allocations: Mapping[str, Allocation], devices: CostlyDevices
) -> tuple[NodeAllocatableClaimStatus, ...]:
    """What a pod's claims cost. They and their allocations go by the pod's name for each. Raises UnknownCost."""
    entries = sorted({claim.name: entry for entry, claim in claims.items()}.items())
    found = (
        claim_status(name, containers_using(spec, entry, claims[entry]), allocations[entry], devices)
        for name, entry in entries
    )
    return tuple(filter(None, found))


def claim_status(
    name: str, containers: Collection[str], allocation: Allocation, devices: CostlyDevices
) -> NodeAllocatableClaimStatus | None:
    """The claim's cost in the form that its devices' release has, or None if it has none. Raises UnknownCost."""
    of_136, mapped, per_pod, per_container = Counter[str](), Counter[str](), Counter[str](), Counter[str]()
    for result in allocation.devices.results:
        if device := devices.get((result.driver, result.pool, result.device)):
            for resource, mapping in mappings_of(device).items():
                totals = of_136 if device.node_allocatable_resource_mappings else mapped
                totals[resource] += _mapped(resource, mapping, result)
            for resource, each in device.node_allocatable_resources.items():
                if each.overhead:
                    per_pod[resource] += _nanos(each.overhead.per_pod, 0)
                    per_container[resource] += _nanos(each.overhead.per_container, 0)
    if not (of_136 or mapped or per_pod):
        return None
    return NodeAllocatableClaimStatus(
        name,
        tuple(containers),
        {resource: quantity_of(amount) for resource, amount in sorted(of_136.items())},
        tuple(MappedResource(resource, quantity_of(amount)) for resource, amount in sorted(mapped.items())),
        tuple(OverheadResource(x, _stated(per_pod[x]), _stated(per_container[x])) for x in sorted(per_pod)),
    )


def _mapped(resource: str, mapping: NodeAllocatableMapping, result: DeviceResult) -> int:
    if not mapping.capacity_key:
        return _nanos(mapping.device_multiplier, NANO)
    if not (consumed := result.consumed_capacity):
        raise UnknownCost(
            f"device {result.pool}/{result.device} costs {resource} by its consumed capacity {mapping.capacity_key}, "
            "but only a device with allowMultipleAllocations has one; its driver must mend the ResourceSlice"
        )
    key = spelling(consumed, result.driver, mapping.capacity_key)
    return -(-consumed[key].nanos * _nanos(mapping.capacity_multiplier, NANO) // NANO) if key else 0


def _nanos(amount: Quantity | None, default: int) -> int:
    return default if amount is None else amount.nanos


def _stated(nanos: int) -> Quantity | None:
    return quantity_of(nanos) if nanos else None
