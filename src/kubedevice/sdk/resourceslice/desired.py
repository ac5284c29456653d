"""What is safe to publish, given the devices' state and the features that the cluster has.

Shared counters by which the scheduler sees that several devices stand for one piece of hardware.

What an API server keeps of a slice. It drops the fields of a feature that is off, and says nothing.

Dividing a pool's devices among slices, within the limits of the server's release.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from msgspec import Struct, field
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
    MAX_DEVICES_PER_SLICE,
    Capacity,
    Counter,
    CounterConsumption,
    CounterSet,
    PoolReference,
    ResourceSlice,
    SliceDevice,
    SliceSpec,
)
from kubedevice.sdk.resourceslice.devices import MAX_TAINTS, ValidDevice
from kubedevice.sdk.state.exclusivity import contested_hardware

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


class ServerFeatures(Struct, frozen=True):
    """The default serves for devices that need no gate."""

    gates: frozenset[Gate] = frozenset()
    release: Release = DEFAULT_RELEASE


def gates_of(devices: Iterable[SliceDevice]) -> frozenset[Gate]:
    """The gates that the devices need, of those for which there is a fallback."""
    return gates_of_devices(devices, (PARTITIONS, TAINTS, CONSUMABLE_CAPACITY, BINDING_CONDITIONS))


async def ask_features(client: Client, driver: str, node: str, unused_name: str) -> ServerFeatures:
    """By a dry run: were a real slice to lose its counters, the scheduler could act on it before we had mended it."""
    release = await client.release() or DEFAULT_RELEASE
    spec = SliceSpec(driver, PoolReference(node, 1, 1), node, devices=(_SAMPLE,))
    if not release.has_counters_apart:
        spec = replace(spec, shared_counters=(CounterSet("sample", _ONE),))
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


def lay_out(offers: Sequence[ValidDevice], release: Release = DEFAULT_RELEASE) -> tuple[list[Content], list[str]]:
    """The slices, and a message for each group of devices that fits none.

    There is always one: an empty slice says that the driver runs and has found nothing.
    """
    return _counters_apart(offers) if release.has_counters_apart else _counters_within(offers)


def _counters_apart(offers: Sequence[ValidDevice]) -> tuple[list[Content], list[str]]:
    problems = [
        f"the device {each.entry.name!r} is left out: it uses more than {MAX_SETS_PER_DEVICE} sets of counters"
        for each in offers
        if len(each.counter_sets) > MAX_SETS_PER_DEVICE
    ]
    offers = [each for each in offers if len(each.counter_sets) <= MAX_SETS_PER_DEVICE]
    slices: list[list[SliceDevice]] = [[]]
    room = MAX_DEVICES_PER_SLICE
    for entry in (each.entry for each in offers):
        most = MAX_DEVICES_WITH_TAINTS_OR_COUNTERS if entry.taints or entry.consumes_counters else MAX_DEVICES_PER_SLICE
        room = min(room, most)
        if len(slices[-1]) >= room:
            slices.append([])
            room = most
        slices[-1].append(entry)
    sets = _counter_sets(offers)
    groups = (sets[start : start + MAX_SETS_PER_SLICE] for start in range(0, len(sets), MAX_SETS_PER_SLICE))
    return [*(Content(tuple(each)) for each in slices), *(Content(counter_sets=each) for each in groups)], problems


def _counters_within(offers: Sequence[ValidDevice]) -> tuple[list[Content], list[str]]:
    slices: list[list[ValidDevice]] = [[]]
    problems = []
    for group in inseparable(offers):
        if not _excess(slices[-1] + group):
            slices[-1] += group
        elif excess := _excess(group):
            names = ", ".join(each.name for each in _counter_sets(group))
            problems.append(f"the devices that use the counters {names} are left out: one slice cannot hold {excess}")
        else:
            slices.append(group)
    return [Content(tuple(offer.entry for offer in each), _counter_sets(each)) for each in slices], problems


def inseparable(offers: Sequence[ValidDevice]) -> list[list[ValidDevice]]:
    """Devices linked by counter sets, directly or not, must be in one slice with those sets."""
    parents: dict[str, str] = {}

    def root(name: str) -> str:
        while parents.setdefault(name, name) != name:
            name = parents[name]
        return name

    for offer in offers:
        for other in offer.counter_sets[1:]:
            parents[root(other.name)] = root(offer.counter_sets[0].name)
    groups: dict[str | int, list[ValidDevice]] = {}
    for index, offer in enumerate(offers):
        groups.setdefault(root(offer.counter_sets[0].name) if offer.counter_sets else index, []).append(offer)
    return list(groups.values())


def fits_one_slice(offers: Sequence[ValidDevice]) -> bool:
    return not _excess(offers)


def _counter_sets(offers: Sequence[ValidDevice]) -> tuple[CounterSet, ...]:
    return tuple({each.name: each for offer in offers for each in offer.counter_sets}.values())


def _excess(offers: Sequence[ValidDevice]) -> str:
    """Why these are too much for one slice, or empty."""
    if len(offers) > MAX_DEVICES_PER_SLICE:
        return f"more than {MAX_DEVICES_PER_SLICE} devices"
    if sum(len(each.counters) for each in _counter_sets(offers)) > MAX_COUNTERS_PER_SLICE:
        return f"more than {MAX_COUNTERS_PER_SLICE} counters"
    if sum(len(use.counters) for each in offers for use in each.entry.consumes_counters) > MAX_COUNTERS_USED_PER_SLICE:
        return f"more than {MAX_COUNTERS_USED_PER_SLICE} uses of counters"
    return ""


def with_hardware_counters(offers: Sequence[ValidDevice]) -> list[ValidDevice]:
    """Each contested piece of hardware becomes a counter. A device that shares it draws 1, and any other draws all.

    Devices get none where no slice could hold them, or where they have counters of their own.
    """
    contested = contested_hardware(each.device for each in offers)
    if not contested:
        return list(offers)
    sets: defaultdict[str, list[CounterSet]] = defaultdict(list)
    for name, devices in contested.items():
        total = Counter(Quantity.parse(max(1, sum(each.shares_hardware for each in devices))))
        counter_set = CounterSet(_label(name), {_label(name): total})
        for each in devices:
            sets[each.name].append(counter_set)
    linked = [replace(each, counter_sets=tuple(sets[each.entry.name])) for each in offers if each.entry.name in sets]
    counted: dict[str, ValidDevice] = {}
    for group in inseparable(linked):
        # One set for the group, since from 1.35 a device may use only two.
        counters = {name: total for each in group for own in each.counter_sets for name, total in own.counters.items()}
        drawing = [_drawing_on(CounterSet(min(counters), counters), each) for each in group]
        if fits_one_slice(drawing) and not any(each.device.counters for each in group):
            counted |= {each.entry.name: each for each in drawing}
    return [counted.get(each.entry.name, each) for each in offers]


def _drawing_on(merged: CounterSet, offer: ValidDevice) -> ValidDevice:
    one = Counter(Quantity.parse(1))
    drawn = {own.name: one if offer.device.shares_hardware else merged.counters[own.name] for own in offer.counter_sets}
    entry = replace(offer.entry, consumes_counters=(CounterConsumption(merged.name, drawn),))
    return ValidDevice(offer.device, entry, (merged,))


def _label(hardware: str) -> str:
    stem = re.sub(r"[^a-z0-9]+", "-", hardware.lower())[-54:].strip("-") or "hardware"
    return f"{stem}-{hashlib.sha256(hardware.encode(errors='replace')).hexdigest()[:8]}"


_NOTHING = Quantity.parse(0)
_NAMES_SHOWN = 5
_Amounts = dict[tuple[str, str], Quantity]


class DesiredDevices(Struct, frozen=True):
    offers: Sequence[ValidDevice] = ()
    faults: Mapping[str, Taint] = field(default_factory=dict)
    """By device name."""
    taken: Collection[str] = ()
    """The devices that are kept from claims by a holder whom the scheduler cannot see."""
    overlapped: Collection[str] = ()
    """Those that are kept from claims by the claims on other published devices."""

    @property
    def needs_gates(self) -> bool:
        """Whether what is publishable depends on the cluster's features."""
        entries, devices = (each.entry for each in self.offers), (each.device for each in self.offers)
        return bool(self.faults or gates_of(entries) or contested_hardware(devices))


