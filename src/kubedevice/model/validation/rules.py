"""Checks that several kinds share. Each yields the problems it finds, under the path it is given."""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sized

from kubedevice.model import names
from kubedevice.model.claims import Derivations
from kubedevice.model.codec import content_key, to_json
from kubedevice.model.core import NodeSelector, Requirement, Taint, Toleration, whole_number
from kubedevice.model.labels import LabelRequirement, LabelSelector
from kubedevice.model.meta import ObjectMeta
from kubedevice.model.problems import (
    ErrorType,
    FieldPath,
    MapKey,
    Problem,
    duplicate,
    forbidden,
    invalid,
    required,
    too_long,
    too_many,
    unsupported,
)
from kubedevice.model.slices import (
    ALL_NODE_OPERATIONS,
    NAMED_RESOURCES_MARK,
    NODE_PREPARE,
    NODE_UNPREPARE,
    CapacityRequirements,
    Opaque,
    Selector,
)

Problems = Iterator[Problem]
SelectorCheck = Callable[[str | Derivations], str | None]
"""Says what is wrong with a selector or with derived attributes. It is passed in because `model` knows no CEL."""

INT64 = range(-(2**63), 2**63)
DEVICE_TAINT_EFFECTS = ("NoExecute", "NoSchedule", "None")
_MAX_PAYLOAD_BYTES = 10 * 1024
_MAX_ANNOTATION_BYTES = 256 << 10
_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt")


def name(path: FieldPath, text: str, check: names.NameCheck) -> Problems:
    if not text:
        yield required(path)
    elif problem := check(text):
        yield invalid(path, text, problem)


def optional_name(path: FieldPath, text: str, check: names.NameCheck) -> Problems:
    if text and (problem := check(text)):
        yield invalid(path, text, problem)


def optional_choice(path: FieldPath, text: str, allowed: tuple[str, ...]) -> Problems:
    if text and text not in allowed:
        yield unsupported(path, text, allowed)


def count_or_percentage(path: FieldPath, amount: int | str | None, may_exceed_all: bool = False) -> Problems:
    if isinstance(amount, int):
        yield from at_least(path, amount, 0)
    elif amount is not None and not re.fullmatch("[0-9]+%" if may_exceed_all else "0*(100|[0-9]{1,2})%", amount):
        yield invalid(
            path, amount, "must be a whole number, or a percentage" + ("" if may_exceed_all else " up to 100%")
        )


def at_least(path: FieldPath, number: int, minimum: int) -> Problems:
    if number < minimum:
        yield invalid(path, number, "must be greater than zero" if minimum == 1 else f"must be at least {minimum}")
    elif number not in INT64:
        yield invalid(path, number, "must fit in 64 bits")


def at_most(path: FieldPath, items: Sized, limit: int) -> Problems:
    if len(items) > limit:
        yield too_many(path, len(items), limit)


def unique(path: FieldPath, values: Iterable[Hashable], *field: str) -> Problems:
    seen = set()
    for index, value in enumerate(values):
        if value in seen:
            yield duplicate((*path, index, *field), value)
        seen.add(value)


def immutable(path: FieldPath, old: object, new: object) -> Problems:
    if old != new:
        yield invalid(path, to_json(new), "field is immutable")


def exactly_one(path: FieldPath, **fields: object) -> Problems:
    chosen = [field for field, value in fields.items() if value]
    rule = f"exactly one of {', '.join(f'`{field}`' for field in fields)} is required"
    if not chosen:
        yield required(path, rule)
    elif len(chosen) > 1:
        yield invalid(path, chosen, rule)


def labels(path: FieldPath, values: dict[str, str]) -> Problems:
    for key, value in values.items():
        if names.label_key(key) or names.label_value(value):
            yield from name((*path, MapKey(key)), key, names.label_key)
            yield from optional_name((*path, MapKey(key)), value, names.label_value)


