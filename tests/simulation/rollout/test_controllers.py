"""What each controller does with an edit, as `plan` tells it."""

from typing import NamedTuple

import pytest

import kubedevice
from kubedevice.simulation.planner import Planner
from tests.support.dumps import dump
from tests.support.manifests import device_class, gpus, holding, node, pod, resource_slice, template, wish
from tests.support.policies import GPU, priority_class, quota
from tests.support.rollouts import (
    APART,
    DAEMONS,
    ON_DELETE,
    PARALLEL,
    RECREATE,
    STATEFUL,
    app,
    edit,
    gpu_nodes,
    pods_of,
    replica_set_of,
    rolling,
    stored,
    updating,
)

FITS, NO, UNDECIDED = "fits", "does-not-fit", "undecided"
UNREADY = {"conditions": [{"type": "Ready", "status": "False"}]}
CRASHING = UNREADY | {
    "containerStatuses": [{"name": "main", "restartCount": 9, "state": {"waiting": {"reason": "CrashLoopBackOff"}}}]
}
OVERDUE = {"status": {"conditions": [{"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded"}]}}
TERMINATING = {"deletionTimestamp": "2026-01-01T00:00:00Z"}
SURGE = updating(maxSurge=1, maxUnavailable=0)
ON_N1 = {"nodeSelector": {"kubernetes.io/hostname": "n1"}}
TWO, FOUR = stored(app(2), "n0", "n1"), stored(app(4), "n0", "n0", "n1", "n1")
CAUTIOUS = stored(app(4, fields=rolling(maxUnavailable=0)), "n0", "n0", "n1", "n1")
SET, DAEMON_SET = stored(app(2, STATEFUL), "n0", "n0"), stored(app(0, DAEMONS), "n0", "n1")


class Case(NamedTuple):
    gpus: tuple[int, ...]
    cluster: list[dict]
    applied: dict | None
    verdict: str
    placed: str
    deletes: int
    says: str = ""


