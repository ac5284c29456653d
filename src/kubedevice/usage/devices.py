"""Devices with their state and holders. Encoded, these values are what `usage -o json` prints."""

import enum
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from kubedevice.allocator import IndexedSlice
from kubedevice.model.meta import NamespacedName
from kubedevice.model.quantity import Quantity

DeviceId = tuple[str, str, str]
"""A driver, a pool and a device."""


class State(enum.StrEnum):
    """Whether a device is in use, and if not whether it can be."""

    FREE = "free"
    HELD = "held"
    PARTLY_HELD = "partly-held"
    BLOCKED = "blocked"
    """Nobody holds it, but it overlaps a device that is held."""
    TAINTED = "tainted"
    UNKNOWN = "unknown"
    """Whoever might hold it is hidden from this account."""


TAINTED_AND_HELD = "tainted-held"
CORDONED, UNREACHABLE = "cordoned", "unreachable"
MARKS = (
    State.HELD,
    State.PARTLY_HELD,
    State.BLOCKED,
    TAINTED_AND_HELD,
    State.TAINTED,
    State.UNKNOWN,
    CORDONED,
    UNREACHABLE,
    State.FREE,
)
"""What a map and the totals tell apart, in their order. A free device on a node that takes no pods has the node's."""


class _Value(Struct, frozen=True, rename="camel", omit_defaults=True, gc=False):
    pass


class Holder(_Value, frozen=True):
    """Who holds a device: a claim, or under the device plugin API a pod. A kubelet gives one for each container."""

    namespace: str
    pods: tuple[str, ...]
    claim: str = ""
    container: str = ""
    replica: str = ""
    """Of a device that a plugin offers several times."""
    capacity: dict[str, Quantity] = {}
    admin_access: bool = False


class DeviceTaint(_Value, frozen=True):
    """A taint on a device, and where it comes from."""

    key: str
    effect: str
    value: str = ""
    source: str = ""

    def __str__(self) -> str:
        return f"{self.key}{'=' * bool(self.value)}{self.value}:{self.effect}"


UNHEALTHY = DeviceTaint("unhealthy", "NoSchedule", source="the kubelet, which does not offer it")
"""The device plugin API has no taints, but this is what its health amounts to."""


class DeviceUse(_Value, frozen=True):
    """One device with its state and holders, or a number of a plugin's devices that are only counted."""

    node: str
    """Empty if it serves several nodes."""
    name: str
    """Empty for a plugin's devices that are only counted."""
    state: State
    holders: tuple[Holder, ...]
    taints: tuple[DeviceTaint, ...]
    driver: str = ""
    pool: str = ""
    resource: str = ""
    count: int = 1
    blocked_by: tuple[str, ...] = ()
    published: bool = True
    attributes: dict[str, object] = {}
    capacity: dict[str, Quantity] = {}
    node_state: str = ""
    """CORDONED, or UNREACHABLE for a node that is that or not ready."""
    device_classes: tuple[str, ...] = ()
    """All that select it."""
    class_name: str = field(default="", name="class")
    """The one line of the totals in which a report counts it."""

    @property
    def id(self) -> DeviceId:
        return self.driver, self.pool, self.name

    @property
    def place(self) -> str:
        return self.node or f"pool {self.pool}"

    @property
    def mark(self) -> str:
        if self.state is State.FREE:
            return self.node_state or self.state
        is_both = self.state is State.TAINTED and any(not each.admin_access for each in self.holders)
        return TAINTED_AND_HELD if is_both else self.state

    @property
    def title(self) -> str:
        return self.name or f"{self.count} of {self.resource}"


class HoldingPod(NamedTuple):
    """What a report groups a pod by."""

    owner: str
    """Its top workload, or else itself, as `Kind namespace/name`."""
    labels: Mapping[str, str]


class NodeRoom(NamedTuple):
    """What one node can still take of one class."""

    largest: int
    """The most devices, among SIZES, with which a pod fits. It is 0 if none does."""
    largest_without_requests: int
    stranded: int = 0
    cause: str = ""
    """Why those free devices are stranded: one of CAUSES."""


SIZES = (1, 2, 4, 8)
CAUSES = ("cpu", "memory", "pods", "taints")


class ClassRoom(NamedTuple):
    """What the nodes can still take of one DeviceClass or extended resource, and the pod by which that is measured."""

    requests: dict[str, Quantity]
    """The pod's, for each device."""
    tolerations: tuple[str, ...]
    nodes: dict[str, NodeRoom]


class Usage(Struct, frozen=True):
    """All that is known of the devices, and warnings about what may be missing."""

    devices: list[DeviceUse]
    warnings: list[str]
    node_labels: Mapping[str, Mapping[str, str]] = {}
    """By node."""
    workloads: Mapping[str, list[tuple[str, str]]] = {}
    """Each workload's pods that have a node, as `namespace/name` with the node."""
    pods: Mapping[NamespacedName, HoldingPod] = {}
    """Those that hold devices."""
    partitions: Mapping[DeviceId, tuple[IndexedSlice, int]] = {}
    """The devices that draw on counters, each with its slice and its position there."""
    classes: Mapping[str, str] = {}
    """The DeviceClasses, each with the extended resource that it serves, if any."""
    room: Mapping[str, ClassRoom] | None = None
    """By DeviceClass or extended resource. None if too little of the cluster is seen."""


def with_taints(state: State, taints: Iterable[DeviceTaint]) -> State:
    """The state, or TAINTED if a taint keeps pods away. A taint with any other effect only informs."""
    return State.TAINTED if any(each.effect in ("NoSchedule", "NoExecute") for each in taints) else state


def doubted(device: DeviceUse) -> DeviceUse:
    """The device as it is shown when something that we cannot see may hold it: unknown in place of free."""
    return replace(device, state=State.UNKNOWN) if device.state is State.FREE else device


def in_order(devices: Iterable[DeviceUse]) -> list[DeviceUse]:
    """Sorts devices by node. gpu-2 comes before gpu-10, and pools of several nodes come last."""
    return sorted(
        devices, key=lambda d: (not d.node, _padded(d.place), d.driver or d.resource, d.pool, _padded(d.name))
    )


@lru_cache(maxsize=4096)
def _padded(name: str) -> str:
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(12), name)


def by_place(devices: Iterable[DeviceUse]) -> dict[str, list[DeviceUse]]:
    """Groups devices by node, or by pool if that serves several nodes."""
    places = defaultdict(list)
    for each in devices:
        places[each.place].append(each)
    return places


def by_class(devices: Iterable[DeviceUse]) -> dict[str, list[DeviceUse]]:
    """Groups devices by their line of the totals, in the order of its name."""
    classes = defaultdict(list)
    for each in devices:
        classes[each.class_name].append(each)
    return dict(sorted(classes.items()))


def by_state(devices: Iterable[DeviceUse]) -> dict[str, int]:
    """How many devices are in each state, whatever their class and their node."""
    counts: Counter[str] = Counter()
    for each in devices:
        counts[each.state] += each.count
    return {state.value: counts[state] for state in State}


def in_words(mark: str) -> str:
    """A mark as a legend spells it."""
    return "tainted and held" if mark == TAINTED_AND_HELD else mark.replace("-", " ")
