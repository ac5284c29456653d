"""The fields that only some releases have. Those of gates are listed in `releases`, and the others here."""

import re
from collections.abc import Callable, Iterator
from functools import cache
from itertools import compress, count
from operator import attrgetter
from typing import Any, NamedTuple

from kubedevice.model.configuration import Configuration
from kubedevice.model.meta import Object
from kubedevice.model.problems import FieldPath, Problem, unknown_field
from kubedevice.model.releases import GATES, Release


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
    ReleaseField(
        "Pod",
        "status.nodeAllocatableResourceClaimStatuses",
        lambda x: not x.has_extra_node_resources,
        "since Kubernetes 1.38, which has `extraNodeAllocatableResources` in its place",
    ),
    ReleaseField(
        "Pod", "status.extraNodeAllocatableResources", lambda x: x.has_extra_node_resources, "before Kubernetes 1.38"
    ),
    ReleaseField(
        "Pod",
        "spec.workloadRef",
        lambda x: not x.has_scheduling_group,
        "since Kubernetes 1.36, which has `schedulingGroup` in its place",
    ),
    ReleaseField("Pod", "spec.schedulingGroup", lambda x: not x.has_workload_ref, "before Kubernetes 1.36"),
    ReleaseField("Job", "spec.scheduling", lambda x: not x.makes_gangs_of_indexed_jobs, "before Kubernetes 1.37"),
)


@cache
def unknown_paths(kind: str, configuration: Configuration) -> tuple[str, ...]:
    """The fields of the gates that the release has never heard of."""
    release = configuration.release
    older_than_their_gates = ("exactly.adminAccess", *["deallocationRequested"] * release.has_v1alpha2)
    return tuple(
        path
        for gate in GATES
        if not configuration.enables(gate) and not release.has(gate)
        for path in gate.fields.get(kind, ())
        if not path.endswith(older_than_their_gates)
    )


def absent_paths(kind: str, configuration: Configuration) -> list[str]:
    """Those of `RELEASE_FIELDS` that the release does not have."""
    return [each.path for each in _absent(kind, configuration.release)] if configuration.is_named else []


def absent_fields(obj: Object, release: Release) -> Iterator[Problem]:
    """Each use of one of these fields that the release does not have."""
    for each in _absent(type(obj).__name__, release):
        yield from (unknown_field(path, f" {each.hint}") for path in _uses(obj, each.path.split("."), ()))


@cache
def python_name(field: str) -> str:
    """How the model spells a field of the API."""
    return re.sub("([A-Z]+)", r"_\1", field).lower()


@cache
def _absent(kind: str, release: Release) -> list[ReleaseField]:
    return [each for each in RELEASE_FIELDS if each.kind == kind and not each.is_in(release)]


def _uses(value: Any, steps: list[str], here: FieldPath) -> Iterator[FieldPath]:
    if not steps:
        yield here
    elif steps[0] == "*":
        field = python_name(steps[1])  # no path ends in `*`
        for index in compress(count(), map(attrgetter(field), value)):
            yield from _uses(value[index], steps[1:], (*here, index))
    elif member := getattr(value, python_name(steps[0]), None):
        yield from _uses(member, steps[1:], (*here, steps[0]))
