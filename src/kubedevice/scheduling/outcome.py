"""What became of a pod."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field

from kubedevice.allocator.codes import Code
from kubedevice.model.claims import Allocation, ResourceClaim
from kubedevice.model.core import RequestMapping
from kubedevice.scheduling.pod_info import NodeFit


class Verdict(enum.StrEnum):
    FITS = "fits"
    DOES_NOT_FIT = "does-not-fit"
    ERROR = "error"
    UNDECIDED = "undecided"


@dataclass(frozen=True, slots=True)
class ExtendedClaim:
    """The claim that stands in for a pod's extended resources."""

    claim: ResourceClaim
    mappings: tuple[RequestMapping, ...]


@dataclass(frozen=True, slots=True)
class Outcome:
    verdict: Verdict
    message: str = ""
    node: str = ""
    allocations: dict[str, Allocation] = field(default_factory=dict)
    """By the name in `pod.spec.resourceClaims`."""
    claims: Mapping[str, ResourceClaim] = field(default_factory=dict, compare=False)
    """By the same names, as they were before."""
    extended: ExtendedClaim | None = None
    code: Code | None = None
    """For a cause that has nothing to do with any one node."""
    offer: NodeFit | None = field(default=None, compare=False)
    misses: Mapping[str, int] = field(default_factory=dict, compare=False)
    """If every node was tried in vain, how many gave each reason."""
