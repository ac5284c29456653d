"""Binding conditions: the scheduler holds a pod back until the driver says that its devices are ready."""

import asyncio
import logging
from http import HTTPStatus
from itertools import count

from kubedevice.kube import ApiError, Client, Conflict, Informer, WorkQueue
from kubedevice.model.claims import ResourceClaim
from kubedevice.sdk.api.errors import DriverError, Taken, message_of
from kubedevice.sdk.context import DriverContext
from kubedevice.sdk.dra.claim_status import awaits_binding, entries_of, failure_entries, write_status
from kubedevice.sdk.dra.finder import DeviceFinder
from kubedevice.sdk.dra.recovery import Recovery
from kubedevice.sdk.state.grants import grants_of, holder_of, holds_exactly, results_of
from kubedevice.sdk.state.prepared import Phase
from kubedevice.system.tasks import backoff

log = logging.getLogger(__name__)

_AT_ONCE = 32

_Key = tuple[str, str, str]


class Binder:
    """Calls `bind` for claims that the scheduler has allocated, and reports their binding conditions.

    Claims cannot be selected by node, so this watches all, but only while a device has binding conditions. Those of
    a pool that belongs to no node are left to its controller.
    """

    def __init__(self, context: DriverContext, client: Client, recovery: Recovery, finder: DeviceFinder) -> None:
        self._context = context
        self._driver = context.driver.name
        self._client = client
        self._recovery = recovery
        self._finder = finder
        self._queue = WorkQueue[_Key](first_delay=0.1, longest_delay=5)
        self._working: asyncio.Task[None] | None = None
        self._watching: asyncio.Task[None] | None = None

    def follow_devices(self) -> None:
        needed = any(each.device.binding_conditions for each in self._context.inventory.devices.values())
        if needed and not self._watching:
            self._working = self._working or self._context.background.start(self._queue.run(self._handle, _AT_ONCE))
            self._watching = self._context.background.start(self._watch())
        elif self._watching and not needed:
            self._watching.cancel()
            self._watching = None

    async def _watch(self) -> None:
        def changed(old: ResourceClaim | None, new: ResourceClaim | None) -> None:
            for each in (old, new):
                if each and self._is_ours(each):
                    self._queue.add((*each.key, each.metadata.uid))
            if new and not self._is_ours(new):
                del claims.objects[new.key]  # or memory would grow with the cluster

        for failures in count(1):
            claims = Informer(self._client, ResourceClaim, on_change=changed)
            try:
                async with claims:
                    await asyncio.Future()
            except ApiError as error:
                log.warning("cannot watch claims, which binding conditions need: %s", error)
            await asyncio.sleep(backoff(failures, 0.5, 30))

    def _is_ours(self, claim: ResourceClaim) -> bool:
        results = results_of(claim, self._driver)
        return any(each.binding_conditions and each.pool == self._context.node_name for each in results)

    async def _handle(self, key: _Key) -> None:
        try:
            await self._recovery.making_room(lambda: self._bind(*key))
        except (DriverError, OSError) as error:
            # Most often the last pod on the device is still ending. The scheduler waits ten minutes.
            log.log(logging.DEBUG if isinstance(error, Taken) else logging.WARNING, "%s/%s: %s", *key[:2], error)
            raise Conflict(HTTPStatus.CONFLICT, "Conflict", str(error)) from error

    async def _bind(self, namespace: str, name: str, uid: str) -> None:
        state = self._context.state
        async with state.lock(uid):
            claim = await self._recovery.fetch(namespace, name, uid) or ResourceClaim()
            results, prepared = results_of(claim, self._driver), state.get(uid)
            stale = prepared is not None and not holds_exactly(prepared, results)
            if prepared and stale and prepared.phase is Phase.AWAITING_POD:
                await state.release(uid)
            elif stale and self._is_ours(claim):
                raise Taken("the kubelet has yet to unprepare its last allocation", [uid])
            if not (self._is_ours(claim) and awaits_binding(claim, self._driver)):
                return
            try:
                find = await self._finder.for_claim(claim, to_prepare=False)
                prepared = await state.bind(holder_of(claim), grants_of(claim, results, find))
            except Taken:
                raise
            except (DriverError, OSError) as error:
                await self._report_failure(claim, message_of(error))
            else:
                log.info("bound %s for the claim %s", ", ".join(each.device for each in results), claim.full_name)
                await write_status(self._client, self._driver, claim, entries_of(prepared, results))

    async def _report_failure(self, claim: ResourceClaim, message: str) -> None:
        """The scheduler wipes the status as soon as it has read it, so the cause also goes into an event."""
        log.warning("cannot bind the claim %s: %s", claim.full_name, message)
        await write_status(self._client, self._driver, claim, failure_entries(results_of(claim, self._driver), message))
        if self._context.events:
            await self._context.events.warn_pods(claim, "FailedBindDevice", message)
