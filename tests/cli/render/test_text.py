"""The text of `plan` and `why`, for answers that are written out here."""

import pytest

from kubedevice.analysis.answers import Plan, PodPlan, WorkloadPlan
from kubedevice.cli.render.plan import report
from kubedevice.cli.render.why import report_reasons
from kubedevice.scheduling.outcome import Verdict
from kubedevice.simulation.reason import Reason

FULL = Reason("resources", "no GPU is free", ("n1",), ("add a node",))


def placed(name, node="n1", **more):
    return PodPlan("a", name, Verdict.FITS, node=node, reasons=(), **more)


def stuck(name, message="no room"):
    return PodPlan("a", name, Verdict.DOES_NOT_FIT, message, reasons=(FULL,))


def job(name, pods, **more):
    fitting = sum(pod.fits for pod in pods)
    verdict = Verdict.FITS if fitting == len(pods) else Verdict.DOES_NOT_FIT
    message = next((pod.message for pod in pods if pod.message), "")
    fields = {"verdict": verdict, "wanted": len(pods), "placed": fitting, "message": message} | more
    return WorkloadPlan("Job", "a", name, pods=tuple(pod.name for pod in pods), **fields)


TRAIN = [placed("train-0"), placed("train-1"), placed("train-2", "n2"), *(stuck(f"train-{i}") for i in range(3, 8))]
OLD = [placed("old-0"), stuck("old-1")]
BUSY = Plan(
    (*OLD, *TRAIN),
    workloads=(job("old", OLD), job("train", TRAIN)),
    not_asked_about=frozenset({("a", "old-0"), ("a", "old-1"), ("Job", "a", "old")}),
)
DEADLOCK = Reason("rollout", "the old pod holds the GPU", fixes=("use Recreate",))
ROLLOUT = Plan(
    (), workloads=(job("web", [], verdict=Verdict.DOES_NOT_FIT, wanted=1, message="it waits", reasons=(DEADLOCK,)),)
)
SWEEP = [stuck(f"sweep{i}-0") for i in range(12)]

PLANS = {
    "a workload is a line, and its trouble is said once": (
        BUSY,
        """\
Job a/train: does not fit, 3 of 8 pods on n1 (2), n2
  train-3 and 4 more: no room

not shown: 2 other pods (1 stuck) and 1 workload (1 stuck); use --all
3 of 8 pods fit
""",
    ),
    "a small workload has its pods": (
        Plan(tuple(OLD), workloads=(job("old", OLD),)),
        """\
Job a/old: does not fit, 1 of 2 pods on n1
  a/old-0: fits on n1
  old-1: no room

1 of 2 pods fit
""",
    ),
    "many single pods are counted, and those that do not fit come last": (
        Plan((stuck("x"), stuck("y"), *(placed(f"p{i}", f"n{i % 2}") for i in range(30)))),
        """\
a/p0, a/p1, a/p2 and 27 more: fits on n0 (15), n1 (15)
a/x, a/y: does not fit
  no room

30 of 32 pods fit
""",
    ),
    "a victim is shown though it is not asked about": (
        Plan(
            (placed("low", "n2", preempted_by="a/high"), placed("high", preempts=("a/low",))),
            not_asked_about=frozenset({("a", "low")}),
        ),
        """\
a/low (preempted): fits on n2

a/high: fits on n1
  preempts a/low, whose replacement fits on n2

2 of 2 pods fit, 1 preempted
""",
    ),
    "a workload without pods": (ROLLOUT, "Job a/web: does not fit, 0 of 1 pod\n  it waits\n\n0 of 1 pod fits\n"),
    "a workload that we cannot expand": (
        Plan((), workloads=(WorkloadPlan("Ray", "a", "r", Verdict.UNDECIDED, message="give its pods"),)),
        "Ray a/r: undecided\n  give its pods\n\n1 workload undecided\n",
    ),
}
WHYS = {
    "a workload's pods share their reasons": (
        BUSY,
        """\
Job a/train: does not fit, 3 of 8 pods on n1 (2), n2
  a/train-3, a/train-4, a/train-5 and 2 more: does not fit
    n1: no GPU is free
      fix: add a node
    a fix was tried for one of these pods, unless it says how many it serves

not shown: 2 other pods (1 stuck) and 1 workload (1 stuck); use --all
3 of 8 pods fit
""",
    ),
    "a workload's own reasons": (
        ROLLOUT,
        "Job a/web: does not fit, 0 of 1 pod\n  the old pod holds the GPU\n    fix: use Recreate\n\n0 of 1 pod fits\n",
    ),
    "nothing": (Plan(()), "no pod is pending\n"),
}


def with_release(text):
    *body, last = text.splitlines(keepends=True)
    return "".join([*body, "for Kubernetes 1.38 with every feature on, since nothing names a release\n", last])


@pytest.mark.parametrize("name", PLANS)
def test_plan(capsys, name):
    report(PLANS[name][0], "text")
    assert capsys.readouterr().out == with_release(PLANS[name][1])


@pytest.mark.parametrize("name", WHYS)
def test_why(capsys, name):
    report_reasons(WHYS[name][0], "text")
    assert capsys.readouterr().out == with_release(WHYS[name][1])


def test_all_shows_every_pod(capsys):
    assert report(BUSY, "text", everything=True) == 1
    text = capsys.readouterr().out
    assert all(f"a/{pod.name}: " in text for pod in BUSY.pods)
    assert "not shown" not in text


def test_workloads_with_the_same_trouble_share_one_explanation(capsys):
    report_reasons(Plan(tuple(SWEEP), workloads=tuple(job(pod.name[:-2], [pod]) for pod in SWEEP)), "text")
    text = capsys.readouterr().out
    assert text.count("no GPU is free") == 1
    assert "and likewise Job a/sweep10, Job a/sweep11\n" in text
