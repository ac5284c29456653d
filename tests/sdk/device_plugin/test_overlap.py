"""Hardware that has several names, under the device plugin API."""

from dataclasses import replace

import pytest

from kubedevice.wire.values import WireError
from tests.support.drivers import HARDWARE, TWO_NAMES, PluginRecorder, is_published, registered
from tests.support.kubelets import RESOURCE, DevicePluginKubelet, RecordingKubelet
from tests.support.node import on_a_node
from tests.support.waiting import eventually

OTHER = "test.example.com/other"


def under_two_resources():
    return PluginRecorder([TWO_NAMES[0], replace(TWO_NAMES[1], resource=OTHER)])


@on_a_node
async def test_a_second_resource_waits_for_the_pod_that_has_its_hardware(node):
    async with registered(node, driver := under_two_resources()) as kubelet:
        await eventually(lambda: kubelet.offered(OTHER))
        await kubelet.allocate("serial-0", pod="p")
        await kubelet.is_asked_again()
        await eventually(lambda: not kubelet.offered(OTHER))
        with pytest.raises(WireError, match=f"{HARDWARE} still held by the pod default/p, through the device plugin"):
            await kubelet.plugins[OTHER].allocate([["zigbee-0"]])
        del kubelet.holders["p"]
        await kubelet.plugins[OTHER].allocate([["zigbee-0"]])
    assert driver.calls == ["+serial-0", "-serial-0", "+zigbee-0"]


@pytest.mark.parametrize("resource", [RESOURCE, "test.example.com/renamed"])
@on_a_node
async def test_what_an_earlier_plugin_gave_out_keeps_its_hardware(node, resource):
    kubelet = DevicePluginKubelet(node.paths, resource=resource)
    kubelet.holders["p"] = ("serial-0",)
    async with registered(node, under_two_resources(), kubelet):
        await eventually(lambda: len(kubelet.lists) == 2)
        assert (kubelet.offered(OTHER), bool(kubelet.offered())) == ([], resource == RESOURCE)
        with pytest.raises(WireError, match="still held by the pod default/p"):
            await kubelet.plugins[OTHER].allocate([["zigbee-0"]])
        del kubelet.holders["p"]
        await eventually(lambda: kubelet.offered(OTHER))


@on_a_node
async def test_a_renamed_resource_is_offered_once_its_pod_has_ended(node):
    kubelet = DevicePluginKubelet(node.paths)
    async with registered(node, PluginRecorder(TWO_NAMES[:1]), kubelet):
        await kubelet.allocate("serial-0", pod="p")
    async with registered(node, driver := PluginRecorder([replace(TWO_NAMES[1], resource=OTHER)]), kubelet):
        assert kubelet.offered(OTHER) == []
        del kubelet.holders["p"]
        await eventually(lambda: kubelet.offered(OTHER))
    assert driver.calls == ["-serial-0"]


@on_a_node
async def test_hardware_is_kept_from_the_other_api_under_any_name(node):
    async with (
        registered(node, PluginRecorder(TWO_NAMES), RecordingKubelet(node.paths), api="both") as plugin,
        node.dial() as dra,
    ):
        await eventually(lambda: is_published(node, "serial-0", "zigbee-0"))
        await dra.prepare(claim := node.claim("c", "zigbee-0"))
        await eventually(lambda: plugin.offered() == [])
        with pytest.raises(WireError, match=f"{HARDWARE} still held by the claim default/c"):
            await plugin.allocate("serial-0", pod="refused")
        await dra.unprepare(claim)
        await plugin.allocate("serial-0", pod="p")
        await eventually(lambda: is_published(node))
        assert "through the device plugin API as serial-0" in (await dra.prepare(claim)).error
