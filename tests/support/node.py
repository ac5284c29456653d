"""A driver on a node of its own, with the test in the kubelet's place."""

import asyncio
import functools
import inspect
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from kubedevice.apiserver import ApiServer
from kubedevice.cdi.resolver import Resolver
from kubedevice.kube import Client
from kubedevice.model.slices import ResourceSlice
from kubedevice.sdk.api.settings import DEFAULTS, Timings
from kubedevice.sdk.daemon.plugin import Plugin
from kubedevice.wire.dra import DraClient, RegistrationClient
from kubedevice.wire.paths import NodePaths
from kubedevice.wire.values import ClaimRef, ClaimResult
from tests.support.api import running_api
from tests.support.kubelets import DraKubelet

NODE = "node-1"


@contextmanager
def short_directory() -> Iterator[Path]:
    """Pytest's `tmp_path` is too long for sockets."""
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:
        yield Path(directory)


def brisk_timings() -> Timings:
    """The device plugin's polls are quick. Deadlines, and all of DRA, are as in production."""
    polls = dict.fromkeys(("kubelet_poll", "reconcile_idle", "reconcile_busy", "reconcile_after_allocate"), 0.01)
    return Timings(list_burst=0, pod_sync=0, recording=0.1, checkpoint_refresh=0.05, **polls)


@dataclass
class Node:
    server: ApiServer
    client: Client
    paths: NodePaths
    driver_name: str
    timings: Timings = field(default_factory=brisk_timings)
    """Of every `plugin` on this node. A test may change them at any time."""

    def plugin(self, driver, client=None, settings=DEFAULTS, **options) -> Plugin:
        """`options` are those of `Plugin`."""
        client = (client or self.client) if settings.serves_dra else None
        settings = replace(settings, timings=self.timings)
        return Plugin(driver, client, node_name=NODE, paths=self.paths, settings=settings, **options)

    @asynccontextmanager
    async def running(self, driver, **options) -> AsyncIterator[DraKubelet]:
        async with self.plugin(driver, **options), self.dial() as kubelet:
            yield kubelet

    @asynccontextmanager
    async def dial(self) -> AsyncIterator[DraKubelet]:
        [socket] = self.paths.registry.iterdir()
        async with RegistrationClient(socket) as registration:
            info = await registration.get_info(timeout=20)
        async with DraClient(Path(info.endpoint), info.supported_versions) as dra:
            yield DraKubelet(dra)

    def claim(
        self, name: str, *devices: str | dict, uid: str = "", config=(), status=None, annotations=None
    ) -> ClaimRef:
        """Store a claim, allocated if it has devices. A device is a name, or fields of an allocation result."""
        base = {"request": "main", "driver": self.driver_name, "pool": NODE}
        results = [base | (each if isinstance(each, dict) else {"device": each}) for each in devices]
        allocated = {
            "allocation": {"devices": {"results": results, "config": list(config)}},
            "reservedFor": [{"resource": "pods", "name": "pod", "uid": "pod-uid"}],
        }
        requests = [
            {"name": each, "exactly": {"deviceClassName": "any", "allocationMode": "ExactCount", "count": 1}}
            for each in sorted({result["request"].partition("/")[0] for result in results})
        ]
        ref = ClaimRef(namespace="default", name=name, uid=uid or f"{name}-uid")
        self.server.restore(
            {
                "apiVersion": "resource.k8s.io/v1",
                "kind": "ResourceClaim",
                "metadata": {
                    "namespace": ref.namespace,
                    "name": name,
                    "uid": ref.uid,
                    "annotations": annotations or {},
                },
                "spec": {"devices": {"requests": requests}},
                "status": (allocated if results else {}) | (status or {}),
            }
        )
        return ref

    def container(self, result: ClaimResult):
        """What a container with all of the claim's devices gets."""
        assert result.error == ""
        return Resolver(self.paths.cdi_dirs).resolve([each for device in result.devices for each in device.cdi_ids])

    def files(self) -> list[str]:
        """The names of the CDI and checkpoint files."""
        found = self.paths.kubelet_dir.rglob("*")
        return sorted(path.name for path in found if path.is_file() and not path.name.endswith("lock"))

    async def slices(self) -> list[ResourceSlice]:
        return sorted(await self.client.list(ResourceSlice), key=lambda each: each.name)

    async def published(self) -> list[str]:
        return [device.name for each in await self.slices() for device in each.spec.devices]


@asynccontextmanager
async def new_node(driver_name: str = "test.example.com", **api_options) -> AsyncIterator[Node]:
    with short_directory() as directory:
        async with running_api(**api_options) as (server, client):
            yield Node(server, client, NodePaths.under(directory), driver_name)


def on_a_node(test):
    """Runs an `async def test(node, ...)`, whose other parameters come from pytest as usual."""

    @functools.wraps(test)
    def run(**arguments):
        async def main():
            async with asyncio.timeout(60), new_node() as node:
                await test(node, **arguments)

        asyncio.run(main())

    signature = inspect.signature(test)
    run.__signature__ = signature.replace(parameters=list(signature.parameters.values())[1:])
    return run
