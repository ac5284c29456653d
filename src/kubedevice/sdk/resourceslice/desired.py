"""Decides which slices a node should have.

`ask_features` finds out which fields the API server keeps, `publishable` reduces the devices to what is safe with
those, and `lay_out` divides them among slices within the limits of the server's release.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from msgspec import Struct, field
from msgspec.structs import replace

from kubedevice.kube import Client
from kubedevice.model.core import NodeSelector, Taint
from kubedevice.model.gated_fields import gates_of_devices
from kubedevice.model.meta import ObjectMeta
from kubedevice.model.quantity import NANO, Quantity
from kubedevice.model.releases import (
    BINDING_CONDITIONS,
    COMPATIBILITY_GROUPS,
    CONSUMABLE_CAPACITY,
    DEFAULT_RELEASE,
    NODE_ALLOCATABLE,
    PARTITIONS,
    TAINTS,
    Gate,
    Release,
)
from kubedevice.model.slices import (
    MAX_DEVICES_PER_SLICE,
    Capacity,
    Counter,
    CounterConsumption,
    CounterRequirement,
    CounterSet,
    PoolReference,
    ResourceSlice,
    SliceDevice,
    SliceSpec,
)
from kubedevice.model.validation.slices import off_the_steps
from kubedevice.sdk.resourceslice.devices import MAX_TAINTS, ValidDevice
from kubedevice.sdk.state.exclusivity import contested_hardware

_ONE = Quantity.parse(1)
_SAMPLE = SliceDevice(
    "sample",
    consumes_counters=(CounterConsumption("sample", {"one": CounterRequirement(_ONE)}),),
    taints=(Taint("sample", effect="NoSchedule"),),
    allow_multiple_allocations=True,
    binds_to_node=True,
    binding_conditions=("Ready",),
    binding_failure_conditions=("Failed",),
)


class ServerFeatures(Struct, frozen=True):
    """The API server's release and feature gates. The default serves for devices that need no gate."""

    gates: frozenset[Gate] = frozenset()
    release: Release = DEFAULT_RELEASE
    has_resource_mappings: bool = False
    """Whether it takes node resources in the form of 1.36."""


_ALPHA = (COMPATIBILITY_GROUPS, NODE_ALLOCATABLE)


def gates_of(devices: Iterable[SliceDevice]) -> frozenset[Gate]:
    """The gates that the devices need, of those for which there is a fallback."""
    return gates_of_devices(devices, (PARTITIONS, TAINTS, CONSUMABLE_CAPACITY, BINDING_CONDITIONS, *_ALPHA))


def needs_fractions(entry: SliceDevice) -> bool:
    """Whether a server that rounds a capacity's range up to whole numbers would refuse it."""
    policies = (each.request_policy for each in entry.capacity.values() if each.request_policy)
    return any(any(off_the_steps((), each, NANO)) for each in policies)


def sample_spec(driver: str, node: str, device: SliceDevice) -> SliceSpec:
    """For a dry run. A controller has no node."""
    return SliceSpec(driver, PoolReference(node or "sample", 1, 1), node, all_nodes=not node, devices=(device,))


async def ask_features(client: Client, driver: str, node: str, unused_name: str) -> ServerFeatures:
    """Finds out which gates are on. The server drops the fields of the others, and says nothing.

    It is a dry run: were a real slice to lose its counters, the scheduler could act on it before we had repaired it.
    """
    release = await client.release() or DEFAULT_RELEASE
    spec = sample_spec(driver, node, _SAMPLE)
    if not release.has_counters_apart:
        spec = replace(spec, shared_counters=(CounterSet("sample", {"one": Counter(_ONE)}),))
    reply = await client.create(ResourceSlice(ObjectMeta(unused_name), spec), dry_run=True)
    return ServerFeatures(gates_of(reply.spec.devices), release)


MAX_COUNTERS_PER_SLICE = 32
MAX_COUNTERS_USED_PER_SLICE = 1024
# Where counters have slices of their own:
MAX_SETS_PER_SLICE = 8
MAX_SETS_PER_DEVICE = 2
MAX_DEVICES_WITH_TAINTS_OR_COUNTERS = 64


