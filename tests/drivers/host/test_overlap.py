from itertools import combinations

import pytest

from kubedevice.drivers.host import HostDevices

DONGLE, GPUS = "usb: [{vendor: '0403', product: '6001'}]", "pci: [{vendor: '1002'}]"


def paths(*items):
    return f"paths: [{', '.join(f'{{path: {each}}}' for each in items)}]"


# name: the groups of the entries a and b, and the number of pairs of devices that have hardware in common
CASES = {
    "one path": (paths("/dev/ttyUSB0"), paths("/dev/ttyUSB0"), 1),
    "a link and its target": (paths("/dev/serial/by-id/*"), paths("/dev/ttyUSB0"), 1),
    "a link and its USB device": (paths("/dev/serial/by-id/*"), DONGLE, 1),
    "a directory of links and a USB device": (paths("/dev/serial/by-id"), DONGLE, 1),
    "a USB device and its own node": (DONGLE, paths("/dev/bus/usb/001/003"), 1),
    "one USB device": (DONGLE, DONGLE, 1),
    "both ports and their adapter": (paths("/dev/ttyUSB*"), DONGLE, 2),
    "two ports of one adapter": (paths("/dev/ttyUSB0"), paths("/dev/ttyUSB1"), 0),
    "a USB device and its controller": (DONGLE, "pci: [{class: '0c03'}]", 0),
    "a function and its node": (GPUS, paths("/dev/dri/renderD128"), 1),
    "a function and a directory": (GPUS, paths("/dev/dri"), 1),
    "three functions twice": (GPUS, GPUS, 3),
    "a function and its VFIO group": (GPUS, paths("/dev/vfio/vfio", "/dev/vfio/17"), 1),
    "two VFIO groups": (paths("/dev/vfio/vfio", "/dev/vfio/17"), paths("/dev/vfio/vfio", "/dev/vfio/18"), 0),
    "a control node alone": (paths("/dev/vfio/vfio"), paths("/dev/vfio/vfio"), 0),
    "a vendor's control node": (paths("/dev/fooctl", "/dev/ttyUSB0"), paths("/dev/fooctl", "/dev/ttyUSB1"), 0),
    "a sound card": (paths("/dev/snd/controlC0", "/dev/snd/c"), paths("/dev/snd/controlC0", "/dev/snd/p"), 0),
    "a later path": (paths("/dev/ttyUSB0", "/dev/common"), paths("/dev/ttyUSB1", "/dev/common"), 0),
    "a reused first path": (paths("/dev/common, limit: 9", "/dev/ttyUSB*"), paths("/dev/ttyUSB1"), 1),
    "an optional first path": (paths("/dev/common, optional: true", "/dev/ttyUSB0"), paths("/dev/common"), 0),
    "a mount first": (paths("/dev/common, type: Mount", "/dev/ttyUSB0"), DONGLE, 1),
}


def discover(machine, a, b):
    (config := machine.root / "host.yaml").write_text(
        f"devices: [{{name: a, groups: [{{{a}}}]}}, {{name: b, groups: [{{{b}}}]}}]"
    )
    devices = HostDevices(config, dev_root=machine.dev, sys_root=machine.sys).discover()
    assert {each.attributes["type"] for each in devices} == {"a", "b"}
    return devices


def overlaps(devices):
    return sum(not set(one.hardware).isdisjoint(other.hardware) for one, other in combinations(devices, 2))


@pytest.mark.parametrize(("a", "b", "pairs"), CASES.values(), ids=CASES)
def test_devices_that_reach_the_same_hardware_name_it_alike(machine, a, b, pairs):
    adapter = machine.usb("1-2", 3)
    for port in range(2):
        machine.child(adapter, f"1-2:1.{port}/ttyUSB{port}/tty/ttyUSB{port}")
    machine.child(machine.pci("0000:3b:00.0", "1002", "1", "030000", "amdgpu"), "drm/renderD128", "dri/renderD128")
    for group in (17, 18):
        function = machine.pci(f"0000:{group}:00.0", "1002", "1", "030000", "vfio-pci")
        (function / "iommu_group").symlink_to(f"../groups/{group}")
    machine.nodes("ttyUSB0", "ttyUSB1", "dri/renderD128", "vfio/vfio", "vfio/17", "vfio/18", "fooctl", "common")
    machine.nodes("snd/controlC0", "snd/c", "snd/p")
    machine.link("serial/by-id/stick", "../../ttyUSB0")
    assert overlaps(discover(machine, a, b)) == pairs


def test_a_disk_overlaps_its_partitions_and_only_count_shares_it(machine):
    disk = machine.child(machine.sys / "devices", "block/sda")
    for node in (disk, machine.child(disk, "sda1"), machine.child(disk, "sda2")):
        machine.character_node(node)
    devices = discover(machine, paths("/dev/sda?"), paths("/dev/sda"))
    assert (overlaps(devices), any(each.shares_hardware for each in devices)) == (2, False)
    devices = discover(machine, paths("/dev/sda1"), f"count: 2, {paths('/dev/sda')}")
    assert [each.shares_hardware for each in devices] == [False, True, True]
