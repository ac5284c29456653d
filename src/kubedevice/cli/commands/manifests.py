"""`kubedevice manifests`."""

import asyncio
import posixpath
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from kubedevice.cli.command_options import FaultsWatchOptions, ManifestsOptions
from kubedevice.cli.render import log_as_warnings, warn
from kubedevice.cli.render.formats import show_document
from kubedevice.deploy.conversion import converted
from kubedevice.deploy.drivers import Installation, class_objects, driver_objects
from kubedevice.deploy.faults import controller_objects
from kubedevice.deploy.mounts import TYPES, completed
from kubedevice.deploy.originals import read_originals
from kubedevice.deploy.pod_monitors import with_pod_monitors
from kubedevice.deploy.pods import IMAGE, labels_for
from kubedevice.deploy.usage import exporter_objects
from kubedevice.drivers.loading import load
from kubedevice.drivers.options import parse_options
from kubedevice.manifests.yaml_writer import dump_yaml
from kubedevice.model import names
from kubedevice.model.releases import Release, release_numbered
from kubedevice.sdk.api.driver import HostPath
from kubedevice.sdk.api.settings import Settings
from kubedevice.wire.paths import NodePaths


def manifests(options: ManifestsOptions) -> int:
    _check_flags(options)
    log_as_warnings()
    installation, served = _installation(options), options.driver
    driver_names: list[str] = []
    if served.spec is not None:
        driver = load(served.spec, parse_options(served.driver_options))
        driver_names = [driver.name]
        if options.classes_only:
            objects = class_objects(driver, labels_for(driver.name.lower()), installation)
        else:
            objects = driver_objects(driver, served.spec, served.driver_options, installation, warn)
    elif options.usage_exporter:
        objects = exporter_objects(installation)
    elif options.faults:
        objects = controller_objects(options.watch_flags, _parse_watch_flags(options.watch_flags), installation)
    else:
        objects, driver_names = converted(read_originals(str(options.source)), installation, options.namespace, warn)
    if options.pod_monitor:
        objects = with_pod_monitors(objects)
    if options.leftovers:
        objects = _leftovers(objects, driver_names, options.kubeconfig, options.context)
    if options.image is None and IMAGE in str(objects):
        warn(f"the nodes need the image {IMAGE}: build it from the Dockerfile and load it there, or pass --image")
    if options.output == "json":
        show_document({"apiVersion": "v1", "kind": "List", "items": objects}, options.output)
    else:
        click.echo("---\n".join(map(dump_yaml, objects)).encode(), nl=False)
    return 0


def _check_flags(options: ManifestsOptions) -> None:
    served, image = options.driver, options.image
    chosen = (served.spec is not None) + (options.source is not None) + options.faults + options.usage_exporter
    if chosen != 1 or (served.driver_options and served.spec is None):
        raise click.UsageError(
            "give either --driver, with any --driver-option, or --from, --faults or --usage-exporter"
        )
    if options.classes_only and (served.spec is None or served.api == "device-plugin"):
        raise click.UsageError("--classes-only needs a --driver that serves DRA")
    if options.classes_only and options.pod_monitor:
        raise click.UsageError("--classes-only deploys nothing for a --pod-monitor to scrape")
    if options.leftovers and (options.faults or options.usage_exporter):
        raise click.UsageError("--leftovers needs --driver or --from")
    if (options.kubeconfig or options.context) and not options.leftovers:
        raise click.UsageError("--kubeconfig and --context are for --leftovers: nothing else contacts a cluster")
    if options.watch_flags and not options.faults:
        raise click.UsageError(f"unexpected argument {options.watch_flags[0]!r}: only --faults takes any")
    for flag, value, check in (
        ("-n", options.namespace, names.dns_label),
        ("--runtime-class", options.runtime_class, names.dns_subdomain),
    ):
        if value is not None and (problem := check(value)):
            raise click.BadParameter(f"{value!r} {problem}", param_hint=flag)
    if image is not None and image.split() != [image]:
        raise click.BadParameter(f"{image!r} is not an image's name", param_hint="--image")


def _installation(options: ManifestsOptions) -> Installation:
    served = options.driver
    return Installation(
        release=_any_release(options.release),
        namespace=options.namespace or "kube-system",
        image=options.image or IMAGE,
        settings=Settings(
            api=served.served_api, plugin_version=served.plugin_version, plugin_response=served.plugin_response
        ),
        paths=NodePaths(
            _on_node("--kubelet-dir", served.kubelet_dir),
            (_on_node("--cdi-dir", served.cdi_dir),),
            _on_node("--plugin-directory", served.plugin_directory or NodePaths().device_plugins),
            _on_node("--nri-socket", served.nri_socket),
        ),
        host_paths=list(map(_host_path, options.host_paths)),
        node_selector=dict(map(_label, options.node_labels)),
        runtime_class=options.runtime_class,
        pod_monitor=options.pod_monitor,
    )


def _parse_watch_flags(flags: Sequence[str]) -> dict[str, Any]:
    """Checks the flags for a Deployment that is to run `faults watch` with them, and gives their values by name."""
    watch = click.Command("watch", params=FaultsWatchOptions.parameters(), add_help_option=False)
    try:
        values = watch.make_context("faults watch", list(flags)).params
        (options := FaultsWatchOptions(values)).faults.policy()
    except click.UsageError as error:
        raise click.BadParameter(error.format_message(), param_hint="--faults") from None
    if options.connection or options.listen or options.namespace != "kube-system":
        raise click.BadParameter("the Deployment decides the connection, -n and --listen", param_hint="--faults")
    return values


def _leftovers(printed: list[Any], drivers: list[str], kubeconfig: Path | None, context: str | None) -> list[Any]:
    from kubedevice.deploy.leftovers import leftovers, read_installed

    found = []
    for labels in map(labels_for, sorted({each.lower() for each in drivers})):
        found += leftovers(printed, labels, asyncio.run(read_installed(labels, kubeconfig, context)))
    return found


def _any_release(release: str) -> Release:
    """Any release will do here, since the device plugin API is older than those that we can imitate."""

    major, minor, *_ = (*release.strip().removeprefix("v").split("."), "")
    if major != "1" or not (minor.isascii() and minor.isdigit() and len(minor) < 4):
        raise click.BadParameter(f"{release!r} is not a version such as 1.34", param_hint="--release")
    return release_numbered(int(minor))


def _label(pair: str) -> tuple[str, str]:

    key, equals, value = pair.partition("=")
    if problem := (names.label_key(key) or names.label_value(value)) if equals else "not of the form KEY=VALUE":
        raise click.BadParameter(f"{pair!r}: {problem}", param_hint="--node-selector")
    return key, value


def _host_path(text: str) -> HostPath:

    kind = next((each for each in TYPES if text.endswith(f":{each}")), None)
    path = _on_node("--host-path", Path(text.removesuffix(f":{kind}") if kind else text))
    try:
        return completed(HostPath(path, type=kind), repr(text))
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--host-path") from None


def _on_node(flag: str, path: Path) -> Path:
    normal = Path("/", posixpath.normpath(path).lstrip("/"))
    if not path.is_absolute() or normal == Path("/"):
        raise click.BadParameter(f"{str(path)!r} must be an absolute path on the node, below /", param_hint=flag)
    return normal
