"""A node's sandboxes and containers, as its NRI plugins see them."""

import secrets
import shutil
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from typing import Self

from msgspec.structs import replace

from kubedevice.cdi.spec import CdiError
from kubedevice.kubelet.nri.adaptation import Adaptation, NriError, adjusted, laid_over
from kubedevice.kubelet.nri.netns import NetworkNamespace
from kubedevice.kubelet.runtime import ContainerSpec, ContainerStart, PodStart
from kubedevice.model.core import Pod
from kubedevice.wire.dra import KUBELET_DEADLINE
from kubedevice.wire.nri import STILL_AT_WORK, Container, Cpuset, Event, PluginClient, Sandbox, State
from kubedevice.wire.paths import NodePaths

NO_NETNS = "an empty file stands for its network namespace, since making one needs root on Linux"
_SANDBOX_EVENTS = {Event.RunPodSandbox, Event.StopPodSandbox}


@dataclass
class RunningSandbox:
    """What the runtime knows of one pod."""

    id: str
    pod: Pod
    netns: NetworkNamespace | None = None
    """Made when a plugin first needs it."""
    containers: dict[str, str] = field(default_factory=dict)
    """Their ids, by name."""
    started: dict[str, ContainerStart] = field(default_factory=dict)
    missed_by: set[str] = field(default_factory=set)
    """The plugins that were away or were dropped when it or one of its containers was created."""
    is_ready: bool = False
    is_stopped: bool = False
    predates_restart: bool = False
    """containerd tells plugins nothing of the end of a sandbox that is older than its own process."""

    def destroy_netns(self) -> None:
        if self.netns:
            self.netns.destroy()


