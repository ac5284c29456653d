from copy import deepcopy

import pytest

from tests.simulation.gangs.volcano_cases import CASES, FLEET, POD, TREE, WHOLE
from tests.support.batch_schedulers import (
    asking,
    bound,
    bound_and_racks,
    hyper_node,
    parts,
    pod_group,
    queue,
    tasks,
    template_for,
    tier,
)
from tests.support.gangs import planned
from tests.support.jobs import jobset, lws, pytorchjob, replicated, runtime, trainjob
from tests.support.manifests import device_class


@pytest.mark.parametrize(("objects", "count", "racks"), CASES.values(), ids=CASES)
def test_pods_are_bound_as_volcano_binds_them(objects, count, racks):
    found = bound_and_racks(objects)
    assert found == (count, found[1] if racks is None else racks)


def gang(count, group=None, **pod):
    return [pod_group(count, **group or {}), *tasks(count, **pod)]


def asking_for(resource):
    return [each | {"spec": each["spec"] | {"containers": asking(1, **{resource: "1"})}} for each in tasks(1)]


NODES, CLASS = ["a0", "a1", "b0", "b1", "c0", "c1"], device_class()["metadata"]["name"]
OTHERS = [queue("q"), pod_group(1, "old", queue="q")]
LOOP = hyper_node("loop", 3, {"exactMatch": {"name": "loop"}}, type="HyperNode")
UNDECIDED = {
    "exceed its share": [*FLEET, *gang(5, **WHOLE), *OTHERS, *tasks(5, "old", **WHOLE)],
    "reclaimed": [*FLEET, *gang(1, **WHOLE), *OTHERS, *bound(tasks(6, "old", **WHOLE), *NODES)],
    "node groups": [
        *FLEET,
        queue("default", affinity={"nodeGroupAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": ["x"]}}),
        *gang(1),
    ],
    "capability of cpu": [*FLEET, queue("up", capability={"cpu": "1"}), queue("default", parent="up"), *gang(2)],
    "capability of deviceclass": [*FLEET, queue("default", capability={f"deviceclass/{CLASS}": "1"}), *gang(2)],
    "while other groups wait": [
        *FLEET,
        pod_group(1, "old", minResources={"cpu": "40"}) | {"status": {"phase": "Inqueue"}},
        *gang(1, {"minResources": {"cpu": "40"}}),
    ],
    "places volcano.sh/vgpu-number": [*FLEET, pod_group(1), *asking_for("volcano.sh/vgpu-number")],
    "a member of itself": [*TREE, LOOP, *gang(1, tier(1))],
    "loses the DRA devices": [*TREE, pod_group(9, **parts(1, 9, **tier(1))), *tasks(9, size=1)],
    "lacks the HyperNodes": [*FLEET, *gang(1, tier(1))],
    "give it a request": [*TREE, *gang(1, tier(1), cpu=0)],
}


@pytest.mark.parametrize(("says", "objects"), UNDECIDED.items(), ids=UNDECIDED)
def test_what_is_undecided(says, objects):
    first = next(each for each in planned(*objects).pods if each.name == "g-w-0")
    assert first.verdict == "undecided"
    assert says in first.message


def kubeflow_job(count, **policy):
    template = template_for("")
    template["spec"]["containers"][0]["name"] = "pytorch"
    job = pytorchjob(template, Worker=count)
    return job | {"spec": job["spec"] | {"runPolicy": {"schedulingPolicy": {"queue": "q"} | policy}}}


def train_job(count, **volcano):
    made = runtime()
    made["spec"]["podGroupPolicy"] = {"volcano": volcano}
    made["spec"]["template"]["spec"]["replicatedJobs"][0]["template"]["spec"]["template"] = template = deepcopy(POD)
    template["spec"]["containers"][0]["name"] = "node"
    return [made, trainjob(trainer={"numNodes": count, "resourcesPerNode": {"requests": {"cpu": "1"}}})]


@pytest.mark.parametrize(
    ("objects", "count"),
    [
        ([kubeflow_job(9)], 9),
        ([kubeflow_job(10)], 0),
        ([kubeflow_job(10, minAvailable=2)], 9),
        (train_job(9), 9),
        (train_job(10), 0),
        (train_job(4, **tier(1)), 4),
        (train_job(5, **tier(1)), 0),
        ([lws(3, 4, POD)], 8),
        pytest.param([jobset(replicated("w", 10, POD))], 9, id="a JobSet is no gang"),
    ],
)
def test_the_groups_that_other_operators_make(objects, count):
    """These follow the operators' source, and were not run."""
    assert bound_and_racks([*TREE, queue("q"), *objects])[0] == count
