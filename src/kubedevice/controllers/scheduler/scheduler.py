"""Binds pods to nodes, allocating their claims on the way. `placement` makes the decisions.

Pods are decided one at a time, in order of arrival. The writes for several then go on together.
"""

import asyncio
import dataclasses
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from http import HTTPStatus

from msgspec.structs import replace

from kubedevice.controllers.context import Informers, OnStuck, Settings, references
from kubedevice.controllers.rate_limit import RateLimiter, TimedWorkerQueue
from kubedevice.controllers.scheduler.binding import ClaimBinder, is_free_for, readiness
from kubedevice.controllers.scheduler.cache import SchedulerCache
from kubedevice.controllers.scheduler.events import SCHEDULER, EventRecorder
from kubedevice.controllers.scheduler.legacy import PodSchedulingContexts, Proposal, left_to_drivers, propose
from kubedevice.kube import ApiError, Client, WorkQueue
from kubedevice.model.claims import ResourceClaim, ResourceClaimTemplate
from kubedevice.model.core import Pod
from kubedevice.model.legacy.v1alpha2 import PodSchedulingContext
from kubedevice.model.meta import NamespacedName, Object
from kubedevice.model.releases import BINDING_CONDITIONS, DEVICE_STATUS
from kubedevice.model.selectors import selects
from kubedevice.scheduling.claims import MissingClaim, existing_claims
from kubedevice.scheduling.outcome import Outcome, Verdict
from kubedevice.scheduling.plugins.dynamic_resources import CLAIM_ELSEWHERE
from kubedevice.system.clock import timestamp
from kubedevice.system.tasks import Background
from kubedevice.system.telemetry import tracing

_REST_SECONDS = 1.0
"""After an allocation has been given up, since the next attempt may well make the same."""


