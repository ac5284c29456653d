"""The one value that the API server of 1.30 fills in."""

from typing import TypeVar

from msgspec.structs import replace

from kubedevice.model.legacy.v1alpha2 import DELAYED, ClaimSpec, ResourceClaim, ResourceClaimTemplate
from kubedevice.model.meta import Object

T = TypeVar("T", bound=Object)


def with_defaults(obj: T) -> T:
    if isinstance(obj, ResourceClaim):
        return replace(obj, spec=_claim_spec(obj.spec))
    if isinstance(obj, ResourceClaimTemplate):
        return replace(obj, spec=replace(obj.spec, spec=_claim_spec(obj.spec.spec)))
    return obj


def _claim_spec(spec: ClaimSpec) -> ClaimSpec:
    return replace(spec, allocation_mode=spec.allocation_mode or DELAYED)
