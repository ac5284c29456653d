"""Groups slices into pools, and keeps track of what is held in each."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from kubedevice.allocator import barriers
from kubedevice.allocator.barriers import INCOMPLETE_POOL, INVALID_POOL, Barrier
from kubedevice.allocator.capacity import spelling
from kubedevice.allocator.counters import PoolCounters, SliceCounters
from kubedevice.allocator.variants import reads_binding_fields, shows_counters_to_all_nodes
from kubedevice.model.claims import DeviceResult
from kubedevice.model.configuration import UNNAMED, Configuration
from kubedevice.model.core import Taint
from kubedevice.model.phrases import counted
from kubedevice.model.releases import CONSUMABLE_CAPACITY, LIST_ATTRIBUTES, PARTITIONS, TAINTS
from kubedevice.model.slices import ResourceSlice, SliceSpec

_NO_COUNTERS = SliceCounters()


@dataclass(eq=False, slots=True)
class IndexedSlice:
    """A ResourceSlice of its pool's current generation, with bitmasks that number its devices by their position."""

    pool: "Pool"
    name: str
    spec: SliceSpec
    everything: int
    shareable: int = 0
    taints: dict[int, tuple[Taint, ...]] = field(default_factory=dict)
    """Of the tainted devices only."""
    counters: SliceCounters = _NO_COUNTERS
    is_seen: bool = True
    """False if the scheduler ignores the slice, for a gate that is off."""
    barriers: Sequence[Barrier] = ()
    binds_late: bool = False
    """Devices with binding conditions make a pod wait, so they are tried last."""
    gated_lists: int = 0
    """Devices that have list attributes while the gate for those is off."""
    unreadable: int = 0
    """Devices on which every selector fails."""
    held_whole: int = 0
    in_use: int = 0
    """Held whole or in part."""


@dataclass(slots=True)
class Use:
    """What allocated claims hold of one device."""

    whole: int
    shares: int
    consumed: dict[str, int]
    holders: list[Hashable]


