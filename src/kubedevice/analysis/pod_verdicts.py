"""Gives each pod its verdict and reasons, from the planner's outcome and from what the cluster has recorded."""

from collections.abc import Iterator

from msgspec import structs

from kubedevice.analysis.answers import PodPlan
from kubedevice.analysis.inputs import Inputs
from kubedevice.analysis.permissions import Evidence, Gap, Visibility, device_gaps, permission_reason, reconcile
from kubedevice.analysis.pod_events import PodEvents, unmet_bindings
from kubedevice.analysis.question import Question
from kubedevice.analysis.refusals import Refusals
from kubedevice.analysis.stuck.kubelet import is_starting
from kubedevice.analysis.stuck.pods import StuckPods
from kubedevice.analysis.stuck.records import Records
from kubedevice.model.claims import ResourceClaim
from kubedevice.model.configuration import ReleaseSource
from kubedevice.model.core import Event, Pod
from kubedevice.model.meta import NamespacedName
from kubedevice.model.phrases import some
from kubedevice.model.releases import RELEASES, Release
from kubedevice.model.slices import DeviceClass, ResourceSlice
from kubedevice.model.workloads import Workload
from kubedevice.scheduling.outcome import NOT_EVALUATED, Outcome, Verdict
from kubedevice.simulation.planner import Planner
from kubedevice.simulation.queue import SchedulingQueue
from kubedevice.simulation.reason import Reason
from kubedevice.simulation.rollout.edits import could_have_made
from kubedevice.simulation.why.explainer import Explainer
from kubedevice.simulation.why.timeouts import TimeoutAdvisor
from kubedevice.simulation.workloads import id_of


def _preemption(pod: Pod, outcome: Outcome, verb: str) -> Reason:
    victims = some([f"{each.full_name} (priority {each.priority})" for each in outcome.victims], 8)
    source = f" from the PriorityClass {name}" if (name := pod.spec.priority_class_name) else ""
    return Reason("preemption", f"with priority {pod.priority}{source} it {verb} {victims}", (outcome.node,))


def _finished(pod: Pod) -> Reason:
    said = ": ".join(filter(None, (pod.status.phase, pod.status.reason, pod.status.message)))
    state = f"has ended ({said})" if pod.finished else "is being deleted, or belongs to a removed node"
    return Reason("finished", f"the pod {state}, and waits for nothing")


def _records(inputs: Inputs) -> Records:
    """The status of a stored claim or workload counts even if a file has its manifest."""
    stored = (each for each in inputs.manifests.replaced if isinstance(each, ResourceClaim | Workload))
    return Records([*(each.object for each in inputs.manifests.items), *inputs.owners, *stored])


def _server(inputs: Inputs) -> Release | None:
    """The release against which a kubelet is too old. Where only kubelets name one, the claims may show a newer."""
    if inputs.configuration.source in (ReleaseSource.OPTION, ReleaseSource.SERVER):
        return inputs.configuration.release
    claims = (each for each in inputs.written() if type(each.object) is ResourceClaim)
    versions = set() if inputs.untranslated else {each.api_version.partition("/")[2] for each in claims}
    serving = (each for each in RELEASES.values() if versions.issubset(each.versions_of("resourceclaims")))
    return next(serving, None) if versions and not inputs.is_live else None


def _sees_slices(inputs: Inputs) -> bool:
    """Whether a ResourceSlice that the input lacks is gone, rather than left out."""
    if inputs.is_live:
        return Gap(ResourceSlice) not in inputs.gaps
    return any(isinstance(each.object, ResourceSlice | DeviceClass) for each in inputs.manifests.items)


