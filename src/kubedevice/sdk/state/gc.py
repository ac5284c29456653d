"""Goes over the checkpoint now and then, for what a reboot, a damaged record or a lost file has left."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from typing import Protocol

from kubedevice.sdk.api.errors import DriverError
from kubedevice.sdk.api.settings import Timings
from kubedevice.sdk.state.manager import StateManager
from kubedevice.sdk.state.prepared import PreparedClaim
from kubedevice.system.tasks import backoff

log = logging.getLogger(__name__)

_AT_ONCE = 8


class Holders(Protocol):
    """What one API knows of those who hold devices through it. Methods raise DriverError or OSError."""

    def covers(self, prepared: PreparedClaim) -> bool: ...

    def doubted(self, uids: list[str]) -> list[str]:
        """Those of the holders, all set up, that may have ended."""

    async def rebuild(self) -> None:
        """Repair the checkpoint's damaged records."""

    async def restore(self, prepared: PreparedClaim) -> None:
        """Prepare it again if its holder is alive and its set-up does not stand. The caller holds its lock."""


class GarbageCollector:
    """Restores or releases the claims of one API, at intervals and on request."""

    def __init__(self, state: StateManager, holders: Holders, timings: Timings) -> None:
        self._state, self._holders, self._timings = state, holders, timings
        self._due = asyncio.Event()
        self._failures = 0

    def run_soon(self) -> None:
        """Brings the next pass forward, unless it is backing off."""
        if not self._failures:
            self._due.set()

    async def run(self, at_once: bool) -> None:
        if at_once:
            await self.collect()
        while True:
            interval = self._timings.gc_interval
            with suppress(TimeoutError):
                async with asyncio.timeout(backoff(self._failures, 1, interval) if self._failures else interval):
                    await self._due.wait()
            await self.collect()

    async def collect(self) -> None:
        """Makes one pass. CDI files come first, since they need nobody's answer."""
        self._due.clear()
        standing, fallen, well = [], [], True
        for prepared in self._state.prepared_claims():
            if not self._holders.covers(prepared):
                continue
            if self._state.is_current(prepared):
                standing.append(prepared.claim.uid)
                well &= await self._attempt(self._restore_cdi, prepared.claim.uid)
            else:
                fallen.append(prepared.claim.uid)
            await asyncio.sleep(0)
        well &= await self._rebuild()

        async def work(uids: Iterator[str]) -> bool:
            return all([await self._attempt(self._holders.restore, uid) for uid in uids])

        queue = iter([*fallen, *self._holders.doubted(standing)])
        well &= all(await asyncio.gather(*(work(queue) for _ in range(_AT_ONCE))))
        try:
            await self._state.remove_stray_metadata()
        except OSError as error:
            log.warning("cannot remove device metadata that no claim has: %s", error)
        self._failures = 0 if well else self._failures + 1

    async def _rebuild(self) -> bool:
        try:
            await self._holders.rebuild()
        except (DriverError, OSError) as error:
            log.warning("cannot rebuild a damaged checkpoint yet: %s", error)
            return False
        return True

    async def _attempt(self, step: Callable[[PreparedClaim], Awaitable[None]], uid: str) -> bool:
        try:
            async with self._state.lock(uid):
                if prepared := self._state.get(uid):
                    await step(prepared)
        except (DriverError, OSError) as error:
            log.warning("cannot check on the holder %s, and will try again: %s", uid, error)
            return False
        return True

    async def _restore_cdi(self, prepared: PreparedClaim) -> None:
        if self._state.is_current(prepared):
            self._state.write_cdi(prepared)
