"""What was given to the real Volcano. Each row has how many of the waiting pods it bound, and in how many racks."""

from tests.support.batch_schedulers import (
    bound,
    hyper_node,
    hyper_nodes,
    parts,
    pod_group,
    queue,
    ray,
    tasks,
    template_for,
    tier,
    workload,
)
from tests.support.gangs import fleet
from tests.support.operators import task, volcano_job

# Each node has 8 CPUs. The racks a and b are in one block, and c is in another.
FLEET = fleet(a=[2, 1], b=[2, 2], c=[1, 1])
TREE = [*FLEET, *hyper_nodes("ab", "c")]
ANY = None
WHOLE = {"gpus": 0, "cpu": 8}
HALF = {"gpus": 0, "cpu": 4}
POD = template_for("volcano")
IN_A_RACK = template_for("volcano", meta={"annotations": {"volcano.sh/network-topology-highest-tier": "1"}})
RAY = {"labels": {"volcano.sh/queue-name": "default"}}


def needing(count):
    return {"annotations": {"scheduling.volcano.sh/group-min-member": str(count)}}


def job(count, task_fields=None, **spec):
    return volcano_job(task("w", count, template=POD, **task_fields or {}), **spec)


def partitions(count, size, least):
    return {"partitionPolicy": {"totalPartitions": count, "partitionSize": size, "minPartitions": least} | tier(1)}


