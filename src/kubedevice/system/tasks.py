"""Helpers for asyncio: an owner for background tasks, threads that may never return, and backoff."""

import asyncio
import contextlib
import contextvars
import random
import threading
from collections.abc import Callable, Coroutine
from typing import Any, Self, TypeVar

T = TypeVar("T")


class Background:
    """A group like `asyncio.TaskGroup`, for tasks that never finish by themselves.

    Leaving the block cancels them. A failure interrupts the block and is raised from it as it is, and so is the
    block's own exception: callers need not unpack a group for each service that they entered.
    """

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[None]] = set()
        self._owner: asyncio.Task[Any] | None = None
        self._interrupted: asyncio.Task[Any] | None = None
        self._failure: BaseException | None = None

    async def __aenter__(self) -> Self:
        self._owner = asyncio.current_task()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._owner = None
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks)
        if self._interrupted:
            self._interrupted.uncancel()
        if self._failure:
            raise self._failure from self._failure.__cause__

    def start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._finished)
        return task

    def _finished(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if task.cancelled() or not task.exception() or self._failure:
            return
        self._failure = task.exception()
        if self._owner and self._owner.cancel():
            self._interrupted = self._owner


async def in_daemon_thread(work: Callable[[], T], name: str) -> T:
    """Like `asyncio.to_thread`, but a stuck call neither uses up a pool nor keeps the process from exiting."""
    loop = asyncio.get_running_loop()
    done = asyncio.Event()
    results: list[T] = []
    failures: list[BaseException] = []

    def run() -> None:
        try:
            results.append(work())
        except BaseException as error:
            failures.append(error)
        with contextlib.suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(done.set)

    threading.Thread(target=contextvars.copy_context().run, args=(run,), name=name, daemon=True).start()
    await done.wait()
    if failures:
        raise failures[0]
    return results[0]


def backoff(failures: int, first: float, longest: float) -> float:
    """Seconds to wait after so many failures in a row. The jitter keeps a fleet from returning all at once."""
    return min(first * 2.0 ** min(failures - 1, 32), longest) * random.uniform(0.8, 1.0)
