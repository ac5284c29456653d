"""Finds the best node for one shape of pod, again and again, without trying every node each time."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterable, Mapping

from kubedevice.placement.nodes import NOT_SELECTED
from kubedevice.placement.shape import OUT_OF_STEPS, Offer, Shape


class Ranking:
    """Nodes by regret, then number of pods, then name.

    It holds only while nothing is released, and rests on this: a node that did not fit never will. Each node is
    queued with the best rank that it could have, and is tried only when it comes to the front.
    """

    def __init__(self, shape: Shape, pod_counts: Mapping[str, int]) -> None:
        self.shape = shape
        self._pod_counts = pod_counts
        possible = shape.possible_nodes()
        names = pod_counts.keys() if possible is None else pod_counts.keys() & possible
        self._names = names
        self._queue = [(0, pod_counts[name], name) for name in names]
        heapq.heapify(self._queue)
        self._refused: dict[str, str] = {}
        self._reasons = Counter({NOT_SELECTED: len(pod_counts) - len(names)})
        self._risky = shape.widest_demand.risky_nodes & names
        self._unchecked = sorted(self._risky, reverse=True)
        self.needs_news = bool(self._risky) or shape.widest_demand.has_choices
        """Whether `changed` must be called. Taking a device can bring a search to an error or a better alternative."""

    def changed(self, node_names: Iterable[str]) -> None:
        names = {name for name in node_names if name in self._names}
        self._unchecked = sorted(self._risky & names | set(self._unchecked), reverse=True)
        for name in names if self.shape.widest_demand.has_choices else ():
            heapq.heappush(self._queue, (0, self._pod_counts[name], name))

    def best(self, try_node: Callable[[str], Offer | str]) -> tuple[str, Offer] | Counter[str]:
        """The node and its offer, or else how many nodes give each reason. Raises AllocationError."""
        # An error on any node stops the pod, even if a better node fits.
        while self._unchecked:
            try_node(self._unchecked[-1])
            self._unchecked.pop()
        undecided: set[str] = set()
        found = self._first_fit(try_node, undecided)
        for name in undecided:
            heapq.heappush(self._queue, (0, self._pod_counts[name], name))
        return found or self._reasons + Counter({OUT_OF_STEPS: len(undecided)})

    def _first_fit(self, try_node: Callable[[str], Offer | str], undecided: set[str]) -> tuple[str, Offer] | None:
        queue = self._queue
        while queue:
            regret, pods, name = queue[0]
            if name in self._refused or name in undecided:
                heapq.heappop(queue)
            elif pods != self._pod_counts[name]:
                if self.shape.widest_demand.has_choices:
                    heapq.heappop(queue)  # `changed` has queued it afresh
                else:
                    heapq.heapreplace(queue, (regret, self._pod_counts[name], name))
            elif isinstance(offer := try_node(name), Offer):
                if offer.regret <= regret:
                    return name, offer
                heapq.heapreplace(queue, (offer.regret, pods, name))
            elif offer == OUT_OF_STEPS:
                undecided.add(name)
            else:
                self._refused[name] = offer
                self._reasons[offer] += 1
        return None
