"""Keeps a node's slices on the API server: `plan_changes` decides on the writes, and `Publisher` makes them."""

import asyncio
import hashlib
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from itertools import count
from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace

from kubedevice.kube import ApiError, Client, Forbidden, Informer, NotFound
from kubedevice.model.core import Node
from kubedevice.model.meta import ObjectMeta, OwnerReference
from kubedevice.model.slices import PoolReference, ResourceSlice, SliceDevice, SliceSpec
from kubedevice.sdk.api.errors import DriverError
from kubedevice.sdk.api.settings import Timings
from kubedevice.sdk.resourceslice.desired import (
    Content,
    DesiredDevices,
    ServerFeatures,
    ask_features,
    gates_of,
    lay_out,
    publishable,
)
from kubedevice.system.tasks import Background, backoff

log = logging.getLogger(__name__)

NAMESPACE_ANNOTATION = "kubedevice.io/controller-namespace"
"""On each slice of a controller: where it keeps the records of its attachments."""
BOUND_ANNOTATION = "kubedevice.io/bound-devices"
"""On the same: the devices that need `bind`, with commas between. A server may drop their binding conditions."""
_OUR_ANNOTATIONS = NAMESPACE_ANNOTATION, BOUND_ANNOTATION


class Changes(Struct, frozen=True):
    """The writes that turn the stored slices into the wanted ones."""

    delete: tuple[ResourceSlice, ...] = ()
    update: tuple[ResourceSlice, ...] = ()
    create: tuple[ResourceSlice, ...] = ()


def slice_name(driver: str, node: str, index: int) -> str:
    """A slice's name. It is fixed, so that a create whose reply was lost makes no duplicate.

    The index leads, since allocation goes by name.
    """
    digest = hashlib.sha256(f"{driver}/{node}".encode()).hexdigest()[:5]
    return f"{index:05x}-{driver.lower()}-{node}"[:247].rstrip(".-") + f"-{digest}"


def bound_names(published: ResourceSlice) -> list[str]:
    """The slice's devices that its controller binds."""
    return published.metadata.annotations.get(BOUND_ANNOTATION, "").split(",")


def content_of(stored: ResourceSlice) -> Content:
    """Without the times that the server stamps on taints."""
    spec = stored.spec
    devices = tuple(
        replace(device, taints=tuple(replace(taint, time_added="") for taint in device.taints))
        for device in spec.devices
    )
    annotations = {key: it for key, it in stored.metadata.annotations.items() if key in _OUR_ANNOTATIONS}
    fields = (
        spec.partition_type_attribute,
        spec.skip_node_operations,
        spec.node_selector,
        spec.per_device_node_selection,
    )
    return Content(devices, spec.shared_counters, *fields, annotations)


def wanted_slices(
    driver: str, desired: DesiredDevices, features: ServerFeatures, held: Collection[str]
) -> tuple[list[Content], list[str]]:
    """What the server can take of the devices, and a message for each way in which that falls short."""
    if not desired.has_alpha_fields:
        devices, notes = publishable(desired, features.gates, held)
        slices, oversized = lay_out(devices, features.release)
        return slices, notes + oversized
    from kubedevice.sdk.resourceslice.alpha_fields import publishable_devices, with_slice_fields

    devices, first = publishable_devices(desired.devices, features, held)
    devices, notes = publishable(replace(desired, devices=devices), features.gates, held)
    slices, oversized = lay_out(devices, features.release)
    slices, last = with_slice_fields(slices, desired, features, driver)
    return slices, first + notes + oversized + last


def plan_changes(
    driver: str,
    node: str,
    wanted: Mapping[str, Content],
    stored: Sequence[ResourceSlice],
    trimmed: Mapping[str, tuple[Content, Content]],
    pool_name: str = "",
) -> Changes:
    """`wanted` is by slice name. `trimmed` has what we sent and what the server made of it, where those differed.

    The pool is the node's, unless it has a `pool_name` and no node.

    The scheduler uses only a pool's highest generation, so a change to several slices raises it: nobody then
    sees old and new slices as one pool.
    """
    pool_name = pool_name or node
    kept = {each.name: each for each in stored if each.name in wanted and each.spec.pool.name == pool_name}
    obsolete = tuple(each for each in stored if each.name not in kept)
    changed = {
        name
        for name, each in kept.items()
        if (found := content_of(each)) != wanted[name] and trimmed.get(name) != (wanted[name], found)
    }
    generation = max((each.spec.pool.generation for each in stored), default=0)
    if obsolete or len(kept) < len(wanted) or len(changed) > 1:
        generation += 1
    pool = PoolReference(pool_name, generation, len(wanted))

    def spec(name: str, old: Sequence[SliceDevice] = ()) -> SliceSpec:
        content = wanted[name]
        return SliceSpec(
            driver,
            pool,
            node,
            content.node_selector,
            all_nodes=not (node or content.node_selector or content.per_device_node_selection),
            per_device_node_selection=content.per_device_node_selection,
            devices=_with_taint_times(content.devices, old),
            shared_counters=content.counter_sets,
            partition_type_attribute=content.partition_type_attribute,
            skip_node_operations=content.skip_node_operations,
        )

    def annotated(metadata: ObjectMeta) -> ObjectMeta:
        return replace(metadata, annotations=metadata.annotations | wanted[metadata.name].annotations)

    return Changes(
        delete=obsolete,
        update=tuple(
            ResourceSlice(annotated(each.metadata), spec(name, each.spec.devices))
            for name, each in kept.items()
            if name in changed or each.spec.pool != pool
        ),
        create=tuple(
            ResourceSlice(annotated(ObjectMeta(name=name)), spec(name)) for name in wanted if name not in kept
        ),
    )


