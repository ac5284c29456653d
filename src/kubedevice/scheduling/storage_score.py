"""VolumeBinding's score under the gate StorageCapacityScoring: how little of a node's storage a pod's claims take."""

from collections.abc import Sequence
from typing import NamedTuple

from kubedevice.scheduling.interface import MAX_SCORE, Scores, regrouped
from kubedevice.scheduling.snapshot import NodeSet


class StorageUse(NamedTuple):
    """What a pod requests of a StorageClass, and what it would take that from."""

    class_name: str
    requested: int
    capacities: dict[int, NodeSet]
    """The nodes by the size of the volume or the capacity there. They do not overlap."""


_Totals = tuple[tuple[str, int, int], ...]
"""Classes, each with an amount that is requested and a capacity."""


def storage_scores(uses: Sequence[StorageUse], nodes: NodeSet) -> Scores:
    """For each of the nodes, the mean over the classes of the percentage that would be left."""
    groups: dict[_Totals, NodeSet] = {(): nodes}
    for name, requested, capacities in uses:
        before, groups = groups, {}
        for totals, rest in before.items():
            for capacity, having in capacities.items():
                if both := rest & having:
                    rest ^= both
                    key = *totals, (name, requested, capacity)
                    groups[key] = groups.get(key, 0) | both
            if rest:
                groups[totals] = groups.get(totals, 0) | rest
    return regrouped((_score(totals), having) for totals, having in groups.items())


def _score(totals: _Totals) -> int:
    left = []
    for name in {each[0] for each in totals}:
        requested = sum(amount for each, amount, _ in totals if each == name)
        capacity = sum(size for each, _, size in totals if each == name)
        left.append(MAX_SCORE - MAX_SCORE * requested // capacity if requested < capacity else 0)
    return (2 * sum(left) + len(left)) // (2 * len(left)) if left else 0
