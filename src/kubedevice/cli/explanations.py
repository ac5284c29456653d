"""The result of `why`, for people."""

from collections.abc import Iterator, Sequence

import click

from kubedevice.cli.formats import show_document
from kubedevice.cli.report import headline, summary
from kubedevice.cli.terminal import show
from kubedevice.model.phrases import counted, some
from kubedevice.placement.why.reason import Reason
from kubedevice.questions.answers import Plan, PodPlan, plan_document
from kubedevice.system.text import printable

_MOST_REASONS = 6
_REASONS_IN_DETAIL = 1
_MOST_DETAILS = 24


def report_reasons(plan: Plan, output: str) -> int:
    """Prints it, and returns the exit status."""
    if output != "text":
        show_document(plan_document(plan), output)
        return int(not plan.fits)
    alike: dict[object, list[PodPlan]] = {}
    for pod in plan.pods:
        if pod.reasons or not pod.fits or len(plan.pods) == 1:
            alike.setdefault((pod.verdict, pod.node, pod.reasons), []).append(pod)
    lines = [line for pods in alike.values() for line in _lines(pods)]
    show("\n".join([*lines, summary(plan.pods) if plan.pods else "no pod is pending"]))
    return int(not plan.fits)


def _lines(pods: Sequence[PodPlan]) -> Iterator[str]:
    first, reasons = pods[0], pods[0].reasons or ()
    yield headline(first, some([f"{pod.namespace}/{pod.name}" for pod in pods]))
    for rank, reason in enumerate(reasons[:_MOST_REASONS]):
        yield from _reason_lines(reason, rank < _REASONS_IN_DETAIL)
    if rest := reasons[_MOST_REASONS:]:
        nodes = len({node for reason in rest for node in reason.nodes})
        codes = some(list(dict.fromkeys(reason.code for reason in rest)), 6)
        yield f"  and {counted(len(rest), 'more reason')} on {counted(nodes, 'node')} ({codes}); -o yaml has them all"
    yield ""


def _reason_lines(reason: Reason, in_detail: bool) -> Iterator[str]:
    nodes = reason.nodes
    where = f"{nodes[0]} and {counted(len(nodes) - 1, 'other node')}" if len(nodes) > 2 else ", ".join(nodes)
    yield f"  {click.style(where + ': ', bold=True) if where else ''}{printable(reason.message, '    ')}"
    details = [each for each in reason.details if in_detail or each.startswith("also: ")]
    yield from (f"      {click.style(printable(each, ' ' * 8), dim=True)}" for each in details[:_MOST_DETAILS])
    yield from (f"    {click.style('fix:', fg='green')} {printable(fix, ' ' * 9)}" for fix in reason.fixes)
