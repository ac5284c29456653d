import json

import pytest

import kubedevice
from tests.support.dumps import dump
from tests.support.manifests import (
    device_class,
    gpus,
    holding,
    manifest,
    node,
    pod,
    resource_slice,
    running,
    template,
    wish,
)
from tests.support.rollouts import RECREATE, STATEFUL, app, edit, gpu_nodes, pods_of, stored

FULL = dump(*gpu_nodes(1), *stored(app(1), "n0"))
STUCK = dump(*gpu_nodes(1), edit(1), *pods_of(app(1), "n0"), *pods_of(edit(1), None, revision="new"))


def owned_by(kind, name):
    return {"ownerReferences": [{"apiVersion": "v1", "kind": kind, "name": name, "uid": name, "controller": True}]}


JOB = app(1, "Job")
TOP_OWNERS = {
    "a new Deployment": ([app(3)], [("Deployment", "w", "does-not-fit", 3, 2, ("w-0", "w-1", "w-2"))]),
    "a bare pod": ([pod("p")], []),
    "pods alone": (pods_of(app(1), "n0"), [("Deployment", "w", "fits", 1, 1, ("w-old-0",))]),
    "a Job's pod alone": (
        [running("a-b-c", "n0", meta=owned_by("Job", "a-b"))],
        [("Job", "a-b", "fits", 1, 1, ("a-b-c",))],
    ),
    "a static pod": ([running("p", "n0", meta=owned_by("Node", "n0"))], []),
    "a Job of a JobSet": ([app(1, "Job", meta=owned_by("JobSet", "set"))], [("JobSet", "set", "fits", 1, 1, ("w-0",))]),
    "a CronJob": (
        [manifest("CronJob", "a-b", spec={"schedule": "@daily", "jobTemplate": {"spec": JOB["spec"]}})],
        [("CronJob", "a-b", "fits", 1, 1, ("a-b-0",))],
    ),
}


@pytest.mark.parametrize("name", TOP_OWNERS)
def test_each_top_owner_is_reported(name):
    objects, expected = TOP_OWNERS[name]
    found = kubedevice.plan(gpu_nodes(2), objects).workloads
    assert [(x.kind, x.name, x.verdict, x.wanted, x.placed, x.pods) for x in found] == expected


def test_a_live_cluster_has_only_those_that_wait():
    assert kubedevice.plan(FULL).workloads == ()


def test_a_rollout_that_has_stopped_counts_unless_something_else_is_asked():
    assert not kubedevice.plan(STUCK).fits
    assert kubedevice.plan(STUCK, pod("small")).fits


def test_why_gives_the_strategies_as_fixes(shell):
    path = shell.write("dump.json", json.dumps(STUCK))
    [workload] = kubedevice.plan(STUCK, explain=True).to_dict()["workloads"]
    [named] = json.loads(shell("why", "w-new-0", "-f", path, "-o", "json").stdout)["pods"]
    assert [(each["code"], len(each["fixes"])) for each in workload["reasons"]] == [("rollout-deadlock", 2)]
    assert named["reasons"][0] == workload["reasons"][0]


def test_a_pod_that_is_replaced_is_reported_once():
    plan = kubedevice.plan(gpu_nodes(1), pods_of(app(1, STATEFUL), "n0"), edit(1, STATEFUL))
    assert [(each.name, each.node) for each in plan.pods] == [("w-0", "n0")]
    assert plan.workloads[0].deletes == ("w-0",)


FOREIGN = {"apiVersion": "a.io/v1", "kind": "Train", "metadata": {"name": "t"}, "spec": JOB["spec"]}
HEADROOM = {
    "after a rollout": (3, [edit(1)], (2, True)),
    "after a StatefulSet's": (3, [edit(2, STATEFUL)], (1, True)),
    "a rollout that stops": (3, [edit(1, gpus=3)], (0, True)),
    "a paused one": (3, [edit(1, fields={"paused": True})], (0, False)),
    "beside a workload of unknown size": (3, [app(1), FOREIGN], (0, False)),
}


@pytest.mark.parametrize("name", HEADROOM)
def test_headroom(name):
    count, applied, expected = HEADROOM[name]
    cluster = dump(*gpu_nodes(count), *stored(app(1, applied[0]["kind"]), "n0"))
    [room] = kubedevice.plan(cluster, applied, headroom=True).headroom
    assert (room.more, room.exact) == expected


@pytest.mark.parametrize(
    ("kind", "fields", "started"),
    [("Deployment", RECREATE, ["w-0"]), (STATEFUL, None, ["w-0"]), ("Deployment", None, ["w-old-0"])],
)
def test_run_stops_the_old_pods_to_start_the_new(shell, kind, fields, started):
    [old] = pods_of(app(1, kind, gpus=0, claims=["own"]), "node-1")
    held = holding("own", "gpu-0", reserved_for=[old["metadata"]["name"]])
    world = [node(), device_class(), resource_slice(gpus(1)), template("one", wish()), held, old]
    done = shell("run", "-o", "json", "-f", shell.manifests(*world, edit(1, kind, fields, gpus=0, templates=["one"])))
    result = json.loads(done.stdout)
    assert [each["name"] for each in result["pods"] if each.get("node")] == started
    assert done.returncode == (started != ["w-0"]) == (result["workloads"][0]["verdict"] != "fits")
