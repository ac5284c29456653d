"""Lets one of several processes act, by a Lease."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime

from msgspec.structs import replace

from kubedevice.kube.client import Client
from kubedevice.kube.errors import ApiError, Conflict, NotFound
from kubedevice.model.core import Lease, LeaseSpec
from kubedevice.model.meta import ObjectMeta
from kubedevice.system.tasks import Background

log = logging.getLogger(__name__)

LEASE_SECONDS = 15


class LeaderElector:
    """Runs some work only while this process holds a Lease.

    Clocks differ, so a lease has expired when we have seen it unchanged for its duration by our own.

    `on_waiting` hears that another process leads. `has_stopped` says whether cancelling the work has ended all of it.
    `on_deadline` is told at each renewal by when, on the event loop's clock, the work must have ended, and None once
    it has. That is for a timer which works even if the loop does not.
    """

    def __init__(
        self,
        client: Client,
        namespace: str,
        name: str,
        identity: str,
        seconds: int = LEASE_SECONDS,
        *,
        on_waiting: Callable[[], None] = lambda: None,
        on_deadline: Callable[[float | None], None] = lambda deadline: None,
        has_stopped: Callable[[], bool] = lambda: True,
    ) -> None:
        self._on_waiting, self._on_deadline, self._has_stopped = on_waiting, on_deadline, has_stopped
        self._until = 0.0
        self._client, self._identity, self._seconds = client, identity, seconds
        self._metadata = ObjectMeta(name, namespace=namespace)
        self._seen: tuple[LeaseSpec | None, float] = None, 0.0

    def is_leading(self) -> bool:
        """By the clock. After a pause, other tasks may run before the work is cancelled."""
        return asyncio.get_running_loop().time() < self._until

    async def lead(self, work: Callable[[], Awaitable[None]]) -> None:
        """Runs `work` whenever we lead, and cancels it before anybody else can. Raises a lasting ApiError.

        It returns only if the lease is lost and the work has not stopped. The lease is then left to expire.
        """

        async def run() -> None:
            await work()

        while self._has_stopped():
            while not (until := await self._hold()):
                await asyncio.sleep(self._seconds / 7)
            log.info("leading as %s", self._identity)
            try:
                async with Background() as background:
                    background.start(run())
                    await self._keep_holding(until)
                log.warning("the lease is lost")
            finally:
                self._until = 0.0
                if self._has_stopped():
                    self._on_deadline(None)
                    await self._give_up()

    async def _keep_holding(self, until: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout_at(until) as deadline:
                while True:
                    await asyncio.sleep(self._seconds / 5)
                    if renewed := await self._hold():
                        deadline.reschedule(renewed)
                    elif self._seen[0] and self._seen[0].holder_identity != self._identity:
                        return

    async def _hold(self) -> float | None:
        """Until when we may lead, by the event loop's clock. That counts from the request: its reply may be late."""
        loop = asyncio.get_running_loop()
        until = loop.time() + self._seconds * 2 / 3
        try:
            if not await self._take_or_renew() or loop.time() >= until:
                return None
        except ApiError as error:
            if not error.may_pass:
                raise
            log.log(
                logging.DEBUG if isinstance(error, Conflict) else logging.WARNING, "cannot hold the lease: %s", error
            )
            return None
        self._until = until
        self._on_deadline(until + self._seconds / 6)
        return until

    async def _take_or_renew(self) -> bool:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        ours = LeaseSpec(self._identity, self._seconds, now, now)
        try:
            lease = await self._read()
        except NotFound:
            await self._client.create(Lease(self._metadata, ours))
            return True
        held = lease.spec
        if held != self._seen[0]:
            if held.holder_identity not in ("", self._identity, self._seen[0] and self._seen[0].holder_identity):
                log.info("waiting: %s leads", held.holder_identity)
            self._seen = held, time.monotonic()
        if held.holder_identity == self._identity:
            ours = replace(held, renew_time=now)
        elif held.holder_identity and time.monotonic() - self._seen[1] < held.lease_duration_seconds:
            self._on_waiting()
            return False
        else:
            ours = replace(ours, lease_transitions=held.lease_transitions + 1)
        await self._client.update(replace(lease, spec=ours))
        return True

    async def _read(self) -> Lease:
        return await self._client.get(Lease, self._metadata.name, self._metadata.namespace)

    async def _give_up(self) -> None:
        """So that a successor need not wait for it to expire."""
        with suppress(ApiError, TimeoutError):
            async with asyncio.timeout(2):
                if (lease := await self._read()).spec.holder_identity == self._identity:
                    await self._client.update(replace(lease, spec=replace(lease.spec, holder_identity="")))
