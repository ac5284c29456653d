"""No device is given twice, whatever the scheduler believes."""

import json

import pytest

from kubedevice import Counters, Device
from kubedevice.model.claims import ResourceClaim
from tests.support.drivers import HARDWARE, TWO_NAMES, PluginRecorder, copies, is_published
from tests.support.node import on_a_node
from tests.support.waiting import eventually


def part(name, used, **fields):
    return Device(name, counters=[Counters("card", total={"memory": "80Gi"}, used={"memory": used})], **fields)


def share(device, number, **amounts):
    return {"device": device, "shareID": f"7f0e5a52-0000-4000-a000-00000000000{number}", "consumedCapacity": amounts}


CARD = [part("whole", "80Gi"), part("half", "40Gi"), part("other-half", "40Gi"), part("quarter", "20Gi")]
NIC = [Device("nic", shared=True, capacity={"bandwidth": "10G"})]
SHARED_HALVES = [part("half", "40Gi", shared=True), part("other-half", "40Gi")]
COUNTER = "needs the counter memory of card, which is"

# name: the devices, what earlier claims hold, the devices after an upgrade, what is asked for, and the refusal
CASES = {
    "a partition of a held card": (CARD, ["whole"], None, "half", f"half {COUNTER} still held by the claim default/c0"),
    "a card with a held partition": (CARD, ["quarter"], None, "whole", "(c0-uid) as quarter"),
    "partitions that fit": (CARD, ["half"], None, "other-half", ""),
    "partitions that add up": (CARD, ["half", "quarter"], None, "other-half", "as half and the claim default/c1"),
    "a partition of a card no longer offered": (CARD, ["whole"], CARD[1:], "half", COUNTER),
    "counters that came with the upgrade": ([Device("whole")], ["whole"], CARD, "half", COUNTER),
    "admin access to the card": (CARD, [{"device": "whole", "adminAccess": True}], None, "half", ""),
    "admin access beside the card": (CARD, ["whole"], None, {"device": "half", "adminAccess": True}, ""),
    "a shared partition draws once": (SHARED_HALVES, [share("half", 1), share("half", 2)], None, "other-half", ""),
    "capacity that fits": (NIC, [share("nic", 1, bandwidth="6G")], None, share("nic", 2, bandwidth="4G"), ""),
    "capacity that does not": (NIC, [share("nic", 1, bandwidth="6G")], None, share("nic", 2, bandwidth="5G"), "width"),
    "a shared device given whole": (NIC, ["nic"], None, share("nic", 2, bandwidth="1"), "its capacity bandwidth"),
    "a device no longer shared": (NIC, [share("nic", 1, bandwidth="1G")], [Device("nic")], "nic", "nic is still held"),
    "two names": (TWO_NAMES, ["zigbee-0"], None, "serial-0", f"{HARDWARE} still held by the claim default/c0 (c0-uid)"),
    "other hardware": ([*TWO_NAMES, *copies("b", 1, "/dev/y")], ["zigbee-0"], None, "b-0", ""),
    "a new name": (copies("old", 1), ["old-0"], copies("new", 1), "new-0", "as old-0"),
    "copies": (copies("a", 2), ["a-0"], None, "a-1", ""),
    "copies under two names": ([*copies("a", 2), *copies("b", 2)], ["a-0", "a-1", "b-0"], None, "b-1", ""),
    "a copy of what one has alone": ([*copies("a", 1), *copies("b", 2)], ["a-0"], None, "b-0", HARDWARE),
    "alone what one has a copy of": ([*copies("a", 1), *copies("b", 2)], ["b-1"], None, "a-0", HARDWARE),
    "renamed copies with room": (copies("old", 2), ["old-0"], copies("new", 2), "new-0", ""),
    "renamed copies with none": (copies("old", 2), ["old-0", "old-1"], copies("new", 2), "new-0", HARDWARE),
    "more copies": (copies("a", 1), ["a-0"], copies("a", 2), "a-1", ""),
    "fewer copies": (copies("a", 2), ["a-1"], copies("a", 1), "a-0", HARDWARE),
    "hardware that came with the upgrade": ([Device("zigbee-0")], ["zigbee-0"], TWO_NAMES, "serial-0", HARDWARE),
}