class Content(Struct, frozen=True):
    """What a slice holds."""

    devices: tuple[SliceDevice, ...] = ()
    counter_sets: tuple[CounterSet, ...] = ()
    partition_type_attribute: str = ""
    skip_node_operations: tuple[str, ...] = ()
    # Only where it names no node. With neither of the first two, all nodes reach it.
    node_selector: NodeSelector | None = None
    per_device_node_selection: bool = False
    annotations: dict[str, str] = {}


def lay_out(devices: Sequence[ValidDevice], release: Release = DEFAULT_RELEASE) -> tuple[list[Content], list[str]]:
    """The slices, and a message for each group of devices that fits none.

    There is always one: an empty slice says that the driver runs and has found nothing.
    """
    return _counters_apart(devices) if release.has_counters_apart else _counters_within(devices)


def _counters_apart(devices: Sequence[ValidDevice]) -> tuple[list[Content], list[str]]:
    problems = [
        f"the device {each.entry.name!r} is left out: it uses more than {MAX_SETS_PER_DEVICE} sets of counters"
        for each in devices
        if len(each.counter_sets) > MAX_SETS_PER_DEVICE
    ]
    devices = [each for each in devices if len(each.counter_sets) <= MAX_SETS_PER_DEVICE]
    slices: list[list[SliceDevice]] = [[]]
    room = MAX_DEVICES_PER_SLICE
    for entry in (each.entry for each in devices):
        most = MAX_DEVICES_WITH_TAINTS_OR_COUNTERS if entry.taints or entry.consumes_counters else MAX_DEVICES_PER_SLICE
        room = min(room, most)
        if len(slices[-1]) >= room:
            slices.append([])
            room = most
        slices[-1].append(entry)
    sets = _counter_sets(devices)
    groups = (sets[start : start + MAX_SETS_PER_SLICE] for start in range(0, len(sets), MAX_SETS_PER_SLICE))
    return [*(Content(tuple(each)) for each in slices), *(Content(counter_sets=each) for each in groups)], problems


def _counters_within(devices: Sequence[ValidDevice]) -> tuple[list[Content], list[str]]:
    slices: list[list[ValidDevice]] = [[]]
    problems = []
    for group in inseparable(devices):
        if not _excess(slices[-1] + group):
            slices[-1] += group
        elif excess := _excess(group):
            names = ", ".join(each.name for each in _counter_sets(group))
            problems.append(f"the devices that use the counters {names} are left out: one slice cannot hold {excess}")
        else:
            slices.append(group)
    return [Content(tuple(valid.entry for valid in each), _counter_sets(each)) for each in slices], problems


def inseparable(devices: Sequence[ValidDevice]) -> list[list[ValidDevice]]:
    """Devices linked by counter sets, directly or not, must be in one slice with those sets."""
    parents: dict[str, str] = {}

    def root(name: str) -> str:
        while parents.setdefault(name, name) != name:
            name = parents[name]
        return name

    for valid in devices:
        for other in valid.counter_sets[1:]:
            parents[root(other.name)] = root(valid.counter_sets[0].name)
    groups: dict[str | int, list[ValidDevice]] = {}
    for index, valid in enumerate(devices):
        groups.setdefault(root(valid.counter_sets[0].name) if valid.counter_sets else index, []).append(valid)
    return list(groups.values())


def fits_one_slice(devices: Sequence[ValidDevice]) -> bool:
    return not _excess(devices)


def _counter_sets(devices: Sequence[ValidDevice]) -> tuple[CounterSet, ...]:
    return tuple({each.name: each for valid in devices for each in valid.counter_sets}.values())


def _excess(devices: Sequence[ValidDevice]) -> str:
    """Why these are too much for one slice, or empty."""
    if len(devices) > MAX_DEVICES_PER_SLICE:
        return f"more than {MAX_DEVICES_PER_SLICE} devices"
    if sum(len(each.counters) for each in _counter_sets(devices)) > MAX_COUNTERS_PER_SLICE:
        return f"more than {MAX_COUNTERS_PER_SLICE} counters"
    if sum(len(use.counters) for each in devices for use in each.entry.consumes_counters) > MAX_COUNTERS_USED_PER_SLICE:
        return f"more than {MAX_COUNTERS_USED_PER_SLICE} uses of counters"
    return ""


