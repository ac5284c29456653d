"""A node's devices as cards, each a vector of amounts that only its own devices draw on.

A card is a whole device, a shared device, all the partitions that have counters in common, or a device plugin's
resource. Cards serve only to compare placements. What is valid is the allocator's to say.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from kubedevice.allocator import Alternative, IndexedSlice, NodeView, members
from kubedevice.model.codec import content_key
from kubedevice.model.names import is_extended_resource
from kubedevice.scheduling.snapshot import NodeInfo, Snapshot

Left = tuple[int, ...]
"""What is left of each of one card's amounts."""
Draws = tuple[tuple[int, int], ...]
"""Pairs of a position in `Left` and an amount."""


class Pick(NamedTuple):
    """What a request takes of a card when it gets one device."""

    draws: Draws
    entry: Draws = ()
    """What a shared partition takes besides, when it comes into use. The first amount is 1 until then."""

    def after(self, left: Left, times: int = 1) -> Left | None:
        """None if too little is left."""
        rest = list(left)
        for draws, factor in ((self.entry, 1 if self.entry and left[self.entry[0][0]] else 0), (self.draws, times)):
            for position, amount in draws if factor else ():
                rest[position] -= amount * factor
                if rest[position] < 0:
                    return None
        return tuple(rest)


def copies(picks: Sequence[Pick], left: Left) -> int:
    """How many of those picks one card still has room for, taken in order."""
    total = 0
    for pick in picks:
        if entered := pick.after(left, 0) if pick.entry else left:
            times = min([entered[position] // amount for position, amount in pick.draws])
            if times > 0:
                total, left = total + times, pick.after(left, times) or left
    return total


class _Amount(NamedTuple):
    """One thing that a card has."""

    owner: int | str
    """The number of a device, or the name of a device plugin's resource. It is -1 for a counter."""
    name: int | str = ""
    """The index of a counter, or the name of a capacity. It is empty for whether the device is unused."""


class Card(NamedTuple):
    """What one card has, and what that is worth."""

    amounts: tuple[_Amount, ...]
    worth: tuple[float, ...]
    """Of one unit of each amount. All of a card comes to 1, over the number of cards that its driver has."""
    size: Left

    def idle(self, left: Left) -> float:
        return sum([worth * max(0, amount) for worth, amount in zip(self.worth, left, strict=True)])


class Hardware:
    """The cards of all the nodes whose devices differ in nothing but names and attributes."""

    def __init__(self, view: NodeView, resources: Mapping[str, int]) -> None:
        """`resources` are those of device plugins."""
        self.local = sum([_local(indexed) << first for indexed, first in view.slices])
        """The devices of this node alone. What other nodes can use too is not stranded here."""
        self.usable = view.reachable & ~view.barred
        self.cards: list[Card] = []
        self.owners: list[str] = []
        """By card, its driver or its resource."""
        self.card_of: dict[int | str, int] = {}
        """By the number of a device, or by the name of a resource."""
        for devices in _linked(view, self.local & self.usable):
            self._add(view.devices[devices[0]][0], devices, _sizes(view, devices))
        for name, size in resources.items():
            self._add(name, [name], {_Amount(name): size})

    def _add(self, owner: str, devices: Sequence[int | str], sizes: dict[_Amount, int]) -> None:
        """A card is measured by its counters, else by its capacities, else as a whole. Each counts equally."""
        counters = [each for each, size in sizes.items() if each.owner == -1 and size > 0]
        capacities = [each for each, size in sizes.items() if each.name != "" and size > 0]
        measures = counters or capacities or [each for each, size in sizes.items() if size > 0]
        worth = (1 / len(measures) / size if each in measures else 0 for each, size in sizes.items())
        self.card_of |= dict.fromkeys(devices, len(self.cards))
        self.cards.append(Card(tuple(sizes), tuple(worth), tuple(sizes.values())))
        self.owners.append(owner)

    def left(self, node: NodeInfo, view: NodeView) -> tuple[Left, ...]:
        """By card, what is left now on one of its nodes."""
        counters = [left for pool in view.counter_pools for left in pool.counters.left]
        in_use, held_whole = view.in_use(), view.held_whole()

        def read(owner: int | str, name: int | str, size: int) -> int:
            if isinstance(owner, str):
                return node.left[owner]
            if isinstance(name, int):
                return counters[name]
            if not in_use >> owner & 1:
                return size
            if not name or held_whole >> owner & 1:
                return 0
            pool, device = view.device(owner)
            return size - pool.uses[device.name].consumed.get(name, 0)

        return tuple(
            [tuple([read(*each, size) for each, size in zip(x.amounts, x.size, strict=True)]) for x in self.cards]
        )

    def picks(self, alternative: Alternative, view: NodeView) -> dict[int, Pick | None]:
        """By each device that suits the request, what it takes. None if that is nothing of any card."""
        fit = alternative.fit(view)
        suitable = members(fit.large_enough & fit.tolerated & self.usable)
        return {x: self._pick(alternative, view, x) if x in self.card_of else None for x in suitable}

    def _pick(self, alternative: Alternative, view: NodeView, number: int) -> Pick | None:
        indexed, position = view.place(number)
        if alternative.admin or not (take := alternative.take(indexed, position)):
            return None
        place = self.cards[self.card_of[number]].amounts.index
        fixed = [(place(_Amount(-1, index)), amount) for index, amount in (view.draws[number] if view.draws else ())]
        own = [(place(_Amount(number, name)), each.nanos) for name, each in take.capacity.items()]
        own += [(place(_Amount(-1, view.counter_starts[indexed.pool] + i)), x.nanos) for i, x in take.counters.items()]
        own, fixed = [each for each in own if each[1] > 0], [each for each in fixed if each[1] > 0]
        if not view.shareable >> number & 1:
            return Pick(((place(_Amount(number)), 1), *fixed, *own))
        return Pick(tuple(own), ((place(_Amount(number)), 1), *fixed) if fixed else ()) if own else None


def hardware_by_node(snapshot: Snapshot) -> dict[str, Hardware]:
    """Like nodes share one."""
    known: dict[Hashable, Hardware] = {}
    found, totals, slice_key = {}, Counter[str](), cache(_slice_key)
    for node in snapshot.nodes_in(snapshot.all_nodes):
        view = snapshot.inventory.view(node.name)
        resources = {name: size for name, size in node.allocatable.items() if size and is_extended_resource(name)}
        counters = content_key([(pool.counters.sizes, pool.counters.policies) for pool in view.counter_pools])
        slices = tuple([slice_key(indexed) for indexed, _ in view.slices])
        key = slices, view.reachable & ~view.barred, view.draws, counters, tuple(resources.items())
        found[node.name] = hardware = known[key] = known.get(key) or Hardware(view, resources)
        for owner in hardware.owners:
            totals[owner] += resources.get(owner, 1)
    # So a thousand channels of one driver weigh no more than the eight GPUs of another.
    for hardware in known.values():
        for number, (owner, card) in enumerate(zip(hardware.owners, hardware.cards, strict=True)):
            share = (card.size[0] if owner in hardware.card_of else 1) / totals[owner]
            hardware.cards[number] = card._replace(worth=tuple([each * share for each in card.worth]))
    return found


def _local(indexed: IndexedSlice) -> int:
    if indexed.spec.node_name:
        return indexed.everything
    return sum([1 << position for position, device in enumerate(indexed.spec.devices) if device.node_name])


def _slice_key(indexed: IndexedSlice) -> Hashable:
    if not indexed.spec.node_name:
        return indexed
    taints = [(position, x.key, x.value, x.effect) for position, own in indexed.taints.items() for x in own]
    capacities = [device.capacity for device in indexed.spec.devices]
    return indexed.spec.driver, indexed.shareable, indexed.counters, content_key((capacities, taints))


def _linked(view: NodeView, devices: int) -> Iterator[list[int]]:
    """The devices, with those that counters link taken together."""
    groups: list[tuple[int, int]] = []
    for number in members(devices):
        linked, counters = 1 << number, sum({1 << index for index, _ in view.counters[number]} if view.counters else ())
        for group in [each for each in groups if each[1] & counters] if counters else ():
            groups.remove(group)
            linked, counters = linked | group[0], counters | group[1]
        groups.append((linked, counters))
    return (list(members(linked)) for linked, _ in groups)


def _sizes(view: NodeView, devices: list[int]) -> dict[_Amount, int]:
    counters = [each.nanos for pool in view.counter_pools for each in pool.counters.sizes]
    sizes: dict[_Amount, int] = {}
    for number in devices:
        drawn, is_shared = view.counters[number] if view.counters else (), view.shareable >> number & 1
        capacity = view.devices[number][1].capacity if is_shared else {}
        sizes |= {_Amount(-1, index): counters[index] for index, _ in drawn}
        sizes |= {_Amount(number, name): each.value.nanos for name, each in capacity.items()}
        if drawn or not capacity:
            sizes[_Amount(number)] = 1
    return sizes
