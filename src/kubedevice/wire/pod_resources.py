"""The pod resources API: the kubelet tells monitors and plugins who holds which device."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from kubedevice.system.protos import ProtoSchema
from kubedevice.wire.device_plugin import decode_topology, encode_topology
from kubedevice.wire.rpc import Connection, Method, Service
from kubedevice.wire.values import WireError

VERSIONS = ("v1", "v1alpha1")
# There is no paging, so a busy node's answer passes gRPC's usual 4 MiB.
_LARGEST_ANSWER = 128 << 20

_schema = ProtoSchema(Path(__file__).with_suffix(".binpb"))
_LIST = Method.of(_schema, "List")
_GET = Method.of(_schema, "Get")
_ALLOCATABLE = Method.of(_schema, "GetAllocatableResources")


class PluginDevices(NamedTuple):
    """Some devices of one device plugin resource."""

    resource: str
    ids: tuple[str, ...]
    numa_nodes: tuple[int, ...] | None = None


class ClaimedDevice(NamedTuple):
    """A DRA device that a container has through a claim."""

    driver: str
    pool: str
    device: str
    cdi_ids: tuple[str, ...] = ()
    share_id: str = ""


class HeldClaim(NamedTuple):
    """A claim that a container uses, with its devices."""

    namespace: str
    name: str
    devices: tuple[ClaimedDevice, ...]


class ContainerResources(NamedTuple):
    """The devices of one container, through either API."""

    name: str
    devices: tuple[PluginDevices, ...] = ()
    claims: tuple[HeldClaim, ...] = ()


class PodResources(NamedTuple):
    """The devices of one pod, by container."""

    namespace: str
    name: str
    containers: tuple[ContainerResources, ...] = ()


class Lister(Protocol):
    """What a kubelet implements. Each call raises WireError to refuse."""

    def pods(self, version: str) -> Sequence[PodResources]: ...

    def pod(self, namespace: str, name: str) -> PodResources: ...

    def allocatable(self) -> Sequence[PluginDevices]: ...


def pod_resources_services(lister: Lister) -> list[Service]:
    async def list_pods(version: str, _request: Any) -> Any:
        pods = lister.pods(version)
        return _LIST.response(pod_resources=[_encode_pod(each, is_first=version != "v1") for each in pods])

    async def get(request: Any) -> Any:
        return _GET.response(pod_resources=_encode_pod(lister.pod(request.pod_namespace, request.pod_name), False))

    async def allocatable(_request: Any) -> Any:
        return _ALLOCATABLE.response(devices=[_encode_devices(each, False) for each in lister.allocatable()])

    return [
        Service(_service("v1"), {_LIST: partial(list_pods, "v1"), _GET: get, _ALLOCATABLE: allocatable}),
        Service(_service("v1alpha1"), {_LIST: partial(list_pods, "v1alpha1")}),
    ]


class PodResourcesClient(Connection):
    """Asks the kubelet who has which device. Calls raise WireError, and return the answers as given, repeats too."""

    def __init__(self, socket: Path, versions: tuple[str, ...] = VERSIONS) -> None:
        super().__init__(socket, _LARGEST_ANSWER)
        self._versions = versions

    async def pods(self, timeout: float = 10) -> list[PodResources]:
        """In the first of the versions that the kubelet serves."""
        for version in self._versions[:-1]:
            try:
                return await self._list(version, timeout)
            except WireError as error:
                if error.code != "UNIMPLEMENTED":
                    raise
        return await self._list(self._versions[-1], timeout)

    async def _list(self, version: str, timeout: float) -> list[PodResources]:
        answer = await self._call(_service(version), _LIST, _LIST.request(), timeout)
        return [_decode_pod(each) for each in answer.pod_resources]

    async def pod(self, namespace: str, name: str, timeout: float = 10) -> PodResources:
        request = _GET.request(pod_namespace=namespace, pod_name=name)
        return _decode_pod((await self._call(_service("v1"), _GET, request, timeout)).pod_resources)

    async def allocatable(self, timeout: float = 10) -> list[PluginDevices]:
        answer = await self._call(_service("v1"), _ALLOCATABLE, _ALLOCATABLE.request(), timeout)
        return [_decode_devices(each) for each in answer.devices]


def _service(version: str) -> str:
    return f"{version}.PodResourcesLister"


def _encode_pod(pod: PodResources, is_first: bool) -> dict[str, Any]:
    """The first version has neither topology nor claims."""
    containers = [
        {
            "name": container.name,
            "devices": [_encode_devices(each, is_first) for each in container.devices],
            "dynamic_resources": [] if is_first else [_encode_claim(each) for each in container.claims],
        }
        for container in pod.containers
    ]
    return {"name": pod.name, "namespace": pod.namespace, "containers": containers}


def _encode_devices(devices: PluginDevices, is_first: bool) -> dict[str, Any]:
    topology = None if is_first else encode_topology(devices.numa_nodes)
    return {"resource_name": devices.resource, "device_ids": devices.ids, "topology": topology}


def _encode_claim(claim: HeldClaim) -> dict[str, Any]:
    devices = [
        {
            "cdi_devices": [{"name": name} for name in each.cdi_ids],
            "driver_name": each.driver,
            "pool_name": each.pool,
            "device_name": each.device,
            "share_id": each.share_id or None,
        }
        for each in claim.devices
    ]
    return {"claim_name": claim.name, "claim_namespace": claim.namespace, "claim_resources": devices}


def _decode_pod(pod: Any) -> PodResources:
    containers = (
        ContainerResources(
            each.name, tuple(map(_decode_devices, each.devices)), tuple(map(_decode_claim, each.dynamic_resources))
        )
        for each in pod.containers
    )
    return PodResources(pod.namespace, pod.name, tuple(containers))


def _decode_devices(devices: Any) -> PluginDevices:
    return PluginDevices(devices.resource_name, tuple(devices.device_ids), decode_topology(devices))


def _decode_claim(claim: Any) -> HeldClaim:
    devices = (
        ClaimedDevice(
            each.driver_name, each.pool_name, each.device_name, tuple(c.name for c in each.cdi_devices), each.share_id
        )
        for each in claim.claim_resources
    )
    return HeldClaim(claim.claim_namespace, claim.claim_name, tuple(devices))
