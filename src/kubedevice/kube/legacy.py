"""Clients that show Kubernetes 1.30 through the modern types, so that no other code need know its API.

A claim whose class has no structured parameters shows with `spec.controller`, as in 1.31.
"""

import asyncio
import builtins
import contextlib
import itertools
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable
from functools import partial
from http import HTTPStatus
from typing import Any, TypeVar

from msgspec.structs import replace

from kubedevice.kube.client import Client
from kubedevice.kube.errors import Conflict, NoResourceMatch, NotFound
from kubedevice.kube.informer import Informer
from kubedevice.model.claims import ResourceClaim, ResourceClaimTemplate
from kubedevice.model.codec import from_json, to_json
from kubedevice.model.legacy import v1alpha2
from kubedevice.model.legacy.named_resources import modern_slices, resource_class
from kubedevice.model.legacy.translation import (
    ParameterIndex,
    legacy_claim,
    modern_claim,
    modern_classes,
    modern_template,
)
from kubedevice.model.legacy.v1alpha2 import ResourceClaimParameters, ResourceClass, ResourceClassParameters
from kubedevice.model.meta import Json, NamespacedName, Object
from kubedevice.model.slices import DeviceClass, ResourceSlice

T = TypeVar("T", bound=Object)

_LEGACY_OF: dict[type[Object], type[Object]] = {
    DeviceClass: v1alpha2.ResourceClass,
    ResourceSlice: v1alpha2.ResourceSlice,
    ResourceClaimTemplate: v1alpha2.ResourceClaimTemplate,
    ResourceClaim: v1alpha2.ResourceClaim,
}
_GENERATIONS = 10**9


class TranslatingClient(Client):
    """A client that takes and gives modern claims, slices and classes, and speaks v1alpha2.

    It knows no classes or parameters, so of a claim only the metadata and status tell. That is all a node needs.
    """

    def __init__(self, client: Client) -> None:
        super().__init__(client._transport, client.default_namespace)
        self._parameters = ParameterIndex()
        self._generation = 0
        """Of the classes and parameters. It ends a claim's resource version, since the claim changes with them."""

    def _modern(self, objects: Iterable[Object]) -> list[Any]:
        objects = list(objects)
        modern: list[Object] = [*modern_slices(each for each in objects if isinstance(each, v1alpha2.ResourceSlice))]
        for each in objects:
            if isinstance(each, v1alpha2.ResourceClass):
                modern += modern_classes(each, self._parameters)
            elif isinstance(each, v1alpha2.ResourceClaimTemplate):
                modern.append(modern_template(each, self._parameters))
            elif isinstance(each, v1alpha2.ResourceClaim):
                modern.append(self._modern_claim(each))
        return modern

    def _modern_claim(self, claim: v1alpha2.ResourceClaim) -> Any:
        version = str(int(claim.metadata.resource_version or 0) * _GENERATIONS + self._generation)
        return modern_claim(
            replace(claim, metadata=replace(claim.metadata, resource_version=version)), self._parameters
        )

    async def get(self, type: type[T], name: str, namespace: str = "") -> T:
        if type not in _LEGACY_OF:
            return await super().get(type, name, namespace)
        found: list[T] = self._modern([await super().get(_LEGACY_OF[type], name, namespace)])
        if not found:
            raise NotFound(f'the slice "{name}" belongs to no node', "resourceslices", name)
        return found[0]

    async def snapshot(
        self,
        type: type[T],
        namespace: str = "",
        field_selector: str = "",
        label_selector: str = "",
        keep: Callable[[T], T] = lambda whole: whole,
    ) -> tuple[list[T], str]:
        if type not in _LEGACY_OF:
            return await super().snapshot(type, namespace, field_selector, label_selector, keep)
        objects, version = await super().snapshot(_LEGACY_OF[type], namespace, _fields(field_selector), label_selector)
        return [keep(each) for each in self._modern(objects)], version

    async def watch(
        self,
        type: type[T],
        resource_version: str,
        namespace: str = "",
        field_selector: str = "",
        label_selector: str = "",
    ) -> AsyncGenerator[tuple[str, T], None]:
        is_translated = type in _LEGACY_OF
        fields = _fields(field_selector) if is_translated else field_selector
        changes: AsyncGenerator[tuple[str, Any], None]
        changes = super().watch(_LEGACY_OF.get(type, type), resource_version, namespace, fields, label_selector)
        async with contextlib.aclosing(changes):
            async for change, obj in changes:
                for each in self._modern([obj]) if is_translated else [obj]:
                    yield change, each
                if is_translated:  # the next watch must start from the server's own version
                    yield "BOOKMARK", type(metadata=obj.metadata)

    async def create(self, obj: T, dry_run: bool = False) -> T:
        """A class whose selector 1.30 cannot express is left out."""
        if isinstance(obj, ResourceClaim):
            created: T = self._modern_claim(await super().create(legacy_claim(obj, v1alpha2.ClaimStatus()), dry_run))
            return created
        if not isinstance(obj, DeviceClass):
            return await super().create(obj, dry_run)
        expression = " && ".join(each.cel.expression for each in obj.spec.selectors)
        for each in resource_class(obj.metadata, expression, self.default_namespace):
            await super().create(each, dry_run)
        return obj

    async def _put(self, obj: T, *subresource: str) -> T:
        if not isinstance(obj, ResourceClaim):
            return await super()._put(obj, *subresource)
        stored = await super().get(v1alpha2.ResourceClaim, obj.name, obj.namespace)
        version = stored.metadata.resource_version
        if obj.metadata.resource_version and int(obj.metadata.resource_version) // _GENERATIONS != int(version):
            raise Conflict(HTTPStatus.CONFLICT, "Conflict", f"the claim {obj.full_name} has changed meanwhile")
        wanted = legacy_claim(replace(obj, metadata=replace(obj.metadata, resource_version=version)), stored.status)
        written: T = self._modern_claim(stored if wanted == stored else await super()._put(wanted, *subresource))
        return written

    async def patch(self, type: type[T], name: str, patch: Json, namespace: str = "", status: bool = False) -> T:
        """What 1.30 has no field for, such as the status of devices, is dropped."""
        if type is not ResourceClaim:
            return await super().patch(type, name, patch, namespace, status)
        patched = from_json(type, _merged(to_json(await self.get(type, name, namespace)), patch))
        return await self._put(patched, *["status"] * status)

    async def delete(
        self, type: type[Object], name: str, namespace: str = "", uid: str = "", grace_seconds: int | None = None
    ) -> None:
        await super().delete(_LEGACY_OF.get(type, type), name, namespace, uid, grace_seconds)


