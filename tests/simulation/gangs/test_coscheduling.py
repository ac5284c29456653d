import pytest

from tests.support.gangs import fleet, planned
from tests.support.manifests import pod, pod_spec

SECOND = "scheduler-plugins-scheduler"


def group(name="g", **spec):
    return {"apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "PodGroup", "metadata": {"name": name}, "spec": spec}


@pytest.mark.parametrize(
    ("given", "scheduler", "verdicts"),
    [
        (group(minMember=3), SECOND, ["does-not-fit"] * 3),
        (group(minMember=2), SECOND, ["fits", "fits", "does-not-fit"]),
        (group(minMember=2), "", ["fits", "fits", "does-not-fit"]),
        (group(minMember=2), "another", ["undecided"] * 3),
        (group(minMember=2, minResources={"cpu": "9"}), SECOND, ["does-not-fit"] * 3),
        (group(minMember=2, minResources={"example.com/gpu": "1"}), SECOND, ["does-not-fit"] * 3),
        (group("other"), SECOND, ["does-not-fit"] * 3),
    ],
)
def test_three_pods_on_two_gpus(given, scheduler, verdicts):
    meta = {"labels": {"scheduling.x-k8s.io/pod-group": "g"}}
    pods = [pod(f"p{i}", templates=["g1"], meta=meta, schedulerName=scheduler) for i in range(3)]
    assert [each.verdict for each in planned(*fleet(a=[2]), given, *pods).pods] == verdicts


@pytest.mark.parametrize(("scheduler", "least", "placed"), [("", 3, 2), (SECOND, None, 0), (SECOND, 2, 2)])
def test_the_group_that_kubeflow_makes(scheduler, least, placed):
    spec = pod_spec(templates=["g1"], schedulerName=scheduler)
    spec["containers"][0]["name"] = "jax"
    own = {"jaxReplicaSpecs": {"Worker": {"replicas": 3, "template": {"spec": spec}}}}
    own["runPolicy"] = {"schedulingPolicy": {"minAvailable": least}}
    job = {"apiVersion": "kubeflow.org/v1", "kind": "JAXJob", "metadata": {"name": "j"}, "spec": own}
    [found] = planned(*fleet(a=[2]), job).workloads
    assert (found.placed, found.fits) == (placed, least == 2)


@pytest.mark.parametrize(("policy", "placed"), [({}, 2), ({"podGroupPolicy": {"coscheduling": {}}}, 0)])
def test_the_group_that_a_runtime_asks_for(policy, placed):
    spec = pod_spec(templates=["g1"])
    spec["containers"][0]["name"] = "node"
    meta = {"labels": {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}}
    jobs = [{"name": "node", "template": {"metadata": meta, "spec": {"template": {"spec": spec}}}}]
    header = {"apiVersion": "trainer.kubeflow.org/v1alpha1", "metadata": {"name": "r"}}
    own = {"mlPolicy": {"numNodes": 3}, "template": {"spec": {"replicatedJobs": jobs}}} | policy
    runtime = header | {"kind": "ClusterTrainingRuntime", "spec": own}
    job = header | {"kind": "TrainJob", "spec": {"runtimeRef": {"name": "r"}}}
    assert planned(*fleet(a=[2]), runtime, job).workloads[0].placed == placed
