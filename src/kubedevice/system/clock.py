"""Times as the API writes them."""

import time
from datetime import datetime


def timestamp(seconds: float | None = None) -> str:
    """Seconds since the epoch, by default now."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def seconds_of(text: str) -> float:
    """The reverse of `timestamp`. Text that is no time stands for the epoch."""
    try:
        return datetime.fromisoformat(text).timestamp()
    except ValueError:
        return 0.0
