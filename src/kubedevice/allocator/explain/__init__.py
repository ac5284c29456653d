"""Says why a demand does not fit on a node.

`funnel` follows one request's devices through the checks. If every request has enough by itself, `conflict` finds
what stops them together. `conditions` puts a selector and the values that it met into words; `selectors`
finds what it might have been. `lack` measures how far the node is from serving all the requests.
"""

from kubedevice.allocator.demand import Demand
from kubedevice.allocator.explain import selectors
from kubedevice.allocator.explain.conditions import describe_failure
from kubedevice.allocator.explain.conflict import Conflict
from kubedevice.allocator.explain.funnel import Funnel, Stage, Survey
from kubedevice.allocator.explain.lack import pooled_lack
from kubedevice.allocator.explain.selectors import Seen
from kubedevice.allocator.explain.shortfall import Shortfall, untolerated_taints
from kubedevice.allocator.explain.supply import offers_of
from kubedevice.allocator.views import NodeView

__all__ = [
    "Funnel",
    "Miss",
    "Seen",
    "Shortfall",
    "Stage",
    "Survey",
    "describe_failure",
    "find_miss",
    "like_miss",
    "offers_of",
    "pooled_lack",
    "selectors",
    "untolerated_taints",
]

Miss = Shortfall | Conflict


def find_miss(demand: Demand, view: NodeView) -> Miss:
    """For a demand that is known not to fit. Raises AllocationError."""
    survey = Survey(demand, view)
    short = [need for need, funnels in enumerate(survey.funnels) if all(each.is_short for each in funnels)]
    return Shortfall(survey, short) if short else Conflict(survey)


def like_miss(miss: Miss, view: NodeView) -> Miss:
    """What `find_miss` would give for a node with the same `layout` and `holdings`."""
    if view is miss.survey.view:
        return miss
    other = object.__new__(type(miss))
    vars(other).update(vars(miss), survey=miss.survey.on(view))
    return other
