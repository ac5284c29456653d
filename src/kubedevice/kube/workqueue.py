"""The keys that a controller has yet to look at."""

import asyncio
import itertools
import logging
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

from kubedevice.kube.errors import ApiError
from kubedevice.system.tasks import Background, backoff

log = logging.getLogger(__name__)

K = TypeVar("K", bound=Hashable)

_FAILURES_UNTIL_STUCK = 8


class WorkQueue(Generic[K]):
    """Hands out keys by `priority`, the highest first, and then in order of arrival, each to one worker at a time.

    A key that is added while it waits is handled once. One that is added while it is being handled is handled again,
    since the handler may have read the state from before the change.

    `on_stuck` hears of a key that the server refuses outright, or time after time. It is still tried again.
    """

    def __init__(
        self,
        first_delay: float = 0.01,
        longest_delay: float = 30.0,
        on_stuck: Callable[[K, ApiError], None] | None = None,
        priority: Callable[[K], int] = lambda key: 0,
    ) -> None:
        self._on_stuck, self._priority, self._arrivals = on_stuck, priority, itertools.count()
        self._first_delay = first_delay
        self._longest_delay = longest_delay
        self._ready = asyncio.PriorityQueue[tuple[int, int, K]]()
        self._wanted: set[K] = set()
        self._active: set[K] = set()
        self._failures: dict[K, int] = {}
        self._retries: dict[K, asyncio.TimerHandle] = {}

    def add(self, key: K) -> None:
        if retry := self._retries.pop(key, None):
            retry.cancel()
        if key not in self._wanted:
            self._wanted.add(key)
            if key not in self._active:
                self._enqueue(key)

    def _enqueue(self, key: K) -> None:
        self._ready.put_nowait((-self._priority(key), next(self._arrivals), key))

    async def run(self, handle: Callable[[K], Awaitable[object]], workers: int = 1) -> None:
        """Handle keys until cancelled. An `ApiError` brings its key back later; any other exception is raised."""
        try:
            async with Background() as background:
                for _ in range(workers - 1):
                    background.start(self._work(handle))
                await self._work(handle)
        finally:
            for retry in self._retries.values():
                retry.cancel()

    async def _work(self, handle: Callable[[K], Awaitable[object]]) -> None:
        while True:
            _, _, key = await self._ready.get()
            self._wanted.remove(key)
            self._active.add(key)
            try:
                await handle(key)
            except ApiError as error:
                self._retry_later(key, error)
            else:
                self._failures.pop(key, None)
            self._active.remove(key)
            if key in self._wanted:
                self._enqueue(key)

    def _retry_later(self, key: K, error: ApiError) -> None:
        self._failures[key] = failures = self._failures.get(key, 0) + 1
        if self._on_stuck and (not error.may_pass or failures >= _FAILURES_UNTIL_STUCK):
            self._on_stuck(key, error)
        else:
            name = "/".join(filter(None, key)) if isinstance(key, tuple) else key
            log.log(logging.DEBUG if error.is_race else logging.WARNING, "%s will be tried again: %s", name, error)
        if key not in self._wanted:
            delay = backoff(failures, self._first_delay, self._longest_delay)
            self._retries[key] = asyncio.get_running_loop().call_later(delay, self.add, key)
