import shutil

import pytest

from kubedevice.drivers.host import HostDevices
from kubedevice.drivers.host.config import Config
from kubedevice.drivers.host.machine import Machine
from kubedevice.drivers.host.suggest import suggest
from tests.support.hardware import nodes_of

KEYS = "80000000000000 e0b0ffdf01cfffff fffffffffffffffe"


def suggested(machine):
    return suggest(Machine(machine.dev, machine.sys))


def driver_of(found, machine):
    entries = tuple(each.entry for each in found if not each.left_out)
    return HostDevices(Config("devic.es", entries), dev_root=machine.dev, sys_root=machine.sys)


def given(driver):
    """The host's nodes that each device gives, without /dev/."""
    count = len(driver.discover())
    return [sorted({each[5:] for each in nodes_of(driver, index).values()}) for index in range(count)]


def adapter(machine, port, number, serial=None, links=()):
    usb = machine.usb(port, number + 10, serial)
    machine.node(machine.interface(usb, 0, "ff"), f"ttyUSB{number}/tty/ttyUSB{number}", links=links)
    return usb


def sound_card(machine, parent, number, link):
    machine.node(parent, f"sound/card{number}/controlC{number}", f"snd/controlC{number}", [link])
    machine.node(parent, f"sound/card{number}/pcmC{number}D0c", f"snd/pcmC{number}D0c")


def test_each_device_is_offered_once_by_its_stable_name(machine):
    adapter(machine, "1-1", 0, "A5", ["serial/by-id/usb-FTDI_A5-if00-port0", "serial/by-path/usb-0:1:1.0-port0"])
    camera = machine.usb("1-2", 3, product="0825")
    for index in range(2):
        links = [f"v4l/by-id/usb-cam-video-index{index}"]
        machine.node(machine.interface(camera, 0, "0e"), f"video4linux/video{index}", links=links)
    sound_card(machine, machine.interface(camera, 2, "01"), 1, "snd/by-id/usb-cam-02")
    machine.hid(machine.usb("1-3", 4, product="c21d"), 5, "event", "js", keys="7cdb000000000000 0 0 0 0")
    gpu = machine.pci("0000:00:02.0", "8086", "3e92", "030000", "i915")
    machine.node(gpu, "drm/card0", "dri/card0", ["dri/by-path/pci-0000:00:02.0-card"])
    machine.node(gpu, "drm/renderD128", "dri/renderD128", ["dri/by-path/pci-0000:00:02.0-render"])
    for number, kind in enumerate((4, 4, 0)):
        machine.node(machine.sys / "devices/platform/serial8250", f"tty/ttyS{number}", type=kind)
    machine.write(machine.sys / "class/tty/console", active="tty0 ttyS0")
    machine.nodes("tty", "tty0", "snd/timer", "kvm", "fuse")

    found = suggested(machine)
    groups = [each.entry.groups[0] for each in found if not each.left_out]
    assert [group.paths[0].path if group.paths else group.usb[0].product for group in groups] == [
        "/dev/ttyS1",
        "/dev/serial/by-id/usb-FTDI_A5-if00-port0",
        "/dev/v4l/by-id/usb-cam-video-index0",
        "/dev/snd/by-id/usb-cam-02",
        "/dev/dri/by-path/pci-0000:00:02.0-render",
        "c21d",
        "/dev/kvm",
        "/dev/fuse",
    ]
    assert given(driver_of(found, machine)) == [
        ["ttyS1"],
        ["ttyUSB0"],
        ["video0", "video1"],
        ["snd/controlC1", "snd/pcmC1D0c", "snd/timer"],
        ["dri/renderD128"],
        ["bus/usb/001/004", "hidraw5", "input/event5", "input/js5"],
        *[["kvm"]] * 10,
        *[["fuse"]] * 10,
    ]
    assert [each.description for each in found if each.left_out] == [
        "Serial port: /dev/ttyS0",
        "DRI card: /dev/dri/card0",
    ]


