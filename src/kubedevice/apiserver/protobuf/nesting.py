"""The bound on a client's JSON that lets the rest of the code recurse."""

from typing import Any

MAX_DEPTH = 100


def is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        nested = (each for each in level if isinstance(each, dict | list))
        if not (level := [item for each in nested for item in (each.values() if isinstance(each, dict) else each)]):
            return False
    return True
