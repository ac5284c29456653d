"""The main job: takes each pod through scheduling and preparing, then undoes it all."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

from kubedevice.cluster.driver_process import DriverProcess
from kubedevice.cluster.embedded import Cluster, Warn, embedded_cluster
from kubedevice.controllers.scheduler import refusal_of
from kubedevice.kube import NotFound
from kubedevice.kubelet import ContainerStart
from kubedevice.model.claims import Allocation, ResourceClaim
from kubedevice.model.codec import encode
from kubedevice.model.core import Pod
from kubedevice.placement.claims import EXTENDED_RESOURCES
from kubedevice.placement.outcome import Outcome, Verdict
from kubedevice.placement.scenario import Scenario

# After a failure or Ctrl-C, a driver may well be stuck, and is not given the whole timeout again.
_GRACE_SECONDS = 5.0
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
            await run.unprepare_all(timeout + 1)
        finally:
            await run.unprepare_all(_GRACE_SECONDS)
    return results


class _Run:
    def __init__(self, cluster: Cluster, timeout: float, warn: Warn, bound: Sequence[Pod]) -> None:
        self._cluster = cluster
        self._timeout = timeout
        self._warn = warn
        self._submitted = {pod.key: pod for pod in bound}
        self._failed: set[tuple[str, str]] = set()

    async def take_through(self, pod: Pod) -> PodRun:
        self._submitted[pod.key] = pod
        if not pod.spec.node_name:
            self._cluster.server.restore(encode(pod))
        pod = await self._cluster.cache.pods.until(lambda: self._decided(pod))
        if not pod.spec.node_name and (refusal := refusal_of(pod)):
            await self._cluster.client.delete(Pod, pod.name, pod.namespace)
            del self._submitted[pod.key]
            return refusal, ()
        outcome = Outcome(Verdict.FITS, node=pod.spec.node_name, allocations=await self._allocations(pod))
        kubelet = await self._cluster.nodes.kubelet(pod.spec.node_name)
        async with self._saying_so_if_slow(f"prepare {pod.full_name}"):
            start = await kubelet.started(pod.metadata.uid)
        for warning in start.warnings:
            self._warn(f"{pod.full_name}: {warning}")
        if not start.error:
            return outcome, start.containers
        self._failed.add(pod.key)
        await self._cluster.end_frozen_drivers(self._warn)
        return replace(outcome, verdict=Verdict.ERROR, message=start.error), ()

    def _decided(self, pod: Pod) -> Pod | None:
        current = self._cluster.cache.pods.objects.get(pod.key)
        return current if current and (current.spec.node_name or refusal_of(current)) else None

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

    async def unprepare_all(self, patience: float) -> None:
        """Last pod first. Once a driver has kept us waiting in vain, the rest share one short wait."""
        loop = asyncio.get_running_loop()
        give_up = None
        for key, pod in reversed(list(self._submitted.items())):
            deadline = give_up or loop.time() + (min(patience, _GRACE_SECONDS) if key in self._failed else patience)
            try:
                async with asyncio.timeout_at(deadline), self._saying_so_if_slow(f"unprepare {pod.full_name}"):
                    error = await self._unprepare(key)
            except TimeoutError:
                error = "the driver did not answer in time"
            if loop.time() >= deadline - 1:
                give_up = give_up or loop.time() + _GRACE_SECONDS
            if error:
                self._warn(f"{pod.full_name} could not be unprepared: {error}")
            del self._submitted[key]

    async def _unprepare(self, key: tuple[str, str]) -> str:
        pod = self._cluster.cache.pods.objects.get(key)
        kubelet = self._cluster.nodes.kubelets.get(pod.spec.node_name) if pod else None
        if not pod or not kubelet:
            return ""
        with suppress(NotFound):
            await self._cluster.client.delete(Pod, pod.name, pod.namespace)
        return await kubelet.stopped(pod.metadata.uid)

    @asynccontextmanager
    async def _saying_so_if_slow(self, step: str) -> AsyncIterator[None]:
        message = f"still waiting for a driver to {step} (--timeout is {self._timeout:g} s)"
        timer = asyncio.get_running_loop().call_later(_PATIENCE_SECONDS, self._warn, message)
        try:
            yield
        finally:
            timer.cancel()
