"""The record of what was done to the driver, for a failure's report."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from typing import TypeVar

from kubedevice.wire.values import WireError

T = TypeVar("T")

_MOST_LINES = 14


def shortened(text: str, longest: int = 500) -> str:
    return text if len(text) <= longest else f"{text[: longest - 3]}..."


class Transcript:
    def __init__(self) -> None:
        self.lines: deque[str] = deque(maxlen=_MOST_LINES)

    def note(self, line: str) -> None:
        if (line := shortened(line)) not in list(self.lines)[-1:]:
            self.lines.append(line)

    async def call(self, request: str, answer: Awaitable[T], describe: Callable[[T], str] = lambda _: "ok") -> T:
        try:
            result = await answer
        except WireError as error:
            self.note(f"{request} -> {str(error).partition(': ')[2] or error}")
            raise
        except asyncio.CancelledError:
            self.note(f"{request} -> cancelled by the caller")
            raise
        self.note(f"{request} -> {describe(result)}")
        return result
