"""Answering the kubelet's DRA calls."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence

from msgspec import Struct

from kubedevice.kube import ApiError, Client
from kubedevice.model.claims import ResourceClaim
from kubedevice.sdk.api.errors import DriverError, message_of
from kubedevice.sdk.context import DriverContext
from kubedevice.sdk.dra.binding import Binder
from kubedevice.sdk.dra.claim_status import report_status
from kubedevice.sdk.dra.finder import DeviceFinder
from kubedevice.sdk.dra.recovery import Recovery
from kubedevice.sdk.state.cdi_edits import prepared_devices
from kubedevice.sdk.state.grants import grants_of, holder_of, holds_exactly, own_results
from kubedevice.sdk.state.prepared import safe_token
from kubedevice.system.telemetry.histogram import Durations
from kubedevice.wire.values import ClaimRef, ClaimResult

log = logging.getLogger(__name__)

_Step = Callable[[ClaimRef], Awaitable[ClaimResult]]


class _Job(Struct):
    step: _Step
    result: asyncio.Future[ClaimResult]


class DraService:
    """Answers NodePrepareResources and NodeUnprepareResources.

    Each claim gets an answer of its own, so that one bad claim does not hide among good ones. The work belongs to
    `background`, not to the call: when the kubelet gives up on a slow prepare, it goes on, and the retry joins it.
    Work on one claim is done in the order asked.
    """

    def __init__(self, context: DriverContext, client: Client) -> None:
        """Also starts the work on claims that the kubelet does not ask for."""
        self._driver = context.driver.name
        self._client = client
        self._state = context.state
        self._finder = context.state.attachments = DeviceFinder(context, client)
        self._background = context.background
        self._recovery = Recovery(context, client, self._finder)
        context.background.start(self._recovery.gc.run(at_once=True))
        context.background.start(self._recovery.keep_releasing_attachments())
        binder = Binder(context, client, self._recovery, self._finder)
        context.inventory.listeners.append(binder.follow_devices)
        binder.follow_devices()
        self.requirements: list[Callable[[], Awaitable[None]]] = []
        """Each raises DriverError while no claim may be prepared."""
        self._latest: dict[str, _Job] = {}
        self.durations = {"prepare": Durations(), "unprepare": Durations()}

    async def prepare(self, claims: Sequence[ClaimRef]) -> dict[str, ClaimResult]:
        return await self._answer(self._prepare, claims)

    async def unprepare(self, claims: Sequence[ClaimRef]) -> dict[str, ClaimResult]:
        return await self._answer(self._unprepare, claims)

    async def _answer(self, step: _Step, claims: Sequence[ClaimRef]) -> dict[str, ClaimResult]:
        jobs = {ref.uid: self._submit(step, ref) for ref in claims}
        return {uid: await asyncio.shield(job.result) for uid, job in jobs.items()}

    def _submit(self, step: _Step, ref: ClaimRef) -> _Job:
        previous = self._latest.get(ref.uid)
        if previous and previous.step == step:
            return previous
        job = self._latest[ref.uid] = _Job(step, asyncio.get_running_loop().create_future())
        self._background.start(self._work(job, ref, previous))
        return job

    async def _work(self, job: _Job, ref: ClaimRef, previous: _Job | None) -> None:
        result = ClaimResult(error="the driver is shutting down")
        started = time.monotonic()
        try:
            if previous:
                await asyncio.shield(previous.result)
            result = await job.step(ref)
        except Exception as error:
            result = ClaimResult(error=message_of(error))
            if isinstance(error, DriverError | OSError | ApiError):
                log.info("the claim %s failed: %s", ref, result.error)  # the kubelet is the one to raise the alarm
            else:
                log.exception("the claim %s failed", ref)
        finally:
            job.result.set_result(result)
            operation = "prepare" if job.step == self._prepare else "unprepare"
            self.durations[operation].record(time.monotonic() - started, bool(result.error))
            # At shutdown a later job is cancelled in its wait, and may end before this one.
            if self._latest.get(ref.uid) is job:
                del self._latest[ref.uid]

    async def _prepare(self, ref: ClaimRef) -> ClaimResult:
        async def under_lock() -> ClaimResult:
            async with self._state.lock(ref.uid):
                return await self._prepare_now(ref)

        for require in self.requirements:
            await require()
        return await self._recovery.making_room(under_lock)

    async def _prepare_now(self, ref: ClaimRef) -> ClaimResult:
        try:
            claim = await self._client.get(ResourceClaim, ref.name, ref.namespace)
        except ApiError as error:
            raise DriverError(f"cannot read the claim {ref}: {error}") from error
        results = own_results(claim, ref, self._driver)
        if lost := await self._recovery.lost_record(ref):  # its containers may run, so a failure must undo nothing
            await self._state.repair(safe_token(ref.uid), lost)
        prepared = self._state.get(ref.uid)
        if prepared and not holds_exactly(prepared, results):
            await self._state.release(ref.uid)
            prepared = None
        if not results:
            return ClaimResult()
        if prepared and self._state.is_current(prepared):
            await self._state.hand_over(prepared)
        else:
            find = await self._finder.for_claim(claim, to_prepare=True)
            prepared = await self._state.acquire(holder_of(claim), grants_of(claim, results, find))
            log.info("prepared %s for the claim %s", ", ".join(each.device for each in results), ref)
        await report_status(self._client, self._driver, claim, prepared)
        return ClaimResult(prepared_devices(self._driver, prepared))

    async def _unprepare(self, ref: ClaimRef) -> ClaimResult:
        async with self._state.lock(ref.uid):
            await self._state.release(ref.uid, await self._recovery.lost_record(ref))
        log.info("unprepared the claim %s", ref)
        return ClaimResult()
