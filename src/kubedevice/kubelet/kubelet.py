"""One node's kubelet, as far as devices go."""

import asyncio
import contextlib
from collections import OrderedDict
from collections.abc import Collection, Mapping
from typing import Self

from kubedevice.cdi.resolver import Resolver
from kubedevice.kube import Client, Informer
from kubedevice.kubelet.devices import DeviceManager
from kubedevice.kubelet.dra import Claims, Drivers, OnSilence
from kubedevice.kubelet.health import DriverHealth
from kubedevice.kubelet.nri.runtime import NriRuntime
from kubedevice.kubelet.plugins import Handler, Plugins
from kubedevice.kubelet.pod_resources import PodResourcesLister
from kubedevice.kubelet.runtime import PodStart, Runtime
from kubedevice.kubelet.slice_cleanup import SliceCleaner
from kubedevice.kubelet.status import NodeReporter, PodReporter
from kubedevice.kubelet.timings import Timings
from kubedevice.kubelet.worker import NodeServices, PodWorker
from kubedevice.model.core import Pod
from kubedevice.model.meta import ObjectMeta
from kubedevice.model.releases import DEFAULT_RELEASE, DRA, GATES, HEALTH_STATUS, Release
from kubedevice.system.tasks import Background
from kubedevice.wire.device_plugin import DEVICE_PLUGIN
from kubedevice.wire.dra import KUBELET_DEADLINE
from kubedevice.wire.paths import NodePaths
from kubedevice.wire.pod_resources import pod_resources_services
from kubedevice.wire.rpc import serving
from kubedevice.wire.values import DRA_PLUGIN

REMEMBERED_PODS = 10_000


