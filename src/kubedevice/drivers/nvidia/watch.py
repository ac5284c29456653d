"""Waits for XIDs, and keeps NVML closed while it would block a reset."""

import logging
import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from kubedevice.drivers.nvidia.devices import NvmlError
from kubedevice.drivers.nvidia.node import GpuNode
from kubedevice.drivers.sysfs import normal_bus_id

if TYPE_CHECKING:
    from kubedevice.drivers.nvidia.nvml import Nvml
log = logging.getLogger(__name__)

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
    """Reads the XIDs that NVIDIA's kernel module logs to /dev/kmsg from now on. Raises OSError.

    Unlike NVML's events, they can be read without holding any GPU.
    """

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


RESCAN_SECONDS = 60.0
"""NVML has no event for new MIG devices."""
INTERVALS_BETWEEN_LOOKS = 3
"""While a GPU waits for its reset. A look holds the GPUs for a moment, and a reset in that moment fails."""


class XidWatcher:
    """Listens for the XIDs of all GPUs.

    NVML cannot let go of one GPU alone. So it lets go of all, and the kernel's log tells of the others' XIDs.
    """

    def __init__(self, node: GpuNode, nvml: "Nvml", kmsg: Path, interval: float, rescan: Callable[[], None]) -> None:
        """`interval` is the driver's `health_interval`."""
        self._node, self._nvml, self._kmsg, self._interval, self._rescan = node, nvml, kmsg, interval, rescan
        self._silent: set[int] = set()

    def run(self, stop: threading.Event) -> None:
        with ExitStack() as stack:
            try:
                kernel_log = stack.enter_context(closing(KernelLog(self._kmsg)))
            except OSError as error:
                kernel_log = None
                log.warning("while a GPU waits for a reset, the others' XIDs will be missed: %s", error)
            listeners: dict[int, threading.Thread] = {}
            scanned_at, was_closed = time.monotonic(), False
            while not stop.is_set():
                if (is_closed := self._node.awaits_reset) != was_closed:
                    log.info("closing NVML, so that the faulty GPU can be reset" if is_closed else "NVML is open again")
                    was_closed = is_closed
                for number in () if is_closed else self._node.gpus:
                    if number not in listeners or not listeners[number].is_alive():
                        listeners[number] = threading.Thread(target=self._listen, args=(number, stop), daemon=True)
                        listeners[number].start()
                period = self._interval * INTERVALS_BETWEEN_LOOKS if is_closed else RESCAN_SECONDS
                if (kernel_log and self._has_news(kernel_log)) or time.monotonic() - scanned_at >= period:
                    scanned_at = time.monotonic()
                    self._rescan()
                stop.wait(self._interval / 10)

    def _has_news(self, kernel_log: KernelLog) -> bool:
        news = False
        for xid in kernel_log.new_xids():
            for gpu in self._node.gpus.values():
                if xid.is_of(gpu.bus_id):
                    news |= self._node.note_xid(gpu, xid.number, xid.gpu_instance)
        return news

    def _listen(self, number: int, stop: threading.Event) -> None:
        """For one GPU's events, since an event set that several GPUs share fails when any is lost."""
        wait_seconds, failing = self._interval / 2, False

        def goes_on() -> bool:
            return not stop.is_set() and not self._node.awaits_reset

        while goes_on() and (gpu := self._node.gpus.get(number)):
            try:
                with self._nvml.opened(), closing(self._nvml.xid_events(gpu, wait_seconds)) as events:
                    for event in events:
                        failing = False
                        if event and self._node.note_xid(gpu, *event):
                            self._rescan()
                        if not goes_on():
                            return
                    if number not in self._silent:
                        self._silent.add(number)
                        log.warning("gpu-%d reports no XIDs to NVML, so some of its faults may go unnoticed", number)
                    while goes_on():  # without persistence mode, each opening would set the GPU up anew
                        stop.wait(wait_seconds)
            except NvmlError as error:
                if not failing:
                    log.warning("cannot wait for the XIDs of gpu-%d, and will keep trying: %s", number, error)
                    self._rescan()
                failing = True
                stop.wait(wait_seconds)
