"""Restarts and reboots of the nodes of a running cluster. Each function returns when things have settled."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

from kubedevice.cluster.embedded import Cluster
from kubedevice.model.slices import SliceSpec

_PUBLISHING_SECONDS = 2.0
_STREAM_SECONDS = 0.2


async def restart_kubelets(cluster: Cluster, node_names: Sequence[str]) -> None:
    """Restarts the kubelets, and waits until the drivers are back, with the slices that the kubelets delete."""
    drivers = {each.name for each in cluster.supervisor.runners}

    def published() -> set[str]:
        slices = cluster.informers.slices.objects.values()
        return {
            each.metadata.uid for each in slices if each.spec.node_name in node_names and each.spec.driver in drivers
        }

    before, gone = {name: cluster.nodes.kubelets[name].plugin_names() for name in node_names}, published()
    await cluster.nodes.stop_kubelets(node_names)
    for name, plugins in before.items():
        kubelet = await cluster.nodes.start_kubelet(name, wipe_slices=True)
        await _until(cluster, f"a driver on {name} has not registered again", kubelet.plugin_names, plugins.issubset)
        await kubelet.settled()
    failure = "a driver has not published its slices again"
    await _until(cluster, failure, published, lambda now: len(now) >= len(gone) and gone.isdisjoint(now))


async def restart_runtimes(cluster: Cluster, node_names: Sequence[str]) -> None:
    """Restarts the container runtimes, and waits until their NRI plugins are back and have caught up."""
    for name in node_names:
        runtime = cluster.nodes.runtimes[name]
        before = runtime.plugin_names()
        await runtime.stop_serving()
        await runtime.start_serving()
        await _until(cluster, f"an NRI plugin on {name} has not connected again", runtime.plugin_names, before.issubset)


async def reboot(cluster: Cluster, node_names: Sequence[str]) -> None:
    """Restarts the kubelets and the drivers, with a new boot id and no CDI files."""
    await cluster.nodes.stop_kubelets(node_names)
    for name in node_names:
        # This machine does not reboot, so a link that was left in a pod would be lost with it.
        await cluster.nodes.runtimes[name].remove_all()
    await cluster.supervisor.stop()
    cluster.nodes.lose_power()
    for name in node_names:
        await cluster.nodes.start_kubelet(name, rebooted=True)
    await cluster.supervisor.start_again()


async def after_change(cluster: Cluster, node_name: str, change: Awaitable[None], shows_in_slices: bool) -> None:
    """Changes a device, and waits until the scheduler has heard of it, or briefly if there is nothing to hear."""

    def published() -> list[SliceSpec]:
        return [each.spec for each in cluster.informers.slices.objects.values() if each.spec.node_name == node_name]

    before = published()
    await change
    with suppress(TimeoutError):
        async with asyncio.timeout(_PUBLISHING_SECONDS if shows_in_slices else _STREAM_SECONDS):
            await cluster.informers.slices.until(lambda: published() != before)
    await cluster.nodes.kubelets[node_name].settled()
    await cluster.catch_up(node_name)


async def _until(
    cluster: Cluster, failure: str, read: Callable[[], set[str]], holds: Callable[[set[str]], bool]
) -> None:
    deadline = time.monotonic() + cluster.timeout
    while not holds(read()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"{failure} within {cluster.timeout:g} s")
        await asyncio.sleep(0.01)
