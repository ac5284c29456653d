"""The embedded kubelet on an API server, with drivers and device plugins that are scripted at the level of gRPC."""

import asyncio
import contextlib
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

from kubedevice.apiserver import ApiServer
from kubedevice.cdi.files import write_spec
from kubedevice.cdi.spec import ContainerEdits, Device, DeviceNode, Spec
from kubedevice.kube import Client
from kubedevice.kubelet import Kubelet, PodStart
from kubedevice.kubelet.nri.runtime import NriRuntime
from kubedevice.kubelet.timings import Timings
from kubedevice.model.core import Pod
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
from kubedevice.wire.dra import VERSIONS, dra_services, registration_service
from kubedevice.wire.paths import NodePaths
from kubedevice.wire.rpc import serving
from kubedevice.wire.values import DRA_PLUGIN, ClaimResult, PluginInfo, ResponseDevice, WireError
from tests.support.api import running_api
from tests.support.waiting import DEADLINE_SECONDS, eventually

DICE = "dice.example.com"


class ScriptedDriver:
    """Gives each claim one device, which sets DIE to the claim's name. `override` answers in its place."""

    def __init__(self, paths: NodePaths, name: str = DICE) -> None:
        self.paths, self.name = paths, name
        self.calls: list[tuple[str, list[str]]] = []
        self.statuses: list[str | None] = []
        self.override: dict[str, Callable[[list], Awaitable[dict]]] = {}

    def serving(self, versions=VERSIONS, advertised=None, type=DRA_PLUGIN, socket: Path | None = None, extra=()):
        info = PluginInfo(type, self.name, "", tuple(versions if advertised is None else advertised))
        services = [registration_service(info, self.statuses.append), *dra_services(self, versions), *extra]
        return serving([socket or self.paths.registration_socket(self.name)], services)

    async def prepare(self, claims):
        self.calls.append(("prepare", [each.name for each in claims]))
        return await self.override.get("prepare", self.prepared)(claims)

    async def unprepare(self, claims):
        self.calls.append(("unprepare", [each.name for each in claims]))
        return await self.override.get("unprepare", self.unprepared)(claims)

    async def prepared(self, claims):
        results = {}
        for claim in claims:
            edits = ContainerEdits(env=(f"DIE={claim.name}",), device_nodes=(DeviceNode("/dev/die", "/dev/null"),))
            spec = Spec("0.5.0", f"{self.name}/die", (Device(claim.name, edits),))
            write_spec(self.paths.cdi_dir / f"{self.name}-{claim.name}.json", spec)
            device = ResponseDevice(pool="pool", device="die", cdi_ids=(f"{self.name}/die={claim.name}",))
            results[claim.uid] = ClaimResult((device,))
        return results

    async def unprepared(self, claims):
        return {claim.uid: ClaimResult() for claim in claims}


def health_of(pod: Pod) -> dict[str, dict[str, str]]:
    """Of the first container."""
    shown = (each for container in pod.status.container_statuses[:1] for each in container.allocated_resources_status)
    return {each.name: {one.resource_id: one.health for one in each.resources} for each in shown}


@dataclass
class EmbeddedNode:
    """A pod's uid is its name."""

    server: ApiServer
    client: Client
    driver: ScriptedDriver
    life: contextlib.AsyncExitStack
    options: dict

    @property
    def timings(self) -> Timings:
        """The kubelet's, which a test may change while it runs."""
        return self.options["timings"]

    async def restart(self, **options) -> None:
        await self.life.aclose()
        if options.get("rebooted"):
            self.options["nri"].lose_power()
        kubelet = Kubelet(self.client, "node-1", self.driver.paths, **self.options | options)
        self.kubelet = await self.life.enter_async_context(kubelet)

    async def health(self, name: str) -> dict[str, dict[str, str]]:
        return health_of(await self.client.get(Pod, name))

    async def shows(self, name: str, health: dict[str, dict[str, str]]) -> None:
        async def matches():
            return await self.health(name) == health

        await eventually(matches)

    async def ask(self, name: str, *containers: dict, init=(), status=None) -> PodStart:
        spec = {"nodeName": "node-1", "containers": [*containers], "initContainers": [*init]}
        pod = {"kind": "Pod", "metadata": {"name": name, "uid": name}, "spec": spec, "status": status or {}}
        self.server.restore(pod)
        return await self.kubelet.started(name)

    def add_claim(self, name: str, pods: list[str], drivers=(DICE,), result=(), **metadata) -> None:
        results = [
            {"request": "r", "driver": each, "pool": "pool", "device": "die", **dict(result)} for each in drivers
        ]
        status = {
            "allocation": {"devices": {"results": results}},
            "reservedFor": [{"resource": "pods", "name": each, "uid": each} for each in pods],
        }
        claim = {"kind": "ResourceClaim", "metadata": {"name": name, **metadata}, "status": status}
        self.server.restore({"apiVersion": "resource.k8s.io/v1", **claim})

    def add_pod(self, name: str, claims: list[str], node_name: str = "node-1", status=None, **metadata) -> None:
        container = {
            "name": "main",
            "env": [{"name": "OWN", "value": "1"}],
            "resources": {"claims": [{"name": each} for each in claims]},
        }
        entries = [{"name": each, "resourceClaimName": each} for each in claims]
        spec = {"nodeName": node_name, "containers": [container], "resourceClaims": entries}
        metadata = {"name": name, "uid": name, **metadata}
        self.server.restore({"kind": "Pod", "metadata": metadata, "spec": spec, "status": status or {}})

    async def start(self, name: str, claims: list[str]) -> PodStart:
        self.add_pod(name, claims)
        return await self.kubelet.started(name)

    async def stop(self, name: str, **options) -> str:
        await self.client.delete(Pod, name, **options)
        return await self.kubelet.stopped(name)

    async def phases(self) -> dict[str, str]:
        return {each.name: each.status.phase for each in await self.client.list(Pod)}


@contextlib.asynccontextmanager
async def short_paths() -> AsyncIterator[NodePaths]:
    with tempfile.TemporaryDirectory(prefix="kd") as root:
        yield NodePaths.under(Path(root))


def on_node(test: Callable[[EmbeddedNode], Awaitable[None]], with_driver: bool = True, **options) -> None:
    """Run `test`. Unless `options` say otherwise, the kubelet retries nothing by the clock."""

    async def main():
        async with asyncio.timeout(DEADLINE_SECONDS), short_paths() as paths, running_api() as (server, client):
            driver = ScriptedDriver(paths)
            async with (
                driver.serving() if with_driver else contextlib.nullcontext(),
                NriRuntime(paths) as nri,
                contextlib.AsyncExitStack() as life,
            ):
                usual = {"retry_seconds": 90, "timings": Timings(), "nri": nri}
                node = EmbeddedNode(server, client, driver, life, usual | options)
                await node.restart()
                await test(node)

    asyncio.run(main())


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
