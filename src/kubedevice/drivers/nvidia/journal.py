"""The open XIDs of each GPU, kept across restarts but not reboots."""

import logging
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from kubedevice.drivers.nvidia.xids import Xid
from kubedevice.system.files import StateFile, load_state, save_state

log = logging.getLogger(__name__)


class _File(StateFile):
    format: Literal[1]
    boot_id: str
    gpus: dict[str, list[Xid]]
    has_gap: bool = False


class Journal:
    """Safe from any thread."""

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
