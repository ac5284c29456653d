"""Reads and checks the host driver's config.

The keys are generic-device-plugin's, and `pci` and a group's four switches are ours.
"""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from msgspec import Struct, field

from kubedevice.drivers.host.document import Document, Node
from kubedevice.drivers.host.globs import glob_problem
from kubedevice.drivers.sysfs import normal_bus_id
from kubedevice.manifests.files import InputFile, read_config_file
from kubedevice.model import names
from kubedevice.model.problems import InputError, quoted

DEFAULT_DOMAIN = "devic.es"
MOST_COPIES = 10_000


class _Value(Struct, frozen=True, omit_defaults=True, rename="camel"):
    pass


class PathMatch(_Value, frozen=True):
    """One of a group's `paths`: a glob, and how a container gets what it matches."""

    path: str
    mount_path: str = ""
    type: Literal["Device", "Mount"] = "Device"
    permissions: str = "mrw"
    read_only: bool = False
    limit: int = 1
    optional: bool = False


class UsbMatch(_Value, frozen=True):
    """One of a group's `usb` matches. Ids are four lower-case hex digits."""

    vendor: str
    product: str
    serial: str = ""


class PciMatch(_Value, frozen=True):
    """One of a group's `pci` matches.

    What is empty matches anything. `class_prefix` has two, four or six hex digits.
    """

    vendor: str = ""
    device: str = ""
    class_prefix: str = field(default="", name="class")
    driver: str = ""
    address: str = ""


class Group(_Value, frozen=True):
    """One of an entry's `groups`. Has one kind of match. A switch that is None depends on the API."""

    paths: tuple[PathMatch, ...] = ()
    usb: tuple[UsbMatch, ...] = ()
    pci: tuple[PciMatch, ...] = ()
    count: int = 1
    separate: bool | None = None
    children: bool | None = None
    any_user: bool | None = None
    kernel_nodes: bool = False


class Entry(_Value, frozen=True):
    """One of `devices`: a resource name, and the groups that supply it."""

    name: str
    groups: tuple[Group, ...]


class Config(_Value, frozen=True):
    """A checked config."""

    domain: str
    devices: tuple[Entry, ...]


def read_entries(nodes: Iterable[Node]) -> tuple[Entry, ...]:
    """Reads the entries of `devices`.

    Mistakes are noted in each node's document, and the result is of use only if there are none.
    """
    entries: dict[str, Entry] = {}
    for node in nodes:
        fields = node.fields("name", "groups")
        name = fields["name"].required_text()
        if name and (problem := names.dns_label(name)):
            fields["name"].fail(f"{quoted(name)} {problem}")
        elif name and name in entries:
            fields["name"].fail(f"{quoted(name)} is the name of an earlier entry; put all its groups in one")
        if fields["groups"].value in (None, []):
            fields["groups"].fail_if_strict("needs at least one group")
        groups = map(_group, fields["groups"].items())
        entries[name] = Entry(name, tuple(each for each in groups if each.paths or each.usb or each.pci))
    return tuple(entries.values())


def _group(node: Node) -> Group:
    fields = node.fields("paths", "usb", "pci", "count", "separate", "children", "anyUser", "kernelNodes")
    kinds = [kind for kind in ("paths", "usb", "pci") if fields[kind].value]
    if not kinds:
        node.fail_if_strict("needs paths, usb or pci")
    elif len(kinds) > 1:
        fields[kinds[1]].fail(f"cannot be in one group with {kinds[0]}")
    if (count := fields["count"].count()) > MOST_COPIES:
        fields["count"].fail(f"{count} is more than the limit of {MOST_COPIES}")
    for switch, kind in (("separate", "usb"), ("children", "usb"), ("kernelNodes", "paths")):
        if fields[switch].value is not None and kinds != [kind]:
            fields[switch].fail(f"applies only to a {kind} group")
    return Group(
        paths=tuple(map(_path, fields["paths"].items())),
        usb=tuple(map(_usb, fields["usb"].items())),
        pci=tuple(map(_pci, fields["pci"].items())),
        count=count,
        separate=fields["separate"].switch(),
        children=fields["children"].switch(),
        any_user=fields["anyUser"].switch(),
        kernel_nodes=bool(fields["kernelNodes"].switch()),
    )


