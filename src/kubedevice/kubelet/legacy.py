"""What only the kubelet of 1.30 does: it publishes its drivers' slices, and sends each claim's handles along."""

import asyncio
import contextlib
import itertools
import logging
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from kubedevice.kube import ApiError, Client, Informer, NotFound, WorkQueue
from kubedevice.model.core import Node
from kubedevice.model.legacy.v1alpha2 import ResourceClaim, ResourceHandle, ResourceSlice
from kubedevice.model.meta import ObjectMeta, OwnerReference
from kubedevice.system.tasks import Background, backoff
from kubedevice.wire.dra import KUBELET_DEADLINE, DraClient
from kubedevice.wire.legacy import Listing, NamedClient
from kubedevice.wire.values import ClaimRef, ClaimResult, WireError

log = logging.getLogger(__name__)

FIRST_DELAY = 0.1
LONGEST_DELAY = 30.0
_PATIENCE_SECONDS = 1.0


class NamedDriver(NamedClient):
    """A driver as a 1.30 kubelet speaks to it. Raises WireError if it has no version that this kubelet takes."""

    def __init__(self, client: Client, node_name: str, driver: str, socket: Path, versions: Sequence[str]) -> None:
        self._known: dict[str, list[ResourceHandle]] = {}
        super().__init__(socket, versions, self._known)
        self._client, self._node_name, self._driver = client, node_name, driver
        self._selector = f"nodeName={node_name},driverName={driver}"
        self._listing: Listing = []
        self._due = WorkQueue[str]()
        self.published = asyncio.Event()
        """Set once the first listing is stored, or it is clear that this will take longer."""

    async def prepare(self, claims: Sequence[ClaimRef], timeout: float = KUBELET_DEADLINE) -> dict[str, ClaimResult]:
        for each in claims:
            await self._learn_handles(each)
        return await super().prepare(claims, timeout)

    async def unprepare(self, claims: Sequence[ClaimRef], timeout: float = KUBELET_DEADLINE) -> dict[str, ClaimResult]:
        for each in claims:
            if each.uid not in self._known:
                await self._learn_handles(each)
        results = await super().unprepare(claims, timeout)
        for uid in (uid for uid, result in results.items() if not result.error):
            self._known.pop(uid, None)
        return results

    async def _learn_handles(self, ref: ClaimRef) -> None:
        try:
            claim = await self._client.get(ResourceClaim, ref.name, ref.namespace)
        except NotFound:
            return
        except ApiError as error:
            raise WireError(f"cannot read the claim {ref}: {error}") from None
        if claim.metadata.uid == ref.uid and (allocation := claim.status.allocation):
            self._known[ref.uid] = [each for each in allocation.resource_handles if each.driver_name == self._driver]

    async def publish(self) -> None:
        """Until it is cancelled, which leaves the slices. A driver without the stream publishes nothing."""
        async with Background() as background:
            is_following = False
            for failures in itertools.count(1):
                try:
                    async with contextlib.aclosing(self.listings()) as listings:
                        async for self._listing in listings:
                            if not is_following:
                                background.start(self._keep_in_sync())
                            is_following = True
                            self._due.add(self._driver)
                except WireError as error:
                    self.published.set()
                    if error.code == "UNIMPLEMENTED" and not is_following:
                        return
                    log.info("cannot list the resources of %s: %s", self._driver, error)
                await asyncio.sleep(backoff(failures, FIRST_DELAY, LONGEST_DELAY))

    async def _keep_in_sync(self) -> None:
        """The watch repairs what others do to the slices."""
        async with contextlib.AsyncExitStack() as stack:
            slices = Informer(self._client, ResourceSlice, "", self._selector, lambda *_: self._due.add(self._driver))
            try:
                await stack.enter_async_context(slices)
            except ApiError as error:
                log.warning("cannot watch the slices of %s: %s", self._driver, error)
            await self._due.run(self._sync)

    async def _sync(self, _driver: str) -> None:
        """Slices that are right stay, and the others are reused before any is created."""
        try:
            missing, spare = list(self._listing), []
            for each in await self._client.list(ResourceSlice, field_selector=self._selector):
                if each.named_resources and each.named_resources in missing:
                    missing.remove(each.named_resources)
                else:
                    spare.append(each)
            for each in spare[len(missing) :]:
                with contextlib.suppress(NotFound):
                    await self._client.delete(ResourceSlice, each.name, uid=each.metadata.uid)
            for each, model in zip(spare, missing, strict=False):
                await self._client.update(replace(each, named_resources=model))
            for model in missing[len(spare) :]:
                await self._client.create(ResourceSlice(await self._metadata(), self._node_name, self._driver, model))
        finally:
            self.published.set()

    async def _metadata(self) -> ObjectMeta:
        owners: tuple[OwnerReference, ...] = ()
        with contextlib.suppress(NotFound):
            node = await self._client.get(Node, self._node_name)
            owners = (OwnerReference("v1", "Node", node.name, node.metadata.uid, controller=True),)
        return ObjectMeta(generate_name=f"{self._node_name}-{self._driver}-".lower(), owner_references=owners)


async def start_publishing(driver: DraClient, background: Background) -> None:
    """Waits a moment for the first slices, so that a driver that counts as registered has its devices on offer."""
    assert isinstance(driver, NamedDriver)
    background.start(driver.publish())
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(driver.published.wait(), _PATIENCE_SECONDS)
