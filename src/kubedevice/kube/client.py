"""Typed calls to the API server, in whichever version it serves. That changes when it is upgraded."""

import asyncio
import builtins
import contextlib
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from http import HTTPStatus
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote

from msgspec import Raw

from kubedevice.kube import replies
from kubedevice.kube.connections import Dial
from kubedevice.kube.errors import ApiError, Conflict, Forbidden, NoResourceMatch, NotFound, NotServed, from_status
from kubedevice.kube.kubeconfig import Cluster, Target, User, find_target
from kubedevice.kube.transport import Query, Timings, Transport
from kubedevice.model.codec import DecodeError, decode, decode_noting_unknown, encode
from kubedevice.model.core import Pod
from kubedevice.model.kinds import RESOURCE_GROUP, Kind, kind_of
from kubedevice.model.meta import Json, Object, ObjectMeta
from kubedevice.model.releases import Release, release_of
from kubedevice.model.versions import convert, with_claim_sources

T = TypeVar("T", bound=Object)

R = TypeVar("R")

_SERVERS = 3
"""How often each version is tried. During an upgrade, the servers behind one address answer differently."""


def root_of(kind: Kind, version: str) -> str:
    return f"/apis/{kind.group}/{version}" if kind.group else f"/api/{version}"


class Discovery:
    """Finds out and remembers in which version the server has each kind."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._last_used: dict[Kind, str] = {}
        self._trusted: set[Kind] = set()
        self._missed: set[Kind] = set()
        self._plurals: dict[str, set[str]] = {}
        self._since = time.monotonic()
        self._asking = asyncio.Lock()

    async def in_served_version(self, kind: Kind, call: Callable[[str], Awaitable[R]]) -> R:
        """The result of `call(version)`. A server that lacks a version has done nothing, so writes are repeated too."""
        try:
            return await call(await self._version_to_try(kind))
        except NoResourceMatch:
            raise
        except NotServed as error:
            cause = error
        self._plurals.clear()
        # The call itself finds the version, since the server that answers a discovery may not be the next one asked.
        for version in _for_each_server(kind) if kind.group else ():
            try:
                result = await call(version)
            except NotServed as error:
                cause = error
                continue
            except (NotFound, Conflict):
                self._last_used[kind] = version
                raise
            self._last_used[kind] = version
            return result
        raise NotServed(f"{_not_served(kind)}: {cause}")

    async def best_version(self, kind: Kind) -> str:
        """As the server says now."""
        self._plurals.clear()
        return await self._discover(kind) if kind.group else kind.versions[0]

    async def _version_to_try(self, kind: Kind) -> str:
        if not kind.group:
            return kind.versions[0]
        if time.monotonic() - self._since > self._transport.timings.discovery:
            self._since, self._trusted, self._plurals = time.monotonic(), set(), {}
        if kind not in self._trusted:
            try:
                await self._discover(kind)
            except NotServed:
                if kind not in self._last_used:
                    raise
        return self._last_used[kind]

    async def _discover(self, kind: Kind) -> str:
        """A miss is not remembered, since the kind may be turned on later."""
        async with self._asking:
            # Only the first miss is checked with every server, since an informer may ask for good.
            for version in (*kind.all_versions, *(() if kind in self._missed else _for_each_server(kind))):
                if kind.plural in await self._plurals_under(root_of(kind, version)):
                    self._last_used[kind] = version
                    self._trusted.add(kind)
                    self._missed.discard(kind)
                    return version
                self._plurals.pop(root_of(kind, version), None)
            self._missed.add(kind)
        raise (NotServed if kind in self._last_used else NoResourceMatch)(_not_served(kind))

    async def _plurals_under(self, root: str) -> set[str]:
        if root not in self._plurals:
            try:
                plurals = replies.plurals_in(await self._transport.call("GET", root))
            except (NotServed, NotFound):
                return set()
            self._plurals[root] = plurals
        return self._plurals[root]


def _for_each_server(kind: Kind) -> list[str]:
    return [each for each in kind.all_versions for _ in range(_SERVERS)]


def _not_served(kind: Kind) -> str:
    return f"the cluster does not serve {kind.resource} in any of {', '.join(kind.all_versions)}"


PAGE_SIZE = 500


class _Served(NamedTuple):
    """A kind in the version in which we use it with this server."""

    kind: Kind
    version: str

    def path(self, namespace: str, *rest: str) -> str:
        scope = ("namespaces", namespace) if namespace and self.kind.namespaced else ()
        steps = (quote(each, safe="") for each in (*scope, self.kind.plural, *rest))
        return "/".join((root_of(self.kind, self.version), *steps))

    def decode(self, type: type[T], raw: Json, name: str = "", notes_unknown: bool = False) -> T:
        """The items of a list come without their version."""
        metadata = replies.object_in(raw, self.kind, name)["metadata"]
        if (self.kind.group == RESOURCE_GROUP or type is Pod or notes_unknown) and "managedFields" in metadata:
            # They would be half of a cache's memory. An update that omits them leaves them as they are.
            raw = raw | {"metadata": {key: x for key, x in metadata.items() if key != "managedFields"}}
        try:
            read = decode_noting_unknown if notes_unknown else decode
            return read(type, raw | {"apiVersion": self.kind.api_version(self.version)})
        except DecodeError as error:
            raise replies.unexpected(f"a {self.kind.name}", error) from None


class Client:
    """Reads and writes objects of the model's types. Every call raises `ApiError` when it fails.

    An empty namespace means all in a list, else the default one.
    """

    def __init__(self, transport: Transport, default_namespace: str) -> None:
        self.default_namespace, self.timings = default_namespace, transport.timings
        self.notes_unknown_fields = False
        """Whether listed objects get the annotation of `model.unknown_fields`. Only for a client that never writes."""
        self.quick_readers: dict[type[Object], Callable[[Raw], Any]] = {}
        """By kind, what decodes a listed object straight from its text. It returns None for one that it cannot."""
        self._transport = transport
        self._discovery = Discovery(transport)
        self._release: tuple[Release | None, float] | None = None

    async def get(self, type: type[T], name: str, namespace: str = "") -> T:
        async def get(served: _Served) -> T:
            return served.decode(type, await self._transport.call("GET", self._path_of(served, namespace, name)), name)

        return await self._call(type, get, name)

    async def get_whole(self, type: type[Object], name: str, namespace: str = "") -> Json:
        """Reads an object as the server has it, with the fields that we do not model."""

        async def get(served: _Served) -> Json:
            reply = await self._transport.call("GET", self._path_of(served, namespace, name))
            return replies.object_in(reply, served.kind, name)

        return await self._call(type, get, name)

    async def list(
        self, type: type[T], namespace: str = "", field_selector: str = "", label_selector: str = ""
    ) -> builtins.list[T]:
        objects, _ = await self.snapshot(type, namespace, field_selector, label_selector)
        return objects

    async def list_whole(self, api_version: str, plural: str, label_selector: str) -> builtins.list[Json]:
        """Lists a few objects of a kind that we do not model. They come without `apiVersion` and `kind`."""
        reply = await self._transport.call("GET", f"/apis/{api_version}/{plural}", {"labelSelector": label_selector})
        return replies.items_in(reply, plural)

    async def snapshot(
        self,
        type: type[T],
        namespace: str = "",
        field_selector: str = "",
        label_selector: str = "",
        keep: Callable[[T], T] = lambda whole: whole,
    ) -> tuple[builtins.list[T], str]:
        """Lists what to `keep` of the objects, with the resource version from which to watch what follows."""
        whole = {"fieldSelector": field_selector, "labelSelector": label_selector}
        paged: Query = {**whole, "limit": PAGE_SIZE}
        try:
            return await self._call(type, lambda served: self._pages(type, served, namespace, paged, keep))
        except ApiError as error:
            if error.code != HTTPStatus.GONE:
                raise
        # The snapshot expired between two pages, as it might again. One reply cannot.
        return await self._call(type, lambda served: self._pages(type, served, namespace, whole, keep))

    async def watch(
        self,
        type: type[T],
        resource_version: str,
        namespace: str = "",
        field_selector: str = "",
        label_selector: str = "",
    ) -> AsyncGenerator[tuple[str, T], None]:
        """Yields ADDED, MODIFIED, DELETED or BOOKMARK with its object, until the server hangs up."""
        seconds = self._transport.watch_seconds()
        query: Query = {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": resource_version,
            "fieldSelector": field_selector,
            "labelSelector": label_selector,
            "timeoutSeconds": seconds,
        }

        async def begin(served: _Served) -> tuple[_Served, Json | None, AsyncGenerator[Json, None]]:
            lines = self._transport.stream(served.path(namespace), query, seconds)
            return served, await anext(lines, None), lines

        served, line, lines = await self._call(type, begin)
        async with contextlib.aclosing(lines):
            while line is not None:
                change, raw = replies.event_in(line)
                if change == "ERROR":
                    raise from_status(raw)
                if change == "BOOKMARK":
                    yield change, type(metadata=ObjectMeta(resource_version=replies.bookmark_in(raw)))
                else:
                    yield change, served.decode(type, raw)
                line = await anext(lines, None)

    async def version_of(self, type: type[Object]) -> str:
        """The best version in which the server has the kind now. Raises NotServed if there is none."""
        return await self._discovery.best_version(kind_of(type))

    async def api_versions(self) -> set[str]:
        """Each `group/version` that the server has now."""
        return replies.api_versions_in(await self._transport.call("GET", "/apis"))

    async def release(self) -> Release | None:
        """The server's release now, if it tells."""
        return release_of(await self.version())

    async def version(self) -> str:
        """The server's `gitVersion`, such as v1.34.3, or nothing if it does not tell."""
        try:
            return replies.git_version_in(await self._transport.call("GET", "/version"))
        except (Forbidden, NotServed):
            return ""

    async def create(self, obj: T, dry_run: bool = False) -> T:
        body = encode(obj)
        if isinstance(obj, Pod) and obj.spec.resource_claims and await self._has_claim_sources():
            body = with_claim_sources(body)
        return await self._post(type(obj), body, obj.namespace, {"dryRun": "All"} if dry_run else {})

    async def create_whole(self, type: type[T], raw: Json, namespace: str = "") -> T:
        """Creates an object from JSON, with fields that we may not model. The default `apiVersion` is the newest."""
        kind = kind_of(type)
        return await self._post(type, {"apiVersion": kind.api_version(), **raw, "kind": kind.name}, namespace, {})

    async def update(self, obj: T) -> T:
        """Replace the object. For pods and nodes use `patch`: their fields that we do not model would be lost."""
        return await self._put(obj)

    async def update_status(self, obj: T) -> T:
        return await self._put(obj, "status")

    async def patch(self, type: type[T], name: str, patch: Json, namespace: str = "", status: bool = False) -> T:
        """Apply a JSON merge patch in the model's shape. A `metadata.resourceVersion` in it is a precondition."""

        async def send(served: _Served) -> T:
            kind, body = served.kind, patch
            if served.version != kind.versions[0] and patch.get("spec"):
                body = convert(patch | {"apiVersion": kind.api_version(), "kind": kind.name}, served.version)
            path = self._path_of(served, namespace, name, *["status"] * status)
            reply = await self._transport.call("PATCH", path, body=body, media_type="application/merge-patch+json")
            return served.decode(type, reply, name)

        return await self._call(type, send, name)

    async def delete(
        self, type: type[Object], name: str, namespace: str = "", uid: str = "", grace_seconds: int | None = None
    ) -> None:
        """Deletes the object. Given a `uid`, a namesake is spared and `Conflict` raised."""
        options: Json = {"apiVersion": "v1", "kind": "DeleteOptions"}
        if uid:
            options["preconditions"] = {"uid": uid}
        if grace_seconds is not None:
            options["gracePeriodSeconds"] = grace_seconds

        async def delete(served: _Served) -> Json:
            return await self._transport.call("DELETE", self._path_of(served, namespace, name), body=options)

        replies.check_done(await self._call(type, delete, name), kind_of(type), name)

    async def bind(self, pod: Pod, node_name: str) -> None:
        binding = {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"name": pod.name, "uid": pod.metadata.uid},
            "target": {"apiVersion": "v1", "kind": "Node", "name": node_name},
        }

        async def bind(served: _Served) -> Json:
            path = self._path_of(served, pod.namespace, pod.name, "binding")
            return await self._transport.call("POST", path, body=binding)

        reply = await self._call(Pod, bind, pod.name, pod.namespace or self.default_namespace)
        replies.check_done(reply, kind_of(Pod), pod.name)

    async def _call(
        self, type: type[Object], call: Callable[[_Served], Awaitable[R]], name: str = "", namespace: str = ""
    ) -> R:
        """In whichever version is served. Only the absence of the object `name`, or of `namespace`, is NotFound."""
        kind = kind_of(type)

        async def call_in(version: str) -> R:
            try:
                return await call(_Served(kind, version))
            except NotFound as error:
                if (error.plural, error.name) in ((kind.plural, name), ("namespaces", namespace)):
                    raise
                raise NotServed(error.message) from None

        return await self._discovery.in_served_version(kind, call_in)

    async def _has_claim_sources(self) -> bool:
        if not self._release or time.monotonic() - self._release[1] > self._transport.timings.discovery:
            self._release = await self.release(), time.monotonic()
        return bool(self._release[0] and self._release[0].has_v1alpha2)

    def _path_of(self, served: _Served, namespace: str, name: str, *subresource: str) -> str:
        if name in ("", ".", "..") or "/" in name:  # the path would be another's, such as the whole collection's
            raise NotFound(f'no {served.kind.name} can be named "{name}"', served.kind.plural, name)
        return served.path(namespace or self.default_namespace, name, *subresource)

    async def _post(self, type: type[T], body: Json, namespace: str, query: Query) -> T:
        namespace = namespace or self.default_namespace

        async def post(served: _Served) -> T:
            reply = await self._transport.call("POST", served.path(namespace), query, convert(body, served.version))
            return served.decode(type, reply)

        return await self._call(type, post, namespace=namespace)

    async def _put(self, obj: T, *subresource: str) -> T:
        async def put(served: _Served) -> T:
            path = self._path_of(served, obj.namespace, obj.name, *subresource)
            reply = await self._transport.call("PUT", path, body=encode(obj, served.version))
            return served.decode(type(obj), reply, obj.name)

        return await self._call(type(obj), put, obj.name)

    async def _pages(
        self, type: type[T], served: _Served, namespace: str, query: Query, keep: Callable[[T], T]
    ) -> tuple[builtins.list[T], str]:
        def decode(item: Raw) -> T:
            return served.decode(type, replies.item_in(item, served.kind), "", self.notes_unknown_fields)

        objects: builtins.list[T] = []
        quickly = self.quick_readers.get(type)
        while True:
            reply = await self._transport.call("GET", served.path(namespace), query, is_list=True)
            items, resource_version, next_page = replies.page_in(reply, served.kind)
            objects += (keep((quickly and quickly(each)) or decode(each)) for each in items)
            if not next_page:
                return objects, resource_version
            query = {**query, "continue": next_page}


@contextlib.asynccontextmanager
async def connect(
    kubeconfig: Path | None = None, context: str | None = None, *, timings: Timings | None = None
) -> AsyncIterator[Client]:
    """Opens a client for the user's or the pod's cluster. Nothing is sent yet; a bad kubeconfig raises `InputError`."""
    async with _open(find_target(kubeconfig, context), timings=timings) as client:
        yield client


def connect_to(url: str, token: str, authority: str = "") -> contextlib.AbstractAsyncContextManager[Client]:
    """Opens a client without a kubeconfig. `authority` is the certificate to trust, in PEM."""
    cluster = Cluster(server=url, certificate_authority_data=authority.encode())
    return _open(Target(cluster, User(token=token), source=url))


def connect_through(dial: Dial, token: str) -> contextlib.AbstractAsyncContextManager[Client]:
    """Opens a client for a server in this process."""
    return _open(Target(Cluster(server="http://localhost"), User(token=token)), dial)


@contextlib.asynccontextmanager
async def _open(target: Target, dial: Dial | None = None, timings: Timings | None = None) -> AsyncIterator[Client]:
    transport = Transport(target, dial, timings)
    try:
        yield Client(transport, target.namespace)
    finally:
        await transport.close()
