"""The allocator's front door."""

from functools import lru_cache

from kubedevice.allocator.demand import Demand
from kubedevice.allocator.problem import Impossible, OutOfSteps, Raised, Solution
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
