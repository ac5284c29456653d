"""The open XIDs of each GPU, kept across restarts but not reboots. A release must read what earlier ones wrote."""

import logging
import threading
from collections.abc import Callable
from pathlib import Path

import msgspec

from kubedevice.drivers.nvidia.xids import Xid
from kubedevice.system.files import write_atomically

log = logging.getLogger(__name__)

FORMAT = 1


class _File(msgspec.Struct):
    format: int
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
        try:
            stored = msgspec.json.decode(self._path.read_bytes(), type=_File)
        except FileNotFoundError:
            return {}
        except (msgspec.DecodeError, OSError) as error:
            log.warning("cannot read the earlier XIDs in %s: %s", self._path, error)
            return {}
        return stored.gpus if stored.boot_id == self._boot_id else {}

    def _save(self) -> None:
        try:
            write_atomically(self._path, msgspec.json.encode(_File(FORMAT, self._boot_id, self._gpus)))
        except OSError as error:
            log.warning("a restart will forget the GPUs' XIDs, since %s cannot be written: %s", self._path, error)
