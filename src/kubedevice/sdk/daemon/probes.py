"""What a served driver answers on `--listen`."""

from kubedevice.sdk.context import DriverContext
from kubedevice.system.telemetry.probe_server import Page, Pages, probe_page


class Probes:
    """`core` is set once the driver has started."""

    def __init__(self) -> None:
        self.core: DriverContext | None = None

    def pages(self) -> Pages:
        return {
            "/healthz": lambda: probe_page(self._broken()),
            "/readyz": lambda: probe_page(self._unready()),
            "/health": lambda: probe_page([]),
            "/metrics": self._metrics,
        }

    def _broken(self) -> list[str]:
        """Only what a restart mends, which an absent API server or kubelet, or a faulty device, is not."""
        return [f"the socket {each} is gone" for each in self.core.sockets if not each.exists()] if self.core else []

    def _unready(self) -> list[str]:
        if not self.core:
            return ["starting: the devices are not yet discovered and published"]
        waiting = [name for name, accepted in self.core.registered.items() if not accepted]
        obstacles = [text for each in self.core.obstacles if (text := each())]
        return [*self._broken(), *(f"the kubelet has not registered {name}" for name in waiting), *obstacles]

    def _metrics(self) -> Page:
        from kubedevice.sdk.daemon.metrics import driver_metrics, plugin_metrics
        from kubedevice.system.telemetry.metrics import metrics_page

        metrics = list(driver_metrics(self.core)) if self.core else []
        if self.core and self.core.settings.replaces_generic_plugin:
            metrics += plugin_metrics(self.core, "generic_device_plugin")
        return metrics_page(metrics)
