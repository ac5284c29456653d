"""`kubedevice manifests`."""

import posixpath
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from kubedevice.cli import options

if TYPE_CHECKING:
    from kubedevice.model.releases import Release
    from kubedevice.sdk.api.driver import HostPath


@click.command()
@options.served_driver
@click.option(
    "--from", "source", metavar="FILE", help="Convert generic-device-plugin's DaemonSet; - is standard input."
)
@click.option("--faults", is_flag=True, help="Deploy `faults watch`, with the flags that follow a --.")
@click.option("--usage-exporter", is_flag=True, help="Deploy `usage export` on every node.")
@click.option("--classes-only", is_flag=True, help="Only the driver's DeviceClasses, for one that is served by hand.")
@click.option("--leftovers", is_flag=True, help="Instead, what earlier manifests left in the cluster, to be deleted.")
@click.option("--kubeconfig", type=click.Path(path_type=Path), metavar="FILE", help="For --leftovers, as for kubectl.")
@click.option("--context", metavar="NAME", help="The kubeconfig's context.")
@click.option("--image", metavar="IMAGE", help="Built from the Dockerfile.  [default: localhost/kubedevice:latest]")
@click.option("-n", "--namespace", metavar="NAME", help="It must exist.  [default: kube-system]")
@click.option(
    "--release", default="1.34", show_default=True, metavar="VERSION", help="The cluster's oldest Kubernetes."
)
@click.option("--host-path", "host_paths", multiple=True, metavar="PATH[:TYPE]", help="Also mount this from the node.")
@click.option("--node-selector", "node_labels", multiple=True, metavar="KEY=VALUE", help="Only nodes with this label.")
@click.option("--runtime-class", metavar="NAME", help="The RuntimeClass of the driver's pods.")
@click.option("-o", "--output", type=click.Choice(["yaml", "json"]), default="yaml", help="The result's format.")
@click.argument("watch_flags", nargs=-1, metavar="[-- FLAGS]")
def manifests(
    spec: str | None,
    driver_options: tuple[str, ...],
    source: str | None,
    faults: bool,
    usage_exporter: bool,
    classes_only: bool,
    leftovers: bool,
    kubeconfig: Path | None,
    context: str | None,
    watch_flags: tuple[str, ...],
    api: Any,
    plugin_version: Any,
    plugin_response: Any,
    kubelet_dir: Path,
    cdi_dir: Path,
    plugin_directory: Path | None,
    image: str | None,
    namespace: str | None,
    release: str,
    host_paths: tuple[str, ...],
    node_labels: tuple[str, ...],
    runtime_class: str | None,
    output: str,
) -> None:
    """Print what deploys a driver, the fault controller or the exporter, for `kubectl apply -f -`."""
    from kubedevice.cli.render.formats import show_document
    from kubedevice.cli.render.terminal import log_as_warnings, warn
    from kubedevice.deploy.drivers import Installation, class_objects, driver_objects
    from kubedevice.deploy.pods import IMAGE, labels_for
    from kubedevice.drivers.loading import load_driver
    from kubedevice.drivers.options import parse_options
    from kubedevice.manifests.yaml_writer import dump_yaml
    from kubedevice.model import names
    from kubedevice.sdk.api.settings import Settings
    from kubedevice.wire.paths import NodePaths

    if (spec is not None) + (source is not None) + faults + usage_exporter != 1 or (driver_options and spec is None):
        raise click.UsageError(
            "give either --driver, with any --driver-option, or --from, --faults or --usage-exporter"
        )
    if classes_only and (spec is None or api == "device-plugin"):
        raise click.UsageError("--classes-only needs a --driver that serves DRA")
    if leftovers and (faults or usage_exporter):
        raise click.UsageError("--leftovers needs --driver or --from")
    if (kubeconfig or context) and not leftovers:
        raise click.UsageError("--kubeconfig and --context are for --leftovers: nothing else contacts a cluster")
    if watch_flags and not faults:
        raise click.UsageError(f"unexpected argument {watch_flags[0]!r}: only --faults takes any")
    for flag, value, check in (
        ("-n", namespace, names.dns_label),
        ("--runtime-class", runtime_class, names.dns_subdomain),
    ):
        if value is not None and (problem := check(value)):
            raise click.BadParameter(f"{value!r} {problem}", param_hint=flag)
    if image is not None and image.split() != [image]:
        raise click.BadParameter(f"{image!r} is not an image's name", param_hint="--image")
    log_as_warnings()
    installation = Installation(
        release=_any_release(release),
        namespace=namespace or "kube-system",
        image=image or IMAGE,
        settings=Settings(
            api=api or ("device-plugin" if spec is None else "dra"),
            plugin_version=plugin_version,
            plugin_response=plugin_response,
        ),
        paths=NodePaths(
            _on_node("--kubelet-dir", kubelet_dir),
            (_on_node("--cdi-dir", cdi_dir),),
            _on_node("--plugin-directory", plugin_directory or NodePaths().device_plugins),
        ),
        host_paths=list(map(_host_path, host_paths)),
        node_selector=dict(map(_label, node_labels)),
        runtime_class=runtime_class,
    )
    driver_names: list[str] = []
    if spec is not None:
        driver = load_driver(spec, parse_options(driver_options))
        driver_names = [driver.name]
        if classes_only:
            objects = class_objects(driver, labels_for(driver.name.lower()), installation)
        else:
            objects = driver_objects(driver, spec, driver_options, installation, warn)
    elif usage_exporter:
        from kubedevice.deploy.usage import exporter_objects

        objects = exporter_objects(installation)
    elif faults:
        from kubedevice.cli.commands.faults import meaning_of
        from kubedevice.deploy.faults import controller_objects

        objects = controller_objects(watch_flags, meaning_of(watch_flags), installation)
    else:
        from kubedevice.deploy.conversion import converted
        from kubedevice.deploy.originals import read_originals

        objects, driver_names = converted(read_originals(str(source)), installation, namespace, warn)
    if leftovers:
        objects = _leftovers(objects, driver_names, kubeconfig, context)
    if image is None and IMAGE in str(objects):
        warn(f"the nodes need the image {IMAGE}: build it from the Dockerfile and load it there, or pass --image")
    if output == "json":
        show_document({"apiVersion": "v1", "kind": "List", "items": objects}, output)
    else:
        click.echo("---\n".join(map(dump_yaml, objects)).encode(), nl=False)


