"""Reads what `-f` and `--live` name."""

from pathlib import Path

import click

from kubedevice.analysis.inputs import Inputs, LiveCluster, gather
from kubedevice.manifests.files import read_files


def gather_inputs(
    files: tuple[str, ...],
    live: bool,
    kubeconfig: Path | None,
    context: str | None,
    namespace: str | None,
    heeds_reports: bool = True,
) -> Inputs:
    if not files and not live:
        raise click.UsageError("give manifests with -f FILE, or read a cluster with --live")
    if (kubeconfig or context) and not live:
        raise click.UsageError("--kubeconfig and --context need --live")
    return gather(read_files(files), namespace, LiveCluster(kubeconfig, context) if live else None, heeds_reports)
