"""Reads what `-f` and `--live` name."""

import click

from kubedevice.analysis.inputs import Inputs, LiveCluster, gather
from kubedevice.cli.options import Sources
from kubedevice.manifests.files import read_files


def gather_inputs(sources: Sources, heeds_reports: bool = True) -> Inputs:
    """Gathers the objects of the files and of the live cluster. Raises InputError."""
    if not sources.files and not sources.live:
        raise click.UsageError("give manifests with -f FILE, or read a cluster with --live")
    if sources.connection and not sources.live:
        raise click.UsageError("--kubeconfig and --context need --live")
    live = LiveCluster(sources.connection.kubeconfig, sources.connection.context) if sources.live else None
    return gather(read_files(sources.files), sources.namespace, live, heeds_reports)
