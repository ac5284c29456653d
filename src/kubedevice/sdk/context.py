"""What the APIs that a driver is served over have in common."""

from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct, field

from kubedevice.sdk.api.driver import Driver
from kubedevice.sdk.api.settings import Settings
from kubedevice.sdk.health import HealthMonitor
from kubedevice.sdk.inventory import Inventory
from kubedevice.sdk.state.exclusivity import ExclusivityGuard
from kubedevice.sdk.state.manager import StateManager
from kubedevice.sdk.state.prepared import Api
from kubedevice.system.tasks import Background
from kubedevice.system.telemetry.histogram import Durations
from kubedevice.wire.paths import NodePaths

if TYPE_CHECKING:
    from kubedevice.sdk.events import Events


class DriverContext(Struct, frozen=True):
    """The running parts of one driver on one node, which DRA and the device plugin API share."""

    driver: Driver
    node_name: str
    paths: NodePaths
    settings: Settings
    inventory: Inventory
    health: HealthMonitor
    state: StateManager
    guard: ExclusivityGuard
    background: Background
    events: "Events | None"
    """None where only the device plugin API is served, which has no API server."""
    registered: dict[str, bool] = field(default_factory=dict)
    """Whether the kubelet has accepted us: under "dra", and under each device plugin resource."""
    counts: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By event and resource: a device plugin's "allocations" and "restarts"."""
    durations: defaultdict[str, Durations] = field(default_factory=lambda: defaultdict(Durations))
    """By operation, such as "prepare"."""
    sockets: list[Path] = field(default_factory=list)
    """Without these the process is of no use, and fails its liveness probe."""
    obstacles: list[Callable[[], str]] = field(default_factory=list)
    """Each says what keeps the driver from its work, if anything does. It then fails its readiness probe."""

    def on_change(self, listener: Callable[[], None], api: Api = Api.DRA) -> None:
        """Calls it when the devices, their health or what holders keep from that API may have changed."""
        for listeners in (self.inventory.listeners, self.health.listeners, self.guard.listeners[api]):
            listeners.append(listener)
