"""A local copy of some objects of one kind, kept current by a watch."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from http import HTTPStatus
from typing import Generic, Self, TypeVar

from kubedevice.kube.client import Client
from kubedevice.kube.errors import ApiError, NoResourceMatch, NotServed, Unreachable
from kubedevice.model.meta import NamespacedName, Object
from kubedevice.system.tasks import Background, backoff

log = logging.getLogger(__name__)

T = TypeVar("T", bound=Object)
R = TypeVar("R")

LONGEST_DELAY = 30.0


class Informer(Generic[T]):
    """Keeps `objects` equal to those of one kind on the server, and tells of each change.

    Entering lists the objects and reports each as new, or raises `ApiError`. Later failures are retried for good.

    `on_change(old, new)` runs after `objects` has changed; None stands for absent, and `old` is always the `new` of
    an earlier call. An object that was replaced by a namesake is reported as one deletion and one addition. An
    exception from the callback ends the block.

    `keep` trims each object to what is needed. An `optional` kind that the cluster has switched off has no objects
    until it is switched on. `on_outage` is called at each failure once they have gone on for some seconds.
    """

    def __init__(
        self,
        client: Client,
        type: type[T],
        namespace: str = "",
        field_selector: str = "",
        on_change: Callable[[T | None, T | None], object] = lambda old, new: None,
        *,
        label_selector: str = "",
        keep: Callable[[T], T] = lambda whole: whole,
        optional: bool = False,
        on_outage: Callable[[], object] = lambda: None,
    ) -> None:
        self._selectors = field_selector, label_selector
        self._keep, self._optional, self._on_outage = keep, optional, on_outage
        self.objects: dict[NamespacedName, T] = {}
        self.may_lag = False
        """Whether the watch has failed and brought nothing since, so that `objects` may be out of date."""
        self._client = client
        self._type = type
        self._namespace = namespace
        self._on_change = on_change
        self._resume_from = ""
        self._changed = asyncio.Event()
        self._background = Background()

    async def __aenter__(self) -> Self:
        if (error := await self._list()) and not (self._optional and isinstance(error, NoResourceMatch)):
            raise error
        await self._background.__aenter__()
        self._background.start(self._follow())
        return self

    async def __aexit__(self, *details: object) -> None:
        await self._background.__aexit__(*details)

    async def until(self, predicate: Callable[[], R | None]) -> R:
        """Ask `predicate` now and after changes, and return its first true answer."""
        while not (answer := predicate()):
            await self._changed.wait()
        return answer

    async def _follow(self) -> None:
        failures, failing_since, timings = 0, None, self._client.timings
        while True:
            began = time.monotonic()
            error = await (self._watch() if self._resume_from else self._list())
            if error and _needs_new_list(error):
                self._resume_from = ""
            failing_since = (failing_since or time.monotonic()) if error else None
            if failing_since and time.monotonic() - failing_since >= timings.outage:
                self._on_outage()
            if time.monotonic() - began > timings.outage:
                failures = 0
            # A server that keeps hanging up at once is failing too, however politely.
            failures += 1
            self.may_lag |= bool(error) or failures > 1
            if error and error.code != HTTPStatus.GONE and not isinstance(error, NoResourceMatch):
                level = logging.WARNING if failures > 3 else logging.DEBUG
                log.log(level, "watching %s: %s", self._type.__name__, error)
            await asyncio.sleep(backoff(failures, timings.first_backoff, LONGEST_DELAY))

    async def _list(self) -> ApiError | None:
        try:
            snapshot = await self._client.snapshot(self._type, self._namespace, *self._selectors, self._keep)
        except ApiError as error:
            return error
        self._replace_all(*snapshot)
        return None

    async def _watch(self) -> ApiError | None:
        changes = self._client.watch(self._type, self._resume_from, self._namespace, *self._selectors)
        async with contextlib.aclosing(changes):
            while True:
                try:
                    change, obj = await anext(changes)
                except StopAsyncIteration:
                    return None
                except ApiError as error:
                    return error
                self._resume_from, self.may_lag = obj.metadata.resource_version, False
                if change == "DELETED":
                    if old := self.objects.pop(obj.key, None):
                        self._report(old, None)
                elif change != "BOOKMARK":
                    old, new = self.objects.get(obj.key), self._keep(obj)
                    self.objects[obj.key] = new
                    self._report(old, new)

    def _replace_all(self, listed: list[T], resource_version: str) -> None:
        before = dict(self.objects)
        self.objects.clear()
        self.objects.update((each.key, each) for each in listed)
        self._resume_from = resource_version
        for key, old in list(before.items()):
            if key not in self.objects or self.objects[key].metadata.uid != old.metadata.uid:
                self._report(before.pop(key), None)
        for new in listed:
            if before.get(new.key) != new:
                self._report(before.get(new.key), new)

    def _report(self, old: T | None, new: T | None) -> None:
        self._on_change(old, new)
        self._changed.set()  # wakes those who wait now, even though it is cleared at once
        self._changed.clear()


def _needs_new_list(error: ApiError) -> bool:
    """Any refusal may mean that the server lacks our version: 410 if that is too old, 504 if it is too new."""
    return not isinstance(error, Unreachable | NotServed) and error.code != HTTPStatus.TOO_MANY_REQUESTS
