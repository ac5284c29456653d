"""A node's driver with devices of a pool that belongs to no node."""

import asyncio
import shutil

import pytest

from kubedevice import Capacity, Device, Driver, Edits, Nodes, Pool, Quantity, Version
from kubedevice.model.claims import ResourceClaim
from kubedevice.model.core import Event, Node
from kubedevice.model.meta import ObjectMeta
from kubedevice.model.slices import PoolReference, ResourceSlice, SliceDevice, SliceSpec
from kubedevice.sdk.api.settings import Settings
from kubedevice.sdk.daemon.missing_devices import missing_devices
from tests.support.drivers import Recorder, until_published
from tests.support.node import NODE, on_a_node
from tests.support.pools import (
    POOL,
    Fabric,
    allocate,
    bound_device,
    conditions,
    controlling,
    deallocate,
    records,
    waiting,
)
from tests.support.waiting import eventually

BIND, UNBIND = f"bind a {NODE}", f"unbind a {NODE}"


async def holders(node):
    return [each.spec.holder_identity for each in await records(node)]


@on_a_node
async def test_a_driver_without_discover_is_told_what_the_slice_says(node):
    class Bare(Driver):
        name = node.driver_name

        async def prepare(self, grant):
            self.device = grant.device
            return Edits()

    attributes = {"zero": 0, "off": False, "text": "", "firmware": Version("1.2.3")}
    device = Device("a", attributes=attributes, capacity={"size": Capacity("1Gi")})
    async with controlling(node, Fabric(Pool(POOL, [device]))), node.running(driver := Bare()) as kubelet:
        assert not (await kubelet.prepare(node.claim("c", {"pool": POOL, "device": "a"}))).error
    assert driver.device == Device("a", attributes=attributes, capacity={"size": Quantity.parse("1Gi")})


@on_a_node
async def test_namesakes_in_other_pools_are_other_devices(node):
    pools = Pool(POOL, [Device("a"), Device("only-there")]), Pool("second", [Device("a")])
    async with controlling(node, Fabric(*pools)), node.plugin(Recorder()) as plugin, node.dial() as kubelet:
        both = await kubelet.prepare(node.claim("both", "a", {"pool": POOL, "device": "a"}))
        assert len({each.cdi_ids for each in both.devices}) == 2
        other = node.claim("other", {"pool": "second", "device": "a"}, {"pool": POOL, "device": "only-there"})
        assert not (await kubelet.prepare(other)).error
        assert "still held by" in (await kubelet.prepare(node.claim("rival", {"pool": POOL, "device": "a"}))).error
        assert (plugin.context.guard.device_names(), missing_devices(plugin.context)) == ({"a"}, {})


