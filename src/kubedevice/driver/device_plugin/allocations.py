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
from kubedevice.driver.device_plugin.ownership import Ownership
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
    """One holding for each set of devices that a container was given. Another instance may make and end them too."""

    def __init__(self, core: Core, catalog: Catalog) -> None:
        self._core, self._catalog, self._ledger = core, catalog, core.ledger
        self.listeners: list[Callable[[], None]] = []
        self._leases: dict[str, Lease] = {}
        self._lock = asyncio.Lock()
        self._news = asyncio.Event()
        undoes = overrides(core.driver, "unprepare") or overrides(core.driver, "unprepare_claim")
        self._kubelet = KubeletView(core.paths.pod_resources_socket, core.node_name, undoes or core.settings.serves_dra)
        self._witnesses = WitnessFile(core.paths.driver_dir(core.driver.name) / "init-containers.json")
        self._ownership = Ownership(core.paths.driver_dir(core.driver.name))
        self._may_have_strangers = core.settings.serves_dra
        self._ledger.needs_cdi = lambda each: not is_plugin_holder(each.claim) or uses_cdi(core.settings, each)

    async def aclose(self) -> None:
        self._ownership.close()
        await self._kubelet.close()

    def held(self) -> dict[str, Device]:
        """By name."""
        return {device.name: device for lease in self._leases.values() for device in lease.devices.values()}

    def renumbered(self) -> set[str]:
        """The names of devices that a pod holds by an earlier id, as after a replug. The kubelet takes them for free.

        None while it does not list its pods, since we would never learn that they are.
        """
        offers = self._core.inventory.offers
        held = (each for lease in self._leases.values() for each in lease.devices.items() if self._kubelet.answers)
        return {each.name for id, each in held if each.name in offers and self._id(offers[each.name].device) != id}

    async def restore(self) -> None:
        """After a reboot the kubelet replays its saved answers without calling Allocate, so all is set up anew."""
        self._follow_ledger()
        saved = self._witnesses.load()
        for lease in self._leases.values():
            lease.witnesses = frozenset(saved.get(lease.uid, ())) or None
            lease.granted, lease.was_listed = time.monotonic() - ADMISSION_SECONDS, not lease.witnesses
            try:
                async with self._ledger.turn(lease.uid):
                    if (holding := self._ledger.holding(lease.uid)) and self._ledger.is_current(holding):
                        self._ledger.write_cdi(holding)
                    elif holding and holding.ready:
                        devices = self._catalog.find(holding.claim.name, (id for _, id in lease.devices))
                        await self._acquire(holding.claim, devices)
                        lease.devices, lease.stamp = self._by_id(devices), self._ledger.stamp(lease.uid)
            except (DriverError, OSError) as error:
                log.warning("cannot set %s up again: %s", _names(lease), error)
        await self._release_ended()

    async def allocate(self, resource: str, ids: Sequence[str]) -> Allocated:
        """Raises DriverError or OSError."""
        devices = self._catalog.find(resource, ids)
        if not devices:
            return Allocated()
        claim, wanted = _holder(resource, ids), self._by_id(devices)
        async with self._lock:
            self._follow_ledger()
            await self._make_way(wanted)
            if overdraws((self.held() | {each.name: each for each in devices}).values()):
                raise DriverError(
                    f"{', '.join(each.name for each in devices)} would overlap a partition that is in use"
                )
            is_new = claim.uid not in self._leases
            lease = self._leases.setdefault(claim.uid, Lease(claim.uid, wanted, time.monotonic()))
            try:
                holding = await self._take(lease, claim, devices)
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
                async with asyncio.timeout(BUSY_SECONDS if self._leases or self._may_have_strangers else IDLE_SECONDS):
                    await self._news.wait()
                await asyncio.sleep(_ADMITTED_SECONDS)
            self._news.clear()
            async with self._lock:
                await self._release_ended()

    def _follow_ledger(self) -> None:
        """Take on the holdings of our resources that an earlier or another instance has made, and drop its releases."""
        before = dict(self._leases)
        try:
            self._ownership.serve(self._catalog.resources)
            stamps = {claim.uid: stamp for claim, stamp in self._ledger.claims() if self._is_ours(claim)}
            for uid in before.keys() - stamps.keys():
                del self._leases[uid]
            for uid, stamp in stamps.items():
                if (uid not in before or before[uid].stamp != stamp) and (holding := self._ledger.holding(uid)):
                    devices = self._by_id([each.device for each in holding.grants])
                    self._leases[uid] = Lease(uid, devices, time.monotonic(), stamp=stamp)
        except (DriverError, OSError) as error:
            log.warning("cannot read the checkpoint: %s", error)
        if self._leases != before:
            self._changed()

    def _is_ours(self, claim: Claim) -> bool:
        def is_wanted() -> bool:
            holding = self._ledger.holding(claim.uid)
            return bool(holding and any(each.device.name in self._core.inventory.offers for each in holding.grants))

        return is_plugin_holder(claim) and self._ownership.covers(claim.name, is_wanted)

    async def _take(self, lease: Lease, claim: Claim, devices: Sequence[Device]) -> Holding:
        async with self._ledger.turn(claim.uid):
            try:
                if (holding := self._ledger.holding(claim.uid)) and self._ledger.is_current(holding):
                    self._ledger.write_cdi(holding)
                    return holding
                return await self._acquire(claim, devices)
            finally:
                lease.stamp = self._ledger.stamp(claim.uid)

    async def _acquire(self, claim: Claim, devices: Sequence[Device]) -> Holding:
        holding = await self._ledger.acquire(claim, self._new_grants(claim, devices))
        log.info("prepared %s for %s", ", ".join(each.name for each in devices), claim.name)
        return holding

    def _new_grants(self, claim: Claim, devices: Sequence[Device]) -> list[Grant]:
        return [Grant(id=f"{claim.uid}-{each.name}", device=each, pool=self._core.node_name) for each in devices]

    def _by_id(self, devices: Sequence[Device]) -> dict[DeviceId, Device]:
        return {self._id(each): each for each in devices}

    def _id(self, device: Device) -> DeviceId:
        return resource_of(self._core.driver.name, device), id_of(device)

    async def _make_way(self, wanted: dict[DeviceId, Device]) -> None:
        """What the last holder left is undone before the next one's set-up, never after it."""
        names = {each.name for each in wanted.values()}
        earlier = [
            lease
            for lease in self._leases.values()
            if any(id in wanted or each.name in names for id, each in lease.devices.items())
        ]
        census = await self._kubelet.census() if earlier else None
        for lease in earlier:
            if not wanted.keys().isdisjoint(lease.devices):
                has_ended = gives_way(lease, census, time.monotonic())
            elif census and not census.has_ended(lease, time.monotonic()):
                raise DriverError(f"a pod still holds {_names(lease)} by an earlier id")
            else:  # without the list, its other devices may well be in use
                has_ended = bool(census) or names >= {each.name for each in lease.devices.values()}
            if has_ended:
                await self._release(lease)

    async def _release_ended(self) -> None:
        answered = self._kubelet.answers
        census = await self._kubelet.census()
        if self._kubelet.answers != answered:
            self._changed()
        self._follow_ledger()
        if not census:
            return
        census.observe(self._leases.values())
        now = time.monotonic()
        ended = [each for each in self._leases.values() if census.has_ended(each, now)]
        # An init container's lease and a later container's may have a device in common.
        staying = {id for each in self._leases.values() if each not in ended for id in each.devices}
        for lease in ended:
            if staying.isdisjoint(lease.devices):
                await self._try_to_release(lease)
        await self._witnesses.save(self._leases.values(), self._ledger)
        self._note_strangers(census)

    def _note_strangers(self, census: Census) -> None:
        if self._core.settings.serves_dra and (census.in_use or census.is_complete(time.monotonic())):
            found = (self._catalog.resources.get(resource, {}).get(id) for resource, id in census.in_use)
            held = self.held()
            strangers = [each for each in found if each and each.name not in held]
            self._core.arbiter.note_strangers(strangers)
            self._may_have_strangers = bool(strangers) or not census.is_complete(time.monotonic())

    async def _try_to_release(self, lease: Lease) -> None:
        try:
            await self._release(lease)
        except (DriverError, OSError) as error:
            if not lease.has_failed:
                log.warning("cannot release %s yet: %s", _names(lease), error)
            lease.has_failed = True

    async def _release(self, lease: Lease) -> None:
        async with self._ledger.turn(lease.uid):
            if (stamp := self._ledger.stamp(lease.uid)) not in (lease.stamp, None):
                return  # another instance has just given the devices out anew
            try:
                await self._ledger.release(lease.uid)
            finally:
                lease.stamp = self._ledger.stamp(lease.uid)
        del self._leases[lease.uid]
        if stamp:
            log.info("released %s", _names(lease))
        self._changed()

    def _changed(self) -> None:
        self._news.set()
        for listener in self.listeners:
            listener()


def _names(lease: Lease) -> str:
    return ", ".join(each.name for each in lease.devices.values())


def _holder(resource: str, ids: Sequence[str]) -> Claim:
    """The same devices give the same uid, and so the CDI ids that the kubelet has saved stay good."""
    digest = hashlib.sha256("\0".join([resource, *sorted(set(ids))]).encode()).hexdigest()
    return Claim(uid=f"plugin-{digest[:20]}", namespace="", name=resource)
