"""Validation of PriorityClasses, RuntimeClasses, LimitRanges and ResourceQuotas."""

import re
from collections.abc import Mapping
from itertools import combinations

from msgspec.structs import replace

from kubedevice.model import names
from kubedevice.model.codec import content_key
from kubedevice.model.labels import OPERATORS
from kubedevice.model.policy import (
    SYSTEM_PRIORITIES,
    LimitRangeItem,
    LimitRangeSpec,
    PriorityClass,
    ResourceQuotaSpec,
    RuntimeClass,
)
from kubedevice.model.problems import FieldPath, MapKey, forbidden, invalid, required, unsupported
from kubedevice.model.quantity import NANO, Quantity
from kubedevice.model.validation import placement, pods, resources, rules
from kubedevice.model.validation.rules import Problems

_HIGHEST_USER_PRIORITY = 1_000_000_000
_LIMIT_TYPES = ("Container", "PersistentVolumeClaim", "Pod")
_PLAIN_SCOPES = ("BestEffort", "CrossNamespacePodAffinity", "NotBestEffort", "NotTerminating", "Terminating")
_SCOPES = (*_PLAIN_SCOPES, "PriorityClass", "VolumeAttributesClass")
_QUOTA_RESOURCE = re.compile(
    r"(limits\.|requests\.)?(cpu|memory|ephemeral-storage)|(requests\.)?(storage|hugepages-.*)"
)


def priority_class(obj: PriorityClass) -> Problems:
    if obj.name.startswith("system-"):
        if SYSTEM_PRIORITIES.get(obj.name) != obj.value:
            yield forbidden(
                ("metadata", "name"), "names with the prefix 'system-' are reserved for the built-in classes"
            )
    elif obj.value > _HIGHEST_USER_PRIORITY:
        yield forbidden(("value",), f"maximum allowed value of a user defined priority is {_HIGHEST_USER_PRIORITY}")
    yield from rules.optional_choice(("preemptionPolicy",), obj.preemption_policy, placement.PREEMPTION_POLICIES)


def runtime_class(obj: RuntimeClass) -> Problems:
    yield from rules.name(("handler",), obj.handler, names.dns_label)
    yield from _amounts(("overhead", "podFixed"), obj.overhead.pod_fixed)
    yield from rules.labels(("scheduling", "nodeSelector"), obj.scheduling.node_selector)
    for index, each in enumerate(obj.scheduling.tolerations):
        yield from pods.toleration(("scheduling", "tolerations", index), each)


def limit_range(spec: LimitRangeSpec) -> Problems:
    yield from rules.unique(("spec", "limits"), (each.type for each in spec.limits), "type")
    for index, item in enumerate(spec.limits):
        yield from _limit_range_item(("spec", "limits", index), item)


def _limit_range_item(path: FieldPath, item: LimitRangeItem) -> Problems:
    if item.type not in _LIMIT_TYPES and "/" not in item.type:
        yield unsupported((*path, "type"), item.type, _LIMIT_TYPES)
    ascending = {"min": item.min, "defaultRequest": item.default_request, "default": item.default, "max": item.max}
    for field, amounts in ascending.items():
        yield from _amounts((*path, field), amounts)
        if amounts and item.type == "Pod" and field.startswith("default"):
            yield forbidden((*path, field), "may not be specified when `type` is 'Pod'")
    for (field, lower), (other, upper) in combinations(ascending.items(), 2):
        for name, amount in lower.items():
            if amount > upper.get(name, amount):
                yield invalid((*path, field, MapKey(name)), amount, f"is greater than {other} value {upper[name]}")
    for name, ratio in item.max_limit_request_ratio.items():
        if ratio.nanos < NANO:
            yield invalid((*path, "maxLimitRequestRatio", MapKey(name)), ratio, f"ratio {ratio} is less than 1")


def resource_quota(spec: ResourceQuotaSpec) -> Problems:
    yield from _amounts(("spec", "hard"), spec.hard)
    for index, name in enumerate(spec.scopes):
        if name not in _SCOPES:
            yield unsupported(("spec", "scopes", index), name, _SCOPES)
    for index, each in enumerate(spec.scope_selector.match_expressions):
        here = ("spec", "scopeSelector", "matchExpressions", index)
        operators = ("Exists",) if each.scope_name in _PLAIN_SCOPES else OPERATORS
        if each.scope_name not in _SCOPES:
            yield unsupported((*here, "scopeName"), each.scope_name, _SCOPES)
        elif each.operator not in operators:
            yield unsupported((*here, "operator"), each.operator, operators)
        elif each.operator in ("In", "NotIn") and not each.values:
            yield required((*here, "values"), f"operator `{each.operator}` needs values")
        elif each.operator not in ("In", "NotIn") and each.values:
            yield forbidden((*here, "values"), f"operator `{each.operator}` takes no values")


