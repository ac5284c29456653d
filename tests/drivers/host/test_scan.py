import asyncio
import hashlib

import pytest

from kubedevice.sdk.resourceslice.devices import valid_devices
from tests.support.hardware import CONTROLLER, names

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
