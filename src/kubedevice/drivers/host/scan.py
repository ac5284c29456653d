"""Finds the units that match a config's groups, and names them and their hardware.

A unit's name stays with the hardware when it is plugged in again and the kernel numbers it anew.

Units that reach the same hardware have one of their `hardware` names in common. A device node is named by its path
after links. A USB or PCI device also goes by every node that its kernel driver has made, so it overlaps each of
them, while two ports of one adapter or two disks on one controller do not overlap.
"""

import hashlib
import os
import re
import stat
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from msgspec import Struct, to_builtins

from kubedevice.drivers.host.config import MOST_COPIES, Config, Group, PathMatch
from kubedevice.drivers.host.hardware import (
    Attributes,
    UsbDevice,
    attributes_of,
    directory_of_node,
    link_name,
    nodes_below,
    pci_functions,
    usb_device_above,
    usb_devices,
    usb_interface_above,
)
from kubedevice.drivers.host.machine import Machine, is_node, list_directory
from kubedevice.drivers.sysfs import read_value


class Member(Struct, frozen=True):
    """A matched path, and the line of the config that says how a container gets it."""

    path: str
    match: PathMatch


class Identity(Struct, frozen=True):
    """The words for a name. `by_port` serves where two devices have the same serial number."""

    words: tuple[str, ...]
    by_port: tuple[str, ...]


class Unit(Struct, frozen=True):
    """Hardware that is given out as a whole, `count` times over."""

    entry: str
    group: Group
    identity: Identity
    attributes: Attributes
    members: tuple[Member, ...] = ()
    usb_directories: tuple[Path, ...] = ()
    pci_directory: Path | None = None
    fault: str = ""
    hardware: tuple[str, ...] = ()

    @property
    def key(self) -> tuple[str, str]:
        """Units with the same key are one, however many groups match it."""
        paths = "".join(each.path for each in self.members)
        return self.entry, self.pci_directory.name if self.pci_directory else paths

    def plugin_id(self, copy: int) -> str:
        """generic-device-plugin's, which the kubelet remembers for running pods."""
        return hashlib.sha1(os.fsencode(f"{copy}{self.key[1]}"), usedforsecurity=False).hexdigest()


Names = Mapping[tuple[str, str], str]

_LONGEST_NAME = 63 - len(f"-{MOST_COPIES - 1}")
_PLACEHOLDER_SERIAL = re.compile(r"\s*(0*1?|0?12345678\w*)\s*")
"""Whole product lines share these, such as CP2102's 0001 and RTL-SDR's 00000001."""


def _fixed_identity(*words: str) -> Identity:
    return Identity(words, words)


def _usb_identity(device: UsbDevice, *detail: str) -> Identity:
    by_port = (f"port-{device.port}", *detail)
    if _PLACEHOLDER_SERIAL.fullmatch(device.serial):
        return Identity(by_port, by_port)
    return Identity((device.serial, *detail), by_port)


def _path_identity(path: str, directory: Path | None) -> Identity:
    """`directory` is the node's in sysfs."""
    if not directory or not (usb := usb_device_above(directory)):
        return _fixed_identity(path.removeprefix("/dev/"))
    # One USB device may have several nodes: a port for each interface, a camera's two streams, a disk's partitions.
    interface = usb_interface_above(directory)
    numbers = (read_value(directory / file) for file in ("device/port_number", "index", "partition"))
    kind = re.sub(r"(?<=^sd)[a-z]+\d*$|(?<=C)\d+|(?<!D)\d+$", "", directory.name) if interface else ""
    detail = (kind, f"if{interface}" if interface.strip("0") else "", *(each.lstrip("0") for each in numbers))
    return _usb_identity(usb, *filter(None, detail))


def joined(identities: Sequence[Identity]) -> Identity:
    return Identity(
        tuple(dict.fromkeys(word for each in identities for word in each.words)),
        tuple(dict.fromkeys(word for each in identities for word in each.by_port)),
    )


def name_units(units: Iterable[Unit], before: Names) -> dict[tuple[str, str], str]:
    """Gives each unit a different name. What is still there keeps its own, so that a newcomer cannot take a held
    one.
    """
    choices = {unit.key: _choices(unit) for unit in units}
    names = {key: before[key] for key in choices if before.get(key) in choices[key]}
    taken = set(names.values())
    for key, candidates in choices.items():
        if key not in names:
            names[key] = next((each for each in candidates if each not in taken), candidates[-1])
            taken.add(names[key])
    return names


def _choices(unit: Unit) -> tuple[str, ...]:
    preferred = _label(unit.entry, unit.identity.words)
    return preferred, _label(unit.entry, unit.identity.by_port), _with_digest(preferred, *unit.key)


def _label(entry: str, words: Sequence[str]) -> str:
    text = "-".join([entry, *(word for word in words if word != entry)])
    label = re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")
    return label if len(label) <= _LONGEST_NAME and text.isascii() else _with_digest(label, text)


