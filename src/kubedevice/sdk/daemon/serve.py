"""A driver as the whole job of a process."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from kubedevice.sdk.api.driver import Driver
from kubedevice.sdk.api.errors import ApiChanged, DriverError, source_files
from kubedevice.sdk.api.settings import DEFAULTS, Settings
from kubedevice.sdk.daemon.plugin import Plugin
from kubedevice.sdk.daemon.probes import Probes
from kubedevice.sdk.daemon.watchdog import watchdog
from kubedevice.system.tasks import Background
from kubedevice.system.telemetry.probe_server import Address, CannotListen, listening
from kubedevice.wire.paths import NodePaths

if TYPE_CHECKING:
    from kubedevice.kube import Client

log = logging.getLogger(__name__)

REGISTRATION_SECONDS = 10.0


async def serve(
    driver: Driver,
    *,
    node_name: str,
    paths: NodePaths,
    kubeconfig: Path | None,
    context: str | None = None,
    registration_wait: float = REGISTRATION_SECONDS,
    on_ready: Callable[[], None] | None = None,
    settings: Settings = DEFAULTS,
    listen: Address | None = None,
) -> None:
    """Run until SIGTERM or SIGINT, which also end a start that is stuck. Call it in the main thread.

    Raises InputError for a bad kubeconfig, and DriverError if the driver cannot start or go on.
    """
    stop = asyncio.Event()

    async def run() -> None:
        async with AsyncExitStack() as stack:
            probes, client = Probes(), None
            if listen:
                try:
                    log.info("listening on %s", await stack.enter_async_context(listening(listen, probes.pages())))
                except CannotListen as error:
                    raise DriverError(str(error)) from error
            if settings.serves_dra:
                from kubedevice.kube import connect

                client = await stack.enter_async_context(connect(kubeconfig, context))
            while True:
                try:
                    await serve_with(client, probes)
                except ApiChanged as change:
                    log.info("%s: starting over", change)
                    probes.context = None

    async def serve_with(client: "Client | None", probes: Probes) -> None:
        async with Plugin(
            driver, client, node_name=node_name, paths=paths, registration_wait=registration_wait, settings=settings
        ) as plugin:
            probes.context = plugin.context
            log.info("serving %s on %s", driver.name, node_name)
            if on_ready:
                on_ready()
            await asyncio.Future()

    with watchdog(stop.set, source_files(type(driver))):
        async with Background() as background:
            background.start(run())
            await stop.wait()
