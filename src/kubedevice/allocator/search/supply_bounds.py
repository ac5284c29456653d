"""Holds the cheapest way to meet the demand against the supply.

A measure adds up resources over all cards. The first takes every resource, each as a part of the largest of its sort.
The others take one sort each, where a sort is a position among a card's resources.
"""

from collections import defaultdict
from collections.abc import Hashable
from functools import cached_property

from kubedevice.allocator.search.masks import union
from kubedevice.allocator.search.situation import Situation
from kubedevice.allocator.search.supply import Card
from kubedevice.allocator.search.tables import Kind, Tables, Way

_MOST_SORTS = 16
_WHOLE = 1 << 96


class SupplyBounds:
    """Refutes situations in which even the cheapest picks would take more than the supply."""

    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._measured: dict[Hashable, tuple[int, ...]] = {}
        self._prices: dict[Kind, dict[tuple[int, ...], int]] = {}
        self._least: dict[Hashable, tuple[list[int], list[int]]] = {}

    def supplies(self, situation: Situation) -> list[tuple[int, ...]]:
        """By measure, what is left on each card that the tasks can draw on."""
        costly = union([way.mask & way.kind.costly for task in situation.tasks for way in task])
        cards = [card for card in self._tables.packed.cards if card.devices & costly] if costly and self._scales else []
        return list(zip(*[self._measure(card, situation.supply) for card in cards], strict=True))

    def demand(self, way: Way) -> list[int]:
        """By measure, the least that it takes."""
        return self._cheapest(way)[1]

    def suffice(self, situation: Situation) -> bool:
        if not (supplies := self.supplies(situation)):
            return True
        least = [[self._cheapest(way) for way in task] for task in situation.tasks]
        sizes = [min([way.size for way in task]) for task in situation.tasks]
        self._tables.steps.spend((len(supplies[0]) + len(least)) * (1 + len(self._scales)) // 4)
        for measure, supply in enumerate(supplies):
            if sum([min([total[measure] for _, total in ways]) for ways in least]) > sum(supply):
                return False
            # A card holds only a whole number of devices that each take at least so much.
            counts: dict[int, int] = defaultdict(int)
            for ways, size in zip(least, sizes, strict=True):
                counts[min([each[measure] for each, _ in ways])] += size
            count = 0
            for amount in sorted(counts.keys() - {0}, reverse=True):
                if (count := count + counts[amount]) > sum([left // amount for left in supply]):
                    return False
        return True

    def weights(self, way: Way) -> list[int]:
        """By measure, the least that one of its devices takes."""
        return self._cheapest(way)[0]

    @cached_property
    def _scales(self) -> list[int]:
        largest: dict[int, int] = defaultdict(int)
        for card in self._tables.packed.cards:
            for sort, amount in enumerate(_amounts(card, self._tables.packed.full)):
                largest[sort] = max(largest[sort], amount)
        return [max(1, _WHOLE // amount) for amount in largest.values()]

    def _measure(self, card: Card, packed: int) -> tuple[int, ...]:
        key = card, packed & card.bits
        if key not in self._measured:
            self._tables.steps.spend(1 + len(card.fields) // 10)
            amounts = _amounts(card, packed)
            amounts += [0] * (len(self._scales) - len(amounts))
            total = sum([amount * scale for amount, scale in zip(amounts, self._scales, strict=True)])
            self._measured[key] = (total, *amounts[: _MOST_SORTS if len(amounts) > 1 else 0])
        return self._measured[key]

    def _cheapest(self, way: Way) -> tuple[list[int], list[int]]:
        """By measure, the least that one of its devices takes, and that all of them do."""
        if (key := way[:3]) not in self._least:
            prices = [
                (price, n)
                for price, devices in self._price_list(way.kind).items()
                if (n := (devices & way.mask).bit_count())
            ]
            self._tables.steps.spend(1 + len(prices) * len(prices[0][0]) // 10)
            each, totals = [], []
            for measure in range(len(prices[0][0])):
                ascending = sorted([(price[measure], count) for price, count in prices])
                total, left = 0, way.size
                for amount, count in ascending:
                    total += amount * min(count, left)
                    if (left := left - count) <= 0:
                        break
                each.append(ascending[0][0])
                totals.append(total)
            self._least[key] = each, totals
        return self._least[key]

    def _price_list(self, kind: Kind) -> dict[tuple[int, ...], int]:
        if kind not in self._prices:
            prices = self._prices[kind] = defaultdict(int)
            prices[self._measure(Card(0, []), 0)] = ~kind.costly
            for device, cost in kind.costs.items():
                prices[self._measure(self._tables.packed.card_of[device], cost)] |= 1 << device
        return self._prices[kind]


def _amounts(card: Card, packed: int) -> list[int]:
    return [(packed >> shift & (1 << width) - 1) * unit for shift, width, unit, _ in card.fields if unit]
