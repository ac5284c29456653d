"""Devices with their state and holders. Encoded, these values are what `usage -o json` prints."""

import enum
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from fnmatch import fnmatchcase
from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace

from kubedevice.model.problems import quoted
from kubedevice.model.quantity import Quantity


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
MARKS = (State.HELD, State.PARTLY_HELD, State.BLOCKED, TAINTED_AND_HELD, State.TAINTED, State.UNKNOWN, State.FREE)
"""What a map tells apart, in the order of its legend."""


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

    @property
    def place(self) -> str:
        return self.node or f"pool {self.pool}"

    @property
    def mark(self) -> str:
        is_both = self.state is State.TAINTED and any(not each.admin_access for each in self.holders)
        return TAINTED_AND_HELD if is_both else self.state

    @property
    def title(self) -> str:
        return self.name or f"{self.count} of {self.resource}"


class Usage(Struct, frozen=True):
    """An answer of `usage`: the devices, and warnings about what may be missing."""

    devices: list[DeviceUse]
    warnings: list[str]
    node_labels: Mapping[str, Mapping[str, str]] = {}
    """By node."""
    workloads: Mapping[str, list[tuple[str, str]]] = {}
    """Each workload's pods that have a node, as `namespace/name` with the node."""

    def only(self, nodes: Collection[str], states: Collection[str]) -> "Usage":
        """Keeps the devices in these states, on nodes that match these patterns. Either may be empty, for all."""
        chosen = [
            each
            for each in self.devices
            if (not states or each.state in states)
            and (not nodes or any(fnmatchcase(each.node, pattern) for pattern in nodes))
        ]
        known = {each.node for each in self.devices} if nodes else set()
        missed = [
            f"no node with devices matches {quoted(pattern)}"
            for pattern in nodes
            if not any(fnmatchcase(node, pattern) for node in known)
        ]
        return replace(self, devices=chosen, warnings=[*missed, *self.warnings])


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


def totals(devices: Iterable[DeviceUse]) -> dict[str, int]:
    """How many devices are in each state."""
    counts: Counter[str] = Counter()
    for each in devices:
        counts[each.state] += each.count
    return {state.value: counts[state] for state in State}


def in_words(mark: str) -> str:
    """A mark as a legend spells it."""
    return "tainted and held" if mark == TAINTED_AND_HELD else mark.replace("-", " ")
