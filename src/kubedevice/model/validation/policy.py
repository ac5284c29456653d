"""Validation of PriorityClasses, RuntimeClasses, LimitRanges and ResourceQuotas."""

from collections.abc import Mapping
from itertools import combinations

from kubedevice.model import names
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
from kubedevice.model.validation import pods, rules
from kubedevice.model.validation.rules import Problems

_HIGHEST_USER_PRIORITY = 1_000_000_000
_POLICIES = ("Never", "PreemptLowerPriority")
_LIMIT_TYPES = ("Container", "PersistentVolumeClaim", "Pod")
_PLAIN_SCOPES = ("BestEffort", "CrossNamespacePodAffinity", "NotBestEffort", "NotTerminating", "Terminating")
_SCOPES = (*_PLAIN_SCOPES, "PriorityClass", "VolumeAttributesClass")


def priority_class(obj: PriorityClass) -> Problems:
    if obj.name.startswith("system-"):
        if SYSTEM_PRIORITIES.get(obj.name) != obj.value:
            yield forbidden(
                ("metadata", "name"), "names with the prefix 'system-' are reserved for the built-in classes"
            )
    elif obj.value > _HIGHEST_USER_PRIORITY:
        yield forbidden(("value",), f"maximum allowed value of a user defined priority is {_HIGHEST_USER_PRIORITY}")
    if obj.preemption_policy not in ("", *_POLICIES):
        yield unsupported(("preemptionPolicy",), obj.preemption_policy, _POLICIES)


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


def _amounts(path: FieldPath, amounts: Mapping[str, Quantity]) -> Problems:
    for name, amount in amounts.items():
        yield from rules.name((*path, MapKey(name)), name, names.label_key)
        if amount.nanos < 0:
            yield invalid((*path, MapKey(name)), amount, "must not be negative")
