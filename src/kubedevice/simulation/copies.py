"""Counts the copies of a pod that each node takes, without placing any. It works on sets of like nodes."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from kubedevice.allocator import count_copies, translate
from kubedevice.scheduling.framework import Framework
from kubedevice.scheduling.free_amounts import FreeAmounts
from kubedevice.scheduling.plugins.node_resources_fit import NodeResourcesFit
from kubedevice.scheduling.plugins.pod_topology_spread import PodTopologySpread
from kubedevice.scheduling.pod_info import PodInfo
from kubedevice.scheduling.snapshot import NodeSet, union
from kubedevice.simulation.workloads import MAX_PODS

DEVICES, OTHER_COPIES = "(devices)", "(other copies)"
"""The limits that are no resource of the node."""


class Copies(NamedTuple):
    """Some nodes that each take the same number of copies."""

    number: int
    limit: str
    """What runs out first."""
    nodes: NodeSet


def hard_spread(pod_info: PodInfo) -> PodTopologySpread | None:
    """The plugin, if the pod's copies count against each other's skew."""
    return next((x for x in pod_info.filters if isinstance(x, PodTopologySpread) and x.limits_copies()), None)


def copies_by_node(framework: Framework, pod_info: PodInfo) -> list[Copies] | None:
    """For a pod whose copies on one node have no bearing on another, but through its `hard_spread`.

    That is left for the caller to apply. None if some node has no certain count.
    """
    snapshot, devices, found = framework.snapshot, pod_info.devices, []
    nodes = spread.labelled() if (spread := hard_spread(pod_info)) else snapshot.all_nodes
    nodes &= ~union(refused for plugin, refused in framework.refused(pod_info, nodes).items() if plugin is not spread)
    bounds = list(_first_for_each([*sorted(_bounds(pod_info, nodes)), Copies(MAX_PODS, "", nodes)], nodes))
    if devices.skips_filter:
        found = bounds
    for first, alike in () if devices.skips_filter else devices.like_nodes.groups(nodes):
        if not devices.plainly_refuses(first):
            own = list(_first_for_each(bounds, alike))
            problem = translate(devices.demand_on(first)[0], snapshot.inventory.view(first.name))
            most, is_certain = count_copies(problem, max(each.number for each in own), framework.budget)
            if not is_certain:
                return None
            found += (each if each.number <= most else Copies(most, DEVICES, each.nodes) for each in own)
    return [each for each in found if each.number] if all(each.limit for each in found) else None


def _bounds(pod_info: PodInfo, nodes: NodeSet) -> Iterator[Copies]:
    """Those that the resources and the filters set. One that is not the least for any node may be left out."""
    snapshot, most = pod_info.snapshot, math.inf
    if any(each.allows_one_copy_a_node() for each in pod_info.filters):
        yield Copies(most := 1, OTHER_COPIES, nodes)
    requests = next((each.requests for each in pod_info.filters if isinstance(each, NodeResourcesFit)), {})
    for resource, amount in requests.items():
        free = snapshot.shared(FreeAmounts, resource)
        counts = [Copies(n, resource, having) for n, having in free.by_copies(amount, most) if having & nodes]
        yield from counts
        if most == math.inf and counts and not nodes & ~free.limited:
            most = max(counts).number


def _first_for_each(bounds: Iterable[Copies], nodes: NodeSet) -> Iterator[Copies]:
    """Gives each of the nodes to the first bound that has it."""
    for number, limit, having in bounds:
        if both := having & nodes:
            yield Copies(number, limit, both)
            if not (nodes := nodes ^ both):
                return
