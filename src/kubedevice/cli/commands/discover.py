"""`kubedevice discover`."""

import os
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from kubedevice.cli import options


@click.command()
@click.option("--driver", "spec", metavar="DRIVER", help="fake, nvidia, a .yaml or .py file, or module:Class.")
@click.option("--driver-option", "pairs", multiple=True, metavar="KEY=VALUE", help="For the driver's constructor.")
@click.option("--device", "entries", multiple=True, metavar="SPEC", help="As for serve, in place of --driver.")
@click.option("--config", type=click.Path(path_type=Path), metavar="FILE", help="As for serve, in place of --driver.")
@click.option("--domain", metavar="NAME", help="With --device or --config.  [default: devic.es]")
@click.option(
    "--timeout",
    type=click.IntRange(1, 86400),
    default=20,
    show_default=True,
    metavar="SECONDS",
    help="How long the driver may take to load, and then to answer.",
)
@options.output
def discover(
    spec: str | None,
    pairs: tuple[str, ...],
    entries: tuple[str, ...],
    config: Path | None,
    domain: str | None,
    timeout: int,
    output: str,
) -> None:
    """Show the devices that a driver finds on this machine, and a claim to start from.

    The text output is a manifest that `run` and kubectl take, with the devices as comments. Nothing is prepared.
    """
    from kubedevice.cli.signals import interruptible, run_until_interrupted
    from kubedevice.cluster.runners.process import DriverProcess
    from kubedevice.drivers.options import parse_options

    if (spec is None) != bool(entries or config) or (pairs if spec is None else domain):
        raise click.UsageError("give either --driver, with any --driver-option, or --device or --config")
    with interruptible(), ExitStack() as stack:
        process = None if spec is None else stack.enter_context(DriverProcess(spec, parse_options(pairs)))
        # The driver loads while we do.
        from kubedevice.cli.render.formats import show_document
        from kubedevice.cli.render.terminal import show, warn
        from kubedevice.drivers.survey import starting_point
        from kubedevice.manifests.yaml_writer import dump_yaml
        from kubedevice.simulation.scenario import DEFAULT_NODE
        from kubedevice.system.text import printable

        driver = process or _InPlaceOfThePlugin(entries, config, domain)
        devices = run_until_interrupted(driver.survey(os.environ.get("NODE_NAME") or DEFAULT_NODE, timeout))
    if not devices:
        warn(f"the driver {driver.name} finds no device on this machine")
    example = starting_point(driver.name, driver.classes, devices)
    if output == "text":
        for line in _listing(driver.name, list(driver.classes), devices):
            show(f"# {printable(line, indent='#       ')}".rstrip())
        show("---\n".join(map(dump_yaml, example)).rstrip())
    else:
        as_list = {"apiVersion": "v1", "kind": "List", "items": example}
        found = {"driver": driver.name, "deviceClasses": driver.classes, "devices": devices, "example": as_list}
        show_document(found, output)


class _InPlaceOfThePlugin:
    """What `serve` offers without `--driver`. The code is all ours, so it needs no process of its own."""

    def __init__(self, entries: tuple[str, ...], config: Path | None, domain: str | None) -> None:
        from kubedevice.cli.render.terminal import log_as_warnings
        from kubedevice.drivers.host import from_plugin_flags

        log_as_warnings()
        self._driver = from_plugin_flags(config=config, domain=domain, devices=entries, environ=os.environ).driver
        self.name, self.classes = self._driver.name, self._driver.device_classes()

    async def survey(self, node_name: str, timeout: float) -> list[dict[str, Any]]:
        import asyncio

        from kubedevice.drivers.survey import survey
        from kubedevice.sdk.api.errors import DriverError
        from kubedevice.sdk.api.settings import Settings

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
    for name, attribute in device.get("attributes", {}).items():
        for value in attribute.values():
            yield f"  {name}: {str(value).lower() if isinstance(value, bool) else value}"
    for name, capacity in device.get("capacity", {}).items():
        yield f"  capacity {name}: {capacity['value']}"
    for taint in device.get("taints", ()):
        yield f"  taint {taint['key']}: {taint['effect']}"
