"""The main job: takes each pod through scheduling and preparing, then undoes it all."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

from kubedevice.cluster.contents import api_for, bound_pods, local_slices, without_pods
from kubedevice.cluster.embedded import Cluster, Options, Warn, embedded_cluster
from kubedevice.cluster.runners import Api, Runner
from kubedevice.kube import NotFound
from kubedevice.kubelet import ContainerStart, Kubelet, PodStart
from kubedevice.model.claims import Allocation, ResourceClaim
from kubedevice.model.codec import encode
from kubedevice.model.core import Pod
from kubedevice.model.names import is_extended_resource
from kubedevice.model.resources import pod_requests
from kubedevice.scheduling.claims import EXTENDED_RESOURCES
from kubedevice.scheduling.outcome import Outcome, Verdict
from kubedevice.simulation.scenario import DEFAULT_NODE, Scenario

_PATIENCE_SECONDS = 3.0
_WITHDRAWAL_SECONDS = 0.25

PodRun = tuple[Outcome, Sequence[ContainerStart]]


async def run_pods(
    scenario: Scenario, drivers: Sequence[Runner], api: Api | None, options: Options, warn: Warn
) -> dict[tuple[str, str], PodRun]:
    """By pod. Whatever was prepared is unprepared, also on cancellation."""
    own_nodes, api = [DEFAULT_NODE] if drivers else [], api or _default_api(scenario, drivers)
    held_back = local_slices(scenario, own_nodes)
    options = replace(options, as_planned=True, expected_pods=frozenset(pod.key for pod in scenario.pods))
    async with embedded_cluster(without_pods(scenario, held_back), options, warn) as cluster:
        await cluster.start_drivers(drivers, own_nodes, api, held_back)
        for name in own_nodes:
            await cluster.nodes.kubelet(name)
        for pod in bound_pods(scenario):
            cluster.server.restore(pod)
        bound = [pod for pod in scenario.pods if pod.spec.node_name]
        for each in bound:
            await cluster.decisions.on(each.key, cluster.cache)
        run = _Run(cluster, options.timeout, bound, api == "both" and bool(drivers))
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


def _default_api(scenario: Scenario, drivers: Sequence[Runner]) -> Api:
    """A class of a driver's own may serve an extended resource too, which takes DRA."""
    api = api_for(scenario)
    return "both" if api == "device-plugin" and any(each.extended_resources for each in drivers) else api


class _Run:
    def __init__(self, cluster: Cluster, timeout: float, bound: Sequence[Pod], has_two_apis: bool) -> None:
        self._cluster = cluster
        self._timeout = timeout
        self._warn = cluster.warn
        self._has_two_apis = has_two_apis
        self._plugin_users: list[tuple[str, str]] = []
        self._submitted = {pod.key: pod for pod in bound}
        self.left_prepared: dict[tuple[str, str], str] = {}
        """Why, by pod."""

    @property
    def holds_pods(self) -> bool:
        return bool(self._submitted)

    async def take_through(self, pod: Pod) -> PodRun:
        cluster = self._cluster
        await cluster.supervisor.revive()
        if self._has_two_apis and self._submitted:
            await self._let_withdrawals_arrive()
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
        if pod.spec.node_name == DEFAULT_NODE and any(map(is_extended_resource, pod_requests(pod.spec))):
            self._plugin_users.append(pod.key)
        return outcome, start.containers

    async def _let_withdrawals_arrive(self) -> None:
        """What the last pod took through one API leaves the other a moment later."""
        await asyncio.sleep(_WITHDRAWAL_SECONDS)
        await self._cluster.nodes.kubelets[DEFAULT_NODE].settled()
        await self._cluster.catch_up(DEFAULT_NODE)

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
        for error in await self._cluster.supervisor.release():
            self.left_prepared |= dict.fromkeys(self._plugin_users, f"its devices may still be set up: {error}")

    async def _unprepare(self, key: tuple[str, str]) -> str:
        pod = self._cluster.cache.pods.objects.get(key)
        kubelet = self._cluster.nodes.kubelets.get(pod.spec.node_name) if pod else None
        if not pod or not kubelet:
            return ""
        await self._started(pod, kubelet)  # an interruption may have left it under way
        await self._cluster.supervisor.revive()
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
