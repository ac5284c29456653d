"""Which of a plugin's devices a container gets."""

import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

_MOST_NUMA_NODES = 8
"""Beyond so many there are too many sets to try, and only single nodes are."""


class Need(NamedTuple):
    """Of one container for one resource."""

    total: int
    reused: Sequence[str]
    """From the pod's init containers. They are taken first."""
    free: Mapping[str, tuple[int, ...]]
    """With the NUMA nodes of each."""
    reused_on: Sequence[tuple[int, ...]] = ()

    @property
    def missing(self) -> int:
        return self.total - len(self.reused)

    def on(self, numa_nodes: Collection[int]) -> list[str]:
        return [each for each, nodes in self.free.items() if any(node in numa_nodes for node in nodes)]

    def fits(self, numa_nodes: Collection[int]) -> bool:
        covers_reused = all(any(node in numa_nodes for node in nodes) for nodes in self.reused_on if nodes)
        return covers_reused and len(self.on(numa_nodes)) >= self.missing


class Offer(NamedTuple):
    """`taken` is settled. The rest come from `candidates`, in their order unless the plugin prefers others."""

    taken: list[str]
    candidates: list[str]


def affinity(needs: Iterable[Need]) -> Collection[int]:
    """The fewest and lowest NUMA nodes that serve all of a container's needs. One without topology has no say."""
    placed = [each for each in needs if any(each.free.values()) or any(each.reused_on)]
    nodes = sorted({node for each in placed for nodes in (*each.free.values(), *each.reused_on) for node in nodes})
    sizes = range(1, len(nodes)) if len(nodes) <= _MOST_NUMA_NODES else (1,)
    sets = (each for size in sizes for each in sorted(itertools.combinations(nodes, size), key=lambda s: s[::-1]))
    return next((each for each in sets if all(need.fits(each) for need in placed)), nodes)


def offer(need: Need, numa_nodes: Collection[int], must_align: bool) -> Offer:
    """Aligned devices come first. With `must_align`, the plugin's preference cannot overrule that."""
    aligned = need.on(numa_nodes)
    aligned_first = list(dict.fromkeys([*aligned, *need.free]))
    if not must_align:
        return Offer([*need.reused], aligned_first)
    if len(aligned) > need.missing:
        return Offer([*need.reused], aligned)
    return Offer([*need.reused, *aligned], aligned_first[len(aligned) :])


def choose(offer: Offer, count: int, preferred: Sequence[str]) -> list[str]:
    allowed = set(offer.candidates)
    return list(dict.fromkeys([*offer.taken, *(each for each in preferred if each in allowed), *offer.candidates]))[
        :count
    ]
