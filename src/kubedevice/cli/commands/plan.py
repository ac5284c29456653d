"""`kubedevice plan` and `kubedevice why`."""

from typing import TYPE_CHECKING, Any

import click

from kubedevice.cli import options

if TYPE_CHECKING:
    from kubedevice.analysis.answers import Plan


@click.command()
@options.sources
@click.option("--headroom", is_flag=True, help="Say how many more pods of each workload fit, and what runs out.")
@options.what_if
@options.release
@options.budget
@click.option(
    "-o",
    "--output",
    type=click.Choice(["text", "json", "yaml", "html"]),
    default="text",
    help="The result's format. html is a map of the devices after the plan.",
)
def plan(headroom: bool, output: str, **shared: Any) -> int:
    """Show which pod gets which devices. Nothing is started.

    Pods are placed in input order, on the nodes and devices that the input describes.

    \b
      kubedevice plan --live -f my-job.yaml
      kubedevice plan -f cluster.yaml -f my-job.yaml --add-nodes node-1=2 --headroom
    """
    from kubedevice.cli.render.plan import report

    if output != "html":
        return report(_ask(headroom=headroom, **shared), output)
    if headroom:
        raise click.UsageError("-o html does not show --headroom")
    return int(not _ask(as_page=True, **shared).fits)


@click.command()
@click.argument("pod", default="", required=False)
@options.sources
@options.what_if
@options.release
@options.budget
@options.output
def why(pod: str, output: str, **shared: Any) -> int:
    """Say why pods do not fit, and the smallest changes with which they would.

    POD is a name, or NAMESPACE/NAME. Without it, every pod that is stuck is explained.

    \b
      kubedevice why --live my-pod
      kubedevice why -f cluster.yaml -f my-job.yaml
    """
    from kubedevice.cli.render.why import report_reasons

    return report_reasons(_ask(explain=True, pod=pod, **shared), output)


def _ask(
    add_nodes: dict[str, int],
    without: tuple[str, ...],
    release: str,
    budget: int | None,
    explain: bool = False,
    pod: str = "",
    headroom: bool = False,
    as_page: bool = False,
    **sources: Any,
) -> "Plan":
    import sys

    from kubedevice.allocator import DEFAULT_BUDGET
    from kubedevice.analysis.planning import Question, answer
    from kubedevice.cli.loading import gather_inputs
    from kubedevice.cli.render.progress import progress_bar
    from kubedevice.cli.render.terminal import show, warn
    from kubedevice.model.releases import parse_release
    from kubedevice.simulation.what_if import WhatIf

    what_if = WhatIf(add_nodes, without)
    question = Question(parse_release(release), budget or DEFAULT_BUDGET, explain, pod, headroom, what_if)
    # Somebody who types the manifests is not waiting for us.
    with progress_bar(shown="-" not in sources["files"] or not sys.stdin.isatty()) as progress:
        if as_page:
            from kubedevice.usage.page import plan_page

            result, page = plan_page(gather_inputs(**sources), question, progress)
        else:
            result = answer(gather_inputs(**sources), question, progress)
    for warning in result.warnings:
        warn(warning)
    if as_page:
        show(page)
    return result
