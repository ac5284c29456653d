"""`kubedevice run`: takes each pod through scheduling and preparing, and then undoes it all."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from msgspec import structs

from kubedevice.apiserver.kinds import defaults
from kubedevice.apiserver.kinds.resources import BY_TYPE
from kubedevice.apiserver.raw import with_metadata
from kubedevice.cluster.attachments import needing_bind, refuse_held_devices, unbind_all, wait_until_bound
from kubedevice.cluster.contents import local_slices, with_claims_by_name, without_pods
from kubedevice.cluster.embedded import Cluster, Options, Warn, embedded_cluster
from kubedevice.cluster.runners import Api, Runner
from kubedevice.controllers import PLAN_PROFILE
from kubedevice.controllers.context import ControllerContext
from kubedevice.controllers.scheduler.events import refusal_of
from kubedevice.kube import ApiError, Informer, NotFound
from kubedevice.kubelet import ContainerStart, Kubelet, PodStart
from kubedevice.model.claims import Allocation, ClaimStatus, DeviceResult, DeviceStatus, ResourceClaim
from kubedevice.model.codec import encode
from kubedevice.model.configuration import DEFAULT, Configuration
from kubedevice.model.core import Pod
from kubedevice.model.kinds import WORKLOAD_KINDS
from kubedevice.model.meta import Json, NamespacedName, Object
from kubedevice.model.names import is_extended_resource, stable_uid
from kubedevice.model.phrases import some
from kubedevice.model.releases import CONTROL_PLANE_CONTROLLER
from kubedevice.model.resources import pod_requests
from kubedevice.model.storage import PersistentVolume, PersistentVolumeClaim
from kubedevice.scheduling.claims import EXTENDED_RESOURCES
from kubedevice.scheduling.extended_resources import classes_by_resource
from kubedevice.scheduling.framework import POD_GROUP_LABEL
from kubedevice.scheduling.outcome import NOT_EVALUATED, Outcome, Verdict
from kubedevice.simulation.planner import Pending, Planner
from kubedevice.simulation.queue import SchedulingQueue
from kubedevice.simulation.scenario import DEFAULT_NODE, Scenario
from kubedevice.simulation.workloads import pinned
from kubedevice.system.clock import timestamp

_WORKLOADS = {(each.api_version(), each.name) for each in WORKLOAD_KINDS} & BY_TYPE.keys()
_WITHDRAWAL_SECONDS = 0.25
_POLL_SECONDS = 0.1
_MOST_POLLS = 300

PodRun = tuple[Outcome, Sequence[ContainerStart]]


class RunResult(NamedTuple):
    """Each pod's outcome and containers, and the queue as the run leaves it."""

    pods: dict[NamespacedName, PodRun]
    queue: SchedulingQueue
    statuses: dict[NamespacedName, dict[str, Sequence[DeviceStatus]]]
    """What the drivers had reported of each pod's devices in the end, by its name for the claim."""


