"""The node's side of pools that belong to no node: their devices, and its hold on those that a controller has bound."""

import asyncio
import dataclasses
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import count

from kubedevice.kube import ApiError, Client, Conflict, Forbidden, NotFound
from kubedevice.model.claims import DeviceResult, ResourceClaim
from kubedevice.model.core import Lease
from kubedevice.model.meta import true_condition
from kubedevice.model.semver import Version
from kubedevice.model.slices import ResourceSlice, SliceDevice
from kubedevice.sdk.api.devices import Device
from kubedevice.sdk.api.errors import DriverError
from kubedevice.sdk.api.grants import Grant
from kubedevice.sdk.api.settings import Timings
from kubedevice.sdk.dra.claim_status import bind_failures, status_of
from kubedevice.sdk.resourceslice.publisher import NAMESPACE_ANNOTATION, bound_names
from kubedevice.sdk.state.attachments import (
    Attachment,
    AttachmentPhase,
    attachment_in,
    held_by,
    lease_labels,
    lease_name,
)
from kubedevice.system.tasks import backoff

_Key = tuple[str, str]
_Listed = dict[_Key, tuple[ResourceSlice, SliceDevice]]


def device_of(entry: SliceDevice) -> Device:
    """What a driver is told of a published device. `Device` has no place for an attribute that is a list."""
    attributes: dict[str, str | int | bool | Version] = {}
    for name, each in entry.attributes.items():
        values = each.string, each.int_value, each.bool_value, Version(each.version) if each.version else None
        if (value := next((it for it in values if it is not None), None)) is not None:
            attributes[name] = value
    capacity = {name: each.value for name, each in entry.capacity.items()}
    return Device(entry.name, attributes=attributes, capacity=capacity, shared=entry.allow_multiple_allocations)


def why_not_bound(attachment: Attachment | None, claim_uid: str, node: str) -> str:
    """Empty if the record lets this node use the device for the claim."""
    if attachment is None:
        return "no controller has begun to bind it"
    if (attachment.claim.uid, attachment.node) != (claim_uid, node):
        claim = attachment.claim
        return f"it is still bound to {attachment.node} for the claim {claim.namespace}/{claim.name}"
    waiting = {AttachmentPhase.BINDING: "bind() has not returned", AttachmentPhase.UNBINDING: "it is being unbound"}
    return waiting.get(attachment.phase, "")