class NriRuntime:
    """The container runtime of a node that has drivers. It serves the NRI socket while its block lasts.

    As on a real node, it outlives a kubelet. Its sandboxes cannot outlive the process, so leaving stops them.
    """

    def __init__(self, paths: NodePaths, patience: float = KUBELET_DEADLINE) -> None:
        """`patience` is how long a container may wait for a driver that is still setting up its sandbox."""
        self._patience = patience
        self._socket, self._namespaces = paths.nri_socket, paths.kubelet_dir / "netns"
        self._serving = AsyncExitStack()
        self.adaptation = Adaptation(self)
        self.sandboxes: dict[str, RunningSandbox] = {}
        """By pod uid."""
        self._containers: dict[str, Container] = {}
        self.on_update: Callable[[], None] = lambda: None
        self.has_lost_pods = False
        """Whether plugins have set up pods under an earlier process, which must therefore start again."""

    async def __aenter__(self) -> Self:
        self.has_lost_pods = self._namespaces.exists()
        shutil.rmtree(self._namespaces, ignore_errors=True)
        await self.start_serving()
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            await self.remove_all()
        finally:
            self.lose_power()
            await self.stop_serving()

    async def start_serving(self) -> None:
        await self._serving.enter_async_context(self.adaptation.serving(self._socket))

    async def stop_serving(self) -> None:
        """Ends the runtime's process, as far as plugins can tell. Its containers keep running."""
        await self._serving.aclose()
        for each in self.sandboxes.values():
            each.predates_restart = True

    def plugin_names(self) -> set[str]:
        return {each.name for each in self.adaptation.plugins}

    async def run_sandbox(self, pod: Pod) -> None:
        """Gives the pod a sandbox, unless it has one. Raises NriError."""
        uid = pod.metadata.uid
        if uid in self.sandboxes and self.sandboxes[uid].is_ready:
            return
        await self.remove_sandbox(uid)  # a kubelet may have ended halfway
        try:
            async with self.adaptation.lock:
                sandbox = self.sandboxes[uid] = RunningSandbox(secrets.token_hex(32), pod)
                await self.adaptation.send(Event.RunPodSandbox, self.described(sandbox))
                sandbox.missed_by |= self.adaptation.away()
        except NriError as error:
            for event in (Event.StopPodSandbox, Event.RemovePodSandbox):
                await self._notify(event, sandbox)
            self.sandboxes.pop(uid).destroy_netns()
            raise NriError(f"cannot create the pod's sandbox: {error}{_lack_of_netns(sandbox)}") from None
        sandbox.is_ready = True

    async def start_container(self, pod_uid: str, spec: ContainerSpec) -> ContainerStart:
        """Creates and starts a container, unless an earlier attempt has. Raises NriError and CdiError."""
        started, deadline = self.sandboxes[pod_uid].started, time.monotonic() + self._patience
        while spec.start.name not in started:
            try:
                started[spec.start.name] = await self._try_container(pod_uid, spec)
            except NriError as error:
                # A kubelet would try again later, but `run` gives each pod one try.
                if STILL_AT_WORK not in str(error) or time.monotonic() > deadline:
                    raise
        return started[spec.start.name]

    async def _try_container(self, pod_uid: str, spec: ContainerSpec) -> ContainerStart:
        sandbox, name = self.sandboxes[pod_uid], spec.start.name
        await self.remove_container(pod_uid, name)
        try:
            async with self.adaptation.lock:
                container = self._add_container(sandbox, spec.start, State.UNKNOWN)
                reply = await self.adaptation.send(Event.CreateContainer, self.described(sandbox), container)
                sandbox.missed_by |= self.adaptation.away()
                self._containers[container.id] = replace(adjusted(container, reply), state=State.CREATED)
                self.update(reply.updates)
            await self._notify(Event.PostCreateContainer, sandbox, container.id)
            start = spec.checked(reply.mounts)
            async with self.adaptation.lock:
                container = self._containers[container.id]
                await self.adaptation.send(Event.StartContainer, self.described(sandbox), container)
                self._containers[container.id] = replace(container, state=State.RUNNING)
        except (NriError, CdiError):
            await self.remove_container(pod_uid, name)
            raise
        await self._notify(Event.PostStartContainer, sandbox, container.id)
        if spec.ends_at_once:
            await self._stop_container(sandbox, container.id)
        return start

    def adopt(self, pod: Pod, start: PodStart) -> None:
        """Notes a pod that has run since before this runtime did, and of which no plugin has heard."""
        if pod.metadata.uid not in self.sandboxes:
            sandbox = self.sandboxes[pod.metadata.uid] = RunningSandbox(secrets.token_hex(32), pod, is_ready=True)
            ended = {each.name for each in pod.spec.init_containers if not each.is_sidecar}
            for each in start.containers:
                self._add_container(sandbox, each, State.STOPPED if each.name in ended else State.RUNNING)

    def cpuset_of(self, pod_uid: str, name: str) -> Cpuset:
        """What a container has after all updates so far."""
        key = self.sandboxes[pod_uid].containers.get(name) if pod_uid in self.sandboxes else None
        return self._containers[key].cpuset if key else Cpuset()

    async def stop_sandbox(self, pod_uid: str) -> None:
        """Stops the pod's containers and its sandbox, and destroys its network namespace."""
        if not (sandbox := self.sandboxes.get(pod_uid)):
            return
        for key in list(sandbox.containers.values())[::-1]:
            await self._stop_container(sandbox, key)
        if not sandbox.is_stopped:
            sandbox.is_stopped = True
            await self._notify(Event.StopPodSandbox, sandbox)
        sandbox.destroy_netns()

    async def remove_container(self, pod_uid: str, name: str) -> None:
        sandbox = self.sandboxes[pod_uid]
        if key := sandbox.containers.get(name):
            await self._stop_container(sandbox, key)
            await self._notify(Event.RemoveContainer, sandbox, key)
            del sandbox.containers[name], self._containers[key]
            sandbox.started.pop(name, None)

    async def remove_sandbox(self, pod_uid: str) -> None:
        await self.stop_sandbox(pod_uid)
        if sandbox := self.sandboxes.get(pod_uid):
            for name in list(sandbox.containers):
                await self.remove_container(pod_uid, name)
            await self._notify(Event.RemovePodSandbox, sandbox)
            del self.sandboxes[pod_uid]

    async def remove_all(self) -> None:
        """Ends every pod in good order, so that plugins take back what they have put into them."""
        for uid, sandbox in list(self.sandboxes.items())[::-1]:
            sandbox.predates_restart = False
            await self.remove_sandbox(uid)

    def lose_power(self) -> None:
        """Ends every pod without a word to the plugins."""
        for sandbox in self.sandboxes.values():
            sandbox.destroy_netns()
        self.sandboxes, self._containers = {}, {}

    def described(self, sandbox: RunningSandbox, plugins: Iterable[PluginClient] = ()) -> Sandbox:
        """The sandbox as the connected plugins and `plugins` are told of it. Only a live one shows its namespaces."""
        metadata, path = sandbox.pod.metadata, None if sandbox.is_stopped else ""
        if not sandbox.is_stopped and not sandbox.pod.spec.host_network:
            if not sandbox.netns and any(
                each.events & _SANDBOX_EVENTS for each in (*self.adaptation.plugins, *plugins)
            ):
                sandbox.netns = NetworkNamespace(self._namespaces / sandbox.id[:16])
            path = str(sandbox.netns.path) if sandbox.netns else None
        names = {"uid": metadata.uid, "namespace": metadata.namespace, "name": metadata.name}
        return Sandbox(
            id=sandbox.id,
            uid=metadata.uid,
            namespace=metadata.namespace,
            name=metadata.name,
            labels=metadata.labels | {f"io.kubernetes.pod.{key}": value for key, value in names.items()},
            annotations=metadata.annotations,
            network_namespace=path,
        )

    def listing(self, plugin: PluginClient) -> tuple[Sequence[Sandbox], Sequence[Container]]:
        self._namespaces.mkdir(exist_ok=True)  # see `has_lost_pods`
        containers = [each for each in self._containers.values() if each.state in (State.CREATED, State.RUNNING)]
        return [self.described(each, [plugin]) for each in self.sandboxes.values()], containers

    def update(self, updates: Mapping[str, Cpuset]) -> None:
        """An update of a container that is unknown or has ended is ignored."""
        for key, cpuset in updates.items():
            if (container := self._containers.get(key)) and container.state is not State.STOPPED:
                self._containers[key] = replace(container, cpuset=laid_over(container.cpuset, cpuset))
        if updates:
            self.on_update()

    def _add_container(self, sandbox: RunningSandbox, start: ContainerStart, state: State) -> Container:
        key = sandbox.containers[start.name] = secrets.token_hex(32)
        self._containers[key] = Container(
            id=key, sandbox_id=sandbox.id, name=start.name, state=state, mounts=start.mounts
        )
        return self._containers[key]

    async def _stop_container(self, sandbox: RunningSandbox, key: str) -> None:
        """The call has the state from before, as containerd's usually does."""
        if self._containers[key].state is not State.STOPPED:
            await self._notify(Event.StopContainer, sandbox, key)
            self._containers[key] = replace(self._containers[key], state=State.STOPPED)

    async def _notify(self, event: Event, sandbox: RunningSandbox, container_id: str = "") -> None:
        """Tells the plugins of what they cannot prevent."""
        if sandbox.predates_restart and not container_id:
            return
        async with self.adaptation.lock:
            with suppress(NriError):  # its observer has heard of it
                reply = await self.adaptation.send(event, self.described(sandbox), self._containers.get(container_id))
                self.update(reply.updates)


def _lack_of_netns(sandbox: RunningSandbox) -> str:
    if not sandbox.netns or not sandbox.netns.problem:
        return ""
    return f" ({NO_NETNS}; {sandbox.netns.problem})"
