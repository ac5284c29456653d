"""A /dev and a /sys in a directory, laid out as the kernel does."""

import os
import shutil
import stat

import pytest

from kubedevice import Grant
from kubedevice.drivers.host import HostDevices
from kubedevice.sdk.api.grants import Claim
from kubedevice.sdk.api.settings import Settings
from kubedevice.sdk.state.cdi_edits import prepare_result

CONTROLLER = "0000:00:14.0"


class FakeMachine:
    def __init__(self, root):
        self.root, self.dev, self.sys = root, root / "dev", root / "sys"
        self.dev.mkdir()
        self._minor = 0
        self.pci(CONTROLLER, "8086", "a36d", "0c0330", driver="xhci_hcd")

    def driver(self, *groups, api="dra", name="it", **options):
        (self.root / "host.yaml").write_text(f"devices: [{{name: {name}, groups: [{', '.join(groups)}]}}]")
        driver = HostDevices(self.root / "host.yaml", dev_root=self.dev, sys_root=self.sys, **options)
        driver._served_with = Settings(api=api)
        return driver

    def nodes(self, *names):
        """Pipes, which count as nodes and need no privilege."""
        for name in names:
            os.mkfifo(self._made_room_for(self.dev / name))

    def link(self, name, target):
        self._made_room_for(self.dev / name).symlink_to(target)

    def pci(self, address, vendor, device, kind, driver="", numa_node=-1, under="pci0000:00"):
        directory = self.sys / "devices" / under / address
        ids = {"vendor": f"0x{vendor}", "device": f"0x{device}", "class": f"0x{kind}"}
        self.write(directory, numa_node=numa_node, **ids)
        self._relative_link(self.sys / "bus/pci/devices" / address, directory)
        if driver:
            self._relative_link(directory / "driver", self.sys / "bus/pci/drivers" / driver)
        return directory

    def usb(self, port, number, serial=None, vendor="0403", product="6001", hub=None):
        directory = (hub or self.sys / "devices/pci0000:00" / CONTROLLER / "usb1") / port
        self.write(directory, idVendor=vendor, idProduct=product, busnum=1, devnum=number)
        self.write(directory, uevent=f"DEVNAME=bus/usb/001/{number:03}", **({"serial": serial} if serial else {}))
        self._relative_link(self.sys / "bus/usb/devices" / port, directory)
        self.nodes(f"bus/usb/001/{number:03}")
        return directory

    def unplug(self, directory):
        for uevent in directory.rglob("uevent"):
            (self.dev / uevent.read_text().strip().rpartition("=")[2]).unlink(missing_ok=True)
        (self.sys / "bus/usb/devices" / directory.name).unlink()
        shutil.rmtree(directory)

    def child(self, parent, place, name=None, **files):
        """A node in sysfs only, as at `1-2:1.0/tty/ttyACM0`."""
        directory = parent / place
        self.write(directory, uevent=f"MAJOR=240\nDEVNAME={name or directory.name}", **files)
        return directory

    def node(self, parent, place, name=None, links=(), **files):
        """A child with its node in /dev, its link in /sys/class, and udev's links to it."""
        directory = self.child(parent, place, name, **files)
        self.nodes(name := name or directory.name)
        self._relative_link(self.sys / "class" / directory.parent.name / directory.name, directory)
        for link in links:
            self._relative_link(self.dev / link, self.dev / name)
        return directory

    def interface(self, usb, number, kind, protocol="00"):
        directory = usb / f"{usb.name}:1.{number}"
        self.write(directory, uevent="DEVTYPE=usb_interface", bInterfaceClass=kind, bInterfaceProtocol=protocol)
        return directory

    def hid(self, usb, number, *handlers, protocol="00", keys="0"):
        """An interface under usbhid, with /dev/hidraw<number> and an input node for each handler, such as `event`."""
        hid = self.interface(usb, 0, "03", protocol) / f"0003:046D:C21D.{number:04X}"
        self.node(hid, f"hidraw/hidraw{number}")
        self.write(hid / f"input/input{number}", uevent="EV=1b", **{"capabilities/key": keys})
        for each in handlers:
            self.node(hid, f"input/input{number}/{each}{number}", f"input/{each}{number}")

    def character_node(self, directory):
        """For a child. Its major number is one of those kept for local use, and it is never opened."""
        self._minor += 1
        try:
            os.mknod(self.dev / directory.name, stat.S_IFCHR, os.makedev(240, self._minor))
        except PermissionError:
            pytest.skip("making a character device needs root")
        self._relative_link(self.sys / f"dev/char/240:{self._minor}", directory)

    def write(self, directory, **files):
        for name, value in files.items():
            self._made_room_for(directory / name).write_text(f"{value}\n")

    def _relative_link(self, link, target):
        self._made_room_for(link).symlink_to(os.path.relpath(target, link.parent))

    def _made_room_for(self, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        return path


def names(driver):
    return [each.name for each in driver.discover()]


def edits_of(driver, index=0):
    """What a container gets of one device, in CDI's terms, over the API that the driver is served with."""
    claim = Claim(uid="u", namespace="n", name="c") if driver._served_with.serves_dra else None
    [edits] = driver.prepare_claim([Grant(id="g", device=driver.discover()[index], claim=claim)])
    return prepare_result(edits).edits


def nodes_of(driver, index=0):
    return {each.path: each.host_path or each.path for each in edits_of(driver, index).device_nodes}
