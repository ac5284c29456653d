"""The registration handshake with every socket in the registry, for any type of plugin."""

import asyncio
import contextlib
import itertools
import logging
from collections.abc import AsyncIterator, Callable, Mapping
from pathlib import Path
from typing import Protocol

from kubedevice.kubelet.sockets import Socket, SocketWatcher, watching_sockets
from kubedevice.kubelet.timings import Timings
from kubedevice.system.tasks import Background, backoff
from kubedevice.wire.dra import RegistrationClient
from kubedevice.wire.values import PluginInfo, WireError

log = logging.getLogger(__name__)

LONGEST_DELAY = 122.0


class Refused(Exception):
    """A plugin is not accepted. It is told the message."""


class Handler(Protocol):
    """Takes in the plugins of one type."""

    def __call__(self, info: PluginInfo, endpoint: Path, /) -> contextlib.AbstractAsyncContextManager[None]:
        """The plugin is in use for as long as the block lasts. Entering raises `Refused`."""


class Plugins:
    """Keeps each plugin registered with the handler of its type, for as long as its socket exists."""

    def __init__(self, handlers: Mapping[str, Handler], on_registered: Callable[[], None], timings: Timings) -> None:
        self._handlers, self._on_registered, self._timings = handlers, on_registered, timings
        self._background = Background()
        self._tasks: dict[Socket, asyncio.Task[None]] = {}
        self._infos: dict[Socket, PluginInfo] = {}
        self._failures: dict[Socket, str] = {}
        self._settled = asyncio.Event()
        self._watcher: SocketWatcher | None = None

    @contextlib.asynccontextmanager
    async def watching(self, registry: Path) -> AsyncIterator[None]:
        """Entering has tried the sockets that are there already, so that the first pods find their drivers."""
        registry.mkdir(parents=True, exist_ok=True)
        with watching_sockets(registry) as watcher:
            self._watcher = watcher
            async with self._background:
                self._reconcile(watcher.scan())
                self._background.start(self._follow(watcher))
                await self._until(lambda: all(each in self._infos or each in self._failures for each in self._tasks))
                yield

    def names(self, type: str) -> set[str]:
        return {each.name for each in self._infos.values() if each.type == type}

    async def registered(self, name: str, timeout: float, usable: Callable[[], set[str]]) -> None:
        """Wait for the name to be among the `usable` ones, which is looked at after each `announce`."""
        if self._watcher:  # a socket that has just been replaced must not pass for its successor
            self._reconcile(self._watcher.scan())
        try:
            async with asyncio.timeout(timeout):
                await self._until(lambda: name in usable())
        except TimeoutError:
            causes = [f"{socket.path.name}: {cause}" for socket, cause in self._failures.items()]
            raise TimeoutError(
                "; ".join([f"the driver {name} did not register within {timeout:g} s", *causes])
            ) from None

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            await self._settled.wait()

    def announce(self) -> None:
        self._settled.set()
        self._settled.clear()

    async def _follow(self, watcher: SocketWatcher) -> None:
        while True:
            await watcher.wait()
            self._reconcile(watcher.scan())

    def _reconcile(self, sockets: set[Socket]) -> None:
        for gone in self._tasks.keys() - sockets:
            self._tasks.pop(gone).cancel()
            self._infos.pop(gone, None)
            self._failures.pop(gone, None)
            self.announce()
        for new in sorted(sockets - self._tasks.keys()):
            self._tasks[new] = self._background.start(self._keep_registered(new))

    async def _keep_registered(self, socket: Socket) -> None:
        for failures in itertools.count(1):
            try:
                async with contextlib.AsyncExitStack() as registration:
                    self._infos[socket] = await self._handshake(socket.path, registration)
                    self._failures.pop(socket, None)
                    self.announce()
                    self._on_registered()
                    await asyncio.Future()  # until the socket goes
            except (Refused, WireError) as error:
                log.info("cannot register the plugin at %s: %s", socket.path, error)
                self._failures[socket] = str(error)
                self.announce()
            await asyncio.sleep(backoff(failures, self._timings.registration_retry, LONGEST_DELAY))

    async def _handshake(self, path: Path, registration: contextlib.AsyncExitStack) -> PluginInfo:
        async with RegistrationClient(path) as client:
            info = await client.get_info()
            try:
                if info.type not in self._handlers:
                    raise Refused(f'the plugin type "{info.type}" is not one of {", ".join(self._handlers)}')
                await registration.enter_async_context(self._handlers[info.type](info, Path(info.endpoint or path)))
            except Refused as refusal:
                with contextlib.suppress(WireError):  # a refused plugin may well exit without answering
                    await client.notify(str(refusal))
                raise
            await client.notify()
        return info
