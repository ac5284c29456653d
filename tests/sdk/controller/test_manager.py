"""Starting a controller, and its replicas."""

import asyncio

import pytest

from kubedevice import Device, Pool
from kubedevice.kube import Unreachable
from kubedevice.model.core import Lease
from kubedevice.model.slices import ResourceSlice
from kubedevice.sdk.api.errors import DriverError
from kubedevice.sdk.controller.manager import ControllerManager
from kubedevice.sdk.resourceslice.publisher import NAMESPACE_ANNOTATION
from tests.support.drivers import until_published
from tests.support.node import NODE, on_a_node
from tests.support.pools import Fabric, allocate, bound_device, conditions, controlling, deallocate, waiting
from tests.support.waiting import eventually

BIND = f"bind a {NODE}"


@pytest.mark.parametrize(
    ("found", "message"),
    [
        (OSError("no route"), r"cannot start: discover\(\) raised OSError: no route"),
        ([Device("a")], r"must return a list of Pool: its result\[0\] must be Pool, not Device"),
    ],
)
@on_a_node
async def test_a_discover_that_fails_at_the_start_is_an_error(node, found, message):
    (controller := Fabric()).pools = found
    with pytest.raises(DriverError, match=message):
        await ControllerManager(controller, node.client).__aenter__()


@on_a_node
async def test_a_successor_discovers_anew_and_until_that_works_unbinds_and_leaves_the_slices(node):
    first, second = Fabric(), Fabric(Pool("stale", [Device("old")]))
    allocate(node, "c", waiting("a"))
    leading = asyncio.Event()

    async def lead():
        async with controlling(node, first, "first"):
            leading.set()
            await asyncio.Future()

    task = asyncio.create_task(lead())
    await leading.wait()
    async with controlling(node, second, "second", lease_seconds=1) as manager:
        await eventually(lambda: conditions(node, "c"))
        assert (manager.elector.is_leading(), second.calls) == (False, [])
        second.pools = OSError("no route")
        task.cancel()
        await asyncio.wait([task])
        await deallocate(node, "c")
        await second.has_made(f"unbind a {NODE}")
        assert await node.published() == ["a", "b"]
        second.pools = [Pool("fresh", [Device("new")])]
        await until_published(node, ["new"])


@on_a_node
async def test_a_leader_that_is_cut_off_in_bind_ends_before_its_lease_does_and_keeps_it(node, monkeypatch):
    async def unreachable(*_):
        raise Unreachable("cut off")

    controller, deadlines = Fabric(), []
    controller.gates[BIND] = asyncio.Event()
    allocate(node, "c", waiting("a"))

    async def run():
        async with controlling(node, controller, lease_seconds=1, on_deadline=deadlines.append):
            await controller.has_made(BIND)
            monkeypatch.setattr(node.client, "update", unreachable)
            await asyncio.Future()

    with pytest.raises(DriverError, match="has lost its lease during bind"):
        await run()
    assert None not in deadlines
    assert (await node.client.get(Lease, "test.example.com-controller")).spec.holder_identity == "only"


@on_a_node
async def test_a_leader_that_is_stopped_in_bind_does_not_hand_over_while_that_may_run(node):
    controller = Fabric()
    controller.gates[BIND] = asyncio.Event()
    allocate(node, "c", waiting("a"))
    async with controlling(node, controller):
        await controller.has_made(BIND)
    assert (await node.client.get(Lease, "test.example.com-controller")).spec.holder_identity == "only"
    async with controlling(node, successor := Fabric()):
        await eventually(lambda: conditions(node, "c"))
    assert successor.calls == [BIND]
    assert (await node.client.get(Lease, "test.example.com-controller")).spec.holder_identity == ""


@on_a_node
async def test_a_controller_in_another_namespace_neither_binds_nor_publishes(node):
    async with controlling(node, Fabric()):
        [stored] = await node.slices()
    moved = {"metadata": {"annotations": {NAMESPACE_ANNOTATION: "storage"}}}
    stored = await node.client.patch(ResourceSlice, stored.name, moved)
    allocate(node, "c", waiting("a"))
    with pytest.raises(DriverError, match="from the namespace storage, and this one is in default"):
        await ControllerManager(second := Fabric(), node.client).__aenter__()
    assert (second.calls, await node.slices()) == ([], [stored])
    async with controlling(node, second, adopts_slices=True):
        await second.has_made(f"bind a {NODE}")


@pytest.mark.parametrize(("device", "is_warned"), [(Device("a"), True), (bound_device("a"), False)])
@on_a_node
async def test_a_bind_that_no_device_asks_for_is_warned_of(node, caplog, device, is_warned):
    async with controlling(node, Fabric(Pool("p", [device]))):
        assert ("bind() will never be called" in caplog.text) == is_warned