def _with_digest(label: str, *exact: str) -> str:
    digest = hashlib.sha256(os.fsencode("\0".join(exact))).hexdigest()[:8]
    return f"{label[: _LONGEST_NAME - 9].rstrip('-')}-{digest}"


_CONTROL_NODE = re.compile(
    r".*/(vfio/vfio|iommu|kfd|nvidia-(uvm|uvm-tools|modeset)|davinci_manager|devmm_svm|hisi_hdc"
    r"|snd/(timer|seq|controlC\d+)|infiniband/rdma_cm|.*(ctl|control))"
)
"""Each is a kernel driver's way in to several devices, and none of them."""
_VFIO_GROUP = re.compile(r"/dev/vfio/(?:noiommu-)?(\d+)")


def _hardware_of_paths(members: Sequence[Member], reused: Collection[Member], machine: Machine) -> tuple[str, ...]:
    """That of the first path. One that the config gives to several devices, or only mounts, comes after the others."""
    ranked = sorted(members, key=lambda each: (each in reused, each.match.limit > 1, each.match.type == "Mount"))
    first = next((each for each in ranked if not _CONTROL_NODE.fullmatch(machine.resolve(each.path))), None)
    if first is None:
        return ()
    status = machine.status(first.path)
    is_directory = first.match.type == "Device" and status and stat.S_ISDIR(status.st_mode)
    paths = [first.path, *(machine.nodes_under(first.path) if is_directory else ())]
    return _distinct(name for path in paths for name in _names_of_node(path, machine))


def _hardware_of_usb(devices: Sequence[UsbDevice]) -> tuple[str, ...]:
    return _distinct(name for each in devices for name in (each.node, *_nodes_of(each.directory)))


def _hardware_of_pci(directory: Path) -> tuple[str, ...]:
    return _distinct([directory.name, *_nodes_of(directory)])


def _names_of_node(path: str, machine: Machine) -> Iterator[str]:
    yield (node := machine.resolve(path))
    if group := _VFIO_GROUP.fullmatch(node):
        bus = machine.sys_root / "bus/pci/devices"
        yield from (each for each in sorted(list_directory(bus)) if link_name(bus / each / "iommu_group") == group[1])
    elif directory := directory_of_node(machine.sys_root, machine.status(path)):
        # The kernel's own name for it, and a disk's partitions or a USB device's ports. A copy of /dev/zero is its own.
        yield from () if directory.is_relative_to(machine.sys_root / "devices/virtual/mem") else _nodes_of(directory)


def _nodes_of(directory: Path) -> Iterator[str]:
    return (path for _, path in nodes_below(directory))


def _distinct(names: Iterable[str]) -> tuple[str, ...]:
    """A file's name need not be text, but a record's must."""
    texts = (each.encode(errors="backslashreplace").decode() for each in names if not _CONTROL_NODE.fullmatch(each))
    return tuple(dict.fromkeys(texts))


def scan(config: Config, machine: Machine, dra_only: bool, expands: bool = True) -> list[Unit]:
    """Finds the units that the machine has now.

    `expands`: whether we look for the nodes in a directory, which a plain answer leaves to the runtime.
    """
    groups = [(entry.name, group) for entry in config.devices for group in entry.groups]
    plugged = []
    # sysfs sends no events, but the nodes that come and go with its devices do.
    if any(group.usb for _, group in groups):
        machine.glob("/dev/bus/usb/*/*")
        plugged = usb_devices(machine.sys_root)
    if any(group.pci for _, group in groups):
        machine.glob("/dev/vfio/*")
    units: list[Unit] = []
    for entry, group in groups:
        units += _path_units(entry, group, machine, expands or bool(group.any_user))
        units += _usb_units(entry, group, machine, plugged, dra_only)
        units += _pci_units(entry, group, machine)
    return units


def empty_groups(config: Config, machine: Machine) -> Iterator[str]:
    """Says of each group that gives no device what it lacks."""
    plugged = usb_devices(machine.sys_root)
    for entry in config.devices:
        for number, group in enumerate(entry.groups, 1):
            if lack := _lack(group, machine, plugged):
                which = f"group {number} of " if len(entry.groups) > 1 else ""
                yield f"{which}the entry {entry.name} gives no device: {lack}"


def _lack(group: Group, machine: Machine, plugged: Sequence[UsbDevice]) -> str:
    if group.usb:
        ids = (
            f"{it.vendor}:{it.product}" + (f" with the serial {it.serial!r}" if it.serial else "") for it in group.usb
        )
        is_found = any(device.matches(match) for match in group.usb for device in plugged)
        return "" if is_found else f"no USB device is {' or '.join(ids)}"
    if group.pci:
        keys = (", ".join(f"{key} {value}" for key, value in to_builtins(each).items()) for each in group.pci)
        return "" if pci_functions(machine.sys_root, group.pci) else f"no PCI function has {' or '.join(keys)}"
    absent = [each for each in group.paths if not machine.glob(each.path)]
    required = [each for each in absent if not each.optional]
    if not required and len(absent) < len(group.paths):
        return ""
    lack = f"nothing matches {' or '.join(each.path for each in required or absent)}"
    return lack + (". To go on without a path, give it `optional: true`" if len(absent) < len(group.paths) else "")


