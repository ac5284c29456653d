"""The devices that a driver has now."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from typing import TYPE_CHECKING

from kubedevice.sdk.api.devices import Device
from kubedevice.sdk.api.driver import Driver, call, overrides
from kubedevice.sdk.api.errors import DriverError
from kubedevice.sdk.api.validation import list_of
from kubedevice.sdk.resourceslice.devices import ValidDevice, resource_problem, valid_devices
from kubedevice.system.tasks import backoff

if TYPE_CHECKING:
    from kubedevice.sdk.api.controller import Controller

log = logging.getLogger(__name__)

FIRST_DELAY = 0.2
LONGEST_DELAY = 60.0


class Scanner(ABC):
    """Calls a `discover` again on request, and warns once of each thing that it must leave out."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.listeners: list[Callable[[], None]] = []
        """Called after each scan."""
        self._reported: set[str] = set()
        self._loop = asyncio.get_running_loop()
        self._stale = asyncio.Event()

    @abstractmethod
    async def _discover(self) -> list[str]:
        """Takes in what `discover` finds. Returns a message for each thing that is left out."""

    def request_scan(self) -> None:
        """Safe from any thread. Requests that come before a scan begins are all met by it."""
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._stale.set)

    async def scan(self) -> None:
        """Calls `discover` and takes in the result. If that raises DriverError, nothing changes."""
        self._stale.clear()
        problems = await self._discover()
        for each in problems:
            if each not in self._reported:
                log.warning("%s: %s", self._name, each)
        self._reported = set(problems)
        for listener in self.listeners:
            listener()

    async def keep_scanning(self) -> None:
        failures = 0
        while True:
            await self._stale.wait()
            try:
                await self.scan()
                failures = 0
            except DriverError as error:
                log.warning("%s keeps its last devices: %s", self._name, error)
                failures += 1
                await asyncio.sleep(backoff(failures, FIRST_DELAY, LONGEST_DELAY))
                self._stale.set()


class Inventory(Scanner):
    """The valid devices from the driver's latest `discover`. A driver without that method has none of its own."""

    def __init__(self, driver: Driver, node: str) -> None:
        super().__init__(driver.name)
        self._driver = driver
        self._node = node
        self.devices: dict[str, ValidDevice] = {}
        """The valid devices, by name."""
        self.resource_problem = ""
        """If there are devices, and each has a resource name that the kubelet would refuse: the first one's fault."""

    def find(self, pool: str, name: str) -> Device:
        if pool != self._node:
            raise DriverError(f"the device {name} is in the pool {pool}, but this driver serves {self._node}")
        if name not in self.devices:
            raise DriverError(f"the device {name} is not among those that discover() finds on {self._node}")
        return self.devices[name].device

    async def _discover(self) -> list[str]:
        found = await call(self._driver, "discover") if overrides(self._driver, "discover") else []
        try:
            devices = list_of(found, Device, "its result")
        except ValueError as error:
            raise DriverError(f"discover() must return a list of Device: {error}") from None
        valid, invalid = valid_devices(devices)
        faults = [] if valid else [each.resource and resource_problem(str(each.resource)) for each in devices]
        self.resource_problem = faults[0] if faults and all(faults) else ""
        self.devices = {each.entry.name: each for each in valid}
        return invalid


async def keep_watching(source: "Driver | Controller") -> None:
    """Runs `watch_devices`, and again whenever it raises."""
    for failures in count(1):
        try:
            await call(source, "watch_devices")
            return
        except DriverError as error:
            log.warning("%s, and will be started again", error)
        await asyncio.sleep(backoff(failures, 0.5, 60))
        source.rescan()
