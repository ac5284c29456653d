"""What is common to the custom kinds of job: those that exist already, edits, runtimes, order and quota."""

import json
import subprocess
import sys

import pytest

import kubedevice
from kubedevice.model.problems import InputError
from tests.support.command import call
from tests.support.dumps import dump
from tests.support.jobs import (
    gpu_nodes,
    jobset,
    lws,
    pod_template,
    pytorchjob,
    replicated,
    running_jobset,
    runtime,
    stored,
    trainjob,
)
from tests.support.manifests import as_json, manifest, pod

TWO, THREE = gpu_nodes("a", "a"), gpu_nodes("a", "a", "b")
RUNNING = running_jobset()
TRAINING = [runtime(), stored(trainjob()), *running_jobset("node", "node", trainjob())]
ENDED = {"conditions": [{"type": "Completed", "status": "True"}]}


def brief(*objects, **options):
    plan = kubedevice.plan(list(objects), **options)
    return [(each.kind, each.verdict, each.wanted, each.placed) for each in plan.workloads], len(plan.pods)


@pytest.mark.parametrize(
    ("objects", "workload", "pods"),
    [
        pytest.param(RUNNING, ("JobSet", "fits", 2, 2), 2, id="with its Job and pods"),
        pytest.param([RUNNING[0], *RUNNING[2:]], ("JobSet", "fits", 2, 2), 2, id="without its Job"),
        pytest.param(RUNNING[:2], ("JobSet", "fits", 2, 2), 2, id="without its pods"),
        pytest.param(running_jobset(indexes=[1]), ("JobSet", "fits", 2, 2), 2, id="short of a pod"),
        pytest.param([*RUNNING, jobset()], ("JobSet", "fits", 2, 2), 2, id="applied again"),
        pytest.param([*RUNNING[1:], jobset()], ("JobSet", "fits", 2, 2), 2, id="applied to its pods"),
        pytest.param(TRAINING, ("TrainJob", "fits", 2, 2), 2, id="through a JobSet"),
        pytest.param(TRAINING[1:], ("TrainJob", "fits", 2, 2), 2, id="through a JobSet, without the runtime"),
        pytest.param([*TRAINING, trainjob()], ("TrainJob", "fits", 2, 2), 2, id="a TrainJob applied again"),
        pytest.param([jobset(suspend=True)], ("JobSet", "fits", 2, 2), 2, id="new and suspended"),
        pytest.param([stored(jobset(suspend=True))], ("JobSet", "fits", 0, 0), 0, id="stored and suspended"),
        pytest.param([stored(jobset(status=ENDED))], ("JobSet", "fits", 0, 0), 0, id="ended"),
    ],
)
def test_a_job_is_counted_once(objects, workload, pods):
    assert brief(*TWO, *objects) == ([workload], pods)


@pytest.mark.parametrize(
    "objects",
    [
        pytest.param([*RUNNING, jobset(replicated(template=pod_template(4)))], id="resources"),
        pytest.param([*RUNNING, jobset(replicated(template=pod_template(hostname="x")))], id="an unread field"),
        pytest.param([*RUNNING, jobset(replicated(pods=3))], id="a count that may not change"),
        pytest.param([*RUNNING, jobset(replicated("other"))], id="another replicated job"),
        pytest.param([*RUNNING[1:], jobset(replicated(template=pod_template(4)))], id="shown by the pods alone"),
        pytest.param([*RUNNING[1:], jobset(replicated("other", 1))], id="pods that it no longer has"),
        pytest.param([*TRAINING, trainjob(trainer={"image": "other"})], id="a TrainJob's image"),
        pytest.param([*TRAINING, trainjob(trainer={"command": ["other"]})], id="a TrainJob's command"),
        pytest.param([stored(lws()), lws(size=3)], id="a group's size"),
        pytest.param([dump(*THREE, *RUNNING[1:]), jobset()], id="an old dump hides the stored one"),
    ],
)
def test_an_edit_is_undecided(objects):
    plan = kubedevice.plan([*THREE, *objects] if objects[0]["kind"] != "List" else objects)
    assert [each.verdict for each in plan.workloads] == ["undecided"]
    assert not plan.fits


@pytest.mark.parametrize(("nodes", "verdict", "placed"), [(4, "fits", 4), (3, "does-not-fit", 3)])
def test_more_groups_are_no_edit(nodes, verdict, placed):
    workloads, _ = brief(*gpu_nodes(*"a" * nodes), stored(lws()), lws(replicas=2))
    assert workloads == [("LeaderWorkerSet", verdict, 4, placed)]


@pytest.mark.parametrize(
    ("objects", "verdict", "says"),
    [
        ([*TWO, runtime("other")], "does-not-fit", 'there is no ClusterTrainingRuntime "torch"'),
        (TWO, "undecided", 'the input lacks the ClusterTrainingRuntime "torch"'),
        ([dump(*TWO)], "undecided", "the dump lacks clustertrainingruntimes.trainer.kubeflow.org"),
    ],
)
def test_a_runtime_that_the_input_lacks(objects, verdict, says):
    [answer] = kubedevice.plan([*objects, trainjob()]).workloads
    assert answer.verdict == verdict
    assert says in answer.message


