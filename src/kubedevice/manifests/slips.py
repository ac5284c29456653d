"""Finds the mistyped fields of a custom kind, of whose schema we know only a part."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from kubedevice.model.core import PodSpec
from kubedevice.model.meta import PartialStruct
from kubedevice.model.problems import FieldPath, MapKey, Problem, quoted, unknown_field

_SHORTEST = 6
"""Shorter names are often one letter from another real one."""


def slips(name: str) -> list[str]:
    """The name, and the name without each of its letters. Two names that are one slip apart share one of these."""
    name = name[:253].lower()
    return [name, *(name[:index] + name[index + 1 :] for index in range(len(name)))]


def mistyped_fields(typed: Any, raw: Any, path: FieldPath) -> Iterator[Problem]:
    """The unknown fields that are one slip from a field that we read and that is missing, such as `replica`."""
    if isinstance(typed, Struct) and isinstance(raw, dict) and not isinstance(typed, PodSpec):
        fields = dict(zip(typed.__struct_encode_fields__, typed.__struct_fields__, strict=True))
        missing = [each for each in fields if each not in raw and len(each) >= _SHORTEST]
        for name, value in raw.items():
            if name in fields:
                yield from mistyped_fields(getattr(typed, fields[name]), value, (*path, name))
            elif isinstance(typed, PartialStruct):
                near = set(slips(str(name)))
                if meant := next((each for each in missing if not near.isdisjoint(slips(each))), None):
                    yield unknown_field((*path, name), f"; did you mean {quoted(meant)}?")
    elif isinstance(typed, tuple) and isinstance(raw, list):
        for index, (each, value) in enumerate(zip(typed, raw, strict=False)):
            yield from mistyped_fields(each, value, (*path, index))
    elif isinstance(typed, dict) and isinstance(raw, dict):
        for key in (each for each in typed if each in raw):
            yield from mistyped_fields(typed[key], raw[key], (*path, MapKey(key)))
