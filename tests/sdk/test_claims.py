"""Prepare and unprepare, as the kubelet sees them."""

import asyncio
import json
import shutil
import sys
import threading
from dataclasses import dataclass

import pytest

from kubedevice import Claim, Device, Driver, Edits, Grant, Quantity, Status
from kubedevice.model.claims import ResourceClaim
from kubedevice.wire.values import ClaimRef, ClaimResult, ResponseDevice, WireError
from tests.support.drivers import Recorder, returning
from tests.support.node import NODE, on_a_node
from tests.support.waiting import eventually


@on_a_node
async def test_only_the_drivers_own_results_are_prepared_and_answered(node):
    claim = node.claim("c", {"device": "a", "request": "gpu/small"}, {"device": "b", "driver": "other.example.com"})
    async with node.running(Recorder()) as kubelet:
        result = await kubelet.prepare(claim)
    cdi_id = "k8s.test.example.com/claim=c-uid-a"
    assert result == ClaimResult((ResponseDevice(pool=NODE, device="a", requests=("gpu",), cdi_ids=(cdi_id,)),))
    assert node.container(result).env == {"A": "yes"}


@on_a_node
async def test_the_grant_is_whole_at_unprepare_when_claim_device_and_process_are_gone(node):
    def config(source, value, driver=Recorder.name, requests=()):
        return {"source": source, "requests": requests, "opaque": {"driver": driver, "parameters": {"v": value}}}

    share = "7f0e5a52-0000-4000-a000-000000000001"
    result = {"device": "shared", "shareID": share, "consumedCapacity": {"memory": "1Gi"}, "adminAccess": True}
    configs = [
        config("FromClaim", 2, requests=["main"]),
        config("FromClass", 1),
        config("FromClaim", 3, requests=["other"]),
        config("FromClaim", 4, driver="other.example.com"),
    ]
    claim, first, second = node.claim("c", result, config=configs), Recorder(), Recorder()
    async with node.running(first) as kubelet:
        await kubelet.prepare(claim)
    assert len(node.files()) == 2
    await node.client.delete(ResourceClaim, "c", "default")
    second.discover = list
    async with node.running(second) as kubelet:
        assert await kubelet.unprepare(claim) == await kubelet.unprepare(claim) == ClaimResult()

    fields = {
        "id": f"c-uid-shared-{share}",
        "device": Device("shared", shared=True),
        "pool": NODE,
        "request": "main",
        "config": {"v": 2},
        "configs": ({"v": 1}, {"v": 2}),
        "capacity": {"memory": Quantity.parse("1Gi")},
        "share_id": share,
        "admin": True,
        "claim": Claim(uid="c-uid", namespace="default", name="c", pods=("pod",)),
    }
    assert first.grants == [Grant(**fields)]
    assert second.grants == [Grant(**fields, data={"handle": "shared"})]
    assert node.files() == []


@on_a_node
async def test_each_bad_claim_of_a_batch_gets_its_own_error(node):
    node.claim("replaced", "b")
    expected = {
        node.claim("good", "a"): "",
        ClaimRef(namespace="default", name="missing", uid="m"): "cannot read the claim default/missing",
        ClaimRef(namespace="default", name="replaced", uid="old"): "has been replaced",
        node.claim("pending"): "is not allocated",
        node.claim("unplugged", "z"): "the device z is not among those that discover() finds",
        node.claim("elsewhere", {"device": "c", "pool": "node-2"}): "is in the pool node-2",
    }
    async with node.running(Recorder()) as kubelet:
        results = await kubelet.dra.prepare(list(expected))
    assert len(results) == len(expected)
    for claim, error in expected.items():
        assert error in results[claim.uid].error
        assert bool(results[claim.uid].devices) == (not error)


@pytest.mark.parametrize(("boot_id", "calls"), [("first", []), ("second", ["prepare a"])])
@on_a_node
async def test_a_repeat_rewrites_lost_cdi_files_and_only_a_reboot_redoes_the_set_up(node, boot_id, calls):
    claim, restarted = node.claim("c", "a"), Recorder()
    async with node.running(Recorder(), boot_id="first") as kubelet:
        result = await kubelet.prepare(claim)
    shutil.rmtree(node.paths.cdi_dir)
    async with node.running(restarted, boot_id=boot_id) as kubelet:
        assert await kubelet.prepare(claim) == await kubelet.prepare(claim) == result
    assert restarted.calls == calls
    assert [each.data for each in restarted.grants] == [{"handle": "a"}] * len(calls)
    assert node.container(result).env == {"A": "yes"}


@on_a_node
async def test_a_claim_allocated_anew_gives_up_its_old_device(node):
    async with node.running(driver := Recorder()) as kubelet:
        await kubelet.prepare(node.claim("c", "a"))
        assert node.container(await kubelet.prepare(node.claim("c", "b"))).env == {"B": "yes"}
        assert not (await kubelet.prepare(node.claim("d", "a"))).error
    assert driver.calls == ["prepare a", "unprepare a", "prepare b", "prepare a"]


