"""Telling one boot of the machine from the next."""

from pathlib import Path


def current_boot_id() -> str:
    """Empty on a system that does not say."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return ""
