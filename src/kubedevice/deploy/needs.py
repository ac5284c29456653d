"""Works out what a driver needs of the API server and of its node.

The host driver also looks for paths outside /dev. A mount of such a path would create it if it is absent, and go
stale if it is replaced. So its pod gets the nearest directory above that is on every node and stays there,
read-only.
"""

import posixpath
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import PurePosixPath
from typing import Any

from kubedevice.deploy.mounts import DEV, completed, covering, place_of
from kubedevice.deploy.pods import MEMORY_LIMIT
from kubedevice.deploy.rbac import Rule
from kubedevice.drivers.fake import FakeGpus
from kubedevice.drivers.host import HostDevices
from kubedevice.drivers.host.config import Config
from kubedevice.drivers.host.globs import is_glob
from kubedevice.drivers.host.machine import IN_PLACE, HostMounts, is_below
from kubedevice.drivers.nvidia import NvidiaGpus
from kubedevice.model.kinds import RESOURCE_GROUP
from kubedevice.model.problems import InputError
from kubedevice.sdk.api.driver import Driver, HostPath, nri_methods
from kubedevice.sdk.api.validation import expect, items
from kubedevice.wire.paths import NodePaths

HOST_ROOT = "/kubedevice/host"
_ON_EVERY_NODE = ("/", "/etc", "/run", "/tmp", "/usr", "/var", "/var/lib", "/var/run")
_IN_THE_FHS = ("/home", "/lib", "/media", "/mnt", "/opt", "/srv", "/usr/lib", "/usr/local", "/usr/share")
"""Linux's Filesystem Hierarchy Standard has these, so it is right to create one that a node lacks."""
_WITHOUT_MOUNTS = ("/etc", "/lib", "/usr")
_RUNTIME_DIRECTORIES = ("/run/containerd", "/var/run/containerd")
_NETWORK_NAMESPACES = HostPath("/var/run/netns", type="DirectoryOrCreate", mount_propagation="HostToContainer")
_SENSITIVE = ("/", "/etc", "/home", "/run", "/var", "/var/lib", "/var/run")


def sought_paths(config: Config) -> list[PurePosixPath]:
    """Of each pattern outside /dev, /sys and /proc, the part before its first wildcard."""
    patterns = (match.path for entry in config.devices for group in entry.groups for match in group.paths)
    parts = (posixpath.normpath(each).split("/") for each in patterns)
    fixed = (PurePosixPath("/", *takewhile(lambda part: not is_glob(part), each)) for each in parts)
    return [each for each in fixed if not any(map(each.is_relative_to, IN_PLACE))]


def _host_mounts_for(config: Config, given: Sequence[HostPath]) -> HostMounts | None:
    """Chooses the node's directories to mount.

    The directories among `given` are on every node too, and links may lead into them.
    """
    named = [str(each.path) for each in given if str(each.type).startswith("Directory")]
    named = [each for each in named if ":" not in each and not is_below(each, IN_PLACE)]
    candidates = (*_ON_EVERY_NODE, *_IN_THE_FHS, *named)
    nearest = {max(filter(path.is_relative_to, candidates), key=len) for path in sought_paths(config)}
    if "/var" in nearest and any(is_below(each, ("/var/run",)) for each in nearest):
        nearest.add("/run")  # which /var/run is a link to
    return HostMounts(HOST_ROOT, _outermost({*nearest, *named})) if nearest else None


def _outermost(directories: set[str]) -> tuple[str, ...]:
    return tuple(sorted(each for each in directories if directories.isdisjoint(map(str, PurePosixPath(each).parents))))


def _as_host_paths(mounts: HostMounts, paths: NodePaths) -> Iterator[HostPath]:
    for each in mounts.directories:
        yield HostPath(
            each,
            mount_path=PurePosixPath(mounts.root + each),
            type="DirectoryOrCreate" if each in _IN_THE_FHS else "Directory",
            read_only=True,
            # To see disks that are mounted later, and to keep none mounted that the node has let go.
            mount_propagation=None if is_below(each, _WITHOUT_MOUNTS) else "HostToContainer",
        )
    for secret in (*_RUNTIME_DIRECTORIES, str(paths.kubelet_dir)):
        # A mount through that link would land in the pod's own /run.
        is_behind_link = is_below(secret, ("/var/run",)) and "/var/run" not in mounts.directories
        if is_below(secret, mounts.directories) and not is_behind_link:
            yield covering(PurePosixPath(secret), mounts.root)


def _exposure(mounts: HostMounts | None) -> str:
    """A warning, if the pod can read much that is not its business."""
    wide = [each for each in mounts.directories if each in _SENSITIVE] if mounts else []
    if not wide:
        return ""
    return (
        f"to look for the config's paths, the driver's pod can read the node's {' and '.join(wide)}, "
        "with any keys and sockets there; keep it off control plane nodes with --node-selector, "
        "and if a directory nearer to the paths is on every node, pass it as --host-path"
    )


