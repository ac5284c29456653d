"""Adds host paths to a pod as volumes and mounts, among them the kubelet's and the runtime's directories."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path, PurePath, PurePosixPath
from typing import get_args

from kubedevice.model.meta import Json
from kubedevice.sdk.api.driver import COVER, HostPath, HostPathType
from kubedevice.sdk.api.settings import Settings
from kubedevice.sdk.api.validation import absolute_path, expect
from kubedevice.wire.paths import NodePaths

DEV = HostPath("/dev", type="Directory")
TYPES: tuple[HostPathType, ...] = get_args(HostPathType)
_PROPAGATIONS = (None, "HostToContainer", "Bidirectional")


def completed(given: HostPath, what: str) -> HostPath:
    """Gives a host path clean paths and a type. Raises ValueError.

    Without a type, a runtime makes a directory of whatever is absent.
    """
    path = _clean(absolute_path(given.path, what))
    place = _clean(absolute_path(given.mount_path or path, f"{what}.mount_path"))
    expect(given.read_only, bool, f"{what}.read_only")
    if given.type not in (None, *TYPES):
        raise ValueError(f"{what}.type must be one of {', '.join(TYPES)}, not {given.type!r}")
    if given.mount_propagation not in _PROPAGATIONS:
        raise ValueError(f"{what}.mount_propagation must be HostToContainer or Bidirectional")
    if not given.type and place == path and is_in_dev(path):  # its nodes come and go
        return replace(DEV, read_only=given.read_only, mount_propagation=given.mount_propagation)
    return replace(given, path=path, mount_path=place, type=given.type or _likely_type(path, given.read_only))


def is_in_dev(path: PurePosixPath) -> bool:
    """Whether a mount of /dev shows it. Every pod has a /dev/shm of its own."""
    return path.is_relative_to(DEV.path) and not path.is_relative_to("/dev/shm")


def _clean(path: str) -> PurePosixPath:
    return PurePosixPath("/", posixpath.normpath(path).lstrip("/"))


def _likely_type(path: PurePosixPath, read_only: bool) -> HostPathType:
    if path.suffix in (".sock", ".socket"):
        return "Socket"
    if path.suffix not in ("", ".d"):
        return "File"
    return "Directory" if read_only else "DirectoryOrCreate"


def place_of(path: HostPath) -> PurePosixPath:
    """Where the container has it."""
    return PurePosixPath(path.mount_path or path.path)


def covering(directory: PurePath, root: str = "") -> HostPath:
    """Hides a directory that a read-only mount would show, behind an empty one inside it.

    A runtime cannot make a mount point there. This way the kubelet does, on a node that lacks the directory.
    """
    return HostPath(directory / COVER, mount_path=f"{root}{directory}", type="DirectoryOrCreate", read_only=True)


def mount_host_paths(pod: Json, container: Json, paths: Iterable[HostPath]) -> None:
    """Mounts those of the paths that the container does not see yet."""
    pod.setdefault("volumes", [])
    mounts = container.setdefault("volumeMounts", [])
    for each in paths:
        if not shows(pod, container, each):
            source = {"hostPath": {"path": str(each.path), "type": each.type}}
            hint = f"hidden-{place_of(each).name}" if PurePosixPath(each.path).name == COVER else place_of(each).name
            mount = {"name": add_volume(pod, hint, source), "mountPath": str(place_of(each))}
            optional = {"readOnly": each.read_only, "mountPropagation": each.mount_propagation}
            mounts.append(mount | {key: value for key, value in optional.items() if value})
    if any(PurePosixPath(each["mountPath"]) == place_of(DEV) for each in mounts):
        _move_termination_log(container)


def _move_termination_log(container: Json) -> None:
    """The runtime would create the usual one in the node's /dev, and leave it there."""
    if PurePosixPath(container.get("terminationMessagePath") or DEV.path).is_relative_to(DEV.path):
        container["terminationMessagePath"] = "/termination-log"


def mount_over(container: Json, path: PurePosixPath) -> Json | None:
    """Finds the container's innermost mount that holds a path."""
    above = (each for each in container["volumeMounts"] if path.is_relative_to(each["mountPath"]))
    return max(above, key=lambda each: len(each["mountPath"]), default=None)