@pytest.mark.parametrize("also_failing", ["", "unprepare b"])
@on_a_node
async def test_a_failed_prepare_is_undone_as_far_as_it_came(node, also_failing):
    claim = node.claim("c", "a", "b", "c")
    async with node.running(driver := Recorder("prepare b", also_failing)) as kubelet:
        error = (await kubelet.prepare(claim)).error
        assert node.files() == []
        assert await kubelet.unprepare(claim) == ClaimResult()
    assert error.startswith("prepare() raised RuntimeError: cannot prepare b (")
    assert error.endswith(f"drivers.py:{Recorder.note.__code__.co_firstlineno + 6})")
    assert driver.calls == ["prepare a", "prepare b", "unprepare b", "unprepare a"]
    assert driver.grants[-1].data == {"handle": "a"}


@on_a_node
async def test_a_cdi_file_that_cannot_be_written_leaks_nothing(node):
    node.paths.cdi_dir.write_text("not a directory")
    async with node.running(driver := Recorder()) as kubelet:
        assert str(node.paths.cdi_dir) in (await kubelet.prepare(node.claim("c", "a"))).error
        assert driver.calls == ["prepare a", "unprepare a"]
        node.paths.cdi_dir.unlink()
        assert node.files() == []


@on_a_node
async def test_a_failed_unprepare_keeps_that_device_only_until_a_retry_succeeds(node):
    claim = node.claim("c", "a", "b")
    async with node.running(driver := Recorder("unprepare b")) as kubelet:
        await kubelet.prepare(claim)
        assert "cannot unprepare b" in (await kubelet.unprepare(claim)).error
        assert "b is still held by the claim default/c" in (await kubelet.prepare(node.claim("d", "b"))).error
        driver.failing.clear()
        assert await kubelet.unprepare(claim) == ClaimResult()
    assert driver.calls[2:] == ["unprepare b", "unprepare a", "unprepare b"]
    assert node.files() == []


@on_a_node
async def test_a_prepare_cut_short_by_the_end_of_the_process_is_undone_by_the_next(node):
    claim, first, second = node.claim("c", "a", "b"), Recorder(), Recorder()
    first.gates["prepare b"] = asyncio.Event()
    async with node.running(first) as kubelet:
        call = asyncio.create_task(kubelet.prepare(claim))
        await eventually(lambda: "prepare b" in first.calls)
        call.cancel()
    async with node.running(second) as kubelet:
        await kubelet.unprepare(claim)
    assert [(each.device.name, each.data) for each in second.grants] == [("b", None), ("a", {"handle": "a"})]
    assert node.files() == []


@pytest.mark.parametrize(
    ("first", "second", "refused"),
    [
        ("a", "a", True),
        ("a", {"device": "a", "adminAccess": True}, False),
        ({"device": "a", "adminAccess": True}, "a", False),
        ("shared", "shared", False),
    ],
)
@on_a_node
async def test_an_exclusive_device_has_one_holder_even_across_a_restart(node, first, second, refused):
    first, second = node.claim("first", first), node.claim("second", second)
    async with node.running(Recorder()) as kubelet:
        await kubelet.prepare(first)
    async with node.running(Recorder()) as kubelet:
        assert ("still held" in (await kubelet.prepare(second)).error) == refused
        await kubelet.unprepare(first)
        assert node.container(await kubelet.prepare(second)).env
    assert node.files() == ["k8s.test.example.com-claim_second-uid.json", "second-uid.json"]


@on_a_node
async def test_a_slow_prepare_holds_up_only_its_device_and_the_retry_joins_it(node):
    slow, driver = node.claim("slow", "shared"), Recorder()
    gate = driver.gates["prepare shared"] = asyncio.Event()
    async with node.running(driver) as kubelet:
        abandoned = asyncio.create_task(kubelet.prepare(slow))
        await eventually(lambda: driver.calls)
        abandoned.cancel()
        with pytest.raises(WireError, match="no answer within"):
            await kubelet.prepare(slow, timeout=0.05)
        waiting = asyncio.gather(kubelet.prepare(slow), kubelet.prepare(node.claim("neighbour", "shared")))
        assert not (await kubelet.prepare(node.claim("other", "b"))).error
        assert driver.calls == ["prepare shared", "prepare b"]
        gate.set()
        assert [each.error for each in await waiting] == ["", ""]
    assert [each.claim.name for each in driver.grants] == ["slow", "other", "neighbour"]


@on_a_node
async def test_an_unprepare_waits_for_the_prepare_before_it(node):
    claim, driver = node.claim("c", "a"), Recorder()
    gate = driver.gates["prepare a"] = asyncio.Event()
    async with node.running(driver) as kubelet:
        preparing = asyncio.create_task(kubelet.prepare(claim))
        await eventually(lambda: driver.calls)
        with pytest.raises(WireError, match="no answer within"):
            await kubelet.dra.unprepare([claim], timeout=0.05)
        assert driver.calls == ["prepare a"]
        gate.set()
        await preparing
        await kubelet.unprepare(claim)
    assert driver.calls == ["prepare a", "unprepare a"]


