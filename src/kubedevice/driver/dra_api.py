"""A driver served over DRA: its sockets, its registration and its slices."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from kubedevice.driver.base import Proxy
from kubedevice.driver.core import Core
from kubedevice.driver.dra import DraService
from kubedevice.driver.errors import DriverError
from kubedevice.driver.layout import lay_out
from kubedevice.driver.publisher import Publisher
from kubedevice.kube import Client
from kubedevice.wire import dra
from kubedevice.wire.registration import registration_service
from kubedevice.wire.rpc import serving
from kubedevice.wire.values import DRA_PLUGIN, PluginInfo, WireError

log = logging.getLogger(__name__)


@asynccontextmanager
async def serving_dra(core: Core, client: Client, publish: bool, registration_wait: float) -> AsyncIterator[None]:
    """Publishing first waits up to `registration_wait` seconds for the kubelet.

    A pod that is scheduled before that has registered the driver fails to prepare, and the kubelet does not try it
    again for over a minute.
    """
    driver, paths = core.driver, core.paths
    registered = asyncio.Event()
    core.registered["dra"] = False

    def on_registration(refusal: str | None) -> None:
        core.registered["dra"] = refusal is None
        if refusal is None:
            log.info("the kubelet has registered %s", driver.name)
            registered.set()
        else:
            log.error("the kubelet refuses %s: %s", driver.name, refusal)

    find = driver.find if isinstance(driver, Proxy) else core.inventory.find
    service = DraService(driver.name, client, core.ledger, find, core.background)
    core.durations.update(service.durations)
    endpoint = paths.dra_socket(driver.name).absolute()
    core.sockets.extend((endpoint, paths.registration_socket(driver.name)))
    info = PluginInfo(DRA_PLUGIN, driver.name, str(endpoint), dra.VERSIONS)
    services = [*dra.dra_services(service), registration_service(info, on_registration)]
    async with AsyncExitStack() as stack:
        try:
            await stack.enter_async_context(serving(core.sockets, services))
        except WireError as error:
            raise DriverError(str(error)) from error
        if registration_wait:
            await _wait_for_registration(core, registered, registration_wait)
        if publish:
            await stack.enter_async_context(_publisher(core, client).running())
        yield


async def _wait_for_registration(core: Core, registered: asyncio.Event, seconds: float) -> None:
    try:
        await asyncio.wait_for(registered.wait(), seconds)
    except TimeoutError:
        log.warning(
            "no kubelet has registered %s within %g s; publishing anyway. Does one run, with the directory %s?",
            core.driver.name,
            seconds,
            core.paths.kubelet_dir,
        )


def _publisher(core: Core, client: Client) -> Publisher:
    publisher = Publisher(client, core.driver.name, core.node_name)
    reported: set[str] = set()

    def publish() -> None:
        slices, oversized = lay_out(list(core.inventory.offers.values()))
        for problem in set(oversized) - reported:
            log.warning("%s: %s", core.driver.name, problem)
        reported.update(oversized)
        publisher.publish(slices)

    core.inventory.listeners.append(publish)
    publish()
    return publisher
