"""From `discover` to slices on an API server."""

import asyncio
import logging
import socket
import threading

import pytest
from msgspec.structs import replace

from kubedevice import Counters, Device, Taint, Version
from kubedevice.apiserver import ApiServer
from kubedevice.kube import connect_to
from kubedevice.model.releases import RELEASES
from kubedevice.model.slices import Attribute, ResourceSlice
from kubedevice.sdk.api.errors import DriverError
from kubedevice.sdk.daemon.plugin import Plugin
from kubedevice.wire.paths import NodePaths
from tests.support.drivers import FixedDevices, until_published
from tests.support.node import NODE, new_node, on_a_node, short_directory
from tests.support.waiting import eventually


@pytest.mark.parametrize("version", ["v1", "v1beta2", "v1beta1"])
def test_slices_are_there_on_entering_in_whichever_version_is_served(version, caplog):
    async def main():
        async with new_node(versions=[version]) as node:
            node.server.restore({"apiVersion": "v1", "kind": "Node", "metadata": {"name": NODE, "uid": "node-uid"}})
            async with node.running(
                FixedDevices([Device("a", attributes={"v": Version("1.2.3")}, taints=[Taint("x")])])
            ):
                return await node.slices()

    [published] = asyncio.run(main())
    assert (published.spec.driver, published.spec.node_name, published.spec.pool.name) == (
        FixedDevices.name,
        NODE,
        NODE,
    )
    assert published.spec.devices[0].attributes == {"v": Attribute(version="1.2.3")}
    assert published.metadata.owner_references[0].uid == "node-uid"
    assert not [each for each in caplog.records if each.levelno >= logging.WARNING]


@on_a_node
async def test_a_restart_writes_nothing(node):
    devices = [Device("a", taints=[Taint("x")], capacity={"memory": 1024})]
    async with node.running(FixedDevices(devices)):
        before = await node.slices()
    async with node.running(FixedDevices(devices)):
        assert await node.slices() == before


@on_a_node
async def test_slices_that_are_wiped_or_edited_are_put_right(node):
    async with node.running(FixedDevices([Device("a")])):
        for _ in range(2):
            await node.client.delete(ResourceSlice, (await node.slices())[0].name)
            await until_published(node, ["a"])
        [stored] = await node.slices()
        await node.client.update(replace(stored, spec=replace(stored.spec, devices=())))
        await until_published(node, ["a"])


@on_a_node
async def test_rescan_from_a_thread_grows_and_shrinks_the_pool(node):
    driver = FixedDevices([])
    driver.rescan()
    async with node.running(driver):
        assert len(await node.slices()) == 1
        for count, generation in [(200, 2), (1, 3)]:
            driver.devices = [Device(f"d{index}") for index in range(count)]
            threading.Thread(target=driver.rescan).start()
            await until_published(node, [each.name for each in driver.devices])
            assert {each.spec.pool.generation for each in await node.slices()} == {generation}


@on_a_node
async def test_a_failing_rescan_keeps_the_devices_and_is_tried_again(node, caplog):
    async with node.running(driver := FixedDevices([Device("a")])):
        driver.devices = OSError("the bus is busy")
        driver.rescan()
        await eventually(lambda: "the bus is busy" in caplog.text)
        assert await node.published() == ["a"]
        driver.devices = [Device("b")]
        await until_published(node, ["b"])


@on_a_node
async def test_an_invalid_device_is_left_out_and_reported_once(node, caplog):
    async with node.running(driver := FixedDevices([Device("Bad_Name"), Device("a")])):
        driver.devices = [*driver.devices, Device("b")]
        driver.rescan()
        await until_published(node, ["a", "b"])
    assert caplog.text.count("the device 'Bad_Name' is left out") == 1


@pytest.mark.parametrize(
    ("found", "message"),
    [
        (OSError("no bus"), r"discover\(\) raised OSError: no bus \(.*drivers.py:\d+\)"),
        (None, "must return a list of Device: its result must be a list, not None"),
        (["a"], r"its result\[0\] must be Device, not str"),
    ],
)
@on_a_node
async def test_a_failing_first_discover_starts_nothing(node, found, message):
    with pytest.raises(DriverError, match=message):
        async with node.running(FixedDevices(found)):
            pass
    assert not list(node.paths.kubelet_dir.iterdir())


@on_a_node
async def test_a_refusal_by_the_server_ends_the_start(node):
    async with connect_to(node.server.url, "not the token", node.server.authority) as stranger:
        with pytest.raises(DriverError, match=r"cannot publish the devices of test\.example\.com"):
            async with Plugin(FixedDevices([]), stranger, node_name=NODE, paths=node.paths):
                pass
    assert not list(node.paths.registry.iterdir())


def test_the_driver_waits_for_a_server_that_is_away_at_the_start_or_later(caplog):
    async def main(directory):
        with socket.create_server(("127.0.0.1", 0)) as free:
            server = ApiServer(port=free.getsockname()[1])
        driver = FixedDevices([Device("a")])

        async def run():
            async with Plugin(driver, client, node_name=NODE, paths=NodePaths.under(directory)):
                await asyncio.Future()

        async def has_published():
            stored = await client.list(ResourceSlice)
            return stored and stored[0].spec.devices[0].name == driver.devices[0].name

        async with server.connect() as client, asyncio.TaskGroup() as tasks:
            running = tasks.create_task(run())
            for name in ("b", "c"):
                caplog.clear()
                driver.devices = [Device(name)]
                driver.rescan()
                await eventually(lambda: "cannot publish" in caplog.text)
                async with server:
                    await eventually(has_published)
            running.cancel()

    with short_directory() as directory:
        asyncio.run(main(directory))


@pytest.mark.parametrize(("release", "expected"), [(34, [(1, 1)]), (None, [(1, 1)]), (35, [(1, 0), (0, 1)])])
@on_a_node
async def test_counters_are_laid_out_as_the_server_wants(node, monkeypatch, release, expected):
    assert await node.client.release() == RELEASES[34]
    monkeypatch.setattr(node.client, "release", lambda: asyncio.sleep(0, RELEASES.get(release)))
    async with node.running(FixedDevices([Device("a", counters=[Counters("card", total={"n": 1}, used={"n": 1})])])):
        assert [(len(each.spec.devices), len(each.spec.shared_counters)) for each in await node.slices()] == expected


@on_a_node
async def test_a_device_that_the_other_api_holds_is_withdrawn(node):
    async with Plugin(
        FixedDevices([Device("a"), Device("b")]), node.client, node_name=NODE, paths=node.paths
    ) as plugin:
        plugin.context.guard.note_foreign_allocations([Device("a")])
        await until_published(node, ["b"])
        plugin.context.guard.note_foreign_allocations([])
        await until_published(node, ["a", "b"])
