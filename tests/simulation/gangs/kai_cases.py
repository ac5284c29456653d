"""What was given to KAI's real scheduler. Each row has how many of the waiting pods it bound, and in how many racks."""

from tests.support.batch_schedulers import (
    bound,
    kai_group,
    kai_levels,
    kai_pods,
    kai_queue,
    kai_topology,
    ray,
    template_for,
    workload,
)
from tests.support.gangs import fleet
from tests.support.jobs import custom, jobset, lws, pytorchjob, replicated
from tests.support.manifests import claim, wish

# Each node has 8 CPUs. The racks a and b are in one block, and c is in another.
FLEET = fleet(a=[2, 1], b=[2, 2], c=[1, 1])
for each in (x for x in FLEET if x["kind"] == "Node"):
    each["metadata"]["labels"]["block"] = "y" if each["metadata"]["labels"]["rack"] == "c" else "x"
TREE = [*FLEET, kai_queue(), kai_topology("block", "rack")]
ANY = None
WHOLE = {"gpus": 0, "cpu": 8}
HALF = {"gpus": 0, "cpu": 4}
FIXED = {"preemptibility": "non-preemptible"}


def parts(*sizes, **more):
    return {"subGroups": [{"name": f"p{index}", "minMember": size} | more for index, size in enumerate(sizes)]}


def part_pods(*sizes, **more):
    return [pod for index, size in enumerate(sizes) for pod in kai_pods(size, part=f"p{index}", **more)]


QUEUED = {"labels": {"kai.scheduler/queue": "q"}}
IN_A_RACK = QUEUED | {
    "annotations": {"kai.scheduler/topology": "t", "kai.scheduler/topology-required-placement": "rack"}
}
POD = template_for("kai-scheduler")
SEGMENTS = {
    "kai.scheduler/topology": "t",
    "kai.scheduler/segment-topology-required-placement": "rack",
    "kai.scheduler/segment-size": "3",
}


def kubeflow(container="pytorch", annotations=None):
    template = template_for("kai-scheduler", meta=QUEUED | {"annotations": annotations or {}})
    template["spec"]["containers"][0]["name"] = container
    return template


def pytorch(count, annotations=None, **spec):
    job = pytorchjob(kubeflow(annotations=annotations), Worker=count)
    return job | {"spec": job["spec"] | spec}


def tensorflow(count):
    roles = {"Worker": {"replicas": count, "template": kubeflow("tensorflow")}}
    return custom("kubeflow.org/v1", "TFJob", "train", {"tfReplicaSpecs": roles})


def two_jobs(first, second, meta=QUEUED, **spec):
    return jobset(replicated("a", first, POD), replicated("b", second, POD), meta=meta, **spec)


