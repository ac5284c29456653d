"""Answers `plan` and `why` for gathered input."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

from msgspec import structs

from kubedevice.allocator.search import DEFAULT_BUDGET
from kubedevice.model.codec import content_key
from kubedevice.model.core import Event, Pod, PodSpec
from kubedevice.model.meta import Object
from kubedevice.model.phrases import some
from kubedevice.model.problems import InputError, did_you_mean, quoted
from kubedevice.model.workloads import DaemonSet, Workload
from kubedevice.placement.headroom import Headroom, headroom
from kubedevice.placement.outcome import Outcome, Verdict
from kubedevice.placement.planning import Planner
from kubedevice.placement.scenario import of_kind
from kubedevice.placement.what_if import WhatIf
from kubedevice.placement.why.explainer import Explainer
from kubedevice.placement.why.reason import Reason
from kubedevice.placement.why.timeouts import TimeoutAdvisor
from kubedevice.placement.workloads import Expander, controller_of, id_of
from kubedevice.questions.answers import Plan, PodPlan
from kubedevice.questions.gaps import Gap, can_see_devices, gaps_for, permission_reason, stands
from kubedevice.questions.history import History, Key, unmet_bindings
from kubedevice.questions.inputs import Inputs

Progress = Callable[[str, int, int], None]
"""Is told the stage, and how much of it is done of how much."""


@dataclass(frozen=True)
class Question:
    release: int
    budget: int = DEFAULT_BUDGET
    explain: bool = False
    pod: str = ""
    """The only one to report, as `name` or `namespace/name`."""
    headroom: bool = False
    what_if: WhatIf = field(default_factory=WhatIf)


def answer(inputs: Inputs, question: Question, progress: Progress) -> Plan:
    """Raises InputError."""
    if question.budget < 1:
        raise InputError("the budget must be at least 1")
    return _Answering(inputs, question, progress).plan()


class _Answering:
    def __init__(self, inputs: Inputs, question: Question, progress: Progress) -> None:
        self._inputs, self._question, self._progress = inputs, question, progress
        self._scenario = inputs.scenario(question.release, what_if=question.what_if)
        self._planner = Planner(self._scenario, question.budget)
        self._history = History(each.object for each in inputs.manifests.items)
        self._live = inputs.live_pods()
        self._explainer = Explainer(self._planner, thorough=not any(gaps_for(Pod(), inputs.gaps)))
        self._timeouts = TimeoutAdvisor(self._planner.placer, question.release)
        self._notes: dict[str, list[str]] = {}
        """Each warning with the pods that it is about."""

    def plan(self) -> Plan:
        wanted, found, turns = self._wanted(), dict[Key, PodPlan](), self._scenario.turns()
        reported = set(wanted)
        for done, pod in enumerate(turns):
            if len(found) == len(reported) and not self._question.headroom:
                break
            if not done % 16 or self._question.explain:
                self._progress("placing pods", done, len(turns))
            outcome = self._planner.decide(pod)
            if pod.key in reported:
                found[pod.key] = self._judged(pod, outcome)
            # On the cluster, a pod that the scheduler has refused holds nothing.
            is_passed_over = self._question.explain and pod.key in self._live and self._history.refusal(pod.key)
            if outcome.verdict is Verdict.FITS and not is_passed_over:
                self._planner.commit(pod, outcome)
        pods = tuple(found.get(key) or self._finished(key) for key in wanted)
        room = tuple(self._headroom()) if self._question.headroom else None
        notes = [f"{some(names)}: {text}" for text, names in self._notes.items()]
        return Plan(pods, room, (*self._scenario.warnings, *self._gap_warnings(), *notes))

    def _gap_warnings(self) -> list[str]:
        hidden = [gap for gap in self._inputs.gaps if gap.namespace and gap.kind in (Pod, Event)]
        if Gap(Pod) in self._inputs.gaps:
            return [permission_reason([Gap(Pod), *hidden]).message]
        return [permission_reason(hidden).message] if hidden else []

    def _wanted(self) -> list[Key]:
        """Of a live cluster's pods, only those in trouble."""
        if self._question.pod:
            return [self._named_pod(self._question.pod)]
        inputs, history = self._inputs, self._history
        return [
            pod.key
            for pod in self._scenario.pods
            if pod.key not in self._live
            or (
                (not pod.spec.node_name or (self._question.explain and history.failure(pod.key)))
                and (pod.namespace == inputs.namespace or not inputs.is_namespace_chosen)
            )
        ]

    def _named_pod(self, text: str) -> Key:
        namespace, _, name = text.removeprefix("pod/").removeprefix("pods/").rpartition("/")
        known = dict.fromkeys([*(pod.key for pod in self._scenario.pods), *self._history.pods])
        if (key := (namespace or self._inputs.namespace, name)) in known:
            return key
        namesakes = [each for each in known if each[1] == name]
        if len(namesakes) == 1 and not namespace and not self._inputs.is_namespace_chosen:
            return namesakes[0]
        hint = did_you_mean("/".join(key), map("/".join, namesakes or known))
        if namesakes:
            hint = f"; there is one in the namespace {some([each[0] for each in namesakes])}"
        if Gap(Pod, key[0]) in self._inputs.gaps:
            hint = f": {permission_reason([Gap(Pod, key[0])]).message}"
        raise InputError(f"there is no pod {quoted('/'.join(key))}{hint}")

    def _finished(self, key: Key) -> PodPlan:
        pod = self._history.pods[key]
        state = f"has ended ({pod.status.phase})" if pod.finished else "is being deleted, or belongs to a removed node"
        reason = self._history.failure(key) or Reason("finished", f"the pod {state}, and waits for nothing")
        verdict = Verdict.FITS if reason.code == "finished" and pod.spec.node_name else Verdict.ERROR
        return PodPlan(
            *key, verdict, "" if verdict is Verdict.FITS else reason.message, pod.spec.node_name, {}, (reason,)
        )

    def _judged(self, pod: Pod, outcome: Outcome) -> PodPlan:
        explain = self._question.explain
        stuck = explain and (self._history.failure(pod.key) or self._history.bypass(pod.key, self._scenario.claims))
        if stuck and stuck.nodes[0] not in self._question.what_if.without:
            held = outcome.allocations if pod.spec.node_name else {}
            return PodPlan(*pod.key, Verdict.ERROR, stuck.message, stuck.nodes[0], held, (stuck,))
        gaps = gaps_for(pod, self._inputs.gaps) if self._inputs.gaps and not pod.spec.node_name else []
        is_certain = not gaps or stands(outcome, gaps)
        reasons: list[Reason] = []
        if outcome.verdict is Verdict.FITS:
            reasons += self._cautions(pod, outcome) if is_certain else []
        elif explain and (is_certain or can_see_devices(gaps)):
            reasons += self._explainer.reasons(pod, outcome)
        said = self._history.refusal(pod.key) if explain or gaps else None
        if said and (not is_certain or outcome.verdict is Verdict.FITS):
            reasons.append(said)
        if gaps:
            reasons.insert(len(reasons) if is_certain else 0, permission := permission_reason(gaps))
            if not is_certain:
                verdict = Verdict.DOES_NOT_FIT if said and pod.key in self._live else Verdict.UNDECIDED
                outcome = Outcome(verdict, permission.message + (f"; {said.message}" if said else ""))
        return PodPlan.of(pod.key, outcome, tuple(reasons) if explain else None)

    def _cautions(self, pod: Pod, outcome: Outcome) -> Iterator[Reason]:
        if outcome.offer and not outcome.offer.solution.first:
            self._note(pod, "the search budget ran out: the pod fits, but Kubernetes may pick other devices")
        if slow := self._timeouts.reason(pod, outcome):
            advice = () if self._question.explain else slow.fixes
            self._note(pod, "".join([slow.message, *(f"\nto avoid it, {fix}" for fix in advice)]))
            yield slow
        if self._question.explain and not pod.spec.node_name:
            yield from unmet_bindings(outcome)

    def _note(self, pod: Pod, text: str) -> None:
        self._notes.setdefault(text, []).append(pod.full_name)

    def _headroom(self) -> Iterator[Headroom]:
        subjects = list(self._growing())
        for done, (owner, spec) in enumerate(subjects):
            tick = partial(self._progress, "headroom", done, len(subjects))
            gaps = gaps_for(Pod(owner.metadata), self._inputs.gaps)
            more, limit = (0, permission_reason(gaps)) if gaps else headroom(self._planner, owner.namespace, spec, tick)
            yield Headroom(type(owner).__name__, owner.namespace, owner.name, more, limit)

    def _growing(self) -> Iterator[tuple[Object, PodSpec]]:
        """The workloads in the files, and one of each kind of pod that has none there. Else the cluster's pods."""
        objects = [each.object for each in self._inputs.written()]
        if not any(isinstance(each, Pod | Workload) for each in objects):
            objects = [pod for pod in self._history.pods.values() if pod.spec.resource_claims]
        workloads = of_kind(Workload, objects)
        declared, expander, seen = set(map(id_of, workloads)), Expander(workloads, [], []), set()
        for each in objects:
            if isinstance(each, Workload) and not isinstance(each, DaemonSet) and controller_of(each) not in declared:
                yield each, each.pod_source[1].template.spec
            elif isinstance(each, Pod) and not each.finished:
                owner = expander.workload_of(each)
                if owner not in declared and not (owner and owner[0] in ("DaemonSet", "Node")):
                    key = owner or (each.namespace, content_key(structs.replace(each.spec, node_name="", volumes=())))
                    if key not in seen:
                        seen.add(key)
                        yield each, each.spec
