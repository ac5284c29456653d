"""Names the counters and shared capacities behind a problem's supply."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from kubedevice.allocator.capacity import spelling
from kubedevice.allocator.explain.funnel import Survey
from kubedevice.allocator.problem import members
from kubedevice.allocator.views import NodeView
from kubedevice.model.phrases import some
from kubedevice.model.quantity import Quantity
from kubedevice.model.slices import Capacity, RequestPolicy


class SupplyEntry(NamedTuple):
    """A counter, or a capacity of a shareable device, with its size and what is left of it."""

    is_counter: bool
    name: str
    owner: str
    """A counter set or a device."""
    size: Quantity
    left: int

    def amount(self, nanos: int) -> Quantity:
        return Quantity(nanos, self.size.notation)

    def __str__(self) -> str:
        return f"{self.owner} has {self.amount(self.left)} of {self.size} left"


def supply_entries(survey: Survey) -> list[SupplyEntry]:
    """In the order of the problem's supply."""
    supply = iter(survey.problem.supply)
    found = [
        SupplyEntry(True, name, counter_set, size, next(supply))
        for pool in survey.view.counter_pools
        for (counter_set, name), size in zip(pool.counters.names, pool.counters.sizes, strict=True)
    ]
    for number, name in survey.translation.capacities:
        device = survey.view.device(number)[1]
        found.append(SupplyEntry(False, name, device.name, device.capacity[name].value, next(supply)))
    return found


def describe_supply(survey: Survey, draws: Iterable[tuple[int, int]]) -> str:
    """By name: the least that one device takes, and where most is left."""
    known = supply_entries(survey)
    by_name: dict[tuple[bool, str], dict[int, int]] = {}
    for index, amount in draws:
        takes = by_name.setdefault(known[index][:2], {})
        takes[index] = min(amount, takes.get(index, amount))
    if len(by_name) > 2:
        owners = list(dict.fromkeys(known[index].owner for takes in by_name.values() for index in takes))
        noun = "counters" if next(iter(by_name))[0] else "capacities"
        return f"the {noun} {some([name for _, name in by_name])} in {some(owners, 4)}"
    parts = []
    for (is_counter, name), takes in by_name.items():
        fullest = sorted((known[index] for index in takes), key=lambda entry: -entry.left)
        least = fullest[0].amount(min(takes.values()))
        noun, taker = ("counter", "device") if is_counter else ("capacity", "share")
        parts.append(f"{noun} {name} (a {taker} takes {least}; {some([str(each) for each in fullest], 2)})")
    return " and ".join(parts)


def largest_share(capacity: Capacity, is_shareable: bool) -> Quantity:
    policy = capacity.request_policy if is_shareable else None
    if policy and policy.valid_values:
        return min(capacity.value, max(policy.valid_values))
    if policy and policy.valid_range and policy.valid_range.max is not None:
        return min(capacity.value, policy.valid_range.max)
    return capacity.value


def counter_offers(view: NodeView, devices: int, name: str) -> Iterator[Quantity]:
    """The most that a request can ask for under a name, of each counter that takes its value from that name."""
    for indexed, position in map(view.place, members(devices)):
        counters = indexed.pool.counters
        for index, own in indexed.counters.by_request[position] if indexed.counters.by_request else ():
            if spelling({own: None}, indexed.spec.driver, name):
                yield largest_share(Capacity(counters.sizes[index], counters.policies[index]), is_shareable=True)


def offers_of(view: NodeView, devices: int, name: str) -> Iterator[Quantity]:
    """The most of a capacity that each device could still give to one request."""
    for pool, device in map(view.device, members(devices)):
        if key := spelling(device.capacity, pool.driver, name):
            capacity, use = device.capacity[key], pool.uses.get(device.name)
            left = capacity.value - Quantity(use.consumed.get(key, 0) if use else 0)
            most = min(left, largest_share(capacity, device.allow_multiple_allocations))
            policy = capacity.request_policy or RequestPolicy()
            if policy.valid_values:
                most = max((each for each in policy.valid_values if each <= most), default=most)
            elif (valid := policy.valid_range) and valid.min and valid.step and valid.min < most:
                most -= Quantity((most - valid.min).nanos % valid.step.nanos)
            if most.nanos > 0:
                yield most
