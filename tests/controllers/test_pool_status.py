import pytest

from kubedevice.controllers import pool_status
from kubedevice.controllers.pool_status import answer
from kubedevice.model.codec import parse, to_json
from kubedevice.model.configuration import configure
from kubedevice.model.kinds import SERVED
from kubedevice.model.meta import ObjectMeta
from kubedevice.model.pool_status import PoolStatusRequestSpec, ResourcePoolStatusRequest
from kubedevice.model.releases import RELEASES
from tests.controllers.plane import WORLD, control_plane, in_loop
from tests.support.manifests import DRIVER, device, gpus, holding, manifest, pod, resource_slice

TYPE = f"{DRIVER}/type"
TAINT = {"key": "k", "effect": "NoSchedule"}


def pools(*objects, release=37, **spec):
    typed = [parse(SERVED[each["apiVersion"], each["kind"]].type, each)[0] for each in objects]
    kinds = (
        [x for x in typed if type(x).__name__ == kind] for kind in ("ResourceSlice", "ResourceClaim", "DeviceTaintRule")
    )
    status = answer(PoolStatusRequestSpec(DRIVER, **spec), *kinds, RELEASES[release])
    return to_json(status)


def counts(pool):
    return [pool.get(f"{each}Devices") for each in ("total", "allocated", "available", "unavailable")]


def cards(*names, half="40Gi", **spec):
    parts = [("full", "Full", "80Gi"), ("a", "Half", "40Gi"), ("b", "Half", half)]
    devices = [
        device(f"{x}-{name}", {"type": kind}, uses={x: {"m": size}}) for x in names for name, kind, size in parts
    ]
    return [
        resource_slice([], name="counters", of=2, counters={each: {"m": "80Gi"} for each in names}),
        resource_slice(devices, name="devices", of=2, **spec),
    ]


def test_a_device_is_counted_once_and_a_monitor_holds_nothing():
    devices = [device("held", taints=[TAINT]), device("bad", taints=[TAINT]), *gpus(3)]
    devices.append(device("noted", taints=[TAINT | {"effect": "None"}]))
    rule = manifest("DeviceTaintRule", "r", spec={"deviceSelector": {"device": "gpu-0"}, "taint": TAINT})
    claims = holding("a", "held", "gone"), holding("b", "gpu-1", adminAccess=True)
    [pool] = pools(resource_slice(devices, generation=2), resource_slice(gpus(9), name="old"), rule, *claims)["pools"]
    assert (counts(pool), pool["generation"], pool["nodeName"]) == ([6, 1, 3, 2], 2, "node-1")


@pytest.mark.parametrize(
    ("spec", "matched", "listed"),
    [({}, 3, "abc"), ({"limit": 2}, 3, "ab"), ({"pool_name": "c"}, 1, "c"), ({"pool_name": "x"}, 0, "")],
)
def test_pools_are_filtered_sorted_and_cut_off(spec, matched, listed):
    slices = [*(resource_slice(gpus(1), each) for each in "cab"), resource_slice(gpus(1), "x", driver="other.io")]
    status = pools(*slices, **spec)
    assert (status["poolCount"], "".join(each["poolName"] for each in status.get("pools", ()))) == (matched, listed)


def test_an_incomplete_pool_has_no_counts():
    [pool] = pools(resource_slice(gpus(1), of=2))["pools"]
    assert (counts(pool), pool["validationError"]) == ([None] * 4, "PoolIncomplete: generation 1 has 1 of 2 slices")


@pytest.mark.parametrize(
    ("slices", "default", "expected"),
    [
        (cards("x", "y", partitionTypeAttribute=TYPE), "a.io/ignored", [("Full", 2, 1), ("Half", 4, 3)]),
        (cards("x"), TYPE, [("Full", 1, 0), ("Half", 2, 1)]),
        (cards("x"), None, []),
        (cards("x"), "a.io/absent", "PartitionTypeMissing"),
        (cards("x", half="20Gi"), TYPE, "PartitionCostMismatch"),
    ],
)
def test_the_partition_summary_says_what_the_counters_have_room_for(slices, default, expected):
    [pool] = pools(*slices, holding("c", "x-a"), default_partition_type_attribute=default)["pools"]
    summary = [(each["type"], each["total"], each["allocatable"]) for each in pool.get("partitionSummary", ())]
    assert (pool.get("validationError", "").partition(":")[0] or summary) == expected
    assert pool["allocatedDevices"] == 1


def test_shared_capacity_is_summed_from_1_37():
    shared = [device(each, capacity={"memory": "8Gi"}, allowMultipleAllocations=True) for each in "ab"]
    claims = [holding(each, "a", shareID=each, consumedCapacity={"memory": "3Gi"}) for each in "xy"]
    objects = resource_slice([*shared, device("whole", capacity={"memory": "1Ti"})]), *claims
    [pool] = pools(*objects)["pools"]
    assert counts(pool) == [3, 1, 2, 0]
    assert pool["shareableSummary"] == {
        "fullyAvailableDevices": 1,
        "partiallyAvailableDevices": 1,
        "capacity": [{"name": "memory", "total": "16Gi", "consumed": "6Gi", "available": "10Gi"}],
    }
    assert "shareableSummary" not in pools(*objects, release=36)["pools"][0]


@in_loop
async def test_a_request_is_answered_once_and_deleted_later(monkeypatch):
    configuration = configure(RELEASES[36], "DRAResourcePoolStatus=true", "resource.k8s.io/v1alpha3")

    async def ask(name):
        await plane.client.create(ResourcePoolStatusRequest(ObjectMeta(name=name), PoolStatusRequestSpec(DRIVER)))
        return await plane.once(ResourcePoolStatusRequest, name, lambda found: found.status)

    async with control_plane(*WORLD, configuration=configuration) as plane:
        before = await ask("before")
        await plane.apply(pod("p", templates=["t"]))
        await plane.bound("p")
        after = await ask("after")
        assert [each.status.pools[0].available_devices for each in (before, after)] == [1, 0]
        assert [(each.type, each.status) for each in after.status.conditions] == [("Complete", "True")]
        monkeypatch.setattr(pool_status, "KEPT_SECONDS", 0)
        await plane.client.patch(ResourcePoolStatusRequest, "after", {"metadata": {"labels": {"a": "b"}}})
        assert await plane.all_once(ResourcePoolStatusRequest, lambda found: len(found) == 1) == [before]
