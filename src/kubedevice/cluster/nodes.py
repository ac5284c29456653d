"""The embedded cluster's nodes: a kubelet each, and stand-ins for the drivers that are not running."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path

from kubedevice.cdi.directories import host_directories
from kubedevice.driver.plugin import Plugin
from kubedevice.drivers.standin import StandIn
from kubedevice.kube import Client
from kubedevice.kubelet import Kubelet
from kubedevice.kubelet.drivers import OnSilence
from kubedevice.model.claims import ResourceClaim
from kubedevice.model.slices import ResourceSlice, SliceDevice
from kubedevice.wire.paths import NodePaths

_ANY_NODE = ""


class Nodes:
    """A node starts when it is first asked for, and stops with `stack`."""

    def __init__(
        self, client: Client, root: Path, timeout: float, stack: AsyncExitStack, on_silence: OnSilence
    ) -> None:
        self._on_silence = on_silence
        self._client = client
        self._root = root
        self._timeout = timeout
        self._stack = stack
        self._roots: dict[str, Path] = {}
        self.kubelets: dict[str, Kubelet] = {}
        self._needed: dict[str, set[str]] = defaultdict(set)
        self._running: dict[str, set[str]] = defaultdict(set)
        self._devices: dict[str, dict[tuple[str, str], SliceDevice]] = defaultdict(dict)

    def root_of(self, node_name: str) -> Path:
        """Numbered rather than named, to keep socket paths short."""
        return self._roots.setdefault(node_name, self._root / str(len(self._roots)))

    def add_driver(self, node_name: str, driver: str) -> None:
        """It runs there already, and needs no stand-in."""
        self._running[node_name].add(driver)

    def add_stand_ins(self, slices: Iterable[ResourceSlice], claims: Iterable[ResourceClaim]) -> None:
        """For whatever a pod could be given: what the slices offer, and what the claims hold already."""
        for spec in sorted((each.spec for each in slices), key=lambda spec: spec.pool.generation):
            self._needed[spec.node_name or _ANY_NODE].add(spec.driver)
            self._devices[spec.driver].update(((spec.pool.name, device.name), device) for device in spec.devices)
        for allocation in filter(None, (claim.status.allocation for claim in claims)):
            self._needed[_ANY_NODE].update(result.driver for result in allocation.devices.results)

    async def kubelet(self, node_name: str) -> Kubelet:
        if node_name not in self.kubelets:
            paths = NodePaths.under(self.root_of(node_name))
            for name in sorted((self._needed[node_name] | self._needed[_ANY_NODE]) - self._running[node_name]):
                stand_in = StandIn(name, self._devices[name])
                plugin = Plugin(stand_in, self._client, node_name=node_name, paths=paths, publish=False)
                await self._stack.enter_async_context(plugin)
            if self._running[node_name]:  # a real driver may name CDI devices of this machine's own specs
                paths = replace(paths, cdi_dirs=(*host_directories(), *paths.cdi_dirs))
            # A retry would bring down a restarted driver again, during some other pod's turn.
            kubelet = Kubelet(self._client, node_name, paths, self._timeout, None, self._on_silence)
            self.kubelets[node_name] = await self._stack.enter_async_context(kubelet)
        return self.kubelets[node_name]
