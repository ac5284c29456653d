"""Finds the machine's serial, USB, video, sound, DRI, KVM and FUSE devices, and suggests a config entry for each.

No hardware is in two entries: a USB device that has serial, video or sound nodes is offered as those, and not also
as a whole. What the node may need itself is listed with the reason, and is not offered.
"""

import os
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from kubedevice.drivers.host.config import Entry, Group, PathMatch, UsbMatch
from kubedevice.drivers.host.globs import escape_glob
from kubedevice.drivers.host.hardware import UsbDevice, devices_below, nodes_below, usb_devices
from kubedevice.drivers.host.machine import Machine, list_directory
from kubedevice.drivers.sysfs import read_value

_HOLDERS = 10
"""Of /dev/kvm and /dev/fuse, where each open file is independent of the others."""
_LONGEST_NAME = 32
_HUB, _NETWORK = "it is a hub", "the node may use it as a network adapter"
_USB_CLASSES = {"08": "the node may use it as a disk", "e0": "the node may use it as a wireless adapter"}
_KEYBOARD = "the node may use it as a keyboard or mouse"
_DISPLAY = "the node may use it as its display"
_FIRST_KEYS = 0xFFFFFFFE
"""Esc, the digits and Q to S in an input device's bitmap, by which udev too tells a keyboard."""


class Suggestion(Struct, frozen=True):
    """A device of the machine, and the entry that would offer it. `description` has the device's own strings."""

    description: str
    entry: Entry | None
    left_out: str = ""
    """Why it is not offered, if it is not."""


def suggest(machine: Machine) -> list[Suggestion]:
    """Lists the devices. The entries have different names, and those that are not left out do not overlap."""
    finder = _Finder(machine)
    by_node = [*finder.serial(), *finder.video(), *finder.sound(), *finder.dri()]
    shared = [
        Suggestion(f"{what}: /dev/{name}, for {_HOLDERS} pods at a time", shared_entry(name))
        for name, what in (("kvm", "KVM"), ("fuse", "FUSE"))
        if machine.status(f"/dev/{name}")
    ]
    return list(_with_distinct_names([*by_node, *finder.usb(), *shared]))


def shared_entry(name: str) -> Entry:
    return Entry(name, (Group(paths=(PathMatch(f"/dev/{name}"),), count=_HOLDERS),))


class _Finder:
    """One look at the machine. `usb` comes last, since it lists the USB devices that the others have not."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._plugged = usb_devices(machine.sys_root)
        self._owners = {path: each for each in self._plugged for _, path in nodes_below(each.directory)}
        self._alike = Counter(_match(each) for each in self._plugged)
        self._listed: set[UsbDevice] = set()
        self._links: defaultdict[str, list[str]] = defaultdict(list)
        for link in (it for kind in ("serial", "v4l", "snd", "dri") for it in machine.glob(f"/dev/{kind}/by-*/*")):
            if link.isprintable() and link == link.strip():
                self._links[machine.resolve(link)].append(link)

    def serial(self) -> Iterator[Suggestion]:
        consoles = read_value(self._class("tty", "console") / "active").split()
        for node in self._machine.glob("/dev/tty*"):
            directory = self._class("tty", node)
            is_port = re.match(r"/dev/tty[A-Z]", node) or (directory / "device").exists()
            # The 8250 driver makes nodes for ports that are not there, with the type 0.
            if (
                is_port
                and read_value(directory / "type") != "0"
                and not os.path.islink(self._machine.dev_root / node[5:])
            ):
                is_console = directory.name in consoles or read_value(directory / "console") == "Y"
                yield self._of_nodes("serial", "Serial port", [node], "it is the node's console" if is_console else "")

    def video(self) -> Iterator[Suggestion]:
        """A camera has a node for its pictures and another for their metadata, which go together."""
        cameras: defaultdict[object, list[str]] = defaultdict(list)
        for node in self._machine.glob("/dev/video[0-9]*"):
            parent = self._class("video4linux", node) / "device"
            cameras[self._owners.get(node) or (os.path.realpath(parent) if parent.exists() else node)].append(node)
        for nodes in cameras.values():
            yield self._of_nodes(
                "video", "Video", nodes, label=read_value(self._class("video4linux", nodes[0]) / "name")
            )

    def sound(self) -> Iterator[Suggestion]:
        for node in self._machine.glob("/dev/snd/controlC[0-9]*"):
            card = self._class("sound", node.replace("controlC", "card"))
            yield self._of_nodes("sound", "Sound card", [node], label=read_value(card / "id"))

    def dri(self) -> Iterator[Suggestion]:
        for node in self._machine.glob("/dev/dri/renderD[0-9]*"):
            yield self._of_nodes("dri", "DRI render node", [node])
        for node in self._machine.glob("/dev/dri/card[0-9]*"):
            yield self._of_nodes("dri", "DRI card", [node], _DISPLAY)

    def usb(self) -> Iterator[Suggestion]:
        models: defaultdict[tuple[str, str], list[UsbDevice]] = defaultdict(list)
        for each in self._plugged:
            models[each.vendor, each.product].append(each)
        for ids, devices in models.items():
            # A match without a serial number takes every device of the model.
            has_serials = all(_match(each).serial for each in devices)
            by_match: defaultdict[UsbMatch, list[UsbDevice]] = defaultdict(list)
            for each in devices:
                by_match[_match(each) if has_serials else UsbMatch(*ids)].append(each)
            for match, matched in by_match.items():
                yield from self._of_usb(match, matched)

    def _of_usb(self, match: UsbMatch, matched: Sequence[UsbDevice]) -> Iterator[Suggestion]:
        if not (unlisted := [each for each in matched if each not in self._listed]):
            return
        reason = next(filter(None, map(_need, unlisted)), "")
        if not reason and len(unlisted) < len(matched):
            reason = "no serial number tells it from a device that is listed by its nodes"
        entry = Entry(_name("usb", _product(unlisted[0])), (Group(usb=(match,), separate=True, children=True),))
        description = f"USB device: {'; '.join(map(_described, unlisted))}"
        yield Suggestion(description, None if reason == _HUB else entry, reason)

    def _of_nodes(self, kind: str, what: str, nodes: Sequence[str], left_out: str = "", label: str = "") -> Suggestion:
        usb = self._owners.get(nodes[0])
        details = _described(usb) if usb else label
        description = f"{what}: {', '.join(nodes)}" + (f", {details}" if details else "")
        paths = self._stable_paths(nodes, usb)
        matches = [PathMatch(escape_glob(each)) for each in paths]
        if kind == "sound":  # ALSA's default device mixes by this timer
            matches.append(PathMatch("/dev/snd/timer", optional=True))
        # Programs take any path for a serial port, and look for the others by the kernel's names.
        group = Group(paths=tuple(matches), kernel_nodes=kind != "serial")
        if usb:
            self._listed.add(usb)
            # A modem's ports control its link.
            left_out = left_out or (_NETWORK if _has_network(usb) else "")
            if paths == list(nodes) and not left_out and self._is_only(usb, nodes):
                group = Group(usb=(_match(usb),), separate=True, children=True)
        name = _name(kind, _product(usb) if usb else label or posixpath.basename(nodes[0]))
        return Suggestion(description, Entry(name, (group,)), left_out)

    def _stable_paths(self, nodes: Sequence[str], usb: UsbDevice | None) -> list[str]:
        """Twins with no serial number of their own share one link in by-id, which leads to either."""
        for kind in ("/by-path/",) if usb and self._alike[_match(usb)] > 1 else ("/by-id/", "/by-path/"):
            links = [next((link for link in self._links[node] if kind in link), "") for node in nodes]
            if all(links):
                return links
        return list(nodes)

    def _is_only(self, usb: UsbDevice, nodes: Sequence[str]) -> bool:
        """Whether the USB ids can stand for these tty or video nodes, on a machine without udev's links."""
        own = {path for path, owner in self._owners.items() if owner == usb and not path.startswith("/dev/media")}
        is_given = all(each.startswith(("/dev/tty", "/dev/video")) for each in nodes)
        is_unique = sum(each.matches(_match(usb)) for each in self._plugged) == 1
        return is_given and is_unique and own - {usb.node} == set(nodes) and not _need(usb)

    def _class(self, name: str, node: str) -> Path:
        return self._machine.sys_root / "class" / name / posixpath.basename(node)


