"""Favours the nodes whose CPU and memory would be equally full."""

import math
from collections.abc import Sequence

from kubedevice.scheduling.interface import MAX_SCORE, Plugin
from kubedevice.scheduling.plugins.node_resources_fit import NodeResourcesFit, is_scored, size_and_free
from kubedevice.scheduling.snapshot import NodeInfo


class NodeResourcesBalancedAllocation(Plugin):
    """Scores by the standard deviation of the used fractions of a node's resources, with the pod added."""

    node_local = True
    sign = staticmethod(NodeResourcesFit.sign)

    def set_up(self) -> None:
        requests = self.snapshot.requests(self.spec)
        self._wanted = [(x, requests.get(x, 0)) for x in self.profile.balanced_resources if is_scored(x, requests)]
        self._scores_change = self.snapshot.configuration.release.scores_change_of_balance
        self.skips_score = not any(amount for _, amount in self._wanted)
        self.reads_devices = any(name in self.snapshot.classes for name, _ in self._wanted)

    def score_each(self, nodes: Sequence[NodeInfo]) -> list[int]:
        after = self._balances(nodes, 1)
        if not self._scores_change:
            return after
        half = MAX_SCORE // 2
        return [half + (half + new - old) // 2 for new, old in zip(after, self._balances(nodes, 0), strict=True)]

    def _balances(self, nodes: Sequence[NodeInfo], pods: int) -> list[int]:
        balances = []
        for node in nodes:
            used = []
            for name, wanted in self._wanted:
                if size := node.allocatable.get(name):
                    free = node.left[name]
                else:
                    size, free = size_and_free(self.snapshot, node, name)
                if size:
                    fraction = (size - free + pods * wanted) / size
                    used.append(fraction if fraction < 1 else 1)
            # For two it is the same in theory, but this rounds as kube-scheduler does.
            deviation = abs(used[0] - used[1]) / 2 if len(used) == 2 else _standard_deviation(used)
            balances.append(int((1 - deviation) * MAX_SCORE))
        return balances


def _standard_deviation(values: Sequence[float]) -> float:
    return math.sqrt(sum((each - sum(values) / len(values)) ** 2 for each in values) / (len(values) or 1))
