"""The ways in which the walk can end, a solution or an error, each as a situation that must be feasible."""

from collections.abc import Iterator
from typing import NamedTuple

from kubedevice.allocator.problem import Option, members
from kubedevice.allocator.search.situation import Situation, Witness
from kubedevice.allocator.search.tables import Tables, Task


class Goal(NamedTuple):
    """One way in which the walk can end, with a solution or with an error."""

    situation: Situation
    """It starts with the need that the walk is at. For an error, the last tasks stand for coming to the device."""
    horizon: int
    """The need that raises, or the number of needs."""
    size: int = 0
    """Of the option that raises, which must be within the claim's limit."""
    culprit: tuple[int, int] | None = None
    """An earlier need that must pick one of these devices, for a constraint to break."""
    witness: Witness | None = None
    guess: tuple[int, ...] = ()
    """Without a witness: the devices of an earlier one."""


def solution_goal(tables: Tables) -> Goal:
    return Goal(Situation(tables.tasks(), tables.packed.full), len(tables.problem.needs))


def error_goals(tables: Tables, whole: Situation) -> Iterator[Goal]:
    """If the walk can come to an error, one of these is feasible. With list attributes one may be so in vain."""
    for position, (claim, options) in enumerate(tables.problem.needs):
        for option in options:
            if option.size and option.raising:
                tables.steps.spend(1 + position // 20)
                yield Goal(
                    whole.only((*whole.tasks[:position], (tables.glance(claim, option),))), position, option.size
                )
            if option.everything and option.rules:
                yield from _broken_constraints(tables, whole, position, option)
            elif option.size and option.underivable:
                yield from _failed_derivations(tables, whole, position, option)


def _failed_derivations(tables: Tables, whole: Situation, position: int, option: Option) -> Iterator[Goal]:
    """The request's first pick is a device that passes every check before the attribute that fails on it."""
    left = option.underivable & option.candidates
    for count, rule in enumerate(option.rules):
        attribute = tables.attribute(option, rule)
        if failing := left & ~attribute.devices(attribute.domain):
            tables.steps.spend(1 + position // 20)
            one = option._replace(candidates=failing, size=1, rules=option.rules[:count])
            way = tables.way(tables.problem.needs[position].claim, one, 0)
            yield Goal(whole.only((*whole.tasks[:position], (way,))), position, option.size)
            left ^= failing


def _broken_constraints(tables: Tables, whole: Situation, position: int, option: Option) -> Iterator[Goal]:
    """`All` takes its devices up to one that a constraint refuses, for their own sake or for an earlier pick's."""
    needs, rules = tables.problem.needs, tables.problem.rules
    way = tables.way(needs[position].claim, option._replace(rules=()), 0)
    # The device that is refused needs no room for its share.
    last = tables.way(needs[position].claim, option._replace(rules=(), shares=()), 0)
    seen = {rule: 0 if rules[rule].distinct else -1 for rule in option.rules}
    taken, tried = 0, set()
    for device in members(option.everything or 0):
        if taken & ~way.mask or not last.mask >> device & 1:
            return
        parts = [(way, taken), (last, 1 << device)] if option.shares else [(way, taken | 1 << device)]
        own = [(each._replace(mask=mask, size=mask.bit_count()),) for each, mask in parts if mask]
        tasks: tuple[Task, ...] = (*whole.tasks[:position], *own)
        taken |= 1 << device
        for rule in option.rules:
            values, distinct = tables.attribute(option, rule).values[device], rules[rule].distinct
            if not values or bool(seen[rule] & values) == distinct:
                yield Goal(whole.only(tasks), position, option.size)
                return
            seen[rule] = seen[rule] | values if distinct else seen[rule] & values
            at_stake = values if distinct else seen[rule] & -seen[rule]
            if (rule, at_stake) in tried:
                continue
            tried.add((rule, at_stake))
            for earlier, task in enumerate(tasks[:position]):
                for other in task:
                    if rule not in (theirs := needs[earlier].options[other.option]).rules:
                        continue
                    having = tables.attribute(theirs, rule).devices(at_stake)
                    if other.mask & (clashing := having if distinct else ~having):
                        tables.steps.spend(1 + position // 20)
                        yield Goal(
                            whole.only(tasks).having(earlier, (other,)), position, option.size, (earlier, clashing)
                        )