def metadata(meta: ObjectMeta, check: names.NameCheck) -> Problems:
    if not meta.name:
        yield required(("metadata", "name"), "name or generateName is required")
    elif problem := check(meta.name):
        yield invalid(("metadata", "name"), meta.name, problem)
    if meta.namespace and (problem := names.dns_label(meta.namespace)):
        yield invalid(("metadata", "namespace"), meta.namespace, problem)
    if meta.labels or meta.annotations:
        yield from labels_and_annotations(("metadata",), meta)


def labels_and_annotations(path: FieldPath, meta: ObjectMeta) -> Problems:
    yield from labels((*path, "labels"), meta.labels)
    for key in filter(names.annotation_key, meta.annotations):
        yield from name((*path, "annotations", MapKey(key)), key.lower(), names.label_key)


def annotation_size(path: FieldPath, meta: ObjectMeta) -> Problems:
    size = sum(len(key) + len(value.encode(errors="replace")) for key, value in meta.annotations.items())
    if size > _MAX_ANNOTATION_BYTES:
        yield too_long((*path, "annotations"), _MAX_ANNOTATION_BYTES)


def new_metadata(meta: ObjectMeta) -> Problems:
    if meta.annotations:
        yield from annotation_size(("metadata",), meta)
    if len(controllers := [each.name for each in meta.owner_references if each.controller]) > 1:
        yield invalid(("metadata", "ownerReferences"), controllers, "only one can be the controller")
    for finalizer in meta.finalizers:
        yield from name(("metadata", "finalizers"), finalizer, names.label_key)


def owners(meta: ObjectMeta) -> Problems:
    """Only a server asks this much. In files, a kind and a name are enough to find an owner."""
    for each in meta.owner_references:
        parts = {"apiVersion": each.api_version, "kind": each.kind, "name": each.name, "uid": each.uid}
        empty = (field for field, value in parts.items() if not value)
        yield from (invalid(("metadata", "ownerReferences", field), "", "must not be empty") for field in empty)


def finalizer_domains(meta: ObjectMeta) -> Problems:
    """The kinds of the older API groups take only Kubernetes' own finalizers without a domain."""
    for index, finalizer in enumerate(meta.finalizers):
        if "/" not in finalizer and finalizer not in ("kubernetes", "orphan", "foregroundDeletion"):
            yield invalid(("metadata", "finalizers", index), finalizer, "must have a domain, as in example.com/cleanup")


def selectors(path: FieldPath, items: tuple[Selector, ...], check: SelectorCheck | None) -> Problems:
    yield from at_most(path, items, 32)
    for index, selector in enumerate(items[:32]):
        here, expression = (*path, index, "cel", "expression"), selector.cel.expression
        if not expression:
            yield required(here)
        elif len(expression.encode()) > _MAX_PAYLOAD_BYTES:
            yield too_long(here, _MAX_PAYLOAD_BYTES)
        elif expression.startswith(NAMED_RESOURCES_MARK):
            yield invalid(here, expression, "compilation failed: it starts with a control character")
        elif check and (problem := check(expression)):
            yield Problem(here, ErrorType.INVALID, problem)


def capacity_requests(path: FieldPath, capacity: CapacityRequirements | None) -> Problems:
    for key, amount in capacity.requests.items() if capacity else ():
        if amount.nanos < 0:
            yield invalid((*path, "requests", MapKey(key)), amount, "must not be negative")


def skipped_operations(path: FieldPath, operations: tuple[str, ...]) -> Problems:
    known = (ALL_NODE_OPERATIONS, NODE_PREPARE, NODE_UNPREPARE)
    yield from unique(path, operations)
    yield from (unsupported((*path, index), each, known) for index, each in enumerate(operations) if each not in known)
    if NODE_PREPARE in operations and NODE_UNPREPARE not in operations and ALL_NODE_OPERATIONS not in operations:
        yield invalid(path, operations, f"{NODE_PREPARE} cannot be skipped unless {NODE_UNPREPARE} is also skipped")


