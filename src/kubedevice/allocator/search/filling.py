"""Searches for loads that add up to what is wanted, where there are too many types for a table."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from operator import mul

from kubedevice.allocator.search.loads import MOST, WIDTH, TooMany, guards, packed, unpacked
from kubedevice.allocator.search.steps import Steps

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
