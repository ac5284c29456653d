"""Checks that the node's container runtime will apply a claim's edits, so that no pod starts without its device.

The runtime must have CDI on, must move the network links, and must see the host paths that the edits name.
"""

import asyncio
import json
import logging
import os
import re
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from enum import Enum, auto
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from kubedevice.cdi.runtimes import Runtime, configured_cdi, link_check
from kubedevice.cdi.spec import ContainerEdits
from kubedevice.model.core import Node
from kubedevice.sdk.api.errors import DriverError
from kubedevice.wire.paths import NodePaths
from kubedevice.wire.values import WireError

if TYPE_CHECKING:
    from kubedevice.kube import Client
    from kubedevice.sdk.events import Events

log = logging.getLogger(__name__)

CONFIG = Path("/etc/containerd/config.toml")
SOCKETS = (
    "/run/containerd/containerd.sock",
    "/run/k3s/containerd/containerd.sock",
    "/run/k0s/containerd.sock",
    "/var/snap/microk8s/common/run/containerd.sock",
)
NODE_SECONDS = 300.0
"""For how long the Node's word on its runtime is trusted, and between repeats of the warning."""
ANSWER_SECONDS = 2.0
_OWN_CONTAINERD = ("k3s", "k0s", "microk8s")
"""These bring a containerd whose config is elsewhere. Each shows in its version or in its kubelet's directory."""


class CdiSupport:
    """Finds out whether the runtime has CDI on.

    It asks containerd itself where its socket is in reach, as on the host. A pod has only the config file: the socket
    would give it every container on the node, so the printed DaemonSet does not mount it.
    """

    def __init__(self, paths: NodePaths, node_name: str, client: "Client | None", events: "Events | None") -> None:
        """Without an API server there is no Node to name the runtime, and no event."""
        self._paths, self._node_name, self._client, self._events = paths, node_name, client, events
        self._runtime: Runtime | None = None
        self._asked_at = self._warned_at = float("-inf")
        self._configured_off: Runtime | None = None
        """The runtime whose config file we have seen with CDI off."""

    async def require(self) -> None:
        """Raises DriverError, with what to change, if a container would not get its CDI devices."""
        if problem := await self._problem():
            self._asked_at = float("-inf")  # the remedy may be an upgrade
            raise DriverError(f"containers would start without their devices: {problem}")

    async def with_link_checks(self, edits: ContainerEdits) -> ContainerEdits:
        """Keeps a container from starting without its links. Raises DriverError if the runtime is too old."""
        runtime = await self._node_runtime()
        if release := runtime.needs_upgrade_for_net_devices:
            self._asked_at = float("-inf")
            raise DriverError(
                f"{runtime} does not take network_devices. Upgrade it to {release} or later, "
                "or move the link in the driver's sandbox_started"
            )
        if not (runtime.name or self._is_real_node()):
            return edits
        return replace(edits, hooks=(*map(link_check, edits.net_devices), *edits.hooks))

    async def report(self) -> None:
        """Say at the start what would make every prepare fail."""
        with suppress(DriverError):  # each prepare asks again
            if problem := await self._problem():
                await self._warn("CDIDisabled", f"no pod can get a device through CDI: {problem}")

    async def _problem(self) -> str:
        runtime = await self._node_runtime()
        if release := runtime.needs_upgrade_to:
            return f"{runtime} has no CDI. Upgrade it to {release} or later"
        # A node without a word on its runtime, in a directory of its own, is not this machine's.
        may_be_containerd = runtime.name == "containerd" or (not runtime.name and self._is_real_node())
        is_on = await self._running_setting(runtime) if may_be_containerd else None
        if is_on is False:
            return f"{runtime} has CDI off. Set enable_cdi = true in containerd's config, and restart containerd"
        if is_on is None and may_be_containerd and self._config_applies(runtime):
            if (is_on := configured_cdi(CONFIG, runtime)) is False:
                self._configured_off = runtime
            # The file does not tell whether containerd has read it since.
            if self._configured_off == runtime:
                step = f"Set enable_cdi = true in {CONFIG}" if is_on is False else f"{CONFIG} has changed since"
                return f"{runtime} was found with CDI off. {step}; restart containerd, and then this driver"
        in_doubt = runtime.has_cdi_by_default is False or (not runtime.name and may_be_containerd)
        if is_on is None and in_doubt and time.monotonic() - self._warned_at > NODE_SECONDS:
            self._warned_at = time.monotonic()
            await self._warn(
                "CDIUnknown",
                f"cannot tell whether {runtime} has CDI on. If it is off, pods start without their devices. "
                "containerd 1.7 needs enable_cdi = true in its config, and Docker before 28.2 the feature cdi",
            )
        return ""

    def _is_real_node(self) -> bool:
        return self._paths.kubelet_dir == NodePaths().kubelet_dir or not self._config_applies(Runtime())

    def _config_applies(self, runtime: Runtime) -> bool:
        return not any(each in f"{runtime.version} {self._paths.kubelet_dir}" for each in _OWN_CONTAINERD)

    async def _node_runtime(self) -> Runtime:
        """Raises DriverError if the API server has never answered."""
        if not self._client or (self._runtime and time.monotonic() - self._asked_at < NODE_SECONDS):
            return self._runtime or Runtime()
        from kubedevice.kube import ApiError, Forbidden, NotFound

        try:
            async with asyncio.timeout(ANSWER_SECONDS if self._runtime else None):
                node = await self._client.get(Node, self._node_name)
            self._runtime = Runtime.parse(node.status.node_info.container_runtime_version)
        except (Forbidden, NotFound):
            self._runtime = self._runtime or Runtime()
        except (ApiError, TimeoutError) as error:
            if not self._runtime:
                raise DriverError(f"cannot learn which container runtime the node has: {error}") from error
        self._asked_at = time.monotonic()
        return self._runtime

    async def _running_setting(self, runtime: Runtime) -> bool | None:
        from kubedevice.wire.cri import RuntimeClient

        for socket in filter(os.path.exists, SOCKETS):
            with suppress(WireError, ValueError, KeyError, TypeError):
                async with RuntimeClient(Path(socket)) as client:
                    if not runtime.name or runtime.is_same_release(Runtime.parse(await client.version(ANSWER_SECONDS))):
                        return bool(json.loads(await client.config(ANSWER_SECONDS))["enableCDI"])
        return None

    async def _warn(self, reason: str, message: str) -> None:
        log.warning("%s", message)
        if self._events:
            await self._events.warn_node(reason, message)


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
    """Logs that the driver finds no devices, and what its pod cannot see. A node may well have none."""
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
