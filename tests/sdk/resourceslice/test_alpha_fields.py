"""What a driver publishes to each release's API server, which validates it."""

import asyncio

import pytest
from msgspec.structs import replace

from kubedevice import Capacity, Counters, Device, Driver, Edits, InputError, NodeResource, Taint
from kubedevice.drivers.loading import construct
from kubedevice.model.codec import to_json
from kubedevice.model.configuration import DEFAULT, configuration_of
from kubedevice.model.releases import RELEASES
from kubedevice.sdk.api.settings import Settings
from kubedevice.sdk.resourceslice.devices import valid_devices
from tests.support.drivers import FixedDevices
from tests.support.node import NODE, new_node, on_a_node
from tests.support.waiting import eventually

ALL = "AllAlpha=true,AllBeta=true"
CAN_SKIP = ["DRAOptionalNodeOperations"]


def driver_of(devices, **members):
    return type("Fixed", (FixedDevices,), members)(devices)


def published(driver, release, gates="", declared=(), api="dra"):
    async def run():
        configuration = configuration_of(RELEASES[release], gates) if release else DEFAULT
        async with asyncio.timeout(60), new_node(configuration=configuration) as node:
            status = {"declaredFeatures": list(declared)}
            node.server.restore({"apiVersion": "v1", "kind": "Node", "metadata": {"name": NODE}, "status": status})
            async with node.plugin(driver, settings=Settings(api=api)):
                return [to_json(each.spec) for each in await node.slices()]

    return asyncio.run(run())


def devices_in(specs):
    return {device["name"]: device for each in specs for device in each.get("devices", ())}


def partition(name, *groups, profile="half", used=1):
    counters = Counters("card", total={"slots": 8}, used={"slots": used}, compatibility_groups=groups)
    return Device(name, attributes={"profile": profile}, counters=[counters])


COSTLY = Device(
    "a",
    capacity={"cores": 8},
    node_resources={"cpu": NodeResource(2, capacity="cores"), "memory": NodeResource("1Gi", per_pod="1Mi")},
)
OF_37 = {
    "cpu": {"mapping": {"capacityKey": "cores", "capacityMultiplier": "2"}},
    "memory": {"mapping": {"deviceMultiplier": "1Gi"}, "overhead": {"perPod": "1Mi"}},
}
OF_36 = {"cpu": {"capacityKey": "cores", "allocationMultiplier": "2"}, "memory": {"allocationMultiplier": "1Gi"}}


@pytest.mark.parametrize(
    ("release", "gates", "fields", "warning"),
    [
        (34, ALL, {}, "DRANodeAllocatableResources"),
        (36, ALL, {"nodeAllocatableResourceMappings": OF_36}, "per_pod and per_container are not charged"),
        (37, "", {}, "DRANodeAllocatableResources"),
        (38, ALL, {"nodeAllocatableResources": OF_37}, ""),
        (None, "", {"nodeAllocatableResources": OF_37}, ""),
    ],
)
def test_node_resources_take_the_form_of_the_release(release, gates, fields, warning, caplog):
    found = devices_in(published(driver_of([COSTLY]), release, gates))["a"]
    assert {key: each for key, each in found.items() if key.startswith("nodeAllocatable")} == fields
    assert [warning in each for each in caplog.messages] == [True] * bool(warning)


@pytest.mark.parametrize(
    ("release", "gates", "groups"),
    [
        (37, ALL, {"a": ["x", "y"], "b": ["y"], "c": ["x"], "d": None}),
        (37, "", {"a": None, "b": None}),
        (35, "", {"a": None, "b": None}),
    ],
)
def test_without_compatibility_groups_only_devices_that_go_together_are_published(release, gates, groups):
    driver = driver_of([partition("a", "x", "y"), partition("b", "y"), partition("c", "x"), partition("d")])
    found = devices_in(published(driver, release, gates))
    assert {
        name: it.get("consumesCounters", [{}])[0].get("compatibilityGroups") for name, it in found.items()
    } == groups


@on_a_node
async def test_incompatible_devices_are_withdrawn_when_a_write_loses_their_groups(node, monkeypatch):
    """The dry run keeps the groups here, as when the gate goes off afterwards."""

    def without_groups(device):
        uses = tuple(replace(each, compatibility_groups=()) for each in device.consumes_counters)
        return replace(device, consumes_counters=uses)

    async def create(obj, dry_run=False, create=node.client.create):
        if not dry_run:
            obj = replace(obj, spec=replace(obj.spec, devices=tuple(map(without_groups, obj.spec.devices))))
        return await create(obj, dry_run=dry_run)

    async def is_withdrawn():
        return await node.published() == ["a"]

    monkeypatch.setattr(node.client, "create", create)
    async with node.running(driver_of([partition("a", "x"), partition("b", "y")])):
        await eventually(is_withdrawn)


