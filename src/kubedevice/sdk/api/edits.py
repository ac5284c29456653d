"""What a driver gives to the containers that hold a device."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from os import PathLike
from typing import Any, Literal

from kubedevice.sdk.api.devices import Attributes

AnyPath = str | PathLike[str]


@dataclass(frozen=True)
class DeviceNode:
    """A device node for a container.

    `path` is in the container, and by default also on the host, whose node supplies what is left out.
    """

    path: AnyPath
    _: KW_ONLY
    host_path: AnyPath | None = None
    permissions: str = ""
    mode: int | None = None
    uid: int | None = None
    gid: int | None = None
    type: Literal["", "b", "c", "u", "p"] = ""
    major: int = 0
    minor: int = 0


@dataclass(frozen=True)
class Mount:
    """A mount for a container, which is a bind mount unless it has a `type`.

    `path` is in the container, and by default also on the host.
    """

    path: AnyPath
    _: KW_ONLY
    host_path: AnyPath | None = None
    read_only: bool = False
    type: str = ""
    options: Sequence[str] = ()


@dataclass(frozen=True)
class Hook:
    """A host program that the runtime starts at the stage `name`. `args` begins with the program's own name."""

    name: Literal["prestart", "createRuntime", "createContainer", "startContainer", "poststart", "poststop"]
    _: KW_ONLY
    path: AnyPath
    args: Sequence[str] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    timeout: int | None = None


@dataclass(frozen=True)
class Condition:
    """A statement about a device, such as `Ready`. None means unknown. `reason` is one CamelCase word."""

    type: str
    _: KW_ONLY
    status: bool | None = True
    reason: str = "Prepared"
    message: str = ""


@dataclass(frozen=True, kw_only=True)
class Status:
    """What the claim's `status.devices` shows of a device. Each of `ips` has a prefix length."""

    conditions: Sequence[Condition] = ()
    data: Mapping[str, Any] | None = None
    interface: str = ""
    ips: Sequence[str] = ()
    hardware_address: str = ""


@dataclass(frozen=True, kw_only=True)
class Edits:
    """What the containers that hold a device get: the result of `prepare`.

    The mappings go from the name in the container to that on the host; a list gives both the same name.
    `data` is any JSON value. It is saved, and comes back as `Grant.data`.
    """

    env: Mapping[str, str] = field(default_factory=dict)
    device_nodes: Mapping[str, AnyPath] | Sequence[AnyPath | DeviceNode] = ()
    mounts: Mapping[str, AnyPath] | Sequence[AnyPath | Mount] = ()
    hooks: Sequence[Hook] = ()
    groups: Sequence[int] = ()
    network_devices: Mapping[str, str] | Sequence[str] = ()
    cdi_devices: Sequence[str] = ()
    status: Status | None = None
    data: Any = None
    attributes: Attributes = field(default_factory=dict)
    """With `Driver.device_metadata`: what the containers' file shows besides the device's own attributes."""
