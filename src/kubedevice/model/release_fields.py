"""The fields that only some releases have, where no feature gate tells which. Those of gates are in `releases`."""

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from kubedevice.model.meta import Object
from kubedevice.model.problems import FieldPath, Problem, unknown_field
from kubedevice.model.releases import Release


class ReleaseField(NamedTuple):
    """A field that came or went without a gate of its own."""

    kind: str
    path: str
    """Dotted and in the shape of v1, where `*` is every member of a list."""
    is_in: Callable[[Release], bool]
    hint: str


_SELECTOR = "spec.deviceSelector"
_BY_NAME = "since Kubernetes 1.35; a rule selects only by `driver`, `pool` and `device`"
RELEASE_FIELDS = (
    ReleaseField("DeviceTaintRule", f"{_SELECTOR}.selectors", lambda x: x.has_rule_selectors, _BY_NAME),
    ReleaseField("DeviceTaintRule", f"{_SELECTOR}.deviceClassName", lambda x: x.has_rule_selectors, _BY_NAME),
    ReleaseField(
        "DeviceTaintRule",
        f"{_SELECTOR}.all",
        lambda x: x.has_rule_for_all,
        "before Kubernetes 1.38; an empty selector matches every device",
    ),
    ReleaseField(
        "ResourceSlice",
        "spec.devices.*.nodeAllocatableResourceMappings",
        lambda x: not x.has_node_overhead,
        "since Kubernetes 1.37, which has `nodeAllocatableResources` in its place",
    ),
    ReleaseField(
        "ResourceSlice",
        "spec.devices.*.nodeAllocatableResources",
        lambda x: x.has_node_overhead,
        "before Kubernetes 1.37",
    ),
)


def absent_fields(obj: Object, release: Release) -> Iterator[Problem]:
    """Each use of one of these fields that the release does not have."""
    for each in RELEASE_FIELDS:
        if each.kind == type(obj).__name__ and not each.is_in(release):
            steps = [(step, re.sub("([A-Z])", r"_\1", step).lower()) for step in each.path.split(".")]
            yield from (unknown_field(path, f" {each.hint}") for path in _uses(obj, steps, ()))


def _uses(value: Any, steps: list[tuple[str, str]], here: FieldPath) -> Iterator[FieldPath]:
    if not steps:
        yield here
    elif steps[0][0] == "*":
        for index, member in enumerate(value):
            yield from _uses(member, steps[1:], (*here, index))
    elif member := getattr(value, steps[0][1], None):
        yield from _uses(member, steps[1:], (*here, steps[0][0]))
