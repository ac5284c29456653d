"""Runs the fault controller as a process, with leader election, probes and metrics."""

import asyncio
import logging
import os
import socket
from collections import Counter
from collections.abc import Callable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import NamedTuple

from kubedevice.kube import ApiError, Client, connect
from kubedevice.kube.leader_election import LeaderElector
from kubedevice.model.problems import InputError
from kubedevice.remedy.controller import Controller
from kubedevice.remedy.informers import TIMINGS, Timings
from kubedevice.system.telemetry.probe_server import Address, CannotListen, Page, listening, probe_page

log = logging.getLogger(__name__)

LEASE = "kubedevice-faults"


class Options(NamedTuple):
    """How `faults watch` reaches its cluster, and where it listens."""

    kubeconfig: Path | None
    context: str | None
    lease_namespace: str | None
    """None to act without a lease."""
    listen: Address | None


async def watch(options: Options, make: Callable[[Client], Controller], timings: Timings = TIMINGS) -> None:
    """Runs the controller until cancelled. Raises InputError for what a retry cannot mend."""
    current: list[Controller] = []

    async def control(client: Client) -> None:
        current[:] = [make(client)]
        try:
            await current[0].run()
        finally:
            current.clear()

    async def control_as_leader(client: Client) -> None:
        """We often come to lead just as the server returns, when its first lists may still fail."""
        while True:
            try:
                await control(client)
            except ApiError as error:
                if not error.may_pass:
                    raise
                log.warning("cannot start yet: %s", error)
                await asyncio.sleep(timings.restart)

    pages = {
        "/healthz": lambda: probe_page([]),
        # One that waits for the lease is ready, or a rolling update could not go on.
        "/readyz": lambda: probe_page(["listing the reports" for each in current if not each.is_ready]),
        "/metrics": lambda: _metrics(current[0] if current else None),
    }
    try:
        async with AsyncExitStack() as stack:
            if options.listen:
                log.info("listening on %s", await stack.enter_async_context(listening(options.listen, pages)))
            client = await stack.enter_async_context(connect(options.kubeconfig, options.context))
            if options.lease_namespace is None:
                await control(client)
            else:
                identity = f"{socket.gethostname()}-{os.urandom(4).hex()}"
                await LeaderElector(client, options.lease_namespace, LEASE, identity).lead(
                    lambda: control_as_leader(client)
                )
    except (ApiError, CannotListen) as error:
        raise InputError(str(error)) from None


def _metrics(controller: Controller | None) -> Page:
    from kubedevice.system.telemetry.metrics import counter, gauge, metrics_page

    leader = {LEASE: bool(controller)}
    metrics = [gauge("kubedevice_faults_leader", "Whether this process is the one that acts.", "lease", leader)]
    if controller:
        cache, writes = controller.informers.cache, controller.writer.writes
        faults = Counter(id.key for each in controller.faults.values() for id in each)
        rejected = {cause: cache.rejected[cause] for cause in ("malformed", "check-code", "older")}
        nodes = {"reporting": len(cache.nodes), "faulty": len(controller.faults), "capped": len(controller.capped)}
        evicting = {"evicting": controller.evicting}
        metrics += [
            gauge("kubedevice_faults", "Faults that stand, by the key of their taint.", "key", faults),
            gauge(
                "kubedevice_faults_nodes", "Nodes with reports, with faults, and waiting for the cap.", "state", nodes
            ),
            gauge("kubedevice_faults_devices", "Devices that count against the cap.", "state", evicting),
            counter("kubedevice_faults_rejected_reports", "Reports that were ignored.", "cause", rejected),
            counter("kubedevice_faults_writes", "Writes to the API server, the lease's aside.", "action", writes),
        ]
    return metrics_page(metrics)
