import logging
import re
from contextlib import asynccontextmanager

import aiohttp
import pytest
from aiohttp import web
from prometheus_client.parser import text_string_to_metric_families

from kubedevice.model.claims import ResourceClaim
from kubedevice.model.core import Pod
from kubedevice.model.slices import DeviceClass, ResourceSlice
from kubedevice.system.tasks import Background
from kubedevice.system.telemetry.probe_server import Address
from kubedevice.usage.exporter import STALE_SECONDS, Exporter
from kubedevice.usage.sources import NodeAccess
from kubedevice.wire.pod_resources import ClaimedDevice
from tests.support.api import running_api
from tests.support.manifests import DRIVER, device, device_class, gpus, holding, pod, resource_slice, selectors
from tests.support.proxy import proxying
from tests.support.waiting import eventually
from tests.usage.samples import GPU, HOSTILE, claiming, plugged

pytestmark = pytest.mark.anyio

HOST = {"Hostname": "node-1", "hostname": "node-1"}
POD = {"namespace": "default", "container": "main"}


class Scraper:
    now = 0.0

    async def get(self, path):
        async with aiohttp.request("GET", f"http://{self.address}{path}") as reply:
            return reply.status, await reply.text()

    async def series(self, name="device_held"):
        families = text_string_to_metric_families((await self.get("/metrics"))[1])
        return [(s.labels, s.value) for each in families for s in each.samples if s.name == f"kubedevice_{name}"]

    async def until(self, name, check):
        async def checked():
            return [found] if check(found := await self.series(name)) else None

        return (await eventually(checked))[0]

    async def states_once(self, check):
        def states(found):
            return [labels["state"] for labels, _ in found]

        return states(await self.until("device_info", lambda found: check(states(found))))


@pytest.fixture
def exporting(kubelet, caplog):
    @asynccontextmanager
    async def start(interval=0.02):
        caplog.set_level(logging.INFO)
        scraper = Scraper()
        exporter = Exporter(NodeAccess("node-1", kubelet.socket), interval, lambda: scraper.now)
        async with Background() as background:
            background.start(exporter.run(Address("127.0.0.1", 0)))
            scraper.address = (await eventually(lambda: re.search(r"listening on (\S+)", caplog.text)))[1]
            yield scraper

    return start


async def test_a_plugins_devices_need_no_cluster(kubelet, exporting):
    kubelet.listed = [plugged(HOSTILE, "GPU-a::1", "GPU-a::1")]
    kubelet.offered = ["GPU-a::0", "GPU-a::1", "nvidia3/gi7"]
    async with kubelet.running(), exporting() as scraper:
        assert await scraper.until("device_held", bool) == [
            (HOST | POD | {"resource": GPU, "device_id": "GPU-a", "UUID": "GPU-a", "pod": HOSTILE, "vgpu": "1"}, 1),
            (HOST | {"resource": GPU, "device_id": "nvidia3/gi7", "device": "nvidia3", "GPU_I_ID": "7"}, 0),
        ]
        assert [labels["state"] for labels, _ in await scraper.series("device_info")] == ["partly-held", "free"]


async def test_slices_add_labels_and_idle_devices(kubelet, exporting, tmp_path):
    attributes = {"uuid": "MIG-m", "parentUUID": "GPU-p", "profile": "1g.10gb", "productName": "H100"}
    attributes["resource.kubernetes.io/pciBusID"] = "0000:3b:00.0"
    devices = [device("gpu-2-mig-1g10gb-19-0", attributes), device("gpu-3", {"gpu.nvidia.com/uuid": "GPU-idle"})]
    kubelet.listed = [claiming("p", devices[0]["name"], driver="gpu.nvidia.com")]
    async with running_api() as (server, client), kubelet.running():
        server.write_kubeconfig(tmp_path / "kubeconfig")
        async with exporting() as scraper:
            await scraper.until("device_held", bool)
            for node in ("node-2", "node-1"):
                await client.create_whole(ResourceSlice, resource_slice(devices, node, driver="gpu.nvidia.com"))
            held, idle = await scraper.until("device_held", lambda found: len(found) > 1)
    assert held[0] == HOST | POD | {
        "UUID": "GPU-p",
        "modelName": "H100",
        "pci_bus_id": "00000000:3B:00.0",
        "device": "nvidia2",
        "GPU_I_PROFILE": "1g.10gb",
        "pod": "p",
        "dra_claim_name": "c",
        "dra_claim_namespace": "default",
        "dra_driver_name": "gpu.nvidia.com",
        "dra_pool_name": "node-1",
        "dra_device_name": "gpu-2-mig-1g10gb-19-0",
        "dra_mig_profile": "1g.10gb",
        "dra_mig_device_uuid": "MIG-m",
    }
    assert (idle[0]["UUID"], "pod" in idle[0], idle[1]) == ("GPU-idle", False, 0)


async def test_a_device_has_one_series_however_many_classes_select_it(kubelet, exporting, tmp_path):
    def below(name, limit):
        return device_class(name, selectors=selectors(f'device.attributes["{DRIVER}"].size < {limit}'))

    kubelet.listed = [claiming("p", "d-0")]
    async with running_api() as (server, client), kubelet.running():
        server.write_kubeconfig(tmp_path / "kubeconfig")
        await client.create_whole(ResourceSlice, resource_slice([device(f"d-{i}", {"size": i}) for i in range(3)]))
        for each in (below("tiny", 1), below("small", 2)):
            await client.create_whole(DeviceClass, each)
        server.restore(device_class("of-a-later-release", selectors=selectors("device.driver.unheardOf()")))
        async with exporting() as scraper:
            for name in ("device_info", "device_held"):
                found = await scraper.until(name, lambda found: len(found) > 1)
                assert [labels.get("device_class") for labels, _ in found] == ["small,tiny", "small", None]


