"""Device plugins, from registration to the containers and the Node."""

import asyncio

import pytest

from kubedevice.kubelet.timings import Timings
from kubedevice.model.core import Node, Pod
from kubedevice.system.files import identity
from kubedevice.wire.device_plugin import KUBELET_SOCKET, KubeletClient, ListedDevice, Options, plugin_service
from kubedevice.wire.device_plugin import Registration as Request
from kubedevice.wire.dra import registration_service
from kubedevice.wire.rpc import serving
from kubedevice.wire.values import PluginInfo, WireError
from tests.support.embedded_kubelet import DICE, RESOURCE, ScriptedPlugin, asking, on_node
from tests.support.waiting import eventually


def cards(start):
    assert start.error == ""
    return [each.env.get("TEST_CARDS") for each in start.containers]


async def counts(node):
    status = next((each.status for each in await node.client.list(Node)), Node().status)
    return [{name: int(amount) for name, amount in each.items()} for each in (status.capacity, status.allocatable)]


async def reaches(node, capacity, allocatable):
    async def there():
        return await counts(node) == [{RESOURCE: capacity}, {RESOURCE: allocatable}]

    await eventually(there)


@pytest.mark.parametrize("version", ["v1beta1", "v1alpha"])
def test_devices_are_counted_given_out_and_freed(version):
    async def test(node):
        node.server.restore({"kind": "Node", "metadata": {"name": "node-1"}, "status": {"capacity": {"cpu": "2"}}})
        plugin = ScriptedPlugin(node.kubelet.paths, ["a", ListedDevice("b", "healthy"), "c"])
        async with plugin.listed(node.kubelet, version=version):
            await node.kubelet.settled()
            assert await counts(node) == [{"cpu": 2, RESOURCE: 3}, {RESOURCE: 2}]
            assert node.kubelet.plugin_names() == {DICE, RESOURCE}
            start = await node.ask("first", asking(2), asking(0, "zero"), asking(1, "other", "example.com/number"))
            assert cards(start) == ["ac", None, None]
            assert [each.path for each in start.containers[0].device_nodes] == ["/dev/test-card-a", "/dev/test-card-c"]
            assert f"asks for 1 of {RESOURCE}, and the node has 0" in (await node.ask("second", asking(1))).error
            status = (await node.client.get(Pod, "second")).status
            assert (status.phase, status.reason) == ("Failed", "UnexpectedAdmissionError")
            await node.client.delete(Pod, "first", grace_seconds=0)
            starts = await asyncio.gather(node.ask("third", asking(1)), node.ask("fourth", asking(1)))
            assert [*map(cards, starts)] == [["a"], ["c"]]

    on_node(test)


def test_init_containers_hand_on_their_devices_and_sidecars_keep_theirs():
    async def test(node):
        async with ScriptedPlugin(node.kubelet.paths, preference=True, pre_start=True).listed(node.kubelet) as plugin:
            init = [asking(1, "sidecar", restartPolicy="Always"), asking(1, "setup"), asking(1, "again")]
            assert cards(await node.ask("pod", asking(2), asking(1, "second"), init=init)) == ["d", "c", "c", "bc", "a"]
            assert [each[1:] for each in plugin.calls if each[0] == "prefer"] == [
                ("abcd", "", 1),
                ("abc", "", 1),
                ("abc", "c", 2),
                ("a", "", 1),
            ]
            assert [each[1] for each in plugin.calls if each[0] == "pre_start"] == ["d", "c", "c", "bc", "a"]

    on_node(test)


@pytest.mark.parametrize(("align_numa", "expected"), [(False, "cd"), (True, "bc")])
def test_alignment_can_narrow_what_a_plugin_may_prefer(align_numa, expected):
    async def test(node):
        devices = [ListedDevice(each, numa_nodes=(int(each == "d"),)) for each in "abcd"]
        async with ScriptedPlugin(node.kubelet.paths, devices, preference=True).listed(node.kubelet):
            assert cards(await node.ask("pod", asking(2))) == [expected]

    on_node(test, align_numa=align_numa)


