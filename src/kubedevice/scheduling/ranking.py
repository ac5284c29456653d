"""Finds the best node for pods of one signature, again and again, without trying every node each time."""

from collections import Counter, defaultdict
from collections.abc import Callable

from kubedevice.allocator import Pool
from kubedevice.scheduling.outcome import NodeFit, Status
from kubedevice.scheduling.pod_info import PodInfo
from kubedevice.scheduling.snapshot import NodeInfo, Snapshot


class Ranking:
    """The nodes by score, then by number of pods, then by name. It holds while nothing is removed from the snapshot.

    Each node is filed under the best score that it could have, and is tried only when it comes to the front. One that
    a monotonic plugin has refused is not tried again. Sets of nodes are the bitmasks of `PodCounts`.
    """

    def __init__(self, pod_info: PodInfo, snapshot: Snapshot) -> None:
        self.pod_info, self._snapshot = pod_info, snapshot
        self._open = snapshot.pod_counts.everything
        self._refusals = Counter[Status]()
        self._risky = pod_info.devices.widest_demand.risky_nodes
        for names, status in pod_info.limits:
            others = self._open & ~snapshot.pod_counts.mask_of(names)
            self._refusals[status] += others.bit_count()
            self._open ^= others
            self._risky = self._risky & names
        self._by_score = defaultdict(int, {0: self._open})
        self._unchecked = sorted(self._risky, reverse=True)
        self._additions_seen = len(snapshot.additions)

    def _catch_up(self) -> None:
        snapshot = self._snapshot
        if self._additions_seen == len(snapshot.additions):
            return
        self.pod_info.pre_filter()
        if not self.pod_info.is_monotonic:
            self._by_score[0] = self._open
        # Taking a device can bring a search to an error, or to a better alternative.
        if self._risky or self.pod_info.devices.widest_demand.has_choices:
            added = set(snapshot.additions[self._additions_seen :])
            slices = (each for pool in added if isinstance(pool, Pool) for each in pool.slices)
            names = snapshot.inventory.nodes_near(slices) | {name for name in added if isinstance(name, str)}
            self._unchecked = sorted(self._risky & names | set(self._unchecked), reverse=True)
            self._by_score[0] |= snapshot.pod_counts.mask_of(names)
        self._additions_seen = len(snapshot.additions)

    def best(self, try_node: Callable[[NodeInfo], NodeFit | Status]) -> tuple[NodeInfo, NodeFit] | Counter[Status]:
        """The node and its devices, or else how many nodes give each status. Raises AllocationError."""
        self._catch_up()
        nodes, counts = self._snapshot.nodes, self._snapshot.pod_counts
        # An error on any node stops the pod, even if a better node fits.
        while self._unchecked:
            try_node(nodes[self._unchecked[-1]])
            self._unchecked.pop()
        set_aside, for_now, bound = 0, Counter[Status](), 0
        while True:
            front = counts.emptiest(self._by_score[bound] & self._open & ~set_aside)
            if not front:
                bound = max((each for each in self._by_score if each < bound), default=1)
                if bound > 0:
                    return self._refusals + for_now
            while front:
                bit = front & -front
                front ^= bit
                node = nodes[counts.names[bit.bit_length() - 1]]
                if isinstance(answer := try_node(node), NodeFit):
                    if (score := self.pod_info.score(node, answer)) >= bound:
                        return node, answer
                    self._by_score[bound] ^= bit
                    self._by_score[score] |= bit
                elif answer.transient:
                    set_aside |= bit
                    for_now[answer] += 1
                else:
                    self._open ^= bit
                    self._refusals[answer] += 1
