"""A cluster that runs until it is told to stop, for `kubedevice cluster` and for tests."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from kubedevice.apiserver.errors import StatusError
from kubedevice.apiserver.storage.disk import FILE_NAME
from kubedevice.cluster.attachments import refuse_held_devices, unbind_all
from kubedevice.cluster.contents import (
    HAS_KUBELET,
    Dump,
    as_stored,
    is_new,
    kubelet_status,
    local_slices,
    own_node,
    without_pods,
)
from kubedevice.cluster.embedded import Cluster, Options, Warn, embedded_cluster
from kubedevice.cluster.runners import Api, Runner
from kubedevice.kube import NotFound, WorkQueue
from kubedevice.model.core import Node, Pod
from kubedevice.model.meta import Json
from kubedevice.model.problems import InputError
from kubedevice.model.workloads import Workload
from kubedevice.scheduling.listers import Listers
from kubedevice.simulation.scenario import Scenario, of_kind
from kubedevice.system.processes import STOP_SECONDS
from kubedevice.system.tasks import Background

_WATCH_SECONDS = 0.5


@asynccontextmanager
async def running_cluster(
    objects: Iterable[Json], node_names: Sequence[str], options: Options, warn: Warn
) -> AsyncIterator[Cluster]:
    """Runs a cluster with the named nodes. Without a data directory, leaving unprepares and unbinds every device."""
    async with embedded_cluster(objects, options, warn) as cluster:
        release, declared = options.configuration.release, options.declared_features
        for name in node_names:
            if ("", name) not in cluster.informers.nodes.objects:
                cluster.server.restore(own_node(name, release, declared))
            else:  # it may have had another release, or other gates
                status = {"declaredFeatures": None} | kubelet_status(release, declared)
                await cluster.client.patch(Node, name, {"status": status}, status=True)
        try:
            yield cluster
        finally:
            if not options.data:
                await _unprepare_all(cluster)


@asynccontextmanager
async def supervising(cluster: Cluster) -> AsyncIterator[None]:
    """Restarts drivers that end, and starts a node's kubelet when a pod there needs it."""
    wanted = WorkQueue[str]()

    def notice(_: Pod | None, pod: Pod | None) -> None:
        if pod and pod.spec.node_name and (pod.status.phase != "Running" or pod.metadata.deletion_timestamp):
            wanted.add(pod.spec.node_name)

    async def start(name: str) -> None:
        node = cluster.informers.nodes.objects.get(("", name))
        if name in cluster.nodes.with_drivers or (node and HAS_KUBELET in node.metadata.annotations):
            async with cluster.nodes.changing:
                await cluster.nodes.kubelet(name)

    async def keep_drivers_running() -> None:
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            async with cluster.nodes.changing:
                await cluster.supervisor.revive()

    cluster.informers.subscribe(Pod, notice)
    for pod in cluster.informers.pods.objects.values():
        notice(None, pod)
    async with Background() as background:
        background.start(wanted.run(start))
        background.start(keep_drivers_running())
        yield


async def _unprepare_all(cluster: Cluster) -> None:
    cluster.scheduler.permits = lambda _: False  # a pod may be waiting for its binding conditions
    kubelets = {name: each for name, each in cluster.nodes.kubelets.items() if name in cluster.nodes.with_drivers}
    for name in kubelets:
        # Or a Deployment would put new pods in their place.
        with suppress(NotFound):
            await cluster.client.patch(Node, name, {"spec": {"unschedulable": True}})
        await cluster.catch_up(name)
    pods = [pod for pod in cluster.informers.pods.objects.values() if pod.spec.node_name in kubelets]
    for pod in pods:
        with suppress(NotFound):
            await cluster.client.delete(Pod, pod.name, pod.namespace, grace_seconds=0)
    for pod in pods:
        if error := await kubelets[pod.spec.node_name].stopped(pod.metadata.uid):
            cluster.warn(f"{pod.full_name}: its devices may still be set up: {error}")
    for error in await cluster.supervisor.release():
        cluster.warn(f"devices may still be set up: {error}")
    for _, error in await unbind_all(cluster):
        cluster.warn(error)


_STARTED = "started"
"""A file in a data directory. A first start that fails leaves half a dump there, which the next must load again."""


class Setup(NamedTuple):
    """What `kubedevice cluster` was asked to start."""

    options: Options
    node_names: Sequence[str]
    drivers: Sequence[Runner]
    api: Api
    dump: tuple[Scenario, Dump] | None


async def run_cluster(setup: Setup, command: Sequence[str], on_ready: Callable[[Cluster], None], warn: Warn) -> int:
    """Runs the cluster until the command ends, and returns its exit status. With no command, cancel it."""
    options, dump = setup.options, setup.dump
    if dump and options.data and all((options.data / name).exists() for name in (_STARTED, FILE_NAME)):
        # Loading it again would bring back deleted pods, on devices that others may have by now.
        warn(f"{options.data} holds a cluster already, which goes on from where it was; the input is not loaded")
        dump = None
    held_back, objects, pods = [], [], []
    if dump:
        scenario, written = dump
        refuse_held_devices(scenario, setup.drivers)
        held_back = local_slices(scenario, setup.node_names)
        objects = [
            *without_pods(replace(scenario, nodes=[]), held_back),
            *written.nodes(),
            *written.others(),
            *written.legacy,
        ]
        pods = list(written.pods())
        workloads = of_kind(Workload, scenario.others)
        options = replace(
            options, expected_pods={pod.key: pod for pod in scenario.pods}, listers=partial(Listers, workloads)
        )
    async with running_cluster(map(as_stored, objects), setup.node_names, options, warn) as cluster:
        await cluster.start_drivers(setup.drivers, setup.node_names, setup.api, held_back)
        for pod in pods:
            try:
                cluster.server.restore(as_stored(pod), admit=is_new(pod))
            except StatusError as refusal:
                warn(f"not loaded: {refusal}")
        if options.data:
            await asyncio.sleep(0)  # in which what was restored is saved
            (options.data / _STARTED).touch(0o600)
        async with supervising(cluster):
            on_ready(cluster)
            return await (_run_command(command, cluster.kubeconfig) if command else asyncio.Future[int]())


async def _run_command(command: Sequence[str], kubeconfig: Path) -> int:
    try:
        process = await asyncio.create_subprocess_exec(*command, env=os.environ | {"KUBECONFIG": str(kubeconfig)})
    except OSError as error:
        raise InputError(f"cannot run {command[0]}: {error.strerror}") from None
    try:
        status = await process.wait()
    except asyncio.CancelledError:
        for end in (process.terminate, process.kill):
            with suppress(ProcessLookupError, TimeoutError):
                end()
                await asyncio.wait_for(process.wait(), STOP_SECONDS)
        raise
    return status if status >= 0 else 128 - status
