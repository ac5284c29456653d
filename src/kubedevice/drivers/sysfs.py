"""Kubernetes' standard PCI attributes, by which a claim matches devices of different drivers."""

import os
import re
from pathlib import Path

_PREFIX = "resource.kubernetes.io/"
_BUS_ID = re.compile(r"(?:([0-9a-f]{1,8}):)?([0-9a-f]{2}:[0-9a-f]{2}\.[0-7])")


def normal_bus_id(bus_id: str) -> str | None:
    """Spells a PCI address as sysfs does: `00000000:1A:00.0` and `1a:00.0` are `0000:1a:00.0`."""
    match = _BUS_ID.fullmatch(bus_id.strip().lower())
    return f"{int(match[1] or '0', 16):04x}:{match[2]}" if match else None


def pci_attributes(bus_id: str, sys_root: Path = Path("/sys")) -> dict[str, str | int]:
    """`pciBusID`, `pcieRoot` and `numaNode`, less those that cannot be derived."""
    if not (address := normal_bus_id(bus_id)):
        return {}
    attributes: dict[str, str | int] = {f"{_PREFIX}pciBusID": address}
    if root := _pcie_root(address, sys_root):
        attributes[f"{_PREFIX}pcieRoot"] = root
    for node in numa_nodes_of(address, sys_root):
        attributes[f"{_PREFIX}numaNode"] = node
    return attributes


def numa_nodes_of(bus_id: str, sys_root: Path = Path("/sys")) -> tuple[int, ...]:
    """Reads a PCI device's NUMA node, for `Device(numa_nodes=)`. Empty where the kernel does not know."""
    address = normal_bus_id(bus_id)
    text = read_value(sys_root / "bus/pci/devices" / address / "numa_node") if address else ""
    return (int(text),) if text.isdecimal() else ()


def read_value(path: Path, strip: str | None = None) -> str:
    """Reads a file of sysfs or /proc.

    Empty if the file is not there, as happens whenever a device goes while it is read.
    """
    try:
        return path.read_bytes().decode(errors="replace").strip(strip)
    except OSError:
        return ""


def _pcie_root(address: str, sys_root: Path) -> str | None:
    """Hyper-V's roots hang under ACPI devices. Kubernetes' own helper gives them no value, so neither do we."""
    try:
        target = os.readlink(sys_root / "bus/pci/devices" / address)
    except OSError:
        return None
    absolute = os.path.normpath(sys_root / "bus/pci/devices" / target)
    match Path(os.path.relpath(absolute, sys_root)).parts:
        case ("devices", root, *_, last) if root.startswith("pci") and last == address:
            return root
    return None
