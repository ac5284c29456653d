"""Time: the API's timestamps, Go's durations, a steady clock, and the boot id that tells one boot from the next."""

import os
import re
import time
from collections.abc import Callable
from datetime import datetime
from pathlib import Path


def steady_clock() -> Callable[[], float]:
    """The monotonic clock, shifted to show seconds since the epoch now. Setting the system's time does not move it."""
    shift = time.time() - time.monotonic()
    return lambda: time.monotonic() + shift


def timestamp(seconds: float | None = None) -> str:
    """Writes seconds since the epoch, by default now, as the API does."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def seconds_of(text: str) -> float:
    """The reverse of `timestamp`. Text that is no time stands for the epoch."""
    try:
        return datetime.fromisoformat(text).timestamp()
    except ValueError:
        return 0.0


SECOND = 10**9
NANOS_IN = {"ns": 1, "us": 10**3, "\xb5s": 10**3, "\u03bcs": 10**3, "ms": 10**6, "s": SECOND}
NANOS_IN |= {"m": 60 * SECOND, "h": 3600 * SECOND}
_PART = rf"(?=\.?[0-9])0*+([0-9]{{0,19}}+)(?:\.([0-9]*+))?({'|'.join(NANOS_IN)})"


def nanos_of(text: str) -> int | None:
    """Reads a duration as Go writes it, such as `1h30m`. None if Go would refuse it."""
    if not re.fullmatch(rf"[-+]?(?:0|(?:{_PART})+)", text):
        return None
    size: int = sum(
        int(f"0{whole}{fraction[:18]}") * NANOS_IN[unit] // 10 ** len(fraction[:18])
        for whole, fraction, unit in re.findall(_PART, text)
    )
    nanos = -size if text.startswith("-") else size
    return nanos if -(2**63) <= nanos < 2**63 else None


BOOT_ID_FILE = Path("/proc/sys/kernel/random/boot_id")
BOOT_ID_VARIABLE = "KUBEDEVICE_BOOT_ID"
"""With it, tests make a driver believe in a reboot."""


def current_boot_id() -> str:
    """The kernel's id for this boot. Empty on a system that does not say."""
    try:
        return os.environ.get(BOOT_ID_VARIABLE) or BOOT_ID_FILE.read_text().strip()
    except OSError:
        return ""


def has_rebooted(then: str, now: str) -> bool:
    """Whether two boot ids prove it. One that is not known proves nothing."""
    return bool(then and now and then != now)
