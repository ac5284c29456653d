"""Works out when an allocation has ended. No I/O.

Pod resources show most of it, but not an init container's devices, and a kubelet that has just started lists no pods
until it has reached the API server. The kubelet's checkpoint has neither gap, but keeps an ended pod until it is next
written. Without it, an unlisted device is taken to be in use for as long as a pod that appeared with it exists.
"""

import time
from collections.abc import Iterable, Sequence
from functools import cached_property

from msgspec import Struct, field

from kubedevice.sdk.api.devices import Device
from kubedevice.sdk.api.settings import Timings
from kubedevice.sdk.state.checkpoint import Stamp
from kubedevice.wire.pod_resources import PodResources

DeviceId = tuple[str, str]
"""A resource and an id."""
Assignment = tuple[str, frozenset[str]]
"""A resource, and the ids that one container has of it."""


class Allocation(Struct, eq=False):
    """The devices that the kubelet gave to one container, and what has been seen of them since."""

    uid: str
    devices: dict[DeviceId, Device]
    granted: float = field(default_factory=time.monotonic)
    was_listed: bool = False
    was_offered: bool = False
    """The kubelet has since named one of its devices as free."""
    owners: frozenset[str] | None = None
    """For an init container's, which is never listed: the pods of which one must be its owner. None before any list."""
    earlier_owners: frozenset[str] = frozenset()
    """The owners of the allocations that gave way to it. A pod that returns under its old name does not look new."""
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

    @property
    def is_surely_over(self) -> bool:
        """If its device is handed out again and is not listed: only a pod that is being admitted passes devices on."""
        return self.ended is not None or self.was_listed or self.was_offered

    @property
    def label(self) -> str:
        """Its devices, as messages name them."""
        return ", ".join(self.names)

    def is_in(self, source: "PodResourcesSnapshot | KubeletCheckpoint | None") -> bool:
        """Whether the source names one of its devices as in use."""
        return source is not None and not source.in_use.isdisjoint(self.devices)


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
    """What one run of the kubelet has listed through pod resources."""

    node_name: str
    started: float
    timings: Timings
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

    def update(self, pods: Sequence[PodResources], now: float) -> None:
        self.assignments, self.pods = set(), {}
        for pod in pods:
            for devices in (container.devices for container in pod.containers):
                for resource in {each.resource for each in devices}:
                    ids = frozenset(id for each in devices if each.resource == resource for id in each.ids)
                    self.assignments.add((resource, ids))
                    self.pods.update({(resource, id): f"{pod.namespace}/{pod.name}" for id in ids})
        self.in_use = set(self.pods)
        arrival = now if self.has_listed else self.started
        self.first_seen = {(name := f"{pod.namespace}/{pod.name}"): self.first_seen.get(name, arrival) for pod in pods}
        self.has_listed = True
        # Static pods are named after the node, and are known without the API server.
        if self.synced is None and any(not pod.name.endswith(f"-{self.node_name}") for pod in pods):
            self.synced = now
        # One that has listed no pod of the API server may be cut off from it, for however long.
        self.is_complete = self.synced is not None and now - self.synced >= self.timings.pod_sync

    def observe(self, allocations: Iterable[Allocation]) -> None:
        for allocation in allocations:
            if self.in_use >= allocation.devices.keys():
                allocation.was_listed, allocation.owners = True, None
            elif not allocation.was_listed and allocation.owners is None:
                since = allocation.granted - 2 * self.timings.admission
                recent = {pod for pod, seen in self.first_seen.items() if seen > since}
                suspects = recent | (allocation.earlier_owners & self.first_seen.keys())
                allocation.owners = frozenset(suspects or self.first_seen)


class Evidence(Struct, frozen=True):
    """What the kubelet has said at one moment. Either source is None while it cannot be read."""

    snapshot: PodResourcesSnapshot | None
    checkpoint: KubeletCheckpoint | None
    now: float
    timings: Timings

    def has_ended(self, allocation: Allocation) -> bool:
        """Whether the allocation's pod has ended. False when in doubt."""
        snapshot, checkpoint = self.snapshot, self.checkpoint
        if allocation.ended is not None:
            return True
        if allocation.is_in(snapshot):
            return False
        if snapshot and snapshot.is_complete and allocation.was_listed:
            return True
        if checkpoint and allocation.is_in(checkpoint):
            if checkpoint.can_refresh:
                return False
        elif checkpoint and checkpoint.as_of > allocation.granted + self.timings.recording:
            return True
        owners = allocation.owners
        return owners is not None and self._are_gone(owners) and self._is_past_admission(allocation)

    def gives_way(self, allocation: Allocation) -> bool:
        """Whether a device that the kubelet hands out again goes to a new pod, and not to a later container.

        The checkpoint must have been refreshed during this call of Allocate.
        """
        if allocation.ended is None and allocation.is_in(self.snapshot):
            return False
        if allocation.is_surely_over:
            return True
        if allocation.is_in(self.checkpoint):
            return False
        if self.checkpoint and self.checkpoint.as_of > allocation.granted:
            return True
        return bool(allocation.owners and self._are_gone(allocation.owners)) or self._is_past_admission(allocation)

    def _is_past_admission(self, allocation: Allocation) -> bool:
        return self.now - allocation.granted > self.timings.admission

    def _are_gone(self, pods: Iterable[str]) -> bool:
        return bool(self.snapshot and self.snapshot.is_complete and self.snapshot.first_seen.keys().isdisjoint(pods))
