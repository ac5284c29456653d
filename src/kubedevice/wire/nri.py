"""The Node Resource Interface (NRI), by which a container runtime tells plugins of its pods and containers.

A plugin connects and registers. The runtime then configures it, lists what runs, and calls it at each event.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence, Set
from enum import IntEnum
from pathlib import Path
from typing import Any, Protocol

from msgspec import Struct

from kubedevice.cdi.spec import Mount
from kubedevice.system.protos import ProtoSchema
from kubedevice.system.tasks import Background
from kubedevice.wire.ttrpc import Peer, Refusal
from kubedevice.wire.values import WireError

_schema = ProtoSchema(Path(__file__).with_suffix(".binpb"))
_PLUGIN_CHANNEL, _RUNTIME_CHANNEL = 1, 2
_PLUGIN, _RUNTIME = "nri.pkg.api.v1alpha1.Plugin", "nri.pkg.api.v1alpha1.Runtime"

REQUEST_SECONDS = 2.0
"""How long a runtime waits for an answer by default. It then drops the plugin, and goes on without it."""
REGISTRATION_SECONDS = 5.0
STILL_AT_WORK = "sandbox_started() is still at work"
"""Why our SDK refuses a container that it will accept later."""


class Event(IntEnum):
    """What a plugin can subscribe to, under the names of their methods."""

    RunPodSandbox = 1
    StopPodSandbox = 2
    RemovePodSandbox = 3
    CreateContainer = 4
    PostCreateContainer = 5
    StartContainer = 6
    PostStartContainer = 7
    UpdateContainer = 8
    PostUpdateContainer = 9
    StopContainer = 10
    RemoveContainer = 11


_ANSWERED = (Event.CreateContainer, Event.UpdateContainer, Event.StopContainer)
"""The others come through StateChange, and from NRI 0.12 on also by their own names."""


class State(IntEnum):
    """Where a container is in its life."""

    UNKNOWN = 0
    CREATED = 1
    PAUSED = 2
    RUNNING = 3
    STOPPED = 4


class Sandbox(Struct, frozen=True, kw_only=True):
    """A pod's sandbox. A pod has one at a time, and gets another if that dies."""

    id: str
    uid: str = ""
    namespace: str = ""
    name: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    network_namespace: str | None = None
    """Its path, or empty in the host's network. None if the runtime does not tell, as of a sandbox that has died."""


class Cpuset(Struct, frozen=True):
    """CPUs and memory nodes in the kernel's list format, such as `0-3,8`. Empty means not set, or not to be changed."""

    cpus: str = ""
    mems: str = ""


class Container(Struct, frozen=True, kw_only=True):
    """A container as its runtime spec has it, with the edits of its CDI devices."""

    id: str
    sandbox_id: str
    name: str
    state: State = State.UNKNOWN
    mounts: tuple[Mount, ...] = ()
    cpuset: Cpuset = Cpuset()


class Reply(Struct, frozen=True, kw_only=True):
    """What a plugin wants changed. Only CreateContainer takes `mounts` and `cpuset`."""

    mounts: tuple[Mount, ...] = ()
    """Each replaces any that has its container path."""
    cpuset: Cpuset = Cpuset()
    updates: dict[str, Cpuset] = {}
    """By the id of a container that exists."""


class Plugin(Protocol):
    """A plugin's side. Methods raise Refusal, and have `seconds` for their answer."""

    @property
    def events(self) -> Set[Event]: ...

    async def synchronize(
        self, pods: Sequence[Sandbox], containers: Sequence[Container], seconds: float
    ) -> dict[str, Cpuset]: ...

    async def handle(self, event: Event, pod: Sandbox, container: Container | None, seconds: float) -> Reply:
        """In UpdateContainer, the container has the cpuset that the kubelet is about to give it."""


