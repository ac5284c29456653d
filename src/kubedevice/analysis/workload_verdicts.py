"""Gives each workload its verdict from those of its pods and its rollout, and says what the question is about."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property

from msgspec.structs import replace

from kubedevice.analysis.answers import PodPlan, WorkloadPlan
from kubedevice.analysis.idle_devices import idle_devices
from kubedevice.analysis.inputs import Inputs
from kubedevice.analysis.permissions import Gap, device_gaps, permission_reason
from kubedevice.analysis.rollout_verdicts import Ending, RolloutVerdicts
from kubedevice.analysis.stuck.workloads import job_failure
from kubedevice.model.core import Pod
from kubedevice.model.custom_kinds import CustomWorkload
from kubedevice.model.meta import NamespacedName, Object
from kubedevice.model.phrases import counted
from kubedevice.model.workloads import CronJob, Workload
from kubedevice.scheduling.outcome import NOT_EVALUATED, Verdict
from kubedevice.simulation.applying import is_recreated_by_helm
from kubedevice.simulation.queue import SchedulingQueue
from kubedevice.simulation.queued_workloads import queued_rollouts, suspended_in_queues
from kubedevice.simulation.reason import Reason
from kubedevice.simulation.scenario import of_kind
from kubedevice.simulation.workloads import Expander, WorkloadId, id_of

_WORST_FIRST = (Verdict.DOES_NOT_FIT, Verdict.ERROR, Verdict.UNDECIDED, Verdict.FITS)


class WorkloadVerdicts:
    """The answers for the workloads, once the queue is empty and the pods have theirs."""

    def __init__(self, inputs: Inputs, queue: SchedulingQueue, pods: Sequence[PodPlan], explain: bool) -> None:
        self._inputs, self._queue, self._explain = inputs, queue, explain
        self._scenario = scenario = queue.planner.scenario
        self._answers = {(each.namespace, each.name): each for each in pods}
        self._failing = {key: each for key, each in self._answers.items() if each.verdict is not Verdict.FITS}
        self._workloads = {id_of(each): each for each in of_kind(Workload, scenario.others)}
        self._replaced = {id_of(each): each for each in scenario.replaced}
        self._expander = Expander(list(self._workloads.values()), [], [])
        self._rollouts = RolloutVerdicts(queue, self._answers, not device_gaps(inputs.gaps))
        self._pods: dict[WorkloadId, list[Pod]] = defaultdict(list)
        for pod in queue.remaining_pods():
            if owner := self.owner_of(pod):
                self._pods[owner].append(pod)
        outdated = (
            x for each in queue.rollouts.controllers.values() if not each.rollout.is_held for x in each.outdated()
        )
        self._still_running = {each.pod.key for each in outdated if self._fits(each.pod)}
        """The old pods that rollouts have not got to. They are not what their workloads want."""
        self._wanted = Counter[WorkloadId]()
        for key, number in scenario.wanted.items():
            self._wanted[scenario.top_of(self._workloads[key])] += number
        self._applied = {scenario.top_of(self._workloads[key]) for key in scenario.applied}
        for job in scenario.jobs.values():
            self._wanted[scenario.top_of(job.workload)] += job.wanted
        self._applied |= {scenario.top_of(each.workload) for each in scenario.jobs.values() if each.is_applied}
        self._spare = queue.gangs.spare if queue.gangs else set()
        self._gang_reasons: dict[WorkloadId, dict[Reason, None]] = defaultdict(dict)
        self._endings = dict([*self._gang_causes(), *self._own_causes()])
        self._is_about_new = scenario.asked_about is not None or not all(inputs.manifests.unexpanded.values())
        for key, controller in queue.rollouts.controllers.items():
            if key not in self._endings and (key in self._applied or inputs.shows(key[1])):
                self._endings[key] = self._rollouts.ending(controller, key in self._applied or not self._is_about_new)
        self.plans = {key: self._plan(key) for key in self._reported()}
        """In input order."""

    def owner_of(self, obj: Object) -> WorkloadId | None:
        """The top owner of a pod or of a workload."""
        scenario = self._scenario
        if not isinstance(obj, Pod):
            return scenario.top_of(obj) if isinstance(obj, Workload | CustomWorkload) else None
        if not scenario.made_by and not scenario.jobs:
            return self._expander.top_owner(obj)
        if workload := scenario.made_by.get(key := obj.key):
            return scenario.top_of(workload)
        owner = scenario.job_of.get(key) or self._expander.top_owner(obj)
        return scenario.top_of(scenario.jobs[owner].workload) if owner in scenario.jobs else owner

    def plan_of(self, workload: Workload | CustomWorkload) -> WorkloadPlan:
        """The answer for a failed Job, or else for the top owner, even if that simply runs and is not among `plans`."""
        return self._plan(
            id_of(workload)
            if isinstance(workload, Workload) and job_failure(workload)
            else self._scenario.top_of(workload)
        )

    def _gang_causes(self) -> Iterator[tuple[WorkloadId, Ending]]:
        """The gangs that do not start. Each workload's worst comes last, and of those its first."""
        placements = list(self._queue.gangs.placements.values()) if self._queue.gangs else []
        for each in sorted(placements, key=lambda each: _WORST_FIRST.index(each.decision.verdict))[::-1]:
            decision = each.decision
            pods = [pod for pod in each.gang.pods if pod.key in self._answers]
            pods = [pod for pod in pods if pod.key not in each.placed] if decision.holds else pods
            for key in filter(None, dict.fromkeys(map(self.owner_of, pods))):
                self._gang_reasons[key] = dict.fromkeys(each.reasons) | self._gang_reasons[key]
                if not decision.fits:
                    yield key, Ending.because(decision.verdict, decision.code, decision.message)

    def _own_causes(self) -> Iterator[tuple[WorkloadId, Ending]]:
        """What settles a verdict whatever the pods do. A later one for the same workload wins."""
        for key in self._inputs.manifests.unexpanded:
            message = f"we cannot expand a {key[0]} to its pods; in its place, give the pods or Jobs that it makes"
            yield key, Ending.because(Verdict.UNDECIDED, NOT_EVALUATED, message)
        suspended = (each for each in suspended_in_queues(self._scenario) if self._inputs.shows(each[0].namespace))
        for subject, held in (*queued_rollouts(self._scenario), *suspended):
            yield self.owner_of(subject) or id_of(subject), Ending.because(held.verdict, held.code or "", held.message)
        for job in self._scenario.jobs.values():
            if (found := job.outcome) and (job.is_applied or self._inputs.shows(job.workload.namespace)):
                key = self._scenario.top_of(job.workload)
                yield key, Ending.because(found.verdict, found.code or NOT_EVALUATED, found.message)
        for key in sorted(self._scenario.applied) if self._inputs.gaps else ():
            if gap := self._hidden_original(key):
                message = f"we cannot tell whether it is edited: {permission_reason([gap]).message}"
                yield key, Ending.because(Verdict.UNDECIDED, "permission", message)
        for key, message in self._scenario.refused_edits.items():
            yield key, Ending.because(Verdict.DOES_NOT_FIT, "immutable-field", message)

    def _hidden_original(self, key: WorkloadId) -> Gap | None:
        """Its pods do not show every edit, so what hides the stored workload leaves it open whether they stay."""
        workload, rollout = self._workloads[key], self._scenario.rollouts.get(key)
        if isinstance(workload, CronJob) or (rollout and rollout.old and not rollout.new.pods):
            return None
        if not any(pod.key in self._scenario.stored for pod in self._pods.get(key, ())):
            return None
        return next((gap for gap in self._inputs.gaps if gap == Gap(type(workload), key[1])), None)

    def _reported(self) -> Iterator[WorkloadId]:
        """All in the files. Of a live cluster's, those with a pod that is reported or a rollout that is under way."""
        keys = dict.fromkeys(map(self._scenario.top_of, self._inputs.written_workloads()))
        keys |= {key: None for key, pods in self._pods.items() if any(pod.key in self._answers for pod in pods)}
        keys |= {key: None for key, ending in self._endings.items() if ending.message}
        return iter(keys)

    def _plan(self, key: WorkloadId) -> WorkloadPlan:
        ending, controller = self._endings.get(key, Ending()), self._queue.rollouts.controllers.get(key)
        if failure := self._failure(key):
            ending = Ending(Verdict.ERROR, failure.message, failure)
        members = self._pods.get(key, [])
        pods = [pod for pod in members if not pod.metadata.deletion_timestamp]
        counted_pods = [each.pod for each in controller.kept()] if controller else pods
        pods = [pod for pod in pods if pod.key not in self._still_running] if self._still_running else pods
        wanted = self._wanted.get(key, len(pods))
        placed = 0 if key in self._scenario.refused_edits else min(wanted, sum(map(self._fits, counted_pods)))
        verdict, message = ending.verdict, ending.message
        # A gang may start without any pod of one of its workloads.
        spare = sum(pod.key in self._spare for pod in members) if placed and self._spare else 0
        members = [pod for pod in members if pod.key not in self._spare] if spare else members
        if verdict is Verdict.FITS or (verdict is Verdict.UNDECIDED and controller):
            worst = min(self._unfit(members), key=lambda each: _WORST_FIRST.index(each.verdict), default=None)
            if worst and _WORST_FIRST.index(worst.verdict) < _WORST_FIRST.index(verdict):
                verdict, message = worst.verdict, f"{worst.name}: {worst.message}"
        if verdict is Verdict.FITS and placed + spare < wanted:
            verdict, message = Verdict.UNDECIDED, f"it lacks {counted(wanted - placed, 'pod')} that we have not tried"
        elif verdict is Verdict.FITS and spare:
            message = f"its gang starts with {placed} of {counted(wanted, 'pod')}, and the rest wait"
        reasons = list(self._gang_reasons.get(key, ()))
        if ending.reason and all(each.code != ending.reason.code for each in reasons):
            reasons.insert(0, ending.reason)
        return WorkloadPlan(
            *key,
            verdict,
            None if key in self._inputs.manifests.unexpanded else wanted,
            placed,
            tuple([pod.metadata.name for pod in pods]),
            message,
            tuple(reasons) if self._explain else None,
            tuple(controller.deleted) if controller else (),
            self._idle(key, pods) if placed and verdict is Verdict.DOES_NOT_FIT else {},
        )

    def _failure(self, key: WorkloadId) -> Reason | None:
        """Applying a manifest to a job that has failed does not start it again, unless Helm deletes it first."""
        job = self._scenario.jobs.get(key)
        found = job.workload if job else self._workloads.get(key)
        stored = self._replaced.get(key, found) if found and not is_recreated_by_helm(found) else found
        if isinstance(stored, CustomWorkload) and stored.has_failed:
            failure: Reason | None = Reason(
                "finished", f"the {key[0]} has ended ({stored.ended_as}), and creates no more pods"
            )
        else:
            failure = job_failure(stored) if isinstance(stored, Workload) else None
        if failure and stored is not found:
            return replace(failure, message=f"{failure.message}; delete it and create it again")
        return failure

    def _idle(self, key: WorkloadId, pods: Sequence[Pod]) -> dict[str, int]:
        """The replicas of a service each work by themselves, and those of a job wait for each other."""
        is_job = key[0] in ("Job", "CronJob") or (key in self._scenario.jobs and key[0] != "InferenceService")
        return idle_devices(pods, self._answers, self._queue.planner.snapshot) if is_job else {}

    def _fits(self, pod: Pod) -> bool:
        if (key := pod.key) in self._failing:
            return False
        return bool(pod.spec.node_name) or key in self._answers or key in self._queue.planner.snapshot.node_of

    def _unfit(self, pods: Sequence[Pod]) -> list[PodPlan]:
        return [answer for pod in pods if (answer := self._failing.get(pod.key))]

    def own_reason(self, key: WorkloadId | None) -> Reason | None:
        """The cause that lies with the workload rather than with one of its pods."""
        return self._endings[key].reason if key in self._endings else None

    def bars_headroom(self, subject: Object) -> Reason | None:
        """Why no further pod like the subject's can be promised, whatever room is left."""
        if own := self.own_reason(self.owner_of(subject) or id_of(subject)):
            return Reason(NOT_EVALUATED if own.code == "permission" else own.code, own.message)
        for key in self._of_unknown_size:
            return Reason(NOT_EVALUATED, f"the {key[0]} {key[1]}/{key[2]} is undecided, and may take the room")
        return None

    @cached_property
    def _of_unknown_size(self) -> list[WorkloadId]:
        """The undecided workloads whose pods we have not all placed."""
        new = [key for key, is_stored in self._inputs.manifests.unexpanded.items() if not is_stored]
        new += (key for key, job in self._scenario.jobs.items() if job.is_applied and job.is_of_unknown_size)
        rolling = (key for key, each in self._queue.rollouts.controllers.items() if not each.is_complete())
        return new + [key for key in rolling if key in self.plans and self.plans[key].verdict is Verdict.UNDECIDED]

    def not_asked_about(self, victims: Collection[NamespacedName]) -> frozenset[tuple[str, ...]]:
        """The question is about what is new, edited or displaced, or else about whatever waits or is stuck."""
        scenario, created = self._scenario, self._queue.rollouts.created
        running = {pod.key for pod in scenario.pods if pod.spec.node_name} | (scenario.early & scenario.stored)
        running = (running | scenario.daemons) - created.keys()
        if self._is_about_new:
            asked = {key for key, pod in created.items() if self.owner_of(pod) in self._applied}
            asked |= scenario.asked_about or set()
        else:
            asked = self._answers.keys() - running | self._failing.keys()
        asked -= running.intersection(victims) | self._still_running
        others: set[tuple[str, ...]] = {*(self._answers.keys() - asked)}
        return frozenset(others | {key for key in self.plans if not self._has_a_say(key, asked)})

    def _has_a_say(self, key: WorkloadId, asked_pods: set[NamespacedName]) -> bool:
        """One that fails only through pods that have no say, such as victims of preemption, has none either."""
        is_new = key in self._applied or self._inputs.manifests.unexpanded.get(key) is False
        if self.own_reason(key):
            return is_new or not self._is_about_new
        pods = self._pods.get(key, [])
        if self.plans[key].fits:
            return is_new or not asked_pods.isdisjoint([pod.key for pod in pods])
        unfit = self._unfit(pods)
        return any((each.namespace, each.name) in asked_pods for each in unfit) or (is_new and not unfit)