@pytest.mark.parametrize(("devices", "held", "upgraded", "wanted", "refusal"), CASES.values(), ids=CASES)
@on_a_node
async def test_a_claim_gets_a_device_only_if_it_fits_beside_the_others(node, devices, held, upgraded, wanted, refusal):
    claims = [node.claim(f"c{index}", each) for index, each in enumerate(held)]
    async with node.running(PluginRecorder(devices)) as kubelet:
        assert [(await kubelet.prepare(each)).error for each in claims] == [""] * len(claims)
    for each in claims:  # as when its pod is deleted by force
        await node.client.delete(ResourceClaim, each.name, "default")
    async with node.running(driver := PluginRecorder(upgraded or devices)) as kubelet:
        error = (await kubelet.prepare(claim := node.claim("new", wanted))).error
        assert (refusal in error, bool(error), bool(driver.calls)) == (True, bool(refusal), not refusal), error
        for each in claims:
            await kubelet.unprepare(each)
        assert not (await kubelet.prepare(claim)).error


@on_a_node
async def test_one_claim_does_not_get_one_dongle_as_two_devices(node):
    async with node.running(PluginRecorder(TWO_NAMES)) as kubelet:
        error = (await kubelet.prepare(node.claim("both", "serial-0", "zigbee-0"))).error
        assert error == f"zigbee-0 {HARDWARE} still held by the same claim as serial-0"
        assert not (await kubelet.prepare(node.claim("one", "serial-0"))).error


@on_a_node
async def test_a_record_without_hardware_goes_by_what_its_containers_were_given(node, tmp_path):
    (link := tmp_path / "by-id").symlink_to("/dev/null")
    async with node.running(PluginRecorder([Device("old")], device_nodes={"/dev/mine": link})) as kubelet:
        await kubelet.prepare(node.claim("c", "old"))
    record = json.loads((node.paths.driver_dir(PluginRecorder.name) / "claims/c-uid.json").read_text())
    assert "hardware" not in record["grants"][0]["device"]
    devices = [Device("new-0", hardware=["/dev/null", "/dev/t"]), *copies("tty", 1, "/dev/t"), *copies("other", 1)]
    async with node.running(PluginRecorder(devices)) as kubelet:
        assert "as old" in (await kubelet.prepare(node.claim("t", "tty-0"))).error
        assert "held by the claim default/c (c-uid) as old" in (await kubelet.prepare(node.claim("n", "new-0"))).error
        assert not (await kubelet.prepare(node.claim("o", "other-0"))).error


@on_a_node
async def test_of_two_that_held_one_dongle_before_a_reboot_one_gets_it_back(node):
    claims = [node.claim(each.name, each.name) for each in TWO_NAMES]
    async with node.running(PluginRecorder([Device(each.name) for each in TWO_NAMES]), boot_id="first") as kubelet:
        for each in claims:
            await kubelet.prepare(each)
    async with node.running(PluginRecorder(TWO_NAMES), boot_id="second") as kubelet:
        assert sorted([bool((await kubelet.prepare(each)).error) for each in claims]) == [False, True]


@on_a_node
async def test_what_overlaps_a_holder_that_the_scheduler_cannot_see_is_withdrawn(node):
    async with node.running(PluginRecorder(copies("old", 1))) as kubelet:
        await kubelet.prepare(claim := node.claim("c", "old-0"))
    async with node.running(PluginRecorder([*copies("new", 1), Device("b")])) as kubelet:
        assert await node.published() == ["b"]
        await kubelet.unprepare(claim)
        await eventually(lambda: is_published(node, "new-0", "b"))


@on_a_node
async def test_the_last_copy_is_withdrawn_while_a_renamed_one_is_held(node):
    async with node.running(PluginRecorder(copies("old", 2))) as kubelet:
        await kubelet.prepare(node.claim("old", "old-0"))
    async with node.running(PluginRecorder(copies("new", 2))) as kubelet:
        assert await node.published() == ["new-0", "new-1"]
        await kubelet.prepare(claim := node.claim("new", "new-0"))
        await eventually(lambda: is_published(node, "new-0"))
        await kubelet.unprepare(claim)
        await eventually(lambda: is_published(node, "new-0", "new-1"))


@on_a_node
async def test_after_a_reboot_a_holders_old_node_may_be_another_devices(node):
    async with node.running(PluginRecorder([*copies("a", 1), *copies("b", 1, "/dev/y")]), boot_id="first") as kubelet:
        await kubelet.prepare(node.claim("c", "a-0"))
    async with node.running(PluginRecorder(copies("b", 1)), boot_id="second") as kubelet:
        assert await node.published() == ["b-0"]
        assert not (await kubelet.prepare(node.claim("d", "b-0"))).error
