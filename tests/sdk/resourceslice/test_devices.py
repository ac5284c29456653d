import enum

import pytest

from kubedevice import Capacity, Counters, Device, Taint, Version
from kubedevice.model.codec import to_json
from kubedevice.sdk.resourceslice.devices import valid_devices


class Colour(enum.StrEnum):
    RED = "red"


def counters(total=4, used=None):
    return [Counters("set", total={"slots": total}, used=used or {"slots": 1})]


@pytest.mark.parametrize(
    ("fields", "entry"),
    [
        (
            {"attributes": {"i": 1, "b": True, "s": Colour.RED, "v": Version("1.0.0")}},
            {"attributes": {"i": {"int": 1}, "b": {"bool": True}, "s": {"string": "red"}, "v": {"version": "1.0.0"}}},
        ),
        ({"capacity": {"a": "1024Mi", "b": 0.5}}, {"capacity": {"a": {"value": "1Gi"}, "b": {"value": "500m"}}}),
        ({"numa_nodes": [1]}, {"attributes": {"resource.kubernetes.io/numaNode": {"int": 1}}}),
        ({"numa_nodes": [0, 1]}, {}),
        (
            {"binding_conditions": ["Up"], "binding_failure_conditions": ["Down"]},
            {"bindsToNode": True, "bindingConditions": ["Up"], "bindingFailureConditions": ["Down"]},
        ),
        ({"taints": [Taint("hot")]}, {"taints": [{"key": "hot", "effect": "NoSchedule"}]}),
        (
            {"counters": counters()},
            {"consumesCounters": [{"counterSet": "set", "counters": {"slots": {"value": "1"}}}]},
        ),
        (
            {
                "shared": True,
                "capacity": {"a": Capacity(8, default=0, min=0), "b": Capacity(8, default=2, choices=[2])},
            },
            {
                "allowMultipleAllocations": True,
                "capacity": {
                    "a": {"value": "8", "requestPolicy": {"default": "0", "validRange": {"min": "0"}}},
                    "b": {"value": "8", "requestPolicy": {"default": "2", "validValues": ["2"]}},
                },
            },
        ),
    ],
)
def test_a_device_in_a_slice(fields, entry):
    [offer], _ = valid_devices([Device("d", **fields)])
    assert to_json(offer.entry) == {"name": "d", **entry}


@pytest.mark.parametrize(
    ("device", "message"),
    [
        (Device("GPU_0"), "name: Invalid value"),
        (Device(7), "name must be str, not int"),
        (Device("good"), "an earlier device has the same name"),
        (Device("d", attributes={"speed": 1.5}), "attributes[speed] must be str, int, bool or Version, not float"),
        (Device("d", attributes={"has-dash": 1}), "attributes[has-dash]"),
        (Device("d", attributes={"big": 2**63}), "must fit in 64 bits"),
        (Device("d", attributes={"long": "x" * 65}), "64 bytes"),
        (Device("d", attributes=["a"]), "attributes must be a dict, not list"),
        (Device("d", capacity={"memory": "80GB"}), "capacity[memory]: '80GB' is not a quantity"),
        (Device("d", capacity={"memory": Capacity(8, default=1)}), "needs shared=True"),
        (Device("d", numa_nodes=0), "numa_nodes must be a list"),
        (Device("d", numa_nodes=[-1]), "numa_nodes must hold numbers from 0 up"),
        (Device("d", resource=None), "resource must be str"),
        (Device("d", plugin_id=3), "plugin_id must be str"),
        (Device("d", binding_conditions="Up"), "binding_conditions must be a list"),
        (Device("d", binding_conditions=["Up"]), "go together"),
        (Device("d", taints=[Taint("hot", effect="None")]), "must be NoSchedule or NoExecute"),
        (Device("d", taints=["hot"]), "taints[0] must be Taint, not str"),
        (Device("d", taints=[Taint(f"t{index}") for index in range(5)]), "more than 4 taints"),
        (Device("d", counters=counters(total=5)), "another total"),
        (Device("d", counters=counters(used={"other": 1})), "must name a counter of the set"),
    ],
)
def test_an_invalid_device_is_left_out_alone(device, message):
    offers, [problem] = valid_devices([Device("good", counters=counters()), device])
    assert [each.entry.name for each in offers] == ["good"]
    assert message in problem
