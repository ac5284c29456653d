"""Keeps the allocations in step with the kubelet."""

import asyncio
import logging
import time
from collections.abc import Iterable
from contextlib import suppress

from kubedevice.sdk.api.errors import DriverError
from kubedevice.sdk.context import DriverContext
from kubedevice.sdk.device_plugin.allocations import AllocationManager, holder
from kubedevice.sdk.device_plugin.kubelet_view import KubeletView
from kubedevice.sdk.device_plugin.lifetime import (
    Allocation,
    DeviceId,
    Evidence,
    KubeletCheckpoint,
    PodResourcesSnapshot,
)
from kubedevice.sdk.device_plugin.resources import ResourceIndex, id_of
from kubedevice.sdk.state.gc import GarbageCollector
from kubedevice.sdk.state.prepared import PLUGIN_UID_PREFIX, Api, Phase, PreparedClaim, PreparedDevice
from kubedevice.system.files import Identity, identity

log = logging.getLogger(__name__)


class Reconciler:
    """Releases allocations whose pods have ended, and tells DRA of the devices that an earlier plugin gave out.

    It also repairs damaged or outdated records, as the `Holders` of its garbage collector.
    """

    def __init__(
        self, context: DriverContext, index: ResourceIndex, kubelet: KubeletView, manager: AllocationManager
    ) -> None:
        self._context, self._state, self._index = context, context.state, index
        self._kubelet, self._manager, self._allocations = kubelet, manager, manager.by_uid
        self._timings = context.settings.timings
        self.gc = GarbageCollector(context.state, self, self._timings)
        self._news = asyncio.Event()
        self._snapshot: PodResourcesSnapshot | None = None
        self._checkpoint: KubeletCheckpoint | None = None
        self._refreshed: tuple[object, float] = None, 0.0
        """What the kubelet said when its checkpoint was last refreshed, and when."""
        self._given_out: set[DeviceId] | None = None
        """By the kubelet, once that is known."""
        self._once_ours: set[DeviceId] = set()
        self._cdi_seen: Identity | None = None
        self._awaiting: set[str] = set()
        """The uids of records that cannot be repaired before the kubelet says more."""
        manager.listeners.append(self._news.set)

    def look_soon(self) -> None:
        self._news.set()

    async def start(self) -> None:
        """After a reboot the kubelet replays its saved answers without calling Allocate, so all is set up anew."""
        self._manager.follow_checkpoint()
        saved = self._manager.owners.load()
        for allocation in self._allocations.values():
            allocation.owners = frozenset(saved.get(allocation.uid, ()))
            allocation.granted = time.monotonic() - self._timings.admission
        await self._ask_kubelet()
        await self.gc.collect()
        await self._act()
        if self._context.settings.api == "both" and self._given_out is None:
            log.warning("DRA gets no device until the kubelet says which ones it has given to pods")

    async def run(self) -> None:
        stirred = time.monotonic()
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._pause(time.monotonic() - stirred)):
                    await self._news.wait()
                stirred = time.monotonic()
                await asyncio.sleep(self._timings.reconcile_after_allocate)
            self._news.clear()
            if self._context.settings.serves_device_plugin or self._allocations or self._damaged():
                await self._ask_kubelet()
            await self._act()

    def _pause(self, calm_seconds: float) -> float:
        """A pod that has run for long is unlikely to end this second, and each look costs CPU."""
        idle, busy = self._timings.reconcile_idle, self._timings.reconcile_busy
        if self._manager.stuck():
            return busy
        is_waiting = self._context.guard.holders or self._context.guard.awaits_kubelet
        return min(idle / 3, max(busy, calm_seconds / 10)) if is_waiting else idle

    def note_foreign_allocations(self) -> None:
        if self._context.settings.serves_device_plugin and self._given_out is not None:
            ours = (each for each in self._context.guard.uses() if each.api is Api.DEVICE_PLUGIN)
            unknown = self._given_out - {(each.holder.name, id_of(each.device)) for each in ours}
            found, held = (self._index.given_out_as(*id) for id in sorted(unknown)), self._manager.held()
            self._context.guard.note_foreign_allocations([each for each in found if each and each.name not in held])

    async def _ask_kubelet(self) -> None:
        answered = self._kubelet.answers
        # One that is granted while we ask may be missing from the answer.
        settled = self._idle()
        snapshot, checkpoint = await self._kubelet.snapshot(), self._kubelet.checkpoint()
        if self._kubelet.answers != answered:
            self._manager.changed()
        if snapshot:
            snapshot.observe(settled)
            self._manager.note_pods(snapshot)
        if (
            checkpoint
            and self._needs_refresh(snapshot, checkpoint)
            and (fresh := await self._kubelet.fresh_checkpoint())
        ):
            checkpoint, self._refreshed = fresh, (_gist(snapshot, fresh), time.monotonic())
        self._snapshot, self._checkpoint = snapshot, checkpoint
        listed = snapshot.in_use if snapshot else set()
        if checkpoint:
            # An older kubelet keeps the pod that it admitted last in its checkpoint, even once that has ended.
            self._once_ours = (self._once_ours & checkpoint.in_use) | _ids(settled)
            self._given_out = listed | (checkpoint.in_use - self._once_ours)
        elif snapshot and snapshot.is_complete:
            self._given_out = listed
        elif self._given_out is not None or self._kubelet.has_no_checkpoint():
            self._given_out = listed | (self._given_out or set())

    def _idle(self) -> list[Allocation]:
        return [each for each in self._allocations.values() if not each.workers]

    def _needs_refresh(self, snapshot: PodResourcesSnapshot | None, checkpoint: KubeletCheckpoint) -> bool:
        """Only devices that pod resources do not account for need the checkpoint."""
        allocated = _ids(each for each in self._idle() if not each.ended)
        ours = {(resource, id) for resource, id in checkpoint.in_use if id in self._index.resources.get(resource, ())}
        unlisted = (allocated | ours) - (snapshot.in_use if snapshot else set())
        gist, when = self._refreshed
        is_due = gist != _gist(snapshot, checkpoint) or time.monotonic() - when > self._timings.checkpoint_refresh
        return bool(unlisted - checkpoint.in_use or (unlisted and is_due))

    async def _act(self) -> None:
        self._manager.follow_checkpoint()
        evidence = Evidence(self._snapshot, self._checkpoint, time.monotonic(), self._timings)
        ended = set(filter(evidence.has_ended, self._idle()))
        # An init container's allocation and a later container's may have a device in common.
        staying = _ids(each for each in self._allocations.values() if each not in ended and not each.ended)
        for allocation in self._allocations.values():
            if allocation in ended and (allocation.ended or staying.isdisjoint(allocation.devices)):
                self._manager.release(allocation)
        self.note_foreign_allocations()
        if self._has_lost_cdi() or self._can_repair():
            self.gc.run_soon()
        await self._manager.owners.save(list(self._allocations.values()), self._state)

    def _has_lost_cdi(self) -> bool:
        before, self._cdi_seen = self._cdi_seen, identity(self._context.paths.cdi_dir)
        return self._cdi_seen != before and any(map(self._state.has_lost_cdi, self._allocations))

    def _can_repair(self) -> bool:
        self._awaiting &= self._allocations.keys()
        is_wanted = any(self._is_alive(self._allocations[uid]) for uid in self._awaiting)
        is_wanted &= self._context.settings.serves_device_plugin
        return is_wanted or bool(self._damaged() and self._knows_all_holders())

    def _knows_all_holders(self) -> bool:
        is_listed = self._snapshot and self._snapshot.is_complete
        return bool(self._checkpoint or is_listed or self._kubelet.has_no_checkpoint())

    def _is_alive(self, allocation: Allocation) -> bool:
        is_fresh = self._checkpoint and self._checkpoint.as_of > allocation.granted
        sources = self._snapshot, self._checkpoint if is_fresh else None
        return not allocation.ended and any(map(allocation.is_in, sources))

    def _damaged(self) -> set[str]:
        return {each for each in self._state.damaged if each.startswith(PLUGIN_UID_PREFIX)}

    def covers(self, prepared: PreparedClaim) -> bool:
        allocation = self._allocations.get(prepared.claim.uid)
        return bool(allocation and not allocation.workers and self._context.settings.serves_device_plugin)

    def doubted(self, uids: list[str]) -> list[str]:
        """None: those that end are seen to much sooner."""
        return []

    async def rebuild(self) -> None:
        """A uid is a digest of the ids, so it is found again among the sets that the kubelet knows of."""
        if not (uids := self._damaged()) or not self._knows_all_holders():
            return
        known = [each for source in (self._snapshot, self._checkpoint) if source for each in source.assignments]
        singles = ((resource, frozenset([id])) for resource, ids in self._index.resources.items() for id in ids)
        found = {uid: each for each in (*singles, *known) if (uid := holder(*each).uid) in uids}
        for uid in uids:
            async with self._state.lock(uid):
                if uid in found:
                    claim = holder(*found[uid])
                    grants = self._manager.new_grants(claim, self._index.find(*found[uid]))
                    devices = tuple(map(PreparedDevice, grants))
                    await self._state.repair(uid, PreparedClaim(claim, self._state.boot_id, Phase.UNFINISHED, devices))
                    self._awaiting.add(uid)
                elif not self._state.get(uid):
                    await self._state.release(uid)
        self._manager.follow_checkpoint()

    async def restore(self, prepared: PreparedClaim) -> None:
        """The kubelet never asks again. An unfinished one may also be half released, so it needs a sign of life."""
        self._awaiting.discard(uid := prepared.claim.uid)
        if not (allocation := self._allocations.get(uid)) or allocation.ended or self._state.is_current(prepared):
            return
        if prepared.phase is not Phase.PREPARED and not self._is_alive(allocation):
            self._awaiting.add(uid)
            return
        try:
            await self._manager.prepare_again(allocation, prepared.claim)
        except DriverError as error:
            raise DriverError(f"cannot set {allocation.label} up again: {error}") from error


def _ids(allocations: Iterable[Allocation]) -> set[DeviceId]:
    return {id for each in allocations for id in each.devices}


def _gist(snapshot: PodResourcesSnapshot | None, checkpoint: KubeletCheckpoint) -> object:
    return snapshot and (set(snapshot.first_seen), snapshot.in_use), checkpoint.assignments
