"""Groups slices into pools, and keeps track of what is held in each."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from kubedevice.allocator.capacity import spelling
from kubedevice.allocator.problem import Draws
from kubedevice.model.claims import DeviceResult
from kubedevice.model.core import Taint
from kubedevice.model.quantity import Quantity
from kubedevice.model.slices import ResourceSlice, SliceDevice, SliceSpec

CounterName = tuple[str, str]
"""A counter set and a counter in it."""


@dataclass(eq=False, slots=True)
class IndexedSlice:
    """A ResourceSlice of its pool's current generation, with bitmasks that number its devices by their position."""

    pool: "Pool"
    name: str
    spec: SliceSpec
    everything: int
    shareable: int
    taints: dict[int, tuple[Taint, ...]]
    """Of the tainted devices only."""
    draws: tuple[Draws, ...] = ()
    """By device, indexes into the pool's counters and amounts. Empty if no device consumes any."""
    own_counters: range = range(0)
    """The indexes of the pool's counters that this slice defines."""
    held_whole: int = 0
    in_use: int = 0
    """Held whole or in part."""


@dataclass(slots=True)
class Use:
    """What allocated claims hold of one device."""

    whole: int = 0
    shares: int = 0
    consumed: dict[str, int] = field(default_factory=dict)
    holders: list[Hashable] = field(default_factory=list)


class Pool:
    """The slices of one driver's pool, with its counters and what is held of its devices."""

    def __init__(self, slices: list[ResourceSlice]) -> None:
        generation = max(each.spec.pool.generation for each in slices)
        current = sorted((each for each in slices if each.spec.pool.generation == generation), key=lambda s: s.name)
        self.driver, self.name = current[0].spec.driver, current[0].spec.pool.name
        self.stale_slices = [each.name for each in slices if each.spec.pool.generation != generation]
        self.expected_slices = current[0].spec.pool.resource_slice_count
        self.slices = sorted((self._indexed(each) for each in current), key=_binds_late)
        self.binds_late = _binds_late(self.slices[-1])
        self.flaw = ""
        """Why the pool is invalid, if it is."""
        self.counter_names: list[CounterName] = []
        self.counter_sizes: list[Quantity] = []
        self.counters_left: list[int] = []
        self.uses: dict[str, Use] = {}
        self._places: dict[str, tuple[IndexedSlice, int]] = {}
        for indexed in self.slices:
            for position, device in enumerate(indexed.spec.devices):
                if device.name in self._places:
                    self.flaw = f"duplicate device name {device.name}"
                self._places[device.name] = indexed, position
        self._link_counters()

    def __str__(self) -> str:
        return f"{self.driver}/{self.name}"

    @property
    def complete(self) -> bool:
        return len(self.slices) == self.expected_slices

    def _indexed(self, source: ResourceSlice) -> IndexedSlice:
        devices = source.spec.devices
        shareable = sum(1 << i for i, device in enumerate(devices) if device.allow_multiple_allocations)
        taints = {i: device.taints for i, device in enumerate(devices) if device.taints}
        return IndexedSlice(self, source.name, source.spec, (1 << len(devices)) - 1, shareable, taints)

    def _link_counters(self) -> None:
        """A device draws on the counter set in its own slice (1.34), or else on the pool's (1.35)."""
        sets: dict[str, dict[IndexedSlice, dict[str, int]]] = defaultdict(dict)
        for indexed in self.slices:
            start = len(self.counters_left)
            for counter_set in indexed.spec.shared_counters:
                indexes = sets[counter_set.name][indexed] = {}
                for name, counter in counter_set.counters.items():
                    indexes[name] = len(self.counters_left)
                    self.counter_names.append((counter_set.name, name))
                    self.counter_sizes.append(counter.value)
                    self.counters_left.append(counter.value.nanos)
            indexed.own_counters = range(start, len(self.counters_left))
        for indexed in self.slices:
            if any(device.consumes_counters for device in indexed.spec.devices):
                indexed.draws = tuple(self._draws(indexed, device, sets) for device in indexed.spec.devices)

    def _draws(
        self, indexed: IndexedSlice, device: SliceDevice, sets: dict[str, dict[IndexedSlice, dict[str, int]]]
    ) -> Draws:
        draws: list[tuple[int, int]] = []
        for use in device.consumes_counters:
            homes = sets[use.counter_set]
            indexes = homes.get(indexed) or (next(iter(homes.values())) if len(homes) == 1 else {})
            if use.counters.keys() <= indexes.keys():
                draws += [(indexes[name], counter.value.nanos) for name, counter in use.counters.items()]
            else:
                fault = "defined twice" if len(homes) > 1 else "short of a counter it uses" if homes else "not defined"
                self.flaw = f"device {device.name} consumes from the counter set {use.counter_set}, which is {fault}"
        return tuple(draws)

    def account(self, holder: Hashable, result: DeviceResult, sign: int) -> None:
        """Adds (1) or removes (-1) a stored result. One for a device that is no longer published holds nothing."""
        if result.admin_access or result.device not in self._places:
            return
        indexed, position = self._places[result.device]
        device, bit = indexed.spec.devices[position], 1 << position
        use = self.uses.setdefault(result.device, Use())
        (use.holders.append if sign > 0 else use.holders.remove)(holder)
        if result.share_id and device.allow_multiple_allocations:
            use.shares += sign
            for name, amount in result.consumed_capacity.items():
                key = spelling(device.capacity, self.driver, name) or name
                use.consumed[key] = use.consumed.get(key, 0) + sign * amount.nanos
        else:
            use.whole += sign
        indexed.held_whole = indexed.held_whole | bit if use.whole else indexed.held_whole & ~bit
        if bool(use.whole or use.shares) != bool(indexed.in_use & bit):
            indexed.in_use ^= bit
            for counter, drawn in indexed.draws[position] if indexed.draws else ():
                self.counters_left[counter] -= sign * drawn


def _binds_late(indexed: IndexedSlice) -> bool:
    """Devices with binding conditions make a pod wait, so their slices and pools are tried last."""
    return any(device.binding_conditions for device in indexed.spec.devices)


def group_into_pools(slices: Iterable[ResourceSlice]) -> list[Pool]:
    """In search order."""
    groups = defaultdict(list)
    for each in slices:
        groups[each.spec.driver, each.spec.pool.name].append(each)
    return sorted(map(Pool, groups.values()), key=lambda pool: (pool.binds_late, pool.driver, pool.name))
