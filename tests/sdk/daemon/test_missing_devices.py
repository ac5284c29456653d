import pytest

from kubedevice import Device
from kubedevice.model.core import Event
from kubedevice.sdk.daemon.missing_devices import what_is_wrong
from kubedevice.sdk.daemon.probes import driver_metrics
from tests.support.drivers import PluginRecorder, served
from tests.support.kubelets import DevicePluginKubelet
from tests.support.node import on_a_node
from tests.support.waiting import eventually

DONGLE, SPARE = Device("a", hardware=["/dev/ttyUSB0"]), Device("b")


def counted(plugin):
    [metric] = (each for each in driver_metrics(plugin.context) if each.name == "kubedevice_held_devices_missing")
    return {each.labels["api"]: each.value for each in metric.samples if each.value}


@pytest.mark.parametrize(
    ("later", "problem"),
    [([], "is gone"), ([Device("a", hardware=["/dev/ttyUSB1"])], "has come back as /dev/ttyUSB1")],
)
@on_a_node
async def test_a_held_device_that_goes_is_logged_and_counted_and_its_pod_is_told(node, caplog, later, problem):
    async def events():
        return len(found := await node.client.list(Event)) == 2 and found

    async with served(node, driver := PluginRecorder([DONGLE, SPARE]), api="dra") as plugin, node.dial() as kubelet:
        await kubelet.prepare(claim := node.claim("c", "a"))
        assert counted(plugin) == {}
        driver.devices = later
        driver.rescan()
        told = {(each.involved_object.name, each.type, each.reason) for each in await eventually(events)}
        assert told == {("node-1", "Warning", "DeviceMissing"), ("pod", "Warning", "DeviceMissing")}
        assert caplog.text.count("the device ") == 1
        assert f"the device a, held by the claim default/c (c-uid), {problem}" in caplog.text
        assert counted(plugin) == {"dra": 1}
        await kubelet.unprepare(claim)
        assert counted(plugin) == {}


@on_a_node
async def test_one_that_went_while_the_plugin_was_away_is_found_at_its_start(node, caplog):
    async with DevicePluginKubelet(node.paths).running() as kubelet:
        async with served(node, PluginRecorder([DONGLE, SPARE])):
            await eventually(lambda: kubelet.lists)
            await kubelet.allocate("a", pod="p")
        async with served(node, PluginRecorder([SPARE])):
            await eventually(
                lambda: "a, held by the pod default/p, through the device plugin API, is gone" in caplog.text
            )


@pytest.mark.parametrize(
    ("given", "left", "problem"),
    [
        (["/dev/a", "/dev/snd/pcm"], ["/dev/a"], "has lost /dev/snd/pcm"),
        (["/dev/snd"], ["/dev/a"], "has lost /dev/snd/pcm"),
        (["/dev/a"], ["/dev/a"], ""),
        (["/dev/snd"], ["/dev/a", "/dev/snd/pcm", "/dev/snd/new"], ""),
    ],
)
def test_a_part_that_goes_counts_if_the_containers_were_given_it(given, left, problem):
    held = Device("a", hardware=["/dev/a", "/dev/snd/pcm"])
    assert what_is_wrong(held, given, {"a": Device("a", hardware=left)}) == problem
