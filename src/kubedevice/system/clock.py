"""Times as the API writes them."""

import time


def timestamp(seconds: float | None = None) -> str:
    """Seconds since the epoch, by default now."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))
