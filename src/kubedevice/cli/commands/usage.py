"""`kubedevice usage`. It loads either what reads a cluster or what asks a kubelet, since both are large."""

import os
import shutil
import sys
from typing import TYPE_CHECKING

import click

from kubedevice.cli.command_options import UsageOptions
from kubedevice.cli.options import Sources
from kubedevice.cli.program import is_kubectl_plugin
from kubedevice.cli.render import progress_bar, show, warn
from kubedevice.cli.render import usage as usage_text
from kubedevice.cli.render.formats import show_document
from kubedevice.usage.devices import Usage, totals

if TYPE_CHECKING:
    from kubedevice.analysis.answers import PodPlan

_MOST_WARNINGS = 20


def usage(options: UsageOptions) -> int:
    is_live_by_default = is_kubectl_plugin() and options.sources.live is None and not options.kubelet
    if not (options.sources.files or options.sources.live or is_live_by_default):
        from kubedevice.cli.commands.usage_node import ask_kubelet

        found, pending = ask_kubelet(options.kubelet, options.sources.connection), None
    elif options.kubelet:
        raise click.UsageError("--socket, --socket-version and --node-name do not go with -f or --live")
    else:
        found, pending = _of_cluster(options.sources, explain=options.output == "html")
    found = found.only(options.nodes, options.states)
    warn(*found.warnings[:_MOST_WARNINGS])
    if len(found.warnings) > _MOST_WARNINGS:
        warn(f"and {len(found.warnings) - _MOST_WARNINGS} more, which -o html lists")
    _show(found, pending, options.output)
    return 0


def _of_cluster(sources: Sources, explain: bool) -> "tuple[Usage, list[PodPlan] | None]":
    from kubedevice.analysis.release import in_release
    from kubedevice.cli.inputs import gather_inputs
    from kubedevice.usage.cluster import pending_now, usage_now

    with progress_bar(sources.files) as progress:
        inputs = gather_inputs(sources, live_by_default=is_kubectl_plugin())
        stored = in_release(inputs)
        scenario = stored.scenario(needs_pods=False)
        found = usage_now(inputs, scenario)
        if stored.configuration.is_named:  # a taint or a counter that the release drops changes a device's state
            found.warnings.extend(stored.warnings)
        return found, pending_now(inputs, scenario, progress) if explain else None


def _show(found: Usage, pending: "list[PodPlan] | None", output: str) -> None:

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
