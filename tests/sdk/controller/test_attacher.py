"""`bind` and `unbind`, with the test in the scheduler's place."""

import asyncio
from dataclasses import dataclass

import pytest

from kubedevice import Counters, Pool
from kubedevice.model.claims import ResourceClaim
from kubedevice.model.core import Event, Lease
from kubedevice.sdk.api.settings import Timings
from kubedevice.sdk.state.attachments import RECORD_ANNOTATION, attachment_in
from tests.support.node import NODE, on_a_node
from tests.support.pools import (
    POOL,
    Fabric,
    allocate,
    allocation,
    bound_device,
    conditions,
    controlling,
    deallocate,
    records,
    set_status,
    waiting,
)
from tests.support.waiting import eventually

BIND, UNBIND = f"bind a {NODE}", f"unbind a {NODE}"


async def verdict(node, name):
    return await eventually(lambda: conditions(node, name))


@on_a_node
async def test_the_record_comes_before_bind_and_a_slow_bind_holds_up_its_own_device_only(node, caplog):
    controller = Fabric()
    gate = controller.gates[BIND] = asyncio.Event()
    async with controlling(node, controller, timings=Timings(bind_wait=0.01)) as manager:
        allocate(node, "slow", waiting("a"))
        await eventually(lambda: f"bind() of {POOL}/a on {NODE} has not returned in 0.01 s" in caplog.text)
        assert [attachment_in(each).phase for each in await records(node)] == ["Binding"]
        allocate(node, "quick", waiting("b"), on="node-2")
        assert (await verdict(node, "quick"), await conditions(node, "slow")) == (["Up"], [])
        gate.set()
        assert await verdict(node, "slow") == ["Up"]
        await deallocate(node, "slow")
        await manager.settled()
    assert controller.calls == [BIND, "bind b node-2", UNBIND]
    assert controller.grants[-1].device.attributes == {"model": "x", "lun": 7}


async def moved(node):
    await deallocate(node, "c")
    await set_status(node, "c", allocation(node, "node-2", waiting("a")))


async def replaced(node):
    await node.client.delete(ResourceClaim, "c")
    node.claim("c", waiting("a"), uid="another", status=allocation(node, NODE, waiting("a")))


@pytest.mark.parametrize(
    ("change", "calls", "told"),
    [
        (lambda node: set_status(node, "c", {"devices": None}), [], True),
        (lambda node: deallocate(node, "c"), [UNBIND], False),
        (lambda node: node.client.delete(ResourceClaim, "c"), [UNBIND], False),
        (moved, [UNBIND, "bind a node-2"], True),
        (replaced, [UNBIND, BIND], True),
    ],
    ids=["status wiped", "deallocated", "deleted", "moved", "replaced"],
)
@on_a_node
async def test_a_successor_catches_up_with_what_became_of_the_claim(node, change, calls, told):
    allocate(node, "c", waiting("a"))
    async with controlling(node, Fabric()):
        await verdict(node, "c")
    await change(node)
    async with controlling(node, successor := Fabric()) as manager:
        if told:
            assert await verdict(node, "c") == ["Up"]
        await manager.settled()
    assert (successor.calls, len(await records(node))) == (calls, told)


@on_a_node
async def test_a_device_whose_pool_is_gone_stays_bound_for_its_claim_and_is_unbound_after_it(node):
    allocate(node, "c", waiting("a"))
    async with controlling(node, Fabric()):
        await verdict(node, "c")
    async with controlling(node, successor := Fabric(Pool("other", []))) as manager:
        await manager.settled()
        assert successor.calls == []
        await deallocate(node, "c")
        await successor.has_made(UNBIND)


@on_a_node
async def test_a_failed_bind_is_undone_and_told_and_not_repeated(node):
    (controller := Fabric()).failing.add(BIND)
    async with controlling(node, controller) as manager:
        allocate(node, "c", waiting("a"))
        assert await verdict(node, "c") == ["Down"]
        await manager.settled()
        allocate(node, "other", waiting("b"))
        await controller.has_made(BIND, UNBIND, f"bind b {NODE}")
    [event] = await node.client.list(Event)
    assert (event.reason, "cannot bind a" in event.message) == ("FailedBindDevice", True)


@pytest.mark.parametrize("second", ["a", "overlapping"])
@on_a_node
async def test_hardware_goes_to_no_other_node_until_unbind_succeeds(node, second):
    whole = [Counters("card", total={"all": 1}, used={"all": 1})]
    controller = Fabric(Pool(POOL, [bound_device(name, counters=whole) for name in ("a", "overlapping")]))
    controller.failing.add(UNBIND)
    async with controlling(node, controller):
        allocate(node, "first", waiting("a"))
        await verdict(node, "first")
        await deallocate(node, "first")
        allocate(node, "second", waiting(second), on="node-2")
        await eventually(lambda: controller.calls.count(UNBIND) >= 3)
        assert set(controller.calls) == {BIND, UNBIND}
        controller.failing.clear()
        assert await verdict(node, "second") == ["Up"]
    assert controller.calls[-2:] == [UNBIND, f"bind {second} node-2"]
    assert "FailedUnbindDevice" in [each.reason for each in await node.client.list(Event)]


@dataclass
class Speed:
    gbps: int = 1


@on_a_node
async def test_a_config_is_parsed_and_a_bad_one_or_a_missing_device_fails_without_a_call(node):
    def config(**parameters):
        return [{"source": "FromClaim", "opaque": {"driver": node.driver_name, "parameters": parameters}}]

    (controller := Fabric()).config_type = Speed
    async with controlling(node, controller):
        allocate(node, "good", waiting("a"), config=config(gbps=9))
        allocate(node, "bad", waiting("b"), config=config(gbps="fast"))
        allocate(node, "missing", waiting("z"))
        allocate(node, "admin", waiting("a", adminAccess=True), on="node-2")
        verdicts = [await verdict(node, name) for name in ("good", "bad", "missing", "admin")]
    assert verdicts == [["Up"], ["Down"], ["Down"], ["Up"]]
    assert [each.config for each in controller.grants] == [Speed(9)]


@on_a_node
async def test_a_record_of_a_later_release_is_left_as_it_is(node, caplog):
    allocate(node, "c", waiting("a"))
    async with controlling(node, Fabric()):
        await verdict(node, "c")
    [record] = await records(node)
    await node.client.patch(Lease, record.name, {"metadata": {"annotations": {RECORD_ANNOTATION: '{"format":2}'}}})
    await moved(node)
    async with controlling(node, successor := Fabric()):
        await eventually(lambda: "it has format 2" in caplog.text)
    assert (successor.calls, len(await records(node))) == ([], 1)


@on_a_node
async def test_one_disk_under_the_same_name_in_two_pools_is_bound_once(node, caplog):
    caplog.set_level("DEBUG")
    controller = Fabric(*(Pool(name, [bound_device("a", hardware=["wwn-1"])]) for name in (POOL, "second-path")))
    async with controlling(node, controller):
        allocate(node, "first", waiting("a"))
        await verdict(node, "first")
    async with controlling(node, controller):  # a successor knows it from the record
        allocate(node, "second", waiting("a", pool="second-path"), on="node-2")
        await eventually(lambda: "it needs the hardware wwn-1" in caplog.text or len(controller.calls) > 1)
        await deallocate(node, "first")
        await controller.has_made(BIND, UNBIND, "bind a node-2")
