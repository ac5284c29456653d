"""Reads a running cluster, as far as the account may. It only ever lists."""

import asyncio
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from kubedevice.analysis.permissions import Gap
from kubedevice.kube import ApiError, Client, Forbidden, NoResourceMatch, connect
from kubedevice.model.claims import ResourceClaim, ResourceClaimTemplate
from kubedevice.model.core import Event, Namespace, Node, Pod
from kubedevice.model.kinds import kind_of
from kubedevice.model.meta import Object
from kubedevice.model.problems import InputError
from kubedevice.model.slices import DeviceClass, DeviceTaintRule, ResourceSlice

T = TypeVar("T", bound=Object)

_KINDS = (Node, Namespace, DeviceClass, DeviceTaintRule, ResourceSlice, ResourceClaimTemplate, ResourceClaim, Pod)


@dataclass
class LiveObjects:
    objects: list[Object] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)


def read_cluster(kubeconfig: Path | None, context: str | None, own_namespaces: Collection[str]) -> LiveObjects:
    """What may not be listed everywhere is listed in `own_namespaces`. Raises InputError."""

    async def read() -> LiveObjects:
        async with connect(kubeconfig, context) as client:
            return await _Reading(client, own_namespaces).snapshot()

    try:
        return asyncio.run(read())
    except ApiError as error:
        raise InputError(f"cannot read the cluster: {error}") from None


class _Reading:
    def __init__(self, client: Client, own_namespaces: Collection[str]) -> None:
        self._client = client
        self._own_namespaces = sorted(own_namespaces)
        self._gaps: list[Gap] = []

    async def snapshot(self) -> LiveObjects:
        objects = [each for kind in _KINDS for each in await self._everywhere(kind)]
        if (release := await self._client.release()) and release.has_v1alpha2:
            from kubedevice.model.legacy.v1alpha2 import READ_FOR_PLANNING

            objects += [each for kind in READ_FOR_PLANNING for each in await self._everywhere(kind)]
        pods = sorted((each for each in objects if isinstance(each, Pod)), key=lambda p: p.metadata.creation_timestamp)
        objects = [each for each in objects if not isinstance(each, Pod)] + list(pods)
        stuck = {pod.namespace for pod in pods if pod.spec.node_name and pod.status.phase in ("Pending", "Failed")}
        for namespace in sorted(stuck):
            objects += await self._list(Event, namespace) or []
        if not any(gap.kind is Node for gap in self._gaps):
            # What a deleted node has left behind must not bring it back.
            nodes = {"", *(each.name for each in objects if isinstance(each, Node))}
            objects = [o for o in objects if not isinstance(o, ResourceSlice | Pod) or o.spec.node_name in nodes]
        return LiveObjects(objects, self._gaps)

    async def _everywhere(self, kind: type[Object]) -> list[Object]:
        found = await self._list(kind, "")
        if found is not None or not kind_of(kind).namespaced:
            return found or []
        return [each for namespace in self._own_namespaces for each in await self._list(kind, namespace) or ()]

    async def _list(self, kind: type[T], namespace: str) -> list[T] | None:
        try:
            return await self._client.list(kind, namespace)
        except Forbidden:
            self._gaps.append(Gap(kind, namespace))
            return None
        except NoResourceMatch:
            return []  # a kind that is not served has no objects
