"""Typed calls to the API server, in whichever version it serves."""

import asyncio
import builtins
import contextlib
import random
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from http import HTTPStatus
from pathlib import Path
from typing import NamedTuple, TypeVar
from urllib.parse import quote

from kubedevice.kube.connections import Dial
from kubedevice.kube.errors import ApiError, Forbidden, NotFound, from_status
from kubedevice.kube.kubeconfig import Cluster, Target, User, find_target
from kubedevice.kube.transport import Query, Transport
from kubedevice.model.codec import decode, encode
from kubedevice.model.core import Pod
from kubedevice.model.features import release_of
from kubedevice.model.kinds import RESOURCE_GROUP, Kind, kind_of
from kubedevice.model.meta import Json, Object
from kubedevice.model.versions import convert, with_claim_sources

T = TypeVar("T", bound=Object)

PAGE_SIZE = 500
WATCH_SECONDS = (300, 600)  # at random between these, so that a fleet's watches do not all end together


class _Served(NamedTuple):
    """A kind in the version in which we use it with this server."""

    kind: Kind
    version: str

    def path(self, namespace: str, *rest: str) -> str:
        scope = ("namespaces", namespace) if namespace and self.kind.namespaced else ()
        steps = (quote(each, safe="") for each in (*scope, self.kind.plural, *rest))
        return "/".join((_root(self.kind, self.version), *steps))

    def decode(self, type: type[T], raw: Json) -> T:
        """The items of a list come without their version."""
        if (self.kind.group == RESOURCE_GROUP or type is Pod) and "managedFields" in (raw.get("metadata") or ()):
            # They would be half of a cache's memory. An update that omits them leaves them as they are.
            raw = raw | {"metadata": {key: x for key, x in raw["metadata"].items() if key != "managedFields"}}
        return decode(type, raw | {"apiVersion": self.kind.api_version(self.version)})


