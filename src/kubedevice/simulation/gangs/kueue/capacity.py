"""What Kueue takes the nodes of a flavor to have left.

It subtracts requests from `allocatable` and heeds taints and node affinity. It sees nothing else that the scheduler
does, DRA devices least of all, so the pods are afterwards really placed on the nodes that it chooses.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from kubedevice.model.core import HOSTNAME, Node, PodSpec
from kubedevice.model.custom.kueue import ResourceFlavor
from kubedevice.model.meta import NamespacedName
from kubedevice.scheduling.free_amounts import is_short_of
from kubedevice.scheduling.node_counts import UNLIMITED
from kubedevice.scheduling.plugins.node_affinity import is_selected
from kubedevice.scheduling.plugins.taint_toleration import untolerated
from kubedevice.scheduling.snapshot import NodeInfo, NodeSet, Snapshot
from kubedevice.simulation.gangs.kueue.assignment import Room, Values
from kubedevice.simulation.gangs.kueue.topology_request import PREFIX

WORKLOAD = PREFIX + "workload"
"""The annotation by which a pod names its Workload."""

Selector = tuple[tuple[str, str], ...]
"""The node labels by which Kueue sends a pod to a lowest domain."""
Amounts = Mapping[str, int]


class Leaf(NamedTuple):
    """A domain of the lowest level: one node if that is the hostname."""

    selector: Selector
    nodes: list[NodeInfo]


def selector_of(levels: Sequence[str], values: Values) -> Selector:
    pairs = tuple(zip(levels, values, strict=False))
    return pairs[-1:] if pairs and pairs[-1][0] == HOSTNAME else pairs


def _is_ready(node: Node) -> bool:
    """One that is written by hand need not say so."""
    stated = (each.status == "True" for each in node.status.conditions if each.type == "Ready")
    return not node.spec.unschedulable and next(stated, not node.metadata.resource_version)


def _labels(node: Node) -> dict[str, str]:
    """With the one that every kubelet sets."""
    labels = node.metadata.labels
    return labels if HOSTNAME in labels or node.metadata.resource_version else labels | {HOSTNAME: node.name}


class Leaves:
    """The lowest domains of each flavor on one snapshot."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._known: dict[object, dict[Values, Leaf]] = {}

    def of(self, flavor: ResourceFlavor, levels: tuple[str, ...], within: NodeSet) -> dict[Values, Leaf]:
        wanted = flavor.spec.node_labels.items()
        if (key := (tuple(wanted), levels, within)) not in self._known:
            found: dict[Values, list[NodeInfo]] = defaultdict(list)
            for node in self._snapshot.nodes_in(within):
                labels = _labels(node.node)
                if wanted <= labels.items() and all(each in labels for each in levels) and _is_ready(node.node):
                    found[tuple(labels[each] for each in levels)].append(node)
            self._known[key] = {values: Leaf(selector_of(levels, values), nodes) for values, nodes in found.items()}
        return self._known[key]


class Capacity:
    """What is left in each lowest domain while one job's pod sets are assigned."""

    def __init__(
        self, reserved: Mapping[Selector, Amounts], workloads: Collection[NamespacedName], is_emptied: bool = False
    ) -> None:
        """`reserved` is given to admitted jobs. It includes the pods of those `workloads` that are on their nodes.

        If it `is_emptied`, only this job's own pod sets take anything.
        """
        self._reserved, self._workloads, self._is_emptied = reserved, workloads, is_emptied
        self._taken: dict[Selector, Counter[str]] = defaultdict(Counter)

    def take(self, leaf: Leaf, requests: Amounts, pods: int) -> None:
        self._taken[leaf.selector].update({name: amount * pods for name, amount in requests.items()})

    def room(self, leaf: Leaf, spec: PodSpec, requests: Amounts, leader: Amounts | None) -> Room:
        """Only the workers' `spec` says which nodes count, and only where each domain is one node."""
        node = leaf.nodes[0].node
        if leaf.selector[0][0] == HOSTNAME and (untolerated(node, spec) or not is_selected(node, spec)):
            return Room(0)
        left = dict(self._left(leaf, {*requests, *leader} if leader else requests))
        if leader is None or not _copies(left, leader):
            return Room(_copies(left, requests))
        return Room(_copies(left, requests), _copies({k: v - leader.get(k, 0) for k, v in left.items()}, requests))

    def _left(self, leaf: Leaf, resources: Collection[str]) -> Iterator[tuple[str, int]]:
        """It leaves out those that have no limit."""
        taken: Amounts = self._taken.get(leaf.selector, {})
        held = self._held(leaf)
        for name in resources:
            total = -taken.get(name, 0) - held.get(name, 0)
            for node in leaf.nodes:
                if name in node.left:
                    total += (node.allocatable if self._is_emptied else node.left)[name]
                elif not is_short_of(node, name, 1):
                    break
            else:
                yield name, total

    def _held(self, leaf: Leaf) -> Amounts:
        """What is reserved there for pods that have not come."""
        if self._is_emptied or not (reserved := self._reserved.get(leaf.selector)):
            return {}
        held = Counter(reserved)
        for node in leaf.nodes:
            for key, pod in node.pods.items():
                if (key[0], pod.metadata.annotations.get(WORKLOAD, "")) in self._workloads:
                    held.subtract(node.requests[key][0])
        return held


def _copies(left: Amounts, requests: Amounts) -> int:
    return max(0, min([UNLIMITED, *(left[name] // amount for name, amount in requests.items() if name in left)]))
