"""Steers the allocator's search to other devices than the first.

It only ever takes candidates away from a problem and solves that, so what it finds solves the whole problem too.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

from kubedevice.allocator import Problem, Solution, members, solve
from kubedevice.scheduling.pack.cards import Left
from kubedevice.scheduling.pack.usable import DIGITS, Measure
from kubedevice.scheduling.pack.wants import Want

_STEPS = 2000
"""For one steered search. The first solution is in hand, so giving up loses little."""


def solved_within(problem: Problem, like: Solution, devices: Sequence[int], budget: int) -> Solution | None:
    """A solution with the same alternatives, in which each request keeps to its set of devices."""
    needs = []
    for need, choice, allowed in zip(problem.needs, like.choices, devices, strict=True):
        options = []
        for number, option in enumerate(need.options):
            kept = allowed & option.candidates & ~(option.raising | option.underivable)
            options.append(option._replace(candidates=kept if number == choice.option else 0, raising=0, underivable=0))
        needs.append(need._replace(options=tuple(options)))
    answer = solve(problem._replace(needs=tuple(needs)), budget)
    return answer if isinstance(answer, Solution) else None


def other_solutions(
    problem: Problem, first: Solution, want: Want, measure: Measure, left: tuple[Left, ...]
) -> Iterator[Solution]:
    """One for each device that would leave the node otherwise, completed with the devices that are missed least."""
    options = [want.options[need][number] for need, (number, _) in enumerate(first.choices)]
    orders, leaders = [], []
    for need, (option, (number, _)) in enumerate(zip(options, first.choices, strict=True)):
        alike = defaultdict[Hashable, list[int]](list)
        for device in members(problem.needs[need].options[number].candidates):
            if device in option.picks:
                card = want.hardware.card_of.get(device)
                state = None if card is None else (measure.first_like[card], left[card])
                alike[state, option.picks[device], option.values[device]].append(device)
        usable: dict[int, float] = {}
        for devices in alike.values():
            if (after := want.after_pick(left, need, number, devices[0])) is not None:
                usable |= dict.fromkeys(devices, round(measure.room(after).usable(), DIGITS))
                leaders.append((need, devices[0]))
        orders.append(sorted(usable, key=lambda device: (-usable[device], device)))
    for need, leader in leaders:
        value = options[need].values[leader]
        led = [
            [x for x in order if option.values[x] & value] if option.match == options[need].match else order
            for option, order in zip(options, orders, strict=True)
        ]
        led[need] = [leader, *(x for x in led[need] if x != leader)]
        if found := _from_the_front(problem, first, led):
            yield found


def _from_the_front(problem: Problem, first: Solution, orders: list[list[int]]) -> Solution | None:
    """Offers each request only the devices that come first in its order, and then ever more."""
    sizes = [len(choice.devices) for choice in first.choices]
    spares = [len(order) - size for order, size in zip(orders, sizes, strict=True)]
    spare = 0
    while min(spares) >= 0:
        offered = [sum([1 << x for x in order[: size + spare]]) for order, size in zip(orders, sizes, strict=True)]
        if (found := solved_within(problem, first, offered, _STEPS)) or spare >= max(spares):
            return found
        spare = 2 * spare or 1
    return None
