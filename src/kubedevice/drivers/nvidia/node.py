"""The node's GPUs, as last seen. Every method may block, and may be called from any thread."""

import logging
import threading
import time
from collections.abc import Callable, Collection

from kubedevice.driver.devices import Health
from kubedevice.driver.errors import DriverError
from kubedevice.drivers.nvidia import nvml
from kubedevice.drivers.nvidia.hardware import Gpu, GpuLost, NvmlError, Part, parts_of
from kubedevice.drivers.nvidia.journal import Journal
from kubedevice.drivers.nvidia.naming import name_of
from kubedevice.drivers.nvidia.xids import ACTION_CHANGED, LOST, Xid, health_of, still_open

log = logging.getLogger(__name__)

WAIT_SECONDS = 5.0


class GpuNode:
    def __init__(self, journal: Journal, ignored_xids: Collection[int]) -> None:
        nvml.start()
        self._journal, self._ignored_xids = journal, ignored_xids
        self.gpus: dict[int, Gpu] = {}
        """By minor number. One that stops answering stays, so that its pods and its taint can be seen."""
        self._parts: dict[str, Part] = {}
        self._reported: set[str] = set()

    def scan(self) -> list[Part]:
        found, problems = {}, set()
        for index in range(nvml.count_gpus()):
            try:
                gpu = nvml.read_gpu(index)
            except NvmlError as error:
                problems.add(f"the GPU with index {index} cannot be read: {error}")
                continue
            found[gpu.minor] = gpu
            if gpu.migs == ():
                problems.add(f"gpu-{gpu.minor} is not offered: it is in MIG mode, and has no MIG devices")
        for problem in sorted(problems - self._reported):
            log.warning("%s", problem)
        self._reported = problems
        uuids = {gpu.uuid for gpu in found.values()}
        self.gpus = {minor: gpu for minor, gpu in self.gpus.items() if gpu.uuid not in uuids} | found
        self._parts = {name_of(part): part for _, gpu in sorted(self.gpus.items()) for part in parts_of(gpu)}
        return list(self._parts.values())

    def last_seen(self, name: str) -> Part:
        if part := self._parts.get(name):
            return part
        raise DriverError(f"{name} no longer exists")

    def read_afresh(self, name: str) -> Part:
        """Nothing announces that MIG devices were made anew."""
        known = self.last_seen(name).gpu
        try:
            gpu = nvml.read_gpu(known.index)
        except NvmlError as error:
            raise DriverError(f"{name} cannot be read: {error}") from None
        for part in parts_of(gpu):
            if name_of(part) == name:
                return part
        raise DriverError(f"{name} no longer exists")

    def health(self, name: str, settle_seconds: float) -> Health:
        part = self.last_seen(name)
        settled_before = time.monotonic() - settle_seconds
        try:
            action = nvml.recovery_action(part.gpu)
        except GpuLost:
            return LOST
        except NvmlError as error:
            known = _health(part, self._journal.revise(part.gpu.uuid, list), None)
            return known if known.state == "unhealthy" else Health("unknown", f"NVML fails: {error}")
        xids = self._journal.revise(part.gpu.uuid, lambda xids: still_open(xids, action, settled_before))
        return _health(part, xids, action)

    def listen(self, minor: int, on_change: Callable[[], None], stop: threading.Event) -> None:
        """For one GPU's XIDs, until `stop`. An event set that several GPUs share fails when any is lost."""
        failing = False
        while not stop.is_set():
            gpu = self.gpus.get(minor)
            if gpu is None:
                return
            try:
                for event in nvml.xid_events(gpu, WAIT_SECONDS):
                    failing = False
                    if stop.is_set():
                        return
                    if event and self._note(gpu, *event):
                        on_change()
                log.warning("gpu-%d reports no XIDs, so some of its faults will go unnoticed", minor)
                return
            except NvmlError as error:
                if not failing:
                    log.warning("cannot wait for the XIDs of gpu-%d, and will keep trying: %s", minor, error)
                    on_change()
                failing = True
                stop.wait(WAIT_SECONDS)

    def _note(self, gpu: Gpu, number: int, gpu_instance: int | None) -> bool:
        """Whether health may have changed."""
        if number in self._ignored_xids:
            log.debug("gpu-%d: XID %d is ignored", gpu.minor, number)
            return False
        return number == ACTION_CHANGED or self._journal.add(gpu.uuid, Xid(number, gpu_instance, time.monotonic()))


def _health(part: Part, xids: list[Xid], action: int | None) -> Health:
    return health_of(xids, action, part.mig.gpu_instance if part.mig else None)
