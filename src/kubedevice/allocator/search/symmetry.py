"""Tells which tasks, groups and values are interchangeable."""

from collections.abc import Hashable

from kubedevice.allocator.problem import members
from kubedevice.allocator.search.masks import merged, refined, union
from kubedevice.allocator.search.situation import groups
from kubedevice.allocator.search.tables import Tables, Task


def units(tasks: tuple[Task, ...]) -> list[list[int]]:
    """The tasks, with those that open match constraints link taken together."""
    linked = merged(union([1 << index for index in group.touched]) for group in groups(tasks).values())
    alone = (1 << len(tasks)) - 1 & ~union(linked)
    return sorted([*(list(members(unit)) for unit in linked), *([index] for index in members(alone))])


def rules_of(tasks: tuple[Task, ...], unit: list[int]) -> list[int]:
    return list(dict.fromkeys(rule for index in unit for way in tasks[index] for rule, _, _ in way.matches))


def likeness(tables: Tables, tasks: tuple[Task, ...], unit: list[int]) -> Hashable:
    """Equal for units that differ only in the numbers of their constraints."""
    names = {rule: (number, tables.attributes[rule]) for number, rule in enumerate(rules_of(tasks, unit))}
    return tuple(
        tuple((*way[:3], way.option, *[(names[each[0]], each[1:]) for each in way.matches]) for way in tasks[index])
        for index in unit
    )


def alike_values(tables: Tables, tasks: tuple[Task, ...], rule: int) -> list[int]:
    """The constraint's values, as sets in which one does as well as another."""
    attribute, open_groups = tables.attributes[rule], groups(tasks)
    ways = [way for task in tasks for way in task]
    values = list(members(open_groups[rule].domain))
    if (
        attribute.is_list
        or not tables.derived.isdisjoint(open_groups)
        or any(way.mask & way.kind.costly for way in ways)
        or any(tables.attributes[other] is not attribute for other in open_groups)
    ):
        return [1 << value for value in values]
    parts = refined(union([way.mask for way in ways]), [tables.shareable, *(way.mask for way in ways)])
    domains = {group.domain for group in open_groups.values()}
    tables.steps.spend(len(parts) * (len(values) + len(ways)) // 30)
    alike: dict[Hashable, int] = {}
    for value in values:
        key = (
            *[(part & attribute.having[value]).bit_count() for part in parts],
            *[each >> value & 1 for each in domains],
        )
        alike[key] = alike.get(key, 0) | 1 << value
    return list(alike.values())
