"""What the scheduler says of its decisions, in pods' conditions and in events."""

import asyncio
import time
from collections import Counter
from typing import TYPE_CHECKING, NamedTuple

from kubedevice.controllers.context import ControllerContext
from kubedevice.controllers.pods import condition_of, set_condition
from kubedevice.controllers.rate_limit import RateLimiter
from kubedevice.controllers.scheduler.cache import SchedulerCache
from kubedevice.kube import WorkQueue, record_event
from kubedevice.model.claims import ResourceClaim
from kubedevice.model.core import Pod
from kubedevice.model.meta import NamespacedName
from kubedevice.model.phrases import some
from kubedevice.model.releases import Release
from kubedevice.scheduling.framework import Framework
from kubedevice.scheduling.outcome import NOT_EVALUATED, Outcome, Verdict
from kubedevice.scheduling.profile import DEFAULT_SCHEDULER


def _fit_error(pod: Pod, outcome: Outcome, nodes: int, release: Release, deallocated: bool) -> str:
    """Words a refusal as kube-scheduler would, on a cluster with that many nodes."""
    if not nodes:
        return "no nodes available to schedule pods"
    if outcome.verdict is Verdict.ERROR:
        return f'running "DynamicResources" filter plugin: {outcome.message}'
    if outcome.code == NOT_EVALUATED:
        return outcome.message
    misses, resolvable = Counter[str](), 0
    for found, count in outcome.misses.items():
        status = found.in_release(release)
        misses[status.message] += count
        resolvable += count * status.resolvable
    claims = "still not schedulable" if misses and pod.spec.resource_claims else "no new claims to deallocate"
    claims = "deallocation of ResourceClaim completed" if deallocated else claims
    preemption = Counter(
        {
            "No preemption victims found for incoming pod": resolvable,
            "Preemption is not helpful for scheduling": nodes - resolvable,
        }
    )
    none = f"0/{nodes} nodes are available"
    refusal = f"{none}: {_tally(misses) or outcome.message}."
    if pod.spec.preemption_policy == "Never":
        return f"{refusal} {claims}, preemption: not eligible due to preemptionPolicy=Never."
    if outcome.victims and all(each.metadata.deletion_timestamp for each in outcome.victims):
        return f"{refusal} {claims}, preemption: not eligible due to a terminating pod on the nominated node."
    return refusal if outcome.victims else f"{refusal} {claims}, preemption: {none}: {_tally(preemption)}."


def _tally(counts: Counter[str]) -> str:
    return ", ".join(sorted(f"{count} {reason}" for reason, count in counts.items() if count))


if TYPE_CHECKING:
    from kubedevice.simulation.why.explainer import Explainer

_SCHEDULED = "PodScheduled"
_REASONS = {Verdict.DOES_NOT_FIT: "Unschedulable", Verdict.ERROR: "SchedulerError", Verdict.UNDECIDED: "Undecided"}
_VERDICTS = {reason: verdict for verdict, reason in _REASONS.items()}
_MOST_REASONS = 3
_PAUSE_SECONDS = 0.1


def refusal_of(pod: Pod) -> Outcome | None:
    """Returns what the scheduler has recorded on a pod that it could not place."""
    found = condition_of(pod, _SCHEDULED)
    if found is None or found.status != "False":
        return None
    return Outcome(_VERDICTS.get(found.reason, Verdict.DOES_NOT_FIT), found.message)


def nominated_node(outcome: Outcome) -> str:
    """Where room is kept for a pod that is not bound yet: the node of its victims, if it has any."""
    return outcome.node if outcome.victims else ""


class _Event(NamedTuple):
    pod: Pod
    type: str
    reason: str
    message: str
    to_explain: Outcome | None = None


