import contextlib
import socket

import pytest

from kubedevice.kubelet.timings import Timings
from kubedevice.model.releases import RELEASES
from kubedevice.model.slices import ResourceSlice
from kubedevice.wire.dra import dra_services, registration_service
from kubedevice.wire.rpc import serving
from kubedevice.wire.values import DRA_PLUGIN, PluginInfo
from tests.support.embedded_kubelet import DICE, ScriptedDriver, on_node
from tests.support.waiting import eventually


def publish(node, name, driver=DICE, node_name="node-1"):
    spec = {"driver": driver, "nodeName": node_name, "pool": {"name": name, "resourceSliceCount": 1}}
    node.server.restore(
        {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceSlice", "metadata": {"name": name}, "spec": spec}
    )


async def left(node):
    return {each.name for each in await node.client.list(ResourceSlice)}


async def until_left(node, *names):
    async def matches():
        return await left(node) == {*names}

    await eventually(matches)


@pytest.mark.parametrize(("wipe_slices", "own"), [(True, []), (False, ["own"])])
def test_a_starting_kubelet_wipes_its_nodes_slices(wipe_slices, own):
    async def test(node):
        publish(node, "own")
        publish(node, "spared", "spared.io")
        publish(node, "foreign", node_name="node-2")
        await node.restart(wipe_slices=wipe_slices, drivers_to_spare={"spared.io"})
        assert await left(node) == {"spared", "foreign", *own}

    on_node(test)


@pytest.mark.parametrize(("release", "grace"), [(31, 3600), (32, 3600), (33, 0.01), (34, 0.01)])
def test_a_drivers_slices_go_after_it(release, grace):
    async def test(node):
        async with node.driver.serving():
            await node.kubelet.registered(DICE)
            publish(node, "own")
            publish(node, "other", "other.io")
            node.add_claim("a", ["pod"])
            assert (await node.start("pod", ["a"])).error == ""
        await until_left(node, "other")

    on_node(test, with_driver=False, wipe_slices=True, release=RELEASES[release], timings=Timings(slice_grace=grace))


def test_slices_stay_if_the_driver_returns_in_time_or_the_kubelet_stops():
    async def test(node):
        async with node.driver.serving():
            await node.kubelet.registered(DICE)
            publish(node, "own")
        await eventually(lambda: not node.kubelet.plugin_names())
        async with node.driver.serving():
            await node.kubelet.registered(DICE)
            # A driver that leaves later marks the time by which the first would have been wiped.
            async with ScriptedDriver(node.kubelet.paths, "later.io").serving():
                await node.kubelet.registered("later.io")
                publish(node, "later", "later.io")
            await until_left(node, "own")
            await node.restart(release=RELEASES[32])
            publish(node, "own")
            await node.life.aclose()
            assert await left(node) == {"own"}

    on_node(test, with_driver=False, wipe_slices=True, timings=Timings(slice_grace=0.5))


def test_an_instance_whose_endpoint_is_dead_neither_gets_calls_nor_keeps_slices():
    async def test(node):
        paths, statuses = node.kubelet.paths, []
        with socket.socket(socket.AF_UNIX) as dead:
            dead.bind(str(endpoint := paths.kubelet_dir / "dead.sock"))
        info = PluginInfo(DRA_PLUGIN, DICE, str(endpoint), ("v1.DRAPlugin",))
        async with contextlib.AsyncExitStack() as stack:
            async with node.driver.serving():
                await node.kubelet.registered(DICE)
                publish(node, "own")
                services = [registration_service(info, statuses.append)]
                await stack.enter_async_context(serving([paths.registry / "newer.sock"], services))
                await eventually(lambda: statuses)
                node.add_claim("a", ["pod"])
                await node.start("pod", ["a"])
                await eventually(lambda: node.kubelet.containers("pod"))
            await until_left(node)
            async with serving([endpoint], dra_services(node.driver)):
                await node.stop("pod")
                await eventually(lambda: node.driver.calls[-1] == ("unprepare", ["a"]))

    on_node(test, with_driver=False, wipe_slices=True, retry_seconds=0.01, timings=Timings(slice_grace=0))


def test_1_31_refuses_a_second_instance():
    async def test(node):
        second = ScriptedDriver(node.kubelet.paths)
        async with second.serving(socket=node.kubelet.paths.registry / "second.sock"):
            assert "takes one instance" in (await eventually(lambda: second.statuses))[0]

    on_node(test, release=RELEASES[31])
