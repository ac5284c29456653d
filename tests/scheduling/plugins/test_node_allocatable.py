import random

import pytest

import kubedevice
from kubedevice.model.codec import to_json
from kubedevice.model.releases import RELEASES
from kubedevice.scheduling.claim_costs import extra_resources
from tests.support.manifests import (
    claim,
    device,
    device_class,
    holding,
    node,
    place,
    plan,
    pod,
    resource_slice,
    running,
    template,
    wish,
)
from tests.support.scheduling import outcome_of, planner_of, plugin_scores

BASE = node(), device_class(), template("t", wish())


def mapping(resource="cpu", **fields):
    return {"nodeAllocatableResources": {resource: {"mapping": fields}}}


def overhead(resource="cpu", **fields):
    return {"nodeAllocatableResources": {resource: {"overhead": fields}}}


def of_136(**fields):
    return {"nodeAllocatableResourceMappings": {"cpu": fields}}


def offering(cost, count=4, on="node-1", **fields):
    return resource_slice([device(f"gpu-{i}", **cost, **fields) for i in range(count)], on)


def using(name, cpu, entry="t", limits=None):
    claims = [{"name": entry}] if entry else []
    return {
        "name": name,
        "image": "x",
        "resources": {"requests": {"cpu": cpu}, "claims": claims, "limits": limits or {}},
    }


def new(cpu, name="new", **spec):
    return pod(name, templates=["t"], **({"containers": [using("main", cpu)]} | spec))


def explained(*objects):
    return kubedevice.plan(*objects, explain=True).pods[-1]


SHAREABLE = {"capacity": {"cores": 100}, "allowMultipleAllocations": True}
TWO_USERS = [using("a", "0"), using("b", "0"), using("c", "0", entry="")]
# The devices, the request, the pod's other containers, and how many of the node's 8 CPUs the devices cost.
COSTS = {
    "1.36, by device": (offering(of_136(allocationMultiplier="3")), wish(2), [], 6),
    "1.36, one for each by default": (offering(of_136()), wish(3), [], 3),
    "1.36, by capacity": (
        offering(of_136(capacityKey="cores", allocationMultiplier="2"), **SHAREABLE),
        wish(capacity={"cores": "3"}),
        [],
        6,
    ),
    "by device": (offering(mapping(deviceMultiplier="2")), wish(2), TWO_USERS, 4),
    "by capacity": (
        offering(mapping(capacityKey="cores", capacityMultiplier="500m"), **SHAREABLE),
        wish(capacity={"cores": "10"}),
        [],
        5,
    ),
    "overhead": (offering(overhead(perPod="1", perContainer="2")), wish(), TWO_USERS, 7),
    "overhead of each device": (offering(overhead(perPod="1", perContainer="1")), wish(3), [], 6),
}


@pytest.mark.parametrize(("devices", "asked", "others", "cost"), COSTS.values(), ids=COSTS)
def test_the_cost_adds_to_the_requests(devices, asked, others, cost):
    def outcome(millicores):
        containers = [using("main", f"{millicores}m"), *others]
        return outcome_of(node(), device_class(), devices, template("t", asked), new("", containers=containers))

    assert outcome((8 - cost) * 1000).verdict == "fits"
    assert outcome((8 - cost) * 1000 + 1).message == "0/1 nodes are available: 1 Insufficient cpu"


@pytest.mark.parametrize(
    ("cost", "recorded"),
    [
        (of_136(allocationMultiplier="2"), {"resources": {"cpu": "2"}}),
        (mapping(deviceMultiplier="2"), {"mapping": [{"name": "cpu", "quantity": "2"}]}),
        (overhead("memory", perPod="1Gi"), {"overhead": [{"name": "memory", "perPod": "1Gi"}]}),
    ],
)
def test_the_status_has_the_form_of_the_release(cost, recorded):
    containers = [using("main", "1", "c")]
    outcome = outcome_of(*BASE, offering(cost), claim("c", wish()), pod("new", ["c"], containers=containers))
    assert [to_json(each) for each in outcome.node_allocatable] == [
        {"resourceClaimName": "c", "containers": ["main"]} | recorded
    ]


