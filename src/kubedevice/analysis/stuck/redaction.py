"""Cuts a cluster's messages down to those that this package quotes, and takes environment values out of them.

Other messages can hold whatever a container has printed. A live cluster is read through this as well as its dump, so
that the two give the same output.
"""

import re
from collections.abc import Iterator, Sequence
from operator import attrgetter

from msgspec.structs import astuple, replace

from kubedevice.analysis.stuck import kubelet
from kubedevice.analysis.stuck.dra import SCHEDULED
from kubedevice.analysis.stuck.records import subject_of
from kubedevice.analysis.stuck.terminating import KILL_FAILED
from kubedevice.analysis.stuck.workloads import CLAIM_FAILED, CREATE_CONDITIONS, CREATE_FAILED
from kubedevice.model.core import ContainerState, ContainerStateDetail, ContainerStatus, Event, Pod, PodSpec
from kubedevice.model.meta import Object
from kubedevice.model.workloads import Workload
from kubedevice.simulation.workloads import id_of

_QUOTED_EVENTS = (*kubelet.START_FAILURES, KILL_FAILED, CLAIM_FAILED, CREATE_FAILED)
_HIDDEN = "[redacted]"
_SHORTEST_SECRET = 6
"""A shorter value, such as `1` or `all`, is hidden only where it is quoted or follows its name."""


def with_safe_messages(objects: Sequence[Object]) -> Iterator[Object]:
    """The objects, without the events and messages that we do not read."""
    specs = {id_of(each): _spec(each) for each in objects if isinstance(each, Pod | Workload)}
    for each in objects:
        if isinstance(each, Pod):
            yield _pod(each)
        elif isinstance(each, Workload):
            yield _workload(each)
        elif not isinstance(each, Event):
            yield each
        elif each.reason in _QUOTED_EVENTS or kubelet.is_rejection(each.reason):
            if spec := specs.get(subject_of(each)):
                yield replace(each, message=_redacted(each.message, spec))
        elif each.involved_object.kind == "Pod" and each.reason in (*kubelet.START_EVENTS, SCHEDULED):
            yield replace(each, message="")


def _spec(obj: Pod | Workload) -> PodSpec:
    return obj.spec if isinstance(obj, Pod) else obj.pod_source[1].template.spec


def _workload(workload: Workload) -> Workload:
    conditions = tuple(
        replace(each, message=_redacted(each.message, _spec(workload)) if each.reason in CREATE_CONDITIONS else "")
        for each in workload.status.conditions
    )
    return replace(workload, status=replace(workload.status, conditions=conditions))


def _pod(pod: Pod) -> Pod:
    def detail(given: ContainerStateDetail | None) -> ContainerStateDetail | None:
        if given is None or not given.message:
            return given
        return replace(given, message=_redacted(given.message, pod.spec) if kubelet.is_start_failure(given) else "")

    def state(given: ContainerState) -> ContainerState:
        return ContainerState(detail(given.waiting), detail(given.running), detail(given.terminated))

    def container(given: ContainerStatus) -> ContainerStatus:
        return replace(given, state=state(given.state), last_state=state(given.last_state))

    containers = (*pod.status.container_statuses, *pod.status.init_container_statuses)
    details = [x for each in containers for y in (each.state, each.last_state) for x in astuple(y) if x]
    if not any(map(attrgetter("message"), (pod.status, *pod.status.conditions, *details))):
        return pod
    status = replace(
        pod.status,
        conditions=tuple(x if x.type == "PodScheduled" else replace(x, message="") for x in pod.status.conditions),
        message=_redacted(pod.status.message, pod.spec) if pod.status.reason else "",
        container_statuses=tuple(map(container, pod.status.container_statuses)),
        init_container_statuses=tuple(map(container, pod.status.init_container_statuses)),
    )
    return replace(pod, status=status)


def _redacted(message: str, spec: PodSpec) -> str:
    # The runtime quotes a variable that it finds invalid, and a command line that was given as one word.
    message = re.sub(r"(?s)(invalid environment variable).*", rf"\1 {_HIDDEN}", message)
    if command := re.search(r'exec: "([^"\s]+) (?:[^"\\]|\\.)+"', message):
        message = f'{message[: command.start()]}exec: "{command[1]} {_HIDDEN}"'
    variables = [each for container in (*spec.init_containers, *spec.containers) for each in container.env]
    for each in sorted(variables, key=lambda each: -len(each.value)):
        if each.value and each.value in message:
            message = message.replace(f'"{each.value}"', f'"{_HIDDEN}"')
            if len(each.value) >= _SHORTEST_SECRET:
                message = re.sub(rf"(?<!\w){re.escape(each.value)}(?!\w|\.\w)", _HIDDEN, message)
        if f"{each.name}=" in message:
            message = re.sub(rf'(?<![\w.]){re.escape(each.name)}=[^\s"]+', f"{each.name}={_HIDDEN}", message)
    return message
