"""A load says how many things of each type a bin holds, packed into one integer. Any part of a load is a load too."""

from collections.abc import Sequence

WIDTH = 12
MOST = (1 << WIDTH - 1) - 1
"""Of one type. The bit above guards against borrowing."""


class TooMany(Exception):
    """Listing or combining the loads would cost more than it is likely to save."""


def packed(counts: Sequence[int]) -> int:
    return sum([count << WIDTH * index for index, count in enumerate(counts)])


def unpacked(load: int, types: int) -> list[int]:
    return [load >> shift & MOST for shift in range(0, WIDTH * types, WIDTH)]


def guards(types: int) -> int:
    return packed([MOST + 1] * types)
