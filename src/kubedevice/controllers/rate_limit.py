"""Delays for the controllers' work, which must not crowd out the API server on the same event loop."""

import asyncio
import time
from collections.abc import Callable

from kubedevice.model.meta import NamespacedName

_REST_PER_SECOND = 4
_LONGEST_REST = 5.0


class RateLimiter:
    """Holds work that can wait to a fifth of the time."""

    def __init__(self) -> None:
        self._allowed_at = 0.0

    def charge(self, since: float) -> None:
        """Accounts for work that began at that `time.monotonic()` and ends now."""
        now = time.monotonic()
        self._allowed_at = min(max(self._allowed_at, now) + _REST_PER_SECOND * (now - since), now + _LONGEST_REST)

    async def wait(self) -> None:
        await asyncio.sleep(max(0.0, self._allowed_at - time.monotonic()))


class TimedWorkerQueue:
    """Adds keys to a work queue when their time comes. A key has at most one timer."""

    def __init__(self, add: Callable[[NamespacedName], None]) -> None:
        self._add = add
        self._timers: dict[NamespacedName, asyncio.TimerHandle] = {}

    def __contains__(self, key: NamespacedName) -> bool:
        return key in self._timers

    def add_at(self, key: NamespacedName, at: float) -> None:
        """Adds the key at a time that comes from the API, in seconds since the epoch."""
        self.add_after(key, at - time.time())

    def add_after(self, key: NamespacedName, seconds: float) -> None:
        self.cancel(key)
        self._timers[key] = asyncio.get_running_loop().call_later(seconds, self._fire, key)

    def cancel(self, key: NamespacedName) -> bool:
        """Cancels the key's timer, and says whether there was one."""
        if timer := self._timers.pop(key, None):
            timer.cancel()
        return timer is not None

    def _fire(self, key: NamespacedName) -> None:
        del self._timers[key]
        self._add(key)
