"""Finds the fields of a custom kind that its schema lacks, as kubectl's strict validation does.

A struct is checked if it has `unread`, which names the schema's fields that it does not declare.
"""

from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from functools import cache
from typing import Any

from msgspec import inspect

from kubedevice.model.core import Container, PodSpec
from kubedevice.model.group_scheduling import GroupScheduling
from kubedevice.model.meta import Json, Object
from kubedevice.model.problems import FieldPath, MapKey, Problem, did_you_mean, quoted, unknown_field
from kubedevice.model.workloads import JobTemplate, WorkloadSpec

_UNREAD: dict[type, str] = {
    Container: """args command envFrom resizePolicy restartPolicyRules stdin stdinOnce terminationMessagePath
        terminationMessagePolicy tty volumeDevices volumeMounts workingDir""",
    GroupScheduling: "",
    JobTemplate: "",
    PodSpec: """automountServiceAccountToken dnsConfig dnsPolicy enableServiceLinks ephemeralContainers
        evictionResponders hostAliases hostname hostnameOverride readinessGates setHostnameAsFQDN
        shareProcessNamespace subdomain""",
    WorkloadSpec: """activeDeadlineSeconds backoffLimit backoffLimitPerIndex maxFailedIndexes podFailurePolicy
        podReplacementPolicy successPolicy ttlSecondsAfterFinished""",
}
"""For Kubernetes' own types, where a custom kind has them outside a pod template."""
_NOT_IN_A_JOB = """jobTemplate ordinals paused podManagementPolicy replicas serviceName strategy updateStrategy
    volumeClaimTemplates"""

Fields = Mapping[str, inspect.Type | None]


def unknown_custom_fields(kind: type[Object], raw: Json) -> list[Problem]:
    """`raw` is in the kind's newest shape. Values of the wrong type are left to decoding."""
    return list(_unknown(raw, _shape(kind), (), kind))


@cache
def _shape(kind: type) -> inspect.Type:
    return inspect.type_info(kind)


@cache
def _fields(struct: type) -> Fields | None:
    """All that its schema has, with the shapes of those that we read. None if we do not know them all."""
    lists = [_UNREAD.get(each, vars(each).get("unread")) for each in struct.__mro__]
    if all(each is None for each in lists) or getattr(struct, "unread", "") is None:
        return None
    shape, absent = _shape(struct), _NOT_IN_A_JOB.split() if struct is WorkloadSpec else ()
    assert isinstance(shape, inspect.StructType)
    unread = dict.fromkeys(" ".join(filter(None, lists)).split())
    return unread | {each.encode_name: each.type for each in shape.fields if each.encode_name not in absent}


def _unknown(value: Any, shape: inspect.Type | None, path: FieldPath, kind: type) -> Iterator[Problem]:
    match shape, value:
        case inspect.UnionType(types=types), _:
            yield from _unknown(value, types[0], path, kind)
        case inspect.CollectionType(item_type=inner), list():
            for index, item in enumerate(value):
                yield from _unknown(item, inner, (*path, index), kind)
        case inspect.DictType(value_type=inner), dict():
            for key, item in value.items():
                yield from _unknown(item, inner, (*path, MapKey(key)), kind)
        case inspect.StructType(cls=struct), dict() if (fields := _fields(struct)) is not None:
            for name, item in value.items():
                if name in fields:
                    yield from _unknown(item, fields[name], (*path, name), kind)
                else:
                    yield unknown_field((*path, str(name)), _hint(str(name), fields, path, kind))


def _hint(name: str, fields: Fields, path: FieldPath, kind: type) -> str:
    """A wrong indentation is as common as a typing mistake. The place nearest to where it stands is meant."""
    here = tuple(step for step in path if not isinstance(step, int | MapKey))

    def distance(place: tuple[str, ...]) -> tuple[int, int]:
        shared = max(size for size in range(len(place) + 1) if place[:size] == here[:size])
        return len(place) + len(here) - 2 * shared, -shared

    places = [place for place, each in _places(_shape(kind), ()) if each == name and place]
    if places:
        return f"; it belongs under {quoted('.'.join(min(places, key=distance)))}"
    alike = get_close_matches(name[:100], fields, 1, 0.75)
    return did_you_mean(name, fields) or "".join(f"; did you mean {quoted(each)}?" for each in alike)


def _places(shape: inspect.Type | None, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], str]]:
    """Each field of the checked structs, after the path to its struct."""
    match shape:
        case (
            inspect.UnionType(types=(inner, *_))
            | inspect.CollectionType(item_type=inner)
            | inspect.DictType(value_type=inner)
        ):
            yield from _places(inner, path)
        case inspect.StructType(cls=struct):
            for name, each in (_fields(struct) or {}).items():
                yield path, name
                yield from _places(each, (*path, name))
