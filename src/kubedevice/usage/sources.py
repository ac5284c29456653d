"""Asks a node's kubelet, and follows the node's objects in the API server if there is one to ask."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from kubedevice.allocator import Inventory
from kubedevice.kube import ApiError, Client, Informer, NoResourceMatch, NotFound, connect
from kubedevice.model.claims import Allocation, DeviceAllocation, DeviceResult, ResourceClaim
from kubedevice.model.core import Container, Pod, PodSpec, PodStatus, Resources
from kubedevice.model.kinds import kind_of
from kubedevice.model.meta import Object, ObjectMeta
from kubedevice.model.problems import InputError
from kubedevice.model.slices import DeviceClass, DeviceTaintRule, ResourceSlice
from kubedevice.system.tasks import Background, backoff
from kubedevice.usage.devices import DeviceUse, Usage
from kubedevice.usage.node import Listing, NodeObjects, node_devices, unlisted_claims
from kubedevice.usage.published import partitions_of, resources_of
from kubedevice.wire.pod_resources import VERSIONS, PodResources, PodResourcesClient
from kubedevice.wire.values import WireError

log = logging.getLogger(__name__)

ANSWER_SECONDS = 5.0
FIRST_DELAY, LONGEST_DELAY = 1.0, 120.0
_NOTHING = Allocation()
_LOSSES: dict[type[Object], str] = {
    ResourceSlice: "idle DRA devices, attributes and taints are missing",
    Pod: "the state of idle DRA devices is unknown, and claims that the kubelet does not list are missing",
    DeviceTaintRule: "the taints of rules are missing",
    DeviceClass: "classes, and the taints of rules for a class, are missing",
}
"""In the order of `NodeObjects`."""


class NodeAccess(NamedTuple):
    """A node's name, and how to reach its kubelet and its cluster."""

    node: str
    socket: Path
    versions: tuple[str, ...] = VERSIONS
    kubeconfig: Path | None = None
    context: str | None = None


async def ask_kubelet(access: NodeAccess) -> Listing:
    """Lists the kubelet's pods and devices. It dials anew, since a restart replaces the socket. Raises WireError."""
    async with PodResourcesClient(access.socket, access.versions) as client:
        for attempt in range(1, 5):
            try:
                return await _listing(client, "v1" in access.versions)
            except WireError as error:
                if "rate limit" not in str(error):  # which all of a node's monitors share
                    raise
            await asyncio.sleep(backoff(attempt, 0.05, 1))
        return await _listing(client, "v1" in access.versions)


async def _listing(client: PodResourcesClient, has_v1: bool) -> Listing:
    pods = await client.pods()
    try:
        return Listing(pods, await client.allocatable() if has_v1 else None)
    except WireError as error:
        if error.code not in ("UNIMPLEMENTED", "UNKNOWN"):  # the second if its feature gate is off
            raise
        return Listing(pods)


class NodeWatcher:
    """Watches a node's objects in the API server. What cannot be listed is done without, and tried again."""

    def __init__(self, access: NodeAccess) -> None:
        self._access, self._on_node = access, f"spec.nodeName={access.node}"
        self._has_asked_server = False
        self._agreed_on: set[PodResources] = set()
        """What the kubelet listed when the server last confirmed our watch of pods."""
        self.client: Client | None = None
        self._informers: dict[type[Object], Informer[Any]] = {}
        self._allocations: dict[tuple[str, str], Allocation] = {}
        """By a pod's uid and a claim's name. An allocation does not change under a bound pod."""
        self._has_complained = False

    async def devices(self, listing: Listing) -> list[DeviceUse]:
        """The node's devices, given what its kubelet has just listed. Raises WireError.

        Asking the API server can take seconds, in which a pod may start. So the kubelet is then asked again, and the
        objects say nothing of a pod that it did not list the first time.
        """
        self._has_asked_server = False
        objects = await self._objects(listing)
        latest = await ask_kubelet(self._access) if self._has_asked_server else listing
        if not latest.pod_keys() <= listing.pod_keys():
            objects = objects._replace(has_pods=False)
        return node_devices(self._access.node, latest, objects)

    def watched(self, kind: type[Object]) -> list[Any]:
        """The objects of that kind, or none if they cannot be listed."""
        return list(self._informers[kind].objects.values()) if kind in self._informers else []

    async def _objects(self, listing: Listing) -> NodeObjects:
        slices, pods, rules, classes = map(self.watched, _LOSSES)
        current = await self._current_pods(listing, pods)
        pods = pods if current is None else current
        wanted = {(pod.metadata.uid, name): pod for pod, _, name in unlisted_claims(listing.pods, pods)}
        self._allocations = {
            key: each for key, each in self._allocations.items() if key in wanted and each is not _NOTHING
        }
        with suppress(TimeoutError):
            async with asyncio.timeout(ANSWER_SECONDS):
                for key in wanted.keys() - self._allocations.keys():
                    await self._read_claim(key, wanted[key])
        allocations = {(wanted[key].namespace, key[1]): each for key, each in self._allocations.items()}
        return NodeObjects(slices, pods, rules, classes, allocations, has_pods=current is not None)

    async def _current_pods(self, listing: Listing, watched: list[Pod]) -> list[Pod] | None:
        """The node's pods, or None if we cannot tell. The server is asked if our watch may have missed one.

        The kubelet gives no uids, so only a working watch shows that a pod was not replaced by one of the same name.
        """
        if not self.client or Pod not in self._informers:
            return None
        unfinished = {pod.key for pod in watched if not pod.finished}
        knows_all = all((pod.namespace, pod.name) in unfinished or pod in self._agreed_on for pod in listing.pods)
        if knows_all and not self._informers[Pod].may_lag:
            return watched
        self._has_asked_server = True
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                listed = await self.client.list(Pod, field_selector=self._on_node)
        except (ApiError, TimeoutError):
            return None
        if {pod.metadata.uid for pod in listed} == {pod.metadata.uid for pod in watched}:
            self._agreed_on = set(listing.pods)
        return listed

    async def _read_claim(self, key: tuple[str, str], pod: Pod) -> None:
        assert self.client
        self._has_asked_server = True
        try:
            allocation = (await self.client.get(ResourceClaim, key[1], pod.namespace)).status.allocation
        except NotFound:
            allocation = None
        except ApiError as error:
            if not self._has_complained:
                log.warning("the state of idle DRA devices is unknown: cannot get resourceclaims: %s", error)
            self._has_complained = True
            return
        # A pod that bypassed the scheduler holds nothing, and another pod may yet have its claim allocated.
        # But one that runs has been given something, even if its claim was since deleted by force.
        if allocation or pod.status.phase != "Running":
            self._allocations[key] = allocation or _NOTHING

    async def follow(self, client: Client, kind: type[Object], tried: asyncio.Event) -> None:
        selector = self._on_node if kind in (ResourceSlice, Pod) else ""
        for failures in count(1):
            try:
                async with Informer(client, kind, field_selector=selector, keep=_needed) as self._informers[kind]:
                    tried.set()
                    await asyncio.Future()
            except ApiError as error:
                if failures == 1 and not isinstance(error, NoResourceMatch):
                    log.warning("%s: cannot list %s: %s", _LOSSES[kind], kind_of(kind).plural, error)
            tried.set()
            await asyncio.sleep(backoff(failures, FIRST_DELAY, LONGEST_DELAY))


