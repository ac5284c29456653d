"""The columns that `kubectl get` shows for each kind. Those of priority 1 appear with `-o wide`."""

import datetime
import time
from collections.abc import Callable
from typing import NamedTuple

import msgspec

from kubedevice.apiserver.raw import at, is_terminating, text_at
from kubedevice.model.labels import LabelSelector
from kubedevice.model.meta import Json

_MINUTE, _HOUR, _DAY, _YEAR = 60, 3600, 86_400, 365 * 86_400
_UNITS = {"s": 1, "m": _MINUTE, "h": _HOUR, "d": _DAY, "y": _YEAR}
_UNITS_BELOW = (
    (2 * _MINUTE, "s"),
    (10 * _MINUTE, "ms"),
    (3 * _HOUR, "m"),
    (8 * _HOUR, "hm"),
    (2 * _DAY, "h"),
    (8 * _DAY, "dh"),
    (2 * _YEAR, "d"),
    (8 * _YEAR, "yd"),
)


class Column(NamedTuple):
    """A column of a kind's table, with the function that fills its cells."""

    name: str
    cell: Callable[[Json], object]
    type: str = "string"
    priority: int = 0
    legacy_cell: Callable[[Json], object] | None = None
    """In place of `cell` up to 1.31."""


def text(name: str, path: str, absent: str = "", priority: int = 0) -> Column:
    return Column(name, lambda obj: text_at(obj, path) or absent, priority=priority)


def count(name: str, path: str) -> Column:
    return Column(name, lambda obj: at(obj, path) or 0, "integer")


def duration(seconds: float) -> str:
    if seconds <= -2:
        return "<invalid>"
    units = next((units for limit, units in _UNITS_BELOW if seconds < limit), "y")
    major, rest = divmod(max(int(seconds), 0), _UNITS[units[0]])
    minor = rest // _UNITS[units[1]] if units[1:] else 0
    return f"{major}{units[0]}" + (f"{minor}{units[1]}" if minor else "")


def _seconds(timestamp: str) -> float:
    return datetime.datetime.fromisoformat(timestamp).timestamp()


def _since(obj: Json, *paths: str) -> str:
    """The first of those times that is set."""
    timestamp = next(filter(None, (text_at(obj, path) for path in paths)), "")
    return duration(time.time() - _seconds(timestamp)) if timestamp else "<unknown>"


def _holds(obj: Json, condition: str) -> bool:
    return any((x.get("type"), x.get("status")) == (condition, "True") for x in at(obj, "status.conditions") or ())


NAME = text("Name", "metadata.name")
AGE = Column("Age", lambda obj: _since(obj, "metadata.creationTimestamp"))


def between_name_and_age(*columns: Column) -> tuple[Column, ...]:
    return NAME, *columns, AGE


def _claim_state(claim: Json) -> str:
    allocated = at(claim, "status.allocation") is not None
    states = {"deleted": is_terminating(claim), "allocated": allocated}
    states["reserved"] = allocated and bool(at(claim, "status.reservedFor"))
    return ",".join(name for name, holds in states.items() if holds) or "pending"


def _legacy_claim_state(claim: Json) -> str:
    state = _claim_state(claim)
    is_wanted_back = is_terminating(claim) or at(claim, "status.deallocationRequested")
    return f"{state},deallocating" if state.endswith("allocated") and is_wanted_back else state


def _class_and_mode(spec: str) -> tuple[Column, Column]:
    return text("ResourceClassName", f"{spec}.resourceClassName"), text("AllocationMode", f"{spec}.allocationMode")


def _origin(parameters: Json) -> str:
    kind, group, name = (text_at(parameters, f"generatedFrom.{each}") for each in ("kind", "apiGroup", "name"))
    return f"{kind}{group and '.'}{group} {name}" if kind else ""


def _devices_in_pools(state: str) -> Column:
    def cell(request: Json) -> str:
        counts = (each.get(f"{state.lower()}Devices", 0) for each in at(request, "status.pools") or ())
        return str(sum(counts)) if _holds(request, "Complete") else "-"

    return Column(state, cell)


def _pool_errors(request: Json) -> str:
    errors = (each for each in at(request, "status.pools") or () if each.get("validationError"))
    return str(len([*errors])) if _holds(request, "Complete") else "-"


def _pool_request_state(request: Json) -> str:
    return next((each for each in ("Complete", "Failed") if _holds(request, each)), "Pending")


def _pool_request_end(request: Json) -> str:
    conditions = at(request, "status.conditions")
    return _since(conditions[0], "lastTransitionTime") if conditions else "<none>"


def _pod_ready(pod: Json) -> str:
    ready = sum(bool(each.get("ready")) for each in at(pod, "status.containerStatuses") or ())
    return f"{ready}/{len(at(pod, 'spec.containers') or ())}"


