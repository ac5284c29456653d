"""The runtime's NRI calls, under the embedded kubelet."""

import asyncio
import os

import pytest

from kubedevice.cdi.spec import Mount
from kubedevice.model.core import Event as ClusterEvent
from kubedevice.model.core import Pod
from kubedevice.wire import nri
from kubedevice.wire.nri import Cpuset, Event, Reply
from kubedevice.wire.ttrpc import Peer, Refusal
from tests.support.embedded_kubelet import on_node
from tests.support.nri_story import STORY, RecordingPlugin, manifest, story
from tests.support.waiting import eventually


class OurNode:
    """A pod's uid is its name."""

    def __init__(self, node):
        self.node, self.socket, self.runtime = node, node.driver.paths.nri_socket, node.options["nri"]

    async def create(self, name, container, **spec):
        self.node.server.restore(manifest(name, container, **spec) | {"metadata": {"name": name, "uid": name}})

    async def start(self, name, **spec):
        await self.create(name, name, **spec)
        return await self.node.kubelet.started(name)

    async def running(self, name):
        assert not (await self.node.kubelet.started(name)).error

    async def delete(self, *names):
        for name in names:
            assert not await self.node.stop(name)

    async def restart_runtime(self):
        await self.runtime.stop_serving()
        await self.runtime.start_serving()

    async def cpus(self, name):
        return self.node.kubelet.containers(name).containers[-1].cpus

    def plugin(self, *arguments, **options):
        return RecordingPlugin(self.socket, *arguments, **options).connected()


def with_runtime(test):
    on_node(lambda node: test(OurNode(node)))


def test_a_plugin_hears_what_it_would_from_containerd():
    async def test(node):
        heard, plugin = await story(node)
        assert heard == STORY
        assert plugin.of("plain")[-3:] == [
            "RemoveContainer init",
            "RemoveContainer main",
            "RemovePodSandbox untold absent",
        ]
        assert not any(map(os.path.lexists, plugin.namespaces.values()))

    with_runtime(test)


def test_adjustments_and_later_updates_show_in_the_containers_and_in_events():
    async def test(node):
        async def pin():
            return Reply(cpuset=Cpuset("2-3", "1"), updates={plugin.ids["other"]: Cpuset("0-1"), "gone": Cpuset("0")})

        async def free():
            return Reply(updates={plugin.ids["other"]: Cpuset("0-3")})

        async def messages():
            return {each.message for each in await node.node.client.list(ClusterEvent) if each.reason == "Adjusted"}

        script = {(Event.CreateContainer, "pinned"): pin, (Event.StopContainer, "pinned"): free}
        async with node.plugin(script=script) as plugin:
            await node.start("other")
            await node.start("pinned")
            await node.node.restart()
            [pinned] = node.node.kubelet.containers("pinned").containers
            assert (pinned.cpus, pinned.memory_nodes, await node.cpus("other")) == ("2-3", "1", "0-1")
            assert "The container pinned has the CPUs 2-3 and the memory nodes 1" in await eventually(messages)
            await node.delete("pinned")
            assert (await node.cpus("other"), len(plugin.listings)) == ("0-3", 1)

            async def is_shown():
                return "The container other has the CPUs 0-3" in await messages()

            await eventually(is_shown)

    with_runtime(test)


