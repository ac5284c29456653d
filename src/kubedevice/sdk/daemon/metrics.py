"""What a served driver tells Prometheus."""

from collections import Counter
from collections.abc import Iterator

from kubedevice.sdk.api.grants import Claim
from kubedevice.sdk.context import DriverContext
from kubedevice.sdk.daemon.missing_devices import missing_devices
from kubedevice.sdk.state.prepared import is_plugin_holder
from kubedevice.system.telemetry.metrics import Metric, counter, gauge, histogram


def driver_metrics(core: DriverContext) -> Iterator[Metric]:
    states = Counter[str](core.health.of(name).state for name in core.inventory.offers)
    by_health = {state: states[state] for state in ("healthy", "unhealthy", "unknown")}
    yield gauge("kubedevice_devices", "Devices that the driver has found.", "health", by_health)
    holders = Counter(_api_of(claim) for claim, _ in core.ledger.claims())
    held = {api: holders[api] for api in ("dra", "device-plugin")}
    yield gauge("kubedevice_claims_held", "Claims, or device plugin allocations, that hold devices.", "api", held)
    missing = list(missing_devices(core))
    by_api = {api: len({name for holder, name in missing if _api_of(holder) == api}) for api in held}
    yield gauge("kubedevice_held_devices_missing", "Devices that have gone while a pod holds them.", "api", by_api)
    yield gauge("kubedevice_registered", "Whether the kubelet has accepted the plugin.", "plugin", core.registered)

    made = {name: each.count for name, each in core.durations.items()}
    failed = {name: each.failures for name, each in core.durations.items()}
    yield counter("kubedevice_operations", "Operations that have ended, one per claim or container.", "operation", made)
    yield counter("kubedevice_operation_errors", "Operations that have failed.", "operation", failed)
    yield histogram("kubedevice_operation_duration_seconds", "How long operations took.", "operation", core.durations)
    if core.settings.serves_device_plugin:
        yield from plugin_metrics(core, "kubedevice_plugin")


def _api_of(holder: Claim) -> str:
    return "device-plugin" if is_plugin_holder(holder) else "dra"


def plugin_metrics(core: DriverContext, prefix: str) -> Iterator[Metric]:
    """The three that generic-device-plugin has, each by resource."""
    from kubedevice.sdk.device_plugin.resources import resource_of

    devices = Counter(dict.fromkeys(core.registered.keys() - {"dra"}, 0))
    devices.update(resource_of(core.driver.name, each.device) for each in core.inventory.offers.values())
    resources = sorted(devices)
    yield gauge(
        f"{prefix}_devices", "Devices of the resource.", "resource", {name: devices[name] for name in resources}
    )
    for event, help in (("allocations", "Containers given devices."), ("restarts", "Times that serving started over.")):
        yield counter(f"{prefix}_{event}", help, "resource", {name: core.counts[event, name] for name in resources})
