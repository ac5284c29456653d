import asyncio
import contextlib
from unittest.mock import AsyncMock

import pytest

from kubedevice.kube import ApiError
from kubedevice.kubelet.timings import Timings
from kubedevice.model.releases import RELEASES
from kubedevice.wire.dra import health_services
from kubedevice.wire.values import ClaimResult, DeviceHealth, ResponseDevice
from tests.support.embedded_kubelet import DICE, on_node
from tests.support.waiting import eventually


def die(health):
    return {"claim:a": {f"{DICE}/die=a": health}}


@contextlib.asynccontextmanager
async def reporting(node):
    """Yields a queue of states and messages. None ends the stream."""
    queue = asyncio.Queue()

    async def reports():
        while said := await queue.get():
            yield [DeviceHealth("pool", "die", *said)]

    async with node.driver.serving(extra=health_services(reports)):
        await node.kubelet.registered(DICE)
        node.add_claim("a", ["pod"])
        await node.start("pod", ["a"])
        yield queue
        await node.life.aclose()


def test_health_follows_the_stream_expires_and_returns():
    async def test(node):
        async with reporting(node) as queue:
            assert await node.health("pod") == die("Unknown")
            for said, shown in [(["healthy"], "Healthy"), (None, "Unknown"), (["unhealthy"], "Unhealthy")]:
                queue.put_nowait(said)
                await node.shows("pod", die(shown))
            node.timings.health_fresh = 0.05
            queue.put_nowait(["unhealthy"])
            await node.shows("pod", die("Unknown"))

    on_node(test, with_driver=False, timings=Timings(health_reopen=0.01))


@pytest.mark.parametrize(("release", "message"), [(34, None), (37, "x" * 1021 + "...")], ids=["1.34", "1.37"])
def test_later_releases_report_the_message(release, message, monkeypatch):
    async def test(node):
        monkeypatch.setattr(node.client, "patch", patch := AsyncMock(wraps=node.client.patch))
        async with reporting(node) as queue:
            queue.put_nowait(["unhealthy", "x" * 2000])
            await node.shows("pod", die("Unhealthy"))
            [container] = patch.call_args.args[2]["status"]["containerStatuses"]
            assert container["allocatedResourcesStatus"][0]["resources"][0].get("message") == message

    on_node(test, with_driver=False, release=RELEASES[release])


def test_no_two_devices_are_shown_under_one_id():
    async def test(node):
        async def alike(claims):
            await node.driver.prepared(claims)
            ids = {"one": (f"{DICE}/die=a",), "two": (f"{DICE}/die=a",), "bare": ()}
            devices = tuple(ResponseDevice(pool="pool", device=name, cdi_ids=each) for name, each in ids.items())
            return {claims[0].uid: ClaimResult(devices)}

        node.driver.override["prepare"] = alike
        node.add_claim("a", ["pod"])
        await node.start("pod", ["a"])
        assert [*(await node.health("pod"))["claim:a"]] == [f"{DICE}/die=a", f"{DICE}/pool/two", f"{DICE}/pool/bare"]

    on_node(test)


@pytest.mark.parametrize("code", [422, 503])
def test_a_refused_status_does_not_freeze_the_pod(code, monkeypatch):
    async def test(node):
        patch, refusals = node.client.patch, []

        async def picky(type, name, body, *rest, **options):
            if "allocatedResourcesStatus" in str(body) and (code == 422 or not refusals):
                refusals.append(code)
                raise ApiError(code, "Refused", "not now")
            return await patch(type, name, body, *rest, **options)

        async def is_running():
            return await node.phases() == {"pod": "Running"}

        monkeypatch.setattr(node.client, "patch", picky)
        node.add_claim("a", ["pod"])
        await node.start("pod", ["a"])
        await eventually(is_running)
        assert refusals == [code]

    on_node(test, timings=Timings(longest_pod_retry=0.01))
