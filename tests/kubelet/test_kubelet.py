"""Pods on a node, from the API server through gRPC to their containers and back."""

import asyncio
import subprocess
import sys

import pytest

from kubedevice.model.core import Event, Pod
from kubedevice.wire.values import ClaimResult, ResponseDevice
from tests.support.embedded_kubelet import DICE, ScriptedDriver, on_node
from tests.support.waiting import eventually


async def fails(claims):
    return {each.uid: ClaimResult(error="jammed") for each in claims}


async def hangs(claims):
    await asyncio.Future()


async def raises(claims):
    raise RuntimeError("out of dice")


async def forgets(claims):
    return {}


async def invents(claims):
    return {"stray": ClaimResult()} | {each.uid: ClaimResult() for each in claims}


def test_a_pod_is_prepared_runs_and_is_unprepared_before_it_goes():
    async def test(node):
        node.add_claim("a", ["pod"])
        node.add_pod("foreign", ["a"], node_name="node-2")
        start = await node.start("pod", ["a"])
        [container] = start.containers
        assert (start.error, start.warnings) == ("", ())
        assert (container.env, container.cdi_devices) == ({"OWN": "1", "DIE": "a"}, (f"{DICE}/die=a",))
        assert [(each.path, each.host_path) for each in container.device_nodes] == [("/dev/die", "/dev/null")]
        assert await node.phases() == {"foreign": "", "pod": "Running"}
        assert await node.stop("pod") == ""
        assert node.driver.calls == [("prepare", ["a"]), ("unprepare", ["a"])]
        assert await node.phases() == {"foreign": ""}

    on_node(test)


def test_each_driver_gets_all_of_its_claims_in_one_call():
    async def test(node):
        coins = ScriptedDriver(node.kubelet.paths, "coins.example.com")
        node.add_claim("a", ["pod"], [DICE, DICE])
        node.add_claim("b", ["pod"], [coins.name, DICE])
        async with coins.serving():
            await node.kubelet.registered(coins.name)
            start = await node.start("pod", ["a", "b"])
            await node.stop("pod")
        assert node.driver.calls == [("prepare", ["a", "b"]), ("unprepare", ["a", "b"])]
        assert coins.calls == [("prepare", ["b"]), ("unprepare", ["b"])]
        assert len(start.containers[0].cdi_devices) == 3
        assert start.warnings == ("container main: two devices set the variable DIE: 'b' replaces 'a'",)

    on_node(test)


def test_a_shared_claim_is_prepared_once_and_unprepared_after_its_last_pod():
    async def test(node):
        pods = ["p0", "p1", "p2", "p3"]
        node.add_claim("a", pods)
        node.add_claim("b", pods)
        starts = await asyncio.gather(*(node.start(each, ["a", "b"][:: (-1) ** i]) for i, each in enumerate(pods)))
        assert [len(each.containers[0].cdi_devices) for each in starts] == [2] * 4
        await node.stop("p0")
        assert [verb for verb, _ in node.driver.calls] == ["prepare"]
        await asyncio.gather(*map(node.stop, pods[1:]))
        assert [(verb, sorted(claims)) for verb, claims in node.driver.calls[1:]] == [("unprepare", ["a", "b"])]

    on_node(test)


def test_a_pod_that_arrives_during_unprepare_has_the_claim_prepared_again():
    async def test(node):
        proceed = asyncio.Event()

        async def slowly(claims):
            await proceed.wait()
            return await node.driver.unprepared(claims)

        node.driver.override["unprepare"] = slowly
        node.add_claim("a", ["first", "second"])
        await node.start("first", ["a"])
        await node.client.delete(Pod, "first")
        await eventually(lambda: len(node.driver.calls) == 2)
        node.add_pod("second", ["a"])
        await node.start("unrelated", [])
        proceed.set()
        assert (await node.kubelet.started("second")).error == ""
        assert [verb for verb, _ in node.driver.calls] == ["prepare", "unprepare", "prepare"]

    on_node(test)


