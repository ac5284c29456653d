"""The annotations by which a pod template asks Kueue for topology, and what Kueue's webhook refuses in them."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import msgspec

from kubedevice.model import names
from kubedevice.model.core import whole_number
from kubedevice.scheduling.gang import ANYWHERE, TopologyConstraint

PREFIX = "kueue.x-k8s.io/"
_REQUIRED, _PREFERRED = PREFIX + "podset-required-topology", PREFIX + "podset-preferred-topology"
_UNCONSTRAINED, _GROUP = PREFIX + "podset-unconstrained-topology", PREFIX + "podset-group-name"
_SLICE_LEVEL, _SLICE_SIZE = PREFIX + "podset-slice-required-topology", PREFIX + "podset-slice-size"
_LAYERS = _SLICE_LEVEL + "-constraints"
_BOOLEANS = dict.fromkeys(["1", "t", "T", "TRUE", "true", "True"], True) | dict.fromkeys(
    ["0", "f", "F", "FALSE", "false", "False"], False
)


class InvalidRequest(ValueError):
    """Annotations that Kueue's webhook refuses."""


class TopologyRequest(NamedTuple):
    """What one pod set asks of a topology."""

    constraint: TopologyConstraint = ANYWHERE
    unconstrained: bool | None = None
    group: str = ""
    """The name that it shares with the other pod set that must be in its domain."""

    @property
    def is_explicit(self) -> bool:
        return self.constraint != ANYWHERE or self.unconstrained is not None

    @property
    def levels(self) -> list[str]:
        """All that it names."""
        own = self.constraint
        return [each for each in (own.required, own.preferred, *(level for level, _ in own.slices)) if each]


class _Layer(msgspec.Struct):
    topology: str = ""
    size: int = 0


def topology_request(annotations: Mapping[str, str], count: int | None = None) -> TopologyRequest:
    """Reads the annotations of a template that makes `count` pods. Raises InvalidRequest."""
    given = [key for key in (_REQUIRED, _PREFERRED, _UNCONSTRAINED) if key in annotations]
    if len(given) > 1:
        raise InvalidRequest(f"{given[0]} and {given[1]} exclude each other")
    if _UNCONSTRAINED in annotations and annotations[_UNCONSTRAINED] not in _BOOLEANS:
        raise InvalidRequest(f"{_UNCONSTRAINED} must be true or false")
    for key in _REQUIRED, _PREFERRED:
        if key in annotations and (problem := names.label_key(annotations[key])):
            raise InvalidRequest(f"{key} {problem}")
    constraint = TopologyConstraint(
        annotations.get(_REQUIRED, ""), annotations.get(_PREFERRED, ""), _slices(annotations)
    )
    if constraint.slices and count is not None and constraint.slices[0][1] > count:
        raise InvalidRequest(f"a slice of {constraint.slices[0][1]} pods is larger than its pod set of {count}")
    if _GROUP in annotations:
        if constraint.slices or not (constraint.required or constraint.preferred):
            raise InvalidRequest(f"{_GROUP} needs a required or preferred level, and no slices")
        if annotations[_GROUP].isdecimal():
            raise InvalidRequest(f"{_GROUP} must not be a number")
    return TopologyRequest(constraint, _BOOLEANS.get(annotations.get(_UNCONSTRAINED, "")), annotations.get(_GROUP, ""))


def _slices(annotations: Mapping[str, str]) -> tuple[tuple[str, int], ...]:
    given = [key for key in (_SLICE_LEVEL, _SLICE_SIZE) if key in annotations]
    if _LAYERS in annotations:
        if given:
            raise InvalidRequest(f"{_LAYERS} and {given[0]} exclude each other")
        try:
            layers = msgspec.json.decode(annotations[_LAYERS], type=list[_Layer])
        except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
            raise InvalidRequest(f"{_LAYERS} must be a JSON list of levels and sizes: {error}") from None
        if not 1 <= len(layers) <= 3:
            raise InvalidRequest(f"{_LAYERS} must have from 1 to 3 entries")
    elif len(given) == 1:
        raise InvalidRequest(f"{_SLICE_LEVEL} and {_SLICE_SIZE} need each other")
    else:
        layers = [_Layer(annotations[_SLICE_LEVEL], whole_number(annotations[_SLICE_SIZE]) or 0)] if given else []
    for layer in layers:
        if problem := names.label_key(layer.topology):
            raise InvalidRequest(f"the level of a slice {problem}")
        if layer.size < 1:
            raise InvalidRequest("the size of a slice must be a whole number, at least 1")
    if len({each.topology for each in layers}) < len(layers):
        raise InvalidRequest(f"{_LAYERS} names a level twice")
    if any(outer.size % inner.size for outer, inner in pairwise(layers)):
        raise InvalidRequest(f"each size in {_LAYERS} must divide the one before it")
    return tuple((each.topology, each.size) for each in layers)


def check_groups(pod_sets: Sequence[tuple[TopologyRequest, int]]) -> None:
    """Takes each pod set's request and number of pods. Raises InvalidRequest."""
    for name in dict.fromkeys(request.group for request, _ in pod_sets if request.group):
        members = [each for each in pod_sets if each[0].group == name]
        if len(members) != 2 or all(count != 1 for _, count in members):
            raise InvalidRequest(f'the group "{name}" must have two pod sets, one of which has a single pod')
        if members[0][0].constraint != members[1][0].constraint:
            raise InvalidRequest(f'the pod sets of the group "{name}" must ask for the same level')