class Client:
    """Every call raises `ApiError` when it fails. An empty namespace means all in a list, else the default one."""

    def __init__(self, transport: Transport, default_namespace: str) -> None:
        self.default_namespace = default_namespace
        self._transport = transport
        self._served: dict[type[Object], _Served] = {}
        self._plurals: dict[str, set[str]] = {}
        self._release: int | None = None
        self._discovering = asyncio.Lock()

    async def get(self, type: type[T], name: str, namespace: str = "") -> T:
        served = await self._find(type)
        return served.decode(type, await self._transport.call("GET", self._path_of(served, namespace, name)))

    async def get_whole(self, type: type[Object], name: str, namespace: str = "") -> Json:
        """As the server has it, with the fields that we do not model."""
        return await self._transport.call("GET", self._path_of(await self._find(type), namespace, name))

    async def list(
        self, type: type[T], namespace: str = "", field_selector: str = "", label_selector: str = ""
    ) -> builtins.list[T]:
        objects, _ = await self.snapshot(type, namespace, field_selector, label_selector)
        return objects

    async def snapshot(
        self,
        type: type[T],
        namespace: str = "",
        field_selector: str = "",
        label_selector: str = "",
        keep: Callable[[T], T] = lambda whole: whole,
    ) -> tuple[builtins.list[T], str]:
        """What to `keep` of the objects at one moment, and the resource version from which to watch what follows."""
        served = await self._find(type)
        query = {"fieldSelector": field_selector, "labelSelector": label_selector}
        try:
            return await self._pages(type, served, namespace, {**query, "limit": PAGE_SIZE}, keep)
        except ApiError as error:
            if error.code != HTTPStatus.GONE:
                raise
        # The snapshot expired between two pages, as it might again. One reply cannot.
        return await self._pages(type, served, namespace, query, keep)

    async def watch(
        self,
        type: type[T],
        resource_version: str,
        namespace: str = "",
        field_selector: str = "",
        label_selector: str = "",
    ) -> AsyncGenerator[tuple[str, T], None]:
        """ADDED, MODIFIED, DELETED or BOOKMARK with its object, until the server hangs up. `Informer` goes on."""
        served = await self._find(type)
        seconds = random.randint(*WATCH_SECONDS)
        query: Query = {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": resource_version,
            "fieldSelector": field_selector,
            "labelSelector": label_selector,
            "timeoutSeconds": seconds,
        }
        async with contextlib.aclosing(self._transport.stream(served.path(namespace), query, seconds + 30)) as events:
            async for event in events:
                if event["type"] == "ERROR":
                    raise from_status(event["object"])
                raw = {"metadata": event["object"]["metadata"]} if event["type"] == "BOOKMARK" else event["object"]
                yield event["type"], served.decode(type, raw)

    async def version_of(self, type: type[Object]) -> str:
        """The one that we use with this server. Raises NotFound if it does not serve the kind."""
        return (await self._find(type)).version

    async def release(self) -> int | None:
        """The minor number of the server's version, if it tells."""
        try:
            return release_of(str((await self._transport.call("GET", "/version")).get("gitVersion")))
        except (Forbidden, NotFound):
            return None

    async def create(self, obj: T, dry_run: bool = False) -> T:
        served = await self._find(type(obj))
        path = served.path(obj.namespace or self.default_namespace)
        query = {"dryRun": "All"} if dry_run else {}
        body = encode(obj, served.version)
        if isinstance(obj, Pod) and obj.spec.resource_claims and await self._is_1_30():
            body = with_claim_sources(body)
        reply = await self._transport.call("POST", path, query, body=body)
        return served.decode(type(obj), reply)

    async def create_whole(self, type: type[T], raw: Json, namespace: str = "") -> T:
        """From JSON in the served version, which may have fields that we do not model."""
        served = await self._find(type)
        body = raw | {"apiVersion": served.kind.api_version(served.version), "kind": served.kind.name}
        path = served.path(namespace or self.default_namespace)
        return served.decode(type, await self._transport.call("POST", path, body=body))

    async def update(self, obj: T) -> T:
        """Replace the object. For pods and nodes use `patch`: their fields that we do not model would be lost."""
        return await self._put(obj)

    async def update_status(self, obj: T) -> T:
        return await self._put(obj, "status")

    async def patch(self, type: type[T], name: str, patch: Json, namespace: str = "", status: bool = False) -> T:
        """Apply a JSON merge patch in the model's shape. A `metadata.resourceVersion` in it is a precondition."""
        served = await self._find(type)
        kind = served.kind
        if served.version != kind.versions[0] and patch.get("spec"):
            patch = convert(patch | {"apiVersion": kind.api_version(), "kind": kind.name}, served.version)
        path = self._path_of(served, namespace, name, *["status"] * status)
        reply = await self._transport.call("PATCH", path, body=patch, media_type="application/merge-patch+json")
        return served.decode(type, reply)

    async def delete(
        self, type: type[Object], name: str, namespace: str = "", uid: str = "", grace_seconds: int | None = None
    ) -> None:
        """Given a `uid`, a namesake is spared and `Conflict` raised."""
        options: Json = {"apiVersion": "v1", "kind": "DeleteOptions"}
        if uid:
            options["preconditions"] = {"uid": uid}
        if grace_seconds is not None:
            options["gracePeriodSeconds"] = grace_seconds
        await self._transport.call("DELETE", self._path_of(await self._find(type), namespace, name), body=options)

    async def bind(self, pod: Pod, node_name: str) -> None:
        binding = {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"name": pod.name, "uid": pod.metadata.uid},
            "target": {"apiVersion": "v1", "kind": "Node", "name": node_name},
        }
        path = self._path_of(await self._find(Pod), pod.namespace, pod.name, "binding")
        await self._transport.call("POST", path, body=binding)

    async def _is_1_30(self) -> bool:
        self._release = self._release or await self.release()
        return self._release == 30

    def _path_of(self, served: _Served, namespace: str, name: str, *subresource: str) -> str:
        if name in ("", ".", ".."):  # the path would be the collection's, where DELETE removes everything
            raise NotFound(HTTPStatus.NOT_FOUND, "NotFound", f'no {served.kind.name} can be named "{name}"')
        return served.path(namespace or self.default_namespace, name, *subresource)

    async def _put(self, obj: T, *subresource: str) -> T:
        served = await self._find(type(obj))
        path = self._path_of(served, obj.namespace, obj.name, *subresource)
        return served.decode(type(obj), await self._transport.call("PUT", path, body=encode(obj, served.version)))

    async def _pages(
        self, type: type[T], served: _Served, namespace: str, query: Query, keep: Callable[[T], T]
    ) -> tuple[builtins.list[T], str]:
        objects: builtins.list[T] = []
        while True:
            page = await self._transport.call("GET", served.path(namespace), query)
            objects += (keep(served.decode(type, each)) for each in page.get("items") or ())
            metadata = page.get("metadata") or page.get("listMeta") or {}  # the second in 1.31's lists of slices
            if not metadata.get("continue"):
                return objects, metadata.get("resourceVersion", "")
            query = {**query, "continue": metadata["continue"]}

    async def _find(self, type: type[Object]) -> _Served:
        if type not in self._served:
            kind = kind_of(type)
            self._served[type] = _Served(kind, await self._discover(kind) if kind.group else kind.versions[0])
        return self._served[type]

    async def _discover(self, kind: Kind) -> str:
        """The best version in which the server has the kind. A miss is not remembered: it may be turned on later."""
        async with self._discovering:
            for version in kind.all_versions:
                root = _root(kind, version)
                if root not in self._plurals:
                    self._plurals[root] = await self._plurals_under(root)
                if kind.plural in self._plurals[root]:
                    return version
            self._plurals.clear()
        message = f"the cluster does not serve {kind.plural}.{kind.group} in any of {', '.join(kind.all_versions)}"
        raise NotFound(HTTPStatus.NOT_FOUND, "NotServed", message)

    async def _plurals_under(self, root: str) -> set[str]:
        try:
            return {each["name"] for each in (await self._transport.call("GET", root)).get("resources") or ()}
        except NotFound:
            return set()


def _root(kind: Kind, version: str) -> str:
    return f"/apis/{kind.group}/{version}" if kind.group else f"/api/{version}"


@contextlib.asynccontextmanager
async def connect(kubeconfig: Path | None = None, context: str | None = None) -> AsyncIterator[Client]:
    """A client for the user's or the pod's cluster. Nothing is sent yet; a bad kubeconfig raises `InputError`."""
    async with _open(find_target(kubeconfig, context)) as client:
        yield client


def connect_to(url: str, token: str, authority: str = "") -> contextlib.AbstractAsyncContextManager[Client]:
    """`authority` is the certificate to trust, in PEM."""
    cluster = Cluster(server=url, certificate_authority_data=authority.encode())
    return _open(Target(cluster, User(token=token), source=url))


def connect_through(dial: Dial, token: str) -> contextlib.AbstractAsyncContextManager[Client]:
    """To a server in this process."""
    return _open(Target(Cluster(server="http://localhost"), User(token=token)), dial)


@contextlib.asynccontextmanager
async def _open(target: Target, dial: Dial | None = None) -> AsyncIterator[Client]:
    transport = Transport(target, dial)
    try:
        yield Client(transport, target.namespace)
    finally:
        await transport.close()
