"""Health over DRA: the stream, and the slices."""

import asyncio
from contextlib import aclosing, asynccontextmanager

import pytest
from msgspec.structs import replace

from kubedevice import Device, Driver, Edits, Health
from kubedevice.wire.dra import HEALTH_VERSIONS, HealthClient
from kubedevice.wire.values import DeviceHealth
from tests.support.drivers import FixedDevices, until_published
from tests.support.node import NODE, on_a_node
from tests.support.waiting import eventually

A, B = (DeviceHealth(NODE, name, "healthy") for name in "ab")


class Ward(Driver):
    name = "test.example.com"
    health_hold_down = 0

    def __init__(self):
        self.states = {"a": Health(), "b": Health()}

    def discover(self):
        return [Device(name) for name in self.states]

    def health(self, device):
        return self.states[device.name]

    def prepare(self, grant):
        return Edits()

    def report(self, name, *health):
        self.states[name] = Health(*health)
        self.rescan()


@asynccontextmanager
async def watching(node, *version):
    async with HealthClient(node.paths.dra_socket(Ward.name)) as client, aclosing(client.watch(*version)) as stream:
        yield stream


@pytest.mark.parametrize("version", HEALTH_VERSIONS)
@on_a_node
async def test_all_devices_are_sent_at_once_and_on_change(node, version):
    node.timings.health_resend = 600
    async with node.running(ward := Ward()) as kubelet, watching(node, version) as stream:
        assert await anext(stream) == [A, B]
        ward.report("a", "unhealthy", "hot")
        assert await anext(stream) == [DeviceHealth(NODE, "a", "unhealthy", "hot"), B]
        ward.report("a")
        assert await anext(stream) == [A, B]
        await kubelet.prepare(node.claim("c", "b"))
        del ward.states["b"]
        ward.rescan()
        assert await anext(stream) == [A, DeviceHealth(NODE, "b", "unhealthy", "the device is gone")]


@on_a_node
async def test_streams_repeat_themselves_and_can_be_reopened(node):
    node.timings.health_resend = 0.001
    async with node.running(Ward()) as kubelet:
        for _ in range(50):
            async with watching(node) as stream:
                assert [await anext(stream), await anext(stream)] == [[A, B]] * 2
        assert not (await kubelet.prepare(node.claim("c", "a"))).error


@on_a_node
async def test_a_driver_without_health_is_silent_until_it_stops(node):
    async def everything():
        async with watching(node) as stream:
            return [each async for each in stream]

    async with node.running(FixedDevices([Device("a")])):
        listening = asyncio.create_task(everything())
        assert (await asyncio.wait([listening], timeout=0.3))[1]
    assert await listening == []


@on_a_node
async def test_a_faulty_device_is_tainted_until_it_recovers(node):
    async def tainted():
        return [each.name for each in (await node.slices())[0].spec.devices if each.taints]

    async def none_is_tainted():
        return not await tainted()

    async with node.running(ward := Ward()):
        ward.report("b", "unhealthy")
        assert await eventually(tainted) == ["b"]
        ward.report("b")
        await eventually(none_is_tainted)


@on_a_node
async def test_a_faulty_device_is_withdrawn_when_a_write_loses_its_taint(node, monkeypatch, caplog):
    """The dry run keeps the taint here, as when the gate goes off afterwards."""

    async def update_without_taints(obj, update=node.client.update):
        devices = tuple(replace(each, taints=()) for each in obj.spec.devices)
        return await update(replace(obj, spec=replace(obj.spec, devices=devices)))

    monkeypatch.setattr(node.client, "update", update_without_taints)
    async with node.running(ward := Ward()):
        ward.report("b", "unhealthy")
        await until_published(node, ["a"])
        assert "lacks the feature gate DRADeviceTaints" in caplog.text
        ward.report("b")
        await until_published(node, ["a", "b"])
