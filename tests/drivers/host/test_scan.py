import asyncio
import hashlib
import os
from itertools import combinations

import pytest

from kubedevice.drivers.host import HostDevices
from kubedevice.sdk.resourceslice.devices import valid_devices
from tests.support.hardware import CONTROLLER, names, nodes_of

FTDI = "{usb: [{vendor: '0403', product: '6001'}]}"


def ids(driver):
    return [each.plugin_id for each in driver.discover()]


def hashed(*texts):
    return [hashlib.sha1(each.encode()).hexdigest() for each in texts]


def test_ids_are_those_of_generic_device_plugin(machine):
    machine.nodes("fuse", "snd/controlC0", "snd/pcmC0D0c")
    capture = "{paths: [{path: /dev/snd/controlC0}, {path: /dev/snd/pcmC0D0c, mountPath: /dev/other}]}"
    assert ids(machine.driver("{count: 2, paths: [{path: /dev/fuse}]}", capture)) == [
        "a68db766f638034740111848aafee2d2dcd6b642",
        "e599ef874758d327fa12ad6d44bcd43b1af19dfb",
        "8e312365c4c43caed695c0e3bad2b52cb3dd6fa4",
    ]


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        ("{path: /dev/a*}", ["/dev/a10", "/dev/a2", "/dev/a3"]),
        ("{path: /dev/a*}, {path: /dev/b}", ["/dev/a10/dev/b"]),
        ("{path: /dev/b, limit: 2}, {path: /dev/a*}", ["/dev/b/dev/a10", "/dev/b/dev/a2"]),
        ("{path: /dev/b, limit: 9999999999}, {path: '/dev/a[23]'}", ["/dev/b/dev/a2", "/dev/b/dev/a3"]),
        ("{path: /dev/b}, {path: /dev/absent}", []),
        ("{path: /dev/b}, {path: /dev/absent, optional: true}", ["/dev/b"]),
        ("{path: /dev/absent, optional: true}", []),
        ("{path: /dev/*/x}", ["/dev/.d/x", "/dev/d/x"]),
        ("{path: /dev/d/}, {path: //dev//b}, {path: '/dev/none/../a?'}", ["/dev/d/dev/b/dev/a2"]),
        ("{path: /dev/link}", ["/dev/link"]),
        ("{path: /dev/broken}", []),
    ],
)
def test_paths_are_paired_by_position(machine, paths, expected):
    machine.nodes("a2", "a10", "a3", "b", "d/x", ".d/x")
    machine.link("link", "b")
    machine.link("broken", "absent")
    driver = machine.driver(f"{{paths: [{paths}]}}")
    assert ids(driver) == hashed(*(f"0{each}" for each in expected))


def test_what_two_groups_match_is_offered_once(machine):
    machine.nodes("a")
    assert names(machine.driver("{count: 2, paths: [{path: /dev/a}]}", "{paths: [{path: /dev/a*}]}")) == [
        "it-a-0",
        "it-a-1",
    ]


@pytest.mark.parametrize(
    ("api", "switch", "is_separate"),
    [
        ("dra", "", True),
        ("both", "", False),
        ("device-plugin", "", False),
        ("dra", "false", False),
        ("both", "true", True),
    ],
)
def test_identical_dongles_are_one_device_wherever_they_were_before(machine, api, switch, is_separate):
    machine.usb("1-2", 9, "A")
    machine.usb("1-1", 12, "B")
    machine.usb("1-3", 13, product="6002")
    first, second = "/dev/bus/usb/001/009", "/dev/bus/usb/001/012"
    driver = machine.driver(f"{FTDI[:-1]}, separate: {switch} }}", api=api)
    assert ids(driver) == (hashed(f"0{first}", f"0{second}") if is_separate else hashed(f"0{first}{second}"))


def test_different_usb_devices_in_a_group_go_together_and_one_is_enough(machine):
    driver = machine.driver("{usb: [{vendor: '0403', product: '6001', serial: A}, {vendor: '1', product: '2'}]}")
    machine.usb("1-1", 2, vendor="0001", product="0002")
    machine.usb("1-3", 4, "B")
    alone = names(driver)
    machine.usb("1-2", 3, "A")
    assert ids(driver) == hashed("0/dev/bus/usb/001/003/dev/bus/usb/001/002")
    assert names(driver) == alone == ["it-0403-6001-a-0"]


