"""Where a StorageClass can provision a volume, and which nodes will reach it afterwards."""

from collections import defaultdict
from typing import NamedTuple

from msgspec.structs import replace

from kubedevice.model.core import Requirement
from kubedevice.model.meta import NamespacedName, Object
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


class _Offer(NamedTuple):
    largest: int
    nodes: NodeSet
    capacity: CSIStorageCapacity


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
        self._offers: dict[str, dict[NamespacedName, _Offer]] = defaultdict(dict)
        """By class."""
        self._domains: dict[str, Domains] = {}
        self.describes_no_cluster = all(is_assumed(each.node) for each in snapshot.nodes.values())
        self.requested: set[NamespacedName] = set()
        """The claims that had a selected node before any pod was placed here."""
        for obj in (*self._listers.list(CSIStorageCapacity), *self._listers.list(PersistentVolumeClaim)):
            self._changed(None, obj)
        snapshot.watch_objects(self._changed)

    def _changed(self, before: Object | None, after: Object | None) -> None:
        if isinstance(after, PersistentVolumeClaim) and after.selected_node and not before:
            self.requested.add(after.key)
        if isinstance(before, CSIStorageCapacity):
            self._offers[before.storage_class_name].pop(before.key, None)
        if isinstance(after, CSIStorageCapacity) and (selector := after.node_topology):
            equal = (Requirement(key, "In", (value,)) for key, value in selector.match_labels.items())
            others = (Requirement(each.key, each.operator, each.values) for each in selector.match_expressions)
            nodes = self._labels.meeting((*equal, *others))
            self._offers[after.storage_class_name][after.key] = _Offer(_largest(after).nanos, nodes, after)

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

    def _near(self, claim: PersistentVolumeClaim, node: NodeInfo) -> list[CSIStorageCapacity]:
        return [each.capacity for each in self._offers[claim.class_name or ""].values() if each.nodes & node.bit]

    def having_room(self, claim: PersistentVolumeClaim, storage_class: StorageClass) -> NodeSet:
        """The nodes for which the driver reports enough capacity, or all if it reports none."""
        if not self.tracks_capacity(storage_class):
            return self._snapshot.all_nodes
        size = claim.size.nanos
        return union([each.nodes for each in self._offers[storage_class.name].values() if each.largest >= size])

    def capacities(self, class_name: str, nodes: NodeSet) -> dict[int, NodeSet]:
        """Those of the nodes for which the driver reports a capacity, by that of their largest offer."""
        found: dict[int, NodeSet] = defaultdict(int)
        for each in sorted(self._offers[class_name].values(), key=lambda each: -each.largest):
            if each.capacity.capacity and (covered := nodes & each.nodes):
                found[each.capacity.capacity.nanos] |= covered
                nodes ^= covered
        return found

    def largest(self, claim: PersistentVolumeClaim, node: NodeInfo) -> Quantity | None:
        """The largest volume of the claim's class that the driver offers the node, if it reports any capacity there."""
        return max(map(_largest, self._near(claim, node)), default=None)

    def drawn_on(self, claims: list[PersistentVolumeClaim], node: NodeInfo) -> list[CSIStorageCapacity]:
        """The capacities as the driver will report them once it has provisioned those claims for the node."""
        changed: dict[NamespacedName, CSIStorageCapacity] = {}
        for claim in claims:
            offers = (changed.get(each.key, each) for each in self._near(claim, node))
            if (offer := max(offers, key=_largest, default=None)) and offer.capacity:
                left, most = max(offer.capacity - claim.size, Quantity(0)), offer.maximum_volume_size
                changed[offer.key] = replace(offer, capacity=left, maximum_volume_size=most and min(most, left))
        return list(changed.values())


def _largest(capacity: CSIStorageCapacity) -> Quantity:
    return capacity.maximum_volume_size or capacity.capacity or Quantity(0)
