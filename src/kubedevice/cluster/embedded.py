"""A whole cluster in this process, but for the user's drivers."""

import asyncio
import os
import resource
import tempfile
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from kubedevice.allocator import DEFAULT_BUDGET
from kubedevice.apiserver import ApiServer
from kubedevice.apiserver.server import is_own_kubeconfig
from kubedevice.cel import check_selector
from kubedevice.cluster.nodes import Nodes
from kubedevice.cluster.runners import Api, Runner
from kubedevice.cluster.supervisor import Supervisor
from kubedevice.controllers import KUBERNETES_PROFILE, running_controllers
from kubedevice.controllers.context import ControllerContext, Informers, Profile
from kubedevice.controllers.scheduler.scheduler import Scheduler
from kubedevice.kube import Client, Informer, NoResourceMatch, NotFound
from kubedevice.kubelet import Kubelet
from kubedevice.model.codec import encode
from kubedevice.model.configuration import DEFAULT, Configuration
from kubedevice.model.core import Node, Pod
from kubedevice.model.meta import Json, NamespacedName, Object
from kubedevice.model.problems import InputError
from kubedevice.model.releases import (
    DECLARED_FEATURES,
    GATES,
    HEALTH_STATUS,
    NEWEST_RELEASE,
    NODE_ALLOCATABLE,
    OPTIONAL_NODE_OPERATIONS,
    Release,
)
from kubedevice.model.slices import DeviceClass, ResourceSlice
from kubedevice.scheduling.claim_costs import COSTS_FEATURE
from kubedevice.scheduling.listers import Listers
from kubedevice.system.mounts import unmount_below

# A socket's path holds about 100 bytes, and ours add some 65 to the parent.
_LONGEST_PARENT = 36


@contextmanager
def _workspace() -> Iterator[Path]:
    """Makes the directory for the cluster's sockets and files, which only its owner can enter, and removes it again."""
    parent = tempfile.gettempdir()
    if len(os.fsencode(parent)) > _LONGEST_PARENT:
        parent = "/tmp"
    with tempfile.TemporaryDirectory(prefix="kubedevice-", dir=parent, ignore_cleanup_errors=True) as directory:
        try:
            yield Path(directory)
        finally:
            unmount_below(Path(directory))  # the network namespaces of claims that could not be unprepared


Warn = Callable[[str], None]

_CATCH_UP_SECONDS = 2.0
_SLOW_SECONDS = 3.0


@dataclass(frozen=True, kw_only=True)
class Options:
    """What can be chosen about an embedded cluster."""

    timeout: float = 45
    """The longest wait for any one step of a driver."""
    budget: int = DEFAULT_BUDGET
    configuration: Configuration = DEFAULT
    data: Path | None = None
    port: int = 0
    profile: Profile = KUBERNETES_PROFILE
    expected_pods: Mapping[NamespacedName, Pod] = field(default_factory=dict)
    """The pods of the input, which will be loaded once the drivers run. Their claims are kept meanwhile."""
    listers: Callable[[], Listers] = Listers
    """What the scheduler knows besides the stored objects."""
    scheduler_configuration: Configuration | None = None
    """Whose kube-scheduler to follow, where that differs from the API server's."""
    kubelet_retry_seconds: float | None = 5.0
    """How soon a kubelet tries again to start a pod. With None it never does."""
    kubelet_gates: Mapping[str, bool] = field(default_factory=dict)
    """Where the kubelets differ from the configuration."""
    runs_admission_plugins: bool = True
    """`run` admits its pods as `plan` does, since only that knows what the input leaves open."""

    @property
    def kubelet_release(self) -> Release:
        """Where no release is named, the kubelets know all that the newest does."""
        return self.configuration.release if self.configuration.is_named else NEWEST_RELEASE

    @property
    def gates_on_nodes(self) -> dict[str, bool]:
        """The gates that the kubelets have, each with whether it is on."""
        known = (each for each in GATES if self.kubelet_release.has(each) or each is HEALTH_STATUS)
        return {each.name: self.configuration.enables(each) for each in known} | dict(self.kubelet_gates)

    @property
    def declared_features(self) -> list[str]:
        """Those that bear on devices, as the kubelets put them in their Nodes' status."""
        gates = self.gates_on_nodes
        if not self.kubelet_release.declares_device_features or not gates[DECLARED_FEATURES.name]:
            return []
        costs = COSTS_FEATURE if self.kubelet_release.has_extra_node_resources else NODE_ALLOCATABLE.name
        names = {NODE_ALLOCATABLE: costs, OPTIONAL_NODE_OPERATIONS: OPTIONAL_NODE_OPERATIONS.name}
        return [name for gate, name in names.items() if gates[gate.name]]


