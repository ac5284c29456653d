"""When a device counts as faulty, and the file that remembers it."""

import fcntl
import os
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from kubedevice.sdk.api.devices import Health, Taint
from kubedevice.system.files import StateFile, load_state, save_state


class Fault(Struct, frozen=True):
    health: Health
    well_since: float | None = None
    """By the monotonic clock, so it is not saved: after a restart the hold-down begins again."""


def next_fault(fault: Fault | None, report: Health, now: float, hold_down: float) -> Fault | None:
    """A fault ends only after reports have been healthy for the whole hold-down. Not knowing starts it again."""
    if report.state == "unhealthy":
        return Fault(report)
    if fault is None or report.state == "unknown":
        return fault and Fault(fault.health)
    since = now if fault.well_since is None else fault.well_since
    return None if now - since >= hold_down else replace(fault, well_since=since)


class _Entry(Struct, omit_defaults=True):
    message: str = ""
    taint: Taint | None = None


class _File(StateFile):
    format: Literal[1]
    faults: dict[str, _Entry]


def load_faults(path: Path) -> dict[str, Fault]:
    found = load_state(path, _File, "earlier faults are forgotten and devices are judged afresh")
    entries = found.faults if found else {}
    return {name: Fault(Health("unhealthy", each.message, taint=each.taint)) for name, each in entries.items()}


def save_faults(path: Path, faults: dict[str, Health], before: dict[str, Health]) -> None:
    """Only what has changed since `before`: another process may keep other devices' faults there. Raises OSError."""
    with open(os.open(path.with_suffix(".lock"), os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        kept = {name: each.health for name, each in load_faults(path).items() if name in faults or name not in before}
        kept |= {name: each for name, each in faults.items() if each != before.get(name)}
        entries = {name: _Entry(each.message, each.taint) for name, each in kept.items()}
        save_state(path, _File(1, entries), durable=True)
