from contextlib import AsyncExitStack, aclosing

from kubedevice.sdk.device_plugin.kubelet_view import KubeletView
from kubedevice.wire.pod_resources import PodResourcesClient
from tests.sdk.device_plugin.kubelet import Kubelet
from tests.support.node import NODE, on_a_node


@on_a_node
async def test_a_new_kubelets_list_is_not_taken_for_the_old_ones(node, monkeypatch):
    kubelet, view = Kubelet(node.paths), KubeletView(node.paths, NODE, matters=True, can_ask=True)
    list_pods = PodResourcesClient.pods

    async def restart_then_list(client, timeout):
        monkeypatch.setattr(PodResourcesClient, "pods", list_pods)
        await running.aclose()
        kubelet.holders = {}
        await running.enter_async_context(kubelet.running())
        return await list_pods(client, timeout)

    async with AsyncExitStack() as running, aclosing(view):
        await running.enter_async_context(kubelet.running())
        assert (await view.census()).is_complete
        monkeypatch.setattr(PodResourcesClient, "pods", restart_then_list)
        assert await view.census() is None
        assert not (await view.census()).is_complete
