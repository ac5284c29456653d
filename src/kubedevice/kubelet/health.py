"""The health of devices: what DRA drivers say of it, and what a container's status shows."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from kubedevice.kubelet.devices import DeviceManager
from kubedevice.kubelet.runtime import ClaimUse, claims_used
from kubedevice.kubelet.timings import Timings
from kubedevice.model.core import Container, Pod, ResourceHealth, ResourceStatus
from kubedevice.model.releases import HEALTH_MESSAGE, HEALTH_STATUS, Release
from kubedevice.wire.dra import HEALTH_VERSIONS, HealthClient
from kubedevice.wire.dra_manager_state import ClaimState
from kubedevice.wire.values import DeviceHealth, WireError

log = logging.getLogger(__name__)


class _Stream:
    """The word of one instance of a driver."""

    def __init__(self, on_change: Callable[[], None]) -> None:
        self.devices: dict[tuple[str, str], DeviceHealth] = {}
        self._expiries: dict[tuple[str, str], float] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._on_change = on_change

    def hear(self, reports: Sequence[tuple[DeviceHealth, float]] = ()) -> None:
        """Take in devices, each with the seconds for which its state holds, and drop those whose time is up."""
        loop = asyncio.get_running_loop()
        now, before = loop.time(), self.devices
        heard = before | {(each.pool, each.device): each for each, _ in reports}
        expiries = self._expiries | {(each.pool, each.device): now + seconds for each, seconds in reports}
        self._expiries = {key: expiry for key, expiry in expiries.items() if expiry > now}
        self.devices = {key: heard[key] for key in self._expiries}
        if self._timer:
            self._timer.cancel()
        self._timer = loop.call_at(min(self._expiries.values()), self.hear) if self._expiries else None
        if self.devices != before:
            self._on_change()

    def end(self) -> None:
        self._expiries.clear()
        self.hear()


class DriverHealth:
    """What DRA drivers say of their devices' health, for as long as it is fresh."""

    def __init__(
        self, release: Release, gates: Mapping[str, bool], on_change: Callable[[], None], timings: Timings
    ) -> None:
        self._release, self._gates, self._on_change, self._timings = release, gates, on_change, timings
        self._streams: dict[str, list[_Stream]] = {}

    def of(self, driver: str, pool: str, device: str) -> DeviceHealth:
        """The latest instance that knows the device decides."""
        known = (each.devices.get((pool, device)) for each in reversed(self._streams.get(driver, ())))
        return next(filter(None, known), DeviceHealth(pool, device, "unknown"))

    async def follow(self, driver: str, endpoint: Path, advertised: Sequence[str]) -> None:
        """Listen to one instance until cancelled, or until it turns out to have no such service."""
        if not self._gates.get(HEALTH_STATUS.name):
            return
        has_v1 = self._release.has_health_v1 and HEALTH_VERSIONS[0] in advertised
        version = HEALTH_VERSIONS[0 if has_v1 else -1]
        self._streams.setdefault(driver, []).append(stream := _Stream(self._on_change))
        try:
            while True:
                try:
                    await self._listen(endpoint, version, stream)
                except WireError as error:
                    if error.code == "UNIMPLEMENTED":
                        return
                    log.debug("the health stream of %s ended: %s", driver, error)
                await asyncio.sleep(self._timings.health_reopen)
        finally:
            self._streams[driver].remove(stream)

    async def _listen(self, endpoint: Path, version: str, stream: _Stream) -> None:
        try:
            async with HealthClient(endpoint) as client, contextlib.aclosing(client.watch_timed(version)) as messages:
                async for message in messages:
                    stream.hear([self._as_read(*each) for each in message])
        finally:
            stream.end()

    def _as_read(self, health: DeviceHealth, seconds: int) -> tuple[DeviceHealth, float]:
        """Older kubelets know neither a device's own timeout nor its message."""
        message = health.message if self._gates.get(HEALTH_MESSAGE.name) else ""
        if len(encoded := message.encode()) > 1024:
            message = encoded[:1021].decode(errors="ignore") + "..."
        fresh_for = seconds if seconds > 0 and self._release.reads_health_timeout else self._timings.health_fresh
        return DeviceHealth(health.pool, health.device, health.state, message), fresh_for


def health_in(
    pod: Pod, container: Container, claims: Mapping[str, ClaimState], drivers: DriverHealth, devices: DeviceManager
) -> tuple[ResourceStatus, ...]:
    """The health of a container's devices, as `allocatedResourcesStatus` shows it."""
    shown: dict[str, dict[str, ResourceHealth]] = {}
    for use in claims_used(pod, container):
        if claim := claims.get(use.claim_name):
            shown.setdefault(use.label, {}).update((each.resource_id, each) for each in _of_claim(use, claim, drivers))
    for resource, assignment in devices.assigned(pod.metadata.uid, container.name).items():
        shown[resource] = {id: ResourceHealth(id, devices.plugins.health(resource, id)) for id in assignment.ids}
    return tuple(ResourceStatus(name, tuple(each.values())) for name, each in shown.items() if each)


def _of_claim(use: ClaimUse, claim: ClaimState, drivers: DriverHealth) -> Iterator[ResourceHealth]:
    """An API server refuses a status with a repeated ID, so a device whose first CDI ID is taken goes by its name."""
    taken = set()
    for driver, devices in claim.devices.items():
        for device in filter(use.includes, devices):
            has_own_id = device.cdi_ids and device.cdi_ids[0] not in taken
            resource_id = device.cdi_ids[0] if has_own_id else f"{driver}/{device.pool}/{device.device}"
            taken.add(resource_id)
            health = drivers.of(driver, device.pool, device.device)
            yield ResourceHealth(resource_id, health.state.capitalize(), health.message)
