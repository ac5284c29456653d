import pytest

from tests.support.manifests import (
    device_class,
    gpus,
    holding,
    manifest,
    node,
    place,
    pod,
    pod_spec,
    resource_slice,
    running,
    template,
    wish,
)
from tests.support.random_placement import HOST, REQUIRED, ZONE
from tests.support.scheduling import container, outcome_of, owned_by, planner_of

NODES = [node(name, {HOST: name, ZONE: "1"}) for name in "ab"]
DB = {"app": "db"}
TO_DB = {"labelSelector": {"matchLabels": DB}}


def old(name, cpu=8, priority=1, day=1, labels=None, meta=None, **spec):
    """A ready pod on the node that its name begins with."""
    status = {"startTime": f"2024-01-{day:02}T00:00:00Z", "conditions": [{"type": "Ready", "status": "True"}]}
    meta = {"labels": labels or {}} | (meta or {})
    return running(name, name[0], meta=meta, status=status, limits={"cpu": str(cpu)}, priority=priority, **spec)


def new(cpu=4, name="new", priority=10, labels=None, **spec):
    meta = {"resourceVersion": "9", "labels": labels or {}}
    return pod(name, meta=meta, limits={"cpu": str(cpu)}, priority=priority, **spec)


def budget(status=None, selector=None, **spec):
    spec["selector"] = {"matchLabels": DB} if selector is None else selector
    status = status and {"observedGeneration": 1} | status
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": "db"},
        "spec": spec,
        "status": status,
    }


def brief(outcome):
    return " ".join([outcome.node, *(each.name for each in outcome.victims)])


def waiting(priority):
    return new(8, "waiting", priority, status={"nominatedNodeName": "a"})


PORT = {"containers": [container(ports=[{"containerPort": 80, "hostPort": 80}])]}
FULL = old("b1", priority=10)
SPREAD = [{"maxSkew": 1, "topologyKey": HOST, "whenUnsatisfiable": "DoNotSchedule"} | TO_DB]
CASES = {
    "free room comes first": ([old("a1"), new()], "b"),
    "an equal is no victim": ([old("a1", priority=10), FULL, new()], ""),
    "preemptionPolicy": ([old("a1"), FULL, new(preemptionPolicy="Never")], ""),
    "too large for any node": ([old("a1"), FULL, new(9)], ""),
    "the more important pod stays": ([old("a1", 4, 2), old("a2", 4), FULL, new()], "a a2"),
    "of equals, the older": ([old("a1", 4, day=2), old("a2", 4), FULL, new()], "a a1"),
    "a small one stays if there is room": ([old("a1", 7, 2), old("a2", 1), FULL, new()], "a a1"),
    "the node whose highest victim is lowest": ([old("a1", 8, 2), old("b1", 4), old("b2", 4), new(8)], "b b1 b2"),
    "then that with fewer, though one is negative": ([old("a1", 4), old("a2", 4, -9), old("b1"), new(8)], "b b1"),
    "then the lower sum": ([old("a1", 4, 5), old("a2", 4, 3), old("b1", 4, 5), old("b2", 4, 2), new(8)], "b b1 b2"),
    "then the later start": ([old("a1"), old("b1", day=2), new()], "b b1"),
    "for a host port": ([old("a1", **PORT), old("b1", priority=10, **PORT), new(**PORT)], "a a1"),
    "for anti-affinity": (
        [old("a1", 1, labels=DB), new(affinity={"podAntiAffinity": {REQUIRED: [TO_DB | {"topologyKey": ZONE}]}})],
        "a a1",
    ),
    "never on two nodes": (
        [
            old("a1", 1, labels=DB),
            old("b1", 1, labels=DB),
            new(affinity={"podAntiAffinity": {REQUIRED: [TO_DB | {"topologyKey": ZONE}]}}),
        ],
        "",
    ),
    "not where it needs a less important pod": (
        [
            old("a1", 1, labels=DB),
            old("a2", 7),
            new(affinity={"podAffinity": {REQUIRED: [TO_DB | {"topologyKey": HOST}]}}),
        ],
        "",
    ),
    "for spread": (
        [old("a1", 1, labels=DB), old("a2", 1), FULL, new(labels=DB, topologySpreadConstraints=SPREAD)],
        "a a1",
    ),
    "room is kept for a nominated equal": ([FULL, waiting(10), new()], ""),
    "and not for a less important pod": ([FULL, waiting(9), new()], "a"),
    "a nominated pod waits for its victims": (
        [
            old("a1", 8, 5, meta={"deletionTimestamp": "2024-01-01T00:00:00Z"}),
            old("b1"),
            new(status={"nominatedNodeName": "a"}),
        ],
        "a a1",
    ),
}


