"""From NVML's events and answers to taints in the published slices."""

import os
from contextlib import asynccontextmanager

import pytest

from kubedevice import Grant
from kubedevice.drivers.nvidia.xids import Xid, XidJournal, health_of, still_open
from tests.support.node import on_a_node
from tests.support.nvidia_machine import (
    LARGE,
    LOST,
    MEDIA,
    NO_PERMISSION,
    NOT_LOADED,
    NOT_SUPPORTED,
    RESET_REQUIRED,
    SMALL,
    UNKNOWN,
)
from tests.support.waiting import eventually

MIGS = (SMALL, MEDIA, LARGE)


@asynccontextmanager
async def serving(node, machine, listening=True, **options):
    async with node.running(driver := machine.driver(**options)):
        await eventually(lambda: not listening or all(map(machine.is_listened_to, range(3))))
        yield driver
    await eventually(lambda: not machine.is_in_use())


async def taints_become(node, expected):
    async def as_expected():
        devices = [device for each in await node.slices() for device in each.spec.devices]
        taints = {each.name: f"{t.key}={t.value}:{t.effect}" for each in devices for t in each.taints}
        return len(devices) == 5 and taints == {k: f"gpu.nvidia.com/{v}:NoSchedule" for k, v in expected.items()}

    await eventually(as_expected)


async def tainted(node, name, expected=True):
    devices = [device for each in await node.slices() for device in each.spec.devices]
    return [bool(each.taints) for each in devices if each.name == name] == [expected]


def states(driver):
    return {each.name: driver.health(each).state for each in driver.discover()}


@on_a_node
async def test_a_fault_outlasts_a_restart_and_ends_with_the_reset(node, machine):
    async with serving(node, machine):
        for number in (13, 31, 43, 45, 68, 109, 48):
            machine.xid(0, number)
        await taints_become(node, {"gpu-0": "xid=48"})
    async with serving(node, machine, listening=False) as driver:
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
    async with serving(node, machine, listening=False):
        await taints_become(node, {"gpu-0": "xid=154"})
        machine.set(0, action=0)
        machine.set(2, error=RESET_REQUIRED)
        await taints_become(node, {"gpu-2": "xid=154"})


@on_a_node
async def test_nvmls_events_are_enough_without_the_kernels_log(node, machine, caplog):
    (machine.root / "dev/kmsg").unlink()
    async with serving(node, machine):
        machine.set(1, action=None)
        machine.xid_event(1, 74, gi=8)
        await taints_become(node, {MEDIA: "xid=74"})
    assert "the others' XIDs will be missed" in caplog.text


@pytest.mark.parametrize(
    ("fault", "taint", "afterwards"),
    [
        (lambda m: (m.set(0, action=1), m.xid(0, 119)), "xid=119", {}),
        (lambda m: m.set(0, action=4), "xid=154", {}),
        (lambda m: m.set(0, action=None, error=RESET_REQUIRED), "xid=154", {"action": None}),
        (lambda m: m.set(0, error=LOST), "gpu-lost=", {}),
    ],
)
@on_a_node
async def test_a_faulty_gpu_can_be_reset_while_the_driver_runs(node, machine, fault, taint, afterwards):
    async with serving(node, machine):
        assert not machine.reset(0)
        fault(machine)
        await taints_become(node, {"gpu-0": taint})
        await eventually(lambda: machine.reset(0, **afterwards))
        await taints_become(node, {})
        await eventually(lambda: all(map(machine.is_listened_to, range(3))))
        machine.xid_event(0, 48)
        await taints_become(node, {"gpu-0": "xid=48"})


@pytest.mark.parametrize("answers", [{"action": None}, {"error": UNKNOWN}, {"error": RESET_REQUIRED}])
@on_a_node
async def test_a_restarted_driver_does_not_block_the_reset_either(node, machine, answers):
    async with serving(node, machine):
        machine.xid(0, 79)
        await taints_become(node, {"gpu-0": "xid=79"})
    machine.set(0, **answers)
    async with serving(node, machine, listening=False):
        machine.set(2, action=1)  # once this shows, the driver has had its chance to open NVML
        await eventually(lambda: tainted(node, "gpu-2"))
        machine.set(2, action=0)
        await eventually(lambda: tainted(node, "gpu-2", expected=False))
        await eventually(lambda: machine.reset(0))


