"""Asks the driver how its devices are, and remembers their faults across restarts."""

import asyncio
import fcntl
import logging
import os
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal

from msgspec import Struct

from kubedevice.sdk.api.devices import Device, Health, Taint
from kubedevice.sdk.api.driver import Driver, call, overrides
from kubedevice.sdk.api.errors import DriverError, a_type
from kubedevice.sdk.api.settings import DEFAULTS, Timings
from kubedevice.sdk.inventory import Inventory
from kubedevice.sdk.resourceslice.devices import valid_devices
from kubedevice.system.files import StateFile, load_state, save_state

log = logging.getLogger(__name__)


class Fault(Struct, frozen=True):
    """A device's last unhealthy report, which stands until the device has been well for the hold-down."""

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
    return None if now - since >= hold_down else Fault(fault.health, since)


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


_HEALTHY = Health()
_LONGEST_MESSAGE = 1024
_MOST_AT_ONCE = 16


class HealthMonitor:
    """Polls the driver's `health` for every device, and tells its listeners of changes."""

    def __init__(self, driver: Driver, inventory: Inventory, path: Path, timings: Timings = DEFAULTS.timings) -> None:
        self._driver, self._inventory, self._path, self._timings = driver, inventory, path, timings
        self.is_reported = overrides(driver, "health")
        """Whether the driver says anything of health."""
        self.listeners: list[Callable[[], None]] = []
        self._faults = load_faults(path) if self.is_reported else {}
        self._saved = self._fault_reports()
        self._unknown: dict[str, Health] = {}
        self._imposed: dict[str, Health] = {}
        self._asking: dict[str, asyncio.Task[Health]] = {}
        self._slots = asyncio.Semaphore(_MOST_AT_ONCE)
        self._due = asyncio.Event()
        inventory.listeners.append(self._due.set)

    def of(self, name: str) -> Health:
        return self._faults[name].health if name in self._faults else self._unknown.get(name, _HEALTHY)

    def taint_of(self, name: str) -> Taint | None:
        fault = self._faults.get(name)
        return (fault.health.taint or Taint(f"{self._driver.name}/unhealthy")) if fault else None

    async def impose(self, name: str, fault: Health | None) -> None:
        """For tests of a driver: the fault stands whatever `health` says, and ends without a hold-down."""
        self.is_reported = True
        self._imposed = {key: each for key, each in (self._imposed | {name: fault}).items() if each}
        self._faults.pop(name, None)
        await self.check()
        for listener in self.listeners:
            listener()

    async def keep_checking(self) -> None:
        try:
            while self.is_reported:
                with suppress(TimeoutError):
                    async with asyncio.timeout(self._seconds_to_next_check()):
                        await self._due.wait()
                await self.check()
        finally:
            for each in self._asking.values():
                each.cancel()

    def _seconds_to_next_check(self) -> float:
        recovering = (each.well_since for name, each in self._faults.items() if name in self._inventory.devices)
        ends = [since + self._driver.health_hold_down - time.monotonic() for since in recovering if since is not None]
        return max(0.01, min([self._driver.health_interval, *ends]))

    async def check(self) -> None:
        """A device whose answer is late is unknown for now, and is not asked again until it has answered."""
        self._due.clear()
        if not self.is_reported:
            return
        devices = self._inventory.devices
        due = [name for name in devices if name not in self._asking]
        for name in due:
            self._asking[name] = asyncio.create_task(self._ask(devices[name].device))
        if due:
            await asyncio.wait([self._asking[name] for name in due], timeout=self._timings.health_answer)
        late = Health("unknown", f"health() has not answered within {self._timings.health_answer:g} s")
        reports = {
            name: self._asking.pop(name).result() if task.done() else late for name, task in [*self._asking.items()]
        }
        self._take(reports | self._imposed)
        if (faults := self._fault_reports()) != self._saved:
            try:
                await asyncio.to_thread(save_faults, self._path, faults, self._saved)
                self._saved = faults
            except OSError as error:
                log.warning("cannot save the devices' faults: %s", error)

    def _fault_reports(self) -> dict[str, Health]:
        """Those of absent devices too: unplugging and plugging back in must not skip the hold-down."""
        return {name: each.health for name, each in self._faults.items()}

    def _take(self, reports: dict[str, Health]) -> None:
        before = {name: self.of(name) for name in reports}
        for name in self._faults.keys() - self._inventory.devices.keys():  # time spent unplugged is not time spent well
            self._faults[name] = Fault(self._faults[name].health)
        self._unknown = {name: each for name, each in reports.items() if each.state == "unknown"}
        for name, report in reports.items():
            if fault := next_fault(self._faults.get(name), report, time.monotonic(), self._driver.health_hold_down):
                self._faults[name] = fault
            else:
                self._faults.pop(name, None)
        changed = [name for name in reports if self.of(name) != before[name]]
        for name in changed:
            if (now := self.of(name)).state != before[name].state:
                level = logging.INFO if now.state == "healthy" else logging.WARNING
                log.log(level, "%s is %s%s", name, now.state, f": {now.message}" if now.message else "")
        for listener in self.listeners if changed else ():
            listener()

    async def _ask(self, device: Device) -> Health:
        await self._slots.acquire()
        slot = ExitStack()
        slot.callback(self._slots.release)
        slot.callback(asyncio.get_running_loop().call_later(self._timings.health_slot, slot.close).cancel)
        try:
            with slot:
                return _checked(await call(self._driver, "health", device))
        except DriverError as error:
            return _checked(Health("unknown", str(error)))


def _checked(report: object) -> Health:
    if not isinstance(report, Health):
        raise DriverError(f"health() must return Health, not {a_type(report)}")
    for state in ("healthy", "unhealthy", "unknown"):
        if str(report.state).lower() == state:
            message = str(report.message).encode(errors="backslashreplace").decode()[:_LONGEST_MESSAGE]
            problems = valid_devices([Device("any", taints=[report.taint])])[1] if report.taint else []
            if problems:
                # The fault is real, whatever is wrong with its label.
                message = f"{message} (its taint is invalid: {problems[0].partition(': ')[2]})"
            return replace(report, state=state, message=message, taint=None if problems else report.taint)
    raise DriverError(f"the state of a Health is healthy, unhealthy or unknown, not {report.state!r}")
