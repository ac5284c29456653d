"""What the driver mends without being asked."""

import asyncio
import os
import shutil
import stat
import threading

import pytest

from kubedevice.kube import Forbidden
from kubedevice.model.claims import ResourceClaim
from kubedevice.sdk.daemon.plugin import Plugin
from kubedevice.sdk.dra import recovery
from kubedevice.sdk.dra.finder import DeviceFinder
from kubedevice.wire.dra_manager_state import FILE_NAME, ClaimState, encode_claims
from tests.support.drivers import Recorder
from tests.support.node import NODE, on_a_node
from tests.support.waiting import eventually


def state(node):
    return node.paths.driver_dir(Recorder.name)


async def prepared(node, *devices):
    claim = node.claim("old", *devices)
    async with node.running(Recorder(), boot_id="first") as kubelet:
        return claim, await kubelet.prepare(claim)


@pytest.mark.parametrize(("boot_id", "calls"), [("first", []), ("second", ["prepare a"])])
@on_a_node
async def test_cdi_files_return_without_a_call_from_the_kubelet(node, boot_id, calls):
    _, result = await prepared(node, "a")
    shutil.rmtree(node.paths.cdi_dir)
    async with node.running(driver := Recorder(), boot_id=boot_id):
        await eventually(lambda: list(node.paths.cdi_dir.glob("*.json")))
    assert (driver.calls, node.container(result).env) == (calls, {"A": "yes"})


@pytest.mark.parametrize("damage", [b"", b'{"format": 1, "ui', b"\0" * 99, b"[" * 9999, None])
@on_a_node
async def test_a_damaged_record_is_rebuilt_so_that_its_device_is_guarded_and_unprepared(node, damage, caplog):
    claim, _ = await prepared(node, "a")
    record = state(node) / "claims" / "old-uid.json"
    record.write_bytes(damage := record.read_bytes().replace(b"old-uid", b"odd-uid") if damage is None else damage)
    async with node.running(driver := Recorder(), boot_id="first") as kubelet:
        assert "a is still held by the claim default/old" in (await kubelet.prepare(node.claim("new", "a"))).error
        assert not (await kubelet.unprepare(claim)).error
    assert (driver.calls, node.files()) == (["unprepare a"], ["old-uid.corrupt"])
    assert record.with_suffix(".corrupt").read_bytes() == damage
    assert "is damaged" in caplog.text


async def damaged(node):
    claim, result = await prepared(node, "a")
    (state(node) / "claims" / "old-uid.json").write_text("")
    return claim, result


@pytest.mark.parametrize("lost", ["with the record", "later"])
@on_a_node
async def test_a_cdi_file_returns_even_if_the_record_was_damaged(node, lost):
    claim, result = await damaged(node)
    if lost == "later":
        async with node.running(driver := Recorder(), boot_id="first") as kubelet:
            await kubelet.prepare(node.claim("new", "a"))
        assert driver.calls == []
    shutil.rmtree(node.paths.cdi_dir)
    async with node.running(driver := Recorder(), boot_id="first") as kubelet:
        await eventually(lambda: list(node.paths.cdi_dir.glob("*.json")))
        assert node.container(result).env == {"A": "yes"}
        await kubelet.unprepare(claim)
    assert (driver.calls, node.files()) == (["prepare a", "unprepare a"], ["old-uid.corrupt"])


@pytest.mark.parametrize("mishap", ["failure", "stop"])
@on_a_node
async def test_a_rebuilt_claim_stays_held_and_is_tried_again_until_it_is_prepared(node, mishap):
    driver = Recorder("prepare a")
    if mishap == "stop":
        driver.gates["prepare a"] = asyncio.Event()
    await damaged(node)
    shutil.rmtree(node.paths.cdi_dir)
    async with node.running(driver, boot_id="first") as kubelet:
        await eventually(lambda: "prepare a" in driver.calls)
        if mishap == "failure":
            assert "a is still held" in (await kubelet.prepare(node.claim("new", "a"))).error
    async with node.running(Recorder(), boot_id="first"):
        await eventually(lambda: list(node.paths.cdi_dir.glob("*.json")))


