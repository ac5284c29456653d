"""What the API server holds at the start: our own nodes, and the objects of the input."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

from msgspec import structs

from kubedevice.allocator import Inventory
from kubedevice.apiserver.kinds.strategies import label_namespace, mark_if_gated
from kubedevice.manifests.loader import Manifests
from kubedevice.manifests.sources import as_written
from kubedevice.model.claims import DELETE_PROTECTION, ResourceClaim
from kubedevice.model.codec import encode
from kubedevice.model.core import HOSTNAME, Container, Node, Pod, PodClaim
from kubedevice.model.kinds import POLICY_KINDS, STORAGE_KINDS
from kubedevice.model.meta import Json, Object
from kubedevice.model.releases import Release
from kubedevice.model.slices import ResourceSlice
from kubedevice.scheduling.claims import owns
from kubedevice.scheduling.snapshot import Snapshot
from kubedevice.simulation.scenario import Scenario
from kubedevice.simulation.volumes import VolumeControllers
from kubedevice.system.clock import timestamp

HAS_KUBELET = "kubedevice.io/kubelet"
"""An annotation on the nodes that we play. One that a user adds later has no kubelet, as on a real cluster."""
_CONSULTED = (*POLICY_KINDS, *STORAGE_KINDS)


def kubelet_status(release: Release, declared_features: Sequence[str]) -> Json:
    """What a kubelet says of itself in its Node's status."""
    declared = {"declaredFeatures": list(declared_features)} if declared_features else {}
    return {"nodeInfo": {"kubeletVersion": f"v{release}.0"}} | declared


def own_node(name: str, release: Release, declared_features: Sequence[str] = ()) -> Json:
    """Makes a Node that has an embedded kubelet. It lists no CPU or memory, and so has no limit on them."""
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
        "status": {"conditions": [ready]} | kubelet_status(release, declared_features),
    }


def local_slices(scenario: Scenario, node_names: Collection[str]) -> list[ResourceSlice]:
    """Returns the slices of those nodes. They are stored once the drivers have started, which replace their own."""
    return [each for each in scenario.slices if each.spec.node_name in node_names]


def without_pods(scenario: Scenario, held_back: Sequence[ResourceSlice]) -> Iterator[Json]:
    """Yields the scenario's objects, but for its pods, its `others` and the slices that are held back."""
    later = {each.name for each in held_back}
    slices = (each for each in scenario.slices if each.name not in later)
    yield from map(encode, (*scenario.namespaces, *scenario.nodes, *scenario.classes, *slices, *scenario.rules))
    yield from map(encode, (*scenario.templates.values(), *map(_protected, scenario.claims.values())))


def _protected(claim: ResourceClaim) -> ResourceClaim:
    """The scheduler leaves a finalizer on what it allocates. Without that, a claim is not freed when its pod goes."""
    status, finalizers = claim.status, claim.metadata.finalizers
    if not status.allocation or status.allocation.controller or DELETE_PROTECTION in finalizers:
        return claim
    return structs.replace(claim, metadata=structs.replace(claim.metadata, finalizers=(*finalizers, DELETE_PROTECTION)))


def with_claims_by_name(scenario: Scenario) -> Scenario:
    """Has each waiting pod name the claims that were already made for it, which then have no owner.

    They would go with a pod that is withdrawn otherwise, and free devices that `plan` counts as taken.
    """
    claims, pods = dict(scenario.claims), []
    for pod in scenario.pods:
        if pod.spec.node_name or not pod.status.resource_claim_statuses:
            pods.append(pod)
            continue
        entries = {each.name: each for each in pod.spec.resource_claims if pod.claim_name(each) != ""}
        for entry in entries.values():
            claim = scenario.claims.get((pod.namespace, pod.claim_name(entry) or ""))
            if claim and owns(pod, claim):
                claims[claim.key] = structs.replace(
                    claim, metadata=structs.replace(claim.metadata, owner_references=())
                )
                entries[entry.name] = PodClaim(entry.name, claim.name)
        containers, init = (_using(entries, each) for each in (pod.spec.containers, pod.spec.init_containers))
        spec = structs.replace(
            pod.spec, resource_claims=(*entries.values(),), containers=containers, init_containers=init
        )
        pods.append(Pod(pod.metadata, spec, structs.replace(pod.status, resource_claim_statuses=())))
    return replace(scenario, claims=claims, pods=pods)


def _using(entries: Collection[str], containers: Sequence[Container]) -> tuple[Container, ...]:
    """Drops the containers' uses of entries that need no claim."""
    kept = ((each, tuple(use for use in each.resources.claims if use.name in entries)) for each in containers)
    return tuple(structs.replace(each, resources=structs.replace(each.resources, claims=uses)) for each, uses in kept)


def as_stored(raw: Json) -> Json:
    """Adds what a server would have, which an object that is written by hand, or assumed, lacks."""
    raw = raw | {"metadata": {"creationTimestamp": timestamp()} | raw["metadata"]}
    if raw["kind"] == "Namespace":
        return label_namespace(raw, None) | {"status": {"phase": "Active"}}
    return mark_if_gated(raw) if raw["kind"] == "Pod" else raw


def is_new(pod: Json) -> bool:
    """Whether a pod of the input has yet to pass admission."""
    return not pod["metadata"].get("resourceVersion") and not pod["spec"].get("nodeName")


class Dump:
    """The input's objects as they were written, where the typed ones have only the fields that placement needs."""

    def __init__(self, manifests: Manifests, scenario: Scenario) -> None:
        self._scenario = scenario
        self.legacy: list[Json] = []
        """What the scenario has only in translation."""
        kinds = {Pod, Node, *(each.type for each in _CONSULTED)}
        wanted = [each for each in manifests.items if type(each.object) in kinds]
        self._written = {(type(each.object), each.object.key): raw for each, raw in as_written(wanted)}

    def nodes(self) -> Iterator[Json]:
        for node in self._scenario.nodes:
            raw = self._whole(node)
            raw["metadata"]["annotations"] = node.metadata.annotations | {HAS_KUBELET: "true"}
            yield raw

    def others(self) -> Iterator[Json]:
        """The policies and the storage, with the claims of a StatefulSet's pods, which no controller here makes."""
        listers = self._scenario.listers()
        volumes = VolumeControllers(Snapshot(Inventory([], [], [], []), {}, listers))
        for pod in self._scenario.turns():
            volumes.make_claims(pod)
        objects = (each for kind in _CONSULTED for each in listers.list(kind.type))
        return (_overlaid(self._written.get((type(each), each.key), {}), encode(each)) for each in objects)

    def pods(self) -> Iterator[Json]:
        for pod in self._scenario.turns():
            raw = self._whole(pod)
            status: dict[str, Any] = raw.get("status") or {} if pod.spec.node_name else {}
            if pod.spec.preemption_policy and not is_new(raw):  # they may have come from its class
                raw["spec"] = raw["spec"] | {"priority": pod.priority, "preemptionPolicy": pod.spec.preemption_policy}
            yield raw | {"status": {"phase": "Pending"} | status | encode(pod).get("status", {})}

    def _whole(self, obj: Object) -> Json:
        typed = encode(obj)
        return typed | self._written.get((type(obj), obj.key), {}) | {"metadata": typed["metadata"]}


def _overlaid(written: Json, typed: Json) -> Json:
    """The typed object, which the scenario may have changed, with the fields that it does not model."""
    nested = {name: x for name, x in typed.items() if isinstance(x, dict) and isinstance(written.get(name), dict)}
    return written | typed | {name: _overlaid(written[name], each) for name, each in nested.items()}
