"""What each container of a pod would start with, once its claims are prepared and its devices allocated."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import NamedTuple

from kubedevice.cdi.merge import check_host
from kubedevice.cdi.resolver import Resolver
from kubedevice.cdi.spec import CdiError, DeviceNode, Hook, IntelRdt, Mount, NetDevice
from kubedevice.kubelet.devices.edits import plugin_edits
from kubedevice.model.core import Container, Pod
from kubedevice.wire.device_plugin import Allocated
from kubedevice.wire.values import ResponseDevice

DevicesByClaim = Mapping[str, Sequence[ResponseDevice]]


@dataclass(frozen=True, slots=True, kw_only=True)
class ContainerStart:
    """In `env`, the container's literal variables replace those of device plugins, and those of CDI replace both."""

    name: str
    init: bool
    cdi_devices: tuple[str, ...]
    env: dict[str, str]
    device_nodes: tuple[DeviceNode, ...]
    mounts: tuple[Mount, ...]
    hooks: tuple[Hook, ...]
    additional_gids: tuple[int, ...]
    net_devices: tuple[NetDevice, ...]
    intel_rdt: IntelRdt | None
    annotations: dict[str, str] = field(default_factory=dict)
    """From device plugins, for the runtime."""


@dataclass(frozen=True, slots=True, kw_only=True)
class PodStart:
    """One attempt to start a pod. With an `error` there are no containers; otherwise init containers come first."""

    error: str = ""
    warnings: tuple[str, ...] = ()
    containers: tuple[ContainerStart, ...] = ()


class ClaimUse(NamedTuple):
    """An empty `request` is the whole claim. `label` is what the container's status calls it."""

    claim_name: str
    request: str
    label: str

    def includes(self, device: ResponseDevice) -> bool:
        return not self.request or not device.requests or self.request in device.requests


def start_containers(
    pod: Pod, devices: DevicesByClaim, resolver: Resolver, answers: Mapping[str, Mapping[str, Allocated]] | None = None
) -> PodStart:
    """`answers` are those of device plugins, by container and resource."""
    containers, warnings = [], []
    for init, group in ((True, pod.spec.init_containers), (False, pod.spec.containers)):
        for container in group:
            own_answers = (answers or {}).get(container.name, {})
            try:
                start, notes = _start(container, init, cdi_ids(pod, container, devices), own_answers, resolver)
            except CdiError as error:
                return PodStart(error=f"cannot create the container {container.name}: {error}")
            containers.append(start)
            warnings += [f"container {container.name}: {each}" for each in notes]
    return PodStart(warnings=tuple(warnings), containers=tuple(containers))


def cdi_ids(pod: Pod, container: Container, devices: DevicesByClaim) -> tuple[str, ...]:
    ids = (
        each
        for use in claims_used(pod, container)
        for device in filter(use.includes, devices.get(use.claim_name, ()))
        for each in device.cdi_ids
    )
    return tuple(dict.fromkeys(ids))


def claims_used(pod: Pod, container: Container) -> Iterator[ClaimUse]:
    """In the order of the pod's claims."""
    for entry in pod.spec.resource_claims:
        for used in container.resources.claims:
            if used.name == entry.name:
                label = f"claim:{used.name}/{used.request}" if used.request else f"claim:{used.name}"
                yield ClaimUse(pod.claim_name(entry) or "", used.request, label)
    if extended := pod.status.extended_resource_claim_status:
        for mapping in extended.request_mappings:
            if mapping.container_name == container.name:
                yield ClaimUse(extended.resource_claim_name, mapping.request_name, mapping.resource_name)


def _start(
    container: Container, init: bool, claimed: Sequence[str], answers: Mapping[str, Allocated], resolver: Resolver
) -> tuple[ContainerStart, list[str]]:
    plugins = plugin_edits(answers)
    ids = tuple(dict.fromkeys([*claimed, *plugins.cdi_ids]))
    direct, cdi = plugins.injection, resolver.resolve(ids)
    check_host(cdi)
    mounts = {each.container_path: each for each in (*direct.mounts, *cdi.mounts)}
    start = ContainerStart(
        name=container.name,
        init=init,
        cdi_devices=ids,
        env=direct.env | {each.name: each.value for each in container.env if each.value_from is None} | cdi.env,
        device_nodes=tuple({each.path: each for each in (*direct.device_nodes, *cdi.device_nodes)}.values()),
        mounts=tuple(sorted(mounts.values(), key=lambda mount: len(PurePosixPath(mount.container_path).parts))),
        hooks=cdi.hooks,
        additional_gids=cdi.additional_gids,
        net_devices=cdi.net_devices,
        intel_rdt=cdi.intel_rdt,
        annotations=plugins.annotations,
    )
    return start, [*plugins.warnings, *map(str, cdi.conflicts)]
