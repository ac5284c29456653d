"""What the scheduler answers: a `Status` or a `NodeFit` for one node, and an `Outcome` for the pod."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from kubedevice.allocator import Demand, Solution
from kubedevice.model.claims import Allocation, ResourceClaim
from kubedevice.model.core import NodeAllocatableClaimStatus, Pod, RequestMapping
from kubedevice.model.meta import Object
from kubedevice.model.releases import Release

DEPENDS_ON = "depends-on"
NOT_EVALUATED = "not-evaluated"
"""The code of an undecided pod whose answer rests on something that we lack or do not model."""


class Status(Struct, frozen=True):
    """Why a plugin refuses a node. Compare it or read its fields: the message is only for people."""

    message: str
    """In kube-scheduler's words, where it has any."""
    resolvable: bool = False
    """Whether removing pods from the node could help."""
    transient: bool = False
    """Whether a device search that ends so may end otherwise once more devices are taken."""

    def in_release(self, release: Release) -> "Status":
        """As the kube-scheduler of that release would report it."""
        return self


class NodeFit(NamedTuple):
    """The devices with which a node would serve the pod."""

    demand: Demand
    solution: Solution
    mappings: tuple[RequestMapping, ...]
    """Not empty if the demand's last claim stands in for extended resources."""


class Verdict(enum.StrEnum):
    """Whether a pod would run."""

    FITS = "fits"
    DOES_NOT_FIT = "does-not-fit"
    ERROR = "error"
    UNDECIDED = "undecided"


@dataclass(frozen=True, slots=True)
class ExtendedClaim:
    """The claim that stands in for a pod's extended resources."""

    claim: ResourceClaim
    mappings: tuple[RequestMapping, ...]


@dataclass(slots=True)  # never changed once it is given out; a frozen one takes six times as long to make
class Outcome:
    """The decision on one pod: its node and devices, or why it has none."""

    verdict: Verdict
    message: str = ""
    node: str = ""
    """Where it goes. An undecided pod has one if it fits as far as we evaluated."""
    allocations: dict[str, Allocation] = field(default_factory=dict)
    """By the name in `pod.spec.resourceClaims`."""
    claims: Mapping[str, ResourceClaim] = field(default_factory=dict, compare=False)
    """The pod's claims by the same names, as they were before."""
    extended: ExtendedClaim | None = None
    code: str | None = None
    """For a cause that has nothing to do with any one node."""
    fit: NodeFit | None = field(default=None, compare=False)
    misses: Mapping[Status, int] = field(default_factory=dict, compare=False)
    """If every node was tried in vain, how many gave each status."""
    victims: tuple[Pod, ...] = ()
    """The pods that are preempted to make room, the most important first."""
    updates: tuple[Object, ...] = ()
    """Other objects as binding the pod leaves them, such as its volumes."""
    node_allocatable: tuple[NodeAllocatableClaimStatus, ...] = ()
    """What its claims cost the node."""
    is_final: bool = False
    """Whether a refused pod gets no further turn by itself, as is so in a gang."""

    def charged(self, pod: Pod) -> Pod:
        """The pod with that cost in its status, by which a snapshot counts it."""
        if not self.node_allocatable:
            return pod
        return replace(pod, status=replace(pod.status, node_allocatable_resource_claim_statuses=self.node_allocatable))
