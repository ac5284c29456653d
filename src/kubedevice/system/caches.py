"""Remembers results for values that cannot be hashed."""

from collections.abc import Callable, Sequence
from typing import TypeVar

R = TypeVar("R")

_MOST_ENTRIES = 4096


def by_identity(function: Callable[..., R]) -> Callable[..., R]:
    """Caches a function of immutable arguments by their ids. It keeps them, so that no id is used again."""
    known: dict[tuple[int, ...], tuple[R, tuple[object, ...]]] = {}

    def remembering(*arguments: object) -> R:
        key = tuple(map(id, arguments))
        if key not in known:
            if len(known) == _MOST_ENTRIES:
                known.clear()
            known[key] = function(*arguments), arguments
        return known[key][0]

    return remembering


def distinct_by_identity(values: Sequence[R]) -> list[R]:
    """Each value once, though like objects share it."""
    return list(dict(zip(map(id, values), values, strict=True)).values())