def publishable(
    stock: DesiredDevices, gates: Collection[Gate], held: Collection[str]
) -> tuple[list[ValidDevice], list[str]]:
    """The offers, which need no gate but `gates`, and a message for each way in which they fall short.

    `held` names the devices that claims have now.
    """
    offers, notes = list(stock.offers), []

    def note(gate: Gate, consequence: str, affected: Sequence[ValidDevice]) -> None:
        if affected:
            notes.append(f"the cluster lacks the feature gate {gate.name}, so {consequence}: {_names(affected)}")

    # First, so that a fault never brings out a device that overlaps the faulty one, which may be in use.
    if PARTITIONS not in gates:
        offers, overlapping = _without_overlap(offers, held)
        note(PARTITIONS, "devices that overlap others are left out", overlapping)
    else:
        offers = with_hardware_counters(offers)
    offers = [_with_fault(each, stock.faults) for each in offers if not _seems_free_but_is_not(each, stock)]
    most_taints = MAX_TAINTS if TAINTS in gates else 0
    if withdrawn := [each for each in offers if len(each.entry.taints) > most_taints]:
        if most_taints:
            notes.append(f"faulty devices with no room for one more taint are withdrawn: {_names(withdrawn)}")
        else:
            note(TAINTS, "faulty and tainted devices are withdrawn", withdrawn)
        offers = _less_the_counters_of(
            [each for each in withdrawn if each.entry.name in stock.faults or each.entry.name in held],
            [each for each in offers if len(each.entry.taints) <= most_taints],
        )
    if CONSUMABLE_CAPACITY not in gates:
        shared = [each for each in offers if each.entry.allow_multiple_allocations]
        note(CONSUMABLE_CAPACITY, "shared devices go to one claim at a time", shared)
        offers = [_exclusive(each) if each.entry.allow_multiple_allocations else each for each in offers]
    if BINDING_CONDITIONS not in gates:
        conditional = [each for each in offers if each.entry.binding_conditions]
        note(BINDING_CONDITIONS, "pods are bound without waiting for the conditions of", conditional)
        offers = [_unconditional(each) if each.entry.binding_conditions else each for each in offers]
    return offers, notes


