import random

import pytest

from kubedevice.analysis.permissions import Gap
from kubedevice.analysis.planning import answer
from kubedevice.analysis.question import Question
from kubedevice.model.core import Pod
from kubedevice.model.quantity import Quantity
from kubedevice.usage.report import Selection, report
from tests.support.manifests import (
    A,
    device,
    device_class,
    gpus,
    holding,
    manifest,
    node,
    pod,
    resource_slice,
    running,
    selectors,
    template,
    wish,
)
from tests.usage.samples import GPU, PARTS, RULE, inputs_of, usage_of

DEDICATED = {"key": "dedicated", "effect": "NoSchedule"}
TOLERANT = [{"key": "dedicated", "operator": "Exists"}]
EIGHT = [resource_slice(gpus(8)), device_class(), holding("c", "gpu-0", "gpu-1")]


def fragmentation(*objects, **selection):
    [found] = report(usage_of(*objects), Selection(**selection)).fragmentation
    return found


def holder(cpu="2", memory="1Gi", **spec):
    return running("p", claims=["c"], limits={"cpu": cpu, "memory": memory}, **spec)


def costing(cpu):
    cost = {"cpu": {"mapping": {"deviceMultiplier": cpu}}}
    host = node()
    host["status"]["declaredFeatures"] = ["DRANodeAllocatableResources"]
    return host, resource_slice([device(f"gpu-{i}", nodeAllocatableResources=cost) for i in range(8)])


NOMINATED = pod("next", limits={"cpu": "3"}, status={"nominatedNodeName": "node-1"}, meta={"resourceVersion": "1"})
CASES = {
    "room for all": ([node(), *EIGHT, holder()], 4, 4, {}),
    "short of CPU": ([node(), *EIGHT, holder(cpu="4")], 2, 4, {"cpu": 4}),
    "shorter of memory": ([node(), *EIGHT, holder(cpu="4", memory="5Gi")], 1, 4, {"memory": 5}),
    "filled by a pod without devices": ([node(), *EIGHT[:2], running("web", limits={"cpu": "8"})], 0, 8, {"cpu": 8}),
    "no place for a pod": ([node(room={"pods": "1"}), *EIGHT, holder()], 0, 0, {"pods": 6}),
    "cordoned": ([node(unschedulable=True), *EIGHT, holder(cpu="8")], 0, 0, {}),
    "a taint that holders tolerate": ([node(taints=[DEDICATED]), *EIGHT, holder(tolerations=TOLERANT)], 4, 4, {}),
    "or only by tolerating all": (
        [node(taints=[DEDICATED]), *EIGHT, holder(tolerations=[{"operator": "Exists"}])],
        0,
        0,
        {"taints": 6},
    ),
    "the taint of the resource": ([node(room={GPU: "2"}, taints=[DEDICATED | {"key": GPU}])], 2, 2, {}),
    "a tainted device": ([*EIGHT[:2], RULE], 4, 4, {}),
    "partitions": ([PARTS, device_class()], 2, 2, {}),
    "an incomplete pool": ([resource_slice(gpus(8), of=2), device_class()], 0, 0, {}),
    "a pool of all nodes": ([node(), resource_slice(gpus(2), None, allNodes=True), device_class()], 2, 2, {}),
    "a claim that the input lacks": ([*EIGHT[:2], running("p", claims=["absent"])], 0, 0, {}),
    "room that is kept for a nominated pod": ([node(), *EIGHT, holder(), NOMINATED], 2, 4, {"cpu": 3}),
    "devices that cost CPU": ([*costing("2"), device_class()], 2, 4, {"cpu": 5}),
}


@pytest.mark.parametrize(("objects", "largest", "without_requests", "stranded"), CASES.values(), ids=CASES)
def test_one_node(objects, largest, without_requests, stranded):
    found = fragmentation(*objects)
    assert found.nodes == {str(size): int(size <= largest) for size in (1, 2, 4, 8)}
    assert found.nodes_without_requests == {str(size): int(size <= without_requests) for size in (1, 2, 4, 8)}
    assert {cause: count for cause, count in found.stranded.items() if count} == stranded


