import pytest

from kubedevice.conformance.claims import ClaimAllocator
from kubedevice.conformance.harness import node_of
from kubedevice.model.codec import decode
from kubedevice.model.configuration import DEFAULT
from kubedevice.model.slices import ResourceSlice

HALF = {"consumesCounters": [{"counterSet": "card", "counters": {"units": {"value": "1"}}}]}
WHOLE = {"consumesCounters": [{"counterSet": "card", "counters": {"units": {"value": "2"}}}]}
BINDING = {"bindingConditions": ["Ready"], "bindingFailureConditions": ["Failed"]}


@pytest.mark.parametrize(
    ("devices", "count", "expected"),
    [
        ({"whole": WHOLE, "left": HALF, "right": HALF}, 2, ["left", "right"]),
        ({"whole": WHOLE, "left": HALF}, 2, []),
        ({"sick": {"taints": [{"key": "a/b", "effect": "NoSchedule"}]}, "well": {}}, 1, ["well"]),
        ({"shared": {"allowMultipleAllocations": True}}, 2, ["shared", "shared"]),
        ({"slow": BINDING, "ready": {}}, 1, ["ready"]),
        ({"slow": BINDING}, 1, ["slow"]),
    ],
)
def test_claims_get_what_a_scheduler_could_give(devices, count, expected):
    spec = {
        "driver": "Mixed.example.com",
        "nodeName": node_of(DEFAULT).name,
        "pool": {"name": "pool", "resourceSliceCount": 1},
        "sharedCounters": [{"name": "card", "counters": {"units": {"value": "2"}}}],
        "devices": [{"name": name, **rest} for name, rest in devices.items()],
    }
    allocator = ClaimAllocator(spec["driver"], node_of(DEFAULT), [decode(ResourceSlice, {"spec": spec})], [])
    found = allocator.allocate([allocator.one_device()] * count, ["a", "b"][:count], [])
    assert [result.device for each in found for result in each.devices.results] == expected
