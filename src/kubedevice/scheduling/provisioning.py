"""Where a StorageClass can provision a volume, and which nodes will reach it afterwards."""

from collections import defaultdict
from typing import NamedTuple

from msgspec.structs import replace

from kubedevice.model.core import Requirement
from kubedevice.model.quantity import Quantity
from kubedevice.model.storage import (
    CSIDriver,
    CSINode,
    CSIStorageCapacity,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
)
from kubedevice.scheduling.csi_migration import ZONE, driver_of
from kubedevice.scheduling.snapshot import NodeInfo, NodeSet, Snapshot, is_assumed, union
from kubedevice.scheduling.volumes import NodeLabels

_PROVISIONED_BY = "pv.kubernetes.io/provisioned-by"


class Domains(NamedTuple):
    """The groups of nodes that share the volumes of one class."""

    groups: list[NodeSet]
    are_known: bool
    """If no CSINode has the driver's topology keys, they are guessed from `allowedTopologies` and zones."""

    def around(self, node: NodeSet) -> NodeSet:
        return next((each for each in self.groups if each & node), node)


class Provisioning:
    """What the input says of each class's provisioner. Get it with `snapshot.shared(Provisioning)`."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self._listers, self._labels = snapshot, snapshot.listers, snapshot.shared(NodeLabels)
        self._keys: dict[str, set[str]] = defaultdict(set)
        for node in self._listers.list(CSINode):
            for driver in node.spec.drivers:
                self._keys[driver.name].update(driver.topology_keys)
        self._seen = {*self._keys, *(each.name for each in self._listers.list(CSIDriver))}
        for volume in self._listers.list(PersistentVolume):
            self._seen.add(volume.metadata.annotations.get(_PROVISIONED_BY, ""))
        self._capacities: dict[str, list[tuple[CSIStorageCapacity, NodeSet]]] = defaultdict(list)
        for each in self._listers.list(CSIStorageCapacity):
            if selector := each.node_topology:
                equal = (Requirement(key, "In", (value,)) for key, value in selector.match_labels.items())
                others = (Requirement(x.key, x.operator, x.values) for x in selector.match_expressions)
                self._capacities[each.storage_class_name].append((each, self._labels.meeting((*equal, *others))))
        self._domains: dict[str, Domains] = {}
        self.describes_no_cluster = all(is_assumed(each.node) for each in snapshot.nodes.values())
        self.requested = {each.key for each in self._listers.list(PersistentVolumeClaim) if each.selected_node}
        """The claims that already waited for their provisioner in the input."""

    def is_at_once(self, claim: PersistentVolumeClaim, storage_class: StorageClass) -> bool:
        """Whether the claim will get a volume without waiting for a pod.

        A stored one has had its chance. For a new one, something must show that the cluster has the provisioner.
        """
        if claim.spec.volume_name or claim.metadata.resource_version or storage_class.waits_for_consumer:
            return False
        is_seen = not self._seen.isdisjoint([storage_class.provisioner, driver_of(storage_class.provisioner)])
        is_stored = bool(storage_class.metadata.resource_version)
        return storage_class.provisions and (is_seen or is_stored or self.describes_no_cluster)

    def allowed(self, storage_class: StorageClass) -> NodeSet:
        """The nodes for which the class provisions."""
        if not (terms := storage_class.allowed_topologies) or not storage_class.provisions:
            return self._snapshot.all_nodes if storage_class.provisions else 0
        return union(
            self._labels.meeting(Requirement(x.key, "In", x.values) for x in term.match_label_expressions)
            for term in terms
            if term.match_label_expressions
        )

    def domains(self, storage_class: StorageClass) -> Domains:
        if storage_class.name not in self._domains:
            driver, terms = driver_of(storage_class.provisioner), storage_class.allowed_topologies
            guessed = {ZONE, *(each.key for term in terms for each in term.match_label_expressions)}
            keys, groups = sorted(self._keys.get(driver, guessed)), defaultdict[tuple[str | None, ...], NodeSet](int)
            for node in self._snapshot.nodes_in(self.allowed(storage_class)):
                groups[tuple(map(node.node.metadata.labels.get, keys))] |= node.bit
            # A node without the driver's labels does not run it.
            running = [nodes for values, nodes in groups.items() if driver not in self._keys or None not in values]
            self._domains[storage_class.name] = Domains(running, driver in self._keys)
        return self._domains[storage_class.name]

    def tracks_capacity(self, storage_class: StorageClass) -> bool:
        driver = self._listers.get(CSIDriver, storage_class.provisioner)
        return bool(driver and driver.spec.storage_capacity)

    def _offers(self, claim: PersistentVolumeClaim, nodes: NodeSet) -> list[tuple[CSIStorageCapacity, NodeSet]]:
        """The capacities of the claim's class, as they are now, that some of the nodes can draw on."""
        return [
            (now, having)
            for each, having in self._capacities[claim.class_name or ""]
            if having & nodes and (now := self._listers.get(CSIStorageCapacity, each.name, each.namespace))
        ]

    def having_room(self, claim: PersistentVolumeClaim, storage_class: StorageClass) -> NodeSet:
        """The nodes for which the driver reports enough capacity, or all if it reports none."""
        nodes, size = self._snapshot.all_nodes, claim.size.nanos
        if not self.tracks_capacity(storage_class):
            return nodes
        return union([having for each, having in self._offers(claim, nodes) if _largest(each).nanos >= size])

    def largest(self, claim: PersistentVolumeClaim, node: NodeInfo) -> Quantity | None:
        """The largest volume of the claim's class that the driver offers the node, if it reports any capacity there."""
        return max((_largest(each) for each, _ in self._offers(claim, node.bit)), default=None)

    def drawn_on(self, claims: list[PersistentVolumeClaim], node: NodeInfo) -> list[CSIStorageCapacity]:
        """The capacities as the driver will report them once it has provisioned those claims for the node."""
        changed: dict[tuple[str, str], CSIStorageCapacity] = {}
        for claim in claims:
            offers = (changed.get(each.key, each) for each, _ in self._offers(claim, node.bit))
            if (offer := max(offers, key=_largest, default=None)) and offer.capacity:
                left, most = max(offer.capacity - claim.size, Quantity(0)), offer.maximum_volume_size
                changed[offer.key] = replace(offer, capacity=left, maximum_volume_size=most and min(most, left))
        return list(changed.values())


def _largest(capacity: CSIStorageCapacity) -> Quantity:
    return capacity.maximum_volume_size or capacity.capacity or Quantity(0)
