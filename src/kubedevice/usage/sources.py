"""Asks a node's kubelet, and follows the node's objects in the API server if there is one to ask."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from kubedevice.kube import ApiError, Client, Informer, NotFound, connect
from kubedevice.model.core import Pod, PodStatus
from kubedevice.model.kinds import kind_of
from kubedevice.model.meta import Object, ObjectMeta
from kubedevice.model.problems import InputError
from kubedevice.model.slices import DeviceClass, DeviceTaintRule, ResourceSlice
from kubedevice.system.background import Background
from kubedevice.system.backoff import backoff
from kubedevice.usage.devices import Usage
from kubedevice.usage.node import Context, Listing, node_devices
from kubedevice.wire.pod_resources import VERSIONS, PodResourcesClient
from kubedevice.wire.values import WireError

log = logging.getLogger(__name__)

FIRST_ANSWER_SECONDS = 5.0
FIRST_DELAY, LONGEST_DELAY = 1.0, 120.0
_LOSSES: dict[type[Object], str] = {
    ResourceSlice: "idle DRA devices, attributes and taints are missing",
    Pod: "finished pods may be listed",
    DeviceTaintRule: "the taints of rules are missing",
    DeviceClass: "the taints of rules for a class are missing",
}
"""In the order of `Context`."""


class Station(NamedTuple):
    node: str
    socket: Path
    versions: tuple[str, ...] = VERSIONS
    kubeconfig: Path | None = None
    context: str | None = None


async def ask_kubelet(station: Station) -> Listing:
    """Dials anew, since a restart replaces the socket. Raises WireError."""
    async with PodResourcesClient(station.socket, station.versions) as client:
        for attempt in count(1):
            try:
                return await _listing(client, "v1" in station.versions)
            except WireError as error:
                # All of a node's monitors share one limit.
                if "rate limit" not in str(error) or attempt == 5:
                    raise
                await asyncio.sleep(backoff(attempt, 0.05, 1))
    raise AssertionError


async def _listing(client: PodResourcesClient, has_v1: bool) -> Listing:
    pods = await client.pods()
    try:
        return Listing(pods, await client.allocatable() if has_v1 else None)
    except WireError as error:
        if error.code not in ("UNIMPLEMENTED", "UNKNOWN"):  # the second if its feature gate is off
            raise
        return Listing(pods)


class Surroundings:
    """Whatever cannot be listed is done without, and tried again."""

    def __init__(self) -> None:
        self.informers: dict[type[Object], Informer[Any]] = {}

    def context(self) -> Context:
        known = (self.informers[kind].objects.values() if kind in self.informers else () for kind in _LOSSES)
        return Context(*map(list, known))

    async def follow(self, client: Client, kind: type[Object], node: str, tried: asyncio.Event) -> None:
        selector = f"spec.nodeName={node}" if kind in (ResourceSlice, Pod) else ""
        for failures in count(1):
            try:
                async with Informer(client, kind, field_selector=selector, keep=_needed) as self.informers[kind]:
                    tried.set()
                    await asyncio.Future()
            except ApiError as error:
                if failures == 1 and not isinstance(error, NotFound):
                    log.warning("%s: cannot list %s: %s", _LOSSES[kind], kind_of(kind).plural, error)
            tried.set()
            await asyncio.sleep(backoff(failures, FIRST_DELAY, LONGEST_DELAY))


def _needed(whole: Object) -> Object:
    if not isinstance(whole, Pod):
        return whole
    given = whole.metadata
    metadata = ObjectMeta(given.name, namespace=given.namespace, uid=given.uid, resource_version=given.resource_version)
    return Pod(metadata, status=PodStatus(whole.status.phase))


@asynccontextmanager
async def surroundings(station: Station) -> AsyncIterator[Surroundings]:
    """Raises InputError only for a kubeconfig or context that was asked for by name."""
    known = Surroundings()
    async with AsyncExitStack() as stack:
        try:
            client = await stack.enter_async_context(connect(station.kubeconfig, station.context))
        except InputError as error:
            if station.kubeconfig or station.context:
                raise
            log.warning("without a cluster, %s: %s", _LOSSES[ResourceSlice], error)
        else:
            background = await stack.enter_async_context(Background())
            tried = {kind: asyncio.Event() for kind in _LOSSES}
            for kind, event in tried.items():
                background.start(known.follow(client, kind, station.node, event))
            with suppress(TimeoutError):
                async with asyncio.timeout(FIRST_ANSWER_SECONDS):
                    for event in tried.values():
                        await event.wait()
            for kind in (kind for kind, event in tried.items() if not event.is_set()):
                log.warning("%s: the API server has not answered yet", _LOSSES[kind])
        yield known


async def usage_on_node(station: Station) -> Usage:
    """Raises InputError."""
    try:
        listing = await ask_kubelet(station)
    except WireError as error:
        raise InputError(complaint(station.socket, error)) from None
    async with surroundings(station) as known:
        devices = node_devices(station.node, listing, known.context())
    untold = ["the kubelet does not list its plugins' idle devices; in v1alpha1 it does not list claims either"]
    return Usage(devices, untold if listing.allocatable is None else [])


def complaint(socket: Path, error: WireError) -> str:
    cause = str(error)
    try:
        socket.stat()
        cause = cause if os.access(socket, os.W_OK) else "Permission denied"
    except OSError as failure:
        cause = str(failure.strerror)
    return f"cannot ask the kubelet at {socket}: {cause}"
