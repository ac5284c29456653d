"""Says why a demand does not fit on a node.

`funnel` follows one request's devices through the checks. If every request has enough by itself, `conflict` finds
what stops them together. `conditions` puts a selector and the values that it met into words; `selectors` and
`spelling` find what it might have been.
"""

from kubedevice.allocator.demand import Demand
from kubedevice.allocator.explain.conflict import Conflict
from kubedevice.allocator.explain.funnel import Survey
from kubedevice.allocator.explain.shortfall import Shortfall
from kubedevice.allocator.views import NodeView

Miss = Shortfall | Conflict


def find_miss(demand: Demand, view: NodeView) -> Miss:
    """For a demand that is known not to fit. Raises AllocationError."""
    survey = Survey(demand, view)
    short = [need for need, funnels in enumerate(survey.funnels) if all(each.is_short for each in funnels)]
    return Shortfall(survey, short) if short else Conflict(survey)