@pytest.mark.parametrize(
    ("answer", "error"),
    [
        (fails, "could not prepare the claim default/a: jammed"),
        (raises, "out of dice"),
        (forgets, "was asked to prepare the claim default/a and did not answer for it"),
        (invents, "answered for the claim uid stray"),
    ],
)
def test_a_failed_prepare_is_reported_and_still_unprepared(answer, error):
    async def test(node):
        node.driver.override["prepare"] = answer
        node.add_claim("a", ["pod"])
        start = await node.start("pod", ["a"])
        assert start.error.startswith(f"the driver {DICE} ")
        assert error in start.error
        [event] = await node.client.list(Event)
        assert (event.reason, event.message) == ("FailedPrepareDynamicResources", start.error)
        assert await node.phases() == {"pod": "Pending"}
        assert await node.stop("pod") == ""
        assert node.driver.calls == [("prepare", ["a"]), ("unprepare", ["a"])]

    on_node(test)


def test_a_hung_driver_keeps_no_pod_waiting_beyond_the_deadline():
    async def test(node):
        node.driver.override = {"prepare": hangs, "unprepare": hangs}
        pods = [f"p{index}" for index in range(6)]
        node.add_claim("shared", pods)
        node.add_claim("own", ["alone"])
        *sharing, alone = await asyncio.gather(*(node.start(p, ["shared"]) for p in pods), node.start("alone", ["own"]))
        assert alone.error == f"the driver {DICE} failed: NodePrepareResources: no answer within 0.3 s"
        assert all(DICE in each.error for each in sharing)
        assert any("busy with the claim default/shared" in each.error for each in sharing)
        assert "NodeUnprepareResources: no answer" in await node.stop("alone")

    on_node(test, call_timeout=0.3)


_DIES_IN_PREPARE = """
import asyncio, os, pathlib, sys
from kubedevice.wire.paths import NodePaths
from tests.support.embedded_kubelet import ScriptedDriver

async def main():
    driver = ScriptedDriver(NodePaths.under(pathlib.Path(sys.argv[1])))
    driver.override["prepare"] = lambda claims: os._exit(1)
    async with driver.serving():
        await asyncio.Future()

asyncio.run(main())
"""


def test_a_driver_that_dies_is_named(request):
    async def test(node):
        command = [sys.executable, "-c", _DIES_IN_PREPARE, node.kubelet.paths.kubelet_dir]
        with subprocess.Popen(command, cwd=request.config.rootpath) as process:
            try:
                await node.kubelet.registered(DICE)
                node.add_claim("a", ["pod"])
                assert (await node.start("pod", ["a"])).error.startswith(f"the driver {DICE} is not running")
                assert (await node.stop("pod")).startswith(f"the driver {DICE} is not running")
            finally:
                process.kill()

    on_node(test, with_driver=False)


def test_a_call_outlives_the_drivers_socket():
    async def test(node):
        async def leaves(claims):
            node.kubelet.paths.registration_socket(DICE).unlink()
            node.add_claim("b", [f"probe-{index}" for index in range(100)])
            del node.driver.override["prepare"]
            for index in range(100):
                if "not registered" in (await node.start(f"probe-{index}", ["b"])).error:
                    return await node.driver.prepared(claims)
            return {}

        node.driver.override["prepare"] = leaves
        node.add_claim("a", ["pod"])
        assert (await node.start("pod", ["a"])).error == ""

    on_node(test)


def test_failures_are_retried_until_they_pass():
    async def test(node):
        async def phases_are(expected):
            return await node.phases() == expected

        node.driver.override = {"prepare": fails, "unprepare": fails}
        node.add_claim("a", ["pod"])
        assert "jammed" in (await node.start("pod", ["a"])).error
        assert node.kubelet.containers("pod") is None
        del node.driver.override["prepare"]
        await eventually(lambda: phases_are({"pod": "Running"}))
        assert await node.kubelet.started("pod") == node.kubelet.containers("pod")
        assert await node.stop("pod") == f"the driver {DICE} could not unprepare the claim default/a: jammed"
        assert await node.phases() == {"pod": "Running"}
        del node.driver.override["unprepare"]
        await eventually(lambda: phases_are({}))

    on_node(test, retry_seconds=0.01)


