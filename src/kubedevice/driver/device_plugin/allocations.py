"""Takes the kubelet's allocations through the ledger, and gives them up when their pods have ended."""

import asyncio
import hashlib
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from kubedevice.driver.base import overrides
from kubedevice.driver.core import Core
from kubedevice.driver.device_plugin.catalog import Catalog, id_of, overdraws, resource_of
from kubedevice.driver.device_plugin.kubelet_view import KubeletView, WitnessFile
from kubedevice.driver.device_plugin.leases import ADMISSION_SECONDS, Census, DeviceId, Lease, gives_way
from kubedevice.driver.device_plugin.responses import response_for, uses_cdi
from kubedevice.driver.devices import Device
from kubedevice.driver.errors import DriverError
from kubedevice.driver.grants import Claim, Grant
from kubedevice.driver.holdings import Holding, is_plugin_holder
from kubedevice.wire.device_plugin import Allocated

log = logging.getLogger(__name__)

IDLE_SECONDS = 10.0
BUSY_SECONDS = 2.0
_ADMITTED_SECONDS = 0.3


class Allocations:
    """One holding for each set of devices that a container was given."""

    def __init__(self, core: Core, catalog: Catalog) -> None:
        self._core, self._catalog, self._ledger = core, catalog, core.ledger
        self.listeners: list[Callable[[], None]] = []
        self._leases: dict[str, Lease] = {}
        self._lock = asyncio.Lock()
        self._news = asyncio.Event()
        undoes = overrides(core.driver, "unprepare") or overrides(core.driver, "unprepare_claim")
        self._kubelet = KubeletView(core.paths.pod_resources_socket, core.node_name, undoes or core.settings.serves_dra)
        self._witnesses = WitnessFile(core.paths.driver_dir(core.driver.name) / "init-containers.json")
        self._ledger.needs_cdi = lambda each: not is_plugin_holder(each.claim) or uses_cdi(core.settings, each)

    def held(self) -> dict[str, Device]:
        """By name."""
        return {device.name: device for lease in self._leases.values() for device in lease.devices.values()}

    async def restore(self) -> None:
        """After a reboot the kubelet replays its saved answers without calling Allocate, so all is set up anew."""
        for holding in [each for each in self._ledger.holdings() if is_plugin_holder(each.claim)]:
            uid, devices = holding.claim.uid, self._by_id([each.device for each in holding.grants])
            witnesses = frozenset(self._witnesses.saved.get(uid, ())) or None
            self._leases[uid] = Lease(uid, devices, time.monotonic() - ADMISSION_SECONDS, not witnesses, witnesses)
            try:
                if self._ledger.is_current(holding):
                    self._ledger.write_cdi(holding)
                elif holding.ready:
                    await self._acquire(
                        holding.claim, self._catalog.find(holding.claim.name, (id for _, id in devices))
                    )
            except (DriverError, OSError) as error:
                log.warning("cannot set %s up again: %s", ", ".join(each.name for each in devices.values()), error)
        await self._release_ended()

    async def allocate(self, resource: str, ids: Sequence[str]) -> Allocated:
        """Raises DriverError or OSError."""
        devices = self._catalog.find(resource, ids)
        if not devices:
            return Allocated()
        claim, wanted = _holder(resource, ids), self._by_id(devices)
        async with self._lock:
            await self._make_way(wanted)
            if overdraws((self.held() | {each.name: each for each in devices}).values()):
                raise DriverError(
                    f"{', '.join(each.name for each in devices)} would overlap a partition that is in use"
                )
            is_new = claim.uid not in self._leases
            lease = self._leases.setdefault(claim.uid, Lease(claim.uid, wanted, time.monotonic()))
            try:
                holding = self._ledger.holding(claim.uid)
                if holding and self._ledger.is_current(holding):
                    self._ledger.write_cdi(holding)
                else:
                    holding = await self._acquire(claim, devices)
                return response_for(self._core.settings, self._core.driver.name, holding)
            except (DriverError, OSError):
                if is_new:
                    await self._try_to_release(lease)
                raise
            finally:
                lease.granted = time.monotonic()
                self._changed()

    def grants(self, resource: str, ids: Sequence[str]) -> list[Grant]:
        """Raises DriverError."""
        claim = _holder(resource, ids)
        holding = self._ledger.holding(claim.uid)
        return holding.grants if holding else self._new_grants(claim, self._catalog.find(resource, ids))

    async def keep_releasing(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(
                    BUSY_SECONDS if self._leases or self._core.settings.serves_dra else IDLE_SECONDS
                ):
                    await self._news.wait()
                await asyncio.sleep(_ADMITTED_SECONDS)
            self._news.clear()
            async with self._lock:
                await self._release_ended()

    async def _acquire(self, claim: Claim, devices: Sequence[Device]) -> Holding:
        holding = await self._ledger.acquire(claim, self._new_grants(claim, devices))
        log.info("prepared %s for %s", ", ".join(each.name for each in devices), claim.name)
        return holding

    def _new_grants(self, claim: Claim, devices: Sequence[Device]) -> list[Grant]:
        return [Grant(id=f"{claim.uid}-{each.name}", device=each, pool=self._core.node_name) for each in devices]

    def _by_id(self, devices: Sequence[Device]) -> dict[DeviceId, Device]:
        return {(resource_of(self._core.driver.name, each), id_of(each)): each for each in devices}

    async def _make_way(self, wanted: dict[DeviceId, Device]) -> None:
        """What the last holder left is undone before the next one's set-up, never after it."""
        earlier = [each for each in self._leases.values() if not wanted.keys().isdisjoint(each.devices)]
        census = await self._kubelet.census() if earlier else None
        for lease in earlier:
            if gives_way(lease, census, time.monotonic()):
                await self._release(lease)

    async def _release_ended(self) -> None:
        if not (census := await self._kubelet.census()):
            return
        census.observe(self._leases.values())
        now = time.monotonic()
        ended = [each for each in self._leases.values() if census.has_ended(each, now)]
        # An init container's lease and a later container's may have a device in common.
        staying = {id for each in self._leases.values() if each not in ended for id in each.devices}
        for lease in ended:
            if staying.isdisjoint(lease.devices):
                await self._try_to_release(lease)
        self._witnesses.save(self._leases.values())
        self._note_strangers(census)

    def _note_strangers(self, census: Census) -> None:
        if self._core.settings.serves_dra and (census.in_use or census.is_complete(time.monotonic())):
            found = (self._catalog.resources.get(resource, {}).get(id) for resource, id in census.in_use)
            held = self.held()
            self._core.arbiter.note_strangers([each for each in found if each and each.name not in held])

    async def _try_to_release(self, lease: Lease) -> None:
        try:
            await self._release(lease)
        except (DriverError, OSError) as error:
            if not lease.has_failed:
                log.warning("cannot release %s yet: %s", ", ".join(each.name for each in lease.devices.values()), error)
            lease.has_failed = True

    async def _release(self, lease: Lease) -> None:
        was_held = self._ledger.holding(lease.uid) is not None
        await self._ledger.release(lease.uid)
        del self._leases[lease.uid]
        if was_held:
            log.info("released %s", ", ".join(each.name for each in lease.devices.values()))
        self._changed()

    def _changed(self) -> None:
        self._news.set()
        for listener in self.listeners:
            listener()


def _holder(resource: str, ids: Sequence[str]) -> Claim:
    """The same devices give the same uid, and so the CDI ids that the kubelet has saved stay good."""
    digest = hashlib.sha256("\0".join([resource, *sorted(set(ids))]).encode()).hexdigest()
    return Claim(uid=f"plugin-{digest[:20]}", namespace="", name=resource)
