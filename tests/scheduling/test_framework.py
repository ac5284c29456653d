import random

import pytest

import kubedevice
from kubedevice.scheduling.framework import Framework
from kubedevice.simulation.planner import Planner
from tests.support.manifests import (
    A,
    brief,
    claim,
    device,
    device_class,
    gpus,
    holding,
    node,
    place,
    plan,
    pod,
    resource_slice,
    scenario_of,
    template,
    wish,
)

TAINT = [{"key": "team", "value": "red", "effect": "NoSchedule"}]


def affinity(operator, *values):
    term = {"matchExpressions": [{"key": "size", "operator": operator, "values": list(values)}]}
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}


def container(name, cpu, **fields):
    return {"name": name, "image": "busybox", "resources": {"requests": {"cpu": cpu}}, **fields}


@pytest.mark.parametrize(
    ("of_node", "of_pod", "refusal"),
    [
        ({"unschedulable": True}, {}, "were unschedulable"),
        ({"unschedulable": True}, {"tolerations": [{"operator": "Exists"}]}, None),
        ({"taints": TAINT}, {}, "untolerated taint {team: red}"),
        ({"taints": TAINT}, {"tolerations": [{"key": "team", "value": "red"}]}, None),
        ({"taints": [TAINT[0] | {"effect": "PreferNoSchedule"}]}, {}, None),
        ({"taints": TAINT, "unschedulable": True}, {"nodeName": "node-1"}, None),
        ({}, {"nodeName": "elsewhere"}, "didn't match"),
        ({"labels": {"size": "3"}}, {"nodeSelector": {"size": "3"}}, None),
        ({"labels": {"size": "3"}}, {"nodeSelector": {"size": "4"}}, "didn't match"),
        ({"labels": {"size": "3"}}, {"affinity": affinity("Gt", "2")}, None),
        ({"labels": {"size": "3"}}, {"affinity": affinity("NotIn", "3")}, "didn't match"),
        ({}, {"limits": {"cpu": "8"}}, None),
        ({}, {"limits": {"cpu": "8001m"}}, "Insufficient cpu"),
        ({}, {"limits": {"cpu": "8"}, "overhead": {"cpu": "1m"}, "meta": {"resourceVersion": "1"}}, "Insufficient cpu"),
        ({}, {"limits": {"cpu": "5"}, "initContainers": [container("i", "8")]}, None),
        ({}, {"limits": {"cpu": "5"}, "initContainers": [container("i", "4", restartPolicy="Always")]}, "cpu"),
        ({}, {"resources": {"requests": {"memory": "9Gi"}}}, "Insufficient memory"),
        ({"room": {"pods": "0"}}, {}, "Too many pods"),
        ({}, {"limits": {"example.com/usb": "1"}}, "Insufficient example.com/usb"),
        ({}, {"limits": {"hugepages-2Mi": "2Mi", "cpu": "1"}}, "Insufficient hugepages-2Mi"),
        ({"room": {"example.com/usb": "1"}}, {"limits": {"example.com/usb": "1"}}, None),
        ({}, {"schedulingGates": [{"name": "quota"}]}, "scheduling gates: quota"),
        ({}, {"claims": ["absent"]}, 'could not find ResourceClaim "default/absent"'),
        ({}, {"templates": ["absent"]}, 'could not find ResourceClaimTemplate "default/absent"'),
    ],
)
def test_node_filters(of_node, of_pod, refusal):
    outcome = plan(node(**of_node), pod("p", **of_pod))["p"]
    assert outcome.verdict == ("does-not-fit" if refusal else "fits")
    assert (refusal or "") in outcome.message


def fleet(**sizes):
    return [device_class(), *map(node, sizes), *(resource_slice(gpus(size), name) for name, size in sizes.items())]


def test_a_missing_class_is_named():
    outcome = plan(*fleet(a=1), claim("c", wish(of="gpus")), pod("p", ["c"]))["p"]
    assert outcome.message == 'request r0: device class gpus does not exist; did you mean "gpu"?'


def test_fewest_pods_then_name():
    outcomes = plan(*fleet(b=3, a=1), template("t", wish()), *(pod(f"p{i}", templates=["t"]) for i in range(5)))
    assert [each.node for each in outcomes.values()] == ["a", "b", "b", "b", ""]
    assert outcomes["p4"].message == "0/2 nodes are available: 2 cannot allocate all claims"


