"""Estimates how long kube-scheduler's own search takes.

The branches that it goes through in vain are sized up by random descents (Knuth's method).
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import cycle, islice
from random import Random

from kubedevice.allocator.problem import Choice, Problem, Solution, members
from kubedevice.allocator.search.masks import union
from kubedevice.allocator.search.situation import Situation, picking
from kubedevice.allocator.search.solving import traced
from kubedevice.allocator.search.steps import Exhausted, Steps
from kubedevice.allocator.search.tables import Tables

_DESCENTS = 32

_Branch = tuple[Situation, int]
"""A situation whose first task has one way left, and the devices that lead nowhere as its next pick."""


def wasted_picks(problem: Problem, trail: tuple[Choice, ...], ascending: bool, limit: float, steps: Steps) -> float:
    """Before the search comes to the trail, or in all if that is empty. It stops counting past the limit."""
    random = Random(0)
    samples: list[list[float]] = []
    with suppress(Exhausted):
        tables = Tables(problem, steps)
        branches = list(_dead_ends(tables, trail, ascending))
        samples = [[] for _ in branches]
        for (situation, first), own in islice(
            cycle(zip(branches, samples, strict=True)), max(_DESCENTS, len(branches))
        ):
            own.append(_descend(tables, situation, first, random, ascending, limit * _DESCENTS))
            if own[-1] >= limit * _DESCENTS:
                return limit
    return sum(sum(own) / len(own) for own in samples if own)


def _dead_ends(tables: Tables, trail: tuple[Choice, ...], ascending: bool) -> Iterator[_Branch]:
    """The branches before the trail, or all if there is none."""
    situation = Situation(tables.tasks(), tables.packed.full)
    for chosen, devices in trail or [Choice(len(tables.problem.needs[0].options), ())]:
        for way in situation.tasks[0]:
            if way.option < chosen and way.mask:
                yield situation.having(0, (way,)), way.mask
        situation = situation.having(0, tuple(way for way in situation.tasks[0] if way.option == chosen))
        for device in devices:
            [way] = situation.tasks[0]
            if earlier := way.mask & (1 << device) - 1:
                yield situation, earlier
            if not way.mask >> device & 1:
                return
            situation = picking(tables, _above(situation, device) if ascending else situation, 0, device)
        situation = situation.only(situation.tasks[1:])


def _above(situation: Situation, device: int) -> Situation:
    [way] = situation.tasks[0]
    return situation.having(0, (way._replace(mask=way.mask & -(1 << device)),))


def _descend(tables: Tables, situation: Situation, first: int, random: Random, ascending: bool, enough: float) -> float:
    """One estimate of how many picks the branch holds. Each is followed by a scan of the devices."""
    position = len(tables.problem.needs) - len(situation.tasks)
    total, width, choices, picked = 0.0, 1.0, first, 0
    while choices and total < enough:
        everything = tables.problem.needs[position].options[situation.tasks[0][0].option].everything is not None
        if everything:
            choices &= -choices
        device = random.choice(list(members(choices)))
        before, picked = picked, picked | 1 << device
        width *= choices.bit_count()
        if ascending and not everything:
            # Descending in any order and dividing it out varies far less. A set comes up once for each of its
            # devices that may go first, times the orders of the others.
            width *= max((before & first).bit_count(), 1) / (picked & first).bit_count() / max(before.bit_count(), 1)
        total += width
        situation = picking(tables, situation, 0, device)
        if not situation.tasks[0][0].size:
            position, situation, picked, first = position + 1, situation.only(situation.tasks[1:]), 0, -1
            if not (ways := [way for task in situation.tasks[:1] for way in task if way.mask]):
                break
            width *= len(ways)
            situation = situation.having(0, (random.choice(ways),))
        choices = situation.tasks[0][0].mask
    return total


SCHEDULER_STEP_LIMIT = 35_000_000
"""About how many devices kube-scheduler 1.34 looks at in the 10 s that it gives a node."""

_BUDGET = 10_000


def scheduler_steps(problem: Problem, limit: int = SCHEDULER_STEP_LIMIT, *, ascending: bool = False) -> int:
    """How many devices it looks at, up to `limit`. With `ascending`, as 1.36 does: each set in one order only."""
    options = [option for need in problem.needs for option in need.options]
    devices = max(union(each.candidates | each.raising for each in options).bit_length(), len(problem.draws), 1)
    # Checking a device against constraints or counters takes it that much longer.
    effort = 1 + bool(problem.rules) + 2 * bool(problem.supply)
    answer, walk = traced(problem, Steps(_BUDGET))
    trail = answer.choices if isinstance(answer, Solution) else tuple(walk.trail if walk else ())
    direct = sum(device + 1 for choice in trail for device in choice.devices) or devices
    if walk and not walk.backtracked:
        return min(limit, direct)

    scan = devices * effort
    return int(min(limit, direct + scan * wasted_picks(problem, trail, ascending, limit / scan, Steps(_BUDGET))))
