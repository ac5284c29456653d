"""Repairs what a reboot, a damaged checkpoint or a forgetful kubelet has left, by looking at the claims."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

import msgspec

from kubedevice.kube import ApiError, Client
from kubedevice.model.claims import Allocation, ClaimStatus, DeviceAllocation, DeviceResult, ResourceClaim
from kubedevice.model.meta import ObjectMeta
from kubedevice.model.problems import InputError
from kubedevice.sdk.api.devices import Device
from kubedevice.sdk.api.errors import DriverError, Taken, message_of
from kubedevice.sdk.api.grants import Grant
from kubedevice.sdk.context import DriverContext
from kubedevice.sdk.dra.claim_status import fetch_claim, report_status
from kubedevice.sdk.dra.finder import DeviceFinder, Find
from kubedevice.sdk.state.gc import GarbageCollector
from kubedevice.sdk.state.grants import grants_of, holder_of, holds_exactly, results_of
from kubedevice.sdk.state.prepared import (
    PLUGIN_UID_PREFIX,
    Api,
    Phase,
    PreparedClaim,
    PreparedDevice,
    api_of,
    safe_token,
)
from kubedevice.system.clock import has_rebooted
from kubedevice.wire.dra_manager_state import FILE_NAME, read_claims
from kubedevice.wire.values import ClaimRef, ResponseDevice

log = logging.getLogger(__name__)

T = TypeVar("T")


class Recovery:
    """Compares the checkpoint with the claims, as the `Holders` of DRA's garbage collector.

    A claim that is gone proves little, since the containers of a pod that was deleted by force outlive it. Its devices
    are released only once the kubelet's checkpoint no longer lists it, or the node has rebooted.
    """

    def __init__(self, context: DriverContext, client: Client, finder: DeviceFinder) -> None:
        self._driver, self._node, self._state = context.driver.name, context.node_name, context.state
        self._client = client
        self._finder, self._timings = finder, context.settings.timings
        self._kubelet_state = context.paths.kubelet_dir / FILE_NAME
        self.gc = GarbageCollector(context.state, self, context.settings.timings)

    async def making_room(self, work: Callable[[], Awaitable[T]]) -> T:
        """Does work that takes devices, and again if their holder turns out to be gone. Hold no claim's lock."""
        await self.rebuild()  # until then we do not know what the damaged records' claims hold
        while True:
            try:
                return await work()
            except Taken as refusal:
                try:
                    released = [await self.release_if_orphaned(uid) for uid in refusal.holders]
                except (DriverError, OSError, ApiError) as error:
                    raise Taken(f"{refusal}: {message_of(error)}", refusal.holders) from error
                if not any(released):
                    raise

    async def lost_record(self, ref: ClaimRef) -> PreparedClaim | None:
        """What the claim holds by its allocation, if its record is damaged."""
        if self._state.get(ref.uid) or safe_token(ref.uid) not in self._state.damaged:
            return None
        claim = await self.fetch(ref.namespace, ref.name, ref.uid)
        return (claim and await self._rebuilt(claim)) or await self._left_on_the_node(safe_token(ref.uid))

    async def fetch(self, namespace: str, name: str, uid: str) -> ResourceClaim | None:
        return await fetch_claim(self._client, namespace, name, uid)

    async def release_if_orphaned(self, uid: str) -> bool:
        """Whether the claim holds nothing now."""
        async with self._state.lock(uid):
            if prepared := self._state.get(uid):
                return api_of(prepared.claim) is Api.DRA and await self._review(prepared) is None
            return False

    async def keep_releasing_attachments(self) -> None:
        """Of claims whose checkpoint is lost, as on a node that was installed anew. No unprepare would do that."""
        while True:
            try:
                for grant in await self._finder.held():
                    await self._release_if_forgotten(grant)
            except (DriverError, OSError) as error:
                log.warning("cannot look for attachments that no claim holds: %s", error)
            await asyncio.sleep(self._timings.gc_interval)

    async def _release_if_forgotten(self, grant: Grant) -> None:
        uid = grant.claim.uid if grant.claim else ""
        async with self._state.lock(uid):
            if self._state.get(uid) or safe_token(uid) in self._state.unknown():
                return
            if (known := self._kubelet_claims()) is not None and uid.encode() not in known:
                await self._finder.release(grant)
                log.info("released the attachment of %s, which no claim on this node holds", grant.device.name)

    def covers(self, prepared: PreparedClaim) -> bool:
        return api_of(prepared.claim) is Api.DRA

    def doubted(self, uids: list[str]) -> list[str]:
        known = self._kubelet_claims() or b""
        return [uid for uid in uids if uid.encode() not in known]

    async def restore(self, prepared: PreparedClaim) -> None:
        try:
            claim = await self._review(prepared)
        except ApiError as error:
            raise DriverError(str(error)) from error
        if not claim or not claim.status.reserved_for or not (occasion := self._occasion_to_prepare(prepared)):
            return
        results = results_of(claim, self._driver)
        if holds_exactly(prepared, results) and self._kubelet_knows(prepared) is not False:
            grants = grants_of(claim, results, await self._finder.for_claim(claim, to_prepare=True))
            prepared = await self._state.acquire(holder_of(claim), grants)
            log.info("prepared the claim %s again %s", claim.full_name, occasion)
            await report_status(self._client, self._driver, claim, prepared)

    def _occasion_to_prepare(self, prepared: PreparedClaim) -> str:
        """Empty if there is none. A reboot may have renumbered the device nodes that the saved edits name."""
        if prepared.phase is Phase.REBUILT:
            is_needed = prepared.boot_id != self._state.boot_id or not self._state.has_cdi(prepared.claim.uid)
            return "after its record was damaged" if is_needed else ""
        return "after a reboot" if prepared.phase is Phase.PREPARED and not self._state.is_current(prepared) else ""

    async def _review(self, prepared: PreparedClaim) -> ResourceClaim | None:
        """None if the record has been released. Otherwise its claim, which is empty if that is gone."""
        holder = prepared.claim
        claim = await self.fetch(holder.namespace, holder.name, holder.uid) or ResourceClaim()
        if holds_exactly(prepared, results_of(claim, self._driver)) or self._may_be_in_use(prepared):
            return claim
        await self._state.release(holder.uid)
        log.info("released the devices of the claim %s/%s, which no longer has them", holder.namespace, holder.name)
        return None

    def _may_be_in_use(self, prepared: PreparedClaim) -> bool:
        if prepared.phase is Phase.AWAITING_POD or has_rebooted(prepared.boot_id, self._state.boot_id):
            return False
        if (knows := self._kubelet_knows(prepared)) is None:
            log.warning(
                "the claim %s/%s no longer has its devices, but they stay held until the kubelet unprepares it: "
                "%s, which would tell whether its pods have ended, cannot be read",
                *(prepared.claim.namespace, prepared.claim.name, self._kubelet_state),
            )
        return knows is not False

    def _kubelet_knows(self, prepared: PreparedClaim) -> bool | None:
        """The kubelet lists a claim from before it prepares it until it has unprepared it."""
        known = self._kubelet_claims()
        return None if known is None else prepared.claim.uid.encode() in known

    def _kubelet_claims(self) -> bytes | None:
        """None unless the file is whole. Its format changes between releases, but each has the uids as plain text."""
        try:
            msgspec.json.decode(content := self._kubelet_state.read_bytes(), type=dict[str, msgspec.Raw])
        except (OSError, ValueError):
            return None
        return content

    async def rebuild(self) -> None:
        """A damaged record leaves only a uid, by which claims cannot be asked for. Hence the list."""
        if not (tokens := {each for each in self._state.unknown() if not each.startswith(PLUGIN_UID_PREFIX)}):
            return
        try:
            claims = {safe_token(each.metadata.uid): each for each in await self._client.list(ResourceClaim)}
        except ApiError as error:
            raise DriverError(f"a checkpoint file is damaged, and the claims cannot be listed: {error}") from error
        for token in tokens:
            prepared = await self._rebuilt(claims.get(token, ResourceClaim())) or await self._left_on_the_node(token)
            async with self._state.lock(token):
                await self._state.repair(token, prepared)
            if prepared:
                self.gc.run_soon()  # its CDI file may be lost too

    async def _rebuilt(self, claim: ResourceClaim) -> PreparedClaim | None:
        """It keeps the devices from others, and has them unprepared in the end. What `prepare` returned is lost."""
        find = await self._finder.for_claim(claim, to_prepare=False)
        grants = grants_of(claim, results_of(claim, self._driver), partial(_found_or_named, find))
        held = tuple(map(PreparedDevice, grants))
        return PreparedClaim(holder_of(claim), self._state.boot_id, Phase.REBUILT, held) if held else None

    async def _left_on_the_node(self, token: str) -> PreparedClaim | None:
        """The same for a claim that has lost its allocation while its containers may still run."""
        try:
            state = next(each for each in read_claims(self._kubelet_state) if safe_token(each.ref.uid) == token)
            ref, devices = state.ref, state.devices.get(self._driver, ())
        except (InputError, StopIteration):
            if (known := self._kubelet_claims()) is not None and token.encode() not in known:
                return None
            # All that remains is its CDI file, which does not tell the claim's name.
            ref = ClaimRef(namespace="unknown", name=token, uid=token)
            names = (each.removeprefix(f"{token}-") for each in self._state.cdi_names(token))
            devices = tuple(ResponseDevice(pool=self._node, device=each) for each in names)
        results = tuple(
            DeviceResult("".join(each.requests[:1]), self._driver, each.pool, each.device, share_id=each.share_id)
            for each in devices
        )
        metadata = ObjectMeta(name=ref.name, namespace=ref.namespace, uid=ref.uid)
        return await self._rebuilt(ResourceClaim(metadata, status=ClaimStatus(Allocation(DeviceAllocation(results)))))


def _found_or_named(find: Find, pool: str, name: str) -> Device:
    try:
        return find(pool, name)
    except DriverError:
        return Device(name)
