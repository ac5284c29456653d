"""OpenAPI schemas, from the layouts that also decode protobuf and merge patches."""

import tomllib
from functools import cache
from pathlib import Path

from kubedevice.apiserver.protobuf.layout import Field, json_fields, kind_layout, layouts_of
from kubedevice.model.meta import Json

_OPEN = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
_SCALARS: dict[str, Json] = {
    "string": {"type": "string"},
    "bytes": {"type": "string", "format": "byte"},
    "int": {"type": "integer", "format": "int64"},
    "bool": {"type": "boolean"},
    "time": {"type": "string", "format": "date-time"},
    "microTime": {"type": "string", "format": "date-time"},
    "json": _OPEN,
}
_UNIONS = {"quantity": ("Quantity", "number"), "intOrString": ("IntOrString", "integer")}
_TYPE_FIELDS = (Field(0, "apiVersion", "string"), Field(0, "kind", "string"))
_REQUIRED = "Required. "
_RELATIVES = {"BasicDevice": "Device", "Request": "ExactRequest", "SubRequest": "ExactRequest"}
"""Where else to look for the description of a type's field."""


@cache
def _descriptions() -> dict[str, dict[str, str]]:
    return tomllib.loads((Path(__file__).parent / "descriptions.toml").read_text())


def _description(type_name: str, field_name: str) -> str:
    tables = (_descriptions().get(name, {}) for name in (type_name, _RELATIVES.get(type_name, ""), "any"))
    return next((table[field_name] for table in tables if field_name in table), "")


class Schemas:
    """Those of one group version, gathered as kinds are added."""

    def __init__(self, group: str, version: str) -> None:
        self.by_name: Json = {}
        self._identity = {"group": group, "version": version}
        self._api_version = f"{group}/{version}" if group else version
        self._prefix = f"io.k8s.api.{group.partition('.')[0] or 'core'}.{version}."
        self._layouts = layouts_of(self._api_version)

    def add_kind(self, kind: str) -> Json:
        """A reference to it. A kind without a layout may hold anything."""
        layout = kind_layout(self._api_version, kind)
        fields = json_fields(self._layouts, layout) if layout else [Field(1, "metadata", "Metadata")]
        schema = self._struct(kind, [*_TYPE_FIELDS, *fields]) | ({} if layout else _OPEN)
        return self._register(kind, schema | {"x-kubernetes-group-version-kind": [self._identity | {"kind": kind}]})

    def _register(self, name: str, schema: Json) -> Json:
        if text := _descriptions().get("types", {}).get(name):
            schema["description"] = text
        self.by_name[self._prefix + name] = schema
        return {"$ref": f"#/components/schemas/{self._prefix}{name}"}

    def _struct(self, name: str, fields: list[Field]) -> Json:
        properties, required = {}, []
        for field in fields:
            text = _description(name, field.name)
            described = {"description": text.removeprefix(_REQUIRED)} if text else {}
            properties[field.name] = self._field(field) | described
            if text.startswith(_REQUIRED):
                required.append(field.name)
        return {"type": "object", "properties": properties} | ({"required": required} if required else {})

    def _type(self, name: str) -> Json:
        if name in _SCALARS:
            return _SCALARS[name]
        if name in _UNIONS:
            title, other = _UNIONS[name]
            return self._register(title, {"oneOf": [{"type": "string"}, {"type": other}]})
        layout = self._layouts[name]
        atomic = {"x-kubernetes-map-type": "atomic"} if layout.atomic else {}
        return self._register(name, self._struct(name, json_fields(self._layouts, layout)) | atomic)

    def _field(self, field: Field) -> Json:
        value = self._type(field.type)
        if field.form == "single":
            # A reference may have no siblings, and the description would be one.
            return {"allOf": [value]} if "$ref" in value else value
        if field.form == "map":
            atomic = {"x-kubernetes-map-type": "atomic"} if field.atomic else {}
            return {"type": "object", "additionalProperties": value} | atomic
        list_type = "atomic" if field.atomic else "map" if field.keys else "set"
        schema: Json = {"type": "array", "items": value, "x-kubernetes-list-type": list_type}
        if list_type == "map":
            schema["x-kubernetes-list-map-keys"] = list(field.keys)
        if field.strategic:
            schema["x-kubernetes-patch-strategy"] = "merge"
        if field.strategic and field.keys:
            schema["x-kubernetes-patch-merge-key"] = next(iter(field.keys))
        return schema
