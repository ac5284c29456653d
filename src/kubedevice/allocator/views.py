"""The devices that one node can see, numbered in search order."""

from collections.abc import Hashable, Iterable
from functools import cached_property
from typing import Any

from kubedevice import cel
from kubedevice.allocator.capacity import spelling
from kubedevice.allocator.pools import IndexedSlice, Pool
from kubedevice.allocator.problem import Draws
from kubedevice.model.core import Node
from kubedevice.model.selectors import selects
from kubedevice.model.slices import Attribute, SliceDevice, SliceSpec


def _serves(where: SliceSpec | SliceDevice, node: Node) -> bool:
    if where.node_selector:
        return selects(where.node_selector, node)
    return where.all_nodes or where.node_name == node.name


def reachable_from(node: Node, indexed: IndexedSlice) -> int | None:
    """The slice's devices that the node can use, or None if it does not see the slice at all."""
    if indexed.spec.per_device_node_selection:
        return sum(1 << i for i, device in enumerate(indexed.spec.devices) if _serves(device, node)) or None
    return indexed.everything if _serves(indexed.spec, node) else None


class NodeView:
    """The devices that one node can see, numbered in search order.

    It is fixed for as long as the slices are. What is held lives in the pools.
    """

    def __init__(self, node: Node, slices: Iterable[IndexedSlice]) -> None:
        self.node = node
        self.slices: list[tuple[IndexedSlice, int]] = []
        """With the number of each one's first device."""
        self.size = self.reachable = self.shareable = self.in_flawed_pool = 0
        for indexed in slices:
            if (reachable := reachable_from(node, indexed)) is not None:
                self.slices.append((indexed, self.size))
                self.reachable |= reachable << self.size
                self.shareable |= indexed.shareable << self.size
                self.in_flawed_pool |= indexed.everything << self.size if indexed.pool.flaw else 0
                self.size += len(indexed.spec.devices)
        self.pools = list(dict.fromkeys(indexed.pool for indexed, _ in self.slices))
        self.counter_pools = [pool for pool in self.pools if pool.counters_left]
        self._columns: dict[cel.Read, list[Any]] = {}
        self._values: dict[str, tuple[tuple[int, ...], int]] = {}

    def place(self, number: int) -> tuple[IndexedSlice, int]:
        """A device's slice and its position there."""
        return next((indexed, number - first) for indexed, first in reversed(self.slices) if first <= number)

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
        return sum([indexed.held_whole << first for indexed, first in self.slices])

    def in_use(self) -> int:
        return sum([indexed.in_use << first for indexed, first in self.slices])

    @cached_property
    def draws(self) -> tuple[Draws, ...]:
        """By device, its counters as indexes into those of `counter_pools` laid end to end."""
        starts, total = {}, 0
        for pool in self.counter_pools:
            starts[pool], total = total, total + len(pool.counters_left)
        if not total:
            return ()
        draws: list[Draws] = []
        for indexed, _ in self.slices:
            own = indexed.draws or ((),) * len(indexed.spec.devices)
            start = starts.get(indexed.pool)
            draws += [tuple((start + counter, amount) for counter, amount in each) for each in own] if start else own
        return tuple(draws)

    def values(self, attribute: str) -> tuple[tuple[int, ...], int]:
        """By device, a bitmask of its values; and the devices that have any.

        Values are numbered as they first appear, so nodes that differ only in the values look alike.
        """
        if attribute not in self._values:
            bits: dict[Hashable, int] = {}
            values, present = [], 0
            for indexed, first in self.slices:
                for number, device in enumerate(indexed.spec.devices, first):
                    mask = 0
                    if (key := spelling(device.attributes, indexed.spec.driver, attribute)) is not None:
                        present |= 1 << number
                        for value in _typed_values(device.attributes[key]):
                            mask |= bits.setdefault(value, 1 << len(bits))
                    values.append(mask)
            self._values[attribute] = tuple(values), present
        return self._values[attribute]


def _typed_values(attribute: Attribute) -> Iterable[Attribute]:
    """Constraints compare type and value, and versions by their text."""
    if attribute.ints or attribute.bools or attribute.strings or attribute.versions:
        return (
            *(Attribute(int_value=each) for each in attribute.ints or ()),
            *(Attribute(bool_value=each) for each in attribute.bools or ()),
            *(Attribute(string=each) for each in attribute.strings or ()),
            *(Attribute(version=each) for each in attribute.versions or ()),
        )
    return (attribute,)
