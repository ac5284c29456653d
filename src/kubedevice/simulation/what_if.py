"""The cluster with nodes added or taken away."""

import fnmatch
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count, islice
from typing import NamedTuple

from msgspec.structs import replace

from kubedevice.model.claims import ClaimStatus, ResourceClaim
from kubedevice.model.core import HOSTNAME, Node, NodeSelector, Pod, PodSpec, PodStatus
from kubedevice.model.labels import parse_selector
from kubedevice.model.meta import Object, ObjectMeta
from kubedevice.model.problems import InputError, did_you_mean, quoted
from kubedevice.model.quantity import Quantity
from kubedevice.model.slices import ResourceSlice, SliceDevice, SliceSpec
from kubedevice.model.storage import CSINode, CSIStorageCapacity, PersistentVolumeClaim
from kubedevice.model.workloads import Workload
from kubedevice.scheduling.plugins.node_unschedulable import CORDON
from kubedevice.simulation.dumps import with_identity
from kubedevice.simulation.volumes import ephemeral_claim
from kubedevice.simulation.workloads import belongs_to_its_node, controller_of, id_of, pinned, recreated

MAX_ADDED_NODES = 5000
"""As many as the largest cluster that Kubernetes supports."""

_PASSING_TAINTS = ("node.kubernetes.io/", "ToBeDeletedByClusterAutoscaler", "DeletionCandidateOfClusterAutoscaler")
_COPY = "kubedevice.io/copy"
_PATTERN = re.compile(r"[*?\[]")
_SELECTOR = re.compile(r"[=!<>(]|(?<!\bnode)(?<!\bnodes)/")
"""What no node's name has. A key without a prefix or a value would pass for a name."""
_KIND = re.compile(r"^nodes?/")


def as_copy(pod: Pod) -> Pod:
    """Marks a pod that is new, but has the spec of one that has passed admission."""
    return replace(pod, metadata=replace(pod.metadata, annotations=pod.metadata.annotations | {_COPY: "true"}))


def is_copy(pod: Pod) -> bool:
    return _COPY in pod.metadata.annotations


class ClusterObjects(NamedTuple):
    """The objects that adding or removing a node changes."""

    nodes: list[Node]
    slices: list[ResourceSlice]
    pods: list[Pod]
    claims: list[ResourceClaim]
    others: list[Object]
    """Among them the CSINodes, CSIStorageCapacities and PersistentVolumeClaims."""


@dataclass(frozen=True)
class WhatIf:
    """The nodes to copy, each with a number of copies, and the nodes to take away."""

    add_nodes: Mapping[str, int] = field(default_factory=dict)
    without: Sequence[str] = ()
    """Each is a list of names and patterns, or a label selector."""

    @property
    def changes_nodes(self) -> bool:
        return any(self.add_nodes.values()) or bool(self.without)

    def check(self) -> None:
        """Raises InputError for a value that no cluster would make right."""
        if (
            any(type(each) is not int or each < 0 for each in self.add_nodes.values())
            or sum(self.add_nodes.values()) > MAX_ADDED_NODES
        ):
            raise InputError(f"the number of nodes to add must be whole, and from 0 to {MAX_ADDED_NODES}")
        if any(type(each) is not str for each in self.without):
            raise InputError("the nodes to take away must be given as text")

    def drained(self, nodes: Sequence[Node]) -> set[str]:
        """The names of the nodes that `without` selects. Raises InputError."""
        return {name for text in self.without for name in _selected(text, nodes)}

    def applied_to(self, cluster: ClusterObjects, workloads: Sequence[Workload]) -> ClusterObjects:
        """Raises InputError. A node is cloned before it is taken away, so that it can be replaced."""
        known, gone = {node.name: node for node in cluster.nodes}, self.drained(cluster.nodes)
        for name in self.add_nodes:
            if name not in known:
                raise _no_such_node(name, known)
        for name, number in self.add_nodes.items():
            cluster = _with_clones(cluster, known[name], number, workloads)
        return _without(cluster, gone) if gone else cluster


def _no_such_node(name: str, known: Iterable[str]) -> InputError:
    return InputError(f"there is no node {quoted(name)}{did_you_mean(name, known)}")


