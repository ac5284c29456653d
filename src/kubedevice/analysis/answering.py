"""One pass over the pods: which are asked about, and what becomes of each."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from msgspec import structs

from kubedevice.analysis.answers import Drain, Move, Plan, PodPlan, WorkloadPlan
from kubedevice.analysis.headroom_subjects import WholeJob, headroom_subjects
from kubedevice.analysis.ignored_annotations import ignored_annotations
from kubedevice.analysis.inputs import Inputs
from kubedevice.analysis.job_reasons import JobReasons
from kubedevice.analysis.named_workload import named_workload
from kubedevice.analysis.permissions import Gap, Visibility, permission_reason
from kubedevice.analysis.pod_events import PodEvents
from kubedevice.analysis.pod_verdicts import PodVerdicts
from kubedevice.analysis.question import Question
from kubedevice.analysis.workload_verdicts import WorkloadVerdicts
from kubedevice.manifests.files import InputFile
from kubedevice.manifests.findings import Origin
from kubedevice.manifests.loader import Manifest
from kubedevice.model.core import Pod
from kubedevice.model.kinds import kind_of
from kubedevice.model.meta import NamespacedName, Object, ObjectMeta
from kubedevice.model.phrases import some
from kubedevice.model.policy import PriorityClass
from kubedevice.model.problems import InputError, did_you_mean, quoted
from kubedevice.model.releases import Release
from kubedevice.scheduling.outcome import NOT_EVALUATED, Verdict
from kubedevice.scheduling.profile import Profile
from kubedevice.simulation.headroom import Headroom, headroom
from kubedevice.simulation.planner import Planner
from kubedevice.simulation.queue import SchedulingQueue
from kubedevice.simulation.reason import Reason
from kubedevice.simulation.why.siblings import siblings_in
from kubedevice.simulation.workloads import uses_devices

if TYPE_CHECKING:
    from kubedevice.analysis.make_room import RoomMaker


Progress = Callable[[str, int, int], None]
"""Is told the stage, and how much of it is done of how much."""


def reported_pods(
    inputs: Inputs, pods: Sequence[Pod], is_in_trouble: Callable[[NamespacedName], bool]
) -> list[NamespacedName]:
    """All in the files. Of a live cluster's, only those that wait or are in trouble."""
    live = inputs.live_pods()
    return [
        key
        for pod in pods
        if (key := pod.key) not in live
        or ((not pod.spec.node_name or is_in_trouble(key)) and inputs.shows(pod.namespace))
    ]


def named_pod(text: str, inputs: Inputs, known: Collection[NamespacedName]) -> NamespacedName:
    """Finds the pod that the user names. Raises InputError."""
    namespace, _, name = text.removeprefix("pod/").removeprefix("pods/").rpartition("/")
    if (key := (namespace or inputs.namespace, name)) in known:
        return key
    namesakes = [each for each in known if each[1] == name]
    if len(namesakes) == 1 and not namespace and not inputs.is_namespace_chosen:
        return namesakes[0]
    full_name = quoted("/".join(key))
    if Gap(Pod, key[0]) in inputs.gaps or (Gap(Pod) in inputs.gaps and key[0] != inputs.namespace):
        raise InputError(f"cannot see the pod {full_name}: {permission_reason([Gap(Pod)]).message}; try -n {key[0]}")
    hint = did_you_mean("/".join(key), map("/".join, known))
    hint = f"; there is one in the namespace {some([each[0] for each in namesakes])}" if namesakes else hint
    raise InputError(f"there is no pod {full_name}{hint}")


def _profiles(file: InputFile | None, release: Release) -> tuple[Mapping[str, Profile] | None, Sequence[str]]:
    """Those of a KubeSchedulerConfiguration, and warnings about it. Raises InputError."""
    if file is None:
        return None, ()
    from kubedevice.analysis.scheduler_config import parse_scheduler_config

    return parse_scheduler_config(file, release)


def _only(named: WorkloadPlan, plan: Plan) -> Plan:
    """The part of a plan that is about one workload. What the plan says of it counts, if it says anything."""
    key = named.kind, named.namespace, named.name
    workload = next((each for each in plan.workloads if (each.kind, each.namespace, each.name) == key), named)
    members = {(workload.namespace, name) for name in workload.pods}
    pods = tuple(pod for pod in plan.pods if (pod.namespace, pod.name) in members)
    return structs.replace(plan, pods=pods, workloads=(workload,), not_asked_about=frozenset())


