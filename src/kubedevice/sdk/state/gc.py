"""Going over the ledger now and then, for what a reboot, a damaged record or a lost file has left."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from typing import Protocol

from kubedevice.sdk.api.errors import DriverError
from kubedevice.sdk.state.manager import StateManager
from kubedevice.sdk.state.prepared import PreparedClaim
from kubedevice.system.tasks import backoff

log = logging.getLogger(__name__)

SWEEP_SECONDS = 600.0
_AT_ONCE = 8


class Holders(Protocol):
    """What one API knows of those who hold devices through it. Methods raise DriverError or OSError."""

    def covers(self, holding: PreparedClaim) -> bool: ...

    def doubted(self, uids: list[str]) -> list[str]:
        """Those of the holders, all set up, that may have ended."""

    async def rebuild(self) -> None:
        """Mend the ledger's damaged records."""

    async def restore(self, holding: PreparedClaim) -> None:
        """In its turn. If its holder is alive and its set-up does not stand, prepare it again."""


class GarbageCollector:
    def __init__(self, ledger: StateManager, holders: Holders) -> None:
        self._ledger, self._holders = ledger, holders
        self._due = asyncio.Event()
        self._failures = 0

    def hasten(self) -> None:
        """Unless it is backing off."""
        if not self._failures:
            self._due.set()

    async def keep_sweeping(self, at_once: bool) -> None:
        if at_once:
            await self.once()
        while True:
            with suppress(TimeoutError):
                delay = backoff(self._failures, 1, SWEEP_SECONDS) if self._failures else SWEEP_SECONDS
                async with asyncio.timeout(delay):
                    await self._due.wait()
            await self.once()

    async def once(self) -> None:
        """CDI files come first, since they need nobody's answer."""
        self._due.clear()
        standing, fallen, well = [], [], True
        for holding in self._ledger.holdings():
            if not self._holders.covers(holding):
                continue
            if self._ledger.is_current(holding):
                standing.append(holding.claim.uid)
                well &= await self._attempt(self._restore_cdi, holding.claim.uid)
            else:
                fallen.append(holding.claim.uid)
            await asyncio.sleep(0)
        well &= await self._rebuild()

        async def work(uids: Iterator[str]) -> bool:
            return all([await self._attempt(self._holders.restore, uid) for uid in uids])

        queue = iter([*fallen, *self._holders.doubted(standing)])
        well &= all(await asyncio.gather(*(work(queue) for _ in range(_AT_ONCE))))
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
            async with self._ledger.turn(uid):
                if holding := self._ledger.holding(uid):
                    await step(holding)
        except (DriverError, OSError) as error:
            log.warning("cannot check on the holder %s, and will try again: %s", uid, error)
            return False
        return True

    async def _restore_cdi(self, holding: PreparedClaim) -> None:
        if self._ledger.is_current(holding):
            self._ledger.write_cdi(holding)