def _zipped(matches: Sequence[tuple[PathMatch, Sequence[str]]]) -> list[tuple[Member, ...]]:
    """Pairs the paths' matches by position. A path with fewer starts over, up to its `limit`."""
    present = [(match, found) for match, found in matches if found or not match.optional]
    most = max((len(found) for _, found in present), default=0)
    count = min([most, *(len(found) * match.limit for match, found in present)])
    return [tuple(Member(found[index % len(found)], match) for match, found in present) for index in range(count)]


def _path_units(entry: str, group: Group, machine: Machine, expands: bool) -> Iterator[Unit]:
    paired = _zipped([(match, machine.glob(match.path)) for match in group.paths])
    reused = {member for member, count in Counter(each for members in paired for each in members).items() if count > 1}
    for members in paired:
        statuses = {each: machine.status(each.path) for each in members}
        # An optional path that comes or goes must not rename a device that is in use.
        naming = [each for each in members if not each.match.optional] or members
        directories = {each.path: directory_of_node(machine.sys_root, statuses[each]) for each in naming}
        identity = joined([_path_identity(path, directory) for path, directory in directories.items()])
        described = next(filter(None, directories.values()), None)
        attributes = {"path": naming[0].path, **(attributes_of(machine.sys_root, described) if described else {})}
        faults = filter(None, (_fault(each, statuses[each], machine, expands) for each in members))
        hardware = _hardware_of_paths(naming, reused, machine)
        if group.kernel_nodes:
            own = kernel_nodes([each for each in members if each not in reused], machine)
            hardware = _distinct([*hardware, *(each.path for each in own)])
        yield Unit(entry, group, identity, attributes, members, fault=next(faults, ""), hardware=hardware)


def kernel_nodes(members: Sequence[Member], machine: Machine) -> list[Member]:
    """The nodes that the paths lead to, by the kernel's names. A sound card's control node brings the card's."""
    found: dict[str, Member] = {}
    for each in members:
        if each.match.type == "Device" and is_node(machine.status(each.path)):
            card = re.fullmatch(r"/dev/snd/controlC(\d+)", node := machine.resolve(each.path))
            for path in (node, *(machine.glob(f"/dev/snd/*C{card[1]}D*") if card else ())):
                found[path] = Member(path, PathMatch(path, permissions=each.match.permissions))
    return list(found.values())


def _fault(member: Member, status: os.stat_result | None, machine: Machine, expands: bool) -> str:
    if not status:
        return f"{member.path} is a link to nothing"
    is_directory = member.match.type == "Device" and stat.S_ISDIR(status.st_mode)
    if expands and is_directory and not machine.nodes_under(member.path):
        return f"the directory {member.path} holds no device node; for its files, use `type: Mount`"
    return ""


def _usb_units(
    entry: str, group: Group, machine: Machine, plugged: Sequence[UsbDevice], dra_only: bool
) -> Iterator[Unit]:
    found = [device for match in group.usb for device in plugged if device.matches(match)]
    separate = dra_only and len(group.usb) == 1 if group.separate is None else group.separate
    for devices in [[each] for each in found] if separate else filter(None, [found]):
        first = devices[0]
        if separate or len(group.usb) == 1:
            identity = _usb_identity(first)
        else:  # a set of different devices, any of which may be absent
            identity = _fixed_identity(*filter(None, (group.usb[0].vendor, group.usb[0].product, group.usb[0].serial)))
        refused = (each for each in devices if read_value(each.directory / "authorized") == "0")
        yield Unit(
            entry,
            group,
            identity,
            {"path": first.node, **attributes_of(machine.sys_root, first.directory)},
            members=tuple(Member(each.node, PathMatch(each.node, permissions="rw")) for each in devices),
            usb_directories=tuple(each.directory for each in devices),
            fault=next((f"the USB device at port {each.port} is not authorized" for each in refused), ""),
            hardware=_hardware_of_usb(devices),
        )


def _pci_units(entry: str, group: Group, machine: Machine) -> Iterator[Unit]:
    for directory in pci_functions(machine.sys_root, group.pci) if group.pci else ():
        fault = "" if link_name(directory / "driver") else f"no kernel driver is bound to {directory.name}"
        attributes = attributes_of(machine.sys_root, directory)
        identity, hardware = _fixed_identity(directory.name), _hardware_of_pci(directory)
        yield Unit(entry, group, identity, attributes, pci_directory=directory, fault=fault, hardware=hardware)
