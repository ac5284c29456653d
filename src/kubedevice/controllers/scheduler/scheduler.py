"""The scheduler's queue, and its scheduling and binding cycles."""

import asyncio
import dataclasses
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from http import HTTPStatus

from msgspec.structs import replace

from kubedevice.controllers.context import WORKERS, ControllerContext, references
from kubedevice.controllers.persistent_volumes import write_change
from kubedevice.controllers.rate_limit import RateLimiter, TimedWorkerQueue
from kubedevice.controllers.scheduler.binding import ClaimBinder, binding_state
from kubedevice.controllers.scheduler.cache import SchedulerCache
from kubedevice.controllers.scheduler.events import EventRecorder, nominated_node
from kubedevice.controllers.scheduler.legacy import PodSchedulingContexts, Proposal, left_to_drivers, propose
from kubedevice.controllers.scheduler.preemption import delete_victims
from kubedevice.kube import ApiError, WorkQueue
from kubedevice.model.claims import ResourceClaim, ResourceClaimTemplate
from kubedevice.model.core import Pod
from kubedevice.model.legacy.v1alpha2 import PodSchedulingContext
from kubedevice.model.meta import NamespacedName, Object
from kubedevice.model.releases import BINDING_CONDITIONS, CONTROL_PLANE_CONTROLLER, DEVICE_STATUS
from kubedevice.model.selectors import selects
from kubedevice.scheduling.claims import MissingClaim, existing_claims, is_free_for
from kubedevice.scheduling.outcome import Outcome, Verdict
from kubedevice.scheduling.plugins.dynamic_resources import CLAIM_ELSEWHERE
from kubedevice.scheduling.profile import DEFAULT_SCHEDULER
from kubedevice.system.clock import timestamp
from kubedevice.system.tasks import Background
from kubedevice.system.telemetry import tracing

_BACKOFF_SECONDS = 1.0
"""After an allocation has been given up, since the next attempt may well make the same."""
_Change = tuple[Object, Object]
"""An object before and after."""


