"""From what a client sent to what may be stored: decode, default, keep what is the server's, validate."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from kubedevice.apiserver import refusals
from kubedevice.apiserver.resources import Resource
from kubedevice.model.claims import ADMIN_ACCESS_LABEL, ResourceClaim
from kubedevice.model.codec import decode, encode, parse, to_json
from kubedevice.model.defaults import with_defaults
from kubedevice.model.meta import Json, Object
from kubedevice.model.problems import Problem, Reason, forbidden, invalid, quoted
from kubedevice.model.validation import SelectorCheck, admin_access_problems, validate, validate_update
from kubedevice.model.versions import to_newest, written_path

SERVER_METADATA = (
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
)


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
    warnings: list[str] = field(default_factory=list)

    @property
    def key(self) -> tuple[str, str]:
        return self.namespace, self.name


def stored_form(write: Write, sent: Json, now: str) -> Json:
    """The object in the newest version, with its defaults, in the namespace of the URL."""
    kind = write.resource.kind
    expected = {"apiVersion": kind.api_version(write.version), "kind": kind.name}
    for name, value in expected.items():
        if (sent.get(name) or value) != value:
            raise refusals.bad_request(f"the object's {name} is {quoted(sent[name])}, but the URL is for {value}")
    sent = sent | expected
    obj, problems = parse(kind.type, sent, now)
    if not obj:
        causes = "; ".join(str(each) for each in problems if each.reason is not Reason.UNKNOWN_FIELD)
        raise refusals.bad_request(f"cannot be read as a {kind.name} of {write.version}: {causes}")
    _report_unknown_fields(write, sent, problems)
    if kind.namespaced and obj.namespace not in ("", write.namespace):
        raise refusals.bad_request(f"the object's namespace is {quoted(obj.namespace)}, unlike that in the URL")
    if write.name and obj.name != write.name:
        raise refusals.bad_request(f"the object's name is {quoted(obj.name)}, unlike that in the URL")
    metadata = without(to_json(obj.metadata), "namespace") | ({"namespace": write.namespace} if kind.namespaced else {})
    body = {"spec": {}, **encode(obj)} if write.resource.modelled else to_newest(sent, [])
    return {"apiVersion": "", "kind": "", "metadata": {}} | body | {"metadata": metadata}


def _report_unknown_fields(write: Write, sent: Json, problems: list[Problem]) -> None:
    fields = (Problem(written_path(sent, each.path), each.reason, "").field for each in problems)
    notes = [f"unknown field {quoted(each)}" for each in fields]
    if notes and write.field_validation == "Strict":
        raise refusals.bad_request(f"strict decoding error: {', '.join(notes)}")
    if write.field_validation == "Warn":
        write.warnings += notes


def successor(write: Write, old: Json, sent: Json) -> Json:
    """The next state of `old`: only its status, or everything but that, comes from the client."""
    resource = write.resource
    if write.subresource == "status":
        return resource.settle(old | {"status": sent.get("status") or {}}, old)
    kept = {name: old["metadata"][name] for name in SERVER_METADATA if name in old["metadata"]}
    new = sent | {"metadata": without(sent["metadata"], *SERVER_METADATA) | kept}
    if "status" in resource.subresources:
        new["status"] = old.get("status") or {}
    if resource.counts_generations and new.get("spec") != old.get("spec"):
        new["metadata"]["generation"] = kept.get("generation", 0) + 1
    return resource.settle(new, old)


def problems_of_new(
    resource: Resource, raw: Json, namespace_labels: Mapping[str, str], check_selector: SelectorCheck | None
) -> list[Problem]:
    obj = decode(resource.kind.type, raw)
    return validate(obj, check_selector) + admin_access_problems(obj, namespace_labels)


def problems_of_change(
    resource: Resource, before: Json, after: Json, namespace_labels: Mapping[str, str], check: SelectorCheck | None
) -> list[Problem]:
    """Only what the change brings: an object from a dump was never validated, and must still be able to move on."""
    old, new = (with_defaults(decode(resource.kind.type, each)) for each in (before, after))
    if before.get("spec") == after.get("spec"):
        check = None
    problems = validate(new, check)
    if problems:
        inherited = set(validate(old, check))
        problems = [each for each in problems if each not in inherited]
    if old.metadata.deletion_timestamp and set(new.metadata.finalizers) - set(old.metadata.finalizers):
        problems.append(forbidden(("metadata", "finalizers"), "none can be added once deletion has begun"))
    return problems + validate_update(old, new) + _new_admin_results(old, new, namespace_labels)


def changed_uid(uid: str) -> Problem:
    return invalid(("metadata", "uid"), uid, "field is immutable")


def _new_admin_results(old: Object, new: Object, namespace_labels: Mapping[str, str]) -> list[Problem]:
    if not isinstance(old, ResourceClaim) or not isinstance(new, ResourceClaim):
        return []
    if old.status.allocation or not new.status.allocation or namespace_labels.get(ADMIN_ACCESS_LABEL) == "true":
        return []
    detail = f'admin access needs the label `{ADMIN_ACCESS_LABEL}: "true"` on the namespace {new.namespace}'
    return [
        forbidden(("status", "allocation", "devices", "results", index, "adminAccess"), detail)
        for index, result in enumerate(new.status.allocation.devices.results)
        if result.admin_access
    ]


def without(raw: Json, *keys: str) -> Json:
    return {key: value for key, value in raw.items() if key not in keys}
