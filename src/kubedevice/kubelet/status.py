"""A pod's status, as the body of a merge patch. No command is run: init containers end at once, and others never."""

from collections.abc import Mapping, Sequence

from kubedevice.kubelet.runtime import Sandbox
from kubedevice.model.codec import to_json
from kubedevice.model.core import Container, Pod, ResourceStatus
from kubedevice.model.meta import Json

Health = Mapping[str, Sequence[ResourceStatus]]
"""By container."""


def running(pod: Pod, sandbox: Sandbox, health: Health, now: str) -> Json:
    state = {"running": {"startedAt": sandbox.started_at}}
    completed = _completed(sandbox.started_at, sandbox.started_at)
    init = [
        _container(each, state, sandbox) if each.is_sidecar else _container(each, completed, sandbox) | {"ready": True}
        for each in pod.spec.init_containers
    ]
    containers = [_container(each, state, sandbox) for each in pod.spec.containers]
    for each in containers:
        if shown := health.get(each["name"]):
            each["allocatedResourcesStatus"] = [to_json(resource) for resource in shown]
    return _status(pod, "Running", _conditions(pod, True, True, "", now), init, containers, now)


def waiting(pod: Pod, sandbox: Sandbox | None, reason: str, message: str, now: str) -> Json:
    has_init = bool(pod.spec.init_containers)
    initializing = {"waiting": {"reason": "PodInitializing"}}
    state = {"waiting": {"reason": reason} | ({"message": message} if message else {})}
    init = [_container(each, state, sandbox) for each in pod.spec.init_containers]
    containers = [_container(each, initializing if has_init else state, sandbox) for each in pod.spec.containers]
    conditions = _conditions(pod, False, not has_init, "ContainersNotReady", now)
    return _status(pod, "Pending", conditions, init, containers, now)


def rejected(reason: str, message: str) -> Json:
    gone = dict.fromkeys(("conditions", "initContainerStatuses", "containerStatuses"))
    return {"phase": "Failed", "reason": reason, "message": f"Pod was rejected: {message}", **gone}


def stopped(pod: Pod, sandbox: Sandbox | None, now: str) -> Json:
    if not sandbox or not sandbox.start:
        return {
            "phase": "Failed",
            "conditions": _conditions(pod, False, not pod.spec.init_containers, "PodFailed", now),
        }
    began = sandbox.started_at
    init = [
        _container(each, _completed(began, now if each.is_sidecar else began), sandbox)
        for each in pod.spec.init_containers
    ]
    containers = [_container(each, _completed(began, now), sandbox) for each in pod.spec.containers]
    return _status(pod, "Succeeded", _conditions(pod, False, True, "PodCompleted", now), init, containers, now)


def _status(pod: Pod, phase: str, conditions: list[Json], init: list[Json], containers: list[Json], now: str) -> Json:
    return {
        "phase": phase,
        "startTime": pod.status.start_time or now,
        "conditions": conditions,
        "initContainerStatuses": init or None,
        "containerStatuses": containers,
    }


def _conditions(pod: Pod, ready: bool, initialized: bool, why_not: str, now: str) -> list[Json]:
    """A merge patch replaces the whole list, so it repeats the conditions of others."""
    ours = {
        "PodReadyToStartContainers": (ready, ""),
        "Initialized": (initialized, "ContainersNotInitialized"),
        "Ready": (ready, why_not),
        "ContainersReady": (ready, why_not),
        "PodScheduled": (True, ""),
    }
    since = {(each.type, each.status): each.last_transition_time for each in pod.status.conditions}
    return [
        {"type": name, "status": str(holds), "lastTransitionTime": since.get((name, str(holds))) or now}
        | ({"reason": reason} if reason and not holds else {})
        for name, (holds, reason) in ours.items()
    ] + [to_json(each) for each in pod.status.conditions if each.type not in ours]


def _completed(began: str, ended: str) -> Json:
    return {"terminated": {"exitCode": 0, "reason": "Completed", "startedAt": began, "finishedAt": ended}}


def _container(container: Container, state: Json, sandbox: Sandbox | None) -> Json:
    return {
        "name": container.name,
        "image": container.image,
        "imageID": "",
        "state": state,
        "ready": "running" in state,
        "started": "running" in state,
        "restartCount": sandbox.restarts if sandbox else 0,
    }