def test_a_pod_starts_as_soon_as_its_driver_registers():
    async def test(node):
        node.add_claim("a", ["pod"])
        assert (await node.start("pod", ["a"])).error == f"the driver {DICE} is not registered on this node"
        async with node.driver.serving():
            await node.kubelet.registered(DICE)
            assert (await node.kubelet.started("pod")).error == ""
            assert await node.phases() == {"pod": "Running"}

    on_node(test, with_driver=False)


@pytest.mark.parametrize(
    ("second", "error"),
    [
        (None, 'cannot read the claim default/b: resourceclaims.resource.k8s.io "b" not found'),
        ({"pods": ["other"]}, "the claim default/b is not reserved for this pod"),
        ({"pods": ["pod"], "drivers": ["absent.io"]}, "the driver absent.io is not registered on this node"),
    ],
)
def test_one_unusable_claim_keeps_the_driver_from_hearing_of_any(second, error):
    async def test(node):
        node.add_claim("a", ["pod"])
        if second:
            node.add_claim("b", **second)
        assert (await node.start("pod", ["a", "b"])).error == error
        assert await node.stop("pod") == ""
        assert node.driver.calls == []

    on_node(test)


def test_a_claim_cannot_take_the_name_of_one_that_is_still_prepared():
    async def test(node):
        node.add_claim("a", ["first"], uid="old")
        await node.start("first", ["a"])
        node.add_claim("a", ["second"], uid="new")
        assert "earlier claim with the name default/a" in (await node.start("second", ["a"])).error

    on_node(test)


def test_an_unresolvable_cdi_id_fails_the_container():
    async def dangles(claims):
        device = ResponseDevice(pool="pool", device="die", cdi_ids=("example.com/die=none",))
        return {each.uid: ClaimResult((device,)) for each in claims}

    async def test(node):
        node.driver.override["prepare"] = dangles
        node.add_claim("a", ["pod"])
        error = (await node.start("pod", ["a"])).error
        assert error == "cannot create the container main: unresolvable CDI devices example.com/die=none"
        assert [each.reason for each in await node.client.list(Event)] == ["Failed"]

    on_node(test)


@pytest.mark.parametrize(
    ("metadata", "end", "left"),
    [
        ({}, lambda client: client.delete(Pod, "pod", grace_seconds=0), {}),
        ({}, lambda client: client.patch(Pod, "pod", {"status": {"phase": "Failed"}}, status=True), {"pod": "Failed"}),
        ({"finalizers": ["example.com/keep"]}, lambda client: client.delete(Pod, "pod"), {"pod": "Succeeded"}),
    ],
    ids=["forced", "finished", "held by a finalizer"],
)
def test_every_end_of_a_pod_unprepares(metadata, end, left):
    async def test(node):
        node.add_claim("a", ["pod"])
        node.add_pod("pod", ["a"], **metadata)
        await node.kubelet.started("pod")
        await end(node.client)
        assert await node.kubelet.stopped("pod") == ""
        assert node.driver.calls[-1] == ("unprepare", ["a"])
        assert await node.phases() == left

    on_node(test)


def test_a_finished_pod_is_not_started():
    async def test(node):
        node.add_claim("a", ["pod"])
        node.add_pod("pod", ["a"], status={"phase": "Succeeded"})
        assert "had finished" in (await node.kubelet.started("pod")).error
        assert (node.driver.calls, await node.phases()) == ([], {"pod": "Succeeded"})

    on_node(test)


def test_waiting_for_what_never_happens_ends():
    async def test(node):
        await node.start("stays", [])
        node.timings.news = 0.01
        assert (await node.kubelet.started("unknown")).error == "the pod has not reached the node node-1"
        assert await node.kubelet.stopped("stays") == "the node node-1 has not heard of the pod's end"

    on_node(test)
