"""The OpenAPI documents that kubectl needs to explain a kind and to leave validation to the server.

Their schemas come from the layouts that also decode protobuf and merge patches, and their texts from descriptions.toml.
"""

import tomllib
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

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


class _Components:
    """The schemas of one group version, gathered as kinds are added."""

    def __init__(self, group: str, version: str) -> None:
        self.by_name: Json = {}
        self._identity = {"group": group, "version": version}
        self._api_version = f"{group}/{version}" if group else version
        self._prefix = f"io.k8s.api.{group.partition('.')[0] or 'core'}.{version}."
        self._layouts = layouts_of(self._api_version)
        self._hidden: set[tuple[str, str]] = set()

    def hide(self, kind: str, paths: Iterable[str]) -> None:
        """Leaves out fields, given by their dotted paths in the shape of v1. Call it before any kind is added."""
        for path in paths if kind_layout(self._api_version, kind) else ():
            self._hidden.update(self._fields_at(kind, [step for step in path.split(".") if step != "*"]))

    def _fields_at(self, type_name: str, steps: list[str]) -> Iterator[tuple[str, str]]:
        """The type and name of the field that the steps lead to. Older versions lack `exactly`, and have `basic`."""
        layout = self._layouts.get(type_name)
        types = {each.name: each.type for each in json_fields(self._layouts, layout)} if layout else {}
        if steps[0] in types:
            yield from self._fields_at(types[steps[0]], steps[1:]) if steps[1:] else [(type_name, steps[0])]
        elif steps[0] == "exactly":
            yield from self._fields_at(type_name, steps[1:])
        elif "basic" in types:
            yield from self._fields_at(types["basic"], steps)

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
        for field in (each for each in fields if (name, each.name) not in self._hidden):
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


V2_MEDIA_TYPE = "application/com.github.proto-openapi.spec.v2.v1.0+protobuf"
"""For the reply. Clients ask for it with an @ before `v1.0`, but cannot parse that in a Content-Type."""
_TITLE, _VERSION = "kubedevice", "unversioned"
# Strategic merge patches work too. While they are not offered here, kubectl computes them from its own types, which
# have every field of its release; ours leave out some, such as storage vendors' volumes.
_PATCH_TYPES = ("application/apply-patch+yaml", "application/json-patch+json", "application/merge-patch+json")
_WRITE_OPTIONS = ("dryRun", "fieldManager", "fieldValidation")
_ACTIONS = ("binding", "eviction")
"""Subresources that are only posted to."""


class Described(NamedTuple):
    """A resource that a document describes."""

    group: str
    version: str
    kind: str
    plural: str
    namespaced: bool
    subresources: Sequence[str] = ()
    lacks: Sequence[str] = ()
    """The dotted paths of the fields that only other releases have."""


def v2_protobuf() -> bytes:
    """A document without definitions. kubectl needs one for a `kind: List`, whose items the server then checks."""

    def field(number: int, content: bytes) -> bytes:
        return bytes((number << 3 | 2, len(content))) + content

    info = field(1, _TITLE.encode()) + field(2, _VERSION.encode())
    paths, definitions = field(8, b""), field(9, b"")
    return field(1, b"2.0") + field(2, info) + paths + definitions


def v3_index(resources: Iterable[Described]) -> Json:
    """What /openapi/v3 answers."""
    roots = sorted({_root(each.group, each.version) for each in resources})
    return {"paths": {root: {"serverRelativeURL": f"/openapi/v3/{root}"} for root in roots}}


def v3_document(group: str, version: str, resources: Iterable[Described]) -> Json:
    """The document of one group version. Resources of others are passed over."""
    schemas = _Components(group, version)
    own = [each for each in resources if (each.group, each.version) == (group, version)]
    for each in own:
        schemas.hide(each.kind, each.lacks)
    paths: Json = {}
    for each in own:
        paths |= _paths(each, schemas.add_kind(each.kind))
    info = {"title": _TITLE, "version": _VERSION}
    return {"openapi": "3.0.0", "info": info, "paths": paths, "components": {"schemas": schemas.by_name}}


def _root(group: str, version: str) -> str:
    return f"apis/{group}/{version}" if group else f"api/{version}"


def _parameters(place: str, names: Iterable[str]) -> list[Json]:
    return [{"name": name, "in": place, "required": place == "path", "schema": {"type": "string"}} for name in names]


def _paths(resource: Described, schema: Json) -> Json:
    identity = {"group": resource.group, "version": resource.version, "kind": resource.kind}
    content = {"application/json": {"schema": schema}}

    def operation(action: str, options: Iterable[str] = (), body: Json | None = None) -> Json:
        reply = {"description": "OK"} | ({"content": content} if body or action == "get" else {})
        return {
            "parameters": _parameters("query", options),
            "responses": {"201" if action == "post" else "200": reply},
            "x-kubernetes-action": action,
            "x-kubernetes-group-version-kind": identity,
        } | ({"requestBody": {"required": True, "content": body}} if body else {})

    scope = ["namespace"] if resource.namespaced else []
    prefix = "namespaces/{namespace}/" if scope else ""
    collection = f"/{_root(resource.group, resource.version)}/{prefix}{resource.plural}"
    named = {"parameters": _parameters("path", [*scope, "name"])}
    editable = named | {
        "get": operation("get"),
        "put": operation("put", _WRITE_OPTIONS, content),
        "patch": operation("patch", (*_WRITE_OPTIONS, "force"), {each: {"schema": {}} for each in _PATCH_TYPES}),
    }
    paths = {
        collection: {
            "parameters": _parameters("path", scope),
            "get": operation("list", ("labelSelector", "fieldSelector", "limit", "continue", "watch")),
            "post": operation("post", _WRITE_OPTIONS, content),
        },
        f"{collection}/{{name}}": editable | {"delete": operation("delete", ("dryRun", "propagationPolicy"))},
    }
    for name in resource.subresources:
        # Only the status is of the resource's own kind.
        methods = ("post",) if name in _ACTIONS else ("get", "put")
        other = named | {method: {"responses": {"200": {"description": "OK"}}} for method in methods}
        paths[f"{collection}/{{name}}/{name}"] = editable if name == "status" else other
    return paths
