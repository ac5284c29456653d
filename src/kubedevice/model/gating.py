"""What the API server does with the fields of a feature gate that is off, or is not in the release.

The embedded API server and the planner both go by it. Objects are JSON, in the shape of the newest version.
"""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

from kubedevice.model.configuration import Configuration
from kubedevice.model.meta import Json
from kubedevice.model.problems import FieldPath
from kubedevice.model.release_fields import absent_paths, unknown_paths
from kubedevice.model.releases import BINDING_CONDITIONS, DEVICE_STATUS, GATES, Gate, Release


def remove_unknown(
    kind: str, configuration: Configuration, sent: Json, old: Json | None = None
) -> tuple[Json, list[FieldPath]]:
    """The object without the fields that the release has never heard of, and where they were.

    Those that `old` has stay: it was stored under another release, and could not be changed at all otherwise.
    """
    return _without_new(sent, old, unknown_paths(kind, configuration))


def remove_absent(
    kind: str, configuration: Configuration, sent: Json, old: Json | None = None
) -> tuple[Json, list[FieldPath]]:
    """The same for the fields that came or went without a gate of their own."""
    return _without_new(sent, old, absent_paths(kind, configuration))


def _without_new(sent: Json, old: Json | None, paths: Iterable[str]) -> tuple[Json, list[FieldPath]]:
    new = [path for path in paths if any(_uses(sent, [path])) and not any(_uses(old, [path]))]
    return _without(sent, new), list(_uses(sent, new))


def drop_disabled(kind: str, configuration: Configuration, new: Json, old: Json | None) -> Json:
    """The fields of a gate that is off go silently, unless the stored object already uses one of them."""
    for paths in _disabled_fields(kind, configuration):
        if any(_uses(new, paths)) and not any(_uses(old, paths)):
            new = _without(new, (each for each in paths if not each.endswith(never_dropped(configuration.release))))
    return new


def never_dropped(release: Release) -> tuple[str, ...]:
    """The names of the gated fields that a release stores, and heeds, though their gate is off."""
    return ("distinctAttribute",) if release.keeps_distinct_attribute else ()


@cache
def _disabled_fields(kind: str, configuration: Configuration) -> list[tuple[str, ...]]:
    """The paths of each gate that the release has, but that is off."""
    off = (gate for gate in GATES if configuration.release.has(gate) and not _is_on(configuration, gate))
    return [paths for gate in off if (paths := gate.fields.get(kind))]


def _is_on(configuration: Configuration, gate: Gate) -> bool:
    also = DEVICE_STATUS if gate is BINDING_CONDITIONS else gate
    return configuration.is_on(gate.name) and configuration.is_on(also.name)


def _uses(obj: Json | None, paths: Iterable[str]) -> Iterator[FieldPath]:
    return (found for path in paths for found in _find(obj, path.split("."), ()))


def _find(value: Any, steps: list[str], here: FieldPath) -> Iterator[FieldPath]:
    if not steps:
        yield here
    elif steps[0] == "*" and isinstance(value, dict | list):
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _find(member, steps[1:], (*here, key))
    elif isinstance(value, dict) and steps[0] in value:
        yield from _find(value[steps[0]], steps[1:], (*here, steps[0]))


def _without(obj: Json, paths: Iterable[str]) -> Json:
    for path in paths:
        obj = _strip(obj, *path.split("."))
    return obj


def _strip(value: Any, step: str, *rest: str) -> Any:
    if isinstance(value, list):
        return [_strip(each, *rest) for each in value] if step == "*" else value
    if not isinstance(value, dict):
        return value
    if not rest:
        return {key: each for key, each in value.items() if key != step}
    return {key: _strip(each, *rest) if step in ("*", key) else each for key, each in value.items()}