def with_hardware_counters(devices: Sequence[ValidDevice]) -> list[ValidDevice]:
    """Each contested piece of hardware becomes a counter. A device that shares it draws 1, and any other draws all.

    Devices get none where no slice could hold them, or where they have counters of their own.
    """
    contested = contested_hardware(each.device for each in devices)
    if not contested:
        return list(devices)
    sets: defaultdict[str, list[CounterSet]] = defaultdict(list)
    for name, rivals in contested.items():
        total = Counter(Quantity.parse(max(1, sum(each.shares_hardware for each in rivals))))
        counter_set = CounterSet(_label(name), {_label(name): total})
        for each in rivals:
            sets[each.name].append(counter_set)
    linked = [replace(each, counter_sets=tuple(sets[each.entry.name])) for each in devices if each.entry.name in sets]
    counted: dict[str, ValidDevice] = {}
    for group in inseparable(linked):
        # One set for the group, since from 1.35 a device may use only two.
        counters = {name: total for each in group for own in each.counter_sets for name, total in own.counters.items()}
        drawing = [_drawing_on(CounterSet(min(counters), counters), each) for each in group]
        if fits_one_slice(drawing) and not any(each.device.counters for each in group):
            counted |= {each.entry.name: each for each in drawing}
    return [counted.get(each.entry.name, each) for each in devices]


def _drawing_on(merged: CounterSet, valid: ValidDevice) -> ValidDevice:
    drawn = {
        own.name: CounterRequirement(_ONE if valid.device.shares_hardware else merged.counters[own.name].value)
        for own in valid.counter_sets
    }
    entry = replace(valid.entry, consumes_counters=(CounterConsumption(merged.name, drawn),))
    return ValidDevice(valid.device, entry, (merged,))


def _label(hardware: str) -> str:
    stem = re.sub(r"[^a-z0-9]+", "-", hardware.lower())[-54:].strip("-") or "hardware"
    return f"{stem}-{hashlib.sha256(hardware.encode(errors='replace')).hexdigest()[:8]}"


_NOTHING = Quantity.parse(0)
_NAMES_SHOWN = 5
_Amounts = dict[tuple[str, str], Quantity]


class DesiredDevices(Struct, frozen=True):
    """The driver's devices, with all else that bears on whether to publish them."""

    devices: Sequence[ValidDevice] = ()
    faults: Mapping[str, Taint] = field(default_factory=dict)
    """By device name."""
    taken: Collection[str] = ()
    """The devices that are kept from claims by a holder whom the scheduler cannot see."""
    overlapped: Collection[str] = ()
    """Those that are kept from claims by the claims on other published devices."""
    partition_type_attribute: str = ""
    skips_node_operations: bool = False

    @property
    def has_alpha_fields(self) -> bool:
        """Whether `alpha_fields` has anything to do."""
        entries = [each.entry for each in self.devices]
        in_devices = gates_of_devices(entries, _ALPHA) or any(map(needs_fractions, entries))
        return bool(self.partition_type_attribute or self.skips_node_operations or in_devices)

    @property
    def needs_gates(self) -> bool:
        """Whether what is publishable depends on the cluster's features."""
        entries, devices = (each.entry for each in self.devices), (each.device for each in self.devices)
        return bool(self.faults or gates_of(entries) or contested_hardware(devices) or self.has_alpha_fields)


def publishable(
    desired: DesiredDevices, gates: Collection[Gate], held: Collection[str]
) -> tuple[list[ValidDevice], list[str]]:
    """The devices, which need no gate but `gates`, and a message for each way in which they fall short.

    `held` names the devices that claims have now.
    """
    devices, notes = list(desired.devices), []

    def note(gate: Gate, consequence: str, affected: Sequence[ValidDevice]) -> None:
        if affected:
            notes.append(f"the cluster lacks the feature gate {gate.name}, so {consequence}: {listed(affected)}")

    # First, so that a fault never brings out a device that overlaps the faulty one, which may be in use.
    if PARTITIONS not in gates:
        devices, overlapping = _without_overlap(devices, held)
        note(PARTITIONS, "devices that overlap others are left out", overlapping)
    else:
        devices = with_hardware_counters(devices)
    devices = [_with_fault(each, desired.faults) for each in devices if not _seems_free_but_is_not(each, desired)]
    most_taints = MAX_TAINTS if TAINTS in gates else 0
    if withdrawn := [each for each in devices if len(each.entry.taints) > most_taints]:
        if most_taints:
            notes.append(f"faulty devices with no room for one more taint are withdrawn: {listed(withdrawn)}")
        else:
            note(TAINTS, "faulty and tainted devices are withdrawn", withdrawn)
        devices = _less_the_counters_of(
            [each for each in withdrawn if each.entry.name in desired.faults or each.entry.name in held],
            [each for each in devices if len(each.entry.taints) <= most_taints],
        )
    if CONSUMABLE_CAPACITY not in gates:
        shared = [each for each in devices if each.entry.allow_multiple_allocations]
        note(CONSUMABLE_CAPACITY, "shared devices go to one claim at a time", shared)
        devices = [exclusive(each) if each.entry.allow_multiple_allocations else each for each in devices]
    if BINDING_CONDITIONS not in gates:
        conditional = [each for each in devices if each.entry.binding_conditions]
        note(BINDING_CONDITIONS, "pods are bound without waiting for the conditions of", conditional)
        devices = [unconditional(each) if each.entry.binding_conditions else each for each in devices]
    return devices, notes