@pytest.mark.parametrize("damaged_while", ["stopped", "running"])
@on_a_node
async def test_a_failed_second_prepare_takes_nothing_from_a_running_pod(node, damaged_while):
    claim, result = await (damaged(node) if damaged_while == "stopped" else prepared(node, "a"))
    async with node.running(driver := Recorder("prepare a"), boot_id="first") as kubelet:
        if damaged_while == "running":
            await kubelet.prepare(claim)
            (state(node) / "claims" / "old-uid.json").write_text("")
        assert "cannot prepare a" in (await kubelet.prepare(claim)).error
        assert "a is still held" in (await kubelet.prepare(node.claim("new", "a"))).error
        assert (driver.calls, node.container(result).env) == (["prepare a"], {"A": "yes"})
        await kubelet.unprepare(claim)
    assert driver.calls == ["prepare a", "unprepare a"]


@pytest.mark.parametrize("kubelet_state", ["readable", "absent", "of 1.31"])
@on_a_node
async def test_a_damaged_record_of_a_pod_deleted_by_force_is_rebuilt_from_the_nodes_files(node, kubelet_state):
    claim, result = await damaged(node)
    if kubelet_state == "readable":
        shutil.rmtree(node.paths.cdi_dir)
        listed = ClaimState(claim, {Recorder.name: result.devices})
        (node.paths.kubelet_dir / FILE_NAME).write_bytes(encode_claims([listed]))
    elif kubelet_state == "of 1.31":
        (node.paths.kubelet_dir / FILE_NAME).write_text('{"version": "v1", "entries": [{"ClaimUID": "old-uid"}]}')
    await node.client.delete(ResourceClaim, "old", "default")
    async with node.running(driver := Recorder(), boot_id="first") as kubelet:
        assert "(old-uid)" in (await kubelet.prepare(node.claim("new", "a"))).error
        await kubelet.unprepare(claim)
    assert driver.calls == ["unprepare a"]


@pytest.mark.parametrize("fault", ["a read error", "a later format"])
@on_a_node
async def test_a_record_that_cannot_be_read_still_guards_its_device(node, fault):
    await prepared(node, "a")
    content = (record := state(node) / "claims" / "old-uid.json").read_bytes()
    if fault == "a read error":
        record.unlink()
        record.mkdir()
    else:
        record.write_bytes(content.replace(b'"format":1', b'"format":2'))
    async with node.running(Recorder(), boot_id="first") as kubelet:
        assert (
            "a is still held by the claim default/old" in (await kubelet.prepare(new := node.claim("new", "a"))).error
        )
        assert not (await kubelet.prepare(node.claim("other", "b"))).error
        record.rmdir() if record.is_dir() else record.unlink()
        assert not (await kubelet.prepare(new)).error


@on_a_node
async def test_without_a_boot_id_a_failed_second_prepare_undoes_nothing(node):
    claim, _ = await prepared(node, "a")
    async with node.running(driver := Recorder("prepare a"), boot_id="") as kubelet:
        assert (await kubelet.prepare(claim)).error
    assert set(driver.calls) == {"prepare a"}


@on_a_node
async def test_nothing_is_prepared_while_a_damaged_record_cannot_be_rebuilt(node, monkeypatch):
    async def list_but_claims(kind, *arguments, usual=node.client.list, **selectors):
        if kind is ResourceClaim:
            raise Forbidden(403, "Forbidden", "not for you")
        return await usual(kind, *arguments, **selectors)

    await damaged(node)
    monkeypatch.setattr(node.client, "list", list_but_claims)
    async with node.running(driver := Recorder(), boot_id="first") as kubelet:
        assert "the claims cannot be listed" in (await kubelet.prepare(node.claim("new", "a"))).error
    assert driver.calls == []


@on_a_node
async def test_a_rebuilt_claim_that_is_half_unprepared_is_not_prepared_again(node):
    driver = Recorder()
    driver.gates["unprepare a"] = asyncio.Event()
    claim, _ = await damaged(node)
    async with node.running(driver, boot_id="first") as kubelet:
        call = asyncio.create_task(kubelet.unprepare(claim))
        await eventually(lambda: driver.calls)
        call.cancel()
    shutil.rmtree(node.paths.cdi_dir)
    async with Plugin(driver := Recorder(), node.client, node_name=NODE, paths=node.paths, boot_id="first") as plugin:
        context = plugin.context
        await recovery.Recovery(context, node.client, DeviceFinder(context, node.client)).gc.collect()
    assert driver.calls == []


