"""Weighs alternatives against each other by putting prices on what they use.

Whatever the prices, the cheapest ways of all tasks cannot cost more than the supply is worth, and a way is out if
taking it would. Good prices come from raising those of the goods that the cheapest ways overdraw.
"""

from operator import mul

from kubedevice.allocator.search.masks import merged
from kubedevice.allocator.search.situation import Situation
from kubedevice.allocator.search.supply_bounds import SupplyBounds
from kubedevice.allocator.search.tables import ORDINARY, Tables, Task, Way

_ROUNDS = 24
_ROUNDING = 1e-9

_Usage = list[tuple[int, float]]
"""Goods, each with the part of its supply that a way uses at least."""


def affordable_ways(tables: Tables, bounds: SupplyBounds, situation: Situation) -> tuple[Task, ...] | None:
    """Each task's ways that are not ruled out, cheapest first."""
    if all(len(task) == 1 for task in situation.tasks):
        return situation.tasks
    goods, usages = _usages(tables, bounds, situation)
    prices = [1.0] * goods
    best_slack, best_costs = float("inf"), []
    for turn in range(_ROUNDS):
        tables.steps.spend(1 + sum([1 + len(usage) for ways in usages for usage in ways]) // 20)
        costs = [[sum([prices[good] * part for good, part in usage]) for usage in ways] for ways in usages]
        used = [0.0] * goods
        for ways, own in zip(usages, costs, strict=True):
            for good, part in ways[own.index(min(own))]:
                used[good] += part
        worth = sum(prices)
        if (slack := worth - sum(map(mul, prices, used))) < -_ROUNDING * worth:
            return None
        if slack < best_slack or max(used, default=0) <= 1:
            best_slack, best_costs = slack, costs
        if max(used, default=0) <= 1:
            break
        prices = [price * (1 + min(part - 1, 1) * 2 / (turn + 3)) for price, part in zip(prices, used, strict=True)]
        scale = goods / sum(prices)
        prices = [price * scale for price in prices]
    return tuple(
        tuple(
            task[i]
            for i in sorted(range(len(task)), key=own.__getitem__)
            if own[i] - min(own) <= best_slack + _ROUNDING * goods
        )
        for task, own in zip(situation.tasks, best_costs, strict=True)
    )


def _usages(tables: Tables, bounds: SupplyBounds, situation: Situation) -> tuple[int, list[list[_Usage]]]:
    """The goods are sets of unshareable devices, and the measures of the supply."""
    ways = {way for task in situation.tasks for way in task}
    masks = sorted({way.mask for way in ways if way.kind.circles & ORDINARY and not way.mask & tables.shareable})
    pools = list(dict.fromkeys([*merged(masks), *masks]))
    supply = [sum(cards) for cards in bounds.supplies(situation)]
    tables.steps.spend(len(ways) * (4 + len(pools) + len(supply)) // 20)

    def usage(way: Way) -> _Usage:
        exclusive = pools if way.kind.circles & ORDINARY else []
        own = [(good, way.size / pool.bit_count()) for good, pool in enumerate(exclusive) if not way.mask & ~pool]
        amounts = zip(bounds.demand(way), supply, strict=True) if supply else ()
        return own + [
            (good, amount / left) for good, (amount, left) in enumerate(amounts, len(pools)) if amount and left
        ]

    known = {way: usage(way) for way in ways}
    return len(pools) + len(supply), [[known[way] for way in task] for task in situation.tasks]
