"""What a driver needs of the API server and of its node."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from kubedevice.deploy.access import Rule
from kubedevice.deploy.pods import MEMORY_LIMIT, HostPath
from kubedevice.driver.base import Driver
from kubedevice.driver.settings import Settings
from kubedevice.drivers.fake import FakeGpus
from kubedevice.drivers.nvidia import NvidiaGpus
from kubedevice.model.kinds import RESOURCE_GROUP
from kubedevice.wire.paths import NodePaths

_DEV = HostPath("/dev", "Directory")
_ANY_POD_UID = "0" * 36


@dataclass(frozen=True, kw_only=True)
class Needs:
    privileged: bool = False
    memory: str = MEMORY_LIMIT
    paths: Sequence[HostPath] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    options: Sequence[str] = ()
    """For the driver's constructor, unless the user says otherwise."""


def needs_of(driver: Driver, paths: NodePaths) -> Needs:
    """A driver that we do not know, a subclass of ours included, is taken to set hardware up."""
    if type(driver) is FakeGpus:
        return Needs()
    if isinstance(driver, NvidiaGpus):
        return Needs(
            privileged=True,
            memory="256Mi",
            paths=[HostPath("/etc/cdi", read_only=True), HostPath("/var/run/cdi", read_only=True)],
            # On these NVIDIA's runtime puts NVML in the container.
            env={"NVIDIA_VISIBLE_DEVICES": "all", "NVIDIA_DRIVER_CAPABILITIES": "utility"},
            options=[f"xid_file={paths.driver_dir(driver.name) / 'xids.json'}"],
        )
    return Needs(privileged=True, memory="256Mi", paths=[_DEV])


def rules_for(driver: Driver) -> list[Rule]:
    """For DRA. The device plugin API needs none."""
    return [
        Rule(RESOURCE_GROUP, "resourceslices", ("list", "watch", "create", "update", "delete")),
        Rule(RESOURCE_GROUP, "resourceclaims", ("get",)),
        Rule(RESOURCE_GROUP, "resourceclaims/status", ("patch",)),
        Rule("", "nodes", ("get",)),
    ]


def kubelet_paths(paths: NodePaths, settings: Settings, driver: str | None) -> Iterator[HostPath]:
    """Where the kubelet makes a directory it must be there, so that a wrong `--kubelet-dir` shows in the events."""
    if settings.serves_dra:
        yield HostPath(str(paths.registry), "Directory")
    if settings.serves_device_plugin:
        yield HostPath(str(paths.device_plugins), "Directory")
        yield HostPath(str(paths.pod_resources_socket.parent), "Directory", read_only=True)
    # All of `plugins` only if need be: it holds other plugins' sockets, and their volumes' mounts.
    if driver is None:
        yield HostPath(str(paths.plugins))
    elif settings.serves_dra:
        yield HostPath(str(paths.dra_socket(driver, paths.instance_tag(driver, _ANY_POD_UID)).parent))
    else:
        yield HostPath(str(paths.driver_dir(driver)))
    yield HostPath(str(paths.cdi_dir))
