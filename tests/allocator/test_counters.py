"""Counters in Kubernetes 1.38, where a device's amount can never be had."""

import pytest

import kubedevice
from tests.allocator.cases import NO
from tests.allocator.test_releases import BY_REQUEST, functions, objects, outcome, rate, with_counters
from tests.support.manifests import brief, device, resource_slice, wish

OVERSIZED = with_counters([device("big", uses={"card": {"slots": 9}}), device("plain")], {"card": {"slots": 8}})
OFF_POLICY = with_counters(
    [device("odd", uses={"card": {"slots": 3}}), device("plain")],
    {"card": {"slots": {"value": "8", "consumptionPolicy": {"default": "2", "validValues": ["1", "2"]}}}},
)
ROWS = {
    "all leaves out a device that the request is too much for": (
        objects([*functions(1), resource_slice([device("z", None, {"rate": 200})], pool="z")], rate("110", "all")),
        "r0=z",
    ),
    "all counts a device that its counter cannot hold": (objects(OVERSIZED, wish("all")), NO),
    "admin access can have that device": (objects(OVERSIZED, wish(adminAccess=True)), "r0=big"),
    "the policy refuses a fixed amount": (objects(OFF_POLICY, wish()), "r0=plain"),
    "all counts that device too": (objects(OFF_POLICY, wish("all")), NO),
    "admin access has no policy": (objects(OFF_POLICY, wish(adminAccess=True)), "r0=odd"),
}


@pytest.mark.parametrize("name", ROWS)
def test_answer(name):
    found, expected = ROWS[name]
    assert brief(outcome(found, 38, BY_REQUEST)) == expected


def test_admin_access_is_held_to_the_whole_counter_before_1_38():
    assert brief(outcome(objects(OVERSIZED, wish(adminAccess=True)), 37)) == "r0=plain"


def test_the_reason_names_the_policy():
    first = kubedevice.plan(objects(OFF_POLICY, wish(2)), explain=True).pods[-1].reasons[0]
    assert first.code == "counters"
    assert "a counter's consumptionPolicy refuses the amount of odd" in first.message
