"""A driver's entries in a claim's `status.devices`."""

import logging
from collections.abc import Iterable, Mapping
from contextlib import suppress

from msgspec.structs import replace

from kubedevice.kube import ApiError, Client, Conflict, NotFound
from kubedevice.model.claims import DeviceResult, DeviceStatus, ResourceClaim
from kubedevice.model.codec import to_json
from kubedevice.model.meta import Condition
from kubedevice.sdk.state.grants import holds_exactly, results_of
from kubedevice.sdk.state.prepared import Done, PreparedClaim
from kubedevice.system.clock import timestamp

log = logging.getLogger(__name__)

BIND_FAILED = "BindFailed"
"""The reason of a failure condition."""
_ATTEMPTS = 5
_LONGEST_MESSAGE = 1024

_Identity = tuple[str, str, str]
Entries = Mapping[_Identity, DeviceStatus]


def entries_of(prepared: PreparedClaim, results: Iterable[DeviceResult]) -> Entries:
    """What the driver has said of each device, and the binding conditions of those that are bound."""
    entries = {}
    for held, result in zip(prepared.devices, results, strict=True):
        status = held.result.status or DeviceStatus()
        met = [Condition(each, "True", reason="Bound") for each in result.binding_conditions if Done.BIND in held.done]
        if held.result.status or met:
            own = [each for each in status.conditions if each.type not in result.binding_conditions]
            entries[_identity(result)] = replace(status, conditions=(*met, *own))
    return entries


def failure_entries(results: Iterable[DeviceResult], message: str) -> Entries:
    """One true failure condition makes the scheduler give up the whole allocation."""
    return {
        _identity(each): DeviceStatus(
            conditions=(Condition(failed, "True", reason=BIND_FAILED, message=message[:_LONGEST_MESSAGE]),)
        )
        for each in results
        for failed in each.binding_failure_conditions[:1]
    }


def status_of(claim: ResourceClaim, result: DeviceResult) -> DeviceStatus:
    """What the claim's status says of one of its devices."""
    entries = (each for each in claim.status.devices if each.driver == result.driver)
    return next((each for each in entries if _identity(each) == _identity(result)), DeviceStatus())


def bind_failures(claim: ResourceClaim, result: DeviceResult) -> list[Condition]:
    """The conditions by which we have said that the device could not be bound."""
    return [each for each in status_of(claim, result).conditions if (each.reason, each.status) == (BIND_FAILED, "True")]


def awaits_binding(claim: ResourceClaim, driver: str) -> bool:
    """Whether the scheduler still waits to hear from the driver."""
    true = {
        (_identity(entry), each.type)
        for entry in claim.status.devices
        for each in entry.conditions
        if entry.driver == driver and each.status == "True"
    }
    results = results_of(claim, driver)
    failed = any((_identity(each), name) in true for each in results for name in each.binding_failure_conditions)
    return not failed and any(
        (_identity(each), name) not in true for each in results for name in each.binding_conditions
    )


async def fetch_claim(client: Client, namespace: str, name: str, uid: str) -> ResourceClaim | None:
    """None only if the server says that it is gone. Raises ApiError."""
    try:
        claim = await client.get(ResourceClaim, name, namespace)
    except NotFound:
        return None
    return claim if claim.metadata.uid == uid else None


async def report_status(client: Client, driver: str, claim: ResourceClaim, prepared: PreparedClaim) -> None:
    """Writes the claim's device status. A failure is only logged: the pod should not wait for a description."""
    try:
        await write_status(client, driver, claim, entries_of(prepared, results_of(claim, driver)))
    except ApiError as error:
        log.warning("cannot report device status in the claim %s: %s", claim.full_name, error)


async def report_again(client: Client, driver: str, prepared: PreparedClaim) -> None:
    """Writes a status that has changed since the prepare, if the claim still has these devices. Raises ApiError."""
    claim = await fetch_claim(client, prepared.claim.namespace, prepared.claim.name, prepared.claim.uid)
    if claim and holds_exactly(prepared, results := results_of(claim, driver)):
        with suppress(NotFound):
            await write_status(client, driver, claim, entries_of(prepared, results))


async def write_status(client: Client, driver: str, claim: ResourceClaim, entries: Entries) -> None:
    """Writes the entries, unless the claim has been replaced or allocated anew meanwhile. Raises ApiError."""
    latest = claim
    for _ in range(_ATTEMPTS - 1):
        with suppress(Conflict):
            return await _write(client, driver, latest, entries)
        latest = await client.get(ResourceClaim, claim.name, claim.namespace)
        if (latest.metadata.uid, latest.status.allocation) != (claim.metadata.uid, claim.status.allocation):
            return None
    return await _write(client, driver, latest, entries)


async def _write(client: Client, driver: str, claim: ResourceClaim, entries: Entries) -> None:
    """A merge patch replaces the whole list, so the other entries go along, guarded by the version."""
    present = {_identity(each): each for each in claim.status.devices if each.driver == driver}
    wanted = {
        key: replace(_merged(entry, present.get(key)), driver=driver, pool=key[0], device=key[1], share_id=key[2])
        for key, entry in entries.items()
    }
    if present | wanted != present:
        others = [each for each in claim.status.devices if each.driver != driver]
        patch = {
            "metadata": {"resourceVersion": claim.metadata.resource_version},
            "status": {"devices": to_json([*others, *(present | wanted).values()])},
        }
        await client.patch(ResourceClaim, claim.name, patch, claim.namespace, status=True)


def _merged(entry: DeviceStatus, present: DeviceStatus | None) -> DeviceStatus:
    """Conditions of other types stay, since a controller may have set them. So does the time of an unchanged one."""
    conditions = {each.type: each for each in present.conditions} if present else {}
    for each in entry.conditions:
        old = conditions.get(each.type)
        since = old.last_transition_time if old and old.status == each.status else timestamp()
        conditions[each.type] = replace(each, last_transition_time=since)
    return replace(entry, conditions=tuple(conditions.values()))


def _identity(device: DeviceResult | DeviceStatus) -> _Identity:
    return device.pool, device.device, device.share_id
