"""`usage export`: serves a node's devices as Prometheus series, with dcgm-exporter's labels so that the two join."""

import asyncio
import logging
import re
import time
from collections.abc import Callable, Sequence

from kubedevice.model.problems import InputError
from kubedevice.system.telemetry.metrics import Metric, counter, gauge, labelled_gauge, metrics_page
from kubedevice.system.telemetry.probe_server import Address, CannotListen, Page, listening, probe_page
from kubedevice.usage.devices import DeviceUse, Holder, State, doubted
from kubedevice.usage.node import attribute
from kubedevice.usage.sources import NodeAccess, NodeWatcher, ask_kubelet, describe_failure, watching_node
from kubedevice.wire.values import WireError

log = logging.getLogger(__name__)

_NVIDIA = "gpu.nvidia.com"


def _device_metrics(devices: Sequence[DeviceUse]) -> list[Metric]:
    states, held = [], []
    for device in devices:
        labels = _device_labels(device)
        states.append((labels | {"state": device.state}, 1))
        held += [(labels | _holder_labels(each), 1) for each in device.holders]
        if not device.holders and device.state is not State.UNKNOWN:
            held.append((labels, 0))
    return [
        labelled_gauge("kubedevice_device_info", "One series for each device, with its state.", states),
        labelled_gauge("kubedevice_device_held", "1 for each container that holds a device; 0 if none does.", held),
    ]


def _device_labels(device: DeviceUse) -> dict[str, str]:
    # dcgm-exporter renamed the first to the second.
    labels = {"Hostname": device.node, "hostname": device.node, "resource": device.resource}
    if not device.driver:
        labels["device_id"] = device.name
        if device.name.startswith("GPU-"):
            labels["UUID"] = device.name
        elif named := re.fullmatch("(nvidia[0-9]+)(?:/gi([0-9]+))?", device.name):
            labels |= {"device": named[1], "GPU_I_ID": named[2] or ""}
        return labels
    uuid, parent = attribute(device, "uuid"), attribute(device, "parentUUID")
    labels |= {
        "UUID": parent or uuid,
        "modelName": attribute(device, "productName") or attribute(device, "model"),
        "pci_bus_id": _as_nvml(attribute(device, "resource.kubernetes.io/pciBusID")),
        "dra_driver_name": device.driver,
        "dra_pool_name": device.pool,
        "dra_device_name": device.name,
        # One value for all of them, since a series for each class would count the device several times in a sum.
        "device_class": ",".join(device.device_classes),
    }
    if device.driver == _NVIDIA and (minor := re.match("gpu-([0-9]+)", device.name)):
        labels["device"] = f"nvidia{minor[1]}"
    if parent:
        profile = attribute(device, "profile")
        labels |= {"GPU_I_PROFILE": profile, "dra_mig_profile": profile, "dra_mig_device_uuid": uuid}
    return labels


def _holder_labels(holder: Holder) -> dict[str, str]:
    labels = {"pod": holder.pods[0], "namespace": holder.namespace, "container": holder.container}
    claim = {"dra_claim_name": holder.claim, "dra_claim_namespace": holder.namespace} if holder.claim else {}
    return labels | claim | {"vgpu": holder.replica}


def _as_nvml(bus_id: str) -> str:
    """0000:3b:00.0 is 00000000:3B:00.0 there."""
    return bus_id and bus_id.upper().zfill(16)


STALE_SECONDS = 120.0
"""Pods run on while their kubelet restarts, so what it last said was held stays so for a while."""
_RETRY_SECONDS = 1.0


class Exporter:
    """Asks the kubelet at intervals, and serves the last answer."""

    def __init__(self, access: NodeAccess, interval: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._access, self._interval, self._clock = access, interval, clock
        self._devices: list[Metric] | None = None
        self._last_answer: list[DeviceUse] = []
        self._failing_since: float | None = None
        self._failures = 0

    async def run(self, address: Address) -> None:
        """Serves until cancelled. Raises InputError."""
        pages = {
            "/metrics": self._metrics,
            "/healthz": lambda: probe_page([]),
            "/readyz": lambda: probe_page(["the kubelet has not answered yet"] * (self._devices is None)),
        }
        try:
            async with listening(address, pages) as bound, watching_node(self._access) as watcher:
                log.info("listening on %s", bound)
                while True:
                    await self._refresh(watcher)
                    is_well = self._failing_since is None
                    await asyncio.sleep(self._interval if is_well else min(self._interval, _RETRY_SECONDS))
        except CannotListen as error:
            raise InputError(str(error)) from None

    async def _refresh(self, watcher: NodeWatcher) -> None:
        try:
            devices = await watcher.devices(await ask_kubelet(self._access))
        except WireError as error:
            self._failures += 1
            if self._failing_since is None:
                self._failing_since = self._clock()
                self._devices = self._devices and _device_metrics(list(map(doubted, self._last_answer)))
                log.warning("%s", describe_failure(self._access.socket, error))
            elif self._devices and self._clock() - self._failing_since > STALE_SECONDS:
                self._devices = []
            return
        if self._failing_since is not None:
            log.info("the kubelet answers")
        self._last_answer, self._devices = devices, _device_metrics(devices)
        self._failing_since = None

    def _metrics(self) -> Page:
        node, is_up = self._access.node, self._devices is not None and self._failing_since is None
        own = (
            gauge("kubedevice_usage_kubelet_up", "Whether the kubelet answered last time.", "hostname", {node: is_up}),
            counter("kubedevice_usage_kubelet_errors", "Calls that failed.", "hostname", {node: self._failures}),
        )
        return metrics_page([*(self._devices or ()), *own])