def _selected(text: str, nodes: Sequence[Node]) -> list[str]:
    if _SELECTOR.search(text) and not _PATTERN.search(text):
        terms = parse_selector(text)
        if found := [node.name for node in nodes if all(term.matches(node.metadata.labels) for term in terms)]:
            return found
        labels = {f"{key}={value}" for node in nodes for key, value in node.metadata.labels.items()}
        raise InputError(f"no node has labels that match {quoted(text)}{did_you_mean(text, sorted(labels))}")
    found, known = [], [node.name for node in nodes]
    for pattern in (_KIND.sub("", each.strip()) for each in text.split(",")):
        if not (matches := fnmatch.filter(known, pattern)):
            is_name = not _PATTERN.search(pattern)
            raise _no_such_node(pattern, known) if is_name else InputError(f"no node's name matches {quoted(pattern)}")
        found += matches
    return found


def _home(where: SliceSpec | SliceDevice) -> str:
    """The one node that it is for, or nothing."""
    if isinstance(where, SliceSpec) and where.per_device_node_selection:
        homes = set(map(_home, where.devices))
        return homes.pop() if len(homes) == 1 else ""
    return where.node_name or only_node_of(where.node_selector)


def only_node_of(selector: NodeSelector | None) -> str:
    """The one node that it names, or nothing."""
    terms = selector.node_selector_terms if selector else ()
    for each in (*terms[0].match_fields, *terms[0].match_expressions) if len(terms) == 1 else ():
        if each.key in ("metadata.name", HOSTNAME) and each.operator == "In" and len(each.values) == 1:
            return each.values[0]
    return ""


def _with_clones(cluster: ClusterObjects, node: Node, number: int, workloads: Sequence[Workload]) -> ClusterObjects:
    taken = {each.name for each in cluster.nodes} | {each.spec.pool.name for each in cluster.slices}
    names = (name for ordinal in count(1) if (name := f"{node.name[:230]}-copy-{ordinal}") not in taken)
    own = [each for each in cluster.slices if _home(each.spec) == node.name]
    # A DaemonSet in the input makes its own pods.
    declared = set(map(id_of, workloads))
    daemons = [
        pod
        for pod in cluster.pods
        if pod.spec.node_name == node.name and belongs_to_its_node(pod) and controller_of(pod) not in declared
    ]
    nodes, slices, pods = cluster.nodes.copy(), cluster.slices.copy(), list[Pod]()
    storage, others = [each for each in cluster.others if _is_storage_of(each, node.name)], cluster.others.copy()
    storage_keys = {
        key for each in storage if isinstance(each, CSINode) for x in each.spec.drivers for key in x.topology_keys
    }
    for name in islice(names, number):
        others += (_cloned_storage(each, node.name, name) for each in storage)
        nodes.append(_cloned_node(node, name, storage_keys))
        slices += _cloned_slices(own, node.name, name)
        pods += (_cloned_pod(pod, name) for pod in daemons if not pod.finished)
    return ClusterObjects(nodes, slices, pods + cluster.pods, cluster.claims, others)


def _cloned_node(node: Node, name: str, storage_keys: set[str]) -> Node:
    """A new machine is not cordoned, and has none of the old one's troubles."""
    taints = tuple(each for each in node.spec.taints if not each.key.startswith(_PASSING_TAINTS))
    # Drivers of local storage tell nodes apart by a label of their own that has the node's name.
    own = _renamed({key: value for key, value in node.metadata.labels.items() if key in storage_keys}, node.name, name)
    labels = node.metadata.labels | own | {HOSTNAME: name}
    metadata = ObjectMeta(name, labels=labels, annotations=node.metadata.annotations)
    return Node(metadata, replace(node.spec, unschedulable=False, taints=taints), node.status)


def _renamed(labels: dict[str, str], old: str, new: str) -> dict[str, str]:
    return {key: new if value == old else value for key, value in labels.items()}


def _is_storage_of(obj: Object, node_name: str) -> bool:
    if isinstance(obj, CSIStorageCapacity):
        return bool(obj.node_topology and node_name in obj.node_topology.match_labels.values())
    return isinstance(obj, CSINode) and obj.name == node_name


def _cloned_storage(obj: Object, old: str, new: str) -> Object:
    """A copy has the node's attach limits and its free capacity, but none of its volumes."""
    if isinstance(obj, CSIStorageCapacity) and (topology := obj.node_topology):
        topology = replace(topology, match_labels=_renamed(topology.match_labels, old, new))
        return replace(obj, metadata=ObjectMeta(f"{new}-{obj.name}", namespace=obj.namespace), node_topology=topology)
    return replace(obj, metadata=ObjectMeta(new, annotations=obj.metadata.annotations))