class Scheduler:
    """Binds pods to nodes, and allocates their claims on the way.

    Pods are decided one at a time, by priority and then by arrival. The writes for several then go on together.
    """

    def __init__(self, context: ControllerContext) -> None:
        self._context, self._informers, self._profile = context, context.informers, context.profile
        self._awaits_devices = self._profile.awaits_binding_conditions and context.has(
            BINDING_CONDITIONS, DEVICE_STATUS
        )
        self._queue = WorkQueue(on_stuck=context.stuck_pods.__setitem__, priority=self._priority)
        self._unschedulable: dict[NamespacedName, None] = {}
        """In the order of their first refusal."""
        self._awaiting_pods: set[NamespacedName] = set()
        """Those of them that may fit once another pod is bound."""
        self._may_fit = asyncio.Event()
        self._retries = RateLimiter()
        self._writing: dict[NamespacedName, asyncio.Event] = {}
        """The claims that are being written for some pod, each with the signal that this is over."""
        self._waiting: dict[NamespacedName, list[NamespacedName]] = {}
        """The pods that have a node and their claims, and wait for binding conditions or for their victims."""
        self._victims: dict[NamespacedName, tuple[Pod, ...]] = {}
        """By waiting pod."""
        self._deadlines, self._backoff = TimedWorkerQueue(self._queue.add), TimedWorkerQueue(self._queue.add)
        self.cache = SchedulerCache(context, self._may_fit.set)
        self.review: Callable[[Pod, Outcome], Outcome] = lambda pod, outcome: outcome
        """May change each of the framework's decisions before anything comes of it."""
        self.permits: Callable[[Pod], bool] = lambda pod: True
        """May hold back a pod that has its node and claims, as a Permit plugin does. `requeue` has it asked again."""
        self._binder = ClaimBinder(context.client, self.cache, context.configuration.release)
        self._recorder = EventRecorder(context, self.cache)
        context.informers.subscribe(ResourceClaimTemplate, self._reference_changed)
        context.informers.subscribe(ResourceClaim, self._reference_changed)
        context.informers.subscribe(Pod, self._pod_changed)
        context.informers.subscribe(PodSchedulingContext, self._context_changed)
        is_classic = context.configuration.release.has_v1alpha2 or context.has(CONTROL_PLANE_CONTROLLER)
        self._contexts = PodSchedulingContexts(context.client, context.informers) if is_classic else None

    async def run(self) -> None:
        async with Background() as background:
            background.start(self._recorder.run())
            background.start(self._flush_unschedulable())
            await self._queue.run(self._schedule_one, WORKERS)

    def requeue(self, key: NamespacedName) -> None:
        self._queue.add(key)

    def _priority(self, key: NamespacedName) -> int:
        pod = self._informers.pods.objects.get(key)
        return pod.priority if pod else 0

    async def _flush_unschedulable(self) -> None:
        """A burst of changes costs one round, and rounds take a small share of the time."""
        while await self._may_fit.wait():
            await self._retries.wait()
            self._may_fit.clear()
            for key in self._unschedulable:
                self._queue.add(key)

    def _reference_changed(self, old: Object | None, new: Object | None) -> None:
        if changed := new or old:
            for key in sorted(self._informers.pods_naming(changed.key)):
                if key in self._waiting or key not in self.cache.pods:
                    self._queue.add(key)

    def _context_changed(self, old: Object | None, new: Object | None) -> None:
        if context := new or old:
            self._queue.add(context.key)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if new and not new.is_done and not new.spec.node_name:
            if not old or _scheduling_inputs(old) != _scheduling_inputs(new):
                self._queue.add(new.key)
            return
        if self._awaiting_pods and new and not (old and old.spec.node_name):
            self._may_fit.set()
        if old:
            self._unschedulable.pop(old.key, None)
            self._awaiting_pods.discard(old.key)
            self._waiting.pop(old.key, None)
            self._victims.pop(old.key, None)
            self._deadlines.cancel(old.key)
            self._backoff.cancel(old.key)
            for key in self._victims:
                self._queue.add(key)

    def _pending(self, key: NamespacedName) -> Pod | None:
        pod = self._informers.pods.objects.get(key)
        if pod is None or pod.is_done or pod.spec.node_name or key in self._backoff:
            return None
        is_our_turn = pod.spec.scheduler_name in ("", DEFAULT_SCHEDULER) and not pod.spec.scheduling_gates
        return pod if is_our_turn or self._profile.takes_every_pod else None

    def _is_pending(self, pod: Pod) -> bool:
        current = self._pending(pod.key)
        return current is not None and current.metadata.uid == pod.metadata.uid

    async def _schedule_one(self, key: NamespacedName) -> None:
        await asyncio.sleep(0)  # a round of refusals that are no news would never yield
        if not (pod := self._pending(key)):
            return
        if key in self._waiting:
            await self._bind_when_ready(pod)
        elif key not in self.cache.pods:
            try:
                with tracing.pod_span("schedule", key, pod.metadata.uid):
                    await self._scheduling_cycle(pod)
            except MissingClaim as missing:
                self.cache.nominate(pod, "")
                await self._recorder.unschedulable(pod, Outcome(Verdict.DOES_NOT_FIT, str(missing)))

    async def _scheduling_cycle(self, pod: Pod) -> None:
        await self._binder.drop_extended_claim(pod)
        with ExitStack() as stack:
            async with self._context.scheduling_cycle:
                for key in references(pod) & self._writing.keys():
                    if done := self._writing.get(key):
                        await done.wait()
                found = existing_claims(pod, self.cache.claims, self._informers.templates.objects)
                claims = {name: claim for name, claim in found.items() if claim}
                if len(claims) < len(found):
                    return  # the claim controller is about to make the rest
                if not self._contexts and (classic := [each for each in claims.values() if each.spec.controller]):
                    await self._recorder.needs_classic_dra(pod, classic[0])
                    return
                if self._contexts and left_to_drivers(claims):
                    await self._negotiate(pod, claims, self._contexts)
                    return
                outcome = await self._schedule_pod(pod, claims)
                if not self._is_pending(pod):
                    return
                if is_placed := self._places(outcome):
                    volumes = stack.enter_context(self._assuming(pod, outcome))
                else:
                    self.cache.nominate(pod, nominated_node(outcome))
            tracing.note({"kubedevice.verdict": outcome.verdict, "k8s.node.name": outcome.node or ""})
            if is_placed:
                await self._binding_cycle(pod, outcome, volumes)
            elif outcome.victims:
                await self._recorder.unschedulable(pod, dataclasses.replace(outcome, verdict=Verdict.DOES_NOT_FIT))
                await delete_victims(self._context, self._recorder, pod, outcome)
            else:
                await self._handle_failure(pod, outcome, claims)

    def _places(self, outcome: Outcome) -> bool:
        """Whether the pod goes on to be bound, rather than back to the queue."""
        return bool(outcome.node) and not (outcome.victims and self._profile.nominates)

    async def _negotiate(self, pod: Pod, claims: Mapping[str, ResourceClaim], contexts: PodSchedulingContexts) -> None:
        """Once the drivers have allocated, the pod is placed like any other whose claims are allocated."""
        self._unschedulable[pod.key], context = None, contexts.of(pod)
        answer = await self.cache.consult(lambda framework: propose(framework, pod, claims, context))
        if isinstance(answer, Proposal):
            await contexts.write(context, answer.spec)
            message = answer.message(len(self._informers.nodes.objects))
            await self._recorder.failed(pod, message, Outcome(Verdict.DOES_NOT_FIT))
        else:
            await self._handle_failure(pod, answer, claims)

    async def _schedule_pod(self, pod: Pod, claims: Mapping[str, ResourceClaim]) -> Outcome:
        self._unschedulable[pod.key] = None  # already now, so that a change during the search brings it back
        if pod.spec.topology_spread_constraints or (pod.spec.affinity and pod.spec.affinity.pod_affinity):
            self._awaiting_pods.add(pod.key)
        began = time.monotonic()
        outcome = self.review(pod, await self.cache.schedule_pod(pod, claims))
        if outcome.verdict is Verdict.UNDECIDED and not self._profile.takes_every_pod:
            outcome = dataclasses.replace(outcome, node="", victims=())
        if not self._places(outcome):
            self._retries.charge(began)
            return outcome
        self._unschedulable.pop(pod.key, None)
        self._awaiting_pods.discard(pod.key)
        if not self._awaits_devices:
            return outcome
        stamped = {
            entry: outcome.claims[entry].status.allocation or replace(each, allocation_timestamp=timestamp())
            for entry, each in outcome.allocations.items()
        }
        return dataclasses.replace(outcome, allocations=stamped)

    @contextmanager
    def _assuming(self, pod: Pod, outcome: Outcome) -> Iterator[list[_Change]]:
        """Keeps what the pod was given from the pods after it, and its claims from their writes.

        It yields the changes to volumes that are to be written.
        """
        keys, done = {claim.key for claim in outcome.claims.values()}, asyncio.Event()
        self._writing |= dict.fromkeys(keys, done)
        self.cache.assume_pod(outcome.charged(pod), outcome.node)
        updates = outcome.updates if self._profile.follows_updates else ()
        volumes = [(old, new) for new in updates if (old := self.cache.assume_object(new))]
        for entry, allocation in outcome.allocations.items():
            self.cache.assume_claim(outcome.claims[entry].key, allocation)
        try:
            yield volumes
        finally:
            for key in keys:
                self.cache.forget_claim(key)
                self._writing.pop(key, None)
            for each in updates:
                self.cache.forget_object(each)
            done.set()

    async def _binding_cycle(self, pod: Pod, outcome: Outcome, volumes: list[_Change]) -> None:
        try:
            for old, new in volumes:
                await write_change(self._context, old, new)
            claims = await self._binder.pre_bind(pod, outcome)
            await delete_victims(self._context, self._recorder, pod, outcome)
        except ApiError as error:
            self._forget(pod)
            if error.code != HTTPStatus.UNPROCESSABLE_ENTITY:
                raise
            message = f"the API server refuses the allocation: {error}"
            self._backoff.add_after(pod.key, _BACKOFF_SECONDS)
            await self._recorder.failed(pod, message, Outcome(Verdict.ERROR))
            return
        if self._is_pending(pod):
            self._waiting[pod.key] = [claim.key for claim in claims]
            if outcome.victims:
                self._victims[pod.key] = outcome.victims
            await self._bind_when_ready(pod)

    async def _bind_when_ready(self, pod: Pod) -> None:
        if any(map(self._holds_its_place, self._victims.get(pod.key, ()))) or not self.permits(pod):
            return
        node_name = self.cache.pods[pod.key][1]
        claims = [self.cache.claims.get(key) for key in self._waiting[pod.key]] if self._awaits_devices else []
        states = [(each, binding_state(each, self._context.binding_timeout, time.time())) for each in claims if each]
        if len(states) < len(claims) or ("", node_name) not in self._informers.nodes.objects:
            self._forget(pod)
            self._queue.add(pod.key)
        elif failed := [(claim, state.failure) for claim, state in states if state.failure]:
            for claim, _ in failed:
                await self._binder.unreserve(pod, claim)
            self._forget(pod)
            self._backoff.add_after(pod.key, _BACKOFF_SECONDS)
            message = f'running PreBind plugin "DynamicResources": {failed[0][1]}'
            await self._recorder.failed(pod, message, Outcome(Verdict.ERROR))
        elif deadlines := [state.deadline for _, state in states if state.deadline]:
            if pod.key not in self._deadlines:
                message = f"waiting for binding conditions for device on node {node_name}"
                self._recorder.record(pod, "Normal", "BindingConditionsPending", message)
            self._deadlines.add_at(pod.key, min(deadlines))
        else:
            await self._context.client.bind(pod, node_name)
            self._waiting.pop(pod.key, None)
            self._recorder.scheduled(pod, node_name)
            if self._contexts:
                await self._contexts.remove(pod)

    def _holds_its_place(self, pod: Pod) -> bool:
        stored = self._informers.pods.objects.get(pod.key)
        return stored is not None and stored.metadata.uid == pod.metadata.uid and not stored.is_done

    def _forget(self, pod: Pod) -> None:
        if self._is_pending(pod):
            self._victims.pop(pod.key, None)
            self._waiting.pop(pod.key, None)
            self._deadlines.cancel(pod.key)
            self.cache.forget_pod(pod.key)

    async def _handle_failure(self, pod: Pod, outcome: Outcome, claims: Mapping[str, ResourceClaim]) -> None:
        blocking = self._blocking_claim(pod, outcome, claims.values()) if self._profile.runs_post_filter else None
        if blocking:
            if self._contexts:  # or the driver would allocate the claim for the same node again
                await self._contexts.unselect(pod)
            await self._binder.unreserve(pod, blocking)
            self._backoff.add_after(pod.key, _BACKOFF_SECONDS)
        explain = bool(outcome.misses) and not blocking and not left_to_drivers(claims)
        await self._recorder.unschedulable(pod, outcome, explain, deallocated=bool(blocking))

    def _blocking_claim(self, pod: Pod, outcome: Outcome, claims: Iterable[ResourceClaim]) -> ResourceClaim | None:
        """Finds an allocated claim that keeps the pod from some node, and that may be allocated anew."""
        for claim in claims if CLAIM_ELSEWHERE in outcome.misses else ():
            reach = claim.status.allocation.node_selector if claim.status.allocation else None
            nodes = self._informers.nodes.objects.values()
            if reach and is_free_for(pod, claim) and not all(selects(reach, node) for node in nodes):
                return claim
        return None


def _scheduling_inputs(pod: Pod) -> object:
    return pod.spec, pod.metadata.labels, pod.status.resource_claim_statuses
