"""Validates a whole object of any kind. A daemon, which writes only slices, does not load it."""

from collections.abc import Mapping
from itertools import chain, islice

from kubedevice.model import names
from kubedevice.model.claims import ADMIN_ACCESS_LABEL, ResourceClaim, ResourceClaimTemplate
from kubedevice.model.core import Namespace, Node, Pod
from kubedevice.model.meta import TRANSLATED, LegacyObject, Object
from kubedevice.model.policy import LimitRange, PodDisruptionBudget, PriorityClass, ResourceQuota, RuntimeClass, Service
from kubedevice.model.pool_status import ResourcePoolStatusRequest
from kubedevice.model.problems import Problem, forbidden
from kubedevice.model.slices import DeviceClass, DeviceTaintRule, ResourceSlice
from kubedevice.model.validation import (
    claims,
    nodes,
    placement,
    pods,
    policy,
    pool_status,
    rules,
    slices,
    storage,
    workloads,
)
from kubedevice.model.validation.rules import Problems, SelectorCheck
from kubedevice.model.workloads import StatefulSet, Workload

MOST_PROBLEMS = 1000
_NAME_RULES: dict[type, names.NameCheck] = {Namespace: names.dns_label, PodDisruptionBudget: names.path_segment}
_TAKE_ANY_FINALIZER = PodDisruptionBudget | RuntimeClass


def validate(obj: Object, check_selector: SelectorCheck | None = None) -> list[Problem]:
    """The problems with the object, up to a thousand. Without `check_selector`, CEL expressions are not compiled."""
    found = chain(metadata_problems(obj), content_problems(obj, check_selector))
    if obj.metadata.resource_version:
        return list(islice((each for each in found if not _was_allowed(obj, each)), MOST_PROBLEMS))
    return list(islice(chain(found, new_metadata_problems(obj), new_content_problems(obj)), MOST_PROBLEMS))


def tolerated_problems(obj: Object) -> list[Problem]:
    """The problems that `validate` lets pass because the object is stored."""
    older = (each for each in content_problems(obj, None) if _was_allowed(obj, each))
    return list(islice(chain(older, new_metadata_problems(obj), new_content_problems(obj)), MOST_PROBLEMS))


def _was_allowed(obj: Object, problem: Problem) -> bool:
    """Older releases took any value in a selector's expression, and did not look into a StatefulSet's templates."""
    if problem.path[-4:-3] == ("matchExpressions",) and problem.path[-2] == "values":
        return True
    return isinstance(obj, StatefulSet) and (
        problem.path[:3] == ("spec", "template", "spec") or problem.path[:2] == ("spec", "volumeClaimTemplates")
    )


def new_metadata_problems(obj: Object) -> Problems:
    """The further problems that rest on the metadata of a new object."""
    yield from rules.new_metadata(obj.metadata)
    if obj.metadata.finalizers and not isinstance(obj, _TAKE_ANY_FINALIZER):
        yield from rules.finalizer_domains(obj.metadata)
    if isinstance(obj, Workload):
        yield from workloads.new_name(obj)


def new_content_problems(obj: Object) -> Problems:
    """The further problems with all but the metadata of a new object."""
    match obj:
        case Pod():
            yield from pods.new_pod_spec(("spec",), obj.spec)
        case Workload():
            yield from workloads.new_workload(obj)
        case Node():
            yield from nodes.new_node_status(obj.status)
        case Service():
            yield from rules.labels(("spec", "selector"), obj.spec.selector)
        case RuntimeClass():
            yield from policy.new_runtime_class(obj)
        case LimitRange():
            yield from policy.new_limit_range(obj.spec)
        case ResourceQuota():
            yield from policy.new_resource_quota(obj.spec)
        case ResourceClaimTemplate():
            yield from rules.annotation_size(("spec", "metadata"), obj.spec.metadata)
        case _:
            yield from storage.new_storage_object(obj)


def pod_creation_problems(pod: Pod) -> Problems:
    """Why the API server would refuse a pod, though it stores a template with the same content."""
    if (owner := pod.controller) and owner.kind == StatefulSet.__name__:
        yield from pods.pod_spec(("spec",), pod.spec)
    yield from pods.as_created(pod)


