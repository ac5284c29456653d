"""The result of `why`, for people."""

from collections.abc import Iterator, Sequence

import click

from kubedevice.analysis.answers import Plan, PodPlan, plan_document
from kubedevice.cli.render.formats import show_document
from kubedevice.cli.render.plan import headline, summary
from kubedevice.cli.render.terminal import show
from kubedevice.model.phrases import counted, some
from kubedevice.simulation.reason import Reason
from kubedevice.system.text import printable

_MOST_REASONS = 6
_MOST_DETAILS = 24
_MOST_PODS_IN_FULL = 3
_REASONS_IN_BRIEF = 2


def report_reasons(plan: Plan, output: str) -> int:
    """Prints it, and returns the exit status."""
    if output != "text":
        show_document(plan_document(plan), output)
        return int(not plan.fits)
    groups = _alike([pod for pod in plan.pods if pod.reasons or not pod.fits or len(plan.pods) == 1])
    in_full, told = len(groups) <= _MOST_PODS_IN_FULL, set[str]()
    lines = [line for pods in groups for line in _lines(pods, in_full, told)]
    lines.append(summary(plan.pods) if plan.pods else "no pod is pending")
    show("\n".join(lines) + ("" if in_full else "; name a pod to see all about it"))
    return int(not plan.fits)


def _alike(pods: Sequence[PodPlan]) -> list[list[PodPlan]]:
    """Those with the same reasons, and those of one workload with the same kinds of reason."""
    first_sibling: dict[object, PodPlan] = {}
    groups: dict[object, list[PodPlan]] = {}
    for pod in pods:
        stem, codes = pod.name.rpartition("-")[0], tuple(each.code for each in pod.reasons or ())
        is_pinned = bool(stem) and all(len(each.nodes) == 1 for each in pod.reasons or ())
        model = first_sibling.setdefault((pod.namespace, stem, pod.verdict, codes), pod) if is_pinned else pod
        if model.reasons and pod.reasons and model.reasons[0].nodes == pod.reasons[0].nodes:
            model = pod  # on one node, other reasons mean another pod
        groups.setdefault((model.verdict, model.node, model.reasons), []).append(pod)
    return list(groups.values())


def _lines(pods: Sequence[PodPlan], in_full: bool, told: set[str]) -> Iterator[str]:
    first, reasons = pods[0], pods[0].reasons or ()
    yield headline(first, some([f"{pod.namespace}/{pod.name}" for pod in pods]))
    most = _MOST_REASONS if in_full else _REASONS_IN_BRIEF
    for rank, reason in enumerate(reasons[:most]):
        if reason.code == "permission" and reason.message in told:
            yield "  the same permissions are missing"
        else:
            told.add(reason.message)
            yield from _reason_lines(
                reason, in_full and not rank, reason.fixes if in_full else reason.fixes[: 2 - 2 * rank]
            )
    if rest := reasons[most:]:
        nodes = len({node for reason in rest for node in reason.nodes})
        codes = some(list(dict.fromkeys(reason.code for reason in rest)), 6)
        yield f"  and {counted(len(rest), 'more reason')} on {counted(nodes, 'node')} ({codes}); -o yaml has them all"
    if any(pod.reasons != first.reasons for pod in pods):
        yield f"  that is for {first.name}; the others have the same trouble on their own nodes"
    yield ""


def _reason_lines(reason: Reason, in_detail: bool, fixes: Sequence[str]) -> Iterator[str]:
    nodes = reason.nodes
    where = f"{nodes[0]} (nearest of {len(nodes)} nodes)" if len(nodes) > 1 else "".join(nodes)
    yield f"  {click.style(where + ': ', bold=True) if where else ''}{printable(reason.message, '    ')}"
    details = [each for each in reason.details if in_detail or each.startswith("also: ")]
    yield from (f"      {click.style(printable(each, ' ' * 8), dim=True)}" for each in details[:_MOST_DETAILS])
    yield from (f"    {click.style('fix:', fg='green')} {printable(fix, ' ' * 9)}" for fix in fixes)
