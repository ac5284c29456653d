"""Pods that a job's controller creates only after others."""

import pytest

import kubedevice
from tests.support.jobs import GPU, gpu_nodes, jobset, lws, pod_template, replicated
from tests.support.manifests import pod

TOO_BIG = pod_template(16)


def after(status, name="first"):
    return [{"name": name, "status": status}]


def verdicts(*objects, **options):
    plan = kubedevice.plan([*gpu_nodes("a"), *objects], **options)
    return plan.workloads[0].verdict, {each.name: each.verdict for each in plan.pods}


@pytest.mark.parametrize(
    "job",
    [
        jobset(replicated("first", 1, TOO_BIG), replicated("second", 1, dependsOn=after("Ready"))),
        jobset(replicated("first", 1, TOO_BIG), replicated("second", 1, dependsOn=after("Complete"))),
        jobset(
            replicated("first", 1, TOO_BIG), replicated("second", 1), startupPolicy={"startupPolicyOrder": "InOrder"}
        ),
        lws(group={"leaderTemplate": TOO_BIG}, startupPolicy="LeaderReady"),
    ],
)
def test_a_pod_that_is_never_created_holds_nothing(job):
    plan = kubedevice.plan([*gpu_nodes("a"), job, pod("other", limits={GPU: "8"})], explain=True)
    assert [each.verdict for each in plan.pods] == ["does-not-fit", "does-not-fit", "fits"]
    assert [each.code for each in plan.pods[1].reasons] == ["depends-on"]


def test_it_follows_a_pod_that_is_placed_late():
    term = {"labelSelector": {"matchLabels": {"app": "cache"}}, "topologyKey": "rack"}
    near = pod_template(1, affinity={"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}})
    job = jobset(replicated("first", 1, near), replicated("second", 1, pod_template(1), dependsOn=after("Ready")))
    assert verdicts(job, pod("cache", meta={"labels": {"app": "cache"}}))[0] == "fits"


@pytest.mark.parametrize(
    ("status", "gpus", "verdict"),
    [
        ("Complete", 4, "fits"),
        ("Complete", 8, "undecided"),
        ("Complete", 16, "does-not-fit"),
        ("Ready", 8, "does-not-fit"),
    ],
)
def test_a_stage_that_needs_the_room_of_an_earlier_one(status, gpus, verdict):
    second = replicated("second", 1, pod_template(gpus), dependsOn=after(status))
    assert verdicts(jobset(replicated("first", 1, pod_template(4)), second))[0] == verdict


def test_no_pod_of_an_undecided_job_fits():
    job = jobset(replicated(pods=1), managedBy="kueue.x-k8s.io/multikueue")
    assert verdicts(job) == ("undecided", {"train-w-0-0": "undecided"})