class Kubelet:
    """Runs the pods that are bound to `node_name`. Like a real one, it leaves them prepared when it stops.

    `call_timeout` is the deadline of each call to a driver. A pod that fails is tried again after `retry_seconds`,
    then less and less often, and at once when a driver registers. With None, each step has one attempt.

    A restart is to leave one kubelet and enter another on the same `paths`. Tell the second if the node has `rebooted`,
    which ends all containers. Entering raises InputError for a damaged checkpoint, and WireError for a bad socket path.

    With `wipe_slices` it deletes the node's slices on entering, and a driver's once that has gone, except those of
    `drivers_to_spare`, which may grow later. `serve_sockets` is for the device plugin and pod resources sockets.
    `align_numa` is the topology policy best-effort, under which a device plugin's preference cannot spoil alignment.

    `gates` switches feature gates by name. The others are as the release has them, except that DRA and health are on.
    With `nri`, which outlasts a restart, the runtime's plugins have their say in each pod.
    """

    def __init__(
        self,
        client: Client,
        node_name: str,
        paths: NodePaths,
        call_timeout: float = KUBELET_DEADLINE,
        retry_seconds: float | None = 5.0,
        on_silence: OnSilence | None = None,
        *,
        release: Release = DEFAULT_RELEASE,
        wipe_slices: bool = False,
        drivers_to_spare: Collection[str] = (),
        rebooted: bool = False,
        serve_sockets: bool = True,
        align_numa: bool = False,
        gates: Mapping[str, bool] | None = None,
        timings: Timings | None = None,
        nri: NriRuntime | None = None,
    ) -> None:
        self.node_name, self.paths, timings = node_name, paths, timings or Timings()
        self._wipe_slices, self._rebooted, self._serve_sockets = wipe_slices, rebooted, serve_sockets
        if release.has_v1alpha2:
            from kubedevice.kube.legacy import TranslatingClient

            client = TranslatingClient(client)
        defaults = {each.name: release.enables(each) for each in GATES if release.has(each)}
        gates = {**defaults, DRA.name: True, HEALTH_STATUS.name: True, **(gates or {})}
        self._slice_cleaner = SliceCleaner(client, node_name, release, drivers_to_spare, timings)
        health = DriverHealth(release, gates, self._state_changed, timings)
        drivers = Drivers(call_timeout, release, health, self._slice_cleaner.note, on_silence, client, node_name)
        claims = Claims(client, drivers, call_timeout, paths.kubelet_dir, gates)
        devices = DeviceManager(paths.device_plugins, call_timeout, align_numa, self._devices_changed, timings)
        runtime, resolver = Runtime(paths.kubelet_dir), Resolver(paths.cdi_dirs)
        self._node = NodeServices(
            PodReporter(client), claims, health, devices, runtime, resolver, retry_seconds, gates, timings, nri
        )
        if nri:
            nri.adaptation.on_connect, nri.on_update = self._retry_pods, self._state_changed
        self._node_reporter = NodeReporter(client, node_name, devices.plugins.counts)
        handlers: dict[str, Handler] = {DRA_PLUGIN: drivers.register, DEVICE_PLUGIN: devices.plugins.register_watched}
        self._plugins = Plugins(handlers, self._retry_pods, timings)
        self._pods = Informer(client, Pod, field_selector=f"spec.nodeName={node_name}", on_change=self._pod_changed)
        self._lister = PodResourcesLister(self._pods.objects, claims, devices, release, gates)
        self._workers: dict[str, PodWorker] = {}
        self._departed = OrderedDict[str, None]()
        self._background = Background()

    async def __aenter__(self) -> Self:
        node = self._node
        async with contextlib.AsyncExitStack() as stack:
            stack.enter_context(node.claims.restored())
            node.runtime.load(self._rebooted)
            await stack.enter_async_context(node.devices.running())
            if self._wipe_slices:
                await stack.enter_async_context(self._slice_cleaner.running())
            await stack.enter_async_context(self._plugins.watching(self.paths.registry))
            stack.callback(self._slice_cleaner.stop)
            await stack.enter_async_context(self._background)
            await stack.enter_async_context(self._pods)
            self._stop_vanished_pods()
            self._background.start(self._node_reporter.run())
            if self._serve_sockets:  # only now: a plugin that saw no pods would take their devices for free
                services = pod_resources_services(self._lister)
                await stack.enter_async_context(serving([self.paths.pod_resources_socket], services))
                await stack.enter_async_context(node.devices.plugins.serving())
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    def plugin_names(self) -> set[str]:
        """The DRA drivers that are registered, and the resources whose device plugin is here and has sent a list."""
        resources = self._node.devices.plugins.resources
        return self._plugins.names(DRA_PLUGIN) | {name for name, each in resources.items() if each.listed}

    async def registered(self, driver_name: str, timeout: float = 30.0) -> None:
        """Wait until the name is among `plugin_names`. The TimeoutError says what went wrong."""
        await self._plugins.registered(driver_name, timeout, self.plugin_names)

    async def settled(self) -> None:
        """Return once the Node's capacity and allocatable are as the device plugins have said. Raises ApiError."""
        await self._node_reporter.report()

    def containers(self, pod_uid: str) -> PodStart | None:
        """Those of a pod that is running now."""
        return self._node.running(pod_uid)

    def metrics(self) -> dict[str, int]:
        """The counters of the pod resources server, each under its name and labels as Prometheus writes them."""
        return dict(self._lister.counters)

    async def started(self, pod_uid: str) -> PodStart:
        """The outcome of the latest attempt to start a pod of this node. It waits for one that is under way or due."""
        try:
            async with asyncio.timeout(self._node.timings.news):
                worker = await self._pods.until(lambda: self._workers.get(pod_uid))
        except TimeoutError:
            return PodStart(error=f"the pod has not reached the node {self.node_name}")
        return await asyncio.shield(worker.latest_start)

    async def stopped(self, pod_uid: str) -> str:
        """The error of the first attempt to unprepare a pod that is deleted or finished. Empty if there was none."""
        try:
            async with asyncio.timeout(self._node.timings.news):
                worker = await self._pods.until(lambda: self._workers.get(pod_uid))
                await worker.ending.wait()
        except TimeoutError:
            return f"the node {self.node_name} has not heard of the pod's end"
        return await asyncio.shield(worker.first_stop)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old:
            self._workers[old.metadata.uid].observe(new)
            if not new:
                self._remember(old.metadata.uid)
        elif new:
            self._departed.pop(new.metadata.uid, None)
            self._workers[new.metadata.uid] = worker = PodWorker(new, self._node)
            self._background.start(worker.run())

    def _remember(self, pod_uid: str) -> None:
        """Callers ask about pods that have just gone, so their workers are kept for a while."""
        self._departed[pod_uid] = None
        if len(self._departed) > REMEMBERED_PODS:
            del self._workers[self._departed.popitem(last=False)[0]]

    def _retry_pods(self) -> None:
        for worker in self._workers.values():
            worker.nudge()

    def _stop_vanished_pods(self) -> None:
        """Those that were deleted while no kubelet ran."""
        node = self._node
        known = {
            *node.claims.pod_uids(),
            *node.devices.assignments,
            *node.runtime.sandboxes,
            *(node.nri.sandboxes if node.nri else ()),
        }
        for uid in sorted(known - self._workers.keys()):
            pod = Pod(metadata=ObjectMeta(uid=uid))
            self._pod_changed(None, pod)
            self._pod_changed(pod, None)

    def _state_changed(self) -> None:
        for pod in self._pods.objects.values():
            self._workers[pod.metadata.uid].state_changed()

    def _devices_changed(self, is_first_list: bool) -> None:
        self._node_reporter.changed.set()
        self._state_changed()
        if is_first_list:
            self._retry_pods()
            self._plugins.announce()
