"""The answers of the pod resources server, with a real kubelet's counters and rate limit."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping

from kubedevice.kubelet.devices import DeviceManager
from kubedevice.kubelet.dra import Claims
from kubedevice.kubelet.runtime import claims_used
from kubedevice.model.core import Container, Pod
from kubedevice.model.releases import LISTED_CLAIMS, POD_RESOURCES_GET, Release
from kubedevice.wire.dra_manager_state import ClaimState
from kubedevice.wire.pod_resources import ClaimedDevice, ContainerResources, HeldClaim, PluginDevices, PodResources
from kubedevice.wire.values import WireError

CALLS_PER_SECOND = 100
BURST = 10


class RateLimit:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._tokens, self._counted_at = float(BURST), clock()

    def allows(self) -> bool:
        now = self._clock()
        self._tokens = min(BURST, self._tokens + (now - self._counted_at) * CALLS_PER_SECOND)
        self._counted_at = now
        if self._tokens < 1:
            return False
        self._tokens -= 1
        return True


class PodResourcesLister:
    """Answers the pod resources API from the kubelet's pods, claims and devices."""

    def __init__(
        self,
        pods: Mapping[tuple[str, str], Pod],
        claims: Claims,
        devices: DeviceManager,
        release: Release,
        gates: Mapping[str, bool],
    ) -> None:
        self._pods = pods
        self._claims = claims
        self._devices = devices
        self._lists_finished = release.lists_finished_pods
        self._has_get = gates[POD_RESOURCES_GET.name]
        self._shows_claims = gates[LISTED_CLAIMS.name]
        self._limit = RateLimit()
        self.counters = Counter[str]()

    def pods(self, version: str) -> list[PodResources]:
        if version != "v1":
            self._accept(version)
            return [self._describe(each, sidecars=False) for each in self._pods.values()]
        self._accept(version, "requests_list")
        return [self._describe(each) for each in self._pods.values() if self._lists_finished or not each.finished]

    def pod(self, namespace: str, name: str) -> PodResources:
        self._accept("v1", "requests_get")
        if self._has_get and (pod := self._pods.get((namespace, name))):
            return self._describe(pod)
        self._count("errors_get", "v1")
        # Clients tell the two apart by these words.
        missing = f"pod {name} in namespace {namespace} not found"
        raise WireError(missing if self._has_get else "PodResources API Get method disabled")

    def allocatable(self) -> list[PluginDevices]:
        self._accept("v1", "requests_get_allocatable")
        return [
            entry
            for name, resource in self._devices.plugins.resources.items()
            for device in resource.healthy.values()
            for entry in _entries(name, device.id, device.numa_nodes)
        ]

    def _accept(self, version: str, *counters: str) -> None:
        if not self._limit.allows():
            raise WireError("rejected by rate limit", "RESOURCE_EXHAUSTED")
        for each in ("requests_total", *counters):
            self._count(each, version)

    def _count(self, name: str, version: str) -> None:
        self.counters[f'kubelet_pod_resources_endpoint_{name}{{server_api_version="{version}"}}'] += 1

    def _describe(self, pod: Pod, sidecars: bool = True) -> PodResources:
        lasting = [each for each in pod.spec.init_containers if sidecars and each.is_sidecar]
        containers = (self._describe_container(pod, each) for each in (*lasting, *pod.spec.containers))
        return PodResources(pod.namespace, pod.name, tuple(containers))

    def _describe_container(self, pod: Pod, container: Container) -> ContainerResources:
        devices = (
            entry
            for resource, assignment in self._devices.assigned(pod.metadata.uid, container.name).items()
            for device_id, numa_nodes in assignment.ids.items()
            for entry in _entries(resource, device_id, numa_nodes or None)
        )
        held = self._claims.of(pod.metadata.uid) if self._shows_claims else {}
        claims = (held[use.claim_name] for use in claims_used(pod, container) if use.claim_name in held)
        return ContainerResources(container.name, tuple(devices), tuple(map(_describe_claim, claims)))


def _entries(resource: str, device_id: str, numa_nodes: tuple[int, ...] | None) -> Iterator[PluginDevices]:
    if numa_nodes is None:
        yield PluginDevices(resource, (device_id,))
    for each in numa_nodes or ():
        yield PluginDevices(resource, (device_id,), (each,))


def _describe_claim(claim: ClaimState) -> HeldClaim:
    """As on a real node, a device repeats the CDI IDs of its driver's earlier ones: monitors must cope with that."""
    described = []
    for driver, devices in claim.devices.items():
        ids: tuple[str, ...] = ()
        for each in devices:
            ids += each.cdi_ids
            described.append(ClaimedDevice(driver, each.pool, each.device, ids, each.share_id))
    return HeldClaim(claim.ref.namespace, claim.ref.name, tuple(described))
