"""An HTTP request as values: what its URL names, its options and its body."""

from contextlib import suppress
from http import HTTPStatus
from typing import NamedTuple

import msgspec
from aiohttp import web
from msgspec.structs import replace

from kubedevice.apiserver import protobuf
from kubedevice.apiserver.admission import Write
from kubedevice.apiserver.errors import MAX_BODY_BYTES, StatusError, bad_request, invalid_options, too_large
from kubedevice.apiserver.kinds.resources import NAMESPACES, RESOURCES, Resource
from kubedevice.apiserver.raw import MAX_DEPTH, is_too_deep
from kubedevice.apiserver.registry import DeleteOptions
from kubedevice.apiserver.storage.selection import Selection, select
from kubedevice.manifests.files import SyntaxProblem
from kubedevice.model.configuration import Configuration
from kubedevice.model.kinds import RESOURCE_GROUP, Kind
from kubedevice.model.meta import Json, NamespacedName
from kubedevice.model.problems import InputError, forbidden, quoted, required
from kubedevice.model.releases import Release

_VERBS = ["create", "delete", "deletecollection", "get", "list", "patch", "update", "watch"]
_ON_OBJECTS = {"GET": "get", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}
_ON_COLLECTIONS = {"GET": "list", "POST": "create", "DELETE": "deletecollection"}


def verbs_of(resource: Resource, subresource: str = "") -> list[str]:
    if subresource:
        return ["create"] if subresource == "binding" else ["get", "patch", "update"]
    return [verb for verb in _VERBS if verb != "deletecollection"] if resource is NAMESPACES else _VERBS


class RequestInfo(NamedTuple):
    """What a URL's path names. Without a name it is a collection."""

    resource: Resource
    kind: Kind
    """The resource's own, or its alias."""
    version: str
    namespace: str = ""
    name: str = ""
    subresource: str = ""

    @property
    def key(self) -> NamespacedName:
        return self.namespace, self.name

    def verb(self, method: str) -> str:
        """Kubernetes' word for an HTTP method at this URL. Refuses one that does not apply here."""
        if self.name:
            verb = "create" if self.subresource and method == "POST" else _ON_OBJECTS.get(method)
        else:
            spans_namespaces = self.resource.kind.namespaced and not self.namespace
            verb = None if spans_namespaces and method != "GET" else _ON_COLLECTIONS.get(method)
        if not verb or verb not in verbs_of(self.resource, self.subresource):
            raise StatusError(HTTPStatus.METHOD_NOT_ALLOWED, "MethodNotAllowed", f"{method} is not allowed at this URL")
        return verb


class Routes:
    """The resources that a configuration serves, and the URL of each."""

    def __init__(self, configuration: Configuration) -> None:
        """Raises InputError rather than serve a part of what the configuration names."""
        self.configuration, self.release = configuration, configuration.release
        self.served: dict[tuple[str, str], dict[str, tuple[Resource, Kind]]] = {}
        """By group and version, the preferred version first, and then by plural."""
        rows = {(x.kind.group, version, x.kind.plural): x for x in RESOURCES for version in x.kind.all_versions}
        always = (key for key in rows if key[0] != RESOURCE_GROUP)
        for group, version, plural in (*always, *((RESOURCE_GROUP, *each) for each in configuration.resources)):
            if (group, version, plural) not in rows:
                raise InputError(f"cannot serve the group {group}: there is no store for {version}/{plural}")
            resource = rows[group, version, plural]
            self.served.setdefault((group, version), {}).update({x.plural: (resource, x) for x in resource.kinds})

    def locate(self, path: str) -> RequestInfo:
        steps = path.strip("/").split("/")
        root, group, version, *rest = [*(["apis", "", *steps[1:]] if steps[0] == "api" else steps), "", ""]
        resources, rest = self.served.get((group, version), {}), [each for each in rest if each]
        namespace = ""
        if len(rest) > 2 and rest[0] == "namespaces" and rest[2] in resources:
            namespace, rest = rest[1], rest[2:]
        plural, name, subresource, *excess = rest + [""] * (3 - len(rest))
        if plural in resources and root == "apis" and all(steps) and not excess:
            resource, kind = resources[plural]
            in_scope = bool(namespace or not name) if kind.namespaced else not namespace
            if in_scope and subresource in ("", *resource.subresources_in(self.release)):
                return RequestInfo(resource, kind, version, namespace, name, subresource)
        raise StatusError(HTTPStatus.NOT_FOUND, "NotFound", "the server could not find the requested resource", {})