def _cloned_slices(slices: list[ResourceSlice], old: str, new: str) -> Iterator[ResourceSlice]:
    for each in slices:
        spec = each.spec
        pool_name = spec.pool.name.replace(old, new) if old in spec.pool.name else f"{new}/{spec.pool.name}"
        siblings = sum((other.spec.driver, other.spec.pool) == (spec.driver, spec.pool) for other in slices)
        pool = replace(spec.pool, name=pool_name, resource_slice_count=siblings)
        devices = spec.devices
        if spec.per_device_node_selection:
            devices = tuple(replace(device, node_name="", node_selector=None) for device in devices)
        moved = replace(spec, pool=pool, devices=devices, node_name=new, node_selector=None)
        yield ResourceSlice(ObjectMeta(f"{new}-{each.name}"), replace(moved, per_device_node_selection=False))


def _cloned_pod(pod: Pod, node_name: str) -> Pod:
    spec: PodSpec = replace(pod.spec, node_name="", affinity=None)
    name = f"{pod.metadata.generate_name or pod.name + '-'}{node_name}"
    return as_copy(Pod(ObjectMeta(name, namespace=pod.namespace, labels=pod.metadata.labels), pinned(spec, node_name)))


def _without(cluster: ClusterObjects, gone: set[str]) -> ClusterObjects:
    slices = [_trimmed(each, gone) for each in cluster.slices if _home(each.spec) not in gone]
    pods = [
        _displaced(pod) if pod.spec.node_name in gone and not pod.finished else pod
        for pod in cluster.pods
        if not (pod.spec.node_name in gone and belongs_to_its_node(pod))
    ]
    displaced = {pod.key for pod in cluster.pods if pod.spec.node_name in gone}

    def is_given_up(claim: ResourceClaim) -> bool:
        users = [(claim.namespace, each.name) for each in claim.status.reserved_for]
        allocation = claim.status.allocation
        on_gone_node = allocation is not None and only_node_of(allocation.node_selector) in gone
        return on_gone_node or (bool(users) and displaced.issuperset(users))

    claims = [replace(each, status=ClaimStatus()) if is_given_up(each) else each for each in cluster.claims]
    # A pod that is created again elsewhere starts with empty ephemeral volumes.
    fresh = {
        (pod.namespace, name): ephemeral_claim(template, name, with_identity(pod))
        for pod in pods
        if pod.key in displaced
        for volume in pod.spec.volumes
        if volume.ephemeral and (template := volume.ephemeral.volume_claim_template)
        if (name := volume.claim_name(pod.name))
    }
    others = [fresh.get(x.key, x) if isinstance(x, PersistentVolumeClaim) else x for x in cluster.others]
    # A drained node is still a domain with no pods, which can hold back a pod that must spread.
    waiting = (pod for pod in pods if not pod.spec.node_name)
    must_spread = any(
        x.when_unsatisfiable == "DoNotSchedule" for y in waiting for x in y.spec.topology_spread_constraints
    )
    nodes = [
        _closed(node) if node.name in gone else node for node in cluster.nodes if must_spread or node.name not in gone
    ]
    return ClusterObjects(nodes, slices, pods, claims, others)


def _closed(node: Node) -> Node:
    """The node cordoned, and with no room for a pod that tolerates that."""
    spec = replace(node.spec, unschedulable=True, taints=(*node.spec.taints, CORDON))
    return replace(node, spec=spec, status=replace(node.status, allocatable={"pods": Quantity(0)}))


def _trimmed(source: ResourceSlice, gone: set[str]) -> ResourceSlice:
    if not source.spec.per_device_node_selection:
        return source
    devices = tuple(each for each in source.spec.devices if _home(each) not in gone)
    return replace(source, spec=replace(source.spec, devices=devices))


def _displaced(pod: Pod) -> Pod:
    """It keeps its uid and claims, which stand for new ones, since the input need not have their templates."""
    again = recreated(pod)
    metadata = replace(again.metadata, uid=pod.metadata.uid, deletion_timestamp=pod.metadata.deletion_timestamp)
    return as_copy(Pod(metadata, again.spec, PodStatus(resource_claim_statuses=pod.status.resource_claim_statuses)))