class EventRecorder:
    """Records what became of a pod: in its PodScheduled condition at once, and in events when there is time."""

    def __init__(self, context: ControllerContext, cache: SchedulerCache) -> None:
        self._context, self._client, self._informers, self._cache = context, context.client, context.informers, cache
        self._latest = 0.0
        self._queue = WorkQueue[NamespacedName]()
        self._events: dict[NamespacedName, dict[str, _Event]] = {}
        """By pod, the latest for each reason."""
        self._limiter = RateLimiter()
        self._explainer: Explainer | None = None

    async def run(self) -> None:
        await self._queue.run(self._post)

    def scheduled(self, pod: Pod, node_name: str) -> None:
        self.record(pod, "Normal", "Scheduled", f"Successfully assigned {pod.full_name} to {node_name}")

    def record(self, pod: Pod, type: str, reason: str, message: str) -> None:
        self._add(_Event(pod, type, reason, message))

    async def unschedulable(self, pod: Pod, outcome: Outcome, explain: bool = False, deallocated: bool = False) -> None:
        """Records that no node takes the pod. With `explain`, the event goes on to say what stands in the way."""
        nodes, release = len(self._informers.nodes.objects), self._context.configuration.release
        is_upstream = self._context.profile.uses_upstream_messages
        message = _fit_error(pod, outcome, nodes, release, deallocated) if is_upstream else outcome.message
        await self.failed(pod, message, outcome, explain)

    async def needs_classic_dra(self, pod: Pod, claim: ResourceClaim) -> None:
        """Tools match upstream's whole message, so our reason has an event of its own."""
        message = "resourceclaim depends on disabled DRAControlPlaneController feature"
        await self.unschedulable(pod, Outcome(Verdict.DOES_NOT_FIT, message))
        why = f"claim {claim.name} is left to {claim.spec.controller}, which takes 1.31 with that feature gate on"
        self.record(pod, "Normal", "ClassicDRADisabled", why)

    async def failed(self, pod: Pod, message: str, outcome: Outcome, explain: bool = False) -> None:
        """Only a pod whose outcome has victims keeps or gets a `nominatedNodeName`."""
        node_name = nominated_node(outcome)
        also = {"nominatedNodeName": node_name or None} if node_name != pod.status.nominated_node_name else None
        if await set_condition(self._client, pod, _SCHEDULED, "False", _REASONS[outcome.verdict], message, also):
            self._add(_Event(pod, "Warning", "FailedScheduling", message, outcome if explain else None))

    def _add(self, event: _Event) -> None:
        if self._context.profile.records_events:
            self._latest = time.monotonic()
            self._events.setdefault(event.pod.key, {})[event.reason] = event
            self._queue.add(event.pod.key)

    async def _post(self, key: NamespacedName) -> None:
        if time.monotonic() - self._latest < _PAUSE_SECONDS:  # events only trickle while decisions keep coming
            await asyncio.sleep(_PAUSE_SECONDS)
        for pod, type, reason, message, to_explain in self._events.pop(key, {}).values():
            why = await self._why(pod, to_explain) if to_explain else ""
            await record_event(
                self._client, pod, type, reason, f"{message} Why: {why}" if why else message, DEFAULT_SCHEDULER
            )

    async def _why(self, pod: Pod, outcome: Outcome) -> str:
        await self._limiter.wait()
        async with self._context.scheduling_cycle:
            if pod.key in self._cache.pods or pod.key not in self._informers.pods.objects:
                return ""
            began = time.monotonic()
            why = await self._cache.consult(lambda framework: self._explain(framework, pod, outcome))
            self._limiter.charge(began)
            return why

    def _explain(self, framework: Framework, pod: Pod, outcome: Outcome) -> str:
        if not self._explainer or self._explainer.framework is not framework:
            from kubedevice.simulation.why.explainer import Explainer  # most clusters start with nothing to explain

            self._explainer = Explainer(framework)
        reasons = [each for each in self._explainer.reasons(pod, outcome) if each.nodes][:_MOST_REASONS]
        return "; ".join(f"on {some(each.nodes, 2)}, {each.message}" for each in reasons)
