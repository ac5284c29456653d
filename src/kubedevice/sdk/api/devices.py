"""What a driver says of its hardware.

Nothing is checked on construction: the SDK checks each device by itself, so that one bad device does not cost
the node all the others.
"""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Literal

from kubedevice.model.quantity import Quantity
from kubedevice.model.semver import Version

if TYPE_CHECKING:
    from kubedevice.sdk.api.node_resources import NodeResource

Amount = str | int | float | Quantity
Attributes = Mapping[str, str | int | bool | Version]


@dataclass(frozen=True)
class Capacity:
    """A shared device's capacity, with the amounts that a claim may take: a range, or one of `choices`.

    A request is rounded up to the next such amount. A claim that names none takes `default`.
    """

    value: Amount
    _: KW_ONLY
    default: Amount | None = None
    min: Amount | None = None
    max: Amount | None = None
    step: Amount | None = None
    choices: Sequence[Amount] = ()

    def __post_init__(self) -> None:
        _freeze(self, "choices")


@dataclass(frozen=True)
class Counters:
    """A device's part of something that several draw on, as partitions do on a GPU.

    Devices that give the same `name` give the same `total`, and are in use together only while their `used` fits it.
    """

    name: str
    _: KW_ONLY
    total: Mapping[str, Amount]
    used: Mapping[str, Amount]
    compatibility_groups: Sequence[str] = ()
    """Up to two names. Devices are in use together only if all have one in common, or all have none."""

    def __post_init__(self) -> None:
        _freeze(self, "compatibility_groups")


@dataclass(frozen=True)
class Taint:
    """A mark that keeps a device from claims that do not tolerate it. `NoExecute` also evicts the pods that have it."""

    key: str
    _: KW_ONLY
    value: str = ""
    effect: Literal["NoSchedule", "NoExecute"] = "NoSchedule"


@dataclass(frozen=True)
class Device:
    """One device that a driver offers.

    `name` is a DNS label that stays the same across restarts. Several claims at once may hold a `shared` device.
    """

    name: str
    _: KW_ONLY
    attributes: Attributes = field(default_factory=dict)
    capacity: Mapping[str, Amount | Capacity] = field(default_factory=dict)
    taints: Sequence[Taint] = ()
    counters: Sequence[Counters] = ()
    shared: bool = False
    numa_nodes: Sequence[int] = ()
    binding_conditions: Sequence[str] = ()
    binding_failure_conditions: Sequence[str] = ()
    resource: str = ""
    """Its extended resource under the device plugin API; by default `<driver>/device`."""
    plugin_id: str = ""
    """Its id under the device plugin API; by default its name."""
    hardware: Sequence[str] = ()
    """Names for what it stands for, such as a device node's path. Devices with one in common exclude each other."""
    shares_hardware: bool = False
    """Whether it may be held together with other devices of its `hardware` that say the same."""
    node_resources: "Mapping[str, Amount | NodeResource]" = field(default_factory=dict)
    """What it takes of its node's `cpu`, `memory` and the like, which the scheduler then keeps from other pods."""

    def __post_init__(self) -> None:
        for each in ("taints", "counters", "numa_nodes", "binding_conditions", "binding_failure_conditions"):
            _freeze(self, each)
        _freeze(self, "hardware")


@dataclass(frozen=True)
class Health:
    """A driver's report on one device.

    While the device is unhealthy it has `taint`, by default `<driver>/unhealthy` with the effect NoSchedule.
    """

    state: Literal["healthy", "unhealthy", "unknown"] = "healthy"
    message: str = ""
    _: KW_ONLY
    taint: Taint | None = None


def _freeze(value: object, name: str) -> None:
    """So that equality does not depend on the kind of sequence, which the checkpoint does not keep."""
    if isinstance(members := getattr(value, name), list):
        object.__setattr__(value, name, tuple(members))