@on_a_node
async def test_a_record_damaged_just_before_unprepare_is_still_undone(node):
    async with node.running(driver := Recorder()) as kubelet:
        await kubelet.prepare(claim := node.claim("c", "a"))
        (state(node) / "claims" / "c-uid.json").write_text("{")
        await kubelet.unprepare(claim)
    assert (driver.calls, node.files()) == (["prepare a", "unprepare a"], ["c-uid.corrupt"])


@pytest.mark.parametrize(
    ("fate", "kubelet_state", "boot_id", "released"),
    [
        ("deleted", "{}", "first", True),
        ("replaced", "{}", "first", True),
        ("deallocated", "{}", "first", True),
        ("kept", "{}", "first", False),
        ("deleted", '{"ClaimUID": "old-uid"}', "first", False),
        ("deleted", '{"ClaimUID": "ol', "first", False),
        ("deleted", None, "first", False),
        ("deleted", None, "second", True),
        ("deleted", None, "", False),
    ],
)
@on_a_node
async def test_a_device_is_taken_back_only_when_no_container_can_have_it(node, fate, kubelet_state, boot_id, released):
    await prepared(node, "a")
    if kubelet_state:
        (node.paths.kubelet_dir / "dra_manager_state").write_text(kubelet_state)
    if fate != "kept":
        await node.client.delete(ResourceClaim, "old", "default")
    if fate in ("replaced", "deallocated"):
        node.claim("old", uid="other" if fate == "replaced" else "")
    async with node.running(driver := Recorder(), boot_id=boot_id) as kubelet:
        error = (await kubelet.prepare(node.claim("new", "a"))).error
    assert (driver.calls, "still held" in error) == (["unprepare a", "prepare a"] * released, not released)


@on_a_node
async def test_a_forgotten_claim_is_released_even_if_nobody_wants_its_device(node, caplog):
    node.timings.gc_interval = 0.05
    async with node.running(driver := Recorder()) as kubelet:
        await kubelet.prepare(node.claim("c", "a"))
        await node.client.delete(ResourceClaim, "c", "default")
        await eventually(lambda: caplog.text.count("they stay held until the kubelet unprepares it") > 2)
        assert driver.calls == ["prepare a"]
        (node.paths.kubelet_dir / FILE_NAME).write_bytes(encode_claims([]))
        await eventually(lambda: "unprepare a" in driver.calls and node.files() == [FILE_NAME])


@on_a_node
async def test_state_is_for_its_owner_only(node):
    (state(node) / "claims").mkdir(mode=0o777, parents=True)
    await prepared(node, "a")
    paths = [*state(node).rglob("*"), *node.paths.cdi_dir.iterdir()]
    assert len(paths) >= 4
    assert [each for each in paths if stat.S_IMODE(each.stat().st_mode) & 0o077] == []


@pytest.mark.parametrize("text", ["../../x", "/tmp/x", ".", "a\0b", "x" * 300, 'a","hooks":[{"path":"/bin/sh"}]'])
@on_a_node
async def test_nothing_in_a_claim_chooses_a_path_or_adds_an_edit(node, text):
    smuggled = {"mounts": [{"hostPath": "/", "containerPath": "/host"}], "hooks": [{"path": text}], "env": [text]}
    opaque = {"driver": Recorder.name, "parameters": {"containerEdits": smuggled, **smuggled}}
    claim = node.claim("c", {"device": "shared", "shareID": text}, uid=text, config=[{"opaque": opaque}])
    async with node.running(Recorder()) as kubelet:
        container = node.container(await kubelet.prepare(claim))
        assert container.env == {"SHARED": "yes"}
        assert [*container.mounts, *container.hooks, *container.device_nodes] == []
        assert len([*node.paths.cdi_dir.iterdir(), *(state(node) / "claims").iterdir()]) == len(node.files()) == 2
        await kubelet.unprepare(claim)
    assert node.files() == []


@on_a_node
async def test_a_driver_has_stopped_only_when_its_last_write_has_ended(node, monkeypatch):
    begun, may_end = threading.Event(), threading.Event()
    async with node.running(Recorder()) as kubelet:
        monkeypatch.setattr(os, "fsync", lambda _: begun.set() or may_end.wait(20))
        call = asyncio.create_task(kubelet.prepare(node.claim("c", "a")))
        await eventually(begun.is_set)
        call.cancel()
        asyncio.get_running_loop().call_later(0.3, may_end.set)
    assert node.files() == ["c-uid.json"]
