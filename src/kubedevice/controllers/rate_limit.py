"""Keeps the controllers' work from crowding out the API server, which shares their event loop."""

import asyncio
import time
from collections.abc import Callable

from kubedevice.model.meta import NamespacedName

_REST_PER_SECOND = 4
_LONGEST_REST = 5.0


class RateLimiter:
    """Holds work that can wait to a fifth of the time."""

    def __init__(self) -> None:
        self._rested_at = 0.0

    def charge(self, since: float) -> None:
        """For work that began at that `time.monotonic()`."""
        now = time.monotonic()
        self._rested_at = min(max(self._rested_at, now) + _REST_PER_SECOND * (now - since), now + _LONGEST_REST)

    async def rested(self) -> None:
        await asyncio.sleep(max(0.0, self._rested_at - time.monotonic()))


class TimedWorkerQueue:
    """At most one for each key."""

    def __init__(self, ring: Callable[[NamespacedName], None]) -> None:
        self._ring = ring
        self._timers: dict[NamespacedName, asyncio.TimerHandle] = {}

    def __contains__(self, key: NamespacedName) -> bool:
        return key in self._timers

    def set(self, key: NamespacedName, at: float) -> None:
        """For a time that comes from the API, in seconds since the epoch."""
        self.set_in(key, at - time.time())

    def set_in(self, key: NamespacedName, seconds: float) -> None:
        self.cancel(key)
        self._timers[key] = asyncio.get_running_loop().call_later(seconds, self._go_off, key)

    def cancel(self, key: NamespacedName) -> bool:
        """Whether there was one."""
        if timer := self._timers.pop(key, None):
            timer.cancel()
        return timer is not None

    def _go_off(self, key: NamespacedName) -> None:
        del self._timers[key]
        self._ring(key)