class Scheduler:
    def __init__(self, client: Client, cache: Informers, settings: Settings, on_stuck: OnStuck | None) -> None:
        self._client, self._cache, self._settings = client, cache, settings
        self._awaits_devices = settings.has(BINDING_CONDITIONS, DEVICE_STATUS) and not settings.as_planned
        self._queue = WorkQueue(on_stuck=on_stuck)
        self._refused: dict[NamespacedName, None] = {}
        """In the order of their first refusal."""
        self._room = asyncio.Event()
        self._retries = RateLimiter()
        self._writing: dict[NamespacedName, asyncio.Event] = {}
        """The claims that are being written for some pod, each with the signal that this is over."""
        self._waiting: dict[NamespacedName, list[NamespacedName]] = {}
        """The pods that have a node and their claims, and wait for binding conditions."""
        self._deadlines, self._resting = TimedWorkerQueue(self._queue.add), TimedWorkerQueue(self._queue.add)
        self._ledger = SchedulerCache(cache, settings, self._room.set)
        self._reservations = ClaimBinder(client, self._ledger)
        self._reporter = EventRecorder(client, cache, self._ledger, settings)
        cache.subscribe(ResourceClaimTemplate, self._reference_changed)
        cache.subscribe(ResourceClaim, self._reference_changed)
        cache.subscribe(Pod, self._pod_changed)
        cache.subscribe(PodSchedulingContext, self._context_changed)
        self._contexts = PodSchedulingContexts(client, cache) if settings.has_classic_dra else None

    async def run(self) -> None:
        async with Background() as background:
            background.start(self._reporter.run())
            background.start(self._retry_refused())
            await self._queue.run(self._schedule, self._settings.workers)

    async def _retry_refused(self) -> None:
        """A burst of changes costs one round, and rounds take a small share of the time."""
        while await self._room.wait():
            await self._retries.rested()
            self._room.clear()
            for key in self._refused:
                self._queue.add(key)

    def _reference_changed(self, old: Object | None, new: Object | None) -> None:
        if changed := new or old:
            for key in sorted(self._cache.pods_naming(changed.key)):
                if key in self._waiting or key not in self._ledger.placed:
                    self._queue.add(key)

    def _context_changed(self, old: Object | None, new: Object | None) -> None:
        if context := new or old:
            self._queue.add(context.key)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if new and not new.is_done and not new.spec.node_name:
            if not old or _wants(old) != _wants(new):
                self._queue.add(new.key)
        elif old:
            self._refused.pop(old.key, None)
            self._waiting.pop(old.key, None)
            self._deadlines.cancel(old.key)
            self._resting.cancel(old.key)

    def _pending(self, key: NamespacedName) -> Pod | None:
        pod = self._cache.pods.objects.get(key)
        if pod is None or pod.is_done or pod.spec.node_name or key in self._resting:
            return None
        is_our_turn = pod.spec.scheduler_name in ("", SCHEDULER) and not pod.spec.scheduling_gates
        return pod if is_our_turn or self._settings.as_planned else None

    def _is_pending(self, pod: Pod) -> bool:
        current = self._pending(pod.key)
        return current is not None and current.metadata.uid == pod.metadata.uid

    async def _schedule(self, key: NamespacedName) -> None:
        await asyncio.sleep(0)  # a round of refusals that are no news would never yield
        if not (pod := self._pending(key)):
            return
        if key in self._waiting:
            await self._bind_when_ready(pod)
        elif key not in self._ledger.placed:
            try:
                with tracing.pod_span("schedule", key, pod.metadata.uid):
                    await self._attempt(pod)
            except MissingClaim as missing:
                await self._reporter.refused(pod, Outcome(Verdict.DOES_NOT_FIT, str(missing)))

    async def _attempt(self, pod: Pod) -> None:
        await self._reservations.drop_extended_claim(pod)
        with ExitStack() as stack:
            async with self._ledger.turn:
                for key in references(pod) & self._writing.keys():
                    await self._written(key)
                found = existing_claims(pod, self._ledger.claims, self._cache.templates.objects)
                claims = {name: claim for name, claim in found.items() if claim}
                if len(claims) < len(found):
                    return  # the claim controller is about to make the rest
                if not self._contexts and (classic := [each for each in claims.values() if each.spec.controller]):
                    await self._reporter.needs_classic_dra(pod, classic[0])
                    return
                if self._contexts and left_to_drivers(claims):
                    await self._negotiate(pod, claims, self._contexts)
                    return
                outcome = await self._decide(pod, claims)
                if not self._is_pending(pod):
                    return
                stack.enter_context(self._holding(pod, outcome.claims.values(), outcome))
            tracing.note({"kubedevice.verdict": outcome.verdict, "k8s.node.name": outcome.node or ""})
            if outcome.verdict is Verdict.FITS:
                await self._carry_out(pod, outcome)
            else:
                await self._refuse(pod, outcome, claims)

    async def _written(self, claim: NamespacedName) -> None:
        if done := self._writing.get(claim):
            await done.wait()

    async def _negotiate(self, pod: Pod, claims: Mapping[str, ResourceClaim], contexts: PodSchedulingContexts) -> None:
        """Once the drivers have allocated, the pod is placed like any other whose claims are allocated."""
        self._refused[pod.key], context = None, contexts.of(pod)
        answer = await self._ledger.consult(lambda framework: propose(framework, pod, claims, context))
        if isinstance(answer, Proposal):
            await contexts.write(context, answer.spec)
            sentence = answer.sentence(len(self._cache.nodes.objects))
            await self._reporter.failed(pod, sentence, Outcome(Verdict.DOES_NOT_FIT))
        else:
            await self._refuse(pod, answer, claims)

    async def _decide(self, pod: Pod, claims: Mapping[str, ResourceClaim]) -> Outcome:
        self._refused[pod.key] = None  # already now, so that a change during the search brings it back
        began = time.monotonic()
        outcome = await self._ledger.decide(pod, claims)
        if outcome.verdict is not Verdict.FITS:
            self._retries.charge(began)
            return outcome
        self._refused.pop(pod.key, None)
        if not self._awaits_devices:
            return outcome
        stamped = {
            entry: outcome.claims[entry].status.allocation or replace(each, allocation_timestamp=timestamp())
            for entry, each in outcome.allocations.items()
        }
        return dataclasses.replace(outcome, allocations=stamped)

    @contextmanager
    def _holding(self, pod: Pod, claims: Iterable[ResourceClaim], outcome: Outcome) -> Iterator[None]:
        """Keeps what the pod was given from the pods after it, and its claims from their writes."""
        keys, done = {claim.key for claim in claims}, asyncio.Event()
        self._writing |= dict.fromkeys(keys, done)
        if outcome.node:
            self._ledger.place(pod, outcome.node)
        for entry, allocation in outcome.allocations.items():
            self._ledger.assume(outcome.claims[entry].key, allocation)
        try:
            yield
        finally:
            for key in keys:
                self._ledger.forget(key)
                self._writing.pop(key, None)
            done.set()

    async def _carry_out(self, pod: Pod, outcome: Outcome) -> None:
        try:
            claims = await self._reservations.make(pod, outcome)
        except ApiError as error:
            self._give_up_node(pod)
            if error.code != HTTPStatus.UNPROCESSABLE_ENTITY:
                raise
            message = f"the API server refuses the allocation: {error}"
            self._rest(pod)
            await self._reporter.failed(pod, message, Outcome(Verdict.ERROR))
            return
        if self._is_pending(pod):
            self._waiting[pod.key] = [claim.key for claim in claims]
            await self._bind_when_ready(pod)

    async def _bind_when_ready(self, pod: Pod) -> None:
        node_name = self._ledger.placed[pod.key][1]
        claims = [self._ledger.claims.get(key) for key in self._waiting[pod.key]] if self._awaits_devices else []
        states = [(each, readiness(each, self._settings.binding_timeout, time.time())) for each in claims if each]
        if len(states) < len(claims) or ("", node_name) not in self._cache.nodes.objects:
            self._give_up_node(pod)
            self._queue.add(pod.key)
        elif failed := [(claim, state.failure) for claim, state in states if state.failure]:
            for claim, _ in failed:
                await self._reservations.withdraw(pod, claim)
            self._give_up_node(pod)
            self._rest(pod)
            message = f'running PreBind plugin "DynamicResources": {failed[0][1]}'
            await self._reporter.failed(pod, message, Outcome(Verdict.ERROR))
        elif deadlines := [state.deadline for _, state in states if state.deadline]:
            if pod.key not in self._deadlines:
                message = f"waiting for binding conditions for device on node {node_name}"
                self._reporter.tell(pod, "Normal", "BindingConditionsPending", message)
            self._deadlines.set(pod.key, min(deadlines))
        else:
            await self._client.bind(pod, node_name)
            self._waiting.pop(pod.key, None)
            self._reporter.scheduled(pod, node_name)
            if self._contexts:
                await self._contexts.remove(pod)

    def _give_up_node(self, pod: Pod) -> None:
        if self._is_pending(pod):
            self._waiting.pop(pod.key, None)
            self._deadlines.cancel(pod.key)
            self._ledger.unplace(pod.key)

    def _rest(self, pod: Pod) -> None:
        self._resting.set_in(pod.key, _REST_SECONDS)

    async def _refuse(self, pod: Pod, outcome: Outcome, claims: Mapping[str, ResourceClaim]) -> None:
        blocking = None if self._settings.as_planned else self._blocking_claim(pod, outcome, claims.values())
        if blocking:
            if self._contexts:  # or the driver would allocate the claim for the same node again
                await self._contexts.unselect(pod)
            await self._reservations.withdraw(pod, blocking)
            self._rest(pod)
        explain = bool(outcome.misses) and not blocking and not left_to_drivers(claims)
        await self._reporter.refused(pod, outcome, explain, deallocated=bool(blocking))

    def _blocking_claim(self, pod: Pod, outcome: Outcome, claims: Iterable[ResourceClaim]) -> ResourceClaim | None:
        """An allocated claim that keeps the pod from some node, and that may be allocated anew."""
        for claim in claims if CLAIM_ELSEWHERE in outcome.misses else ():
            reach = claim.status.allocation.node_selector if claim.status.allocation else None
            nodes = self._cache.nodes.objects.values()
            if reach and is_free_for(pod, claim) and not all(selects(reach, node) for node in nodes):
                return claim
        return None


def _wants(pod: Pod) -> object:
    return pod.spec, pod.status.resource_claim_statuses
