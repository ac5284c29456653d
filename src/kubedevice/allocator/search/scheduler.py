"""Estimates how long kube-scheduler's own search takes.

It scans every device for every slot, counts nothing ahead, and up to 1.35 tries each order of the same devices.
It ends where our walk does, having gone through every earlier branch in full.
"""

from kubedevice.allocator.problem import Problem, Solution
from kubedevice.allocator.search.masks import union
from kubedevice.allocator.search.solving import traced
from kubedevice.allocator.search.steps import Steps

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
    from kubedevice.allocator.search.dead_ends import wasted_picks

    scan = devices * effort
    return int(min(limit, direct + scan * wasted_picks(problem, trail, ascending, limit / scan, Steps(_BUDGET))))
