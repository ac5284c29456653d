"""Forgets what only the order of solutions depends on, so that more tasks look alike and there are fewer of them."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from itertools import accumulate

from kubedevice.allocator.problem import members
from kubedevice.allocator.search.masks import union
from kubedevice.allocator.search.situation import Witness
from kubedevice.allocator.search.tables import Tables, Task, Way


class Merged:
    """A situation with fewer tasks: those that draw on the same devices in the same way are made one."""

    def __init__(self, tables: Tables, tasks: tuple[Task, ...]) -> None:
        self._originals = tasks
        several = {task: _standard(task) for task in set(tasks) if len(task) > 1}
        tables.steps.spend(len(tasks) // 3 + sum([len(task) ** 2 for task in several]) // 12)
        self._forms = forms = [several.get(task, task) for task in tasks]
        together: dict[Hashable, list[int]] = defaultdict(list)
        for index, form in enumerate(forms):
            way = form[0] if len(form) == 1 else None
            adds_up = way and way.size and way.kind.circles and not way.mask & tables.shareable
            together[(way.mask, way.kind, way.matches) if way and adds_up else index].append(index)
        self._together = list(together.values())
        self.tasks = tuple([self._sum(indexes) for indexes in self._together])

    def _sum(self, indexes: list[int]) -> Task:
        if len(form := self._forms[indexes[0]]) != 1:
            return form
        return (Way(form[0].mask, sum([self._forms[index][0].size for index in indexes]), *form[0][2:4], 0),)

    def restored(self, witness: Witness) -> Witness:
        picks = [(0, 0)] * len(self._originals)
        for indexes, (option, whole) in zip(self._together, witness, strict=True):
            sizes = [self._forms[index][option].size for index in indexes]
            for index, devices in zip(indexes, dealt(members(whole), sizes) if sizes[1:] else [whole], strict=True):
                form = self._forms[index][option]
                own = next(way for way in self._originals[index] if way[1:4] == form[1:4] and not devices & ~way.mask)
                picks[index] = own.option, devices
        return tuple(picks)


def _standard(task: Task) -> Task:
    """Ways of one device are joined, those that are harder than another dropped, and the rest sorted and renumbered."""
    masks: dict[Way, int] = defaultdict(int)
    for way in task:
        if way.mask.bit_count() >= way.size:
            masks[Way(0 if way.size == 1 else way.mask, *way[1:4], 0)] |= way.mask
    ways = sorted([Way(mask, *way[1:]) for way, mask in masks.items()], key=lambda way: (way.size, way.mask))
    kept = [way for way in ways if not any(other is not way and _no_harder(other, way) for other in ways)]
    return tuple([Way(*way[:4], number) for number, way in enumerate(kept)])


def _no_harder(one: Way, other: Way) -> bool:
    return one.size <= other.size and not other.mask & ~one.mask and one[2:4] == other[2:4]


def dealt(devices: Iterable[int], sizes: list[int]) -> list[int]:
    """Deals in turn if a device comes up several times, so that no hand gets it twice. The sizes are then equal."""
    bits = sorted([1 << device for device in devices])
    if len(set(bits)) < len(bits):
        return [union(bits[turn :: len(sizes)]) for turn in range(len(sizes))]
    return [union(bits[stop - size : stop]) for size, stop in zip(sizes, accumulate(sizes), strict=True)]
