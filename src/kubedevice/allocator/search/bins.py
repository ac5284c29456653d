"""Decides groups and alternatives that each end up within one part of the devices, such as a card or a NUMA node.

Identical units are counted rather than told apart: it lists how many of each a part can hold, then combines the parts.
"""

from collections import defaultdict
from collections.abc import Hashable

from kubedevice.allocator.problem import members
from kubedevice.allocator.search.covering import MOST, WIDTH, TooMany, cover, unpacked
from kubedevice.allocator.search.greedy import completed
from kubedevice.allocator.search.masks import lowest, merged, union
from kubedevice.allocator.search.merging import dealt
from kubedevice.allocator.search.narrowing import is_exclusive, wanted
from kubedevice.allocator.search.situation import Asking, Situation, Witness, groups, is_plain, reach
from kubedevice.allocator.search.symmetry import likeness, units
from kubedevice.allocator.search.tables import Tables, Task, Way

_MOST_STEPS = 10_000


class _Type:
    """Identical units, or the devices of plain tasks that differ only in size, one at a time."""

    def __init__(self, tables: Tables, tasks: tuple[Task, ...], copies: list[list[int]], loose: bool) -> None:
        self.copies, self.loose = copies, loose
        self.exclusive = all(is_exclusive(tables, tasks[index]) for index in copies[0])
        self.least = 1 if loose else self.exclusive * sum(wanted(tasks[index])[1] for index in copies[0])
        """How many devices one of them keeps from the others."""
        self._tasks = tasks
        self.count = sum(tasks[index][0].size for [index] in copies) if loose else len(copies)
        self.reach = union([reach(tasks[index]) for index in copies[0]])

    def within(self, part: int, count: int) -> list[Task]:
        if self.loose:
            [way] = self._tasks[self.copies[0][0]]
            return [(Way(way.mask & part, count, way.kind, (), 0),)]
        tasks = [self._tasks[index] for copy in self.copies[:count] for index in copy]
        return [tuple([Way(way.mask & part, *way[1:]) for way in task]) for task in tasks]


class Memory:
    """What stays true of parts from one situation to the next."""

    def __init__(self) -> None:
        self.views: dict[Hashable, int] = {}
        self.holds: dict[tuple[int, ...], bool] = {}
        self.loads: dict[Hashable, dict[int, None]] = {}


class Bins:
    """A situation seen as bin packing: the parts of the devices are the bins, and groups of tasks go into them."""

    def __init__(self, tables: Tables, situation: Situation, memory: Memory) -> None:
        self._tables, self._situation, self._memory = tables, situation, memory
        self._costly = union([way.mask & way.kind.costly for task in situation.tasks for way in task])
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
            views = self._shape(part)
            most = tuple([min(each.count, part.bit_count()) if each.exclusive else each.count for each in types])
            if (views, most) not in self._memory.loads:
                self._memory.loads[views, most] = yield from self._list_loads(part, views, stop_at)
            bins.append(self._memory.loads[views, most])
        if (loads := cover([each.count for each in types], bins, [[each.least for each in types]], steps)) is None:
            return None
        filled = []
        for load, part in zip(loads, parts, strict=True):
            if load and (witness := (yield self._filled(part, load))):
                filled.append((load, witness))
        return _assembled(tasks, types, filled)

    def _filled(self, part: int, load: int) -> Situation:
        counts = zip(self._types, unpacked(load, len(self._types)), strict=True)
        return self._situation.only([task for each, count in counts if count for task in each.within(part, count)])

    def _holds(self, part: int, load: int, content: tuple[int, ...]) -> Asking[bool]:
        if sum([self._types[index].least for index in content]) > part.bit_count():
            return False
        filled = self._filled(part, load)
        return bool(completed(self._tables, filled, [0] * len(filled.tasks)) or (yield filled))

    def _shape(self, part: int) -> tuple[int, ...]:
        """Numbers for how each type sees the part. They are the same for a part without costs that is only shifted."""
        tables, situation, shift = self._tables, self._situation, lowest(part)
        cards = (
            [card for card in tables.packed.cards if card.devices & part & self._costly] if part & self._costly else []
        )
        packed = (part, situation.supply & union([card.bits for card in cards]), situation.paid & part) if cards else ()
        numbers = []
        for each in self._types:
            shape: list[Hashable] = [packed, (tables.shareable & part) >> shift, each.loose]
            rules: dict[int, int] = {}
            for number, index in enumerate(each.copies[0] if each.reach & part else ()):
                for way in situation.tasks[index]:
                    shape.append((number, (way.mask & part) >> shift, each.loose or way.size, way.kind))
                    for rule, domain, own in way.matches:
                        values = members(domain & tables.attributes[rule].among(part))
                        having = [own.devices(1 << value) & part for value in values]
                        shape.append((rules.setdefault(rule, len(rules)), *[devices >> shift for devices in having]))
            tables.steps.spend(len(shape) // 4)
            numbers.append(self._memory.views.setdefault(tuple(shape), len(self._memory.views)))
        return tuple(numbers)

    def _divided(self, tasks: tuple[Task, ...], types: list[_Type]) -> list[int]:
        spans: list[int] = []
        for each in types:
            if not each.loose:
                spans += self._spans(tuple(tasks[index] for index in each.copies[0]), each.reach)
        everything = union([each.reach for each in types])
        parts = merged([*spans, *(card.devices & self._costly for card in self._tables.packed.cards)])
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

    def _list_loads(self, part: int, views: tuple[int, ...], stop_at: int) -> Asking[dict[int, None]]:
        """In ascending order. A load is tried only if it holds with any one thing taken out."""
        steps, holds = self._tables.steps, self._memory.holds
        contents: dict[int, tuple[int, ...]] = {0: ()}
        for number, each in enumerate(self._types):
            layer = list(contents) if each.reach & part else []
            for _ in range(each.count):
                layer, smaller = [], layer
                steps.spend(len(smaller) // 2)
                if steps.left < stop_at:
                    raise TooMany
                for before in smaller:
                    load, content = before + (1 << WIDTH * number), (*contents[before], number)
                    if all(load - (1 << WIDTH * index) in contents for index in content):
                        if (key := tuple(sorted([views[index] for index in content]))) not in holds:
                            holds[key] = yield from self._holds(part, load, content)
                        if holds[key]:
                            contents[load] = content
                            layer.append(load)
                if not layer:
                    break
        return dict.fromkeys(contents)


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