CASES = {
    "all fit": ([*TREE, kai_group(9), *kai_pods(9)], 9, 3),
    "one too many": ([*TREE, kai_group(10), *kai_pods(10)], 0, 0),
    "spare pods": ([*TREE, kai_group(4), *kai_pods(11)], 9, 3),
    "too few pods": ([*TREE, kai_group(4), *kai_pods(3)], 0, 0),
    "claims alone make a gang": ([*TREE, kai_group(10), *kai_pods(10, cpu=0)], 0, 0),
    "one rack": ([*TREE, kai_group(4, **kai_levels("rack")), *kai_pods(4)], 4, 1),
    "no rack": ([*TREE, kai_group(5, **kai_levels("rack")), *kai_pods(5)], 0, 0),
    "one rack by CPUs": ([*TREE, kai_group(2, **kai_levels("rack")), *kai_pods(2, **WHOLE)], 2, 1),
    "no rack by CPUs": ([*TREE, kai_group(3, **kai_levels("rack")), *kai_pods(3, **WHOLE)], 0, 0),
    "one block": ([*TREE, kai_group(7, **kai_levels("block")), *kai_pods(7)], 7, 2),
    "no block": ([*TREE, kai_group(8, **kai_levels("block")), *kai_pods(8)], 0, 0),
    "the preferred level first": ([*TREE, kai_group(4, **kai_levels("block", "rack")), *kai_pods(4)], 4, 1),
    "preferred spreads": ([*TREE, kai_group(9, **kai_levels(preferred="rack")), *kai_pods(9)], 9, 3),
    "preferred above required": ([*TREE, kai_group(1, **kai_levels("rack", "block")), *kai_pods(1)], 0, 0),
    "an unknown level": ([*TREE, kai_group(1, **kai_levels("row")), *kai_pods(1)], 0, 0),
    "an unknown topology": ([*TREE, kai_group(1, **kai_levels("rack", topology="u")), *kai_pods(1)], 0, 0),
    "a topology without a level": ([*TREE, kai_group(1, **kai_levels()), *kai_pods(1)], 0, 0),
    "a level without a topology": ([*TREE, kai_group(9, **kai_levels("rack", topology="")), *kai_pods(9)], 9, 3),
    "spare pods stay in the rack": ([*TREE, kai_group(4, **kai_levels("rack")), *kai_pods(6)], 4, 1),
    "running pods fix the rack": (
        [*TREE, kai_group(3, **kai_levels("rack")), *bound(kai_pods(3, **HALF)[2:], "c0"), *kai_pods(2, gpus=2)],
        0,
        0,
    ),
    "running pods count": (
        [*TREE, kai_group(3, **kai_levels("rack")), *bound(kai_pods(3, **HALF)[2:], "c0"), *kai_pods(2)],
        2,
        1,
    ),
    "each pod counts as the largest": (
        [*TREE, kai_group(3, **kai_levels("rack")), *kai_pods(1, **WHOLE), *kai_pods(3, **HALF)[1:]],
        0,
        0,
    ),
    "subgroups in racks": ([*TREE, kai_group(6, **parts(3, 3, **kai_levels("rack"))), *part_pods(3, 3)], 6, 2),
    "too few racks for the subgroups": (
        [*TREE, kai_group(9, **parts(3, 3, 3, **kai_levels("rack"))), *part_pods(3, 3, 3)],
        0,
        0,
    ),
    "subgroups in one block": (
        [*TREE, kai_group(8, **kai_levels("block"), **parts(4, 4)), *part_pods(4, 4)],
        0,
        0,
    ),
    "a subgroup is short": ([*TREE, kai_group(3, **parts(2, 2)), *part_pods(3, 1)], 0, 0),
    "a subgroup has spare pods": ([*TREE, kai_group(2, **parts(1, 1)), *part_pods(6, 6)], 9, 3),
    "within the limit": ([*FLEET, kai_queue(quota=1, limit=4), kai_group(4), *kai_pods(4)], 4, ANY),
    "beyond the limit": ([*FLEET, kai_queue(quota=1, limit=4), kai_group(5), *kai_pods(5)], 0, 0),
    "spare pods up to the limit": ([*FLEET, kai_queue(quota=1, limit=4), kai_group(2), *kai_pods(6)], 4, ANY),
    "the parent's limit": (
        [*FLEET, kai_queue("up", limit=3), kai_queue(parentQueue="up"), kai_group(4), *kai_pods(4)],
        0,
        0,
    ),
    "not preemptible, within quota": ([*FLEET, kai_queue(quota=4), kai_group(4, **FIXED), *kai_pods(4)], 4, ANY),
    "not preemptible, beyond quota": ([*FLEET, kai_queue(quota=3), kai_group(4, **FIXED), *kai_pods(4)], 0, 0),
    "a parent queue": ([*TREE, kai_queue("low", parentQueue="q"), kai_group(1), *kai_pods(1)], 0, 0),
    "no such queue": ([*TREE, kai_group(1, queue="r"), *kai_pods(1)], 0, 0),
    "a shared claim without the queue's label": (
        [*TREE, claim("c", wish()), kai_group(1), *kai_pods(1, gpus=0, claims=["c"])],
        0,
        0,
    ),
    "a Job goes pod by pod": ([*TREE, workload("Job", 10, POD, QUEUED)], 9, 3),
    "a Deployment goes pod by pod": ([*TREE, workload("Deployment", 10, POD, QUEUED)], 9, 3),
    "a Deployment stays within quota": ([*FLEET, kai_queue(quota=3), workload("Deployment", 5, POD, QUEUED)], 3, ANY),
    "a Job goes beyond quota": ([*FLEET, kai_queue(quota=3), workload("Job", 5, POD, QUEUED)], 5, ANY),
    "a Job without a queue": ([*TREE, workload("Job", 1, POD)], 0, 0),
    "a StatefulSet is one group of one": (
        [*TREE, workload("StatefulSet", 10, POD, QUEUED, podManagementPolicy="Parallel")],
        9,
        3,
    ),
    "a RayCluster fits": ([*TREE, ray(9, QUEUED)], 10, 3),
    "a RayCluster has a worker too many": ([*TREE, ray(10, QUEUED)], 0, 0),
    "a RayCluster needs its minReplicas": ([*TREE, ray(10, QUEUED, minReplicas=2)], 10, 3),
    "a RayCluster in a rack": ([*TREE, ray(4, IN_A_RACK)], 5, 1),
    "a RayCluster in no rack": ([*TREE, ray(5, IN_A_RACK)], 0, 0),
    "a JobSet fits": ([*TREE, two_jobs(4, 5)], 9, 3),
    "a JobSet has a pod too many": ([*TREE, two_jobs(5, 5)], 0, 0),
    "a JobSet in order": ([*TREE, two_jobs(5, 5, startupPolicy={"startupPolicyOrder": "InOrder"})], 5, ANY),
    "a JobSet in a rack": ([*TREE, two_jobs(2, 2, IN_A_RACK)], 4, 1),
    "a JobSet in no rack": ([*TREE, two_jobs(2, 3, IN_A_RACK)], 0, 0),
    "each group of a LeaderWorkerSet": ([*TREE, lws(3, 4, POD, QUEUED)], 8, ANY),
    "each group in a rack": ([*TREE, lws(2, 3, POD, IN_A_RACK)], 6, 2),
    "a group in no rack": ([*TREE, lws(1, 5, POD, IN_A_RACK)], 0, 0),
    "a PyTorchJob fits": ([*TREE, pytorch(9)], 9, 3),
    "a PyTorchJob has a pod too many": ([*TREE, pytorch(10)], 0, 0),
    "a PyTorchJob's minAvailable": ([*TREE, pytorch(10, runPolicy={"schedulingPolicy": {"minAvailable": 2}})], 9, 3),
    "an elastic PyTorchJob": ([*TREE, pytorch(10, elasticPolicy={"minReplicas": 2, "maxReplicas": 10})], 9, 3),
    "segments in racks": ([*TREE, pytorch(6, SEGMENTS)], 6, 2),
    "too few racks for the segments": ([*TREE, pytorch(9, SEGMENTS)], 0, 0),
    "a TFJob fits": ([*TREE, tensorflow(9)], 9, 3),
    "a TFJob has a pod too many": ([*TREE, tensorflow(10)], 0, 0),
}
