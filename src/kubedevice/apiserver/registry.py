"""The verbs of the API, for any kind."""

import time
from collections import Counter
from collections.abc import Callable
from typing import Literal

import msgspec

from kubedevice.apiserver import errors, patching
from kubedevice.apiserver.admission import SERVER_METADATA, Admission, Write, changed_uid
from kubedevice.apiserver.admission_plugins import AdmissionPlugins
from kubedevice.apiserver.errors import MAX_BODY_BYTES
from kubedevice.apiserver.kinds.resources import BY_TYPE, NAMESPACES, PODS, Resource
from kubedevice.apiserver.raw import at, is_terminating, key_of, text_at, with_metadata, without
from kubedevice.apiserver.storage.store import Store, encoded
from kubedevice.apiserver.views import in_version
from kubedevice.model.meta import Json, NamespacedName
from kubedevice.model.names import generated_name, stable_uid
from kubedevice.model.problems import Problem, required, unsupported
from kubedevice.model.versions import to_newest, written_path
from kubedevice.system.clock import timestamp

ORPHAN, FOREGROUND = "orphan", "foregroundDeletion"
_FINALIZERS = {"Orphan": [ORPHAN], "Foreground": [FOREGROUND], "Background": []}
_PERMANENT_NAMESPACES = ("default", "kube-public", "kube-system")


class Preconditions(msgspec.Struct, frozen=True, rename="camel"):
    uid: str | None = None
    resource_version: str | None = None


class DeleteOptions(msgspec.Struct, frozen=True, rename="camel"):
    """What a client asks of a deletion."""

    grace_period_seconds: int | None = None
    preconditions: Preconditions | None = None
    propagation_policy: str | None = None
    orphan_dependents: bool | None = None
    dry_run: list[Literal["All"]] | None = None


