"""From what a client sent to what may be stored: decode, default, keep what is the server's, validate."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import chain, filterfalse, islice

from kubedevice.apiserver import errors
from kubedevice.apiserver.field_validation import conform
from kubedevice.apiserver.kinds.resources import PODS, TAINT_RULES, Resource
from kubedevice.apiserver.kinds.strategies import renew_taint_time
from kubedevice.apiserver.raw import at, with_metadata, without
from kubedevice.model import gating
from kubedevice.model.claims import ADMIN_ACCESS_LABEL, ResourceClaim
from kubedevice.model.codec import decode, encode, parse, to_json, with_defaults
from kubedevice.model.configuration import Configuration
from kubedevice.model.meta import Json, NamespacedName, Object
from kubedevice.model.problems import ErrorType, FieldPath, Problem, forbidden, invalid, quoted, unknown_field
from kubedevice.model.releases import Release
from kubedevice.model.slices import ResourceSlice
from kubedevice.model.validation import rules, written
from kubedevice.model.validation.by_release import release_problems
from kubedevice.model.validation.objects import (
    MOST_PROBLEMS,
    admin_access_problems,
    content_problems,
    new_content_problems,
    new_metadata_problems,
    validate_update,
)
from kubedevice.model.validation.rules import SelectorCheck
from kubedevice.model.versions import to_newest, written_path
from kubedevice.system.clock import timestamp

SERVER_METADATA = (
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
)
_DEVICE_FLAGS = ("allowMultipleAllocations", "bindsToNode")


@dataclass(slots=True)
class Write:
    """What a client asks of one write, besides the object. `warnings` collects what to tell it."""

    resource: Resource
    version: str
    namespace: str = ""
    name: str = ""
    subresource: str = ""
    dry_run: bool = False
    field_validation: str = "Warn"
    manager: str = "kubedevice"
    is_patch: bool = False
    is_apply: bool = False
    """If so, the object comes with its `managedFields` worked out."""
    warnings: list[str] = field(default_factory=list)

    @property
    def key(self) -> NamespacedName:
        return self.namespace, self.name


@dataclass(frozen=True, slots=True)
class Admission:
    """Applies one configuration's decoding, defaults, feature gates and validation to writes."""

    configuration: Configuration
    check_selector: SelectorCheck | None = None

    def stored_form(self, write: Write, sent: Json, now: str, old: Json | None = None) -> Json:
        """The object in the newest version, with its defaults, in the namespace of the URL."""
        resource, kind = write.resource, write.resource.kind
        expected = {"apiVersion": kind.api_version(write.version), "kind": kind.name}
        for name, value in expected.items():
            if (sent.get(name) or value) != value:
                raise errors.bad_request(f"the object's {name} is {quoted(sent[name])}, but the URL is for {value}")
        sent = sent | expected
        body, problems = _read(resource, sent, now, self.configuration.release)
        if body is None:
            causes = "; ".join(str(each) for each in problems[:20] if each.reason is not ErrorType.UNKNOWN_FIELD)
            raise errors.unreadable(f"cannot be read as a {kind.name} of {write.version}: {causes}", write.is_patch)
        body, too_new = gating.remove_unknown(kind.name, self.configuration, body, old)
        body, absent = gating.remove_absent(kind.name, self.configuration, body, old)
        _report_unknown_fields(write, sent, [each.path for each in problems] + too_new + absent)
        namespace, name = (body["metadata"].get(each, "") for each in ("namespace", "name"))
        if kind.namespaced and namespace not in ("", write.namespace):
            raise errors.bad_request(f"the object's namespace is {quoted(namespace)}, unlike that in the URL")
        if write.name and name != write.name:
            raise errors.bad_request(f"the object's name is {quoted(name)}, unlike that in the URL")
        return with_metadata(body, namespace=write.namespace if kind.namespaced else None)

    def successor(self, write: Write, old: Json, sent: Json) -> Json:
        """The next state of `old`: only its status, or everything but that, comes from the client."""
        resource = write.resource
        if write.subresource == "status":
            new = old | {"status": sent.get("status") or {}}
            if write.is_apply:
                new = with_metadata(new, managedFields=sent["metadata"].get("managedFields"))
        else:
            kept = {name: old["metadata"][name] for name in SERVER_METADATA if name in old["metadata"]}
            new = sent | {"metadata": without(sent["metadata"], *SERVER_METADATA) | kept}
            if "status" in resource.subresources:
                new["status"] = old.get("status") or {}
            if resource is TAINT_RULES and self.configuration.release.renews_taint_time:
                new = renew_taint_time(new, old, timestamp())
        new = self.settled(resource, new, old)
        if new.get("spec") != old.get("spec") and new.get("spec") == _normal(resource, old).get("spec"):
            new = without(new, "spec") | ({"spec": old["spec"]} if "spec" in old else {})
        if any(at(new, path) != at(old, path) for path in resource.generation_of):
            return with_metadata(new, generation=old["metadata"].get("generation", 0) + 1)
        return new

    def settled(self, resource: Resource, new: Json, old: Json | None) -> Json:
        return resource.settle(gating.drop_disabled(resource.kind.name, self.configuration, new, old), old)

    def problems_of_new(self, resource: Resource, raw: Json, namespace_labels: Mapping[str, str]) -> list[Problem]:
        obj = decode(resource.kind.type, raw)
        problems = [
            *self._problems(resource, obj, self.check_selector),
            *written.new_object(raw),
            *resource.check(raw, None),
        ]
        if self.configuration.is_named:
            refused = (problem for problem, is_taken in written.release_bound(raw) if not is_taken(self.configuration))
            problems += (
                each for each in refused if each.reason is not ErrorType.UNKNOWN_FIELD and each not in problems
            )
        return problems + self._unless_allowed([each.path for each in admin_access_problems(obj, {})], namespace_labels)

    def problems_of_change(
        self, resource: Resource, before: Json, after: Json, namespace_labels: Mapping[str, str]
    ) -> list[Problem]:
        """Only what the change brings: an object from a dump was never validated, and must still be able to move on."""
        same_spec = before.get("spec") == after.get("spec")
        if resource is PODS and same_spec and before["metadata"] == after["metadata"]:
            return []  # no rule is about a pod's status, whose types are checked already
        old, new = (with_defaults(decode(resource.kind.type, each)) for each in (before, after))
        check = None if same_spec and "spec" in after else self.check_selector
        problems = self._problems(resource, new, check)
        if problems:
            inherited = set(self._problems(resource, old, check))
            problems = [each for each in problems if each not in inherited]
        if old.metadata.deletion_timestamp and set(new.metadata.finalizers) - set(old.metadata.finalizers):
            problems.append(forbidden(("metadata", "finalizers"), "none can be added once deletion has begun"))
        own = list(resource.check(after, before if same_spec else _normal(resource, before)))
        problems += own + [each for each in validate_update(old, new) if all(each.path != x.path for x in own)]
        return problems + self._unless_allowed(_new_admin_results(old, new), namespace_labels)

    def _problems(self, resource: Resource, obj: Object, check: SelectorCheck | None) -> list[Problem]:
        problems = _problems(resource, obj, check)
        if problems or not self.configuration.is_named:
            return problems
        return list(islice(release_problems(obj, self.configuration, check), MOST_PROBLEMS))

    def _unless_allowed(self, admin_uses: list[FieldPath], namespace_labels: Mapping[str, str]) -> list[Problem]:
        release = self.configuration.release
        label = "resource.k8s.io/admin-access" if release.has_old_admin_access_label else ADMIN_ACCESS_LABEL
        if not release.checks_admin_access_label or namespace_labels.get(label) == "true":
            return []
        return [
            forbidden(each, f'admin access needs the label `{label}: "true"` on the namespace') for each in admin_uses
        ]


