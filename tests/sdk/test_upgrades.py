"""A driver whose control plane changes under it."""

import contextlib

import pytest
from aiohttp import web

from kubedevice import Counters, Device, Driver, Edits
from kubedevice.kube import connect
from kubedevice.kube.transport import Timings
from kubedevice.model.slices import ResourceSlice
from kubedevice.sdk.daemon.probes import Probes
from kubedevice.wire import legacy
from kubedevice.wire.dra import RegistrationClient
from kubedevice.wire.values import WireError
from tests.support.daemon import daemon, dra_flags, register
from tests.support.node import NODE, on_a_node
from tests.support.proxy import proxying
from tests.support.waiting import eventually

HASTY = """
from kubedevice.cli import main
from kubedevice.sdk.api.settings import DEFAULTS
DEFAULTS.timings.release_check = 0.05
main()
"""


class Cards(Driver):
    name = "test.example.com"

    def __init__(self, *names, counters=()):
        self.names, self.counters = names, counters

    def discover(self):
        return [Device(each, counters=self.counters) for each in self.names]

    def prepare(self, grant):
        return Edits(env={"CARD": grant.device.name})


ONE_CARD = [Counters("card", total={"n": 1}, used={"n": 1})]


@contextlib.asynccontextmanager
async def behind_proxy(node, driver, *versions, timings=None):
    """Gives the proxy, and a function that gives the readiness probe's answer."""
    node.server.write_kubeconfig(upstream := node.paths.kubelet_dir / "kubeconfig")
    with proxying(node.paths.kubelet_dir, upstream) as proxy:
        proxy.serve(*versions)
        async with (
            connect(proxy.kubeconfig, timings=timings) as client,
            node.plugin(driver, client) as plugin,
        ):
            await register(node)
            (probes := Probes()).context = plugin.context
            yield proxy, lambda: probes.pages()["/readyz"]().body.decode()


async def until_published(node, *names):
    async def published():
        return await node.published() == list(names)

    await eventually(published)


def claiming_to_be(release):
    version = {"gitVersion": f"v1.{release}.0"}
    return lambda request: web.json_response(version) if request.path == "/version" else None


@on_a_node
async def test_it_is_unready_while_no_version_is_served_and_then_works_in_the_new_one(node):
    node.timings.unready_after = 0.2
    async with behind_proxy(node, Cards("a"), "v1beta1", timings=Timings(outage=0.2)) as (proxy, readiness):
        assert readiness() == "ok\n"
        proxy.serve()
        await eventually(lambda: "cannot be published: the cluster does not serve resourceslices" in readiness())
        await node.client.delete(ResourceSlice, (await node.slices())[0].name)
        proxy.serve("v1")
        await until_published(node, "a")
        await eventually(lambda: readiness() == "ok\n")
        async with node.dial() as kubelet:
            assert (await kubelet.prepare(node.claim("c", "a"))).error == ""


@pytest.mark.parametrize(("status", "is_ready"), [(403, False), (422, False), (503, True)])
@on_a_node
async def test_a_refusal_makes_it_unready_at_once_and_a_hiccup_does_not(node, caplog, status, is_ready):
    node.timings.unready_after = 600
    async with behind_proxy(node, driver := Cards("a"), "v1") as (proxy, readiness):
        proxy.answer = lambda request: web.Response(status=status) if request.method == "PUT" else None
        driver.names = ["b"]
        driver.rescan()
        await eventually(lambda: "cannot publish" in caplog.text)
        assert (readiness() == "ok\n") == is_ready
        proxy.answer = lambda request: None
        await until_published(node, "b")
        await eventually(lambda: readiness() == "ok\n")


@on_a_node
async def test_slices_are_laid_out_anew_when_the_release_changes_and_not_listed_before(node):
    node.timings.release_check = 0.02
    async with behind_proxy(node, Cards("a", counters=ONE_CARD), "v1") as (proxy, _):
        for release, count in [(35, 2), (34, 1)]:
            proxy.answer = claiming_to_be(release)

            async def is_laid_out(count=count):
                return [each.spec.pool.resource_slice_count for each in await node.slices()] == [count] * count

            await eventually(is_laid_out)
        await eventually(lambda: proxy.requests[-5:] == [("GET", "/version")] * 5)


@on_a_node
async def test_a_write_does_not_rely_on_a_gate_that_has_since_been_switched_off(node):
    async with behind_proxy(node, driver := Cards("a", counters=ONE_CARD), "v1") as (proxy, _):
        sample = {"metadata": {"name": "sample"}, "spec": {"devices": [{"name": "sample"}]}}
        proxy.answer = lambda request: web.json_response(sample) if "dryRun" in request.query else None
        node.timings.features_fresh = 0
        driver.names = ["b", "c"]
        driver.rescan()
        await until_published(node, "b")


@pytest.mark.parametrize("first", [claiming_to_be(30), lambda request: web.Response(status=503)], ids=["1.30", "away"])
@on_a_node
async def test_serve_moves_to_and_from_the_api_of_1_30(node, first):
    async def speaks_1_30():
        for socket in node.paths.registry.glob("*.sock"):
            with contextlib.suppress(WireError):
                async with RegistrationClient(socket) as registration:
                    versions = (await registration.get_info(timeout=5)).supported_versions
                    return tuple(versions) == tuple(legacy.VERSIONS)
        return False

    await dra_flags(node)
    with proxying(node.paths.kubelet_dir, node.paths.kubelet_dir / "kubeconfig") as proxy:
        proxy.answer = first
        flags = "--driver=fake", f"--kubeconfig={proxy.kubeconfig}", f"--node-name={NODE}"
        async with daemon(node, *flags, program=("-c", HASTY, "serve")) as served:
            await register(node)
            proxy.answer = claiming_to_be(30)
            await eventually(speaks_1_30)
            assert not await node.slices()
            proxy.answer = claiming_to_be(34)
            await eventually(lambda: "Kubernetes 1.34, which has another DRA API" in served.output.read_text())

            async def is_published():
                await register(node)
                return await node.published()

            await eventually(is_published)
            assert served.process.returncode is None
