import json

import pytest

import kubedevice
from kubedevice.simulation.planner import Planner
from tests.support.manifests import as_json, node, pod, running
from tests.support.policies import limit_range, quota, replicas

HOST, STORED = "kubernetes.io/hostname", {"resourceVersion": "1"}
A, B = (node(name, {HOST: name}) for name in "ab")
SPREAD = {"maxSkew": 1, "topologyKey": HOST, "whenUnsatisfiable": "DoNotSchedule"}


def cpu(amount):
    return {"limits": {"cpu": amount}}


def app(name):
    return {"labels": {"app": name}}


def owned(kind="ReplicaSet", name="w-abc"):
    owner = {"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": "u", "controller": True}
    return STORED | {"ownerReferences": [owner]}


def near(name):
    term = {"labelSelector": {"matchLabels": {"app": name}}, "topologyKey": HOST}
    return {"affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}


def spread(**fields):
    return {"topologySpreadConstraints": [SPREAD | {"labelSelector": {"matchLabels": {"app": "s"}}} | fields]}


def places(plan):
    return {each.name: each.node or each.verdict for each in plan.pods}


NO, OPEN = "does-not-fit", "undecided"
OLD, CACHE = running("old", "b", meta=owned(), **cpu(4)), pod("cache", meta=app("cache"))
DAEMON, FOREIGN = running("ds", "a", meta=owned("DaemonSet", "d"), **cpu(5)), {"schedulerName": "yunikorn"}
DRAIN, GROW = {"without": ["b"]}, {"add_nodes": {"a": 1}}
ORDER = {
    "affinity to a later pod": ([A, pod("p", **near("cache")), CACHE], {"p": "a", "cache": "a"}),
    "spread that a later pod evens out": (
        [
            A,
            node("b", {HOST: "b"}, taints=[{"key": "k", "effect": "NoSchedule"}]),
            *(pod(name, meta=app("s"), **spread()) for name in "pq"),
            pod("r", meta=app("s"), nodeSelector={HOST: "b"}, tolerations=[{"operator": "Exists"}]),
        ],
        {"p": "a", "q": "a", "r": "b"},
    ),
    "a new pod is retried after the others": (
        [A, pod("p", **near("cache"), **cpu(8)), CACHE, pod("q", **cpu(8))],
        {"p": NO, "cache": "a", "q": "a"},
    ),
    "a pending pod is retried at once": (
        [A, pod("p", meta=STORED, **near("cache"), **cpu(8)), CACHE, pod("q", **cpu(8))],
        {"p": "a", "cache": "a", "q": NO},
    ),
    "a refusal that rests on a guess": (
        [A, pod("guess", **FOREIGN, **cpu(8)), pod("p", **cpu(8)), pod("huge", **cpu(9)), pod("small")],
        {"guess": OPEN, "p": OPEN, "huge": NO, "small": "a"},
    ),
    "a refusal that rests on a certain pod": (
        [A, pod("guess", **FOREIGN, **cpu(1)), pod("p", **cpu(5)), pod("q", **cpu(5))],
        {"guess": OPEN, "p": "a", "q": NO},
    ),
    "affinity to a guess": (
        [A, pod("p", **near("cache")), pod("cache", meta=app("cache"), **FOREIGN)],
        {"p": OPEN, "cache": OPEN},
    ),
}
WHAT_IF = {
    "a replacement past its quota": ([OLD, quota({"requests.cpu": 1})], DRAIN, {"old": NO}),
    "a replacement takes over its quota": ([OLD, quota({"pods": 1}, {"pods": 1})], DRAIN, {"old": "a"}),
    "a replacement past a limit range": ([OLD, limit_range(max={"cpu": 1})], DRAIN, {"old": NO}),
    "a bare pod": ([running("old", "b")], DRAIN, {"old": NO}),
    "a removed daemon frees its quota": (
        [running("ds", "b", meta=owned("DaemonSet", "d")), quota({"pods": 1}, {"pods": 1}), pod("p")],
        DRAIN,
        {"p": "a"},
    ),
    "after pending pods": (
        [OLD, pod("p", meta=STORED | {"creationTimestamp": "2025-01-01T00:00:00Z"}, **cpu(8))],
        DRAIN,
        {"old": NO, "p": "a"},
    ),
    "before new pods": ([pod("p", **cpu(8)), OLD], DRAIN, {"old": "a", "p": NO}),
    "a copied daemon goes first": ([DAEMON, OLD], DRAIN | GROW, {"ds": "a", "ds-a-copy-1": "a-copy-1", "old": NO}),
    "so does a declared one": (
        [DAEMON, pod("p", **cpu(4)), replicas(1, "DaemonSet", "d", STORED, **cpu(5))],
        DRAIN | GROW,
        {"ds": "a", "d-0": "a-copy-1", "p": NO},
    ),
}


@pytest.mark.parametrize("name", ORDER)
def test_order(name):
    objects, expected = ORDER[name]
    assert places(kubedevice.plan(objects)) == places(kubedevice.plan(objects, explain=True)) == expected


@pytest.mark.parametrize("name", ["affinity to a later pod", "a refusal that rests on a guess"])
def test_run_agrees(shell, tmp_path, name):
    objects, expected = ORDER[name]
    (path := tmp_path / "input.json").write_text(as_json(objects))
    pods = json.loads(shell("run", "-f", path, "-o", "json").stdout)["pods"]
    assert {x["name"]: x["node"] if x["verdict"] == "fits" else x["verdict"] for x in pods} == expected


@pytest.mark.parametrize("name", WHAT_IF)
def test_added_and_removed_nodes(name):
    objects, options, expected = WHAT_IF[name]
    assert places(kubedevice.plan(A, B, objects, **options)) == expected


def test_a_refusal_is_explained_against_the_final_state():
    waiting = kubedevice.plan(
        A, pod("p", **near("cache"), **cpu(8)), pod("cache", meta=app("cache"), **cpu(1)), explain=True
    ).pods[0]
    assert waiting.message == "0/1 nodes are available: 1 Insufficient cpu"
    assert "pod-affinity" not in {each.code for each in waiting.reasons}


CHAIN = [pod(f"p{i}", meta=app(f"p{i}"), **(near(f"p{i + 1}") if i < 99 else {})) for i in range(100)]
SEESAW = [
    pod(f"{host}{i}", meta=app("s"), nodeSelector={HOST: host}, **spread(nodeAffinityPolicy="Ignore"))
    for host in "ab"
    for i in range(50)
]


@pytest.mark.parametrize("pods", [CHAIN, SEESAW], ids=["chain", "seesaw"])
def test_retries_grow_with_the_number_of_pods(monkeypatch, pods):
    turns, decide = [], Planner.decide
    monkeypatch.setattr(Planner, "decide", lambda self, each: turns.append(each) or decide(self, each))
    assert kubedevice.plan(A, B, pods).fits
    assert len(turns) <= 3 * len(pods)


def test_a_workload_that_owns_stored_pods_is_not_charged_again():
    full = quota({"count/deployments.apps": 1}, {"count/deployments.apps": 1})
    assert places(kubedevice.plan(A, B, full, OLD, replicas(2))) == {"old": "b", "w-0": "a"}
    assert places(kubedevice.plan(A, full, replicas(1))) == {"w-0": NO}