@pytest.mark.parametrize(("release", "nodes"), [("1.34", ["a", "b", "b"]), ("1.35", ["b", "b", "a"])])
def test_a_better_alternative_is_scored_from_1_35(release, nodes):
    objects = *fleet(a=1, b=4), template("t", [wish(2), wish(1)]), *(pod(n, templates=["t"]) for n in "pqr")
    assert [each.node for each in kubedevice.plan(objects, release=release).pods] == nodes


def test_an_error_on_any_node_stops_the_pod():
    odd = [node("z"), resource_slice([device("bare")], "z")]
    assert plan(*fleet(a=1), *odd, claim("c", wish(1, f"{A}.index == 0")), pod("p", ["c"]))["p"].verdict == "error"


def test_pods_follow_the_claim_that_they_share():
    outcomes = plan(*fleet(a=1, b=1), claim("c", wish()), pod("p", ["c"]), pod("q", ["c"]))
    assert [(each.node, brief(each)) for each in outcomes.values()] == [("a", "r0=gpu-0")] * 2


def test_a_claim_serves_at_most_256_pods():
    world = device_class(), resource_slice(gpus(1)), claim("c", wish())
    outcomes = plan(*world, *(pod(f"p{i}", ["c"]) for i in range(257)))
    assert [each.verdict for each in outcomes.values()] == ["fits"] * 256 + ["does-not-fit"]


def test_a_claim_being_deleted_takes_no_pod():
    dying = holding("c", "gpu-0", pool="a", meta={"deletionTimestamp": "2026-01-01T00:00:00Z"})
    assert "being deleted" in plan(*fleet(a=1), dying, pod("p", ["c"]))["p"].message


def test_an_exhausted_budget_is_never_a_no():
    assert plan(*fleet(a=8), claim("c", wish(8)), pod("p", ["c"]), budget=0)["p"].verdict == "undecided"


@pytest.mark.parametrize("resource", ["example.com/gpu", "deviceclass.resource.kubernetes.io/named"])
def test_extended_resources_come_from_a_class(resource):
    named = device_class("named", extendedResourceName="example.com/gpu")
    outcome = plan(*fleet(a=2), named, pod("p", limits={"cpu": "1", resource: "2"}))["p"]
    assert list(outcome.allocations) == ["extended-resources"]
    assert brief(outcome) == "container-0-request-1=gpu-0 container-0-request-1=gpu-1"


def test_a_device_plugin_comes_before_the_class():
    world = node(room={"example.com/gpu": "1"}), resource_slice(gpus(2))
    pods = [pod(name, limits={"example.com/gpu": "1"}) for name in "pq"]
    outcomes = plan(*world, device_class(extendedResourceName="example.com/gpu"), *pods)
    assert [brief(each) for each in outcomes.values()] == ["fits", "does-not-fit"]


@pytest.mark.parametrize("seed", range(40))
def test_what_is_remembered_between_pods_changes_no_answer(seed):
    chance = random.Random(seed)

    def devices():
        return [device(f"d{i}", {} if chance.random() < 0.04 else {"kind": chance.randrange(3)}) for i in range(5)]

    def some_wish():
        return wish(chance.choice([1, 1, 2]), chance.choice([None, f"{A}.kind == {chance.randrange(3)}"]))

    world = [device_class(), resource_slice(devices()[:2], None, allNodes=True)]
    world += [each for name in "abcd" for each in (node(name), resource_slice(devices(), name))]
    world += [template(f"t{i}", some_wish(), *[[some_wish(), some_wish()]] * (i % 2)) for i in range(3)]
    pods = [pod(f"p{i}", templates=[f"t{chance.randrange(3)}"], limits={"cpu": "2"}) for i in range(16)]
    scenario = scenario_of(*world, *pods)
    remembering, forgetting = Planner(scenario), Planner(scenario)
    for each in scenario.pods:
        forgetting.framework = Framework(forgetting.snapshot)
        expected, got = place(forgetting, each), place(remembering, each)
        assert (got.verdict, got.node, got.allocations) == (expected.verdict, expected.node, expected.allocations)
