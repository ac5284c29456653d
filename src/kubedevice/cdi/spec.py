"""The content of a CDI file, as typed values."""

import msgspec


class CdiError(Exception):
    """A spec is invalid, or a device cannot be given to a container."""


class _Value(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """Runtimes discard a whole file over one unknown key, and so do we."""


class DeviceNode(_Value, frozen=True):
    """A device node to create in the container."""

    path: str
    host_path: str = ""
    type: str = ""
    major: int = 0
    minor: int = 0
    file_mode: int | None = None
    permissions: str = ""
    uid: int | None = None
    gid: int | None = None


class Mount(_Value, frozen=True):
    """A path of the host to mount in the container."""

    host_path: str
    container_path: str
    options: tuple[str, ...] = ()
    type: str = ""


class Hook(_Value, frozen=True):
    """A program that the runtime runs at some point in the container's life."""

    hook_name: str
    path: str
    args: tuple[str, ...] = ()
    env: tuple[str, ...] = ()
    timeout: int | None = None


class IntelRdt(_Value, frozen=True):
    """The container's share of cache and memory bandwidth, under Intel RDT."""

    clos_id: str = msgspec.field(default="", name="closID")
    l3_cache_schema: str = ""
    mem_bw_schema: str = ""
    schemata: tuple[str, ...] = ()
    enable_monitoring: bool = False
    enable_cmt: bool = msgspec.field(default=False, name="enableCMT")
    enable_mbm: bool = msgspec.field(default=False, name="enableMBM")


class NetDevice(_Value, frozen=True):
    """A network interface to move into the container."""

    host_interface_name: str
    name: str


class ContainerEdits(_Value, frozen=True):
    """The changes to make to a container."""

    env: tuple[str, ...] = ()
    device_nodes: tuple[DeviceNode, ...] = ()
    mounts: tuple[Mount, ...] = ()
    hooks: tuple[Hook, ...] = ()
    additional_gids: tuple[int, ...] = ()
    intel_rdt: IntelRdt | None = None
    net_devices: tuple[NetDevice, ...] = ()


NO_EDITS = ContainerEdits()


class Device(_Value, frozen=True):
    """A named set of edits, which a CDI ID refers to."""

    name: str
    container_edits: ContainerEdits
    annotations: dict[str, str] = {}


class Spec(_Value, frozen=True):
    """One CDI file. Its own edits apply once to a container that gets any of its devices."""

    cdi_version: str
    kind: str
    devices: tuple[Device, ...]
    container_edits: ContainerEdits = NO_EDITS
    annotations: dict[str, str] = {}

    def id_of(self, device: Device) -> str:
        return f"{self.kind}={device.name}"
