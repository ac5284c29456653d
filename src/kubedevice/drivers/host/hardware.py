"""What sysfs says of USB devices, PCI functions, and the hardware behind a device node."""

import os
import re
import stat
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec import Struct

from kubedevice.drivers.host.config import PciMatch, UsbMatch
from kubedevice.drivers.host.machine import list_directory
from kubedevice.drivers.sysfs import normal_bus_id, pci_attributes, read_value

Attributes = dict[str, str | int]

_USB_PORT = re.compile(r"\d+-[\d.]+|usb\d+")
_USB_INTERFACE = re.compile(r"\d+-[\d.]+:\d+\.(\d+)")


class UsbDevice(Struct, frozen=True):
    """A USB device that is plugged in."""

    directory: Path
    vendor: str
    product: str
    serial: str
    bus: int
    number: int

    @property
    def port(self) -> str:
        return self.directory.name

    @property
    def node(self) -> str:
        return f"/dev/bus/usb/{self.bus:03}/{self.number:03}"

    def matches(self, match: UsbMatch) -> bool:
        return (self.vendor, self.product) == (match.vendor, match.product) and match.serial in ("", self.serial)


def usb_devices(sys_root: Path) -> list[UsbDevice]:
    """Lists the USB devices, on each bus in the order in which they were plugged in."""
    bus = sys_root / "bus/usb/devices"
    found = (_usb_device(_target(f"{bus}/{name}")) for name in list_directory(bus) if ":" not in name)
    return sorted(filter(None, found), key=lambda each: (each.bus, each.number))


def _usb_device(directory: Path) -> UsbDevice | None:
    vendor, product, bus, number = (read_value(directory / n) for n in ("idVendor", "idProduct", "busnum", "devnum"))
    if not (vendor and product and bus.isdecimal() and number.isdecimal()):
        return None
    serial = read_value(directory / "serial", strip="\n")
    return UsbDevice(directory, vendor.lower(), product.lower(), serial, int(bus), int(number))


def usb_device_above(directory: Path) -> UsbDevice | None:
    nearest = _nearest(directory, _USB_PORT.fullmatch)
    return _usb_device(nearest) if nearest else None


def usb_interface_above(directory: Path) -> str:
    return next((found[1] for part in reversed(directory.parts) if (found := _USB_INTERFACE.fullmatch(part))), "")


def pci_functions(sys_root: Path, matches: tuple[PciMatch, ...]) -> list[Path]:
    """Finds sysfs' directory of each PCI function that matches."""
    bus = sys_root / "bus/pci/devices"
    links = (bus / name for name in sorted(list_directory(bus)))
    return [_target(str(link)) for link in links if any(_pci_matches(link, each) for each in matches)]


def _pci_matches(directory: Path, match: PciMatch) -> bool:
    prefixes = {"vendor": match.vendor, "device": match.device, "class": match.class_prefix}
    return (
        match.address in ("", directory.name)
        and all(_pci_id(directory, file).startswith(prefix) for file, prefix in prefixes.items() if prefix)
        and (not match.driver or match.driver == link_name(directory / "driver"))
    )


def _pci_id(directory: Path, file: str) -> str:
    return read_value(directory / file).removeprefix("0x")


def _nearest(directory: Path, is_wanted: Callable[[str], object]) -> Path | None:
    """The directory itself, or the closest above it, whose name is wanted."""
    parts = directory.parts
    return next((Path(*parts[:end]) for end in range(len(parts), 1, -1) if is_wanted(parts[end - 1])), None)


def _target(link: str) -> Path:
    """sysfs' links lead straight to their directories, so this is `realpath` at a fraction of the cost."""
    try:
        return Path(os.path.normpath(os.path.join(os.path.dirname(link), os.readlink(link))))
    except OSError:
        return Path(link)


def link_name(link: Path) -> str:
    try:
        return os.path.basename(os.readlink(link))
    except OSError:
        return ""


def directory_of_node(sys_root: Path, status: os.stat_result | None) -> Path | None:
    """Finds a device node's directory in sysfs."""
    kind = {stat.S_IFCHR: "char", stat.S_IFBLK: "block"}.get(stat.S_IFMT(status.st_mode)) if status else None
    if not status or not kind:
        return None
    link = f"{sys_root}/dev/{kind}/{os.major(status.st_rdev)}:{os.minor(status.st_rdev)}"
    return _target(link) if os.path.exists(link) else None


def attributes_of(sys_root: Path, directory: Path) -> Attributes:
    """Reads the attributes of a device in sysfs, and of the USB device and PCI function above it. Some may be empty."""
    attributes: Attributes = {
        "subsystem": link_name(directory / "subsystem"),
        "kernelDriver": link_name(directory / "driver") or link_name(directory / "device/driver"),
    }
    if usb := usb_device_above(directory):
        attributes |= {
            "usbVendor": usb.vendor,
            "usbProduct": usb.product,
            "usbSerial": usb.serial,
            "usbPort": usb.port,
            "usbManufacturer": read_value(usb.directory / "manufacturer"),
            "usbProductName": read_value(usb.directory / "product"),
        }
    if pci := _nearest(directory, normal_bus_id):
        attributes |= {f"pci{file.title()}": _pci_id(pci, file) for file in ("vendor", "device", "class")}
        attributes |= pci_attributes(pci.name, sys_root)
    return attributes


def devices_below(directory: Path) -> Iterator[Path]:
    """A device in sysfs and its parts, such as interfaces and nodes, but not the devices behind a hub or bridge."""
    for parent, directories, files in os.walk(directory):
        directories[:] = sorted(name for name in directories if not (_USB_PORT.fullmatch(name) or normal_bus_id(name)))
        if "uevent" in files:
            yield Path(parent)


def nodes_below(directory: Path) -> Iterator[tuple[Path, str]]:
    """The sysfs directory and the path of each node that drivers have made for a device."""
    for each in devices_below(directory):
        if found := re.search(r"^DEVNAME=(.+)$", read_value(each / "uevent"), re.M):
            yield each, f"/dev/{found[1]}"


def usb_children(directory: Path) -> list[str]:
    """A USB device's tty, video, input and hidraw nodes. What is paired with a Bluetooth adapter is not its own."""
    return [
        path
        for place, path in nodes_below(directory)
        if (place.parent.name in ("tty", "video4linux", "hidraw") or path.startswith("/dev/input/"))
        and "bluetooth" not in place.relative_to(directory).parts
    ]


def seconds_connected(directory: Path) -> float:
    """For how long a USB device has been plugged in. A kernel without power management does not tell."""
    milliseconds = read_value(directory / "power/connected_duration")
    return int(milliseconds) / 1000 if milliseconds.isdecimal() else float("inf")
