"""What a container gets of a unit."""

import posixpath
import stat
import time
from collections.abc import Iterator

from kubedevice.drivers.host.config import PathMatch
from kubedevice.drivers.host.hardware import link_name, nodes_below, seconds_connected, usb_children, usb_device_above
from kubedevice.drivers.host.machine import Machine, is_node
from kubedevice.drivers.host.scan import Member, Unit, kernel_nodes
from kubedevice.sdk.api.edits import DeviceNode, Edits, Mount
from kubedevice.sdk.api.errors import DriverError

_PROBE_SECONDS = 2.0
"""After a USB device appears, its kernel drivers are loaded and make their nodes. Nothing tells when the last has."""


def edits_for(unit: Unit, machine: Machine, *, over_dra: bool, needs_cdi: bool) -> Edits:
    """Lists the device nodes and mounts that a container gets for a unit.

    Over the device plugin API that is, by default, exactly generic-device-plugin's answer. It leaves links and
    directories to the runtime, which is better there: the kubelet reuses an answer after a reboot, when a link may
    lead elsewhere. CDI takes only the nodes themselves.
    """
    any_user = over_dra if unit.group.any_user is None else unit.group.any_user
    children = over_dra if unit.group.children is None else unit.group.children
    further = [*_pci_nodes(unit, machine), *(_usb_children(unit) if children else ())]
    members = [*unit.members, *(Member(path, PathMatch(path, permissions="rw")) for path in further)]
    if unit.group.kernel_nodes:
        taken = set(map(_container_path, members))
        members += (each for each in kernel_nodes(unit.members, machine) if each.path not in taken)
    given: list[DeviceNode | Mount] = []
    for member in members:
        match, inside = member.match, _container_path(member)
        mode = _mode(match.permissions) if any_user else None
        if match.type == "Mount":
            given.append(Mount(inside, host_path=member.path, read_only=match.read_only))
        elif unit.group.paths and (over_dra or needs_cdi or any_user):
            given += _resolved(member, inside, mode, machine)
        else:
            given.append(DeviceNode(inside, host_path=member.path, permissions=match.permissions, mode=mode))
    return Edits(
        device_nodes=[each for each in given if isinstance(each, DeviceNode)],
        mounts=[each for each in given if isinstance(each, Mount)],
    )


def _container_path(member: Member) -> str:
    path = member.match.mount_path or member.path
    return path + posixpath.basename(member.path) if path.endswith("/") else path


def _mode(permissions: str) -> int:
    """The container's node is its own copy, so opening it to all users changes nothing on the host."""
    return (0o444 if "r" in permissions else 0) | (0o222 if "w" in permissions else 0)


def _resolved(member: Member, inside: str, mode: int | None, machine: Machine) -> Iterator[DeviceNode | Mount]:
    permissions, status = member.match.permissions, machine.status(member.path)
    if status is None:
        raise DriverError(f"{member.path} is gone")
    if is_node(status):
        yield DeviceNode(inside, host_path=machine.resolve(member.path), permissions=permissions, mode=mode)
    elif stat.S_ISDIR(status.st_mode):
        if not (nodes := machine.nodes_under(member.path)):
            raise DriverError(f"the directory {member.path} holds no device node; for its files, use `type: Mount`")
        for node in nodes:
            path = posixpath.join(inside, posixpath.relpath(node, member.path))
            yield DeviceNode(path, host_path=machine.resolve(node), permissions=permissions, mode=mode)
    else:  # a file or a socket, which a runtime would refuse as a device
        yield Mount(inside, host_path=member.path, read_only="w" not in permissions)


def _usb_children(unit: Unit) -> list[str]:
    """Waits for those of a device that was just plugged in, since a running container gets no more nodes."""
    if not unit.usb_directories:
        return []
    for each in unit.usb_directories:
        time.sleep(max(0, _PROBE_SECONDS - seconds_connected(each)))
    children = [path for each in unit.usb_directories for path in usb_children(each)]
    for each, member in zip(unit.usb_directories, unit.members, strict=True):
        # One that loads its firmware comes back at the same port as another device, which another pod may get.
        if (now := usb_device_above(each)) is None or now.node != member.path:
            raise DriverError(f"the USB device at port {each.name} is gone")
    return children


def _pci_nodes(unit: Unit, machine: Machine) -> Iterator[str]:
    if directory := unit.pci_directory:
        if "vfio" in link_name(directory / "driver") and (group := link_name(directory / "iommu_group")):
            without_iommu = f"/dev/vfio/noiommu-{group}"
            yield from ("/dev/vfio/vfio", without_iommu if machine.status(without_iommu) else f"/dev/vfio/{group}")
        yield from (path for _, path in nodes_below(directory))