class Pool:
    """The slices of one driver's pool, with its counters and what is held of its devices."""

    def __init__(self, slices: list[ResourceSlice], configuration: Configuration) -> None:
        self.configuration = configuration
        generation = max(each.spec.pool.generation for each in slices)
        current = sorted((each for each in slices if each.spec.pool.generation == generation), key=lambda s: s.name)
        self.driver, self.name = current[0].spec.driver, current[0].spec.pool.name
        self.stale_slices = [each.name for each in slices if each.spec.pool.generation != generation]
        self.expected_slices = current[0].spec.pool.resource_slice_count
        self._uncounted: list[str] = []
        self.slices = [self._indexed(each) for each in current]
        if not configuration.release.orders_slices_by_name_alone:
            self.slices.sort(key=lambda indexed: indexed.binds_late)
        with_counters = self.slices if configuration.enables(PARTITIONS) else []
        self.counters = PoolCounters([indexed.spec for indexed in with_counters], configuration)
        for indexed, counters in zip(with_counters, self.counters.of_slices, strict=True):
            indexed.counters = counters
        shown = with_counters if shows_counters_to_all_nodes(configuration) else []
        self.seen_everywhere = [indexed for indexed in shown if indexed.spec.shared_counters and indexed.is_seen]
        """The slices of counters that even a node without the pool's devices sees."""
        self.uses: dict[str, Use] = {}
        self._places: dict[str, tuple[tuple[IndexedSlice, int], ...]] = {}
        for indexed in self.slices:
            for position, device in enumerate(indexed.spec.devices):
                self._places[device.name] = (*self._places.get(device.name, ()), (indexed, position))
        repeats = len(self._places) < sum([len(indexed.spec.devices) for indexed in self.slices])
        self.flaw = self.counters.flaw or (_duplicate(self.slices) if repeats else "")
        """Why the pool is invalid, if it is. A node that sees only some of its slices may not notice."""

    def __str__(self) -> str:
        return f"{self.driver}/{self.name}"

    @property
    def complete(self) -> bool:
        return len(self.slices) - len(self._uncounted) == self.expected_slices

    def trouble(self, own: Sequence[IndexedSlice] = ()) -> tuple[str, str] | None:
        """The reason code and the cause, if the pool is incomplete or invalid to a node that has these slices."""
        if not (seen := list(dict.fromkeys([*own, *self.seen_everywhere]))):
            return None
        flaw = self.flaw and (self.counters.flaw or _duplicate(seen))
        is_whole_elsewhere = self.complete and self.configuration.release.counts_slices_of_other_nodes
        is_incomplete = not is_whole_elsewhere and len(seen) != self.expected_slices
        if not flaw and self.counters.left and len(seen) == self.expected_slices < len(self.slices):
            # The scheduler stops looking once it has as many slices as announced, so it may miss their counters.
            flaw = PoolCounters([indexed.spec for indexed in seen], self.configuration).flaw
        # What is missing may be the very counters that the devices need.
        if is_incomplete and (not flaw or self.configuration.release.passes_over_troubled_pools):
            has = f"the node reaches only {len(seen)}" if self.complete else f"has {len(self.slices)}"
            has = f"it announces {counted(self.expected_slices, 'slice')}, and {has}"
            return INCOMPLETE_POOL, f"pool {self} is incomplete: {next(iter(self._uncounted), has)}"
        return (INVALID_POOL, f"pool {self} is invalid: {flaw}") if flaw else None

    def _indexed(self, source: ResourceSlice) -> IndexedSlice:
        spec, devices, configuration = source.spec, source.spec.devices, self.configuration
        indexed = IndexedSlice(self, source.name, spec, (1 << len(devices)) - 1)
        if configuration.enables(CONSUMABLE_CAPACITY):
            indexed.shareable = sum([1 << i for i, device in enumerate(devices) if device.allow_multiple_allocations])
        if configuration.enables(TAINTS):
            indexed.taints = {i: device.taints for i, device in enumerate(devices) if device.taints}
        if reads_binding_fields(configuration):
            indexed.binds_late = any(device.binding_conditions for device in devices)
        if configuration.release.has(LIST_ATTRIBUTES) and not configuration.enables(LIST_ATTRIBUTES):
            lists = (any(each.members for each in device.attributes.values()) for device in devices)
            indexed.gated_lists = sum([has << position for position, has in enumerate(lists)])
            indexed.unreadable = indexed.gated_lists if configuration.release.cannot_read_gated_lists else 0
        uncounted = barriers.uncounted(spec, configuration)
        if why := uncounted or barriers.unseen(spec, configuration):
            cause = f"slice {source.name} {why}"
            indexed.is_seen, indexed.barriers = False, [Barrier(barriers.FEATURE_GATE, cause, indexed.everything)]
            self._uncounted += [cause] if uncounted else []
        else:
            indexed.barriers = [each for each in barriers.barriers_of(source, configuration) if each.devices]
        return indexed

    def account(self, holder: Hashable, result: DeviceResult, sign: int) -> None:
        """Adds (1) or removes (-1) a stored result. One for a device that is no longer published holds no device."""
        if result.admin_access:
            return
        if result.consumed_counters:
            self.counters.account_result(result, sign)
        if not (places := self._places.get(result.device)):
            return
        if not (use := self.uses.get(result.device)):
            use = self.uses[result.device] = Use(0, 0, {}, [])
        if sign > 0:
            use.holders.append(holder)
        else:
            use.holders.remove(holder)
        if result.share_id and all(indexed.shareable >> position & 1 for indexed, position in places):
            use.shares += sign
            capacity = places[0][0].spec.devices[places[0][1]].capacity
            for name, amount in result.consumed_capacity.items():
                key = spelling(capacity, self.driver, name) or name
                use.consumed[key] = use.consumed.get(key, 0) + sign * amount.nanos
        else:
            use.whole += sign
        for indexed, position in places:
            bit = 1 << position
            indexed.held_whole = indexed.held_whole | bit if use.whole else indexed.held_whole & ~bit
            if bool(use.whole or use.shares) != bool(indexed.in_use & bit):
                indexed.in_use ^= bit
                if indexed.counters.draws:
                    self.counters.account_device(indexed.counters, position, sign)


def _duplicate(slices: Iterable[IndexedSlice]) -> str:
    names = Counter(device.name for indexed in slices for device in indexed.spec.devices)
    return next((f"duplicate device name {name}" for name, count in names.items() if count > 1), "")


def group_into_pools(slices: Iterable[ResourceSlice], configuration: Configuration = UNNAMED) -> list[Pool]:
    """By driver and name."""
    groups = defaultdict(list)
    for each in slices:
        groups[each.spec.driver, each.spec.pool.name].append(each)
    return [Pool(groups[key], configuration) for key in sorted(groups)]
