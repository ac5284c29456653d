"""Mutual exclusion by name."""

import asyncio
from collections.abc import AsyncIterator, Hashable, Iterable
from contextlib import asynccontextmanager


class KeyedLock:
    """Blocks run one at a time where their keys overlap. A waiter holds none of its keys, so none can deadlock."""

    def __init__(self) -> None:
        self._held: dict[Hashable, asyncio.Event] = {}

    @asynccontextmanager
    async def holding(self, keys: Iterable[Hashable]) -> AsyncIterator[None]:
        wanted = set(keys)
        while busy := next((self._held[key] for key in wanted if key in self._held), None):
            await busy.wait()
        released = asyncio.Event()
        self._held.update(dict.fromkeys(wanted, released))
        try:
            yield
        finally:
            for key in wanted:
                del self._held[key]
            released.set()
