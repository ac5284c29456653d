"""`pack` only chooses among valid placements, and refuses a pod only if the default cycle does in the same state."""

import random
from collections import Counter

import pytest

import kubedevice
from kubedevice.simulation.planner import Planner
from tests.oracle.generator import generate
from tests.scheduling.pack.builders import PLUGIN, asking, partitioned, plugin, profile, shared, units, whole
from tests.support.manifests import DRIVER, device_class, scenario_of, template, wish
from tests.support.random_placement import RandomCluster, constants


def random_request(dice):
    count = dice.choice((1, 1, 1, 2, 3))
    return dice.choice([wish(count), units(dice.randint(1, 9), count), profile(dice.choice(("1g", "2g")), count)])


def random_objects(seed):
    dice, objects = random.Random(seed), [device_class()]
    kinds = [(whole, 8), (shared, 4), (partitioned, 3), (plugin, 4)]
    for number, (make, most) in enumerate([*kinds, *dice.choices(kinds, k=3)]):
        objects += make(f"n{number}", dice.randint(1, most), cpu=dice.choice((8, 32)))
    for number in range(6):
        requests = [
            [random_request(dice), random_request(dice)] if dice.random() < 0.2 else random_request(dice)
            for _ in range(dice.choice((1, 1, 2)))
        ]
        rule = dice.choice([None, None, "matchAttribute", "distinctAttribute"])
        objects.append(template(f"t{number}", *requests, constraints=[{rule: f"{DRIVER}/numa"}] if rule else []))
    for number in range(30):
        wanted = {"template": f"t{dice.randrange(6)}"} if dice.random() < 0.8 else {"of_plugin": dice.randrange(3)}
        objects.append(asking(f"p{number}", cpu=dice.randint(1, 4), **wanted))
    return objects


def drawn_by(spec, allocation, devices):
    """Checks one claim's devices against its spec, and yields what they take, each with all that there is of that."""
    results = allocation["devices"]["results"]
    for request in spec["requests"]:
        own = [each for each in results if each["request"].partition("/")[0] == request["name"]]
        (name,) = {each["request"].partition("/")[2] for each in own}
        asked = request.get("exactly") or next(each for each in request["firstAvailable"] if each["name"] == name)
        assert len({each["device"] for each in own}) == len(own) == asked["count"]
        for found in (devices[each["device"]] for each in own):
            for each in asked.get("selectors", ()):
                assert f'"{found["attributes"]["profile"]["string"]}"' in each["cel"]["expression"]
            if found.get("allowMultipleAllocations"):
                yield found["name"], int(asked.get("capacity", {"requests": {"units": 10}})["requests"]["units"]), 10
                continue
            assert "capacity" not in asked
            yield found["name"], 1, 1
            for use in found.get("consumesCounters", ()):
                yield from (((use["counterSet"], counter), 1, 1) for counter in use["counters"])
    values = [devices[each["device"]]["attributes"]["numa"]["int"] for each in results]
    for each in spec["constraints"]:
        assert len(set(values)) == (1 if "matchAttribute" in each else len(values))


@pytest.mark.parametrize("seed", range(15))
def test_nothing_is_given_twice_and_every_request_is_met(seed):
    objects = random_objects(seed)
    by_name = {(each["kind"], each["metadata"]["name"]): each for each in objects}
    answer, taken = kubedevice.plan(objects, policy="pack").to_dict(), Counter()
    for placed in (each for each in answer["pods"] if each["verdict"] == "fits"):
        node, spec = placed["node"], by_name["Pod", placed["name"]]["spec"]
        room, resources = by_name["Node", node]["status"]["allocatable"], spec["containers"][0]["resources"]
        amounts = resources["requests"] | resources["limits"]
        draws = [(name, int(amounts.get(name, 0)), int(room.get(name, 0))) for name in ("cpu", PLUGIN)]
        for entry in spec["resourceClaims"]:
            claim = by_name["ResourceClaimTemplate", entry["resourceClaimTemplateName"]]["spec"]["spec"]["devices"]
            devices = {each["name"]: each for each in by_name["ResourceSlice", f"{node}-{DRIVER}"]["spec"]["devices"]}
            assert {each["pool"] for each in placed["allocations"]["c"]["devices"]["results"]} == {node}
            draws += drawn_by(claim, placed["allocations"]["c"], devices)
        for what, amount, size in draws:
            taken[node, what] += amount
            assert taken[node, what] <= size, placed["name"]
    assert any(what not in ("cpu", PLUGIN) for _, what in taken)


def with_every_filter(seed):
    dice = RandomCluster(seed)
    return [*constants(), *dice.objects, *(dice.pod() for _ in range(25))]


def with_every_kind_of_device(seed):
    return generate("1.37", seed).manifests


CASES = [
    *((random_objects, seed) for seed in range(10)),
    *((with_every_filter, seed) for seed in range(6)),
    *((with_every_kind_of_device, seed) for seed in range(60)),
]


def alternatives(outcome):
    return sum(choice.option for choice in outcome.fit.solution.choices) if outcome.fit else 0


@pytest.mark.parametrize(("make", "seed"), CASES)
def test_the_verdict_is_that_of_the_default_cycle_in_the_same_state(make, seed):
    scenario = scenario_of(*make(seed))
    packing, plain = Planner(scenario, policy="pack"), Planner(scenario)
    for pod in scenario.turns():
        ours, theirs = packing.decide(pod), plain.decide(pod)
        assert (ours.verdict, ours.message, ours.victims) == (theirs.verdict, theirs.message, theirs.victims)
        assert alternatives(ours) <= alternatives(theirs)
        if ours.node and not ours.victims:
            assert plain.decide(pod, within=plain.snapshot.named([ours.node])).node == ours.node
        for each in (packing, plain):
            each.commit(pod, ours) if ours.node else each.leave_pending(pod)


@pytest.mark.parametrize("seed", range(4))
def test_what_is_remembered_from_pod_to_pod_changes_no_answer(seed):
    scenario, history = scenario_of(*random_objects(seed)), []
    planner = Planner(scenario, policy="pack")
    for pod in scenario.turns():
        fresh = planner.restarted()
        for each in history:
            fresh.commit(*each)
        with planner.snapshot.transaction():
            for other in scenario.pods[-2:]:
                if (trial := planner.decide(other)).node and other.key not in planner.snapshot.node_of:
                    planner.commit(other, trial)
        outcome = planner.decide(pod)
        assert outcome == fresh.decide(pod), pod.name
        if outcome.node:
            planner.commit(pod, outcome)
            history.append((pod, outcome))