def metadata_problems(obj: Object) -> Problems:
    """The problems with the object's name, namespace, labels and annotations."""
    return rules.metadata(obj.metadata, _NAME_RULES.get(type(obj), names.dns_subdomain))


def is_validly_named(obj: Object) -> bool:
    """Whether `metadata_problems` finds none in the name and the namespace."""
    meta, check = obj.metadata, _NAME_RULES.get(type(obj), names.dns_subdomain)
    return bool(meta.name) and not check(meta.name) and not (meta.namespace and names.dns_label(meta.namespace))


def content_problems(obj: Object, check_selector: SelectorCheck | None) -> Problems:
    """The problems with all but the metadata. A claim that is marked as translated may also have what 1.30 allows."""
    match obj:
        case Pod():
            yield from pods.pod_spec(("spec",), obj.spec)
        case Workload():
            yield from workloads.workload(obj)
        case PodDisruptionBudget():
            yield from placement.disruption_budget(obj.spec)
        case PriorityClass():
            yield from policy.priority_class(obj)
        case RuntimeClass():
            yield from policy.runtime_class(obj)
        case LimitRange():
            yield from policy.limit_range(obj.spec)
        case ResourceQuota():
            yield from policy.resource_quota(obj.spec)
        case Node():
            yield from nodes.node_spec(obj.spec)
        case ResourceSlice():
            yield from slices.resource_slice(obj.spec)
        case ResourceClaim() if TRANSLATED in obj.metadata.annotations:
            from kubedevice.model.legacy import validation

            yield from validation.translated_claim(obj, check_selector)
        case ResourceClaim():
            yield from claims.claim_spec(("spec",), obj.spec, check_selector)
            yield from claims.claim_status(obj)
        case ResourceClaimTemplate():
            yield from claims.template_metadata(obj.spec.metadata)
            yield from claims.claim_spec(("spec", "spec"), obj.spec.spec, check_selector)
        case DeviceClass():
            yield from slices.device_class(obj.spec, check_selector)
            if obj.spec.suitable_nodes:
                yield from rules.node_selector(("spec", "suitableNodes"), obj.spec.suitable_nodes)
        case DeviceTaintRule():
            yield from slices.taint_rule(obj, check_selector)
        case ResourcePoolStatusRequest():
            yield from pool_status.request(obj)
        case LegacyObject():
            from kubedevice.model.legacy import validation

            yield from validation.content_problems(obj, check_selector)
        case _:
            yield from storage.storage_object(obj)


def validate_update(old: Object, new: Object) -> list[Problem]:
    """The problems with changing `old` into `new`. The new object must pass `validate` too."""
    return list(_update_problems(old, new))


def _update_problems(old: Object, new: Object) -> Problems:
    if isinstance(old, ResourceSlice) and isinstance(new, ResourceSlice):
        yield from rules.immutable(("spec", "pool", "name"), old.spec.pool.name, new.spec.pool.name)
        yield from rules.immutable(("spec", "driver"), old.spec.driver, new.spec.driver)
        yield from rules.immutable(("spec", "nodeName"), old.spec.node_name, new.spec.node_name)
    elif isinstance(old, ResourceClaimTemplate) and isinstance(new, ResourceClaimTemplate):
        yield from rules.immutable(("spec",), old.spec, new.spec)
    elif isinstance(old, Pod) and isinstance(new, Pod):
        if (old.spec.node_name, old.spec.resource_claims) != (new.spec.node_name, new.spec.resource_claims):
            yield forbidden(("spec",), "an update may not change a pod's node or its claims")
    elif isinstance(old, ResourcePoolStatusRequest) and isinstance(new, ResourcePoolStatusRequest):
        yield from pool_status.request_update(old, new)
    elif isinstance(old, ResourceClaim) and isinstance(new, ResourceClaim):
        yield from claims.claim_update(old, new)
    elif isinstance(new, LegacyObject):
        from kubedevice.model.legacy import validation

        yield from validation.update_problems(old, new)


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
