"""How each part of an object merges, and what its children are called in a field set."""

from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import msgspec

from kubedevice.apiserver.protobuf.layout import Field, Layouts, json_fields, kind_layout, layouts_of
from kubedevice.model.meta import Json


@dataclass(frozen=True, slots=True)
class Schema:
    """How one value merges. The default is for a value of unknown type: its mappings merge, its lists are replaced."""

    fields: dict[str, "Schema"] = field(default_factory=dict)
    item: "Schema | None" = None
    """Of a map or a list."""
    atomic: bool = False
    merges_items: bool = False
    keys: dict[str, str | None] = field(default_factory=dict)
    """Empty for a set."""
    strategic: bool = False
    always_there: bool = False
    is_quantity: bool = False

    def child(self, name: str) -> "Schema":
        return self.fields.get(name) or self.item or UNKNOWN

    def is_granular(self, value: Any) -> bool:
        """Whether the parts of `value` have owners of their own."""
        return not self.atomic if isinstance(value, dict) else self.merges_items and isinstance(value, list | tuple)

    def element(self, item: Any) -> str:
        """A list item's name in a field set."""
        if not self.keys or not isinstance(item, dict):
            return "v:" + _text(item)
        named = ((key, item.get(key, default)) for key, default in self.keys.items())
        return "k:" + _text({key: value for key, value in named if value is not None})

    def parts(self, value: Any) -> Json:
        """The children of a granular value, by their names in a field set."""
        if isinstance(value, dict):
            return {"f:" + name: child for name, child in value.items()}
        return {self.element(item): item for item in value}

    def part(self, element: str) -> "Schema":
        return self.child(element[2:]) if element[0] == "f" else self.item or UNKNOWN


UNKNOWN = Schema()
_ATOM = Schema(atomic=True)


def _text(value: Any) -> str:
    return msgspec.json.encode(value, order="sorted").decode()


def schema_of(obj: Json) -> Schema:
    return _kind_schema(str(obj.get("apiVersion")), str(obj.get("kind")))


@lru_cache(128)
def _kind_schema(api_version: str, kind: str) -> Schema:
    layouts = layouts_of(api_version)
    known = _type_schema(layouts, kind).fields if kind_layout(api_version, kind) else {}
    fields = known or {"metadata": _type_schema(layouts, "Metadata")}
    frame = {name: replace(fields[name], always_there=True) for name in fields.keys() & {"metadata", "spec", "status"}}
    return Schema(fields | frame)


def _type_schema(layouts: Layouts, name: str, always_there: bool = False) -> Schema:
    if not (layout := layouts.get(name)):
        return Schema(atomic=True, is_quantity=True) if name == "quantity" else _ATOM
    fields = {each.name: _field_schema(layouts, each) for each in json_fields(layouts, layout)}
    return Schema(fields, atomic=layout.atomic, always_there=always_there)


def _field_schema(layouts: Layouts, described: Field) -> Schema:
    if described.form == "single":
        return _type_schema(layouts, described.type, described.keeps_zero)
    return Schema(
        item=_type_schema(layouts, described.type),
        atomic=described.atomic,
        merges_items=described.form != "map" and not described.atomic,
        keys=described.keys,
        strategic=described.strategic,
        always_there=described.keeps_zero,
    )