def test_without_nodes_the_runtime_is_assumed():
    plan = kubedevice.plan([trainjob(trainer={"resourcesPerNode": {"limits": {"cpu": "1"}}})])
    assert plan.fits
    assert [each.name for each in plan.pods] == ["train-node-0-0", "train-node-0-1"]
    assert any("ClusterTrainingRuntime torch" in each for each in plan.warnings)


def test_a_job_that_cannot_create_pods_is_reported_as_its_jobset():
    about = {"kind": "Job", "name": "train-w-0", "namespace": "default", "uid": "uid-Job"}
    event = manifest("Event", "e", involvedObject=about, reason="FailedCreate", type="Warning", message="denied")
    [answer] = kubedevice.plan([dump(*TWO, *RUNNING[:2], event)]).workloads
    assert (answer.kind, answer.verdict, answer.wanted, answer.placed) == ("JobSet", "does-not-fit", 2, 0)


def quota(**hard):
    return manifest("ResourceQuota", "q", spec={"hard": hard})


@pytest.mark.parametrize(
    ("hard", "job", "verdict"),
    [
        ({"count/jobs.batch": "2"}, jobset(replicated(pods=1, replicas=2)), "fits"),
        ({"count/jobs.batch": "1"}, jobset(replicated(pods=1, replicas=2)), "does-not-fit"),
        ({"count/statefulsets.apps": "1"}, lws(), "does-not-fit"),
        ({"count/jobsets.jobset.x-k8s.io": "0"}, jobset(), "does-not-fit"),
        ({"services": "2"}, pytorchjob(Worker=2), "fits"),
        ({"services": "1"}, pytorchjob(Worker=2), "undecided"),
    ],
)
def test_quota_counts_what_a_job_creates(hard, job, verdict):
    assert brief(*TWO, quota(**hard), job)[0][0][1] == verdict


CLAIM = {"metadata": {"name": "data"}, "spec": {"accessModes": ["ReadWriteOnce"], "storageClassName": "local"}}
CLAIM["spec"]["resources"] = {"requests": {"storage": "1Gi"}}
MOUNTING = pod_template()
MOUNTING["spec"]["containers"][0]["volumeMounts"] = [{"name": "data", "mountPath": "/data"}]


@pytest.mark.parametrize(
    ("job", "verdict"),
    [
        (lws(group={"volumeClaimTemplates": [CLAIM]}), "does-not-fit"),
        (jobset(replicated(template=MOUNTING), volumeClaimPolicies=[{"templates": [CLAIM]}]), "does-not-fit"),
        (jobset(volumeClaimPolicies=[{"templates": [CLAIM]}]), "fits"),
    ],
)
def test_its_volume_claims_need_volumes(job, verdict):
    storage = manifest("StorageClass", "local", provisioner="kubernetes.io/no-provisioner")
    assert brief(*TWO, storage | {"volumeBindingMode": "WaitForFirstConsumer"}, job)[0][0][1] == verdict


@pytest.mark.parametrize("job", [jobset(replicated(replicas=10**9)), lws(10**6, 1000), pytorchjob(Worker=10**9)])
def test_too_many_pods_are_refused(job):
    with pytest.raises(InputError, match="limit of 150000 pods"):
        kubedevice.plan([job])


@pytest.mark.parametrize("name", ["lws/serve", "leaderworkerset.leaderworkerset.x-k8s.io/serve"])
def test_why_takes_its_name(name, tmp_path, capsys):
    (path := tmp_path / "input.json").write_text(as_json([*TWO, lws(size=3), pod("other")]))
    done = call(capsys, "why", name, "-f", path, "-o", "json")
    assert done.returncode == 1
    assert [each["name"] for each in json.loads(done.stdout)["pods"]] == ["serve-0", "serve-0-1", "serve-0-2"]


def test_other_input_loads_none_of_this():
    program = f"import kubedevice, sys; kubedevice.plan([{pod('p')!r}]); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert "kubedevice.simulation.planner" in loaded
    assert not [each for each in loaded if each.startswith(("kubedevice.model.custom.", "kubedevice.simulation.job"))]


FAILED = {"status": {"conditions": [{"type": "Failed", "status": "True"}]}}
PLAIN_JOB = manifest("Job", "train", spec={"template": pod_template(restartPolicy="Never")})


@pytest.mark.parametrize("job", [jobset(), pytorchjob(Worker=2), PLAIN_JOB], ids=lambda each: each["kind"])
def test_applying_a_job_that_has_failed_starts_nothing(job):
    plan = kubedevice.plan([*TWO, stored(job) | FAILED], [job])
    [found] = plan.workloads
    assert (plan.fits, found.verdict, found.placed) == (False, "error", 0)
    assert found.message.endswith("creates no more pods; delete it and create it again")


def test_another_job_s_failure_has_no_say():
    assert kubedevice.plan([*TWO, stored(jobset(name="old")) | FAILED], [jobset()]).fits