async def run_pods(
    scenario: Scenario, drivers: Sequence[Runner], api: Api | None, options: Options, warn: Warn
) -> RunResult:
    """Takes the pods through an embedded cluster. Whatever was prepared is unprepared, also on cancellation."""
    own_nodes, api = [DEFAULT_NODE] if drivers else [], api or _default_api(scenario, drivers)
    refuse_held_devices(scenario, drivers)
    held_back = local_slices(scenario, own_nodes)
    scenario = with_claims_by_name(scenario)
    bound = [pod for pod in scenario.pods if pod.spec.node_name]
    # A kubelet's retry could bring down a restarted driver again, during some other pod's turn.
    options = replace(options, profile=PLAN_PROFILE, kubelet_retry_seconds=None, runs_admission_plugins=False)
    expected = {pod.key: pod for pod in scenario.pods}
    options = replace(options, expected_pods=expected, listers=scenario.listers)
    wanted = scenario.configuration
    options = replace(options, configuration=_served_for(wanted), scheduler_configuration=wanted)
    if drivers and wanted.is_named and not options.configuration.is_named:
        warn(f"`run` cannot be Kubernetes {wanted.release} to a driver, which meets {DEFAULT.release} instead")
    async with embedded_cluster(without_pods(scenario, held_back), options, warn) as cluster:
        await cluster.start_drivers(drivers, own_nodes, api, held_back)
        for name in own_nodes:
            await cluster.nodes.kubelet(name)
        for pod in bound:
            cluster.server.restore(_as_stored(pod))
        for pod in bound:
            await _decision_on(pod, cluster.context)
        planner = Planner(scenario, options.budget)
        run = _Run(cluster, planner, expected, api == "both" and bool(drivers))
        if drivers:
            run.leave_gangs_undecided()
        try:
            results = await run.take_all()
            statuses = await run.look_again(results, own_nodes)
            await run.unprepare_all()
        except BaseException:
            if drivers and run.pods:
                warn("unpreparing the devices; press Ctrl-C again to skip")
            await run.unprepare_all()
            for key, error in run.left_prepared.items():
                warn(f"{'/'.join(key)}: {error}")
            raise
    if assumed := list(planner.snapshot.listers.assumed | cluster.context.listers.assumed):
        warn(f"the input lacks the {some(assumed)}: assuming that nothing in it stops a pod")
    for key, error in run.left_prepared.items():
        outcome, containers = results[key]
        message = "\n".join(filter(None, (outcome.message, error)))
        results[key] = replace(outcome, verdict=Verdict.ERROR, message=message), containers
    return RunResult(results, run.queue, statuses)


def _served_for(wanted: Configuration) -> Configuration:
    """The API server and kubelets that a run has. The scenario's objects are not those of 1.30, nor of classic DRA."""
    gates = wanted.gates - {CONTROL_PLANE_CONTROLLER.name}
    if not wanted.is_named or not wanted.release.can_be_embedded or wanted.release.has_v1alpha2:
        return replace(DEFAULT, gates=gates)
    # The input's rules count as they do under `plan`, though their version is off by default.
    rules = [(version, "devicetaintrules") for version in wanted.release.versions_of("devicetaintrules")]
    return replace(wanted, gates=gates, resources=tuple(dict.fromkeys((*wanted.resources, *rules[:1]))))


def _as_stored(pod: Pod) -> Json:
    """A pod that is terminating keeps its devices to the end of the run, and no finalizer holds up a victim."""
    raw = with_metadata(encode(pod), deletionTimestamp=None, deletionGracePeriodSeconds=None, finalizers=None)
    return with_metadata(defaults.pod(raw), creationTimestamp=pod.metadata.creation_timestamp or timestamp())


def _as_decided(pending: Pending, decided: Outcome) -> Pending:
    """A gang's pod, kept to the node that its scheduler has chosen, where ours then gives it the same devices."""
    spec = structs.replace(pinned(pending.pod.spec, decided.node), scheduler_name="")
    doubt = decided.message if decided.verdict is Verdict.UNDECIDED else ""
    return pending._replace(pod=structs.replace(pending.pod, spec=spec), doubt=doubt)


def _without_group(pod: Pod) -> Pod:
    """The planner has taken account of the pod's group, of which the embedded cluster knows nothing."""
    labels = {key: value for key, value in pod.metadata.labels.items() if key != POD_GROUP_LABEL}
    return Pod(
        structs.replace(pod.metadata, labels=labels), structs.replace(pod.spec, scheduling_group=None), pod.status
    )


def _reported(claim: ResourceClaim) -> Sequence[DeviceStatus]:
    """Leaves out the binding conditions, which are true of every pod that has started."""
    results = claim.status.allocation.devices.results if claim.status.allocation else ()
    binding = {name for each in results for name in (*each.binding_conditions, *each.binding_failure_conditions)}
    own = (
        structs.replace(each, conditions=tuple(x for x in each.conditions if x.type not in binding))
        for each in claim.status.devices
    )
    return [each for each in own if each.conditions or each.data or each.network_data]