def test_attributes_come_from_the_usb_device_and_its_controller(machine):
    usb = machine.usb("1-2", 3, "A5")
    machine.write(usb, manufacturer="FTDI", product="é" * 40)
    [device] = machine.driver(FTDI).discover()
    assert device.attributes == {
        "type": "it",
        "path": "/dev/bus/usb/001/003",
        "usbVendor": "0403",
        "usbProduct": "6001",
        "usbSerial": "A5",
        "usbPort": "1-2",
        "usbManufacturer": "FTDI",
        "usbProductName": "é" * 32,
        "pciVendor": "8086",
        "pciDevice": "a36d",
        "pciClass": "0c0330",
        "resource.kubernetes.io/pciBusID": CONTROLLER,
        "resource.kubernetes.io/pcieRoot": "pci0000:00",
    }
    assert valid_devices([device])[1] == []


@pytest.mark.parametrize(
    ("match", "expected"),
    [
        ("{vendor: '10DE'}", ["3b", "3c"]),
        ("{vendor: '0x10de', device: '2330'}", ["3b"]),
        ("{class: '03'}", ["3b"]),
        ("{driver: vfio-pci}, {address: '3B:00.0'}", ["3b", "3c"]),
        ("{driver: vfio}", []),
    ],
)
def test_each_matching_pci_function_is_a_device(machine, match, expected):
    machine.pci("0000:3b:00.0", "10de", "2330", "030200", "nvidia", numa_node=1)
    machine.pci("0000:3c:00.0", "10de", "22a3", "068000", "vfio-pci", numa_node=1)
    devices = machine.driver(f"{{pci: [{match}]}}").discover()
    assert [(each.name, each.numa_nodes) for each in devices] == [(f"it-0000-{bus}-00-0-0", (1,)) for bus in expected]


def test_health(machine):
    machine.link("link0", "target")
    machine.write(usb := machine.usb("1-2", 3), authorized=0)
    pci = machine.pci("0000:3b:00.0", "10de", "2330", "030200")
    driver = machine.driver("{paths: [{path: /dev/link*}]}", FTDI, "{pci: [{vendor: 10de}]}")

    def reports():
        return [asyncio.run(driver.health(each)) for each in driver.discover()]

    assert [(each.state, each.message) for each in reports()] == [
        ("unhealthy", "/dev/link0 is a link to nothing"),
        ("unhealthy", "the USB device at port 1-2 is not authorized"),
        ("unhealthy", "no kernel driver is bound to 0000:3b:00.0"),
    ]
    machine.nodes("target")
    machine.write(usb, authorized=1)
    (pci / "driver").symlink_to("../nvidia")
    assert [each.state for each in reports()] == ["healthy"] * 3


def test_a_directory_without_nodes_is_unhealthy_until_it_has_one(machine):
    (machine.dev / "snd").mkdir()
    driver = machine.driver("{paths: [{path: /dev/snd}]}")
    assert "holds no device node" in asyncio.run(driver.health(*driver.discover())).message
    machine.nodes("snd/pcm0")
    assert asyncio.run(driver.health(*driver.discover())).state == "healthy"


@pytest.mark.parametrize(
    ("serial", "new_port", "name"),
    [("A50285BI", "1-4", "it-a50285bi-0"), (None, "1-2", "it-port-1-2-0"), ("00000001", "1-2", "it-port-1-2-0")],
)
def test_a_usb_name_survives_a_replug_and_a_restart(machine, serial, new_port, name):
    usb = machine.usb("1-2", 3, serial)
    assert names(machine.driver(FTDI)) == [name]
    machine.unplug(usb)
    machine.usb(new_port, 7, serial)
    assert names(machine.driver(FTDI)) == [name]


