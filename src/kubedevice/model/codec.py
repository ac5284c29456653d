"""Turns raw JSON of any served version into typed values with the API server's defaults, and back."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any, TypeVar

import msgspec
from msgspec import inspect
from msgspec.structs import replace

from kubedevice.model.claims import (
    Allocation,
    ClaimSpec,
    ClaimStatus,
    Request,
    RequestSpec,
    ResourceClaim,
    ResourceClaimTemplate,
)
from kubedevice.model.core import Taint
from kubedevice.model.custom_fields import unknown_custom_fields
from kubedevice.model.custom_kinds import CustomObject
from kubedevice.model.kinds import kind_of
from kubedevice.model.meta import Json, LegacyObject, Object
from kubedevice.model.pod_template import RAW_SPEC
from kubedevice.model.pool_status import DEFAULT_LIMIT, ResourcePoolStatusRequest
from kubedevice.model.problems import (
    ErrorType,
    FieldPath,
    MapKey,
    Problem,
    did_you_mean,
    quoted,
    required,
    unknown_field,
    wrong_type,
)
from kubedevice.model.quantity import Quantity
from kubedevice.model.releases import Release
from kubedevice.model.slices import DeviceClassSpec, DeviceTaintRule, ResourceSlice, SliceDevice, TaintRuleSelector
from kubedevice.model.unknown_fields import with_unknown_fields
from kubedevice.model.versions import convert, to_newest, without_legacy_fields
from kubedevice.model.workloads import Workload

V = TypeVar("V")

T = TypeVar("T", bound=Object)
W = TypeVar("W", bound=RequestSpec)


def with_defaults(obj: T, now: str = "") -> T:
    """Fills in what the API server would. Taints without a time get `now`, which offline is empty."""
    if isinstance(obj, ResourceClaim):
        return replace(obj, spec=_claim_spec(obj.spec))
    if isinstance(obj, ResourceClaimTemplate):
        return replace(obj, spec=replace(obj.spec, spec=_claim_spec(obj.spec.spec)))
    if now and isinstance(obj, DeviceTaintRule):
        return replace(obj, spec=replace(obj.spec, taint=_taint(obj.spec.taint, now)))
    if now and isinstance(obj, ResourceSlice):
        devices = (replace(each, taints=tuple(_taint(t, now) for t in each.taints)) for each in obj.spec.devices)
        return replace(obj, spec=replace(obj.spec, devices=tuple(devices)))
    if isinstance(obj, ResourcePoolStatusRequest) and obj.spec.limit is None:
        return replace(obj, spec=replace(obj.spec, limit=DEFAULT_LIMIT))
    if isinstance(obj, LegacyObject):
        from kubedevice.model.legacy import v1alpha2

        return v1alpha2.with_defaults(obj)
    return obj


def _taint(taint: Taint, now: str) -> Taint:
    return replace(taint, time_added=taint.time_added or now)


def _claim_spec(spec: ClaimSpec) -> ClaimSpec:
    return replace(spec, devices=replace(spec.devices, requests=tuple(map(_request, spec.devices.requests))))


def _request(request: Request) -> Request:
    exactly = _request_spec(request.exactly) if request.exactly else None
    return replace(request, exactly=exactly, first_available=tuple(map(_request_spec, request.first_available)))


def _request_spec(spec: W) -> W:
    mode = spec.allocation_mode or "ExactCount"
    count = spec.count or int(mode == "ExactCount")
    tolerations = tuple(replace(each, operator=each.operator or "Equal") for each in spec.tolerations)
    return replace(spec, allocation_mode=mode, count=count, tolerations=tolerations)


_SCALARS: dict[type, tuple[type, str]] = {
    inspect.StrType: (str, "a string"),
    inspect.IntType: (int, "a whole number"),
    inspect.BoolType: (bool, "true or false"),
}
_REMOVED: dict[type, tuple[str, ...]] = {
    Allocation: ("controller",),
    ClaimSpec: ("controller",),
    ClaimStatus: ("deallocationRequested",),
    DeviceClassSpec: ("suitableNodes",),
    SliceDevice: ("nodeAllocatableResourceMappings",),
    TaintRuleSelector: ("deviceClassName", "selectors"),
}
"""The fields that only older releases have. No hint names them."""
_shape_of: Callable[[Any], inspect.Type] = cache(inspect.type_info)


def _conform(value: Any, shape: inspect.Type, path: FieldPath, problems: list[Problem]) -> Any:
    """Returns the value without nulls and unknown fields, and adds all that does not fit the type to `problems`.

    msgspec checks far faster, but stops at the first mistake, hides map keys, and refuses the `null` that Kubernetes
    takes as unset. So this runs only on what msgspec has refused.
    """
    if isinstance(shape, inspect.UnionType):
        members = [member for member in shape.types if not isinstance(member, inspect.NoneType)]
        shape = members[-1 if isinstance(value, str) else 0]  # the one union of two is `int | str`
    if scalar := _SCALARS.get(type(shape)):
        return _conform_scalar(value, *scalar, path, problems)
    if isinstance(shape, inspect.CustomType):
        try:
            return Quantity.decode(0 if value is None else value)
        except ValueError as error:
            problems.append(Problem(path, ErrorType.WRONG_TYPE, str(error)))
    elif isinstance(shape, inspect.CollectionType):
        if isinstance(value, list | tuple):
            return [_conform(item, shape.item_type, (*path, i), problems) for i, item in enumerate(value)]
        problems.append(wrong_type(path, "a list", value))
    elif isinstance(shape, inspect.StructType | inspect.DictType):
        value = {} if value is None else value
        if not isinstance(value, dict):
            problems.append(wrong_type(path, "a mapping", value))
        elif isinstance(shape, inspect.StructType):
            return _conform_struct(value, shape, path, problems)
        else:
            return {
                key: _conform(item, shape.value_type, (*path, MapKey(key)), problems) for key, item in value.items()
            }
    return value


def _conform_scalar(value: Any, wanted: type, description: str, path: FieldPath, problems: list[Problem]) -> Any:
    if value is None:
        return wanted()
    if wanted is int and type(value) is float and value.is_integer():
        return int(value)
    if type(value) is not wanted:
        needs_quotes = wanted is str and isinstance(value, int | float)
        problems.append(wrong_type(path, description, value, "; put it in quotes" if needs_quotes else ""))
    return value


def _conform_struct(value: dict[str, Any], shape: inspect.StructType, path: FieldPath, problems: list[Problem]) -> Any:
    if path:  # most parts are sound, though a server writes `creationTimestamp: null` in one
        with suppress(msgspec.ValidationError):
            msgspec.convert(value, shape.cls, dec_hook=_decode_quantity)
            return value
    fields = {field.encode_name: field for field in shape.fields}
    kept = {}
    for name, item in value.items():
        if name not in fields:
            if shape.forbid_unknown_fields:
                problems.append(unknown_field((*path, name), _hint(name, shape.cls, fields)))
        elif item is not None:
            kept[name] = _conform(item, fields[name].type, (*path, name), problems)
    problems.extend(required((*path, name)) for name, field in fields.items() if field.required and name not in kept)
    return kept


def _hint(name: str, holder: type, fields: dict[str, inspect.Field]) -> str:
    """A wrong indentation, or the layout of another version, is as common as a typing mistake."""
    fields = {each: field for each, field in fields.items() if each not in _REMOVED.get(holder, ())}
    for parent, field in fields.items():
        for shape in field.type.types if isinstance(field.type, inspect.UnionType) else (field.type,):
            if not isinstance(shape, inspect.StructType) or name in _REMOVED.get(shape.cls, ()):
                continue
            if any(child.encode_name == name for child in shape.fields):
                return f"; it belongs under {quoted(parent)}"
    return did_you_mean(name, fields)


class DecodeError(ValueError):
    """JSON that should have been sound, such as a server's reply, does not have the expected shape."""


