"""Writes to a pod's status."""

from kubedevice.kube import Client
from kubedevice.model.codec import to_json
from kubedevice.model.core import Pod
from kubedevice.model.meta import Condition, Json
from kubedevice.system.clock import timestamp


def condition_of(pod: Pod, type: str) -> Condition | None:
    return next((each for each in pod.status.conditions if each.type == type), None)


async def set_status(client: Client, pod: Pod, status: Json) -> None:
    await client.patch(Pod, pod.name, {"metadata": {"uid": pod.metadata.uid}, "status": status}, pod.namespace, True)


async def set_condition(client: Client, pod: Pod, type: str, status: str, reason: str, message: str) -> bool:
    """Whether that was news. Raises Conflict if the pod has changed, since the whole list is replaced."""
    old = condition_of(pod, type)
    if old and (old.status, old.reason, old.message) == (status, reason, message):
        return False
    since = old.last_transition_time if old and old.status == status else timestamp()
    others = [each for each in pod.status.conditions if each is not old]
    conditions = to_json([*others, Condition(type, status, 0, since, reason, message)])
    patch = {"metadata": {"resourceVersion": pod.metadata.resource_version}, "status": {"conditions": conditions}}
    await client.patch(Pod, pod.name, patch, pod.namespace, status=True)
    return True
