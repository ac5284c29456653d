"""What a driver can tell of its node's files, from which the runtime takes the host paths in its `Edits`."""

import logging
import os
import re
import sys
import time
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from kubedevice.cdi.spec import ContainerEdits
from kubedevice.sdk.api.errors import DriverError

log = logging.getLogger(__name__)

_STARTED = time.monotonic()
_POD_FILE = re.compile(r"(.*)/pods/[-0-9a-f]+/(etc-hosts|containers/.+)")
_POD_VOLUME = re.compile(r"/pods/[-0-9a-f]+/volume(s|-subpaths)/")
_DECLARE = "declare its directory in the driver's host_paths, or give it to manifests as --host-path"


class Place(Enum):
    """Where a driver runs."""

    POD = auto()
    """In a pod of the kubelet that it serves."""
    HOST = auto()
    """Beside a real kubelet, in no container."""
    ELSEWHERE = auto()
    """Under `run`, say, whose kubelet judges paths by itself."""


class MountInfo(NamedTuple):
    """A line of /proc/self/mountinfo. `root` is what is mounted, as a path in its file system."""

    device: str
    root: str
    point: str
    source: str

    def origin(self, path: str) -> tuple[str, PurePosixPath]:
        return self.device, self.root / PurePosixPath(path).relative_to(self.point)


def check_host_paths(edits: ContainerEdits, driver_dir: Path) -> None:
    """Raises DriverError for a path that the runtime will not see. One that we cannot judge passes."""
    paths = list(_host_paths(edits))
    if not paths or (place := place_of(driver_dir)) is Place.ELSEWHERE:
        return
    for path, role in paths:
        if problem := _problem(path, place):
            raise DriverError(f"{path}, {role}, {problem}")


def report_no_devices(driver: str, has_host_network: bool, driver_dir: Path) -> None:
    """A node may well have none, so the driver stays ready."""
    if place_of(driver_dir) is not Place.POD:
        log.info("%s finds no devices", driver)
        return
    network = "" if has_host_network else "the node's network links only with host_network = True, and "
    log.warning("%s finds no devices. Its pod sees %sthe node's files only in its host_paths", driver, network)


def _host_paths(edits: ContainerEdits) -> Iterator[tuple[str, str]]:
    for mount in edits.mounts:
        if {"bind", "rbind"} & {mount.type, *mount.options}:
            yield mount.host_path, f"the source of the mount {mount.container_path}"
    for node in edits.device_nodes:
        if not (node.type == "p" or (node.type and node.major)):  # or the runtime makes it without looking
            yield node.host_path or node.path, f"the source of the device node {node.path}"
    for hook in edits.hooks:
        if hook.hook_name != "startContainer":  # which is looked up in the container
            yield hook.path, f"the program of a {hook.hook_name} hook"


@lru_cache(16)
def place_of(driver_dir: Path) -> Place:
    """A pod is the served kubelet's if the files that its own kubelet gave it lie beside our directory.

    That tells a deployed driver from one that is tested inside some pod.
    """
    if sys.platform != "linux":
        return Place.ELSEWHERE
    try:
        mounts = _mounts()
        real = os.path.realpath(driver_dir)
        device, origin = _nearest(real, mounts)[1].origin(real)
        is_contained = _nearest("/etc/hosts", mounts)[1].point == "/etc/hosts"
    except (OSError, LookupError, ValueError):  # no /proc, or a chroot
        return Place.ELSEWHERE
    for each in mounts.values():
        given = _POD_FILE.fullmatch(each.root)
        if given and each.device == device and origin.parent == PurePosixPath(f"{given[1]}/plugins"):
            return Place.POD
    return Place.HOST if not is_contained and (driver_dir.parents[1] / "pods").is_dir() else Place.ELSEWHERE


def _problem(path: str, place: Place) -> str:
    try:
        mounts, real = _mounts(), os.path.realpath(path)
        found, mount = _nearest(real, mounts)
        if found != real and (place is Place.HOST or _is_the_nodes(mount)):
            return "does not exist on the node"
        links = [str(each) for each in (Path(path), *Path(path).parents) if each.is_symlink()]
        steps = [*links, real] if found == real else links
        if place is Place.POD and any(_is_only_here(each, _nearest(each, mounts)[1]) for each in steps):
            return f"exists only inside the driver's container, where the runtime will not look: {_DECLARE}"
    except (OSError, LookupError):  # the runtime may see what we may not
        pass
    return ""


def _is_only_here(path: str, mount: MountInfo) -> bool:
    """What came with the image, such as /etc/ssl, may be on the node too. What this process has made is not."""
    if _POD_VOLUME.search(mount.root) and path != mount.point:
        return True
    # A write deep below a directory of the image copies that up, which renews only its ctime.
    status = os.lstat(path)
    age = time.time() - min(status.st_ctime, status.st_mtime)
    return _is_private(mount) and 0 <= age <= time.monotonic() - _STARTED


def _is_private(mount: MountInfo) -> bool:
    return mount.point == "/" or mount.source == "shm" or bool(_POD_VOLUME.search(mount.root))


def _is_the_nodes(mount: MountInfo) -> bool:
    """Whether it shows the node's files under their own names, as far as a pod can tell."""
    if mount.point == "/dev":
        return mount.source != "tmpfs"
    is_per_container = any(map(PurePosixPath(mount.point).is_relative_to, ("/dev", "/proc", "/sys")))
    name = PurePosixPath(mount.root).name
    return not (is_per_container or _is_private(mount)) and name in ("", PurePosixPath(mount.point).name)


def _mounts() -> dict[int, MountInfo]:
    """By id."""
    lines = os.fsdecode(Path("/proc/self/mountinfo").read_bytes()).split("\n")
    return {int(fields[0]): _mount_info(fields) for each in lines if (fields := each.split(" "))[0]}


def _mount_info(fields: Sequence[str]) -> MountInfo:
    root, point = (re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), each) for each in fields[3:5])
    return MountInfo(fields[2], root, point, fields[fields.index("-") + 2])


def _nearest(path: str, mounts: dict[int, MountInfo]) -> tuple[str, MountInfo]:
    """The path, or else the closest above it that exists, and the mount that it is on."""
    try:
        descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    except (FileNotFoundError, NotADirectoryError):
        return _nearest(os.path.dirname(path), mounts)
    try:
        fields = Path(f"/proc/self/fdinfo/{descriptor}").read_text().split()
    finally:
        os.close(descriptor)
    return path, mounts[int(fields[fields.index("mnt_id:") + 1])]
