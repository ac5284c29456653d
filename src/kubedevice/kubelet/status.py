"""What the kubelet tells the API server: each pod's status, and the node's capacity.

A pod's status is the body of a merge patch. No command is run: init containers end at once, and others never.
"""

import asyncio
import contextlib
import itertools
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from http import HTTPStatus

from kubedevice.kube import ApiError, Client, Conflict, NotFound, record_event
from kubedevice.kubelet.runtime import Sandbox
from kubedevice.model.codec import to_json
from kubedevice.model.core import Container, Node, Pod, ResourceStatus
from kubedevice.model.meta import Json, ObjectMeta
from kubedevice.system.tasks import backoff

log = logging.getLogger(__name__)

Health = Mapping[str, Sequence[ResourceStatus]]
"""By container."""


def running(pod: Pod, sandbox: Sandbox, health: Health, now: str) -> Json:
    """The status of a pod whose containers have started."""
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
    """The status of a pod whose containers have not started yet."""
    has_init = bool(pod.spec.init_containers)
    initializing = {"waiting": {"reason": "PodInitializing"}}
    state = {"waiting": {"reason": reason} | ({"message": message} if message else {})}
    init = [_container(each, state, sandbox) for each in pod.spec.init_containers]
    containers = [_container(each, initializing if has_init else state, sandbox) for each in pod.spec.containers]
    conditions = _conditions(pod, False, not has_init, "ContainersNotReady", now)
    return _status(pod, "Pending", conditions, init, containers, now)


def rejected(reason: str, message: str) -> Json:
    """The status of a pod that failed admission."""
    gone = dict.fromkeys(("conditions", "initContainerStatuses", "containerStatuses"))
    return {"phase": "Failed", "reason": reason, "message": f"Pod was rejected: {message}", **gone}


def stopped(pod: Pod, sandbox: Sandbox | None, now: str) -> Json:
    """The status of a pod that was deleted."""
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


class PodReporter:
    """Writes a pod's status and events, and deletes it in the end.

    A write returns whether there is no need to repeat it, which is also so if the pod is gone or replaced.
    """

    def __init__(self, client: Client) -> None:
        self._client = client

    async def warn(self, pod: Pod, reason: str, message: str) -> None:
        log.info("the pod %s cannot start: %s", pod.full_name, message)
        await record_event(self._client, pod, "Warning", reason, message, "kubelet")

    async def inform(self, pod: Pod, reason: str, message: str) -> None:
        await record_event(self._client, pod, "Normal", reason, message, "kubelet")

    async def set_status(self, pod: Pod, status: Json) -> bool:
        return pod.finished or await self._write(pod, self._patch(pod, status))

    async def delete(self, pod: Pod) -> bool:
        return await self._write(pod, self._client.delete(Pod, pod.name, pod.namespace, pod.metadata.uid, 0))

    async def _patch(self, pod: Pod, status: Json) -> None:
        try:
            patch = {"metadata": {"uid": pod.metadata.uid}, "status": status}
            await self._client.patch(Pod, pod.name, patch, pod.namespace, status=True)
        except ApiError as error:
            containers = status.get("containerStatuses") or []
            plain = [{k: v for k, v in each.items() if k != "allocatedResourcesStatus"} for each in containers]
            if error.code != HTTPStatus.UNPROCESSABLE_ENTITY or plain == containers:
                raise
            # What a driver calls its devices must not keep the pod from running.
            await self._patch(pod, status | {"containerStatuses": plain})

    async def _write(self, pod: Pod, call: Awaitable[object]) -> bool:
        try:
            await call
        except (NotFound, Conflict):
            pass
        except ApiError as error:
            log.warning("cannot update the pod %s: %s", pod.full_name, error)
            return False
        return True


Counts = Mapping[str, tuple[int, int]]
"""By resource: all devices, and the healthy ones."""


class NodeReporter:
    """Keeps the device plugins' resources in the Node's capacity and allocatable."""

    def __init__(self, client: Client, node_name: str, counts: Callable[[], Counts]) -> None:
        self._client = client
        self._node_name = node_name
        self._counts = counts
        self._reported: Counts = {}
        self._writing = asyncio.Lock()
        self.changed = asyncio.Event()

    async def run(self) -> None:
        while True:
            self.changed.clear()
            for failures in itertools.count(1):
                try:
                    if self._counts() != self._reported:
                        await self.report()
                    break
                except ApiError as error:
                    log.warning("cannot update the node %s: %s", self._node_name, error)
                await asyncio.sleep(backoff(failures, 0.2, 10))
            await self.changed.wait()

    async def report(self) -> None:
        """Raises ApiError."""
        async with self._writing:
            while counts := self._counts():
                await self._write(counts)
                self._reported = counts
                if counts == self._counts():
                    return

    async def _write(self, counts: Counts) -> None:
        status = {
            "capacity": {name: str(count) for name, (count, _) in counts.items()},
            "allocatable": {name: str(count) for name, (_, count) in counts.items()},
        }
        try:
            await self._client.patch(Node, self._node_name, {"status": status}, status=True)
        except NotFound:
            with contextlib.suppress(Conflict):
                await self._client.create(Node(metadata=ObjectMeta(name=self._node_name)))
            await self._client.patch(Node, self._node_name, {"status": status}, status=True)
