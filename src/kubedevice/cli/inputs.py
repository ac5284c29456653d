"""Reads what `-f` and `--live` name."""

import gc

import click

from kubedevice.analysis.inputs import Inputs, LiveCluster, gather
from kubedevice.cli.options import Sources
from kubedevice.manifests.selection import read_inputs


def gather_inputs(sources: Sources, heeds_reports: bool = True, live_by_default: bool = False) -> Inputs:
    """Gathers the objects of the files and of the live cluster. Raises InputError."""
    is_live = live_by_default if sources.live is None else sources.live
    if not sources.files and not is_live:
        raise click.UsageError("give manifests with -f FILE, or read a cluster with --live")
    connection = sources.connection
    if connection and not is_live:
        raise click.UsageError("--kubeconfig and --context need --live")
    is_implied = not sources.live and not connection
    live = LiveCluster(connection.kubeconfig, connection.context, yields_to_dump=is_implied) if is_live else None
    command = click.get_current_context().command_path
    gc.disable()
    try:
        return gather(read_inputs(sources.files, command), sources.namespace, live, heeds_reports)
    finally:
        gc.freeze()  # the input has no cycles and stays to the end, so the collector need never walk it
        gc.enable()
