"""Picks one load for each bin so that together they are exactly what is wanted.

A load says how many things of each type a bin holds, packed into one integer. Any part of a load is a load too.
A table of sums does it where there are few types, and a search where there are many.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from math import prod
from operator import mul

from kubedevice.allocator.search.steps import Steps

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


_ROUNDS, _MOST_WEIGHINGS = 60, 12_000
_WHOLE = 1 << 24


def tightest_weights(wanted: Sequence[int], bins: Sequence[Collection[int]], steps: Steps) -> list[int] | None:
    """Weights by which the bins have little to spare, or None if some show that they cannot hold what is wanted.

    Each round fills every bin with its heaviest load, then makes the types heavier that fall short.
    """
    units = [1 << WIDTH * index for index in range(len(wanted))]
    copies = Counter(map(id, bins))
    fullest = []
    for key, loads in {id(loads): loads for loads in bins}.items():
        steps.spend(len(loads) * len(units) // 40)
        full = [unpacked(load, len(units)) for load in loads if not any(load + unit in loads for unit in units)]
        fullest.append((copies[key], full))
    weights = best = [_WHOLE] * len(wanted)
    least_spare = float("inf")
    for turn in range(min(_ROUNDS, _MOST_WEIGHINGS // sum(len(full) for _, full in fullest))):
        held = [0] * len(wanted)
        for count, full in fullest:
            steps.spend(1 + len(full) * (4 + len(units)) // 60)
            heaviest = max(full, key=lambda load: sum(map(mul, load, weights)))
            held = [before + count * more for before, more in zip(held, heaviest, strict=True)]
        if (spare := sum(map(mul, held, weights)) / sum(map(mul, wanted, weights))) < 1:
            return None
        if spare < least_spare:
            least_spare, best = spare, weights
        shortfalls = [max(-1, (want - have) / want) for want, have in zip(wanted, held, strict=True)]
        weights = [
            1 + int(each * (1 + short * 3 / (turn + 5))) for each, short in zip(weights, shortfalls, strict=True)
        ]
    return best


class Filling:
    """Fills bin after bin as far as it goes, and remembers what could not be held by the rest."""

    def __init__(
        self, wanted: Sequence[int], bins: Sequence[Collection[int]], weights: Sequence[Sequence[int]], steps: Steps
    ) -> None:
        self._wanted, self._steps, self._guard = wanted, steps, guards(len(wanted))
        self._weights = weights = list(
            dict.fromkeys([*(tuple(each) for each in weights if any(each)), (1,) * len(wanted)])
        )
        self._heaviest_first = sorted(range(len(wanted)), key=lambda index: -weights[0][index])
        alike: dict[int, list[int]] = {}
        for number, loads in enumerate(bins):
            alike.setdefault(id(loads), []).append(number)
        self._order = [
            number for same in sorted(alike.values(), key=lambda same: len(bins[same[0]])) for number in same
        ]
        self._bins = [bins[number] for number in self._order]
        ranked = {key: self._ranked(bins[same[0]]) for key, same in alike.items()}
        self._loads = [ranked[id(loads)] for loads in self._bins]
        best = {
            key: [max(column) for column in zip(*[w for w, _ in loads], strict=True)] for key, loads in ranked.items()
        }
        self._room_after = [[0] * len(weights)]
        for loads in reversed(self._bins[1:]):
            self._room_after.insert(0, [a + b for a, b in zip(self._room_after[0], best[id(loads)], strict=True)])

    def _ranked(self, loads: Collection[int]) -> list[tuple[list[int], int]]:
        self._steps.spend(len(loads) * (2 + len(self._weights)) // 12)
        columns = list(zip(*self._weights, strict=True))
        weighed = {0: [0] * len(self._weights)}
        for load in loads:
            if load:
                index = (load.bit_length() - 1) // WIDTH
                weighed[load] = [
                    a + b for a, b in zip(weighed[load - (1 << WIDTH * index)], columns[index], strict=True)
                ]
        return sorted([(weight, load) for load, weight in weighed.items()], reverse=True)

    def run(self, most_steps: int) -> list[int] | None:
        """Raises TooMany."""
        stop_at = self._steps.left - most_steps
        failed: set[tuple[int, int]] = set()
        lefts = [packed(self._wanted)]
        pending = [self._fillings(0, lefts[0])]
        while pending:
            if self._steps.left < stop_at:
                raise TooMany
            if (load := next(pending[-1], None)) is None:
                pending.pop()
                failed.add((len(pending), lefts.pop()))
            elif not (left := lefts[-1] - load):
                loads = dict(zip(self._order, map(int.__sub__, lefts, [*lefts[1:], 0]), strict=False))
                return [loads.get(number, 0) for number in range(len(self._bins))]
            elif len(pending) < len(self._bins) and (len(pending), left) not in failed:
                lefts.append(left)
                pending.append(self._fillings(len(pending), left))
        return None

    def _fillings(self, number: int, left: int) -> Iterator[int]:
        counts, guard, loads = unpacked(left, len(self._wanted)), self._guard, self._bins[number]
        least = [
            sum(map(mul, each, counts)) - room
            for each, room in zip(self._weights, self._room_after[number], strict=True)
        ]
        units = [1 << WIDTH * index for index in self._heaviest_first if counts[index]]
        # If the bins that remain are all alike, this one may as well take the heaviest thing.
        must = units[0] * MOST if loads is self._bins[-1] else 0
        self._steps.spend(3)
        for tried, (weight, load) in enumerate(self._loads[number]):
            if weight[0] < least[0]:
                return
            if not tried % 32:
                self._steps.spend(1)
            if (must and not load & must) or (left | guard) - load & guard != guard:
                continue
            self._steps.spend(1)
            if all(map(int.__ge__, weight, least)) and not any(
                left - load & unit * MOST and load + unit in loads for unit in units
            ):
                yield load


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
