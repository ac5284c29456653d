"""`kubedevice discover`."""

import asyncio
import os
from collections.abc import Iterator
from typing import Any

import click

from kubedevice.cli.command_options import DiscoverOptions
from kubedevice.cli.drivers import Launcher
from kubedevice.cli.render import log_as_warnings, show, warn
from kubedevice.cli.render.formats import show_document
from kubedevice.cli.signals import run_until_interrupted
from kubedevice.cluster.runners.process import DriverProcess
from kubedevice.drivers.host import from_plugin_flags
from kubedevice.drivers.survey import starting_point, survey
from kubedevice.manifests.yaml_writer import dump_yaml
from kubedevice.sdk.api.errors import DriverError
from kubedevice.sdk.api.settings import Settings
from kubedevice.simulation.scenario import DEFAULT_NODE
from kubedevice.system.text import printable


def discover(options: DiscoverOptions, process: DriverProcess | None, launcher: Launcher) -> int:
    driver = process or _InPlaceOfThePlugin(options)
    devices = run_until_interrupted(driver.survey(os.environ.get("NODE_NAME") or DEFAULT_NODE, options.timeout))
    launcher.close()
    if not devices:
        warn(f"the driver {driver.name} finds no device on this machine")
    example = starting_point(driver.name, driver.classes, devices)
    if options.output == "text":
        for line in _listing(driver.name, list(driver.classes), devices):
            show(f"# {printable(line, indent='#       ')}".rstrip())
        show("---\n".join(map(dump_yaml, example)).rstrip())
    else:
        as_list = {"apiVersion": "v1", "kind": "List", "items": example}
        found = {"driver": driver.name, "deviceClasses": driver.classes, "devices": devices, "example": as_list}
        show_document(found, options.output)
    return 0


class _InPlaceOfThePlugin:
    """What `serve` offers without `--driver`. The code is all ours, so it needs no process of its own."""

    def __init__(self, options: DiscoverOptions) -> None:

        log_as_warnings()
        given = from_plugin_flags(
            config=options.config, domain=options.domain, devices=options.devices, environ=os.environ
        )
        self._driver = given.driver
        self.name, self.classes = self._driver.name, self._driver.device_classes()

    async def survey(self, node_name: str, timeout: float) -> list[dict[str, Any]]:

        try:
            return await asyncio.wait_for(survey(self._driver, node_name, Settings(api="device-plugin")), timeout)
        except (DriverError, TimeoutError) as error:
            raise click.ClickException(str(error) or f"the devices were not found within {timeout:g} s") from None


def _listing(driver: str, classes: list[str], devices: list[dict[str, Any]]) -> Iterator[str]:
    yield f"{driver}: {len(devices)} {'device' if len(devices) == 1 else 'devices'}"
    yield f"classes: {', '.join(classes)}"
    before: list[str] = []
    for device in devices:
        details = list(_details(device))
        if details != before:
            yield ""
        yield f"{device['name']}  {': '.join(filter(None, device['health'].values()))}"
        yield from ["  the same attributes"] if details and details == before else details
        before = details
    yield ""


def _details(device: dict[str, Any]) -> Iterator[str]:
    if "pool" in device:  # a controller's
        requirements = (each for group in device["nodes"].values() for each in group)
        reach = ", ".join(" ".join((it["key"], it["operator"], *it.get("values", ()))) for it in requirements)
        yield f"  in the pool {device['pool']}, for {f'nodes with {reach}' if reach else 'all nodes'}"
    for name, attribute in device.get("attributes", {}).items():
        for value in attribute.values():
            yield f"  {name}: {str(value).lower() if isinstance(value, bool) else value}"
    for name, capacity in device.get("capacity", {}).items():
        yield f"  capacity {name}: {capacity['value']}"
    for taint in device.get("taints", ()):
        yield f"  taint {taint['key']}: {taint['effect']}"
