"""From an HTTP request to a verb of the registry, and back."""

import hmac
import json
from collections.abc import Iterable
from dataclasses import replace
from http import HTTPStatus

import msgspec
from aiohttp import web

from kubedevice.apiserver import requests
from kubedevice.apiserver.admission import Write, without
from kubedevice.apiserver.catalog import Address, Catalog
from kubedevice.apiserver.patches import PATCHES
from kubedevice.apiserver.refusals import Refusal
from kubedevice.apiserver.registry import Registry
from kubedevice.apiserver.store import Store, key_of
from kubedevice.apiserver.watch import Watch
from kubedevice.model.meta import Json
from kubedevice.model.versions import convert

MAX_WARNINGS = 20
_BOUND = {"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Success", "code": 201}


class Handler:
    def __init__(self, catalog: Catalog, store: Store, registry: Registry, token: str) -> None:
        self._catalog = catalog
        self._store = store
        self._registry = registry
        self._authorization = f"Bearer {token}".encode()

    async def __call__(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            self._authenticate(request)
            if request.method == "GET" and (document := self._catalog.documents.get(request.path.rstrip("/"))):
                return _reply(document)
            return await self._dispatch(request, self._catalog.locate(request.path))
        except Refusal as refusal:
            return _reply(refusal.status, refusal.code)

    def _authenticate(self, request: web.BaseRequest) -> None:
        offered = request.headers.get("Authorization", "").encode(errors="replace")
        if not hmac.compare_digest(offered, self._authorization):
            raise Refusal(HTTPStatus.UNAUTHORIZED, "Unauthorized", "Unauthorized")

    async def _dispatch(self, request: web.BaseRequest, address: Address) -> web.StreamResponse:
        match address.verb(request.method):
            case "get":
                found = self._registry.get(address.resource, (address.namespace, address.name))
                return _reply(convert(found, address.version))
            case "list" if requests.flag(request, "watch"):
                return await Watch(self._store, request, address).serve()
            case "list":
                return self._list(
                    address, self._store.select(address.resource, requests.selection_of(request, address))
                )
            case "deletecollection":
                write, options = requests.write_of(request, address), await requests.read_delete_options(request)
                selected = self._store.select(address.resource, requests.selection_of(request, address))
                gone = [self._registry.delete(replace(write, name=key_of(each)[1]), options) for each in selected]
                return self._list(address, gone)
            case "create" if address.subresource == "binding":
                self._registry.bind(requests.write_of(request, address), await requests.read_object(request))
                return _reply(_BOUND, HTTPStatus.CREATED)
            case verb:
                write = requests.write_of(request, address)
                written = convert(await self._write(verb, request, write), address.version)
                return _reply(written, HTTPStatus.CREATED if verb == "create" else HTTPStatus.OK, write.warnings)

    async def _write(self, verb: str, request: web.BaseRequest, write: Write) -> Json:
        if verb == "create":
            return self._registry.create(write, await requests.read_object(request))
        if verb == "update":
            return self._registry.update(write, await requests.read_object(request))
        if verb == "delete":
            return self._registry.delete(write, await requests.read_delete_options(request))
        apply = PATCHES.get(request.content_type)
        if not apply:
            raise requests.unsupported_media_type(request, list(PATCHES))
        patch = await requests.read_json(request)
        return self._registry.patch(write, lambda current: apply(current, patch))

    def _list(self, address: Address, objects: list[Json]) -> web.Response:
        """Always in one piece, which a server may choose whatever `limit` says."""
        kind = address.resource.kind
        return _reply(
            {
                "kind": f"{kind.name}List",
                "apiVersion": kind.api_version(address.version),
                "metadata": {"resourceVersion": str(self._store.revision)},
                "items": [without(convert(each, address.version), "apiVersion", "kind") for each in objects],
            }
        )


def _reply(body: Json, code: HTTPStatus = HTTPStatus.OK, warnings: Iterable[str] = ()) -> web.Response:
    headers = [("Warning", f"299 - {json.dumps(each)}") for each in list(warnings)[:MAX_WARNINGS]]
    return web.Response(body=msgspec.json.encode(body), status=code, content_type="application/json", headers=headers)
