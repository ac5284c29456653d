"""Keeps the leases in step with the kubelet: ends them, mends them, and tells DRA of devices that others gave out."""

import asyncio
import logging
import time
from contextlib import suppress

from kubedevice.sdk.api.errors import DriverError
from kubedevice.sdk.context import DriverContext
from kubedevice.sdk.device_plugin import lifetime
from kubedevice.sdk.device_plugin.allocations import AllocationManager, holder
from kubedevice.sdk.device_plugin.kubelet_view import KubeletView
from kubedevice.sdk.device_plugin.lifetime import (
    Allocation,
    DeviceId,
    KubeletCheckpoint,
    PodResourcesSnapshot,
    has_ended,
    is_held,
)
from kubedevice.sdk.device_plugin.resources import ResourceIndex, id_of
from kubedevice.sdk.state.gc import GarbageCollector
from kubedevice.sdk.state.prepared import PLUGIN_UID_PREFIX, PreparedClaim, PreparedDevice
from kubedevice.system.files import Identity, identity

log = logging.getLogger(__name__)

IDLE_SECONDS = 30.0
BUSY_SECONDS = 2.0
ADMITTED_SECONDS = 0.3
REFRESH_SECONDS = 15.0
"""Between requests for the kubelet's checkpoint while nothing seems to change. Each costs it a write to the disk."""


