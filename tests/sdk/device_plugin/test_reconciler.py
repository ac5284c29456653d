"""Releases by the kubelet's checkpoint, devices that fail, and recovery."""

import asyncio
import shutil

import pytest

from kubedevice import Device
from kubedevice.cdi.resolver import Resolver
from kubedevice.kubelet import Kubelet
from kubedevice.model.core import Pod
from kubedevice.wire.values import WireError
from tests.support.drivers import PluginRecorder, is_published, registered, served
from tests.support.embedded_kubelet import asking
from tests.support.kubelets import RESOURCE, DevicePluginKubelet, RecordingKubelet
from tests.support.node import NODE, on_a_node
from tests.support.waiting import eventually


class Moody(PluginRecorder):
    """A call that is in `moods` raises, or waits for the event."""

    def __init__(self, **moods):
        super().__init__()
        self.moods = moods

    async def _act(self, call):
        if (mood := self.moods.get(call)) == "fails":
            self.calls.append(f"{call} fails")
            raise OSError("not now")
        if mood:
            await mood.wait()

    async def prepare(self, grant):
        await self._act(f"prepare_{grant.device.name}")
        return await super().prepare(grant)

    async def unprepare(self, grant):
        await self._act(f"unprepare_{grant.device.name}")
        await super().unprepare(grant)


@on_a_node
async def test_init_containers_in_turn_share_no_set_up_but_those_of_one_pod_do(node):
    async with registered(node, driver := PluginRecorder(), RecordingKubelet(node.paths)) as kubelet:
        for _ in range(3):
            await kubelet.allocate("a", pod="web-0", init=True)
            kubelet.end("web-0", stays_listed=True)
        await kubelet.allocate("a", pod="web-0", init=True)
        await kubelet.allocate("a", pod="web-0", init=True)
        node.timings.admission = 0
        await kubelet.is_asked_again()
        assert driver.calls == ["+a", "-a"] * 3 + ["+a"]


@on_a_node
async def test_without_a_checkpoint_a_preference_call_shows_that_the_pod_is_new(node):
    async with registered(node, driver := PluginRecorder()) as kubelet:
        for _ in range(2):
            await kubelet.allocate(*await kubelet.plugins[RESOURCE].prefer(["a"], [], 1))
        assert driver.calls == ["+a", "-a", "+a"]


@on_a_node
async def test_a_bystander_keeps_no_device_from_dra(node):
    async with registered(node, driver := PluginRecorder(), RecordingKubelet(node.paths), api="both") as kubelet:
        kubelet.holders["bystander"] = ()
        await kubelet.allocate("a", pod="job", init=True)
        await eventually(lambda: is_published(node, *"bcd"))
        kubelet.end("job", stays_listed=True)
        await eventually(lambda: is_published(node, *"abcd"))
        assert driver.calls == ["+a", "-a"]


@on_a_node
async def test_dra_does_not_get_what_an_earlier_plugin_gave_to_an_init_container(node, caplog):
    kubelet = RecordingKubelet(node.paths)
    kubelet.assigned = [("loader", ["a"])]
    kubelet.write_checkpoint()
    async with registered(node, PluginRecorder(), kubelet, api="both"), node.dial() as dra:
        assert await node.published() == [*"bcd"]
        assert "device plugin API" in (await dra.prepare(node.claim("second", "a"))).error
        kubelet.end("loader")
        await eventually(lambda: is_published(node, *"abcd"))
        assert not (await dra.prepare(node.claim("mine", "b"))).error
        kubelet.holders["intruder"] = ("b",)
        await eventually(lambda: "b is still held by the claim default/mine (mine-uid), and the kubelet" in caplog.text)


@on_a_node
async def test_a_listed_pod_that_has_ended_frees_its_device_though_the_checkpoint_keeps_it(node):
    async with registered(node, PluginRecorder(), RecordingKubelet(node.paths), api="both") as kubelet:
        await kubelet.allocate("a", pod="p")
        await kubelet.is_asked_again()
        await eventually(lambda: is_published(node, *"bcd"))
        del kubelet.holders["p"]
        await eventually(lambda: is_published(node, *"abcd"))


@on_a_node
async def test_dra_gets_nothing_before_the_kubelet_has_spoken(node):
    async with served(node, PluginRecorder(), api="both"), node.dial() as dra:
        assert await node.published() == []
        assert "has not yet said" in (await dra.prepare(node.claim("early", "a"))).error
        (kubelet := DevicePluginKubelet(node.paths)).holders["p"] = ("a",)
        async with kubelet.running():
            await eventually(lambda: is_published(node, *"bcd"))


@on_a_node
async def test_dra_alone_releases_what_the_plugin_api_left(node):
    async with registered(node, driver := PluginRecorder(), RecordingKubelet(node.paths), api="both") as kubelet:
        await kubelet.allocate("a", pod="p")
        await kubelet.is_asked_again()
    async with kubelet.running(), served(node, driver, api="dra"), node.dial() as dra:
        await kubelet.is_asked_again()
        assert (await node.published(), driver.calls) == ([*"bcd"], ["+a"])
        kubelet.end("p")
        await eventually(lambda: is_published(node, *"abcd"))
        assert not (await dra.prepare(node.claim("new", "a"))).error
    assert driver.calls == ["+a", "-a", "+a"]


