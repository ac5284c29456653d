import asyncio
import os
import sys
from contextlib import closing

from kubedevice import Claim, Device, Grant, Health
from kubedevice.sdk.health import load_faults, save_faults
from kubedevice.sdk.state.checkpoint import Checkpoint
from kubedevice.sdk.state.prepared import Phase, PreparedClaim, PreparedDevice
from tests.support.drivers import Recorder
from tests.support.node import on_a_node


def put(checkpoint, uid, device):
    claim = Claim(uid=uid, namespace="default", name=uid)
    grant = Grant(id=uid, device=Device(device), pool="node", claim=claim)
    asyncio.run(checkpoint.put(PreparedClaim(claim, "boot", Phase.PREPARED, (PreparedDevice(grant),))))


def news(checkpoint):
    return {uid: record and record.grants[0].device.name for uid, record in checkpoint.refresh().items()}


def test_other_instances_are_noticed_and_files_are_left_alone_otherwise(tmp_path, monkeypatch):
    with closing(Checkpoint(tmp_path / "claims")) as ours:
        assert news(ours) == {}
        with closing(Checkpoint(tmp_path / "claims")) as brief:
            put(brief, "first", "a")
        assert news(ours) == {"first": "a"}
        with closing(Checkpoint(tmp_path / "claims")) as other:
            assert news(ours) == {}
            put(other, "first", "b")
            assert news(ours) == {"first": "b"}
            other.remove("first")
        assert news(ours) == {"first": None}
        monkeypatch.setattr(os, "listdir", None)
        put(ours, "second", "b")
        assert (news(ours), [claim.uid for claim, _ in ours.claims()]) == ({}, ["second"])
        ours.remove("second")
        assert (news(ours), list(ours.claims())) == ({}, [])


@on_a_node
async def test_a_record_removed_by_hand_frees_its_device(node):
    async with node.running(Recorder()) as kubelet:
        await kubelet.prepare(node.claim("old", "a"))
        (node.paths.driver_dir(Recorder.name) / "claims/old-uid.json").unlink()
        assert not (await kubelet.prepare(node.claim("new", "a"))).error


def test_two_processes_keep_each_others_faults(tmp_path):
    path, fault = tmp_path / "faults.json", Health("unhealthy")
    save_faults(path, {"a": fault}, {})
    save_faults(path, {"b": fault}, {})
    assert load_faults(path).keys() == {"a", "b"}
    save_faults(path, {}, {"a": fault})
    save_faults(path, {"a": fault, "b": fault, "c": fault}, {"a": fault, "b": fault})
    assert load_faults(path).keys() == {"b", "c"}


@on_a_node
async def test_no_name_of_a_claim_is_interned(node, monkeypatch):
    """Python 3.12 never frees those, so a daemon would grow with every claim."""
    interned, intern = [], sys.intern
    async with node.running(Recorder()) as kubelet:
        claim = node.claim("c", (await node.published())[0], uid="one-of-millions")
        monkeypatch.setattr(sys, "intern", lambda text: interned.append(text) or intern(text))
        assert (await kubelet.prepare(claim)).devices
        assert not (await kubelet.unprepare(claim)).error
    assert [each for each in interned if claim.uid in each] == []
