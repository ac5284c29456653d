"""What became of a pod."""

import enum
from dataclasses import dataclass, field

from kubedevice.model.claims import Allocation, ResourceClaim
from kubedevice.model.core import RequestMapping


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
    extended: ExtendedClaim | None = None