@pytest.mark.parametrize(("call", "phase"), [("prefer", "Failed"), ("allocate", "Failed"), ("pre_start", "Pending")])
def test_a_failed_call_rejects_the_pod_unless_it_is_the_pre_start(call, phase):
    async def test(node):
        async with ScriptedPlugin(node.kubelet.paths, preference=True, pre_start=True).listed(node.kubelet) as plugin:
            plugin.failing = {call}
            assert "jammed" in (await node.ask("pod", asking(1))).error
            assert await node.phases() == {"pod": phase}

    on_node(test)


def test_a_resource_that_is_served_through_dra_is_left_to_its_claim():
    async def test(node):
        async with ScriptedPlugin(node.kubelet.paths).listed(node.kubelet) as plugin:
            node.add_claim("made", ["pod"])
            mappings = [{"containerName": "main", "resourceName": RESOURCE, "requestName": "r"}]
            status = {"extendedResourceClaimStatus": {"resourceClaimName": "made", "requestMappings": mappings}}
            start = await node.ask("pod", asking(1), status=status)
            assert (start.containers[0].env, plugin.calls) == ({"DIE": "made"}, [])

    on_node(test)


def test_health_shows_in_the_node_and_the_pod_until_the_resource_is_forgotten():
    async def test(node):
        async with ScriptedPlugin(node.kubelet.paths, "ab").listed(node.kubelet) as plugin:
            await node.ask("pod", asking(1))
            assert await node.health("pod") == {RESOURCE: {"a": "Healthy"}}
            plugin.list([ListedDevice("a", "Unhealthy"), "b"])
            await node.shows("pod", {RESOURCE: {"a": "Unhealthy"}})
            await reaches(node, 2, 1)
        await reaches(node, 2, 0)
        assert node.kubelet.plugin_names() == {DICE}
        node.timings.plugin_forget = 0
        async with ScriptedPlugin(node.kubelet.paths, "ab").listed(node.kubelet):
            await reaches(node, 2, 2)
        await reaches(node, 0, 0)
        assert await node.phases() == {"pod": "Running"}

    on_node(test)


def test_the_end_of_a_replaced_plugin_leaves_its_successor_alone():
    async def test(node):
        async with ScriptedPlugin(node.kubelet.paths, "a").listed(node.kubelet) as old:
            async with ScriptedPlugin(node.kubelet.paths, "z").listed(node.kubelet, endpoint="new.sock"):
                old.list(None)
                await reaches(node, 1, 1)
                assert cards(await node.ask("pod", asking(1))) == ["z"]
            assert old.calls == []

    on_node(test)


def test_a_plugin_may_come_through_the_registry():
    async def test(node):
        plugin, statuses = ScriptedPlugin(node.kubelet.paths), []
        info = PluginInfo("DevicePlugin", RESOURCE, "", ("v1beta1",))
        services = [registration_service(info, statuses.append), plugin_service(plugin, "v1beta1")]
        async with serving([node.kubelet.paths.registry / "card.sock"], services):
            await node.kubelet.registered(RESOURCE)
            assert cards(await node.ask("pod", asking(1))) == ["a"]
        assert statuses == [None]
        await reaches(node, 4, 0)

    on_node(test)


def test_bad_registrations_are_refused_with_the_cause():
    causes = {
        "card": "needs a domain",
        "kubernetes.io/card": "keeps such names",
        "requests.example.com/card": "keeps such names",
        "Example.com/card": "lower-case",
        "example.com/a/b": "is invalid",
        RESOURCE: "nothing answered on",
    }

    async def test(node):
        async with KubeletClient(node.kubelet.paths.device_plugins / KUBELET_SOCKET) as client:
            for resource, cause in causes.items():
                with pytest.raises(WireError, match=cause) as refusal:
                    await client.register(Request("v1beta1", "absent.sock", resource), Options())
                assert refusal.value.code == "UNKNOWN"

    on_node(test, timings=Timings(plugin_dial=0.05))


def test_each_list_has_the_checkpoint_written_again_as_on_a_real_node():
    async def test(node):
        path = node.kubelet.paths.device_plugins / "kubelet_internal_checkpoint"
        async with ScriptedPlugin(node.kubelet.paths).listed(node.kubelet) as plugin:
            await node.ask("pod", asking(1))
            written, content = identity(path), path.read_bytes()
            plugin.list(plugin.devices)
            await eventually(lambda: identity(path) != written)
            assert path.read_bytes() == content

    on_node(test)
