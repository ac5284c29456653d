"""The three services that a DRA driver offers the kubelet, each with its client.

The kubelet finds the driver through plugin registration, asks the node service to prepare and unprepare claims, and
follows the health stream. A device plugin may register in the same way.
"""

import re
import time
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import aclosing
from pathlib import Path
from typing import Any, Protocol

from kubedevice.model.releases import DEFAULT_RELEASE, Release
from kubedevice.system.protos import ProtoSchema
from kubedevice.wire.rpc import Connection, Method, Service
from kubedevice.wire.values import (
    ClaimRef,
    ClaimResult,
    DeviceHealth,
    HealthState,
    PluginInfo,
    ResponseDevice,
    WireError,
)

_LEGACY = "1.0.0"
"""Kubelet 1.30 takes this string and its wire name for an incompatible protocol. A server can speak only one."""
# From the name that a plugin advertises to the name on the wire, newest first.
_SERVICES = {
    "v1.DRAPlugin": "k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin",
    "v1beta1.DRAPlugin": "k8s.io.kubelet.pkg.apis.dra.v1beta1.DRAPlugin",
    _LEGACY: "v1alpha3.Node",
}
VERSIONS = tuple(_SERVICES)
KUBELET_DEADLINE = 45

_schema = ProtoSchema(Path(__file__).with_suffix(".binpb"))
_PREPARE = Method.of(_schema, "NodePrepareResources")
_UNPREPARE = Method.of(_schema, "NodeUnprepareResources")


class DraHandler(Protocol):
    """What a DRA driver implements. Both methods answer by claim uid."""

    async def prepare(self, claims: Sequence[ClaimRef]) -> Mapping[str, ClaimResult]: ...

    async def unprepare(self, claims: Sequence[ClaimRef]) -> Mapping[str, ClaimResult]: ...


def dra_services(handler: DraHandler, versions: Sequence[str] = VERSIONS) -> list[Service]:
    """Serves the node service in each of the versions."""

    async def prepare(request: Any) -> Any:
        results = await handler.prepare(claims_in(request))
        return _PREPARE.response(
            claims={
                uid: {"error": result.error, "devices": [_encode_device(each) for each in result.devices]}
                for uid, result in results.items()
            }
        )

    async def unprepare(request: Any) -> Any:
        results = await handler.unprepare(claims_in(request))
        return _UNPREPARE.response(claims={uid: {"error": result.error} for uid, result in results.items()})

    return [Service(_SERVICES[version], {_PREPARE: prepare, _UNPREPARE: unprepare}) for version in versions]


def choose_version(supported: Sequence[str], release: Release) -> str:
    """Which of `VERSIONS` a kubelet of that release speaks to a plugin. Raises WireError if it would refuse."""
    if release.dra_service == "v1":
        needed = "one of v1.DRAPlugin, v1beta1.DRAPlugin"
        usable = [each for each in supported if each in _SERVICES and each != _LEGACY]
    elif release.dra_service == "v1beta1":
        needed = "one of v1beta1.DRAPlugin, v1alpha3.NodeService"
        usable = ["v1beta1.DRAPlugin"] if "v1beta1.DRAPlugin" in supported else [_LEGACY for _ in supported]
    elif release.dra_service == "v1alpha3":
        needed = f"a version such as {_LEGACY}"
        usable = [_LEGACY for each in supported if re.match(r"v?1\.[0-9]", each)]
    else:
        raise WireError(f"the DRA protocol of Kubernetes {release} is not supported", "UNIMPLEMENTED")
    if not usable:
        offered = ", ".join(supported) or "no version"
        raise WireError(f"the plugin supports {offered}, but {needed} is needed", "UNIMPLEMENTED")
    return usable[0]


class DraClient(Connection):
    """Calls a driver's node service, as the kubelet does.

    Calls raise WireError, and return the answers as given, even for the wrong uids.
    """

    def __init__(
        self, socket: Path, supported_versions: Sequence[str] = VERSIONS, release: Release = DEFAULT_RELEASE
    ) -> None:
        """Speaks what a kubelet of that release would. If that is nothing, raises WireError."""
        self.version = choose_version(supported_versions, release)
        super().__init__(socket)

    async def prepare(self, claims: Sequence[ClaimRef], timeout: float = KUBELET_DEADLINE) -> dict[str, ClaimResult]:
        return {
            uid: ClaimResult(tuple(map(_decode_device, answer.devices)), answer.error)
            for uid, answer in (await self._send(_PREPARE, claims, timeout)).items()
        }

    async def unprepare(self, claims: Sequence[ClaimRef], timeout: float = KUBELET_DEADLINE) -> dict[str, ClaimResult]:
        answers = await self._send(_UNPREPARE, claims, timeout)
        return {uid: ClaimResult(error=answer.error) for uid, answer in answers.items()}

    async def _send(self, method: Method, claims: Sequence[ClaimRef], timeout: float) -> Any:
        entries = [{"namespace": claim.namespace, "name": claim.name, "uid": claim.uid} for claim in claims]
        return (await self._call(_SERVICES[self.version], method, method.request(claims=entries), timeout)).claims


