"""What a custom workload expands to: named sets of like pods. Nothing here knows where a pod goes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

from kubedevice.model.core import PodSpec
from kubedevice.model.meta import Object, OwnerReference
from kubedevice.model.pod_template import PodTemplate
from kubedevice.model.volumes import PersistentVolumeClaimTemplate

T = TypeVar("T", bound=Object)


class Lookup(Protocol):
    """The other objects of the input."""

    def get(self, kind: type[T], name: str, namespace: str = "") -> T | None: ...

    def list(self, kind: type[T], namespace: str | None = None) -> list[T]: ...

    def why_unlisted(self, kind: type[Any], namespace: str = "") -> str: ...


class Replica(NamedTuple):
    """What the controller gives one pod beyond its template."""

    name: str
    """Without any random suffix."""
    labels: Mapping[str, str] = {}
    annotations: Mapping[str, str] = {}
    spec: PodSpec | None = None
    """In place of the template's. Pods that have equal ones should share one object, which is admitted once."""
    owner: OwnerReference | None = None
    """The Job or StatefulSet between the workload and the pod. Its uid is filled in."""
    wave: int = 0
    """The workload's pods are created in this order, and then in the order of their sets."""
    after: str = ""
    """The pod that must run before this one is created."""
    volume_claims: Mapping[str, PersistentVolumeClaimTemplate] = {}
    """By name, those that its controller creates. Each becomes the volume of its template's name."""


class PodSet(NamedTuple):
    """The pods that a workload makes from one template, such as a replicated job, a role or a worker group."""

    name: str
    template: PodTemplate
    count: int  # type: ignore[assignment]
    replica: Callable[[int], Replica]
    """By index. It is called only if the count is within the limit of pods."""
    selector: Mapping[str, str] = {}
    """Labels that tell its pods from the workload's others. A pod is in the first set that selects it."""
    index_labels: tuple[str, ...] = ()
    """The labels that tell which replica a stored pod is. Without any, its name does, or else it is only counted."""
    after_ready: tuple[str, ...] = ()
    """The sets whose pods must all run before these are created."""
    after_complete: tuple[str, ...] = ()
    """Those whose pods must all have ended."""
    is_complete: bool = False
    """Whether the workload's status says that these pods have done their work."""


def foreign_manager(managed_by: str, own_prefix: str) -> str:
    """The doubt about a workload that its own controller leaves to another, as it does for MultiKueue."""
    is_own = not managed_by or managed_by.startswith(own_prefix)
    return "" if is_own else f'it is managed by "{managed_by}", which may run it in another cluster'


class Expansion(NamedTuple):
    """A workload's pod sets, and what stands between them and a yes."""

    pod_sets: Sequence[PodSet] = ()
    lacks: tuple[type[Object], str] | None = None
    """The kind and name of an object that it names and the input lacks. The pod sets are then what we would assume."""
    refusal: str = ""
    """Why its controller never creates some of its pods."""
    doubt: str = ""
    """What could change its pods, and is not evaluated."""
    source: Object | None = None
    """The workload that its controller makes of it and that makes the pods, such as a TrainJob's JobSet."""
    creates: Mapping[str, int] = {}
    """How many `services`, `configmaps` and `secrets` its controller creates, which a ResourceQuota may limit."""
    runtime: Object | None = None
    """The object from which it takes its templates."""