async def read_object(request: web.BaseRequest) -> Json:
    """Reads the body of a create or an update, or the options of a delete."""
    parse = _PARSERS.get(request.content_type if "Content-Type" in request.headers else "application/json")
    if not parse:
        raise unsupported_media_type(request, list(_PARSERS))
    value = parse(await read_body(request))
    if not isinstance(value, dict):
        raise bad_request("the body is not an object")
    return value


async def read_body(request: web.BaseRequest) -> bytes:
    body = bytearray()
    while chunk := await request.content.readany():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise too_large("the body")
    return bytes(body)


def parse_json(body: bytes) -> object:
    try:
        value = msgspec.json.decode(body)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise bad_request(f"the body is not JSON: {error}") from None
    if body.count(b"{") + body.count(b"[") > MAX_DEPTH and is_too_deep(value):
        # Once stored, it could exhaust the stack of whoever lists its kind.
        raise bad_request(f"the body is nested more than {MAX_DEPTH} deep")
    return value


def parse_yaml(body: bytes) -> object:
    with suppress(StatusError):
        return parse_json(body)  # which is what kubectl and client-go send as YAML
    from kubedevice.manifests.yaml_documents import load_yaml

    try:
        return next(filter(None, load_yaml(body.decode(), lambda *_: None)), None)
    except (SyntaxProblem, UnicodeError) as error:
        raise bad_request(f"the body is not YAML: {error}") from None


def _parse_protobuf(body: bytes) -> object:
    try:
        return protobuf.decode_body(body)
    except ValueError as error:
        raise bad_request(str(error)) from None


_PARSERS = {"application/json": parse_json, "application/yaml": parse_yaml, protobuf.MEDIA_TYPE: _parse_protobuf}


def unsupported_media_type(request: web.BaseRequest, supported: list[str]) -> StatusError:
    message = f"the body is {request.content_type}, but must be {' or '.join(supported)}"
    return StatusError(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "UnsupportedMediaType", message)


async def read_delete_options(request: web.BaseRequest) -> DeleteOptions:
    if not request.body_exists:
        return DeleteOptions(
            grace_period_seconds=number(request, "gracePeriodSeconds"),
            propagation_policy=request.query.get("propagationPolicy"),
            dry_run=["All"] if _choice(request, "dryRun", "All") else None,
        )
    try:
        options = msgspec.convert(await read_object(request), DeleteOptions)
    except msgspec.ValidationError as error:
        raise bad_request(f"the body is not DeleteOptions: {error}") from None
    return replace(options, dry_run=["All"]) if _choice(request, "dryRun", "All") else options


def write_of(request: web.BaseRequest, info: RequestInfo) -> Write:
    manager = request.query.get("fieldManager") or request.headers.get("User-Agent", "").partition("/")[0]
    return Write(
        info.resource,
        info.version,
        *info.key,
        info.subresource,
        dry_run=bool(_choice(request, "dryRun", "All")),
        field_validation=_choice(request, "fieldValidation", "Ignore", "Warn", "Strict") or "Warn",
        manager="".join(filter(str.isprintable, manager[:128])) or "unknown",
    )


def force(request: web.BaseRequest, is_apply: bool) -> bool:
    if is_apply and not request.query.get("fieldManager"):
        raise invalid_options("PatchOptions", required(("fieldManager",), "is required for apply patch"))
    if not is_apply and "force" in request.query:
        raise invalid_options("PatchOptions", forbidden(("force",), "may not be specified for non-apply patch"))
    return flag(request, "force")


def selection_of(request: web.BaseRequest, info: RequestInfo, release: Release) -> Selection:
    query, selectable = request.query, info.resource.selectable
    selection = select(selectable, info.namespace, query.get("fieldSelector", ""), query.get("labelSelector", ""))
    for path in (selectable[term.position] for term in selection.fields):
        if not info.resource.has(path, release):
            raise bad_request(f"field label not supported: {path}")
    return selection


def flag(request: web.BaseRequest, name: str) -> bool:
    return request.query.get(name, "false").lower() not in ("false", "0")


def number(request: web.BaseRequest, name: str) -> int | None:
    text = request.query.get(name)
    if text and not (text.isdecimal() and len(text) < 20):
        raise bad_request(f"{name} must be a whole number, not {quoted(text)}")
    return int(text) if text else None


def _choice(request: web.BaseRequest, name: str, *choices: str) -> str:
    text = request.query.get(name, "")
    if text not in ("", *choices):
        raise bad_request(f"{name} must be {' or '.join(choices)}, not {quoted(text)}")
    return text