def test_a_placed_pod_keeps_its_cost_from_later_pods():
    plain = pod("plain", containers=[using("main", "3", entry="")])
    found = plan(*BASE, offering(mapping(deviceMultiplier="2")), new("1", "a"), new("1", "b"), new("1", "c"), plain)
    assert [each.verdict for each in found.values()] == ["fits", "fits", "does-not-fit", "does-not-fit"]


def recording(**status):
    return {"nodeAllocatableResourceClaimStatuses": [{"resourceClaimName": "h", "containers": ["a", "b"]} | status]}


OF_POD = {"requests": {"cpu": "3"}, "limits": {"cpu": "3"}}
OF_CONTAINER = {"containerName": "main", "requests": {"cpu": "1"}, "limits": {"cpu": "3"}}
OF_CLAIM = {"source": {"kind": "ResourceClaim", "name": "h"}, "mapping": [{"name": "cpu", "quantity": "2"}]}
RUNNING = {
    "1.36": (running("old", claims=["h"], status=recording(resources={"cpu": "5"})), 5),
    "a mapping": (running("old", claims=["h"], status=recording(mapping=[{"name": "cpu", "quantity": "4"}])), 4),
    "overhead": (
        running("old", claims=["h"], status=recording(overhead=[{"name": "cpu", "perPod": "1", "perContainer": "2"}])),
        5,
    ),
    "1.38": (running("old", claims=["h"], status={"extraNodeAllocatableResources": [OF_POD, OF_CONTAINER]}), 3),
    "1.38, by claim": (running("old", claims=["h"], status={"extraNodeAllocatableResources": [OF_CLAIM]}), 2),
    "bound before the gate was on": (running("old", claims=["h"]), 0),
    "written by hand": (running("old", claims=["h"], meta={"resourceVersion": ""}), 6),
}


@pytest.mark.parametrize(("old", "held"), RUNNING.values(), ids=RUNNING)
def test_a_running_pod_holds_what_its_status_records(old, held):
    objects = *BASE, offering(mapping(deviceMultiplier="6")), holding("h", "gpu-0", reserved_for=["old"]), old
    asking = [pod("new", containers=[using("main", each, entry="")]) for each in (8 - held, f"{8 - held}.001")]
    assert [outcome_of(*objects, each).verdict for each in asking] == ["fits", "does-not-fit"]


def test_the_scheduler_tries_no_other_device_on_the_node():
    devices = [device("dear", **mapping(deviceMultiplier="9")), device("cheap", **mapping(deviceMultiplier="1"))]
    assert outcome_of(*BASE, resource_slice(devices), new("1")).verdict == "does-not-fit"
    other = node("node-2"), offering(mapping(deviceMultiplier="1"), on="node-2")
    assert outcome_of(*BASE, resource_slice(devices), *other, new("1")).node == "node-2"


def test_an_extended_resource_costs_too():
    objects = node(), device_class(extendedResourceName="example.com/gpu"), offering(mapping(deviceMultiplier="3"))
    verdicts = [outcome_of(*objects, pod("new", limits={"example.com/gpu": each})).verdict for each in (2, 3)]
    assert verdicts == ["fits", "does-not-fit"]


@pytest.mark.parametrize(
    ("cost", "codes"),
    [
        (overhead(perPod="3"), [None, None, "node-resource"]),
        (mapping(deviceMultiplier="1"), [None, "claim-not-shareable", "claim-not-shareable"]),
        (of_136(), [None, "claim-not-shareable", "claim-not-shareable"]),
    ],
)
def test_only_overhead_is_shared_and_each_pod_pays_it(cost, codes):
    pods = kubedevice.plan(
        *BASE, offering(cost), claim("c", wish()), *(pod(x, ["c"]) for x in "abc"), explain=True
    ).pods
    assert [each.reasons[0].code if each.reasons else None for each in pods] == codes