def _need(device: UsbDevice) -> str:
    """Why the node may need a USB device. Whoever has the device's own node can detach the kernel's drivers."""
    directory = device.directory
    if read_value(directory / "bDeviceClass") == "09" or device.port.startswith("usb"):
        return _HUB
    if read_value(directory / "authorized") == "0":
        return "it is not authorized"
    if _has_network(device):
        return _NETWORK
    for interface in (directory / name for name in sorted(list_directory(directory)) if ":" in name):
        kind = read_value(interface / "bInterfaceClass")
        if kind in _USB_CLASSES:
            return _USB_CLASSES[kind]
        if kind == "03" and read_value(interface / "bInterfaceProtocol") in ("01", "02"):
            return _KEYBOARD
    for each in devices_below(directory):
        keys = re.search(r"[0-9a-f]+$", read_value(each / "capabilities/key"))
        if (keys and int(keys[0], 16) & _FIRST_KEYS == _FIRST_KEYS) or re.fullmatch(r"mouse\d+", each.name):
            return _KEYBOARD
        if reason := {"block": _USB_CLASSES["08"], "graphics": _DISPLAY}.get(each.parent.name):
            return reason
    return ""


def _has_network(device: UsbDevice) -> bool:
    """A CAN adapter is a link too, but not one of the node's own."""
    return any(
        each.parent.name == "net" and read_value(each / "type") != "280" for each in devices_below(device.directory)
    )


def _match(device: UsbDevice) -> UsbMatch:
    return UsbMatch(device.vendor, device.product, "" if "\0" in device.serial else device.serial)


def _product(device: UsbDevice) -> str:
    name = read_value(device.directory / "product")
    return name if re.search(r"[A-Za-z0-9]", name) else f"{device.vendor}-{device.product}"


def _described(device: UsbDevice) -> str:
    names = [read_value(device.directory / each) for each in ("manufacturer", "product")]
    serial = f", serial {device.serial}" if device.serial else ""
    return " ".join([*filter(None, names), f"(USB {device.vendor}:{device.product} at {device.port}{serial})"])


def _name(kind: str, words: str) -> str:
    return "-".join(dict.fromkeys([kind, *re.findall(r"[a-z0-9]+", words.lower())]))[:_LONGEST_NAME].rstrip("-")


def _with_distinct_names(found: Iterable[Suggestion]) -> Iterator[Suggestion]:
    taken: set[str] = set()
    for each in found:
        if each.entry is None:
            yield each
            continue
        names = (f"{each.entry.name}-{number}" if number > 1 else each.entry.name for number in count(1))
        taken.add(name := next(it for it in names if it not in taken))
        yield replace(each, entry=replace(each.entry, name=name))
