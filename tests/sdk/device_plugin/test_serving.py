import asyncio
import shutil
from pathlib import Path

import pytest

from kubedevice import Counters, Device, Hook, Mount
from kubedevice.cdi.resolver import Resolver
from kubedevice.sdk.api.errors import DriverError
from kubedevice.wire.device_plugin import Allocated, ListedDevice, MountSpec, NodeSpec
from kubedevice.wire.values import WireError
from tests.support.drivers import PluginRecorder, is_published, registered, served
from tests.support.kubelets import RESOURCE, DevicePluginKubelet
from tests.support.node import NODE, on_a_node
from tests.support.waiting import eventually


@on_a_node
async def test_it_waits_for_the_kubelet_and_registers_after_each_restart(node):
    kubelet = DevicePluginKubelet(node.paths)
    async with served(node, PluginRecorder()):
        for _ in range(3):
            async with kubelet.running():
                assert (await eventually(lambda: kubelet.lists))[RESOURCE][2] == ListedDevice("c", "Healthy", (1,))
    assert not list(node.paths.device_plugins.iterdir())


@on_a_node
async def test_it_registers_again_when_the_kubelet_stops_listening(node):
    async with registered(node, PluginRecorder()) as kubelet:
        (dropped := kubelet.watching).cancel()
        await eventually(lambda: kubelet.watching is not dropped)


@pytest.mark.parametrize(
    ("kubelet", "settings", "reason"),
    [
        ({"refusal": "the name is ugly"}, {}, "the name is ugly"),
        ({"versions": ["v1beta1"]}, {"plugin_version": "v1alpha"}, "UNIMPL"),
    ],
)
@on_a_node
async def test_a_lasting_refusal_ends_it(node, kubelet, settings, reason):
    async with DevicePluginKubelet(node.paths, **kubelet).running():
        with pytest.raises(DriverError, match=f"the kubelet refuses {RESOURCE}.*{reason}"):
            async with served(node, PluginRecorder(), **settings):
                await asyncio.Future()


@on_a_node
async def test_the_list_follows_devices_and_health(node):
    driver = PluginRecorder([Device("a"), Device("b", plugin_id="a"), Device("c", plugin_id="x" * 64), Device("d")])
    async with registered(node, driver) as kubelet:
        assert kubelet.offered() == ["a", "d"]
        driver.broken, driver.devices = {"a"}, [Device("a"), Device("n", resource="example.com/new", plugin_id="N1")]
        driver.rescan()
        await eventually(lambda: kubelet.lists[RESOURCE] == [ListedDevice("a", "Unhealthy")])
        await eventually(lambda: kubelet.offered("example.com/new") == ["N1"])


PLAIN = {"device_nodes": {"/dev/x": "/dev/null"}, "mounts": [Mount("/m", host_path="/tmp", read_only=True)]}
HOOKED = {"hooks": [Hook("poststop", path="/bin/true")]}


@pytest.mark.parametrize("version", ["v1beta1", "v1alpha"])
@on_a_node
async def test_a_plain_response_needs_no_cdi(node, version):
    async with registered(node, PluginRecorder(**PLAIN), plugin_version=version) as kubelet:
        expected = Allocated(
            {"A": "1", "B": "1"}, (MountSpec("/m", "/tmp", True),), (NodeSpec("/dev/x", "/dev/null", "rwm"),)
        )
        assert await kubelet.allocate("b", "a") == await kubelet.allocate("a", "b") == expected
    assert not node.paths.cdi_dir.exists() or not list(node.paths.cdi_dir.iterdir())


@pytest.mark.parametrize(("edits", "mode"), [(PLAIN, "cdi"), (HOOKED, "auto")])
@on_a_node
async def test_a_cdi_response_still_resolves_after_a_reboot(node, edits, mode):
    driver, kubelet = PluginRecorder(**edits), DevicePluginKubelet(node.paths)
    async with registered(node, driver, kubelet, plugin_response=mode):
        saved = await kubelet.allocate("a", pod="p")
    shutil.rmtree(node.paths.cdi_dir)
    async with served(node, driver, boot_id="second", plugin_response=mode):
        assert (saved.env, driver.calls) == ({}, ["+a", "+a"])
        assert Resolver(node.paths.cdi_dirs).resolve(saved.cdi_ids).env == {"A": "1"}


