"""Whether the devices of a claim are ready for its pod to be bound."""

import math
from typing import NamedTuple

from kubedevice.model.claims import ResourceClaim
from kubedevice.system.clock import seconds_of


class Readiness(NamedTuple):
    failure: str = ""
    deadline: float | None = None
    """While a condition is awaited, when the wait ends, in seconds since the epoch."""


def readiness(claim: ResourceClaim, timeout: float, now: float) -> Readiness:
    allocation = claim.status.allocation
    if allocation is None:
        return Readiness(f"claim {claim.name} is no longer allocated")
    true = {
        (each.driver, each.pool, each.device, each.share_id): {c.type for c in each.conditions if c.status == "True"}
        for each in claim.status.devices
    }
    awaited = ""
    for result in allocation.devices.results:
        met = true.get((result.driver, result.pool, result.device, result.share_id), set())
        device = f"device {result.driver}/{result.pool}/{result.device} of claim {claim.name}"
        if failed := met.intersection(result.binding_failure_conditions):
            return Readiness(f"{device} failed to bind: {min(failed)} is True")
        if unmet := set(result.binding_conditions) - met:
            awaited = f"{min(unmet)} on {device}"
    if not awaited:
        return Readiness()
    deadline = seconds_of(allocation.allocation_timestamp) + timeout if allocation.allocation_timestamp else math.inf
    return Readiness(f"timed out waiting for {awaited}") if now >= deadline else Readiness(deadline=deadline)