@pytest.mark.parametrize(("pods", "expected"), CASES.values(), ids=CASES)
def test_node_and_victims(pods, expected):
    assert brief(outcome_of(*NODES, *pods)) == expected


def test_a_profile_may_switch_it_off():
    assert outcome_of(*NODES, old("a1"), FULL, new(), preempts=False).verdict == "does-not-fit"


def test_it_frees_no_device():
    devices = device_class(), resource_slice(gpus(1), on="a"), template("gpu", wish())
    held = holding("held", "gpu-0", pool="a", reserved_for=["a1"]), old("a1", claims=["held"])
    assert outcome_of(*NODES, *devices, *held, new(templates=["gpu"])).verdict == "does-not-fit"


def replica_set(replicas):
    spec = {"selector": {"matchLabels": DB}, "template": {"metadata": {"labels": DB}, "spec": pod_spec()}}
    return manifest("ReplicaSet", "owner", {"uid": "uid-owner"}, spec=spec | {"replicas": replicas})


REPLICA, UNLABELLED = owned_by("ReplicaSet"), {"matchExpressions": [{"key": "app", "operator": "DoesNotExist"}]}
BUDGETS = {
    "its status allows none": ([budget({"disruptionsAllowed": 0})], {}, True),
    "its status allows one": ([budget({"disruptionsAllowed": 1}, minAvailable=5)], {}, False),
    "it has counted the pod already": ([budget({"disruptedPods": {"a1": "2024-01-01T00:00:00Z"}})], {}, False),
    "an empty selector": ([budget(selector={}, minAvailable=5)], {}, False),
    "a pod without labels": ([budget(selector=UNLABELLED, minAvailable=5)], {"labels": {}}, False),
    "minAvailable is reached": ([budget(minAvailable=1)], {}, True),
    "minAvailable is not": ([budget(minAvailable=0)], {}, False),
    "a percentage is rounded up": ([budget(minAvailable="1%")], REPLICA, True),
    "maxUnavailable": ([budget(maxUnavailable=1)], REPLICA, False),
    "a missing replica uses it up": ([budget(maxUnavailable=1), replica_set(2)], REPLICA, True),
    "it needs a controller": ([budget(maxUnavailable=1)], {}, True),
    "with a scale": ([budget(maxUnavailable=1)], owned_by("Job", api_version="batch/v1"), True),
}


@pytest.mark.parametrize(("objects", "meta", "is_spared"), BUDGETS.values(), ids=BUDGETS)
def test_a_budget_spares_its_pod(objects, meta, is_spared):
    pods = old("a1", labels=DB, meta=meta), old("b1", priority=5, labels={"app": "web"}), new()
    assert brief(outcome_of(*NODES, *objects, *pods)) == ("b b1" if is_spared else "a a1")


def test_a_budget_gives_way_if_it_must():
    assert brief(outcome_of(*NODES, budget(minAvailable=1), old("a1", labels=DB), FULL, new())) == "a a1"


def test_a_victim_uses_up_the_budget_on_other_nodes():
    pods = old("a1", labels=DB, day=2), old("b1", labels=DB), old("c1", priority=5), new(8, "first"), new(8, "second")
    planner = planner_of([*NODES, node("c"), budget(minAvailable=1), *pods])
    assert [brief(place(planner, each)) for each in planner.scenario.turns()[3:]] == ["a a1", "c c1"]
