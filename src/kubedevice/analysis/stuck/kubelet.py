"""Puts into plain words why a kubelet rejected a pod, or cannot get its containers to run."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kubedevice.analysis.stuck.records import quote, time_of
from kubedevice.model.core import ContainerStateDetail, ContainerStatus, Event, Pod
from kubedevice.simulation.reason import Reason


class _Cause(NamedTuple):
    """A kind of failure, which the pattern finds in the kubelet's reason and message."""

    pattern: str
    code: str
    words: str
    advice: str


# In each table the first row that matches counts, and the last matches anything.
_REJECTIONS = (
    _Cause(
        "no healthy devices|unhealthy devices|unregistered device",
        "admission-failed",
        "its device plugin had no healthy device, as happens when a node restarts and the pod comes before the plugin",
        "check the device plugin's pod on this node",
    ),
    _Cause(
        "devices unavailable",
        "admission-failed",
        "the device plugin had fewer free devices than the pod wants",
        "check the devices' health, and whether pods with a nodeName or a second scheduler take them too",
    ),
    _Cause(
        "^UnexpectedAdmissionError",
        "admission-failed",
        "it could not allocate the pod's devices, CPUs or memory",
        "read the logs of the device plugin and the kubelet on this node",
    ),
    _Cause(
        "^OutOf",
        "admission-failed",
        "the node had too little of a resource left",
        "check whether the node's allocatable has shrunk, or the pod came past the scheduler with a nodeName",
    ),
    _Cause(
        "^TopologyAffinityError",
        "admission-failed",
        "its topology manager cannot align the pod's devices, CPUs and memory on NUMA nodes",
        "the scheduler does not see NUMA nodes: ask for what one of them has, or relax the topologyManagerPolicy",
    ),
    _Cause(
        "^NodeAffinity",
        "admission-failed",
        "the node's labels did not match the pod's selector or affinity",
        "check the node's labels, which may have been missing for a while after a restart",
    ),
    _Cause("", "admission-failed", "it did not pass the node's own checks", "read the kubelet's log on this node"),
)
_BEFORE_CONTAINERS = (
    _Cause(
        "^FailedPrepare.*(not registered|not found in the list of registered)",
        "prepare-failed",
        "the driver of the pod's devices is not registered with the kubelet",
        "check that the driver's pod runs on this node, and that it uses the kubelet's plugin directories",
    ),
    _Cause(
        "^FailedPrepare",
        "prepare-failed",
        "the pod's devices cannot be prepared",
        "read the log of the driver's pod on this node",
    ),
    _Cause(
        "^FailedMount|^FailedAttachVolume|^FailedMapVolume",
        "mount-failed",
        "a volume cannot be mounted",
        "check that what the volume names exists; a hostPath must exist on this node",
    ),
    _Cause(
        "no runtime for|RuntimeHandler .* not supported|failed to find runtime handler",
        "sandbox-failed",
        "the node's container runtime lacks the handler that the pod's RuntimeClass names",
        "add the handler to the runtime's configuration, or give the RuntimeClass a nodeSelector",
    ),
    _Cause(
        "",
        "sandbox-failed",
        "the pod's sandbox cannot be created",
        "read the logs of the container runtime and the network plugin on this node",
    ),
)
_CONTAINERS = (
    _Cause(
        "^(ErrImage|ImagePull|ImageInspect|InvalidImageName|RegistryUnavailable|SignatureValidation)"
        "|^Failed: (Failed to pull|Error: (ErrImage|ImagePull|InvalidImageName))",
        "image-pull",
        "cannot get its image, which is not about devices",
        "check the image's name, and the pod's imagePullSecrets",
    ),
    _Cause(
        "unresolvable CDI devices",
        "container-failed",
        "cannot be created, because the container runtime finds no CDI spec for its device",
        "look for the spec in /var/run/cdi and /etc/cdi on this node, and check that the runtime reads the driver's "
        "directory; restarting the driver may write it again",
    ),
    _Cause(
        r"CDI host device|error gathering device information|(stat|open) /dev/\S+ no such file",
        "container-failed",
        "cannot be created, because a device node is missing on the host",
        "check that the device's kernel module is loaded on this node, and restart the driver if the device was reset",
    ),
    _Cause(
        "error running (\\w+ )?hook|error executing hook|Running hook",
        "container-failed",
        "cannot start, because a hook of the container runtime fails",
        "such hooks come from a device's CDI spec or a vendor's runtime: check its toolkit and driver on this node",
    ),
    _Cause(
        "error mounting|failed to fulfil mount request|mount .*no such file",
        "container-failed",
        "cannot start, because something cannot be mounted into it",
        "check the path on this node; if the pod does not name it, a CDI spec may be older than the installed driver",
    ),
    _Cause(
        "CDI",
        "container-failed",
        "cannot be created, because its CDI devices cannot be injected",
        "check the specs in /var/run/cdi and /etc/cdi on this node, and the container runtime's log",
    ),
    _Cause(
        "^CreateContainerConfigError",
        "container-failed",
        "cannot be configured",
        "check the Secrets, ConfigMaps and security context that the container names",
    ),
    _Cause(
        'exec: "',
        "container-failed",
        "cannot start, because its command cannot be run",
        "check the command; a tool that a driver mounts is only in the containers that ask for the device",
    ),
    _Cause("", "container-failed", "cannot be started", "read the container runtime's log on this node"),
)

