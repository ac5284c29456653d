"""The verbs, for any kind. Each checks and writes without pausing, which makes it atomic. Failures raise `Refusal`."""

import time
from collections import Counter
from collections.abc import Callable

import msgspec

from kubedevice.apiserver import admission, refusals
from kubedevice.apiserver.admission import SERVER_METADATA, Write, without
from kubedevice.apiserver.resources import BY_KIND_NAME, NAMESPACES, PODS, RESOURCES, Resource
from kubedevice.apiserver.selection import field_of, select
from kubedevice.apiserver.store import Key, Store, key_of, with_metadata
from kubedevice.model.identity import generated_name, stable_uid
from kubedevice.model.meta import Json
from kubedevice.model.problems import required
from kubedevice.model.validation import SelectorCheck
from kubedevice.model.versions import convert, to_newest
from kubedevice.system.clock import timestamp

_NAMESPACED = [resource for resource in RESOURCES if resource.kind.namespaced]


class Preconditions(msgspec.Struct, frozen=True, rename="camel"):
    uid: str | None = None
    resource_version: str | None = None


class DeleteOptions(msgspec.Struct, frozen=True, rename="camel"):
    grace_period_seconds: int | None = None
    preconditions: Preconditions | None = None
    dry_run: list[str] | None = None


class Registry:
    def __init__(
        self, store: Store, check_selector: SelectorCheck | None = None, clock: Callable[[], float] = time.time
    ) -> None:
        self._store = store
        self._check_selector = check_selector
        self._clock = clock
        self._next_attempts = Counter[tuple[Resource, str, str]]()
        self.create(Write(NAMESPACES, "v1"), {"metadata": {"name": "default"}})

    def get(self, resource: Resource, key: Key) -> Json:
        if found := self._store.get(resource, key):
            return found
        raise refusals.not_found(resource.kind, key[1])

    def create(self, write: Write, sent: Json) -> Json:
        resource, now = write.resource, timestamp(self._clock())
        new = admission.stored_form(write, sent, now)
        if new["metadata"].get("resourceVersion"):
            raise refusals.bad_request("a new object must not have a resourceVersion")
        name = new["metadata"].get("name") or self._generate_name(write, new["metadata"].get("generateName"))
        key = write.namespace, name
        if write.namespace and _terminating(self.get(NAMESPACES, ("", write.namespace))):
            raise refusals.forbidden(resource.kind, name, f"the namespace {write.namespace} is being deleted")
        new["metadata"] = without(new["metadata"], *SERVER_METADATA)
        new = with_metadata(new, name=name, uid=self._new_uid(resource, key), creationTimestamp=now)
        if resource.counts_generations:
            new["metadata"]["generation"] = 1
        if resource.first_status is not None:
            new["status"] = resource.first_status
        new = resource.settle(new, None)
        labels = self._labels_of(write.namespace)
        if problems := admission.problems_of_new(resource, new, labels, self._check_selector):
            raise refusals.invalid(resource.kind, name, problems)
        if self._store.get(resource, key):
            raise refusals.already_exists(resource.kind, name)
        return new if write.dry_run else self._store.put(resource, new)

    def update(self, write: Write, sent: Json) -> Json:
        new = admission.stored_form(write, sent, timestamp(self._clock()))
        old = self.get(write.resource, write.key)
        _check(write.resource, old, Preconditions(uid=new["metadata"].get("uid")))
        return self._replace(write, old, new)

    def patch(self, write: Write, change: Callable[[Json], Json]) -> Json:
        """`change` sees the object in the client's version."""
        old = self.get(write.resource, write.key)
        new = admission.stored_form(write, change(convert(old, write.version)), timestamp(self._clock()))
        if (uid := new["metadata"].get("uid")) not in (None, old["metadata"]["uid"]):
            raise refusals.invalid(write.resource.kind, write.name, [admission.changed_uid(uid)])
        return self._replace(write, old, new)

    def bind(self, write: Write, binding: Json) -> None:
        pod, node = self.get(PODS, write.key), field_of(binding, "target.name")
        if not node:
            raise refusals.invalid(PODS.kind, write.name, [required(("target", "name"))])
        _check(
            PODS, pod, Preconditions(field_of(binding, "metadata.uid"), field_of(binding, "metadata.resourceVersion"))
        )
        if obstacle := _obstacle_to_binding(pod):
            raise refusals.conflict(PODS.kind, write.name, obstacle)
        status = pod.get("status") or {}
        conditions = [each for each in status.get("conditions") or () if each.get("type") != "PodScheduled"]
        conditions.append({"type": "PodScheduled", "status": "True", "lastTransitionTime": timestamp(self._clock())})
        if not write.dry_run:
            spec = (pod.get("spec") or {}) | {"nodeName": node}
            self._store.put(PODS, pod | {"spec": spec, "status": status | {"conditions": conditions}})

    def delete(self, write: Write, options: DeleteOptions) -> Json:
        """Remove the object, or mark it if a finalizer, a kubelet or a namespace's contents must be waited for."""
        resource, old = write.resource, self.get(write.resource, write.key)
        _check(resource, old, options.preconditions or Preconditions())
        if resource is NAMESPACES and write.name == "default":
            raise refusals.forbidden(resource.kind, write.name, "this namespace may not be deleted")
        new = _marked(old, resource.grace_seconds(old, options.grace_period_seconds), self._clock())
        if write.dry_run or options.dry_run:
            return new
        if resource is not NAMESPACES:
            return self._commit(resource, old, new)
        for contained in _NAMESPACED:
            for each in self._store.select(contained, select(contained, write.name)):
                self.delete(Write(contained, "", *key_of(each)), DeleteOptions())
        if not self._store.get(resource, write.key):
            return new
        return self._commit(resource, old, new | {"status": {"phase": "Terminating"}})

    def restore(self, dumped: Json) -> None:
        resource = BY_KIND_NAME[dumped["kind"]]
        new: Json = to_newest(dumped, []) | {"apiVersion": resource.kind.api_version()}
        new["metadata"] = metadata = without(new["metadata"], "namespace")
        if resource.kind.namespaced:
            metadata["namespace"] = dumped["metadata"].get("namespace") or "default"
        key = key_of(new)
        old = self._store.get(resource, key)
        if not metadata.get("uid"):
            metadata["uid"] = old["metadata"]["uid"] if old else self._new_uid(resource, key)
        if old and old["metadata"]["uid"] != metadata["uid"]:
            self._store.remove(resource, key)
        self._store.put(resource, new)

    def _replace(self, write: Write, old: Json, sent: Json) -> Json:
        resource = write.resource
        _check(resource, old, Preconditions(resource_version=sent["metadata"].get("resourceVersion")))
        new = admission.successor(write, old, sent)
        labels = self._labels_of(write.namespace)
        if problems := admission.problems_of_change(resource, old, new, labels, self._check_selector):
            raise refusals.invalid(resource.kind, write.name, problems)
        return new if write.dry_run else self._commit(resource, old, new)

    def _commit(self, resource: Resource, old: Json, new: Json) -> Json:
        if not self._may_go(resource, new):
            return old if new == old else self._store.put(resource, new)
        removed = self._store.remove(resource, key_of(old))
        namespace = self._store.get(NAMESPACES, ("", key_of(old)[0]))
        if namespace and self._may_go(NAMESPACES, namespace):
            self._store.remove(NAMESPACES, key_of(namespace))
        return removed

    def _may_go(self, resource: Resource, obj: Json) -> bool:
        metadata = obj["metadata"]
        if not _terminating(obj) or metadata.get("finalizers") or metadata.get("deletionGracePeriodSeconds"):
            return False
        contents = _NAMESPACED if resource is NAMESPACES else ()
        return not any(self._store.select(each, select(each, metadata["name"])) for each in contents)

    def _labels_of(self, namespace: str) -> dict[str, str]:
        found = self._store.get(NAMESPACES, ("", namespace))
        return (found and found["metadata"].get("labels")) or {}

    def _new_uid(self, resource: Resource, key: Key) -> str:
        predecessors = self._store.removals(resource, key)
        return stable_uid(resource.kind.name, *key, *([predecessors] if predecessors else []))

    def _generate_name(self, write: Write, prefix: str | None) -> str:
        """The first name that no object has had. The search resumes where the last one for this prefix ended."""
        if not prefix:
            return ""
        resource, series = write.resource, (write.resource, write.namespace, prefix)
        while True:
            key = write.namespace, generated_name(prefix, self._next_attempts[series])
            if not self._store.get(resource, key) and not self._store.removals(resource, key):
                return key[1]
            self._next_attempts[series] += 1


