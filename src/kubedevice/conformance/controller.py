"""A driver's Controller as a process of its own, which rules can kill and start, and the records that it keeps."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress

from kubedevice.conformance.claims import NAMESPACE, Claim, Claims
from kubedevice.conformance.failures import Broken, Transcript
from kubedevice.conformance.fake_kubelet import Timeouts
from kubedevice.conformance.process import Process
from kubedevice.kube import Client, Conflict, NotFound
from kubedevice.model.claims import DeviceResult
from kubedevice.model.core import Event, Lease
from kubedevice.model.slices import ResourceSlice
from kubedevice.sdk.resourceslice.publisher import NAMESPACE_ANNOTATION, bound_names
from kubedevice.sdk.state.attachments import (
    DRIVER_LABEL,
    Attachment,
    AttachmentPhase,
    attachment_in,
    held_by,
    lease_name,
    new_lease,
)

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.05
_QUIET_SECONDS = 1.0


class ServedController:
    """`launch` starts its process. Each wait starts it if need be, and raises Broken if it ends or takes too long."""

    def __init__(
        self, launch: Callable[[], Process], client: Client, claims: Claims, timeouts: Timeouts, transcript: Transcript
    ) -> None:
        self._launch, self._client, self._claims = launch, client, claims
        self._timeouts, self._transcript = timeouts, transcript
        self.process: Process | None = None
        """The latest, which may have been killed."""
        self._should_run = False
        self.own_claims: list[Claim] = []
        """Those of the controller's rules, which no driver prepares."""
        self.slices: list[ResourceSlice] = []
        """As `published` last found them."""
        self.bind_seconds = 0.0
        """How long the first `bind` took."""

    def kill(self) -> None:
        if self.process and self._should_run:
            self._transcript.note("killed the controller")
            self.process.kill()
        self._should_run = False

    async def published(self) -> list[ResourceSlice]:
        """Waits until all of its pools are there, and have a device.

        They come one by one. Its log tells of the last, unless the user's code has silenced that.
        """
        deadline, count_before, changed = time.monotonic() + self._timeouts.start, 0, 0.0
        while True:
            is_serving = self.process and any("serving the controller" in it for it in self.process.last_output())
            slices = await self._client.list(ResourceSlice, field_selector="spec.nodeName=")
            self.slices = [each for each in slices if NAMESPACE_ANNOTATION in each.metadata.annotations]
            pools = Counter(each.spec.pool for each in self.slices)
            is_complete = all(count >= each.resource_slice_count for each, count in pools.items())
            if len(self.slices) != count_before:
                count_before, changed = len(self.slices), time.monotonic()
            has_settled = is_serving or time.monotonic() - changed >= _QUIET_SECONDS
            if is_complete and has_settled and any(each.spec.devices for each in self.slices):
                return self.slices
            await self._pause(deadline, f"the controller has published no device within {self._timeouts.start:g} s")

    def binds(self, result: DeviceResult) -> bool:
        pools = (
            each for each in self.slices if (each.spec.driver, each.spec.pool.name) == (result.driver, result.pool)
        )
        return not result.admin_access and any(result.device in bound_names(each) for each in pools)

    async def record(self, result: DeviceResult) -> Attachment | None:
        with suppress(NotFound):
            return attachment_in(await self._client.get(Lease, lease_name(result.driver, result.pool, result.device)))
        return None

    async def rewind(self, driver: str, attachment: Attachment) -> None:
        """Kills the controller, and leaves the record as a kill at that step would have."""
        self.kill()
        lease = new_lease(driver, attachment)
        with suppress(NotFound):
            await self._client.delete(Lease, lease.name)
        await self._client.create(lease)
        self._transcript.note(f"set the record of {attachment} to {attachment.phase}")

    async def reaches(self, claim: Claim, phases: Sequence[AttachmentPhase], when: str = "") -> list[Attachment]:
        """Waits until the record of each of the claim's devices is in one of the phases."""
        deadline, records = self._deadline(), []
        for result in filter(self.binds, claim.results):
            while not (
                (found := await self.record(result)) and found.claim.uid == claim.ref.uid and found.phase in phases
            ):
                for event in await self._events("FailedBindDevice"):
                    if event.involved_object.name == claim.ref.name:
                        raise Broken(f"binding {result.device}{when and f' {when}'} failed: {event.message}")
                late = f"{result.device} was not bound{when and f' {when}'} within {self._timeouts.step:g} s"
                await self._pause(deadline, late)
            records.append(found)
        return records

    async def bound(self, claim: Claim, when: str = "") -> list[Attachment]:
        records = await self.reaches(claim, [AttachmentPhase.BOUND], when)
        for each in records:
            self._transcript.note(f"the controller bound {each}")
        return records

    async def unbound(self, when: str = "") -> None:
        """Waits until no record is left. An `unbind` that raises gets a little while to succeed after all."""
        deadline, cause = self._deadline(), f"no answer within {self._timeouts.step:g} s"
        while leases := await self._leases():
            attachment = attachment_in(leases[0])
            for event in await self._events("FailedUnbindDevice"):
                if failure := event.message.partition(f"{attachment}: ")[2]:
                    deadline, cause = min(deadline, time.monotonic() + self._timeouts.brief), failure
            await self._pause(
                deadline, f"unbinding {attachment.grant.device.name}{when and f' {when}'} failed: {cause}"
            )

    async def forget(self) -> list[Attachment]:
        """Kills the controller and deletes its records, without unbinding."""
        self.kill()
        for each in (leases := await self._leases()):
            await self._client.delete(Lease, each.name)
        return list(map(attachment_in, leases))

    async def tidy(self, is_suspect: bool) -> None:
        """Has every device unbound. Call it when no claim of the driver's rules is left."""
        while self.own_claims:
            await self._claims.delete(self.own_claims.pop())
        for each in await self._leases():
            with suppress(Conflict, NotFound):  # a node that was wiped never lets go
                await self._client.update(held_by(each, ""))
        if is_suspect or (self.process and self.process.ending()):
            self.kill()
        try:
            await self.unbound()
        except Broken as error:
            for grant in (each.grant for each in await self.forget()):  # or it would hold up every later rule
                log.warning("%s/%s may still be attached: %s", grant.pool, grant.device.name, error)

    def _deadline(self) -> float:
        """For one step, after a start if that is due."""
        return time.monotonic() + self._timeouts.step + (0 if self._should_run else self._timeouts.start)

    async def _pause(self, deadline: float, late: str) -> None:
        if not self._should_run or not self.process:
            self.process, self._should_run = self._launch(), True
            self._transcript.note("started the controller")
        if ending := self.process.ending():
            raise Broken(f"the controller {ending}")
        if time.monotonic() > deadline:
            raise Broken(late)
        await asyncio.sleep(_POLL_SECONDS)

    async def _leases(self) -> list[Lease]:
        return await self._client.list(Lease, NAMESPACE, label_selector=DRIVER_LABEL)

    async def _events(self, reason: str) -> list[Event]:
        return await self._client.list(Event, field_selector=f"reason={reason}")
