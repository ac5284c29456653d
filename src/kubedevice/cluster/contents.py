"""What the API server holds at the start.

Turns a dump into the contents of a working cluster.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from msgspec import structs

from kubedevice.apiserver.kinds.strategies import label_namespace, mark_if_gated
from kubedevice.cluster.runners import Api
from kubedevice.manifests.loader import Manifests
from kubedevice.manifests.sources import as_written
from kubedevice.model.codec import encode
from kubedevice.model.core import HOSTNAME, Node, Pod
from kubedevice.model.meta import Json, Object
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


def as_stored(raw: Json) -> Json:
    """With what a server would have added, which an object that is written by hand, or assumed, lacks."""
    raw = raw | {"metadata": {"creationTimestamp": timestamp()} | raw["metadata"]}
    if raw["kind"] == "Namespace":
        return label_namespace(raw, None) | {"status": {"phase": "Active"}}
    return mark_if_gated(raw) if raw["kind"] == "Pod" else raw


class Dump:
    """Our typed pods and nodes have only what devices need, so the rest is taken from the input as it was written."""

    def __init__(self, manifests: Manifests, scenario: Scenario) -> None:
        self._scenario = scenario
        self.alpha: list[Json] = []
        """What the scenario has only in translation."""
        wanted = [each for each in manifests.items if isinstance(each.object, Pod | Node)]
        self._written = {(type(each.object), each.object.key): raw for each, raw in as_written(wanted)}

    def nodes(self) -> Iterator[Json]:
        for node in self._scenario.nodes:
            raw = self._whole(node)
            raw["metadata"]["annotations"] = node.metadata.annotations | {HAS_KUBELET: "true"}
            yield raw

    def pods(self) -> Iterator[Json]:
        for pod in self._scenario.turns():
            raw = self._whole(pod)
            status: dict[str, Any] = raw.get("status") or {} if pod.spec.node_name else {}
            yield raw | {"status": {"phase": "Pending"} | status | encode(pod).get("status", {})}

    def _whole(self, obj: Object) -> Json:
        typed = encode(obj)
        return typed | self._written.get((type(obj), obj.key), {}) | {"metadata": typed["metadata"]}
