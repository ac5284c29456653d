"""The fields of a workload that set how many pods it has."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import replace

from kubedevice.model.problems import FieldPath

T = TypeVar("T")
Fields = Mapping[FieldPath, int]


class Count(NamedTuple):
    """One number, such as `replicas`, that gives fewer pods when it is lowered."""

    value: int
    lowered: Callable[[int], Fields]
    """The fields to set for a lower number, with the minimums that must follow it down."""


def capped(most: int, fields: Mapping[FieldPath, int | None]) -> dict[FieldPath, int]:
    """Those of the fields that are above `most`, each with that as its new value."""
    return {path: most for path, value in fields.items() if value is not None and value > most}


def count_at(path: FieldPath, value: int) -> Count:
    """For a field that no other follows."""
    return Count(value, lambda number: {path: number})


def with_fields(obj: T, fields: Fields) -> T:
    """The paths are as a manifest has them, and lead through parts that exist."""
    for path, value in fields.items():
        obj = _with_field(obj, path, value)
    return obj


def _with_field(part: Any, path: FieldPath, value: int) -> Any:
    if not path:
        return value
    step, rest = path[0], path[1:]
    if isinstance(step, int):
        return (*part[:step], _with_field(part[step], rest, value), *part[step + 1 :])
    if isinstance(part, dict):
        return part | {step: _with_field(part[step], rest, value)}
    name = part.__struct_fields__[part.__struct_encode_fields__.index(step)]
    return replace(part, **{name: _with_field(getattr(part, name), rest, value)})
