"""The measure: how much of a node's idle devices the pods of the known shapes could still use.

Nobody knows which pods will come, so it is the sum of three estimates:

- what pods of one shape would fill, on average over the shapes, as common as they are;
- the same for the shape that would fill the most;
- all that is idle on the cards where a pod of any shape could still start.

The number of pods is limited by devices, CPU and memory. docs/reference/pack.md says why each estimate is there.
"""

from collections.abc import Mapping
from functools import cache, lru_cache
from math import inf
from sys import maxsize
from typing import NamedTuple

from kubedevice.scheduling.pack.cards import Hardware, Left, Pick, copies
from kubedevice.scheduling.pack.shapes import Tally
from kubedevice.scheduling.pack.wants import Domain, Source, Want

DIGITS = 12
"""Measures are rounded to so many, so that errors of arithmetic break no tie."""
_MOST_CACHED = 4096


class Room(NamedTuple):
    """What some cards have room for, CPU and memory aside."""

    shapes: list[tuple[int, float, float, float, float, int]]
    """Of each shape that fits: how many do, its share of all pods, its worth, its CPU and memory, and its sources."""
    cards: list[tuple[float, int]]
    """Of each card with room: what is idle, and the sources that have room on it. Sets of sources are bitmasks."""

    def usable(self, cpu: float = inf, memory: float = inf) -> float:
        """The measure, with that much CPU and memory left."""
        mean = most = 0.0
        reached = 0
        for fitting, share, worth, own_cpu, own_memory, sources in self.shapes:
            # The pods of a shape differ in CPU and memory, so this is not rounded down.
            pods = cpu / own_cpu if cpu < fitting * own_cpu else fitting
            pods = memory / own_memory if memory < pods * own_memory else pods
            if pods >= 1:
                mean += share * (filled := pods * worth)
                most = filled if filled > most else most
                reached |= sources
        return mean + most + sum([idle for idle, sources in self.cards if sources & reached])


class Measure:
    """Works out the `Room` of the nodes that have the same hardware and suit the same shapes."""

    def __init__(self, hardware: Hardware, wants: Mapping[Want, Tally], all_pods: int) -> None:
        self.hardware = hardware
        numbers: dict[Source, int] = {}

        def numbered(domain: Domain) -> tuple[list[tuple[int, int]], int]:
            needs = [(numbers.setdefault(source, len(numbers)), count) for source, count in domain.items()]
            return needs, sum([1 << number for number, _ in needs])

        self._shapes = [
            (
                [list(map(numbered, part)) for part in want.parts],
                (tally.pods / all_pods, want.worth, tally.cpu / tally.pods or 1, tally.memory / tally.pods or 1),
            )
            for want, tally in wants.items()
        ]
        self._picks: list[list[tuple[Pick, ...]]] = [[()] * len(numbers) for _ in hardware.cards]
        """By card, what it offers to each source."""
        for source, number in numbers.items():
            for card, picks in source:
                self._picks[card][number] = picks
        alike: dict[object, int] = {}
        pairs = enumerate(zip(hardware.cards, self._picks, strict=True))
        self.first_like = [alike.setdefault((card.worth, *picks), number) for number, (card, picks) in pairs]
        """By card, the first one that no shape tells apart from it."""
        self._on_card, self._room = cache(self._count_on_card), lru_cache(_MOST_CACHED)(self._count)

    def room(self, left: tuple[Left, ...]) -> Room:
        return self._room(tuple(sorted(zip(self.first_like, left, strict=True))))

    def _count_on_card(self, card: int, left: Left) -> tuple[list[int], tuple[float, int]]:
        counts = [copies(picks, left) for picks in self._picks[card]]
        sources = sum([1 << number for number, count in enumerate(counts) if count])
        return counts, (self.hardware.cards[card].idle(left), sources)

    def _count(self, cards: tuple[tuple[int, Left], ...]) -> Room:
        with_room = [found for card, left in cards if (found := self._on_card(card, left))[1][1]]
        totals = list(map(sum, zip(*[counts for counts, _ in with_room], strict=True)))
        shapes = []
        for parts, figures in self._shapes if with_room else ():
            fitting, reached = maxsize, 0
            for domains in parts:
                in_part = 0
                for needs, sources in domains:
                    here = maxsize
                    for source, count in needs:
                        if (room := totals[source] // count) < here:
                            here = room
                    if here:
                        in_part, reached = in_part + here, reached | sources
                if in_part < fitting:
                    fitting = in_part
            if fitting:
                shapes.append((fitting, *figures, reached))
        return Room(shapes, [card for _, card in with_room])
