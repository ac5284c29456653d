"""Spots mistakes in a pod's fields. Pods are modelled only in part, so decoding lets unknown fields pass."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from kubedevice.model.problems import FieldPath, Problem, did_you_mean, unknown_field

# Only the fields that we read matter: a typing mistake in one would silently change the result.
_POD_FIELDS = ("affinity", "containers", "initContainers", "nodeName", "nodeSelector", "resourceClaims", "tolerations")
_CONTAINER_FIELDS = ("resources",)
_SOUND = {"ephemeralContainers", "hostname", "resources", "resizePolicy"}
_MISPLACED_IN_CONTAINER = ("claims", "limits", "requests")


def misspelt_fields(raw: Any, path: FieldPath) -> Iterator[Problem]:
    """Unknown fields of the pod spec at `path` that look like one we read. `raw` must have decoded."""
    for step in path:
        raw = raw.get(step) or {}
    for name in raw:
        if hint := _hint(name, _POD_FIELDS):
            yield unknown_field((*path, name), hint)
    for field in ("initContainers", "containers"):
        for index, container in enumerate(raw.get(field) or ()):
            for name in container or ():
                if hint := _hint(name, _CONTAINER_FIELDS):
                    yield unknown_field((*path, field, index, name), hint)


@lru_cache(maxsize=1024)
def _hint(name: str, known: tuple[str, ...]) -> str:
    if known is _CONTAINER_FIELDS and name in _MISPLACED_IN_CONTAINER:
        return '; it belongs under "resources"'
    return "" if name in known or name in _SOUND else did_you_mean(name, known)
