"""Runs a driver on one node."""

import asyncio
import logging
from contextlib import AsyncExitStack, suppress
from dataclasses import KW_ONLY, dataclass
from types import TracebackType
from typing import TYPE_CHECKING, Self

from msgspec.structs import replace

from kubedevice.sdk.api.driver import Driver, attach, nri_methods, overrides
from kubedevice.sdk.api.errors import DriverError
from kubedevice.sdk.api.settings import DEFAULTS, Settings
from kubedevice.sdk.context import DriverContext
from kubedevice.sdk.daemon.missing_devices import keep_reporting_missing
from kubedevice.sdk.health import HealthMonitor
from kubedevice.sdk.inventory import Inventory, keep_watching
from kubedevice.sdk.state.container_runtime import CdiSupport, report_no_devices
from kubedevice.sdk.state.exclusivity import ExclusivityGuard
from kubedevice.sdk.state.manager import StateManager
from kubedevice.sdk.state.prepared import PLUGIN_UID_PREFIX, Api, api_of
from kubedevice.system.clock import current_boot_id
from kubedevice.system.tasks import Background
from kubedevice.wire.paths import NodePaths

if TYPE_CHECKING:
    from kubedevice.kube import Client
    from kubedevice.sdk.events import Events


log = logging.getLogger(__name__)
LEFTOVER_SECONDS = 30.0


@dataclass
class Plugin:
    """A driver at work on one node, as an async context manager.

    Entering means that the devices are discovered, the sockets answer and the slices are published. It raises
    DriverError otherwise. Leaving removes the sockets, and leaves prepared claims as they are. Only DRA needs a
    `client`.
    """

    driver: Driver
    client: "Client | None"
    _: KW_ONLY
    node_name: str
    paths: NodePaths
    publish: bool = True
    registration_wait: float = 0
    boot_id: str | None = None
    settings: Settings = DEFAULTS

    async def __aenter__(self) -> Self:
        self.settings = _suited(self.settings, self.driver)
        async with AsyncExitStack() as stack:
            self.context = context = await self._start(stack)
            # First, so that what pods hold through it is never published.
            if self.settings.serves_device_plugin:
                from kubedevice.sdk.device_plugin import serving_device_plugin

                await stack.enter_async_context(serving_device_plugin(context))
            else:
                context.background.start(_see_to_leftovers(context))
            context.background.start(keep_reporting_missing(context))
            if self.settings.serves_dra and self.client:
                from kubedevice.sdk.dra.server import serving_dra

                await stack.enter_async_context(serving_dra(context, self.client, self.publish, self.registration_wait))
            self._stack = stack.pop_all()
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        await self._stack.__aexit__(kind, error, traceback)

    async def _start(self, stack: AsyncExitStack) -> DriverContext:
        driver, boot_id = self.driver, current_boot_id() if self.boot_id is None else self.boot_id
        inventory = Inventory(driver, self.node_name)
        directory = self.paths.driver_dir(driver.name)
        state_dir = directory / "state"
        attach(driver, self.node_name, state_dir, inventory.request_scan, self.settings)
        stack.callback(attach, driver, self.node_name, state_dir, None, self.settings)
        try:
            await inventory.scan()
        except DriverError as error:
            raise DriverError(f"the driver {driver.name} cannot start: {error}") from error
        if not inventory.devices and overrides(driver, "discover"):
            report_no_devices(driver.name, driver.host_network, directory)
        guard = ExclusivityGuard(self.node_name, boot_id)
        guard.awaits_kubelet = self.settings.api == "both"

        def tell_guard() -> None:
            guard.follow_devices({name: each.device for name, each in inventory.devices.items()})

        tell_guard()
        inventory.listeners.append(tell_guard)
        events = self._events()
        cdi = CdiSupport(self.paths, self.node_name, self.client, events)
        state = self._open_state(boot_id, guard, cdi)
        stack.callback(state.close)
        health = HealthMonitor(driver, inventory, directory / "faults.json", self.settings.timings)
        background = await stack.enter_async_context(Background())
        await health.check()
        for work in (inventory.keep_scanning(), health.keep_checking()):
            background.start(work)
        if overrides(driver, "watch_devices"):
            background.start(keep_watching(driver))
        if self.settings.serves_dra:
            background.start(cdi.report())
        return DriverContext(
            driver, self.node_name, self.paths, self.settings, inventory, health, state, guard, background, events
        )

    def _events(self) -> "Events | None":
        if not self.client:
            return None
        from kubedevice.sdk.events import Events

        return Events(self.client, self.driver.name, self.node_name)

    def _open_state(self, boot_id: str, guard: ExclusivityGuard, cdi: CdiSupport) -> StateManager:
        directory = self.paths.driver_dir(self.driver.name)
        try:
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            return StateManager(self.driver, directory, self.paths.cdi_dir, boot_id, guard, cdi)
        except OSError as error:
            raise DriverError(f"cannot keep the driver's state in {directory}: {error.strerror}") from error


def _suited(settings: Settings, driver: Driver) -> Settings:
    """The device plugin API does not tell which pod a device is for, so its pods would start without NRI's set-up."""
    if not (methods := nri_methods(driver)) or not settings.serves_device_plugin:
        return settings
    if not settings.serves_dra:
        raise DriverError(f"the driver {driver.name} has {methods[0]}(), which needs DRA, not the device plugin API")
    log.info("serving only DRA, since the device plugin API cannot carry %s()", methods[0])
    return replace(settings, api="dra")


async def _see_to_leftovers(context: DriverContext) -> None:
    """Of an instance that served the device plugin API, and in a rolling update may still do so for a while."""

    def are_there() -> bool:
        with suppress(OSError):
            held = any(api_of(claim) is Api.DEVICE_PLUGIN for claim, _ in context.state.claims())
            return held or any(each.startswith(PLUGIN_UID_PREFIX) for each in context.state.damaged)
        return False

    while not are_there():
        await asyncio.sleep(LEFTOVER_SECONDS)
    from kubedevice.sdk.device_plugin import release_leftovers

    await release_leftovers(context)