def test_a_pod_that_the_input_lacks_counts_as_a_sharer():
    objects = *BASE, offering(of_136()), holding("h", "gpu-0", reserved_for=["unseen"]), pod("new", ["h"])
    assert outcome_of(*objects).code == "claim-not-shareable"


def test_why_names_the_cost_and_lowers_the_request_by_it():
    old = running("old", containers=[using("main", "1", entry="")])
    [reason] = explained(*BASE, offering(mapping(deviceMultiplier="5")), old, new("9")).reasons
    assert reason.message.startswith("the pod wants 14 of cpu, of which its devices cost 5; 8 allocatable, 1 held")
    assert reason.fixes == ("in container main, ask for 2 of cpu, not 9 (fits on node-1)",)


TWO = mapping(deviceMultiplier="2")
LIMITED = [using("main", "1", limits={"cpu": "3"})]
FLAWS = {
    "no container names it in 1.36": (of_136(), {"containers": [using("a", "1", "")]}, "a container must list"),
    "which later releases allow": (TWO, {"containers": [using("a", "1", "")]}, ""),
    "the pod's request is too low": (TWO, {"resources": {"requests": {"cpu": "2"}}}, "request for cpu is 2"),
    "it covers the devices, and nothing adds": (
        TWO,
        {"resources": {"requests": {"cpu": "8"}}},
        "",
    ),
    "the pod's limit is too low": (
        TWO,
        {"resources": {"requests": {"cpu": "3"}, "limits": {"cpu": "4"}}, "containers": LIMITED},
        "limit for cpu is 4, and the container main and its devices need 5",
    ),
    "a capacity that nobody consumes": (mapping(capacityKey="cores", capacityMultiplier="1"), {}, "must mend"),
}


@pytest.mark.parametrize(("cost", "spec", "says"), FLAWS.values(), ids=FLAWS)
def test_flaws_of_the_pod_or_the_driver(cost, spec, says):
    answer = explained(*BASE, offering(cost, capacity={"cores": 4}), new("1", **spec))
    assert answer.fits == (not says)
    assert [(each.code, says in each.message) for each in answer.reasons] == [("device-cost", True)] * bool(says)


def test_an_unknown_cost_on_any_node_stops_the_pod():
    flawed = offering(mapping(capacityKey="cores", capacityMultiplier="1"), on="node-2", capacity={"cores": 4})
    assert outcome_of(*BASE, offering({}), node("node-2"), flawed, new("1")).verdict == "error"


def test_preemption_makes_room_for_the_cost():
    victims = [running(name, priority=rank, containers=[using("main", "2", "")]) for rank, name in enumerate("abc")]
    outcome = outcome_of(
        *BASE, offering(mapping(deviceMultiplier="4")), *victims, new("1", priority=9, meta={"resourceVersion": "7"})
    )
    assert [each.name for each in outcome.victims] == ["b", "a"]


def test_a_victim_frees_what_its_devices_cost():
    old = running("old", claims=["h"], status=recording(resources={"cpu": "6"}))
    objects = *BASE, offering(of_136(allocationMultiplier="6")), holding("h", "gpu-0", reserved_for=["old"]), old
    assert [
        each.name for each in outcome_of(*objects, new("1", priority=9, meta={"resourceVersion": "7"})).victims
    ] == ["old"]


def test_room_that_is_kept_for_a_nominated_pod_counts():
    waiting = pod("waiting", status={"nominatedNodeName": "node-1"}, containers=[using("main", "4", entry="")])
    objects = *BASE, offering(mapping(deviceMultiplier="4")), waiting
    assert [outcome_of(*objects, new(each)).verdict for each in "01"] == ["fits", "does-not-fit"]


def test_headroom_counts_the_cost():
    [room] = kubedevice.plan(*BASE, offering(mapping(deviceMultiplier="2"), 8), new("0"), headroom=True).headroom
    assert (room.more, room.limit.code) == (3, "node-resource")


