"""Turns a guess into a witness, if that takes no backtracking."""

from collections.abc import Sequence

from kubedevice.allocator.problem import members
from kubedevice.allocator.search.situation import Situation, Witness
from kubedevice.allocator.search.tables import Tables, Task, Way


def completed(tables: Tables, situation: Situation, guess: Sequence[int]) -> Witness | None:
    """Keeps as many of each task's guessed devices as go together, and fills up with the first that fit."""
    tables.steps.spend(2 + len(guess) * 3 // 2)
    picks = _Picks(tables, situation)
    ways = [_likeliest(task, devices) for task, devices in zip(situation.tasks, guess, strict=True)]
    given = [picks.take(way, devices & way.mask, way.size) for way, devices in zip(ways, guess, strict=True)]
    short = [index for index, way in enumerate(ways) if given[index].bit_count() < way.size]
    for index in sorted(short, key=lambda index: ways[index].mask.bit_count() - ways[index].size):
        way = ways[index]
        given[index] |= picks.take(way, way.mask & ~given[index], way.size - given[index].bit_count())
        if given[index].bit_count() < way.size:
            return None
    return tuple([(way.option, devices) for way, devices in zip(ways, given, strict=True)])


def _likeliest(task: Task, devices: int) -> Way:
    if len(task) == 1:
        return task[0]
    return min(task, key=lambda way: (way.size - min(way.size, (way.mask & devices).bit_count()), way.size))


class _Picks:
    def __init__(self, tables: Tables, situation: Situation) -> None:
        self._tables = tables
        _, self._supply, self._paid = situation
        self._taken: dict[int, int] = {}
        self._domains: dict[int, int] = {}

    def take(self, way: Way, devices: int, count: int) -> int:
        """Takes up to `count` of the devices."""
        tables, kind, domains, guards = self._tables, way.kind, self._domains, self._tables.packed.guards
        for circles, taken in self._taken.items():
            devices &= ~taken if circles & kind.circles else -1
        for rule, domain, attribute in way.matches:
            devices &= attribute.devices(domains.setdefault(rule, domain))
        given = tried = 0
        for device in members(devices if count else 0):
            tried += 1
            supply = self._supply - kind.cost(device, self._supply, self._paid)
            if supply & guards != guards:
                continue
            if way.matches:
                common = {rule: domains[rule] & attribute.values[device] for rule, _, attribute in way.matches}
                if not all(common.values()):
                    continue
                domains |= common
            self._supply = supply
            self._paid |= (device in kind.entry_costs) << device
            given |= 1 << device
            if not (count := count - 1):
                break
        tables.steps.spend(tried // 6)
        self._taken[kind.circles] = self._taken.get(kind.circles, 0) | given & ~tables.shareable
        return given
