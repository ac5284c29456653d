"""The ways in which the walk can end, a solution or an error, each as a situation that must be feasible."""

from collections.abc import Iterator
from typing import NamedTuple

from kubedevice.allocator.problem import Option, members
from kubedevice.allocator.search.masks import lowest
from kubedevice.allocator.search.situation import Situation, Witness
from kubedevice.allocator.search.tables import Tables, Task


class Goal(NamedTuple):
    """One way in which the walk can end, with a solution or with an error."""

    situation: Situation
    """It starts with the need that the walk is at. For an error, a last task stands for coming to the device."""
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


def _broken_constraints(tables: Tables, whole: Situation, position: int, option: Option) -> Iterator[Goal]:
    """`All` takes its devices up to one that a constraint refuses, for their own sake or for an earlier pick's."""
    needs, rules = tables.problem.needs, tables.problem.rules
    way = tables.way(needs[position].claim, option._replace(rules=()), 0)
    seen = {rule: 0 if rules[rule].distinct else -1 for rule in option.rules}
    taken, tried = 0, set()
    for device in members(option.everything or 0):
        if not way.mask >> device & 1:
            return
        taken |= 1 << device
        tasks: tuple[Task, ...] = (*whole.tasks[:position], (way._replace(mask=taken, size=taken.bit_count()),))
        for rule in option.rules:
            attribute, distinct = tables.attributes[rule], rules[rule].distinct
            values = attribute.values[device]
            if not values or bool(seen[rule] & values) == distinct:
                yield Goal(whole.only(tasks), position, option.size)
                return
            seen[rule] = seen[rule] | values if distinct else seen[rule] & values
            clashing = attribute.devices(values) if distinct else ~attribute.having[lowest(seen[rule])]
            if (rule, clashing) in tried:
                continue
            tried.add((rule, clashing))
            for earlier, task in enumerate(tasks[:position]):
                for other in task:
                    if other.mask & clashing and rule in needs[earlier].options[other.option].rules:
                        tables.steps.spend(1 + position // 20)
                        yield Goal(
                            whole.only(tasks).having(earlier, (other,)), position, option.size, (earlier, clashing)
                        )
