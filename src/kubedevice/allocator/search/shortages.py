"""Finds requests that want more devices than they can use between them."""

import sys

from kubedevice.allocator.problem import Need, Problem
from kubedevice.allocator.search.masks import union
from kubedevice.allocator.search.matching import Matching
from kubedevice.allocator.search.steps import Steps


def shortage(problem: Problem) -> tuple[tuple[int, ...], int, int] | None:
    """The indexes of such needs, the mask of their devices, and how many they want.

    A need with alternatives counts as its smallest one, on the devices of them all. Constraints, counters and capacity
    are left aside. A need that is short on its own comes first. Where several compete, shareable devices are left out
    of both the mask and the number wanted.
    """
    wants = [_wanted(need) for need in problem.needs]
    for index, (mask, size) in enumerate(wants):
        if mask.bit_count() < size:
            return (index,), mask, size
    shareable = problem.shareable
    wants = [(mask & ~shareable, max(0, size - (mask & shareable).bit_count())) for mask, size in wants]
    ordinary = [index for index, need in enumerate(problem.needs) if not any(each.admin for each in need.options)]
    rivals = [ordinary]
    # Admin access competes with its own claim, and perhaps with the ordinary requests of later ones.
    for claim in dict.fromkeys(need.claim for need in problem.needs if any(each.admin for each in need.options)):
        own = [index for index, need in enumerate(problem.needs) if need.claim == claim]
        rivals.append(own + [index for index in ordinary if index > own[-1] and not problem.admin_yields])
    for indexes in rivals:
        if starved := Matching([wants[index] for index in indexes], Steps(sys.maxsize)).starved:
            short = tuple(indexes[taker] for taker in starved)
            return short, union(wants[index][0] for index in short), sum(wants[index][1] for index in short)
    return None


def _wanted(need: Need) -> tuple[int, int]:
    # `All` of nothing is no fit, so it wants one device.
    sizes = [option.size for option in need.options if option.size]
    return union(option.candidates for option in need.options if option.size), min(sizes, default=1)