class RemotePools:
    """Reads the slices that name no node, and the controller's records. Failures are DriverError.

    A device that it gives has `binding_conditions` only if it has such a record.
    """

    def __init__(self, client: Client, driver: str, node: str, timings: Timings) -> None:
        self._client, self._driver, self._node, self._timings = client, driver, node, timings

    async def ready(self, claim: ResourceClaim, results: Sequence[DeviceResult]) -> dict[_Key, Device]:
        """The devices, once they may be prepared. The scheduler waits for that only where it has the gate."""
        started, devices = time.monotonic(), {}
        try:
            listed: _Listed = {}
            for each in sorted(results, key=lambda result: not result.admin_access):
                # A record spares the list, which may be long, and outlasts the device's withdrawal.
                if await self._has_record(each):
                    devices[each.pool, each.device] = await self._once_bound(claim, each, started)
                else:
                    listed = listed or await self._listed()
                    devices[each.pool, each.device] = await self._ready(claim, each, listed, started)
        except ApiError as error:
            raise DriverError(f"cannot look up the devices of a pool that belongs to no node: {error}") from error
        return devices

    async def known(self, claim: ResourceClaim, results: Sequence[DeviceResult]) -> dict[_Key, Device]:
        """The devices as far as they can be told now, for a record that only keeps them from others."""
        devices = {(each.pool, each.device): Device(each.device) for each in results}
        with suppress(ApiError, DriverError):
            listed = await self._listed()
            for key in devices:
                if key in listed and not _is_bound(*listed[key]):
                    devices[key] = device_of(listed[key][1])
                elif (record := await self._record(*key)) and record[1].claim.uid == claim.metadata.uid:
                    devices[key] = _for_the_node(record[1])
        return devices

    async def hold(self, grant: Grant) -> None:
        """From now on the controller does not unbind the device."""
        try:
            while True:
                record = await self._record(grant.pool, grant.device.name)
                why = why_not_bound(record[1] if record else None, grant.claim.uid if grant.claim else "", self._node)
                if why or not record:
                    raise DriverError(self._not_bound(grant.pool, grant.device.name, why))
                with suppress(Conflict, NotFound):
                    await self._client.update(held_by(record[0], self._node))
                    return
        except ApiError as error:
            raise DriverError(f"cannot hold the attachment of {grant.device.name}: {error}") from error

    async def release(self, grant: Grant) -> None:
        """Lets the controller unbind the device. Any may be held, since a damaged checkpoint leaves only its name."""
        if grant.admin or not grant.claim:
            return
        try:
            while record := await self._record(grant.pool, grant.device.name):
                if (record[0].spec.holder_identity, record[1].claim.uid) != (self._node, grant.claim.uid):
                    return
                with suppress(Conflict, NotFound):
                    await self._client.update(held_by(record[0], ""))
                    return
        except ApiError as error:
            if grant.device.binding_conditions or not isinstance(error, Forbidden):
                raise DriverError(f"cannot release the attachment of {grant.device.name}: {error}") from error

    async def held(self) -> list[Attachment]:
        """Those whose records name this node as their holder. None do where it may not list them."""
        selector = ",".join(map("=".join, lease_labels(self._driver, self._node).items()))
        try:
            leases = await self._client.list(Lease, self._client.default_namespace, label_selector=selector)
        except Forbidden:
            return []
        except ApiError as error:
            raise DriverError(f"cannot list the attachments of {self._node}: {error}") from error
        return [attachment_in(each) for each in leases if each.spec.holder_identity == self._node]

    async def _ready(self, claim: ResourceClaim, result: DeviceResult, listed: _Listed, started: float) -> Device:
        key = result.pool, result.device
        if key not in listed:
            raise DriverError(
                f"the device {result.device} is in the pool {result.pool}, but this driver serves {self._node}, "
                "and no controller publishes it"
            )
        source, entry = listed[key]
        if result.admin_access:
            return device_of(entry)
        if not _is_bound(source, entry):
            conditions = status_of(claim, result).conditions
            if unmet := [each for each in result.binding_conditions if not true_condition(conditions, each)]:
                raise DriverError(self._not_bound(*key, f"its condition {unmet[0]} is not true"))
            return device_of(entry)
        if (theirs := source.metadata.annotations.get(NAMESPACE_ANNOTATION)) != self._client.default_namespace:
            raise DriverError(
                f"the controller of {self._driver} runs in the namespace {theirs}, and this driver in "
                f"{self._client.default_namespace}: they must have the same"
            )
        return await self._once_bound(claim, result, started)

    async def _once_bound(self, claim: ResourceClaim, result: DeviceResult, started: float) -> Device:
        for tries in count(1):
            record = await self._record(result.pool, result.device)
            why = why_not_bound(record[1] if record else None, claim.metadata.uid, self._node)
            if record and not why:
                return _for_the_node(record[1])
            if (waited := time.monotonic() - started) >= min(self._timings.bind_retry_wait, self._timings.bind_wait):
                is_late = waited >= self._timings.bind_wait
                is_trying = record is not None and record[1].phase is AttachmentPhase.BINDING
                failure = await self._failure(claim, result) if is_late or not is_trying else ""
                if failure or is_late:
                    why = failure or why
                    break
            await asyncio.sleep(backoff(tries, 0.02, 0.5))
        raise DriverError(self._not_bound(result.pool, result.device, why))

    async def _failure(self, claim: ResourceClaim, result: DeviceResult) -> str:
        """Why the controller's last try has failed, if it has."""
        latest = await self._client.get(ResourceClaim, claim.name, claim.namespace)
        return next((each.message for each in bind_failures(latest, result)), "")

    def _not_bound(self, pool: str, device: str, why: str) -> str:
        return f"the device {device} of the pool {pool} is not bound to {self._node}: {why}"

    async def _listed(self) -> _Listed:
        slices = await self._client.list(ResourceSlice, field_selector=f"spec.driver={self._driver},spec.nodeName=")
        newest_last = sorted(slices, key=lambda each: each.spec.pool.generation)
        return {(each.spec.pool.name, entry.name): (each, entry) for each in newest_last for entry in each.spec.devices}

    async def _has_record(self, result: DeviceResult) -> bool:
        with suppress(Forbidden):
            return not result.admin_access and await self._record(result.pool, result.device) is not None
        return False

    async def _record(self, pool: str, device: str) -> tuple[Lease, Attachment] | None:
        try:
            lease = await self._client.get(Lease, lease_name(self._driver, pool, device))
        except NotFound:
            return None
        return lease, attachment_in(lease)


def _is_bound(source: ResourceSlice, entry: SliceDevice) -> bool:
    return entry.name in bound_names(source)


def _for_the_node(attachment: Attachment) -> Device:
    """The controller keeps overlapping devices apart. Its names for hardware would clash with the node's."""
    return dataclasses.replace(attachment.grant.device, hardware=(), shares_hardware=False, counters=())