def _seems_free_but_is_not(offer: ValidDevice, stock: DesiredDevices) -> bool:
    name, device = offer.entry.name, offer.device
    is_counted = offer.entry.consumes_counters and not (device.hardware and device.counters)
    return name in stock.taken or (name in stock.overlapped and not is_counted)


def _names(offers: Sequence[ValidDevice]) -> str:
    more = f" and {len(offers) - _NAMES_SHOWN} more" if len(offers) > _NAMES_SHOWN else ""
    return ", ".join(each.entry.name for each in offers[:_NAMES_SHOWN]) + more


def _with_fault(offer: ValidDevice, faults: Mapping[str, Taint]) -> ValidDevice:
    if not (taint := faults.get(offer.entry.name)):
        return offer
    others = (each for each in offer.entry.taints if (each.key, each.effect) != (taint.key, taint.effect))
    return replace(offer, entry=replace(offer.entry, taints=(*others, taint)))


def _uses(offer: ValidDevice) -> _Amounts:
    uses = offer.entry.consumes_counters
    return {(use.counter_set, name): each.value for use in uses for name, each in use.counters.items()}


def _without_overlap(
    offers: Sequence[ValidDevice], held: Collection[str]
) -> tuple[list[ValidDevice], list[ValidDevice]]:
    """Devices that can all be in use at once, now without counters, and the rest. Held ones, then earlier ones win."""
    sets = (each for offer in offers for each in offer.counter_sets)
    left = {(each.name, name): counter.value for each in sets for name, counter in each.counters.items()}
    losers = set()
    for offer in sorted(offers, key=lambda each: each.entry.name not in held):
        remainder = {key: left[key] - amount for key, amount in _uses(offer).items()}
        if any(each < _NOTHING for each in remainder.values()):
            losers.add(offer.entry.name)
        else:
            left |= remainder
    winners = (each for each in offers if each.entry.name not in losers)
    return (
        [ValidDevice(each.device, replace(each.entry, consumes_counters=()), ()) for each in winners],
        [each for each in offers if each.entry.name in losers],
    )


def _less_the_counters_of(withdrawn: Sequence[ValidDevice], offers: Sequence[ValidDevice]) -> list[ValidDevice]:
    """The scheduler counts only the devices that it sees, so it would take what these draw to be free."""
    drawn: _Amounts = {}
    for offer in withdrawn:
        drawn |= {key: drawn.get(key, _NOTHING) + amount for key, amount in _uses(offer).items()}

    def reduced(whole: CounterSet) -> CounterSet:
        left = {name: each.value - drawn.get((whole.name, name), _NOTHING) for name, each in whole.counters.items()}
        return CounterSet(whole.name, {name: Counter(max(each, _NOTHING)) for name, each in left.items()})

    return [replace(each, counter_sets=tuple(map(reduced, each.counter_sets))) for each in offers]


def _exclusive(offer: ValidDevice) -> ValidDevice:
    capacity = {name: Capacity(each.value) for name, each in offer.entry.capacity.items()}
    return replace(offer, entry=replace(offer.entry, allow_multiple_allocations=False, capacity=capacity))


def _unconditional(offer: ValidDevice) -> ValidDevice:
    entry = replace(offer.entry, binds_to_node=False, binding_conditions=(), binding_failure_conditions=())
    return replace(offer, entry=entry)
