"""Registration, and two instances of a driver on one node."""

import asyncio
import socket
from contextlib import AsyncExitStack

import pytest

from kubedevice import Device
from kubedevice.model.slices import ResourceSlice
from kubedevice.sdk.api.settings import Settings
from kubedevice.wire.dra import RegistrationClient
from tests.support.drivers import FixedDevices, until_published
from tests.support.node import NODE, on_a_node
from tests.support.waiting import eventually


def instance(node, name, **options):
    """It has one device, of its own name."""
    node.timings.socket_check = node.timings.socket_check_in_update = node.timings.registration_retry = 0.02
    return node.plugin(FixedDevices([Device(name)]), settings=Settings(instance=name), **options)


def with_kubelet(node, version):
    status = {"nodeInfo": {"kubeletVersion": version}}
    node.server.restore({"apiVersion": "v1", "kind": "Node", "metadata": {"name": NODE}, "status": status})


def sockets(node):
    return sorted(each.name.replace(FixedDevices.name, "D") for each in node.paths.kubelet_dir.rglob("*.sock"))


async def notify(node, refusal=None):
    [path] = await eventually(lambda: list(node.paths.registry.glob("*.sock")))
    async with RegistrationClient(path) as registration:
        await registration.notify(refusal)


@pytest.mark.parametrize("leaver", ["old", "new"])
@pytest.mark.parametrize(
    ("kubelet", "expected"),
    [
        ("v1.33.4+k3s1", ["D-new-reg.sock", "D-old-reg.sock", "dra-new.sock", "dra-old.sock"]),
        ("v1.32.3", ["D-reg.sock", "dra.sock"]),
    ],
)
@on_a_node
async def test_the_newer_instance_publishes_and_either_may_leave(node, kubelet, expected, leaver):
    with_kubelet(node, kubelet)
    async with AsyncExitStack() as old, AsyncExitStack() as new:
        await old.enter_async_context(instance(node, "old"))
        await new.enter_async_context(instance(node, "new"))
        assert sockets(node) == expected
        await asyncio.sleep(0.2)  # time for the older one to write, if it were to
        [stored] = await node.slices()
        assert (await node.published(), stored.metadata.generation) == (["new"], 2)

        await {"old": old, "new": new}[leaver].aclose()
        await until_published(node, [{"old": "new", "new": "old"}[leaver]])
        await eventually(lambda: sockets(node) == [each for each in expected if leaver not in each])
        async with node.dial() as stand_in:
            assert not (await stand_in.unprepare(node.claim("unknown"))).error
    assert not sockets(node)


@pytest.mark.parametrize("tag", ["", "dead"])
@on_a_node
async def test_the_sockets_of_a_dead_instance_are_removed_and_those_of_other_drivers_are_not(node, tag):
    def leave_socket(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with socket.socket(socket.AF_UNIX) as stale:
            stale.bind(str(path))

    leave_socket(node.paths.registration_socket(f"{FixedDevices.name}-x"))
    async with instance(node, "live"):
        leave_socket(node.paths.registration_socket(FixedDevices.name, tag))
        leave_socket(node.paths.dra_socket(FixedDevices.name, tag))
        await eventually(lambda: sockets(node) == ["D-live-reg.sock", "D-x-reg.sock", "dra-live.sock"])


@on_a_node
async def test_a_refusal_brings_a_new_socket(node):
    async with instance(node, "a") as plugin:
        path = node.paths.registration_socket(FixedDevices.name, "a")
        for _ in range(2):
            inode = path.stat().st_ino
            await notify(node, "not now")
            await eventually(lambda inode=inode: path.stat().st_ino != inode)
        assert not plugin.context.registered["dra"]
        await notify(node)
        assert plugin.context.registered["dra"]


@pytest.mark.parametrize("kubelet_returns", [True, False])
@on_a_node
async def test_wiped_slices_wait_for_the_kubelet_but_not_for_good(node, kubelet_returns):
    node.timings.wipe_lag = 0
    node.timings.reregistration = 60 if kubelet_returns else 0.1
    first = asyncio.create_task(notify(node))
    async with instance(node, "a", registration_wait=60):
        await first
        await node.client.delete(ResourceSlice, (await node.slices())[0].name)
        if kubelet_returns:
            await asyncio.sleep(0.3)  # time to publish too early
            assert not await node.slices()
            await notify(node)
        await until_published(node, ["a"])
