"""The ways in which a rule does not pass, and the transcript of calls that is reported with a failure."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from typing import TypeVar

from kubedevice.wire.values import WireError

T = TypeVar("T")

_MOST_LINES = 14


class Broken(Exception):
    """The driver breaks the rule."""


class Advice(Exception):
    """The driver keeps what a node enforces of the rule, but not the rest."""


class Skip(Exception):
    """The rule cannot be judged for this driver."""


class Blocked(Exception):
    """Something that many rules need does not work. Only the rule named `culprit` fails for it."""

    def __init__(self, culprit: str, message: str) -> None:
        super().__init__(message)
        self.culprit = culprit


def shortened(text: str, longest: int = 500) -> str:
    return text if len(text) <= longest else f"{text[: longest - 3]}..."


class Transcript:
    """The last few things that were done to the driver, each with its answer."""

    def __init__(self) -> None:
        self.lines: deque[str] = deque(maxlen=_MOST_LINES)

    def note(self, line: str) -> None:
        if (line := shortened(line)) not in list(self.lines)[-1:]:
            self.lines.append(line)

    async def call(self, request: str, answer: Awaitable[T], describe: Callable[[T], str] = lambda _: "ok") -> T:
        """Awaits a call to the driver, and notes how it ended."""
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
