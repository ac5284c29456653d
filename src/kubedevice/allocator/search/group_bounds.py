"""Matches the groups of match constraints to values, each value limited to the groups that it can hold."""

from bisect import bisect_right
from collections import defaultdict
from itertools import accumulate

from kubedevice.allocator.problem import members
from kubedevice.allocator.search.masks import lowest, merged, spread, union
from kubedevice.allocator.search.matching import Matching
from kubedevice.allocator.search.narrowing import is_exclusive, wanted
from kubedevice.allocator.search.situation import groups
from kubedevice.allocator.search.tables import Attribute, Tables, Task

_Demand = tuple[int, list[tuple[int, int]]]
"""A group's possible values, and what its tasks want."""


def matched_values(tables: Tables, tasks: tuple[Task, ...]) -> dict[int, int] | None:
    """A guess at the value of some constraints, or None if the values cannot hold them all."""
    guess: dict[int, int] = {}
    for attribute, demands in _demands(tables, tasks).items():
        # Small groups let a value hold many, so the larger ones are also matched on their own.
        sizes = {rule: sum(size for _, size in wants) for rule, (_, wants) in demands.items()}
        for least in sorted(set(sizes.values()), reverse=True):
            large = {rule: demand for rule, demand in demands.items() if sizes[rule] >= least}
            if (matching := _match(tables, attribute, list(large.values()))).starved:
                return None
            guess |= zip(large, [1 << lowest(place) % len(attribute.having) for place in matching.given], strict=True)
    return guess


def attainable_values(tables: Tables, tasks: tuple[Task, ...]) -> int:
    """The devices with a value that the matching leaves to the groups of the first task, which has one way."""
    devices = -1
    for attribute, demands in _demands(tables, tasks).items() if tasks[0][0].matches else ():
        for rule in demands.keys() & {rule for rule, _, _ in tasks[0][0].matches}:
            places = _match(tables, attribute, list(demands.values())).attainable(list(demands).index(rule))
            devices &= attribute.devices(union([1 << place % len(attribute.having) for place in members(places)]))
    return devices


def _demands(tables: Tables, tasks: tuple[Task, ...]) -> dict[Attribute, dict[int, _Demand]]:
    """By attribute and constraint. No task counts twice for an attribute."""
    by_attribute: dict[Attribute, dict[int, _Demand]] = defaultdict(dict)
    counted: dict[Attribute, set[int]] = defaultdict(set)
    tables.steps.spend(len(tasks))
    for rule, group in sorted(groups(tasks).items(), key=lambda item: len(item[1].bound)):
        attribute = tables.attributes[rule]
        if own := [i for i in group.bound if i not in counted[attribute] and is_exclusive(tables, tasks[i])]:
            counted[attribute].update(own)
            by_attribute[attribute][rule] = group.domain, [wanted(tasks[index]) for index in own]
    return by_attribute


def _match(tables: Tables, attribute: Attribute, demands: list[_Demand]) -> Matching:
    masks = [mask for _, wants in demands for mask, _ in wants]
    parts = {*merged(masks), *(masks if len(set(masks)) <= 4 else ())}
    tables.steps.spend(len(parts) * (len(demands) + len(attribute.having)) // 4)
    room = [len(demands)] * len(attribute.having)
    for part in parts:
        loads = list(accumulate(sorted(sum([n for mask, n in wants if not mask & ~part]) for _, wants in demands)))
        room = [
            min(most, bisect_right(loads, (having & part).bit_count()))
            for most, having in zip(room, attribute.having, strict=True)
        ]
    # A value's places are far apart, so that groups spread over the values before any two share one.
    width = len(room)
    places = [union([1 << place * width + value for place in range(most)]) for value, most in enumerate(room)]
    reachable = {domain: spread(domain, places) for domain in {domain for domain, _ in demands}}
    return Matching([(reachable[domain], 1) for domain, _ in demands], tables.steps)