class Registry:
    """Creates, updates, patches, binds and deletes stored objects. A failure raises StatusError.

    Each verb checks and writes without pausing, which makes it atomic.
    """

    def __init__(self, store: Store, admission: Admission, runs_plugins: bool = True) -> None:
        self._store = store
        self._admission = admission
        self._plugins = AdmissionPlugins(store, runs_plugins)
        self._next_attempts = Counter[tuple[Resource, str, str]]()
        for name in (*_PERMANENT_NAMESPACES, "kube-node-lease"):
            self.create(Write(NAMESPACES, "v1"), {"metadata": {"name": name}})

    def get(self, resource: Resource, key: NamespacedName) -> Json:
        if found := self._store.get(resource, key):
            return found
        raise errors.not_found(resource.kind, key[1])

    def create(self, write: Write, sent: Json) -> Json:
        resource, now = write.resource, timestamp()
        new = self._admission.stored_form(write, sent, now)
        if new["metadata"].get("resourceVersion"):
            raise errors.bad_request("a new object must not have a resourceVersion")
        name = new["metadata"].get("name") or self._generate_name(write, new["metadata"].get("generateName"))
        key = write.namespace, name
        if write.namespace:
            self._check_namespace(write, name)
        new["metadata"] = without(new["metadata"], *SERVER_METADATA)
        new = self._with_managers(write, None, new, now)
        new = with_metadata(new, name=name, uid=self._new_uid(resource, key), creationTimestamp=now)
        if resource.generation_of:
            new["metadata"]["generation"] = 1
        if resource.first_status is not None:
            new["status"] = resource.first_status
        new = self._admission.settled(resource, self._plugins.mutate(resource, new), None)
        if problems := self._admission.problems_of_new(resource, new, self._labels_of(write.namespace)):
            raise self._invalid(write, new, problems)
        if self._store.find(resource, key):
            raise errors.already_exists(resource.kind, name)
        self._plugins.validate(resource, new)
        return new if write.dry_run else self._store.put(resource, new)

    def update(self, write: Write, sent: Json) -> Json:
        stored = self._store.get(write.resource, write.key)
        new = self._admission.stored_form(write, _what_counts(write, stored, sent), timestamp(), stored)
        old = stored or self.get(write.resource, write.key)
        _check(write.resource, old, Preconditions(uid=new["metadata"].get("uid")))
        return self._replace(write, old, new)

    def patch(self, write: Write, change: Callable[[Json], Json]) -> Json:
        """Replaces an object with what `change` makes of it. That sees the object in the client's version."""
        old, write.is_patch = self.get(write.resource, write.key), not write.is_apply
        sent = _what_counts(write, old, change(self._shown(write, old)))
        new = self._admission.stored_form(write, sent, timestamp(), old)
        if (uid := new["metadata"].get("uid")) not in (None, old["metadata"]["uid"]):
            raise errors.invalid(write.resource.kind, write.name, [changed_uid(uid)])
        return self._replace(write, old, new)

    def apply(self, write: Write, applied: object, force: bool) -> tuple[Json, bool]:
        """Server-side apply. Also says whether that created the object."""
        write.is_apply = True

        def merged(live: Json | None) -> Json:
            return patching.apply(live, applied, write.manager, force, write.subresource, timestamp())

        if write.subresource or self._store.find(write.resource, write.key):
            return self.patch(write, merged), False
        if uid := at(applied, "metadata.uid"):
            raise errors.conflict(write.resource.kind, write.name, f"no object has the uid {uid}")
        return self.create(write, merged(None)), True

    def bind(self, write: Write, binding: Json) -> None:
        pod, node = self.get(PODS, write.key), text_at(binding, "target.name")
        if not node:
            raise errors.invalid(PODS.kind, write.name, [required(("target", "name"))])
        _check(PODS, pod, Preconditions(text_at(binding, "metadata.uid"), text_at(binding, "metadata.resourceVersion")))
        if obstacle := _obstacle_to_binding(pod):
            raise errors.conflict(PODS.kind, write.name, obstacle)
        status = pod.get("status") or {}
        conditions = [each for each in status.get("conditions") or () if each.get("type") != "PodScheduled"]
        conditions.append({"type": "PodScheduled", "status": "True", "lastTransitionTime": timestamp()})
        if not write.dry_run:
            spec = (pod.get("spec") or {}) | {"nodeName": node}
            self._store.put(PODS, pod | {"spec": spec, "status": status | {"conditions": conditions}})

    def delete(self, resource: Resource, key: NamespacedName, options: DeleteOptions) -> tuple[Json, bool]:
        """Remove the object, or mark it if something must be waited for. Also says whether it has gone."""
        old = self.get(resource, key)
        _check(resource, old, options.preconditions or Preconditions())
        if self.is_permanent(resource, key):
            raise errors.forbidden(resource.kind, key[1], "this namespace may not be deleted")
        new = _marked(old, resource.grace_seconds(old, options.grace_period_seconds))
        new = with_metadata(new, finalizers=_finalizers(resource, old, options))
        if resource is NAMESPACES:
            new["status"] = {"phase": "Terminating"}
        if _may_go(resource, new):
            return old if options.dry_run else self._store.remove(resource, key), True
        return new if options.dry_run else self.commit(resource, old, new), False

    def is_permanent(self, resource: Resource, key: NamespacedName) -> bool:
        return resource is NAMESPACES and key[1] in _PERMANENT_NAMESPACES

    def commit(self, resource: Resource, old: Json, new: Json) -> Json:
        """Store a change without checking it, or remove the object if nothing holds it any more."""
        if _may_go(resource, new):
            return self._store.remove(resource, key_of(old))
        return old if new == old else self._store.put(resource, new)

    def restore(self, dumped: Json, admit: bool = False) -> None:
        """Stores an object of a dump as it is, or else as the admission plugins leave it."""
        resource = BY_TYPE[dumped.get("apiVersion", "v1"), dumped["kind"]]
        new: Json = to_newest(dumped, []) | {"apiVersion": resource.kind.api_version(), "kind": resource.kind.name}
        new["metadata"] = metadata = without(new["metadata"], "namespace")
        if resource.kind.namespaced:
            metadata["namespace"] = dumped["metadata"].get("namespace") or "default"
        if admit:
            new = self._plugins.mutate(resource, new)
            self._plugins.validate(resource, new)
        key = key_of(new)
        old = self._store.find(resource, key)
        if not metadata.get("uid"):
            metadata["uid"] = old.uid if old else self._new_uid(resource, key)
        if old and old.uid != metadata["uid"]:
            self._store.remove(resource, key)
        self._store.put(resource, new)

    def _replace(self, write: Write, old: Json, sent: Json) -> Json:
        resource = write.resource
        _check(resource, old, Preconditions(resource_version=sent["metadata"].get("resourceVersion")))
        new = self._admission.successor(write, old, sent)
        if problems := self._admission.problems_of_change(resource, old, new, self._labels_of(write.namespace)):
            raise self._invalid(write, new, problems)
        new = self._with_managers(write, old, new, timestamp())
        if write.is_apply and patching.differs_only_in_times(old, new):
            return old
        if len(encoded(new)) > MAX_BODY_BYTES and len(encoded(new)) > len(encoded(old)):
            raise errors.too_large("the changed object")
        return new if write.dry_run else self.commit(resource, old, new)

    def _invalid(self, write: Write, obj: Json, problems: list[Problem]) -> errors.StatusError:
        """From 1.33 on, fields are named as v1 has them, whichever version was sent."""
        if not self._admission.configuration.release.names_fields_as_v1:
            shown = self._shown(write, obj)
            problems = [each._replace(path=written_path(shown, each.path)) for each in problems]
        return errors.invalid(write.resource.kind, obj["metadata"]["name"], problems)

    def _with_managers(self, write: Write, old: Json | None, new: Json, now: str) -> Json:
        if write.is_apply:
            return new
        before, after = old and self._shown(write, old), self._shown(write, new)
        recorded = patching.record_update(before, after, write.manager, write.subresource, now)
        return with_metadata(new, managedFields=recorded["metadata"].get("managedFields"))

    def _shown(self, write: Write, obj: Json) -> Json:
        return in_version(obj, write.version, self._admission.configuration.release)

    def _check_namespace(self, write: Write, name: str) -> None:
        namespace = self._store.find(NAMESPACES, ("", write.namespace))
        if not namespace:
            raise errors.not_found(NAMESPACES.kind, write.namespace)
        if namespace.terminating:
            raise errors.namespace_terminating(write.resource.kind, name, write.namespace)

    def _labels_of(self, namespace: str) -> dict[str, str]:
        found = self._store.find(NAMESPACES, ("", namespace))
        return found.labels if found else {}

    def _new_uid(self, resource: Resource, key: NamespacedName) -> str:
        """Unlike that of any earlier holder of the name, even one from before a restart."""
        predecessors, life = self._store.removals(resource, key), self._store.first_revision
        salt = [predecessors, life] if life else [predecessors] if predecessors else []
        return stable_uid(resource.kind.name, *key, *salt)

    def _generate_name(self, write: Write, prefix: str | None) -> str:
        """The first name that no object has had. The search resumes where the last one for this prefix ended."""
        if not prefix:
            return ""
        resource, series = write.resource, (write.resource, write.namespace, prefix)
        while True:
            key = write.namespace, generated_name(prefix, self._next_attempts[series])
            if not self._store.find(resource, key) and not self._store.removals(resource, key):
                return key[1]
            self._next_attempts[series] += 1


