"""`kubedevice run`: takes each pod through scheduling and preparing, and then undoes it all."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

from kubedevice.apiserver.kinds import defaults
from kubedevice.apiserver.raw import with_metadata
from kubedevice.cluster.contents import local_slices, with_claims_by_name, without_pods
from kubedevice.cluster.embedded import Cluster, Options, Warn, embedded_cluster
from kubedevice.cluster.runners import Api, Runner
from kubedevice.controllers import PLAN_PROFILE
from kubedevice.controllers.context import ControllerContext
from kubedevice.controllers.scheduler.events import refusal_of
from kubedevice.kube import NotFound
from kubedevice.kubelet import ContainerStart, Kubelet, PodStart
from kubedevice.model.claims import Allocation, ResourceClaim
from kubedevice.model.codec import encode
from kubedevice.model.core import Pod
from kubedevice.model.meta import Json, NamespacedName
from kubedevice.model.names import is_extended_resource
from kubedevice.model.phrases import some
from kubedevice.model.resources import pod_requests
from kubedevice.scheduling.claims import EXTENDED_RESOURCES, classes_by_resource
from kubedevice.scheduling.outcome import Outcome, Verdict
from kubedevice.simulation.scenario import DEFAULT_NODE, Scenario
from kubedevice.simulation.workloads import replacement
from kubedevice.system.clock import timestamp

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
    scenario = with_claims_by_name(scenario)
    bound = [pod for pod in scenario.pods if pod.spec.node_name]
    # A kubelet's retry could bring down a restarted driver again, during some other pod's turn.
    options = replace(options, profile=PLAN_PROFILE, kubelet_retry_seconds=None)
    options = replace(options, expected_pods={pod.key: pod for pod in scenario.pods}, listers=scenario.listers)
    async with embedded_cluster(without_pods(scenario, held_back), options, warn) as cluster:
        await cluster.start_drivers(drivers, own_nodes, api, held_back)
        for name in own_nodes:
            await cluster.nodes.kubelet(name)
        for pod in bound:
            cluster.server.restore(_as_stored(pod))
        for pod in bound:
            await _decision_on(pod, cluster.context)
        run = _Run(cluster, bound, api == "both" and bool(drivers))
        try:
            results = await run.take_all(scenario.turns())
            await run.unprepare_all()
        except BaseException:
            if drivers and run.pods:
                warn("unpreparing the devices; press Ctrl-C again to skip")
            await run.unprepare_all()
            for key, error in run.left_prepared.items():
                warn(f"{'/'.join(key)}: {error}")
            raise
    if assumed := list(cluster.context.listers.assumed):
        warn(f"the input lacks the {some(assumed)}: assuming that nothing in it stops a pod")
    for key, error in run.left_prepared.items():
        outcome, containers = results[key]
        message = "\n".join(filter(None, (outcome.message, error)))
        results[key] = replace(outcome, verdict=Verdict.ERROR, message=message), containers
    return results


def _as_stored(pod: Pod) -> Json:
    """A pod that is terminating keeps its devices to the end of the run, and no finalizer holds up a victim."""
    raw = with_metadata(encode(pod), deletionTimestamp=None, deletionGracePeriodSeconds=None, finalizers=None)
    return with_metadata(defaults.pod(raw), creationTimestamp=pod.metadata.creation_timestamp or timestamp())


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


async def _decision_on(
    given: Pod, context: ControllerContext, preempts: Callable[[], bool] = lambda: False
) -> Pod | Outcome:
    """Waits for the scheduler, and returns the pod once it is bound or `preempts`, or why it will not be."""
    pods, polls = context.informers.pods, 0

    def decided() -> Pod | Outcome | None:
        pod = pods.objects.get(given.key)
        if pod and (pod.spec.node_name or preempts()):
            return pod
        if pod and (refusal := refusal_of(pod)):
            return refusal
        error = context.stuck_pods.get(given.key)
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
        self._placed: dict[str, Outcome] = {}
        """By pod uid."""
        self._claim_keys: dict[str, list[NamespacedName]] = {}
        """By pod uid."""
        self._preempted: list[tuple[Pod, Pod]] = []
        """The victims that have just gone, each with the pod that took its place."""
        cluster.context.on_placed = lambda pod, outcome: self._placed.update({pod.metadata.uid: outcome})

    async def take_all(self, pods: Sequence[Pod]) -> dict[NamespacedName, PodRun]:
        """A victim that has a controller gets another turn at the end."""
        results, turns = dict[NamespacedName, PodRun](), deque(pods)
        while turns:
            pod = turns.popleft()
            results[pod.key] = await self._take_through(pod)
            for victim, by in self._preempted:
                message = f"it is preempted by {by.full_name}, and no controller creates it again"
                results[victim.key] = Outcome(Verdict.DOES_NOT_FIT, message), ()
                turns.extend(filter(None, [replacement(victim)]))
            self._preempted.clear()
        return results

    async def _take_through(self, pod: Pod) -> PodRun:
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
        self._claim_keys[pod.metadata.uid] = pod.claim_keys()
        outcome = self._placed.get(pod.metadata.uid) or Outcome(Verdict.FITS, node=pod.spec.node_name)
        outcome = replace(outcome, allocations=await self._allocations(pod))
        start = await self._started(pod, await cluster.nodes.kubelet(pod.spec.node_name))
        for warning in start.warnings:
            self._cluster.warn(f"{pod.full_name}: {warning}")
        if start.error:
            return replace(outcome, verdict=Verdict.ERROR, message=start.error), ()
        if pod.spec.node_name == DEFAULT_NODE and any(map(is_extended_resource, pod_requests(pod.spec))):
            self._plugin_users.append(pod.key)
        return outcome, start.containers

    async def _submit(self, pod: Pod) -> Pod | Outcome:
        """Stores a waiting pod, and waits for the scheduler and for the pod's victims.

        It does not go through the API, which would give it another uid, and delete it since its owner is not stored.
        """
        context, uid = self._cluster.context, pod.metadata.uid
        if not pod.spec.node_name:
            self._cluster.server.restore(_as_stored(pod))
        decision = await _decision_on(pod, context, lambda: uid in self._placed and bool(self._placed[uid].victims))
        if isinstance(decision, Outcome) or uid not in self._placed:
            return decision
        victims = self._placed[uid].victims
        stuck = [each.full_name for each in victims if not await self._has_gone(each, pod)]
        if stuck:
            return Outcome(Verdict.ERROR, f"it preempts {some(stuck)}, whose devices could not be unprepared")
        return await _decision_on(pod, context) if victims else decision

    async def _has_gone(self, victim: Pod, by: Pod) -> bool:
        """Waits until the victim's devices are unprepared and free, or until that has failed."""
        cluster, uid = self._cluster, victim.metadata.uid
        kubelet = await cluster.nodes.kubelet(self._placed[by.metadata.uid].node)
        async with self._saying_so_if_slow(f"unprepare {victim.full_name}"):
            error = await cluster.supervisor.explained(await kubelet.stopped(uid))
        self.pods.pop(victim.key, None)
        if error:
            self.left_prepared[victim.key] = f"its devices may still be set up: {error}"
            return False
        pods, claims = cluster.informers.pods, cluster.informers.claims

        def is_free() -> bool:
            held = (each for key in self._claim_keys.get(uid, ()) if (each := claims.objects.get(key)))
            return not any(each.uid == uid for claim in held for each in claim.status.reserved_for)

        with suppress(TimeoutError):
            async with asyncio.timeout(_POLL_SECONDS * _MOST_POLLS):
                await pods.until(lambda: victim.key not in pods.objects)
                await claims.until(is_free)
        self._preempted.append((victim, by))
        return True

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
