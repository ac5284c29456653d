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
    """

    def __init__(self, client: Client, namespace: str, name: str, identity: str, seconds: int = LEASE_SECONDS) -> None:
        self._client, self._identity, self._seconds = client, identity, seconds
        self._metadata = ObjectMeta(name, namespace=namespace)
        self._seen: tuple[LeaseSpec | None, float] = None, 0.0

    async def lead(self, work: Callable[[], Awaitable[None]]) -> None:
        """Runs `work` whenever we lead, and cancels it before anybody else can. Raises a lasting ApiError."""

        async def run() -> None:
            await work()

        while True:
            while not (until := await self._hold()):
                await asyncio.sleep(self._seconds / 7)
            log.info("leading as %s", self._identity)
            try:
                async with Background() as background:
                    background.start(run())
                    await self._keep_holding(until)
                log.warning("the lease is lost")
            finally:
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
            return until if await self._take_or_renew() and loop.time() < until else None
        except ApiError as error:
            if not error.may_pass:
                raise
            log.log(
                logging.DEBUG if isinstance(error, Conflict) else logging.WARNING, "cannot hold the lease: %s", error
            )
            return None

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
