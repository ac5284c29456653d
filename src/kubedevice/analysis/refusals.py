"""Squares our answers with the cluster's record that a workload's pods, or a pod's claims, cannot be created."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from kubedevice.analysis.answers import Plan, PodPlan, WorkloadPlan
from kubedevice.analysis.inputs import Inputs
from kubedevice.analysis.permissions import Gap, NotInDump, permission_reason
from kubedevice.analysis.question import Question
from kubedevice.analysis.stuck.records import ObjectId, Records
from kubedevice.analysis.stuck.workloads import (
    StuckWorkloads,
    claim_failure,
    is_modelled,
    lacks_claims,
    lacks_replica_set,
    wanted_pods,
)
from kubedevice.model.core import Event, Node, Pod
from kubedevice.model.slices import DeviceClass, DeviceTaintRule, ResourceSlice
from kubedevice.model.workloads import DaemonSet, Job, StatefulSet, Workload
from kubedevice.scheduling.outcome import Verdict
from kubedevice.simulation.reason import Reason
from kubedevice.simulation.scenario import Scenario
from kubedevice.simulation.workloads import controller_of, id_of


class Refusal(NamedTuple):
    """A recorded refusal, and the verdict that it gives to what would otherwise fit."""

    verdict: Verdict
    reason: Reason


def _failed_by(pod: PodPlan, answer: WorkloadPlan) -> WorkloadPlan:
    answer = replace(answer, pods=tuple(dict.fromkeys((*answer.pods, pod.name))))
    return replace(answer, verdict=pod.verdict, message=f"{pod.name}: {pod.message}") if answer.fits else answer


class Refusals:
    """Tells which recorded refusals still count, given what the files change."""

    def __init__(self, inputs: Inputs, question: Question, scenario: Scenario, records: Records) -> None:
        self._inputs, self._question, self._scenario, self._records = inputs, question, scenario, records
        self._rewritten = {id_of(each) for each in inputs.manifests.replaced if isinstance(each, Workload)}
        self._changes_admission = bool(inputs.changed_kinds - {Node, ResourceSlice, DeviceClass, DeviceTaintRule})

    def of_pod(self, pod: Pod) -> Refusal | None:
        """For a stored pod that lacks a claim, and for one that we have expanded from a workload."""
        if workload := self._scenario.made_by.get(pod.key):
            found = self._of_workloads.get(id_of(workload)) or self._of_workloads.get(self._scenario.top_of(workload))
            found = found or self._of_workloads.get(controller_of(pod) or id_of(pod))
            if found is None or self._question.pod or id_of(workload) in self._rewritten:
                return found
            return Refusal(found.verdict, Reason(found.reason.code, f"its {type(workload).__name__} cannot create it"))
        stored = self._records.pods.get(pod.key)
        if stored is None or not (stored.metadata.uid or stored.status.phase) or not lacks_claims(pod):
            return None
        reason = claim_failure(stored, self._records)
        if reason is None or (self._changes_admission and is_modelled(reason)):
            return None
        return Refusal(Verdict.DOES_NOT_FIT, reason)

    def added_to(self, plan: Plan) -> Plan:
        """The plan with every stored workload that cannot create its pods, or whose last pod was rejected."""
        answers = {(each.kind, each.namespace, each.name): each for each in plan.workloads}
        added, refused = set(), set()
        for key, refusal in self._of_workloads.items():
            is_elsewhere = self._inputs.is_namespace_chosen and key[1] != self._inputs.namespace
            is_told_by_pods = key in self._rewritten and key not in self._scenario.rollouts
            if is_told_by_pods or (is_elsewhere and key not in answers):
                continue
            workload = self._records.workloads[key]
            key = self._scenario.top_of(workload) if key in self._scenario.part_of else key
            refused.add(key)
            if key not in answers:
                answers[key] = self._unreported(workload)
                added.add(key)
            answers[key] = self._refused(answers[key], refusal)
        for key, pod in self._with_rejected_pods(plan):
            workload = self._records.workloads[key]
            key = self._scenario.top_of(workload) if key in self._scenario.part_of else key
            if key not in answers:
                answers[key] = self._unreported(workload)
                added.add(key)
            answers[key] = _failed_by(pod, answers[key])
        is_all_asked_about = self._scenario.asked_about is None and all(self._inputs.manifests.unexpanded.values())
        others = plan.not_asked_about - refused if is_all_asked_about else plan.not_asked_about | added
        warnings = (*plan.warnings, *self._hidden_kinds()) if is_all_asked_about else plan.warnings
        return replace(plan, workloads=tuple(answers.values()), not_asked_about=others, warnings=warnings)

    def _hidden_kinds(self) -> Iterator[str]:
        gaps = [gap for gap in self._inputs.gaps if issubclass(gap.kind, Workload)]
        # A dump that lacks a kind lacks it everywhere, which is said once.
        if hidden := [gap for gap in gaps if not (isinstance(gap, NotInDump) and gap.namespace)]:
            yield f"a workload that cannot create its pods may be missed: {permission_reason(hidden).message}"

    def _with_rejected_pods(self, plan: Plan) -> Iterator[tuple[ObjectId, PodPlan]]:
        """The workloads with a pod that ended before it ran, and has not been replaced."""
        for answer in plan.pods:
            pod = self._records.pods.get((answer.namespace, answer.name))
            owners = self._records.owners_of(pod) if pod and pod.finished and answer.verdict is Verdict.ERROR else []
            if owners and owners[-1] in self._records.workloads:
                yield owners[-1], answer

    def _unreported(self, workload: Workload) -> WorkloadPlan:
        """One whose pods all simply run, if it has any."""
        names = tuple(each.name for each in self._stuck.running(workload))
        reasons = () if self._question.explain else None
        if owner := self._scenario.part_of.get(id_of(workload)):
            job = self._scenario.jobs[owner]
            names = tuple(name for each in job.members for _, name in each.pods)
            key = self._scenario.top_of(workload)
            return WorkloadPlan(*key, Verdict.FITS, job.wanted, len(names), names, reasons=reasons)
        return WorkloadPlan(*id_of(workload), Verdict.FITS, wanted_pods(workload), len(names), names, reasons=reasons)

    def _refused(self, answer: WorkloadPlan, refusal: Refusal) -> WorkloadPlan:
        # The message of a rollout that stops says more, such as the strategy with which it would finish.
        is_stopped = (
            answer.verdict is Verdict.DOES_NOT_FIT
            and (answer.kind, answer.namespace, answer.name) in self._scenario.rollouts
        )
        is_open = answer.verdict in (Verdict.FITS, Verdict.UNDECIDED)
        is_worse = is_open or (refusal.verdict is Verdict.DOES_NOT_FIT and not is_stopped)
        reasons = (refusal.reason, *(answer.reasons or ())) if self._question.explain else None
        if not is_worse:
            return replace(answer, reasons=reasons)
        return replace(answer, verdict=refusal.verdict, message=refusal.reason.message, reasons=reasons)

    @cached_property
    def _stuck(self) -> StuckWorkloads:
        return StuckWorkloads(self._records)

    @cached_property
    def _of_workloads(self) -> dict[ObjectId, Refusal]:
        """By top owner."""
        workloads = self._records.workloads
        tops = (x for x in workloads.values() if not any(map(workloads.__contains__, self._records.owners_of(x))))
        return {id_of(each): found for each in tops if (found := self._of_workload(each))}

    def _of_workload(self, workload: Workload) -> Refusal | None:
        reason, is_rewritten = self._stuck.failure(workload), id_of(workload) in self._rewritten
        if reason is None:
            return None if is_rewritten else self._without_events(workload)
        if is_rewritten and is_modelled(reason) and not lacks_replica_set(workload):
            return None  # we admit its new pods ourselves
        if is_rewritten or (self._changes_admission and is_modelled(reason)):
            message = f"{reason.message}; we cannot tell whether your files end that"
            return Refusal(Verdict.UNDECIDED, replace(reason, message=message))
        return Refusal(Verdict.DOES_NOT_FIT, reason)

    def _without_events(self, workload: Workload) -> Refusal | None:
        """Some kinds record a refusal in events alone. One with a pending pod may only be waiting for that."""
        gap = Gap(Event, workload.namespace)
        if not isinstance(workload, StatefulSet | DaemonSet | Job) or gap not in self._inputs.gaps:
            return None
        is_waiting = any(each.status.phase == "Pending" for each in self._stuck.running(workload))
        if is_waiting or not self._stuck.lacks_pods(workload):
            return None
        reason = permission_reason([gap])
        return Refusal(Verdict.UNDECIDED, replace(reason, message=f"it lacks pods, and {reason.message}"))
