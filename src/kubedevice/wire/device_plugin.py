"""The device plugin API: the plugin serves its devices, and calls the kubelet to register."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from contextlib import aclosing
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from google.protobuf.message import DecodeError
from msgspec import Struct, field

from kubedevice.system.protos import ProtoSchema
from kubedevice.wire.rpc import Connection, Method, Service

DEVICE_PLUGIN = "DevicePlugin"
"""Its type in the plugin registry."""
KUBELET_SOCKET = "kubelet.sock"
HEALTHY, UNHEALTHY = "Healthy", "Unhealthy"


class _Dialect(NamedTuple):
    package: str
    announced: str
    is_first: bool = False
    """It has no options, topology or CDI, and its Allocate is for one container."""


_DIALECTS = {"v1beta1": _Dialect("v1beta1", "v1beta1"), "v1alpha": _Dialect("deviceplugin", "v1alpha2", True)}
VERSIONS = tuple(_DIALECTS)

_schema = ProtoSchema(Path(__file__).with_suffix(".binpb"))
_REGISTER = Method.of(_schema, "Register")
_OPTIONS = Method.of(_schema, "GetDevicePluginOptions")
_WATCH = Method.of(_schema, "ListAndWatch")
_PREFER = Method.of(_schema, "GetPreferredAllocation")
_ALLOCATE = Method.of(_schema, "Allocate")
_ALLOCATE_ONE = Method(
    "Allocate", _schema.message("ContainerAllocateRequest"), _schema.message("ContainerAllocateResponse")
)
_PRE_START = Method.of(_schema, "PreStartContainer")


class Options(NamedTuple):
    """Which of the optional calls a plugin wants from the kubelet."""

    pre_start: bool = False
    preference: bool = False


class ListedDevice(NamedTuple):
    """A device as ListAndWatch reports it."""

    id: str
    health: str = HEALTHY
    numa_nodes: tuple[int, ...] | None = None


class NodeSpec(NamedTuple):
    """A device node that Allocate gives a container."""

    path: str
    host_path: str
    permissions: str


class MountSpec(NamedTuple):
    """A mount that Allocate gives a container."""

    path: str
    host_path: str
    read_only: bool


class Allocated(Struct, frozen=True):
    """What Allocate gives one container."""

    env: Mapping[str, str] = field(default_factory=dict)
    mounts: tuple[MountSpec, ...] = ()
    nodes: tuple[NodeSpec, ...] = ()
    annotations: Mapping[str, str] = field(default_factory=dict)
    cdi_ids: tuple[str, ...] = ()


class Registration(NamedTuple):
    """What a plugin tells the kubelet when it registers a resource."""

    version: str
    """One of VERSIONS, or whatever else the plugin announced."""
    endpoint: str
    resource: str


class PluginHandler(Protocol):
    """What a device plugin implements. Each call is for one container, and raises WireError to refuse."""

    options: Options

    def watch(self) -> AsyncGenerator[Sequence[ListedDevice], None]: ...

    async def prefer(self, available: Sequence[str], chosen: Sequence[str], count: int) -> Sequence[str]: ...

    async def allocate(self, ids: Sequence[str]) -> Allocated: ...

    async def pre_start(self, ids: Sequence[str]) -> None: ...


def can_carry_cdi(version: str) -> bool:
    return not _DIALECTS[version].is_first


def plugin_service(handler: PluginHandler, version: str) -> Service:
    dialect = _DIALECTS[version]

    async def options(_request: Any) -> Any:
        return _OPTIONS.response(**_encode_options(handler.options))

    async def watch(_request: Any) -> AsyncGenerator[Any, None]:
        async with aclosing(handler.watch()) as lists:
            async for devices in lists:
                yield _WATCH.response(devices=[_encode_device(each, dialect) for each in devices])

    async def prefer(request: Any) -> Any:
        answers = [
            {
                "deviceIDs": await handler.prefer(
                    [*each.available_deviceIDs], [*each.must_include_deviceIDs], each.allocation_size
                )
            }
            for each in request.container_requests
        ]
        return _PREFER.response(container_responses=answers)

    async def allocate_one(request: Any) -> Any:
        return _encode_allocated(await handler.allocate([*request.devices_ids]))

    async def allocate(request: Any) -> Any:
        return _ALLOCATE.response(container_responses=[await allocate_one(each) for each in request.container_requests])

    async def pre_start(request: Any) -> Any:
        await handler.pre_start([*request.devices_ids])
        return _PRE_START.response()

    later = {_OPTIONS: options, _PREFER: prefer, _ALLOCATE: allocate, _PRE_START: pre_start}
    methods = {_ALLOCATE_ONE: allocate_one} if dialect.is_first else later
    return Service(f"{dialect.package}.DevicePlugin", {_WATCH: watch, **methods})


def kubelet_services(
    register: Callable[[Registration], Awaitable[None]], versions: Sequence[str] = VERSIONS
) -> list[Service]:
    """`register` raises WireError to refuse."""
    known = {dialect.announced: version for version, dialect in _DIALECTS.items()}

    async def handle(request: Any) -> Any:
        await register(
            Registration(known.get(request.version, request.version), request.endpoint, request.resource_name)
        )
        return _REGISTER.response()

    return [Service(f"{_DIALECTS[each].package}.Registration", {_REGISTER: handle}) for each in versions]


class KubeletClient(Connection):
    """Registers a plugin with the kubelet, which dials back, for up to ten seconds, before it answers."""

    async def register(self, registration: Registration, options: Options, timeout: float = 15) -> None:
        dialect = _DIALECTS[registration.version]
        request = _REGISTER.request(
            version=dialect.announced,
            endpoint=registration.endpoint,
            resource_name=registration.resource,
            options=None if dialect.is_first else _encode_options(options),
        )
        await self._call(f"{dialect.package}.Registration", _REGISTER, request, timeout)


class PluginClient(Connection):
    """Calls a device plugin, as the kubelet does. Calls raise WireError."""

    def __init__(self, socket: Path, version: str = VERSIONS[0]) -> None:
        super().__init__(socket)
        self._dialect = _DIALECTS[version]
        self._service = f"{self._dialect.package}.DevicePlugin"

    async def options(self, timeout: float = 10) -> Options:
        if self._dialect.is_first:
            return Options()
        answer = await self._call(self._service, _OPTIONS, _OPTIONS.request(), timeout)
        return Options(answer.pre_start_required, answer.get_preferred_allocation_available)

    async def watch(self) -> AsyncGenerator[list[ListedDevice], None]:
        async with aclosing(self._stream(self._service, _WATCH, _WATCH.request())) as answers:
            async for answer in answers:
                yield [ListedDevice(each.ID, each.health, decode_topology(each)) for each in answer.devices]

    async def prefer(
        self, available: Sequence[str], chosen: Sequence[str], count: int, timeout: float = 45
    ) -> list[str]:
        wanted = {"available_deviceIDs": available, "must_include_deviceIDs": chosen, "allocation_size": count}
        answer = await self._call(self._service, _PREFER, _PREFER.request(container_requests=[wanted]), timeout)
        return [*answer.container_responses[0].deviceIDs] if answer.container_responses else []

    async def allocate(self, containers: Sequence[Sequence[str]], timeout: float = 45) -> list[Allocated]:
        """The answers as given, however many they are."""
        requests = [_ALLOCATE_ONE.request(devices_ids=ids) for ids in containers]
        if self._dialect.is_first:
            answers = [await self._call(self._service, _ALLOCATE_ONE, each, timeout) for each in requests]
        else:
            request = _ALLOCATE.request(container_requests=requests)
            answers = (await self._call(self._service, _ALLOCATE, request, timeout)).container_responses
        return [_decode_allocated(each) for each in answers]

    async def pre_start(self, ids: Sequence[str], timeout: float = 30) -> None:
        await self._call(self._service, _PRE_START, _PRE_START.request(devices_ids=ids), timeout)


def allocated_to_bytes(allocated: Allocated) -> bytes:
    return bytes(_encode_allocated(allocated).SerializeToString(deterministic=True))


def allocated_from_bytes(data: bytes) -> Allocated:
    """Raises ValueError."""
    try:
        return _decode_allocated(_ALLOCATE_ONE.response.FromString(data))
    except DecodeError as error:
        raise ValueError(str(error)) from None


def encode_topology(numa_nodes: Sequence[int] | None) -> dict[str, Any] | None:
    return None if numa_nodes is None else {"nodes": [{"ID": each} for each in numa_nodes]}


def decode_topology(holder: Any) -> tuple[int, ...] | None:
    return tuple(each.ID for each in holder.topology.nodes) if holder.HasField("topology") else None


def _encode_options(options: Options) -> dict[str, bool]:
    return {"pre_start_required": options.pre_start, "get_preferred_allocation_available": options.preference}


def _encode_device(device: ListedDevice, dialect: _Dialect) -> dict[str, Any]:
    topology = None if dialect.is_first else encode_topology(device.numa_nodes)
    return {"ID": device.id, "health": device.health, "topology": topology}


def _encode_allocated(allocated: Allocated) -> Any:
    return _ALLOCATE_ONE.response(
        envs=allocated.env,
        mounts=[{"container_path": a, "host_path": b, "read_only": c} for a, b, c in allocated.mounts],
        devices=[{"container_path": a, "host_path": b, "permissions": c} for a, b, c in allocated.nodes],
        annotations=allocated.annotations,
        cdi_devices=[{"name": each} for each in allocated.cdi_ids],
    )


def _decode_allocated(answer: Any) -> Allocated:
    return Allocated(
        env=dict(answer.envs),
        mounts=tuple(MountSpec(each.container_path, each.host_path, each.read_only) for each in answer.mounts),
        nodes=tuple(NodeSpec(each.container_path, each.host_path, each.permissions) for each in answer.devices),
        annotations=dict(answer.annotations),
        cdi_ids=tuple(each.name for each in answer.cdi_devices),
    )
