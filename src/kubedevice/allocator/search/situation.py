"""What is left of a problem after some decisions, and the decisions that lead from one situation to the next."""

from collections.abc import Generator, Iterable
from typing import NamedTuple, TypeVar

from kubedevice.allocator.search.masks import union
from kubedevice.allocator.search.tables import Tables, Task, Way

T = TypeVar("T")

Witness = tuple[tuple[int, int], ...]
"""A solution, not necessarily the first: for each task, an option and a mask of devices."""


class Situation(NamedTuple):
    """What is left of a problem after some decisions: the open tasks, and the supply."""

    tasks: tuple[Task, ...]
    supply: int
    """Packed as in PackedSupply."""
    paid: int = 0
    """Shareable devices whose counters are paid for."""

    def only(self, tasks: Iterable[Task]) -> "Situation":
        return Situation(tuple(tasks), self.supply, self.paid)

    def having(self, index: int, task: Task) -> "Situation":
        return self.only((*self.tasks[:index], task, *self.tasks[index + 1 :]))


Asking = Generator[Situation, Witness | None, T]
"""Yields the smaller situations that it needs decided, so that a deep search is no deep recursion."""


def reach(task: Task) -> int:
    return task[0].mask if len(task) == 1 else union([way.mask for way in task])


def is_plain(task: Task) -> bool:
    """Whether only its devices are left to decide."""
    return len(task) == 1 and not task[0].matches


def picking(tables: Tables, situation: Situation, index: int, device: int) -> Situation:
    """The task must have one way left, with the device in its mask."""
    tasks, supply, paid = situation
    tables.steps.spend(1 + len(tasks) // 4)
    [own], bit = tasks[index], 1 << device
    supply -= (cost := own.kind.cost(device, supply, paid))
    paid |= bit if device in own.kind.entry_costs else 0
    circles = 0 if bit & tables.shareable else own.kind.circles
    card = tables.packed.card_of[device]

    def rest(way: Way) -> Way:
        lost = bit if way.kind.circles & circles else 0
        if cost and way.mask & card.devices:
            lost |= tables.unaffordable(way.kind, card, supply, paid)
        return Way(way.mask & ~lost, *way[1:]) if way.mask & lost else way

    after = [tuple(map(rest, task)) for task in tasks]
    after[index] = (Way(after[index][0].mask & ~bit, own.size - 1, *own[2:]),)
    domains = {rule: domain & attribute.values[device] for rule, domain, attribute in own.matches}
    return Situation(narrowed(after, domains) if domains else tuple(after), supply, paid)


def narrowed(tasks: Iterable[Task], domains: dict[int, int]) -> tuple[Task, ...]:
    """Leaves match constraints only these values. One that is down to a single value is closed."""

    def rest(way: Way) -> Way:
        mask, matches, changed = way.mask, [], False
        for rule, domain, attribute in way.matches:
            if rule in domains:
                domain, changed = domains[rule], True
                mask &= attribute.devices(domain)
            if domain & domain - 1 or rule not in domains:
                matches.append((rule, domain, attribute))
        return Way(mask, way.size, way.kind, tuple(matches), way.option) if changed else way

    return tuple([tuple(map(rest, task)) for task in tasks])


class Group(NamedTuple):
    """The tasks of an open match constraint."""

    domain: int
    touched: list[int]
    bound: list[int]
    """Those that it covers whichever way they take."""


def groups(tasks: tuple[Task, ...]) -> dict[int, Group]:
    found: dict[int, Group] = {}
    for index, task in enumerate(tasks):
        counts: dict[int, int] = {}
        for way in task:
            for rule, domain, _ in way.matches:
                counts[rule] = counts.get(rule, 0) + 1
                if rule not in found:
                    found[rule] = Group(domain, [], [])
        for rule, count in counts.items():
            found[rule].touched.append(index)
            if count == len(task):
                found[rule].bound.append(index)
    return found