# A list or a mapping cannot be cached. msgspec takes the TypeError as a refusal, which is right.
_decode_quantity: Callable[..., Quantity] = lru_cache(4096, typed=True)(lambda _type, value: Quantity.decode(value))

_ENCODER = msgspec.json.Encoder(enc_hook=str)
_SORTING_ENCODER = msgspec.json.Encoder(enc_hook=str, order="deterministic")


def to_json(value: object) -> Any:
    """Any typed value as dicts, lists and scalars."""
    return msgspec.json.decode(_ENCODER.encode(value))


def content_key(value: object) -> bytes:
    """A hashable stand-in for a typed value. Values with equal keys are equal."""
    return _SORTING_ENCODER.encode(value)


def text_decoder(target: type[V]) -> Callable[[msgspec.Raw | bytes], V]:
    """The fastest way from JSON text to a typed value. It raises msgspec.DecodeError, even for a `null`."""
    return msgspec.json.Decoder(target, dec_hook=_decode_quantity).decode


def check_json(target: type[V], raw: Any) -> tuple[V | None, list[Problem]]:
    """The typed value and every problem. Unknown fields are problems, but alone they still give a value."""
    try:
        return msgspec.convert(raw, target, dec_hook=_decode_quantity), []
    except msgspec.ValidationError:
        problems: list[Problem] = []
        cleaned = _conform(raw, _shape_of(target), (), problems)
    if any(problem.reason is not ErrorType.UNKNOWN_FIELD for problem in problems):
        return None, problems
    return msgspec.convert(cleaned, target, dec_hook=_decode_quantity), problems


