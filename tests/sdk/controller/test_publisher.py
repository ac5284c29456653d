"""A controller's slices."""

import pytest

from kubedevice import Device, Nodes, Pool
from kubedevice.model.core import HOSTNAME, Node
from kubedevice.model.meta import ObjectMeta
from kubedevice.model.releases import PARTITIONS, Release
from kubedevice.model.slices import PoolReference, ResourceSlice, SliceDevice, SliceSpec
from kubedevice.sdk.controller.pools import valid_pools
from kubedevice.sdk.controller.publisher import desired_pools, lay_out_pool
from kubedevice.sdk.resourceslice.desired import ServerFeatures
from tests.support.drivers import FixedDevices, until_published
from tests.support.node import NODE, on_a_node
from tests.support.pools import Fabric, allocate, bound_device, controlling, deallocate
from tests.support.waiting import eventually


async def pools(node):
    return {(each.spec.pool.name, device.name) for each in await node.slices() for device in each.spec.devices}


async def until_pools(node, *wanted):
    async def are_published():
        return await pools(node) == set(wanted)

    await eventually(are_published)


@on_a_node
async def test_pools_that_are_gone_are_withdrawn_and_those_of_others_stay(node):
    spec = SliceSpec(node.driver_name, PoolReference("static", 1, 1), all_nodes=True, devices=(SliceDevice("d"),))
    await node.client.create(ResourceSlice(ObjectMeta("by-hand"), spec))
    others = (NODE, "d"), ("static", "d")
    controller = Fabric(Pool("a/b", [Device("d")], nodes=Nodes(names=[NODE])), Pool("a-b", [Device("d")]))
    async with node.plugin(FixedDevices([Device("d")])):
        async with controlling(node, controller):
            assert await pools(node) == {("a/b", "d"), ("a-b", "d"), *others}
            assert [each.spec.pool.name for each in await node.slices() if each.spec.node_name] == [NODE]
            controller.pools = [Pool("a-b", [Device("e")]), Pool("new", [Device("d")])]
            controller.rescan()
            await until_pools(node, ("a-b", "e"), ("new", "d"), *others)
        async with controlling(node, Fabric(Pool("new", [Device("d")]))):
            assert await pools(node) == {("new", "d"), *others}


@on_a_node
async def test_a_deleted_slice_comes_back_and_a_new_node_joins_the_selector(node):
    async with controlling(node, Fabric(Pool("p", [Device("d")], nodes=Nodes(names=["x", "y"])))):
        assert await node.published() == []
        await node.client.create(Node(ObjectMeta("x", labels={HOSTNAME: "ip-1"})))
        await until_published(node, "d")
        [stored] = await node.slices()
        assert stored.spec.node_selector.node_selector_terms[0].match_expressions[0].values == ("ip-1",)
        await node.client.delete(ResourceSlice, stored.name)
        await until_published(node, "d")


APART = {"p/a.per-device": "a", "p/b.per-device": "b"}


@pytest.mark.parametrize(
    ("has_gate", "minor", "more", "held", "layout", "awaits_release"),
    [
        (True, 34, 0, {}, {"p": "ab"}, False),
        (False, 34, 0, {}, APART, False),
        (False, 35, 0, {"p/a.per-device": "a"}, APART, False),
        (True, 34, 127, {}, APART, False),
        (True, 35, 127, {}, {"p": "ab"}, False),
        (True, 34, 127, {"p": "a"}, {"p": "ab"}, True),
        (True, 36, 0, {"p/a.per-device": "a"}, APART, True),
        (False, 34, 0, {"p": "a"}, {"p/b.per-device": "b"}, True),
        (True, 34, 0, {"p": "a", "p/b.per-device": "b"}, {"p": "a"}, True),
    ],
)
def test_a_reach_for_each_device_works_anywhere_and_a_held_device_gets_no_second_name(
    has_gate, minor, more, held, layout, awaits_release
):
    reaches = {"a": Nodes(names=["x"]), "b": Nodes()} | {f"more-{index}": Nodes() for index in range(more)}
    desired, _ = desired_pools(valid_pools([Pool("p", list(map(bound_device, reaches)), nodes=reaches)])[0], {})
    features = ServerFeatures(frozenset([PARTITIONS] * has_gate), Release(minor))
    found = lay_out_pool("d", "p", desired["p"], features, held)
    placed = [(pool, each, it) for pool, slices in found.slices.items() for each in slices for it in each.devices]
    assert [(pool, it.name) for pool, _, it in placed[: -more or None]] == [
        (pool, name) for pool, names in layout.items() for name in names
    ]
    assert [it.name for _, each, it in placed if each.node_selector or it.node_selector] == ["a"] * (
        "a" in "".join(layout.values())
    )
    assert (len(placed[2:]), found.notes, found.awaits_release) == (more, [], awaits_release)


@on_a_node
async def test_devices_are_renamed_only_while_no_claim_has_one(node):
    allocate(node, "c", {"pool": "p/a.per-device", "device": "a"})
    async with controlling(node, Fabric(Pool("p", [Device("a"), Device("b")], nodes={"a": Nodes(), "b": Nodes()}))):
        assert await pools(node) == set(APART.items())
        await deallocate(node, "c")
        await until_pools(node, ("p", "a"), ("p", "b"))
        allocate(node, "late", {"pool": "p/b.per-device", "device": "b"})
        await until_pools(node, *APART.items())