def claims_in(request: Any) -> list[ClaimRef]:
    return [ClaimRef(namespace=claim.namespace, name=claim.name, uid=claim.uid) for claim in request.claims]


def _encode_device(device: ResponseDevice) -> dict[str, Any]:
    return {
        "request_names": device.requests,
        "pool_name": device.pool,
        "device_name": device.device,
        "cdi_device_ids": device.cdi_ids,
        "share_id": device.share_id or None,
    }


def _decode_device(device: Any) -> ResponseDevice:
    return ResponseDevice(
        pool=device.pool_name,
        device=device.device_name,
        requests=tuple(device.request_names),
        cdi_ids=tuple(device.cdi_device_ids),
        share_id=device.share_id,
    )


HEALTH_VERSIONS = ("v1.DRAResourceHealth", "v1alpha1.DRAResourceHealth")
"""Newest first. They are advertised under their names on the wire."""

_STATES: tuple[HealthState, ...] = ("unknown", "healthy", "unhealthy")
_health = ProtoSchema(Path(__file__).with_name("health.binpb"))
_WATCH = Method.of(_health, "NodeWatchResources")


def health_services(reports: Callable[[], AsyncGenerator[Sequence[DeviceHealth], None]]) -> list[Service]:
    """Serves the health stream in every version. `reports` is called for each stream that is opened."""

    async def watch(_request: Any) -> AsyncGenerator[Any, None]:
        async with aclosing(reports()) as stream:
            async for devices in stream:
                yield _WATCH.response(devices=[_encode_health(each) for each in devices])

    return [Service(version, {_WATCH: watch}) for version in HEALTH_VERSIONS]


class HealthClient(Connection):
    """Follows a driver's health stream, as the kubelet does. Each message lists all of its devices."""

    async def watch(self, version: str = HEALTH_VERSIONS[-1]) -> AsyncGenerator[list[DeviceHealth], None]:
        """Until the driver ends the stream; close it to hang up. Raises WireError."""
        async with aclosing(self.watch_timed(version)) as stream:
            async for devices in stream:
                yield [each for each, _ in devices]

    async def watch_timed(self, version: str) -> AsyncGenerator[list[tuple[DeviceHealth, int]], None]:
        """Each device with the seconds for which its state holds, or 0 if the driver leaves that to the kubelet."""
        async with aclosing(self._stream(version, _WATCH, _WATCH.request())) as stream:
            async for response in stream:
                yield [(_decode_health(each), each.health_check_timeout_seconds) for each in response.devices]


def _encode_health(health: DeviceHealth) -> dict[str, Any]:
    return {
        "device": {"pool_name": health.pool, "device_name": health.device},
        "health": _STATES.index(health.state),
        "last_updated_time": int(time.time()),
        "message": health.message,
    }


def _decode_health(entry: Any) -> DeviceHealth:
    state = _STATES[entry.health if 0 <= entry.health < len(_STATES) else 0]
    return DeviceHealth(entry.device.pool_name, entry.device.device_name, state, entry.message)


_registration = ProtoSchema(Path(__file__).with_name("registration.binpb"))
_REGISTRATION = "pluginregistration.Registration"
_GET_INFO = Method.of(_registration, "GetInfo")
_NOTIFY = Method.of(_registration, "NotifyRegistrationStatus")


def registration_service(info: PluginInfo, on_status: Callable[[str | None], None]) -> Service:
    """Serves registration. `on_status` gets the kubelet's reason for a refusal, or None once registered."""

    async def get_info(_request: Any) -> Any:
        return _GET_INFO.response(
            type=info.type, name=info.name, endpoint=info.endpoint, supported_versions=info.supported_versions
        )

    async def notify(status: Any) -> Any:
        on_status(None if status.plugin_registered else status.error)
        return _NOTIFY.response()

    return Service(_REGISTRATION, {_GET_INFO: get_info, _NOTIFY: notify})


class RegistrationClient(Connection):
    """Calls a socket in the plugin registry, by default with the kubelet's deadlines. Calls raise WireError."""

    async def get_info(self, timeout: float = 1) -> PluginInfo:
        info = await self._call(_REGISTRATION, _GET_INFO, _GET_INFO.request(), timeout)
        return PluginInfo(info.type, info.name, info.endpoint, tuple(info.supported_versions))

    async def notify(self, refusal: str | None = None, timeout: float = 5) -> None:
        """Tell the plugin that it is registered, or why it is not."""
        status = _NOTIFY.request(plugin_registered=refusal is None, error=refusal or "")
        await self._call(_REGISTRATION, _NOTIFY, status, timeout)
