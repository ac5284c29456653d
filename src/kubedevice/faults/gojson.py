"""JSON as the Go programs that write the reports treat it."""

import hashlib
import json
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")

_TYPE_NAMES = {str: "a string", int: "a whole number", list: "a list", dict: "an object"}
_ESCAPES = {ord(each): f"\\u{ord(each):04x}" for each in "<>&\u2028\u2029"}


class ReportError(ValueError):
    """The report cannot be used, and changes nothing."""


def decode(text: str | msgspec.Raw, what: str, target: Any = Any) -> Any:
    try:
        return msgspec.json.decode(text, type=target)
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise ReportError(f"{what} is not valid: {error}") from None


def expect(value: object, kind: type[T], what: str) -> T:
    """Null is the type's zero value."""
    if value is None:
        return kind()
    if type(value) is not kind:
        raise ReportError(f"{what} must be {_TYPE_NAMES[kind]}")
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise ReportError(f"{what} is out of range")
    return value


class Fields:
    """An object whose field names match in any case. Those that are missing are zero, and unknown ones are ignored."""

    def __init__(self, value: object, what: str) -> None:
        self._fields: dict[str, Any] = {key.lower(): each for key, each in expect(value, dict, what).items()}

    def raw(self, name: str) -> Any:
        return self._fields.get(name.lower())

    def get(self, name: str, kind: type[T]) -> T:
        return expect(self.raw(name), kind, name)

    def texts(self, name: str) -> tuple[str, ...]:
        return tuple(expect(each, str, f"an item of {name}") for each in self.get(name, list))

    def objects(self, name: str) -> "list[Fields]":
        return [Fields(each, f"an item of {name}") for each in self.get(name, list)]


def marshal(value: object) -> str:
    """Keys stay in the order given."""
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).translate(_ESCAPES)


def digest(text: str | bytes) -> str:
    return hashlib.sha256(text.encode() if isinstance(text, str) else text).hexdigest()