@on_a_node
async def test_the_other_gpus_are_watched_and_given_out_while_one_waits_for_its_reset(node, machine):
    async with machine.running(node) as kubelet:
        machine.set(0, action=1)
        machine.set(1, action=None)
        await taints_become(node, {"gpu-0": "xid=154"})
        await eventually(lambda: not machine.is_in_use())
        container = node.container(await kubelet.prepare(node.claim("job", "gpu-2")))
        assert {each.path for each in container.device_nodes} == {"/dev/nvidia2", "/dev/nvidiactl"}
        machine.log("12,3,3,-;NVRM: Xid (PCI:0000:1c:00): 79, written by a program")
        machine.xid(2, 31)
        machine.xid(1, 74, gi=8)
        await taints_become(node, {"gpu-0": "xid=154", MEDIA: "xid=74"})
        machine.set(2, error=LOST)
        await taints_become(node, {"gpu-0": "xid=154", MEDIA: "xid=74", "gpu-2": "gpu-lost="})
        await eventually(lambda: machine.reset(0))


@pytest.mark.parametrize("fault", [{"action": 1}, {"error": RESET_REQUIRED}, {"error": LOST}])
@pytest.mark.parametrize(
    ("gpu", "answers"),
    [
        (0, {"action": None, "memory": None}),
        (0, {"error": NOT_SUPPORTED}),
        (0, {"error": NO_PERMISSION}),
        (0, {"error": UNKNOWN}),
        (0, {"uuid": None, "action": None, "memory": None}),
        (None, {"error": NOT_LOADED}),
        (None, {"count": 0}),
        (None, {"count": None}),
    ],
)
def test_no_failed_or_empty_answer_ends_a_fault(machine, fault, gpu, answers):
    driver = machine.driver()
    driver.health_interval = 0
    driver.discover()
    machine.set(0, **fault)
    assert states(driver)["gpu-0"] == "unhealthy"
    machine.set(0, action=0, error=None)
    machine.set(gpu, **answers)
    assert states(driver)["gpu-0"] == "unhealthy"
    machine.set(None, error=None, count=3)
    machine.set(0, error=None, action=0, uuid="GPU-0abc")
    assert set(states(driver).values()) == {"healthy"}


def test_a_gpu_that_leaves_the_list_is_lost_and_the_others_keep_their_names(machine):
    driver = machine.driver()
    devices = {each.name: each for each in driver.discover()}
    machine.set(None, count=2, unlisted=0)
    assert driver.health(devices["gpu-2"]).taint.key == "gpu.nvidia.com/gpu-lost"
    assert driver.prepare_claim([Grant(id="g", device=devices["gpu-0"])])[0].cdi_devices == ["nvidia.com/gpu=GPU-0abc"]
    assert states(driver) == dict.fromkeys((*MIGS, "gpu-0"), "healthy") | {"gpu-2": "unhealthy"}


def test_a_damaged_journal_vouches_for_no_gpu_until_the_next_boot(machine, monkeypatch):
    machine.set(0, action=None)
    (machine.driver().state_directory() / "xids.json").write_text('{"format": 1, "boot')
    for _ in range(2):
        assert states(machine.driver()) == dict.fromkeys((*MIGS, "gpu-2"), "healthy") | {"gpu-0": "unknown"}
    monkeypatch.setenv("KUBEDEVICE_BOOT_ID", "the-next")
    assert set(states(machine.driver()).values()) == {"healthy"}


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
        (48, [1, None], False),
        (94, [1, None], False),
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
    assert XidJournal(path, "a").revise("GPU-0", list) == [Xid(48, None, 1.5, awaits_recovery=True)]
    assert XidJournal(path, "b").revise("GPU-0", list) == []
    path.write_text(path.read_text().replace('"format": 1', '"format": 2'))
    assert XidJournal(path, "a").revise("GPU-0", list) == []
    os.truncate(path, 20)
    assert XidJournal(path, "a").revise("GPU-0", list) == []
    assert "earlier XIDs are forgotten" in caplog.text


def test_a_repeated_xid_still_ends_with_the_reset_that_was_asked_for(tmp_path):
    journal = XidJournal(tmp_path / "xids.json", "a")
    journal.add("GPU-0", Xid(119, None, 1))
    journal.revise("GPU-0", lambda xids: still_open(xids, 1, settled_before=0))
    journal.add("GPU-0", Xid(119, None, 2))
    assert journal.revise("GPU-0", lambda xids: still_open(xids, 0, settled_before=3)) == []


def test_a_journal_that_cannot_be_saved_still_remembers(tmp_path, caplog):
    journal = XidJournal(tmp_path / "absent/xids.json", "a")
    assert [journal.add("GPU-0", Xid(48, None, at)) for at in (1, 2)] == [True, False]
    assert journal.revise("GPU-0", list) == [Xid(48, None, 2)]
    assert caplog.text.count("a restart will forget") == 1
