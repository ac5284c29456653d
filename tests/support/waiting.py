"""Waiting for a condition. The deadline only ends a test that has already failed, so it is generous."""

import asyncio
import inspect
import time
from collections.abc import Callable
from typing import Any

DEADLINE_SECONDS = 20.0
_POLL_SECONDS = 0.005


async def eventually(condition: Callable[[], Any], timeout: float = DEADLINE_SECONDS) -> Any:
    """The first true answer of `condition`, which may be a plain or an async function."""
    deadline = time.monotonic() + timeout
    while True:
        answer = condition()
        if inspect.isawaitable(answer):
            answer = await answer
        if answer:
            return answer
        _fail_after(deadline, condition, answer)
        await asyncio.sleep(_POLL_SECONDS)


def eventually_sync(condition: Callable[[], Any], timeout: float = DEADLINE_SECONDS, poll: float = 0.02) -> Any:
    """The same, for tests without an event loop."""
    deadline = time.monotonic() + timeout
    while not (answer := condition()):
        _fail_after(deadline, condition, answer)
        time.sleep(poll)
    return answer


def _fail_after(deadline: float, condition: Callable[[], Any], answer: object) -> None:
    if time.monotonic() > deadline:
        raise AssertionError(f"{getattr(condition, '__qualname__', condition)} still answers {answer!r}")
