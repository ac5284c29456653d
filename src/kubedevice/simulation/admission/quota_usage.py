"""What an object uses of a ResourceQuota, and which of a quota's scopes it is in."""

from collections import Counter
from collections.abc import Iterator, Mapping

from kubedevice.model.claims import MAX_RESULTS, ResourceClaim
from kubedevice.model.core import Pod, PodAffinityTerm, PodSpec
from kubedevice.model.kinds import kind_of
from kubedevice.model.labels import OPERATORS, LabelTerm
from kubedevice.model.meta import NamespacedName, Object
from kubedevice.model.names import is_extended_resource
from kubedevice.model.policy import ScopeRequirement
from kubedevice.model.quantity import NANO
from kubedevice.model.resources import pod_limits, pod_requests, resized_spec
from kubedevice.model.storage import PersistentVolumeClaim
from kubedevice.model.workloads import Deployment
from kubedevice.scheduling.claims import EXTENDED_CLAIM_ANNOTATION

_OF_DEVICE_CLASS = ".deviceclass.resource.k8s.io/devices"
_OF_STORAGE_CLASS = ".storageclass.storage.k8s.io/"
_COMPUTE = ("cpu", "memory", "ephemeral-storage")

Usage = dict[str, int]
"""Nano-units, by the name that a quota's `hard` has for them."""


def usage_of(
    obj: Object, extended_resources: Mapping[str, str] = {}, pods: Mapping[NamespacedName, PodSpec] = {}
) -> Usage:
    """`extended_resources` has the DeviceClass of each, where the release counts a claim's devices as those too.

    `pods` has the owners of the claims for extended resources. Such a claim counts only what its pod has not.
    """
    kind = kind_of(type(obj))
    usage = {f"count/{kind.plural}.{kind.group}".removesuffix("."): NANO}
    match obj:
        case Pod() if not obj.finished:
            usage |= _of_pod(resized_spec(obj))
        case ResourceClaim():
            devices = _devices_by_class(obj)
            usage |= {name + _OF_DEVICE_CLASS: count * NANO for name, count in devices.items()}
            owner = obj.controller if EXTENDED_CLAIM_ANNOTATION in obj.metadata.annotations else None
            counted = pod_requests(spec) if owner and (spec := pods.get((obj.namespace, owner.name))) else {}
            for name, each in extended_resources.items():
                usage[f"requests.{name}"] = max(0, devices[each] * NANO - counted.get(name, 0))
        case PersistentVolumeClaim():
            amounts = {"persistentvolumeclaims": NANO, "requests.storage": int(obj.size) * NANO}
            usage |= amounts
            if obj.class_name:
                usage |= {obj.class_name + _OF_STORAGE_CLASS + name: amount for name, amount in amounts.items()}
        case Deployment() if not obj.metadata.resource_version:
            usage["count/replicasets.apps"] = NANO  # its pods come through one more object
    return usage


def _of_pod(spec: PodSpec) -> Usage:
    usage = {f"limits.{name}": amount for name, amount in pod_limits(spec).items() if name in _COMPUTE}
    for name, amount in pod_requests(spec).items():
        if not is_extended_resource(name):
            usage[name] = amount
        if name != "pods":
            usage[f"requests.{name}"] = amount
    return usage


def _devices_by_class(claim: ResourceClaim) -> Counter[str]:
    """The worst case: every class of a `firstAvailable` counts, and `All` counts as the most that a claim can hold."""
    devices = Counter[str]()
    for request in claim.spec.devices.requests:
        most = Counter[str]()
        for _, each in request.alternatives():
            most |= Counter({each.device_class_name: MAX_RESULTS if each.allocation_mode == "All" else each.count})
        devices += most
    return devices


def is_in_scope(obj: Object, scope: ScopeRequirement) -> bool:
    if isinstance(obj, PersistentVolumeClaim) and scope.scope_name == "VolumeAttributesClass":
        return _selects(scope, obj.spec.volume_attributes_class_name)
    if not isinstance(obj, Pod):
        return False
    spec = obj.spec
    match scope.scope_name:
        case "Terminating" | "NotTerminating":
            return (spec.active_deadline_seconds is not None) == (scope.scope_name == "Terminating")
        case "BestEffort" | "NotBestEffort":
            return _is_best_effort(spec) == (scope.scope_name == "BestEffort")
        case "PriorityClass":
            return _selects(scope, spec.priority_class_name)
        case "CrossNamespacePodAffinity":
            return any(each.namespaces or each.namespace_selector for each in _affinity_terms(spec))
    return False


def _selects(scope: ScopeRequirement, name: str) -> bool:
    return LabelTerm("class", OPERATORS[scope.operator], scope.values).matches({"class": name} if name else {})


def _is_best_effort(spec: PodSpec) -> bool:
    stated = [spec.resources, *(each.resources for each in (*spec.containers, *spec.init_containers))]
    amounts = (item for each in stated if each for item in (*each.requests.items(), *each.limits.items()))
    return not any(name in ("cpu", "memory") and amount.nanos for name, amount in amounts)


def _affinity_terms(spec: PodSpec) -> Iterator[PodAffinityTerm]:
    for rules in filter(None, (spec.affinity.pod_affinity, spec.affinity.pod_anti_affinity) if spec.affinity else ()):
        yield from rules.required_during_scheduling_ignored_during_execution
        yield from (each.pod_affinity_term for each in rules.preferred_during_scheduling_ignored_during_execution)
