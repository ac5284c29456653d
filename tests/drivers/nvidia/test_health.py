"""From NVML's events and answers to taints in the published slices."""

import os
from contextlib import asynccontextmanager

import pytest

from kubedevice.drivers.nvidia.journal import Journal
from kubedevice.drivers.nvidia.xids import Xid, health_of, still_open
from tests.drivers.nvidia.machine import LARGE, LOST, MEDIA, RESET_REQUIRED, SMALL, UNKNOWN
from tests.support.node import on_a_node
from tests.support.waiting import eventually

MIGS = (SMALL, MEDIA, LARGE)


@asynccontextmanager
async def serving(node, machine, **options):
    async with node.running(driver := machine.driver(**options)):
        await eventually(lambda: all(map(machine.is_listened_to, range(3))))
        yield driver


async def taints_become(node, expected):
    async def as_expected():
        devices = [device for each in await node.slices() for device in each.spec.devices]
        taints = {each.name: f"{t.key}={t.value}:{t.effect}" for each in devices for t in each.taints}
        return len(devices) == 5 and taints == {k: f"gpu.nvidia.com/{v}:NoSchedule" for k, v in expected.items()}

    await eventually(as_expected)


def states(driver):
    return {each.name: driver.health(each).state for each in driver.discover()}


@on_a_node
async def test_a_fault_outlasts_a_restart_and_ends_with_the_reset(node, machine):
    async with serving(node, machine):
        for number in (13, 31, 43, 45, 68, 109, 48):
            machine.xid(0, number)
        await taints_become(node, {"gpu-0": "xid=48"})
    async with serving(node, machine) as driver:
        driver.health_interval = 0.01
        assert driver.health(driver.discover()[0]).message == "XID 48"
        machine.set(0, action=1)
        assert driver.health(driver.discover()[0]).message == "XID 48; NVML asks for a reset of the GPU"
    machine.set(0, action=0)
    async with serving(node, machine):
        await taints_become(node, {})


@on_a_node
async def test_a_fault_reaches_one_mig_device_or_all_by_its_scope(node, machine):
    async with serving(node, machine):
        machine.set(1, action=None)
        machine.xid(1, 74, gi=8)
        await taints_become(node, {MEDIA: "xid=74"})
        machine.xid(1, 95, gi=7)
        await taints_become(node, dict.fromkeys(MIGS, "xid=95"))


@on_a_node
async def test_a_lost_gpu_is_tainted_and_the_others_are_still_heard(node, machine):
    async with serving(node, machine):
        machine.set(1, error=LOST)
        await taints_become(node, dict.fromkeys(MIGS, "gpu-lost="))
        machine.xid(2, 119)
        await taints_become(node, dict.fromkeys(MIGS, "gpu-lost=") | {"gpu-2": "xid=119"})
        machine.set(1, error=None)
        await taints_become(node, {"gpu-2": "xid=119"})


@on_a_node
async def test_the_recovery_action_counts_without_an_xid(node, machine):
    machine.set(0, action=2)
    async with serving(node, machine):
        await taints_become(node, {"gpu-0": "xid=154"})
        machine.set(0, action=0)
        machine.set(2, error=RESET_REQUIRED)
        await taints_become(node, {"gpu-2": "xid=154"})


@on_a_node
async def test_the_ignored_xids_can_be_chosen(node, machine):
    async with serving(node, machine, ignored_xids="48, 13"):
        machine.xid(0, 48)
        machine.xid(0, 109)
        await taints_become(node, {"gpu-0": "xid=109"})


@on_a_node
async def test_a_gpu_without_events_is_used_with_a_warning(node, machine, caplog):
    machine.set(0, event_types=None, action=None)
    async with node.running(driver := machine.driver()):
        await eventually(lambda: "gpu-0 reports no XIDs" in caplog.text)
        assert set(states(driver).values()) == {"healthy"}
        machine.set(0, error=UNKNOWN)
        assert states(driver) == dict.fromkeys((*MIGS, "gpu-2"), "healthy") | {"gpu-0": "unknown"}


@pytest.mark.parametrize(
    ("number", "actions", "is_over"),
    [
        (94, [None], True),
        (94, [1], False),
        (74, [None], False),
        (74, [0], True),
        (9999, [0], True),
        (48, [0, 0], False),
        (48, [None], False),
        (48, [0, 1], False),
        (48, [0, 1, 0], True),
    ],
)
def test_when_an_xid_is_over(number, actions, is_over):
    xids = [Xid(number, None, seen_at=5)]
    for action in actions:
        assert still_open(xids, action, settled_before=4)
        xids = still_open(xids, action, settled_before=6)
    assert (health_of(xids, actions[-1], None).state == "healthy") == is_over


def test_the_taint_names_the_gravest_xid():
    assert health_of([Xid(each, None, 0) for each in (63, 74, 48)], 0, None).taint.value == "48"


def test_the_journal_reads_format_1_for_the_same_boot_only(tmp_path, caplog):
    path = tmp_path / "xids.json"
    xid = '{"number": 48, "gpu_instance": null, "seen_at": 1.5, "awaits_recovery": true}'
    path.write_text(f'{{"format": 1, "boot_id": "a", "gpus": {{"GPU-0": [{xid}]}}}}')
    assert Journal(path, "a").revise("GPU-0", list) == [Xid(48, None, 1.5, awaits_recovery=True)]
    assert Journal(path, "b").revise("GPU-0", list) == []
    path.write_text(path.read_text().replace('"format": 1', '"format": 2'))
    assert Journal(path, "a").revise("GPU-0", list) == []
    os.truncate(path, 20)
    assert Journal(path, "a").revise("GPU-0", list) == []
    assert "earlier XIDs are forgotten" in caplog.text


def test_a_journal_that_cannot_be_saved_still_remembers(tmp_path, caplog):
    journal = Journal(tmp_path / "absent/xids.json", "a")
    assert [journal.add("GPU-0", Xid(48, None, at)) for at in (1, 2)] == [True, False]
    assert journal.revise("GPU-0", list) == [Xid(48, None, 2)]
    assert caplog.text.count("a restart will forget") == 1
