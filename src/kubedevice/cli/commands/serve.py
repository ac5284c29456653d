"""`kubedevice serve`."""

import os
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from kubedevice.cli import options

if TYPE_CHECKING:
    from kubedevice.sdk.api.driver import Driver
    from kubedevice.system.telemetry.probe_server import Address

PLUGIN_LISTEN = ":8080"
_PATH = click.Path(path_type=Path)


@click.command()
@options.served_driver
@click.option("--node-name", envvar="NODE_NAME", show_envvar=True, metavar="NAME", help="This node's name.")
@click.option("--kubeconfig", type=_PATH, help="By default KUBECONFIG, or the pod's service account.")
@click.option("--context", metavar="NAME", help="The kubeconfig's context.")
@click.option(
    "--instance",
    envvar="POD_UID",
    show_envvar=True,
    default="",
    metavar="ID",
    help="Lets two processes overlap in a rolling update.",
)
@click.option("--listen", metavar="[HOST]:PORT", help="Serve /healthz, /readyz and /metrics there.")
@click.option(
    "--log-level",
    metavar="LEVEL",
    help="all, debug (adds the driver's tracebacks), info (default), warn, error or none.",
)
@click.option("--log-format", type=click.Choice(["text", "json"]), help="[default: text; json without --driver]")
@click.option(
    "--tracing-endpoint",
    metavar="HOST:PORT",
    help="Send spans there, by OTLP over gRPC.  [default: OTEL_EXPORTER_OTLP_ENDPOINT, or none]",
)
@click.option("--device", "devices", multiple=True, metavar="SPEC", help="As for generic-device-plugin. Repeatable.")
@click.option("--config", type=_PATH, metavar="FILE", help="As for generic-device-plugin.")
@click.option("--domain", metavar="NAME", help="As for generic-device-plugin.  [default: devic.es]")
@click.version_option(package_name="kubedevice", message="%(package)s %(version)s")
def serve(
    spec: str | None,
    driver_options: tuple[str, ...],
    devices: tuple[str, ...],
    config: Path | None,
    domain: str | None,
    api: Any,
    plugin_version: Any,
    plugin_response: Any,
    kubelet_dir: Path,
    cdi_dir: Path,
    plugin_directory: Path | None,
    node_name: str | None,
    kubeconfig: Path | None,
    context: str | None,
    instance: str,
    listen: str | None,
    log_level: str | None,
    log_format: str | None,
    tracing_endpoint: str | None,
) -> None:
    """Run a driver on a real node, until SIGTERM.

    Without --driver it stands in for generic-device-plugin, and takes its flags, variables and config file.
    """
    # A container's first process ignores a signal for which it has no handler. There is nothing to clean up yet.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))

    import asyncio
    import logging

    from kubedevice.drivers.loading import load_driver
    from kubedevice.drivers.options import parse_options
    from kubedevice.sdk.api.errors import DriverError
    from kubedevice.sdk.api.settings import Settings
    from kubedevice.sdk.daemon import serve
    from kubedevice.wire import traces
    from kubedevice.wire.paths import NodePaths

    driver: Driver
    if spec is not None:
        if devices or config is not None or domain is not None:
            raise click.UsageError("--device, --config and --domain describe the devices in place of --driver")
        _start_logging(log_level or "info", log_format or "text", sys.stderr)
        driver = load_driver(spec, parse_options(driver_options))
    else:
        from kubedevice.drivers.host import from_plugin_flags
        from kubedevice.system.telemetry.logs import held_back

        if driver_options:
            raise click.UsageError("--driver-option needs --driver")
        log_format = log_format or "json"
        with held_back():
            given = from_plugin_flags(config=config, domain=domain, devices=devices, environ=os.environ)
            _start_logging(log_level or given.log_level or "info", log_format, sys.stdout)
        driver, listen = given.driver, (given.listen or PLUGIN_LISTEN) if listen is None else listen
        plugin_directory = plugin_directory or (Path(given.plugin_directory) if given.plugin_directory else None)

    settings = Settings(
        api=api or ("device-plugin" if spec is None else "dra"),
        plugin_version=plugin_version,
        plugin_response=plugin_response,
        instance=_checked_instance(instance),
        replaces_generic_plugin=spec is None,
    )
    plugin_directory = plugin_directory or NodePaths().device_plugins
    node_name, address = _node_name(node_name, settings.serves_dra), _address(listen)
    if tracing_endpoint:
        traced = traces.exporting(driver.name, traces.Destination(tracing_endpoint))
    else:
        traced = traces.as_environment_says(driver.name)
    work = serve.serve(
        driver,
        node_name=node_name,
        paths=NodePaths(kubelet_dir.absolute(), (cdi_dir.absolute(),), plugin_directory.absolute()),
        kubeconfig=kubeconfig,
        context=context,
        settings=settings,
        listen=address,
        on_ready=_settle_memory,
    )
    try:
        with traced:
            asyncio.run(work)
    except DriverError as error:
        if log_format != "json" or not logging.root.isEnabledFor(logging.ERROR):
            raise click.ClickException(str(error)) from error
        logging.getLogger(__name__).error("%s", error)
        sys.exit(1)


def _start_logging(level: str, format: str, stream: Any) -> None:
    from kubedevice.system.telemetry.logs import LEVELS, start_logging

    if level.lower() not in LEVELS:
        raise click.BadParameter(f"{level!r} is not one of {', '.join(LEVELS)}", param_hint="--log-level")
    start_logging(level.lower(), format, stream)


def _address(listen: str | None) -> "Address | None":
    from kubedevice.system.telemetry.probe_server import Address

    try:
        return Address.parse(listen) if listen else None
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--listen") from None


def _checked_instance(instance: str) -> str:
    from kubedevice.model import names

    if problem := names.label_value(instance):
        raise click.BadParameter(f"{instance!r} {problem}", param_hint="--instance")
    return instance


def _node_name(given: str | None, is_published: bool) -> str:
    from kubedevice.model import names
    from kubedevice.model.problems import InputError

    if not given:
        if is_published:
            raise InputError("the node's name is needed: set NODE_NAME or pass --node-name")
        return os.uname().nodename.lower()
    if problem := names.dns_subdomain(given):
        raise InputError(f"the node name {given!r} {problem}")
    return given


def _settle_memory() -> None:
    """`main` makes collections rare, which suits a start. Over months it would let megabytes of cycles pile up."""
    import gc

    gc.collect()
    gc.freeze()
    gc.set_threshold(2000, 10, 10)
