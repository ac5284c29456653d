import pytest
from aiohttp import web

from kubedevice.model.problems import InputError
from kubedevice.usage.sources import Station, usage_on_node
from kubedevice.wire.values import WireError
from tests.kube.mock import kubeconfig, mock_server
from tests.usage.samples import brief, claiming, plugged

pytestmark = pytest.mark.anyio

EVERYTHING = ["gpu-0 held q", "a held p", "b free"]


@pytest.fixture
def station(kubelet):
    kubelet.listed, kubelet.offered = [plugged("p", "a"), claiming("q", "gpu-0")], ["a", "b"]
    return Station("node-1", kubelet.socket)


async def test_falls_back_to_v1alpha1(kubelet, station):
    async with kubelet.running(only_v1alpha1=True):
        usage = await usage_on_node(station)
    assert brief(usage.devices) == ["a held p"]
    assert "v1alpha1" in usage.warnings[0]


async def test_waits_out_the_rate_limit(kubelet, station):
    kubelet.refusals = [WireError("rejected by rate limit", "RESOURCE_EXHAUSTED")] * 2
    async with kubelet.running():
        assert brief((await usage_on_node(station)).devices) == EVERYTHING


async def test_does_without_what_a_gate_turns_off(kubelet, station):
    kubelet.offered = WireError("PodResources API GetAllocatableResources disabled", "UNKNOWN")
    async with kubelet.running():
        assert brief((await usage_on_node(station)).devices) == EVERYTHING[:2]


async def test_names_what_it_may_not_list(kubelet, station, tmp_path, caplog):
    async def refuse(request):
        return web.json_response({"message": "not for you"}, status=403)

    async with kubelet.running(), mock_server(refuse) as url:
        kubeconfig(tmp_path / "kubeconfig", {"server": url})
        assert brief((await usage_on_node(station)).devices) == EVERYTHING
    assert "finished pods may be listed: cannot list pods: not for you" in caplog.text


async def test_errors_name_their_cause(kubelet, station, tmp_path):
    with pytest.raises(InputError, match=r"kubelet\.sock: No such file"):
        await usage_on_node(station)
    async with kubelet.running():
        with pytest.raises(InputError, match="mistyped"):
            await usage_on_node(station._replace(kubeconfig=tmp_path / "mistyped"))
