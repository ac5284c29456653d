"""`kubedevice run`: takes each pod through scheduling and preparing, and then undoes it all."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

from kubedevice.apiserver.raw import with_metadata
from kubedevice.cluster.contents import local_slices, with_claims_by_name, without_pods
from kubedevice.cluster.embedded import Cluster, Options, Warn, embedded_cluster
from kubedevice.cluster.runners import Api, Runner
from kubedevice.controllers import PLAN_PROFILE
from kubedevice.controllers.context import ControllerContext
from kubedevice.controllers.scheduler.events import refusal_of
from kubedevice.kube import ApiError, NotFound
from kubedevice.kubelet import ContainerStart, Kubelet, PodStart
from kubedevice.model.claims import Allocation, ResourceClaim
from kubedevice.model.codec import encode
from kubedevice.model.core import Pod
from kubedevice.model.meta import NamespacedName
from kubedevice.model.names import is_extended_resource
from kubedevice.model.resources import pod_requests
from kubedevice.scheduling.claims import EXTENDED_RESOURCES, classes_by_resource
from kubedevice.scheduling.outcome import Outcome, Verdict
from kubedevice.simulation.scenario import DEFAULT_NODE, Scenario

_SLOW_SECONDS = 3.0
_WITHDRAWAL_SECONDS = 0.25
_POLL_SECONDS = 0.1
_MOST_POLLS = 300

PodRun = tuple[Outcome, Sequence[ContainerStart]]


async def run_pods(
    scenario: Scenario, drivers: Sequence[Runner], api: Api | None, options: Options, warn: Warn
) -> dict[NamespacedName, PodRun]:
    """Returns each pod's outcome and containers. Whatever was prepared is unprepared, also on cancellation."""
    own_nodes, api = [DEFAULT_NODE] if drivers else [], api or _default_api(scenario, drivers)
    held_back = local_slices(scenario, own_nodes)
    bound = [pod for pod in scenario.pods if pod.spec.node_name]
    scenario = with_claims_by_name(scenario)
    # A kubelet's retry could bring down a restarted driver again, during some other pod's turn.
    options = replace(options, profile=PLAN_PROFILE, kubelet_retry_seconds=None)
    options = replace(options, expected_pods=frozenset(pod.key for pod in bound))
    async with embedded_cluster(without_pods(scenario, held_back), options, warn) as cluster:
        await cluster.start_drivers(drivers, own_nodes, api, held_back)
        for name in own_nodes:
            await cluster.nodes.kubelet(name)
        for pod in bound:
            # One that is terminating still holds its devices, and is to keep them to the end of the run.
            cluster.server.restore(with_metadata(encode(pod), deletionTimestamp=None))
        for pod in bound:
            await _decision_on(pod, cluster.context)
        run = _Run(cluster, bound, api == "both" and bool(drivers))
        try:
            results = {pod.key: await run.take_through(pod) for pod in scenario.turns()}
            await run.unprepare_all()
        except BaseException:
            if drivers and run.pods:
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
    """The device plugin API is served when a waiting pod asks for an extended resource that no class stands for."""
    specs = {id(pod.spec): pod.spec for pod in scenario.pods if not pod.spec.node_name}.values()
    asked = {name for spec in specs for name in pod_requests(spec) if is_extended_resource(name)}
    backed = {name for name in asked if name in classes_by_resource(scenario.classes) or "kubernetes.io/" in name}
    if asked == backed:
        return "dra"
    # A class of a driver's own may serve an extended resource too, which takes DRA.
    has_classes = backed or any(each.extended_resources for each in drivers)
    return "both" if has_classes or any(pod.spec.resource_claims for pod in scenario.pods) else "device-plugin"


async def _decision_on(created: Pod, context: ControllerContext) -> Pod | Outcome:
    """Waits for the scheduler, and returns the pod once it is bound, or why it will not be."""
    pods, polls = context.informers.pods, 0

    def decided() -> Pod | Outcome | None:
        pod = pods.objects.get(created.key)
        if pod and pod.spec.node_name:
            return pod
        # Admission gives a gated pod a condition of its own, which is not the scheduler's answer.
        if pod and pod.status.conditions != created.status.conditions:
            return refusal_of(pod)
        error = context.stuck_pods.get(created.key)
        return Outcome(Verdict.ERROR, f"the API server refuses what the pod needs: {error}") if error else None

    while polls < _MOST_POLLS:
        with suppress(TimeoutError):
            async with asyncio.timeout(_POLL_SECONDS):
                return await pods.until(decided)
        polls += not context.scheduling_cycle.locked()  # a search has a budget of its own
    return decided() or Outcome(Verdict.ERROR, "the scheduler has neither placed nor refused the pod")


class _Run:
    """Takes pods through the cluster one at a time, and remembers them so as to unprepare them."""

    def __init__(self, cluster: Cluster, bound: Sequence[Pod], has_two_apis: bool) -> None:
        self._cluster = cluster
        self._has_two_apis = has_two_apis
        self._plugin_users: list[NamespacedName] = []
        self.pods = {pod.key: pod for pod in bound}
        self.left_prepared: dict[NamespacedName, str] = {}
        """Why, by pod."""

    async def take_through(self, pod: Pod) -> PodRun:
        cluster = self._cluster
        await cluster.supervisor.revive()
        if self._has_two_apis and self.pods:
            await self._let_withdrawals_arrive()
        self.pods[pod.key] = pod
        decision = await self._submit(pod)
        if isinstance(decision, Outcome):
            with suppress(NotFound):
                await cluster.client.delete(Pod, pod.name, pod.namespace)
            del self.pods[pod.key]
            return decision, ()
        pod = decision
        outcome = Outcome(Verdict.FITS, node=pod.spec.node_name, allocations=await self._allocations(pod))
        start = await self._started(pod, await cluster.nodes.kubelet(pod.spec.node_name))
        for warning in start.warnings:
            self._cluster.warn(f"{pod.full_name}: {warning}")
        if start.error:
            return replace(outcome, verdict=Verdict.ERROR, message=start.error), ()
        if pod.spec.node_name == DEFAULT_NODE and any(map(is_extended_resource, pod_requests(pod.spec))):
            self._plugin_users.append(pod.key)
        return outcome, start.containers

    async def _submit(self, pod: Pod) -> Pod | Outcome:
        """Creates a waiting pod through the API, as anyone would, and waits for the scheduler."""
        if not pod.spec.node_name:
            new = with_metadata(encode(pod), resourceVersion=None)
            try:
                pod = await self._cluster.client.create_whole(Pod, new, pod.namespace)
            except ApiError as error:
                return Outcome(Verdict.ERROR, f"the API server refuses the pod: {error}")
        return await _decision_on(pod, self._cluster.context)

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
        for key in reversed(list(self.pods)):
            if error := await self._unprepare(key):
                self.left_prepared[key] = f"its devices may still be set up: {error}"
            del self.pods[key]
        for error in await self._cluster.supervisor.release():
            self.left_prepared |= dict.fromkeys(self._plugin_users, f"its devices may still be set up: {error}")

    async def _unprepare(self, key: NamespacedName) -> str:
        pod = self._cluster.informers.pods.objects.get(key)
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
        message = f"still waiting for a driver to {step} (--timeout is {self._cluster.timeout:g} s)"
        timer = asyncio.get_running_loop().call_later(_SLOW_SECONDS, self._cluster.warn, message)
        try:
            yield
        finally:
            timer.cancel()
