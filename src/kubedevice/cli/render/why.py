"""The result of `why`, for people and for programs."""

from collections.abc import Iterator, Sequence

import click

from kubedevice.analysis.answers import Plan, PodPlan, plan_document
from kubedevice.cli.render import show
from kubedevice.cli.render.fleet import fleet_lines
from kubedevice.cli.render.formats import show_document
from kubedevice.cli.render.release import release_line
from kubedevice.cli.render.subjects import (
    Subject,
    indented,
    left_out,
    nothing_to_place,
    pods_headline,
    shown_subjects,
    summary,
    workload_headline,
    workload_name,
)
from kubedevice.model.phrases import counted, some
from kubedevice.simulation.reason import Reason
from kubedevice.system.text import printable

_MOST_REASONS = 6
_MOST_DETAILS = 24
_MOST_TROUBLES_IN_FULL = 3
_REASONS_IN_BRIEF = 2
_MOST_WORKLOADS_ALIKE = 10
_OF_GANGS = ("gang", "queue-", "placement-exists")
"""How the codes begin whose fixes were tried for all the pods together."""


def report_reasons(plan: Plan, output: str, everything: bool = False, namespace: str | None = None) -> int:
    """Prints the result, and returns the exit status. `namespace` is the only one that was looked at, if so."""
    if output == "text":
        show(*_lines(plan, everything, namespace))
    else:
        show_document(plan_document(plan), output)
    return int(not plan.fits)


def _lines(plan: Plan, everything: bool, namespace: str | None) -> Iterator[str]:
    shown = shown_subjects(plan, everything)
    if not shown:
        yield from (*fleet_lines(plan), release_line(plan.release), nothing_to_place(plan, namespace))
        return
    workloads = _alike_workloads([each for each in shown if each.workload])
    single = (each for each in shown if not each.workload and (everything or len(shown) == 1 or _troubles(each)))
    loners = _alike([each.pods[0] for each in single])
    troubles = sum(len(_troubles(first)) or len(_own_reasons(first)) for first, *_ in workloads) + len(loners)
    writer = _Writer(in_full=everything or troubles <= _MOST_TROUBLES_IN_FULL)
    for alike in workloads:
        yield from (*writer.workload_lines(alike), "")
    for pods in loners:
        yield from (*writer.pod_lines(pods), "")
    yield from fleet_lines(plan)
    yield from left_out(plan, shown)
    yield release_line(plan.release)
    yield summary(plan, shown) + ("" if writer.in_full else "; name a pod to see all about it")


def _troubles(subject: Subject) -> list[list[PodPlan]]:
    """The pods of a gang that is refused only repeat what their workload says."""
    workload = subject.workload
    told = {(each.code, workload.message) for each in workload.reasons or ()} if workload else set()
    own = (x for x in subject.pods if not x.reasons or any((each.code, each.message) not in told for each in x.reasons))
    return _alike([pod for pod in own if pod.reasons or not pod.fits])


def _alike_workloads(subjects: Sequence[Subject]) -> list[list[Subject]]:
    """Those of which exactly the same is to be said."""
    groups: dict[object, list[Subject]] = {}
    for subject in subjects:
        of_pods = tuple((pods[0].verdict, pods[0].reasons) for pods in _troubles(subject))
        groups.setdefault((_own_reasons(subject), of_pods), []).append(subject)
    return list(groups.values())


def _own_reasons(subject: Subject) -> tuple[Reason, ...]:
    """The workload's reasons, or else its message where its pods do not explain it."""
    workload = subject.workload
    if workload is None:
        return ()
    is_explained = any(pod.message in workload.message for pod in subject.pods if not pod.fits)
    return workload.reasons or (() if is_explained or not workload.message else (Reason("", workload.message),))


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


class _Writer:
    """Writes reasons in full or in brief, and names missing permissions only once."""

    def __init__(self, in_full: bool) -> None:
        self.in_full = in_full
        self._told: set[str] = set()

    def workload_lines(self, alike: Sequence[Subject]) -> Iterator[str]:
        workloads = [(each.workload, each.pods) for each in alike if each.workload]
        yield from (workload_headline(*each) for each in workloads[:_MOST_WORKLOADS_ALIKE])
        if rest := workloads[_MOST_WORKLOADS_ALIKE:]:
            yield f"and likewise {some([workload_name(workload) for workload, _ in rest])}"
        yield from self._reasons_lines(_own_reasons(alike[0]))
        for troubled in zip(*map(_troubles, alike), strict=True):
            yield from indented(self.pod_lines([pod for pods in troubled for pod in pods]))

    def pod_lines(self, pods: Sequence[PodPlan]) -> Iterator[str]:
        first, reasons = pods[0], pods[0].reasons or ()
        yield pods_headline(pods)
        yield from self._reasons_lines(reasons)
        if len(pods) > 1 and any(x.fixes and not x.code.startswith(_OF_GANGS) for x in reasons[: self._most]):
            yield "  a fix was tried for one of these pods, unless it says how many it serves"
        if any(pod.reasons != first.reasons for pod in pods):
            yield f"  that is for {first.name}; the others have the same trouble on their own nodes"

    @property
    def _most(self) -> int:
        return _MOST_REASONS if self.in_full else _REASONS_IN_BRIEF

    def _reasons_lines(self, reasons: Sequence[Reason]) -> Iterator[str]:
        for rank, reason in enumerate(reasons[: self._most]):
            if reason.code == "permission" and reason.message in self._told:
                yield "  the same permissions are missing"
            else:
                self._told.add(reason.message)
                fixes = reason.fixes if self.in_full else reason.fixes[: 2 - 2 * rank]
                yield from _reason_lines(reason, self.in_full and not rank, fixes)
        if rest := reasons[self._most :]:
            nodes = counted(len({node for reason in rest for node in reason.nodes}), "node")
            codes = some(list(dict.fromkeys(reason.code for reason in rest)), 6)
            yield f"  and {counted(len(rest), 'more reason')} on {nodes} ({codes}); -o yaml has them all"


def _reason_lines(reason: Reason, in_detail: bool, fixes: Sequence[str]) -> Iterator[str]:
    nodes = reason.nodes
    where = f"{nodes[0]} (nearest of {len(nodes)} nodes)" if len(nodes) > 1 else "".join(nodes)
    yield f"  {click.style(where + ': ', bold=True) if where else ''}{printable(reason.message, '    ')}"
    details = reason.details if in_detail else reason.also
    yield from (f"      {click.style(printable(each, ' ' * 8), dim=True)}" for each in details[:_MOST_DETAILS])
    yield from (f"    {click.style('fix:', fg='green')} {printable(fix, ' ' * 9)}" for fix in fixes)
