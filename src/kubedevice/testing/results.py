"""What a test learns of a pod."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, cast

from kubedevice.cdi import spec as cdi
from kubedevice.kubelet import ContainerStart
from kubedevice.kubelet.runtime import read_device_metadata
from kubedevice.model.claims import DeviceStatus, NetworkData
from kubedevice.model.meta import Json
from kubedevice.sdk.api.edits import Condition, Hook, Status
from kubedevice.sdk.dra.nri.adjustments import parse_cpu_list
from kubedevice.wire.nri import Cpuset


class PodFailed(AssertionError):
    """The pod did not start or stop. The message is the scheduler's or the kubelet's."""


@dataclass(frozen=True, kw_only=True)
class Container:
    """What one container gets. The mappings go from the path in the container to that on the host."""

    name: str
    env: Mapping[str, str]
    device_nodes: Mapping[str, str]
    mounts: Mapping[str, str]
    hooks: tuple[Hook, ...]
    groups: tuple[int, ...]
    network_devices: Mapping[str, str]
    cdi_devices: tuple[str, ...]
    _cpuset: Callable[[], Cpuset] = field(default=Cpuset, repr=False, compare=False)

    @property
    def cpus(self) -> frozenset[int]:
        """Those that NRI plugins limit it to now, after any updates. Empty if they have set none."""
        return parse_cpu_list(self._cpuset().cpus)

    @property
    def memory_nodes(self) -> frozenset[int]:
        """The same for its NUMA nodes."""
        return parse_cpu_list(self._cpuset().mems)

    @property
    def device_metadata(self) -> dict[str, Json]:
        """What it would read now in each device metadata file, by path: the first object in a version that we know."""
        return read_device_metadata(self.mounts)

    @staticmethod
    def of(start: ContainerStart, cpuset: Callable[[], Cpuset]) -> "Container":
        return Container(
            name=start.name,
            env=start.env,
            device_nodes={each.path: each.host_path for each in start.device_nodes},
            mounts={each.container_path: each.host_path for each in start.mounts},
            hooks=tuple(map(_hook, start.hooks)),
            groups=start.additional_gids,
            network_devices={each.name: each.host_interface_name for each in start.net_devices},
            cdi_devices=start.cdi_devices,
            _cpuset=cpuset,
        )


def _hook(hook: cdi.Hook) -> Hook:
    """As a driver would write it, so that a test can compare the two."""
    env = {name: value for name, _, value in (each.partition("=") for each in hook.env)}
    return Hook(cast(Any, hook.hook_name), path=hook.path, args=list(hook.args) or (), env=env, timeout=hook.timeout)


def status_of(entry: DeviceStatus) -> Status:
    """As a driver would write it."""
    truth, network = {"True": True, "False": False}, entry.network_data or NetworkData()
    conditions = [
        Condition(each.type, status=truth.get(each.status), reason=each.reason, message=each.message)
        for each in entry.conditions
    ]
    return Status(
        conditions=conditions or (),
        data=entry.data,
        interface=network.interface_name,
        ips=list(network.ips) or (),
        hardware_address=network.hardware_address,
    )


@dataclass(frozen=True, kw_only=True)
class RunningPod:
    """A pod whose devices are prepared, with what its containers get."""

    name: str
    namespace: str
    node: str
    devices: tuple[str, ...]
    """The names of those that its claims were allocated."""
    containers: Mapping[str, Container]
    """By name, init containers first."""
    device_status: Mapping[str, Status] = field(default_factory=dict, compare=False)
    """What the claims showed of each device when the pod was found running, by the device's name."""
    network_namespace: str = field(default="", compare=False)
    """Its path, if an NRI plugin has been given one."""