CASES = {
    "a spare GPU": Case((2, 1), TWO, edit(2), FITS, "2/2", 2),
    "no spare GPU": Case((1, 1), TWO, edit(2), NO, "0/2", 0, "maxUnavailable to 1, or set strategy.type to Recreate"),
    "25% of four is one": Case((2, 2), FOUR, edit(4), FITS, "4/4", 4),
    "unavailability rounds down": Case((2, 2), FOUR, edit(4, fields=rolling(maxUnavailable="24%")), NO, "0/4", 0),
    "surge rounds up": Case((3, 2), FOUR, edit(4, fields=rolling(maxSurge="1%", maxUnavailable=0)), FITS, "4/4", 4),
    "no surge makes one unavailable": Case((1, 1), TWO, edit(2, fields=rolling(maxSurge=0)), FITS, "2/2", 2),
    "Recreate": Case((1, 1), TWO, edit(2, fields=RECREATE), FITS, "2/2", 2),
    "Recreate leaves nothing running": Case((1, 1), TWO, edit(2, fields=RECREATE, gpus=2), NO, "0/2", 2, "stops"),
    "it stops half way": Case((3, 1), TWO, edit(2, gpus=2), NO, "1/2", 1, "stops with 1 of 2"),
    "the old revision is scaled up first": Case((2,), stored(app(1), "n0"), edit(2), NO, "0/2", 0, "Recreate"),
    "the old revision is scaled down first": Case((1, 1), TWO, edit(1), FITS, "1/1", 2),
    "scaled to nothing": Case((1, 1), TWO, app(0), FITS, "0/0", 2),
    "scaled up": Case((2, 1), TWO, app(4), NO, "3/4", 0),
    "no replicas keeps the count": Case((2, 1), TWO, edit(None), FITS, "2/2", 2),
    "no replicas keeps the pods": Case((1, 1), pods_of(app(2), "n0", "n1"), app(None), FITS, "2/2", 0),
    "applied again": Case((1, 1), TWO, app(2), FITS, "2/2", 0),
    "a stored strategy may stay": Case((2, 2), CAUTIOUS, edit(4), UNDECIDED, "4/4", 4, "state all"),
    "a stored strategy that does no harm": Case((3, 2), CAUTIOUS, edit(4), FITS, "4/4", 4),
    "a stored strategy gives way": Case((2, 2), CAUTIOUS, edit(4, fields=rolling(maxUnavailable=1)), FITS, "4/4", 4),
    "a stored surge may stay": Case((1,), stored(app(0, DAEMONS, SURGE), "n0"), edit(0, DAEMONS), UNDECIDED, "1/1", 1),
    "a stored partition may stay": Case(
        (3,), stored(app(1, STATEFUL, updating(partition=5), gpus=2), "n0"), edit(2, STATEFUL), UNDECIDED, "2/2", 1
    ),
    "Recreate takes no amounts": Case((1, 1), TWO, edit(2, fields=rolling(maxSurge=1)), NO, "0/2", 0, "and remove"),
    "paused": Case((2, 1), TWO, edit(2, fields={"paused": True}), UNDECIDED, "2/2", 0, "would finish"),
    "paused in the cluster": Case((1,), stored(app(1, fields={"paused": True}), "n0"), edit(1), NO, "1/1", 0, "paused"),
    "an old pod that is pending": Case((1,), stored(app(1, gpus=8), None), edit(1), FITS, "1/1", 1),
    "an unready pod holds on too": Case((1,), stored(app(1), "n0", status=UNREADY), edit(1), NO, "0/1", 0, "Recreate"),
    "so does one that crashes": Case((1,), stored(app(1), "n0", status=CRASHING), edit(1), NO, "0/1", 0, "Recreate"),
    "an edit ends a crash": Case((2,), stored(app(1), "n0", status=CRASHING), edit(1), FITS, "1/1", 1),
    "the new revision crashes": Case(
        (2,),
        [edit(1), *pods_of(app(1), "n0"), *pods_of(edit(1), "n0", revision="new", status=CRASHING)],
        None,
        "error",
        "0/1",
        0,
    ),
    "the new revision is starting": Case(
        (2,),
        [edit(1), *pods_of(app(1), "n0"), *pods_of(edit(1), "n0", revision="new", status=UNREADY)],
        None,
        FITS,
        "1/1",
        1,
    ),
    "it has been starting for too long": Case(
        (2,),
        [edit(1) | OVERDUE, *pods_of(app(1), "n0"), *pods_of(edit(1), "n0", revision="new", status=UNREADY)],
        None,
        UNDECIDED,
        "1/1",
        0,
    ),
    "a queue": Case((2, 1), TWO, edit(2, meta={"labels": {"kueue.x-k8s.io/queue-name": "q"}}), UNDECIDED, "2/2", 2),
    "it depends on which pod goes": Case(
        (1, 2),
        [*pods_of(app(2), "n0"), *pods_of(app(2, gpus=2), "n1", first=1)],
        edit(2, fields=rolling(maxSurge=0), **ON_N1),
        UNDECIDED,
        "2/2",
        2,
        "deletes first",
    ),
    "anti-affinity": Case((2, 2), stored(app(2, affinity=APART), "n0", "n1"), edit(2, affinity=APART), NO, "0/2", 0),
    "quota": Case((2, 2), [*TWO, quota({f"requests.{GPU}": "2"})], edit(2), NO, "0/2", 0, "maxUnavailable"),
    "quota for one more": Case((2, 2), [*TWO, quota({f"requests.{GPU}": "3"})], edit(2), FITS, "2/2", 2),
    "it preempts its old pods": Case(
        (1, 1), [*TWO, priority_class("high", 9)], edit(2, priorityClassName="high"), FITS, "2/2", 2
    ),
    "another scheduler": Case((2, 1), TWO, edit(2, schedulerName="other"), UNDECIDED, "0/2", 0),
    "under way": Case(
        (2, 1), [edit(2), *pods_of(app(2), "n0", "n1"), *pods_of(edit(2), "n0", revision="new")], None, FITS, "2/2", 2
    ),
    "under way and stuck": Case(
        (1, 1), [edit(2), *pods_of(app(2), "n0", "n1"), *pods_of(edit(2), None, revision="new")], None, NO, "0/2", 0
    ),
    "under way with no new pod yet": Case(
        (1,), [edit(1), replica_set_of(app(1)), *pods_of(app(1), "n0")], None, NO, "0/1", 0
    ),
    "an old pod is terminating": Case(
        (1,), [edit(1, fields=RECREATE), *stored(app(1), "n0", meta=TERMINATING)[1:]], None, FITS, "1/1", 1
    ),
    "rolled back": Case(
        (1,),
        [edit(1), *stored(app(1), "n0")[1:], replica_set_of(edit(1), "new"), *pods_of(edit(1), None, revision="new")],
        app(1),
        FITS,
        "1/1",
        1,
    ),
    "a StatefulSet needs no spare": Case((2,), SET, edit(2, STATEFUL), FITS, "2/2", 2),
    "a StatefulSet stops": Case((3,), SET, edit(2, STATEFUL, gpus=2), NO, "1/2", 2, "w-0 does not fit"),
    "it stops at the last pod": Case((2,), SET, edit(2, STATEFUL, gpus=2), NO, "0/2", 1, "w-1 does not fit"),
    "a partition": Case((3,), SET, edit(2, STATEFUL, updating(partition=1), gpus=2), FITS, "2/2", 1),
    "below the partition a new pod is old": Case(
        (3,), SET, edit(3, STATEFUL, updating(partition=3), gpus=9), FITS, "3/3", 0
    ),
    "it scales down before it updates": Case((2,), SET, edit(1, STATEFUL, gpus=2), FITS, "1/1", 2),
    "OnDelete": Case((2,), SET, edit(2, STATEFUL, ON_DELETE), FITS, "2/2", 0, "until you delete them"),
    "OnDelete and too large": Case((2,), SET, edit(2, STATEFUL, ON_DELETE, gpus=2), NO, "2/2", 0, "not all fit"),
    "in order it waits for an old pod": Case(
        (1,), stored(app(1, STATEFUL, gpus=8), None), edit(1, STATEFUL), NO, "0/1", 0, "delete the pod w-0"
    ),
    "in parallel it does not": Case(
        (1,), stored(app(1, STATEFUL, PARALLEL, gpus=8), None), edit(1, STATEFUL, PARALLEL), FITS, "1/1", 1
    ),
    "in order it waits for a crash": Case(
        (1,), stored(app(1, STATEFUL), "n0", status=CRASHING), edit(1, STATEFUL), NO, "0/1", 0, "delete the pod"
    ),
    "a successor has a clean record": Case(
        (1,), stored(app(1, STATEFUL, PARALLEL), "n0", status=CRASHING), edit(1, STATEFUL, PARALLEL), FITS, "1/1", 1
    ),
    "it waits for readiness": Case(
        (1,), stored(app(1, STATEFUL), "n0", status=UNREADY), edit(1, STATEFUL), UNDECIDED, "0/1", 0, "not ready"
    ),
    "a DaemonSet needs no spare": Case((1, 1), DAEMON_SET, edit(0, DAEMONS), FITS, "2/2", 2),
    "it stops at the first node": Case((1, 2), DAEMON_SET, edit(0, DAEMONS, gpus=2), NO, "0/2", 1),
    "its unavailability rounds up": Case(
        (1, 2), DAEMON_SET, edit(0, DAEMONS, updating(maxUnavailable="51%"), gpus=2), NO, "1/2", 2
    ),
    "a surge with room": Case((2, 2), DAEMON_SET, edit(0, DAEMONS, SURGE), FITS, "2/2", 2),
    "a surge without": Case((2, 1), DAEMON_SET, edit(0, DAEMONS, SURGE), NO, "1/2", 1, "maxSurge to 0"),
    "an unready daemon goes at once": Case(
        (1,), stored(app(0, DAEMONS), "n0", status=UNREADY), edit(0, DAEMONS, SURGE), FITS, "1/1", 1
    ),
    "it leaves a node": Case((1, 1), DAEMON_SET, app(0, DAEMONS, **ON_N1), FITS, "1/1", 2),
    "it leaves a node with OnDelete": Case((1, 1), DAEMON_SET, app(0, DAEMONS, ON_DELETE, **ON_N1), FITS, "1/1", 1),
    "it gains a node": Case((1, 0), stored(app(0, DAEMONS), "n0"), edit(0, DAEMONS), NO, "0/2", 0),
    "a Job's parallelism is lowered": Case((2,), stored(app(2, "Job"), "n0", "n0"), app(1, "Job"), FITS, "1/1", 1),
}


