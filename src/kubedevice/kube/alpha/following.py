"""A translating client for the control plane. It follows classes and parameters, so its claims have their requests."""

import asyncio
import builtins
import contextlib
import itertools
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from functools import partial
from typing import Any, TypeVar

from msgspec.structs import replace

from kubedevice.kube.alpha.client import ALPHA_OF, TranslatingClient
from kubedevice.kube.client import Client
from kubedevice.kube.errors import NoResourceMatch
from kubedevice.kube.informer import Informer
from kubedevice.model.alpha.catalog import Catalog
from kubedevice.model.alpha.v1alpha2 import ResourceClaimParameters, ResourceClass, ResourceClassParameters
from kubedevice.model.claims import ResourceClaim, ResourceClaimTemplate
from kubedevice.model.meta import Object
from kubedevice.model.slices import DeviceClass, ResourceSlice

T = TypeVar("T", bound=Object)

_CATALOG = (ResourceClassParameters, ResourceClaimParameters, ResourceClass)
_Changes = asyncio.Queue[tuple[str, Any]]


@contextlib.asynccontextmanager
async def following_client(client: Client) -> AsyncIterator[Client]:
    following = _FollowingClient(client)
    async with contextlib.AsyncExitStack() as stack:
        for informer in following.sources.values():
            with contextlib.suppress(NoResourceMatch):  # a resource that is switched off has no objects
                await stack.enter_async_context(informer)
        yield following


class _FollowingClient(TranslatingClient):
    """Informers of the modern types are fed from here, since one change of the server may be many of theirs."""

    def __init__(self, client: Client) -> None:
        super().__init__(client)
        self.sources: dict[type[Object], Informer[Any]] = {
            kind: Informer(client, kind, on_change=self._catalog_changed) for kind in _CATALOG
        }
        for modern, alpha in ALPHA_OF.items():
            self.sources.setdefault(alpha, Informer(client, alpha, on_change=partial(self._changed, modern)))
        self._shown: dict[type[Object], dict[tuple[str, str], Any]] = {kind: {} for kind in ALPHA_OF}
        self._watchers: dict[type[Object], dict[str, _Changes]] = {kind: {} for kind in ALPHA_OF}
        self._tickets = (f"watch-{number}" for number in itertools.count())
        self._outdated: set[type[Object]] = set()

    async def list(
        self, type: type[T], namespace: str = "", field_selector: str = "", label_selector: str = ""
    ) -> builtins.list[T]:
        return (await super().snapshot(type, namespace, field_selector, label_selector))[0]

    async def snapshot(
        self,
        type: type[T],
        namespace: str = "",
        field_selector: str = "",
        label_selector: str = "",
        keep: Callable[[T], T] = lambda whole: whole,
    ) -> tuple[builtins.list[T], str]:
        if type not in ALPHA_OF or namespace or field_selector or label_selector:
            return await super().snapshot(type, namespace, field_selector, label_selector, keep)
        self._catch_up()
        self._watchers[type][ticket := next(self._tickets)] = asyncio.Queue()
        return [keep(each) for each in self._shown[type].values()], ticket

    async def watch(
        self,
        type: type[T],
        resource_version: str,
        namespace: str = "",
        field_selector: str = "",
        label_selector: str = "",
    ) -> AsyncGenerator[tuple[str, T], None]:
        if changes := self._watchers.get(type, {}).get(resource_version):
            try:
                while True:
                    yield await changes.get()
            finally:
                del self._watchers[type][resource_version]
        events = super().watch(type, resource_version, namespace, field_selector, label_selector)
        async with contextlib.aclosing(events):
            async for event in events:
                yield event

    def _catalog_changed(self, old: Object | None, new: Object | None) -> None:
        self._outdate(DeviceClass, ResourceClaimTemplate, ResourceClaim)

    def _changed(self, kind: type[Object], old: Object | None, new: Object | None) -> None:
        if kind is ResourceSlice:  # each knows how many its pool has
            self._outdate(kind)
        elif new:
            self._catch_up()
            self._show(kind, self._modern([new])[0])
        elif old:
            self._withdraw(kind, old.key)

    def _outdate(self, *kinds: type[Object]) -> None:
        """A burst of changes is translated once."""
        if not self._outdated:
            asyncio.get_running_loop().call_soon(self._catch_up)
        self._outdated.update(kinds)

    def _catch_up(self) -> None:
        outdated, self._outdated = self._outdated, set()
        if DeviceClass in outdated:
            self._catalog = Catalog(each for kind in _CATALOG for each in self.sources[kind].objects.values())
            self._edition += 1
        for kind in (each for each in ALPHA_OF if each in outdated):
            current = {each.key: each for each in self._modern(self.sources[ALPHA_OF[kind]].objects.values())}
            for key in self._shown[kind].keys() - current.keys():
                self._withdraw(kind, key)
            for key, obj in current.items():
                if key not in self._shown[kind] or _content(self._shown[kind][key]) != _content(obj):
                    self._show(kind, obj)

    def _show(self, kind: type[Object], obj: Object) -> None:
        self._shown[kind][obj.key] = obj
        for changes in self._watchers[kind].values():
            changes.put_nowait(("MODIFIED", obj))

    def _withdraw(self, kind: type[Object], key: tuple[str, str]) -> None:
        if obj := self._shown[kind].pop(key, None):
            for changes in self._watchers[kind].values():
                changes.put_nowait(("DELETED", obj))


def _content(obj: Object) -> Object:
    """A new edition of the catalog is by itself no change to a claim."""
    return replace(obj, metadata=replace(obj.metadata, resource_version="")) if isinstance(obj, ResourceClaim) else obj