def _read(
    resource: Resource, sent: Json, now: str, release: Release | None = None
) -> tuple[Json | None, list[Problem]]:
    """In the newest version and with its defaults, unless it has problems other than unknown fields."""
    problems: list[Problem] = []
    if not resource.modelled:
        sent = conform(to_newest(sent, []), problems)
        if any(each.reason is not ErrorType.UNKNOWN_FIELD for each in problems):
            return None, problems
    obj, more = parse(resource.kind.type, sent, now, release)
    if not obj:
        return None, problems + more
    if resource.modelled:
        has_spec = "spec" in obj.__struct_fields__
        body: Json = {"metadata": {}} | ({"spec": {}} if has_spec else {}) | encode(obj)
        if isinstance(obj, ResourceSlice):
            _keep_explicit_false(body, to_newest(sent, []))
        return body, more
    return resource.default(sent | {"metadata": to_json(obj.metadata)}), problems + more


def _keep_explicit_false(body: Json, sent: Json) -> None:
    """The Go library takes the loss of one for a feature that is turned off."""
    for device, as_sent in zip(body["spec"].get("devices", ()), at(sent, "spec.devices") or (), strict=False):
        device.update({name: False for name in _DEVICE_FLAGS if (as_sent or {}).get(name) is False})


def _normal(resource: Resource, stored: Json) -> Json:
    """As it would be had it been sent. What came from a dump may lack defaults, or have fields of a later release."""
    if resource.modelled:
        return stored | encode(with_defaults(decode(resource.kind.type, stored)))
    return _read(resource, stored, "")[0] or stored


def _report_unknown_fields(write: Write, sent: Json, paths: list[FieldPath]) -> None:
    notes = [f"unknown field {quoted(unknown_field(written_path(sent, each)).field)}" for each in paths[:100]]
    if notes and write.field_validation == "Strict":
        raise errors.unreadable(f"strict decoding error: {', '.join(notes)}", write.is_patch)
    if write.field_validation == "Warn":
        write.warnings += notes


def _problems(resource: Resource, obj: Object, check_selector: SelectorCheck | None) -> list[Problem]:
    found = chain(
        rules.metadata(obj.metadata, resource.name_rule),
        rules.owners(obj.metadata),
        new_metadata_problems(obj),
        content_problems(obj, check_selector),
        new_content_problems(obj),
    )
    return list(islice(filterfalse(_is_missing_image, found), MOST_PROBLEMS))


def _is_missing_image(problem: Problem) -> bool:
    """This cluster runs no image, so its pods need not name one."""
    return problem.reason is ErrorType.REQUIRED and problem.path[-1] == "image" and isinstance(problem.path[-2], int)


def changed_uid(uid: str) -> Problem:
    return invalid(("metadata", "uid"), uid, "field is immutable")


def _new_admin_results(old: Object, new: Object) -> list[FieldPath]:
    if not isinstance(old, ResourceClaim) or not isinstance(new, ResourceClaim):
        return []
    if old.status.allocation or not new.status.allocation:
        return []
    return [
        ("status", "allocation", "devices", "results", index, "adminAccess")
        for index, result in enumerate(new.status.allocation.devices.results)
        if result.admin_access
    ]