def test_the_measure_is_the_median_for_each_device_in_the_whole_cluster():
    objects = [node(name, room={GPU: "8", "cpu": "99", "memory": "99Gi"}) for name in "ab"]
    for name, count, cpu in (("p", 1, 1), ("q", 2, 6), ("r", 4, 80)):
        objects.append(running(name, "a", limits={GPU: count, "cpu": cpu, "memory": "4Gi"}))
    found = fragmentation(*objects, nodes=["b"])
    assert {name: str(each) for name, each in found.requests_per_device.items()} == {"cpu": "3", "memory": "2Gi"}
    assert list(found.nodes.values()) == [1, 1, 1, 1]


def test_a_class_on_which_the_scheduler_fails_fits_nowhere():
    broken = manifest("DeviceClass", "gpu", spec={"selectors": selectors(f"{A}.index >= 0")})
    usage = usage_of(broken, resource_slice(gpus(1), "a"), resource_slice([device("plain")], "b"))
    assert (usage.room["gpu"].nodes, "the scheduler fails" in usage.warnings[0]) == ({}, True)


def test_nothing_is_said_if_pods_are_hidden():
    assert report(usage_of(*EIGHT, gaps=[Gap(Pod)]), Selection()).fragmentation is None


def a_fleet(chance, is_plugin):
    objects = [] if is_plugin else [device_class()]
    for name in "abcde":
        size, held = chance.choice([4, 8, 12]), chance.randrange(4)
        taints = [[], [], [], [DEDICATED], [DEDICATED | {"key": "repair"}]]
        taints = chance.choice([*taints, [DEDICATED | {"key": "node.kubernetes.io/unreachable"}]])
        room = {
            "cpu": "32",
            "memory": "32Gi",
            "pods": chance.choice(["4", "110"]),
            **({GPU: size} if is_plugin else {}),
        }
        objects.append(node(name, {"name": name}, room, taints=taints, unschedulable=chance.random() < 0.1))
        objects += [] if is_plugin else [resource_slice(gpus(size), name)]
        for number in range(2):
            limits = {"cpu": f"{chance.randrange(1, 16000)}m", "memory": f"{chance.randrange(1, 16000)}Mi"}
            claims = [name] * bool(held and number and not is_plugin)
            objects += (holding(name, *(f"gpu-{i}" for i in range(held)), pool=name) for _ in claims)
            limits |= {GPU: held} if held and number and is_plugin else {}
            objects.append(running(f"{name}{number}", name, claims=claims, limits=limits, tolerations=TOLERANT))
    return objects


@pytest.mark.parametrize("is_plugin", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_plan_says_the_same_of_such_a_pod(seed, is_plugin):
    objects = a_fleet(random.Random(seed), is_plugin)
    found = fragmentation(*objects)

    def workload(size, requests, on):
        """With no replicas, so that each is judged against the cluster as it is."""
        limits = {name: str(Quantity(each.nanos * size)) for name, each in requests.items()}
        spec = pod(
            "",
            templates=[] if is_plugin else [f"t{size}"],
            limits=limits | ({GPU: size} if is_plugin else {}),
            tolerations=TOLERANT if found.tolerates else [],
            nodeSelector={"name": on},
        )["spec"]
        name = f"{on}-{size}-{len(requests)}"
        own = {"metadata": {"labels": {"app": name}}, "spec": spec}
        return manifest(
            "Deployment", name, spec={"replicas": 0, "selector": {"matchLabels": {"app": name}}, "template": own}
        )

    measures, sizes = (found.requests_per_device, {}), (1, 2, 4, 8)
    asked = [workload(size, each, on) for size in sizes for each in measures for on in "abcde"]
    asked += [template(f"t{size}", wish(size)) for size in sizes]
    plan = answer(inputs_of(*objects, *asked), Question(headroom=True), lambda *_: None)
    more = {each.name: each.more for each in plan.headroom if each.kind == "Deployment"}
    for counts, requests in zip((found.nodes, found.nodes_without_requests), measures, strict=True):
        assert counts == {str(n): sum(more[f"{on}-{n}-{len(requests)}"] > 0 for on in "abcde") for n in sizes}
    for each in (x for x in objects if x["kind"] == "Node"):
        each["status"]["allocatable"]["pods"] = "110"
    roomy = answer(inputs_of(*objects, *asked), Question(headroom=True), lambda *_: None)
    free = sum(each.more for each in roomy.headroom if each.name.endswith("-1-0"))
    assert sum(found.stranded[x] for x in ("cpu", "memory", "pods")) == free - sum(more[f"{x}-1-2"] for x in "abcde")
