"""An instance's two sockets, among those of the driver's other instances."""

import asyncio
import logging
import socket
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

from kubedevice.sdk.context import DriverContext
from kubedevice.system.files import identity
from kubedevice.system.tasks import Background, backoff
from kubedevice.wire.dra import registration_service
from kubedevice.wire.rpc import Service, serving
from kubedevice.wire.values import DRA_PLUGIN, PluginInfo, WireError

log = logging.getLogger(__name__)

LONGEST_DELAY = 60.0


class Registrar:
    """Keeps the driver registered with the kubelet, beside or in place of its other instances.

    Instances that have the same `tag` take the same two paths from each other. The sockets are all that instances know
    of each other, so a crash leaves no lock or lease to expire. The newest live one leads, since the kubelet calls it.
    """

    def __init__(self, context: DriverContext, tag: str) -> None:
        paths, driver, self._timings = context.paths, context.driver.name, context.settings.timings
        self._paths, self._driver, self._tag, self._registered = paths, driver, tag, context.registered
        self._endpoint = _Socket(paths.dra_socket(driver, tag).absolute())
        self._registration = _Socket(paths.registration_socket(driver, tag))
        context.sockets.extend([self._endpoint.path, self._registration.path])
        self.listeners: list[Callable[[], None]] = []
        """Called when another instance has come or gone."""
        self.registered_at: float | None = None
        """By the monotonic clock, the last time that the kubelet accepted us."""
        self._accepted = asyncio.Event()
        self._refusals = 0
        self._retry_at: float | None = None

    @asynccontextmanager
    async def serving(self, services: Sequence[Service], versions: Sequence[str]) -> AsyncIterator[None]:
        """Entering raises WireError."""
        info = PluginInfo(DRA_PLUGIN, self._driver, str(self._endpoint.path), tuple(versions))
        self._endpoint.services = services
        self._registration.services = [registration_service(info, self._note_status)]
        async with AsyncExitStack() as stack:
            self._remove_dead_instances()
            for each in (self._endpoint, self._registration):
                stack.push_async_callback(each.close)
                await each.open()
            background = await stack.enter_async_context(Background())
            background.start(self._keep_up())
            yield

    def leads(self) -> bool:
        others = self._others()
        return not others or (self._endpoint.is_ours() and max(others) < (self._endpoint.identity or (0, 0)))

    async def registered_since(self, moment: float, patience: float) -> bool:
        """Waits for that, up to `patience` seconds."""
        try:
            async with asyncio.timeout(patience):
                while self.registered_at is None or self.registered_at < moment:
                    self._accepted.clear()
                    await self._accepted.wait()
        except TimeoutError:
            return False
        return True

    def _note_status(self, refusal: str | None) -> None:
        self._registered["dra"] = refusal is None
        if refusal is None:
            log.info("the kubelet has registered %s", self._driver)
            self.registered_at, self._refusals, self._retry_at = time.monotonic(), 0, None
            self._accepted.set()
        else:
            log.error("the kubelet refuses %s: %s", self._driver, refusal)
            # It tries again by itself after some refusals, after others only a new socket, and does not say which.
            if self._retry_at is None:
                self._refusals += 1
                delay = backoff(self._refusals, self._timings.registration_retry, LONGEST_DELAY)
                self._retry_at = time.monotonic() + delay

    def _others(self) -> set[tuple[int, int]]:
        tags = self._paths.instance_tags(self._driver) - ({self._tag} if self._endpoint.is_ours() else set())
        endpoints = (self._paths.dra_socket(self._driver, tag) for tag in tags)
        return {found for path in endpoints if (found := identity(path)) and not _is_dead(path)}

    def _remove_dead_instances(self) -> None:
        """The kubelet deletes no socket: it would go on dialling these, and 1.33 would send its calls there."""
        for tag in self._paths.instance_tags(self._driver) - {self._tag}:
            if _is_dead(endpoint := self._paths.dra_socket(self._driver, tag)):
                log.info("removing the sockets of an instance that has died: %s", endpoint)
                with suppress(OSError):
                    self._paths.registration_socket(self._driver, tag).unlink(missing_ok=True)
                    endpoint.unlink()

    async def _keep_up(self) -> None:
        company, complaint = self._others(), ""
        while True:
            await asyncio.sleep(self._timings.socket_check_in_update if company else self._timings.socket_check)
            if not company and not complaint and self._is_undisturbed():
                continue
            self._remove_dead_instances()
            try:
                reopened = await self._restore_sockets()
                complaint = ""
            except WireError as error:
                if complaint != str(error):
                    log.error("%s", complaint := str(error))
                self._registered["dra"] = False
                continue
            before, company = company, self._others()
            for listener in self.listeners if reopened or company != before else ():
                listener()

    def _is_undisturbed(self) -> bool:
        """As it is for months on end, so finding that out must cost little."""
        has_sockets = self._endpoint.is_ours() and self._registration.is_ours()
        return has_sockets and self._retry_at is None and self._paths.instance_tags(self._driver) == {self._tag}

    async def _restore_sockets(self) -> bool:
        """Whether the endpoint had to be. A successor that took our paths may have left, as in a rollback."""
        if lost := self._endpoint.is_lost():
            log.info("serving again on %s, where nobody answers", self._endpoint.path)
            await self._endpoint.open()
        is_due = self._retry_at is not None and self._retry_at <= time.monotonic()
        if self._endpoint.is_ours() and (lost or is_due or self._registration.is_lost()):
            self._retry_at = None
            await self._registration.open()
        return lost


class _Socket:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.services: Sequence[Service] = ()
        self.identity: tuple[int, int] | None = None
        self._stack = AsyncExitStack()

    async def open(self) -> None:
        """Replaces whatever is at the path, our earlier socket included, in one step."""
        async with AsyncExitStack() as earlier:
            fresh = AsyncExitStack()
            await fresh.enter_async_context(serving([self.path], self.services))
            earlier.push_async_callback(self._stack.aclose)
            self._stack, self.identity = fresh, identity(self.path)

    async def close(self) -> None:
        await self._stack.aclose()

    def is_ours(self) -> bool:
        found = identity(self.path)
        return bool(found and self.identity and found[1] == self.identity[1])

    def is_lost(self) -> bool:
        return not self.is_ours() and _is_dead(self.path)


def _is_dead(path: Path) -> bool:
    """A socket gets its name only once it listens, so a refusal cannot be from an instance that is starting."""
    try:
        with socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            probe.connect(str(path))
    except OSError as error:
        return isinstance(error, ConnectionRefusedError | FileNotFoundError)
    return False
