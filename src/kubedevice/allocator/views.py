"""The devices that one node can see, numbered in search order."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

from kubedevice import cel
from kubedevice.allocator.attributes import Columns, Source, attribute_of, columns
from kubedevice.allocator.barriers import INVALID_POOL, Barrier, skipped_operations
from kubedevice.allocator.counters import GroupedSet, SliceCounters
from kubedevice.allocator.pools import IndexedSlice, Pool
from kubedevice.allocator.problem import Draws, Groups
from kubedevice.model.claims import Constraint
from kubedevice.model.configuration import Configuration
from kubedevice.model.core import Node
from kubedevice.model.releases import OPTIONAL_NODE_OPERATIONS
from kubedevice.model.selectors import only_node, selects
from kubedevice.model.slices import SliceDevice, SliceSpec

_SKIPPING = OPTIONAL_NODE_OPERATIONS.name
"""A node declares the feature under the name of its gate."""


def _serves(where: SliceSpec | SliceDevice, node: Node) -> bool:
    if where.node_selector:
        return selects(where.node_selector, node)
    return where.all_nodes or where.node_name == node.name


def reachable_from(node: Node, indexed: IndexedSlice) -> int | None:
    """The slice's devices that the node can use, or None if it does not see the slice at all."""
    if indexed.spec.per_device_node_selection:
        return sum(1 << i for i, device in enumerate(indexed.spec.devices) if _serves(device, node)) or None
    return indexed.everything if _serves(indexed.spec, node) else None


class Trouble(NamedTuple):
    """A pool that is incomplete or invalid, as one node sees it."""

    pool: Pool
    code: str
    cause: str
    first: int = 0
    """The number of its first device, if the node has any."""


