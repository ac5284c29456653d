"""What a driver needs of the API server and of its node."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from kubedevice.deploy.access import Rule
from kubedevice.deploy.host_views import exposure, view_mounts, views_for
from kubedevice.deploy.mounts import DEV, completed, place_of
from kubedevice.deploy.pods import MEMORY_LIMIT
from kubedevice.drivers.fake import FakeGpus
from kubedevice.drivers.host import HostDevices
from kubedevice.drivers.nvidia import NvidiaGpus
from kubedevice.model.kinds import RESOURCE_GROUP
from kubedevice.model.problems import InputError
from kubedevice.sdk.api.driver import Driver, HostPath
from kubedevice.sdk.api.validation import expect, items
from kubedevice.wire.paths import NodePaths

_THE_IMAGES_OWN = re.compile(r"|etc|run|var(/lib|/run)?|usr(/local)?|(usr/(local/)?)?(s?bin|lib(64|/\w+-linux-gnu)?)")


Warn = Callable[[str], None]


@dataclass(frozen=True, kw_only=True)
class Needs:
    privileged: bool
    host_network: bool = False
    memory: str = "256Mi"
    paths: Sequence[HostPath] = ()
    env: Mapping[str, str] = field(default_factory=dict)


def needs_of(driver: Driver, given: Sequence[HostPath], node: NodePaths, warn: Warn) -> Needs:
    """What it declares, and what we know of the built-in ones. `given` are mounted anyway. Raises InputError."""
    if type(driver) is FakeGpus:
        return Needs(privileged=False, memory=MEMORY_LIMIT)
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
    return Needs(privileged=privileged, host_network=host_network, paths=paths, env=env)


def _declared(given: Any, what: str) -> HostPath:
    path = completed(given if isinstance(given, HostPath) else HostPath(given), what)
    if _THE_IMAGES_OWN.fullmatch(str(place_of(path))[1:]):
        raise ValueError(f"{what} would hide the image's own {place_of(path)}: give it a mount_path")
    return path


def host_driver_needs(driver: HostDevices, given: Sequence[HostPath], node: NodePaths, warn: Warn) -> Needs:
    """It only looks, so it needs no privileges; and every container has a /sys."""
    views = views_for(driver.config, given)
    if problem := exposure(views):
        warn(problem)
    paths = [replace(DEV, read_only=True), *(view_mounts(views, node) if views else ())]
    return Needs(privileged=False, memory=MEMORY_LIMIT, paths=paths, env=views.as_environment() if views else {})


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
