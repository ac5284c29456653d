"""The main job: takes each pod through scheduling and preparing, then undoes it all."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

from kubedevice.cluster.driver_process import DriverProcess
from kubedevice.cluster.embedded import Cluster, Warn, embedded_cluster
from kubedevice.kube import NotFound
from kubedevice.kubelet import ContainerStart, Kubelet, PodStart
from kubedevice.model.claims import Allocation, ResourceClaim
from kubedevice.model.codec import encode
from kubedevice.model.core import Pod
from kubedevice.placement.claims import EXTENDED_RESOURCES
from kubedevice.placement.outcome import Outcome, Verdict
from kubedevice.placement.scenario import Scenario

_PATIENCE_SECONDS = 3.0

PodRun = tuple[Outcome, Sequence[ContainerStart]]


async def run_pods(
    scenario: Scenario, drivers: Sequence[DriverProcess], timeout: float, warn: Warn, budget: int
) -> dict[tuple[str, str], PodRun]:
    """By pod. Whatever was prepared is unprepared, also on cancellation."""
    async with embedded_cluster(scenario, drivers, timeout, warn, budget) as cluster:
        run = _Run(cluster, timeout, warn, [pod for pod in scenario.pods if pod.spec.node_name])
        try:
            results = {pod.key: await run.take_through(pod) for pod in scenario.turns()}
            await run.unprepare_all()
        except BaseException:
            if drivers and run.holds_pods:
                warn("unpreparing the devices; press Ctrl-C again to skip")
            await run.unprepare_all()
            for key, error in run.left_prepared.items():
                warn(f"{'/'.join(key)}: {error}")
            raise
    for key, error in run.left_prepared.items():
        outcome, containers = results[key]
        message = "\n".join(filter(None, (outcome.message, error)))
        results[key] = replace(outcome, verdict=Verdict.ERROR, message=message), containers
    return results


class _Run:
    def __init__(self, cluster: Cluster, timeout: float, warn: Warn, bound: Sequence[Pod]) -> None:
        self._cluster = cluster
        self._timeout = timeout
        self._warn = warn
        self._submitted = {pod.key: pod for pod in bound}
        self.left_prepared: dict[tuple[str, str], str] = {}
        """Why, by pod."""

    @property
    def holds_pods(self) -> bool:
        return bool(self._submitted)

    async def take_through(self, pod: Pod) -> PodRun:
        cluster = self._cluster
        for kubelet in list(cluster.nodes.kubelets.values()):
            await cluster.supervisor.revive(kubelet)
        self._submitted[pod.key] = pod
        if not pod.spec.node_name:
            cluster.server.restore(encode(pod))
        decision = await cluster.decisions.on(pod.key, cluster.cache)
        if isinstance(decision, Outcome):
            with suppress(NotFound):
                await cluster.client.delete(Pod, pod.name, pod.namespace)
            del self._submitted[pod.key]
            return decision, ()
        pod = decision
        outcome = Outcome(Verdict.FITS, node=pod.spec.node_name, allocations=await self._allocations(pod))
        start = await self._started(pod, await cluster.nodes.kubelet(pod.spec.node_name))
        for warning in start.warnings:
            self._warn(f"{pod.full_name}: {warning}")
        if start.error:
            return replace(outcome, verdict=Verdict.ERROR, message=start.error), ()
        return outcome, start.containers

    async def _started(self, pod: Pod, kubelet: Kubelet) -> PodStart:
        async with self._saying_so_if_slow(f"prepare {pod.full_name}"):
            start = await kubelet.started(pod.metadata.uid)
        return replace(start, error=await self._cluster.supervisor.explained(start.error))

    async def _allocations(self, pod: Pod) -> dict[str, Allocation]:
        names = {entry.name: pod.claim_name(entry) for entry in pod.spec.resource_claims}
        if extended := pod.status.extended_resource_claim_status:
            names[EXTENDED_RESOURCES] = extended.resource_claim_name
        allocations = {}
        for entry, name in names.items():
            with suppress(NotFound):
                claim = await self._cluster.client.get(ResourceClaim, name or "", pod.namespace)
                if claim.status.allocation:
                    allocations[entry] = claim.status.allocation
        return allocations

    async def unprepare_all(self) -> None:
        """Last pod first. After a cancellation, another call takes up where this one was."""
        for key in reversed(list(self._submitted)):
            if error := await self._unprepare(key):
                self.left_prepared[key] = f"its devices may still be set up: {error}"
            del self._submitted[key]

    async def _unprepare(self, key: tuple[str, str]) -> str:
        pod = self._cluster.cache.pods.objects.get(key)
        kubelet = self._cluster.nodes.kubelets.get(pod.spec.node_name) if pod else None
        if not pod or not kubelet:
            return ""
        await self._started(pod, kubelet)  # an interruption may have left it under way
        await self._cluster.supervisor.revive(kubelet)
        with suppress(NotFound):
            await self._cluster.client.delete(Pod, pod.name, pod.namespace)
        async with self._saying_so_if_slow(f"unprepare {pod.full_name}"):
            error = await kubelet.stopped(pod.metadata.uid)
        return await self._cluster.supervisor.explained(error)

    @asynccontextmanager
    async def _saying_so_if_slow(self, step: str) -> AsyncIterator[None]:
        message = f"still waiting for a driver to {step} (--timeout is {self._timeout:g} s)"
        timer = asyncio.get_running_loop().call_later(_PATIENCE_SECONDS, self._warn, message)
        try:
            yield
        finally:
            timer.cancel()
