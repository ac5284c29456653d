"""The NRI plugins that are connected to a runtime, and the calls to them."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from kubedevice.cdi.spec import Mount
from kubedevice.system.tasks import Background
from kubedevice.wire.nri import (
    REGISTRATION_SECONDS,
    REQUEST_SECONDS,
    STILL_AT_WORK,
    Container,
    Cpuset,
    Event,
    PluginClient,
    Reply,
    Sandbox,
)
from kubedevice.wire.ttrpc import Refusal
from kubedevice.wire.values import WireError

log = logging.getLogger(__name__)

RUNTIME_NAME, RUNTIME_VERSION = "kubedevice", "1.7"


class NriError(Exception):
    """A plugin has refused a call, or has asked for what cannot be done."""


class Domain(Protocol):
    """The runtime whose pods and containers the plugins are told of."""

    def listing(self, plugin: PluginClient) -> tuple[Sequence[Sandbox], Sequence[Container]]: ...

    def update(self, updates: Mapping[str, Cpuset]) -> None: ...


class Call(NamedTuple):
    """One call to one plugin, and how it ended."""

    name: str
    subject: str = ""
    seconds: float = 0
    error: WireError | None = None

    def __str__(self) -> str:
        return f"{self.name}({self.subject})"

    @property
    def is_late(self) -> bool:
        return bool(self.error) and self.seconds >= REQUEST_SECONDS

    @property
    def is_put_off(self) -> bool:
        """Whether our SDK has refused it only because the driver needs longer than a runtime waits."""
        return STILL_AT_WORK in str(self.error)


def _warn_of_ignored(call: Call) -> None:
    """The other failures keep a pod from starting, and are reported with it."""
    if call.error and not isinstance(call.error, Refusal):
        log.warning("the runtime drops an NRI plugin at %s, and goes on without it: %s", call, call.error)
    elif call.error and call.name not in ("RunPodSandbox", "CreateContainer", "StartContainer"):
        log.warning("an NRI plugin failed %s: %s", call, call.error)


class Adaptation:
    """The plugins of one node, in the order in which they are called."""

    def __init__(self, domain: Domain) -> None:
        self._domain = domain
        self.on_connect: Callable[[], None] = lambda: None
        self.observer: Callable[[Call], None] = _warn_of_ignored
        self.plugins: list[PluginClient] = []
        self._known: set[str] = set()
        self.lock = asyncio.Lock()
        """Calls are made one at a time. A new plugin gets its listing between two of them."""

    @asynccontextmanager
    async def serving(self, socket: Path) -> AsyncIterator[None]:
        """Leaving closes the socket and every connection."""
        async with Background() as connections:

            def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
                connections.start(self._serve(PluginClient(reader, writer, on_updates=self._update_unasked)))

            socket.parent.mkdir(parents=True, exist_ok=True)
            server = await asyncio.start_unix_server(accept, socket)
            try:
                yield
            finally:
                server.close()
                socket.unlink(missing_ok=True)

    def away(self) -> set[str]:
        """The names of those that have been connected, and are not now."""
        return self._known - {each.name for each in self.plugins}

    async def send(self, event: Event, pod: Sandbox, container: Container | None = None) -> Reply:
        """Calls the plugins that have subscribed, and combines their replies. Hold the `lock`. Raises NriError.

        A plugin that does not answer in time is dropped, and that is no error.
        """
        combined = Combination(container.id if container and event is Event.CreateContainer else "")
        subject = f"{pod.name}/{container.name}" if container else pod.name
        for plugin in [each for each in self.plugins if event in each.events]:
            try:
                with self._observed(event.name, subject):
                    reply = await plugin.send(event, pod, container and combined.applied_to(container))
            except Refusal as error:
                raise NriError(f"the NRI plugin {plugin.name} failed {event.name}: {error}") from None
            except WireError:
                self._drop(plugin)
            else:
                combined.add(f"{plugin.index}-{plugin.name}", reply)
        return combined.reply()

    @contextmanager
    def _observed(self, name: str, subject: str = "") -> Iterator[None]:
        began = time.monotonic()
        try:
            yield
        except WireError as error:
            self.observer(Call(name, subject, time.monotonic() - began, error))
            raise
        self.observer(Call(name, subject, time.monotonic() - began))

    async def _serve(self, plugin: PluginClient) -> None:
        try:
            async with Background() as background:
                background.start(self._admit(plugin))
                await plugin.run()
        except WireError as error:
            self.observer(Call("ttrpc", plugin.name, error=error))
        finally:
            self._drop(plugin)

    async def _admit(self, plugin: PluginClient) -> None:
        try:
            await asyncio.wait_for(plugin.registered.wait(), REGISTRATION_SECONDS)
            with self._observed("Configure"):
                await plugin.configure(RUNTIME_NAME, RUNTIME_VERSION)
            async with self.lock:
                pods, containers = self._domain.listing(plugin)
                with self._observed("Synchronize", ", ".join(each.name for each in pods)):
                    self._domain.update(await plugin.synchronize(pods, containers))
                self.plugins = sorted([*self.plugins, plugin], key=lambda each: each.index)
                self._known.add(plugin.name)
        except (TimeoutError, WireError):
            plugin.close()
        else:
            self.on_connect()

    async def _update_unasked(self, updates: Mapping[str, Cpuset]) -> None:
        """As in containerd, it waits for a call that is under way, so a plugin must not send it from within one."""
        async with self.lock:
            self._domain.update(updates)

    def _drop(self, plugin: PluginClient) -> None:
        plugin.close()
        self.plugins = [each for each in self.plugins if each is not plugin]


def laid_over(old: Cpuset, new: Cpuset) -> Cpuset:
    return Cpuset(new.cpus or old.cpus, new.mems or old.mems)


class Combination:
    """The replies of several plugins to one call. `created` is the id of the container that the call creates."""

    def __init__(self, created: str) -> None:
        self._created = created
        self._mounts: dict[str, Mount] = {}
        self._cpusets: dict[str, Cpuset] = {}
        self._owners: dict[tuple[str, str], str] = {}

    def add(self, plugin: str, reply: Reply) -> None:
        """Raises NriError if the plugin sets what another has."""
        if self._created in reply.updates:
            raise NriError(f"the NRI plugin {plugin} asked to update a container that is still being created")
        self._mounts |= {each.container_path: each for each in reply.mounts}
        for target, cpuset in (reply.updates | {self._created: reply.cpuset}).items():
            for what in ["CPUs"] * bool(cpuset.cpus) + ["memory nodes"] * bool(cpuset.mems):
                if other := self._owners.get((target, what)):
                    raise NriError(f"the NRI plugins {other} and {plugin} both tried to set the {what} of a container")
                self._owners[target, what] = plugin
            self._cpusets[target] = laid_over(self._cpusets.get(target, Cpuset()), cpuset)

    def applied_to(self, container: Container) -> Container:
        """Each plugin sees what the earlier ones have adjusted."""
        return adjusted(container, self.reply())

    def reply(self) -> Reply:
        updates = {key: each for key, each in self._cpusets.items() if key != self._created}
        return Reply(
            mounts=tuple(self._mounts.values()), cpuset=self._cpusets.get(self._created, Cpuset()), updates=updates
        )


def adjusted(container: Container, reply: Reply) -> Container:
    mounts = {each.container_path: each for each in (*container.mounts, *reply.mounts)}
    return replace(container, mounts=tuple(mounts.values()), cpuset=laid_over(container.cpuset, reply.cpuset))
