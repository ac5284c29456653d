"""The kubelet's part towards a device plugin: the registration socket, and the calls for each resource."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack, aclosing
from pathlib import Path

from kubedevice.conformance.disk import is_listening
from kubedevice.conformance.failures import Transcript
from kubedevice.conformance.fake_kubelet import POLL_SECONDS, Timeouts
from kubedevice.model.phrases import counted, some
from kubedevice.system.tasks import Background
from kubedevice.wire.device_plugin import (
    HEALTHY,
    KUBELET_SOCKET,
    VERSIONS,
    Allocated,
    ListedDevice,
    Options,
    PluginClient,
    Registration,
    kubelet_services,
)
from kubedevice.wire.rpc import serving
from kubedevice.wire.values import PluginInfo, WireError


class Resource:
    """An extended resource that a plugin has registered. Its calls raise WireError."""

    def __init__(self, registration: Registration, socket: Path, transcript: Transcript, timeouts: Timeouts) -> None:
        self.registration, self.name, self._socket = registration, registration.resource, socket
        self._transcript, self._timeouts = transcript, timeouts
        self.since = time.monotonic()
        self.called_register = True
        self.options = Options()
        self.dial_back_failure = ""
        self.first_list: list[ListedDevice] = []
        self.devices: list[ListedDevice] = []
        self.stream_ending: WireError | None = None

    def healthy_ids(self) -> list[str]:
        return list(dict.fromkeys(each.id for each in self.devices if each.health == HEALTHY))

    async def dial_back(self) -> None:
        try:
            async with asyncio.timeout(self._timeouts.brief):
                await self._listening()
            async with self._client() as client:
                answer = client.options(self._timeouts.step)
                self.options = await self._transcript.call("GetDevicePluginOptions()", answer, str)
        except TimeoutError:
            self.dial_back_failure = f"nothing listened on {self._socket} within {self._timeouts.brief:g} s"
        except WireError as error:
            self.dial_back_failure = str(error)

    async def follow_devices(self) -> None:
        await self._listening()
        try:
            async with self._client() as client, aclosing(client.watch()) as stream:
                async for devices in stream:
                    self.first_list, self.devices = self.first_list or devices, devices
                    self.note_list()
            self.stream_ending = WireError("ListAndWatch: the plugin ended the stream", "OK")
        except WireError as error:
            self.stream_ending = error
        self._transcript.note(str(self.stream_ending))

    def note_list(self) -> None:
        listed = some([f"{each.id} ({each.health})" for each in self.devices]) if self.devices else "none"
        self._transcript.note(f"ListAndWatch() of {self.name} -> {counted(len(self.devices), 'device')}: {listed}")

    async def allocate(self, *containers: Sequence[str]) -> list[Allocated]:
        async with self._client() as client:
            request = f"Allocate({', '.join(str([*each]) for each in containers)})"
            return await self._transcript.call(request, client.allocate(containers, self._timeouts.step), str)

    async def prefer(self, available: Sequence[str], chosen: Sequence[str], count: int) -> list[str]:
        async with self._client() as client:
            request = f"GetPreferredAllocation({count} of {[*available]}, including {[*chosen]})"
            return await self._transcript.call(
                request, client.prefer(available, chosen, count, self._timeouts.step), str
            )

    async def pre_start(self, ids: Sequence[str]) -> None:
        async with self._client() as client:
            answer = client.pre_start(ids, min(30, self._timeouts.step))
            await self._transcript.call(f"PreStartContainer({[*ids]})", answer)

    async def _listening(self) -> None:
        while not is_listening(self._socket):
            await asyncio.sleep(POLL_SECONDS)

    def _client(self) -> PluginClient:
        version = self.registration.version
        return PluginClient(self._socket, version if version in VERSIONS else VERSIONS[0])


class DeviceManager:
    """Serves the kubelet's socket, dials each plugin back, and follows its list of devices."""

    def __init__(self, directory: Path, transcript: Transcript, timeouts: Timeouts, background: Background) -> None:
        self._directory, self._transcript, self._timeouts = directory, transcript, timeouts
        self._background = background
        self._server = AsyncExitStack()
        self._streams: list[asyncio.Task[None]] = []
        self.resources: dict[str, Resource] = {}
        self.is_dialling = False

    async def start(self, clear: bool = True) -> None:
        """A kubelet deletes the plugins' sockets as it starts, which tells them to register again."""
        await self.stop()
        for each in filter(Path.is_socket, self._directory.iterdir()) if clear else ():
            each.unlink(missing_ok=True)
        services = kubelet_services(self._register)
        await self._server.enter_async_context(serving([self._directory / KUBELET_SOCKET], services))

    async def stop(self) -> None:
        await self._server.aclose()
        self.forget()

    def forget(self) -> None:
        for each in self._streams:
            each.cancel()
        self._streams, self.resources = [], {}

    def adopt(self, info: PluginInfo, endpoint: Path) -> None:
        """Accepts a plugin that came through the plugin watcher."""
        version = VERSIONS[0] if VERSIONS[0] in info.supported_versions else ", ".join(info.supported_versions)
        resource = Resource(Registration(version, endpoint.name, info.name), endpoint, self._transcript, self._timeouts)
        resource.called_register = False
        self._streams.append(self._background.start(self._accept(resource)))

    async def _register(self, registration: Registration) -> None:
        self._transcript.note(f"the plugin called Register({', '.join(registration)})")
        socket = self._directory / Path(registration.endpoint).name
        await self._accept(Resource(registration, socket, self._transcript, self._timeouts))

    async def _accept(self, resource: Resource) -> None:
        self.is_dialling = True
        try:
            await resource.dial_back()
        finally:
            self.is_dialling = False
        if earlier := self.resources.get(resource.name):  # a second try must not hide how the first went
            resource.dial_back_failure = resource.dial_back_failure or earlier.dial_back_failure
        self.resources[resource.name] = resource
        self._streams.append(self._background.start(resource.follow_devices()))
