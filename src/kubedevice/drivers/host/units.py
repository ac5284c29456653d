"""What a scan finds: hardware that is given out as a whole, `count` times over."""

import hashlib
import os
from pathlib import Path

from msgspec import Struct

from kubedevice.drivers.host.config import Group, PathMatch
from kubedevice.drivers.host.hardware import Attributes


class Member(Struct, frozen=True):
    """A matched path, and the line of the config that says how a container gets it."""

    path: str
    match: PathMatch


class Identity(Struct, frozen=True):
    """The words for a name. `by_port` serves where two devices have the same serial number."""

    words: tuple[str, ...]
    by_port: tuple[str, ...]


class Unit(Struct, frozen=True):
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
