"""A driver's entries in a claim's `status.devices`."""

import logging

from msgspec.structs import replace

from kubedevice.driver.holdings import Holding
from kubedevice.kube import ApiError, Client, Conflict
from kubedevice.model.claims import DeviceStatus, ResourceClaim
from kubedevice.model.codec import to_json

log = logging.getLogger(__name__)

_ATTEMPTS = 5


async def report_status(client: Client, driver: str, claim: ResourceClaim, holding: Holding) -> None:
    """A failure is only logged: the devices are ready, and the pod should not wait for their description."""
    entries = _entries(driver, holding)
    if not entries:
        return
    try:
        for attempts_left in reversed(range(_ATTEMPTS)):
            try:
                await _write(client, driver, claim, entries)
                return
            except Conflict:
                if not attempts_left:
                    raise
            claim = await client.get(ResourceClaim, claim.name, claim.namespace)
            if claim.metadata.uid != holding.claim.uid:
                return
    except ApiError as error:
        log.warning("cannot report device status in the claim %s: %s", claim.full_name, error)


def _entries(driver: str, holding: Holding) -> list[DeviceStatus]:
    by_identity = {
        (each.grant.pool, each.grant.device.name, each.grant.share_id or ""): each.outcome.status
        for each in holding.held
        if each.outcome.status
    }
    return [
        replace(status, driver=driver, pool=pool, device=device, share_id=share_id)
        for (pool, device, share_id), status in by_identity.items()
    ]


async def _write(client: Client, driver: str, claim: ResourceClaim, entries: list[DeviceStatus]) -> None:
    """A merge patch replaces the whole list, so other drivers' entries go along, guarded by the version."""
    if entries != [each for each in claim.status.devices if each.driver == driver]:
        others = [each for each in claim.status.devices if each.driver != driver]
        patch = {
            "metadata": {"resourceVersion": claim.metadata.resource_version},
            "status": {"devices": to_json(others + entries)},
        }
        await client.patch(ResourceClaim, claim.name, patch, claim.namespace, status=True)
