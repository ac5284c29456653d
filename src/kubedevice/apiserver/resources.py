"""How the server treats each kind. Whatever differs between kinds is a column here."""

from collections.abc import Callable
from dataclasses import dataclass, field

from kubedevice.model.claims import ResourceClaim, ResourceClaimTemplate
from kubedevice.model.core import Event, Namespace, Node, Pod
from kubedevice.model.kinds import Kind, kind_of
from kubedevice.model.meta import Json
from kubedevice.model.slices import DeviceClass, DeviceTaintRule, ResourceSlice

DEFAULT_GRACE_SECONDS = 30
_REFERENCE_FIELDS = ("apiVersion", "kind", "namespace", "name", "uid", "resourceVersion", "fieldPath")


@dataclass(frozen=True, slots=True, eq=False)
class Resource:
    kind: Kind
    short_names: tuple[str, ...] = ()
    subresources: tuple[str, ...] = ()
    fields: tuple[str, ...] = ()
    """What field selectors may name, besides name and namespace."""
    index: str = "metadata.name"
    """The field by which many clients select at once. Their lists and watches touch only what matches it."""
    modelled: bool = False
    """Whether the model has every field. If so the object is stored in canonical form, otherwise as it was sent."""
    counts_generations: bool = False
    first_status: Json | None = None
    """What replaces the status of a new object."""
    settle: Callable[[Json, Json | None], Json] = field(default=lambda new, old: new)
    """The server's own changes to an object that is about to replace `old`."""
    grace_seconds: Callable[[Json, int | None], int] = field(default=lambda stored, requested: 0)
    """How long a deleted object stays, for someone else to finish its deletion."""


def _label_with_name(new: Json, _: Json | None) -> Json:
    metadata = new["metadata"]
    labels = metadata.get("labels", {}) | {"kubernetes.io/metadata.name": metadata.get("name", "")}
    return new | {"metadata": metadata | {"labels": labels}}


def _drop_status_of_released_devices(new: Json, old: Json | None) -> Json:
    """The controller that deallocates need not know what the drivers reported."""
    status = new["status"]
    if not old or not status.get("devices"):
        return new
    released = _allocated_devices(old) - _allocated_devices(new)
    kept = [each for each in status["devices"] if _device_id(each) not in released]
    others = {key: value for key, value in status.items() if key != "devices"}
    return new | {"status": others | {"devices": kept} if kept else others}


def _allocated_devices(claim: Json) -> set[tuple[str, ...]]:
    allocation = (claim.get("status") or {}).get("allocation") or {}
    return set(map(_device_id, allocation.get("devices", {}).get("results", ())))


def _device_id(entry: Json) -> tuple[str, ...]:
    return tuple(entry.get(part, "") for part in ("driver", "pool", "device", "shareID"))


def _pod_grace_seconds(pod: Json, requested: int | None) -> int:
    """Only a pod that may be running has a kubelet to wait for."""
    spec, status = pod.get("spec") or {}, pod.get("status") or {}
    if not spec.get("nodeName") or status.get("phase") in ("Succeeded", "Failed"):
        return 0
    seconds = spec.get("terminationGracePeriodSeconds") if requested is None else requested
    if not isinstance(seconds, int):
        return DEFAULT_GRACE_SECONDS
    return 1 if seconds < 0 else min(seconds, 2**31)


NAMESPACES = Resource(
    kind_of(Namespace),
    short_names=("ns",),
    subresources=("status",),
    fields=("status.phase",),
    first_status={"phase": "Active"},
    settle=_label_with_name,
)
PODS = Resource(
    kind_of(Pod),
    short_names=("po",),
    subresources=("binding", "status"),
    fields=("spec.nodeName", "status.phase"),
    index="spec.nodeName",
    counts_generations=True,
    first_status={"phase": "Pending"},
    grace_seconds=_pod_grace_seconds,
)
RESOURCES = (
    NAMESPACES,
    PODS,
    Resource(kind_of(Node), short_names=("no",), subresources=("status",)),
    Resource(
        kind_of(Event),
        short_names=("ev",),
        fields=("reason", "type", *(f"involvedObject.{each}" for each in _REFERENCE_FIELDS)),
        index="involvedObject.name",
    ),
    Resource(kind_of(DeviceClass), modelled=True, counts_generations=True),
    Resource(
        kind_of(ResourceClaim),
        subresources=("status",),
        modelled=True,
        first_status={},
        settle=_drop_status_of_released_devices,
    ),
    Resource(kind_of(ResourceClaimTemplate), modelled=True),
    Resource(
        kind_of(ResourceSlice),
        fields=("spec.nodeName", "spec.driver"),
        index="spec.nodeName",
        modelled=True,
        counts_generations=True,
    ),
    Resource(
        kind_of(DeviceTaintRule), subresources=("status",), modelled=True, counts_generations=True, first_status={}
    ),
)
BY_KIND_NAME = {resource.kind.name: resource for resource in RESOURCES}
