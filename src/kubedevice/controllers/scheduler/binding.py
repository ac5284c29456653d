"""The binding cycle's dealings with claims: writing their allocations, and reading their binding conditions."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from kubedevice.controllers.pods import set_status
from kubedevice.controllers.scheduler.cache import SchedulerCache
from kubedevice.kube import Client, NotFound
from kubedevice.model.claims import DELETE_PROTECTION, Allocation, ClaimStatus, ResourceClaim
from kubedevice.model.codec import to_json
from kubedevice.model.core import (
    ExtendedResourceClaimStatus,
    NodeAllocatableClaimStatus,
    Pod,
)
from kubedevice.model.meta import Json
from kubedevice.model.releases import Release
from kubedevice.scheduling.claim_costs import extra_resources
from kubedevice.scheduling.claims import EXTENDED_RESOURCES, owns, reserved
from kubedevice.scheduling.outcome import Outcome
from kubedevice.system.clock import seconds_of


class ClaimBinder:
    """Writes the scheduler's allocations and reservations to claims, and takes them back."""

    def __init__(self, client: Client, cache: SchedulerCache, release: Release) -> None:
        self._client, self._cache, self._release = client, cache, release

    async def pre_bind(self, pod: Pod, outcome: Outcome) -> list[ResourceClaim]:
        """Allocates and reserves the claims of a pod that fits. Returns them as they then are."""
        claims = dict(outcome.claims)
        if extended := outcome.extended:
            claims[EXTENDED_RESOURCES] = claim = self._cache.add_claim(await self._client.create(extended.claim))
            status = ExtendedResourceClaimStatus(extended.mappings, claim.name)
            await set_status(self._client, pod, {"extendedResourceClaimStatus": to_json(status)})
        if outcome.node_allocatable or pod.status.node_costs:  # an earlier attempt may have left some
            await set_status(self._client, pod, _cost_status(pod, outcome.node_allocatable, self._release))
        distinct = {claim.name: (claim, outcome.allocations[entry]) for entry, claim in claims.items()}
        return [await self._reserve(claim, allocation, pod) for claim, allocation in distinct.values()]

    async def _reserve(self, claim: ResourceClaim, allocation: Allocation, pod: Pod) -> ResourceClaim:
        if not claim.status.allocation and DELETE_PROTECTION not in claim.metadata.finalizers:
            metadata = replace(claim.metadata, finalizers=(*claim.metadata.finalizers, DELETE_PROTECTION))
            claim = self._cache.update_claim(await self._client.update(replace(claim, metadata=metadata)))
        return await self._write(reserved(replace(claim, status=replace(claim.status, allocation=allocation)), pod))

    async def unreserve(self, pod: Pod, claim: ResourceClaim) -> None:
        """Takes back the pod's reservation, and with it the allocation if nobody else has one."""
        others = tuple(each for each in claim.status.reserved_for if each.uid != pod.metadata.uid)
        status = replace(claim.status, reserved_for=others)
        if not others:
            by_driver = status.allocation and status.allocation.controller
            status = replace(status, deallocation_requested=True) if by_driver else ClaimStatus()
        await self._write(replace(claim, status=status))

    async def drop_extended_claim(self, pod: Pod) -> None:
        """Deletes the claim that an earlier attempt made for extended resources: it suits only that attempt's node."""
        status = pod.status.extended_resource_claim_status
        claim = self._cache.claims.get((pod.namespace, status.resource_claim_name)) if status else None
        if claim and owns(pod, claim) and not claim.metadata.deletion_timestamp:
            with suppress(NotFound):
                await self.unreserve(pod, claim)
                await self._client.delete(ResourceClaim, claim.name, claim.namespace, claim.metadata.uid)

    async def _write(self, claim: ResourceClaim) -> ResourceClaim:
        return self._cache.update_claim(await self._client.update_status(claim))


def _cost_status(pod: Pod, costs: Sequence[NodeAllocatableClaimStatus], release: Release) -> Json:
    """The patch to a pod's status that says what its claims cost the node."""
    if not release.has_extra_node_resources:
        return {"nodeAllocatableResourceClaimStatuses": to_json(costs) or None}
    return {"extraNodeAllocatableResources": to_json(extra_resources(pod.spec, costs, release)) or None}


class BindingState(NamedTuple):
    """How far a claim's devices are with their binding conditions. With no failure and no deadline, they are ready."""

    failure: str = ""
    deadline: float | None = None
    """While a condition is awaited, when the wait ends, in seconds since the epoch."""


def binding_state(claim: ResourceClaim, timeout: float, now: float) -> BindingState:
    allocation = claim.status.allocation
    if allocation is None:
        return BindingState(f"claim {claim.name} is no longer allocated")
    true = {
        (each.driver, each.pool, each.device, each.share_id): {
            c.type: c.message for c in each.conditions if c.status == "True"
        }
        for each in claim.status.devices
    }
    awaited = ""
    for result in allocation.devices.results:
        met = true.get((result.driver, result.pool, result.device, result.share_id), {})
        device = f"device {result.driver}/{result.pool}/{result.device} of claim {claim.name}"
        if failed := min(met.keys() & result.binding_failure_conditions, default=""):
            return BindingState(f"{device} failed to bind: {failed} is True{met[failed] and f': {met[failed]}'}")
        if unmet := set(result.binding_conditions).difference(met):
            awaited = f"{min(unmet)} on {device}"
    if not awaited:
        return BindingState()
    deadline = seconds_of(allocation.allocation_timestamp) + timeout if allocation.allocation_timestamp else math.inf
    return BindingState(f"timed out waiting for {awaited}") if now >= deadline else BindingState(deadline=deadline)
