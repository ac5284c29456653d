"""Matchings that every solution must allow. With nothing but unshareable devices at stake, they decide."""

from collections import defaultdict
from itertools import combinations

from kubedevice.allocator.problem import members
from kubedevice.allocator.search.masks import spread, union
from kubedevice.allocator.search.matching import Matching
from kubedevice.allocator.search.narrowing import wanted
from kubedevice.allocator.search.tables import ORDINARY, Attribute, Tables, Task


def matched_devices(tables: Tables, tasks: tuple[Task, ...]) -> list[int] | None:
    """A guess at each task's devices, or None if there are too few."""
    wants = [wanted(task) for task in tasks]
    circles = [_common_circles(task) for task in tasks]
    covered: dict[int, list[int]] = defaultdict(list)
    for index, task in enumerate(tasks):
        for rule in task[0].kind.distinct:
            if all(rule in way.kind.distinct for way in task):
                covered[rule].append(index)
    guess = [0] * len(tasks)
    # The circle of ordinary requests goes last, so that its guess stands.
    for circle in sorted(members(union(circles)), reverse=True):
        inside = [index for index, own in enumerate(circles) if own >> circle & 1]
        matching = Matching([_unshared(tables, *wants[index]) for index in inside], tables.steps)
        if matching.starved:
            return None
        for index, devices in zip(inside, matching.given, strict=True):
            guess[index] = devices
    if tables.derived and not _derived_values_suffice(tables, tasks):
        return None
    if not covered:
        return guess
    for rule, inside in covered.items():
        values = [(_values(tables, tables.attributes[rule], wants[index][0]), wants[index][1]) for index in inside]
        if Matching(values, tables.steps).starved:
            return None
    if not _values_pair_up(tables, wants, covered):
        return None
    exclusive = [i for i, (mask, _) in enumerate(wants) if circles[i] & ORDINARY and not mask & tables.shareable]
    return _through_values(tables, wants, covered, exclusive, guess)


def attainable_devices(tables: Tables, tasks: tuple[Task, ...]) -> int:
    """Those that the matchings leave to the first task, which has one way."""
    [way] = tasks[0]
    devices, circle = way.mask, way.kind.circles & -way.kind.circles
    if not way.mask & tables.shareable:
        wants = [_unshared(tables, *wanted(task)) for task in tasks if _common_circles(task) & circle]
        devices &= Matching(wants, tables.steps).attainable(0)
    for rule in way.kind.distinct:
        attribute = tables.attributes[rule]
        wants = [wanted(task) for task in tasks if all(rule in each.kind.distinct for each in task)]
        values = Matching([(_values(tables, attribute, mask), size) for mask, size in wants], tables.steps)
        devices &= spread(values.attainable(0), attribute.led_by)
    return devices


def _common_circles(task: Task) -> int:
    circles = -1
    for way in task:
        circles &= way.kind.circles
    return circles


def _unshared(tables: Tables, mask: int, size: int) -> tuple[int, int]:
    return mask & ~tables.shareable, max(0, size - (mask & tables.shareable).bit_count())


def _values(tables: Tables, attribute: Attribute, devices: int) -> int:
    tables.steps.spend(1 + len(attribute.led_by) // 50)
    return union([1 << value for value, having in enumerate(attribute.led_by) if having & devices])


def _derived_values_suffice(tables: Tables, tasks: tuple[Task, ...]) -> bool:
    """Matches tasks to the values of each distinct constraint in which they see different ones."""
    for rule in tables.derived:
        wants = [
            (union([_values(tables, way.kind.derived[rule], way.mask) for way in task]), wanted(task)[1])
            for task in tasks
            if all(rule in way.kind.derived for way in task)
        ]
        if wants and Matching(wants, tables.steps).starved:
            return False
    return True


def _values_pair_up(tables: Tables, wants: list[tuple[int, int]], covered: dict[int, list[int]]) -> bool:
    """Devices that differ in two attributes are a matching between the values of one and of the other."""
    tables.steps.spend(len(covered) ** 2 // 20)
    for (one, these), (other, those) in combinations(covered.items(), 2):
        if both := set(these).intersection(those):
            devices, size = union(wants[index][0] for index in both), sum(wants[index][1] for index in both)
            rows = [row & devices for row in tables.attributes[one].led_by if row & devices]
            # Spare bits stand in for the partners of the rows that may go without.
            spare = (1 << max(0, len(rows) - size)) - 1 << len(tables.attributes[other].led_by)
            partners = [(_values(tables, tables.attributes[other], row) | spare, 1) for row in rows]
            if Matching(partners, tables.steps).starved:
                return False
    return True


def _through_values(
    tables: Tables, wants: list[tuple[int, int]], covered: dict[int, list[int]], exclusive: list[int], guess: list[int]
) -> list[int] | None:
    """A flow from tasks through the values of their distinct constraints to devices.

    Each value has a bit for a task to take, and is itself a taker: of that bit, or else of one of its devices.
    """
    direct = dict.fromkeys(exclusive)
    masks = {index: wants[index][0] for index in exclusive}
    gates: list[tuple[int, int]] = []
    first_gate = tables.devices.bit_length()
    for rule, inside in sorted(covered.items(), key=lambda item: len(tables.attributes[item[0]].led_by)):
        inside = [index for index in inside if index in direct]
        devices = union(wants[index][0] for index in inside)
        rows = [row & devices for row in tables.attributes[rule].led_by if row & devices]
        bits = [1 << first_gate + len(gates) + number for number in range(len(rows))]
        gates += ((row | bit, 1) for row, bit in zip(rows, bits, strict=True))
        for index in inside:
            del direct[index]
            masks[index] = union([bit for row, bit in zip(rows, bits, strict=True) if row & wants[index][0]])
    matching = Matching([*((mask, wants[index][1]) for index, mask in masks.items()), *gates], tables.steps)
    if matching.starved:
        return None
    behind = matching.given[len(masks) :]
    for index, given in zip(masks, matching.given, strict=False):
        guess[index] = given if index in direct else union(behind[gate] for gate in members(given >> first_gate))
    # A value can lead a task to a device that suits only another task of its constraint, so they trade.
    for inside in covered.values():
        if any(guess[index] & ~wants[index][0] for index in inside):
            devices = union(guess[index] for index in inside)
            traded = Matching([(wants[index][0] & devices, wants[index][1]) for index in inside], tables.steps)
            for index, given in zip(inside, traded.given, strict=True) if not traded.starved else ():
                guess[index] = given
    return guess