def planned(gpus, cluster, *applied, **options):
    return kubedevice.plan(dump(*gpu_nodes(*gpus), *cluster), list(filter(None, applied)), **options)


@pytest.mark.parametrize("name", CASES)
def test_how_a_rollout_ends(name):
    case = CASES[name]
    plan = planned(case.gpus, case.cluster, case.applied)
    [found] = plan.workloads
    assert (found.verdict, f"{found.placed}/{found.wanted}", len(found.deletes)) == case[3:6], found
    assert case.says in found.message
    assert plan.fits == (case.verdict == FITS)


@pytest.mark.parametrize(
    ("cluster", "deleted"),
    [
        ([*pods_of(app(3), "n0", "n0"), *pods_of(app(3), None, first=2)], "w-old-2"),
        ([*pods_of(app(3), "n1", status=UNREADY), *pods_of(app(3), "n0", "n0", first=1)], "w-old-2"),
        (pods_of(app(3), "n0", "n0", "n1"), "w-old-1"),
        (
            [
                *pods_of(app(3), "n1", meta={"annotations": {"controller.kubernetes.io/pod-deletion-cost": "-1"}}),
                *pods_of(app(3), "n0", "n0", first=1),
            ],
            "w-old-0",
        ),
    ],
    ids=["pending", "not ready", "on the fullest node, and newest", "cheapest"],
)
def test_which_pod_goes_first(cluster, deleted):
    assert planned((2, 1), cluster, app(2)).workloads[0].deletes == (deleted,)


