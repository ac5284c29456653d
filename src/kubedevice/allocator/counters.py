"""The counter sets of a pool: what each device takes of them, and what the devices in use leave."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from operator import attrgetter
from typing import NamedTuple

from kubedevice.allocator.capacity import CapacityError, share
from kubedevice.allocator.problem import Draws, Groups, members
from kubedevice.model.claims import DeviceResult
from kubedevice.model.configuration import Configuration
from kubedevice.model.quantity import Quantity
from kubedevice.model.slices import CounterConsumption, RequestPolicy, SliceDevice, SliceSpec

CounterName = tuple[str, str]
"""A counter set and a counter in it."""


class SliceCounters(NamedTuple):
    """How the devices of one slice draw on their pool's counters. A table by device is empty if none has an entry."""

    own: range = range(0)
    """The indexes of the counters that the slice defines."""
    draws: tuple[Draws, ...] = ()
    """By device, the indexes of its counters with their fixed amounts."""
    by_request: tuple[tuple[tuple[int, str], ...], ...] = ()
    """By device, the indexes of its other counters, each with the capacity request that gives the amount."""
    groups: tuple[Groups, ...] = ()
    """By device, its compatibility groups on each counter set where any device has some."""
    off_policy: int = 0
    """Devices with a fixed amount that the counter's policy refuses."""
    oversized: int = 0
    """Devices with a fixed amount that is more than the whole counter."""


class GroupedSet:
    """A counter set on which some devices have compatibility groups. Having none is a group too, the first."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._bits = {"": 1}
        self.in_use: Counter[int] = Counter()
        """How many of the devices in use have each combination of groups."""

    def mask(self, names: Sequence[str]) -> int:
        return sum({self._bits.setdefault(name, 1 << len(self._bits)) for name in names or ("",)})

    def names(self, mask: int) -> list[str]:
        """The empty name stands for having none."""
        known = list(self._bits)
        return [known[each] for each in members(mask)]

    def open_groups(self) -> int:
        """Those that all devices in use have."""
        common = (1 << len(self._bits)) - 1
        for mask in +self.in_use:
            common &= mask
        return common


_Home = tuple[int, str]
"""A slice's position in the pool, and a counter set that it defines."""


_consumption = attrgetter("consumes_counters")