def _with_taint_times(devices: Sequence[SliceDevice], old: Sequence[SliceDevice]) -> tuple[SliceDevice, ...]:
    """A taint that stays keeps its time, from which tolerations count down to eviction."""
    stamped = {(device.name, replace(taint, time_added="")): taint for device in old for taint in device.taints}
    return tuple(
        replace(device, taints=tuple(stamped.get((device.name, taint), taint) for taint in device.taints))
        for device in devices
    )


FIRST_DELAY = 0.05
LONGEST_DELAY = 30.0
CALM_SECONDS = 60.0
FEATURES_SECONDS = 300.0
"""How often the server is asked about its features, unless its release changes first."""
_UNUSED_INDEX = 0xFFFFF


class Instance(Protocol):
    """What the publisher must know of the driver process that it runs in."""

    def leads(self) -> bool:
        """Whether this is the one among the driver's instances that publishes."""

    def held(self) -> Collection[str]:
        """The devices that claims have."""

    async def after_wipe(self) -> None:
        """Returns when slices that someone has deleted may come back."""


class Publisher:
    """The controller of one driver's ResourceSlices on one node.

    The pool is named after the node. Stopping leaves the slices, for a successor or for the kubelet to remove.
    """

    def __init__(self, client: Client, driver: str, node: str, instance: Instance, timings: Timings) -> None:
        self._client, self._driver, self._node, self._instance, self._timings = client, driver, node, instance, timings
        self._selector = f"spec.driver={driver},spec.nodeName={node}"
        self._desired = DesiredDevices()
        self._features: ServerFeatures | None = None
        self._asked_at = 0.0
        self._asked_for_alpha = False
        self._shortfalls: set[str] = set()
        self._trimmed: dict[str, tuple[Content, Content]] = {}
        self._seen_versions: dict[str, str] = {}
        self._failure: tuple[ApiError, float] | None = None
        """The latest, and when the first in its row came."""
        self._suspect = asyncio.Event()
        self._news = asyncio.Event()

    def publish(self, desired: DesiredDevices) -> None:
        if desired != self._desired:
            self._desired = desired
            self.look_again()

    def look_again(self) -> None:
        self._news.set()
        self._suspect.set()

    def obstacle(self) -> str:
        """Why the slices cannot be published, if the server refuses or the failures have gone on for some time."""
        if not self._failure:
            return ""
        error, since = self._failure
        is_lasting = not error.may_pass or time.monotonic() - since >= self._timings.unready_after
        return f"the devices cannot be published: {error}" if is_lasting else ""

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Entering waits until the slices are stored, for as long as the server is away. A refusal is a DriverError."""
        if self._node:
            await self._patiently(self._check_node)
        async with AsyncExitStack() as stack:
            informer = Informer(
                self._client,
                ResourceSlice,
                field_selector=self._selector,
                on_change=self._notice,
                on_outage=self._suspect.set,
            )
            await self._patiently(lambda: stack.enter_async_context(informer))
            await self._patiently(self._sync)
            background = await stack.enter_async_context(Background())
            background.start(self._keep_in_sync())
            background.start(self._follow_features())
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
                self._failure = None
                return

    async def _keep_in_sync(self) -> None:
        """Repairs in a row slow down as failures do, lest two writers who disagree flood the server."""
        setbacks, last_setback = 0, 0.0
        while True:
            await self._suspect.wait()
            repairing = not self._news.is_set()
            try:
                has_written = await self._sync()
                self._failure = None
                if not has_written or not repairing:
                    continue
            except ApiError as error:
                self._report(error)
                self._suspect.set()
            setbacks = setbacks + 1 if time.monotonic() - last_setback < CALM_SECONDS else 1
            last_setback = time.monotonic()
            with suppress(TimeoutError):
                async with asyncio.timeout(backoff(setbacks, FIRST_DELAY, LONGEST_DELAY)):
                    await self._news.wait()

    async def _follow_features(self) -> None:
        """An upgrade changes the layout that the server wants, and a restart its gates, without touching a slice."""
        while True:
            await asyncio.sleep(self._timings.release_check)
            if not ((before := self._features) and self._needs_gates()):
                continue
            try:
                is_upgraded = await self._client.release() not in (None, before.release)
                oldest = 0 if is_upgraded else FEATURES_SECONDS
                if await self._current_features(oldest, self._has_alpha_fields()) != before:
                    self.look_again()
            except ApiError as error:
                log.debug("cannot ask the API server about its features: %s", error)

    def _report(self, error: ApiError) -> None:
        self._failure = error, self._failure[1] if self._failure else time.monotonic()
        if not error.is_race:
            self._features = None  # it may come back as another release, or with other gates
        level = logging.DEBUG if error.is_race else logging.WARNING
        log.log(level, "cannot publish the devices of %s yet: %s", self._driver, error)

    async def _sync(self) -> bool:
        """Whether anything had to be written."""
        stored = await self._stored()
        if self._seen_versions.keys() - {each.name for each in stored} and self._instance.leads():
            await self._instance.after_wipe()
            stored = await self._stored()
        if not self._instance.leads():
            self._seen_versions = {}
            return False
        self._seen_versions = {each.name: each.metadata.resource_version for each in stored}
        changes = await self._changes(stored, FEATURES_SECONDS)
        if changes and self._needs_gates() and time.monotonic() - self._asked_at >= self._timings.features_fresh:
            changes = await self._changes(stored, 0)
        refusals = []
        for each in changes:
            try:
                await self._write(each)
            except ApiError as error:
                if error.may_pass:
                    raise
                refusals.append(error)  # one pool that the server refuses does not hold up the others
        if refusals:
            raise refusals[0]
        return bool(changes)

    async def _write(self, changes: Changes) -> None:
        """The lead may pass to another between any two writes."""
        for each in changes.delete:
            if self._instance.leads():
                del self._seen_versions[each.name]
                with suppress(NotFound):
                    await self._client.delete(ResourceSlice, each.name, uid=each.metadata.uid)
        for each in changes.update:
            if self._instance.leads():
                self._note_reply(each, await self._client.update(each))
        owners = await self._owners() if changes.create and self._node else ()
        for each in changes.create:
            if self._instance.leads():
                owned = replace(each, metadata=replace(each.metadata, owner_references=owners))
                self._note_reply(each, await self._client.create(owned))

    async def _stored(self) -> list[ResourceSlice]:
        """Listed afresh: the watch may not have shown our last writes yet."""
        self._suspect.clear()
        self._news.clear()
        return await self._client.list(ResourceSlice, field_selector=self._selector)

    async def _changes(self, stored: Sequence[ResourceSlice], oldest: float) -> list[Changes]:
        """For each pool that needs any."""
        features, asked_for = ServerFeatures(), (False, False)
        # What is desired may change while we ask.
        while asked_for != (needs := (self._needs_gates(), self._has_alpha_fields())) and needs[0]:
            features, asked_for = await self._current_features(oldest, needs[1]), needs
        changes, notes = self._plan(stored, features)
        for each in notes:
            if each not in self._shortfalls:
                log.warning("%s: %s", self._driver, each)
        self._shortfalls = set(notes)
        return [each for each in changes if each != Changes()]

    def _needs_gates(self) -> bool:
        return self._desired.needs_gates

    def _has_alpha_fields(self) -> bool:
        return self._desired.has_alpha_fields

    def _plan(self, stored: Sequence[ResourceSlice], features: ServerFeatures) -> tuple[list[Changes], list[str]]:
        """The changes to each pool, and a message for each way in which the slices fall short."""
        slices, notes = wanted_slices(self._driver, self._desired, features, self._instance.held())
        wanted = {slice_name(self._driver, self._node, index): each for index, each in enumerate(slices)}
        return [plan_changes(self._driver, self._node, wanted, stored, self._trimmed)], notes

    async def _current_features(self, oldest: float, with_alpha: bool) -> ServerFeatures:
        """As the server gave them less than `oldest` seconds ago."""
        if not self._features or time.monotonic() - self._asked_at >= oldest or with_alpha != self._asked_for_alpha:
            name = slice_name(self._driver, self._node or "sample", _UNUSED_INDEX)
            features = await ask_features(self._client, self._driver, self._node, name)
            if with_alpha:
                from kubedevice.sdk.resourceslice.alpha_fields import ask_alpha_features

                features = await ask_alpha_features(self._client, self._driver, self._node, name, features)
            self._features, self._asked_at, self._asked_for_alpha = features, time.monotonic(), with_alpha
        return self._features

    def _note_reply(self, request: ResourceSlice, reply: ResourceSlice) -> None:
        self._seen_versions[reply.name] = reply.metadata.resource_version
        sent, stored = content_of(request), content_of(reply)
        if sent != stored and self._trimmed.get(reply.name) != (sent, stored):
            self._trimmed[reply.name] = sent, stored
            log.warning("the API server has not stored the slice %s as it was sent", reply.name)
        if self._features and (lost := gates_of(sent.devices) - gates_of(stored.devices)):
            self._features = replace(self._features, gates=self._features.gates - lost)
            self.look_again()

    async def _owners(self) -> tuple[OwnerReference, ...]:
        """The node, so that its slices go when it does."""
        try:
            node = await self._client.get(Node, self._node)
        except (NotFound, Forbidden) as error:
            log.info("the slices will have no owner: %s", error)
            return ()
        return (OwnerReference("v1", "Node", node.name, node.metadata.uid, controller=True),)
