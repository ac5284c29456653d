"""The values that the API server fills in."""

from typing import TypeVar

from msgspec.structs import replace

from kubedevice.model.claims import ClaimSpec, Request, RequestSpec, ResourceClaim, ResourceClaimTemplate
from kubedevice.model.core import Taint
from kubedevice.model.meta import LegacyObject, Object
from kubedevice.model.slices import DeviceTaintRule, ResourceSlice

T = TypeVar("T", bound=Object)
W = TypeVar("W", bound=RequestSpec)


def with_defaults(obj: T, now: str = "") -> T:
    """`now` is the time for taints that have none. Offline there is no such time, and they stay without."""
    if isinstance(obj, ResourceClaim):
        return replace(obj, spec=_claim_spec(obj.spec))
    if isinstance(obj, ResourceClaimTemplate):
        return replace(obj, spec=replace(obj.spec, spec=_claim_spec(obj.spec.spec)))
    if now and isinstance(obj, DeviceTaintRule):
        return replace(obj, spec=replace(obj.spec, taint=_taint(obj.spec.taint, now)))
    if now and isinstance(obj, ResourceSlice):
        devices = (replace(each, taints=tuple(_taint(t, now) for t in each.taints)) for each in obj.spec.devices)
        return replace(obj, spec=replace(obj.spec, devices=tuple(devices)))
    if isinstance(obj, LegacyObject):
        from kubedevice.model.legacy import defaults

        return defaults.with_defaults(obj)
    return obj


def _taint(taint: Taint, now: str) -> Taint:
    return replace(taint, time_added=taint.time_added or now)


def _claim_spec(spec: ClaimSpec) -> ClaimSpec:
    return replace(spec, devices=replace(spec.devices, requests=tuple(map(_request, spec.devices.requests))))


def _request(request: Request) -> Request:
    exactly = _wish(request.exactly) if request.exactly else None
    return replace(request, exactly=exactly, first_available=tuple(map(_wish, request.first_available)))


def _wish(wish: W) -> W:
    mode = wish.allocation_mode or "ExactCount"
    count = wish.count or int(mode == "ExactCount")
    tolerations = tuple(replace(each, operator=each.operator or "Equal") for each in wish.tolerations)
    return replace(wish, allocation_mode=mode, count=count, tolerations=tolerations)
