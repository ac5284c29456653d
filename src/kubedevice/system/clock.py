"""Times as the API writes them, and a clock for durations that may have begun at such a time."""

import time
from collections.abc import Callable
from datetime import datetime


def steady_clock() -> Callable[[], float]:
    """The monotonic clock, shifted to show seconds since the epoch now. Setting the system's time does not move it."""
    shift = time.time() - time.monotonic()
    return lambda: time.monotonic() + shift


def timestamp(seconds: float | None = None) -> str:
    """Seconds since the epoch, by default now."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def seconds_of(text: str) -> float:
    """The reverse of `timestamp`. Text that is no time stands for the epoch."""
    try:
        return datetime.fromisoformat(text).timestamp()
    except ValueError:
        return 0.0
