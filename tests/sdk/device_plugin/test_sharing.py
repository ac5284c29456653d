"""Other processes on the same state directory, and devices whose ids change."""

import asyncio

import pytest

from kubedevice import Device
from kubedevice.sdk.device_plugin import kubelet_view
from kubedevice.wire.values import WireError
from tests.support.drivers import PluginRecorder, registered, served
from tests.support.kubelets import DevicePluginKubelet, RecordingKubelet
from tests.support.node import on_a_node
from tests.support.waiting import eventually

OTHER = "test.example.com/other"


async def polls(kubelet):
    """Enough for two plugins."""
    for _ in range(4):
        await kubelet.is_asked_again()


@on_a_node
async def test_an_instance_releases_what_another_allocated_after_its_start(node):
    async with registered(node, staying := PluginRecorder(), instance="staying") as kubelet:
        first = dict(kubelet.plugins)
        async with served(node, leaving := PluginRecorder(), instance="leaving"):
            await eventually(lambda: kubelet.plugins != first)
            await kubelet.allocate("a", pod="p")
        await polls(kubelet)
        del kubelet.holders["p"]
        await eventually(lambda: staying.calls)
    assert (leaving.calls, staying.calls) == (["+a"], ["-a"])


@on_a_node
async def test_an_allocation_waits_for_its_turn(node):
    async with DevicePluginKubelet(node.paths).running() as kubelet, served(node, driver := PluginRecorder()) as plugin:
        await eventually(lambda: kubelet.lists)
        await kubelet.allocate("a", pod="p")
        [(claim, _)] = plugin.context.state.claims()
        async with plugin.context.state.lock(claim.uid):
            again = asyncio.create_task(kubelet.allocate("a"))
            assert not (await asyncio.wait([again], timeout=0.1))[0]
        await again
        with pytest.raises(WireError):
            await kubelet.allocate("unknown")
        durations = plugin.context.durations["allocate"]
    assert (driver.calls, durations.count, durations.failures) == (["+a"], 3, 1)


@on_a_node
async def test_another_resources_allocations_are_left_until_nobody_has_served_it_for_long(node):
    node.timings.admission = 0
    neighbour, kubelet = PluginRecorder([Device("z", resource=OTHER)]), DevicePluginKubelet(node.paths)
    async with registered(node, PluginRecorder(), kubelet):
        await kubelet.allocate("a", pod="p")
    async with kubelet.running(), served(node, neighbour, boot_id="second"):
        async with served(node, owner := PluginRecorder(), boot_id="second"):
            node.timings.orphan = 0
            await polls(kubelet)
            node.timings.orphan = 600
        del kubelet.holders["p"]
        await polls(kubelet)
        assert (owner.calls, neighbour.calls) == (["+a"], [])
        node.timings.orphan = 0
        await eventually(lambda: neighbour.calls == ["-a"])


@on_a_node
async def test_a_device_that_has_moved_to_another_resource_is_offered_once_its_pod_ends(node):
    kubelet = DevicePluginKubelet(node.paths)
    async with registered(node, PluginRecorder(), kubelet):
        await kubelet.allocate("a", pod="p")
    async with registered(node, driver := PluginRecorder([Device("a", resource=OTHER)]), kubelet):
        assert kubelet.offered(OTHER) == []
        del kubelet.holders["p"]
        await eventually(lambda: kubelet.offered(OTHER) == ["a"])
    assert driver.calls == ["-a"]


async def replug(driver, kubelet):
    await kubelet.allocate("old", pod="p")
    await kubelet.is_asked_again()
    driver.devices = [Device("a", plugin_id="new")]
    driver.rescan()
    await eventually(lambda: "old" not in kubelet.offered())


@on_a_node
async def test_a_replugged_device_waits_for_the_pod_that_has_its_old_id(node):
    async with registered(node, driver := PluginRecorder([Device("a", plugin_id="old")])) as kubelet:
        await replug(driver, kubelet)
        assert kubelet.offered() == []
        with pytest.raises(WireError, match="still holds a by an earlier id"):
            await kubelet.allocate("new")
        del kubelet.holders["p"]
        await eventually(lambda: kubelet.offered() == ["new"])
        await kubelet.allocate("new", pod="q")
        await kubelet.is_asked_again()
    assert driver.calls == ["+a", "-a", "+a"]


@on_a_node
async def test_without_pod_resources_a_replugged_device_goes_by_the_kubelets_checkpoint(node):
    node.timings.recording = 0
    driver = PluginRecorder([Device("a", plugin_id="old")])
    async with registered(node, driver, RecordingKubelet(node.paths)) as kubelet:
        await replug(driver, kubelet)
        node.paths.pod_resources_socket.unlink()
        await eventually(lambda: kubelet.offered() == ["new"])
        with pytest.raises(WireError, match="still holds a by an earlier id"):
            await kubelet.allocate("new", pod="early")
        assert driver.calls == ["+a"]
        kubelet.end("p")
        await kubelet.allocate("new", pod="q")
    assert driver.calls == ["+a", "-a", "+a"]


@on_a_node
async def test_failed_lists_do_not_take_a_replugged_device_from_its_pod(node, monkeypatch):
    def refuse(version):
        kubelet.times_listed += 1
        raise WireError("rejected by rate limit", "RESOURCE_EXHAUSTED")

    monkeypatch.setattr(kubelet_view, "MOST_FAILURES", 10**6)
    async with registered(node, driver := PluginRecorder([Device("a", plugin_id="old")])) as kubelet:
        await replug(driver, kubelet)
        kubelet.pods = refuse
        await kubelet.is_asked_again()
        with pytest.raises(WireError, match="still holds a"):
            await kubelet.allocate("new")
        assert (kubelet.offered(), driver.calls) == ([], ["+a"])
