"""How long something took, kept in constant space."""

from bisect import bisect_left
from itertools import accumulate

BOUNDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 45.0, float("inf"))


class Durations:
    """A histogram of how long calls took, with a count of those that failed."""

    def __init__(self) -> None:
        self._counts = [0] * len(BOUNDS)
        self.seconds = 0.0
        self.failures = 0

    def record(self, seconds: float, failed: bool = False) -> None:
        self._counts[bisect_left(BOUNDS, seconds)] += 1
        self.seconds += seconds
        self.failures += failed

    @property
    def count(self) -> int:
        return sum(self._counts)

    def buckets(self) -> list[tuple[float, int]]:
        """Each bound, with how many took no longer."""
        return list(zip(BOUNDS, accumulate(self._counts), strict=True))