def from_json(target: type[V], raw: Any) -> V:
    """The typed value, ignoring unknown fields. Raises DecodeError."""
    value, problems = check_json(target, raw)
    if value is None:
        raise DecodeError("; ".join(str(each) for each in problems if each.reason is not ErrorType.UNKNOWN_FIELD))
    return value


def _body(target: type[Object], raw: Json, problems: list[Problem]) -> Json:
    if issubclass(target, CustomObject):
        problems += unknown_custom_fields(target, raw := target.in_newest_shape(raw))
        body: Json = _with_raw_specs(raw)
        return body
    # The items of a server's list have no kind of their own.
    body = to_newest(raw | {"kind": target.__name__}, problems)
    del body["kind"]
    body.pop("apiVersion", None)
    return _with_raw_spec(body) if issubclass(target, Workload) else body


def _with_raw_spec(workload: Json) -> Json:
    match workload:
        case {"spec": {"template": {"spec": raw_spec} as template} as spec}:
            return workload | {"spec": spec | {"template": template | {RAW_SPEC: raw_spec}}}
    return workload


def _with_raw_specs(value: Any) -> Any:
    """A custom kind has its pod templates anywhere."""
    match value:
        case {"spec": {"containers": list()} as raw_spec} if value.keys() <= {"metadata", "spec"}:
            return value | {RAW_SPEC: raw_spec}
        case dict():
            return {key: _with_raw_specs(each) for key, each in value.items()}
        case list():
            return list(map(_with_raw_specs, value))
    return value


def _without_raw_specs(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_raw_specs(each) for key, each in value.items() if key != RAW_SPEC}
    return list(map(_without_raw_specs, value)) if isinstance(value, list) else value


def parse(target: type[T], raw: Json, now: str = "", release: Release | None = None) -> tuple[T | None, list[Problem]]:
    """Decodes what a user wrote, with defaults, and finds every problem with its shape. Validation comes next."""
    problems: list[Problem] = []
    if not issubclass(target, CustomObject):
        raw = without_legacy_fields(raw | {"kind": target.__name__}, problems, release)
    obj, more = check_json(target, _body(target, raw, problems))
    if obj is None or any(problem.reason is not ErrorType.UNKNOWN_FIELD for problem in problems):
        return None, problems + more
    return with_defaults(obj, now), problems + more


def decode(target: type[T], raw: Json) -> T:
    """Decodes what a server sent. `raw` needs its `apiVersion` unless that is the newest. Raises DecodeError."""
    return from_json(target, _body(target, raw, []))


def decode_noting_unknown(target: type[T], raw: Json) -> T:
    """As `decode`, with a record of the unknown fields. It is for objects that are only read, never sent back."""
    problems: list[Problem] = []
    body = _body(target, raw, problems)
    obj, more = check_json(target, body)
    return with_unknown_fields(obj or from_json(target, body), problems + more)


def encode(obj: Object, version: str | None = None) -> Json:
    """The object as JSON, with its `apiVersion` and `kind`, in the given version or else the newest."""
    kind = kind_of(type(obj))
    raw = {"apiVersion": kind.api_version(), "kind": kind.name, **to_json(obj)}
    if isinstance(obj, CustomObject):
        return {key: _without_raw_specs(each) for key, each in raw.items()}
    if isinstance(obj, Workload) and obj.spec.template.raw_spec is not None:
        del raw["spec"]["template"][RAW_SPEC]
    return convert(raw, version) if version else raw
