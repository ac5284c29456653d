"""The cluster with empty copies of a node."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import count, islice

from msgspec.structs import replace

from kubedevice.model.claims import ResourceClaim
from kubedevice.model.core import HOSTNAME, Node, NodeCondition, Pod, PodClaimStatus, PodSpec, PodStatus
from kubedevice.model.meta import Object, ObjectMeta
from kubedevice.model.names import is_extended_resource
from kubedevice.model.slices import ResourceSlice, SliceSpec
from kubedevice.model.storage import CSINode, CSIStorageCapacity
from kubedevice.model.workloads import Workload
from kubedevice.simulation.what_if.objects import ClusterObjects, home_of
from kubedevice.simulation.workloads import as_copy, belongs_to_its_node, controller_of, id_of, pinned

_PASSING_TAINTS = ("node.kubernetes.io/", "ToBeDeletedByClusterAutoscaler", "DeletionCandidateOfClusterAutoscaler")


def with_copies_of(cluster: ClusterObjects, node: Node, number: int, workloads: Sequence[Workload]) -> ClusterObjects:
    taken = {each.name for each in cluster.nodes} | {each.spec.pool.name for each in cluster.slices}
    names = (name for ordinal in count(1) if (name := f"{node.name[:230]}-copy-{ordinal}") not in taken)
    own = [each for each in cluster.slices if home_of(each.spec) == node.name]
    # A DaemonSet in the input makes its own pods.
    declared = set(map(id_of, workloads))
    daemons = [
        pod
        for pod in cluster.pods
        if pod.spec.node_name == node.name and belongs_to_its_node(pod) and controller_of(pod) not in declared
    ]
    nodes, slices, pods = cluster.nodes.copy(), cluster.slices.copy(), list[Pod]()
    stand_ins, claims = {pod.key: _without_template(pod, cluster) for pod in daemons}, cluster.claims.copy()
    storage, others = [each for each in cluster.others if _is_storage_of(each, node.name)], cluster.others.copy()
    storage_keys = {
        key for each in storage if isinstance(each, CSINode) for x in each.spec.drivers for key in x.topology_keys
    }
    for name in islice(names, number):
        others += (_cloned_storage(each, node.name, name) for each in storage)
        nodes.append(_cloned_node(node, name, storage_keys))
        slices += _cloned_slices(own, node.name, name)
        for pod in (each for each in daemons if not each.finished):
            copy, made = _cloned_pod(pod, name, stand_ins[pod.key])
            pods.append(copy)
            claims += made
    return ClusterObjects(nodes, slices, pods + cluster.pods, claims, others, cluster.templates)


def _without_template(pod: Pod, cluster: ClusterObjects) -> dict[str, ResourceClaim]:
    """The pod's claims that were made from a template which the input lacks, by its name for each."""
    names = {
        pod.claim_name(entry): entry.name
        for entry in pod.spec.resource_claims
        if entry.resource_claim_template_name
        if (pod.namespace, entry.resource_claim_template_name) not in cluster.templates
    }
    return (
        {names[x.name]: x for x in cluster.claims if x.name in names and x.namespace == pod.namespace} if names else {}
    )


def _cloned_node(node: Node, name: str, storage_keys: set[str]) -> Node:
    """A new machine is not cordoned, and has none of the old one's troubles."""
    taints = tuple(each for each in node.spec.taints if not each.key.startswith(_PASSING_TAINTS))
    # Drivers of local storage tell nodes apart by a label of their own that has the node's name.
    own = _renamed({key: value for key, value in node.metadata.labels.items() if key in storage_keys}, node.name, name)
    labels = node.metadata.labels | own | {HOSTNAME: name}
    metadata = ObjectMeta(name, labels=labels, annotations=node.metadata.annotations)
    status = node.status
    # A device plugin takes its unhealthy devices out of what is allocatable.
    healthy = {key: value for key, value in status.capacity.items() if is_extended_resource(key) and status.allocatable}
    conditions = tuple(NodeCondition(each.type, "True") for each in status.conditions if each.type == "Ready")
    status = replace(status, allocatable=status.allocatable | healthy, conditions=conditions, images=())
    return Node(metadata, replace(node.spec, unschedulable=False, taints=taints), status)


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
        spec = _without_faults(each.spec)
        pool_name = spec.pool.name.replace(old, new) if old in spec.pool.name else f"{new}/{spec.pool.name}"
        siblings = sum((other.spec.driver, other.spec.pool) == (spec.driver, spec.pool) for other in slices)
        pool = replace(spec.pool, name=pool_name, resource_slice_count=siblings)
        devices = spec.devices
        if spec.per_device_node_selection:
            devices = tuple(replace(device, node_name="", node_selector=None) for device in devices)
        moved = replace(spec, pool=pool, devices=devices, node_name=new, node_selector=None)
        yield ResourceSlice(ObjectMeta(f"{new}-{each.name}"), replace(moved, per_device_node_selection=False))


def _without_faults(spec: SliceSpec) -> SliceSpec:
    """A taint that only some of the devices have is taken for a fault of theirs."""
    if not any(each.taints for each in spec.devices):
        return spec
    common = set.intersection(*({taint.key for taint in each.taints} for each in spec.devices))
    devices = (replace(each, taints=tuple(x for x in each.taints if x.key in common)) for each in spec.devices)
    return replace(spec, devices=tuple(devices))


def _cloned_pod(pod: Pod, node_name: str, stand_ins: Mapping[str, ResourceClaim]) -> tuple[Pod, list[ResourceClaim]]:
    """The copy of a DaemonSet's pod, and its copies of those claims."""
    spec: PodSpec = replace(pod.spec, node_name="", affinity=None)
    metadata = ObjectMeta(f"{pod.metadata.generate_name or pod.name + '-'}{node_name}", namespace=pod.namespace)
    claims = {k: ResourceClaim(replace(metadata, name=f"{metadata.name}-{k}"), v.spec) for k, v in stand_ins.items()}
    status = PodStatus(resource_claim_statuses=tuple(PodClaimStatus(k, v.name) for k, v in claims.items()))
    copy = Pod(replace(metadata, labels=pod.metadata.labels), pinned(spec, node_name), status)
    return as_copy(copy), list(claims.values())
