"""What befalls the nodes of a running cluster. Each function returns when things have settled."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial

from kubedevice.cluster.embedded import Cluster
from kubedevice.kubelet import Kubelet
from kubedevice.model.slices import ResourceSlice, SliceSpec

_PUBLISHING_SECONDS = 2.0
_STREAM_SECONDS = 0.2


async def restart_kubelets(cluster: Cluster, node_names: Sequence[str]) -> None:
    """Returns when the drivers are back, and the slices that the kubelets delete at their start."""
    before = {name: cluster.nodes.kubelets[name].plugin_names() for name in node_names}
    slices = [
        each for each in cluster.informers.slices.objects.values() if _is_from_a_driver(cluster, each, node_names)
    ]
    await cluster.nodes.stop_kubelets(node_names)
    for name, plugins in before.items():
        kubelet = await cluster.nodes.start_kubelet(name, wipe_slices=True)
        await _until(
            cluster, f"a driver on {name} has not registered again", partial(_has_registered, kubelet, plugins)
        )
        await kubelet.settled()
    gone = {each.metadata.uid for each in slices}

    def is_published_anew() -> bool:
        now = [
            each for each in cluster.informers.slices.objects.values() if _is_from_a_driver(cluster, each, node_names)
        ]
        return len(now) >= len(slices) and gone.isdisjoint(each.metadata.uid for each in now)

    await _until(cluster, "a driver has not published its slices again", is_published_anew)


async def reboot(cluster: Cluster, node_names: Sequence[str]) -> None:
    await cluster.nodes.stop_kubelets(node_names)
    await cluster.supervisor.stop()
    cluster.nodes.lose_power()
    for name in node_names:
        await cluster.nodes.start_kubelet(name, rebooted=True)
    await cluster.supervisor.start_again()


async def after_change(cluster: Cluster, node_name: str, change: Awaitable[None], shows_in_slices: bool) -> None:
    """Returns when the scheduler has heard of the change, or soon if there is nothing to hear."""

    def published() -> list[SliceSpec]:
        return [each.spec for each in cluster.informers.slices.objects.values() if each.spec.node_name == node_name]

    before = published()
    await change
    with suppress(TimeoutError):
        async with asyncio.timeout(_PUBLISHING_SECONDS if shows_in_slices else _STREAM_SECONDS):
            await cluster.informers.slices.until(lambda: published() != before)
    await cluster.nodes.kubelets[node_name].settled()
    await cluster.catch_up(node_name)


def _is_from_a_driver(cluster: Cluster, source: ResourceSlice, node_names: Sequence[str]) -> bool:
    return source.spec.node_name in node_names and any(
        source.spec.driver == each.name for each in cluster.supervisor.runners
    )


async def _until(cluster: Cluster, failure: str, condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + cluster.timeout
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"{failure} within {cluster.timeout:g} s")
        await asyncio.sleep(0.01)


def _has_registered(kubelet: Kubelet, names: set[str]) -> bool:
    return kubelet.plugin_names() >= names