async def serve_plugin(socket: Path, name: str, plugin: Plugin, index: str = "50") -> None:
    """Serves the runtime until the connection ends. Raises WireError if there never is one, or it is refused."""
    try:
        reader, writer = await asyncio.open_unix_connection(socket)
    except OSError as error:
        raise WireError(f"cannot connect to {socket}: {error.strerror or error}") from error
    peer = Peer(reader, writer, _RUNTIME_CHANNEL, _RUNTIME, _PluginService(plugin).answer)

    async def register() -> None:
        request = _bytes("Registration", plugin_name=name, plugin_idx=index)
        await peer.call("RegisterPlugin", request, REGISTRATION_SECONDS)

    async with Background() as background:
        background.start(register())
        await peer.run()


class _PluginService:
    def __init__(self, plugin: Plugin) -> None:
        self._plugin = plugin
        self._pods: list[Sandbox] = []
        self._containers: list[Container] = []

    async def answer(self, method: str, payload: bytes, timeout: float | None) -> bytes:
        seconds = timeout or REQUEST_SECONDS
        if method == "Configure":
            return _bytes("Subscription", events=sum(1 << (each - 1) for each in self._plugin.events))
        if method == "Synchronize":
            return await self._synchronize(_parse("Listing", payload), seconds)
        if method == "StateChange":
            change = _parse("StateChange", payload)
            await self._handle(Event(change.event), change, seconds)
            return b""
        if method not in Event.__members__:
            raise Refusal.unimplemented(method)
        event, subject = Event[method], _parse("Subject", payload)
        if event is Event.UpdateContainer:
            subject.container.linux.resources.MergeFrom(subject.linux_resources)
        reply = await self._handle(event, subject, seconds)
        if event is Event.CreateContainer:
            removals = [{"destination": f"-{each.container_path}"} for each in reply.mounts]
            adjust = {"mounts": [*removals, *map(_mount, reply.mounts)], "linux": _linux(reply.cpuset)}
            return _bytes("Creation", adjust=adjust, update=_updates(reply.updates))
        return _bytes("Updates", update=_updates(reply.updates))

    async def _handle(self, event: Event, subject: Any, seconds: float) -> Reply:
        container = _container_of(subject.container) if subject.HasField("container") else None
        return await self._plugin.handle(event, _sandbox_of(subject.pod), container, seconds)

    async def _synchronize(self, listing: Any, seconds: float) -> bytes:
        """A large node is listed in several messages."""
        self._pods += map(_sandbox_of, listing.pods)
        self._containers += map(_container_of, listing.containers)
        if listing.more:
            return _bytes("Updates", more=True)
        pods, containers, self._pods, self._containers = self._pods, self._containers, [], []
        return _bytes("Updates", update=_updates(await self._plugin.synchronize(pods, containers, seconds)))


class PluginClient:
    """A runtime's side of one connection, while `run` runs. Calls raise Refusal, or another WireError if it is lost."""

    def __init__(
        self,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        seconds: float = REQUEST_SECONDS,
        on_updates: Callable[[dict[str, Cpuset]], Awaitable[None]] | None = None,
    ) -> None:
        """`on_updates` gets those that the plugin sends unasked."""
        self._on_updates = on_updates
        peer = self._peer = Peer(reader, writer, _PLUGIN_CHANNEL, _PLUGIN, self._answer)
        self.run, self.close = peer.run, peer.close
        self._seconds = seconds
        self.name = self.index = ""
        self.registered = asyncio.Event()
        self.events: frozenset[Event] = frozenset()

    async def configure(self, runtime: str, version: str) -> None:
        request = _bytes("Configuration", runtime_name=runtime, runtime_version=version)
        mask = _parse("Subscription", await self._call("Configure", request)).events
        self.events = frozenset(each for each in Event if not mask or mask >> (each - 1) & 1)

    async def synchronize(self, pods: Iterable[Sandbox], containers: Iterable[Container]) -> dict[str, Cpuset]:
        request = _bytes("Listing", pods=map(_sandbox, pods), containers=map(_container, containers))
        return _updates_of(_parse("Updates", await self._call("Synchronize", request)))

    async def send(self, event: Event, pod: Sandbox, container: Container | None = None) -> Reply:
        subject = {"pod": _sandbox(pod), "container": container and _container(container)}
        if event not in _ANSWERED:
            await self._call("StateChange", _bytes("StateChange", event=event, **subject))
            return Reply()
        answer = await self._call(event.name, _bytes("Subject", **subject))
        if event is not Event.CreateContainer:
            return Reply(updates=_updates_of(_parse("Updates", answer)))
        creation = _parse("Creation", answer)
        mounts = tuple(_mount_of(each) for each in creation.adjust.mounts if not each.destination.startswith("-"))
        return Reply(mounts=mounts, cpuset=_cpuset_of(creation.adjust), updates=_updates_of(creation))

    async def _call(self, method: str, request: bytes) -> bytes:
        return await self._peer.call(method, request, self._seconds)

    async def _answer(self, method: str, payload: bytes, timeout: float | None) -> bytes:
        if method == "UpdateContainers" and self._on_updates:
            await self._on_updates(_updates_of(_parse("Updates", payload)))
            return b""
        if method != "RegisterPlugin":
            raise Refusal.unimplemented(method)
        request = _parse("Registration", payload)
        if not request.plugin_name or not (len(request.plugin_idx) == 2 and request.plugin_idx.isdecimal()):
            raise Refusal("a plugin needs a name, and an index of two digits")
        self.name, self.index = request.plugin_name, request.plugin_idx
        self.registered.set()
        return b""