class Answering:
    """Places the pods of input that `in_release` has prepared, once."""

    def __init__(self, inputs: Inputs, question: Question, progress: Progress, planner: Planner | None = None) -> None:
        self._workload = named_workload(question.pod, inputs)
        if self._workload:
            inputs = replace(inputs, namespace=self._workload.namespace, is_namespace_chosen=True)
            question = replace(question, pod="")
        self._inputs, self._question, self._progress = inputs, question, progress
        profiles, warnings = _profiles(question.scheduler_config, inputs.configuration.release)
        if planner is None:
            scenario = inputs.scenario(what_if=question.what_if, needs_pods=not inputs.manifests.unexpanded)
            planner = Planner(scenario, question.budget, profiles, question.policy)
        self.planner, self._scenario = planner, planner.scenario
        self._events = PodEvents(each.object for each in inputs.manifests.items)
        self._live = inputs.live_pods()
        self._visibility = Visibility(inputs.gaps, self.planner.snapshot.listers, self._scenario.pods)
        self._warnings = [*warnings, *self._scenario.warnings]
        within = question.within or ("" if question.gang else None)
        if within is not None and (question.pod or self._workload):
            self._scenario.asked_about = (self._scenario.asked_about or set()) | self._pods_of_named()
        self._queue = SchedulingQueue(self.planner, within)
        self._edited_namespaces = {key[1] for key in self._scenario.applied & self._scenario.rollouts.keys()}
        self._verdicts = PodVerdicts(inputs, question, self.planner, self._queue, self._events, self._visibility)
        self._jobs = JobReasons(self._queue, self._visibility) if question.explain else None
        self.room_maker: RoomMaker | None = None
        if question.make_room:
            from kubedevice.analysis import make_room

            stuck = self._verdicts.stuck
            self.room_maker = make_room.RoomMaker(inputs, self._queue, self._visibility, stuck, question.kubectl)

    def _asked_about(self, reported: set[NamespacedName]) -> Collection[NamespacedName]:
        """As far as that is known before any pod is placed."""
        if self._workload:
            return self._pods_of_named()
        return reported if self._question.pod or self._scenario.asked_about is None else self._scenario.asked_about

    def _pods_of_named(self) -> set[NamespacedName]:
        """Those of the workload that is named, or whose pod is."""
        pods, owner_of = self._scenario.pods, siblings_in(self.planner).owner_of
        if self._workload:
            owners = {self._scenario.top_of(self._workload)}
        else:
            named = self._wanted()
            owners = {owner_of(pod) for pod in pods if pod.key in named}
        return {pod.key for pod in pods if owner_of(pod) in owners}

    def plan(self) -> Plan:
        wanted = self._wanted()
        # A drain is judged by all the pods that it displaces, in whichever namespace.
        found = self._answers({*wanted, *(self._scenario.displaced.keys() & (self._scenario.asked_about or ()))})
        moves, drain = self._drain(found)
        for key in found.keys() & self._queue.victims.keys():
            found[key] = structs.replace(found[key], preempted_by=self._queue.victims[key].full_name)
        pods = self._in_order(wanted, found)
        workloads = WorkloadVerdicts(self._inputs, self._queue, pods, self._question.explain)
        room = tuple(self._headroom(workloads)) if self._question.headroom else None
        if not pods and not self._scenario.pods and room is None and not self._live and self._inputs.written_pods():
            self._warnings.append("nothing to place: the pods have ended or are being deleted, or there are 0 replicas")
        if hidden := [gap for gap in self._inputs.gaps if gap.kind is Pod]:
            self._warnings.append(permission_reason(hidden).message)
        self._warnings += (*self.planner.snapshot.listers.warnings(), *self._ignored_annotations())
        warnings = tuple(dict.fromkeys([*self._warnings, *self._notes()]))
        if self._question.pod:
            plan = Plan((self._named(wanted[0], found, workloads),), room, warnings, moves=moves, drain=drain)
            return self._jobs.added_to(plan) if self._jobs else plan
        others = workloads.not_asked_about(self._queue.victims)
        plan = Plan(pods, room, warnings, tuple(workloads.plans.values()), others, moves=moves, drain=drain)
        plan = self._verdicts.refusals.added_to(plan)
        plan = self._jobs.added_to(plan) if self._jobs else plan
        return _only(workloads.plan_of(self._workload), plan) if self._workload else plan

    def _drain(self, found: dict[NamespacedName, PodPlan]) -> tuple[tuple[Move, ...] | None, Drain | None]:
        """Plays the drain, if there is one, and corrects the answers for the pods that it does not move."""
        if not self._scenario.drained:
            return None, None
        from kubedevice.analysis.drain import answer_drain

        drained = answer_drain(self._inputs, self._question, self._queue, found)
        found |= drained.corrected
        self._warnings += drained.warnings
        return drained.moves, drained.drain

    def _in_order(self, wanted: list[NamespacedName], found: dict[NamespacedName, PodPlan]) -> tuple[PodPlan, ...]:
        """The pods that are wanted, those that rollouts create, and victims. A pod that is deleted is left out."""
        queue = self._queue
        gone = {pod.key for pod in queue.rollouts.deleted} - queue.rollouts.created.keys()
        others = sorted(found.keys() - wanted)
        keys = dict.fromkeys([*wanted, *(key for key in queue.rollouts.created if key in found), *others])
        return tuple(found.get(key) or self._verdicts.finished(key) for key in keys if key not in gone)

    def _named(self, key: NamespacedName, found: dict[NamespacedName, PodPlan], workloads: WorkloadVerdicts) -> PodPlan:
        """The answer for the pod that is named, with what its workload's rollout means for it."""
        queue = self._queue
        pod = next((each for each in queue.remaining_pods() if each.key == key), None)
        if not pod and any(each.key == key for each in queue.rollouts.deleted):
            reason = Reason("deleted", "its controller deletes it, to replace it or to scale down")
            answer = found.get(key) or PodPlan(*key, Verdict.DOES_NOT_FIT, reason.message)
        else:
            answer = found.get(key) or self._verdicts.finished(key)
            if not pod or answer.fits or (owner := workloads.owner_of(pod)) not in queue.rollouts.controllers:
                return answer
            if not (own := workloads.own_reason(owner)):
                return answer
            reason = own
        return structs.replace(answer, reasons=(reason, *(answer.reasons or ())))

    def _ignored_annotations(self) -> Iterator[str]:
        scenario, gangs = self._scenario, self._queue.gangs
        written = (each for each in self._inputs.written_pods() if not each.metadata.resource_version)
        new = (pod for pod in scenario.pods if pod.metadata.annotations and pod.key not in scenario.stored)
        pods = ((scenario.made_by.get(pod.key, pod), pod) for pod in new if pod.key not in scenario.displaced)
        return ignored_annotations(written, pods, gangs.declared if gangs else ())

    def _notes(self) -> Iterator[str]:
        """They are about the choice of devices, so those on other pods matter only to a question that involves any."""
        asked = self._scenario.asked_about
        are_all_wanted = (
            asked is None or bool(self._queue.rollouts.created) or bool(self._question.pod) or self._question.headroom
        )
        if are_all_wanted or any(uses_devices(pod) for pod in self._scenario.pods if pod.key in (asked or ())):
            for text, keys in self._verdicts.notes.items():
                yield f"{some(['/'.join(key) for key in keys])}: {text}"

    def _wanted(self) -> list[NamespacedName]:
        if self._question.pod:
            known = dict.fromkeys([*(pod.key for pod in self._scenario.pods), *self._events.pods])
            return [named_pod(self._question.pod, self._inputs, known)]
        pods = [*self._scenario.pods, *self._verdicts.failed_for_good()]
        if self._question.only_pending:
            pods = [pod for pod in pods if pod.status.phase in ("", "Pending")]
        return reported_pods(self._inputs, pods, lambda key: self._verdicts.after_binding(key) is not None)

    def _answers(self, reported: set[NamespacedName]) -> dict[NamespacedName, PodPlan]:
        """Judges each pod that is reported, or is a victim, against the state in which it has its last turn."""
        found: dict[NamespacedName, PodPlan] = {}
        queue, pods, explain = self._queue, self._scenario.pods, self._question.explain
        # A later pod may still preempt one that is reported.
        may_preempt = len({(pod.priority, pod.spec.priority_class_name) for pod in pods}) > 1
        may_preempt |= any(each.global_default for each in self.planner.snapshot.listers.list(PriorityClass))
        rollouts = self._scenario.rollouts.values()
        queue.rollouts.failing = {
            pod.key for each in rollouts for pod in (*each.new.pods, *each.leaving) if self._fails(pod)
        }
        # Why a rollout stops shows in its other pods.
        reported |= {x.key for each in rollouts for y in (*each.old, each.new) for x in y.pods if self._waits(x)}
        needs_every_turn = self._question.headroom or may_preempt or rollouts
        if self._jobs:
            self._jobs.explain(reported)
        if self.room_maker:
            queue.before_waiting = partial(self.room_maker.make_room, self._asked_about(reported), found)
        for pod in queue:
            # Bound pods come first, and their workloads count them even if no pod is reported.
            if len(found) >= len(reported) and not needs_every_turn and not pod.spec.node_name:
                break
            if pod.key in queue.rollouts.created:
                self._verdicts.forget(pod.key)
                if self._is_shown(pod):
                    reported.add(pod.key)
            if queue.restore(pod):
                if (key := pod.key) in reported:
                    found[key] = self._verdicts.restored(pod)
                continue
            self._progress("placing pods", max(0, len(pods) - len(queue) - 1), len(pods))
            outcome, key = queue.review(pod, self.planner.decide(pod)), pod.key
            if (key in reported or key in queue.victims) and not queue.will_retry(outcome):
                found[key] = self._verdicts.judged(pod, outcome)
            # On the cluster, a pod that the scheduler has refused holds nothing, unless it has preempted others.
            is_refused = key in self._live and self._events.refusal(key) and not pod.status.nominated_node_name
            is_refused = is_refused and not self._verdicts.has_new_chance(pod, outcome)
            if outcome.node and not (is_refused and (explain or key not in found or not found[key].fits)):
                self.planner.commit(pod, outcome)
                if outcome.victims and key in found:  # what is hidden may leave them in doubt too
                    outcome = replace(outcome, verdict=found[key].verdict)
                for victim, last in queue.placed(pod, outcome).items():
                    found[victim] = PodPlan.of(victim, last, (Reason("preempted", last.message),) if explain else None)
            else:
                if self._jobs and key in reported:
                    self._jobs.refused(pod, outcome)
                self.planner.leave_pending(pod)
                queue.refused(pod, outcome)
        for key, (pod, outcome, _) in queue.unschedulable.items():
            if key in reported or key in queue.victims:
                found[key] = self._verdicts.judged(pod, outcome)
        return found

    def _fails(self, pod: Pod) -> bool:
        reason = self._verdicts.after_binding(pod.key)
        return reason is not None and reason.code != "permission"

    def _waits(self, pod: Pod) -> bool:
        return (not pod.spec.node_name or self._fails(pod)) and self._is_shown(pod)

    def _is_shown(self, pod: Pod) -> bool:
        return self._inputs.shows(pod.namespace) or pod.namespace in self._edited_namespaces

    def _headroom(self, workloads: WorkloadVerdicts) -> Iterator[Headroom]:
        """For what the files hold, or else for the cluster's pods that use devices."""
        shown = (pod for pod in self._events.pods.values() if self._inputs.shows(pod.namespace))
        objects = self._inputs.written_pods() or [pod for pod in shown if uses_devices(pod)]
        subjects = headroom_subjects(objects, self._queue)
        for done, subject in enumerate(subjects):
            _, owner, model = subject if not isinstance(subject, WholeJob) else subject.first
            unit = subject.unit if isinstance(subject, WholeJob) else "pod"
            (tick := partial(self._progress, "headroom", done, len(subjects)))()
            if gaps := self._visibility.gaps_for(
                Pod(ObjectMeta(namespace=owner.namespace, labels=model.metadata.labels), model.spec)
            ):
                yield Headroom(*subject.id, 0, False, permission_reason(gaps), unit)
            elif bar := workloads.bars_headroom(owner):
                is_exact = bar.code not in (NOT_EVALUATED, "rollout-paused")
                yield Headroom(*subject.id, 0, is_exact, bar, unit)
            elif isinstance(subject, WholeJob):
                from kubedevice.analysis.job_headroom import job_headroom

                yield job_headroom(subject, self._scenario.others, self._with_more)
            else:
                yield headroom(self.planner, subject, tick)

    def _with_more(self, objects: Sequence[Object]) -> Plan:
        """The plan for the input with those objects at its end."""
        origin, manifests = Origin(InputFile("<headroom>", ""), False, ()), self._inputs.manifests
        more = (Manifest(each, origin, kind_of(type(each)).api_version()) for each in objects)
        inputs = replace(self._inputs, manifests=replace(manifests, items=[*manifests.items, *more]))
        question = replace(self._question, headroom=False, explain=False)
        return Answering(inputs, question, lambda *_: None).plan()
