"""Bipartite matching of takers, each of which wants several bits of its mask, to bits."""

from collections.abc import Sequence

from kubedevice.allocator.search.steps import Steps


class Matching:
    """A maximum matching of takers to bits, or else the takers that cannot all be served."""

    def __init__(self, wants: Sequence[tuple[int, int]], steps: Steps) -> None:
        """`wants` are pairs of a mask and a count."""
        self.given = [0] * len(wants)
        self.starved: list[int] = []
        """Empty if all are served. Otherwise takers that want more bits than their masks have together."""
        self._masks = [mask for mask, _ in wants]
        self._owners: dict[int, int] = {}
        self._free = -1
        self._steps = steps
        steps.spend(1 + sum([count for _, count in wants]) // 6)
        for taker, (mask, count) in enumerate(wants):
            for _ in range(count):
                if free := mask & self._free:
                    self._free ^= (bit := free & -free)
                    self.given[taker] |= bit
                    self._owners[bit] = taker
                elif not self._augment(taker):
                    return

    def attainable(self, taker: int) -> int:
        """The bits that it has in some matching that serves everyone."""
        spare, others = self._free | self.given[taker], list(range(len(self.given)))
        while not self.starved:
            self._steps.spend(1 + len(others) // 20)
            stuck = []
            for other in others:
                if self._masks[other] & spare:
                    spare |= self.given[other]
                else:
                    stuck.append(other)
            if len(stuck) == len(others):
                return self._masks[taker] & spare
            others = stuck[::-1]
        return 0

    def _augment(self, start: int) -> bool:
        came_from = {start: (start, 0)}
        queue, visited = [start], self.given[start]
        for taker in queue:
            if free := self._masks[taker] & self._free:
                self._free ^= (bit := free & -free)
                while bit:
                    self._owners[bit] = taker
                    previous, yielded = came_from[taker]
                    self.given[taker] ^= bit | yielded
                    taker, bit = previous, yielded
                self._steps.spend(1 + len(queue) // 10)
                return True
            while unvisited := self._masks[taker] & ~visited:
                owner = self._owners[bit := unvisited & -unvisited]
                visited |= self.given[owner]
                came_from[owner] = taker, bit
                queue.append(owner)
        self.starved = sorted(queue)
        return False
