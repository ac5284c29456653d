"""The allocator's front door.

How many times over a node can serve one demand.
"""

from functools import lru_cache

from kubedevice.allocator.demand import Demand
from kubedevice.allocator.problem import Impossible, OutOfSteps, Problem, Raised, Solution
from kubedevice.allocator.search import solve
from kubedevice.allocator.translate import device_error, translate
from kubedevice.allocator.views import NodeView

_solve_once = lru_cache(maxsize=4096)(solve)


def allocate(demand: Demand, view: NodeView, budget: int) -> Solution | Impossible | OutOfSteps:
    """Finds the devices without taking them. Raises AllocationError."""
    answer = _solve_once(translate(demand, view), budget)
    if isinstance(answer, Raised):
        claim, alternatives = demand.requests[answer.need]
        raise device_error(claim, alternatives[answer.option], view, answer.device)
    return answer


@lru_cache(maxsize=8192)
def _step(problem: Problem, budget: int) -> Problem | bool:
    """What is left after one more. Otherwise, whether it is certain that no more fit."""
    answer = solve(problem, budget)
    return _after(problem, answer) if isinstance(answer, Solution) else not isinstance(answer, OutOfSteps)


def count_copies(problem: Problem, most: int, budget: int) -> tuple[int, bool]:
    """Each takes the devices that the scheduler would give it. Returns the number, and whether it is certain."""
    for count in range(most):
        left = _step(problem, budget)
        if isinstance(left, bool):
            return count, left
        if left == problem:
            break
        problem = left
    return most, True


def _after(problem: Problem, solution: Solution) -> Problem:
    supply, draws, taken = list(problem.supply), list(problem.draws), 0
    for need, (index, devices) in zip(problem.needs, solution.choices, strict=True):
        option = need.options[index]
        for device in () if option.admin else devices:
            taken |= 1 << device
            for resource, amount in (draws[device] if draws else ()) + (option.shares[device] if option.shares else ()):
                supply[resource] -= amount
            if draws:
                draws[device] = ()  # a shared device pays its counters once
    free = ~(taken & ~problem.shareable)
    needs = (
        need._replace(options=tuple(o if o.admin else o._replace(candidates=o.candidates & free) for o in need.options))
        for need in problem.needs
    )
    return problem._replace(needs=tuple(needs), supply=tuple(supply), draws=tuple(draws))
