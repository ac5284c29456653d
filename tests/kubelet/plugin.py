"""A device plugin that records its calls."""

import asyncio
import contextlib

from kubedevice.wire.device_plugin import (
    KUBELET_SOCKET,
    Allocated,
    KubeletClient,
    ListedDevice,
    NodeSpec,
    Options,
    Registration,
    plugin_service,
)
from kubedevice.wire.rpc import serving
from kubedevice.wire.values import WireError

RESOURCE = "example.com/card"


def asking(count, name="main", resource=RESOURCE, **more):
    return {"name": name, "resources": {"limits": {resource: str(count)}}, **more}


class ScriptedPlugin:
    """It prefers the last IDs. A device is a ListedDevice or only its ID."""

    def __init__(self, paths, devices="abcd", resource=RESOURCE, edits=None, **options):
        self.paths, self.resource, self.options, self.edits = paths, resource, Options(**options), edits or {}
        self.calls, self.failing = [], set()
        self._changed = asyncio.Event()
        self.list(devices)

    def list(self, devices):
        """None ends the stream."""
        self.devices = devices and [ListedDevice(each) if isinstance(each, str) else each for each in devices]
        self._changed.set()
        self._changed = asyncio.Event()

    @contextlib.asynccontextmanager
    async def serving(self, version="v1beta1", endpoint="card.sock"):
        async with serving([self.paths.device_plugins / endpoint], [plugin_service(self, version)]):
            async with KubeletClient(self.paths.device_plugins / KUBELET_SOCKET) as kubelet:
                await kubelet.register(Registration(version, endpoint, self.resource), self.options)
            try:
                yield self
            finally:
                self.list(None)

    @contextlib.asynccontextmanager
    async def listed(self, kubelet, **options):
        async with self.serving(**options):
            await kubelet.registered(self.resource)
            yield self

    async def watch(self):
        while self.devices is not None:
            changed = self._changed
            yield self.devices
            await changed.wait()

    async def prefer(self, available, chosen, count):
        self._record("prefer", "".join(sorted(available)), "".join(sorted(chosen)), count)
        return [*chosen, *sorted({*available} - {*chosen}, reverse=True)][:count]

    async def allocate(self, ids):
        self._record("allocate", joined := "".join(sorted(ids)))
        nodes = tuple(NodeSpec(f"/dev/test-card-{each}", "/dev/null", "rw") for each in sorted(ids))
        edits = {"nodes": nodes} | self.edits
        return Allocated(**edits | {"env": {"TEST_CARDS": joined} | edits.get("env", {})})

    async def pre_start(self, ids):
        self._record("pre_start", "".join(sorted(ids)))

    def _record(self, *call):
        self.calls.append(call)
        if call[0] in self.failing:
            raise WireError("jammed")
