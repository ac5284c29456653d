"""The node's GPUs, as last seen. Every method may block, and may be called from any thread."""

import logging
import time
from collections.abc import Collection
from typing import TYPE_CHECKING

from kubedevice.drivers.nvidia.devices import (
    Gpu,
    GpuLost,
    NvmlError,
    Part,
    Recovery,
    ResetRequired,
    completed,
    merged,
    name_of,
    parts_of,
)
from kubedevice.drivers.nvidia.xids import ACTION_CHANGED, LOST, Xid, XidJournal, awaits_reset, health_of, still_open
from kubedevice.sdk.api.devices import Health
from kubedevice.sdk.api.errors import DriverError

if TYPE_CHECKING:
    from kubedevice.drivers.nvidia.nvml import Nvml

log = logging.getLogger(__name__)


class GpuNode:
    """The node's GPUs and their health. `settle_seconds` is how long NVML's recovery action may lag behind an XID."""

    def __init__(
        self, nvml: "Nvml", journal: XidJournal, ignored_xids: Collection[int], settle_seconds: float, is_wsl: bool
    ) -> None:
        self._nvml, self._journal, self._ignored_xids = nvml, journal, ignored_xids
        self._settle_seconds, self._is_wsl = settle_seconds, is_wsl
        self.gpus: dict[int, Gpu] = {}
        """By the number in their names."""
        self._count = 0
        self._parts: dict[str, Part] = {}
        self._reported: set[str] = set()
        self._answers: dict[str, Recovery | NvmlError] = {}
        """The last of each GPU, by its key."""
        self._awaiting_reset: set[str] = set()
        self._unread_awaits_reset = False

    @property
    def awaits_reset(self) -> bool:
        """Whether some GPU does. Then only `scan` and `read_afresh` open NVML."""
        return self._unread_awaits_reset or bool(self._awaiting_reset)

    def scan(self) -> list[Part]:
        try:
            with self._nvml.opened():
                problems = self._read_gpus()
                for gpu in self.gpus.values():
                    self._ask(gpu)
        except NvmlError as error:
            if not self.gpus:
                raise DriverError(str(error)) from None
            problems = {f"the GPUs cannot be read: {error}"}
            for gpu in self.gpus.values():
                self._note_failure(gpu, error)
        offered = list(self.gpus.values())
        if self._is_wsl:
            problems |= {
                f"gpu-{gpu.number} is not offered: WSL has one device node for all GPUs" for gpu in offered[1:]
            }
            offered = offered[:1]
        for gpu in offered:
            if not parts_of(gpu):
                problems.add(f"gpu-{gpu.number} is not offered: it is in MIG mode, and has no MIG devices")
        for problem in sorted(problems - self._reported):
            log.warning("%s", problem)
        self._reported = problems
        self._parts = {name_of(part): part for gpu in offered for part in parts_of(gpu)}
        return list(self._parts.values())

    def last_seen(self, name: str) -> Part:
        if part := self._parts.get(name):
            return part
        raise DriverError(f"{name} no longer exists")

    def read_afresh(self, name: str) -> Part:
        """Nothing announces that MIG devices were made anew."""
        known = self.last_seen(name).gpu
        try:
            with self._nvml.opened():
                gpu = completed(self._nvml.read_again(known), [known])
        except NvmlError as error:
            raise DriverError(f"{name} cannot be read: {error}") from None
        for part in parts_of(gpu):
            if name_of(part) == name and (gpu.key, gpu.minor) == (known.key, known.minor):
                return part
        raise DriverError(f"{name} no longer exists")

    def other_minors(self, gpu: Gpu) -> set[int | None]:
        """Of the other GPUs that pods may get. None stands for any that is not known."""
        if self._is_wsl:
            return set()
        unread = {None} if self._count > len(self.gpus) else set()
        return {each.minor for each in self.gpus.values() if each.key != gpu.key} | unread

    def health(self, name: str) -> Health:
        part = self.last_seen(name)
        if not self.awaits_reset:
            self._ask(part.gpu)
        answer = self._answers[part.gpu.key]
        if isinstance(answer, GpuLost):
            return LOST
        action = answer.action if isinstance(answer, Recovery) else None
        known = health_of(self._journal.of(part.gpu.key), action, part.mig.gpu_instance if part.mig else None)
        if known.state == "unhealthy":
            return known
        if isinstance(answer, NvmlError):
            return Health("unknown", f"NVML fails: {answer}")
        if action is None and self._journal.has_gap:
            return Health("unknown", "xids.json was damaged, and NVML does not say whether the GPU needs a reset")
        return known

    def note_xid(self, gpu: Gpu, number: int, gpu_instance: int | None) -> bool:
        """Whether health may have changed."""
        if number in self._ignored_xids:
            log.debug("gpu-%d: XID %d is ignored", gpu.number, number)
            return False
        return number == ACTION_CHANGED or self._journal.add(gpu.key, Xid(number, gpu_instance, time.monotonic()))

    def _read_gpus(self) -> set[str]:
        """Returns the problems."""
        found, failures, count = [], {}, self._nvml.count_gpus()
        for index in range(count):
            try:
                found.append(completed(self._nvml.read_gpu(index), self.gpus.values()))
            except NvmlError as error:
                failures[index] = error
        self.gpus, self._count = merged(self.gpus.values(), found), count
        self._awaiting_reset &= {gpu.key for gpu in self.gpus.values()}
        unread_has_xids = bool(self._journal.keys() - {gpu.key for gpu in self.gpus.values()})
        self._unread_awaits_reset = any(
            unread_has_xids or isinstance(each, GpuLost | ResetRequired) for each in failures.values()
        )
        return {f"the GPU with index {index} cannot be read: {error}" for index, error in failures.items()}

    def _ask(self, gpu: Gpu) -> None:
        """The only place where a fault ends."""
        settled_before = time.monotonic() - self._settle_seconds
        try:
            with self._nvml.opened():
                recovery = self._nvml.recovery(gpu)
        except NvmlError as error:
            self._note_failure(gpu, error)
            return
        if recovery == Recovery(None) and gpu.memory is not None and self._is_lost(gpu):
            return  # it has yet to answer what it used to
        xids = self._journal.revise(
            gpu.key, lambda xids: still_open(xids, recovery.action, settled_before, recovery.refuses_calls)
        )
        self._answers[gpu.key] = recovery
        if awaits_reset(xids, settled_before):
            self._awaiting_reset.add(gpu.key)
        else:
            self._awaiting_reset.discard(gpu.key)

    def _note_failure(self, gpu: Gpu, error: NvmlError) -> None:
        if not self._is_lost(gpu):
            self._answers[gpu.key] = error
        if self._is_lost(gpu) or awaits_reset(self._journal.of(gpu.key), time.monotonic() - self._settle_seconds):
            self._awaiting_reset.add(gpu.key)

    def _is_lost(self, gpu: Gpu) -> bool:
        return isinstance(self._answers.get(gpu.key), GpuLost)
