"""Favours the nodes whose CPU and memory would be equally full."""

import math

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

    def score(self, node: NodeInfo) -> int:
        after = self._balance(node, 1)
        if self._scores_change:
            return MAX_SCORE // 2 + (MAX_SCORE // 2 + after - self._balance(node, 0)) // 2
        return after

    def _balance(self, node: NodeInfo, pods: int) -> int:
        used = []
        for name, wanted in self._wanted:
            size, free = size_and_free(self.snapshot, node, name)
            if size:
                used.append(min(1, (size - free + pods * wanted) / size))
        if len(used) == 2:  # the same in theory, but it rounds as kube-scheduler does
            deviation = abs(used[0] - used[1]) / 2
        else:
            deviation = math.sqrt(sum((each - sum(used) / len(used)) ** 2 for each in used) / (len(used) or 1))
        return int((1 - deviation) * MAX_SCORE)
