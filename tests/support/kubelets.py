"""Kubelets that a test works by hand, to see what a driver does."""

import asyncio
import json
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass

from kubedevice.system.files import write_atomically
from kubedevice.system.tasks import Background
from kubedevice.wire.device_plugin import KUBELET_SOCKET, VERSIONS, PluginClient, kubelet_services
from kubedevice.wire.dra import DraClient
from kubedevice.wire.pod_resources import ContainerResources, PluginDevices, PodResources, pod_resources_services
from kubedevice.wire.rpc import serving
from kubedevice.wire.values import ClaimRef, ClaimResult, WireError

RESOURCE = "test.example.com/device"


@dataclass
class DraKubelet:
    """The calls of a kubelet, for one claim at a time."""

    dra: DraClient

    async def prepare(self, claim: ClaimRef, **options) -> ClaimResult:
        return (await self.dra.prepare([claim], **options))[claim.uid]

    async def unprepare(self, claim: ClaimRef) -> ClaimResult:
        return (await self.dra.unprepare([claim]))[claim.uid]


class DevicePluginKubelet:
    """Registers device plugins and answers for pod resources. It writes no checkpoint."""

    def __init__(self, paths, versions=VERSIONS, refusal="", resource=RESOURCE):
        self._resource = resource
        self._paths, self._versions, self._refusal = paths, versions, refusal
        self.plugins = {}
        self.lists = {}
        self.holders = {"other": ()}
        """The ids that each pod is listed with."""
        self.times_listed = 0

    @asynccontextmanager
    async def running(self):
        for stale in self._paths.device_plugins.glob("*.sock"):
            stale.unlink()
        self.plugins, self.lists = {}, {}
        async with (
            Background() as self._background,
            serving([self._paths.pod_resources_socket], pod_resources_services(self)),
            serving([self._paths.device_plugins / KUBELET_SOCKET], kubelet_services(self._register, self._versions)),
        ):
            yield self

    async def _register(self, registration):
        if self._refusal:
            raise WireError(self._refusal)
        plugin = PluginClient(self._paths.device_plugins / registration.endpoint, registration.version)
        await plugin.options()
        self.plugins[registration.resource] = plugin
        self.watching = self._background.start(self._watch(registration.resource, plugin))

    async def _watch(self, resource, plugin):
        async with plugin, aclosing(plugin.watch()) as lists:
            with suppress(WireError):
                async for devices in lists:
                    self.lists[resource] = devices

    def pods(self, version):
        self.times_listed += 1
        return [
            PodResources("default", name, (ContainerResources("main", (PluginDevices(self._resource, tuple(ids)),)),))
            for name, ids in self.holders.items()
        ]

    def offered(self, resource=RESOURCE):
        return [each.id for each in self.lists.get(resource, ()) if each.health == "Healthy"]

    async def allocate(self, *ids, pod=None):
        """Without a pod, as for an init container."""
        [answer] = await self.plugins[self._resource].allocate([ids])
        if pod:
            self.holders[pod] = ids
        return answer

    async def is_asked_again(self):
        """The plugin has acted on one list by the time that it asks for the next."""
        enough = self.times_listed + 2
        while self.times_listed < enough:
            await asyncio.sleep(0.005)


class RecordingKubelet(DevicePluginKubelet):
    """As the real one, it writes its checkpoint after an allocation and on each list, but not when a pod ends."""

    def __init__(self, paths):
        super().__init__(paths)
        self.assigned = []
        """A pod's name and a container's ids."""

    async def _watch(self, resource, plugin):
        async with plugin, aclosing(plugin.watch()) as lists:
            with suppress(WireError):
                async for devices in lists:
                    self.lists[resource] = devices
                    self.write_checkpoint()

    async def allocate(self, *ids, pod, init=False):
        self.holders.setdefault(pod, ())
        answer = await super().allocate(*ids, pod=None if init else pod)
        self.assigned.append((pod, ids))
        self.write_checkpoint()
        return answer

    def end(self, pod, stays_listed=False):
        self.assigned = [each for each in self.assigned if each[0] != pod]
        self.holders[pod] = ()
        if not stays_listed:
            del self.holders[pod]

    def write_checkpoint(self):
        entries = [
            {"PodUID": pod, "ContainerName": "c", "ResourceName": RESOURCE, "DeviceIDs": {"-1": ids}, "AllocResp": ""}
            for pod, ids in self.assigned
        ]
        content = {"Data": {"PodDeviceEntries": entries or None, "RegisteredDevices": {}}, "Checksum": 1}
        self._paths.device_plugins.mkdir(parents=True, exist_ok=True)
        write_atomically(self._paths.device_plugins / "kubelet_internal_checkpoint", json.dumps(content).encode())
