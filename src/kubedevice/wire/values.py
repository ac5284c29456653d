"""What the protocols carry, in one form for all their versions."""

from dataclasses import dataclass
from typing import Literal

DRA_PLUGIN = "DRAPlugin"
HealthState = Literal["unknown", "healthy", "unhealthy"]


class WireError(Exception):
    """A call failed as a whole, or a socket cannot be served. `code` is gRPC's name for it, such as UNAVAILABLE."""

    def __init__(self, message: str, code: str = "UNKNOWN") -> None:
        super().__init__(message)
        self.code = code


@dataclass(frozen=True, slots=True)
class PluginInfo:
    """An empty `endpoint` means the registration socket itself."""

    type: str
    name: str
    endpoint: str = ""
    supported_versions: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class ClaimRef:
    namespace: str
    name: str
    uid: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


@dataclass(frozen=True, slots=True, kw_only=True)
class PreparedDevice:
    """No `requests` means all of the claim's."""

    pool: str
    device: str
    requests: tuple[str, ...] = ()
    cdi_ids: tuple[str, ...] = ()
    share_id: str = ""


@dataclass(frozen=True, slots=True)
class DeviceHealth:
    """Kubelets before 1.36 skip `message`."""

    pool: str
    device: str
    state: HealthState
    message: str = ""


@dataclass(frozen=True, slots=True)
class ClaimResult:
    """A driver's answer for one claim. That of unprepare has no devices."""

    devices: tuple[PreparedDevice, ...] = ()
    error: str = ""