@pytest.mark.parametrize(
    ("ids", "edits", "message", "calls"),
    [
        (["nope"], {}, "has no device 'nope'", []),
        (["a", "cursed"], {}, "it is cursed", ["+a", "+cursed", "-cursed", "-a"]),
        (["a"], HOOKED, "cannot carry hooks", ["+a", "-a"]),
    ],
)
@on_a_node
async def test_a_refused_allocation_leaves_nothing(node, ids, edits, message, calls):
    driver = PluginRecorder([Device("a"), Device("cursed")], **edits)
    async with registered(node, driver, plugin_response="plain") as kubelet:
        with pytest.raises(WireError, match=message):
            await kubelet.allocate(*ids)
    assert (driver.calls, list(node.paths.kubelet_dir.rglob("plugin-*.json"))) == (calls, [])


@pytest.mark.parametrize(
    ("available", "chosen", "count", "expected"),
    [
        ("abcd", "", 2, "ab"),
        ("bcd", "", 2, "cd"),
        ("bcd", "", 1, "b"),
        ("abcd", "d", 2, "dc"),
        ("bcd", "", 3, "cdb"),
        ("?a", "", 2, "a?"),
    ],
)
@on_a_node
async def test_preference_keeps_to_few_numa_nodes(node, available, chosen, count, expected):
    async with registered(node, PluginRecorder()) as kubelet:
        assert await kubelet.plugins[RESOURCE].prefer([*available], [*chosen], count) == [*expected]


@pytest.mark.parametrize(("available", "count", "expected"), [("abcd", 1, "d"), ("abcd", 2, "dc"), ("abc", 2, "ba")])
@on_a_node
async def test_beside_dra_preference_starts_from_the_last_device(node, available, count, expected):
    async with registered(node, PluginRecorder(), api="both") as kubelet:
        assert await kubelet.plugins[RESOURCE].prefer([*available], [], count) == [*expected]


@on_a_node
async def test_a_drivers_own_preference_and_pre_start(node):
    class Particular(PluginRecorder):
        def prefer(self, available, chosen, count):
            return available[-count:] if count == 1 else 1 / 0

        def pre_start(self, grants):
            self.calls += [f"!{each.device.name}" for each in grants]

    async with registered(node, driver := Particular()) as kubelet:
        plugin = kubelet.plugins[RESOURCE]
        assert [await plugin.prefer([*"abcd"], [], count) for count in (1, 2)] == [["d"], ["a", "b"]]
        await kubelet.allocate("d")
        await plugin.pre_start(["d"])
        assert ((await plugin.options()).pre_start, driver.calls) == (True, ["+d", "!d"])


@on_a_node
async def test_release_is_learned_from_pod_resources_also_after_a_restart(node):
    driver, kubelet = PluginRecorder(), DevicePluginKubelet(node.paths)
    async with registered(node, driver, kubelet):
        await kubelet.allocate("a", pod="p")
        await kubelet.allocate("b", pod="q")
        await kubelet.is_asked_again()
        del kubelet.holders["p"]
        await eventually(lambda: driver.calls == ["+a", "+b", "-a"])
    del kubelet.holders["q"]
    async with registered(node, driver, kubelet):
        await eventually(lambda: driver.calls[3:] == ["-b"])


@on_a_node
async def test_a_kubelet_that_knows_no_pods_yet_releases_nothing(node):
    driver, kubelet = PluginRecorder(), DevicePluginKubelet(node.paths)
    async with served(node, driver):
        async with kubelet.running():
            await eventually(lambda: kubelet.lists)
            await kubelet.allocate("a", pod="p")
            await kubelet.is_asked_again()
        kubelet.holders = {f"static-{NODE}": ()}
        async with kubelet.running():
            await kubelet.is_asked_again()
    assert driver.calls == ["+a"]


@on_a_node
async def test_an_init_containers_device_is_held_while_its_pod_exists(node):
    driver, kubelet = PluginRecorder(), DevicePluginKubelet(node.paths)
    async with registered(node, driver, kubelet):
        kubelet.holders["p"] = ()
        await kubelet.allocate("a")
        await kubelet.allocate("a", "b", pod="p")
        await kubelet.allocate("c")
        await kubelet.is_asked_again()
    node.timings.admission = 0
    async with registered(node, driver, kubelet):
        await kubelet.is_asked_again()
        assert driver.calls == ["+a", "+a", "+b", "+c"]
        kubelet.holders = {"new": ()}
        await eventually(lambda: sorted(driver.calls[4:]) == ["-a", "-a", "-b", "-c"])


