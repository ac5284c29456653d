"""What each container of a pod would start with, once its claims are prepared."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from kubedevice.cdi.host import check_host
from kubedevice.cdi.merge import Injection
from kubedevice.cdi.resolver import Resolver
from kubedevice.cdi.spec import CdiError, DeviceNode, Hook, IntelRdt, Mount, NetDevice
from kubedevice.model.core import Container, Pod
from kubedevice.wire.values import PreparedDevice

DevicesByClaim = Mapping[str, Sequence[PreparedDevice]]


@dataclass(frozen=True, slots=True, kw_only=True)
class ContainerStart:
    """`env` is the container's literal variables with those of its devices on top."""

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


@dataclass(frozen=True, slots=True, kw_only=True)
class PodStart:
    """One attempt to start a pod. With an `error` there are no containers; otherwise init containers come first."""

    error: str = ""
    warnings: tuple[str, ...] = ()
    containers: tuple[ContainerStart, ...] = ()


def start_containers(pod: Pod, devices: DevicesByClaim, resolver: Resolver) -> PodStart:
    containers, warnings = [], []
    for init, group in ((True, pod.spec.init_containers), (False, pod.spec.containers)):
        for container in group:
            ids = cdi_ids(pod, container, devices)
            try:
                injection = resolver.resolve(ids)
                check_host(injection)
            except CdiError as error:
                return PodStart(error=f"cannot create the container {container.name}: {error}")
            containers.append(_started(container, init, ids, injection))
            warnings += [f"container {container.name}: {conflict}" for conflict in injection.conflicts]
    return PodStart(warnings=tuple(warnings), containers=tuple(containers))


def cdi_ids(pod: Pod, container: Container, devices: DevicesByClaim) -> tuple[str, ...]:
    ids = (
        each
        for claim_name, request in _requests_of(pod, container)
        for device in devices.get(claim_name, ())
        if not request or not device.requests or request in device.requests
        for each in device.cdi_ids
    )
    return tuple(dict.fromkeys(ids))


def _requests_of(pod: Pod, container: Container) -> Iterator[tuple[str, str]]:
    """Claim and request names, in the order of the pod's claims. An empty request is the whole claim."""
    for entry in pod.spec.resource_claims:
        for used in container.resources.claims:
            if used.name == entry.name:
                yield pod.claim_name(entry) or "", used.request
    if extended := pod.status.extended_resource_claim_status:
        for mapping in extended.request_mappings:
            if mapping.container_name == container.name:
                yield extended.resource_claim_name, mapping.request_name


def _started(container: Container, init: bool, ids: tuple[str, ...], injection: Injection) -> ContainerStart:
    return ContainerStart(
        name=container.name,
        init=init,
        cdi_devices=ids,
        env={each.name: each.value for each in container.env if each.value_from is None} | injection.env,
        device_nodes=injection.device_nodes,
        mounts=injection.mounts,
        hooks=injection.hooks,
        additional_gids=injection.additional_gids,
        net_devices=injection.net_devices,
        intel_rdt=injection.intel_rdt,
    )