_THE_IMAGES_OWN = re.compile(r"|etc|run|var(/lib|/run)?|usr(/local)?|(usr/(local/)?)?(s?bin|lib(64|/\w+-linux-gnu)?)")


Warn = Callable[[str], None]


@dataclass(frozen=True, kw_only=True)
class PodRequirements:
    """The privileges, memory, host paths and variables that a driver's pod must have."""

    privileged: bool
    host_network: bool = False
    memory: str = "256Mi"
    paths: Sequence[HostPath] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    pins_namespaces: bool = False


def needs_of(driver: Driver, given: Sequence[HostPath], node: NodePaths, warn: Warn) -> PodRequirements:
    """Collects what a driver declares, and what we know of the built-in ones.

    `given` are mounted anyway. Raises InputError.
    """
    if type(driver) is FakeGpus:
        return PodRequirements(privileged=False, memory=MEMORY_LIMIT)
    if type(driver) is HostDevices:
        return host_driver_needs(driver, given, node, warn)
    try:
        privileged = expect(driver.privileged, bool, "privileged")
        host_network = expect(driver.host_network, bool, "host_network")
        paths = [_declared(each, f"host_paths[{n}]") for n, each in enumerate(items(driver.host_paths, "host_paths"))]
        if not privileged and any(each.mount_propagation == "Bidirectional" for each in paths):
            raise ValueError("a Bidirectional host path needs privileged = True")
    except ValueError as error:
        raise InputError(f"the driver {driver.name}: {error}") from None
    env: Mapping[str, str] = {}
    if isinstance(driver, NvidiaGpus):
        # On these NVIDIA's runtime puts NVML and the GPUs' nodes in the container.
        env = {"NVIDIA_VISIBLE_DEVICES": "all", "NVIDIA_DRIVER_CAPABILITIES": "utility"}
    elif privileged:
        paths.insert(0, DEV)
    if isinstance(driver, HostDevices):  # a subclass, which may also set hardware up
        looking = host_driver_needs(driver, given, node, warn)
        paths, env = [*paths, *looking.paths], looking.env
    if methods := nri_methods(driver):  # the directory, since the runtime makes its socket anew at each start
        paths.append(HostPath(node.nri_socket.parent, type="DirectoryOrCreate"))
    if has_sandboxes := any(each.startswith("sandbox_") for each in methods):
        paths.append(_NETWORK_NAMESPACES)
    return PodRequirements(
        privileged=privileged,
        host_network=host_network,
        paths=paths,
        env=env,
        pins_namespaces=has_sandboxes and privileged,
    )


def _declared(given: Any, what: str) -> HostPath:
    path = completed(given if isinstance(given, HostPath) else HostPath(given), what)
    if _THE_IMAGES_OWN.fullmatch(str(place_of(path))[1:]):
        raise ValueError(f"{what} would hide the image's own {place_of(path)}: give it a mount_path")
    return path


def host_driver_needs(driver: HostDevices, given: Sequence[HostPath], node: NodePaths, warn: Warn) -> PodRequirements:
    """Works out the host driver's needs. It only looks, so it needs no privileges; and every container has a /sys."""
    mounts = _host_mounts_for(driver.config, given)
    if problem := _exposure(mounts):
        warn(problem)
    paths = [replace(DEV, read_only=True), *(_as_host_paths(mounts, node) if mounts else ())]
    env = mounts.as_environment() if mounts else {}
    return PodRequirements(privileged=False, memory=MEMORY_LIMIT, paths=paths, env=env)


def rules_for(driver: Driver) -> Iterator[Rule]:
    """Lists the RBAC rules that a driver needs for DRA. The device plugin API needs none."""
    is_built_in = type(driver) in (FakeGpus, HostDevices, NvidiaGpus)
    yield Rule(RESOURCE_GROUP, "resourceslices", ("list", "watch", "create", "update", "delete"))
    # A damaged checkpoint is rebuilt from the list. The watch, which reveals no more than that, is for binding
    # conditions: only `discover` could tell whether a device has them.
    yield Rule(RESOURCE_GROUP, "resourceclaims", ("get", "list") if is_built_in else ("get", "list", "watch"))
    if not is_built_in:
        yield Rule(RESOURCE_GROUP, "resourceclaims/status", ("patch",))
        # From 1.36 on, which keeps it to this driver's entries in claims on the pod's node.
        yield Rule(RESOURCE_GROUP, "resourceclaims/driver", ("associated-node:patch",), (driver.name,))
    yield Rule("", "events", ("get", "create", "patch"))
    yield Rule("", "nodes", ("get",))
