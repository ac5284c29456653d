"""Deleting the node's ResourceSlices, so that no pod is given a device which no driver would prepare."""

import asyncio
import contextlib
import itertools
import logging
from collections.abc import AsyncIterator, Collection

from kubedevice.kube import ApiError, Client, Conflict, NoResourceMatch, NotFound
from kubedevice.kubelet.timings import Timings
from kubedevice.model.releases import Release
from kubedevice.model.slices import ResourceSlice
from kubedevice.system.tasks import Background, backoff

log = logging.getLogger(__name__)

FIRST_DELAY = 1.0
LONGEST_DELAY = 300.0


class SliceCleaner:
    """Deletes the node's slices when the kubelet starts, and a driver's when it has gone, but only while `running`."""

    def __init__(self, client: Client, node: str, release: Release, spared: Collection[str], timings: Timings) -> None:
        self._client, self._spared = client, spared
        self._selector = f"spec.nodeName={node}"
        self._grace = timings.slice_grace if release.delays_wiping_slices else 0.0
        self._background: Background | None = None
        self._pending: dict[str, asyncio.Task[None]] = {}

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Entering wipes the slices of all drivers."""
        async with Background() as background:
            if not await self._wipe(self._selector):
                background.start(self._wipe_after(FIRST_DELAY, self._selector))
            self._background = background
            yield

    def stop(self) -> None:
        """The kubelet is about to drop its drivers, which have not gone for that."""
        self._background = None

    def note(self, driver: str, present: bool) -> None:
        if present:
            if task := self._pending.pop(driver, None):
                task.cancel()
        elif self._background and driver not in self._pending:
            selector = f"{self._selector},spec.driver={driver}"
            self._pending[driver] = self._background.start(self._wipe_after(self._grace, selector))

    async def _wipe_after(self, delay: float, selector: str) -> None:
        await asyncio.sleep(delay)
        for failures in itertools.count(1):
            if await self._wipe(selector):
                return
            await asyncio.sleep(backoff(failures, FIRST_DELAY, LONGEST_DELAY))

    async def _wipe(self, selector: str) -> bool:
        try:
            for each in await self._client.list(ResourceSlice, field_selector=selector):
                if each.spec.driver not in self._spared:
                    with contextlib.suppress(NotFound, Conflict):
                        await self._client.delete(ResourceSlice, each.name, uid=each.metadata.uid)
        except NoResourceMatch:
            pass  # the cluster has no DRA
        except ApiError as error:
            log.warning("cannot delete the slices with %s: %s", selector, error)
            return False
        return True
