"""Decides plain tasks that compete for counters or capacity: lists what each card can hold, then combines the cards."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import NamedTuple, TypeAlias

from kubedevice.allocator.search.covering import MOST, WIDTH, TooMany, cover, guards, packed
from kubedevice.allocator.search.masks import union
from kubedevice.allocator.search.merging import dealt
from kubedevice.allocator.search.situation import Situation, Witness
from kubedevice.allocator.search.supply import Card
from kubedevice.allocator.search.supply_bounds import SupplyBounds
from kubedevice.allocator.search.tables import Tables, Way

_STATES_PER_STEP = 25
_MOST_STATES = 4_000 * _STATES_PER_STEP

_Picks: TypeAlias = "tuple[int, int, _Picks] | None"
"""A chain of a type and a position among the card's devices."""
_States: TypeAlias = dict[int, _Picks]


class _Device(NamedTuple):
    costs: tuple[tuple[int, int, int], ...]
    """A type, what a pick costs it, and how many of its tasks can pick the device."""
    entry_cost: int | None
    """None unless it is shareable."""
    memberships: tuple[tuple[int, int], ...]
    """For each counter set, the compatibility groups that it is in and those that it closes."""
    exempt: frozenset[int]
    """The types that heed neither of those two, such as a search that only comes to the device."""
    later: int


class CardShape(NamedTuple):
    """A card as some tasks see it, wherever it is. Cards of the same shape are interchangeable."""

    supply: int
    guards: int
    devices: tuple[_Device, ...]


