"""Telling one boot of the machine from the next."""

import os
from pathlib import Path

BOOT_ID_FILE = Path("/proc/sys/kernel/random/boot_id")
BOOT_ID_VARIABLE = "KUBEDEVICE_BOOT_ID"
"""With it, tests make a driver believe in a reboot."""


def current_boot_id() -> str:
    """Empty on a system that does not say."""
    try:
        return os.environ.get(BOOT_ID_VARIABLE) or BOOT_ID_FILE.read_text().strip()
    except OSError:
        return ""


def has_rebooted(then: str, now: str) -> bool:
    """Whether two boot ids prove it. One that is not known proves nothing."""
    return bool(then and now and then != now)
