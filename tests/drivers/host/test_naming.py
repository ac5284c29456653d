import os

import pytest

from kubedevice.sdk.resourceslice.devices import valid_devices
from tests.support.hardware import names, nodes_of

FTDI = "{usb: [{vendor: '0403', product: '6001'}]}"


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
