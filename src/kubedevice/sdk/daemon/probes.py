"""What a served driver answers on `--listen`: its probes and its Prometheus metrics."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

from kubedevice.sdk.context import DriverContext
from kubedevice.sdk.daemon.missing_devices import missing_devices
from kubedevice.sdk.state.prepared import Api, api_of
from kubedevice.system.telemetry.histogram import Durations
from kubedevice.system.telemetry.probe_server import Page, Pages, probe_page

if TYPE_CHECKING:
    from kubedevice.system.telemetry.metrics import Metric


def driver_metrics(context: DriverContext) -> Iterator["Metric"]:
    """The driver's metrics as they are now. Prometheus's library is loaded only when they are first asked for."""
    from kubedevice.sdk.daemon.device_classes import members_by_class
    from kubedevice.system.telemetry.metrics import gauge, labelled_gauge

    def by_health(names: Iterable[str]) -> dict[str, int]:
        states = Counter[str](context.health.of(name).state for name in names)
        return {state: states[state] for state in ("healthy", "unhealthy", "unknown")}

    devices = context.inventory.devices
    yield gauge("kubedevice_devices", "Devices that the driver has found.", "health", by_health(devices))
    if context.settings.serves_dra:
        by_class = (
            ({"device_class": name, "health": state}, count)
            for name, members in members_by_class(context.driver, (each.entry for each in devices.values())).items()
            for state, count in by_health(members).items()
        )
        yield labelled_gauge("kubedevice_class_devices", "Devices of the DeviceClass.", by_class)
    holders = Counter(api_of(claim) for claim, _ in context.state.claims())
    held = {api.value: holders[api] for api in Api}
    yield gauge("kubedevice_claims_held", "Claims, or device plugin allocations, that hold devices.", "api", held)
    missing = list(missing_devices(context))
    by_api = {api: len({name for holder, name in missing if api_of(holder) == api}) for api in held}
    yield gauge("kubedevice_held_devices_missing", "Devices that have gone while a pod holds them.", "api", by_api)
    yield gauge("kubedevice_registered", "Whether the kubelet has accepted the plugin.", "plugin", context.registered)

    yield from operation_metrics(context.durations, "Operations that have ended, one per claim or container.")
    if context.settings.serves_device_plugin:
        yield from plugin_metrics(context, "kubedevice_plugin")


def operation_metrics(durations: Mapping[str, Durations], help: str) -> Iterator["Metric"]:
    """The number, failures and times of a driver's or a controller's operations. `help` says what is counted."""
    from kubedevice.system.telemetry.metrics import counter, histogram

    made = {name: each.count for name, each in durations.items()}
    failed = {name: each.failures for name, each in durations.items()}
    yield counter("kubedevice_operations", help, "operation", made)
    yield counter("kubedevice_operation_errors", "Operations that have failed.", "operation", failed)
    yield histogram("kubedevice_operation_duration_seconds", "How long operations took.", "operation", durations)


def plugin_metrics(context: DriverContext, prefix: str) -> Iterator["Metric"]:
    """The three that generic-device-plugin has, each by resource."""
    from kubedevice.sdk.device_plugin.resources import resource_of
    from kubedevice.system.telemetry.metrics import counter, gauge

    devices = Counter(dict.fromkeys(context.registered.keys() - {"dra"}, 0))
    devices.update(resource_of(context.driver.name, each.device) for each in context.inventory.devices.values())
    resources = sorted(devices)
    yield gauge(f"{prefix}_devices", "Devices of the resource.", "resource", dict(sorted(devices.items())))
    for event, help in (("allocations", "Containers given devices."), ("restarts", "Times that serving started over.")):
        yield counter(f"{prefix}_{event}", help, "resource", {name: context.counts[event, name] for name in resources})


class Probes:
    """The HTTP pages of a served driver. They are there before the driver has started, and then say so."""

    def __init__(self) -> None:
        self.context: DriverContext | None = None

    def pages(self) -> Pages:
        return {
            "/healthz": lambda: probe_page(self._broken()),
            "/readyz": lambda: probe_page(self._unready()),
            "/health": lambda: probe_page([]),
            "/metrics": self._metrics,
        }

    def _broken(self) -> list[str]:
        """Only what a restart mends, which an absent API server or kubelet, or a faulty device, is not."""
        return (
            [f"the socket {each} is gone" for each in self.context.sockets if not each.exists()] if self.context else []
        )

    def _unready(self) -> list[str]:
        if not self.context:
            return ["starting: the devices are not yet discovered and published"]
        waiting = [name for name, accepted in self.context.registered.items() if not accepted]
        obstacles = [text for each in self.context.obstacles if (text := each())]
        return [*self._broken(), *(f"the kubelet has not registered {name}" for name in waiting), *obstacles]

    def _metrics(self) -> Page:
        from kubedevice.system.telemetry.metrics import metrics_page

        metrics = list(driver_metrics(self.context)) if self.context else []
        if self.context and self.context.settings.replaces_generic_plugin:
            metrics += plugin_metrics(self.context, "generic_device_plugin")
        return metrics_page(metrics)
