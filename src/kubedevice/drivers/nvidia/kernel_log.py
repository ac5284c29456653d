"""XIDs as NVIDIA's kernel module logs them. Unlike NVML's events, they can be read without holding any GPU."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from kubedevice.drivers.sysfs import normal_bus_id

# A priority below 8 is the kernel's own; programs can write to the log too.
_RECORD = re.compile(
    r"^[0-7],[^;\n]*;NVRM: Xid "
    r"\((?:PCI:)?(?P<slot>[0-9a-f:]+)(?: GPU-I:(?P<instance>[0-9]+))?[^)\n]*\): (?P<xid>[0-9]+)",
    re.MULTILINE,
)


class LoggedXid(Struct, frozen=True):
    slot: str
    """A PCI address without its function."""
    number: int
    gpu_instance: int | None

    def is_of(self, bus_id: str | None) -> bool:
        return (normal_bus_id(bus_id or "") or "").rpartition(".")[0] == self.slot


class KernelLog:
    """/dev/kmsg, from now on. Raises OSError."""

    def __init__(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        os.lseek(self._descriptor, 0, os.SEEK_END)

    def close(self) -> None:
        os.close(self._descriptor)

    def new_xids(self) -> Iterator[LoggedXid]:
        while records := self._read():
            for match in _RECORD.finditer(records.decode(errors="replace")):
                instance = match["instance"]
                yield LoggedXid(match["slot"], int(match["xid"]), None if instance is None else int(instance))

    def _read(self) -> bytes:
        while True:
            try:
                return os.read(self._descriptor, 8192)
            except BlockingIOError:
                return b""
            except BrokenPipeError:
                continue  # unread records were overwritten, and the next read gives the oldest that is left
