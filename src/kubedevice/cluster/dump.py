"""Turns a dump into the contents of a working cluster."""

from collections.abc import Iterator
from typing import Any

from kubedevice.apiserver.kinds.strategies import label_namespace, mark_if_gated
from kubedevice.cluster.contents import HAS_KUBELET
from kubedevice.manifests.loader import Manifests
from kubedevice.manifests.sources import as_written
from kubedevice.model.codec import encode
from kubedevice.model.core import Node, Pod
from kubedevice.model.meta import Json, Object
from kubedevice.simulation.scenario import Scenario
from kubedevice.system.clock import timestamp


def as_stored(raw: Json) -> Json:
    """With what a server would have added, which an object that is written by hand, or assumed, lacks."""
    raw = raw | {"metadata": {"creationTimestamp": timestamp()} | raw["metadata"]}
    if raw["kind"] == "Namespace":
        return label_namespace(raw, None) | {"status": {"phase": "Active"}}
    return mark_if_gated(raw) if raw["kind"] == "Pod" else raw


class Twin:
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
