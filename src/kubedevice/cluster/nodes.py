"""The embedded cluster's nodes: a kubelet each, and stand-ins for the drivers that are not running."""

import asyncio
import shutil
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import AsyncExitStack
from pathlib import Path

from msgspec.structs import replace

from kubedevice.cdi.files import host_directories
from kubedevice.cluster.runners import Api, DriverNode
from kubedevice.drivers.standin import StandIn
from kubedevice.kube import Client
from kubedevice.kubelet import Kubelet
from kubedevice.kubelet.nri.runtime import NriRuntime
from kubedevice.model.claims import ResourceClaim
from kubedevice.model.slices import ResourceSlice, SliceDevice
from kubedevice.sdk.daemon.plugin import Plugin
from kubedevice.wire.paths import NodePaths

_ANY_NODE = ""
MakeKubelet = Callable[..., Kubelet]
"""`Kubelet`, with the options that all nodes share filled in."""


class Nodes:
    """Runs the kubelets and the stand-in drivers. A node starts when it is first asked for."""

    def __init__(
        self, client: Client, root: Path, kubeconfig: Path, state: Path | None, make: MakeKubelet, timeout: float
    ) -> None:
        """With `state`, the nodes' directories are kept there and outlive the cluster."""
        self._client, self._root, self._kubeconfig, self._state, self._make = client, root, kubeconfig, state, make
        self._timeout = timeout
        self.kubelets: dict[str, Kubelet] = {}
        self.runtimes: dict[str, NriRuntime] = {}
        """Of the nodes with drivers."""
        self.with_drivers: list[str] = []
        self.silent: dict[str, bool] = {}
        """The drivers that have not answered a call, and whether that ran to its deadline."""
        self.changing = asyncio.Lock()
        """For callers that start and stop things side by side."""
        self._roots: dict[str, Path] = {}
        self._boot_id = ""
        self._stand_ins = AsyncExitStack()
        self._needed: dict[str, set[str]] = defaultdict(set)
        self._running: dict[str, set[str]] = defaultdict(set)
        self._stood_in: dict[str, set[str]] = defaultdict(set)
        self._devices: dict[str, dict[tuple[str, str], SliceDevice]] = defaultdict(dict)

    async def close(self) -> None:
        await self.stop_kubelets(self.kubelets)
        async with AsyncExitStack() as stack:
            stack.push_async_exit(self._stand_ins)
            for each in self.runtimes.values():
                stack.push_async_exit(each)

    def _root_of(self, node_name: str) -> Path:
        """Numbered rather than named, to keep socket paths short."""
        if node_name not in self._roots:
            self._roots[node_name] = root = self._root / str(len(self._roots))
            if self._state:
                (kept := self._state / node_name).mkdir(mode=0o700, parents=True, exist_ok=True)
                root.symlink_to(kept.absolute())
        return self._roots[node_name]

    def for_driver(self, node_name: str, api: Api) -> DriverNode:
        return DriverNode(node_name, str(self._root_of(node_name)), str(self._kubeconfig), self._boot_id, api)

    def note_running(self, node_name: str, drivers: Iterable[str]) -> None:
        """Notes drivers that run on the node, and so need no stand-in there."""
        self._running[node_name].update(drivers)

    def note_devices(self, slices: Iterable[ResourceSlice], claims: Iterable[ResourceClaim]) -> None:
        """Whatever a pod could be given needs a stand-in: what the slices offer, and what the claims hold already."""
        for spec in sorted((each.spec for each in slices), key=lambda spec: spec.pool.generation):
            self._needed[spec.node_name or _ANY_NODE].add(spec.driver)
            # A stand-in that is never told to unprepare a device must not hold it for one claim.
            devices = (
                replace(x, allow_multiple_allocations=True) if spec.skip_node_operations else x for x in spec.devices
            )
            self._devices[spec.driver].update(((spec.pool.name, device.name), device) for device in devices)
        for allocation in filter(None, (claim.status.allocation for claim in claims)):
            self._needed[_ANY_NODE].update(result.driver for result in allocation.devices.results)

    async def driver_kubelet(self, node_name: str) -> Kubelet:
        """Returns the kubelet of a node that drivers are about to run on. Its stand-ins start later."""
        if node_name not in self.with_drivers:
            self.with_drivers.append(node_name)
            await self.stop_kubelets([node_name] if node_name in self.kubelets else [])
        return self.kubelets.get(node_name) or await self.start_kubelet(node_name)

    async def kubelet(self, node_name: str) -> Kubelet:
        """Returns the node's kubelet, with its stand-ins registered."""
        paths, running = NodePaths.under(self._root_of(node_name)), self._running[node_name]
        missing = sorted((self._needed[node_name] | self._needed[_ANY_NODE]) - running)
        running.update(missing)
        self._stood_in[node_name].update(missing)
        for name in missing:
            plugin = Plugin(
                StandIn(name, self._devices[name]), self._client, node_name=node_name, paths=paths, publish=False
            )
            await self._stand_ins.enter_async_context(plugin)
        if kubelet := self.kubelets.get(node_name):
            for name in missing:
                await kubelet.registered(name)
        return kubelet or await self.start_kubelet(node_name)

    async def start_kubelet(self, node_name: str, rebooted: bool = False, wipe_slices: bool = False) -> Kubelet:
        paths = NodePaths.under(self._root_of(node_name))
        if has_drivers := node_name in self.with_drivers:
            # A real driver may name CDI devices of this machine's own specs.
            paths = paths._replace(cdi_dirs=(*host_directories(), *paths.cdi_dirs))
            if node_name not in self.runtimes:
                self.runtimes[node_name] = runtime = await NriRuntime(paths, self._timeout).__aenter__()
                rebooted = rebooted or runtime.has_lost_pods
        kubelet = self._make(
            self._client,
            node_name,
            paths,
            on_silence=self.silent.__setitem__,
            wipe_slices=wipe_slices,
            drivers_to_spare=self._stood_in[node_name],
            rebooted=rebooted,
            serve_sockets=has_drivers,
            nri=self.runtimes.get(node_name),
        )
        self.kubelets[node_name] = await kubelet.__aenter__()
        return kubelet

    async def stop_kubelets(self, node_names: Iterable[str]) -> None:
        async with AsyncExitStack() as stack:
            for name in list(node_names):
                stack.push_async_exit(self.kubelets.pop(name))

    def lose_power(self) -> None:
        """Does what a reboot would to the nodes that have drivers. Stop the kubelets and the drivers first."""
        self._boot_id = str(uuid.uuid4())
        for name in self.with_drivers:
            shutil.rmtree(NodePaths.under(self._root_of(name)).cdi_dir, ignore_errors=True)
