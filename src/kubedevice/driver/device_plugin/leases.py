"""Works out when an allocation has ended, from what the kubelet lists. No I/O.

Two things make absence from the list a poor sign. The kubelet does not list an init container's devices, so those
are taken to be in use for as long as a pod that appeared with them exists. And a kubelet that has just started
lists no pods until it has reached the API server.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from kubedevice.driver.checkpoint import Stamp
from kubedevice.driver.devices import Device
from kubedevice.wire.pod_resources import PodResources

ADMISSION_SECONDS = 10.0
"""The longest that a kubelet is taken to need between two Allocate calls for one pod."""
SETTLE_SECONDS = 2.0
"""After its first pod, the time in which a kubelet learns of the others."""
EMPTY_NODE_SECONDS = 300.0
"""After this, a kubelet that lists no pod is believed."""

DeviceId = tuple[str, str]
"""A resource and an id."""


@dataclass(eq=False)
class Lease:
    uid: str
    devices: dict[DeviceId, Device]
    granted: float
    was_listed: bool = False
    witnesses: frozenset[str] | None = None
    """While it has never been listed: the pods of which one must be its holder."""
    has_failed: bool = False
    """To be released."""
    stamp: Stamp | None = None
    """Of its record as we know it. Another one means that another instance has given the devices out anew."""


@dataclass
class Census:
    """What one run of the kubelet has listed."""

    node_name: str
    started: float
    in_use: set[DeviceId] = field(default_factory=set)
    first_seen: dict[str, float] = field(default_factory=dict)
    """By pod."""
    synced: float | None = None
    has_listed: bool = False

    def record(self, pods: Sequence[PodResources], now: float) -> None:
        held = (each for pod in pods for container in pod.containers for each in container.devices)
        self.in_use = {(each.resource, id) for each in held for id in each.ids}
        arrival = now if self.has_listed else self.started
        self.first_seen = {(name := f"{pod.namespace}/{pod.name}"): self.first_seen.get(name, arrival) for pod in pods}
        self.has_listed = True
        # Static pods are named after the node, and are known without the API server.
        if self.synced is None and any(not pod.name.endswith(f"-{self.node_name}") for pod in pods):
            self.synced = now

    def is_complete(self, now: float) -> bool:
        return now - self.started > EMPTY_NODE_SECONDS or (
            self.synced is not None and now - self.synced >= SETTLE_SECONDS
        )

    def observe(self, leases: Iterable[Lease]) -> None:
        for lease in leases:
            if self.in_use >= lease.devices.keys():
                lease.was_listed, lease.witnesses = True, None
            elif not lease.was_listed and lease.witnesses is None:
                recent = (pod for pod, seen in self.first_seen.items() if seen > lease.granted - 2 * ADMISSION_SECONDS)
                lease.witnesses = frozenset(recent)

    def has_ended(self, lease: Lease, now: float) -> bool:
        if not self.is_complete(now) or not self.in_use.isdisjoint(lease.devices):
            return False
        if lease.was_listed:
            return True
        return now - lease.granted > ADMISSION_SECONDS and self.first_seen.keys().isdisjoint(lease.witnesses or ())


def gives_way(lease: Lease, census: Census | None, now: float) -> bool:
    """For a lease whose device the kubelet hands out again: to a new pod, unless to a later container of the same."""
    if census and not census.in_use.isdisjoint(lease.devices):
        return False
    if census and lease.witnesses and census.first_seen.keys().isdisjoint(lease.witnesses):
        return True
    return lease.was_listed or now - lease.granted > ADMISSION_SECONDS
