"""What a claim's devices cost their node in CPU, memory and the like, as a pod's status records it."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from kubedevice.allocator import spelling
from kubedevice.model.claims import Allocation, DeviceResult, ResourceClaim
from kubedevice.model.core import (
    Container,
    ExtraNodeAllocatableResource,
    MappedResource,
    NodeAllocatableClaimStatus,
    OverheadResource,
    PodSpec,
    RequestMapping,
    Resources,
)
from kubedevice.model.quantity import NANO, Quantity
from kubedevice.model.releases import Release
from kubedevice.model.resources import claimed_resources, quantity_of, requests_of_containers
from kubedevice.model.slices import NodeAllocatableMapping, SliceDevice, SliceSpec
from kubedevice.scheduling.claims import EXTENDED_RESOURCES

COSTS_FEATURE = "DRAExtraNodeAllocatableResources"
"""What a node must declare from 1.38 to take a pod whose devices cost it anything."""

CostlyDevices = Mapping[tuple[str, str, str], SliceDevice]
"""The devices that cost node resources, by driver, pool and name."""
Users = Sequence[tuple[str, str]]
"""The containers that use a claim, each with the request that it names, if any."""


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


def containers_using(spec: PodSpec, entry: str, claim: ResourceClaim) -> Users:
    """The containers that name the claim, by `entry` or by another of the pod's names for it."""
    names = {each.name for each in spec.resource_claims if entry == each.name or claim.name == each.resource_claim_name}
    containers = (*spec.init_containers, *spec.containers)
    return [(each.name, use.request) for each in containers for use in each.resources.claims if use.name in names]


def containers_served(mappings: Iterable[RequestMapping], release: Release) -> Users:
    """The containers that count as users of the claim for extended resources."""
    return [(each.container_name, each.request_name) for each in mappings if release.has_extra_node_resources]


def claim_statuses(
    spec: PodSpec,
    claims: Mapping[str, ResourceClaim],
    allocations: Mapping[str, Allocation],
    devices: CostlyDevices,
    release: Release,
    mappings: Iterable[RequestMapping] = (),
) -> tuple[NodeAllocatableClaimStatus, ...]:
    """What a pod's claims cost. They and their allocations go by the pod's name for each. Raises UnknownCost."""
    found: list[NodeAllocatableClaimStatus] = []
    for name, entry in sorted({claim.name: entry for entry, claim in claims.items()}.items()):
        is_extended = mappings and entry == EXTENDED_RESOURCES
        users = containers_served(mappings, release) if is_extended else containers_using(spec, entry, claims[entry])
        found += costs_of_claim(name, users, allocations[entry], devices, release)
    return tuple(found)


def costs_of_claim(
    name: str, users: Users, allocation: Allocation, devices: CostlyDevices, release: Release
) -> list[NodeAllocatableClaimStatus]:
    """The cost of each group of the claim's devices that the same containers use. Raises UnknownCost.

    Before 1.38 there is one group: a container counts for every device, whichever request it names.
    """
    by_request = release.has_extra_node_resources
    groups: dict[tuple[str, ...], list[DeviceResult]] = {}
    for result in allocation.devices.results:
        if not (by_request and result.admin_access):
            main = result.request.partition("/")[0]
            using = (container for container, request in users if not by_request or request in ("", main))
            groups.setdefault(tuple(dict.fromkeys(using)), []).append(result)
    return list(filter(None, (_group_cost(name, each, results, devices) for each, results in groups.items())))


def pod_cost(spec: PodSpec, statuses: Sequence[NodeAllocatableClaimStatus], release: Release) -> dict[str, int]:
    """What the claims add to the pod's requests. From 1.38, only containers that run together add up."""
    if not release.has_extra_node_resources:
        return claimed_resources(statuses)

    def charged(container: Container) -> Container:
        return replace(container, resources=Resources(requests=_quantities(_per_container(container, statuses))))

    overheads = PodSpec(tuple(map(charged, spec.containers)), tuple(map(charged, spec.init_containers)))
    once = claimed_resources(replace(each, containers=()) for each in statuses)
    return dict(Counter(once) + Counter(requests_of_containers(overheads)))


def extra_resources(
    spec: PodSpec, statuses: Sequence[NodeAllocatableClaimStatus], release: Release
) -> list[ExtraNodeAllocatableResource]:
    """The costs as a pod's status has them from 1.38. A container's limit includes what it shares with the pod."""
    total = _quantities(pod_cost(spec, statuses, release))
    entries = [ExtraNodeAllocatableResource("", total, total)] * bool(total)
    for container in (*spec.init_containers, *spec.containers):
        if limits := container_limits(container, statuses):
            requests = _quantities(_per_container(container, statuses))
            entries.append(ExtraNodeAllocatableResource(container.name, requests, _quantities(limits)))
    return entries


def container_limits(container: Container, statuses: Iterable[NodeAllocatableClaimStatus]) -> dict[str, int]:
    """What the devices that the container uses add to its limits."""
    return claimed_resources((each for each in statuses if container.name in each.containers), containers=1)


def _per_container(container: Container, statuses: Iterable[NodeAllocatableClaimStatus]) -> dict[str, int]:
    totals = Counter[str]()
    for overhead in (x for each in statuses if container.name in each.containers for x in each.overhead):
        totals[overhead.name] += _nanos(overhead.per_container, 0)
    return +totals


def _quantities(amounts: Mapping[str, int]) -> dict[str, Quantity]:
    return {name: quantity_of(amount) for name, amount in sorted(amounts.items())}


def _group_cost(
    name: str, containers: tuple[str, ...], results: list[DeviceResult], devices: CostlyDevices
) -> NodeAllocatableClaimStatus | None:
    """The devices' cost in the form that their release has, or None if they have none."""
    of_136, mapped, per_pod, per_container = Counter[str](), Counter[str](), Counter[str](), Counter[str]()
    for result in results:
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
        containers,
        _quantities(of_136),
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
