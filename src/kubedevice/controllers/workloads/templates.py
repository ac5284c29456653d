"""Pods as their owners see them."""

from collections.abc import Iterable

from kubedevice.controllers.pods import condition_of
from kubedevice.model.core import Pod
from kubedevice.model.meta import Json


def pod_from(template: Json, prefix: str) -> Json:
    given = template.get("metadata") or {}
    metadata = {name: given[name] for name in ("labels", "annotations", "finalizers") if given.get(name)}
    return {"metadata": metadata | {"generateName": prefix}, "spec": template.get("spec") or {}}


def with_entries(obj: Json, field: str, entries: dict[str, str]) -> Json:
    """With more `labels` or `annotations`."""
    metadata = obj.get("metadata") or {}
    return obj | {"metadata": metadata | {field: (metadata.get(field) or {}) | entries}}


def active(pods: Iterable[Pod]) -> list[Pod]:
    return [pod for pod in pods if not pod.finished and not pod.metadata.deletion_timestamp]


def is_ready(pod: Pod) -> bool:
    ready = condition_of(pod, "Ready")
    return ready is not None and ready.status == "True"


def ready_count(pods: Iterable[Pod]) -> int:
    return sum(map(is_ready, active(pods)))


def least_valuable(pods: Iterable[Pod], count: int) -> list[Pod]:
    """Those that have come least far, and of those the newest."""
    newest_first = sorted(pods, key=lambda pod: pod.metadata.creation_timestamp, reverse=True)
    return sorted(newest_first, key=lambda pod: (bool(pod.spec.node_name), is_ready(pod)))[: max(count, 0)]