def test_a_sound_card_is_followed_to_its_new_number(machine):
    card = machine.pci("0000:00:1f.3", "8086", "a348", "040300", "snd_hda_intel")
    sound_card(machine, card, 0, "snd/by-path/pci-0000:00:1f.3")
    driver = driver_of(suggested(machine), machine)
    shutil.rmtree(machine.dev / "snd/by-path")
    sound_card(machine, card, 1, "snd/by-path/pci-0000:00:1f.3")
    assert given(driver) == [["snd/controlC1", "snd/pcmC1D0c"]]


def test_twins_are_told_apart_by_their_ports(machine):
    adapter(machine, "1-1", 0, links=["serial/by-path/one"])
    adapter(machine, "1-2", 1, links=["serial/by-path/two", "serial/by-id/either"])
    entries = [each.entry for each in suggested(machine)]
    assert [(each.name, each.groups[0].paths[0].path) for each in entries] == [
        ("serial-0403-6001", "/dev/serial/by-path/one"),
        ("serial-0403-6001-2", "/dev/serial/by-path/two"),
    ]


@pytest.mark.parametrize(
    ("serials", "expected"),
    [
        (("A", "B"), [["bus/usb/001/010", "ttyUSB0"], ["bus/usb/001/011", "ttyUSB1"]]),
        (("A", None), [["bus/usb/001/010", "ttyUSB0"], ["ttyUSB1"]]),
        (("A", "A"), [["ttyUSB0"], ["ttyUSB1"]]),
    ],
)
def test_without_udev_an_adapter_goes_by_its_usb_ids_if_they_tell_it_apart(machine, serials, expected):
    for number, serial in enumerate(serials):
        adapter(machine, f"1-{number + 1}", number, serial)
    assert given(driver_of(suggested(machine), machine)) == expected


@pytest.mark.parametrize("serials", [("A", "B"), ("A", "A"), ("A", None), (None, None), ("A\0", "B")])
def test_usb_devices_of_one_model_are_each_offered_once(machine, serials):
    for number, serial in enumerate(serials, 1):
        machine.usb(f"1-{number}", number, serial)
    assert given(driver_of(suggested(machine), machine)) == [["bus/usb/001/001"], ["bus/usb/001/002"]]


def modem(machine, usb):
    machine.write(machine.interface(usb, 4, "ff") / "net/wwan0", uevent="INTERFACE=wwan0", type=65534)
    machine.node(machine.interface(usb, 2, "ff"), "ttyUSB0/tty/ttyUSB0")


NEEDED = {
    "a hub": (lambda it, usb: it.write(usb, bDeviceClass="09"), "hub"),
    "a boot keyboard": (lambda it, usb: it.interface(usb, 0, "03", protocol="01"), "keyboard"),
    "another keyboard": (lambda it, usb: it.hid(usb, 1, "event", keys=KEYS), "keyboard"),
    "a tablet": (lambda it, usb: it.hid(usb, 1, "event", "mouse"), "mouse"),
    "a disk with no driver yet": (lambda it, usb: it.interface(usb, 0, "08"), "disk"),
    "a card reader": (lambda it, usb: it.node(usb, "1-2:1.0/mmc_host/mmc0/mmc0:0001/block/mmcblk0"), "disk"),
    "a modem": (modem, "network"),
    "Bluetooth": (lambda it, usb: it.interface(usb, 0, "e0", protocol="01"), "wireless"),
    "a display": (lambda it, usb: it.node(usb, "1-2:1.0/graphics/fb1"), "display"),
    "a console": (lambda it, usb: it.node(usb, "1-2:1.0/ttyUSB0/tty/ttyUSB0", console="Y"), "console"),
    "an unknown one": (lambda it, usb: it.write(usb, authorized=0), "not authorized"),
}


@pytest.mark.parametrize(("make", "reason"), NEEDED.values(), ids=NEEDED)
def test_what_the_node_may_need_is_left_out_and_no_twin_lets_it_in(machine, make, reason):
    make(machine, machine.usb("1-2", 3))
    [found] = suggested(machine)
    assert reason in found.left_out
    machine.usb("1-3", 4)
    assert all(each.left_out for each in suggested(machine))


def test_a_board_with_a_disk_gives_only_its_port(machine):
    machine.interface(adapter(machine, "1-1", 0, "A"), 2, "08")
    assert given(driver_of(suggested(machine), machine)) == [["ttyUSB0"]]
