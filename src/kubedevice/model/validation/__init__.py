"""The API server's rules for what may be stored, on typed values with their defaults filled in."""

from collections.abc import Mapping
from itertools import chain, islice

from kubedevice.model import names
from kubedevice.model.claims import ADMIN_ACCESS_LABEL, ResourceClaim, ResourceClaimTemplate
from kubedevice.model.core import Namespace, Node, Pod
from kubedevice.model.meta import Object
from kubedevice.model.problems import FieldPath, Problem, Reason, forbidden
from kubedevice.model.slices import DeviceClass, DeviceTaintRule, ResourceSlice
from kubedevice.model.validation import claims, pods, rules, slices
from kubedevice.model.validation.rules import Problems, SelectorCheck
from kubedevice.model.workloads import Workload

__all__ = [
    "SelectorCheck",
    "admin_access_problems",
    "content_problems",
    "metadata_problems",
    "validate",
    "validate_update",
]

_MOST_PROBLEMS = 1000


def validate(obj: Object, check_selector: SelectorCheck | None = None) -> list[Problem]:
    """The problems with the object, up to a thousand. Without `check_selector`, CEL expressions are not compiled."""
    return list(islice(chain(metadata_problems(obj), content_problems(obj, check_selector)), _MOST_PROBLEMS))


def metadata_problems(obj: Object) -> Problems:
    return rules.metadata(obj.metadata, names.dns_label if type(obj) is Namespace else names.dns_subdomain)


def content_problems(obj: Object, check_selector: SelectorCheck | None) -> Problems:
    """All the others. They never depend on the metadata."""
    match obj:
        case Pod():
            yield from pods.pod_spec(("spec",), obj.spec)
        case Workload():
            yield from pods.workload(obj)
        case Node():
            yield from pods.node_spec(obj.spec)
        case ResourceSlice():
            yield from slices.resource_slice(obj.spec)
        case ResourceClaim():
            yield from claims.claim_spec(("spec",), obj.spec, check_selector)
            yield from claims.claim_status(obj)
        case ResourceClaimTemplate():
            yield from claims.template_metadata(obj.spec.metadata)
            yield from claims.claim_spec(("spec", "spec"), obj.spec.spec, check_selector)
        case DeviceClass():
            yield from slices.device_class(obj.spec, check_selector)
        case DeviceTaintRule():
            yield from slices.taint_rule(obj.spec, check_selector)


def validate_update(old: Object, new: Object) -> list[Problem]:
    """What may not change. The new object must pass `validate` too."""
    fixed: dict[FieldPath, bool] = {}
    problems = []
    if isinstance(old, ResourceSlice) and isinstance(new, ResourceSlice):
        fixed["spec", "driver"] = old.spec.driver == new.spec.driver
        fixed["spec", "nodeName"] = old.spec.node_name == new.spec.node_name
        fixed["spec", "pool", "name"] = old.spec.pool.name == new.spec.pool.name
    elif isinstance(old, ResourceClaimTemplate) and isinstance(new, ResourceClaimTemplate):
        fixed["spec",] = old.spec == new.spec
    elif isinstance(old, Pod) and isinstance(new, Pod):
        fixed["spec",] = (old.spec.node_name, old.spec.resource_claims) == (
            new.spec.node_name,
            new.spec.resource_claims,
        )
    elif isinstance(old, ResourceClaim) and isinstance(new, ResourceClaim):
        fixed["spec",] = old.spec == new.spec
        before, after = old.status.allocation, new.status.allocation
        fixed["status", "allocation"] = not before or not after or before == after
        if new.metadata.deletion_timestamp and set(new.status.reserved_for) - set(old.status.reserved_for):
            problems.append(
                forbidden(("status", "reservedFor"), "a claim that is being deleted takes no new consumers")
            )
    changed = (path for path, same in fixed.items() if not same)
    return problems + [Problem(path, Reason.INVALID, "Invalid value: field is immutable") for path in changed]


def admin_access_problems(obj: Object, namespace_labels: Mapping[str, str]) -> list[Problem]:
    """Each use of admin access in a claim or template that its namespace does not allow."""
    if namespace_labels.get(ADMIN_ACCESS_LABEL) == "true" or not isinstance(obj, ResourceClaim | ResourceClaimTemplate):
        return []
    root, spec = (("spec",), obj.spec) if isinstance(obj, ResourceClaim) else (("spec", "spec"), obj.spec.spec)
    detail = f'admin access needs the label `{ADMIN_ACCESS_LABEL}: "true"` on the namespace {obj.namespace}'
    return [
        forbidden((*root, "devices", "requests", index, "exactly", "adminAccess"), detail)
        for index, request in enumerate(spec.devices.requests)
        if request.exactly and request.exactly.admin_access
    ]
