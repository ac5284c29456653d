"""The hardware that a unit stands for, named so that units which reach the same hardware have a name in common.

A device node is named by its path after links. A USB or PCI device also goes by every node that its kernel driver has
made, so it overlaps each of them, while two ports of one adapter or two disks on one controller do not overlap.
"""

import re
import stat
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from kubedevice.drivers.host.hardware import UsbDevice, directory_of_node, link_name, nodes_below
from kubedevice.drivers.host.machine import Machine, list_directory
from kubedevice.drivers.host.units import Member

_CONTROL_NODE = re.compile(
    r".*/(vfio/vfio|iommu|kfd|nvidia-(uvm|uvm-tools|modeset)|davinci_manager|devmm_svm|hisi_hdc"
    r"|snd/(timer|seq|controlC\d+)|infiniband/rdma_cm|.*(ctl|control))"
)
"""Each is a kernel driver's way in to several devices, and none of them."""
_VFIO_GROUP = re.compile(r"/dev/vfio/(?:noiommu-)?(\d+)")


def hardware_of_paths(members: Sequence[Member], reused: Collection[Member], machine: Machine) -> tuple[str, ...]:
    """That of the first path. One that the config gives to several devices, or only mounts, comes after the others."""
    ranked = sorted(members, key=lambda each: (each in reused, each.match.limit > 1, each.match.type == "Mount"))
    first = next((each for each in ranked if not _CONTROL_NODE.fullmatch(machine.resolve(each.path))), None)
    if first is None:
        return ()
    status = machine.status(first.path)
    is_directory = first.match.type == "Device" and status and stat.S_ISDIR(status.st_mode)
    paths = [first.path, *(machine.nodes_under(first.path) if is_directory else ())]
    return _distinct(name for path in paths for name in _names_of_node(path, machine))


def hardware_of_usb(devices: Sequence[UsbDevice]) -> tuple[str, ...]:
    return _distinct(name for each in devices for name in (each.node, *_nodes_of(each.directory)))


def hardware_of_pci(directory: Path) -> tuple[str, ...]:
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
