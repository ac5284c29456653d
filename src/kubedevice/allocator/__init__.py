"""Chooses devices for a pod's claims on one node, as kube-scheduler would. It does no I/O.

An `Inventory` keeps what is published and what is held, and a `Demand` is a pod's claims compiled against it.
`allocate` translates a demand on one node to a `Problem` of bitmasks and integers, and has `search` solve it.
`allocations` turns the solution into AllocationResults. Other packages import only from here and from `explain`.
"""

from kubedevice.allocator.allocation import allocate, allocations, count_copies
from kubedevice.allocator.capacity import spelling
from kubedevice.allocator.demand import Alternative, Demand, MissingClass
from kubedevice.allocator.inventory import Inventory
from kubedevice.allocator.likeness import Reads, holdings, layout
from kubedevice.allocator.pools import IndexedSlice, Pool, Use, group_into_pools
from kubedevice.allocator.problem import Impossible, Problem, Solution, members
from kubedevice.allocator.search import DEFAULT_BUDGET, SCHEDULER_STEP_LIMIT, scheduler_steps, solve
from kubedevice.allocator.selection import in_turn
from kubedevice.allocator.together import allocate_together
from kubedevice.allocator.translation import AllocationError, translate
from kubedevice.allocator.views import NodeView

__all__ = [
    "DEFAULT_BUDGET",
    "SCHEDULER_STEP_LIMIT",
    "AllocationError",
    "Alternative",
    "Demand",
    "Impossible",
    "IndexedSlice",
    "Inventory",
    "MissingClass",
    "NodeView",
    "Pool",
    "Problem",
    "Reads",
    "Solution",
    "Use",
    "allocate",
    "allocate_together",
    "allocations",
    "count_copies",
    "group_into_pools",
    "holdings",
    "in_turn",
    "layout",
    "members",
    "scheduler_steps",
    "solve",
    "spelling",
    "translate",
]
