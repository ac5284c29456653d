"""Shared counters by which the scheduler sees that several devices stand for one piece of hardware."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from kubedevice.driver.layout import fits_one_slice, inseparable
from kubedevice.driver.occupancy import contested_hardware
from kubedevice.driver.offers import Offer
from kubedevice.model.quantity import Quantity
from kubedevice.model.slices import Counter, CounterConsumption, CounterSet


def with_hardware_counters(offers: Sequence[Offer]) -> list[Offer]:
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
    counted: dict[str, Offer] = {}
    for group in inseparable(linked):
        # One set for the group, since from 1.35 a device may use only two.
        counters = {name: total for each in group for own in each.counter_sets for name, total in own.counters.items()}
        drawing = [_drawing_on(CounterSet(min(counters), counters), each) for each in group]
        if fits_one_slice(drawing) and not any(each.device.counters for each in group):
            counted |= {each.entry.name: each for each in drawing}
    return [counted.get(each.entry.name, each) for each in offers]


def _drawing_on(merged: CounterSet, offer: Offer) -> Offer:
    one = Counter(Quantity.parse(1))
    drawn = {own.name: one if offer.device.shares_hardware else merged.counters[own.name] for own in offer.counter_sets}
    entry = replace(offer.entry, consumes_counters=(CounterConsumption(merged.name, drawn),))
    return Offer(offer.device, entry, (merged,))


def _label(hardware: str) -> str:
    stem = re.sub(r"[^a-z0-9]+", "-", hardware.lower())[-54:].strip("-") or "hardware"
    return f"{stem}-{hashlib.sha256(hardware.encode(errors='replace')).hexdigest()[:8]}"
