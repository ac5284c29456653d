"""The patch formats, by media type. Each gives a new object and leaves its arguments alone."""

from collections.abc import Callable
from typing import Any

from kubedevice.model.meta import Json


def merge_patch(target: Any, patch: Json) -> Json:
    """RFC 7386: objects merge, null removes, and anything else replaces."""
    merged = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = merge_patch(merged.get(key), value) if isinstance(value, dict) else value
    return merged


PATCHES: dict[str, Callable[[Json, Json], Json]] = {"application/merge-patch+json": merge_patch}
