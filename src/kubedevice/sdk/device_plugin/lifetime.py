"""Works out when an allocation has ended. No I/O.

Pod resources show most of it, but not an init container's devices, and a kubelet that has just started lists no pods
until it has reached the API server. The kubelet's checkpoint has neither gap, but keeps an ended pod until it is next
written. Without it, an unlisted device is taken to be in use for as long as a pod that appeared with it exists.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property

from msgspec import Struct, field

from kubedevice.sdk.api.devices import Device
from kubedevice.sdk.state.checkpoint import Stamp
from kubedevice.wire.pod_resources import PodResources

ADMISSION_SECONDS = 10.0
"""The longest that a kubelet is taken to need between two Allocate calls for one pod."""
RECORDING_SECONDS = 1.0
"""And to take note of an answer."""
SETTLE_SECONDS = 2.0
"""After its first pod, the time in which a kubelet learns of the others."""

DeviceId = tuple[str, str]
"""A resource and an id."""
Assignment = tuple[str, frozenset[str]]
"""A resource, and the ids that one container has of it."""


class Allocation(Struct, eq=False):
    uid: str
    devices: dict[DeviceId, Device]
    granted: float
    was_listed: bool = False
    was_offered: bool = False
    """The kubelet has since named one of its devices as free."""
    witnesses: frozenset[str] | None = None
    """While it has never been listed: the pods of which one must be its holder. None until a list has been seen."""
    forerunners: frozenset[str] = frozenset()
    """The witnesses of the leases that gave way to it. A pod that returns under its old name does not look new."""
    ended: float | None = None
    """When its release began."""
    failure: str = ""
    """Why it cannot be released."""
    workers: int = 0
    """While there are any, its record is theirs to change."""
    stamp: Stamp | None = None
    """Of its record as we know it. Another one means that another instance has given the devices out anew."""

    @property
    def names(self) -> list[str]:
        return [each.name for each in self.devices.values()]


class KubeletCheckpoint(Struct, frozen=True, dict=True):
    """What the kubelet's checkpoint says."""

    assignments: frozenset[Assignment]
    as_of: float = float("-inf")
    """It is known to have been true at this time or later."""
    can_refresh: bool = True
    """Otherwise it may name an ended pod's devices for good."""

    @cached_property
    def in_use(self) -> set[DeviceId]:
        return {(resource, id) for resource, ids in self.assignments for id in ids}


class PodResourcesSnapshot(Struct):
    """What one run of the kubelet has listed."""

    node_name: str
    started: float
    assignments: set[Assignment] = field(default_factory=set)
    pods: dict[DeviceId, str] = field(default_factory=dict)
    """The holder of each device."""
    in_use: set[DeviceId] = field(default_factory=set)
    first_seen: dict[str, float] = field(default_factory=dict)
    """By pod."""
    synced: float | None = None
    has_listed: bool = False
    is_complete: bool = False
    """Whether the last list can be trusted to name every pod. Waiting does not make an early one so."""

    def record(self, pods: Sequence[PodResources], now: float) -> None:
        self.assignments = {
            (resource, frozenset(id for each in container.devices if each.resource == resource for id in each.ids))
            for pod in pods
            for container in pod.containers
            for resource in {each.resource for each in container.devices}
        }
        self.pods = {
            (each.resource, id): f"{pod.namespace}/{pod.name}"
            for pod in pods
            for container in pod.containers
            for each in container.devices
            for id in each.ids
        }
        self.in_use = set(self.pods)
        arrival = now if self.has_listed else self.started
        self.first_seen = {(name := f"{pod.namespace}/{pod.name}"): self.first_seen.get(name, arrival) for pod in pods}
        self.has_listed = True
        # Static pods are named after the node, and are known without the API server.
        if self.synced is None and any(not pod.name.endswith(f"-{self.node_name}") for pod in pods):
            self.synced = now
        # One that has listed no pod of the API server may be cut off from it, for however long.
        self.is_complete = self.synced is not None and now - self.synced >= SETTLE_SECONDS

    def observe(self, leases: Iterable[Allocation]) -> None:
        for lease in leases:
            if self.in_use >= lease.devices.keys():
                lease.was_listed, lease.witnesses = True, None
            elif not lease.was_listed and lease.witnesses is None:
                recent = {pod for pod, seen in self.first_seen.items() if seen > lease.granted - 2 * ADMISSION_SECONDS}
                suspects = recent | (lease.forerunners & self.first_seen.keys())
                lease.witnesses = frozenset(suspects or self.first_seen)


def is_held(lease: Allocation, census: PodResourcesSnapshot | None, record: KubeletCheckpoint | None) -> bool:
    """Whether the kubelet says so."""
    return any(each and not each.in_use.isdisjoint(lease.devices) for each in (census, record))


def has_ended(
    lease: Allocation, census: PodResourcesSnapshot | None, record: KubeletCheckpoint | None, now: float
) -> bool:
    """False when in doubt."""
    if lease.ended is not None:
        return True
    if is_held(lease, census, None):
        return False
    if census and census.is_complete and lease.was_listed:
        return True
    if record and is_held(lease, None, record):
        if record.can_refresh:
            return False
    elif record and record.as_of > lease.granted + RECORDING_SECONDS:
        return True
    if not census or not census.is_complete or lease.witnesses is None:
        return False
    return now - lease.granted > ADMISSION_SECONDS and census.first_seen.keys().isdisjoint(lease.witnesses)


def is_surely_over(lease: Allocation) -> bool:
    """If its device is handed out again and is not listed: only a pod that is being admitted passes devices on."""
    return lease.ended is not None or lease.was_listed or lease.was_offered


def gives_way(
    lease: Allocation, census: PodResourcesSnapshot | None, record: KubeletCheckpoint | None, now: float
) -> bool:
    """For a lease whose device the kubelet hands out again: to a new pod, unless to a later container of the same.

    `record` must have been refreshed during this call of Allocate.
    """
    if lease.ended is None and is_held(lease, census, None):
        return False
    if is_surely_over(lease):
        return True
    if is_held(lease, None, record):
        return False
    if record and record.as_of > lease.granted:
        return True
    if census and census.is_complete and lease.witnesses and census.first_seen.keys().isdisjoint(lease.witnesses):
        return True
    return now - lease.granted > ADMISSION_SECONDS