async def test_outlasts_the_kubelet(kubelet, exporting):
    kubelet.listed = [claiming("p", "gpu-0")]
    async with exporting() as scraper:
        assert [(await scraper.get(path))[0] for path in ("/healthz", "/readyz")] == [200, 503]
        async with kubelet.running():
            before = await scraper.until("device_held", bool)
        await scraper.until("usage_kubelet_up", lambda found: not found[0][1])
        assert await scraper.series() == before
        scraper.now += STALE_SECONDS + 1
        await scraper.until("device_held", lambda found: not found)
        kubelet.listed = [claiming("q", "gpu-0")]
        async with kubelet.running():
            assert (await scraper.until("device_held", bool))[0][0]["pod"] == "q"
            assert (await scraper.series("usage_kubelet_up"))[0][1] == 1


async def test_nothing_is_free_while_the_kubelet_is_away(kubelet, exporting):
    kubelet.listed, kubelet.offered = [plugged("p", "a")], ["a", "b"]
    async with exporting() as scraper:
        async with kubelet.running():
            assert await scraper.states_once(bool) == ["held", "free"]
        await scraper.until("usage_kubelet_up", lambda found: not found[0][1])
        assert await scraper.states_once(bool) == ["held", "unknown"]
        assert [value for _, value in await scraper.series()] == [1]


async def test_no_held_device_is_free_through_an_upgrade_of_the_control_plane(
    kubelet, exporting, tmp_path, monkeypatch
):
    async def start_pod(name, device):
        """The kubelet lists no claims, as by default before 1.34."""
        await client.create_whole(ResourceClaim, claim := holding(name, device))
        await client.patch(ResourceClaim, name, {"status": claim["status"]}, status=True)
        await client.create_whole(Pod, pod(name, [name], nodeName="node-1"))
        kubelet.listed = [*kubelet.listed, plugged(name)]

    async with running_api() as (server, client), kubelet.running():
        server.write_kubeconfig(tmp_path / "direct")
        await client.create_whole(ResourceSlice, resource_slice(gpus(4)))
        await start_pod("p", "gpu-0")
        with proxying(tmp_path, tmp_path / "direct") as proxy:
            monkeypatch.setenv("KUBECONFIG", str(proxy.kubeconfig))
            proxy.serve("v1beta2")
            async with exporting() as scraper:
                assert await scraper.states_once(bool) == ["held", "free", "free", "free"]
                proxy.serve()
                await start_pod("q", "gpu-1")
                await scraper.states_once(lambda found: found == ["held", "unknown", "unknown", "unknown"])
                proxy.answer = lambda request: web.Response(status=503)
                proxy.serve("v1")
                await start_pod("r", "gpu-2")
                # Only the watches stay down, so the new pod must be learned of in another way.
                proxy.answer = lambda request: web.Response(status=503) if "watch" in request.query else None
                assert await scraper.states_once(lambda found: "free" in found) == ["held", "held", "held", "free"]
                proxy.answer = lambda request: None
                await client.create_whole(ResourceSlice, resource_slice(gpus(1), pool="second"))
                await scraper.states_once(lambda found: found == ["held", "held", "held", "free", "free"])


async def test_a_pod_that_is_replaced_by_a_namesake_while_the_watch_is_down(kubelet, exporting, tmp_path, monkeypatch):
    async def start_pod(device):
        await client.create_whole(ResourceClaim, claim := holding(device, device))
        await client.patch(ResourceClaim, device, {"status": claim["status"]}, status=True)
        await client.create_whole(Pod, pod("p", [device], nodeName="node-1"))

    kubelet.listed = [plugged("p")]
    async with running_api() as (server, client), kubelet.running():
        server.write_kubeconfig(tmp_path / "direct")
        await client.create_whole(ResourceSlice, resource_slice(gpus(2)))
        await start_pod("gpu-0")
        with proxying(tmp_path, tmp_path / "direct") as proxy:
            monkeypatch.setenv("KUBECONFIG", str(proxy.kubeconfig))
            async with exporting() as scraper:
                assert await scraper.states_once(bool) == ["held", "free"]
                proxy.answer = lambda request: web.Response(status=503)
                proxy.serve("v1")
                await client.delete(Pod, "p", grace_seconds=0)
                await start_pod("gpu-1")
                await scraper.states_once(lambda found: found == ["held", "unknown"])
                proxy.answer = lambda request: web.Response(status=503) if "watch" in request.query else None
                assert await scraper.states_once(lambda found: "free" in found) == ["free", "held"]


async def test_a_reply_of_20_megabytes(kubelet, exporting):
    bulky = ClaimedDevice("d", "pool", "gpu-0", ("x" * 1024,) * 1024)
    kubelet.listed = [claiming(f"p{i}", bulky) for i in range(20)]
    async with kubelet.running(), exporting(interval=60) as scraper:
        assert len(await scraper.until("device_held", bool)) == 20
