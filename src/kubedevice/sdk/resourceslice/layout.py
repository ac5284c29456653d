"""Dividing a pool's devices among slices, within the limits of the server's release."""

from collections.abc import Sequence

from msgspec import Struct

from kubedevice.model.releases import DEFAULT_RELEASE, Release
from kubedevice.model.slices import MAX_DEVICES_PER_SLICE, CounterSet, SliceDevice
from kubedevice.sdk.resourceslice.devices import Offer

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


def lay_out(offers: Sequence[Offer], release: Release = DEFAULT_RELEASE) -> tuple[list[Content], list[str]]:
    """The slices, and a message for each group of devices that fits none.

    There is always one: an empty slice says that the driver runs and has found nothing.
    """
    return _counters_apart(offers) if release.has_counters_apart else _counters_within(offers)


def _counters_apart(offers: Sequence[Offer]) -> tuple[list[Content], list[str]]:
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


def _counters_within(offers: Sequence[Offer]) -> tuple[list[Content], list[str]]:
    slices: list[list[Offer]] = [[]]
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


def inseparable(offers: Sequence[Offer]) -> list[list[Offer]]:
    """Devices linked by counter sets, directly or not, must be in one slice with those sets."""
    parents: dict[str, str] = {}

    def root(name: str) -> str:
        while parents.setdefault(name, name) != name:
            name = parents[name]
        return name

    for offer in offers:
        for other in offer.counter_sets[1:]:
            parents[root(other.name)] = root(offer.counter_sets[0].name)
    groups: dict[str | int, list[Offer]] = {}
    for index, offer in enumerate(offers):
        groups.setdefault(root(offer.counter_sets[0].name) if offer.counter_sets else index, []).append(offer)
    return list(groups.values())


def fits_one_slice(offers: Sequence[Offer]) -> bool:
    return not _excess(offers)


def _counter_sets(offers: Sequence[Offer]) -> tuple[CounterSet, ...]:
    return tuple({each.name: each for offer in offers for each in offer.counter_sets}.values())


def _excess(offers: Sequence[Offer]) -> str:
    """Why these are too much for one slice, or empty."""
    if len(offers) > MAX_DEVICES_PER_SLICE:
        return f"more than {MAX_DEVICES_PER_SLICE} devices"
    if sum(len(each.counters) for each in _counter_sets(offers)) > MAX_COUNTERS_PER_SLICE:
        return f"more than {MAX_COUNTERS_PER_SLICE} counters"
    if sum(len(use.counters) for each in offers for use in each.entry.consumes_counters) > MAX_COUNTERS_USED_PER_SLICE:
        return f"more than {MAX_COUNTERS_USED_PER_SLICE} uses of counters"
    return ""
