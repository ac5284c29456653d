"""What the kubelets of 1.35 and later do, and those before them do not."""

import asyncio

import pytest
from msgspec.structs import replace

from kubedevice.kubelet.dra import skipped_operations
from kubedevice.model.claims import Allocation, ClaimStatus, DeviceAllocation, DeviceResult, ResourceClaim
from kubedevice.model.releases import RELEASES
from kubedevice.model.slices import NODE_PREPARE, NODE_UNPREPARE
from kubedevice.wire.dra import HEALTH_VERSIONS, VERSIONS, health_services
from kubedevice.wire.pod_resources import PodResourcesClient
from kubedevice.wire.values import ClaimResult, DeviceHealth
from tests.support.embedded_kubelet import DICE, on_node

SKIPPING = {"release": RELEASES[37], "gates": {"DRAOptionalNodeOperations": True}}


@pytest.mark.parametrize(
    ("lists", "common"),
    [
        ([["*"], [NODE_UNPREPARE, NODE_PREPARE]], (NODE_PREPARE, NODE_UNPREPARE)),
        ([["*"], [NODE_UNPREPARE]], (NODE_UNPREPARE,)),
        ([["*"], [], ["*"]], None),
        ([["SomethingNew"]], None),
    ],
)
def test_a_call_is_skipped_only_if_all_of_a_drivers_devices_skip_it(lists, common):
    results = (*(DeviceResult(driver=DICE, skip_node_operations=tuple(x)) for x in lists), DeviceResult(driver="other"))
    claim = ResourceClaim(status=ClaimStatus(Allocation(DeviceAllocation(results))))
    assert skipped_operations(claim) == ({DICE: common} if common else {})


def test_a_driver_needs_no_node_part_even_once_the_gate_is_off():
    async def test(node):
        node.add_claim("a", ["pod"], result={"skipNodeOperations": ["*"]})
        assert not (await node.start("pod", ["a"])).error
        await node.restart(gates={})
        assert await node.stop("pod") == ""
        node.add_claim("b", ["next"], result={"skipNodeOperations": ["*"]})
        assert "has DRAOptionalNodeOperations off" in (await node.start("next", ["b"])).error

    on_node(test, with_driver=False, **SKIPPING)


@pytest.mark.parametrize(
    ("options", "calls"),
    [
        (SKIPPING, [("prepare", ["plain", "half"]), ("unprepare", ["plain"])]),
        ({"release": RELEASES[36]}, [(verb, ["plain", "half", "none"]) for verb in ("prepare", "unprepare")]),
    ],
)
def test_a_call_has_only_the_claims_that_need_it(options, calls):
    async def test(node):
        for name, skipped in (("plain", []), ("half", [NODE_UNPREPARE]), ("none", ["*"])):
            node.add_claim(name, ["pod"], result={"skipNodeOperations": skipped})
        assert not (await node.start("pod", ["plain", "half", "none"])).error
        await node.restart()
        assert (await node.stop("pod"), node.driver.calls) == ("", calls)

    on_node(test, **options)


@pytest.mark.parametrize(
    ("release", "versions", "shown"), [(34, VERSIONS, ""), (35, VERSIONS, "s"), (35, VERSIONS[1:], "")]
)
def test_a_share_id_is_read_from_1_35_and_only_in_v1(release, versions, shown):
    async def test(node):
        async def shared(claims):
            [(uid, result)] = (await node.driver.prepared(claims)).items()
            return {uid: ClaimResult((replace(result.devices[0], share_id="s"),))}

        node.driver.override["prepare"] = shared
        async with node.driver.serving(versions), PodResourcesClient(node.kubelet.paths.pod_resources_socket) as client:
            await node.kubelet.registered(DICE)
            node.add_claim("a", ["pod"])
            await node.start("pod", ["a"])
            [listed] = await client.pods()
            assert listed.containers[0].claims[0].devices[0].share_id == shown

    on_node(test, with_driver=False, release=RELEASES[release])


@pytest.mark.parametrize(
    ("release", "advertised", "used"), [(36, HEALTH_VERSIONS, 1), (37, HEALTH_VERSIONS, 0), (37, (), 1)]
)
def test_health_v1_is_used_from_1_37_if_it_is_advertised(release, advertised, used):
    async def reports():
        yield [DeviceHealth("pool", "die", "unhealthy")]
        await asyncio.Future()

    async def test(node):
        async with node.driver.serving(advertised=(*VERSIONS, *advertised), extra=[health_services(reports)[used]]):
            await node.kubelet.registered(DICE)
            node.add_claim("a", ["pod"])
            await node.start("pod", ["a"])
            await node.shows("pod", {"claim:a": {f"{DICE}/die=a": "Unhealthy"}})
            await node.life.aclose()

    on_node(test, with_driver=False, release=RELEASES[release])
