"""The cluster without some nodes, and with replacements for their pods."""

from msgspec.structs import replace

from kubedevice.model.claims import ClaimStatus, ResourceClaim
from kubedevice.model.core import Pod, PodStatus
from kubedevice.model.selectors import only_node_of
from kubedevice.model.slices import ResourceSlice
from kubedevice.model.storage import PersistentVolumeClaim
from kubedevice.scheduling.listers import Listers
from kubedevice.scheduling.plugins.node_unschedulable import CORDON
from kubedevice.simulation.dumps import with_identity
from kubedevice.simulation.replacement import replacement_spec
from kubedevice.simulation.volumes import ephemeral_claim
from kubedevice.simulation.what_if.objects import ClusterObjects, closed, home_of
from kubedevice.simulation.workloads import as_copy, belongs_to_its_node, recreated


def without_nodes(cluster: ClusterObjects, gone: set[str]) -> ClusterObjects:
    slices = [_trimmed(each, gone) for each in cluster.slices if home_of(each.spec) not in gone]
    listers = Listers(cluster.others)
    pods = [
        _displaced(pod, listers) if pod.spec.node_name in gone and not pod.finished else pod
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
    specs = {
        (pod.namespace, pod.claim_name(entry)): source.spec.spec
        for pod in pods
        if pod.key in displaced
        for entry in pod.spec.resource_claims
        if (source := cluster.templates.get((pod.namespace, entry.resource_claim_template_name)))
    }
    claims = [replace(x, spec=specs[x.key]) if specs.get(x.key, x.spec) != x.spec else x for x in claims]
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
        closed(node, CORDON) if node.name in gone else node
        for node in cluster.nodes
        if must_spread or node.name not in gone
    ]
    return ClusterObjects(nodes, slices, pods, claims, others, cluster.templates)


def _trimmed(source: ResourceSlice, gone: set[str]) -> ResourceSlice:
    if not source.spec.per_device_node_selection:
        return source
    devices = tuple(each for each in source.spec.devices if home_of(each) not in gone)
    return replace(source, spec=replace(source.spec, devices=devices))


def _displaced(pod: Pod, listers: Listers) -> Pod:
    """It keeps its uid and claims, which stand for new ones, since the input need not have their templates."""
    again = recreated(replace(pod, spec=replacement_spec(pod, listers)))
    metadata = replace(again.metadata, uid=pod.metadata.uid, deletion_timestamp=pod.metadata.deletion_timestamp)
    return as_copy(Pod(metadata, again.spec, PodStatus(resource_claim_statuses=pod.status.resource_claim_statuses)))
