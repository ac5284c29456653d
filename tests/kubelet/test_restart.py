"""A new kubelet on the directories of an old one."""

import asyncio
import shutil
from pathlib import Path

import pytest

from kubedevice.model.core import Pod
from kubedevice.model.problems import InputError
from kubedevice.wire.device_plugin import ListedDevice
from tests.support.embedded_kubelet import DICE, RESOURCE, ScriptedPlugin, asking, on_node

SAMPLES = Path(__file__).parent / "format-1"


def verbs(recorder):
    return [each[0] for each in recorder.calls]


@pytest.mark.parametrize("rebooted", [False, True])
def test_only_a_reboot_has_a_running_pod_prepared_again(rebooted):
    async def test(node):
        node.add_claim("a", ["pod"])
        first = await node.start("pod", ["a"])
        await node.restart(rebooted=rebooted)
        assert await node.kubelet.started("pod") == node.kubelet.containers("pod") == first
        [container] = (await node.client.get(Pod, "pod")).status.container_statuses
        assert (container.ready, container.restart_count) == (True, rebooted)
        assert await node.stop("pod") == ""
        assert node.kubelet.containers("pod") is None
        assert verbs(node.driver) == ["prepare"] * (1 + rebooted) + ["unprepare"]

    on_node(test)


def test_the_first_new_pod_has_a_shared_claim_prepared_again_without_repeats():
    async def test(node):
        node.add_claim("a", ["old", "new"])
        await node.start("old", ["a"])
        await node.restart()
        assert (await node.start("new", ["a"])).containers[0].cdi_devices == (f"{DICE}/die=a",)
        await node.stop("new")
        assert verbs(node.driver) == ["prepare", "prepare"]

    on_node(test)


@pytest.mark.parametrize("large_bytes", [1, 1 << 20], ids=["written late", "written at once"])
def test_a_pod_that_vanished_meanwhile_is_unprepared(large_bytes, monkeypatch):
    monkeypatch.setattr("kubedevice.kubelet.state_file.LARGE_BYTES", large_bytes)

    async def test(node):
        for name in "ab":
            node.add_claim(name, [name])
            await node.start(name, [name])
        await node.life.aclose()
        await node.client.delete(Pod, "b", grace_seconds=0)
        await node.restart()
        assert await node.kubelet.stopped("b") == ""
        assert node.driver.calls[2:] == [("unprepare", ["b"])]

    on_node(test)


@pytest.mark.parametrize(("rebooted", "calls"), [(False, []), (True, [("pre_start", "a")])])
def test_a_plugins_answer_is_replayed_once_it_is_back(rebooted, calls):
    async def test(node):
        paths = node.kubelet.paths
        async with ScriptedPlugin(paths, pre_start=True).listed(node.kubelet):
            first = await node.ask("pod", asking(1))
            await node.restart(rebooted=rebooted)
            assert not (paths.device_plugins / "card.sock").exists()
        start = asyncio.create_task(node.kubelet.started("pod"))
        await node.kubelet.settled()
        assert (node.kubelet.containers("pod") is None) == rebooted
        async with ScriptedPlugin(paths, pre_start=True).listed(node.kubelet) as plugin:
            assert (await start, plugin.calls) == (first, calls)
            assert (await node.ask("next", asking(1))).containers[0].env == {"TEST_CARDS": "b"}

    on_node(test)


@pytest.mark.parametrize("devices", [["b"], [ListedDevice("a", "Unhealthy")]])
def test_after_a_reboot_a_pod_waits_for_its_plugin_and_fails_without_its_device(devices):
    async def test(node):
        async with ScriptedPlugin(node.kubelet.paths).listed(node.kubelet):
            await node.ask("pod", asking(1))
        await node.restart(rebooted=True, call_timeout=0.05)
        assert f"{RESOURCE} has not registered" in (await node.kubelet.started("pod")).error
        assert await node.phases() == {"pod": "Pending"}
        async with ScriptedPlugin(node.kubelet.paths, devices).listed(node.kubelet):
            assert "no longer healthy: a" in (await node.kubelet.started("pod")).error
        assert await node.phases() == {"pod": "Failed"}

    on_node(test)


@pytest.mark.parametrize("rebooted", [False, True])
def test_the_first_formats_are_read(rebooted):
    async def test(node):
        await node.life.aclose()
        shutil.copytree(SAMPLES, node.kubelet.paths.kubelet_dir, dirs_exist_ok=True)
        spec = {"nodeName": "node-1", "containers": [asking(1)]}
        node.server.restore({"kind": "Pod", "metadata": {"name": "cards", "uid": "cards"}, "spec": spec})
        await node.restart(rebooted=rebooted)
        async with ScriptedPlugin(node.kubelet.paths).listed(node.kubelet) as plugin:
            [container] = (await node.kubelet.started("cards")).containers
        assert (container.env, container.device_nodes[0].path) == ({"TEST_CARDS": "d"}, "/dev/test-card-d")
        assert await node.kubelet.stopped("dice") == ""
        assert (plugin.calls, node.driver.calls) == ([], [("unprepare", ["a"])])

    on_node(test)


@pytest.mark.parametrize(
    "damage", [lambda text: text[:20], lambda text: text.replace("pool", "loop"), lambda _: "\udcff"]
)
def test_a_damaged_checkpoint_stops_the_kubelet_only_if_it_is_that_of_the_claims(damage, caplog):
    async def test(node):
        await node.life.aclose()
        root = node.kubelet.paths.kubelet_dir
        shutil.copytree(SAMPLES, root, dirs_exist_ok=True)
        claims = root / "dra_manager_state"
        claims.write_text(damage(claims.read_text()), errors="surrogateescape")
        with pytest.raises(InputError, match="dra_manager_state"):
            await node.restart()
        claims.unlink()
        for each in (root / "device-plugins/kubelet_internal_checkpoint", *root.glob("sandboxes/*")):
            each.write_text("{")
        await node.restart()
        assert caplog.text.count("cannot read") == 3

    on_node(test)
