"""From a config's groups to the units that the machine has now."""

import os
import stat
from collections import Counter
from collections.abc import Iterator, Sequence

from kubedevice.drivers.host.config import Config, Group, PathMatch
from kubedevice.drivers.host.hardware import (
    UsbDevice,
    attributes_of,
    directory_of_node,
    link_name,
    pci_functions,
    usb_devices,
)
from kubedevice.drivers.host.machine import Machine
from kubedevice.drivers.host.naming import fixed_identity, joined, path_identity, usb_identity
from kubedevice.drivers.host.overlap import hardware_of_paths, hardware_of_pci, hardware_of_usb
from kubedevice.drivers.host.units import Member, Unit
from kubedevice.drivers.sysfs import read_value


def scan(config: Config, machine: Machine, dra_only: bool, expands: bool = True) -> list[Unit]:
    """`expands`: whether we look for the nodes in a directory, which a plain answer leaves to the runtime."""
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


def zipped(matches: Sequence[tuple[PathMatch, Sequence[str]]]) -> list[tuple[Member, ...]]:
    """Pairs the paths' matches by position. A path with fewer starts over, up to its `limit`."""
    present = [(match, found) for match, found in matches if found or not match.optional]
    most = max((len(found) for _, found in present), default=0)
    count = min([most, *(len(found) * match.limit for match, found in present)])
    return [tuple(Member(found[index % len(found)], match) for match, found in present) for index in range(count)]


def _path_units(entry: str, group: Group, machine: Machine, expands: bool) -> Iterator[Unit]:
    paired = zipped([(match, machine.glob(match.path)) for match in group.paths])
    reused = {member for member, count in Counter(each for members in paired for each in members).items() if count > 1}
    for members in paired:
        statuses = {each: machine.status(each.path) for each in members}
        # An optional path that comes or goes must not rename a device that is in use.
        naming = [each for each in members if not each.match.optional] or members
        directories = {each.path: directory_of_node(machine.sys_root, statuses[each]) for each in naming}
        identity = joined([path_identity(path, directory) for path, directory in directories.items()])
        described = next(filter(None, directories.values()), None)
        attributes = {"path": naming[0].path, **(attributes_of(machine.sys_root, described) if described else {})}
        faults = filter(None, (_fault(each, statuses[each], machine, expands) for each in members))
        hardware = hardware_of_paths(naming, reused, machine)
        yield Unit(entry, group, identity, attributes, members, fault=next(faults, ""), hardware=hardware)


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
            identity = usb_identity(first)
        else:  # a set of different devices, any of which may be absent
            identity = fixed_identity(*filter(None, (group.usb[0].vendor, group.usb[0].product, group.usb[0].serial)))
        refused = (each for each in devices if read_value(each.directory / "authorized") == "0")
        yield Unit(
            entry,
            group,
            identity,
            {"path": first.node, **attributes_of(machine.sys_root, first.directory)},
            members=tuple(Member(each.node, PathMatch(each.node, permissions="rw")) for each in devices),
            usb_directories=tuple(each.directory for each in devices),
            fault=next((f"the USB device at port {each.port} is not authorized" for each in refused), ""),
            hardware=hardware_of_usb(devices),
        )


def _pci_units(entry: str, group: Group, machine: Machine) -> Iterator[Unit]:
    for directory in pci_functions(machine.sys_root, group.pci) if group.pci else ():
        fault = "" if link_name(directory / "driver") else f"no kernel driver is bound to {directory.name}"
        attributes = attributes_of(machine.sys_root, directory)
        identity, hardware = fixed_identity(directory.name), hardware_of_pci(directory)
        yield Unit(entry, group, identity, attributes, pci_directory=directory, fault=fault, hardware=hardware)
