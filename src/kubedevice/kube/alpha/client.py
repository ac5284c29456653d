"""A client that takes and gives modern claims, slices and classes, and speaks v1alpha2. Other kinds pass through."""

import contextlib
from collections.abc import AsyncGenerator, Callable, Iterable
from http import HTTPStatus
from typing import Any, TypeVar

from msgspec.structs import replace

from kubedevice.kube.client import Client
from kubedevice.kube.errors import Conflict, NotFound
from kubedevice.model.alpha import v1alpha2
from kubedevice.model.alpha.catalog import Catalog
from kubedevice.model.alpha.classes import resource_class
from kubedevice.model.alpha.named import modern_slices
from kubedevice.model.alpha.translation import alpha_claim, modern_claim, modern_classes, modern_template
from kubedevice.model.claims import ResourceClaim, ResourceClaimTemplate
from kubedevice.model.codec import from_json, to_json
from kubedevice.model.meta import Json, Object
from kubedevice.model.slices import DeviceClass, ResourceSlice

T = TypeVar("T", bound=Object)

ALPHA_OF: dict[type[Object], type[Object]] = {
    DeviceClass: v1alpha2.ResourceClass,
    ResourceSlice: v1alpha2.ResourceSlice,
    ResourceClaimTemplate: v1alpha2.ResourceClaimTemplate,
    ResourceClaim: v1alpha2.ResourceClaim,
}
_EDITIONS = 10**9


class TranslatingClient(Client):
    """It knows no classes or parameters, so of a claim only the metadata and status tell. That is all a node needs."""

    def __init__(self, client: Client) -> None:
        super().__init__(client._transport, client.default_namespace)
        self._catalog = Catalog()
        self._edition = 0
        """Of the catalog. It ends a claim's resource version, since the claim changes with its parameters."""

    def _modern(self, objects: Iterable[Object]) -> list[Any]:
        objects = list(objects)
        modern: list[Object] = [*modern_slices(each for each in objects if isinstance(each, v1alpha2.ResourceSlice))]
        for each in objects:
            if isinstance(each, v1alpha2.ResourceClass):
                modern += modern_classes(each, self._catalog)
            elif isinstance(each, v1alpha2.ResourceClaimTemplate):
                modern.append(modern_template(each, self._catalog))
            elif isinstance(each, v1alpha2.ResourceClaim):
                modern.append(self._modern_claim(each))
        return modern

    def _modern_claim(self, claim: v1alpha2.ResourceClaim) -> Any:
        version = str(int(claim.metadata.resource_version or 0) * _EDITIONS + self._edition)
        return modern_claim(replace(claim, metadata=replace(claim.metadata, resource_version=version)), self._catalog)

    async def get(self, type: type[T], name: str, namespace: str = "") -> T:
        if type not in ALPHA_OF:
            return await super().get(type, name, namespace)
        found: list[T] = self._modern([await super().get(ALPHA_OF[type], name, namespace)])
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
        if type not in ALPHA_OF:
            return await super().snapshot(type, namespace, field_selector, label_selector, keep)
        objects, version = await super().snapshot(ALPHA_OF[type], namespace, _fields(field_selector), label_selector)
        return [keep(each) for each in self._modern(objects)], version

    async def watch(
        self,
        type: type[T],
        resource_version: str,
        namespace: str = "",
        field_selector: str = "",
        label_selector: str = "",
    ) -> AsyncGenerator[tuple[str, T], None]:
        is_translated = type in ALPHA_OF
        fields = _fields(field_selector) if is_translated else field_selector
        changes: AsyncGenerator[tuple[str, Any], None]
        changes = super().watch(ALPHA_OF.get(type, type), resource_version, namespace, fields, label_selector)
        async with contextlib.aclosing(changes):
            async for change, obj in changes:
                for each in self._modern([obj]) if is_translated else [obj]:
                    yield change, each
                if is_translated:  # the next watch must start from the server's own version
                    yield "BOOKMARK", type(metadata=obj.metadata)

    async def create(self, obj: T, dry_run: bool = False) -> T:
        """A class whose selector 1.30 cannot express is left out."""
        if isinstance(obj, ResourceClaim):
            created: T = self._modern_claim(await super().create(alpha_claim(obj, v1alpha2.ClaimStatus()), dry_run))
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
        if obj.metadata.resource_version and int(obj.metadata.resource_version) // _EDITIONS != int(version):
            raise Conflict(HTTPStatus.CONFLICT, "Conflict", f"the claim {obj.full_name} has changed meanwhile")
        wanted = alpha_claim(replace(obj, metadata=replace(obj.metadata, resource_version=version)), stored.status)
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
        await super().delete(ALPHA_OF.get(type, type), name, namespace, uid, grace_seconds)


def _fields(selector: str) -> str:
    return selector.replace("spec.nodeName", "nodeName").replace("spec.driver", "driverName")


def _merged(value: Any, patch: Any) -> Any:
    if not isinstance(patch, dict):
        return patch
    before = value if isinstance(value, dict) else {}
    merged = before | {key: _merged(before.get(key), each) for key, each in patch.items()}
    return {key: each for key, each in merged.items() if each is not None}
