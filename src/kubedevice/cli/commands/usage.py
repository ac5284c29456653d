"""`kubedevice usage`. It loads either what reads a cluster or what asks a kubelet, since both are large."""

import os
import shutil
import sys
from typing import TYPE_CHECKING

import click

from kubedevice.cli.command_options import UsageOptions
from kubedevice.cli.program import is_kubectl_plugin
from kubedevice.cli.render import progress_bar, show, warn
from kubedevice.cli.render import usage as usage_text
from kubedevice.cli.render.formats import show_document
from kubedevice.usage.devices import Usage
from kubedevice.usage.report import Report, Selection, report

if TYPE_CHECKING:
    from kubedevice.analysis.answers import PodPlan

_MOST_WARNINGS = 20


def usage(options: UsageOptions) -> int:
    is_live_by_default = is_kubectl_plugin() and options.sources.live is None and not options.kubelet
    namespace = "" if options.all_namespaces else options.sources.namespace or ""
    if not (options.sources.files or options.sources.live or is_live_by_default):
        if options.by not in (None, "namespace", "class"):
            raise click.UsageError(f"--by {options.by} needs -f or --live, since a kubelet names only the pods")
        from kubedevice.cli.commands.usage_node import ask_kubelet

        found, pending = ask_kubelet(options.kubelet, options.sources.connection), None
    elif options.kubelet:
        raise click.UsageError("--socket, --socket-version and --node-name do not go with -f or --live")
    else:
        found, pending = _of_cluster(options)
    by = options.by or ("namespace" if options.output == "html" else "")
    selection = Selection(options.nodes, options.states, options.classes, namespace)
    result = report(found, selection, "" if by == "class" else by)
    warn(*(warnings := result.usage.warnings)[:_MOST_WARNINGS])
    if len(warnings) > _MOST_WARNINGS:
        warn(f"and {len(warnings) - _MOST_WARNINGS} more, which -o html lists")
    _show(result, pending and [each for each in pending if namespace in ("", each.namespace)], options)
    return 0


def _of_cluster(options: UsageOptions) -> "tuple[Usage, list[PodPlan] | None]":
    from kubedevice.analysis.release import in_release
    from kubedevice.cli.inputs import gather_inputs
    from kubedevice.simulation.planner import Planner
    from kubedevice.usage.cluster import pending_now, usage_now

    with progress_bar(options.sources.files) as progress:
        inputs = gather_inputs(options.sources, live_by_default=is_kubectl_plugin())
        inputs.is_namespace_chosen &= not options.all_namespaces
        stored = in_release(inputs)
        planner = Planner(stored.scenario(needs_pods=False))
        found = usage_now(inputs, planner)
        if stored.configuration.is_named:  # a taint or a counter that the release drops changes a device's state
            found.warnings.extend(stored.warnings)
        return found, pending_now(inputs, stored, planner, progress) if options.output == "html" else None


def _show(result: Report, pending: "list[PodPlan] | None", options: UsageOptions) -> None:
    devices, width, output = result.usage.devices, shutil.get_terminal_size().columns, options.output
    if output == "html":
        from kubedevice.usage.page import usage_page

        show(usage_page("Device usage", result, pending))
    elif output in ("json", "yaml"):
        show_document(result.document(), output)
    elif output == "csv":
        from kubedevice.cli.render.usage_csv import csv_text

        click.echo(csv_text(result, by_class=options.by == "class").encode(), nl=False)
    else:
        if output == "map":
            lines = list(usage_text.map_lines(devices, width))
        elif options.by or not devices:
            lines = []
        elif output == "text" and sys.stdout.isatty():
            lines = list(usage_text.overview_lines(devices, width))
        else:
            lines = [*usage_text.table_lines(devices), ""]
        text = "\n".join([*lines, *usage_text.report_lines(result)])
        show(click.unstyle(text) if os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb" else text)