def _pod_state(pod: Json) -> str:
    phase = text_at(pod, "status.phase")
    if is_terminating(pod) and phase not in ("Succeeded", "Failed"):
        return "Terminating"
    if any(each.get("reason") == "SchedulingGated" for each in at(pod, "status.conditions") or ()):
        return "SchedulingGated"
    states = (f"state.{each}.reason" for each in ("waiting", "terminated"))
    reasons = (text_at(each, path) for path in states for each in at(pod, "status.containerStatuses") or ())
    return next(filter(None, reasons), text_at(pod, "status.reason") or phase)


def _pod_restarts(pod: Json) -> str:
    return str(sum(each.get("restartCount", 0) for each in at(pod, "status.containerStatuses") or ()))


def _readiness_gates(pod: Json) -> str:
    gates = at(pod, "spec.readinessGates")
    return f"{sum(_holds(pod, each['conditionType']) for each in gates)}/{len(gates)}" if gates else "<none>"


def _node_state(node: Json) -> str:
    is_known = any(each.get("type") == "Ready" for each in at(node, "status.conditions") or ())
    state = "Ready" if _holds(node, "Ready") else "NotReady" if is_known else "Unknown"
    return f"{state},SchedulingDisabled" if at(node, "spec.unschedulable") else state


def _node_roles(node: Json) -> str:
    prefix, labels = "node-role.kubernetes.io/", at(node, "metadata.labels") or ()
    return ",".join(sorted(each.removeprefix(prefix) for each in labels if each.startswith(prefix))) or "<none>"


def _address(name: str, kind: str) -> Column:
    def cell(node: Json) -> object:
        return next((x["address"] for x in at(node, "status.addresses") or () if x.get("type") == kind), "<none>")

    return Column(name, cell, priority=1)


def _event_object(event: Json) -> str:
    return "/".join(filter(None, (text_at(event, "involvedObject.kind").lower(), at(event, "involvedObject.name"))))


def _event_source(event: Json) -> str:
    component = text_at(event, "source.component") or text_at(event, "reportingComponent")
    return ", ".join(filter(None, (component, text_at(event, "source.host") or text_at(event, "reportingInstance"))))


def _job_state(job: Json) -> str:
    outcome = next((each for each in ("Complete", "Failed") if _holds(job, each)), "")
    return outcome or ("Terminating" if is_terminating(job) else "Suspended" if _holds(job, "Suspended") else "Running")


def _job_completions(job: Json) -> str:
    completions, parallelism = at(job, "spec.completions"), at(job, "spec.parallelism") or 0
    goal = completions if completions is not None else f"1 of {parallelism}" if parallelism > 1 else 1
    return f"{at(job, 'status.succeeded') or 0}/{goal}"


def _job_duration(job: Json) -> str:
    start, end = text_at(job, "status.startTime"), text_at(job, "status.completionTime")
    return start and duration((_seconds(end) if end else time.time()) - _seconds(start))


def _of_containers(name: str, field: str) -> Column:
    def cell(obj: Json) -> str:
        return ",".join(each.get(field, "") for each in at(obj, "spec.template.spec.containers") or ())

    return Column(name, cell, priority=1)


def selector_text(workload: Json) -> str:
    return str(msgspec.convert(at(workload, "spec.selector") or {}, LabelSelector))


def _entries(obj: Json) -> int:
    return len(obj.get("data", ())) + len(obj.get("binaryData", ()))


_TEMPLATE = (
    _of_containers("Containers", "name"),
    _of_containers("Images", "image"),
    Column("Selector", selector_text, priority=1),
)
_REPLICAS_READY = Column("Ready", lambda obj: f"{at(obj, 'status.readyReplicas') or 0}/{at(obj, 'spec.replicas')}")
_CLAIM_STATE = Column("State", _claim_state, legacy_cell=_legacy_claim_state)