class Packing:
    """Decides tasks that compete for counters or capacity, by listing what each card can hold."""

    def __init__(self, tables: Tables, bounds: SupplyBounds) -> None:
        self._tables, self._bounds = tables, bounds
        self._shapes: dict[Hashable, tuple[CardShape, list[int]]] = {}
        self._loads: dict[Hashable, dict[int, _Picks]] = {}

    def decide(self, situation: Situation) -> Witness | None:
        """The tasks must be plain and without admin access. Raises TooMany."""
        ways = [way for [way] in situation.tasks]
        types = list(types_of(self._tables, ways).values())
        wanted = [sum([ways[index].size for index in tasks]) for tasks in types]
        if max(wanted) > MOST:
            raise TooMany
        shapes = list(self.shapes(situation, types))
        bins = [self._loads_of(shape, wanted) for shape, _ in shapes]
        weights = list(zip(*[self._bounds.weights(ways[tasks[0]]) for tasks in types], strict=True))
        if (loads := cover(wanted, bins, weights, self._tables.steps)) is None:
            return None
        picked: list[list[int]] = [[] for _ in types]
        for (_, devices), known, load in zip(shapes, bins, loads, strict=True):
            picks = known[load]
            while picks:
                number, position, picks = picks
                picked[number].append(devices[position])
        given: dict[int, int] = {}
        for tasks, own in zip(types, picked, strict=True):
            given |= zip(tasks, dealt(own, [ways[index].size for index in tasks]), strict=True)
        return tuple((way.option, given[index]) for index, way in enumerate(ways))

    def shapes(self, situation: Situation, types: list[list[int]]) -> Iterable[tuple[CardShape, list[int]]]:
        """Of each card that the tasks can use, with the devices that it lists."""
        ways = [(situation.tasks[tasks[0]][0], len(tasks)) for tasks in types]
        reach, shareable = union([way.mask for way, _ in ways]), self._tables.shareable
        for card in self._tables.packed.cards:
            if own := card.devices & reach:
                self._tables.steps.spend(1 + len(ways) // 8)
                seen = tuple([(way.mask & own, way.kind, count if own & shareable else 1) for way, count in ways])
                key = seen, situation.supply & card.bits, situation.paid & own
                if key not in self._shapes:
                    self._shapes[key] = self._shape(card, own, ways, situation)
                yield self._shapes[key]

    def _shape(
        self, card: Card, own: int, ways: list[tuple[Way, int]], situation: Situation
    ) -> tuple[CardShape, list[int]]:
        self._tables.steps.spend(own.bit_count() * (4 + len(ways)) // 12)
        numbers, devices = [], []
        for device, later in card.order:
            if own >> device & 1:
                shareable = self._tables.shareable >> device & 1
                users = [
                    (number, way.kind, count) for number, (way, count) in enumerate(ways) if way.mask >> device & 1
                ]
                costs = [
                    (n, kind.costs.get(device, 0) >> card.shift, count if shareable else 1) for n, kind, count in users
                ]
                entry = (
                    0
                    if situation.paid >> device & 1
                    else max([kind.entry_costs.get(device, 0) for _, kind, _ in users])
                )
                memberships = tuple(
                    (own >> card.shift, others >> card.shift)
                    for own, others, _ in self._tables.packed.memberships.get(device, ())
                )
                exempt = frozenset(
                    [n for n, kind, _ in users if device not in kind.entry_costs and device not in kind.memberships]
                )
                numbers.append(device)
                entry_cost = entry >> card.shift if shareable else None
                devices.append(_Device(tuple(costs), entry_cost, memberships, exempt, later))
        return CardShape(
            (situation.supply & card.bits) >> card.shift, card.guards >> card.shift, tuple(devices)
        ), numbers

    def _loads_of(self, shape: CardShape, wanted: list[int]) -> dict[int, _Picks]:
        offered = [0] * len(wanted)
        for device in shape.devices:
            for number, _, count in device.costs:
                offered[number] += count
        key = shape, tuple(map(min, offered, wanted))
        self._tables.steps.spend(1 + len(shape.devices) // 10)
        if key not in self._loads:
            self._loads[key] = self._list_loads(*key)
        return self._loads[key]

    def _list_loads(self, shape: CardShape, most: tuple[int, ...]) -> dict[int, _Picks]:
        """Goes through the devices with every state that picks can lead to: the supply, above the counts still open."""
        low, counts = WIDTH * len(most), packed(most) | guards(len(most))
        guard = shape.guards << low | guards(len(most))
        states: _States = {shape.supply << low | counts: None}
        work = 0

        def pick(position: int, costs: Iterable[tuple[int, int, int]], source: _States, target: _States) -> None:
            nonlocal work
            for number, cost, count in costs:
                cost = cost << low | 1 << WIDTH * number
                fresh = source
                for _ in range(count):
                    self._tables.steps.spend(1 + len(fresh) // _STATES_PER_STEP)
                    if (work := work + len(fresh)) > _MOST_STATES:
                        raise TooMany
                    fresh = {
                        rest: (number, position, picks)
                        for state, picks in fresh.items()
                        if (rest := state - cost) & guard == guard and rest not in target
                    }
                    target |= fresh

        for position, (costs, entry_cost, memberships, exempt, later) in enumerate(shape.devices):
            source = states
            if entry_cost:
                entry_cost <<= low
                source = {
                    rest: picks for state, picks in states.items() if (rest := state - entry_cost) & guard == guard
                }
            for own, others in memberships:
                own, rest = own << low, ~(others << low)
                source = {state & rest: picks for state, picks in source.items() if state & own}
            target = states.copy() if entry_cost is None else source
            pick(position, [each for each in costs if each[0] not in exempt], source, target)
            if target is source and source is not states:
                target = target | states
            exempt_costs = [each for each in costs if each[0] in exempt]
            pick(position, exempt_costs, states if entry_cost is None else target, target)
            keep = later << low | guard | (1 << low) - 1
            states = {state & keep: picks for state, picks in target.items()}
        loads = {counts - (state & (1 << low) - 1): picks for state, picks in states.items()}
        return {load: loads[load] for load in sorted(loads)}


def types_of(tables: Tables, ways: list[Way]) -> dict[Hashable, list[int]]:
    """Plain tasks that can be counted together. Their sizes matter only if they can share devices."""
    types: dict[Hashable, list[int]] = defaultdict(list)
    for index, way in enumerate(ways):
        types[way.mask, way.kind, way.size if way.mask & tables.shareable else 0].append(index)
    return types
