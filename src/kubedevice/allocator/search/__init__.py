"""Solves a Problem as Kubernetes' depth-first search would, without its dead ends.

`walk` is that search. `guide` prunes it by asking `feasibility`, which may decide things in any order.
docs/internals/search.md has the outline.
"""

from kubedevice.allocator.search.scheduler import SCHEDULER_STEP_LIMIT, scheduler_steps
from kubedevice.allocator.search.shortages import shortage
from kubedevice.allocator.search.solving import feasible, solve
from kubedevice.allocator.search.steps import DEFAULT_BUDGET

__all__ = ["DEFAULT_BUDGET", "SCHEDULER_STEP_LIMIT", "feasible", "scheduler_steps", "shortage", "solve"]
