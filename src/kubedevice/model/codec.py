"""Between raw JSON, in any served version, and typed values."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar

import msgspec

from kubedevice.model.defaults import with_defaults
from kubedevice.model.kinds import kind_of
from kubedevice.model.meta import Json, Object
from kubedevice.model.problems import Problem, Reason
from kubedevice.model.quantity import Quantity
from kubedevice.model.releases import Release
from kubedevice.model.versions import convert, to_newest, without_classic_fields

T = TypeVar("T", bound=Object)
V = TypeVar("V")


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


def text_decoder(target: type[V]) -> Callable[[msgspec.Raw], V]:
    """The fastest way from JSON text to a typed value. It raises msgspec.DecodeError, even for a `null`."""
    return msgspec.json.Decoder(target, dec_hook=_decode_quantity).decode


def check_json(target: type[V], raw: Any) -> tuple[V | None, list[Problem]]:
    """The typed value and every problem. Unknown fields are problems, but alone they still give a value."""
    try:
        return msgspec.convert(raw, target, dec_hook=_decode_quantity), []
    except msgspec.ValidationError:
        from kubedevice.model.shapes import conform

        cleaned, problems = conform(raw, target)
    if any(problem.reason is not Reason.UNKNOWN_FIELD for problem in problems):
        return None, problems
    return msgspec.convert(cleaned, target, dec_hook=_decode_quantity), problems


def from_json(target: type[V], raw: Any) -> V:
    """The typed value, ignoring unknown fields. Raises DecodeError."""
    value, problems = check_json(target, raw)
    if value is None:
        raise DecodeError("; ".join(str(each) for each in problems if each.reason is not Reason.UNKNOWN_FIELD))
    return value


def _body(target: type[Object], raw: Json, problems: list[Problem]) -> Json:
    # The items of a server's list have no kind of their own.
    body = to_newest(raw | {"kind": target.__name__}, problems)
    del body["kind"]
    body.pop("apiVersion", None)
    return body


def parse(target: type[T], raw: Json, now: str = "", release: Release | None = None) -> tuple[T | None, list[Problem]]:
    """What a user wrote, with defaults filled in, and every problem with its shape. Validation comes next."""
    problems: list[Problem] = []
    raw = without_classic_fields(raw | {"kind": target.__name__}, problems, release)
    obj, more = check_json(target, _body(target, raw, problems))
    if obj is None or any(problem.reason is not Reason.UNKNOWN_FIELD for problem in problems):
        return None, problems + more
    return with_defaults(obj, now), problems + more


def decode(target: type[T], raw: Json) -> T:
    """What a server sent. `raw` needs its `apiVersion` unless that is the newest."""
    return from_json(target, _body(target, raw, []))


def encode(obj: Object, version: str | None = None) -> Json:
    kind = kind_of(type(obj))
    raw = {"apiVersion": kind.api_version(), "kind": kind.name, **to_json(obj)}
    return convert(raw, version) if version else raw
