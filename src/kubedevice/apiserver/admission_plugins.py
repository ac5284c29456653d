"""Runs the admission plugins of `simulation.admission` on new objects, with what the store holds."""

from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from kubedevice.apiserver import errors
from kubedevice.apiserver.kinds.resources import PODS, RESOURCES, Resource
from kubedevice.apiserver.raw import at, with_metadata
from kubedevice.apiserver.storage.selection import Selection
from kubedevice.apiserver.storage.store import Store, Stored, StoreKey
from kubedevice.model.claims import ResourceClaim
from kubedevice.model.codec import decode, from_json, to_json
from kubedevice.model.core import Container, Pod, PodSpec
from kubedevice.model.meta import Json, Object
from kubedevice.model.policy import LimitRange, PriorityClass, ResourceQuota, ResourceQuotaStatus, RuntimeClass
from kubedevice.model.problems import ErrorType, Problem
from kubedevice.model.storage import PersistentVolumeClaim
from kubedevice.scheduling.listers import Listers
from kubedevice.simulation.admission import admit_pod
from kubedevice.simulation.admission.limit_ranger import validate_volume_claim
from kubedevice.simulation.admission.refusal import Refused
from kubedevice.simulation.admission.resource_quota import Quotas

_POLICIES = [each for each in RESOURCES if each.kind.type in (LimitRange, PriorityClass, ResourceQuota, RuntimeClass)]
_COUNTED = [each for each in RESOURCES if each.kind.type in (Pod, ResourceClaim, PersistentVolumeClaim)]
_SET_BY_PLUGINS = {
    "priority": "priority",
    "priorityClassName": "priority_class_name",
    "preemptionPolicy": "preemption_policy",
    "tolerations": "tolerations",
    "nodeSelector": "node_selector",
    "overhead": "overhead",
    "resources": "resources",
}
"""The fields of a pod's spec, besides its containers, as JSON and the model name them."""


class AdmissionPlugins:
    """LimitRanger, Priority, DefaultTolerationSeconds, RuntimeClass and ResourceQuota. A refusal is a StatusError."""

    def __init__(self, store: Store, is_enabled: bool) -> None:
        self._store, self._is_enabled = store, is_enabled
        self._known: tuple[Listers, Quotas] | None = None
        self._uncounted: set[StoreKey] = set()
        store.on_change = self._changed

    def mutate(self, resource: Resource, new: Json) -> Json:
        """The new object with what the plugins add to it."""
        if not self._is_enabled or resource is not PODS or not at(new, "spec.containers"):
            return new
        before = from_json(PodSpec, new["spec"])
        with _refusing(resource, new):
            admitted = admit_pod(before, new["metadata"]["namespace"], self._current()[0])
        if admitted.annotations:
            new = with_metadata(new, annotations=new["metadata"].get("annotations", {}) | admitted.annotations)
        return new | {"spec": _with_admitted_fields(new["spec"], before, admitted.spec)}

    def validate(self, resource: Resource, new: Json) -> None:
        """Holds a new object, which is otherwise valid, to its namespace's quotas and limits."""
        if not self._is_enabled or resource not in _COUNTED:
            return
        (listers, quotas), namespace = self._current(), new["metadata"]["namespace"]
        with _refusing(resource, new):
            for each in listers.list(LimitRange, namespace) if resource.kind.type is PersistentVolumeClaim else ():
                validate_volume_claim(decode(PersistentVolumeClaim, new), each)
            if namespace in quotas.namespaces:
                quotas.check([decode(resource.kind.type, new)])

    def _changed(self, place: StoreKey) -> None:
        resource, (namespace, _) = place
        if resource in _POLICIES:
            self._known = None
        elif self._known and namespace in self._known[1].namespaces and resource in _COUNTED:
            self._uncounted.add(place)

    def _current(self) -> tuple[Listers, Quotas]:
        store = self._store
        if not self._known:
            listers = Listers(_typed(kind, each) for kind in _POLICIES for each in store.select(kind, Selection()))
            self._known = listers, Quotas(listers, ())
            namespaces = self._known[1].namespaces
            stored = ((kind, x.key) for kind in _COUNTED if namespaces for x in store.select(kind, Selection()))
            self._uncounted = {(kind, key) for kind, key in stored if key[0] in namespaces}
        while self._uncounted:
            resource, key = self._uncounted.pop()
            if found := store.find(resource, key):
                self._known[1].add(_typed(resource, found))
            else:
                self._known[1].remove(resource.kind.type, key)
        return self._known


def _typed(resource: Resource, stored: Stored) -> Object:
    """No controller keeps a quota's status up to date here, so only the stored objects count."""
    obj = decode(resource.kind.type, stored.decode())
    return replace(obj, status=ResourceQuotaStatus()) if isinstance(obj, ResourceQuota) else obj


def _with_admitted_fields(raw: Json, before: PodSpec, after: PodSpec) -> Json:
    """A pod's spec with the changes that admission made to its typed form, which lacks most other fields."""
    changed = ((name, getattr(before, field), getattr(after, field)) for name, field in _SET_BY_PLUGINS.items())
    spec = raw | {name: to_json(new) for name, old, new in changed if new != old}
    for name, old, new in (
        ("containers", before.containers, after.containers),
        ("initContainers", before.init_containers, after.init_containers),
    ):
        if new != old:
            spec[name] = list(map(_with_resources, raw[name], new))
    return spec


def _with_resources(raw: Json, container: Container) -> Json:
    return raw | {"resources": to_json(container.resources)}


@contextmanager
def _refusing(resource: Resource, new: Json) -> Iterator[None]:
    try:
        yield
    except Refused as refusal:
        name = new["metadata"]["name"]
        if refusal.is_invalid:
            field, _, message = str(refusal).partition(": ")
            raise errors.invalid(resource.kind, name, [Problem((field,), ErrorType.INVALID, message)]) from None
        raise errors.forbidden(resource.kind, name, str(refusal)) from None
