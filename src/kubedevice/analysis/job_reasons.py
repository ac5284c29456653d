"""Has `why` look into gangs, and into jobs that are placed in part, as they have their turns."""

from collections.abc import Collection

from msgspec.structs import replace

from kubedevice.analysis.answers import Plan, PodPlan, WorkloadPlan
from kubedevice.analysis.permissions import Visibility
from kubedevice.model.core import Pod
from kubedevice.model.meta import NamespacedName
from kubedevice.model.workloads import CronJob, Job
from kubedevice.scheduling.outcome import Outcome, Verdict
from kubedevice.simulation.queue import SchedulingQueue
from kubedevice.simulation.reason import Reason
from kubedevice.simulation.why.siblings import siblings_in


class JobReasons:
    """The reasons that lie with a job as a whole. The code that finds them is imported only once a job needs it."""

    def __init__(self, queue: SchedulingQueue, visibility: Visibility) -> None:
        self._queue, self._visibility = queue, visibility
        self._missed: dict[tuple[str, str, str], Reason | None] = {}

    def explain(self, reported: Collection[NamespacedName]) -> None:
        """Call it before the first turn."""
        if gangs := self._queue.gangs:
            from kubedevice.simulation.why.gangs.explainer import GangExplainer

            gangs.explain = GangExplainer(gangs, reported, lambda pod: not self._visibility.gaps_for(pod))

    def refused(self, pod: Pod, outcome: Outcome) -> None:
        """Looks for a placement of a job without a gang, when the first of its new pods gets no node."""
        planner, gangs, made_by = self._queue.planner, self._queue.gangs, self._queue.planner.scenario.made_by
        is_job = pod.key in planner.scenario.job_of or isinstance(made_by.get(pod.key), Job | CronJob)
        if not is_job or not outcome.misses or outcome.verdict is not Verdict.DOES_NOT_FIT:
            return
        siblings = siblings_in(planner)
        if (owner := siblings.owner_of(pod)) in self._missed:
            return
        self._missed[owner] = None
        keys = {pod.key, *(each.key for each in siblings.of(pod))}
        pods = [each for key, each in siblings.pods.items() if key in keys and not each.spec.node_name]
        has_gang = gangs and any(each.key in gangs.gang_of for each in pods)
        is_in_part = any(each.key in planner.snapshot.node_of for each in pods)
        if is_in_part and not (has_gang or self._queue.victims or self._visibility.gaps_for(pod)):
            from kubedevice.simulation.why.gangs.explainer import missed_placement

            self._missed[owner] = missed_placement(planner, pods)

    def added_to(self, plan: Plan) -> Plan:
        """A pod whose workload is not in the plan is told what its gang or job is."""
        if not self._queue.gangs and not self._missed:
            return plan
        owned = {(each.namespace, name) for each in plan.workloads for name in each.pods}
        pods = (each if each.fits or (each.namespace, each.name) in owned else self._of_pod(each) for each in plan.pods)
        return replace(plan, pods=tuple(pods), workloads=tuple(map(self._of_workload, plan.workloads)))

    def _of_workload(self, workload: WorkloadPlan) -> WorkloadPlan:
        missed = self._missed.get((workload.kind, workload.namespace, workload.name))
        is_refused = workload.verdict is Verdict.DOES_NOT_FIT
        return replace(workload, reasons=(*(workload.reasons or ()), missed)) if missed and is_refused else workload

    def _of_pod(self, answer: PodPlan) -> PodPlan:
        gangs, siblings, own = self._queue.gangs, siblings_in(self._queue.planner), answer.reasons or ()
        gang = gangs.gang_of.get((answer.namespace, answer.name)) if gangs else None
        if gangs and gang in gangs.placements and (placement := gangs.placements[gang]).reasons:
            others = (each for each in own if each.message != placement.decision.message)
            return replace(answer, reasons=(*placement.reasons, *others))
        pod = siblings.pods.get((answer.namespace, answer.name))
        missed = self._missed.get(siblings.owner_of(pod)) if pod else None
        return replace(answer, reasons=(*own, missed)) if missed else answer
