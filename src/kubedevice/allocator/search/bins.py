"""Decides groups and alternatives that each end up within one part of the devices, such as a card or a NUMA node.

Identical units are counted rather than told apart: it lists how many of each a part can hold, then combines the parts.
"""

from collections import defaultdict
from collections.abc import Hashable

from kubedevice.allocator.problem import members
from kubedevice.allocator.search.covering import MOST, WIDTH, TooMany, cover, unpacked
from kubedevice.allocator.search.masks import merged, union
from kubedevice.allocator.search.narrowing import is_exclusive
from kubedevice.allocator.search.packing import dealt
from kubedevice.allocator.search.situation import Asking, Situation, Witness, groups, is_plain, reach
from kubedevice.allocator.search.symmetry import likeness, units
from kubedevice.allocator.search.tables import Tables, Task, Way

_MOST_STEPS = 10_000


class _Type:
    """Identical units, or the devices of plain tasks that differ only in size, one at a time."""

    def __init__(self, tasks: tuple[Task, ...], copies: list[list[int]], loose: bool) -> None:
        self.copies, self.loose = copies, loose
        self._tasks = tasks
        self.count = sum(tasks[index][0].size for [index] in copies) if loose else len(copies)
        self.reach = union([reach(tasks[index]) for index in copies[0]])

    def within(self, part: int, count: int) -> list[Task]:
        if self.loose:
            [way] = self._tasks[self.copies[0][0]]
            return [(Way(way.mask & part, count, way.kind, (), 0),)] if count else []
        tasks = [self._tasks[index] for copy in self.copies[:count] for index in copy]
        return [tuple([Way(way.mask & part, *way[1:]) for way in task]) for task in tasks]


class Bins:
    def __init__(self, tables: Tables, situation: Situation) -> None:
        self._tables, self._situation = tables, situation
        tasks = situation.tasks
        alike: dict[tuple[bool, Hashable], list[list[int]]] = defaultdict(list)
        for unit in units(tasks):
            first = tasks[unit[0]]
            if len(unit) == 1 and is_plain(first) and is_exclusive(tables, first):
                alike[True, (first[0].mask, first[0].kind)].append(unit)
            else:
                alike[False, likeness(tables, tasks, unit)].append(unit)
        self._types = [_Type(tasks, copies, loose) for (loose, _), copies in alike.items()]
        self._parts = self._divided(tasks, self._types)

    def apply(self) -> bool:
        whole = sum(each.count for each in self._types if not each.loose)
        return len(self._parts) > 1 and whole > 1 and max(each.count for each in self._types) <= MOST

    def decide(self) -> Asking[Witness | None]:
        """Raises TooMany."""
        situation, types, parts, steps = self._situation, self._types, self._parts, self._tables.steps
        tasks = situation.tasks
        bins, stop_at = [], steps.left - _MOST_STEPS
        for part in parts:
            bins.append((yield from self._list_loads(situation, types, part, stop_at)))
        sizes = [1 if each.loose else sum(tasks[index][0].size for index in each.copies[0]) for each in types]
        if (loads := cover([each.count for each in types], bins, [sizes], steps)) is None:
            return None
        return _assembled(tasks, types, [(load, known[load]) for load, known in zip(loads, bins, strict=True)])

    def _divided(self, tasks: tuple[Task, ...], types: list[_Type]) -> list[int]:
        spans: list[int] = []
        for each in types:
            if not each.loose:
                spans += self._spans(tuple(tasks[index] for index in each.copies[0]), each.reach)
        everything = union([each.reach for each in types])
        costly = union([way.mask & way.kind.costly for task in tasks for way in task])
        parts = merged([*spans, *(card.devices & costly for card in self._tables.stock.cards)])
        self._tables.steps.spend(len(tasks) + len(spans) * len(parts) // 30)
        return [part for part in (*parts, everything & ~union(parts)) if part]

    def _spans(self, unit: tuple[Task, ...], devices: int) -> list[int]:
        """Sets of devices, one of which holds all that the unit gets."""
        for rule, group in groups(unit).items():
            if len(group.bound) == len(unit):
                return [self._tables.attributes[rule].having[value] & devices for value in members(group.domain)]
        if len(unit) > 1:
            return [devices]
        return [
            span for way in unit[0] for span in ([way.mask] if way.size > 1 else (1 << d for d in members(way.mask)))
        ]

    def _list_loads(
        self, situation: Situation, types: list[_Type], part: int, stop_at: int
    ) -> Asking[dict[int, Witness]]:
        loads: dict[int, Witness] = {0: ()}
        for number, each in enumerate(types):
            unit = 1 << WIDTH * number
            layer = list(loads) if each.reach & part else []
            for _ in range(each.count):
                layer, smaller = [], layer
                for load in (load + unit for load in smaller):
                    counts = unpacked(load, number + 1)
                    if all(load - (1 << WIDTH * index) in loads for index, count in enumerate(counts) if count):
                        if self._tables.steps.left < stop_at:
                            raise TooMany
                        tasks = [
                            task for one, count in zip(types, counts, strict=False) for task in one.within(part, count)
                        ]
                        if witness := (yield situation.only(tasks)):
                            loads[load] = witness
                            layer.append(load)
                if not layer:
                    break
        return loads


def _assembled(tasks: tuple[Task, ...], types: list[_Type], filled: list[tuple[int, Witness]]) -> Witness:
    picks: list[list[tuple[int, int]]] = [[] for _ in types]
    for load, witness in filled:
        start = 0
        for own, each, count in zip(picks, types, unpacked(load, len(types)), strict=True):
            length = min(count, 1) if each.loose else count * len(each.copies[0])
            own += witness[start : start + length]
            start += length
    given: dict[int, tuple[int, int]] = {}
    ways = [task[0] for task in tasks]
    for own, each in zip(picks, types, strict=True):
        indexes = [index for copy in each.copies for index in copy]
        if each.loose:
            devices = list(members(union(mask for _, mask in own)))
            given |= {index: (ways[index].option, mask) for index, mask in dealt(devices, indexes, ways)}
        else:
            given |= zip(indexes, own, strict=True)
    return tuple(given[index] for index in range(len(tasks)))
