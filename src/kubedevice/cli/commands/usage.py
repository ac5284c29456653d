"""`kubedevice usage` and `kubedevice usage export`."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from kubedevice.cli import options

if TYPE_CHECKING:
    from kubedevice.analysis.answers import PodPlan
    from kubedevice.usage.devices import Usage
    from kubedevice.usage.sources import NodeAccess

_MOST_WARNINGS = 20

_kubelet = options.together(
    click.option(
        "--socket",
        type=click.Path(path_type=Path),
        metavar="PATH",
        help="The kubelet's.  [default: /var/lib/kubelet/pod-resources/kubelet.sock]",
    ),
    click.option(
        "--socket-version", type=click.Choice(["v1", "v1alpha1"]), help="Of its API.  [default: v1, or else v1alpha1]"
    ),
    click.option("--node-name", metavar="NAME", help="This node's.  [default: $NODE_NAME, or the host's name]"),
)


@click.group(invoke_without_command=True, subcommand_metavar="[export]")
@options.sources
@_kubelet
@click.option("--node", "nodes", multiple=True, metavar="PATTERN", help="Only these nodes, as in 'gpu-*'.")
@click.option(
    "--state",
    "states",
    multiple=True,
    type=click.Choice(["free", "held", "partly-held", "blocked", "tainted", "unknown"]),
    help="Only devices in this state. Repeat it for more.",
)
@click.option(
    "-o",
    "--output",
    type=click.Choice(["text", "table", "map", "json", "yaml", "html"]),
    default="text",
    help="The result's format. text is a map on a terminal, and else a table.",
)
def usage(nodes: tuple[str, ...], states: tuple[str, ...], output: str, **given: Any) -> int:
    """Show every device with its state, claim and pods.

    Without -f or --live, it asks the kubelet of this node.

    \b
      kubedevice usage --live
      kubedevice usage -f dump.yaml -o html > usage.html
    """
    invocation = click.get_current_context()
    if invocation.invoked_subcommand:
        if nodes or states or output != "text" or any(given.values()):
            raise click.UsageError("the options of export go after it")
        return 0
    kubelet = {name: given.pop(name) for name in ("socket", "socket_version", "node_name")}
    if not (given["files"] or given["live"]):
        found, pending = _of_node(_station(given["kubeconfig"], given["context"], **kubelet), kubelet["socket"]), None
    elif any(kubelet.values()):
        raise click.UsageError("--socket, --socket-version and --node-name do not go with -f or --live")
    else:
        found, pending = _of_cluster(given, explain=output == "html")
    found = found.only(nodes, states)
    _warn_of(found)
    _show(found, pending, output)
    return 0


def _of_cluster(sources: dict[str, Any], explain: bool) -> "tuple[Usage, list[PodPlan] | None]":
    from kubedevice.cli.loading import gather_inputs
    from kubedevice.cli.render.progress import progress_bar
    from kubedevice.model.releases import DEFAULT_RELEASE
    from kubedevice.usage.cluster import pending_now, usage_now

    with progress_bar(shown="-" not in sources["files"] or not sys.stdin.isatty()) as progress:
        inputs = gather_inputs(**sources)
        scenario = inputs.scenario(DEFAULT_RELEASE, needs_pods=False)
        found = usage_now(inputs, scenario)
        return found, pending_now(inputs, scenario, DEFAULT_RELEASE, progress) if explain else None


def _of_node(station: "NodeAccess", chosen_socket: Path | None) -> "Usage":
    from kubedevice.cli.render.terminal import log_as_warnings
    from kubedevice.cli.signals import run_until_interrupted
    from kubedevice.usage.sources import usage_on_node

    if not chosen_socket and not os.path.lexists(station.socket.parents[1]):
        raise click.UsageError("this machine has no kubelet: give manifests with -f FILE, or --live, or --socket PATH")
    log_as_warnings()
    return run_until_interrupted(usage_on_node(station))


def _station(
    kubeconfig: Path | None, context: str | None, socket: Path | None, socket_version: str | None, node_name: str | None
) -> "NodeAccess":
    from kubedevice.usage.sources import NodeAccess
    from kubedevice.wire.paths import MAX_SOCKET_PATH, NodePaths, fits_socket
    from kubedevice.wire.pod_resources import VERSIONS

    if socket and not fits_socket(socket):
        raise click.BadParameter(f"a socket's path has at most {MAX_SOCKET_PATH} bytes", param_hint="--socket")
    node = node_name or os.environ.get("NODE_NAME") or os.uname().nodename.lower()
    versions = (socket_version,) if socket_version else VERSIONS
    return NodeAccess(node, socket or NodePaths().pod_resources_socket, versions, kubeconfig, context)


def _warn_of(found: "Usage") -> None:
    from kubedevice.cli.render.terminal import warn

    for text in found.warnings[:_MOST_WARNINGS]:
        warn(text)
    if len(found.warnings) > _MOST_WARNINGS:
        warn(f"and {len(found.warnings) - _MOST_WARNINGS} more, which -o html lists")


def _show(found: "Usage", pending: "list[PodPlan] | None", output: str) -> None:
    import shutil

    from kubedevice.cli.render import usage as usage_text
    from kubedevice.cli.render.formats import show_document
    from kubedevice.cli.render.terminal import show
    from kubedevice.usage.devices import totals

    devices, width = found.devices, shutil.get_terminal_size().columns
    if output == "html":
        from kubedevice.usage.page import usage_page

        show(usage_page("Device usage", found, pending))
    elif output in ("json", "yaml"):
        show_document({"devices": devices, "totals": totals(devices)}, output)
    else:
        if output == "map":
            lines = list(usage_text.map_lines(devices, width))
        elif output == "text" and sys.stdout.isatty():
            lines = list(usage_text.overview_lines(devices, width))
        else:
            lines = usage_text.table_lines(devices)
        text = "\n".join([*lines, usage_text.summary(devices)])
        show(click.unstyle(text) if os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb" else text)


@usage.command()
@_kubelet
@options.connection
@click.option(
    "--listen",
    default="127.0.0.1:9401",
    show_default=True,
    metavar="[HOST]:PORT",
    help="For /metrics and probes. Without a host, on every interface.",
)
@click.option(
    "--interval", type=float, default=10, show_default=True, metavar="SECONDS", help="How often to ask the kubelet."
)
@click.option(
    "--log-level", type=click.Choice(["debug", "info", "warning", "error"]), default="info", show_default=True
)
@click.option("--log-format", type=click.Choice(["text", "json"]), default="text", show_default=True)
def export(listen: str, interval: float, log_level: str, log_format: str, **station: Any) -> int:
    """Serve who holds this node's devices as Prometheus metrics, until SIGTERM."""
    from contextlib import suppress

    from kubedevice.cli.signals import run_until_interrupted
    from kubedevice.system.telemetry.logs import start_logging
    from kubedevice.system.telemetry.probe_server import Address
    from kubedevice.usage.exporter import Exporter

    if not 0.1 <= interval <= 3600:
        raise click.BadParameter(f"{interval:g} is not between 0.1 and 3600", param_hint="--interval")
    try:
        address = Address.parse(listen)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--listen") from None
    exporter = Exporter(_station(**station), interval)
    start_logging(log_level, log_format, sys.stderr)
    with suppress(SystemExit):  # a signal is how it is meant to end
        run_until_interrupted(exporter.run(address))
    return 0
