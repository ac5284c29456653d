"""`usage export`: asks the kubelet at intervals, and serves the last answer."""

import asyncio
import logging
import time
from collections.abc import Callable

from kubedevice.model.problems import InputError
from kubedevice.system.telemetry.metrics import Metric, counter, gauge, metrics_page
from kubedevice.system.telemetry.probe_server import Address, CannotListen, Page, listening, probe_page
from kubedevice.usage.devices import DeviceUse, doubted
from kubedevice.usage.metrics import device_metrics
from kubedevice.usage.sources import Station, Surroundings, ask_kubelet, complaint, surroundings
from kubedevice.wire.values import WireError

log = logging.getLogger(__name__)

STALE_SECONDS = 120.0
"""Pods run on while their kubelet restarts, so what it last said was held stays so for a while."""
_RETRY_SECONDS = 1.0


class Exporter:
    def __init__(self, station: Station, interval: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._station, self._interval, self._clock = station, interval, clock
        self._devices: list[Metric] | None = None
        self._last_answer: list[DeviceUse] = []
        self._failing_since: float | None = None
        self._failures = 0

    async def run(self, address: Address) -> None:
        """Until cancelled. Raises InputError."""
        pages = {
            "/metrics": self._metrics,
            "/healthz": lambda: probe_page([]),
            "/readyz": lambda: probe_page(["the kubelet has not answered yet"] * (self._devices is None)),
        }
        try:
            async with listening(address, pages) as bound, surroundings(self._station) as known:
                log.info("listening on %s", bound)
                while True:
                    await self._refresh(known)
                    is_well = self._failing_since is None
                    await asyncio.sleep(self._interval if is_well else min(self._interval, _RETRY_SECONDS))
        except CannotListen as error:
            raise InputError(str(error)) from None

    async def _refresh(self, known: Surroundings) -> None:
        try:
            devices = await known.devices(await ask_kubelet(self._station))
        except WireError as error:
            self._failures += 1
            if self._failing_since is None:
                self._failing_since = self._clock()
                self._devices = self._devices and device_metrics(list(map(doubted, self._last_answer)))
                log.warning("%s", complaint(self._station.socket, error))
            elif self._devices and self._clock() - self._failing_since > STALE_SECONDS:
                self._devices = []
            return
        if self._failing_since is not None:
            log.info("the kubelet answers")
        self._last_answer, self._devices = devices, device_metrics(devices)
        self._failing_since = None

    def _metrics(self) -> Page:
        node, is_up = self._station.node, self._devices is not None and self._failing_since is None
        own = (
            gauge("kubedevice_usage_kubelet_up", "Whether the kubelet answered last time.", "hostname", {node: is_up}),
            counter("kubedevice_usage_kubelet_errors", "Calls that failed.", "hostname", {node: self._failures}),
        )
        return metrics_page([*(self._devices or ()), *own])