def _what_counts(write: Write, old: Json | None, sent: Json) -> Json:
    """A write to the status discards the spec, so one that is as stored need not be read again."""
    is_idle = write.subresource == "status" and old and isinstance(sent, dict) and sent.get("spec") == old.get("spec")
    return without(sent, "spec") if is_idle else sent


def _check(resource: Resource, stored: Json, expected: Preconditions) -> None:
    metadata = stored["metadata"]
    if expected.uid and expected.uid != metadata["uid"]:
        cause = f"its uid is {metadata['uid']}, not {expected.uid}: another object has taken the name"
        raise errors.conflict(resource.kind, metadata["name"], cause)
    if expected.resource_version and expected.resource_version != metadata["resourceVersion"]:
        cause = "the object has been modified; read it again and repeat the change"
        raise errors.conflict(resource.kind, metadata["name"], cause)


def _may_go(resource: Resource, obj: Json) -> bool:
    """A namespace is the collector's to remove."""
    metadata = obj["metadata"]
    is_held = metadata.get("finalizers") or metadata.get("deletionGracePeriodSeconds") or resource is NAMESPACES
    return is_terminating(obj) and not is_held


def _finalizers(resource: Resource, obj: Json, options: DeleteOptions) -> list[str]:
    """The object's own, and the one that tells the collector what to do with its dependents."""
    present: list[str] = obj["metadata"].get("finalizers") or []
    policy = options.propagation_policy or {True: "Orphan", False: "Background", None: ""}[options.orphan_dependents]
    if not policy and (is_terminating(obj) or ORPHAN in present or FOREGROUND in present):
        return present
    wanted = _FINALIZERS.get(policy or resource.propagation)
    if wanted is None:
        raise errors.invalid_options("DeleteOptions", unsupported(("propagationPolicy",), policy, _FINALIZERS))
    return [each for each in present if each not in (ORPHAN, FOREGROUND)] + wanted


def _obstacle_to_binding(pod: Json) -> str:
    if is_terminating(pod):
        return "the pod is being deleted"
    if node := text_at(pod, "spec.nodeName"):
        return f"the pod is already assigned to the node {node}"
    return "the pod has scheduling gates" if at(pod, "spec.schedulingGates") else ""


def _marked(obj: Json, grace_seconds: int) -> Json:
    """A second deletion can only shorten the wait."""
    metadata = obj["metadata"]
    if is_terminating(obj):
        if grace_seconds >= (metadata.get("deletionGracePeriodSeconds") or 0):
            return obj
    elif metadata.get("generation"):
        obj = with_metadata(obj, generation=metadata["generation"] + 1)
    deadline = timestamp(time.time() + grace_seconds)
    return with_metadata(obj, deletionTimestamp=deadline, deletionGracePeriodSeconds=grace_seconds)
