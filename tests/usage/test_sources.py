import pytest
from aiohttp import web

from kubedevice.model.claims import ResourceClaim
from kubedevice.model.core import Pod
from kubedevice.model.problems import InputError
from kubedevice.model.slices import DeviceClass, ResourceSlice
from kubedevice.usage.sources import NodeAccess, usage_on_node
from kubedevice.wire.values import WireError
from tests.kube.mock import kubeconfig, mock_server
from tests.support.api import running_api
from tests.support.manifests import device_class, gpus, holding, pod, resource_slice
from tests.support.proxy import proxying
from tests.usage.samples import brief, claiming, plugged

pytestmark = pytest.mark.anyio

EVERYTHING = ["gpu-0 held q", "a held p", "b free"]


@pytest.fixture
def access(kubelet):
    kubelet.listed, kubelet.offered = [plugged("p", "a"), claiming("q", "gpu-0")], ["a", "b"]
    return NodeAccess("node-1", kubelet.socket)


async def test_falls_back_to_v1alpha1(kubelet, access):
    async with kubelet.running(only_v1alpha1=True):
        usage = await usage_on_node(access)
    assert brief(usage.devices) == ["a held p"]
    assert "v1alpha1" in usage.warnings[0]


async def test_asks_the_api_server_for_claims_that_the_kubelet_does_not_list(kubelet, access, tmp_path):
    claim = holding("c", "gpu-1")
    async with kubelet.running(only_v1alpha1=True), running_api() as (server, client):
        server.write_kubeconfig(tmp_path / "kubeconfig")
        await client.create_whole(ResourceSlice, resource_slice(gpus(2)))
        await client.create_whole(DeviceClass, device_class())
        await client.create_whole(ResourceClaim, claim)
        await client.patch(ResourceClaim, "c", {"status": claim["status"]}, status=True)
        for name, node in (("q", "node-1"), ("far", "node-2")):
            await client.create_whole(Pod, pod(name, ["c"], nodeName=node))
        devices = (await usage_on_node(access)).devices
    assert brief(devices) == ["gpu-0 free", "gpu-1 held q", "a held p"]
    assert devices[1].holders[0].container == "main"
    assert [each.device_classes for each in devices] == [("gpu",), ("gpu",), ()]


@pytest.mark.parametrize(
    ("refused", "status", "expected"),
    [
        ("nothing", 404, ["gpu-0 free", "gpu-1 held q"]),
        *(
            (plural, status, ["gpu-0 unknown", "gpu-1 unknown"])
            for plural in ("pods", "resourceclaims/c")
            for status in (403, 404)
        ),
    ],
)
@pytest.mark.parametrize("is_extended", [False, True])
async def test_a_source_that_fails_makes_no_device_free(kubelet, tmp_path, refused, status, expected, is_extended):
    kubelet.listed, claim = [plugged("q")], holding("c", "gpu-1")
    async with kubelet.running(), running_api() as (server, client):
        server.write_kubeconfig(tmp_path / "direct")
        await client.create_whole(ResourceSlice, resource_slice(gpus(2)))
        await client.create_whole(ResourceClaim, claim)
        await client.patch(ResourceClaim, "c", {"status": claim["status"]}, status=True)
        await client.create_whole(Pod, pod("q", [] if is_extended else ["c"], nodeName="node-1"))
        if is_extended:
            mapping = {"containerName": "main", "resourceName": "example.com/gpu", "requestName": "r0"}
            noted = {"extendedResourceClaimStatus": {"resourceClaimName": "c", "requestMappings": [mapping]}}
            await client.patch(Pod, "q", {"status": noted}, status=True)
        with proxying(tmp_path, tmp_path / "direct") as proxy:
            proxy.answer = lambda request: web.Response(status=status) if request.path.endswith(refused) else None
            usage = await usage_on_node(NodeAccess("node-1", kubelet.socket, kubeconfig=proxy.kubeconfig))
    assert brief(usage.devices) == expected


async def test_a_pod_that_starts_while_the_api_server_is_asked_leaves_no_device_free(kubelet, tmp_path):
    def start_pod(request):
        if request.path.endswith("resourceclaims/c"):
            kubelet.listed = [plugged("q"), plugged("late", "a")]

    kubelet.listed, kubelet.offered, claim = [plugged("q")], ["a"], holding("c", "gpu-1")
    async with kubelet.running(), running_api() as (server, client):
        server.write_kubeconfig(tmp_path / "direct")
        await client.create_whole(ResourceSlice, resource_slice(gpus(2)))
        await client.create_whole(ResourceClaim, claim)
        await client.patch(ResourceClaim, "c", {"status": claim["status"]}, status=True)
        await client.create_whole(Pod, pod("q", ["c"], nodeName="node-1"))
        with proxying(tmp_path, tmp_path / "direct") as proxy:
            proxy.answer = start_pod
            usage = await usage_on_node(NodeAccess("node-1", kubelet.socket, kubeconfig=proxy.kubeconfig))
    assert brief(usage.devices) == ["gpu-0 unknown", "gpu-1 held q", "a held late"]


async def test_waits_out_the_rate_limit(kubelet, access):
    kubelet.refusals = [WireError("rejected by rate limit", "RESOURCE_EXHAUSTED")] * 2
    async with kubelet.running():
        assert brief((await usage_on_node(access)).devices) == EVERYTHING


async def test_does_without_what_a_gate_turns_off(kubelet, access):
    kubelet.offered = WireError("PodResources API GetAllocatableResources disabled", "UNKNOWN")
    async with kubelet.running():
        assert brief((await usage_on_node(access)).devices) == EVERYTHING[:2]


async def test_names_what_it_may_not_list(kubelet, access, tmp_path, caplog):
    async def refuse(request):
        return web.json_response({"message": "not for you"}, status=403)

    async with kubelet.running(), mock_server(refuse) as url:
        kubeconfig(tmp_path / "kubeconfig", {"server": url})
        assert brief((await usage_on_node(access)).devices) == EVERYTHING
    assert "are missing: cannot list pods: not for you" in caplog.text


async def test_errors_name_their_cause(kubelet, access, tmp_path):
    with pytest.raises(InputError, match=r"kubelet\.sock: No such file"):
        await usage_on_node(access)
    async with kubelet.running():
        with pytest.raises(InputError, match="mistyped"):
            await usage_on_node(access._replace(kubeconfig=tmp_path / "mistyped"))
