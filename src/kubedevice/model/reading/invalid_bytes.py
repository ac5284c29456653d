"""Finds the values that a file's invalid bytes have changed."""

from collections.abc import Iterator
from typing import Any

from kubedevice.model.problems import FieldPath, Problem, invalid

_REPLACEMENT = "\ufffd"
_CAUSE = "holds bytes that are not valid in the file's encoding; save the file as UTF-8"


def damaged_values(value: Any, path: FieldPath = ()) -> Iterator[Problem]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from damaged_values(key, (*path, key))
            yield from damaged_values(item, (*path, key))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from damaged_values(item, (*path, index))
    elif isinstance(value, str) and _REPLACEMENT in value:
        yield invalid(path, value, _CAUSE)
