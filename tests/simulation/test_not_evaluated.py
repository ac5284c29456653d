import pytest

import kubedevice
from tests.support.manifests import node, pod
from tests.support.policies import replicas

STORED, QUEUED = {"resourceVersion": "1"}, {"labels": {"kueue.x-k8s.io/queue-name": "q"}}

CASES = {
    "a queued job": ([replicas(1, "Job", meta=QUEUED)], "Job"),
    "a queued pod": ([pod("p", meta=QUEUED)], "Pod"),
    "a pod that its queue has admitted": ([pod("p", meta=QUEUED | STORED)], None),
}


@pytest.mark.parametrize("name", CASES)
def test_what_is_not_evaluated(name):
    objects, kind = CASES[name]
    plan = kubedevice.plan(node(), *([each] for each in objects))
    assert [(each.kind, each.verdict) for each in plan.workloads] == ([(kind, "undecided")] if kind else [])
    assert plan.fits == (kind is None)


def test_the_pods_of_a_queued_job_are_undecided():
    [answer] = kubedevice.plan(node(), replicas(1, "Job", meta=QUEUED), explain=True).pods
    assert (answer.verdict, [each.code for each in answer.reasons]) == ("undecided", ["not-evaluated"])


def test_without_nodes_a_queue_is_assumed():
    plan = kubedevice.plan(replicas(1, "Job", meta=QUEUED))
    assert plan.fits
    assert any("LocalQueue q" in each for each in plan.warnings)
