"""Sharing work among like nodes must change no answer, down to the last word of a reason."""

import random

import pytest

import kubedevice
from kubedevice.allocator import Reads
from kubedevice.scheduling import ranking
from kubedevice.scheduling.plugins import node_resources_fit
from tests.support.manifests import (
    DRIVER,
    A,
    device,
    device_class,
    holding,
    node,
    pod,
    resource_slice,
    running,
    template,
    wish,
)

RESOURCE = "example.com/gpu"
WISHES = [None, f'{A}.model == "big"', f'{A}.model == "bgi"', f"{A}.size >= 2", f"{A}.size >= 9", f"has({A}.rare)"]


def machine(dice, name):
    """There are few kinds, so most have others like them, and each oddity sets one apart."""
    model, size = dice.choice([("small", 1), ("big", 2)])
    attributes = {"model": model, "size": size} | ({"rare": True} if dice.random() < 0.1 else {})
    per_numa, is_partitioned = dice.choice([2, 2, 2, 1]), dice.random() < 0.25
    uses = {"card": {"slices": 1}} if is_partitioned else None
    devices = [
        device(f"gpu-{i}", attributes | {"uuid": f"{name}-{i}", "numa": i // per_numa}, uses=uses) for i in range(4)
    ]
    if dice.random() < 0.15:
        devices[0]["taints"] = [{"key": "degraded", "effect": "NoSchedule"}]
    counters = {"card": {"slices": dice.choice([2, 3])}} if is_partitioned else None
    yield resource_slice(devices, on=name, counters=counters, of=dice.choice([1] * 9 + [2]))
    room = {"cpu": dice.choice(["2", "4", "8"])} | ({RESOURCE: "1"} if dice.random() < 0.2 else {})
    yield node(name, {"zone": dice.choice("ab")}, room)
    for card in dice.sample(range(1, 4), dice.choice([1, 2, 2])):
        holder = f"{name}-{card}"
        yield holding(holder, f"gpu-{card}", pool=name, reserved_for=[holder])
        yield running(holder, name, claims=[holder], limits={"cpu": "1"}, priority=dice.choice([0, 0, 5]))


def waiting(dice, name):
    constraints = [{"matchAttribute": f"{DRIVER}/numa"}] * (dice.random() < 0.4)
    yield template(name, wish(dice.randint(1, 4), dice.choice(WISHES)), constraints=constraints)
    limits, selector = {"cpu": str(dice.randint(1, 7))}, {"zone": "a"} if dice.random() < 0.3 else {}
    if dice.random() < 0.2:
        yield pod(name, limits=limits | {RESOURCE: str(dice.randint(1, 4))}, nodeSelector=selector)
    else:
        yield pod(name, templates=[name], limits=limits, nodeSelector=selector)


@pytest.mark.parametrize("seed", range(4))
def test_the_answers_are_those_of_looking_at_each_node(seed, monkeypatch):
    dice = random.Random(seed)
    objects = [device_class(extendedResourceName=RESOURCE)]
    objects += (each for number in range(40) for each in machine(dice, f"n{number}"))
    objects += (each for number in range(10) for each in waiting(dice, f"p{number}"))
    shared = kubedevice.plan(objects, explain=True)
    monkeypatch.setattr(Reads, "of", lambda demand: None)
    for module in (ranking, node_resources_fit):
        monkeypatch.setattr(module, "_MANY_NODES", 1000)
    assert kubedevice.plan(objects, explain=True).to_dict() == shared.to_dict()
    assert {each.fits for each in shared.pods if each.name.startswith("p")} == {True, False}
