"""The class that a controller extends, and what it says of pools that belong to no node."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field

from kubedevice.sdk.api.devices import Attributes, Device
from kubedevice.sdk.api.driver import Returns
from kubedevice.sdk.api.errors import DriverError
from kubedevice.sdk.api.grants import Grant


@dataclass(frozen=True, kw_only=True)
class Nodes:
    """The nodes that reach a pool or a device. `Nodes()` is all of them, and a node must match all that is given."""

    names: Sequence[str] | None = None
    """An empty list is no node."""
    labels: Mapping[str, str] | str | None = None
    """Labels that a node must have, or a selector as `kubectl -l` takes it, such as `rack in (a,b)`."""


@dataclass(frozen=True)
class Pool:
    """Devices that belong to no node. `name` stays the same across restarts, and is not the name of a node."""

    name: str
    devices: Sequence[Device]
    _: KW_ONLY
    nodes: Nodes | Mapping[str, Nodes] = field(default_factory=Nodes)
    """Those that reach the whole pool, or by device name, those that reach each device."""


class Controller:
    """The base class of a controller, which publishes pools that belong to no node. Set `name`, and write `discover`.

    The `Driver` of the same name prepares the devices on a node. Each method may be `async def`, or a plain `def`,
    which runs in a thread. Calls for different devices overlap. The constructor receives each `--driver-option`.
    """

    name: str
    """The driver's name, such as `fabric.example.com`."""

    config_type: type | None = None
    """A dataclass for the claim's opaque parameters. `Grant.config` is then one, and what does not fit is refused."""

    partition_type_attribute: str = ""
    """The string attribute that tells which kind of partition a device with `counters` is, for pool status requests."""

    _on_rescan: Callable[[], None] | None = None

    def discover(self) -> Returns[Sequence[Pool]]:
        """All of the pools. Called at the start, when this replica takes the lead, and after `rescan`."""
        raise DriverError(f"{type(self).__name__} has no discover() method")

    def bind(self, grant: Grant, node: str) -> Returns[Attributes | None]:
        """Attach a device with `binding_conditions` to the node that the scheduler chose. No pod starts before.

        It may be called again for the same grant after a crash. Attributes that it returns are added to
        `grant.device`, for the driver's `prepare` and for `unbind`. After an exception `unbind` is called.
        """
        return None

    def unbind(self, grant: Grant, node: str) -> Returns[None]:
        """Undo `bind`, also one that failed or was cut short. The claim, the device and the node may be gone by now.

        It may be called in another process than `bind`, and more than once. After an exception it is tried again, and
        the device is bound for nobody else until it succeeds.
        """
        return None

    def watch_devices(self) -> Returns[None]:
        """Started when this replica first leads: wait for events here, and call `rescan`. Restarted if it raises."""
        return None

    def device_classes(self) -> Mapping[str, str]:
        """The DeviceClasses that come with the controller, each with its CEL selector."""
        return {self.name: f'device.driver == "{self.name}"'}

    def extended_resources(self) -> Mapping[str, str]:
        """By DeviceClass, the extended resource that it serves to pods without a claim, such as `example.com/gpu`."""
        return {}

    def rescan(self) -> None:
        """Have `discover` called again, and the result published. Safe from any thread."""
        if notify := self._on_rescan:
            notify()
