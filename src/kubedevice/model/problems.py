"""What is wrong with an object or with the user's input."""

import enum
import json
from collections.abc import Iterable
from typing import NamedTuple

from kubedevice.model.phrases import nearest


class InputError(Exception):
    """The user's mistake. Its message is complete: show it without a traceback."""


class MapKey(str):
    """A map key in a field path. It prints as `[key]`, where a field name prints as `.name`."""

    __slots__ = ()


FieldPath = tuple[str | int, ...]


class ErrorType(enum.StrEnum):
    """The type of a field error, as in Kubernetes' `field.ErrorType`. The values are the reasons in a Status."""

    REQUIRED = "FieldValueRequired"
    INVALID = "FieldValueInvalid"
    UNSUPPORTED = "FieldValueNotSupported"
    DUPLICATE = "FieldValueDuplicate"
    FORBIDDEN = "FieldValueForbidden"
    NOT_FOUND = "FieldValueNotFound"
    TOO_LONG = "FieldValueTooLong"
    TOO_MANY = "FieldValueTooMany"
    WRONG_TYPE = "FieldValueTypeInvalid"
    UNKNOWN_FIELD = "FieldUnknown"


class Problem(NamedTuple):
    """One thing that is wrong with a field of an object, like Kubernetes' `field.Error`."""

    path: FieldPath
    reason: ErrorType
    message: str

    @property
    def field(self) -> str:
        return field_name(self.path)

    def under(self, *parent: str | int) -> "Problem":
        return self._replace(path=(*parent, *self.path))

    def __str__(self) -> str:
        return f"{self.field}: {self.message}" if self.path else self.message


def field_name(path: FieldPath) -> str:
    parts = (f"[{part}]" if isinstance(part, int | MapKey) else f".{part}" for part in path)
    return "".join(parts).removeprefix(".")


def quoted(value: object) -> str:
    """A value for a message: as JSON, so that control characters stay visible, and never long."""
    text = json.dumps(value, default=str, ensure_ascii=False)
    return text if len(text) <= 100 else text[:97] + "..."


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A suffix for a message, or nothing if no name is close."""
    close = nearest(word, known)
    return "" if close is None else f"; did you mean {quoted(close)}?"


def required(path: FieldPath, detail: str = "") -> Problem:
    return Problem(path, ErrorType.REQUIRED, f"Required value: {detail}" if detail else "Required value")


def invalid(path: FieldPath, value: object, detail: str) -> Problem:
    return Problem(path, ErrorType.INVALID, f"Invalid value: {quoted(value)}: {detail}")


def unsupported(path: FieldPath, value: object, supported: Iterable[str]) -> Problem:
    choices = ", ".join(map(quoted, sorted(supported)))
    return Problem(path, ErrorType.UNSUPPORTED, f"Unsupported value: {quoted(value)}: supported values: {choices}")


def duplicate(path: FieldPath, value: object) -> Problem:
    return Problem(path, ErrorType.DUPLICATE, f"Duplicate value: {quoted(value)}")


def forbidden(path: FieldPath, detail: str) -> Problem:
    return Problem(path, ErrorType.FORBIDDEN, f"Forbidden: {detail}")


def not_found(path: FieldPath, value: object, detail: str) -> Problem:
    return Problem(path, ErrorType.NOT_FOUND, f"Not found: {quoted(value)}: {detail}")


def too_long(path: FieldPath, limit: int) -> Problem:
    return Problem(path, ErrorType.TOO_LONG, f"Too long: may not be more than {limit} bytes")


def too_many(path: FieldPath, count: int, limit: int) -> Problem:
    return Problem(path, ErrorType.TOO_MANY, f"Too many: {count}: must have at most {limit} items")


def wrong_type(path: FieldPath, wanted: str, value: object, hint: str = "") -> Problem:
    found = "a mapping" if isinstance(value, dict) else "a list" if isinstance(value, list) else quoted(value)
    return Problem(path, ErrorType.WRONG_TYPE, f"expected {wanted}, got {found}{hint}")


def unknown_field(path: FieldPath, hint: str = "") -> Problem:
    return Problem(path, ErrorType.UNKNOWN_FIELD, f"unknown field{hint}")
