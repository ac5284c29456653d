"""Tells which nodes a demand cannot tell apart, so that one search and one explanation serve them all."""

from collections.abc import Hashable
from typing import NamedTuple

from kubedevice.allocator.attributes import attribute_of, outcomes
from kubedevice.allocator.demand import Demand
from kubedevice.allocator.selection import Grouping
from kubedevice.allocator.views import NodeView


class Reads(NamedTuple):
    """What a demand reads of a device. Demands that differ only in counts and in the values they want agree in it."""

    groupings: frozenset[Grouping]
    """Those of its selectors."""
    attributes: frozenset[str]
    """Those that its constraints compare."""

    @staticmethod
    def of(demand: Demand) -> "Reads | None":
        """None for one with capacity requests or derived attributes, to which no two nodes count as alike."""
        alternatives = [each for _, group in demand.requests for each in group]
        if any(each.capacity or each.derived for each in alternatives):
            return None
        groupings = (x for each in alternatives for selection in each.selections for x in selection.groupings)
        return Reads(frozenset(groupings), frozenset(map(attribute_of, demand.constraints)))


def layout(view: NodeView, reads: Reads) -> Hashable:
    """All that those demands see of a node's devices while none is held. None for a node that is like no other.

    Nodes that agree in it and in `holdings` pose the same Problem, and have the same funnels.
    """
    if view.has_bad_pools or view.barriers or view.shareable or view.grouped_sets:
        return None
    parts: list[Hashable] = [view.reachable]
    for indexed, _ in view.slices:
        if indexed.gated_lists or indexed.counters.by_request:
            return None
        parts += indexed.everything, view.pools.index(indexed.pool), indexed.counters, tuple(indexed.taints.items())
        parts += [each.pattern_of[indexed] for each in reads.groupings]
        parts += [tuple(outcomes(None, name, indexed)) for name in reads.attributes]
    return *parts, *[len(pool.counters.left) for pool in view.pools]


def holdings(view: NodeView) -> Hashable:
    """What is held of the devices and counters of a node that has a `layout`."""
    if view.counter_pools:
        return view.held_whole(), *[tuple(pool.counters.left) for pool in view.counter_pools]
    return view.held_whole()
