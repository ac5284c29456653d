"""What a container ends up with when the edits of several devices are applied in turn."""

import os
import stat
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Generic, TypeVar

import msgspec

from kubedevice.cdi.spec import CdiError, ContainerEdits, DeviceNode, Hook, IntelRdt, Mount, NetDevice

T = TypeVar("T")
Lstat = Callable[[str], os.stat_result]

_NODE_TYPES = {stat.S_IFBLK: "b", stat.S_IFCHR: "c", stat.S_IFIFO: "p"}


@dataclass(frozen=True, slots=True)
class Conflict:
    """Two devices set one thing to different values. `what` is `variable`, `device node`, `mount` or `interface`."""

    what: str
    key: str
    earlier_id: str
    earlier_value: str
    later_id: str
    later_value: str

    def __str__(self) -> str:
        return f"two devices set the {self.what} {self.key}: {self.later_value!r} replaces {self.earlier_value!r}"


@dataclass(frozen=True, slots=True)
class Injection:
    """Everything that CDI adds to one container. Each device node has its host path, type and numbers."""

    env: dict[str, str] = field(default_factory=dict)
    device_nodes: tuple[DeviceNode, ...] = ()
    mounts: tuple[Mount, ...] = ()
    hooks: tuple[Hook, ...] = ()
    additional_gids: tuple[int, ...] = ()
    net_devices: tuple[NetDevice, ...] = ()
    intel_rdt: IntelRdt | None = None
    conflicts: tuple[Conflict, ...] = ()


class _LastWins(Generic[T]):
    def __init__(self, what: str, describe: Callable[[T], str], conflicts: list[Conflict]) -> None:
        self.values: dict[str, T] = {}
        self._sources: dict[str, str] = {}
        self._what, self._describe, self._conflicts = what, describe, conflicts

    def set(self, key: str, value: T, source: str) -> None:
        if self._sources.get(key, source) != source and self.values[key] != value:
            earlier, later = self._describe(self.values[key]), self._describe(value)
            self._conflicts.append(Conflict(self._what, key, self._sources[key], earlier, source, later))
        self.values[key], self._sources[key] = value, source


def merge(
    edits: Iterable[tuple[str, ContainerEdits]], *, uid: int = 0, gid: int = 0, lstat: Lstat = os.lstat
) -> Injection:
    """Apply edits, each with the ID that brought it, for a process of that uid and gid. Raises CdiError."""
    conflicts: list[Conflict] = []
    env = _LastWins[str]("variable", str, conflicts)
    nodes = _LastWins[DeviceNode]("device node", lambda node: node.host_path, conflicts)
    mounts = _LastWins[Mount]("mount", lambda mount: mount.host_path, conflicts)
    interfaces = _LastWins[NetDevice]("interface", lambda interface: interface.name, conflicts)
    hooks: list[Hook] = []
    gids: list[int] = []
    intel_rdt = None
    for source, each in edits:
        for entry in each.env:
            name, _, value = entry.partition("=")
            env.set(name, value, source)
        for node in each.device_nodes:
            nodes.set(node.path, _completed(node, uid, gid, lstat), source)
        for mount in each.mounts:
            mounts.set(mount.container_path, mount, source)
        for interface in each.net_devices:
            interfaces.set(interface.host_interface_name, interface, source)
        hooks += each.hooks
        gids += filter(None, each.additional_gids)
        intel_rdt = each.intel_rdt or intel_rdt
    return Injection(
        env=env.values,
        device_nodes=tuple(nodes.values.values()),
        mounts=tuple(sorted(mounts.values.values(), key=lambda mount: len(PurePosixPath(mount.container_path).parts))),
        hooks=tuple(hooks),
        additional_gids=tuple(dict.fromkeys(gids)),
        net_devices=tuple(interfaces.values.values()),
        intel_rdt=intel_rdt,
        conflicts=tuple(conflicts),
    )


def _completed(node: DeviceNode, uid: int, gid: int, lstat: Lstat) -> DeviceNode:
    host_path = node.host_path or node.path
    kind, major, minor = node.type, node.major, node.minor
    if not kind or not (major or kind == "p"):
        kind, number = _host_node(host_path, lstat)
        if node.type and kind != node.type.replace("u", "c"):
            raise CdiError(f"the device node {host_path} has the type {kind} on the host, not {node.type}")
        if not major and kind != "p":
            major, minor = os.major(number), os.minor(number)
    return msgspec.structs.replace(
        node,
        host_path=host_path,
        type=node.type or kind,
        major=major,
        minor=minor,
        permissions=node.permissions or ("rwm" if kind in ("b", "c") else ""),
        uid=uid if node.uid is None and uid else node.uid,
        gid=gid if node.gid is None and gid else node.gid,
    )


def _host_node(path: str, lstat: Lstat) -> tuple[str, int]:
    try:
        found = lstat(path)
    except OSError as error:
        raise CdiError(f"the device node {path} cannot be found on the host: {error.strerror}") from None
    except ValueError:
        raise CdiError(f"the device node {path!r} is not a path") from None
    if stat.S_ISLNK(found.st_mode):
        raise CdiError(f"{path} is a symbolic link, which runtimes do not follow: give the device node itself")
    if stat.S_IFMT(found.st_mode) not in _NODE_TYPES:
        raise CdiError(f"{path} is not a device node: a file or directory needs a mount")
    return _NODE_TYPES[stat.S_IFMT(found.st_mode)], found.st_rdev


# The other hooks are looked up in the container, or run too late to stop it.
_HOOKS_AT_CREATION = ("prestart", "createRuntime", "createContainer")


def check_host(injection: Injection) -> None:
    """Checks that the host has the mounts' sources and the hooks' programs, as a runtime needs. Raises CdiError."""
    for mount in injection.mounts:
        if {"bind", "rbind"} & {mount.type, *mount.options}:
            _require(mount.host_path, f"the source of the mount {mount.container_path}")
    for hook in injection.hooks:
        if hook.hook_name in _HOOKS_AT_CREATION:
            _require(hook.path, f"the program of a {hook.hook_name} hook")


def _require(path: str, role: str) -> None:
    try:
        os.stat(path)
    except PermissionError:
        pass  # a runtime is root, and may see what we cannot
    except (OSError, ValueError):
        raise CdiError(f"{path}, {role}, cannot be found on the host") from None