@on_a_node
async def test_the_first_format_of_the_init_container_owners(node):
    driver, kubelet = PluginRecorder(), DevicePluginKubelet(node.paths)
    async with registered(node, driver, kubelet):
        await kubelet.allocate("c")
    sample = Path(__file__).with_name("init-containers-format-1.json")
    shutil.copy(sample, node.paths.driver_dir(driver.name) / "init-containers.json")
    kubelet.holders = {"downloader": ()}
    async with registered(node, driver, kubelet):
        await kubelet.is_asked_again()
        assert driver.calls == ["+c"]


@on_a_node
async def test_the_last_holder_is_undone_before_the_next_is_set_up(node):
    async with registered(node, driver := PluginRecorder()) as kubelet:
        await kubelet.allocate("a", "b", pod="p")
        await kubelet.is_asked_again()
        kubelet.holders = {}
        await kubelet.allocate("a", pod="q")
        assert driver.calls == ["+a", "+b", "-b", "-a", "+a"]


def part(name, used):
    return Device(name, counters=[Counters("card", total={"memory": 2}, used={"memory": used})])


@on_a_node
async def test_overlapping_partitions_are_not_both_given_out(node):
    async with registered(node, PluginRecorder([part("a", 1), part("b", 1), part("whole", 2)])) as kubelet:
        await kubelet.allocate("a", pod="p")
        await eventually(lambda: kubelet.offered() == ["a", "b"])
        with pytest.raises(WireError, match=r"whole needs the counter memory of card, .* by the pod default/p"):
            await kubelet.allocate("whole")


@on_a_node
async def test_both_apis_share_one_checkpoint(node):
    kubelet = DevicePluginKubelet(node.paths)
    kubelet.holders["from-an-earlier-plugin"] = ("d",)
    async with registered(node, PluginRecorder(), kubelet, api="both"), node.dial() as dra:
        assert await node.published() == ["a", "b", "c"]
        await kubelet.allocate("a", pod="p")
        claim = node.claim("mine", "b")
        assert not (await dra.prepare(claim)).error
        await eventually(lambda: kubelet.offered() == ["a", "c", "d"])
        await eventually(lambda: is_published(node, "b", "c"))
        for taken in "ad":
            assert "device plugin API" in (await dra.prepare(node.claim(f"late-{taken}", taken))).error
        with pytest.raises(WireError, match="default/mine"):
            await kubelet.allocate("b")
        await kubelet.is_asked_again()
        await dra.unprepare(claim)
        kubelet.holders = {}
        await eventually(lambda: kubelet.offered() == [*"abcd"])
        await eventually(lambda: is_published(node, *"abcd"))


@on_a_node
async def test_of_two_apis_that_race_exactly_one_wins(node):
    names = [f"d{i}" for i in range(20)]
    async with (
        registered(node, driver := PluginRecorder([Device(each) for each in names]), api="both") as kubelet,
        node.dial() as dra,
    ):

        async def after(delay, call):
            await asyncio.sleep(delay)
            return await call

        winners = set()
        for name, lead in zip(names, [-0.3, *(each / 2000 for each in range(18)), 0.3], strict=True):
            claimed, allocated = await asyncio.gather(
                after(-lead, dra.prepare(node.claim(name, name))),
                after(lead, kubelet.allocate(name, pod=name)),
                return_exceptions=True,
            )
            assert bool(claimed.error) != isinstance(allocated, WireError)
            winners.add("plugin" if claimed.error else "dra")
    assert (winners, driver.calls) == ({"plugin", "dra"}, [f"+{each}" for each in names])


@on_a_node
async def test_a_bad_resource_name_costs_only_its_device_unless_all_have_one(node, caplog):
    class Sloppy(PluginRecorder):
        def plugin_resources(self):
            return ["kubernetes.io/mine"]

    bad = Device("bad", resource="example.com/Not Valid")
    async with registered(node, Sloppy([Device("a"), bad]), api="both") as kubelet:
        assert ([*kubelet.lists], kubelet.offered(), await node.published()) == ([RESOURCE], ["a"], ["a"])
    assert "'bad' is left out: the resource 'example.com/Not Valid'" in caplog.text
    assert "'kubernetes.io/mine' is reserved" in caplog.text
    with pytest.raises(DriverError, match=r"no device of \S+ has a valid resource name: the resource 'die' needs"):
        async with served(node, PluginRecorder([Device("a", resource="die"), bad])):
            pass
