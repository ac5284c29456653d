"""What controllers read from a pod's status, and how they write to it."""

from collections.abc import Iterable

from kubedevice.kube import Client
from kubedevice.model.codec import to_json
from kubedevice.model.core import Pod
from kubedevice.model.meta import Condition, Json
from kubedevice.system.clock import timestamp


def condition_of(pod: Pod, type: str) -> Condition | None:
    return next((each for each in pod.status.conditions if each.type == type), None)


async def set_status(client: Client, pod: Pod, status: Json) -> None:
    await client.patch(Pod, pod.name, {"metadata": {"uid": pod.metadata.uid}, "status": status}, pod.namespace, True)


async def set_condition(
    client: Client, pod: Pod, type: str, status: str, reason: str, message: str, also: Json | None = None
) -> bool:
    """Sets a condition, and `also` other fields of the status. Says whether that was news.

    Raises Conflict if the pod has changed meanwhile.
    """
    old = condition_of(pod, type)
    if old and (old.status, old.reason, old.message) == (status, reason, message) and not also:
        return False
    since = old.last_transition_time if old and old.status == status else timestamp()
    others = [each for each in pod.status.conditions if each is not old]
    conditions = to_json([*others, Condition(type, status, 0, since, reason, message)])
    fields = {"conditions": conditions} | (also or {})
    patch = {"metadata": {"resourceVersion": pod.metadata.resource_version}, "status": fields}
    await client.patch(Pod, pod.name, patch, pod.namespace, status=True)
    return True


def active(pods: Iterable[Pod]) -> list[Pod]:
    """Returns the pods that have neither finished nor been deleted."""
    return [pod for pod in pods if not pod.finished and not pod.metadata.deletion_timestamp]


def is_ready(pod: Pod) -> bool:
    ready = condition_of(pod, "Ready")
    return ready is not None and ready.status == "True"


def ready_count(pods: Iterable[Pod]) -> int:
    return sum(map(is_ready, active(pods)))


def least_valuable(pods: Iterable[Pod], count: int) -> list[Pod]:
    """Picks the pods to delete: those that have come least far, and of those the newest."""
    newest_first = sorted(pods, key=lambda pod: pod.metadata.creation_timestamp, reverse=True)
    return sorted(newest_first, key=lambda pod: (bool(pod.spec.node_name), is_ready(pod)))[: max(count, 0)]