CLAIM = between_name_and_age(_CLAIM_STATE)
CLAIM_OF_1_30 = between_name_and_age(*_class_and_mode("spec"), _CLAIM_STATE)
TEMPLATE_OF_1_30 = between_name_and_age(*_class_and_mode("spec.spec"))
SLICE_OF_1_30 = between_name_and_age(text("Node", "nodeName"), text("Driver", "driverName"))
RESOURCE_CLASS = between_name_and_age(text("DriverName", "driverName"))
PARAMETERS = between_name_and_age(Column("GeneratedFrom", _origin))
SCHEDULING_CONTEXT = between_name_and_age(text("SelectedNode", "spec.selectedNode"))
SLICE = between_name_and_age(
    text("Node", "spec.nodeName"), text("Driver", "spec.driver"), text("Pool", "spec.pool.name")
)
TAINT_RULE = between_name_and_age(
    *(text(each.title(), f"spec.taint.{each}") for each in ("key", "value", "effect")),
    Column("TimeAdded", lambda rule: _since(rule, "spec.taint.timeAdded")),
)
POOL_STATUS_REQUEST = (
    NAME,
    text("Driver", "spec.driver"),
    *map(_devices_in_pools, ("Total", "Available", "Allocated", "Unavailable")),
    Column("Errors", _pool_errors),
    count("Pools", "status.poolCount"),
    Column("Status", _pool_request_state),
    Column("Completed", _pool_request_end),
)
NAMESPACE = between_name_and_age(text("Status", "status.phase"))
CONFIG_MAP = between_name_and_age(Column("Data", _entries))
LEASE = between_name_and_age(text("Holder", "spec.holderIdentity"))
POD = (
    *between_name_and_age(Column("Ready", _pod_ready), Column("Status", _pod_state), Column("Restarts", _pod_restarts)),
    text("IP", "status.podIP", "<none>", 1),
    text("Node", "spec.nodeName", "<none>", 1),
    text("Nominated Node", "status.nominatedNodeName", "<none>", 1),
    Column("Readiness Gates", _readiness_gates, priority=1),
)
NODE = (
    *between_name_and_age(Column("Status", _node_state), Column("Roles", _node_roles)),
    text("Version", "status.nodeInfo.kubeletVersion"),
    _address("Internal-IP", "InternalIP"),
    _address("External-IP", "ExternalIP"),
    text("OS-Image", "status.nodeInfo.osImage", "<unknown>", 1),
    text("Kernel-Version", "status.nodeInfo.kernelVersion", "<unknown>", 1),
    text("Container-Runtime", "status.nodeInfo.containerRuntimeVersion", "<unknown>", 1),
)
EVENT = (
    Column("Last Seen", lambda x: _since(x, "series.lastObservedTime", "lastTimestamp", "firstTimestamp", "eventTime")),
    text("Type", "type"),
    text("Reason", "reason"),
    Column("Object", _event_object),
    text("Subobject", "involvedObject.fieldPath", priority=1),
    Column("Source", _event_source, priority=1),
    Column("Message", lambda event: text_at(event, "message").strip()),
    Column("First Seen", lambda event: _since(event, "firstTimestamp", "eventTime"), priority=1),
    Column("Count", lambda event: at(event, "series.count") or event.get("count") or 1, priority=1),
    NAME._replace(priority=1),
)
DEPLOYMENT = (
    *between_name_and_age(
        _REPLICAS_READY, count("Up-to-date", "status.updatedReplicas"), count("Available", "status.availableReplicas")
    ),
    *_TEMPLATE,
)
REPLICA_SET = (
    *between_name_and_age(
        count("Desired", "spec.replicas"), count("Current", "status.replicas"), count("Ready", "status.readyReplicas")
    ),
    *_TEMPLATE,
)
JOB = (
    *between_name_and_age(
        Column("Status", _job_state), Column("Completions", _job_completions), Column("Duration", _job_duration)
    ),
    *_TEMPLATE,
)


def _budget_amount(name: str, path: str) -> Column:
    return Column(name, lambda budget: "N/A" if (amount := at(budget, path)) is None else str(amount))


def _volume_phase(obj: Json) -> str:
    return "Terminating" if is_terminating(obj) else text_at(obj, "status.phase")


def _access_modes(name: str, path: str) -> Column:
    short = {"ReadWriteOnce": "RWO", "ReadOnlyMany": "ROX", "ReadWriteMany": "RWX", "ReadWriteOncePod": "RWOP"}
    return Column(name, lambda obj: ",".join(text for mode, text in short.items() if mode in (at(obj, path) or ())))


def _claim_of_volume(volume: Json) -> str:
    return "/".join(filter(None, (text_at(volume, f"spec.claimRef.{each}") for each in ("namespace", "name"))))


DISRUPTION_BUDGET = between_name_and_age(
    _budget_amount("Min Available", "spec.minAvailable"), _budget_amount("Max Unavailable", "spec.maxUnavailable")
)
PRIORITY_CLASS = (
    *between_name_and_age(
        count("Value", "value"), Column("Global-Default", lambda obj: bool(obj.get("globalDefault")), "boolean")
    ),
    text("PreemptionPolicy", "preemptionPolicy"),
)
RUNTIME_CLASS = between_name_and_age(text("Handler", "handler"))
VOLUME = between_name_and_age(
    text("Capacity", "spec.capacity.storage"),
    _access_modes("Access Modes", "spec.accessModes"),
    text("Reclaim Policy", "spec.persistentVolumeReclaimPolicy"),
    Column("Status", _volume_phase),
    Column("Claim", _claim_of_volume),
    text("StorageClass", "spec.storageClassName"),
)
VOLUME_CLAIM = between_name_and_age(
    Column("Status", _volume_phase), text("Volume", "spec.volumeName"), text("StorageClass", "spec.storageClassName")
)
STORAGE_CLASS = between_name_and_age(
    text("Provisioner", "provisioner"),
    text("ReclaimPolicy", "reclaimPolicy"),
    text("VolumeBindingMode", "volumeBindingMode"),
)
