"""Serves one resource to the kubelet: answers its calls, and registers again whenever it restarts."""

import asyncio
import hashlib
import logging
import time
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from kubedevice.sdk.api.devices import Device
from kubedevice.sdk.api.driver import call, overrides
from kubedevice.sdk.api.errors import DriverError, Taken
from kubedevice.sdk.api.validation import list_of
from kubedevice.sdk.context import DriverContext
from kubedevice.sdk.device_plugin.allocations import AllocationManager
from kubedevice.sdk.device_plugin.resources import ResourceIndex, id_of, nearby, soundest
from kubedevice.sdk.state.prepared import Api
from kubedevice.system.files import identity
from kubedevice.wire.device_plugin import (
    HEALTHY,
    KUBELET_SOCKET,
    UNHEALTHY,
    Allocated,
    KubeletClient,
    ListedDevice,
    Options,
    Registration,
    plugin_service,
)
from kubedevice.wire.rpc import serving
from kubedevice.wire.values import WireError

log = logging.getLogger(__name__)

_PREFERENCE_SECONDS = 5.0


class PluginService:
    """The device plugin API's calls for one resource."""

    def __init__(
        self,
        context: DriverContext,
        resource: str,
        index: ResourceIndex,
        manager: AllocationManager,
        on_watch: Callable[[], None],
    ) -> None:
        self._on_watch, self._resends = on_watch, 0
        self._context, self._resource, self._index, self._manager = context, resource, index, manager
        self.options = Options(pre_start=overrides(context.driver, "pre_start"), preference=True)
        self.watchers: set[asyncio.Event] = set()
        self.hung_up = asyncio.Event()
        """Set whenever a stream ends."""
        context.on_change(self._wake_watchers, Api.DEVICE_PLUGIN)
        manager.listeners.append(self._wake_watchers)

    def _wake_watchers(self) -> None:
        for each in self.watchers:
            each.set()

    def resend(self) -> bool:
        """Sends the list of devices again, and says whether anybody listens."""
        self._resends += 1
        self._wake_watchers()
        return bool(self.watchers)

    async def watch(self) -> AsyncGenerator[Sequence[ListedDevice], None]:
        self.watchers.add(changed := asyncio.Event())
        self._on_watch()
        try:
            sent = None
            while True:
                changed.clear()
                if (news := (self._listed(), self._resends)) != sent:
                    sent = news
                    yield news[0]
                await changed.wait()
                await asyncio.sleep(self._context.settings.timings.list_burst)
        finally:
            self.watchers.discard(changed)
            self.hung_up.set()

    def _listed(self) -> list[ListedDevice]:
        stuck, withdrawn = self._manager.stuck(), self._manager.withdrawn(self._resource)
        return [
            ListedDevice(
                id,
                UNHEALTHY if each.name in stuck or self._context.health.of(each.name).state == "unhealthy" else HEALTHY,
                tuple(each.numa_nodes) or None,
            )
            for id, each in self._index.resources.get(self._resource, {}).items()
            if each.name not in withdrawn
        ]

    async def prefer(self, available: Sequence[str], chosen: Sequence[str], count: int) -> Sequence[str]:
        """Never fails, since that would fail the pod."""
        known = self._index.resources.get(self._resource, {})
        offered = self._index.find(self._resource, known.keys() & {*available, *chosen})
        fixed = self._index.find(self._resource, known.keys() & chosen)
        self._manager.note_free(self._resource, {*available} - {*chosen})
        names = {each.name for each in offered}
        others = [each for name, each in self._manager.held().items() if name not in names]
        offered = soundest(offered, fixed, count, self._manager.drawbacks())
        # The scheduler gives claims the first free devices, so from the other end the two APIs rarely meet.
        in_order = offered[::-1] if self._context.settings.serves_dra else offered
        picked = await self._drivers_choice(offered, fixed, count) or nearby(in_order, fixed, count, others)
        return list(dict.fromkeys([*chosen, *map(id_of, picked), *available]))[: max(count, len(chosen))]

    async def _drivers_choice(self, offered: list[Device], fixed: list[Device], count: int) -> list[Device]:
        if not overrides(self._context.driver, "prefer"):
            return []
        try:
            async with asyncio.timeout(_PREFERENCE_SECONDS):
                answer = await call(self._context.driver, "prefer", offered, fixed, count)
            picked = list_of(answer, Device, "its result")
        except (DriverError, ValueError, TimeoutError) as error:
            log.warning("prefer() is ignored: %s", error or "it took too long")
            return []
        return [each for each in picked if each in offered]

    async def allocate(self, ids: Sequence[str]) -> Allocated:
        started, failed = time.monotonic(), True
        try:
            with self._refusing("allocate"):
                allocated = await self._manager.allocate(self._resource, ids)
            failed = False
        finally:
            self._context.durations["allocate"].record(time.monotonic() - started, failed)
        self._context.counts["allocations", self._resource] += 1
        return allocated

    async def pre_start(self, ids: Sequence[str]) -> None:
        with self._refusing("start a container with"):
            await call(self._context.driver, "pre_start", self._manager.grants(self._resource, ids))

    @contextmanager
    def _refusing(self, action: str) -> Iterator[None]:
        try:
            yield
        except (DriverError, OSError) as error:
            log.warning("cannot %s %s: %s", action, self._resource, error)
            code = "RESOURCE_EXHAUSTED" if isinstance(error, Taken) else "FAILED_PRECONDITION"
            raise WireError(str(error).encode(errors="backslashreplace").decode()[:2000], code) from None