_REJECTED = re.compile(
    "UnexpectedAdmissionError|OutOf.+|TopologyAffinityError|SMTAlignmentError|NodeAffinity|NodePorts|NodeName"
    "|TaintToleration|AppArmor|SysctlForbidden|PodOSNotSupported|PodOSSelectorNodeLabelDoesNotMatch"
)
_NOT_STARTED = re.compile(
    "Create(Container|ContainerConfig)Error|RunContainerError|StartError|ContainerCannotRun|Pre(Create|Start)HookError"
    "|ErrImage.+|ImagePullBackOff|ImageInspectError|InvalidImageName|RegistryUnavailable|SignatureValidationFailed"
)

PREPARE_FAILED = "FailedPrepareDynamicResources"
_SETUP_FAILURES = ("FailedAttachVolume", "FailedMount", "FailedMapVolume", PREPARE_FAILED, "FailedCreatePodSandBox")
START_FAILURES = (*_SETUP_FAILURES, "Failed")
START_EVENTS = ("SuccessfulAttachVolume", *_SETUP_FAILURES, "Pulling", "Pulled", "Created", "Failed", "Started")
"""The reasons of the events on a pod's way to running, in the order of its steps."""


def is_rejection(reason: str) -> bool:
    """Whether a pod's status or event with this reason says that the kubelet did not admit it."""
    return _REJECTED.fullmatch(reason) is not None


def is_start_failure(state: ContainerStateDetail) -> bool:
    """Whether the container never ran. The message is then the runtime's, and not something that it has printed."""
    return _NOT_STARTED.fullmatch(state.reason) is not None


def rejection(pod: Pod, events: Sequence[Event]) -> Reason | None:
    """Why the kubelet did not admit the pod, by its status or else its events."""
    said = [(each.reason, each.message) for each in events if is_rejection(each.reason)]
    if is_rejection(pod.status.reason) or pod.status.message.startswith("Pod was rejected"):
        said.append((pod.status.reason, pod.status.message.removeprefix("Pod was rejected: ")))
    if not said or pod.status.phase not in ("Pending", "Failed"):
        return None
    record = ": ".join(filter(None, said[-1]))
    cause = _cause(_REJECTIONS, record)
    message = f"the kubelet rejected the pod, because {cause.words}; it reports {record}"
    again = "a rejected pod is never tried again, so it must be deleted and created anew"
    return Reason(cause.code, message, (pod.spec.node_name,), details=(cause.advice, again))


