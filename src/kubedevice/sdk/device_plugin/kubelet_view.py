"""Reads what the kubelet says of the devices in use: its pod resources, and its checkpoint."""

import asyncio
import logging
import time
from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from kubedevice.sdk.api.settings import Settings
from kubedevice.sdk.device_plugin.lifetime import KubeletCheckpoint, PodResourcesSnapshot
from kubedevice.system.files import Identity, identity
from kubedevice.wire.device_plugin import KUBELET_SOCKET
from kubedevice.wire.paths import NodePaths
from kubedevice.wire.pod_resources import PodResources, PodResourcesClient
from kubedevice.wire.values import WireError

log = logging.getLogger(__name__)

MOST_FAILURES = 3
REWRITE_SECONDS = 2.0


class _Entry(msgspec.Struct):
    resource: str = msgspec.field(name="ResourceName")
    ids: dict[str, list[str]] = msgspec.field(name="DeviceIDs")
    """By NUMA node."""


class _Data(msgspec.Struct, rename="pascal"):
    pod_device_entries: list[_Entry] | None


class _Checkpoint(msgspec.Struct, rename="pascal"):
    """It is no public API, so any other shape counts as unreadable."""

    data: _Data


class KubeletView:
    """A reader of the kubelet's two accounts of the devices in use: pod resources, and its checkpoint."""

    def __init__(self, paths: NodePaths, node_name: str, matters: bool, settings: Settings) -> None:
        self._socket, self._node_name, self._settings = paths.pod_resources_socket, node_name, settings
        self._path = paths.device_plugins / "kubelet_internal_checkpoint"
        self._level = logging.WARNING if matters else logging.DEBUG
        self.resenders: list[Callable[[], bool]] = []
        """Each sends a resource's list again, if the kubelet listens. That makes it write its checkpoint."""
        self._snapshots: dict[Identity, PodResourcesSnapshot] = {}
        self._client: PodResourcesClient | None = None
        self._asking = asyncio.Lock()
        """Hanging up would cancel another caller's call."""
        self._failures = 0
        self._read_from: Identity | None = None
        self._checkpoint: KubeletCheckpoint | None = None

    @property
    def answers(self) -> bool:
        """One that has answered before may only be restarting, or busy."""
        return self._failures < (MOST_FAILURES if self._snapshots else 1)

    async def snapshot(self) -> PodResourcesSnapshot | None:
        """Lists pod resources, or None if they do not answer. Asking also makes the kubelet forget ended pods."""
        async with self._asking:
            try:
                kubelet, pods = await self._list()
            except WireError as error:
                await self._hang_up()
                self._failures += 1
                if self._failures == MOST_FAILURES:
                    message = "cannot read %s (%s): the devices of ended pods stay held. Is its directory mounted?"
                    log.log(self._level, message, self._socket, error)
                return None
        self._failures, now = 0, time.monotonic()
        if kubelet not in self._snapshots:
            started = now - max(0, time.time() - kubelet.written_ns / 1e9)
            self._snapshots = {kubelet: PodResourcesSnapshot(self._node_name, started, self._settings.timings)}
        self._snapshots[kubelet].update(pods, now)
        return self._snapshots[kubelet]

    async def aclose(self) -> None:
        async with self._asking:
            await self._hang_up()

    async def _list(self) -> tuple[Identity, list[PodResources]]:
        if not (kubelet := identity(self._socket)):
            raise WireError("there is no such socket")
        if kubelet not in self._snapshots:
            await self._hang_up()
        # Kept open, since dialling costs several times as much as the call.
        self._client = self._client or PodResourcesClient(self._socket)
        pods = await self._client.pods(timeout=3)
        # A new kubelet's empty list, booked to the old one, would say that every pod has ended.
        if identity(self._socket) != kubelet:
            raise WireError("the kubelet restarted during the call")
        return kubelet, pods

    async def _hang_up(self) -> None:
        client, self._client = self._client, None
        if client:
            await client.close()

    def has_no_checkpoint(self) -> bool:
        """Then the kubelet has never had a device plugin."""
        return bool(identity(self._path.with_name(KUBELET_SOCKET))) and not identity(self._path)

    def checkpoint(self) -> KubeletCheckpoint | None:
        """The kubelet's checkpoint as it lies there. None if it cannot be read."""
        if (found := identity(self._path)) != self._read_from:
            self._read_from, self._checkpoint = found, self._read() if found else None
        return self._checkpoint

    async def fresh_checkpoint(self) -> KubeletCheckpoint | None:
        """Has the kubelet write its checkpoint, and reads that. None if it cannot be made to."""
        if not self.checkpoint():
            return None
        before, asked = self._read_from, time.monotonic()
        if not any(resend() for resend in self.resenders):
            return None
        while identity(self._path) == before:
            if time.monotonic() - asked > REWRITE_SECONDS:
                return None
            await asyncio.sleep(0.01)
        if checkpoint := self.checkpoint():
            self._checkpoint = replace(checkpoint, as_of=asked)
        return self._checkpoint

    def _read(self) -> KubeletCheckpoint | None:
        try:
            found = msgspec.json.decode(self._path.read_bytes(), type=_Checkpoint)
        except (OSError, ValueError) as error:
            log.debug("cannot read %s: %s", self._path, error)
            return None
        assignments = frozenset(
            (each.resource, frozenset(id for ids in each.ids.values() for id in ids))
            for each in found.data.pod_device_entries or ()
        )
        return KubeletCheckpoint(assignments, can_refresh=self._settings.serves_device_plugin)