CASES = {
    "all fit": ([*FLEET, pod_group(9), *tasks(9)], 9, 3),
    "one too many": ([*FLEET, pod_group(10), *tasks(10)], 0, 0),
    "spare pods": ([*FLEET, pod_group(4), *tasks(11)], 9, 3),
    "too few pods": ([*FLEET, pod_group(4), *tasks(3)], 0, 0),
    "claims alone make no gang": ([*FLEET, pod_group(10), *tasks(10, cpu=0)], 9, 3),
    "a task is short": (
        [*FLEET, pod_group(3, minTaskMember={"big": 1, "w": 2}), *tasks(4), *tasks(1, role="big", gpus=4)],
        0,
        0,
    ),
    "tasks that add up to more are ignored": (
        [*FLEET, pod_group(2, minTaskMember={"big": 1, "w": 2}), *tasks(4), *tasks(1, role="big", gpus=4)],
        4,
        ANY,
    ),
    "one rack": ([*TREE, pod_group(4, **tier(1)), *tasks(4)], 4, 1),
    "no rack": ([*TREE, pod_group(5, **tier(1)), *tasks(5)], 0, 0),
    "one block": ([*TREE, pod_group(7, **tier(2)), *tasks(7)], 7, 2),
    "no block": ([*TREE, pod_group(8, **tier(2)), *tasks(8)], 0, 0),
    "the lowest tier first": ([*TREE, pod_group(4, **tier(2)), *tasks(4)], 4, 1),
    "above the highest tier": ([*TREE, pod_group(9, **tier(3)), *tasks(9)], 9, 3),
    "below the lowest tier": ([*TREE, pod_group(1, **tier(0)), *tasks(1)], 0, 0),
    "a tier by name": ([*TREE, pod_group(5, **tier("rack")), *tasks(5)], 0, 0),
    "an unknown name is ignored": ([*TREE, pod_group(9, **tier("row")), *tasks(9)], 9, 3),
    "hard without a tier": ([*TREE, pod_group(9, **tier(None)), *tasks(9)], 9, 3),
    "soft keeps together": ([*TREE, pod_group(4, **tier(1, "soft")), *tasks(4)], 4, 1),
    "soft spreads": ([*TREE, pod_group(9, **tier(1, "soft")), *tasks(9)], 9, 3),
    "spare pods stay in the rack": ([*TREE, pod_group(4, **tier(1)), *tasks(6)], 4, 1),
    "spare pods go to the block": ([*TREE, pod_group(4, **tier(2)), *tasks(9)], 7, 2),
    "a rack must have CPUs for the spare pods": ([*TREE, pod_group(2, **tier(1)), *tasks(3, **WHOLE)], 0, 0),
    "running pods fix the rack": (
        [*TREE, pod_group(3, **tier(1)), *bound(tasks(1, role="old", **HALF), "c0"), *tasks(2, gpus=2)],
        0,
        0,
    ),
    "running pods count": (
        [*TREE, pod_group(3, **tier(1)), *bound(tasks(1, role="old", **HALF), "c0"), *tasks(2)],
        2,
        1,
    ),
    "members by pattern and by name": (
        [
            *FLEET,
            hyper_node("zeros", 1, {"regexMatch": {"pattern": "0$"}}),
            hyper_node("one", 1, {"exactMatch": {"name": "b1"}}),
            pod_group(5, **tier(1)),
            *tasks(5),
        ],
        5,
        3,
    ),
    "subgroups in racks": ([*TREE, pod_group(6, **parts(3, 2, **tier(1))), *tasks(6, size=3)], 6, 2),
    "too few racks for the subgroups": ([*TREE, pod_group(9, **parts(3, 3, **tier(1))), *tasks(9, size=3)], 0, 0),
    "a spare subgroup is whole or absent": ([*TREE, pod_group(3, **parts(3, 1, **tier(1))), *tasks(9, size=3)], 6, 2),
    "subgroups in one block": (
        [*TREE, pod_group(8, **tier(2), **parts(2, 4, **tier(1))), *tasks(8, size=2)],
        0,
        0,
    ),
    "subgroups without a topology": ([*FLEET, pod_group(4, **parts(4, 1)), *tasks(12, size=4)], 8, ANY),
    "too few subgroups": ([*FLEET, pod_group(2, **parts(2, 3)), *tasks(4, size=2)], 0, 0),
    "within the capability": (
        [*FLEET, queue("q", capability={"cpu": "4"}), pod_group(4, queue="q"), *tasks(4)],
        4,
        ANY,
    ),
    "beyond the capability": ([*FLEET, queue("q", capability={"cpu": "4"}), pod_group(5, queue="q"), *tasks(5)], 0, 0),
    "spare pods up to the capability": (
        [*FLEET, queue("q", capability={"cpu": "4"}), pod_group(2, queue="q"), *tasks(6)],
        4,
        ANY,
    ),
    "running pods use the capability": (
        [
            *FLEET,
            queue("q", capability={"cpu": "6"}),
            pod_group(1, "old", queue="q"),
            *bound(tasks(1, "old", **HALF), "a0"),
            pod_group(3, queue="q"),
            *tasks(3),
        ],
        0,
        0,
    ),
    "minResources beyond the capability": (
        [*FLEET, queue("q", capability={"cpu": "4"}), pod_group(2, queue="q", minResources={"cpu": "5"}), *tasks(2)],
        0,
        0,
    ),
    "minResources beyond the cluster": ([*FLEET, pod_group(2, minResources={"cpu": "49"}), *tasks(2)], 0, 0),
    "another queue's guarantee": (
        [*FLEET, queue("q", guarantee={"resource": {"cpu": "45"}}), pod_group(4), *tasks(4)],
        0,
        0,
    ),
    "a closed queue": ([*FLEET, queue("q", "Closed"), pod_group(1, queue="q"), *tasks(1)], 0, 0),
    "no such queue": ([*FLEET, queue("q"), pod_group(1, queue="r"), *tasks(1)], 0, 0),
    "a Job fits": ([*FLEET, job(9)], 9, 3),
    "a Job needs all by default": ([*FLEET, job(10)], 0, 0),
    "a Job's minAvailable": ([*FLEET, job(10, minAvailable=4)], 9, 3),
    "a task's minAvailable": ([*FLEET, job(10, {"minAvailable": 4})], 9, 3),
    "a Job in a rack": ([*TREE, job(4, **tier(1))], 4, 1),
    "a Job in no rack": ([*TREE, job(5, **tier(1))], 0, 0),
    "partitions in racks": ([*TREE, job(6, partitions(2, 3, 2))], 6, 2),
    "too few racks for the partitions": ([*TREE, job(9, partitions(3, 3, 3))], 0, 0),
    "a spare partition": ([*TREE, job(9, partitions(3, 3, 2))], 6, 2),
    "a Job beyond the capability": ([*FLEET, queue("q", capability={"cpu": "4"}), job(5, queue="q")], 0, 0),
    "a Deployment goes pod by pod": ([*FLEET, workload("Deployment", 10, POD)], 9, 3),
    "a Deployment as a gang": ([*FLEET, workload("Deployment", 10, POD, needing(10))], 0, 0),
    "a Deployment in a rack": ([*TREE, workload("Deployment", 4, IN_A_RACK, needing(4))], 4, 1),
    "a Deployment in no rack": ([*TREE, workload("Deployment", 5, IN_A_RACK, needing(5))], 0, 0),
    "Kubernetes' Job as a gang": ([*FLEET, workload("Job", 10, POD, needing(10))], 0, 0),
    "a StatefulSet as a gang": (
        [*FLEET, workload("StatefulSet", 3, POD, needing(3), podManagementPolicy="Parallel")],
        3,
        ANY,
    ),
    "an ordered StatefulSet as a gang": ([*FLEET, workload("StatefulSet", 3, POD, needing(3))], 0, 0),
    "a RayCluster fits": ([*FLEET, ray(9, RAY)], 10, 3),
    "a RayCluster has a worker too many": ([*FLEET, ray(10, RAY)], 0, 0),
}
