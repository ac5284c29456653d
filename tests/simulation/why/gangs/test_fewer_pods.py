"""Each kind's fix of fewer pods names a field, and fits once that is typed in."""

import pytest

from tests.simulation.why.gangs.test_explainer import GANG, REQUIRED, kueue, pool, queued
from tests.simulation.why.gangs.typed_fixes import applied
from tests.support import operators
from tests.support.gangs import planned
from tests.support.jobs import (
    GPU,
    custom,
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
from tests.support.manifests import manifest, pod
from tests.support.operators import ray_cluster, ray_job, ray_service, task, volcano_job, workers

FIVE = gpu_nodes(*"aaaaa")
QUEUED = {"labels": {"kueue.x-k8s.io/queue-name": "q"}}
RACKS = [*kueue(), *pool(a1x=8, a1y=8, a2x=8, a2y=8)]
IN_A_RACK = pod_template() | {"metadata": REQUIRED}
PARALLELISM = "set parallelism and completions to {} in spec.replicatedJobs[0].template.spec"


def kubeflow(kind, field, container, version="v1", spec=None, **counts):
    template = {"Launcher": pod_template(0)}
    roles = {x: {"replicas": n, "template": template.get(x, pod_template(8, container))} for x, n in counts.items()}
    return custom(f"kubeflow.org/{version}", kind, "train", {field: roles} | (spec or {}))


def replicas_of(kind):
    labels = {"app": "a"}
    template = pod_template() | {"metadata": {"labels": labels}}
    spec = {"replicas": 7, "selector": {"matchLabels": labels}, "template": template}
    return manifest(kind, "a", spec=spec | ({"podManagementPolicy": "Parallel"} if kind == "StatefulSet" else {}))


def in_pod_group(count):
    labels = QUEUED["labels"] | {"kueue.x-k8s.io/pod-group-name": "g"}
    meta = {"labels": labels, "annotations": {"kueue.x-k8s.io/pod-group-total-count": str(count)}}
    return [pod(f"p-{index}", limits={GPU: "8"}, meta=meta) for index in range(count)]


ELASTIC = {"elasticPolicy": {"minReplicas": 7}, "runPolicy": {"schedulingPolicy": {"minAvailable": 8}}}
ON_FIVE_NODES = {
    "Deployment": (
        [replicas_of("Deployment")],
        "run 5 pods of the Deployment default/a, not 7: set replicas to 5 in spec",
    ),
    "StatefulSet": ([replicas_of("StatefulSet")], "set replicas to 5 in spec"),
    "JobSet": ([jobset(replicated(pods=7))], PARALLELISM.format(5)),
    "JobSet, by whole Jobs": (
        [jobset(replicated(replicas=3))],
        "run 4 pods of w, not 6: set replicas to 2 in spec.replicatedJobs[0]",
    ),
    "JobSet, whose every Job is too large": ([jobset(replicated(pods=6, replicas=2))], PARALLELISM.format(2)),
    "JobSet, whose coordinator is in the last Job": (
        [jobset(replicated(replicas=3), coordinator={"replicatedJob": "w", "jobIndex": 2})],
        PARALLELISM.format(1),
    ),
    "LeaderWorkerSet": ([lws(2, 4)], "run 4 pods of worker, not 8: set replicas to 1 in spec"),
    "LeaderWorkerSet with subgroups": (
        [lws(1, 6, group={"subGroupPolicy": {"subGroupSize": 3}})],
        "run 4 pods of worker, not 6: set size to 4 in spec.leaderWorkerTemplate",
    ),
    "LeaderWorkerSet with a leader of its own": (
        [lws(1, 7, group={"leaderTemplate": pod_template(4)})],
        "run 4 pods of worker, not 6: set size to 5 in spec.leaderWorkerTemplate",
    ),
    "PyTorchJob": ([pytorchjob(Master=1, Worker=7)], "set replicas to 4 in spec.pytorchReplicaSpecs.Worker"),
    "PyTorchJob with minimums": (
        [kubeflow("PyTorchJob", "pytorchReplicaSpecs", "pytorch", spec=ELASTIC, Master=1, Worker=7)],
        "set minReplicas to 4 in spec.elasticPolicy, and set minAvailable to 5 in spec.runPolicy.schedulingPolicy",
    ),
    "TFJob": ([kubeflow("TFJob", "tfReplicaSpecs", "tensorflow", Worker=7)], "to 5 in spec.tfReplicaSpecs.Worker"),
    "JAXJob": ([kubeflow("JAXJob", "jaxReplicaSpecs", "jax", Worker=7)], "to 5 in spec.jaxReplicaSpecs.Worker"),
    "MPIJob": (
        [kubeflow("MPIJob", "mpiReplicaSpecs", "main", "v2beta1", Launcher=1, Worker=7)],
        "to 5 in spec.mpiReplicaSpecs.Worker",
    ),
    "TrainJob": ([runtime(), trainjob(trainer={"numNodes": 9})], "not 9: set numNodes to 5 in spec.trainer"),
    "RayCluster with a minimum": (
        [ray_cluster(workers(replicas=7, minReplicas=6))],
        "set replicas and minReplicas to 5 in spec.workerGroupSpecs[0]",
    ),
    "RayCluster with hosts": (
        [ray_cluster(workers(numOfHosts=3))],
        "run 3 pods of gpu, not 6: set replicas to 1 in spec.workerGroupSpecs[0]",
    ),
    "RayJob": ([ray_job(workers(replicas=7))], "set replicas to 5 in spec.rayClusterSpec.workerGroupSpecs[0]"),
    "RayService": (
        [ray_service(workers(replicas=7))],
        "set replicas to 5 in spec.rayClusterConfig.workerGroupSpecs[0]",
    ),
    "Volcano's Job": (
        [volcano_job(task(replicas=7, minAvailable=7))],
        "set replicas and minAvailable to 5 in spec.tasks[0]",
    ),
    "Volcano's Job with partitions": (
        [volcano_job(task(replicas=6, partitionPolicy={"totalPartitions": 3, "partitionSize": 2}))],
        "set replicas to 4 in spec.tasks[0], and set totalPartitions to 2 in spec.tasks[0].partitionPolicy",
    ),
    "InferenceService": (
        [operators.serving_runtime(), operators.inference_service(minReplicas=7)],
        "set minReplicas to 5 in spec.predictor",
    ),
}
CASES = {name: ([*FIVE, *objects], GANG, says) for name, (objects, says) in ON_FIVE_NODES.items()} | {
    "Kueue has admitted the first groups": (
        [*RACKS, lws(3, 2, IN_A_RACK, QUEUED)],
        {},
        "run 4 pods of worker, not 6: set replicas to 2 in spec",
    ),
    "no group fits in Kueue's rack": (
        [*RACKS, lws(2, 3, IN_A_RACK, QUEUED)],
        {},
        "run 4 pods of worker, not 6: set size to 2 in spec.leaderWorkerTemplate",
    ),
    "an earlier job keeps its quota": (
        [*kueue(24), *RACKS[4:], lws(1, 2, IN_A_RACK, QUEUED), queued(("w", 2, 8))],
        {},
        PARALLELISM.format(1),
    ),
    "Kueue's pod group": ([*RACKS, *in_pod_group(5)], {}, "pod-group-total-count to 4 in each pod"),
}


def fewer(objects, options):
    plan = planned(*objects, explain=True, **options)
    reasons = (reason for each in (*plan.workloads, *plan.pods) for reason in each.reasons)
    return list(dict.fromkeys(fix for each in reasons for fix in each.fixes if fix.startswith("run ")))


@pytest.mark.parametrize(("objects", "options", "says"), CASES.values(), ids=CASES)
def test_the_fix_fits_once_it_is_typed_in(objects, options, says):
    [fix] = fewer(objects, options)
    assert fix.partition(" (fits ")[0].endswith(says)
    edited, _ = applied(fix, objects, options)
    assert planned(*edited, **options).fits


@pytest.mark.parametrize(
    "job",
    [ray_cluster(workers(replicas=1, numOfHosts=6)), lws(1, 6, group={"subGroupPolicy": {"subGroupSize": 6}})],
    ids=["one replica of many hosts", "one subgroup"],
)
def test_no_fix_if_no_valid_count_fits(job):
    assert fewer([*FIVE, job], GANG) == []


def test_a_stored_job_that_has_not_started_is_to_be_created_again():
    [fix] = fewer([*FIVE, stored(jobset(replicated(pods=7))), jobset(replicated(pods=7))], GANG)
    assert fix.endswith("; the JobSet exists, so delete it and create it again")


def test_no_fix_edits_the_counts_of_a_jobset_that_runs():
    *_, first = running_jobset(indexes=(0,))
    seven = jobset(replicated(pods=7, template=pod_template(restartPolicy="OnFailure")))
    objects = [*FIVE, stored(seven), first, seven]
    assert [each.verdict for each in planned(*objects, **GANG).workloads] == ["does-not-fit"]
    assert fewer(objects, GANG) == []