def new_runtime_class(obj: RuntimeClass) -> Problems:
    yield from resources.overhead(("overhead", "podFixed"), obj.overhead.pod_fixed)
    tolerations = (content_key(replace(each, toleration_seconds=None)).decode() for each in obj.scheduling.tolerations)
    yield from rules.unique(("scheduling", "tolerations"), tolerations)


def new_limit_range(spec: LimitRangeSpec) -> Problems:
    for index, item in enumerate(spec.limits):
        path = ("spec", "limits", index)
        check = resources.container_resource_name if item.type in ("Container", "Pod") else _quota_resource_name
        yield from rules.optional_name((*path, "type"), item.type, names.label_key)
        ratios = item.max_limit_request_ratio
        maps = {"min": item.min, "max": item.max, "default": item.default, "defaultRequest": item.default_request}
        for field, amounts in (maps | {"maxLimitRequestRatio": ratios}).items():
            for name in amounts:
                yield from rules.name((*path, field, MapKey(name)), name, check)
        if item.type == "PersistentVolumeClaim" and "storage" not in item.min | item.max:
            yield required(path, "a limit on PersistentVolumeClaims needs a min or max of storage")
        for name, ratio in ratios.items():
            least, most = item.min.get(name), item.max.get(name)
            if least is not None and most is not None and ratio.nanos * least.nanos > most.nanos * NANO:
                yield invalid(
                    (*path, "maxLimitRequestRatio", MapKey(name)), ratio, "is greater than max divided by min"
                )
        for name, request in item.default_requests.items():
            is_exact = names.is_extended_resource(name) or name.startswith("hugepages-")
            if is_exact and request != item.default_limits.get(name, request):
                detail = f"must equal the default limit, since {name} cannot be overcommitted"
                yield invalid((*path, "defaultRequest", MapKey(name)), request, detail)


def new_resource_quota(spec: ResourceQuotaSpec) -> Problems:
    for name, given in spec.hard.items():
        yield from rules.name(("spec", "hard", MapKey(name)), name, _quota_resource_name)
        if name == "storage":
            yield invalid(("spec", "hard", MapKey(name)), name, 'did you mean "requests.storage"?')
        if not name.startswith("requests."):
            yield from resources.amount(("spec", "hard", MapKey(name)), name, given)
    selected = [each.scope_name for each in spec.scope_selector.match_expressions]
    for path, scopes in ((("spec", "scopes"), spec.scopes), (("spec", "scopeSelector", "matchExpressions"), selected)):
        for scope in scopes:
            standard = (name for name in spec.hard if not _quota_resource_name(name) and "/" not in name)
            if outside := [name for name in standard if name not in _in_scope(scope)]:
                yield invalid(path, scope, f"a quota with this scope cannot limit {outside[0]}")
        for scope in ("BestEffort", "Terminating"):
            if scope in scopes and f"Not{scope}" in scopes:
                yield invalid(path, scopes, f"{scope} and Not{scope} exclude each other")


def _in_scope(scope: str) -> tuple[str, ...]:
    """The standard resources that a quota with the scope can limit."""
    if scope == "VolumeAttributesClass":
        return "persistentvolumeclaims", "requests.storage"
    computing = (prefix + name for prefix in ("", "limits.", "requests.") for name in ("cpu", "memory"))
    return ("pods",) if scope == "BestEffort" else ("pods", *computing)


def _quota_resource_name(text: str) -> str:
    if "/" in text or text in resources.COUNTED or _QUOTA_RESOURCE.fullmatch(text):
        return names.label_key(text)
    return "must be a standard resource such as requests.cpu, or have a domain, as in requests.example.com/gpu"


def _amounts(path: FieldPath, amounts: Mapping[str, Quantity]) -> Problems:
    for name, amount in amounts.items():
        yield from rules.name((*path, MapKey(name)), name, names.label_key)
        if amount.nanos < 0:
            yield invalid((*path, MapKey(name)), amount, "must not be negative")
