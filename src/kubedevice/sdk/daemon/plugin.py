"""A driver at work on one node.

Tells of devices that go away while a pod holds them.
"""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from itertools import count
from types import TracebackType
from typing import TYPE_CHECKING, Self

from kubedevice.sdk.api.devices import Device
from kubedevice.sdk.api.driver import Driver, Proxy, attach, call, overrides
from kubedevice.sdk.api.errors import DriverError
from kubedevice.sdk.api.grants import Claim
from kubedevice.sdk.api.settings import DEFAULTS, Settings
from kubedevice.sdk.context import DriverContext
from kubedevice.sdk.health import HealthMonitor
from kubedevice.sdk.inventory import Inventory
from kubedevice.sdk.state.container_runtime import CdiSupport, report_no_devices
from kubedevice.sdk.state.exclusivity import ExclusivityGuard
from kubedevice.sdk.state.manager import StateManager
from kubedevice.sdk.state.prepared import PLUGIN_UID_PREFIX, is_plugin_holder
from kubedevice.system.clock import current_boot_id
from kubedevice.system.tasks import Background, backoff
from kubedevice.wire.paths import NodePaths

log = logging.getLogger(__name__)


def what_is_wrong(held: Device, host_paths: Sequence[str], devices: Mapping[str, Device]) -> str:
    """Empty if the device is still as it was prepared. `host_paths` are what its containers were given."""
    if (now := devices.get(held.name)) is None:
        return "is gone: it was unplugged, or the driver no longer offers it by that name"
    if held.hardware and now.hardware and held.hardware[0] not in now.hardware:
        return f"has come back as {now.hardware[0]}, but its containers have {held.hardware[0]}: recreate their pod"
    # What they were not given may go for a good reason, as a tty does when they claim its USB interface.
    lost = (each for each in held.hardware if each not in now.hardware) if now.hardware else ()
    if given := [each for each in lost if any(f"{each}/".startswith(f"{path}/") for path in host_paths)]:
        return f"has lost {', '.join(given)}"
    return ""


def missing_devices(core: DriverContext) -> dict[tuple[Claim, str], str]:
    """What is wrong, by holder and device name. Another process's holders are left to it."""
    if isinstance(core.driver, Proxy):
        return {}
    devices = core.arbiter.devices
    return {
        (holder.claim, use.device.name): problem
        for holder in core.arbiter.holders.values()
        for use, host_paths in zip(holder.uses, holder.host_paths, strict=True)
        # After a reboot its nodes are looked up again.
        if (use.device.name not in devices or holder.boot_id == core.ledger.boot_id)
        and (problem := what_is_wrong(use.device, host_paths, devices))
        and (holder.claim.name in core.registered if use.by_plugin else core.settings.serves_dra)
    }


async def keep_reporting_missing(core: DriverContext) -> None:
    """Each gets a log line, and an event on the node and on the pods of its claim."""
    reported: dict[tuple[Claim, str], str] = {}
    scanned = asyncio.Event()
    core.inventory.listeners.append(scanned.set)
    while True:
        scanned.clear()
        before, reported = reported, missing_devices(core)
        news = [
            (holder, f"the device {name}, held by {core.arbiter.described(holder, name)}, {problem}")
            for (holder, name), problem in reported.items()
            if before.get((holder, name)) != problem
        ]
        for _, message in news:
            log.warning("%s", message)
        for holder, message in news:
            if core.events:
                await core.events.warn_node("DeviceMissing", message)
                if not is_plugin_holder(holder):
                    await core.events.warn_holder(holder, "DeviceMissing", message)
        await scanned.wait()


if TYPE_CHECKING:
    from kubedevice.kube import Client
    from kubedevice.sdk.events import Events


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
