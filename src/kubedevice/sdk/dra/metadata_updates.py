"""Carries out a driver's `update_metadata`, which may be called from any thread."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import Future
from weakref import WeakValueDictionary

from msgspec.structs import replace

from kubedevice.kube import ApiError, Client
from kubedevice.sdk.api.edits import Status
from kubedevice.sdk.api.errors import DriverError, message_of
from kubedevice.sdk.api.grants import Grant
from kubedevice.sdk.context import DriverContext
from kubedevice.sdk.dra.claim_status import report_again
from kubedevice.sdk.state.cdi_edits import device_status
from kubedevice.sdk.state.metadata_files import checked_attributes
from kubedevice.sdk.state.prepared import PreparedClaim, PrepareResult

log = logging.getLogger(__name__)

_Change = Callable[[PrepareResult], PrepareResult]


class MetadataUpdates:
    """Each update waits for its claim's lock, so one that is made during `prepare` follows that."""

    def __init__(self, context: DriverContext, client: Client) -> None:
        self._context, self._client = context, client
        self._loop = asyncio.get_running_loop()
        self._is_closed = False
        self._turns = WeakValueDictionary[str, asyncio.Lock]()
        """By claim. Unlike the claim's own lock, these serve their waiters in order."""

    def close(self) -> None:
        self._is_closed = True

    def submit(self, grant: Grant, attributes: object, status: Status | None) -> Future[None]:
        try:
            added, new_status = checked_attributes(attributes), device_status(status)
        except ValueError as error:
            raise DriverError(f"update_metadata() got invalid values for {grant.device.name}: {error}") from None

        def change(result: PrepareResult) -> PrepareResult:
            metadata = None if result.metadata is None else result.metadata | added
            return replace(result, metadata=metadata, status=new_status or result.status)

        def start() -> None:
            if self._is_closed:
                stopped()
            else:
                work = self._update(grant, change, status is not None, done)
                self._context.background.start(work).add_done_callback(stopped)

        def stopped(_: object = None) -> None:
            if not done.done():
                done.set_exception(DriverError("the driver is shutting down"))

        done: Future[None] = Future()
        done.set_running_or_notify_cancel()  # a caller that stops waiting does not take the update back
        try:
            self._loop.call_soon_threadsafe(start)
        except RuntimeError:  # the loop has closed
            stopped()
        return done

    async def _update(self, grant: Grant, change: _Change, has_status: bool, done: Future[None]) -> None:
        if not (claim := grant.claim):  # the device plugin API has none
            done.set_result(None)
            return
        try:
            async with self._turns.setdefault(claim.uid, asyncio.Lock()), self._context.state.lock(claim.uid):
                prepared = await self._context.state.amend(claim, grant.id, change)
                if has_status:
                    await self._report(prepared)
        except (DriverError, OSError) as error:
            log.warning("cannot update the metadata of %s: %s", grant.device.name, message_of(error))
            done.set_exception(error)
        else:
            done.set_result(None)

    async def _report(self, prepared: PreparedClaim) -> None:
        try:
            await report_again(self._client, self._context.driver.name, prepared)
        except ApiError as error:
            claim = prepared.claim
            log.warning("cannot report device status in the claim %s/%s: %s", claim.namespace, claim.name, error)
