import pytest

import kubedevice
from tests.support.manifests import node, pod, running
from tests.support.policies import container, replicas

STORED, QUEUED = {"resourceVersion": "1"}, {"labels": {"kueue.x-k8s.io/queue-name": "q"}}
SMALL, LARGE = ({"containers": [container(limits={"cpu": each})]} for each in (1, 2))
TOLERANT = SMALL | {"tolerations": [{"key": "k", "operator": "Exists"}]}
INJECTED = TOLERANT | {
    "containers": [container(requests={"cpu": "1000m", "memory": "1Mi"}), container("proxy", {"cpu": 1})],
    "schedulerName": "default-scheduler",
    "nodeSelector": {"pool": "a"},
}


def replica(spec, of="w-abc"):
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": of, "uid": of, "controller": True}
    return running(f"{of}-1", meta=STORED | {"ownerReferences": [owner]}, **spec)


def apart(*expressions):
    selector = {"matchLabels": {"app": "w"}, "matchExpressions": list(expressions)}
    term = {"labelSelector": selector, "topologyKey": "zone", "matchLabelKeys": ["hash"]}
    return SMALL | {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}


CASES = {
    "larger pods": ([replica(SMALL), replicas(1, **LARGE)], "Deployment"),
    "a new selector": ([replica(SMALL), replicas(1, **SMALL, nodeSelector={"a": "b"})], "Deployment"),
    "a new anti-affinity": ([replica(SMALL), replicas(1, **apart())], "Deployment"),
    "a toleration that is taken away": (
        [replica(TOLERANT), replicas(1, meta=STORED, **TOLERANT), replicas(1, **SMALL)],
        "Deployment",
    ),
    "more replicas": ([replica(SMALL), replicas(2, **SMALL)], None),
    "a dump": ([replica(SMALL), replicas(1, meta=STORED, **LARGE)], None),
    "the stored template again": ([replica(SMALL), replicas(1, meta=STORED, **LARGE), replicas(1, **LARGE)], None),
    "a rollout that has begun": ([replica(SMALL), replica(LARGE, "w-def"), replicas(2, **LARGE)], None),
    "defaults and a sidecar": ([replica(INJECTED), replicas(1, **SMALL)], None),
    "merged label keys": (
        [replica(apart({"key": "hash", "operator": "In", "values": ["abc"]})), replicas(1, **apart())],
        None,
    ),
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
