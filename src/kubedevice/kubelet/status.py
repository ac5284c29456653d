"""A pod's status, as the body of a merge patch. No command is run: init containers end at once, and others never."""

from kubedevice.model.codec import to_json
from kubedevice.model.core import Container, Pod
from kubedevice.model.meta import Json

_CONDITIONS = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady")


def running(pod: Pod, now: str) -> Json:
    state = {"running": {"startedAt": now}}
    completed = {"terminated": {"exitCode": 0, "reason": "Completed", "startedAt": now, "finishedAt": now}}
    init = [
        _container(each, state if each.restart_policy == "Always" else completed) for each in pod.spec.init_containers
    ]
    return {
        "phase": "Running",
        "startTime": now,
        "conditions": _conditions(pod, "True", now),
        "initContainerStatuses": init or None,
        "containerStatuses": [_container(each, state) for each in pod.spec.containers],
    }


def waiting(pod: Pod, reason: str, message: str, now: str) -> Json:
    state = {"waiting": {"reason": reason, "message": message}}
    return {
        "phase": "Pending",
        "conditions": _conditions(pod, "False", now),
        "initContainerStatuses": [_container(each, state) for each in pod.spec.init_containers] or None,
        "containerStatuses": [_container(each, state) for each in pod.spec.containers],
    }


def stopped(pod: Pod, now: str) -> Json:
    phase = "Succeeded" if pod.status.phase == "Running" else "Failed"
    return {"phase": phase, "conditions": _conditions(pod, "False", now)}


def _conditions(pod: Pod, status: str, now: str) -> list[Json]:
    """A merge patch replaces the whole list, so it repeats the conditions of others."""
    ours = [{"type": each, "status": status, "lastTransitionTime": now} for each in _CONDITIONS]
    return ours + [to_json(each) for each in pod.status.conditions if each.type not in _CONDITIONS]


def _container(container: Container, state: Json) -> Json:
    return {
        "name": container.name,
        "image": container.image,
        "imageID": "",
        "state": state,
        "ready": "waiting" not in state,
        "started": "running" in state,
        "restartCount": 0,
    }