@pytest.mark.parametrize("seed", range(15))
def test_the_cached_answer_is_that_of_asking_every_node(seed):
    dice, names = random.Random(seed), ["a", "b", "c", "d"]

    def devices():
        return [device(f"gpu-{i}", **mapping(deviceMultiplier=str(dice.randint(1, 5)))) for i in range(3)]

    slices = [*(resource_slice(devices(), each) for each in names), resource_slice(devices(), None, allNodes=True)]
    pods = [new(dice.choice("012"), f"p{i}") for i in range(24)]
    planner = planner_of([*map(node, names), *BASE[1:], *slices, *pods], release=RELEASES[37])
    placed = []
    for each in planner.scenario.turns():
        scores = {name: sum(found.values()) for name, found in plugin_scores(planner, each).items()}
        outcome = place(planner, each)
        assert scores.get(outcome.node) == max(scores.values(), default=None)
        placed += [each] * bool(outcome.node)
        if placed and dice.random() < 0.3:
            planner.delete(placed.pop(dice.randrange(len(placed))))
        assert min(info.left["cpu"] for info in planner.snapshot.nodes.values()) >= 0


ON = "DRANodeAllocatableResources=true"
EACH = overhead(perPod="1", perContainer="2")


def declaring(*features):
    host = node()
    host["status"]["declaredFeatures"] = list(features)
    return host


def naming(name, request):
    return {"name": name, "image": "x", "resources": {"claims": [{"name": "t", "request": request}]}}


# The requests, the pod, and its cost in 1.37 and in 1.38.
CHANGED = {
    "an init container": ([wish()], new("0", initContainers=[using("first", "0")]), 5, 3),
    "a sidecar": ([wish()], new("0", initContainers=[using("side", "0") | {"restartPolicy": "Always"}]), 5, 5),
    "one of two requests": ([wish(), wish()], new("", containers=[naming("main", "r0")]), 6, 4),
    "an extended resource": ([wish()], pod("new", limits={"example.com/gpu": 1}), 1, 3),
}


@pytest.mark.parametrize(("requests", "asker", "before", "after"), CHANGED.values(), ids=CHANGED)
def test_1_38_charges_the_containers_that_use_a_device_together(requests, asker, before, after):
    host, served = declaring("DRAExtraNodeAllocatableResources"), device_class(extendedResourceName="example.com/gpu")
    objects = host, served, offering(EACH), template("t", *requests), asker
    for release, cost in ("1.37", before), ("1.38", after):
        others = (pod(name, containers=[using("main", cpu, "")]) for name, cpu in [("x", 9 - cost), ("y", 8 - cost)])
        pods = kubedevice.plan(*objects, *others, release=release, feature_gates=ON).pods
        assert [each.fits for each in pods] == [True, False, True]


def test_1_38_records_the_pod_and_each_container():
    asker = new("0", initContainers=[using("first", "0"), using("idle", "0", "")])
    planner = planner_of([*BASE, offering(EACH), asker])
    [found] = planner.scenario.pods
    own = {"requests": {"cpu": "2"}, "limits": {"cpu": "3"}}
    assert to_json(extra_resources(found.spec, planner.decide(found).node_allocatable, RELEASES[38])) == [
        OF_POD,
        *({"containerName": name} | own for name in ("first", "main")),
    ]


@pytest.mark.parametrize(
    ("features", "codes"),
    [(["DRAExtraNodeAllocatableResources"], []), (["DRANodeAllocatableResources"], ["node-feature"])],
)
def test_a_node_of_1_38_must_declare_that_it_bears_costs(features, codes):
    objects = declaring(*features), *BASE[1:], offering(EACH), new("0")
    [found] = kubedevice.plan(*objects, release="1.38", feature_gates=ON, explain=True).pods
    assert (found.fits, [each.code for each in found.reasons]) == (not codes, codes)
