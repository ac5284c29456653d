"""The devices that a driver has now."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress

from kubedevice.sdk.api.devices import Device
from kubedevice.sdk.api.driver import Driver, call
from kubedevice.sdk.api.errors import DriverError
from kubedevice.sdk.api.validation import list_of
from kubedevice.sdk.resourceslice.devices import ValidDevice, resource_problem, valid_devices
from kubedevice.system.tasks import backoff

log = logging.getLogger(__name__)

FIRST_DELAY = 0.2
LONGEST_DELAY = 60.0


class Inventory:
    """The valid devices from the driver's latest `discover`, which it calls again on request."""

    def __init__(self, driver: Driver, node: str) -> None:
        self._driver = driver
        self._node = node
        self.devices: dict[str, ValidDevice] = {}
        """The valid devices, by name."""
        self.listeners: list[Callable[[], None]] = []
        """Called after each scan."""
        self.resource_problem = ""
        """If there are devices, and each has a resource name that the kubelet would refuse: the first one's fault."""
        self._reported: set[str] = set()
        self._loop = asyncio.get_running_loop()
        self._stale = asyncio.Event()

    def find(self, pool: str, name: str) -> Device:
        if pool != self._node:
            raise DriverError(f"the device {name} is in the pool {pool}, but this driver serves {self._node}")
        if name not in self.devices:
            raise DriverError(f"the device {name} is not among those that discover() finds on {self._node}")
        return self.devices[name].device

    def request_scan(self) -> None:
        """Safe from any thread. Requests that come before a scan begins are all met by it."""
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._stale.set)

    async def scan(self) -> None:
        """Calls `discover` and takes in the result. If that raises DriverError, nothing changes."""
        self._stale.clear()
        found = await call(self._driver, "discover")
        try:
            devices = list_of(found, Device, "its result")
        except ValueError as error:
            raise DriverError(f"discover() must return a list of Device: {error}") from None
        valid, invalid = valid_devices(devices)
        for problem in invalid:
            if problem not in self._reported:
                log.warning("%s: %s", self._driver.name, problem)
        self._reported = set(invalid)
        faults = [] if valid else [each.resource and resource_problem(str(each.resource)) for each in devices]
        self.resource_problem = faults[0] if faults and all(faults) else ""
        self.devices = {each.entry.name: each for each in valid}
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
                log.warning("%s keeps its last devices: %s", self._driver.name, error)
                failures += 1
                await asyncio.sleep(backoff(failures, FIRST_DELAY, LONGEST_DELAY))
                self._stale.set()
