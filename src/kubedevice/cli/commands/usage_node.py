"""`kubedevice usage export`, and `kubedevice usage` on a node: the two that ask the kubelet."""

import os
import sys
from contextlib import suppress

import click

from kubedevice.cli.command_options import KubeletOptions, UsageExportOptions
from kubedevice.cli.options import Connection, parse_listen
from kubedevice.cli.render import log_as_warnings
from kubedevice.cli.signals import run_until_interrupted
from kubedevice.system.telemetry.logs import start_logging
from kubedevice.usage.devices import Usage
from kubedevice.usage.exporter import Exporter
from kubedevice.usage.sources import NodeAccess, usage_on_node
from kubedevice.wire.paths import MAX_SOCKET_PATH, NodePaths, fits_socket
from kubedevice.wire.pod_resources import VERSIONS


def export(options: UsageExportOptions) -> int:
    if not 0.1 <= options.interval <= 3600:
        raise click.BadParameter(f"{options.interval:g} is not between 0.1 and 3600", param_hint="--interval")
    address = parse_listen(options.listen)
    exporter = Exporter(_access(options.kubelet, options.connection), options.interval)
    start_logging(options.log_level, options.log_format, sys.stderr)
    with suppress(SystemExit):  # a signal is how it is meant to end
        run_until_interrupted(exporter.run(address))
    return 0


def ask_kubelet(kubelet: KubeletOptions, connection: Connection) -> Usage:
    """Asks once who holds this node's devices."""
    access = _access(kubelet, connection)
    if not kubelet.socket and not os.path.lexists(access.socket.parents[1]):
        raise click.UsageError("this machine has no kubelet: give manifests with -f FILE, or --live, or --socket PATH")
    log_as_warnings()
    return run_until_interrupted(usage_on_node(access))


def _access(kubelet: KubeletOptions, connection: Connection) -> NodeAccess:
    socket = kubelet.socket or NodePaths().pod_resources_socket
    if not fits_socket(socket):
        raise click.BadParameter(f"a socket's path has at most {MAX_SOCKET_PATH} bytes", param_hint="--socket")
    node = kubelet.node_name or os.environ.get("NODE_NAME") or os.uname().nodename.lower()
    versions = (kubelet.socket_version,) if kubelet.socket_version else VERSIONS
    return NodeAccess(node, socket, versions, connection.kubeconfig, connection.context)
