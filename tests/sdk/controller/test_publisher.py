"""A controller's slices."""

import pytest

from kubedevice import Device, Nodes, Pool
from kubedevice.model.core import HOSTNAME, Node
from kubedevice.model.meta import ObjectMeta
from kubedevice.model.releases import PARTITIONS
from kubedevice.model.slices import PoolReference, ResourceSlice, SliceDevice, SliceSpec
from kubedevice.sdk.controller.pools import valid_pools
from kubedevice.sdk.controller.publisher import desired_pools, pool_slices
from kubedevice.sdk.resourceslice.desired import ServerFeatures
from tests.support.drivers import FixedDevices, until_published
from tests.support.node import NODE, on_a_node
from tests.support.pools import Fabric, controlling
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


@pytest.mark.parametrize(
    ("gates", "layout"),
    [({PARTITIONS}, [(True, False, "abc")]), (set(), [(False, True, "ac")])],
)
def test_a_reach_for_each_device_needs_a_gate_and_never_splits_a_pool(gates, layout):
    reaches = {"a": Nodes(names=["x"]), "b": Nodes(), "c": Nodes(names=["x"])}
    desired, _ = desired_pools(valid_pools([Pool("p", list(map(Device, reaches)), nodes=reaches)])[0], {})
    slices, notes = pool_slices("d", desired["p"], ServerFeatures(frozenset(gates)), (), "default")
    names = ("".join(device.name for device in each.devices) for each in slices)
    assert [(it.per_device_node_selection, bool(it.node_selector), next(names)) for it in slices] == layout
    assert [each.rpartition(", ")[2] for each in notes] == ([] if gates else ["and need pools of their own: b"])