def _leftovers(printed: list[Any], drivers: list[str], kubeconfig: Path | None, context: str | None) -> list[Any]:
    import asyncio

    from kubedevice.deploy.leftovers import leftovers, read_installed
    from kubedevice.deploy.pods import labels_for

    found = []
    for labels in map(labels_for, sorted({each.lower() for each in drivers})):
        found += leftovers(printed, labels, asyncio.run(read_installed(labels, kubeconfig, context)))
    return found


def _any_release(release: str) -> "Release":
    """Any release will do here, since the device plugin API is older than those that we can imitate."""
    from kubedevice.model.releases import release_numbered

    major, minor, *_ = (*release.strip().removeprefix("v").split("."), "")
    if major != "1" or not (minor.isascii() and minor.isdigit() and len(minor) < 4):
        raise click.BadParameter(f"{release!r} is not a version such as 1.34", param_hint="--release")
    return release_numbered(int(minor))


def _label(pair: str) -> tuple[str, str]:
    from kubedevice.model import names

    key, equals, value = pair.partition("=")
    if problem := (names.label_key(key) or names.label_value(value)) if equals else "not of the form KEY=VALUE":
        raise click.BadParameter(f"{pair!r}: {problem}", param_hint="--node-selector")
    return key, value


def _host_path(text: str) -> "HostPath":
    from kubedevice.deploy.mounts import TYPES, completed
    from kubedevice.sdk.api.driver import HostPath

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
