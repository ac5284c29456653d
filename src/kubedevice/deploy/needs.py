"""What a driver needs of the API server and of its node."""

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import PurePosixPath
from typing import Any

from kubedevice.deploy.access import Rule
from kubedevice.deploy.mounts import DEV, completed, place_of
from kubedevice.deploy.pods import MEMORY_LIMIT
from kubedevice.driver.base import Driver
from kubedevice.driver.checks import expect, items
from kubedevice.driver.host_path import HostPath
from kubedevice.driver.settings import Settings
from kubedevice.drivers.fake import FakeGpus
from kubedevice.drivers.host import HostDevices
from kubedevice.drivers.host.globs import is_glob
from kubedevice.drivers.nvidia import NvidiaGpus
from kubedevice.model.kinds import RESOURCE_GROUP
from kubedevice.model.problems import InputError
from kubedevice.wire.paths import NodePaths

_THE_IMAGES_OWN = re.compile(r"|etc|run|var(/lib|/run)?|usr(/local)?|(usr/(local/)?)?(s?bin|lib(64|/\w+-linux-gnu)?)")
_ANY_POD_UID = "0" * 36


@dataclass(frozen=True, kw_only=True)
class Needs:
    privileged: bool
    host_network: bool
    memory: str
    paths: Sequence[HostPath]
    env: Mapping[str, str]


def needs_of(driver: Driver) -> Needs:
    """What it declares, and what we know of the built-in ones. Raises InputError."""
    try:
        privileged = expect(driver.privileged, bool, "privileged")
        host_network = expect(driver.host_network, bool, "host_network")
        paths = [_declared(each, f"host_paths[{n}]") for n, each in enumerate(items(driver.host_paths, "host_paths"))]
        if not privileged and any(each.mount_propagation == "Bidirectional" for each in paths):
            raise ValueError("a Bidirectional host path needs privileged = True")
    except ValueError as error:
        raise InputError(f"the driver {driver.name}: {error}") from None
    memory, env = "256Mi", {}
    if type(driver) in (FakeGpus, HostDevices):  # a subclass may set hardware up
        privileged, memory = False, MEMORY_LIMIT
    if type(driver) is HostDevices:
        paths += [DEV, *_directories_of(driver)]
    elif isinstance(driver, NvidiaGpus):
        # On these NVIDIA's runtime puts NVML and the GPUs' nodes in the container.
        env = {"NVIDIA_VISIBLE_DEVICES": "all", "NVIDIA_DRIVER_CAPABILITIES": "utility"}
    elif privileged:
        paths.append(DEV)
    return Needs(privileged=privileged, host_network=host_network, memory=memory, paths=paths, env=env)


def _declared(given: Any, what: str) -> HostPath:
    path = completed(given if isinstance(given, HostPath) else HostPath(given), what)
    if _THE_IMAGES_OWN.fullmatch(str(place_of(path))[1:]):
        raise ValueError(f"{what} would hide the image's own {place_of(path)}: give it a mount_path")
    return path


def _directories_of(driver: HostDevices) -> list[HostPath]:
    """Where its paths are sought. It only looks, so it needs no privileges; and every container has a /sys."""
    patterns = (match.path for entry in driver.config.devices for group in entry.groups for match in group.paths)
    found = set()
    for pattern in patterns:
        # The parent even of a plain path, which may come and go.
        parts = PurePosixPath(posixpath.normpath(pattern)).parts[1:]
        fixed = list(takewhile(lambda part: not is_glob(part), parts[:-1]))
        if _THE_IMAGES_OWN.fullmatch("/".join(fixed)):
            fixed = list(takewhile(lambda part: not is_glob(part), parts))
        if _THE_IMAGES_OWN.fullmatch("/".join(fixed)):
            raise InputError(
                f"{pattern} cannot be sought from a pod, whose own /{'/'.join(fixed)} the node's would hide"
            )
        if fixed[0] not in ("dev", "sys", "proc"):
            found.add("/" + "/".join(fixed))
    return [completed(HostPath(each, read_only=True), each) for each in sorted(found)]


def rules_for(driver: Driver) -> Iterator[Rule]:
    """For DRA. The device plugin API needs none."""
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


def kubelet_paths(paths: NodePaths, settings: Settings, driver: str | None) -> Iterator[HostPath]:
    """Where the kubelet makes a directory it must be there, so that a wrong `--kubelet-dir` shows in the events."""
    if settings.serves_dra:
        yield HostPath(paths.registry, type="Directory")
    if settings.serves_device_plugin:
        yield HostPath(paths.device_plugins, type="Directory")
    # DRA alone needs it to learn when pods end that got their devices from an earlier `--api both`.
    yield HostPath(paths.pod_resources_socket.parent, type="Directory", read_only=True)
    # All of `plugins` only if need be: it holds other plugins' sockets, and their volumes' mounts.
    if driver is None:
        yield HostPath(paths.plugins, type="DirectoryOrCreate")
    elif settings.serves_dra:
        yield HostPath(
            paths.dra_socket(driver, paths.instance_tag(driver, _ANY_POD_UID)).parent, type="DirectoryOrCreate"
        )
    else:
        yield HostPath(paths.driver_dir(driver), type="DirectoryOrCreate")
    yield HostPath(paths.cdi_dir, type="DirectoryOrCreate")