@pytest.mark.parametrize(
    ("second", "error", "cpuset"),
    [
        (Reply(cpuset=Cpuset(mems="0")), "", ("1", "0")),
        (Reply(cpuset=Cpuset("1")), "the NRI plugins 10-first and 20-second both tried to set the CPUs", None),
        (Reply(updates={"other": Cpuset("3")}), "both tried to set the CPUs", None),
        (Reply(updates={"other": Cpuset(mems="0")}), "", ("1", "")),
        (Reply(mounts=(Mount("/no/such/file", "/x", ("bind",)),)), "/no/such/file, the source of the mount /x", None),
        (Refusal("jammed"), "the NRI plugin second failed CreateContainer: jammed", None),
    ],
)
def test_plugins_are_called_by_index_and_may_not_set_the_same_thing(second, error, cpuset):
    async def test(node):
        first = Reply(cpuset=Cpuset("1"), updates={"other": Cpuset("2")})
        async with (
            node.plugin("second", "20", script={(Event.CreateContainer, "web"): second}) as plugin,
            node.plugin("first", "10", script={(Event.CreateContainer, "web"): first}),
        ):
            await eventually(lambda: len(node.runtime.plugin_names()) == 2)
            start = await node.start("web")
            assert (error in start.error, bool(start.error)) == (True, bool(error))
            assert plugin.of("web")[1] == "CreateContainer web UNKNOWN 1"
            if error:
                assert plugin.of("web")[-2:] == ["StopContainer web", "RemoveContainer web"]
            else:
                [web] = node.node.kubelet.containers("web").containers
                assert (web.cpus, web.memory_nodes) == cpuset

    with_runtime(test)


def test_a_retry_keeps_the_sandbox_and_the_containers_that_have_started():
    async def test(node):
        async with node.plugin(script={(Event.CreateContainer, "web"): Refusal("not yet")}) as plugin:
            assert "not yet" in (await node.start("web", initContainers=["init"])).error
            plugin.script.clear()
            async with node.plugin("newcomer"):
                await eventually(lambda: node.node.kubelet.containers("web"))
            made = [each for each in plugin.of("web") if each.startswith(("Run", "Create"))]
            assert [each.split()[1] for each in made] == ["told", "init", "web", "web"]

    with_runtime(test)


def test_after_a_restart_of_the_runtime_older_sandboxes_end_unannounced():
    async def test(node):
        async with node.plugin() as plugin:
            await node.start("web")
            plugin.script["Synchronize"] = lambda: {plugin.ids["web"]: Cpuset("5")}
            await node.runtime.stop_serving()
            await node.runtime.start_serving()
            await eventually(node.runtime.plugin_names)
            assert await node.cpus("web") == "5"
            await node.delete("web")
            assert plugin.of("web")[-2:] == ["StopContainer web", "RemoveContainer web"]
            assert not os.path.lexists(plugin.namespaces["web"])

    with_runtime(test)


def test_a_pod_deleted_while_no_kubelet_ran_is_stopped():
    async def test(node):
        async with node.plugin(script={(Event.CreateContainer, "web"): Refusal("no")}) as plugin:
            await node.start("web")
            await node.node.life.aclose()
            await node.node.client.delete(Pod, "web", grace_seconds=0)
            await node.node.restart()
            await eventually(lambda: plugin.of("web")[-1].startswith("RemovePodSandbox"))

    with_runtime(test)


def test_a_plugin_without_sandbox_events_costs_no_namespace():
    async def test(node):
        async with node.plugin(events={Event.CreateContainer}) as plugin:
            await node.start("web")
            assert (plugin.of("web"), plugin.namespaces) == (["CreateContainer web UNKNOWN"], {})

    with_runtime(test)


def test_a_plugin_may_update_containers_unasked():
    async def test(node):
        await node.start("web")
        plugin = RecordingPlugin(node.socket)
        streams = await asyncio.open_unix_connection(node.socket)
        peer = Peer(*streams, nri._RUNTIME_CHANNEL, nri._RUNTIME, nri._PluginService(plugin).answer)
        running = asyncio.create_task(peer.run())
        await peer.call("RegisterPlugin", nri._bytes("Registration", plugin_name="own", plugin_idx="00"), 20)
        await eventually(lambda: plugin.ids)
        update = nri._updates({plugin.ids["web"]: Cpuset("7")})
        await peer.call("UpdateContainers", nri._bytes("Updates", update=update), 20)
        assert await node.cpus("web") == "7"
        peer.close()
        await running

    with_runtime(test)