def _path(node: Node) -> PathMatch:
    if isinstance(node.value, str):
        node.expected("a mapping", f"; write `path: {node.value}`")
        return PathMatch("")
    fields = node.fields("path", "mountPath", "type", "permissions", "readOnly", "limit", "optional")
    path, mount_path = fields["path"].required_text(), fields["mountPath"].text().strip()
    for key, value in (("path", path), ("mountPath", mount_path)):
        if value and not value.startswith("/"):
            fields[key].fail(f"{quoted(value)} must be an absolute path")
    if problem := glob_problem(path):
        fields["path"].fail(f"{quoted(path)} {problem}")
    if (kind := fields["type"].text()) not in ("", "Device", "Mount"):
        fields["type"].fail(f"{quoted(kind)} must be Device or Mount")
    permissions = fields["permissions"].text() or "mrw"
    if kind != "Mount" and not set(permissions) <= set("rwm"):
        fields["permissions"].fail(f"{quoted(permissions)} must be made of the letters r, w and m")
    # Both are skipped as generic-device-plugin skips them, so that a config gives the same under either.
    if kind == "Mount" and fields["permissions"].value is not None:
        fields["permissions"].warn("is skipped, since it applies only to a Device; for a Mount, use readOnly")
    if kind != "Mount" and fields["readOnly"].value is True:
        fields["readOnly"].warn("is skipped, since it applies only to a Mount; for a Device, use `permissions: r`")
    return PathMatch(
        path=path,
        mount_path=mount_path,
        type="Mount" if kind == "Mount" else "Device",
        permissions=permissions,
        read_only=bool(fields["readOnly"].switch()),
        limit=fields["limit"].count(),
        optional=bool(fields["optional"].switch()),
    )


def _usb(node: Node) -> UsbMatch:
    fields = node.fields("vendor", "product", "serial")
    return UsbMatch(_usb_id(fields["vendor"]), _usb_id(fields["product"]), fields["serial"].text())


def _usb_id(node: Node) -> str:
    """A bare number is read as generic-device-plugin does, or a config that works there would match other devices."""
    if node.value in (None, ""):
        node.fail_if_strict("is required: there is no wildcard")
        return "0000"
    if type(node.value) is not int:
        return _hex(node, 4)
    digits = str(node.value) if node.document.is_flag else f"{node.value:x}"
    if node.value < 0 or len(digits) > 4:
        node.fail("must be four hex digits, in quotes")
    elif digits.lstrip("0") not in node.document.words:
        node.warn(f'has no quotes, so it is read as the id "{digits:0>4}"; put the id that you mean in quotes')
    return digits.zfill(4)


def _pci(node: Node) -> PciMatch:
    fields = node.fields("vendor", "device", "class", "driver", "address")
    if all(each.value in (None, "") for each in fields.values()):
        node.fail(f"needs at least one of {', '.join(fields)}")
    address = fields["address"].text()
    if address and not normal_bus_id(address):
        fields["address"].fail(f"{quoted(address)} must be of the form 0000:3b:00.0")
    class_prefix = _hex(fields["class"], 6, pad=False)
    if len(class_prefix) % 2:
        fields["class"].fail(f"{quoted(class_prefix)} must be two, four or six hex digits")
    vendor, device = _hex(fields["vendor"], 4), _hex(fields["device"], 4)
    return PciMatch(vendor, device, class_prefix, fields["driver"].text().strip(), normal_bus_id(address) or "")


def _hex(node: Node, width: int, pad: bool = True) -> str:
    if not isinstance(node.value, str):
        node.expected("hex digits in quotes")
        return ""
    digits = node.value.strip().lower().removeprefix("0x")
    if node.value and not re.fullmatch(f"[0-9a-f]{{1,{width}}}", digits):
        node.fail(f"{quoted(node.value)} must be at most {width} hex digits")
        return ""
    return digits.zfill(width) if pad and digits else digits


def read_host_config(path: str | Path, domain: str | None = None) -> Config:
    """Reads and checks a config file. Raises InputError."""
    file = TopLevel(read_config_file(path), lenient=False)
    config = Config(file.domain(domain), file.entries())
    file.document.report()
    return config


class TopLevel:
    """The top-level keys of a config file.

    Only what is asked for is checked, since flags may replace the rest. End with `document.report()`.
    """

    def __init__(self, file: InputFile, lenient: bool) -> None:
        self.document = Document(file, lenient=lenient)
        self.fields = self.document.root.fields(
            "devices", "device", "domain", "plugin-directory", "log-level", "listen"
        )

    def domain(self, override: str | None) -> str:
        domain = override or self.fields["domain"].text() or DEFAULT_DOMAIN
        # It is the driver's name too, which is shorter than a subdomain may be.
        if problem := names.dns_subdomain(domain) or names.driver_name(domain):
            if override:
                raise InputError(f"the domain {quoted(domain)} {problem}")
            self.fields["domain"].fail(f"{quoted(domain)} {problem}")
        return domain

    def entries(self) -> tuple[Entry, ...]:
        listed = self._list()
        if listed.value in (None, []):
            listed.fail("needs at least one entry, such as {name: fuse, groups: [{paths: [{path: /dev/fuse}]}]}")
        return read_entries(listed.items())

    def _list(self) -> Node:
        plural, singular = self.fields["devices"], self.fields["device"]
        if plural.value is not None and singular.value is not None:
            singular.fail_if_strict("is skipped, since there is also `devices`")
        return singular if plural.value is None and singular.value is not None else plural
