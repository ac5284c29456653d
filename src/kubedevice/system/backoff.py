"""How long to wait before trying again."""

import random


def backoff(failures: int, first: float, longest: float) -> float:
    """Seconds to wait after so many failures in a row. The jitter keeps a fleet from returning all at once."""
    return min(first * 2.0 ** min(failures - 1, 32), longest) * random.uniform(0.8, 1.0)
