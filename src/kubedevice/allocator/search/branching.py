"""Tries each outcome of one decision. What fails for one task or group is ruled out for those just like it."""

from collections import defaultdict
from collections.abc import Hashable

from kubedevice.allocator.search.masks import lowest, spread
from kubedevice.allocator.search.packing import Packing
from kubedevice.allocator.search.situation import Asking, Situation, Witness, groups, narrowed, picking
from kubedevice.allocator.search.supply_bounds import SupplyBounds
from kubedevice.allocator.search.symmetry import alike_values, likeness, rules_of, units
from kubedevice.allocator.search.tables import ORDINARY, Tables, Task, Way


def on_value(tables: Tables, situation: Situation, guess: dict[int, int]) -> Asking[Witness | None]:
    """Of a match constraint. The one with the most at stake for each of its values goes first."""
    tasks = situation.tasks
    open_groups = groups(tasks)
    stakes = {rule: sum(tasks[index][0].size for index in group.bound) for rule, group in open_groups.items()}
    rule = max(stakes, key=lambda rule: stakes[rule] / open_groups[rule].domain.bit_count())
    every = units(tasks)
    own = next(unit for unit in every if open_groups[rule].touched[0] in unit)
    number, own_likeness = rules_of(tasks, own).index(rule), likeness(tables, tasks, own)
    peers = [rules_of(tasks, unit)[number] for unit in every if likeness(tables, tasks, unit) == own_likeness]
    domain = open_groups[rule].domain
    for values in sorted(alike_values(tables, tasks, rule), key=lambda values: not values & guess.get(rule, 0)):
        tables.steps.spend(len(tasks) // 2)
        domains = dict.fromkeys(peers, domain) | {rule: values & -values}
        if witness := (yield situation.only(narrowed(tasks, domains))):
            return witness
        domain &= ~values
    return None


def on_way(situation: Situation, ranked: tuple[Task, ...]) -> Asking[Witness | None]:
    """`ranked` are the same tasks with their most promising ways first."""
    tasks = situation.tasks
    undecided = [index for index, task in enumerate(tasks) if len(task) > 1]
    index = max(undecided, key=lambda index: ranked[index][0].size / len(tasks[index]))
    left = tasks[index]
    for way in ranked[index]:
        rest = situation.only(left if task == tasks[index] else task for task in tasks)
        if witness := (yield rest.having(index, (way,))):
            return witness
        left = tuple(other for other in left if other != way)
    return None


def contested_value(tables: Tables, situation: Situation, guess: list[int]) -> tuple[int, list[int], int] | None:
    """A task that the guess gave another's device by way of a distinct value, those others, and the value's devices."""
    ways = [way for [way] in situation.tasks]
    for index, way in enumerate(ways):
        for rule in way.kind.distinct if (foreign := guess[index] & ~way.mask) else ():
            attribute = tables.attributes[rule]
            devices = spread(attribute.values[lowest(foreign)], attribute.led_by) if not attribute.is_list else 0
            rivals = [i for i, other in enumerate(ways) if rule in other.kind.distinct and other.mask & devices]
            if index in rivals and len(rivals) > 1:
                return index, [other for other in rivals if other != index], devices
    return None


def on_contest(situation: Situation, index: int, rivals: list[int], devices: int) -> Asking[Witness | None]:
    """Either the task or its rivals go without the value."""
    for losers in (rivals, [index]):
        ways = [
            way._replace(mask=way.mask & ~devices) if i in losers else way for i, [way] in enumerate(situation.tasks)
        ]
        if witness := (yield situation.only((way,) for way in ways)):
            return witness
    return None


def on_device(
    tables: Tables, bounds: SupplyBounds, packing: Packing, situation: Situation, guess: list[int]
) -> Asking[Witness | None]:
    """Of a plain task: admin access, then the costliest, then the most cramped."""
    ways = [way for [way] in situation.tasks]

    def urgency(index: int) -> tuple[int, ...]:
        way = ways[index]
        spare = way.mask.bit_count() - way.size
        return spare > 0, way.kind.circles & ORDINARY, -bounds.weights(way)[0], spare

    index = min(range(len(ways)), key=urgency)
    own = ways[index]
    mask = own.mask
    for devices in sorted(_alike_devices(packing, situation, own.mask), key=lambda devices: not devices & guess[index]):
        if mask.bit_count() < own.size:
            break
        rest = situation.only((Way(mask, *way[1:]) if way[:3] == own[:3] else way,) for way in ways)
        if witness := (yield picking(tables, rest, index, lowest(devices))):
            return (*witness[:index], (own.option, witness[index][1] | devices & -devices), *witness[index + 1 :])
        mask &= ~devices
    return None


def _alike_devices(packing: Packing, situation: Situation, mask: int) -> list[int]:
    """Those that serve the same tasks at the same cost, on cards of the same shape."""
    types: dict[Hashable, list[int]] = defaultdict(list)
    for index, [way] in enumerate(situation.tasks):
        types[way.mask, way.kind].append(index)
    alike: dict[Hashable, int] = defaultdict(int)
    shapes: dict[Hashable, int] = {}
    for shape, devices in packing.shapes(situation, list(types.values())):
        number = shapes.setdefault(shape, len(shapes))
        for device, (costs, entry_cost, memberships, exempt, _) in zip(devices, shape.devices, strict=True):
            if mask >> device & 1:
                alike[number, costs, entry_cost, memberships, exempt] |= 1 << device
    return list(alike.values())
