"""From an HTTP request to a verb of the registry, and back."""

import base64
import bisect
import hmac
import json
import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from typing import Any

import msgspec
from aiohttp import web

from kubedevice.apiserver import errors, patching
from kubedevice.apiserver.admission import Write
from kubedevice.apiserver.endpoints import requests
from kubedevice.apiserver.endpoints.discovery import Discovery
from kubedevice.apiserver.endpoints.requests import RequestInfo, Routes
from kubedevice.apiserver.endpoints.watch import Watch
from kubedevice.apiserver.errors import StatusError
from kubedevice.apiserver.garbage_collector import GarbageCollector
from kubedevice.apiserver.kinds.strategies import rescaled, scale_of
from kubedevice.apiserver.registry import DeleteOptions, Registry
from kubedevice.apiserver.storage.store import Store, encoded
from kubedevice.apiserver.views import View, negotiate
from kubedevice.model.meta import Json, NamespacedName

MAX_WARNINGS = 20
_APPLY = "application/apply-patch+yaml"
_PATCHES = {
    "application/json-patch+json": patching.json_patch,
    "application/merge-patch+json": patching.merge_patch,
    "application/strategic-merge-patch+json": patching.strategic_patch,
}

_log = logging.getLogger(__name__)


class Handler:
    """Answers every HTTP request: it authenticates, finds the verb, and makes each write durable before it replies."""

    def __init__(self, routes: Routes, store: Store, registry: Registry, token: str) -> None:
        self._routes = routes
        self._discovery = Discovery(routes)
        self._store = store
        self._registry = registry
        self._collector = GarbageCollector(store, registry)
        self._authorization = f"Bearer {token}".encode()

    async def __call__(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            self._authenticate(request)
            if request.method == "GET" and (document := self._discovery.find(request.path.rstrip("/"))):
                return web.Response(body=document.content, headers={"Content-Type": document.media_type})
            return await self._dispatch(request, self._routes.locate(request.path))
        except StatusError as error:
            return _reply(msgspec.json.encode(error.status), error.code)

    def save_unacknowledged(self) -> None:
        """Saves changes that came by no request. There is nobody to refuse, so a failure is only logged."""
        with suppress(StatusError):
            self._save()

    def _authenticate(self, request: web.BaseRequest) -> None:
        offered = request.headers.get("Authorization", "").encode(errors="replace")
        if not hmac.compare_digest(offered, self._authorization):
            raise StatusError(HTTPStatus.UNAUTHORIZED, "Unauthorized", "Unauthorized")

    async def _dispatch(self, request: web.BaseRequest, info: RequestInfo) -> web.StreamResponse:
        form, include = negotiate(request.headers.get("Accept", "")), request.query.get("includeObject", "")
        view = View(info.resource, info.kind, info.version, self._routes.release, form, include)
        match info.verb(request.method):
            case "get":
                return _reply(_shown(view, info, self._registry.get(info.resource, info.key)))
            case "list" if requests.flag(request, "watch"):
                return await Watch(self._store, request, info, view).serve()
            case "list":
                return self._list(request, info, view)
            case "delete":
                return self._delete(info, view, await requests.read_delete_options(request))
            case "deletecollection":
                return self._delete_all(request, info, view, await requests.read_delete_options(request))
            case verb:
                body = await (_read_patch(request) if verb == "patch" else requests.read_object(request))
                if isinstance(body, dict) and body.get("kind") == info.kind.name:
                    body = body | {"kind": info.resource.kind.name}  # which differs under an alias
                return self._write(verb, request, info, view, body)

    def _list(self, request: web.BaseRequest, info: RequestInfo, view: View) -> web.Response:
        """Answers with one page. All pages show one moment, and a moment that the store has forgotten gets 410."""
        query, selection = request.query, requests.selection_of(request, info, view.release)
        revision = requests.number(request, "resourceVersion") if query.get("resourceVersionMatch") == "Exact" else None
        limit, last = requests.number(request, "limit"), None
        if token := query.get("continue"):
            try:
                revision, last = msgspec.json.decode(base64.urlsafe_b64decode(token), type=tuple[int, NamespacedName])
            except ValueError:
                raise errors.bad_request("the continue token is not one of this server's") from None
        revision = revision or self._store.revision
        found = self._store.select(info.resource, selection, revision)
        start = bisect.bisect(found, last, key=lambda each: each.key) if last else 0
        end = start + limit if limit else len(found)
        metadata: Json = {"resourceVersion": str(revision)}
        if end < len(found):
            position = msgspec.json.encode((revision, found[end - 1].key))
            metadata |= {
                "continue": base64.urlsafe_b64encode(position).decode(),
                "remainingItemCount": len(found) - end,
            }
        return _reply(view.many((each.text for each in found[start:end]), metadata))

    def _delete(self, info: RequestInfo, view: View, options: DeleteOptions) -> web.Response:
        with self._transaction():
            last, has_gone = self._registry.delete(info.resource, info.key, options)
        if has_gone and not info.resource.returns_deleted:
            return _reply(msgspec.json.encode(errors.deleted(info.resource.kind, last)))
        return _reply(view.one(encoded(last)))

    def _delete_all(
        self, request: web.BaseRequest, info: RequestInfo, view: View, options: DeleteOptions
    ) -> web.Response:
        selected = self._store.select(info.resource, requests.selection_of(request, info, view.release))
        with self._transaction():
            gone = [self._registry.delete(info.resource, each.key, options)[0] for each in selected]
        return _reply(view.many(map(encoded, gone), {"resourceVersion": str(self._store.revision)}))

    def _write(self, verb: str, request: web.BaseRequest, info: RequestInfo, view: View, body: Any) -> web.Response:
        write = requests.write_of(request, info)
        if info.subresource == "binding":
            with self._transaction():
                self._registry.bind(write, body)
            return _reply(msgspec.json.encode(errors.status(code=201)), HTTPStatus.CREATED)
        try:
            with self._transaction():
                written, is_new = self._patch(request, write, body) if verb == "patch" else self._put(verb, write, body)
        except StatusError as error:
            return _reply(msgspec.json.encode(error.status), error.code, write.warnings)
        return _reply(_shown(view, info, written), HTTPStatus.CREATED if is_new else HTTPStatus.OK, write.warnings)

    def _put(self, verb: str, write: Write, sent: Json) -> tuple[Json, bool]:
        if verb == "create":
            return self._registry.create(write, sent), True
        if write.subresource == "scale":
            return self._registry.patch(write, lambda workload: rescaled(workload, sent)), False
        return self._registry.update(write, sent), False

    def _patch(self, request: web.BaseRequest, write: Write, patch: Any) -> tuple[Json, bool]:
        """Also says whether it created the object."""
        change = _PATCHES.get(request.content_type, patching.merge_patch)
        force = requests.force(request, is_apply=request.content_type == _APPLY)
        if write.subresource == "scale":
            return self._registry.patch(write, lambda x: rescaled(x, change(scale_of(x), patch))), False
        if request.content_type == _APPLY:
            return self._registry.apply(write, patch, force)
        return self._registry.patch(write, lambda current: change(current, patch)), False

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        """Nothing in it may pause. So no watcher or reader learns of a change before it is durable."""
        self.save_unacknowledged()  # or the collector would judge what was restored
        try:
            yield
        finally:
            self._collector.collect()
            self._save()

    def _save(self) -> None:
        try:
            self._store.save()
        except OSError as error:
            _log.error("%s", error)
            raise StatusError(HTTPStatus.INTERNAL_SERVER_ERROR, "InternalError", str(error)) from None


async def _read_patch(request: web.BaseRequest) -> Any:
    if request.content_type == _APPLY:
        return requests.parse_yaml(await requests.read_body(request))
    if request.content_type in _PATCHES:
        return requests.parse_json(await requests.read_body(request))
    raise requests.unsupported_media_type(request, [*_PATCHES, _APPLY])


def _shown(view: View, info: RequestInfo, obj: Json) -> bytes:
    return encoded(scale_of(obj)) if info.subresource == "scale" else view.one(encoded(obj))


def _reply(body: bytes, code: HTTPStatus = HTTPStatus.OK, warnings: Iterable[str] = ()) -> web.Response:
    headers = [("Warning", f"299 - {json.dumps(each)}") for each in list(warnings)[:MAX_WARNINGS]]
    return web.Response(body=body, status=code, headers=[("Content-Type", "application/json"), *headers])