def _check(resource: Resource, stored: Json, expected: Preconditions) -> None:
    metadata = stored["metadata"]
    if expected.uid and expected.uid != metadata["uid"]:
        cause = f"its uid is {metadata['uid']}, not {expected.uid}: another object has taken the name"
        raise refusals.conflict(resource.kind, metadata["name"], cause)
    if expected.resource_version and expected.resource_version != metadata["resourceVersion"]:
        cause = "the object has been modified; read it again and repeat the change"
        raise refusals.conflict(resource.kind, metadata["name"], cause)


def _obstacle_to_binding(pod: Json) -> str:
    if _terminating(pod):
        return "the pod is being deleted"
    if node := field_of(pod, "spec.nodeName"):
        return f"the pod is already assigned to the node {node}"
    return "the pod has scheduling gates" if (pod.get("spec") or {}).get("schedulingGates") else ""


def _marked(obj: Json, grace_seconds: int, now: float) -> Json:
    """A second deletion can only shorten the wait."""
    metadata = obj["metadata"]
    if _terminating(obj):
        if grace_seconds >= (metadata.get("deletionGracePeriodSeconds") or 0):
            return obj
    elif metadata.get("generation"):
        obj = with_metadata(obj, generation=metadata["generation"] + 1)
    return with_metadata(
        obj, deletionTimestamp=timestamp(now + grace_seconds), deletionGracePeriodSeconds=grace_seconds
    )


def _terminating(obj: Json) -> bool:
    return bool(obj["metadata"].get("deletionTimestamp"))
