"""Node resources, compatibility groups, partition types, skipped node operations and fractional ranges.

Few drivers have them and few clusters keep them, so they have dry runs of their own, and are loaded only if needed.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress
from http import HTTPStatus

from msgspec.structs import replace

from kubedevice.kube import ApiError, Client, Forbidden, NotFound
from kubedevice.model import names
from kubedevice.model.core import Node
from kubedevice.model.meta import ObjectMeta
from kubedevice.model.quantity import Quantity
from kubedevice.model.releases import (
    COMPATIBILITY_GROUPS,
    CONSUMABLE_CAPACITY,
    FRACTIONAL_RANGE,
    NODE_ALLOCATABLE,
    OPTIONAL_NODE_OPERATIONS,
    PARTITION_TYPES,
    PARTITIONS,
)
from kubedevice.model.slices import (
    ALL_NODE_OPERATIONS,
    Attribute,
    Capacity,
    Counter,
    CounterConsumption,
    CounterRequirement,
    CounterSet,
    NodeAllocatableMapping,
    NodeAllocatableResource,
    NodeAllocatableResourceMapping,
    RequestPolicy,
    ResourceSlice,
    SliceDevice,
    SliceSpec,
    ValidRange,
)
from kubedevice.sdk.resourceslice.desired import (
    Content,
    DesiredDevices,
    ServerFeatures,
    exclusive,
    gates_of,
    listed,
    needs_fractions,
    sample_spec,
)
from kubedevice.sdk.resourceslice.devices import ValidDevice

_ONE = Quantity.parse(1)
_TYPE = "example.com/type"


async def ask_alpha_features(
    client: Client, driver: str, node: str, unused_name: str, known: ServerFeatures
) -> ServerFeatures:
    """Adds to what `ask_features` has found."""

    async def kept(device: SliceDevice, **fields: object) -> SliceSpec:
        spec = replace(sample_spec(driver, node, device), **fields)
        return (await client.create(ResourceSlice(ObjectMeta(unused_name), spec), dry_run=True)).spec

    cost = NodeAllocatableResource(NodeAllocatableMapping(device_multiplier=_ONE))
    costly = SliceDevice("sample", node_allocatable_resources={"cpu": cost})
    reply = await kept(costly, skip_node_operations=(ALL_NODE_OPERATIONS,))
    gates, has_mappings = set(known.gates | gates_of(reply.devices)), False
    if reply.skip_node_operations and await _kubelet_can_skip(client, node):
        gates.add(OPTIONAL_NODE_OPERATIONS)
    if NODE_ALLOCATABLE not in gates and known.release.has(NODE_ALLOCATABLE):
        gates |= gates_of((await kept(_with_mappings(costly))).devices)
        has_mappings = NODE_ALLOCATABLE in gates
    if PARTITIONS in gates:
        use = CounterConsumption("sample", {"one": CounterRequirement(_ONE)}, ("sample",))
        partition = SliceDevice("sample", {_TYPE: Attribute(string="sample")}, consumes_counters=(use,))
        sets = () if known.release.has_counters_apart else (CounterSet("sample", {"one": Counter(_ONE)}),)
        reply = await kept(partition, shared_counters=sets, partition_type_attribute=_TYPE)
        gates |= gates_of(reply.devices) | ({PARTITION_TYPES} if reply.partition_type_attribute else set())
    if CONSUMABLE_CAPACITY in gates:
        least, step, default = map(Quantity.parse, ("500m", "1500m", "2"))  # off its steps, if they are rounded up
        capacity = Capacity(Quantity.parse(10), RequestPolicy(default, valid_range=ValidRange(least, None, step)))
        try:
            await kept(SliceDevice("sample", capacity={"sample": capacity}, allow_multiple_allocations=True))
            gates.add(FRACTIONAL_RANGE)
        except ApiError as error:
            if error.code != HTTPStatus.UNPROCESSABLE_ENTITY:
                raise
    return ServerFeatures(frozenset(gates), known.release, has_mappings)


async def _kubelet_can_skip(client: Client, node: str) -> bool:
    """The scheduler would pass over the devices of a node that does not say so."""
    with suppress(NotFound, Forbidden):
        return OPTIONAL_NODE_OPERATIONS.name in (await client.get(Node, node)).status.declared_features
    return False


def publishable_devices(
    devices: Sequence[ValidDevice], features: ServerFeatures, held: Collection[str]
) -> tuple[list[ValidDevice], list[str]]:
    """The devices as the server can take them, and a message for each way in which they fall short."""
    kept, notes = list(devices), []

    def note(cause: str, consequence: str, affected: Sequence[ValidDevice]) -> None:
        if affected:
            notes.append(f"the cluster lacks {cause}, so {consequence}: {listed(affected)}")

    if COMPATIBILITY_GROUPS not in features.gates:
        losers = _incompatible(kept, held)
        consequence = "devices that cannot be in use with earlier ones are left out"
        note(
            f"the feature gate {COMPATIBILITY_GROUPS.name}", consequence, [it for it in kept if it.entry.name in losers]
        )
        kept = [_without_groups(each) for each in kept if each.entry.name not in losers]
    costly = [each for each in kept if each.entry.node_allocatable_resources]
    if NODE_ALLOCATABLE not in features.gates:
        note(f"the feature gate {NODE_ALLOCATABLE.name}", "the node's resources are not charged for", costly)
        kept = [replace(each, entry=replace(each.entry, node_allocatable_resources={})) for each in kept]
    elif features.has_resource_mappings:
        with_overhead = [it for it in costly if any(x.overhead for x in it.entry.node_allocatable_resources.values())]
        note("the node resources of Kubernetes 1.37", "per_pod and per_container are not charged for", with_overhead)
        kept = [replace(each, entry=_with_mappings(each.entry)) for each in kept]
    if CONSUMABLE_CAPACITY in features.gates and FRACTIONAL_RANGE not in features.gates:
        fractional = [each for each in kept if needs_fractions(each.entry)]
        consequence = "devices whose range is off its steps when rounded up go to one claim at a time"
        note(f"the feature gate {FRACTIONAL_RANGE.name}", consequence, fractional)
        kept = [exclusive(each) if needs_fractions(each.entry) else each for each in kept]
    return kept, notes


def _incompatible(devices: Sequence[ValidDevice], held: Collection[str]) -> set[str]:
    """Those to leave out, so that the rest can be in use in any combination. Held ones, then earlier ones win."""
    common: dict[str, set[str]] = {}
    losers = set()
    for valid in sorted(devices, key=lambda each: each.entry.name not in held):
        own = {each.counter_set: set(each.compatibility_groups or ("",)) for each in valid.entry.consumes_counters}
        remainder = {name: groups & common.get(name, groups) for name, groups in own.items()}
        if all(remainder.values()):
            common |= remainder
        else:
            losers.add(valid.entry.name)
    return losers


def _without_groups(valid: ValidDevice) -> ValidDevice:
    uses = tuple(replace(each, compatibility_groups=()) for each in valid.entry.consumes_counters)
    return replace(valid, entry=replace(valid.entry, consumes_counters=uses))


def _with_mappings(entry: SliceDevice) -> SliceDevice:
    """In the form of 1.36, which has no overhead."""
    mappings = {
        name: NodeAllocatableResourceMapping(own.capacity_key, own.capacity_multiplier or own.device_multiplier)
        for name, each in entry.node_allocatable_resources.items()
        if (own := each.mapping)
    }
    return replace(entry, node_allocatable_resources={}, node_allocatable_resource_mappings=mappings)


def with_slice_fields(
    slices: Sequence[Content], desired: DesiredDevices, features: ServerFeatures, driver: str
) -> tuple[list[Content], list[str]]:
    """Adds the partition type and the skipped operations. Without either, the devices work all the same."""
    result, notes = list(slices), []
    if name := desired.partition_type_attribute:
        name = name if "/" in name else f"{driver}/{name}"
        if problem := _partition_problem([it for each in slices for it in each.devices], name, driver):
            notes.append(f"partition_type_attribute is not published: {problem}")
        elif PARTITION_TYPES in features.gates:
            result = [
                replace(each, partition_type_attribute=name)
                if any(it.consumes_counters for it in each.devices)
                else each
                for each in result
            ]
    if desired.skips_node_operations and OPTIONAL_NODE_OPERATIONS in features.gates:
        # The node would not learn who holds them.
        if watched := [it for it in desired.devices if it.device.hardware or it.counter_sets or it.entry.binds_to_node]:
            notes.append(
                f"node operations are not skipped, for the hardware, counters or binding of: {listed(watched)}"
            )
        else:
            result = [replace(each, skip_node_operations=(ALL_NODE_OPERATIONS,)) for each in result]
    return result, notes


def _partition_problem(entries: Sequence[SliceDevice], name: str, driver: str) -> str:
    if problem := names.full_attribute_name(name):
        return f"the name {name!r} {problem}"
    costs: dict[str, tuple[str, object]] = {}
    for entry in (each for each in entries if each.consumes_counters):
        value = entry.attributes.get(name) or entry.attributes.get(name.removeprefix(f"{driver}/"))
        if value is None or value.string is None:
            return f"{entry.name} uses counters, but has no string attribute {name}"
        cost = sorted((key, it.value) for use in entry.consumes_counters for key, it in use.counters.items())
        first, first_cost = costs.setdefault(value.string, (entry.name, cost))
        if cost != first_cost:
            return f"{first} and {entry.name} have the type {value.string!r}, but use different counters"
    return ""