def _needed(whole: Object) -> Object:
    if not isinstance(whole, Pod):
        return whole
    given = whole.metadata
    metadata = ObjectMeta(given.name, namespace=given.namespace, uid=given.uid, resource_version=given.resource_version)
    containers = (Container(c.name, resources=Resources(claims=c.resources.claims)) for c in whole.spec.containers)
    spec = PodSpec(tuple(containers), resource_claims=whole.spec.resource_claims)
    status = PodStatus(
        whole.status.phase,
        resource_claim_statuses=whole.status.resource_claim_statuses,
        extended_resource_claim_status=whole.status.extended_resource_claim_status,
    )
    return Pod(metadata, spec, status)


@asynccontextmanager
async def watching_node(access: NodeAccess) -> AsyncIterator[NodeWatcher]:
    """Runs a NodeWatcher. Raises InputError only for a kubeconfig or context that was asked for by name."""
    watcher = NodeWatcher(access)
    async with AsyncExitStack() as stack:
        try:
            client = watcher.client = await stack.enter_async_context(connect(access.kubeconfig, access.context))
        except InputError as error:
            if access.kubeconfig or access.context:
                raise
            log.warning("without a cluster, %s: %s", _LOSSES[ResourceSlice], error)
        else:
            background = await stack.enter_async_context(Background())
            tried = {kind: asyncio.Event() for kind in _LOSSES}
            for kind, event in tried.items():
                background.start(watcher.follow(client, kind, event))
            with suppress(TimeoutError):
                async with asyncio.timeout(ANSWER_SECONDS):
                    for event in tried.values():
                        await event.wait()
            for kind in (kind for kind, event in tried.items() if not event.is_set()):
                log.warning("%s: the API server has not answered yet", _LOSSES[kind])
        yield watcher


async def usage_on_node(access: NodeAccess) -> Usage:
    """The node's devices now. Raises InputError."""
    try:
        await ask_kubelet(access)  # so that a wrong socket is reported before any wait for the API server
        async with watching_node(access) as watcher:
            devices = await watcher.devices(listing := await ask_kubelet(access))
            inventory = Inventory((), watcher.watched(ResourceSlice), watcher.watched(DeviceClass))
    except WireError as error:
        raise InputError(describe_failure(access.socket, error)) from None
    unlisted = ["the kubelet does not list its plugins' idle devices; in v1alpha1 it does not list claims either"]
    for each in devices:
        if each.driver and each.holders:
            inventory.hold(each.id, Allocation(DeviceAllocation((DeviceResult("", *each.id),))))
    return Usage(
        devices,
        unlisted if listing.allocatable is None else [],
        partitions=partitions_of(inventory),
        classes=resources_of(inventory),
    )


def describe_failure(socket: Path, error: WireError) -> str:
    """Says why the kubelet could not be asked, naming a missing socket or permission if that is the cause."""
    cause = str(error)
    try:
        socket.stat()
        cause = cause if os.access(socket, os.W_OK) else "Permission denied"
    except OSError as failure:
        cause = str(failure.strerror)
    return f"cannot ask the kubelet at {socket}: {cause}"