@dataclass(frozen=True)
class Cluster:
    """The parts of a running embedded cluster."""

    server: ApiServer
    kubeconfig: Path
    client: Client
    informers: Informers
    nodes: Nodes
    supervisor: Supervisor
    context: ControllerContext
    scheduler: Scheduler
    warn: Warn
    timeout: float

    async def start_drivers(
        self, runners: Sequence[Runner], node_names: Sequence[str], api: Api, held_back: Sequence[ResourceSlice] = ()
    ) -> None:
        """Starts the drivers, then stores the slices `held_back` that none of them replaces. Raises InputError."""
        for runner in runners:
            await self.supervisor.add(runner, node_names, api)
        running = {runner.name for runner in runners if runner.has_driver} if api != "device-plugin" else set()
        for driver, node in sorted({(s.spec.driver, s.spec.node_name) for s in held_back if s.spec.driver in running}):
            self.warn(f"the input's slices of {driver} on {node} are replaced by those that the driver publishes")
        for each in (kept := [each for each in held_back if each.spec.driver not in running]):
            self.server.restore(encode(each))
        self.nodes.note_devices(kept, ())
        for runner in (each for each in runners if each.has_controller):
            selector = f"spec.driver={runner.name},spec.nodeName="
            pools = await self.client.list(ResourceSlice, field_selector=selector)
            self.nodes.note_devices(pools, ())  # for the nodes on which its driver does not run
            await self.catch_up_with(self.informers.slices, pools)
        for name in node_names:
            await self.catch_up(name)

    async def catch_up(self, node_name: str) -> None:
        """Waits until the scheduler has heard what the node's drivers have published so far."""
        informers, selector = self.informers, f"spec.nodeName={node_name}"
        with suppress(NotFound, NoResourceMatch):
            await self.catch_up_with(informers.nodes, [await self.client.get(Node, node_name)])
            await self.catch_up_with(informers.classes, await self.client.list(DeviceClass))
            await self.catch_up_with(informers.slices, await self.client.list(ResourceSlice, field_selector=selector))

    @staticmethod
    async def catch_up_with(informer: Informer[Any], stored: Iterable[Object]) -> None:
        """Waits until the informer has these objects, or briefly if they have gone again."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_CATCH_UP_SECONDS):
                for each in stored:
                    await informer.until(partial(_has_seen, informer, each))

    @asynccontextmanager
    async def saying_so_if_slow(self, step: str) -> AsyncIterator[None]:
        message = f"still waiting for a driver to {step} (--timeout is {self.timeout:g} s)"
        timer = asyncio.get_running_loop().call_later(_SLOW_SECONDS, self.warn, message)
        try:
            yield
        finally:
            timer.cancel()


def _has_seen(informer: Informer[Any], stored: Object) -> bool:
    seen = informer.objects.get(stored.key)
    return seen is not None and int(seen.metadata.resource_version) >= int(stored.metadata.resource_version)


@asynccontextmanager
async def embedded_cluster(objects: Iterable[Json], options: Options, warn: Warn) -> AsyncIterator[Cluster]:
    """Runs a cluster that holds the objects, as they are, while the block lasts. Leaving ends the drivers."""
    _allow_more_open_files()
    async with AsyncExitStack() as stack:
        root = stack.enter_context(_workspace())
        kubeconfig = (options.data or root).absolute() / "kubeconfig"
        if os.path.lexists(kubeconfig) and not is_own_kubeconfig(kubeconfig):
            raise InputError(f"{kubeconfig} is not this cluster's, and would be replaced; use another data directory")
        server = ApiServer(
            check_selector,
            port=options.port,
            configuration=options.configuration,
            data=options.data,
            runs_admission_plugins=options.runs_admission_plugins,
        )
        await stack.enter_async_context(server)
        server.write_kubeconfig(kubeconfig)
        stack.callback(kubeconfig.unlink, missing_ok=True)
        for each in objects:
            server.restore(each)
        client = await stack.enter_async_context(server.connect())
        if options.configuration.release.has_v1alpha2:
            from kubedevice.kube.legacy import following_client

            client = await stack.enter_async_context(following_client(client))
        context = ControllerContext(
            client,
            options.profile,
            options.configuration,
            options.budget,
            options.expected_pods,
            options.listers(),
            options.scheduler_configuration,
        )
        controllers = await stack.enter_async_context(running_controllers(context))
        scheduler = next(each for each in controllers if isinstance(each, Scheduler))
        informers, state = context.informers, options.data / "nodes" if options.data else None
        make_kubelet = partial(
            Kubelet,
            call_timeout=options.timeout,
            retry_seconds=options.kubelet_retry_seconds,
            release=options.kubelet_release,
            gates=options.gates_on_nodes,
        )
        nodes = Nodes(client, root, kubeconfig, state, make_kubelet, options.timeout)
        nodes.note_devices(informers.slices.objects.values(), informers.claims.objects.values())
        supervisor = Supervisor(client, nodes, options.timeout, warn)
        stack.push_async_callback(supervisor.stop)  # before their directory and their API server go
        stack.push_async_callback(nodes.close)
        yield Cluster(
            server, kubeconfig, client, informers, nodes, supervisor, context, scheduler, warn, options.timeout
        )


def _allow_more_open_files() -> None:
    """Each node takes about ten, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, hard if hard > 0 else 1 << 16), hard))