class PodVerdicts:
    """Turns the planner's outcome for a pod into the answer that is reported."""

    def __init__(
        self,
        inputs: Inputs,
        question: Question,
        planner: Planner,
        queue: SchedulingQueue,
        events: PodEvents,
        visibility: Visibility,
    ) -> None:
        self._inputs, self._question, self._planner, self._queue = inputs, question, planner, queue
        self._events, self._visibility = events, visibility
        self._explainer = Explainer(planner.framework, None if device_gaps(inputs.gaps) else planner)
        self._timeouts = TimeoutAdvisor(planner.framework, inputs.configuration.release)
        self.records = _records(inputs)
        self.stuck = StuckPods(self.records, _server(inputs), _sees_slices(inputs))
        self.refusals = Refusals(inputs, question, planner.scenario, self.records)
        self.notes: dict[str, list[NamespacedName]] = {}
        """Further warnings, each with the pods that it is about."""

    def has_new_chance(self, pod: Pod, outcome: Outcome) -> bool:
        """Whether a pod fits thanks to others that we have placed or deleted, unknown to the cluster's scheduler."""
        return bool(outcome.node) and self._queue.has_new_chance(pod)

    def forget(self, key: NamespacedName) -> None:
        """Drops the cluster's record of a pod whose name has gone to its successor."""
        self._events.pods.pop(key, None)
        self.records.pods.pop(key, None)

    def after_binding(self, key: NamespacedName) -> Reason | None:
        """What keeps a bound pod from running, or from going."""
        pod = self.records.pods.get(key)
        if pod is None or not pod.spec.node_name or pod.spec.node_name in self._planner.scenario.drained:
            return None
        if found := self.stuck.failure(key):
            return found
        if self._inputs.gaps and (gap := Gap(Event, pod.namespace)) in self._inputs.gaps and is_starting(pod):
            return permission_reason([gap])
        return None

    def failed_for_good(self) -> list[Pod]:
        """The pods that ended before they ran, which are stuck until they are replaced or their workload is edited."""
        written = {id_of(each): each for each in self._inputs.written_workloads() if isinstance(each, Workload)}

        def is_outdated(pod: Pod) -> bool:
            applied = (written[key] for key in self.records.owners_of(pod) if key in self._planner.scenario.applied)
            is_edited = any(not could_have_made(each, pod) for each in applied)
            return is_edited or pod.spec.node_name in self._planner.scenario.drained

        pods = (self.records.pods[key] for key in self.stuck.unreplaced)
        return [pod for pod in pods if not is_outdated(pod)]

    def finished(self, key: NamespacedName) -> PodPlan:
        """The answer for a pod that takes no part in the plan."""
        pod = self.records.pods[key]
        failure = (self.stuck.unreplaced.get(key) or self.stuck.failure(key)) if pod.finished else None
        reason = failure or _finished(pod)
        reasons = (reason,) if self._question.explain else None
        if pod.spec.node_name and pod.status.phase != "Failed":
            return PodPlan(*key, Verdict.FITS, "", pod.spec.node_name, {}, reasons)
        return PodPlan(*key, Verdict.ERROR, reason.message, pod.spec.node_name, {}, reasons)

    def restored(self, pod: Pod) -> PodPlan:
        """The answer for a pod that `Planner.restore` has taken."""
        key, node = pod.key, pod.spec.node_name
        if self._question.pod or key in self._planner.scenario.made_by or self.after_binding(key):
            return self.judged(pod, Outcome(Verdict.FITS, node=node))
        return PodPlan(*key, Verdict.FITS, "", node, {}, () if self._question.explain else None)

    def judged(self, pod: Pod, outcome: Outcome) -> PodPlan:
        explain, key = self._question.explain, pod.key
        if key not in self._queue.victims and (stuck := self.after_binding(key)):
            verdict = Verdict.UNDECIDED if stuck.code == "permission" else Verdict.ERROR
            node, held = self._events.pods[key].spec.node_name, outcome.allocations if pod.spec.node_name else {}
            return PodPlan(*key, verdict, stuck.message, node, held, (stuck,) if explain else None)
        reasons: list[Reason] = []
        if not (pod.spec.node_name and outcome.verdict is Verdict.FITS) or self._question.pod:
            outcome, reasons = self._placement(pod, outcome)
        if key not in self._queue.victims and (refusal := self.refusals.of_pod(pod)):
            if outcome.verdict is not Verdict.DOES_NOT_FIT:
                outcome, reasons = Outcome(refusal.verdict, refusal.reason.message), [refusal.reason]
            elif self._question.pod or key not in self._planner.scenario.made_by:  # else its workload says it
                reasons.append(refusal.reason)
        if by := self._queue.victims.get(key):
            reasons.insert(
                0, Reason("preempted", f"it is preempted by {by.full_name}, and its controller creates it again")
            )
        return PodPlan.of(key, outcome, tuple(reasons) if explain else None)

    def _placement(self, pod: Pod, outcome: Outcome) -> tuple[Outcome, list[Reason]]:
        """Our answer, squared with what is hidden and with the real scheduler's word."""
        explain, key = self._question.explain, pod.key
        hidden, said = self._visibility.hidden(pod, outcome), self._events.refusal(key)
        reasons = list(self._explainer.reasons(pod, outcome)) if explain and hidden.can_explain(outcome) else []
        if hidden.gaps:  # a fix is a promise too
            reasons = [structs.replace(each, fixes=()) for each in reasons]
        elif outcome.verdict is Verdict.FITS:
            reasons += self._cautions(self._planner.creation.admitted(pod)[0], outcome)
        elif outcome.victims:
            reasons.append(_preemption(self._planner.creation.admitted(pod)[0], outcome, "would preempt"))
        if explain or hidden.gaps or said:
            outcome, more = reconcile(outcome, Evidence(hidden, said, self._is_as_refused(pod, outcome)))
            if outcome.verdict is Verdict.DOES_NOT_FIT:
                reasons = [each for each in reasons if each.code != NOT_EVALUATED]
            reasons += filter(None, [*more, self._events.other_scheduler(key)])
            reasons = self.stuck.with_causes_of_shortage(self.records.pods.get(key, pod), reasons)
        return outcome, reasons

    def _is_as_refused(self, pod: Pod, outcome: Outcome) -> bool:
        """Whether the scheduler's last word on the pod still holds, for all that we can tell."""
        question = self._question
        is_other_scheduler = question.scheduler_config or question.policy != "default"
        is_changed = self._inputs.changed_kinds or question.what_if.changes_nodes or is_other_scheduler
        is_on_its_way = pod.status.nominated_node_name or any(unmet_bindings(outcome))
        return not (is_changed or is_on_its_way or self.has_new_chance(pod, outcome))

    def _cautions(self, pod: Pod, outcome: Outcome) -> Iterator[Reason]:
        if outcome.victims:
            yield _preemption(pod, outcome, "preempts")
        if outcome.fit and not outcome.fit.solution.first:
            self._note(pod, "the search budget ran out: the pod fits, but Kubernetes may pick other devices")
        if slow := self._timeouts.reason(pod, outcome):
            in_full = "".join([slow.message, *(f"\nto avoid it, {fix}" for fix in slow.fixes)])
            self._note(pod, "kube-scheduler will probably time out" if self._question.explain else in_full)
            yield slow
        is_asked = self._question.pod or not pod.spec.node_name
        if is_asked and (old := self.stuck.old_kubelet(pod, outcome.node)):
            self._note(pod, f"on {outcome.node}, {old.message}")
            yield old
        if self._question.pod and (without := self.stuck.without_devices(pod, self._planner.snapshot.classes)):
            yield without
        if self._question.explain and not pod.spec.node_name:
            yield from unmet_bindings(outcome)

    def _note(self, pod: Pod, text: str) -> None:
        self.notes.setdefault(text, []).append(pod.key)
