"""Picks one load for each bin so that together they are exactly what is wanted."""

from collections.abc import Collection, Sequence
from math import prod

from kubedevice.allocator.search.filling import Filling, tightest_weights
from kubedevice.allocator.search.loads import WIDTH, TooMany, guards, packed
from kubedevice.allocator.search.steps import Steps

_BITS_PER_STEP = 40_000
# In steps.
_SMALL_TABLE, _LARGEST_TABLE, _LONGEST_SEARCH = 1_500, 30_000, 15_000


def cover(
    wanted: Sequence[int], bins: Sequence[Collection[int]], weights: Sequence[Sequence[int]], steps: Steps
) -> list[int] | None:
    """`bins` list their loads in ascending order. `weights` of the types only help to prune. Raises TooMany."""
    table = prod(count + 1 for count in wanted) * sum(map(len, bins)) // _BITS_PER_STEP
    if table > _SMALL_TABLE:
        if (tightest := tightest_weights(wanted, bins, steps)) is None:
            return None
        try:
            filling = Filling(wanted, bins, [*weights[:1], tightest, *weights[1:]], steps)
            return filling.run(_LONGEST_SEARCH if table > _LARGEST_TABLE else table // 3)
        except TooMany:
            if table > _LARGEST_TABLE:
                raise
    steps.spend(table + sum(map(len, bins)) // 6)
    return _by_table(wanted, bins)


def _by_table(wanted: Sequence[int], bins: Sequence[Collection[int]]) -> list[int] | None:
    """Dynamic programming, with a bit for each vector of counts that the bins so far can hold."""
    strides = [1]
    for count in wanted:
        strides.append(strides[-1] * (count + 1))
    cells = strides[-1]
    not_full = [_repeated((1 << strides[i] * count) - 1, strides[i + 1], cells) for i, count in enumerate(wanted)]
    layers: list[tuple[int, dict[int, int]]] = []
    held = 1
    for loads in bins:
        if held >> cells - 1:
            break
        moved, offsets = {0: held}, {0: 0}
        layers.append((held, offsets))
        for load in loads:
            if load:
                index = (load.bit_length() - 1) // WIDTH
                smaller = load - (1 << WIDTH * index)
                if more := moved.get(smaller, 0) & not_full[index]:
                    moved[load] = more = more << strides[index]
                    offsets[load] = offsets[smaller] + strides[index]
                    held |= more
    if not held >> cells - 1:
        return None
    chosen, left, cell, guard = [0] * len(bins), packed(wanted), cells - 1, guards(len(wanted))
    for number, (held, offsets) in reversed(list(enumerate(layers))):
        bits = held.to_bytes(cells // 8 + 1, "little")
        # Later bins get as little as possible, which makes for a witness close to the first solution.
        for load, offset in offsets.items():
            if (left | guard) - load & guard == guard and bits[cell - offset >> 3] >> (cell - offset & 7) & 1:
                chosen[number], left, cell = load, left - load, cell - offset
                break
    return chosen


def _repeated(pattern: int, period: int, length: int) -> int:
    while period < length:
        pattern |= pattern << period
        period *= 2
    return pattern & (1 << length) - 1
