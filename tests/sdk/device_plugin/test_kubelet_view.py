from contextlib import AsyncExitStack, aclosing

from kubedevice.sdk.api.settings import Settings
from kubedevice.sdk.device_plugin.kubelet_view import KubeletView
from kubedevice.wire.pod_resources import PodResourcesClient
from tests.support.kubelets import DevicePluginKubelet
from tests.support.node import NODE, on_a_node


@on_a_node
async def test_a_new_kubelets_list_is_not_taken_for_the_old_ones(node, monkeypatch):
    kubelet, view = (
        DevicePluginKubelet(node.paths),
        KubeletView(node.paths, NODE, matters=True, settings=Settings(api="device-plugin", timings=node.timings)),
    )
    list_pods = PodResourcesClient.pods

    async def restart_then_list(client, timeout):
        monkeypatch.setattr(PodResourcesClient, "pods", list_pods)
        await running.aclose()
        kubelet.holders = {}
        await running.enter_async_context(kubelet.running())
        return await list_pods(client, timeout)

    async with AsyncExitStack() as running, aclosing(view):
        await running.enter_async_context(kubelet.running())
        assert (await view.snapshot()).is_complete
        monkeypatch.setattr(PodResourcesClient, "pods", restart_then_list)
        assert await view.snapshot() is None
        assert not (await view.snapshot()).is_complete