@on_a_node
async def test_the_node_refuses_an_incompatible_device_also_after_a_restart(node):
    costly = Device("e", capacity=COSTLY.capacity, node_resources={**COSTLY.node_resources, "hugepages-2Mi": "2Mi"})
    devices = [partition("a", "x", "y"), partition("b", "y"), partition("c", "x"), partition("d"), costly]
    driver, undone = (
        driver_of(devices, prepare=lambda *_: Edits(), unprepare=lambda _, it: undone.append(it.device)),
        [],
    )
    first, third, fourth = node.claim("first", "a", "b", "e"), node.claim("third", "c"), node.claim("fourth", "d")
    async with node.running(driver) as kubelet:
        assert not (await kubelet.prepare(first)).error
    async with node.running(driver) as kubelet:
        for each in (third, fourth):
            assert "for another compatibility group, which is still held" in (await kubelet.prepare(each)).error
        await kubelet.unprepare(first)
        assert undone == [costly, devices[1], devices[0]]
        assert not (await kubelet.prepare(third)).error


@pytest.mark.parametrize(
    ("second", "gates", "types", "warning"),
    [
        (partition("b", profile="whole", used=8), ALL, ["test.example.com/profile", None], ""),
        (partition("b"), "", [None, None], ""),
        (partition("b", used=2), ALL, [None, None], "use different counters"),
        (partition("b", profile=1), ALL, [None, None], "no string attribute"),
    ],
)
def test_a_partition_type_is_published_if_it_is_true(second, gates, types, warning, caplog):
    specs = published(driver_of([partition("a"), second], partition_type_attribute="profile"), 37, gates)
    assert [each.get("partitionTypeAttribute") for each in specs] == types
    assert [warning in each for each in caplog.messages] == [True] * bool(warning)


@pytest.mark.parametrize(
    ("device", "members", "options", "skipped"),
    [
        (Device("a"), {}, {"gates": ALL, "declared": CAN_SKIP}, ["*"]),
        (Device("a"), {}, {"gates": ALL}, None),
        (Device("a"), {}, {"declared": CAN_SKIP}, None),
        (Device("a"), {}, {"gates": ALL, "declared": CAN_SKIP, "api": "both"}, None),
        (Device("a", hardware=["/dev/a"]), {}, {"gates": ALL, "declared": CAN_SKIP}, None),
        (Device("a"), {"unprepare": print}, {"gates": ALL, "declared": CAN_SKIP}, None),
    ],
)
def test_node_operations_are_skipped_only_if_nothing_can_be_lost(device, members, options, skipped):
    [spec] = published(driver_of([device], skip_node_operations=True, **members), 37, **options)
    assert spec.get("skipNodeOperations") == skipped


@on_a_node
async def test_a_driver_that_skips_node_operations_has_no_work_but_answers_a_call(node):
    members = {"name": node.driver_name, "skip_node_operations": True, "discover": lambda _: [Device("a")]}
    async with node.running(construct("x.py", type("Seats", (Driver,), members), {})) as kubelet:
        assert [each.device for each in (await kubelet.prepare(node.claim("c", "a"))).devices] == ["a"]
    with pytest.raises(InputError, match=r"needs the kubelet's calls for unprepare\(\) and device_metadata"):
        construct("x.py", type("Seats", (Driver,), members | {"unprepare": print, "device_metadata": True}), {})


@pytest.mark.parametrize(("release", "is_shared"), [(36, None), (38, True)])
def test_a_range_that_needs_fractions_does_not_cost_the_slice(release, is_shared):
    device = Device("a", capacity={"c": Capacity(10, default=2, min="500m", step="1500m")}, shared=True)
    assert devices_in(published(driver_of([device]), release))["a"].get("allowMultipleAllocations") == is_shared


@pytest.mark.parametrize("release", [35, 36, 37, 38])
def test_each_release_takes_a_large_pool(release, caplog):
    def card(index):
        return Counters(f"card-{index}", total={"slots": 8}, used={"slots": 1}, compatibility_groups=["x"])

    devices = [Device(f"part-{i}", counters=[card(i // 7)], attributes={"kind": "small"}) for i in range(70)]
    devices += [Device(f"hot-{i}", taints=[Taint("hot")] * (i == 100)) for i in range(130)]
    specs = published(driver_of(devices, partition_type_attribute="kind"), release, ALL)
    assert len(devices_in(specs)) == 200
    assert {each["pool"]["resourceSliceCount"] for each in specs} == {len(specs)}
    assert not caplog.messages


@pytest.mark.parametrize(
    ("device", "words"),
    [
        (Device("a", node_resources={"example.com/gpu": 1}), "example.com/gpu"),
        (Device("a", node_resources={"cpu": NodeResource(capacity="cores")}), "cores"),
        (Device("a", node_resources={"cpu": NodeResource()}), "overhead"),
        (Device("a", node_resources={"cpu": "lots"}), "node_resources[cpu]"),
        (partition("a", "x", "y", "z"), "compatibilityGroups"),
    ],
)
def test_a_bad_value_costs_only_its_device(device, words):
    valid, [problem] = valid_devices([device, Device("b")])
    assert ([each.entry.name for each in valid], words in problem) == (["b"], True), problem
