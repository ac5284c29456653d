"""The registered device plugins, and the devices that each has listed."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from kubedevice.kubelet.plugins import Refused
from kubedevice.kubelet.timings import Timings
from kubedevice.model.names import label_key
from kubedevice.system.tasks import Background
from kubedevice.wire.device_plugin import (
    HEALTHY,
    KUBELET_SOCKET,
    UNHEALTHY,
    VERSIONS,
    ListedDevice,
    Options,
    PluginClient,
    Registration,
    kubelet_services,
)
from kubedevice.wire.rpc import serving
from kubedevice.wire.values import PluginInfo, WireError

log = logging.getLogger(__name__)


@dataclass(slots=True)
class Resource:
    """One extended resource: its plugin, and the devices that this has listed."""

    client: PluginClient | None = None
    """None while the plugin is away."""
    options: Options = field(default_factory=Options)
    listed: bool = False
    """Whether the plugin that is connected now has sent a list."""
    awaited: bool = False
    """An earlier kubelet knew it, and its plugin is yet to come back."""
    devices: dict[str, ListedDevice] = field(default_factory=dict)
    healthy: dict[str, ListedDevice] = field(default_factory=dict)
    task: asyncio.Task[None] | None = None


class DevicePlugins:
    """The device plugins of a node, by resource. `on_change` is told whether the news is a plugin's first list."""

    def __init__(self, directory: Path, on_change: Callable[[bool], None], timings: Timings) -> None:
        self.resources: dict[str, Resource] = {}
        self.background = Background()
        self._directory, self._on_change, self._timings = directory, on_change, timings
        self._forgotten: set[str] = set()

    def counts(self) -> dict[str, tuple[int, int]]:
        known = {name: (len(each.devices), len(each.healthy)) for name, each in self.resources.items()}
        return dict.fromkeys(self._forgotten, (0, 0)) | known

    def health(self, name: str, device_id: str) -> str:
        resource = self.resources.get(name)
        if not resource or device_id not in resource.devices:
            return "Unknown"
        return HEALTHY if device_id in resource.healthy else UNHEALTHY

    def expect(self, names: Iterable[str]) -> None:
        for name in names:
            self.resources[name] = Resource(awaited=True, task=self.background.start(self._forget_later(name)))

    @contextlib.asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        """Plugins take the loss of their sockets as the sign to register again."""
        for path in self._directory.glob("*"):
            if path.is_socket():
                path.unlink(missing_ok=True)
        async with serving([self._directory / KUBELET_SOCKET], kubelet_services(self._register)):
            yield

    @contextlib.asynccontextmanager
    async def register_watched(self, info: PluginInfo, endpoint: Path) -> AsyncIterator[None]:
        """For a plugin that was found in the registry."""
        if VERSIONS[0] not in info.supported_versions:
            raise Refused(
                f"the plugin supports {', '.join(info.supported_versions) or 'no version'}, not {VERSIONS[0]}"
            )
        try:
            client = await self._connect(info.name, endpoint, VERSIONS[0])
        except WireError as error:
            raise Refused(str(error)) from None
        try:
            yield
        finally:
            self._disconnect(info.name, client)

    async def _register(self, request: Registration) -> None:
        try:
            if request.version not in VERSIONS:
                raise WireError(f'the version "{request.version}" is not supported: use {VERSIONS[0]}')
            await self._connect(request.resource, self._directory / request.endpoint.lstrip("/"), request.version)
        except WireError as error:
            log.info("cannot register the device plugin for %s: %s", request.resource, error)
            raise WireError(str(error)) from None  # a refusal has the code UNKNOWN, whatever its cause

    async def _connect(self, name: str, endpoint: Path, version: str) -> PluginClient:
        if problem := problem_of_name(name):
            raise WireError(f'the resource name "{name}" is invalid: {problem}')
        async with contextlib.AsyncExitStack() as stack:
            client = await stack.enter_async_context(PluginClient(endpoint, version))
            await client.dial(self._timings.plugin_dial)
            options = await client.options()
            stack.pop_all()
        resource = self.resources.setdefault(name, Resource())
        if resource.task:
            resource.task.cancel()
        resource.client, resource.options, resource.listed = client, options, False
        resource.task = self.background.start(self._follow(name, resource, client))
        return client

    async def _follow(self, name: str, resource: Resource, client: PluginClient) -> None:
        async with client:
            try:
                async with contextlib.aclosing(client.watch()) as lists:
                    async for devices in lists:
                        resource.devices = {each.id: each for each in devices}
                        resource.healthy = {id: each for id, each in resource.devices.items() if each.health == HEALTHY}
                        is_first, resource.listed, resource.awaited = not resource.listed, True, False
                        self._on_change(is_first)
            except WireError as error:
                log.info("the device plugin for %s has gone: %s", name, error)
            finally:
                await client.drain()  # a plugin that was replaced may still answer
        self._disconnect(name, client)

    def _disconnect(self, name: str, client: PluginClient) -> None:
        """The end of a plugin that has been replaced leaves its successor alone."""
        resource = self.resources.get(name)
        if resource and resource.task and resource.client is client:
            resource.task.cancel()
            resource.client, resource.listed, resource.healthy = None, False, {}
            resource.task = self.background.start(self._forget_later(name))
            self._on_change(False)

    async def _forget_later(self, name: str) -> None:
        await asyncio.sleep(self._timings.plugin_forget)
        del self.resources[name]
        self._forgotten.add(name)
        self._on_change(False)


def problem_of_name(name: str) -> str:
    if "/" not in name:
        return "it needs a domain, as in example.com/gpu"
    if "kubernetes.io/" in name or name.startswith("requests."):
        return "Kubernetes keeps such names for itself"
    return label_key(f"requests.{name}")
