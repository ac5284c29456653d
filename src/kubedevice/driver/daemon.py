"""A driver as the whole job of a process."""

import asyncio
import logging
import signal
from collections.abc import Callable
from pathlib import Path

from kubedevice.driver.base import Driver
from kubedevice.driver.plugin import Plugin
from kubedevice.kube import Background, connect
from kubedevice.wire.paths import NodePaths

log = logging.getLogger(__name__)

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


async def serve(
    driver: Driver,
    *,
    node_name: str,
    paths: NodePaths,
    kubeconfig: Path | None,
    context: str | None = None,
    on_ready: Callable[[], None] | None = None,
) -> None:
    """Run until SIGTERM or SIGINT, which also end a start that is stuck. Call it in the main thread.

    Raises InputError for a bad kubeconfig, and DriverError if the driver cannot start.
    """
    stop = asyncio.Event()

    async def run() -> None:
        async with connect(kubeconfig, context) as client, Plugin(driver, client, node_name=node_name, paths=paths):
            log.info("serving %s on %s", driver.name, node_name)
            if on_ready:
                on_ready()
            await asyncio.Future()

    loop = asyncio.get_running_loop()
    for each in _STOP_SIGNALS:
        loop.add_signal_handler(each, stop.set)
    try:
        async with Background() as background:
            background.start(run())
            await stop.wait()
    finally:
        for each in _STOP_SIGNALS:
            loop.remove_signal_handler(each)
