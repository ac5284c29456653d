"""A controller as the whole job of a process, with its probes and its Prometheus metrics."""

import asyncio
import ctypes
import logging
import signal
from collections import Counter
from collections.abc import Callable
from contextlib import AsyncExitStack
from pathlib import Path

from kubedevice.kube import connect
from kubedevice.sdk.api.controller import Controller
from kubedevice.sdk.api.errors import DriverError, source_files
from kubedevice.sdk.controller.manager import ControllerManager
from kubedevice.sdk.daemon.probes import operation_metrics
from kubedevice.sdk.daemon.watchdog import watchdog
from kubedevice.sdk.state.attachments import AttachmentPhase
from kubedevice.system.tasks import Background
from kubedevice.system.telemetry.probe_server import Address, CannotListen, Page, Pages, listening, probe_page

log = logging.getLogger(__name__)


async def serve_controller(
    controller: Controller,
    *,
    kubeconfig: Path | None,
    context: str | None = None,
    identity: str = "",
    listen: Address | None = None,
    on_ready: Callable[[], None] = lambda: None,
) -> None:
    """Run until SIGTERM or SIGINT. Call it in the main thread, and end the process afterwards.

    Raises InputError for a bad kubeconfig, and DriverError if the controller cannot start or go on.
    """
    stop, probes = asyncio.Event(), Probes()

    async def run() -> None:
        async with AsyncExitStack() as stack:
            if listen:
                try:
                    log.info("listening on %s", await stack.enter_async_context(listening(listen, probes.pages())))
                except CannotListen as error:
                    raise DriverError(str(error)) from error
            client = await stack.enter_async_context(connect(kubeconfig, context))
            manager = ControllerManager(controller, client, identity=identity, on_deadline=end_process_at)
            probes.manager = await stack.enter_async_context(manager)
            log.info("serving the controller of %s", controller.name)
            on_ready()
            await asyncio.Future()

    with watchdog(stop.set, source_files(type(controller))):
        async with Background() as background:
            background.start(run())
            await stop.wait()


def end_process_at(deadline: float | None) -> None:
    """Has the kernel end the process then, by the event loop's clock, with status 14. None calls that off.

    So a leader that was paused past its lease ends as it wakes, and one whose loop is blocked ends in time. The handler
    is C's `_exit`: Python's would wait for the main thread, and process 1 of a container ignores the default.
    """
    libc = ctypes.CDLL(None)
    libc.signal(int(signal.SIGALRM), libc._exit)
    seconds = 0.0 if deadline is None else max(deadline - asyncio.get_running_loop().time(), 0.001)
    signal.setitimer(signal.ITIMER_REAL, seconds)


class Probes:
    """The HTTP pages of a served controller. They are there before it has started, and then say so."""

    def __init__(self) -> None:
        self.manager: ControllerManager | None = None

    def pages(self) -> Pages:
        return {
            "/healthz": lambda: probe_page([]),
            "/readyz": lambda: probe_page(self._unready()),
            "/metrics": self._metrics,
        }

    def _unready(self) -> list[str]:
        """A replica that waits for the lease is ready, or a rolling update could not go on."""
        if not self.manager:
            return ["starting: the pools are not yet discovered and published"]
        obstacle = self.manager.publisher and self.manager.publisher.obstacle()
        return [obstacle] if obstacle else []

    def _metrics(self) -> Page:
        from kubedevice.system.telemetry.metrics import gauge, metrics_page

        if not (manager := self.manager):
            return metrics_page([])
        leads = {manager.controller.name: manager.elector.is_leading()}
        devices = {name: len(each.devices) for name, each in (manager.inventory.pools or {}).items()}
        phases = Counter(each.phase for each in (manager.attacher.attachments() if manager.attacher else ()))
        attachments = {each.lower(): phases[each] for each in AttachmentPhase}
        durations = {each: manager.durations[each] for each in ("bind", "unbind")}
        return metrics_page(
            [
                gauge("kubedevice_controller_leader", "Whether this replica is the one that acts.", "driver", leads),
                gauge("kubedevice_controller_devices", "Devices that the leader has found.", "pool", devices),
                gauge("kubedevice_controller_attachments", "Attachments that the leader keeps.", "phase", attachments),
                *operation_metrics(durations, "Calls that have ended."),
            ]
        )