def _seems_free_but_is_not(valid: ValidDevice, desired: DesiredDevices) -> bool:
    name, device = valid.entry.name, valid.device
    is_counted = valid.entry.consumes_counters and not (device.hardware and device.counters)
    return name in desired.taken or (name in desired.overlapped and not is_counted)


def listed(devices: Sequence[ValidDevice]) -> str:
    """The first few names, for a message."""
    more = f" and {len(devices) - _NAMES_SHOWN} more" if len(devices) > _NAMES_SHOWN else ""
    return ", ".join(each.entry.name for each in devices[:_NAMES_SHOWN]) + more


def _with_fault(valid: ValidDevice, faults: Mapping[str, Taint]) -> ValidDevice:
    if not (taint := faults.get(valid.entry.name)):
        return valid
    others = (each for each in valid.entry.taints if (each.key, each.effect) != (taint.key, taint.effect))
    return replace(valid, entry=replace(valid.entry, taints=(*others, taint)))


def _uses(valid: ValidDevice) -> _Amounts:
    uses = valid.entry.consumes_counters
    return {(use.counter_set, name): each.value or _NOTHING for use in uses for name, each in use.counters.items()}


def _without_overlap(
    devices: Sequence[ValidDevice], held: Collection[str]
) -> tuple[list[ValidDevice], list[ValidDevice]]:
    """Devices that can all be in use at once, now without counters, and the rest. Held ones, then earlier ones win."""
    sets = (each for valid in devices for each in valid.counter_sets)
    left = {(each.name, name): counter.value for each in sets for name, counter in each.counters.items()}
    losers = set()
    for valid in sorted(devices, key=lambda each: each.entry.name not in held):
        remainder = {key: left[key] - amount for key, amount in _uses(valid).items()}
        if any(each < _NOTHING for each in remainder.values()):
            losers.add(valid.entry.name)
        else:
            left |= remainder
    winners = (each for each in devices if each.entry.name not in losers)
    return (
        [ValidDevice(each.device, replace(each.entry, consumes_counters=()), ()) for each in winners],
        [each for each in devices if each.entry.name in losers],
    )


def _less_the_counters_of(withdrawn: Sequence[ValidDevice], devices: Sequence[ValidDevice]) -> list[ValidDevice]:
    """The scheduler counts only the devices that it sees, so it would take what these draw to be free."""
    drawn: _Amounts = {}
    for valid in withdrawn:
        drawn |= {key: drawn.get(key, _NOTHING) + amount for key, amount in _uses(valid).items()}

    def reduced(whole: CounterSet) -> CounterSet:
        left = {name: each.value - drawn.get((whole.name, name), _NOTHING) for name, each in whole.counters.items()}
        return CounterSet(whole.name, {name: Counter(max(each, _NOTHING)) for name, each in left.items()})

    return [replace(each, counter_sets=tuple(map(reduced, each.counter_sets))) for each in devices]


def exclusive(valid: ValidDevice) -> ValidDevice:
    """The device for one claim at a time."""
    capacity = {name: Capacity(each.value) for name, each in valid.entry.capacity.items()}
    return replace(valid, entry=replace(valid.entry, allow_multiple_allocations=False, capacity=capacity))


def unconditional(valid: ValidDevice) -> ValidDevice:
    """The device for a server without binding conditions."""
    entry = replace(valid.entry, binds_to_node=False, binding_conditions=(), binding_failure_conditions=())
    return replace(valid, entry=entry)
