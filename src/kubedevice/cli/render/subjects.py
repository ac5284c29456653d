"""Which workloads and pods the text of `plan` and `why` shows, and the lines that name and count them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import click

from kubedevice.analysis.answers import Plan, PodPlan, WorkloadPlan
from kubedevice.model.phrases import counted, some
from kubedevice.scheduling.outcome import Verdict
from kubedevice.system.text import printable

_MOST_NODES = 3
_HEADLINES = {
    Verdict.FITS: ("fits", "green"),
    Verdict.DOES_NOT_FIT: ("does not fit", "red"),
    Verdict.ERROR: ("error", "red"),
    Verdict.UNDECIDED: ("undecided", "yellow"),
}


@dataclass(frozen=True)
class Subject:
    """A workload with those of its pods that are shown, or one pod that has no workload."""

    workload: WorkloadPlan | None
    pods: tuple[PodPlan, ...]


def shown_subjects(plan: Plan, everything: bool) -> list[Subject]:
    """Those that are asked about, and those that lose a pod to them. They come in the order of their first pods."""
    owners = {(each.namespace, name): index for index, each in enumerate(plan.workloads) for name in each.pods}
    members: dict[int | str, list[PodPlan]] = {}
    for pod in plan.pods:
        if everything or plan.is_asked_about(pod) or pod.preempted_by:
            members.setdefault(owners.get((pod.namespace, pod.name), full_name(pod)), []).append(pod)
    for index, workload in enumerate(plan.workloads):
        if everything or plan.is_asked_about(workload):
            members.setdefault(index, [])
    return [
        Subject(plan.workloads[key] if isinstance(key, int) else None, tuple(pods)) for key, pods in members.items()
    ]


def full_name(pod: PodPlan) -> str:
    return f"{pod.namespace}/{pod.name}"


def workload_name(workload: WorkloadPlan) -> str:
    return printable(f"{workload.kind} {workload.namespace}/{workload.name}", "")


def headline(name: str, verdict: Verdict, rest: str = "") -> str:
    word, colour = _HEADLINES[verdict]
    return f"{click.style(name, bold=True)}: {click.style(word, fg=colour)}{rest}"


def pods_headline(pods: Sequence[PodPlan]) -> str:
    """For one pod, or for several with the same verdict."""
    names = some([full_name(pod) + " (preempted)" * bool(pod.preempted_by) for pod in pods])
    return headline(names, pods[0].verdict, _where(pods))


def workload_headline(workload: WorkloadPlan, pods: Sequence[PodPlan]) -> str:
    """Its verdict, how many of its pods fit, and where those among `pods` are."""
    count = "" if workload.wanted is None else f", {workload.placed} of {counted(workload.wanted, 'pod')}"
    placed = [pod for pod in pods if pod.fits]
    part = f", {len(placed)} of them" if 0 < len(placed) < workload.placed else ""
    return headline(workload_name(workload), workload.verdict, count + part + _where(placed))


def _where(pods: Iterable[PodPlan]) -> str:
    nodes = Counter(pod.node for pod in pods if pod.node)
    if len(nodes) == 1:
        return f" on {next(iter(nodes))}"
    named = [node if count == 1 else f"{node} ({count})" for node, count in nodes.most_common()]
    rest = len(named) - _MOST_NODES
    more = f" and {counted(rest, 'more node')}" if rest > 0 else ""
    return f" on {', '.join(named[:_MOST_NODES])}{more}" if nodes else ""


def indented(lines: Iterable[str]) -> Iterator[str]:
    return ("  " + line.replace("\n", "\n  ") for line in lines)


def left_out(plan: Plan, shown: Sequence[Subject]) -> list[str]:
    """A line that counts what the plan has and the text does not show, if there is any."""
    seen_pods = {full_name(pod) for subject in shown for pod in subject.pods}
    seen_workloads = {workload_name(subject.workload) for subject in shown if subject.workload}
    pods = [pod for pod in plan.pods if full_name(pod) not in seen_pods]
    workloads = [each for each in plan.workloads if workload_name(each) not in seen_workloads]
    parts = []
    for noun, answers in (("other pod", pods), ("workload" if pods else "other workload", workloads)):
        stuck = sum(not each.fits for each in answers)
        if answers:
            parts.append(counted(len(answers), noun) + (f" ({stuck} stuck)" if stuck else ""))
    return [click.style(f"not shown: {' and '.join(parts)}; use --all", dim=True)] if parts else []


def nothing_to_place(plan: Plan, namespace: str | None) -> str:
    """The line in place of an answer. `namespace` is the only one that was looked at, if so."""
    if plan.drain:
        return "no pod has to move"
    return f"no pod is pending in the namespace {namespace}; -A looks in all" if namespace else "no pod is pending"


def summary(plan: Plan, shown: Sequence[Subject]) -> str:
    """How many of the pods fit, and how many workloads are in trouble that this count does not show."""
    fitting, wanted, troubled = 0, 0, Counter[Verdict]()
    for subject in shown:
        workload = subject.workload
        placed, count = sum(pod.fits for pod in subject.pods), len(subject.pods)
        # A drain is about the pods that it evicts, and not about their siblings on other nodes.
        if workload and workload.wanted is not None and not (plan.drain and count):
            placed, count = workload.placed, workload.wanted
        if workload and not workload.fits and placed >= count:
            troubled[workload.verdict] += 1
        fitting, wanted = fitting + placed, wanted + count
    parts = [f"{fitting} of {wanted} {'pod fits' if wanted == 1 else 'pods fit'}"] if wanted or not troubled else []
    if undecided := troubled.pop(Verdict.UNDECIDED, 0):
        parts.append(f"{counted(undecided, 'workload')} undecided")
    if troubled:
        parts.append(f"{counted(troubled.total(), 'workload')} stuck")
    if preempted := sum(bool(pod.preempted_by) for subject in shown for pod in subject.pods):
        parts.append(f"{preempted} preempted")
    return ", ".join(parts) + ", but only after the steps above" * bool(plan.room and plan.room.steps)
