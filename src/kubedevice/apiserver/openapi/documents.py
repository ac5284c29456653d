"""The documents, and the paths in them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from kubedevice.apiserver.openapi.schemas import Schemas
from kubedevice.model.meta import Json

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
    group: str
    version: str
    kind: str
    plural: str
    namespaced: bool
    subresources: Sequence[str] = ()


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
    schemas = Schemas(group, version)
    paths: Json = {}
    for each in resources:
        if (each.group, each.version) == (group, version):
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