@on_a_node
async def test_without_the_gate_prepare_waits_for_bind_on_the_node_of_the_pod(node):
    controller, driver = Fabric(), Recorder()
    gate = controller.gates[BIND] = asyncio.Event()
    claim = node.claim("c", {"pool": POOL, "device": "a"})
    async with controlling(node, controller), node.running(driver) as kubelet:
        node.timings.bind_wait = 0
        assert "no controller has begun to bind it" in (await kubelet.prepare(claim)).error
        metadata = {"name": "pod", "namespace": "default", "uid": "pod-uid"}
        spec = {"nodeName": NODE, "containers": [{"name": "main", "image": "any"}]}
        node.server.restore({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
        await controller.has_made(BIND)
        assert "bind() has not returned" in (await kubelet.prepare(claim)).error
        node.timings.bind_wait = 20
        preparing = asyncio.create_task(kubelet.prepare(claim))
        gate.set()
        assert not (await preparing).error
    [grant] = driver.grants
    assert (grant.device.attributes, grant.id) == ({"model": "x", "lun": 7}, controller.grants[0].id)


@on_a_node
async def test_a_device_that_is_bound_elsewhere_or_not_by_its_publisher_is_refused(node):
    node.timings.bind_wait = 0
    spec = SliceSpec(node.driver_name, PoolReference("foreign", 1, 1), all_nodes=True, devices=(SliceDevice("a"),))
    await node.client.create(ResourceSlice(ObjectMeta("by-hand"), spec))
    async with controlling(node, Fabric()), node.running(driver := Recorder()) as kubelet:
        claim = allocate(node, "c", waiting("a"), on="node-2")
        await eventually(lambda: conditions(node, "c"))
        assert "it is still bound to node-2 for the claim default/c" in (await kubelet.prepare(claim)).error
        foreign = node.claim("foreign", waiting("a", pool="foreign"))
        assert "its condition Up is not true" in (await kubelet.prepare(foreign)).error
    assert driver.calls == []


async def unprepared(node, kubelet, claim):
    assert not (await kubelet.unprepare(claim)).error


async def tainted(node, *_):
    taint = {"key": "node.kubernetes.io/out-of-service", "effect": "NoExecute"}
    await node.client.patch(Node, NODE, {"spec": {"taints": [taint]}})


@pytest.mark.parametrize("end", [unprepared, tainted, lambda node, *_: node.client.delete(Node, NODE)])
@on_a_node
async def test_a_device_stays_bound_while_the_node_may_use_it(node, end, caplog):
    caplog.set_level("INFO")
    async with controlling(node, controller := Fabric()), node.running(Recorder()) as kubelet:
        claim = allocate(node, "c", waiting("a"))
        assert not (await kubelet.prepare(claim)).error
        await node.client.delete(ResourceClaim, "c")
        await eventually(lambda: "stays bound until the node has unprepared it" in caplog.text)
        assert controller.calls == [BIND]
        await end(node, kubelet, claim)
        await controller.has_made(BIND, UNBIND)


@on_a_node
async def test_the_hold_lasts_as_long_as_the_driver_has_anything_to_undo(node):
    async with controlling(node, Fabric()), node.running(driver := Recorder("prepare a")) as kubelet:
        assert (await kubelet.prepare(claim := allocate(node, "c", waiting("a")))).error
        assert await holders(node) == [""]
        driver.failing = {"unprepare a"}
        assert not (await kubelet.prepare(claim)).error
        assert (await kubelet.unprepare(claim)).error
        assert await holders(node) == [NODE]


@pytest.mark.parametrize("mishap", ["damage", "reboot"])
@on_a_node
async def test_the_hold_is_released_after(node, mishap):
    async with controlling(node, controller := Fabric()):
        async with node.running(Recorder(), boot_id="first") as kubelet:
            await kubelet.prepare(claim := allocate(node, "c", waiting("a")))
        if mishap == "reboot":
            await deallocate(node, "c")
        else:
            [record] = node.paths.driver_dir(node.driver_name).glob("claims/*.json")
            record.write_text("{")
        async with node.running(driver := Recorder(), boot_id="first" if mishap == "damage" else "second") as kubelet:
            if mishap == "damage":
                await unprepared(node, kubelet, claim)
                await deallocate(node, "c")
            await controller.has_made(BIND, UNBIND)
    assert (driver.calls[-1], driver.grants[-1].device.attributes["lun"]) == ("unprepare a", 7)


@pytest.mark.parametrize("has_own_devices", [False, True])
@on_a_node
async def test_the_hold_of_a_lost_checkpoint_ends_once_the_kubelet_has_forgotten_its_claim(node, has_own_devices):
    class Bare(Recorder):
        discover = Recorder.discover if has_own_devices else Driver.discover

    node.timings.gc_interval = 0.01
    async with controlling(node, controller := Fabric()):
        async with node.running(Bare()) as kubelet:
            for name in "ab":
                await kubelet.prepare(allocate(node, name, waiting(name)))
                await deallocate(node, name)
        shutil.rmtree(node.paths.driver_dir(node.driver_name))
        (kubelet_state := node.paths.kubelet_dir / "dra_manager_state").write_text('{"uid": "a-uid"}')
        async with node.running(Bare(), settings=Settings(has_controller=has_own_devices)):
            await controller.has_made(BIND, f"bind b {NODE}", f"unbind b {NODE}")
            assert (await holders(node))[0] == NODE
            kubelet_state.write_text("{}")
            await eventually(lambda: UNBIND in controller.calls)


@on_a_node
async def test_in_one_claim_the_driver_binds_its_own_device_and_the_controller_its_namesake(node):
    class Binding(Recorder):
        async def discover(self):
            return [bound_device("a")]

        async def bind(self, grant):
            await self.note(f"bind {grant.pool}", grant)

    controller = Fabric()
    gate = controller.gates[BIND] = asyncio.Event()
    async with controlling(node, controller), node.running(driver := Binding()) as kubelet:
        claim = allocate(node, "c", waiting("a", pool=NODE), waiting("a"))
        assert await eventually(lambda: conditions(node, "c")) == ["Up"]
        gate.set()
        assert not (await kubelet.prepare(claim)).error
        assert (await conditions(node, "c"), await holders(node)) == (["Up", "Up"], [NODE])
    assert (driver.calls, controller.calls) == ([f"bind {NODE} a", "prepare a", "prepare a"], [BIND])


@on_a_node
async def test_a_device_with_a_pool_to_itself_keeps_the_pool_that_discover_gave(node):
    controller, published = Fabric(Pool(POOL, [bound_device("a")], nodes={"a": Nodes()})), f"{POOL}/a.per-device"
    async with controlling(node, controller):
        claim = allocate(node, "c", waiting("a", pool=published))
        for driver in (first := Recorder()), Recorder():
            async with node.running(driver) as kubelet:
                assert [each.pool for each in (await kubelet.prepare(claim)).devices] == [published]
        assert driver.calls == []
    assert [(it.pool, it.published_pool) for it in controller.grants + first.grants] == [(POOL, published)] * 2


@pytest.mark.parametrize("why", [f"{NODE} has not unprepared it", "unbind() raised RuntimeError"])
@on_a_node
async def test_a_device_that_outlives_its_claim_is_withdrawn_and_the_next_pod_is_told(node, why):
    class Bare(Recorder):
        discover = Driver.discover

    async def told():
        return [each.message for each in await node.client.list(Event, field_selector="reason=DeviceStillBound")]

    async with controlling(node, controller := Fabric()), node.running(Bare()) as kubelet:
        claim = allocate(node, "c", waiting("a"))
        assert not (await kubelet.prepare(claim)).error
        controller.failing.add(UNBIND)
        if "unbind" in why:
            await unprepared(node, kubelet, claim)
        await node.client.delete(ResourceClaim, "c")
        await until_published(node, ["b"])
        node.timings.bind_wait = 0
        refusal = await kubelet.prepare(allocate(node, "next", waiting("a"), on="node-2"))
        assert f"it is still bound to {NODE} for the claim default/c" in refusal.error
        assert f"the device a is still bound to {NODE}: {why}" in (await eventually(told))[0]
        controller.failing.clear()
        await unprepared(node, kubelet, claim)
        await until_published(node, ["a", "b"])
        await eventually(lambda: controller.calls[-1] == "bind a node-2")


@on_a_node
async def test_without_the_gate_prepare_soon_fails_with_the_cause_of_a_failed_bind(node):
    class Jammed(Fabric):
        async def bind(self, grant, node):
            await super().bind(grant, node)
            if self.failing:
                raise OSError(f"request {len(self.calls)} failed")

    node.timings.bind_retry_wait, node.timings.bind_wait = 0.3, 600
    (controller := Jammed()).failing.add("all")
    async with controlling(node, controller), node.running(Recorder()) as kubelet:
        claim = allocate(node, "c", {"pool": POOL, "device": "a"})
        assert f"is not bound to {NODE}: bind() raised OSError: request" in (await kubelet.prepare(claim)).error
        assert controller.calls.count(BIND) < 12  # each new message would otherwise bring the next try at once
        controller.failing.clear()

        async def is_over():
            [status] = (await node.client.get(ResourceClaim, "c", "default")).status.devices
            return [(each.type, each.status) for each in status.conditions] == [("Down", "False")]

        await eventually(is_over)
        assert not (await kubelet.prepare(claim)).error