@pytest.mark.parametrize("smaller", [app(1), edit(2, gpus=0)], ids=["scaled down", "wants no GPU"])
@pytest.mark.parametrize("order", [1, -1])
def test_what_is_freed_goes_to_other_pods_whatever_the_order(smaller, order):
    assert planned((1, 1), TWO, *[pod("new", limits={GPU: 1}), smaller][::order]).fits


@pytest.mark.parametrize(
    ("release", "gates", "deletes"),
    [("1.34", "", 1), ("1.34", "MaxUnavailableStatefulSet=true", 2), ("1.36", "", 1), ("1.37", "", 2)],
)
def test_a_stateful_set_replaces_several_pods_at_once_only_with_its_gate(release, gates, deletes):
    larger = edit(2, STATEFUL, updating(maxUnavailable=2), gpus=2)
    [found] = planned((2,), SET, larger, release=release, feature_gates=gates).workloads
    assert (found.verdict, found.placed, len(found.deletes)) == (NO, deletes - 1, deletes)
    assert planned((2,), SET, edit(2, STATEFUL, updating(maxUnavailable=2)), release=release).fits


def test_a_pending_pod_takes_what_is_freed_before_the_new_revision_can():
    said = {"conditions": [{"type": "PodScheduled", "status": "False", "message": "no room"}]}
    waiting = pod("waiting", limits={GPU: 1}, status={"phase": "Pending"} | said)
    for explain in (False, True):
        plan = planned((1,), [*stored(app(1), "n0"), waiting], edit(1, fields=RECREATE), explain=explain)
        assert {each.name: each.verdict for each in plan.pods} == {"waiting": FITS, "w-0": NO}


@pytest.mark.parametrize(("users", "verdict"), [(["w-old-0"], FITS), (["w-old-0", "unseen"], NO)])
def test_a_shared_claim_is_freed_with_its_last_pod(users, verdict):
    cluster = [node("node-1"), device_class(), resource_slice(gpus(1)), template("one", wish())]
    cluster += [holding("own", "gpu-0", reserved_for=users), *stored(app(1, gpus=0, claims=["own"]), "node-1")]
    plan = kubedevice.plan(dump(*cluster), app(1, fields=RECREATE, gpus=0, templates=["one"]))
    assert plan.workloads[0].verdict == verdict


def test_a_large_rollout_decides_on_each_pod_only_a_few_times(monkeypatch):
    decisions, decide = [], Planner.decide
    monkeypatch.setattr(Planner, "decide", lambda self, pod: decisions.append(pod) or decide(self, pod))
    count, slowly = 100, rolling(maxSurge=1, maxUnavailable=1)
    waiting = [pod(f"p{each}", limits={GPU: 2 + each}) for each in range(count)]
    cluster = stored(app(count), *(f"n{each}" for each in range(count)))
    assert planned([1] * count, [*cluster, *waiting], edit(count, fields=slowly)).fits
    assert len(decisions) < 60 * count
