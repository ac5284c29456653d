"""What the API server holds at the start."""

from collections.abc import Collection, Iterator, Sequence

from msgspec import structs

from kubedevice.cluster.runners.base import Api
from kubedevice.model.codec import encode
from kubedevice.model.core import HOSTNAME
from kubedevice.model.meta import Json
from kubedevice.model.names import is_extended_resource
from kubedevice.model.releases import Release
from kubedevice.model.resources import pod_requests
from kubedevice.model.slices import ResourceSlice
from kubedevice.scheduling.claims import classes_by_resource
from kubedevice.simulation.scenario import Scenario
from kubedevice.system.clock import timestamp

HAS_KUBELET = "kubedevice.io/kubelet"
"""An annotation on the nodes that we play. One that a user adds later has no kubelet, as on a real cluster."""


def own_node(name: str, release: Release) -> Json:
    """It lists no CPU or memory, and so has no limit on them."""
    now = timestamp()
    ready = {"type": "Ready", "status": "True", "reason": "KubeletReady"}
    ready |= {"lastHeartbeatTime": now, "lastTransitionTime": now}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": name,
            "creationTimestamp": now,
            "labels": {HOSTNAME: name, "kubernetes.io/os": "linux"},
            "annotations": {HAS_KUBELET: "true"},
        },
        "status": {"conditions": [ready], "nodeInfo": {"kubeletVersion": f"v{release}.0"}},
    }


def local_slices(scenario: Scenario, node_names: Collection[str]) -> list[ResourceSlice]:
    """These wait until the drivers have started, since those replace their own."""
    return [each for each in scenario.slices if each.spec.node_name in node_names]


def without_pods(scenario: Scenario, held_back: Sequence[ResourceSlice]) -> Iterator[Json]:
    later = {each.name for each in held_back}
    slices = (each for each in scenario.slices if each.name not in later)
    yield from map(encode, (*scenario.namespaces, *scenario.nodes, *scenario.classes, *slices, *scenario.rules))
    yield from map(encode, (*scenario.templates.values(), *scenario.claims.values()))


def bound_pods(scenario: Scenario) -> Iterator[Json]:
    """One that is terminating still holds its devices, and is to keep them to the end of the run."""
    for pod in (each for each in scenario.pods if each.spec.node_name):
        yield encode(structs.replace(pod, metadata=structs.replace(pod.metadata, deletion_timestamp="")))


def api_for(scenario: Scenario) -> Api:
    """The device plugin API is served when a waiting pod asks for an extended resource that no class stands for."""
    specs = {id(pod.spec): pod.spec for pod in scenario.pods if not pod.spec.node_name}.values()
    asked = {name for spec in specs for name in pod_requests(spec) if is_extended_resource(name)}
    backed = {name for name in asked if name in classes_by_resource(scenario.classes) or "kubernetes.io/" in name}
    if asked == backed:
        return "dra"
    return "both" if backed or any(pod.spec.resource_claims for pod in scenario.pods) else "device-plugin"
