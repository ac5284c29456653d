"""The DRA health stream: the driver serves, and each message lists all of its devices."""

import time
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from pathlib import Path
from typing import Any

from kubedevice.system.protos import ProtoSchema
from kubedevice.wire.rpc import Connection, Method, Service
from kubedevice.wire.values import DeviceHealth, HealthState

VERSIONS = ("v1.DRAResourceHealth", "v1alpha1.DRAResourceHealth")
"""Newest first. They are advertised under their names on the wire."""

_STATES: tuple[HealthState, ...] = ("unknown", "healthy", "unhealthy")
_schema = ProtoSchema(Path(__file__).with_suffix(".binpb"))
_WATCH = Method(
    "NodeWatchResources",
    _schema.message("NodeWatchResourcesRequest"),
    _schema.message("NodeWatchResourcesResponse"),
    streams=True,
)


def health_services(reports: Callable[[], AsyncGenerator[Sequence[DeviceHealth], None]]) -> list[Service]:
    """`reports` is called for each stream that is opened."""

    async def watch(_request: Any) -> AsyncGenerator[Any, None]:
        async with aclosing(reports()) as stream:
            async for devices in stream:
                yield _WATCH.response(devices=[_encode(each) for each in devices])

    return [Service(version, {_WATCH: watch}) for version in VERSIONS]


class HealthClient(Connection):
    """The kubelet's side."""

    async def watch(self, version: str = VERSIONS[-1]) -> AsyncGenerator[list[DeviceHealth], None]:
        """Until the driver ends the stream; close it to hang up. Raises WireError."""
        async with aclosing(self.watch_timed(version)) as stream:
            async for devices in stream:
                yield [each for each, _ in devices]

    async def watch_timed(self, version: str) -> AsyncGenerator[list[tuple[DeviceHealth, int]], None]:
        """Each device with the seconds for which its state holds, or 0 if the driver leaves that to the kubelet."""
        async with aclosing(self._stream(version, _WATCH, _WATCH.request())) as stream:
            async for response in stream:
                yield [(_decode(each), each.health_check_timeout_seconds) for each in response.devices]


def _encode(health: DeviceHealth) -> dict[str, Any]:
    return {
        "device": {"pool_name": health.pool, "device_name": health.device},
        "health": _STATES.index(health.state),
        "last_updated_time": int(time.time()),
        "message": health.message,
    }


def _decode(entry: Any) -> DeviceHealth:
    state = _STATES[entry.health if 0 <= entry.health < len(_STATES) else 0]
    return DeviceHealth(entry.device.pool_name, entry.device.device_name, state, entry.message)