class NodeView:
    """The devices that one node can see, numbered in search order.

    It is fixed for as long as the slices are. What is held lives in the pools.
    """

    def __init__(
        self, node: Node, slices: Iterable[IndexedSlice], distant: Iterable[Trouble], configuration: Configuration
    ) -> None:
        """`slices` are in the order of their pools' names. `distant` is the inventory's `distant_troubles`."""
        self.node, self.configuration = node, configuration
        self.only_this_node = only_node(node.name)
        self.slices: list[tuple[IndexedSlice, int]] = []
        """With the number of each one's first device."""
        self.size = self.reachable = self.shareable = 0
        self.troubles: list[Trouble] = []
        self.barriers: list[Barrier] = []
        self.fatal = 0
        """Devices of invalid pools, in the releases where the search fails when it comes to one."""
        visible: dict[Pool, dict[IndexedSlice, int]] = {}
        for indexed in slices:
            if (reachable := reachable_from(node, indexed)) is not None:
                visible.setdefault(indexed.pool, {})[indexed] = reachable
        self.pools = list(visible)
        if len(visible) > 1:
            self.pools.sort(key=lambda pool: any(each.binds_late and each.is_seen for each in visible[pool]))
        for pool in self.pools:
            self._add(pool, visible[pool])
        if found := next((each for each in distant if each.pool not in visible), None):
            self.troubles.append(found._replace(first=self.size))
        self.has_bad_pools = bool(self.troubles) or any(pool.stale_slices for pool in self.pools)
        self.passed_over = self.barred = 0
        """The devices that the search never looks at, and all those that it never picks."""
        for barrier in self.barriers:
            self.barred |= barrier.devices
            self.passed_over |= 0 if barrier.is_late else barrier.devices
        self.counter_pools = [pool for pool in self.pools if pool.counters.left]
        self._columns: dict[cel.Read, list[Any]] = {}
        self._attributes: dict[Hashable, Columns] = {}

    def _add(self, pool: Pool, slices: dict[IndexedSlice, int]) -> None:
        first = self.size
        for indexed, reachable in slices.items():
            self.slices.append((indexed, self.size))
            self.reachable |= reachable << self.size
            self.shareable |= indexed.shareable << self.size
            self.barriers += [each._replace(devices=each.devices << self.size) for each in indexed.barriers]
            if (
                skipped_operations(indexed.spec, self.configuration)
                and _SKIPPING not in self.node.status.declared_features
            ):
                cause = f"devices skip node operations, and the node does not declare the feature {_SKIPPING}"
                self.barriers.append(Barrier("node-feature", cause, indexed.everything << self.size, is_late=True))
            self.size += len(indexed.spec.devices)
        if found := pool.trouble([indexed for indexed in slices if indexed.is_seen]):
            self.troubles.append(trouble := Trouble(pool, *found, first))
            devices = (1 << self.size) - (1 << first)
            is_passed_over = self.configuration.release.passes_over_troubled_pools
            if is_passed_over or trouble.code == INVALID_POOL:
                self.barriers.append(Barrier(trouble.code, trouble.cause, devices))
                self.fatal |= 0 if is_passed_over else devices

    def place(self, number: int) -> tuple[IndexedSlice, int]:
        """A device's slice and its position there."""
        for indexed, first in reversed(self.slices):
            if first <= number:
                return indexed, number - first
        raise IndexError(number)

    def device(self, number: int) -> tuple[Pool, SliceDevice]:
        indexed, position = self.place(number)
        return indexed.pool, indexed.spec.devices[position]

    @cached_property
    def devices(self) -> list[tuple[str, SliceDevice]]:
        """By number, each with its driver."""
        return [(indexed.spec.driver, device) for indexed, _ in self.slices for device in indexed.spec.devices]

    def column(self, read: cel.Read) -> list[Any]:
        """By device, the value that a selector would read."""
        if read not in self._columns:
            self._columns[read] = [cel.value_of(read, *each) for each in self.devices]
        return self._columns[read]

    def held_whole(self) -> int:
        held = 0
        for indexed, first in self.slices:
            held |= indexed.held_whole << first
        return held

    def in_use(self) -> int:
        return sum([indexed.in_use << first for indexed, first in self.slices])

    @cached_property
    def counter_starts(self) -> dict[Pool, int]:
        """Where the counters of each of the `counter_pools` start when they are laid end to end."""
        return _starts({pool: len(pool.counters.left) for pool in self.counter_pools})

    @cached_property
    def draws(self) -> tuple[Draws, ...]:
        """By device, its fixed counters as indexes into those of `counter_pools` laid end to end."""
        return self._by_device(self.counter_starts, lambda own: own.draws) if self.counter_pools else ()

    @cached_property
    def counters(self) -> tuple[Draws, ...]:
        """Like `draws`, with the counters that depend on the request as well, at no amount."""

        def table(own: SliceCounters) -> Sequence[Draws]:
            rows = zip(own.draws, own.by_request, strict=False)
            return [(*fixed, *((index, 0) for index, _ in named)) for fixed, named in rows] or own.draws

        return self._by_device(self.counter_starts, table) if self.counter_pools else ()

    @cached_property
    def grouped_sets(self) -> list[GroupedSet]:
        """The counter sets on which devices have compatibility groups."""
        return [each for pool in self.pools for each in pool.counters.grouped_sets]

    @cached_property
    def groups(self) -> tuple[Groups, ...]:
        """By device, its compatibility groups on each of the `grouped_sets` that it consumes from."""
        starts = _starts({pool: len(pool.counters.grouped_sets) for pool in self.pools})
        return self._by_device(starts, lambda own: own.groups) if self.grouped_sets else ()

    def _by_device(
        self, starts: dict[Pool, int], table: Callable[[SliceCounters], Sequence[Draws]]
    ) -> tuple[Draws, ...]:
        rows: list[Draws] = []
        for indexed, _ in self.slices:
            own = table(indexed.counters) or ((),) * len(indexed.spec.devices)
            start = starts.get(indexed.pool)
            rows += [tuple((start + index, amount) for index, amount in each) for each in own] if start else own
        return tuple(rows)

    def attribute(self, constraint: Constraint, sources: tuple[Source, ...]) -> Columns:
        """The values that a constraint compares, from each of the sources that its requests have for them."""
        key = attribute_of(constraint), sources
        if key not in self._attributes:
            self._attributes[key] = columns(*key, [indexed for indexed, _ in self.slices], self.configuration)
        return self._attributes[key]


def _starts(sizes: dict[Pool, int]) -> dict[Pool, int]:
    return dict(zip(sizes, accumulate(sizes.values(), initial=0), strict=False))
