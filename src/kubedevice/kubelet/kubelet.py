"""One node's kubelet, as far as devices go."""

import asyncio
import contextlib
from collections import OrderedDict
from typing import Self

from kubedevice.cdi.resolver import Resolver
from kubedevice.kube import Client, Informer
from kubedevice.kubelet.claims import Claims
from kubedevice.kubelet.containers import PodStart
from kubedevice.kubelet.drivers import Drivers, OnSilence
from kubedevice.kubelet.plugins import Plugins
from kubedevice.kubelet.worker import NodeServices, PodWorker
from kubedevice.model.core import Pod
from kubedevice.system.background import Background
from kubedevice.wire.dra import KUBELET_DEADLINE
from kubedevice.wire.paths import NodePaths
from kubedevice.wire.values import DRA_PLUGIN

NEWS_SECONDS = 30.0
"""How long to wait for news of something that the caller has done already, such as binding or deleting a pod."""
REMEMBERED_PODS = 10_000


class Kubelet:
    """Runs the pods that are bound to `node_name`. Like a real one, it leaves them prepared when it stops.

    `call_timeout` is the deadline of each call to a driver. A pod that fails is tried again after `retry_seconds`,
    then less and less often, and at once when a driver registers. With None, each step has one attempt.
    """

    def __init__(
        self,
        client: Client,
        node_name: str,
        paths: NodePaths,
        call_timeout: float = KUBELET_DEADLINE,
        retry_seconds: float | None = 5.0,
        on_silence: OnSilence | None = None,
    ) -> None:
        self.node_name = node_name
        self.paths = paths
        drivers = Drivers(call_timeout, on_silence)
        self._node = NodeServices(
            client, Claims(client, drivers, call_timeout), Resolver(paths.cdi_dirs), retry_seconds
        )
        self._plugins = Plugins({DRA_PLUGIN: drivers.register}, on_registered=self._retry_pods)
        self._pods = Informer(client, Pod, field_selector=f"spec.nodeName={node_name}", on_change=self._pod_changed)
        self._workers: dict[str, PodWorker] = {}
        self._departed = OrderedDict[str, None]()
        self._background = Background()

    async def __aenter__(self) -> Self:
        async with contextlib.AsyncExitStack() as stack:
            await stack.enter_async_context(self._plugins.watching(self.paths.registry))
            await stack.enter_async_context(self._background)
            await stack.enter_async_context(self._pods)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    async def registered(self, driver_name: str, timeout: float = NEWS_SECONDS) -> None:
        """Wait until the driver has been told that it is registered. The TimeoutError says what went wrong."""
        await self._plugins.registered(driver_name, timeout)

    async def started(self, pod_uid: str) -> PodStart:
        """The outcome of the first attempt to start a pod that is bound to this node."""
        try:
            async with asyncio.timeout(NEWS_SECONDS):
                worker = await self._pods.until(lambda: self._workers.get(pod_uid))
        except TimeoutError:
            return PodStart(error=f"the pod has not reached the node {self.node_name}")
        return await asyncio.shield(worker.first_start)

    async def stopped(self, pod_uid: str) -> str:
        """The error of the first attempt to unprepare a pod that is deleted or finished. Empty if there was none."""
        try:
            async with asyncio.timeout(NEWS_SECONDS):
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
