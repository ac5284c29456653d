"""One look at a driver's devices with no cluster, and a first claim for one of them."""

import logging
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from kubedevice.drivers.host import HostDevices
from kubedevice.model.codec import to_json
from kubedevice.sdk.api.driver import Driver, attach
from kubedevice.sdk.api.settings import DEFAULTS, Settings
from kubedevice.sdk.health import HealthMonitor
from kubedevice.sdk.inventory import Inventory
from kubedevice.sdk.resourceslice.devices import ValidDevice
from kubedevice.system.text import printable

log = logging.getLogger(__name__)


async def survey(driver: Driver, node_name: str, settings: Settings = DEFAULTS) -> list[dict[str, Any]]:
    """Lists each valid device as a slice would hold it, with its health. Raises DriverError."""
    inventory = Inventory(driver, node_name)
    with TemporaryDirectory() as scratch:
        attach(driver, node_name, Path(scratch, "state"), None, settings)
        await inventory.scan()
        monitor = HealthMonitor(driver, inventory, Path(scratch, "faults.json"))
        await monitor.check()
    for each in driver.empty_groups() if isinstance(driver, HostDevices) else ():
        log.warning("%s", printable(each))
    return [
        {
            **to_json(offer.entry),
            "health": {"state": monitor.of(name).state, "message": monitor.of(name).message},
            "devicePlugin": _as_plugin_device(driver, offer),
        }
        for name, offer in inventory.devices.items()
    ]


def _as_plugin_device(driver: Driver, offer: ValidDevice) -> dict[str, str]:
    device = offer.device
    return {"resource": device.resource or f"{driver.name.lower()}/device", "id": device.plugin_id or device.name}


def starting_point(driver: str, classes: Mapping[str, str], devices: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A claim template and a pod, for the narrowest class that has a usable device."""
    usable = [each for each in devices if each["health"]["state"] != "unhealthy" and not each.get("taints")]
    chosen = _class_of(driver, classes, usable[0]) if usable else next(iter(classes), driver.lower())
    request = {"name": "device", "exactly": {"deviceClassName": chosen}}
    container = {
        "name": "main",
        "image": "busybox",
        "command": ["sh", "-c", "ls -l /dev; env"],
        "resources": {"claims": [{"name": "device"}]},
    }
    return [
        {
            "apiVersion": "resource.k8s.io/v1",
            "kind": "ResourceClaimTemplate",
            "metadata": {"name": "one-device"},
            "spec": {"spec": {"devices": {"requests": [request]}}},
        },
        {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": "try-device"},
            "spec": {
                "restartPolicy": "Never",
                "resourceClaims": [{"name": "device", "resourceClaimTemplateName": "one-device"}],
                "containers": [container],
            },
        },
    ]


def _class_of(driver: str, classes: Mapping[str, str], device: dict[str, Any]) -> str:
    from kubedevice.cel import CompileError, EvaluationError, compile_selector
    from kubedevice.model.codec import from_json
    from kubedevice.model.slices import SliceDevice

    entry = from_json(SliceDevice, {key: device[key] for key in device.keys() - {"health", "devicePlugin"}})
    for name in sorted(classes, key=lambda name: -len(classes[name])):
        try:
            if compile_selector(classes[name]).matches(driver, entry):
                return name
        except (CompileError, EvaluationError):
            continue  # `run` explains what is wrong with it
    return next(iter(classes), driver.lower())