@on_a_node
async def test_a_blocking_whole_claim_driver_runs_in_daemon_threads(node):
    calls = []

    @dataclass(frozen=True)
    class Joined(Driver):
        name: str = Recorder.name

        def discover(self):
            yield from (Device("a"), Device("b"))

        def prepare_claim(self, grants):
            calls.append(threading.current_thread().daemon)
            return [Edits(env={"ALL": ",".join(each.device.name for each in grants)}, data=7)] * len(grants)

        def unprepare_claim(self, grants):
            calls.append([(each.device.name, each.data) for each in grants])

    claim = node.claim("c", "a", "b")
    async with node.running(Joined()) as kubelet:
        assert node.container(await kubelet.prepare(claim)).env == {"ALL": "a,b"}
        await kubelet.unprepare(claim)
    assert calls == [True, [("a", 7), ("b", 7)]]


def throw(error):
    raise error


@pytest.mark.parametrize(
    ("method", "answer", "message"),
    [
        ("prepare", lambda: None, "prepare() must return Edits, not None"),
        ("prepare", lambda: {"env": {}}, "prepare() must return Edits, not dict"),
        (
            "prepare",
            lambda: Edits(env={"N": 1}),
            "prepare() returned invalid Edits for a: env['N'] must be str, not int",
        ),
        ("prepare", lambda: Edits(data=object()), "data must be a JSON value"),
        ("prepare", lambda: sys.exit(3), "prepare() raised SystemExit: 3"),
        ("prepare", lambda: next(iter(())), "raised StopIteration"),
        ("prepare", lambda: throw(asyncio.CancelledError()), "raised CancelledError"),
        ("prepare", lambda: throw(BaseException("odd")), "raised BaseException: odd"),
        ("prepare", lambda: throw(ValueError("\udcff")), "raised ValueError: \\udcff"),
        ("prepare_claim", Edits, "must return a list with one Edits per grant, not Edits"),
        ("prepare_claim", list, "returned 0 for 1"),
    ],
)
@on_a_node
async def test_a_drivers_mistake_fails_the_claim_with_a_clear_message(node, method, answer, message):
    async with node.running(returning(answer, method)) as kubelet:
        assert message in (await kubelet.prepare(node.claim("c", "a"))).error
    assert node.files() == []


@pytest.mark.parametrize(
    ("edits", "ids"),
    [(Edits(), ()), (Edits(cdi_devices=["x.com/y=z"]), ("k8s.test.example.com/claim=c-uid-a", "x.com/y=z"))],
)
@on_a_node
async def test_a_devices_first_cdi_id_is_its_own(node, edits, ids):
    async with node.running(returning(lambda: edits)) as kubelet:
        [device] = (await kubelet.prepare(node.claim("c", "a"))).devices
    assert device.cdi_ids == ids


@on_a_node
async def test_a_claims_uid_cannot_choose_where_files_go(node):
    async with node.running(Recorder()) as kubelet:
        assert node.container(await kubelet.prepare(node.claim("c", "a", uid="../../x"))).env == {"A": "yes"}
    assert len(list(node.paths.cdi_dir.iterdir())) == 1
    assert len(list((node.paths.driver_dir(Recorder.name) / "claims").iterdir())) == 1


@on_a_node
async def test_status_joins_that_of_other_drivers(node):
    theirs = {"driver": "other.example.com", "pool": NODE, "device": "x"}
    claim = node.claim("c", "a", theirs, status={"devices": [theirs | {"data": {"theirs": 1}}]})
    status = Status(data={"ours": 2}, interface="net0", ips=["192.0.2.5/24"])
    async with node.running(returning(lambda: Edits(status=status))) as kubelet:
        await kubelet.prepare(claim)
    kept, added = (await node.client.get(ResourceClaim, "c", "default")).status.devices
    assert (kept.data, added.data, added.device) == ({"theirs": 1}, {"ours": 2}, "a")
    assert (added.network_data.interface_name, added.network_data.ips) == ("net0", ("192.0.2.5/24",))


@on_a_node
async def test_a_damaged_checkpoint_is_set_aside_and_a_later_releases_is_left_alone(node, caplog):
    directory = node.paths.driver_dir(Recorder.name) / "claims"
    directory.mkdir(parents=True)
    (directory / "damaged-uid.json").write_text('{"format": 1, "ui')
    (directory / "future-uid.json").write_text(future := json.dumps({"format": 2}))
    async with node.running(Recorder()) as kubelet:
        assert not (await kubelet.prepare(node.claim("damaged", "a"))).error
        assert "it has format 2" in (await kubelet.prepare(node.claim("future", "b"))).error
    assert "set aside" in caplog.text
    assert (directory / "damaged-uid.corrupt").exists()
    assert (directory / "future-uid.json").read_text() == future