def shows(pod: Json, container: Json, wanted: HostPath) -> bool:
    place = place_of(wanted)
    if not (mount := mount_over(container, place)):
        return False
    below = place.relative_to(mount["mountPath"])
    if not below.parts:
        return True
    source = next((each.get("hostPath") for each in pod["volumes"] if each["name"] == mount["name"]), None)
    return (
        source is not None
        and PurePosixPath(source["path"], mount.get("subPath", ""), below) == PurePosixPath(wanted.path)
        and (wanted.read_only or not mount.get("readOnly"))
        and wanted.mount_propagation in (None, mount.get("mountPropagation"))
        and not str(wanted.type).endswith("OrCreate")
    )


def add_volume(pod: Json, hint: str, source: Json) -> str:
    """Adds a volume and returns its name, an unused DNS label that resembles the hint."""
    taken = [each["name"] for each in pod["volumes"]]
    stem = re.sub("[^a-z0-9]+", "-", hint.lower())[:56].strip("-") or "host"
    name = next(name for name in (stem, *(f"{stem}-{n + 2}" for n in range(len(taken)))) if name not in taken)
    pod["volumes"].append({"name": name} | source)
    return name


_CONTAINERD_CONFIG = HostPath("/etc/containerd", type="DirectoryOrCreate", read_only=True)
_ANY_POD_UID = "0" * 36


def kubelet_paths(paths: NodePaths, settings: Settings, driver: str | None, pins: bool = False) -> Iterator[HostPath]:
    """Lists the kubelet's and the runtime's directories that a driver needs.

    Where the kubelet makes a directory it must be there, so that a wrong `--kubelet-dir` shows in the events. If the
    driver `pins` network namespaces in its own, those mounts must reach the node to outlive its container.
    """
    if settings.serves_dra:
        yield HostPath(paths.registry, type="Directory")
    if settings.serves_device_plugin:
        yield HostPath(paths.device_plugins, type="Directory")
    # DRA alone needs it to learn when pods end that got their devices from an earlier `--api both`.
    yield HostPath(paths.pod_resources_socket.parent, type="Directory", read_only=True)
    # All of `plugins` only if need be: it holds other plugins' sockets, and their volumes' mounts.
    if driver is None:
        own = paths.plugins
    elif settings.serves_dra:
        own = paths.dra_socket(driver, paths.instance_tag(driver, _ANY_POD_UID)).parent
    else:
        own = paths.driver_dir(driver)
    yield HostPath(own, type="DirectoryOrCreate", mount_propagation="Bidirectional" if pins else None)
    yield HostPath(paths.cdi_dir, type="DirectoryOrCreate")


def mount_node_state(pod: Json, container: Json, paths: NodePaths, settings: Settings) -> None:
    """Mounts what tells whether the runtime has CDI on, and which claims the kubelet has prepared.

    Call it after all other mounts.
    """
    if settings.serves_dra or settings.plugin_response != "plain":
        mount_host_paths(pod, container, [_CONTAINERD_CONFIG])
    # The kubelet replaces dra_manager_state by renaming, so a mount of that file would go stale.
    whole = HostPath(paths.kubelet_dir, type="Directory", read_only=True, mount_propagation="HostToContainer")
    if not settings.serves_dra or shows(pod, container, whole):
        return
    mount_host_paths(pod, container, [whole])
    taken = {Path(each["mountPath"]) for each in container["volumeMounts"]}
    # Every kubelet makes these. Each cover is writable, since the runtime makes mount points in it.
    certain = [paths.kubelet_dir / "pods", paths.plugins]
    if paths.kubelet_dir == NodePaths().kubelet_dir:
        certain.append(NodePaths().device_plugins)
    for each in certain:
        if each not in taken:
            volume = add_volume(pod, f"hidden-{each.name}", {"emptyDir": {}})
            container["volumeMounts"].append({"name": volume, "mountPath": str(each)})
    mount_host_paths(pod, container, [covering(paths.kubelet_dir / each) for each in ("pki", "checkpoints")])
