"""Pods whose fate on Kubernetes 1.34 depends on a gate. tests/real/test_gates.py puts them to a real cluster."""

from typing import NamedTuple

from tests.support.manifests import claim, device, device_class, gpus, manifest, node, pod, resource_slice, wish

PENDING = None
_TAINT = {"key": "example.com/broken", "effect": "NoSchedule"}
_HALF = {"chip": {"slots": 1}}
_USER = pod("p", claims=["c"])


class Case(NamedTuple):
    gate: str
    objects: list[dict]
    """The last is the pod that is asked about."""
    on: list[str] | None
    """Its devices while the gate is on."""
    off: list[str] | None

    def manifests(self):
        labels = {"resource.kubernetes.io/admin-access": "true"}
        is_classed = any(each["kind"] == "DeviceClass" for each in self.objects)
        shared = [manifest("Namespace", "default", {"labels": labels}), node()]
        return [*shared, *[device_class()] * (not is_classed), *self.objects]


def _asking(devices, *wishes, counters=None, **more):
    return [resource_slice(devices, counters=counters), claim("c", *wishes, **more), _USER]


CASES = {
    "an extended resource": Case(
        "DRAExtendedResource",
        [
            device_class(extendedResourceName="example.com/gpu"),
            resource_slice(gpus(1)),
            pod("p", limits={"example.com/gpu": 1}),
        ],
        on=["gpu-0"],
        off=PENDING,
    ),
    "overlapping partitions": Case(
        "DRAPartitionableDevices",
        _asking([device("a", uses=_HALF), device("b", uses=_HALF)], wish(2), counters=_HALF),
        on=PENDING,
        off=["a", "b"],
    ),
    "a node for each device": Case(
        "DRAPartitionableDevices",
        [
            resource_slice([device("a", nodeName="node-1")], None, perDeviceNodeSelection=True),
            claim("c", wish()),
            _USER,
        ],
        on=["a"],
        off=PENDING,
    ),
    "a tainted device": Case("DRADeviceTaints", _asking([device("a", taints=[_TAINT])], wish()), PENDING, ["a"]),
    "a taint rule": Case(
        "DRADeviceTaints",
        [
            manifest("DeviceTaintRule", "r", spec={"deviceSelector": {"device": "a"}, "taint": _TAINT}),
            *_asking([device("a")], wish()),
        ],
        on=PENDING,
        off=["a"],
    ),
    "a shared device": Case(
        "DRAConsumableCapacity",
        _asking([device("a", allowMultipleAllocations=True)], wish(), wish()),
        ["a", "a"],
        PENDING,
    ),
    "too much capacity": Case(
        "DRAConsumableCapacity",
        _asking([device("a", capacity={"memory": 1})], wish(capacity={"memory": "2"})),
        on=PENDING,
        off=["a"],
    ),
    "distinct attributes": Case(
        "DRAConsumableCapacity",
        _asking([device("a"), *gpus(2)], wish(), wish(), constraints=[{"distinctAttribute": "gpu.example.com/index"}]),
        on=["gpu-0", "gpu-1"],
        off=["gpu-0", "gpu-1"],  # 1.34 fails to drop the field, and its scheduler heeds it
    ),
    "a selector on sharing": Case(
        "DRAConsumableCapacity", _asking(gpus(1), wish(where="!device.allowMultipleAllocations")), ["gpu-0"], PENDING
    ),
    "binding conditions": Case(
        "DRADeviceBindingConditions",
        _asking([device("a", bindingConditions=["Up"], bindingFailureConditions=["Down"])], wish()),
        on=["a"],
        off=["a"],
    ),
    "alternatives": Case("DRAPrioritizedList", _asking(gpus(1), [wish(2), wish()]), ["gpu-0"], PENDING),
    "admin access": Case(
        "DRAAdminAccess",
        [claim("held", wish()), pod("holder", claims=["held"]), *_asking(gpus(1), wish(adminAccess=True))],
        on=["gpu-0"],
        off=PENDING,
    ),
}


def planned_devices(answer):
    """Those of a `PodPlan`, in the form of a case."""
    assert answer.verdict in ("fits", "does-not-fit"), answer
    found = [result.device for each in answer.allocations.values() for result in each.devices.results]
    return found if answer.fits else PENDING