def _fields(selector: str) -> str:
    return selector.replace("spec.nodeName", "nodeName").replace("spec.driver", "driverName")


def _merged(value: Any, patch: Any) -> Any:
    if not isinstance(patch, dict):
        return patch
    before = value if isinstance(value, dict) else {}
    merged = before | {key: _merged(before.get(key), each) for key, each in patch.items()}
    return {key: each for key, each in merged.items() if each is not None}


_PARAMETER_KINDS = (ResourceClassParameters, ResourceClaimParameters, ResourceClass)
_Changes = asyncio.Queue[tuple[str, Any]]


@contextlib.asynccontextmanager
async def following_client(client: Client) -> AsyncIterator[Client]:
    """Opens a translating client that follows classes and parameters, so that its claims have their requests."""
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
            kind: Informer(client, kind, on_change=self._parameters_changed) for kind in _PARAMETER_KINDS
        }
        for modern, legacy in _LEGACY_OF.items():
            self.sources.setdefault(legacy, Informer(client, legacy, on_change=partial(self._changed, modern)))
        self._shown: dict[type[Object], dict[NamespacedName, Any]] = {kind: {} for kind in _LEGACY_OF}
        self._watchers: dict[type[Object], dict[str, _Changes]] = {kind: {} for kind in _LEGACY_OF}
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
        if type not in _LEGACY_OF or namespace or field_selector or label_selector:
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

    def _parameters_changed(self, old: Object | None, new: Object | None) -> None:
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
            self._parameters = ParameterIndex(
                each for kind in _PARAMETER_KINDS for each in self.sources[kind].objects.values()
            )
            self._generation += 1
        for kind in (each for each in _LEGACY_OF if each in outdated):
            current = {each.key: each for each in self._modern(self.sources[_LEGACY_OF[kind]].objects.values())}
            for key in self._shown[kind].keys() - current.keys():
                self._withdraw(kind, key)
            for key, obj in current.items():
                if key not in self._shown[kind] or _content(self._shown[kind][key]) != _content(obj):
                    self._show(kind, obj)

    def _show(self, kind: type[Object], obj: Object) -> None:
        self._shown[kind][obj.key] = obj
        for changes in self._watchers[kind].values():
            changes.put_nowait(("MODIFIED", obj))

    def _withdraw(self, kind: type[Object], key: NamespacedName) -> None:
        if obj := self._shown[kind].pop(key, None):
            for changes in self._watchers[kind].values():
                changes.put_nowait(("DELETED", obj))


def _content(obj: Object) -> Object:
    """A new generation of the parameters is by itself no change to a claim."""
    return replace(obj, metadata=replace(obj.metadata, resource_version="")) if isinstance(obj, ResourceClaim) else obj
