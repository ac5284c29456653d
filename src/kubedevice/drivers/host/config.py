"""A checked config. The keys are generic-device-plugin's, and `pci` and a group's three switches are ours."""

from typing import Literal

from msgspec import Struct, field

DEFAULT_DOMAIN = "devic.es"
MOST_COPIES = 10_000


class _Value(Struct, frozen=True, omit_defaults=True, rename="camel"):
    pass


class PathMatch(_Value, frozen=True):
    path: str
    mount_path: str = ""
    type: Literal["Device", "Mount"] = "Device"
    permissions: str = "mrw"
    read_only: bool = False
    limit: int = 1
    optional: bool = False


class UsbMatch(_Value, frozen=True):
    """Ids are four lower-case hex digits."""

    vendor: str
    product: str
    serial: str = ""


class PciMatch(_Value, frozen=True):
    """What is empty matches anything. `class_prefix` has two, four or six hex digits."""

    vendor: str = ""
    device: str = ""
    class_prefix: str = field(default="", name="class")
    driver: str = ""
    address: str = ""


class Group(_Value, frozen=True):
    """Has one kind of match. A switch that is None depends on the API."""

    paths: tuple[PathMatch, ...] = ()
    usb: tuple[UsbMatch, ...] = ()
    pci: tuple[PciMatch, ...] = ()
    count: int = 1
    separate: bool | None = None
    children: bool | None = None
    any_user: bool | None = None


class Entry(_Value, frozen=True):
    name: str
    groups: tuple[Group, ...]


class Config(_Value, frozen=True):
    domain: str
    devices: tuple[Entry, ...]
