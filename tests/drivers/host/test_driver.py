import asyncio
import shutil
import sys
from contextlib import asynccontextmanager

import pytest

from kubedevice.drivers.host import HostDevices
from kubedevice.sdk.api.driver import attach
from kubedevice.sdk.inventory import Inventory
from kubedevice.system.tasks import Background
from tests.support.hardware import FakeMachine
from tests.support.node import on_a_node
from tests.support.waiting import eventually

NEVER = 3600
needs_inotify = pytest.mark.skipif(sys.platform != "linux", reason="inotify is Linux's")


@asynccontextmanager
async def watched(driver):
    """Gives a function that waits for exactly these devices."""
    inventory = Inventory(driver, "node")
    attach(driver, "node", None, inventory.request_scan)
    await inventory.scan()
    async with Background() as background:
        background.start(inventory.keep_scanning())
        background.start(driver.watch_devices())
        yield lambda *names: eventually(lambda: tuple(inventory.devices) == names)


@needs_inotify
def test_nodes_are_seen_in_directories_that_come_and_go(machine):
    async def scenario():
        async with watched(machine.driver("{paths: [{path: /dev/a/b/n*}]}", scan_interval=NEVER)) as until:
            for _ in range(3):
                machine.nodes("a/b/n1")
                await until("it-a-b-n1-0")
                (machine.dev / "a/b/n1").rename(machine.dev / "a/b/n2")
                await until("it-a-b-n2-0")
                shutil.rmtree(machine.dev / "a")
                await until()

    asyncio.run(scenario())


@needs_inotify
def test_the_target_of_a_link_and_a_usb_device_are_seen(machine):
    machine.link("link", "far/away")
    driver = machine.driver(
        "{paths: [{path: /dev/link}]}", "{usb: [{vendor: '0403', product: '6001'}]}", scan_interval=NEVER
    )

    async def scenario():
        async with watched(driver) as until:
            usb = machine.usb("1-2", 3, "A")
            await until("it-a-0")
            machine.nodes("far/away")
            await until("it-link-0", "it-a-0")
            machine.unplug(usb)
            await until("it-link-0")

    asyncio.run(scenario())


@needs_inotify
def test_without_inotify_the_periodic_scan_finds_changes(machine, monkeypatch, caplog):
    def refuse(**_):
        raise OSError(24, "Too many open files")

    monkeypatch.setattr("asyncinotify.Inotify", refuse)

    async def scenario():
        async with watched(machine.driver("{paths: [{path: /dev/n*}]}", scan_interval=0.01)) as until:
            machine.nodes("n1")
            await until("it-n1-0")
            machine.nodes("n2")
            await until("it-n1-0", "it-n2-0")

    asyncio.run(scenario())
    assert caplog.text.count("inotify failed") == 1


@on_a_node
async def test_a_node_that_comes_after_the_prepare_is_kept_for_the_holder(node, tmp_path):
    machine = FakeMachine(tmp_path)
    usb = machine.usb("1-2", 3, "A")
    groups = "{usb: [{vendor: '0403', product: '6001'}]}", "{paths: [{path: /dev/input/event*}]}"
    config = machine.driver(*groups, domain=node.driver_name).config

    def driver():
        return HostDevices(config, dev_root=machine.dev, sys_root=machine.sys)

    pad = node.claim("pad", "it-a-0")
    async with node.running(driver()) as kubelet:
        assert not (await kubelet.prepare(pad)).error
    machine.hid(usb, 5, "event")
    async with node.running(driver()) as kubelet:
        assert not (await kubelet.prepare(pad)).error
        refused = await kubelet.prepare(node.claim("other", "it-input-event5-0"))
    assert "needs the hardware /dev/input/event5, which is still held by the claim default/pad" in refused.error