def _default_api(scenario: Scenario, drivers: Sequence[Runner]) -> Api:
    """The device plugin API is served when a waiting pod asks for an extended resource that no class stands for."""
    waiting = {id(pod.spec): pod.spec for pod in scenario.pods if not pod.spec.node_name}.values()
    specs = [*waiting, *(each.new.spec for each in scenario.rollouts.values())]
    asked = {name for spec in specs for name in pod_requests(spec) if is_extended_resource(name)}
    from_classes = classes_by_resource(scenario.classes, scenario.configuration)
    backed = {name for name in asked if name in from_classes or "kubernetes.io/" in name}
    if asked == backed:
        return "dra"
    # A class of a driver's own may serve an extended resource too, which takes DRA.
    has_classes = backed or any(each.extended_resources for each in drivers)
    has_claims = any(each.resource_claims for each in (*specs, *(pod.spec for pod in scenario.pods)))
    return "both" if has_classes or has_claims else "device-plugin"


async def _decision_on(
    given: Pod, context: ControllerContext, is_waiting: Callable[[], bool] = lambda: False
) -> Pod | Outcome:
    """Waits for the scheduler, and returns the pod once it is bound or `is_waiting`, or why it will not be."""
    pods, polls = context.informers.pods, 0

    def decided() -> Pod | Outcome | None:
        pod = pods.objects.get(given.key)
        if pod and (pod.spec.node_name or is_waiting()):
            return pod
        # The API server gives a gated pod a condition of its own, which is not the scheduler's answer.
        if (
            pod
            and all(each.reason != "SchedulingGated" for each in pod.status.conditions)
            and (refusal := refusal_of(pod))
        ):
            return refusal
        error = context.stuck_pods.get(given.key)
        return Outcome(Verdict.ERROR, f"the API server refuses what the pod needs: {error}") if error else None

    while polls < _MOST_POLLS:
        with suppress(TimeoutError):
            async with asyncio.timeout(_POLL_SECONDS):
                return await pods.until(decided)
        polls += not context.scheduling_cycle.locked()  # a search has a budget of its own
    return decided() or Outcome(Verdict.ERROR, "the scheduler has neither placed nor refused the pod")


async def _at_most_a_while(informer: Informer[Any], condition: Callable[[], bool]) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(_POLL_SECONDS * _MOST_POLLS):
            await informer.until(condition)


