"""Keeps each GPU's XIDs, and says what they and NVML's recovery action mean for a device's health.

No XID has a message that takes it back.
"""

import logging
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from kubedevice.drivers.nvidia.devices import DRIVER
from kubedevice.sdk.api.devices import Health, Taint
from kubedevice.system.files import StateFile, load_state, save_state

log = logging.getLogger(__name__)

APPLICATION_XIDS = "13,31,43,45,68,109"
"""Those that NVIDIA's own drivers ignore."""
ACTION_CHANGED = 154
LOST = Health("unhealthy", "the GPU has fallen off the bus", taint=Taint(f"{DRIVER}/gpu-lost"))

# By NVIDIA's XID catalogue: those that concern only an application or nobody, and those that need a reset or reboot.
_TRANSIENT = {8, 11, 13, 25, 31, 32, 37, 38, 43, 44, 45, 63, 66, 67, 68, 69, 92, 93, 94, 106, 107, 121, 137, 141}
_TRANSIENT |= {152, 153, 157, 160, 161}
_NEED_RESET = {46, 48, 62, 64, 79, 95, 109, 110, 119, 120, 136, 140, 143, 151, 155, 156, 158}
_ACTIONS = {
    1: "a reset of the GPU",
    2: "a reboot of the node",
    3: "peer-to-peer traffic to be drained",
    4: "the GPU to be drained and reset",
    5: "the IMEX domain to be recovered",
    6: "a reset of the bus",
    7: "a reboot of the system",
}


class Xid(Struct, frozen=True):
    """An error that a GPU has reported, and that may not be over."""

    number: int
    gpu_instance: int | None
    seen_at: float
    """By the monotonic clock, which all processes of one boot share."""
    awaits_recovery: bool = False
    """NVML has asked for a recovery action since."""
    refused_calls: bool = False
    """The GPU has answered RESET_REQUIRED since."""


def still_open(
    xids: Sequence[Xid], action: int | None, settled_before: float, refuses_calls: bool | None = None
) -> list[Xid]:
    """Drops the XIDs that are over.

    `action` is NVML's: 0 for none, and None if it does not say. It may lag, so a recent XID stays in any case.

    An action that comes without an XID is kept as one.
    """
    if action:
        return [
            replace(each, awaits_recovery=True, refused_calls=each.refused_calls or bool(refuses_calls))
            for each in xids or [Xid(ACTION_CHANGED, None, settled_before)]
        ]
    return [each for each in xids if each.seen_at > settled_before or not _is_over(each, action, refuses_calls)]


def _is_over(xid: Xid, action: int | None, refuses_calls: bool | None) -> bool:
    if xid.awaits_recovery:
        return action == 0 or (xid.refused_calls and refuses_calls is False)
    return xid.number in _TRANSIENT or (action == 0 and xid.number not in _NEED_RESET)


def awaits_reset(xids: Sequence[Xid], settled_before: float) -> bool:
    """Whether any of those that are still open will not pass by itself."""
    return any(
        each.awaits_recovery or (each.seen_at <= settled_before and each.number not in _TRANSIENT) for each in xids
    )


def health_of(xids: Sequence[Xid], action: int | None, gpu_instance: int | None) -> Health:
    """Judges a whole GPU, or a MIG device in `gpu_instance`. `action` is NVML's last answer."""
    own = [
        each.number
        for each in xids
        if each.number != ACTION_CHANGED and (each.number in _NEED_RESET or each.gpu_instance in (None, gpu_instance))
    ]
    own.sort(key=lambda number: (number not in _NEED_RESET, number in _TRANSIENT))
    reasons = [f"XID {number}" for number in dict.fromkeys(own)]
    if action:
        reasons.append(f"NVML asks for {_ACTIONS.get(action, f'the recovery action {action}')}")
    elif action is None and any(each.awaits_recovery for each in xids):
        reasons.append("NVML has asked for a recovery action, and has not said that it is done")
    if not reasons:
        return Health()
    taint = Taint(f"{DRIVER}/xid", value=str(own[0] if own else ACTION_CHANGED))
    return Health("unhealthy", "; ".join(reasons), taint=taint)


class _File(StateFile):
    format: Literal[1]
    boot_id: str
    gpus: dict[str, list[Xid]]
    has_gap: bool = False


class XidJournal:
    """The open XIDs of each GPU, kept across restarts but not reboots. It is safe from any thread."""

    def __init__(self, path: Path, boot_id: str) -> None:
        self._path, self._boot_id = path, boot_id
        self._lock = threading.Lock()
        found = load_state(path, _File, "the GPUs' earlier XIDs are forgotten")
        current = found if found and found.boot_id == boot_id else _File(1, boot_id, {})
        self._gpus = current.gpus
        self.has_gap = current.has_gap
        """The file was damaged in this boot, so that no XID in it does not mean that there was none."""
        if found is None and path.exists():
            self.has_gap = True
            self._save()

    def add(self, key: str, xid: Xid) -> bool:
        """Whether it is news. A repeat only renews its entry, so that a flood costs no writes."""
        with self._lock:
            xids = self._gpus.setdefault(key, [])
            for index, each in enumerate(xids):
                if (each.number, each.gpu_instance) == (xid.number, xid.gpu_instance):
                    xids[index] = replace(each, seen_at=xid.seen_at)
                    return False
            xids.append(xid)
            self._save()
            return True

    def keys(self) -> set[str]:
        """Of the GPUs that have any."""
        with self._lock:
            return {key for key, xids in self._gpus.items() if xids}

    def of(self, key: str) -> list[Xid]:
        with self._lock:
            return list(self._gpus.get(key, []))

    def revise(self, key: str, revision: Callable[[list[Xid]], list[Xid]]) -> list[Xid]:
        with self._lock:
            before = self._gpus.get(key, [])
            if (after := revision(before)) != before:
                self._gpus[key] = after
                self._save()
            return list(after)

    def _save(self) -> None:
        try:
            save_state(self._path, _File(1, self._boot_id, self._gpus, self.has_gap), durable=True)
        except OSError as error:
            log.warning("a restart will forget the GPUs' XIDs, since %s cannot be written: %s", self._path, error)
