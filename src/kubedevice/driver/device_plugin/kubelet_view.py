"""Reads the kubelet's pod resources, and keeps what a restart of the driver could not learn from them again."""

import logging
import time
from collections.abc import Collection
from pathlib import Path

import msgspec

from kubedevice.driver.device_plugin.leases import Census, Lease
from kubedevice.driver.ledger import Ledger
from kubedevice.system.files import remove, write_atomically
from kubedevice.wire.pod_resources import PodResourcesClient
from kubedevice.wire.values import WireError

log = logging.getLogger(__name__)

FORMAT = 1


def identity(socket: Path) -> tuple[int, int] | None:
    """It changes when the socket is made anew, even with the same inode."""
    try:
        found = socket.stat()
    except OSError:
        return None
    return found.st_ino, found.st_mtime_ns


class KubeletView:
    def __init__(self, socket: Path, node_name: str, matters: bool) -> None:
        self._socket, self._node_name = socket, node_name
        self._level = logging.WARNING if matters else logging.DEBUG
        self._censuses: dict[tuple[int, int], Census] = {}
        self._failures = 0
        self._client: PodResourcesClient | None = None

    async def close(self) -> None:
        if client := self._client:
            self._client = None
            await client.close()

    @property
    def answers(self) -> bool:
        return not self._failures

    async def census(self) -> Census | None:
        """None while the kubelet does not answer."""
        try:
            if not (kubelet := identity(self._socket)):
                raise WireError("there is no such socket")
            if kubelet not in self._censuses:
                await self.close()
            self._client = self._client or PodResourcesClient(self._socket)  # dialling costs more than asking
            pods = await self._client.pods(timeout=3)
        except WireError as error:
            await self.close()
            self._failures += 1
            if self._failures == 3:  # the kubelet may only be restarting
                log.log(
                    self._level, "cannot read %s (%s): no device is released until it is reused", self._socket, error
                )
            return None
        self._failures, now = 0, time.monotonic()
        if kubelet not in self._censuses:
            self._censuses = {kubelet: Census(self._node_name, now - max(0, time.time() - kubelet[1] / 1e9))}
        self._censuses[kubelet].record(pods, now)
        return self._censuses[kubelet]


class _File(msgspec.Struct):
    format: int
    witnesses: dict[str, list[str]]


class WitnessFile:
    """A release must read what earlier ones wrote. Other processes keep their leases in it too."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._ours = self.load()

    def load(self) -> dict[str, list[str]]:
        try:
            return msgspec.json.decode(self._path.read_bytes(), type=_File).witnesses
        except (OSError, msgspec.DecodeError):
            return {}

    async def save(self, leases: Collection[Lease], ledger: Ledger) -> None:
        if (ours := {each.uid: sorted(each.witnesses) for each in leases if each.witnesses}) == self._ours:
            return
        try:
            async with ledger.turn(self._path.name):
                others = {claim.uid for claim, _ in ledger.claims()} - {each.uid for each in leases}
                if witnesses := {uid: pods for uid, pods in self.load().items() if uid in others} | ours:
                    write_atomically(self._path, msgspec.json.encode(_File(FORMAT, witnesses)))
                else:
                    remove(self._path)
            self._ours = ours
        except OSError as error:
            log.warning("cannot write %s: %s", self._path, error)
