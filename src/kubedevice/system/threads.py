"""Blocking calls from asyncio, for code that may never return."""

import asyncio
import contextlib
import contextvars
import threading
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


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
