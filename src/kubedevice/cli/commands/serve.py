"""`kubedevice serve`."""

import asyncio
import gc
import logging
import os
import sys
from collections.abc import Callable, Coroutine
from functools import partial
from pathlib import Path
from typing import TextIO

import click

from kubedevice.cli.command_options import ServeOptions
from kubedevice.cli.options import parse_listen
from kubedevice.drivers.loading import construct_driver, load_controller
from kubedevice.drivers.lookup import find_classes
from kubedevice.drivers.options import parse_options
from kubedevice.model import names
from kubedevice.model.problems import InputError
from kubedevice.sdk.api.errors import DriverError
from kubedevice.sdk.api.settings import Settings
from kubedevice.sdk.daemon import serve as daemon
from kubedevice.system.telemetry.logs import LEVELS, held_back, start_logging
from kubedevice.wire import traces
from kubedevice.wire.paths import NodePaths

PLUGIN_LISTEN = ":8080"


def serve(options: ServeOptions) -> int:
    if problem := names.label_value(options.instance):
        raise click.BadParameter(f"{options.instance!r} {problem}", param_hint="--instance")
    return _serve_controller(options) if options.controller else _serve_driver(options)


def _serve_controller(options: ServeOptions) -> int:
    from kubedevice.sdk.daemon.serve_controller import serve_controller

    served, log_format = options.driver, options.log_format or "text"
    if served.spec is None or options.devices or options.config is not None or options.domain is not None:
        raise click.UsageError(
            "--controller needs a --driver with a Controller, and takes no --device, --config or --domain"
        )
    if served.served_api == "device-plugin":
        raise click.UsageError("--controller needs DRA: the device plugin API has no pools")
    _start_logging(options.log_level or "info", log_format, sys.stderr)
    controller = load_controller(served.spec, parse_options(served.driver_options))
    work = partial(
        serve_controller,
        controller,
        kubeconfig=options.kubeconfig,
        context=options.context,
        identity=options.instance,
        listen=parse_listen(options.listen) if options.listen else None,
        on_ready=_settle_memory,
    )
    return _run(work, controller.name, options.tracing_endpoint, log_format)


def _serve_driver(options: ServeOptions) -> int:
    served, config, domain = options.driver, options.config, options.domain
    listen, log_format, plugin_directory = options.listen, options.log_format, served.plugin_directory
    has_controller = False
    if served.spec is not None:
        if options.devices or config is not None or domain is not None:
            raise click.UsageError("--device, --config and --domain describe the devices in place of --driver")
        _start_logging(options.log_level or "info", log_format or "text", sys.stderr)
        given_options, classes = parse_options(served.driver_options), find_classes(served.spec)
        driver, has_controller = construct_driver(served.spec, classes, given_options), classes.controller is not None
    else:
        from kubedevice.drivers.host import from_plugin_flags

        if served.driver_options:
            raise click.UsageError("--driver-option needs --driver")
        log_format = log_format or "json"
        with held_back():
            given = from_plugin_flags(config=config, domain=domain, devices=options.devices, environ=os.environ)
            _start_logging(options.log_level or given.log_level or "info", log_format, sys.stdout)
        driver, listen = given.driver, (given.listen or PLUGIN_LISTEN) if listen is None else listen
        plugin_directory = plugin_directory or (Path(given.plugin_directory) if given.plugin_directory else None)

    settings = Settings(
        api=served.served_api,
        plugin_version=served.plugin_version,
        plugin_response=served.plugin_response,
        instance=options.instance,
        replaces_generic_plugin=served.spec is None,
        has_controller=has_controller,
    )
    plugin_directory = plugin_directory or NodePaths().device_plugins
    node_name, address = _node_name(options.node_name, settings.serves_dra), parse_listen(listen) if listen else None
    work = partial(
        daemon.serve,
        driver,
        node_name=node_name,
        paths=NodePaths(
            served.kubelet_dir.absolute(),
            (served.cdi_dir.absolute(),),
            plugin_directory.absolute(),
            served.nri_socket.absolute(),
        ),
        kubeconfig=options.kubeconfig,
        context=options.context,
        settings=settings,
        listen=address,
        on_ready=_settle_memory,
    )
    return _run(work, driver.name, options.tracing_endpoint, log_format)


def _run(
    work: Callable[[], Coroutine[None, None, None]], name: str, tracing_endpoint: str | None, log_format: str | None
) -> int:
    traced = (
        traces.exporting(name, traces.Destination(tracing_endpoint))
        if tracing_endpoint
        else traces.as_environment_says(name)
    )
    try:
        with traced:
            asyncio.run(work())
    except DriverError as error:
        if log_format != "json" or not logging.root.isEnabledFor(logging.ERROR):
            raise click.ClickException(str(error)) from error
        logging.getLogger(__name__).error("%s", error)
        return 1
    return 0


def _start_logging(level: str, format: str, stream: TextIO) -> None:

    if level.lower() not in LEVELS:
        raise click.BadParameter(f"{level!r} is not one of {', '.join(LEVELS)}", param_hint="--log-level")
    start_logging(level.lower(), format, stream)


def _node_name(given: str | None, is_published: bool) -> str:

    if not given:
        if is_published:
            raise InputError("the node's name is needed: set NODE_NAME or pass --node-name")
        return os.uname().nodename.lower()
    if problem := names.dns_subdomain(given):
        raise InputError(f"the node name {given!r} {problem}")
    return given


def _settle_memory() -> None:
    """`main` makes collections rare, which suits a start. Over months it would let megabytes of cycles pile up."""

    gc.collect()
    gc.freeze()
    gc.set_threshold(2000, 10, 10)
