"""What a driver needs of the API server and of its node."""

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import PurePosixPath

from kubedevice.deploy.access import Rule
from kubedevice.deploy.pods import MEMORY_LIMIT, HostPath
from kubedevice.driver.base import Driver, overrides
from kubedevice.driver.settings import Settings
from kubedevice.drivers.fake import FakeGpus
from kubedevice.drivers.host import HostDevices
from kubedevice.drivers.host.globs import is_glob
from kubedevice.drivers.nvidia import NvidiaGpus
from kubedevice.model.kinds import RESOURCE_GROUP
from kubedevice.model.problems import InputError
from kubedevice.wire.paths import NodePaths

_DEV = HostPath("/dev", "Directory")
_THE_IMAGES_OWN = re.compile(r"|etc|run|var(/lib|/run)?|usr(/local)?|(usr/(local/)?)?(s?bin|lib(64|/\w+-linux-gnu)?)")
_ANY_POD_UID = "0" * 36


@dataclass(frozen=True, kw_only=True)
class Needs:
    privileged: bool = False
    memory: str = MEMORY_LIMIT
    paths: Sequence[HostPath] = ()
    env: Mapping[str, str] = field(default_factory=dict)


def needs_of(driver: Driver) -> Needs:
    """A driver that we do not know, a subclass of ours included, is taken to set hardware up."""
    if type(driver) is FakeGpus:
        return Needs()
    if type(driver) is HostDevices:
        return Needs(paths=[_DEV, *_directories_of(driver)])
    if isinstance(driver, NvidiaGpus):
        return Needs(
            privileged=True,
            memory="256Mi",
            paths=[HostPath("/etc/cdi", read_only=True), HostPath("/var/run/cdi", read_only=True)],
            # On these NVIDIA's runtime puts NVML in the container.
            env={"NVIDIA_VISIBLE_DEVICES": "all", "NVIDIA_DRIVER_CAPABILITIES": "utility"},
        )
    return Needs(privileged=True, memory="256Mi", paths=[_DEV])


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
    return [HostPath(each, "", read_only=True) for each in sorted(found)]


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
    if overrides(driver, "bind"):
        yield Rule("", "events", ("get", "create", "patch"))
    yield Rule("", "nodes", ("get",))


def kubelet_paths(paths: NodePaths, settings: Settings, driver: str | None) -> Iterator[HostPath]:
    """Where the kubelet makes a directory it must be there, so that a wrong `--kubelet-dir` shows in the events."""
    if settings.serves_dra:
        yield HostPath(str(paths.registry), "Directory")
    if settings.serves_device_plugin:
        yield HostPath(str(paths.device_plugins), "Directory")
    # DRA alone needs it to learn when pods end that got their devices from an earlier `--api both`.
    yield HostPath(str(paths.pod_resources_socket.parent), "Directory", read_only=True)
    # All of `plugins` only if need be: it holds other plugins' sockets, and their volumes' mounts.
    if driver is None:
        yield HostPath(str(paths.plugins))
    elif settings.serves_dra:
        yield HostPath(str(paths.dra_socket(driver, paths.instance_tag(driver, _ANY_POD_UID)).parent))
    else:
        yield HostPath(str(paths.driver_dir(driver)))
    yield HostPath(str(paths.cdi_dir))