class Reconciler:
    """It is also the `Holders` of its sweep."""

    def __init__(
        self, core: DriverContext, catalog: ResourceIndex, kubelet: KubeletView, allocations: AllocationManager
    ) -> None:
        self._core, self._ledger, self._catalog = core, core.ledger, catalog
        self._kubelet, self._allocations, self._leases = kubelet, allocations, allocations.leases
        self.sweep = GarbageCollector(core.ledger, self)
        self._news = asyncio.Event()
        self._census: PodResourcesSnapshot | None = None
        self._record: KubeletCheckpoint | None = None
        self._refreshed: tuple[object, float] = None, 0.0
        """What the kubelet said when its checkpoint was last refreshed, and when."""
        self._given_out: set[DeviceId] | None = None
        """By the kubelet, once that is known."""
        self._once_ours: set[DeviceId] = set()
        self._cdi_seen: Identity | None = None
        self._awaiting: set[str] = set()
        """The uids of records that cannot be mended before the kubelet says more."""
        allocations.listeners.append(self._news.set)

    def look_soon(self) -> None:
        self._news.set()

    async def start(self) -> None:
        """After a reboot the kubelet replays its saved answers without calling Allocate, so all is set up anew."""
        self._allocations.follow_ledger()
        saved = self._allocations.witnesses.load()
        for lease in self._leases.values():
            lease.witnesses = frozenset(saved.get(lease.uid, ()))
            lease.granted = time.monotonic() - lifetime.ADMISSION_SECONDS
        await self._ask_kubelet()
        await self.sweep.once()
        await self._act()
        if self._core.settings.api == "both" and self._given_out is None:
            log.warning("DRA gets no device until the kubelet says which ones it has given to pods")

    async def keep_looking(self) -> None:
        stirred = time.monotonic()
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._pause(time.monotonic() - stirred)):
                    await self._news.wait()
                stirred = time.monotonic()
                await asyncio.sleep(ADMITTED_SECONDS)
            self._news.clear()
            if self._core.settings.serves_device_plugin or self._leases or self._damaged():
                await self._ask_kubelet()
            await self._act()

    def _pause(self, calm_seconds: float) -> float:
        """A pod that has run for long is unlikely to end this second, and each look costs CPU."""
        if self._allocations.stuck():
            return BUSY_SECONDS
        is_waiting = self._core.arbiter.holders or self._core.arbiter.is_blind
        return min(IDLE_SECONDS / 3, max(BUSY_SECONDS, calm_seconds / 10)) if is_waiting else IDLE_SECONDS

    def note_strangers(self) -> None:
        if self._core.settings.serves_device_plugin and self._given_out is not None:
            uses = (use for each in self._core.arbiter.holders.values() for use in each.uses)
            unknown = self._given_out - {(each.holder.name, id_of(each.device)) for each in uses if each.by_plugin}
            found, held = (self._catalog.given_out_as(*id) for id in sorted(unknown)), self._allocations.held()
            self._core.arbiter.note_strangers([each for each in found if each and each.name not in held])

    async def _ask_kubelet(self) -> None:
        answered = self._kubelet.answers
        # One that is granted while we ask may be missing from the answer.
        settled = [each for each in self._leases.values() if not each.workers]
        census, record = await self._kubelet.census(), self._kubelet.record()
        if self._kubelet.answers != answered:
            self._allocations.changed()
        if census:
            census.observe(settled)
            self._allocations.note_pods(census)
        if record and self._needs_refresh(census, record) and (fresh := await self._kubelet.fresh_record()):
            record, self._refreshed = fresh, (_gist(census, fresh), time.monotonic())
        self._census, self._record = census, record
        listed = census.in_use if census else set()
        if record:
            # An older kubelet keeps the pod that it admitted last in its checkpoint, even once that has ended.
            self._once_ours = (self._once_ours & record.in_use) | {id for each in settled for id in each.devices}
            self._given_out = listed | (record.in_use - self._once_ours)
        elif census and census.is_complete:
            self._given_out = listed
        elif self._given_out is not None or self._kubelet.has_no_checkpoint():
            self._given_out = listed | (self._given_out or set())

    def _needs_refresh(self, census: PodResourcesSnapshot | None, record: KubeletCheckpoint) -> bool:
        """Only devices that pod resources do not account for need the checkpoint."""
        leased = {id for each in self._leases.values() if not each.workers and not each.ended for id in each.devices}
        ours = {(resource, id) for resource, id in record.in_use if id in self._catalog.resources.get(resource, ())}
        unlisted = (leased | ours) - (census.in_use if census else set())
        gist, when = self._refreshed
        is_due = gist != _gist(census, record) or time.monotonic() - when > REFRESH_SECONDS
        return bool(unlisted - record.in_use or (unlisted and is_due))

    async def _act(self) -> None:
        self._allocations.follow_ledger()
        now, census, record = time.monotonic(), self._census, self._record
        ended = {each for each in self._leases.values() if not each.workers and has_ended(each, census, record, now)}
        # An init container's lease and a later container's may have a device in common.
        staying = {id for each in self._leases.values() if each not in ended and not each.ended for id in each.devices}
        for lease in self._leases.values():
            if lease in ended and (lease.ended or staying.isdisjoint(lease.devices)):
                self._allocations.release(lease)
        self.note_strangers()
        if self._has_lost_cdi() or self._can_mend():
            self.sweep.hasten()
        await self._allocations.witnesses.save(list(self._leases.values()), self._ledger)

    def _has_lost_cdi(self) -> bool:
        before, self._cdi_seen = self._cdi_seen, identity(self._core.paths.cdi_dir)
        return self._cdi_seen != before and any(map(self._ledger.has_lost_cdi, self._leases))

    def _can_mend(self) -> bool:
        self._awaiting &= self._leases.keys()
        is_wanted = any(self._is_alive(self._leases[uid]) for uid in self._awaiting)
        is_wanted &= self._core.settings.serves_device_plugin
        return is_wanted or bool(self._damaged() and self._knows_all_holders())

    def _knows_all_holders(self) -> bool:
        return bool(self._record or (self._census and self._census.is_complete) or self._kubelet.has_no_checkpoint())

    def _is_alive(self, lease: Allocation) -> bool:
        is_fresh = self._record and self._record.as_of > lease.granted
        return not lease.ended and is_held(lease, self._census, self._record if is_fresh else None)

    def _damaged(self) -> set[str]:
        return {each for each in self._ledger.damaged if each.startswith(PLUGIN_UID_PREFIX)}

    def covers(self, holding: PreparedClaim) -> bool:
        lease = self._leases.get(holding.claim.uid)
        return bool(lease and not lease.workers and self._core.settings.serves_device_plugin)

    def doubted(self, uids: list[str]) -> list[str]:
        """None: those that end are seen to much sooner."""
        return []

    async def rebuild(self) -> None:
        """A uid is a digest of the ids, so it is found again among the sets that the kubelet knows of."""
        if not (uids := self._damaged()) or not self._knows_all_holders():
            return
        known = [each for source in (self._census, self._record) if source for each in source.assignments]
        singles = ((resource, frozenset([id])) for resource, ids in self._catalog.resources.items() for id in ids)
        found = {uid: each for each in (*singles, *known) if (uid := holder(*each).uid) in uids}
        for uid in uids:
            async with self._ledger.turn(uid):
                if uid in found:
                    claim = holder(*found[uid])
                    grants = self._allocations.new_grants(claim, self._catalog.find(*found[uid]))
                    await self._ledger.mend(
                        uid, PreparedClaim(claim, self._ledger.boot_id, False, tuple(map(PreparedDevice, grants)))
                    )
                    self._awaiting.add(uid)
                elif not self._ledger.holding(uid):
                    await self._ledger.release(uid)
        self._allocations.follow_ledger()

    async def restore(self, holding: PreparedClaim) -> None:
        """The kubelet never asks again. One that is not ready may also be half released, so it needs a sign of life."""
        self._awaiting.discard(uid := holding.claim.uid)
        if not (lease := self._leases.get(uid)) or lease.ended or self._ledger.is_current(holding):
            return
        if not holding.ready and not self._is_alive(lease):
            self._awaiting.add(uid)
            return
        try:
            await self._allocations.prepare_again(lease, holding.claim)
        except DriverError as error:
            raise DriverError(f"cannot set {', '.join(lease.names)} up again: {error}") from error


def _gist(census: PodResourcesSnapshot | None, record: KubeletCheckpoint) -> object:
    return census and (set(census.first_seen), census.in_use), record.assignments
