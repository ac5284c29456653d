"""Finds the feature gates that a typed object needs, by the fields that the table in `releases` gives each gate."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache
from itertools import chain
from operator import attrgetter
from typing import Any

from kubedevice.model.core import Pod, PodSpec
from kubedevice.model.custom_kinds import CustomObject
from kubedevice.model.gating import never_dropped
from kubedevice.model.kinds import kind_of
from kubedevice.model.meta import LegacyObject, Object
from kubedevice.model.problems import FieldPath, MapKey
from kubedevice.model.release_fields import python_name
from kubedevice.model.releases import (
    COMPARING_TOLERATIONS,
    CONTROL_PLANE_CONTROLLER,
    EXTENDED_RESOURCE,
    GATES,
    Gate,
    Release,
)
from kubedevice.model.slices import SliceDevice
from kubedevice.model.workloads import Workload
from kubedevice.system.caches import distinct_by_identity

Uses = Iterator[tuple[Gate, FieldPath]]
_Tree = dict[Any, Any]
"""Paths merged so that one walk follows them all. A step leads to a tree, and a gate to the text that it looks for."""

_REQUESTS = ("devices.requests.*.exactly", "devices.requests.*.firstAvailable.*")
_WITH_SELECTORS = {
    "DeviceClass": ["spec"],
    "ResourceClaim": [f"spec.{each}" for each in _REQUESTS],
    "ResourceClaimTemplate": [f"spec.spec.{each}" for each in _REQUESTS],
}
_NOT_CODE = re.compile(
    r"""\b[bB]?[rR](\"{3}|'{3}|["']).*?\1|(\"{3}|'{3}|["'])(?:\\.|[^\\])*?\2|//[^\n]*|\s+""", re.DOTALL
)
"""CEL's raw strings, other strings, comments and spaces."""


def missing_gates(objects: Sequence[Object], off: Sequence[Gate], once: bool) -> Iterator[tuple[int, Gate, FieldPath]]:
    """Each gate among `off` that an object's spec needs, with the object's index and its first field that does.

    With `once`, a gate is reported only for the first such object.
    """
    modern = tuple(gate for gate in off if gate is not CONTROL_PLANE_CONTROLLER)  # which has findings of its own
    if not modern:
        return
    # Few gates are used at all, so only those are looked for object by object.
    by_kind = _by_kind(objects)
    used = {kind: set(_used(each, _tree(gated_name(kind), modern, "spec"))) for kind, each in by_kind.items()}
    suspects = {kind for kind, each in by_kind.items() if used[kind] or _may_need_more(kind, each, modern)}
    told: set[Gate] = set()
    for index, obj in enumerate(objects) if suspects else ():
        if type(obj) not in suspects:
            continue
        sought = used[type(obj)] - told
        for gate, path in _uses(obj, tuple(each for each in modern if each in sought) if sought else ()):
            if gate in modern and gate not in told:
                told.add(gate)
                yield index, gate, path
        if not once:
            told.clear()


def _may_need_more(kind: type[Object], objects: list[Any], gates: tuple[Gate, ...]) -> bool:
    """Whether one of the objects needs one of the gates for its kind, or may for a resource's name."""
    if any(gate in gates for gate in _of_kind(gated_name(kind))):
        return True
    if kind is not Pod or EXTENDED_RESOURCE not in gates:
        return issubclass(kind, Workload) and EXTENDED_RESOURCE in gates
    specs = {(id(x.spec.containers), id(x.spec.init_containers)): x.spec for x in objects}
    return any(any(_class_limits((), each)) for each in specs.values())


def gates_shown(objects: Iterable[Object], release: Release) -> frozenset[Gate]:
    """The gates, of those that are off by default, that an API server had on when it stored the objects."""
    among = release.gates_off_by_default()
    found: set[Gate] = set()
    for kind, of_kind in _by_kind(objects).items():
        found.update(
            _of_kind(gated_name(kind)), _used(of_kind, _tree(gated_name(kind), among, but=never_dropped(release)))
        )
        if kind is Pod and COMPARING_TOLERATIONS in among and _compare_in_tolerations(of_kind):
            found.add(COMPARING_TOLERATIONS)
    return frozenset(found.intersection(among))


def gated_name(kind: type[Object]) -> str:
    """How the table of gates names a kind. Several projects have a PodGroup, so a custom kind goes by its resource."""
    return kind_of(kind).resource if issubclass(kind, CustomObject) else kind.__name__


def _compare_in_tolerations(pods: list[Any]) -> bool:
    lists = distinct_by_identity([each.spec.tolerations for each in pods])
    return any(each.operator in ("Gt", "Lt") for each in chain.from_iterable(lists))


def _by_kind(objects: Iterable[Object]) -> dict[type[Object], list[Object]]:
    found = defaultdict(list)
    for obj in objects:
        found[type(obj)].append(obj)
    return {kind: each for kind, each in found.items() if not issubclass(kind, LegacyObject)}


def _uses(obj: Object, sought: tuple[Gate, ...]) -> Uses:
    kind = gated_name(type(obj))
    for gate in _of_kind(kind):
        yield gate, ("kind",)
    if sought:
        yield from _walk(obj, _tree(kind, sought, "spec"), ())
    if isinstance(obj, Pod):
        yield from _class_limits(("spec",), obj.spec)
    elif isinstance(obj, Workload):
        yield from _class_limits((*obj.pod_source[0], "template", "spec"), obj.pod_source[1].template.spec)


@cache
def _of_kind(kind: str) -> list[Gate]:
    return [gate for gate in GATES if kind in gate.kinds]


def gates_of_devices(devices: Iterable[SliceDevice], among: tuple[Gate, ...]) -> frozenset[Gate]:
    """Which of some gates the devices need."""
    return frozenset(_used([devices], _tree("ResourceSlice", among)["spec"]["devices"]))


@cache
def _tree(kind: str, gates: tuple[Gate, ...], within: str = "", but: tuple[str, ...] = ()) -> _Tree:
    """The gated fields of a kind, or only those `within` its spec, `but` for some names."""
    root: _Tree = {}
    for gate in gates:
        selectors = [f"{each}.selectors.*.cel.expression" for each in _WITH_SELECTORS.get(kind, ()) if gate.cel]
        paths = (*gate.fields.get(kind, ()), *selectors)
        for path in (each for each in paths if each.startswith(within) and not each.endswith(but)):
            tree = root
            for step in path.split("."):
                tree = tree.setdefault(step, {})
            tree[gate] = gate.cel if path in selectors else ""
    return root


@lru_cache(maxsize=4096)
def _code_of(expression: str) -> str:
    return _NOT_CODE.sub("", expression)


def _used(values: list[Any], tree: _Tree) -> Iterator[Gate]:
    """The gates that any of the values needs. It takes each step for all of them at once, and keeps no paths."""
    for step, below in tree.items() if values else ():
        if isinstance(step, Gate):
            if not below or any(below in _code_of(each) for each in set(values)):
                yield step
        elif step == "*":
            members = map(dict.values, values) if isinstance(values[0], dict) else distinct_by_identity(values)
            yield from _used(list(chain.from_iterable(members)), below)
        elif hasattr(values[0], name := python_name(step)):
            yield from _used(list(filter(None, map(attrgetter(name), values))), below)


def _walk(value: Any, tree: _Tree, here: FieldPath) -> Uses:
    for step, below in tree.items():
        if isinstance(step, Gate):
            if not below or below in _code_of(value):
                yield step, here[:-1] if isinstance(here[-2], MapKey) else here  # a map's entry is named as a whole
        elif step == "*":
            for key, member in value.items() if isinstance(value, dict) else enumerate(value):
                yield from _walk(member, below, (*here, MapKey(key) if isinstance(key, str) else key))
        elif member := getattr(value, python_name(step), None):
            yield from _walk(member, below, (*here, step))


def _class_limits(path: FieldPath, spec: PodSpec) -> Uses:
    for field, containers in (("initContainers", spec.init_containers), ("containers", spec.containers)):
        for index, container in enumerate(containers):
            for name in container.resources.limits:
                if name.startswith("deviceclass.resource.kubernetes.io/"):
                    yield EXTENDED_RESOURCE, (*path, field, index, "resources", "limits", MapKey(name))