def payload(path: FieldPath, value: object) -> Problems:
    if len(content_key(value)) > _MAX_PAYLOAD_BYTES:
        yield too_long(path, _MAX_PAYLOAD_BYTES)


def opaque(path: FieldPath, config: Opaque) -> Problems:
    if config == Opaque():
        yield required(path)
        return
    yield from name((*path, "driver"), config.driver, names.driver_name)
    if config.parameters is None:
        yield required((*path, "parameters"))
    yield from payload((*path, "parameters"), config.parameters)


def device_taint(path: FieldPath, taint: Taint) -> Problems:
    yield from name((*path, "key"), taint.key, names.label_key)
    yield from optional_name((*path, "value"), taint.value, names.label_value)
    if not taint.effect:
        yield required((*path, "effect"))
    elif taint.effect not in DEVICE_TAINT_EFFECTS:
        yield unsupported((*path, "effect"), taint.effect, DEVICE_TAINT_EFFECTS)


def toleration(path: FieldPath, value: Toleration, operators: tuple[str, ...], effects: tuple[str, ...]) -> Problems:
    yield from optional_name((*path, "key"), value.key, names.label_key)
    if value.operator == "Exists" and value.value:
        yield invalid((*path, "value"), value.value, "must be empty for operator `Exists`")
    elif value.operator and value.operator not in operators:
        yield unsupported((*path, "operator"), value.operator, operators)
    elif value.operator in ("Gt", "Lt"):
        if whole_number(value.value) is None:
            yield invalid((*path, "value"), value.value, f"must be a whole number for operator `{value.operator}`")
    else:
        yield from optional_name((*path, "value"), value.value, names.label_value)
    if value.effect and value.effect not in effects:
        yield unsupported((*path, "effect"), value.effect, effects)


def node_selector(path: FieldPath, selector: NodeSelector) -> Problems:
    path = (*path, "nodeSelectorTerms")
    if not selector.node_selector_terms:
        yield required(path, "must have at least one node selector term")
    for index, term in enumerate(selector.node_selector_terms):
        for position, expression in enumerate(term.match_expressions):
            yield from label_requirement((*path, index, "matchExpressions", position), expression)
        for position, expression in enumerate(term.match_fields):
            yield from field_requirement((*path, index, "matchFields", position), expression)


def label_selector(path: FieldPath, selector: LabelSelector | None) -> Problems:
    if selector:
        yield from labels((*path, "matchLabels"), selector.match_labels)
        for index, each in enumerate(selector.match_expressions):
            yield from label_requirement((*path, "matchExpressions", index), each, _OPERATORS[:4])


def label_requirement(
    path: FieldPath, requirement: Requirement | LabelRequirement, operators: tuple[str, ...] = _OPERATORS
) -> Problems:
    yield from name((*path, "key"), requirement.key, names.label_key)
    operator, count = requirement.operator, len(requirement.values)
    if operator not in operators:
        yield unsupported((*path, "operator"), operator, operators)
    elif operator in ("In", "NotIn") and not count:
        yield required((*path, "values"), f"operator `{operator}` needs values")
    elif operator in ("Exists", "DoesNotExist") and count:
        yield forbidden((*path, "values"), f"operator `{operator}` takes no values")
    elif operator in ("Gt", "Lt") and count != 1:
        yield required((*path, "values"), f"operator `{operator}` needs a single value")
    for index, value in enumerate(requirement.values):
        yield from optional_name((*path, "values", index), value, names.label_value)


def field_requirement(path: FieldPath, requirement: Requirement) -> Problems:
    if requirement.key != "metadata.name":
        yield unsupported((*path, "key"), requirement.key, ["metadata.name"])
    if requirement.operator not in ("In", "NotIn"):
        yield unsupported((*path, "operator"), requirement.operator, ("In", "NotIn"))
    if len(requirement.values) != 1:
        yield required((*path, "values"), "must be a single value")
    for index, value in enumerate(requirement.values):
        yield from name((*path, "values", index), value, names.dns_subdomain)
