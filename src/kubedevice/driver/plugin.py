"""A driver at work on one node."""

import asyncio
import logging
from contextlib import AsyncExitStack
from types import TracebackType
from typing import Self

from kubedevice.driver.base import Driver, Proxy, attach
from kubedevice.driver.checkpoint import Checkpoint
from kubedevice.driver.dra import DraService
from kubedevice.driver.errors import DriverError
from kubedevice.driver.inventory import Inventory
from kubedevice.driver.ledger import Ledger
from kubedevice.driver.publisher import Publisher
from kubedevice.kube import Client
from kubedevice.system.background import Background
from kubedevice.system.boot import current_boot_id
from kubedevice.wire import dra
from kubedevice.wire.paths import NodePaths
from kubedevice.wire.registration import registration_service
from kubedevice.wire.rpc import serving
from kubedevice.wire.values import DRA_PLUGIN, PluginInfo, WireError

log = logging.getLogger(__name__)


class Plugin:
    """Entering means that the devices are discovered, the sockets answer and the slices are published.

    It raises DriverError otherwise. Leaving removes the sockets, and leaves prepared claims as they are.

    Publishing first waits up to `registration_wait` seconds for the kubelet. A pod that is scheduled before that has
    registered the driver fails to prepare, and the kubelet does not try it again for over a minute.
    """

    def __init__(
        self,
        driver: Driver,
        client: Client,
        *,
        node_name: str,
        paths: NodePaths,
        publish: bool = True,
        registration_wait: float = 0,
        boot_id: str | None = None,
    ) -> None:
        self._driver = driver
        self._client = client
        self._node_name = node_name
        self._paths = paths
        self._publish = publish
        self._registration_wait = registration_wait
        self._registered = asyncio.Event()
        self._boot_id = current_boot_id() if boot_id is None else boot_id
        self._stack = AsyncExitStack()

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            await self._start(stack)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        await self._stack.__aexit__(kind, error, traceback)

    async def _start(self, stack: AsyncExitStack) -> None:
        driver = self._driver
        publisher = Publisher(self._client, driver.name, self._node_name)
        inventory = Inventory(driver, self._node_name, publisher.publish)
        attach(driver, self._node_name, inventory.request_scan)
        stack.callback(attach, driver, self._node_name, None)
        try:
            await inventory.scan()
        except DriverError as error:
            raise DriverError(f"the driver {driver.name} cannot start: {error}") from error

        background = await stack.enter_async_context(Background())
        background.start(inventory.keep_scanning())
        find = driver.find if isinstance(driver, Proxy) else inventory.find
        await self._serve(stack, DraService(driver.name, self._client, self._open_ledger(), find, background))
        if self._registration_wait:
            await self._wait_for_registration()
        if self._publish:
            await stack.enter_async_context(publisher.running())

    async def _wait_for_registration(self) -> None:
        try:
            await asyncio.wait_for(self._registered.wait(), self._registration_wait)
        except TimeoutError:
            log.warning(
                "no kubelet has registered %s within %g s; publishing anyway. Does one run, with the directory %s?",
                self._driver.name,
                self._registration_wait,
                self._paths.kubelet_dir,
            )

    def _open_ledger(self) -> Ledger:
        directory = self._paths.driver_dir(self._driver.name)
        try:
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            checkpoint = Checkpoint(directory / "claims")
        except OSError as error:
            raise DriverError(f"cannot keep the driver's state in {directory}: {error.strerror}") from error
        return Ledger(self._driver, checkpoint, self._paths.cdi_dir, self._boot_id)

    async def _serve(self, stack: AsyncExitStack, service: DraService) -> None:
        name = self._driver.name
        endpoint = self._paths.dra_socket(name).absolute()
        info = PluginInfo(DRA_PLUGIN, name, str(endpoint), dra.VERSIONS)
        services = [*dra.dra_services(service), registration_service(info, self._on_registration)]
        try:
            await stack.enter_async_context(serving([endpoint, self._paths.registration_socket(name)], services))
        except WireError as error:
            raise DriverError(str(error)) from error

    def _on_registration(self, refusal: str | None) -> None:
        if refusal is None:
            log.info("the kubelet has registered %s", self._driver.name)
            self._registered.set()
        else:
            log.error("the kubelet refuses %s: %s", self._driver.name, refusal)