class PoolCounters:
    """The counters of one pool, numbered in the order of its slices."""

    def __init__(self, specs: Sequence[SliceSpec], configuration: Configuration) -> None:
        self._configuration = configuration
        self.flaw = ""
        """Why they make the pool invalid, if they do."""
        self.names: list[CounterName] = []
        self.sizes: list[Quantity] = []
        self.policies: list[RequestPolicy | None] = []
        self.left: list[int] = []
        self.grouped_sets: list[GroupedSet] = []
        self._homes: dict[str, dict[int, dict[str, int]]] = defaultdict(dict)
        self._grouped: dict[_Home, int] = {}
        self.of_slices = [SliceCounters()] * len(specs)
        if any(spec.shared_counters or any(map(_consumption, spec.devices)) for spec in specs):
            self._read(specs)

    def _read(self, specs: Sequence[SliceSpec]) -> None:
        defined = [self._define(position, spec) for position, spec in enumerate(specs)]
        for position, spec in enumerate(specs):
            for use in (use for device in spec.devices for use in device.consumes_counters if use.compatibility_groups):
                if (home := self._home(position, use)) not in self._grouped:
                    self._grouped[home] = len(self.grouped_sets)
                    self.grouped_sets.append(GroupedSet(use.counter_set))
        self.of_slices = [self._link(position, spec, defined[position]) for position, spec in enumerate(specs)]

    def _define(self, position: int, spec: SliceSpec) -> range:
        start, release = len(self.left), self._configuration.release
        for counter_set in spec.shared_counters:
            if self._homes[counter_set.name] and self._configuration.is_named and release.has_counters_apart:
                self.flaw = f"duplicate counter set name {counter_set.name}"
            indexes = self._homes[counter_set.name][position] = {}
            for name, counter in counter_set.counters.items():
                indexes[name] = len(self.left)
                self.names.append((counter_set.name, name))
                self.sizes.append(counter.value)
                self.policies.append(counter.consumption_policy)
                self.left.append(counter.value.nanos)
                if counter.value.nanos < 0 and release.refuses_negative_counters:
                    self.flaw = f"counter {name} in counter set {counter_set.name} has a negative value"
        return range(start, len(self.left))

    def _home(self, position: int, use: CounterConsumption) -> _Home:
        """A device draws on the counter set in its own slice (1.34), or else on the pool's (1.35)."""
        homes = self._homes[use.counter_set]
        return next(iter(homes)) if len(homes) == 1 else position, use.counter_set

    def _link(self, position: int, spec: SliceSpec, own: range) -> SliceCounters:
        if not any(device.consumes_counters for device in spec.devices):
            return SliceCounters(own)
        draws, by_request, groups = [], [], []
        off_policy = oversized = 0
        for number, device in enumerate(spec.devices):
            fixed, named = self._requirements(position, device)
            amounts = {
                index: self._rounded(index, each) if self.policies[index] else each for index, each in fixed.items()
            }
            off_policy |= any(each is None for each in amounts.values()) << number
            draws.append(tuple([(i, (fixed[i] if each is None else each).nanos) for i, each in amounts.items()]))
            oversized |= any(each.nanos > self.sizes[index].nanos for index, each in fixed.items()) << number
            by_request.append(named)
            groups.append(self._groups(position, device) if self._grouped else ())
        tables = tuple(draws), tuple(by_request) if any(by_request) else (), tuple(groups) if any(groups) else ()
        return SliceCounters(own, *tables, off_policy, oversized)

    def _requirements(
        self, position: int, device: SliceDevice
    ) -> tuple[dict[int, Quantity], tuple[tuple[int, str], ...]]:
        fixed, named = {}, []
        for use in device.consumes_counters:
            homes = self._homes[use.counter_set]
            indexes = homes.get(self._home(position, use)[0], {})
            if not use.counters.keys() <= indexes.keys():
                fault = "defined twice" if len(homes) > 1 else "short of a counter it uses" if homes else "not defined"
                self.flaw = f"device {device.name} consumes from the counter set {use.counter_set}, which is {fault}"
                continue
            for name, each in use.counters.items():
                if each.value_from:
                    named.append((indexes[name], each.value_from.capacity_name))
                elif each.value is not None:
                    fixed[indexes[name]] = each.value
                    if each.value.nanos < 0 and self._configuration.release.refuses_negative_counters:
                        self.flaw = f"device {device.name} consumes a negative amount of the counter {name}"
        return fixed, tuple(named)

    def _rounded(self, index: int, amount: Quantity) -> Quantity | None:
        with suppress(CapacityError):
            return self.share(index, amount)
        return None

    def _groups(self, position: int, device: SliceDevice) -> Groups:
        numbers = ((self._grouped.get(self._home(position, use)), use) for use in device.consumes_counters)
        return tuple((n, self.grouped_sets[n].mask(use.compatibility_groups)) for n, use in numbers if n is not None)

    def share(self, index: int, amount: Quantity | None) -> Quantity | None:
        """What is taken of a counter for that amount, or None if its policy refuses it. Raises CapacityError."""
        return share(self.sizes[index], self.policies[index], amount, self._configuration)

    def account_device(self, own: SliceCounters, position: int, sign: int) -> None:
        """A device comes into use (1) or goes out of it (-1)."""
        for counter, drawn in own.draws[position] if own.draws else ():
            self.left[counter] -= sign * drawn
        for number, mask in own.groups[position] if own.groups else ():
            self.grouped_sets[number].in_use[mask] += sign

    def account_result(self, result: DeviceResult, sign: int) -> None:
        """What depends on the request is recorded in the result, and counts even if its device is gone."""
        for consumed in result.consumed_counters:
            for indexes in self._homes.get(consumed.counter_set, {}).values():
                for name in indexes.keys() & consumed.counters.keys():
                    self.left[indexes[name]] -= sign * consumed.counters[name].nanos
