"""Names that stay with the hardware when it is plugged in again and the kernel numbers it anew."""

import hashlib
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from kubedevice.drivers.host.config import MOST_COPIES
from kubedevice.drivers.host.hardware import UsbDevice, usb_device_above, usb_interface_above
from kubedevice.drivers.host.units import Identity, Unit
from kubedevice.drivers.sysfs import read_value

Names = Mapping[tuple[str, str], str]

_LONGEST = 63 - len(f"-{MOST_COPIES - 1}")
_PLACEHOLDER_SERIAL = re.compile(r"\s*(0*1?|0?12345678\w*)\s*")
"""Whole product lines share these, such as CP2102's 0001 and RTL-SDR's 00000001."""


def fixed_identity(*words: str) -> Identity:
    return Identity(words, words)


def usb_identity(device: UsbDevice, *detail: str) -> Identity:
    by_port = (f"port-{device.port}", *detail)
    if _PLACEHOLDER_SERIAL.fullmatch(device.serial):
        return Identity(by_port, by_port)
    return Identity((device.serial, *detail), by_port)


def path_identity(path: str, directory: Path | None) -> Identity:
    """`directory` is the node's in sysfs."""
    if not directory or not (usb := usb_device_above(directory)):
        return fixed_identity(path.removeprefix("/dev/"))
    # One USB device may have several nodes: a port for each interface, a camera's two streams, a disk's partitions.
    interface = usb_interface_above(directory)
    numbers = (read_value(directory / file) for file in ("device/port_number", "index", "partition"))
    kind = re.sub(r"(?<=^sd)[a-z]+\d*$|(?<=C)\d+|(?<!D)\d+$", "", directory.name) if interface else ""
    detail = (kind, f"if{interface}" if interface.strip("0") else "", *(each.lstrip("0") for each in numbers))
    return usb_identity(usb, *filter(None, detail))


def joined(identities: Sequence[Identity]) -> Identity:
    return Identity(
        tuple(dict.fromkeys(word for each in identities for word in each.words)),
        tuple(dict.fromkeys(word for each in identities for word in each.by_port)),
    )


def name_units(units: Iterable[Unit], before: Names) -> dict[tuple[str, str], str]:
    """A different name for each key. What is still there keeps its name, so that a newcomer cannot take a held one."""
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
    return label if len(label) <= _LONGEST and text.isascii() else _with_digest(label, text)


def _with_digest(label: str, *exact: str) -> str:
    digest = hashlib.sha256(os.fsencode("\0".join(exact))).hexdigest()[:8]
    return f"{label[: _LONGEST - 9].rstrip('-')}-{digest}"