class _Run:
    """Takes pods through the cluster one at a time, and remembers them so as to unprepare them.

    The planner admits them and binds their volumes, as under `plan`: only it knows what the input leaves open.
    """

    def __init__(
        self, cluster: Cluster, planner: Planner, expected: dict[NamespacedName, Pod], has_two_apis: bool
    ) -> None:
        """`expected` are the scenario's pods, as the embedded scheduler is told of them."""
        self._cluster, self._planner, self.queue = cluster, planner, SchedulingQueue(planner)
        self._has_two_apis = has_two_apis
        self._owners: set[str] = set()
        self._plugin_users: list[NamespacedName] = []
        self._expected, self._deletions = expected, 0
        self.pods = {key: pod for key, pod in expected.items() if pod.spec.node_name}
        self.left_prepared: dict[NamespacedName, str] = {}
        """Why, by pod."""
        self._claim_keys: dict[str, list[NamespacedName]] = {}
        """By pod uid."""
        cache, snapshot = cluster.scheduler.cache, planner.snapshot
        for each in (*snapshot.listers.list(PersistentVolume), *snapshot.listers.list(PersistentVolumeClaim)):
            cache.assume_object(each)

        def tell_scheduler(_: Object | None, new: Object | None) -> None:
            if new:
                cache.assume_object(new)

        snapshot.watch_objects(tell_scheduler)

    def leave_gangs_undecided(self) -> None:
        """The planner places gangs, and it does not see the devices that drivers publish."""
        for key, gang in self.queue.gangs.gang_of.items() if self.queue.gangs else ():
            self._planner.doubts[key] = f"`run` does not evaluate the {gang} with a driver's devices; ask `plan`"
        self.queue.gangs = None

    async def take_all(self) -> dict[NamespacedName, PodRun]:
        """Takes the pods in the order in which `plan` does."""
        results: dict[NamespacedName, PodRun] = {}
        for pod in self.queue:
            await self._delete_for_rollouts()
            outcome, bound = await self._place(pod)
            results[pod.key] = await self._start(bound, outcome) if bound else (outcome, ())
            if bound:
                results |= {key: (last, ()) for key, last in self.queue.placed(pod, outcome).items()}
            else:
                self.queue.refused(pod, outcome)
                for victim in (each for each in outcome.victims if each.key not in self.left_prepared):
                    if last := self.queue.preempted(victim, pod, outcome):
                        results[victim.key] = last, ()
        await self._delete_for_rollouts()
        return results

    async def _delete_for_rollouts(self) -> None:
        """Stops the pods that the queue has deleted since the last turn, and waits until their devices are free."""
        for pod in self.queue.rollouts.deleted[self._deletions :]:
            self._deletions += 1
            self._expected.pop(pod.key, None)  # a successor may have its name
            if stored := self._cluster.informers.pods.objects.get(pod.key):
                with suppress(NotFound):
                    await self._cluster.client.delete(Pod, pod.name, pod.namespace)
                await self._has_gone(stored, stored.spec.node_name)

    async def _place(self, written: Pod) -> tuple[Outcome, Pod | None]:
        """Takes a pod through admission and the scheduler. Returns it as it is stored, too, if it is bound."""
        cluster, planner = self._cluster, self._planner
        await cluster.supervisor.revive()
        if self._has_two_apis and self.pods:
            await self._let_withdrawals_arrive()
        decided = planner.decided.pop(written.key, None)
        if decided and not decided.node:
            outcome, bound = decided, None
        elif isinstance(admitted := planner.admit(written), Pending):
            admitted = _as_decided(admitted, decided) if decided else admitted
            if decided or admitted.doubt or planner.framework.is_in_plain_group(written):
                admitted = admitted._replace(pod=_without_group(admitted.pod))
            self.pods[written.key] = written
            await self._deallocate(admitted)
            outcome, bound = await self._submit(admitted)
            if outcome.code == "claim-full" and written.spec.scheduling_group:
                message = "`run` reserves a group's claim for each of its pods, and they are too many; ask `plan`"
                outcome = Outcome(Verdict.UNDECIDED, message, code=NOT_EVALUATED)
        else:
            outcome, bound = admitted, cluster.informers.pods.objects.get(written.key)
        outcome = self.queue.review(written, outcome)
        if bound:
            planner.commit(written, outcome)
            self._claim_keys[bound.metadata.uid] = bound.claim_keys()
            return outcome, bound
        planner.leave_pending(written)
        cluster.scheduler.cache.nominate(written, "")
        if self.pods.pop(written.key, None):
            with suppress(NotFound):
                await cluster.client.delete(Pod, written.name, written.namespace)
            await _at_most_a_while(cluster.informers.pods, lambda: written.key not in cluster.informers.pods.objects)
        return outcome, None

    async def _deallocate(self, pending: Pending) -> None:
        """Does the scheduler's PostFilter ahead of the pod, which gets only one turn."""
        client, cache = self._cluster.client, self._cluster.scheduler.cache
        self._planner.deallocate(pending)
        for key in pending.deallocated:
            cache.update_claim(await client.update_status(structs.replace(cache.claims[key], status=ClaimStatus())))

    async def _submit(self, pending: Pending) -> tuple[Outcome, Pod | None]:
        """Creates a waiting pod, and waits for the scheduler and for the pod's victims."""
        cluster, pod, snapshot = self._cluster, pending.pod, self._planner.snapshot
        may_preempt, decided = pod.key not in self._planner.scenario.early, list[Outcome]()
        to_bind: list[DeviceResult] = []

        def review(asked: Pod, outcome: Outcome) -> Outcome:
            if asked.key != pod.key:
                return outcome
            # The planner has the victims as they were admitted, without what the server has added.
            victims = tuple(snapshot.node_of[each.key].pods[each.key] for each in outcome.victims)
            decided[:] = [self._planner.review(pending, replace(outcome, victims=victims), may_preempt)]
            # Without the gate the conditions are dropped, and the controller learns the node from the bound pod.
            to_bind[:] = [it for it in needing_bind(cluster, decided[0].allocations.values()) if it.binding_conditions]
            return decided[0]

        cluster.scheduler.review, cluster.scheduler.permits = review, lambda _: not to_bind
        raw = _as_stored(pod)
        if not may_preempt:
            raw["spec"]["preemptionPolicy"] = "Never"
        try:
            await self._create(pod, raw)
        except ApiError as error:
            return Outcome(Verdict.ERROR, f"the API server refuses the pod: {error}"), None
        stored = await _decision_on(pod, cluster.context, lambda: any(each.victims or to_bind for each in decided))
        if isinstance(stored, Pod) and ((victims := decided[0].victims) or to_bind):
            if stuck := [each.full_name for each in victims if not await self._has_gone(each, decided[0].node)]:
                message = f"it preempts {some(stuck)}, whose devices could not be unprepared"
                return Outcome(Verdict.ERROR, message, victims=victims), None
            if failure := await self._bound(stored, decided[0].node, to_bind):
                return Outcome(Verdict.ERROR, failure, victims=victims), None
            to_bind.clear()
            cluster.scheduler.requeue(pod.key)
            stored = await _decision_on(pod, cluster.context)
        if isinstance(stored, Pod):
            return decided[0], stored
        return replace(stored, misses=decided[0].misses) if decided else stored, None

    async def _create(self, pod: Pod, raw: Json) -> None:
        """A new pod goes through the API, as anyone's does. One from a dump has an identity, and is loaded as it is."""
        server = self._cluster.server
        owners = {(each.api_version, each.kind) for each in pod.metadata.owner_references}
        if pod.metadata.resource_version or pod.metadata.uid != stable_uid("Pod", *pod.key) or owners - _WORKLOADS:
            server.restore(raw)
            return
        # The garbage collector would delete a pod whose owner is not there.
        for owner in pod.metadata.owner_references:
            if owner.uid not in self._owners:
                self._owners.add(owner.uid)
                metadata = {"name": owner.name, "namespace": pod.namespace, "uid": owner.uid}
                server.restore({"apiVersion": owner.api_version, "kind": owner.kind, "metadata": metadata})
        await self._cluster.client.create_whole(Pod, raw, pod.namespace)

    async def _start(self, pod: Pod, outcome: Outcome) -> PodRun:
        outcome = replace(outcome, allocations=await self._allocations(pod))
        to_bind = needing_bind(self._cluster, outcome.allocations.values())
        if failure := await self._bound(pod, pod.spec.node_name, to_bind):
            return replace(outcome, verdict=Verdict.ERROR, message=failure), ()
        start = await self._started(pod, await self._cluster.nodes.kubelet(pod.spec.node_name))
        for warning in start.warnings:
            self._cluster.warn(f"{pod.full_name}: {warning}")
        if error := start.error or (outcome.allocations and self._missed_by_plugins(pod)):
            return replace(outcome, verdict=Verdict.ERROR, message=error), ()
        if pod.spec.node_name == DEFAULT_NODE and any(map(is_extended_resource, pod_requests(pod.spec))):
            self._plugin_users.append(pod.key)
        return outcome, start.containers

    def _missed_by_plugins(self, pod: Pod) -> str:
        """A runtime starts such a pod all the same, if none of its containers names the claim."""
        runtime = self._cluster.nodes.runtimes.get(pod.spec.node_name)
        sandbox = runtime.sandboxes.get(pod.metadata.uid) if runtime else None
        if not sandbox or not sandbox.missed_by:
            return ""
        names = some(sorted(sandbox.missed_by))
        return f"it started without the NRI plugin {names}, which had exited or did not answer the runtime in time"

    async def _has_gone(self, victim: Pod, node_name: str) -> bool:
        """Waits until the victim's devices are unprepared and free, or until that has failed."""
        cluster, uid = self._cluster, victim.metadata.uid
        kubelet = await cluster.nodes.kubelet(node_name)
        async with self._cluster.saying_so_if_slow(f"unprepare {victim.full_name}"):
            error = await cluster.supervisor.explained(await kubelet.stopped(uid))
        self.pods.pop(victim.key, None)
        if error:
            self.left_prepared[victim.key] = f"its devices may still be set up: {error}"
            return False
        pods, claims = cluster.informers.pods, cluster.informers.claims

        def is_free() -> bool:
            held = (each for key in self._claim_keys.get(uid, ()) if (each := claims.objects.get(key)))
            return not any(each.uid == uid for claim in held for each in claim.status.reserved_for)

        await _at_most_a_while(pods, lambda: victim.key not in pods.objects)
        await _at_most_a_while(claims, is_free)
        return True

    async def _let_withdrawals_arrive(self) -> None:
        """What the last pod took through one API leaves the other a moment later."""
        await asyncio.sleep(_WITHDRAWAL_SECONDS)
        await self._cluster.nodes.kubelets[DEFAULT_NODE].settled()
        await self._cluster.catch_up(DEFAULT_NODE)

    async def _bound(self, pod: Pod, node_name: str, devices: Sequence[DeviceResult]) -> str:
        async with self._cluster.saying_so_if_slow(f"bind the devices of {pod.full_name}"):
            return await wait_until_bound(self._cluster, pod, node_name, devices)

    async def _started(self, pod: Pod, kubelet: Kubelet) -> PodStart:
        async with self._cluster.saying_so_if_slow(f"prepare {pod.full_name}"):
            start = await kubelet.started(pod.metadata.uid)
        return replace(start, error=await self._cluster.supervisor.explained(start.error))

    async def _allocations(self, pod: Pod) -> dict[str, Allocation]:
        claims = await self._claims_of(pod)
        return {entry: each.status.allocation for entry, each in claims.items() if each.status.allocation}

    async def _claims_of(self, pod: Pod) -> dict[str, ResourceClaim]:
        names = {entry.name: pod.claim_name(entry) for entry in pod.spec.resource_claims}
        if extended := pod.status.extended_resource_claim_status:
            names[EXTENDED_RESOURCES] = extended.resource_claim_name
        claims = {}
        for entry, name in names.items():
            with suppress(NotFound):
                claims[entry] = await self._cluster.client.get(ResourceClaim, name or "", pod.namespace)
        return claims

    async def look_again(
        self, results: dict[NamespacedName, PodRun], node_names: Sequence[str]
    ) -> dict[NamespacedName, dict[str, Sequence[DeviceStatus]]]:
        """Updates the containers on those nodes, whose CPUs a later pod may have changed. Returns the statuses."""
        statuses = {}
        for key, (outcome, containers) in results.items():
            pod = self._cluster.informers.pods.objects.get(key)
            if not containers or not pod or pod.spec.node_name not in node_names:
                continue
            if now := self._cluster.nodes.kubelets[pod.spec.node_name].containers(pod.metadata.uid):
                results[key] = outcome, now.containers
            claims = await self._claims_of(pod)
            statuses[key] = {entry: found for entry, claim in claims.items() if (found := _reported(claim))}
        return statuses

    async def unprepare_all(self) -> None:
        """Last pod first. After a cancellation, another call takes up where this one was."""
        for key in reversed(list(self.pods)):
            if error := await self._unprepare(key):
                self.left_prepared[key] = f"its devices may still be set up: {error}"
            del self.pods[key]
        for error in await self._cluster.supervisor.release():
            self.left_prepared |= dict.fromkeys(self._plugin_users, f"its devices may still be set up: {error}")
        for attachment, error in await unbind_all(self._cluster):
            for key in ((attachment.claim.namespace, name) for name in attachment.claim.pods):
                self.left_prepared[key] = "\n".join(filter(None, (self.left_prepared.get(key), error)))

    async def _unprepare(self, key: NamespacedName) -> str:
        pod = self._cluster.informers.pods.objects.get(key)
        kubelet = self._cluster.nodes.kubelets.get(pod.spec.node_name) if pod else None
        if not pod or not kubelet:
            return ""
        await self._started(pod, kubelet)  # an interruption may have left it under way
        await self._cluster.supervisor.revive()
        with suppress(NotFound):
            await self._cluster.client.delete(Pod, pod.name, pod.namespace)
        async with self._cluster.saying_so_if_slow(f"unprepare {pod.full_name}"):
            error = await kubelet.stopped(pod.metadata.uid)
        return await self._cluster.supervisor.explained(error)
