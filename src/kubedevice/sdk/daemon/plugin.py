"""A driver at work on one node."""

import asyncio
import logging
from contextlib import AsyncExitStack, suppress
from itertools import count
from types import TracebackType
from typing import TYPE_CHECKING, Self

from kubedevice.sdk.api.calls import call
from kubedevice.sdk.api.driver import Driver, attach, overrides
from kubedevice.sdk.api.errors import DriverError
from kubedevice.sdk.api.settings import DEFAULTS, Settings
from kubedevice.sdk.context import DriverContext
from kubedevice.sdk.daemon.missing_devices import keep_reporting_missing
from kubedevice.sdk.health import HealthMonitor
from kubedevice.sdk.inventory import Inventory
from kubedevice.sdk.state.container_runtime import CdiSupport
from kubedevice.sdk.state.exclusivity import ExclusivityGuard
from kubedevice.sdk.state.host_paths import report_no_devices
from kubedevice.sdk.state.manager import StateManager
from kubedevice.sdk.state.prepared import PLUGIN_UID_PREFIX, is_plugin_holder
from kubedevice.system.clock import current_boot_id
from kubedevice.system.tasks import Background, backoff
from kubedevice.wire.paths import NodePaths

if TYPE_CHECKING:
    from kubedevice.kube import Client
    from kubedevice.sdk.events import Events

log = logging.getLogger(__name__)

LEFTOVER_SECONDS = 30.0


class Plugin:
    """Entering means that the devices are discovered, the sockets answer and the slices are published.

    It raises DriverError otherwise. Leaving removes the sockets, and leaves prepared claims as they are. Only DRA
    needs a `client`.
    """

    core: DriverContext

    def __init__(
        self,
        driver: Driver,
        client: "Client | None",
        *,
        node_name: str,
        paths: NodePaths,
        publish: bool = True,
        registration_wait: float = 0,
        boot_id: str | None = None,
        settings: Settings = DEFAULTS,
    ) -> None:
        self._driver = driver
        self._client = client
        self._node_name = node_name
        self._paths = paths
        self._publish = publish
        self._registration_wait = registration_wait
        self._settings = settings
        self._boot_id = current_boot_id() if boot_id is None else boot_id
        self._stack = AsyncExitStack()

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            self.core = core = await self._start_core(stack)
            # First, so that what pods hold through it is never published.
            if self._settings.serves_device_plugin:
                from kubedevice.sdk.device_plugin import serving_device_plugin

                await stack.enter_async_context(serving_device_plugin(core))
            else:
                core.background.start(_see_to_leftovers(core))
            core.background.start(keep_reporting_missing(core))
            if self._settings.serves_dra and self._client:
                from kubedevice.sdk.dra.server import serving_dra

                await stack.enter_async_context(serving_dra(core, self._client, self._publish, self._registration_wait))
            self._stack = stack.pop_all()
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        await self._stack.__aexit__(kind, error, traceback)

    async def _start_core(self, stack: AsyncExitStack) -> DriverContext:
        driver = self._driver
        inventory = Inventory(driver, self._node_name)
        state = self._paths.driver_dir(driver.name) / "state"
        attach(driver, self._node_name, state, inventory.request_scan, self._settings)
        stack.callback(attach, driver, self._node_name, state, None, self._settings)
        try:
            await inventory.scan()
        except DriverError as error:
            raise DriverError(f"the driver {driver.name} cannot start: {error}") from error
        if not inventory.offers:
            report_no_devices(driver.name, driver.host_network, state.parent)
        arbiter = ExclusivityGuard(self._node_name, self._boot_id)
        arbiter.is_blind = self._settings.api == "both"

        def tell_arbiter() -> None:
            arbiter.follow_devices({name: each.device for name, each in inventory.offers.items()})

        tell_arbiter()
        inventory.listeners.append(tell_arbiter)
        events = self._events()
        cdi = CdiSupport(self._paths, self._node_name, self._client, events)
        ledger = self._open_ledger(arbiter, cdi)
        stack.callback(ledger.close)
        health = HealthMonitor(driver, inventory, self._paths.driver_dir(driver.name) / "faults.json")
        background = await stack.enter_async_context(Background())
        await health.check()
        for work in (inventory.keep_scanning(), health.keep_checking(), _keep_watching(driver)):
            background.start(work)
        if self._settings.serves_dra:
            background.start(cdi.report())
        return DriverContext(
            driver, self._node_name, self._paths, self._settings, inventory, health, ledger, arbiter, background, events
        )

    def _events(self) -> "Events | None":
        if not self._client:
            return None
        from kubedevice.sdk.events import Events

        return Events(self._client, self._driver.name, self._node_name)

    def _open_ledger(self, arbiter: ExclusivityGuard, cdi: CdiSupport) -> StateManager:
        directory = self._paths.driver_dir(self._driver.name)
        try:
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            return StateManager(self._driver, directory, self._paths.cdi_dir, self._boot_id, arbiter, cdi)
        except OSError as error:
            raise DriverError(f"cannot keep the driver's state in {directory}: {error.strerror}") from error


async def _see_to_leftovers(core: DriverContext) -> None:
    """Of an instance that served the device plugin API, and in a rolling update may still do so for a while."""

    def are_there() -> bool:
        with suppress(OSError):
            held = any(is_plugin_holder(claim) for claim, _ in core.ledger.claims())
            return held or any(each.startswith(PLUGIN_UID_PREFIX) for each in core.ledger.damaged)
        return False

    while not are_there():
        await asyncio.sleep(LEFTOVER_SECONDS)
    from kubedevice.sdk.device_plugin import release_leftovers

    await release_leftovers(core)


async def _keep_watching(driver: Driver) -> None:
    for failures in count(1) if overrides(driver, "watch_devices") else ():
        try:
            await call(driver, "watch_devices")
            return
        except DriverError as error:
            log.warning("%s, and will be started again", error)
        await asyncio.sleep(backoff(failures, 0.5, 60))
        driver.rescan()