def last_failure(pod: Pod, events: Sequence[Event]) -> Event | None:
    """The event that stopped the pod from starting, unless a later event or its status shows that it got further."""
    steps = [each for each in events if each.reason in START_EVENTS]
    last = max(steps, key=lambda each: (time_of(each), START_EVENTS.index(each.reason)), default=None)
    if last is None or last.reason not in START_FAILURES or not is_starting(pod):
        return None
    is_set_up = _sandbox_condition(pod) == "True" or any(each.state.running for each in container_statuses(pod))
    return None if is_set_up and last.reason in _SETUP_FAILURES else last


def is_starting(pod: Pod) -> bool:
    """Whether the pod is bound and has yet to run, for the first time or after it has lost its sandbox."""
    has_lost_sandbox = pod.status.phase == "Running" and _sandbox_condition(pod) == "False"
    return bool(pod.spec.node_name) and (pod.status.phase == "Pending" or has_lost_sandbox)


def simply_runs(pod: Pod) -> bool:
    """Whether all its containers run, as those of most pods in a cluster do."""
    status = pod.status
    for each in status.container_statuses:
        if not each.state.running:
            return False
    sidecars_wait = status.init_container_statuses and any(x.state.waiting for x in status.init_container_statuses)
    return status.phase == "Running" and bool(status.container_statuses) and not sidecars_wait


def failure_in_event(pod: Pod, event: Event) -> Reason:
    is_of_container = event.reason not in _SETUP_FAILURES
    cause = _cause(_CONTAINERS if is_of_container else _BEFORE_CONTAINERS, f"{event.reason}: {event.message}")
    words = f"a container {cause.words}" if is_of_container else cause.words
    message = f"{words}; {quote('the kubelet', event)}"
    return Reason(cause.code, message, (pod.spec.node_name,), details=(cause.advice,))


def container_failure(pod: Pod) -> Reason | None:
    """The first container that cannot be created or started, by the pod's status."""
    for name, status in _named_statuses(pod):
        if state := next(filter(is_start_failure, _present_states(status)), None):
            record = ": ".join(filter(None, (state.reason, state.message)))
            cause = _cause(_CONTAINERS, record)
            message = f"{name} {cause.words}; the kubelet reports {record}"
            return Reason(cause.code, message, (pod.spec.node_name,), details=(cause.advice,))
    return None


def crash_loop(pod: Pod) -> Reason | None:
    """The first container that keeps ending. One that has restarted and now runs is no trouble."""
    for name, status in _named_statuses(pod):
        waiting, ended = status.state.waiting, status.state.terminated
        is_backing_off = waiting is not None and waiting.reason in ("CrashLoopBackOff", "PostStartHookError")
        has_failed_again = ended is not None and ended.exit_code != 0 and status.restart_count > 0
        if is_backing_off or has_failed_again:
            last = ended or status.last_state.terminated
            how = f", last with exit code {last.exit_code} ({last.reason or 'no reason'})" if last else ""
            message = f"{name} is in CrashLoopBackOff{how}; it did start, so this is not about allocating devices"
            advice = f"read its log with `kubectl logs -n {pod.namespace} {pod.name} -c {status.name} --previous`"
            return Reason("crash-loop", message, (pod.spec.node_name,), details=(advice,))
    return None


def container_statuses(pod: Pod) -> tuple[ContainerStatus, ...]:
    return *pod.status.init_container_statuses, *pod.status.container_statuses


def _named_statuses(pod: Pod) -> Iterator[tuple[str, ContainerStatus]]:
    yield from ((f"init container {each.name}", each) for each in pod.status.init_container_statuses)
    yield from ((f"container {each.name}", each) for each in pod.status.container_statuses)


def _present_states(status: ContainerStatus) -> Iterator[ContainerStateDetail]:
    """During a back-off, the cause is in the last state."""
    waiting = status.state.waiting
    last = status.last_state.terminated if waiting and waiting.reason == "CrashLoopBackOff" else None
    return filter(None, (waiting, status.state.terminated, last))


def _sandbox_condition(pod: Pod) -> str:
    return next((each.status for each in pod.status.conditions if each.type == "PodReadyToStartContainers"), "")


def _cause(causes: Sequence[_Cause], record: str) -> _Cause:
    return next(each for each in causes if re.search(each.pattern, record[:4096]))
