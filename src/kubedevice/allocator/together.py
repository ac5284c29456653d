"""Chooses the devices of several pods at once. kube-scheduler never does, so this only shows what is possible."""

from collections import defaultdict
from collections.abc import Sequence

from kubedevice.allocator.demand import Demand
from kubedevice.allocator.pools import IndexedSlice, Pool
from kubedevice.allocator.problem import Choice, Need, Option, Solution
from kubedevice.allocator.search import solve
from kubedevice.allocator.translation import translate
from kubedevice.allocator.views import NodeView


class _JointView(NodeView):
    """All the slices that some nodes see, in one numbering. Which devices each may use is left to its own view."""

    def __init__(self, views: Sequence[NodeView]) -> None:
        super().__init__(views[0].node, (), (), views[0].configuration)
        seen: dict[Pool, dict[IndexedSlice, int]] = defaultdict(dict)
        for indexed in (indexed for view in views for indexed, _ in view.slices):
            seen[indexed.pool][indexed] = indexed.everything
        for pool, slices in seen.items():
            self._add(pool, slices)
        self.pools, self.counter_pools = list(seen), [pool for pool in seen if pool.counters.left]


def allocate_together(pods: Sequence[tuple[Demand, NodeView]], budget: int) -> list[Solution] | None:
    """Devices for each demand on its node, or None if none were found. It takes none. Raises AllocationError."""
    views = list(dict.fromkeys(view for _, view in pods))
    whole = _JointView(views) if len(views) > 1 else views[0]
    starts = dict(whole.slices)

    def renumbered(devices: int, view: NodeView) -> int:
        return sum((devices >> first & indexed.everything) << starts[indexed] for indexed, first in view.slices)

    def narrowed(option: Option, own: Option, view: NodeView) -> Option:
        candidates = option.candidates & renumbered(own.candidates & ~own.underivable, view)
        everything = None if own.everything is None else renumbered(own.everything, view)
        return option._replace(candidates=candidates, size=own.size, everything=everything, raising=0, underivable=0)

    problem = translate(Demand([claim for demand, _ in pods for claim in demand.claims], pods[0][0].inventory), whole)
    alone = {pod: translate(*pod).needs for pod in set(pods)}
    needs = (
        Need(need.claim, tuple(narrowed(*options, view) for options in zip(need.options, own.options, strict=True)))
        for need, (own, view) in zip(problem.needs, [(x, pod[1]) for pod in pods for x in alone[pod]], strict=True)
    )
    if not isinstance(answer := solve(problem._replace(needs=tuple(needs)), budget), Solution):
        return None
    choices = iter(answer.choices)
    return [Solution(tuple(_seen_from(view, whole, next(choices)) for _ in demand.requests)) for demand, view in pods]


def _seen_from(view: NodeView, whole: NodeView, choice: Choice) -> Choice:
    starts = dict(view.slices)
    return choice._replace(devices=tuple(starts[indexed] + at for indexed, at in map(whole.place, choice.devices)))
