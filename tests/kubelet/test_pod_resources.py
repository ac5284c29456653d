import asyncio

import pytest

from kubedevice.kubelet.pod_resources import RateLimit
from kubedevice.model.releases import RELEASES
from kubedevice.wire.device_plugin import ListedDevice
from kubedevice.wire.pod_resources import ClaimedDevice, HeldClaim, PluginDevices, PodResourcesClient
from kubedevice.wire.values import WireError
from tests.support.embedded_kubelet import DICE, RESOURCE, ScriptedPlugin, asking, on_node


def counted(name, version="v1"):
    return f'kubelet_pod_resources_endpoint_{name}{{server_api_version="{version}"}}'


def test_both_versions_tell_who_holds_what_and_are_counted():
    async def test(node):
        socket = node.kubelet.paths.pod_resources_socket
        devices = ["a", ListedDevice("b", numa_nodes=(0, 1)), ListedDevice("c", "Unhealthy")]
        async with (
            ScriptedPlugin(node.kubelet.paths, devices).listed(node.kubelet),
            PodResourcesClient(socket) as client,
            PodResourcesClient(socket, ("v1alpha1",)) as alpha,
        ):
            node.add_claim("a", ["dice"])
            await node.start("dice", ["a"])
            await node.ask("cards", asking(1), init=[{"name": "setup"}, asking(1, "sidecar", restartPolicy="Always")])
            await node.ask("rejected", asking(1))
            await node.kubelet.stopped("rejected")
            dice, cards = await client.pods()
            claim = HeldClaim("default", "a", (ClaimedDevice(DICE, "pool", "die", (f"{DICE}/die=a",)),))
            assert dice.containers[0].claims == (claim,)
            a, b = [PluginDevices(RESOURCE, ("a",))], [PluginDevices(RESOURCE, ("b",), (each,)) for each in (0, 1)]
            assert [(each.name, [*each.devices]) for each in cards.containers] == [("sidecar", b), ("main", a)]
            assert (await client.pod("default", "cards"), await client.allocatable()) == (cards, a + b)
            with pytest.raises(WireError, match="UNKNOWN: pod absent in namespace default not found"):
                await client.pod("default", "absent")
            assert [[(one.name, one.claims) for one in each.containers] for each in await alpha.pods()] == [
                [("main", ())]
            ] * 3
        assert node.kubelet.metrics() == {
            counted("requests_total"): 4,
            counted("requests_list"): 1,
            counted("requests_get"): 2,
            counted("errors_get"): 1,
            counted("requests_get_allocatable"): 1,
            counted("requests_total", "v1alpha1"): 1,
        }

    on_node(test)


def test_calls_beyond_the_limit_are_refused_and_not_counted(monkeypatch):
    monkeypatch.setattr("kubedevice.kubelet.pod_resources.CALLS_PER_SECOND", 0)

    async def test(node):
        async with PodResourcesClient(node.kubelet.paths.pod_resources_socket) as client:
            answers = await asyncio.gather(*(client.pods() for _ in range(12)), return_exceptions=True)
        assert [each.code for each in answers if each != []] == ["RESOURCE_EXHAUSTED"] * 2
        assert node.kubelet.metrics()[counted("requests_total")] == 10

    on_node(test)


def test_the_limit_refills_up_to_its_burst():
    now = 0.0
    limit = RateLimit(lambda: now)
    for seconds, allowed in [(0, 10), (0.035, 3), (60, 10)]:
        now += seconds
        assert sum(limit.allows() for _ in range(20)) == allowed


def test_get_is_off_before_1_34():
    async def test(node):
        await node.start("pod", [])
        async with PodResourcesClient(node.kubelet.paths.pod_resources_socket) as client:
            with pytest.raises(WireError, match="Get method disabled"):
                await client.pod("default", "pod")

    on_node(test, release=RELEASES[33])


def test_a_kubelet_without_sockets_or_pods_writes_nothing():
    async def test(node):
        runtimes = node.kubelet.paths.nri_socket
        assert [each.name for each in node.kubelet.paths.kubelet_dir.iterdir() if each != runtimes] == [
            "plugins_registry"
        ]

    on_node(test, with_driver=False, serve_sockets=False)
