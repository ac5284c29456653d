"""A cluster that runs until it is told to stop, for `kubedevice cluster` and for tests."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager, suppress

from kubedevice.cluster.contents import HAS_KUBELET, own_node
from kubedevice.cluster.embedded import Cluster, Options, Warn, embedded_cluster
from kubedevice.kube import NotFound, WorkQueue
from kubedevice.model.core import Node, Pod
from kubedevice.model.meta import Json
from kubedevice.system.background import Background

_WATCH_SECONDS = 0.5


@asynccontextmanager
async def lasting_cluster(
    objects: Iterable[Json], node_names: Sequence[str], options: Options, warn: Warn
) -> AsyncIterator[Cluster]:
    """The named nodes are made unless they exist. Without a data directory, leaving unprepares what drivers hold."""
    async with embedded_cluster(objects, options, warn) as cluster:
        for name in node_names:
            if ("", name) not in cluster.cache.nodes.objects:
                cluster.server.restore(own_node(name, options.configuration.release))
        try:
            yield cluster
        finally:
            if not options.data:
                await _unprepare_all(cluster)


@asynccontextmanager
async def tending(cluster: Cluster) -> AsyncIterator[None]:
    """Restarts drivers that end, and starts a node's kubelet when a pod there needs it."""
    wanted = WorkQueue[str]()

    def notice(_: Pod | None, pod: Pod | None) -> None:
        if pod and pod.spec.node_name and (pod.status.phase != "Running" or pod.metadata.deletion_timestamp):
            wanted.add(pod.spec.node_name)

    async def start(name: str) -> None:
        node = cluster.cache.nodes.objects.get(("", name))
        if name in cluster.nodes.with_drivers or (node and HAS_KUBELET in node.metadata.annotations):
            async with cluster.nodes.changing:
                await cluster.nodes.kubelet(name)

    async def keep_drivers_running() -> None:
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            async with cluster.nodes.changing:
                await cluster.supervisor.revive()

    cluster.cache.subscribe(Pod, notice)
    for pod in cluster.cache.pods.objects.values():
        notice(None, pod)
    async with Background() as background:
        background.start(wanted.run(start))
        background.start(keep_drivers_running())
        yield


async def _unprepare_all(cluster: Cluster) -> None:
    kubelets = {
        name: cluster.nodes.kubelets[name] for name in cluster.nodes.with_drivers if name in cluster.nodes.kubelets
    }
    for name in kubelets:
        # Or a Deployment would put new pods in their place.
        with suppress(NotFound):
            await cluster.client.patch(Node, name, {"spec": {"unschedulable": True}})
        await cluster.catch_up(name)
    pods = [pod for pod in cluster.cache.pods.objects.values() if pod.spec.node_name in kubelets]
    for pod in pods:
        with suppress(NotFound):
            await cluster.client.delete(Pod, pod.name, pod.namespace, grace_seconds=0)
    for pod in pods:
        if error := await kubelets[pod.spec.node_name].stopped(pod.metadata.uid):
            cluster.warn(f"{pod.full_name}: its devices may still be set up: {error}")
    for error in await cluster.supervisor.release():
        cluster.warn(f"devices may still be set up: {error}")
