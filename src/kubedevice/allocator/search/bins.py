"""Decides groups and alternatives that each end up within one part of the devices, such as a card or a NUMA node.

Identical units are counted rather than told apart: it lists how many of each a part can hold, then combines the parts.
"""

from collections import defaultdict
from collections.abc import Hashable

from kubedevice.allocator.problem import members
from kubedevice.allocator.search.covering import MOST, WIDTH, TooMany, cover, unpacked
from kubedevice.allocator.search.masks import lowest, merged, union
from kubedevice.allocator.search.merging import dealt
from kubedevice.allocator.search.narrowing import is_exclusive
from kubedevice.allocator.search.situation import Asking, Situation, Witness, groups, is_plain, reach
from kubedevice.allocator.search.symmetry import likeness, units
from kubedevice.allocator.search.tables import Tables, Task, Way

_MOST_STEPS = 10_000


class _Type:
    """Identical units, or the devices of plain tasks that differ only in size, one at a time."""

    def __init__(self, tables: Tables, tasks: tuple[Task, ...], copies: list[list[int]], loose: bool) -> None:
        self.copies, self.loose = copies, loose
        self.exclusive = all(is_exclusive(tables, tasks[index]) for index in copies[0])
        self._tasks = tasks
        self.count = sum(tasks[index][0].size for [index] in copies) if loose else len(copies)
        self.reach = union([reach(tasks[index]) for index in copies[0]])

    def within(self, part: int, count: int) -> list[Task]:
        if self.loose:
            [way] = self._tasks[self.copies[0][0]]
            return [(Way(way.mask & part, count, way.kind, (), 0),)]
        tasks = [self._tasks[index] for copy in self.copies[:count] for index in copy]
        return [tuple([Way(way.mask & part, *way[1:]) for way in task]) for task in tasks]


class Bins:
    def __init__(self, tables: Tables, situation: Situation, known: dict[Hashable, dict[int, None]]) -> None:
        """`known` keeps the loads of each shape of part from one situation to the next."""
        self._tables, self._situation, self._known = tables, situation, known
        tasks = situation.tasks
        alike: dict[tuple[bool, Hashable], list[list[int]]] = defaultdict(list)
        for unit in units(tasks):
            first = tasks[unit[0]]
            if len(unit) == 1 and is_plain(first) and is_exclusive(tables, first):
                alike[True, (first[0].mask, first[0].kind)].append(unit)
            else:
                alike[False, likeness(tables, tasks, unit)].append(unit)
        self._types = [_Type(tables, tasks, copies, loose) for (loose, _), copies in alike.items()]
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
            if (shape := self._shape(part)) not in self._known:
                self._known[shape] = yield from self._list_loads(part, stop_at)
            bins.append(self._known[shape])
        sizes = [1 if each.loose else sum(tasks[index][0].size for index in each.copies[0]) for each in types]
        if (loads := cover([each.count for each in types], bins, [sizes], steps)) is None:
            return None
        filled = []
        for load, part in zip(loads, parts, strict=True):
            if load and (witness := (yield self._filled(part, load))):
                filled.append((load, witness))
        return _assembled(tasks, types, filled)

    def _filled(self, part: int, load: int) -> Situation:
        counts = zip(self._types, unpacked(load, len(self._types)), strict=True)
        return self._situation.only([task for each, count in counts if count for task in each.within(part, count)])

    def _shape(self, part: int) -> Hashable:
        """Equal for parts that hold the same loads: the same part again, or one without costs that is only shifted."""
        tables, situation, shift = self._tables, self._situation, lowest(part)
        shape: list[Hashable] = [(tables.shareable & part) >> shift]
        costly, attributes = 0, {}
        for each in self._types:
            tasks = [situation.tasks[index] for index in each.copies[0]] if each.reach & part else []
            rules: dict[int, int] = {}
            shape.append((each.loose, min(each.count, part.bit_count()) if each.exclusive else each.count, len(tasks)))
            for number, task in enumerate(tasks):
                for way in task:
                    costly |= way.mask & way.kind.costly & part
                    shape.append((number, (way.mask & part) >> shift, each.loose or way.size, way.kind))
                    for rule, domain in way.matches:
                        if (key := (tables.attributes[rule], domain)) not in attributes:
                            having = [key[0].having[value] & part for value in members(domain & key[0].among(part))]
                            attributes[key] = frozenset([devices >> shift for devices in having])
                        shape.append((rules.setdefault(rule, len(rules)), attributes[key]))
        tables.steps.spend(1 + len(shape) // 5)
        if costly:
            bits = union([card.bits for card in tables.stock.cards if card.devices & costly])
            shape.append((part, situation.supply & bits, situation.paid & part))
        return tuple(shape)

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

    def _list_loads(self, part: int, stop_at: int) -> Asking[dict[int, None]]:
        loads: dict[int, None] = {0: None}
        for number, each in enumerate(self._types):
            unit = 1 << WIDTH * number
            layer = list(loads) if each.reach & part else []
            for _ in range(each.count):
                layer, smaller = [], layer
                for load in (load + unit for load in smaller):
                    counts = unpacked(load, number + 1)
                    if all(load - (1 << WIDTH * index) in loads for index, count in enumerate(counts) if count):
                        if self._tables.steps.left < stop_at:
                            raise TooMany
                        if (yield self._filled(part, load)):
                            loads[load] = None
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
            hands = dealt(members(union(mask for _, mask in own)), [ways[index].size for index in indexes])
            given |= {index: (ways[index].option, hand) for index, hand in zip(indexes, hands, strict=True)}
        else:
            given |= zip(indexes, own, strict=True)
    return tuple(given[index] for index in range(len(tasks)))