MOST_REFUSALS = 3
"""In a row. A refusal has no code of its own, and one may come of a kubelet that is still starting."""
_UNWATCHED_POLLS = 5
_WATCHED_POLLS = 5
_NO_ANSWER = ("UNAVAILABLE", "DEADLINE_EXCEEDED", "CANCELLED")


class Endpoint:
    """One resource's socket, kept in place and registered through every restart of the kubelet."""

    def __init__(self, context: DriverContext, resource: str, service: PluginService) -> None:
        self._context, self._resource, self._service = context, resource, service
        digest = hashlib.sha256(f"{resource}\0{context.settings.instance}".encode()).hexdigest()[:12]
        self._socket = context.paths.device_plugins / f"kd-{digest}.sock"
        self._kubelet = context.paths.device_plugins / KUBELET_SOCKET
        self._refusals = 0
        self.has_served = asyncio.Event()

    async def run(self) -> None:
        """Serves until it is cancelled. Raises DriverError if the kubelet keeps refusing."""
        services = [plugin_service(self._service, self._context.settings.plugin_version)]
        failures = 0
        while True:
            self._context.registered[self._resource] = False
            try:
                async with serving([self._socket], services):
                    self.has_served.set()
                    failures = 0
                    await self._stay_registered()
            except WireError as error:
                # A starting kubelet may delete the socket from under us.
                if (failures := failures + 1) == MOST_REFUSALS:
                    raise DriverError(str(error)) from error
            self._context.counts["restarts", self._resource] += 1

    async def _stay_registered(self) -> None:
        """Returns when our socket is gone, which is how a starting kubelet asks for a new one."""
        registered_with, unwatched = None, 0
        if not identity(self._kubelet):
            log.info("waiting for the kubelet's socket, %s", self._kubelet)
        while identity(self._socket):
            kubelet = identity(self._kubelet)
            # When our predecessor's stream ends, the kubelet drops ours, and never dials again.
            unwatched = 0 if self._service.watchers else unwatched + 1
            if kubelet and (kubelet != registered_with or unwatched > _UNWATCHED_POLLS):
                registered_with, unwatched = kubelet if await self._register() else None, 0
            self._context.registered[self._resource] = kubelet is not None and kubelet == registered_with
            await self._pause()

    async def _pause(self) -> None:
        """A kubelet that goes ends its stream, so there is little need to look while that lasts."""
        poll = self._context.settings.timings.kubelet_poll
        if not self._context.registered[self._resource]:
            await asyncio.sleep(poll / 2)
        elif not self._service.watchers:
            await asyncio.sleep(poll)
        else:
            self._service.hung_up.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(_WATCHED_POLLS * poll):
                    await self._service.hung_up.wait()

    async def _register(self) -> bool:
        registration = Registration(self._context.settings.plugin_version, self._socket.name, self._resource)
        try:
            async with KubeletClient(self._kubelet) as kubelet:
                await kubelet.register(registration, self._service.options)
        except WireError as error:
            is_refusal = error.code not in _NO_ANSWER and identity(self._socket) is not None
            self._refusals = self._refusals + 1 if is_refusal else 0
            if self._refusals == MOST_REFUSALS:
                raise DriverError(f"the kubelet refuses {self._resource}: {error}") from error
            log.debug("cannot register %s yet: %s", self._resource, error)
            return False
        self._refusals = 0
        log.info("the kubelet has registered %s", self._resource)
        return True
