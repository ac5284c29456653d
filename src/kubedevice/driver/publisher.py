"""Keeping a node's slices on the API server."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from itertools import count

from msgspec.structs import replace

from kubedevice.driver.errors import DriverError
from kubedevice.driver.layout import Content
from kubedevice.driver.pool import Changes, content_of, dropped_features, plan_changes, slice_name
from kubedevice.kube import ApiError, Client, Forbidden, Informer, NotFound
from kubedevice.model.core import Node
from kubedevice.model.meta import OwnerReference
from kubedevice.model.slices import ResourceSlice
from kubedevice.system.background import Background
from kubedevice.system.backoff import backoff

log = logging.getLogger(__name__)

FIRST_DELAY = 0.05
LONGEST_DELAY = 30.0
CALM_SECONDS = 60.0


class Publisher:
    """The pool is named after the node. Stopping leaves the slices, for a successor or for the kubelet to remove."""

    def __init__(self, client: Client, driver: str, node: str) -> None:
        self._client = client
        self._driver = driver
        self._node = node
        self._selector = f"spec.driver={driver},spec.nodeName={node}"
        self._wanted: dict[str, Content] = {}
        self._trimmed: dict[str, tuple[Content, Content]] = {}
        self._seen_versions: dict[str, str] = {}
        self._suspect = asyncio.Event()
        self._news = asyncio.Event()

    def publish(self, slices: Sequence[Content]) -> None:
        wanted = {slice_name(self._driver, self._node, index): each for index, each in enumerate(slices)}
        if wanted != self._wanted:
            self._wanted = wanted
            self._news.set()
            self._suspect.set()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Entering waits until the slices are stored, for as long as the server is away. A refusal is a DriverError."""
        await self._patiently(self._check_node)
        async with AsyncExitStack() as stack:
            informer = Informer(self._client, ResourceSlice, field_selector=self._selector, on_change=self._notice)
            await self._patiently(lambda: stack.enter_async_context(informer))
            await self._patiently(self._sync)
            background = await stack.enter_async_context(Background())
            background.start(self._keep_in_sync())
            yield

    async def _check_node(self) -> None:
        try:
            await self._client.get(Node, self._node)
        except NotFound:
            log.warning("the cluster has no node %s, so no pod can get these devices: is the name right?", self._node)
        except Forbidden as error:
            log.debug("cannot check the node's name: %s", error)

    def _notice(self, _old: ResourceSlice | None, new: ResourceSlice | None) -> None:
        if not new or self._seen_versions.get(new.name) != new.metadata.resource_version:
            self._suspect.set()

    async def _patiently(self, step: Callable[[], Awaitable[object]]) -> None:
        for failures in count(1):
            try:
                await step()
            except ApiError as error:
                if not error.may_pass:
                    raise DriverError(f"cannot publish the devices of {self._driver}: {error}") from error
                self._report(error)
                await asyncio.sleep(backoff(failures, FIRST_DELAY, LONGEST_DELAY))
            else:
                return

    async def _keep_in_sync(self) -> None:
        """Repairs in a row slow down as failures do, lest two writers who disagree flood the server."""
        setbacks, last_setback = 0, 0.0
        while True:
            await self._suspect.wait()
            repairing = not self._news.is_set()
            try:
                if not await self._sync() or not repairing:
                    continue
            except ApiError as error:
                self._report(error)
                self._suspect.set()
            setbacks = setbacks + 1 if time.monotonic() - last_setback < CALM_SECONDS else 1
            last_setback = time.monotonic()
            with suppress(TimeoutError):
                async with asyncio.timeout(backoff(setbacks, FIRST_DELAY, LONGEST_DELAY)):
                    await self._news.wait()

    def _report(self, error: ApiError) -> None:
        level = logging.DEBUG if error.is_race else logging.WARNING
        log.log(level, "cannot publish the devices of %s yet: %s", self._driver, error)

    async def _sync(self) -> bool:
        """Whether anything had to be written. It lists afresh: the watch may not have shown our last writes yet."""
        self._suspect.clear()
        self._news.clear()
        stored = await self._client.list(ResourceSlice, field_selector=self._selector)
        self._seen_versions = {each.name: each.metadata.resource_version for each in stored}
        changes = plan_changes(self._driver, self._node, self._wanted, stored, self._trimmed)
        for each in changes.delete:
            with suppress(NotFound):
                await self._client.delete(ResourceSlice, each.name, uid=each.metadata.uid)
        for each in changes.update:
            self._note_reply(each, await self._client.update(each))
        owners = await self._owners() if changes.create else ()
        for each in changes.create:
            owned = replace(each, metadata=replace(each.metadata, owner_references=owners))
            self._note_reply(each, await self._client.create(owned))
        return changes != Changes()

    def _note_reply(self, request: ResourceSlice, reply: ResourceSlice) -> None:
        self._seen_versions[reply.name] = reply.metadata.resource_version
        sent, stored = content_of(request), content_of(reply)
        if sent != stored and self._trimmed.get(reply.name) != (sent, stored):
            self._trimmed[reply.name] = sent, stored
            gates = ", ".join(dropped_features(sent, stored))
            cause = f"turn on the feature gates {gates}" if gates else "the cause is unknown"
            log.warning("the API server dropped fields of the slice %s: %s", reply.name, cause)

    async def _owners(self) -> tuple[OwnerReference, ...]:
        """The node, so that its slices go when it does."""
        try:
            node = await self._client.get(Node, self._node)
        except (NotFound, Forbidden) as error:
            log.info("the slices will have no owner: %s", error)
            return ()
        return (OwnerReference("v1", "Node", node.name, node.metadata.uid, controller=True),)
