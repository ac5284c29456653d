"""Binding conditions and the rest of `status.devices`, with the test in the scheduler's place."""

import asyncio

from kubedevice import Condition, Device, Edits, Status
from kubedevice.model.claims import ResourceClaim
from kubedevice.model.core import Event
from tests.support.drivers import Recorder, returning
from tests.support.node import NODE, on_a_node
from tests.support.waiting import eventually


class Binding(Recorder):
    async def discover(self):
        return [Device(name, binding_conditions=["Up"], binding_failure_conditions=["Down"]) for name in "ab"]

    async def bind(self, grant):
        await self.note("bind", grant)


def waiting(device, **fields):
    return {"device": device, "bindingConditions": ["Up"], "bindingFailureConditions": ["Down"], **fields}


async def conditions(node, name):
    claim = await node.client.get(ResourceClaim, name, "default")
    return [each for device in claim.status.devices for each in device.conditions]


async def verdict(node, name):
    return [(each.type, each.status) for each in await eventually(lambda: conditions(node, name))]


@on_a_node
async def test_a_slow_bind_holds_up_its_own_claim_only_and_is_redone_only_after_a_reboot(node):
    driver = Binding()
    gate = driver.gates["bind a"] = asyncio.Event()
    slow = node.claim("slow", waiting("a"))
    node.claim("elsewhere", waiting("b", pool="node-2"))
    async with node.running(driver, boot_id="first") as kubelet:
        await eventually(lambda: driver.calls)
        node.claim("quick", waiting("b"))
        assert await verdict(node, "quick") == [("Up", "True")]
        assert await conditions(node, "slow") == []
        gate.set()
        assert await verdict(node, "slow") == [("Up", "True")]
        assert not (await kubelet.prepare(slow)).error
    assert (driver.calls, await conditions(node, "elsewhere")) == (["bind a", "bind b", "prepare a"], [])
    async with node.running(driver := Binding(), boot_id="second") as kubelet:
        await kubelet.prepare(slow)
    assert driver.calls == ["bind a", "prepare a"]


@on_a_node
async def test_a_failure_is_undone_and_told_to_the_scheduler_and_the_pod(node):
    async with node.running(driver := Binding("bind b")):
        node.claim("c", waiting("a"), waiting("b"))
        assert await verdict(node, "c") == [("Down", "True")] * 2
        [event] = await eventually(lambda: node.client.list(Event))
    assert (event.involved_object.name, "cannot bind b" in event.message) == ("pod", True)
    assert (driver.calls, node.files()) == (["bind a", "bind b", "unprepare b", "unprepare a"], [])


@on_a_node
async def test_a_bind_whose_pod_never_comes_is_undone(node):
    async with node.running(driver := Binding()):
        node.claim("c", waiting("a"))
        await verdict(node, "c")
        node.claim("c")
        await eventually(lambda: not node.files())
    assert driver.calls == ["bind a", "unprepare a"]


@on_a_node
async def test_a_bind_waits_until_the_last_holder_has_let_go(node):
    async with node.running(driver := Binding()) as kubelet:
        await kubelet.prepare(first := node.claim("first", "a"))
        node.claim("second", waiting("a"))
        node.claim("later", waiting("b"))
        await verdict(node, "later")
        assert await conditions(node, "second") == []
        await kubelet.unprepare(first)
        assert await verdict(node, "second") == [("Up", "True")]
    assert driver.calls == ["bind a", "prepare a", "bind b", "unprepare a", "bind a"]


@on_a_node
async def test_claims_are_watched_only_once_a_device_needs_it(node, monkeypatch):
    watched, watch = [], node.client.watch
    monkeypatch.setattr(node.client, "watch", lambda kind, *rest: watched.append(kind) or watch(kind, *rest))
    async with node.running(driver := Recorder()) as kubelet:
        await kubelet.prepare(node.claim("c", "a"))
        assert ResourceClaim not in watched
        driver.discover = Binding().discover
        driver.rescan()
        await eventually(lambda: ResourceClaim in watched)


@on_a_node
async def test_conditions_join_a_controllers_and_keep_their_time_while_unchanged(node):
    then = "2020-01-01T00:00:00Z"
    before = [{"type": each, "status": "True", "reason": "R", "lastTransitionTime": then} for each in "ABC"]
    entry = {"driver": Recorder.name, "pool": NODE, "device": "a", "conditions": before}
    status = Status(conditions=[Condition("B"), Condition("C", status=False), Condition("D", status=None)])
    async with node.running(returning(lambda: Edits(status=status))) as kubelet:
        await kubelet.prepare(node.claim("c", "a", status={"devices": [entry]}))
    found = [(each.type, each.status, each.last_transition_time == then) for each in await conditions(node, "c")]
    assert found == [("A", "True", True), ("B", "True", True), ("C", "False", False), ("D", "Unknown", False)]
