"""The open XIDs of each GPU, kept across restarts but not reboots."""

import logging
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from kubedevice.drivers.nvidia.xids import Xid
from kubedevice.system import stored

log = logging.getLogger(__name__)


class _File(stored.Stored):
    format: Literal[1]
    boot_id: str
    gpus: dict[str, list[Xid]]


class Journal:
    """Safe from any thread."""

    def __init__(self, path: Path, boot_id: str) -> None:
        self._path, self._boot_id = path, boot_id
        self._lock = threading.Lock()
        self._gpus = self._load()

    def add(self, uuid: str, xid: Xid) -> bool:
        """Whether it is news. A repeat only renews its entry, so that a flood costs no writes."""
        with self._lock:
            xids = self._gpus.setdefault(uuid, [])
            for index, each in enumerate(xids):
                if (each.number, each.gpu_instance) == (xid.number, xid.gpu_instance):
                    xids[index] = xid
                    return False
            xids.append(xid)
            self._save()
            return True

    def revise(self, uuid: str, revision: Callable[[list[Xid]], list[Xid]]) -> list[Xid]:
        with self._lock:
            before = self._gpus.get(uuid, [])
            if (after := revision(before)) != before:
                self._gpus[uuid] = after
                self._save()
            return list(after)

    def _load(self) -> dict[str, list[Xid]]:
        found = stored.load(self._path, _File, "the GPUs' earlier XIDs are forgotten")
        return found.gpus if found and found.boot_id == self._boot_id else {}

    def _save(self) -> None:
        try:
            stored.save(self._path, _File(1, self._boot_id, self._gpus))
        except OSError as error:
            log.warning("a restart will forget the GPUs' XIDs, since %s cannot be written: %s", self._path, error)