@pytest.mark.parametrize("hangs", [False, True])
@on_a_node
async def test_a_device_that_cannot_be_released_is_withheld_and_holds_up_no_other(node, hangs):
    node.timings.unprepare = 0.1
    driver = Moody(unprepare_a=(done := asyncio.Event()) if hangs else "fails")
    async with registered(node, driver) as kubelet:
        await kubelet.allocate("a", pod="p")
        await kubelet.is_asked_again()
        del kubelet.holders["p"]
        await eventually(lambda: kubelet.offered() == [*"bcd"])
        assert await kubelet.plugins[RESOURCE].prefer([*"ab"], [], 1) == ["b"]
        await kubelet.allocate("b", pod="q")
        with pytest.raises(WireError, match="cannot release a from its last pod"):
            await kubelet.allocate("a")
        driver.moods = {}
        if hangs:
            done.set()
        await eventually(lambda: kubelet.offered() == [*"abcd"])
    assert [each for each in driver.calls if "fails" not in each] == ["+a", "+b", "-a"]


@on_a_node
async def test_devices_whose_prepare_failed_are_chosen_last_and_in_turn(node):
    async with registered(node, Moody(prepare_a="fails", prepare_b="fails")) as kubelet:
        chosen = []
        for _ in range(3):
            chosen += await kubelet.plugins[RESOURCE].prefer([*"ab"], [], 1)
            with pytest.raises(WireError, match="not now"):
                await kubelet.allocate(chosen[-1])
        assert [*chosen, *await kubelet.plugins[RESOURCE].prefer([*"abc"], [], 1)] == [*"abac"]


@on_a_node
async def test_a_prepare_that_outlasts_the_deadline_is_refused_and_then_undone(node):
    async with registered(node, driver := Moody(prepare_a=(done := asyncio.Event()))) as kubelet:
        usual, node.timings.allocate = node.timings.allocate, 0.1
        with pytest.raises(WireError, match="preparing a takes longer"):
            await kubelet.allocate("a")
        node.timings.allocate = usual
        await kubelet.allocate("b", pod="q")
        done.set()
        await eventually(lambda: driver.calls == ["+b", "+a", "-a"])


@pytest.mark.parametrize("runs", [True, False])
@on_a_node
async def test_a_damaged_record_is_rebuilt(node, runs):
    driver, kubelet = PluginRecorder(), RecordingKubelet(node.paths)
    async with registered(node, driver, kubelet, api="both", plugin_response="cdi"):
        await kubelet.allocate("a", "b", pod="p", init=True)
    [record] = node.paths.driver_dir(driver.name).glob("claims/*.json")
    record.write_text("{garbage")
    driver.calls.clear()
    if not runs:
        kubelet.end("p")
    async with registered(node, driver, kubelet, api="both", plugin_response="cdi"):
        if runs:
            await eventually(lambda: driver.calls == ["+a", "+b"])
            assert await node.published() == [*"cd"]
            kubelet.end("p")
        await eventually(lambda: driver.calls[2 * runs :] == ["-b", "-a"])
        await eventually(lambda: not list(node.paths.cdi_dir.iterdir()))


@on_a_node
async def test_a_prepare_that_fails_after_a_reboot_is_tried_again_also_by_the_next_process(node):
    node.timings.gc_interval = 0.05
    async with registered(node, PluginRecorder()) as kubelet:
        await kubelet.allocate("a", pod="p")
    async with registered(node, Moody(prepare_a="fails"), kubelet, boot_id="second"):
        pass
    async with registered(node, driver := Moody(prepare_a="fails"), kubelet, boot_id="second", api="both"):
        assert await node.published() == [*"bcd"]
        driver.moods = {}
        await eventually(lambda: driver.calls[-1] == "+a")


@on_a_node
async def test_a_lost_cdi_file_is_rewritten(node):
    async with registered(node, PluginRecorder([Device("a")]), plugin_response="cdi") as kubelet:
        saved = await kubelet.allocate("a", pod="p")
        await kubelet.is_asked_again()
        shutil.rmtree(node.paths.cdi_dir)
        await eventually(lambda: list(node.paths.cdi_dir.glob("*.json")))
        assert Resolver(node.paths.cdi_dirs).resolve(saved.cdi_ids).env == {"A": "1"}


@on_a_node
async def test_an_init_containers_device_is_released_under_the_embedded_kubelet(node):
    async with Kubelet(node.client, NODE, node.paths) as kubelet, served(node, driver := PluginRecorder()):
        await kubelet.registered(RESOURCE)
        spec = {"nodeName": NODE, "initContainers": [asking(1, "init", RESOURCE)], "containers": [{"name": "main"}]}
        node.server.restore({"kind": "Pod", "metadata": {"name": "job", "uid": "job"}, "spec": spec})
        assert ((await kubelet.started("job")).error, driver.calls) == ("", ["+a"])
        await node.client.delete(Pod, "job")
        await eventually(lambda: driver.calls == ["+a", "-a"])
