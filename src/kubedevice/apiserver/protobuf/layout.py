"""The layout of each kind: its fields, their protobuf numbers, and how their lists merge.

The files in layouts/ have one entry per type, `Name: field, field`, continued on indented lines. `Name!` is owned and
replaced whole. A field is `number name type`; the type may be left out for a string, and the name `...` spreads the
type's fields into the parent. The number 0 is for a field whose number is not known, and which only JSON can carry.
Such fields come last.

    int?      a zero is kept; otherwise it means unset, as Go sends it anyway
    T?        a struct or list that Go has even in an empty object, so that nobody owns its presence
    []T       a list that is replaced whole
    [=]T      a list that merges as a set
    [a+b=x]T  a list that merges by the fields a and b, the second being x if absent; strategic patches use only a
    [~a]T     as above, but strategic patches replace it; [!a]T is merged by those alone
    {}T       a map; {!}T is owned whole
"""

import re
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Literal

SPREAD = "..."
_FLAT = ("resource-v1", "resource-v1beta1")
_FILES = {
    "v1": ("pods", "core"),
    "apps/v1": ("pods", "apps"),
    "batch/v1": ("pods", "core", "batch"),
    "autoscaling/v1": ("small",),
    "coordination.k8s.io/v1": ("small",),
    "node.k8s.io/v1": ("small",),
    "scheduling.k8s.io/v1": ("small",),
    "storage.k8s.io/v1": ("small",),
    "policy/v1": ("small",),
    "policy/v1beta1": ("small",),
    "resource.k8s.io/v1": ("resource-v1",),
    "resource.k8s.io/v1beta2": ("resource-v1",),
    "resource.k8s.io/v1beta1": _FLAT,
    "resource.k8s.io/v1alpha3": (*_FLAT, "resource-v1alpha3", "scheduling"),
    "resource.k8s.io/v1alpha2": ("resource-v1alpha2", "scheduling"),
}
"""A later file's types replace those of an earlier one."""
_FIELD = re.compile(r"(\d+) (\S+)(?: (?:\[([~!]?)(.*)\]|\{(!?)\})?(\w+)(\??))?")


@dataclass(frozen=True, slots=True)
class Field:
    """One field of a type: its protobuf number, its name in JSON, and how it merges."""

    number: int
    name: str
    type: str
    """Lower case for a scalar, else the name of a `Layout`."""
    form: Literal["single", "list", "set", "map"] = "single"
    keeps_zero: bool = False
    keys: dict[str, str | None] = field(default_factory=dict)
    """What identifies a list's item, each with its default."""
    strategic: bool = False
    """Whether strategic patches merge this list."""
    atomic: bool = False


@dataclass(frozen=True, slots=True)
class Layout:
    """The fields of one type. An atomic one is owned and replaced whole."""

    fields: tuple[Field, ...]
    atomic: bool


Layouts = dict[str, Layout]


def layouts_of(api_version: str) -> Layouts:
    """The types of a group version by name. One that we do not know still has those that all groups share."""
    return _combined(_FILES.get(api_version, ()))


def kind_layout(api_version: str, kind: str) -> Layout | None:
    layout = layouts_of(api_version).get(kind)
    return layout if layout and (layout.fields[0].name == "metadata" or kind == "DeleteOptions") else None


def json_fields(layouts: Layouts, layout: Layout) -> list[Field]:
    """The fields as JSON has them, with spread types opened."""
    groups = (json_fields(layouts, layouts[each.type]) if each.name == SPREAD else [each] for each in layout.fields)
    return [each for group in groups for each in group]


@cache
def _combined(files: tuple[str, ...]) -> Layouts:
    return {name: layout for file in ("meta", *files) for name, layout in _read(file).items()}


@cache
def _read(file: str) -> Layouts:
    text = (Path(__file__).parent / "layouts" / f"{file}.txt").read_text().replace("\n  ", " ")
    return {
        name: Layout(tuple(map(_parse_field, fields.split(", "))), bool(atomic))
        for name, atomic, fields in re.findall(r"^(\w+)(!?): (.*)$", text, re.MULTILINE)
    }


def _parse_field(text: str) -> Field:
    match = _FIELD.fullmatch(text)
    assert match, text
    number, name, mode, keys, atomic, type_name, zero = match.groups()
    common = int(number), name, type_name or "string"
    if atomic is not None:
        return Field(*common, "map", atomic=bool(atomic))
    if keys is None:
        return Field(*common, keeps_zero=bool(zero))
    if keys == "=":
        return Field(*common, "set", strategic=not mode)
    defaults = {key: default or None for key, default in re.findall(r"(\w+)=?(\w*)", keys)}
    return Field(*common, "list", bool(zero), defaults, bool(keys) and mode != "~", atomic=not keys or mode == "!")