def _bytes(message: str, **fields: object) -> bytes:
    return bytes(_schema.message(message)(**fields).SerializeToString())


def _parse(message: str, payload: bytes) -> Any:
    return _schema.message(message).FromString(payload)


def _sandbox(pod: Sandbox) -> dict[str, object]:
    namespaces = [] if pod.network_namespace is None else [{"type": "mount"}]
    if pod.network_namespace:
        namespaces.append({"type": "network", "path": pod.network_namespace})
    names = ("id", "uid", "namespace", "name", "labels", "annotations")
    return {each: getattr(pod, each) for each in names} | {"linux": {"namespaces": namespaces}}


def _sandbox_of(pod: Any) -> Sandbox:
    paths = {each.type: each.path for each in pod.linux.namespaces}
    return Sandbox(
        id=pod.id,
        uid=pod.uid,
        namespace=pod.namespace,
        name=pod.name,
        labels=dict(pod.labels),
        annotations=dict(pod.annotations),
        network_namespace=paths.get("network", "") if paths else None,
    )


def _container(container: Container) -> dict[str, object]:
    return {
        "id": container.id,
        "pod_sandbox_id": container.sandbox_id,
        "name": container.name,
        "state": container.state,
        "mounts": map(_mount, container.mounts),
        "linux": _linux(container.cpuset),
    }


def _container_of(container: Any) -> Container:
    return Container(
        id=container.id,
        sandbox_id=container.pod_sandbox_id,
        name=container.name,
        state=State(container.state),
        mounts=tuple(map(_mount_of, container.mounts)),
        cpuset=_cpuset_of(container),
    )


def _mount(mount: Mount) -> dict[str, object]:
    return {
        "destination": mount.container_path,
        "source": mount.host_path,
        "type": mount.type,
        "options": mount.options,
    }


def _mount_of(mount: Any) -> Mount:
    return Mount(mount.source, mount.destination, tuple(mount.options), mount.type)


def _linux(cpuset: Cpuset) -> dict[str, object]:
    return {"resources": {"cpu": {"cpus": cpuset.cpus, "mems": cpuset.mems}}}


def _cpuset_of(message: Any) -> Cpuset:
    return Cpuset(message.linux.resources.cpu.cpus, message.linux.resources.cpu.mems)


def _updates(updates: dict[str, Cpuset]) -> list[dict[str, object]]:
    return [{"container_id": key, "linux": _linux(cpuset)} for key, cpuset in updates.items()]


def _updates_of(answer: Any) -> dict[str, Cpuset]:
    return {each.container_id: _cpuset_of(each) for each in answer.update}