def test_a_twin_with_the_same_serial_never_takes_or_changes_a_name(machine):
    first, driver = machine.usb("1-2", 3, "TWIN"), machine.driver(FTDI)
    assert names(driver) == ["it-twin-0"]
    machine.usb("1-1", 4, "TWIN")
    assert names(driver) == names(machine.driver(FTDI)) == ["it-twin-0", "it-port-1-1-0"]
    machine.unplug(first)
    assert names(driver) == ["it-port-1-1-0"]


def test_a_node_is_named_after_its_usb_device_whatever_its_number(machine):
    driver = machine.driver("{paths: [{path: /dev/ttyUSB*}]}", "{paths: [{path: /dev/video*}]}")
    for number, (first, second) in enumerate([(0, 1), (3, 2)], 5):
        usb = machine.usb("1-2", number, "FT4")
        for place in (f"1-2:1.0/ttyUSB{first}/tty/ttyUSB{first}", f"1-2:1.1/ttyUSB{second}/tty/ttyUSB{second}"):
            machine.character_node(machine.child(usb, place))
        for index, video in enumerate((first, second)):
            machine.character_node(machine.child(usb, f"1-2:1.2/video4linux/video{video}", index=index))
        assert {name: [*nodes_of(driver, index)] for index, name in enumerate(names(driver))} == {
            "it-ft4-ttyusb-0": [f"/dev/ttyUSB{first}"],
            "it-ft4-ttyusb-if1-0": [f"/dev/ttyUSB{second}"],
            "it-ft4-video-if2-0": [f"/dev/video{first}"],
            "it-ft4-video-if2-1-0": [f"/dev/video{second}"],
        }
        assert {each.attributes["usbSerial"] for each in driver.discover()} == {"FT4"}
        machine.unplug(usb)


def test_an_optional_path_does_not_rename(machine):
    machine.nodes("b")
    driver = machine.driver("{paths: [{path: /dev/a, optional: true}, {path: /dev/b}]}")
    before = names(driver)
    machine.nodes("a")
    assert names(driver) == before == ["it-b-0"]


def test_odd_paths_get_valid_and_different_names(machine):
    odd = ["a_b", "a-b", "A.B", "---", "é", "ü", "x" * 200, "x" * 201, "new\nline", os.fsdecode(b"\xff")]
    machine.nodes(*odd)
    offers, problems = valid_devices(machine.driver("{count: 2, paths: [{path: /dev/*}]}").discover())
    assert (len(offers), problems) == (2 * len(odd), [])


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
    "a USB device and its input node": (DONGLE, paths("/dev/input/event*"), 1),
    "a USB device and its hidraw node": (DONGLE, paths("/dev/hidraw5"), 1),
    "a USB device and a node of one behind it": (DONGLE, paths("/dev/hidraw6"), 0),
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
    machine.hid(adapter := machine.usb("1-2", 3), 5, "event")
    machine.hid(machine.usb("1-2.1", 4, product="ffff", hub=adapter), 6, "event")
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


@pytest.mark.parametrize(
    ("group", "lack"),
    [
        ("paths: [{path: /dev/here}]", None),
        ("paths: [{path: /dev/here}, {path: /dev/gone, optional: true}]", None),
        ("paths: [{path: /dev/gone*}]", "nothing matches /dev/gone*"),
        ("paths: [{path: /dev/a, optional: true}, {path: /dev/b, optional: true}]", "nothing matches /dev/a or /dev/b"),
        (
            "paths: [{path: /dev/here}, {path: /dev/a, optional: true}, {path: /dev/b}]",
            "nothing matches /dev/b. To go on without a path, give it `optional: true`",
        ),
        (DONGLE, None),
        ("usb: [{vendor: '0403', product: '6001', serial: B}]", "no USB device is 0403:6001 with the serial 'B'"),
        ("pci: [{class: '0c03'}]", None),
        ("pci: [{vendor: '10de', class: '03'}]", "no PCI function has vendor 10de, class 03"),
    ],
)
def test_a_group_that_gives_no_device_says_what_it_lacks(machine, group, lack):
    machine.nodes("here")
    machine.usb("1-2", 3, "A")
    driver = machine.driver(f"{{{group}}}")
    assert driver.empty_groups() == ([f"the entry it gives no device: {lack}"] if lack else [])
    assert bool(driver.discover()) == (not lack)
