"""What the protocols carry, in one form for all their versions."""

from typing import Literal

from msgspec import Struct

DRA_PLUGIN = "DRAPlugin"
HealthState = Literal["unknown", "healthy", "unhealthy"]


class WireError(Exception):
    """A call failed as a whole, or a socket cannot be served. `code` is gRPC's name for it, such as UNAVAILABLE."""

    def __init__(self, message: str, code: str = "UNKNOWN") -> None:
        super().__init__(message)
        self.code = code


class PluginInfo(Struct, frozen=True):
    """A plugin's answer to GetInfo. An empty `endpoint` means the registration socket itself."""

    type: str
    name: str
    endpoint: str = ""
    supported_versions: tuple[str, ...] = ()


class ClaimRef(Struct, frozen=True, kw_only=True):
    """A claim as the kubelet names it to a driver."""

    namespace: str
    name: str
    uid: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class ResponseDevice(Struct, frozen=True, kw_only=True):
    """A device that a driver has prepared. No `requests` means all of the claim's."""

    pool: str
    device: str
    requests: tuple[str, ...] = ()
    cdi_ids: tuple[str, ...] = ()
    share_id: str = ""


class DeviceHealth(Struct, frozen=True):
    """One device's entry in the health stream. Kubelets before 1.36 skip `message`."""

    pool: str
    device: str
    state: HealthState
    message: str = ""


class ClaimResult(Struct, frozen=True):
    """A driver's answer for one claim. That of unprepare has no devices."""

    devices: tuple[ResponseDevice, ...] = ()
    error: str = ""
