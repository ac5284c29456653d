"""`kubedevice cluster`, from its start to its end."""

import asyncio
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from kubedevice.apiserver.disk import FILE_NAME
from kubedevice.cluster.contents import local_slices, without_pods
from kubedevice.cluster.embedded import Cluster, Options, Warn
from kubedevice.cluster.lasting import lasting_cluster, tending
from kubedevice.cluster.runner import Api, Runner
from kubedevice.cluster.twin import Twin, as_stored
from kubedevice.model.problems import InputError
from kubedevice.placement.scenario import Scenario
from kubedevice.system.processes import STOP_SECONDS

_STARTED = "started"
"""A file in a data directory. A first start that fails leaves half a dump there, which the next must load again."""


class Setup(NamedTuple):
    options: Options
    node_names: Sequence[str]
    drivers: Sequence[Runner]
    api: Api
    dump: tuple[Scenario, Twin] | None


async def run_cluster(setup: Setup, command: Sequence[str], on_ready: Callable[[Cluster], None], warn: Warn) -> int:
    """Until the command ends, whose exit status it returns; without one, until it is cancelled."""
    options, dump = setup.options, setup.dump
    if dump and options.data and all((options.data / name).exists() for name in (_STARTED, FILE_NAME)):
        # Loading it again would bring back deleted pods, on devices that others may have by now.
        warn(f"{options.data} holds a cluster already, which goes on from where it was; the input is not loaded")
        dump = None
    held_back, objects, pods = [], [], []
    if dump:
        scenario, twin = dump
        held_back = local_slices(scenario, setup.node_names)
        objects = [*without_pods(replace(scenario, nodes=[]), held_back), *twin.nodes(), *twin.alpha]
        pods = list(twin.pods())
        options = replace(options, expected_pods=frozenset(pod.key for pod in scenario.pods))
    async with lasting_cluster(map(as_stored, objects), setup.node_names, options, warn) as cluster:
        await cluster.start_drivers(setup.drivers, setup.node_names, setup.api, held_back)
        for pod in pods:
            cluster.server.restore(as_stored(pod))
        if options.data:
            await asyncio.sleep(0)  # in which what was restored is saved
            (options.data / _STARTED).touch(0o600)
        async with tending(cluster):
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
