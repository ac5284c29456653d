"""Turns Ctrl-C, SIGTERM, SIGQUIT and a closed terminal into an orderly exit, with the status that shells expect."""

import asyncio
import signal
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

T = TypeVar("T")

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


@contextmanager
def _handling(handler: Callable[[int], None]) -> Iterator[None]:
    # `nohup` ignores SIGHUP, and means it.
    wanted = [each for each in _SIGNALS if each != signal.SIGHUP or signal.getsignal(each) != signal.SIG_IGN]
    before = {each: signal.signal(each, lambda number, _: handler(number)) for each in wanted}
    try:
        yield
    finally:
        for each, previous in before.items():
            signal.signal(each, previous)


def _exit(number: int) -> None:
    raise SystemExit(128 + number)


@contextmanager
def interruptible() -> Iterator[None]:
    """Within the block, a signal raises SystemExit."""
    with _handling(_exit):
        yield


def run_until_interrupted(work: Coroutine[Any, Any, T]) -> T:
    """Runs the work. A signal cancels it, and a second one cuts short the step that its clean-up is at."""
    received: list[int] = []
    with asyncio.Runner() as runner:
        loop = runner.get_loop()
        task = loop.create_task(work)

        def cancel(number: int) -> None:
            received.append(number)
            loop.call_soon_threadsafe(task.cancel)

        with _handling(cancel):
            loop.run_until_complete(asyncio.wait([task]))
    if received:
        if not task.cancelled():
            task.exception()  # or asyncio would complain that nobody looked
        _exit(received[0])
    return task.result()
