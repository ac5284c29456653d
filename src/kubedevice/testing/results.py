"""What a test learns of a pod."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

from kubedevice.cdi import spec as cdi
from kubedevice.kubelet import ContainerStart
from kubedevice.kubelet.runtime import read_device_metadata
from kubedevice.model.meta import Json
from kubedevice.sdk.api.edits import Hook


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

    @property
    def device_metadata(self) -> dict[str, Json]:
        """What it would read now in each device metadata file, by path: the first object in a version that we know."""
        return read_device_metadata(self.mounts)

    @staticmethod
    def of(start: ContainerStart) -> "Container":
        return Container(
            name=start.name,
            env=start.env,
            device_nodes={each.path: each.host_path for each in start.device_nodes},
            mounts={each.container_path: each.host_path for each in start.mounts},
            hooks=tuple(map(_hook, start.hooks)),
            groups=start.additional_gids,
            network_devices={each.name: each.host_interface_name for each in start.net_devices},
            cdi_devices=start.cdi_devices,
        )


def _hook(hook: cdi.Hook) -> Hook:
    """As a driver would write it, so that a test can compare the two."""
    env = {name: value for name, _, value in (each.partition("=") for each in hook.env)}
    return Hook(cast(Any, hook.hook_name), path=hook.path, args=list(hook.args) or (), env=env, timeout=hook.timeout)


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
