import json

import pytest

import kubedevice
from tests.support.manifests import as_json, manifest, node, pod, pod_spec, running
from tests.support.policies import GPU, asking, priority_class, replicas

STORED = {"resourceVersion": "1"}
NODE, HIGH = node(labels={"pool": "a"}), priority_class("high", 1000)
STUCK, SMALL, TOO_LARGE = asking({"cpu": 99}, name="stuck", meta=STORED), asking(), asking({"cpu": 99})
URGENT = asking({"cpu": 8}, priorityClassName="high", nodeSelector={"pool": "a"})


def owned(kind, name):
    return {"ownerReferences": [{"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": "u", "controller": True}]}


def foreign(kind="JobSet", meta=None, **spec):
    spec = spec or {"jobs": [{"template": {"spec": pod_spec()}}]}
    return {"apiVersion": "example.com/v1", "kind": kind, "metadata": {"name": "train"} | (meta or {}), "spec": spec}


QUESTIONS = {
    "a new pod beside one that was stuck": ([STUCK, SMALL], (), True),
    "a new pod that does not fit": ([running("old"), TOO_LARGE], (), False),
    "nothing new": ([STUCK, running("old")], (), False),
    "a new pod that names its node": ([STUCK, pod("new", nodeName="node-1")], (), True),
    "one that is too large for it": ([SMALL, asking({"cpu": 99}, name="large", nodeName="node-1")], (), False),
    "one that names no node of the cluster": ([SMALL, pod("lost", nodeName="typo")], (), False),
    "a new workload that names its node, and is preempted": (
        [HIGH, replicas(1, limits={"cpu": 8}, nodeName="node-1"), URGENT],
        (),
        False,
    ),
    "a victim that is written with its node": (
        [HIGH, pod("old", limits={"cpu": 8}, nodeName="node-1"), URGENT],
        (),
        True,
    ),
    "a new workload": ([STUCK, replicas(1)], (), True),
    "a new workload that has its pods": (
        [STUCK, replicas(1, "ReplicaSet"), running("w-a", meta=owned("ReplicaSet", "w"))],
        (),
        True,
    ),
    "a new workload whose pod is stuck": (
        [SMALL, replicas(1, "ReplicaSet"), asking({"cpu": 99}, name="w-a", meta=STORED | owned("ReplicaSet", "w"))],
        (),
        False,
    ),
    "a stored workload's missing pod": ([SMALL, replicas(1, meta=STORED, limits={"cpu": 99})], (), True),
    "a displaced pod that fits": (
        [STUCK, node("gone"), running("old", "gone", meta=owned("ReplicaSet", "r"))],
        ["gone"],
        True,
    ),
    "a displaced pod that does not": (
        [SMALL, node("gone", room={"cpu": "99"}), running("old", "gone", limits={"cpu": 99})],
        ["gone"],
        False,
    ),
    "a victim": ([HIGH, running("old", limits={"cpu": 8}), URGENT], (), True),
    "a victim of a pending pod": (
        [HIGH, running("old", limits={"cpu": 8}), asking({"cpu": 8}, priorityClassName="high", meta=STORED)],
        (),
        True,
    ),
    "a new pod that is then preempted": ([HIGH, asking({"cpu": 8}, name="meek"), URGENT], (), False),
    "a new workload that we cannot expand": ([SMALL, foreign()], (), False),
    "a stored one beside a new pod": ([SMALL, foreign(meta=STORED)], (), True),
    "a stored one and nothing new": ([running("old"), foreign(meta=STORED)], (), False),
    "a new suspended job": (
        [
            manifest(
                "Job",
                "j",
                spec={"suspend": True, "template": {"spec": pod_spec(limits={"cpu": 99}, restartPolicy="Never")}},
            )
        ],
        (),
        False,
    ),
}


@pytest.mark.parametrize("name", QUESTIONS)
def test_only_what_is_asked_about_decides(name):
    objects, without, fits = QUESTIONS[name]
    assert kubedevice.plan(NODE, objects, without=without).fits == fits


@pytest.mark.parametrize(
    ("obj", "is_workload"),
    [
        (foreign(), True),
        (foreign("TrainJob", trainer={"resourcesPerNode": {"limits": {GPU: 8}}}), True),
        (foreign("Notebook", claims=[{"resourceClaimTemplateName": "t"}]), True),
        (foreign("Database", resources={"limits": {"cpu": 1}}), False),
        (foreign("NodePool", limits={GPU: 8}), False),
        (foreign("ControllerRevision"), False),
    ],
)
def test_a_kind_that_we_cannot_expand(obj, is_workload):
    found = kubedevice.plan(NODE, SMALL, obj).workloads
    assert [(each.kind, each.name, each.verdict) for each in found] == [
        (obj["kind"], "train", "undecided")
    ] * is_workload


@pytest.mark.parametrize("command", ["plan", "why"])
def test_the_commands_report_such_a_workload_even_alone(shell, tmp_path, command):
    (path := tmp_path / "input.json").write_text(as_json([NODE, foreign()]))
    done = shell(command, "-f", path)
    assert done.returncode == 1
    assert "JobSet default/train: undecided" in done.stdout
    [workload] = json.loads(shell(command, "-f", path, "-o", "json").stdout)["workloads"]
    assert workload.keys() - {"reasons"} == {
        "kind",
        "namespace",
        "name",
        "verdict",
        "wanted",
        "placed",
        "pods",
        "message",
    }


def fates(*objects):
    plan = kubedevice.plan(NODE, objects, explain=True)
    return {each.name: (each.verdict, each.node, [reason.code for reason in each.reasons]) for each in plan.pods}


@pytest.mark.parametrize("written", [running, lambda name, **fields: pod(name, nodeName="node-1", **fields)])
def test_a_victim_with_a_controller_is_placed_again(written):
    old = written("old", meta=owned("ReplicaSet", "w"), limits={"cpu": 8})
    assert fates(node("node-2"), HIGH, old, URGENT) == {
        "old": ("fits", "node-2", ["preempted"]),
        "new": ("fits", "node-1", ["preemption"]),
    }


def test_the_victim_of_an_undecided_pod_is_undecided():
    other = asking({"cpu": 8}, priorityClassName="high", schedulerName="other")
    assert fates(HIGH, running("old", limits={"cpu": 8}), other) == {
        "old": ("undecided", "", ["preempted"]),
        "new": ("undecided", "", ["not-evaluated", "preemption"]),
    }


def test_a_victim_of_unknown_priority_leaves_the_pod_undecided():
    old = running("old", limits={"cpu": 8}, priorityClassName="absent")
    assert fates(old, asking({"cpu": 8}, priorityClassName="system-node-critical"))["new"][0] == "undecided"


def test_an_undecided_pod_is_also_told_what_stops_it_so_far():
    assert fates(asking({"cpu": 99}, runtimeClassName="absent"))["new"] == (
        "undecided",
        "",
        ["not-evaluated", "node-resource"],
    )


def test_pending_pods_go_by_the_priority_of_their_class():
    meek, urgent = (
        asking({"cpu": 8}, name="meek", meta=STORED),
        asking({"cpu": 8}, priorityClassName="high", meta=STORED),
    )
    assert fates(HIGH, meek, urgent) == {"meek": ("does-not-fit", "", ["node-resource"]), "new": ("fits", "node-1", [])}
