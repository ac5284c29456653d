"""What the Deployment, ReplicaSet and Job controllers have in common."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Generic, TypeVar

from kubedevice.controllers.context import ControllerContext
from kubedevice.controllers.rate_limit import RateLimiter, TimedWorkerQueue
from kubedevice.kube import ApiError, NotFound, WorkQueue, record_event
from kubedevice.model.codec import DecodeError, from_json, to_json
from kubedevice.model.kinds import kind_of
from kubedevice.model.meta import Condition, Json, NamespacedName, Object, OwnerReference
from kubedevice.model.workloads import Workload
from kubedevice.system.clock import timestamp

T = TypeVar("T", bound=Object)

BATCH = 100
"""The most that one owner makes or deletes before others have their turn."""
_CATCH_UP_SECONDS = 5.0


def controller_of(obj: Object) -> OwnerReference | None:
    return next((each for each in obj.metadata.owner_references if each.controller), None)


class Dependents(Generic[T]):
    """The objects of one kind, by their owner. A write returns once they show it, so no count is acted on twice."""

    def __init__(self, context: ControllerContext, kind: type[T]) -> None:
        self._kind, self._client, self._informer = kind, context.client, context.informers.informer(kind)
        self.objects = self._informer.objects
        self._by_owner: dict[str, dict[NamespacedName, T]] = defaultdict(dict)
        self._version = 0
        context.informers.subscribe(kind, self._changed)

    def of(self, owner: Object) -> list[T]:
        return list(self._by_owner.get(owner.metadata.uid, {}).values())

    def _changed(self, old: T | None, new: T | None) -> None:
        if old and (owner := controller_of(old)):
            del self._by_owner[owner.uid][old.key]
            if not self._by_owner[owner.uid]:
                del self._by_owner[owner.uid]
        if new:
            self._version = max(self._version, int(new.metadata.resource_version))
            if owner := controller_of(new):
                self._by_owner[owner.uid][new.key] = new

    async def create(self, owner: Object, bodies: Iterable[Json]) -> None:
        kind = kind_of(type(owner))
        reference = OwnerReference(kind.api_version(), kind.name, owner.name, owner.metadata.uid, True, True)
        made = None
        try:
            for body in bodies:
                metadata = body["metadata"] | {"ownerReferences": [to_json(reference)]}
                made = await self._client.create_whole(self._kind, body | {"metadata": metadata}, owner.namespace)
        except ApiError:
            await self._heard_of(made)
            raise
        await self._heard_of(made)

    async def patch(self, obj: T, patch: Json) -> None:
        await self._heard_of(await self._client.patch(self._kind, obj.name, patch, obj.namespace))

    async def delete(self, unwanted: Iterable[T]) -> None:
        for obj in unwanted:
            with suppress(NotFound, TimeoutError):
                await self._client.delete(self._kind, obj.name, obj.namespace, obj.metadata.uid)
                async with asyncio.timeout(_CATCH_UP_SECONDS):
                    await self._informer.until(partial(self._is_going, obj))

    def _is_going(self, obj: T) -> bool:
        seen = self.objects.get(obj.key)
        return not seen or seen.metadata.uid != obj.metadata.uid or bool(seen.metadata.deletion_timestamp)

    async def _heard_of(self, obj: T | None) -> None:
        version = int(obj.metadata.resource_version) if obj else 0
        with suppress(TimeoutError):
            async with asyncio.timeout(_CATCH_UP_SECONDS):
                await self._informer.until(lambda: self._version >= version)


class WorkloadController(ABC, Generic[T]):
    """The base of a controller that keeps objects of the kind `T` in step with the workload that owns them."""

    def __init__(self, context: ControllerContext, kind: type[Workload], owned: type[T]) -> None:
        self._client, self._kind, self._dependents = context.client, kind, Dependents(context, owned)
        self._owners = context.informers.informer(kind).objects
        self._queue = WorkQueue[NamespacedName]()
        self._timers = TimedWorkerQueue(self._queue.add)
        self._limiter = RateLimiter()
        context.informers.subscribe(kind, self._owner_changed)
        context.informers.subscribe(owned, self._dependent_changed)

    async def run(self) -> None:
        await self._queue.run(self._reconcile)

    @abstractmethod
    async def sync(self, owner: Workload, whole: Json) -> Json:
        """Takes a step toward the spec, and returns the fields of the status. `whole` is all that the server has."""

    def _owner_changed(self, old: Workload | None, new: Workload | None) -> None:
        if new:
            self._queue.add(new.key)
        elif old:
            self._timers.cancel(old.key)

    def _dependent_changed(self, old: T | None, new: T | None) -> None:
        for obj in filter(None, (old, new)):
            if (owner := controller_of(obj)) and owner.kind == self._kind.__name__:
                self._queue.add((obj.namespace, owner.name))

    async def _reconcile(self, key: NamespacedName) -> None:
        if (owner := self._owners.get(key)) is None or owner.metadata.deletion_timestamp:
            return
        await self._limiter.wait()
        began = time.monotonic()
        whole = await self._client.get_whole(self._kind, owner.name, owner.namespace)
        self._limiter.charge(began)  # pods change far more often than it is worth counting them
        metadata = whole["metadata"]
        if metadata["uid"] != owner.metadata.uid or metadata.get("deletionTimestamp"):
            return
        try:
            status = await self.sync(owner, whole)
        except DecodeError as error:
            await self._record_failure(owner, "InvalidSpec", str(error))
            return
        except ApiError as error:
            if not error.may_pass:
                await self._record_failure(owner, "FailedCreate", f"Error creating: {error}")
            raise
        stored = whole.get("status") or {}
        changes = {name: value or None for name, value in status.items() if (stored.get(name) or 0) != (value or 0)}
        if changes:
            patch = {"metadata": {"uid": owner.metadata.uid}, "status": changes}
            await self._client.patch(self._kind, owner.name, patch, owner.namespace, status=True)

    async def _record_failure(self, owner: Workload, reason: str, message: str) -> None:
        await record_event(self._client, owner, "Warning", reason, message, f"{self._kind.__name__.lower()}-controller")


def condition(whole: Json, type: str, holds: bool, reason: str, message: str) -> Json:
    """Makes a condition for a workload's status. It keeps its time for as long as its status stays."""
    stored = (from_json(Condition, each) for each in (whole.get("status") or {}).get("conditions") or ())
    since = next((each.last_transition_time for each in stored if (each.type, each.status) == (type, str(holds))), "")
    made: Json = to_json(Condition(type, str(holds), 0, since or timestamp(), reason, message))
    return made


def pod_from(template: Json, prefix: str) -> Json:
    """Makes a pod from a template, for the server to name."""
    given = template.get("metadata") or {}
    metadata = {name: given[name] for name in ("labels", "annotations", "finalizers") if given.get(name)}
    return {"metadata": metadata | {"generateName": prefix}, "spec": template.get("spec") or {}}


def with_entries(obj: Json, field: str, entries: dict[str, str]) -> Json:
    """Returns the object with more `labels` or `annotations`."""
    metadata = obj.get("metadata") or {}
    return obj | {"metadata": metadata | {field: (metadata.get(field) or {}) | entries}}
