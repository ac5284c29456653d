"""Finds the workloads whose controller cannot create their pods, and the pods whose claims cannot be created."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from kubedevice.analysis.stuck.records import ObjectId, Records, created, quote, time_of
from kubedevice.model.core import Event, Pod
from kubedevice.model.meta import true_condition
from kubedevice.model.workloads import CronJob, DaemonSet, Job, Workload
from kubedevice.simulation.reason import Reason
from kubedevice.simulation.workloads import id_of

CREATE_FAILED = "FailedCreate"
CLAIM_FAILED = "FailedResourceClaimCreation"
_REPLICA_SET_FAILED = "ReplicaSetCreateError"
CREATE_CONDITIONS = (CREATE_FAILED, _REPLICA_SET_FAILED)
"""The reasons of a workload's conditions that say so."""


class _Refusal(NamedTuple):
    """A way in which the API server refuses to create something, which its message shows by `text`."""

    text: str
    words: str
    advice: str
    is_modelled: bool = False
    """Whether our own admission would find it too, given the objects."""


# The first row that matches counts.
_REFUSALS = (
    _Refusal(
        "failed calling webhook", "an admission webhook cannot be reached", "check the webhook's Service and pods"
    ),
    _Refusal("admission webhook", "an admission webhook denies it", "ask what the policy behind that webhook requires"),
    _Refusal("ValidatingAdmissionPolicy", "an admission policy denies it", "read that ValidatingAdmissionPolicy"),
    _Refusal(" quota: ", "a ResourceQuota refuses it", "see what is used with `kubectl describe quota -n {}`", True),
    _Refusal("violates PodSecurity", "Pod Security admission refuses it", "see the labels of the namespace {}", True),
    _Refusal(" usage per ", "a LimitRange refuses it", "see it with `kubectl describe limitrange -n {}`", True),
    _Refusal("error looking up service account", "its ServiceAccount does not exist", "create it in {}", True),
    _Refusal("no PriorityClass with name", "its PriorityClass does not exist", "create it, or correct the name", True),
    _Refusal("pod rejected: RuntimeClass", "its RuntimeClass does not exist", "create it, or correct the name", True),
    _Refusal("", "the API server refuses it", "see the events with `kubectl events -n {}`"),
)


def _refusal_in(message: str) -> _Refusal:
    return next(each for each in _REFUSALS if each.text in message)


def _reason(code: str, what: str, record: str, namespace: str) -> Reason:
    refusal = _refusal_in(record)
    message = f"{what} cannot be created, because {refusal.words}; {record}"
    return Reason(code, message, details=(refusal.advice.format(namespace),))


def is_modelled(reason: Reason) -> bool:
    """Whether our own admission checks what the cluster has refused a pod or a claim for."""
    return _refusal_in(reason.message).is_modelled


def lacks_claims(pod: Pod) -> bool:
    return None in map(pod.claim_name, pod.spec.resource_claims)


def lacks_replica_set(workload: Workload) -> bool:
    return any(each.reason == _REPLICA_SET_FAILED for each in workload.status.conditions)


def claim_failure(pod: Pod, records: Records) -> Reason | None:
    """Why a claim has not been made from its template. That a template is missing shows in the input itself."""
    events = records.events_of(pod, [CLAIM_FAILED]) if lacks_claims(pod) else []
    if not events or "resource claim template" in events[-1].message:
        return None
    record = quote("the claim controller", events[-1])
    return _reason("claim-not-created", "the pod's ResourceClaim", record, pod.namespace)


def has_ended(job: Workload) -> bool:
    return bool(true_condition(job.status.conditions, "Complete", "Failed"))


def job_failure(workload: Workload) -> Reason | None:
    """That a Job has given up, and makes no more pods."""
    for each in workload.status.conditions if isinstance(workload, Job) else ():
        if each.type in ("FailureTarget", "Failed") and each.status == "True":
            message = f"the Job has failed ({each.reason or 'no reason'}), and creates no more pods"
            advice = f"see its pods with `kubectl get pods -n {workload.namespace} -l job-name={workload.name}`"
            return Reason("finished", message, details=(advice,))
    return None


def wanted_pods(workload: Workload) -> int:
    """How many pods a stored workload's controller wants to run now, or a CronJob's in each run."""
    spec, status = workload.pod_source[1], workload.status
    if workload.metadata.deletion_timestamp:
        return 0
    if isinstance(workload, DaemonSet):
        return status.desired_number_scheduled
    if not isinstance(workload, Job | CronJob):
        return spec.replicas
    if workload.spec.suspend or has_ended(workload):
        return 0
    if spec.completions is None:
        return 0 if status.succeeded else spec.parallelism
    return min(spec.parallelism, spec.completions - status.succeeded)


def _surges(workload: DaemonSet) -> bool:
    """Whether it creates a node's new pod while the old one is still there."""
    update = workload.spec.update_strategy.rolling_update
    return update is not None and update.max_surge not in (None, 0, "0%")


class StuckWorkloads:
    """What is recorded against the stored workloads."""

    def __init__(self, records: Records) -> None:
        self._records = records
        self._pods: dict[ObjectId, list[Pod]] = defaultdict(list)
        for pod in records.pods.values():
            for owner in records.owners_of(pod):
                self._pods[owner].append(pod)
        self._children: dict[ObjectId, list[Workload]] = defaultdict(list)
        for workload in records.workloads.values():
            for owner in records.owners_of(workload):
                self._children[owner].append(workload)
        # The events of a ReplicaSet that the input lacks count for the Deployment whose name its own extends.
        self._orphaned: dict[ObjectId, list[Event]] = defaultdict(list)
        for (kind, namespace, name), events in records.events.items():
            if kind == "ReplicaSet" and (kind, namespace, name) not in records.workloads:
                self._orphaned["Deployment", namespace, name.rpartition("-")[0]] += events

    def failure(self, workload: Workload) -> Reason | None:
        """Why it, or one of its ReplicaSets or Jobs, cannot create a pod or a Job that it still lacks."""
        for each in (workload, *self._children[id_of(workload)]):
            if record := self._record(each):
                what = "its Job" if isinstance(each, CronJob) else "a pod"
                return _reason("pods-not-created", what, record, workload.namespace)
        return None

    def running(self, workload: Workload) -> list[Pod]:
        """Its pods that have not ended."""
        return [each for each in self._pods[id_of(workload)] if not each.finished]

    def lacks_pods(self, workload: Workload) -> bool:
        """A CronJob may at any time, since the pods of one run do not stand for those of the next."""
        status = workload.status
        if isinstance(workload, CronJob):
            return wanted_pods(workload) > 0
        if isinstance(workload, DaemonSet) and _surges(workload):
            return status.updated_number_scheduled < wanted_pods(workload)
        active = workload.status.active if isinstance(workload, Job) else 0
        counted = status.replicas, active, status.current_number_scheduled
        return max(len(self.running(workload)), *counted) < wanted_pods(workload)

    def _record(self, workload: Workload) -> str | None:
        # The controller removes its condition once it succeeds, but an event stays for an hour.
        for condition in workload.status.conditions:
            is_bad = condition.status == ("True" if condition.type == "ReplicaFailure" else "False")
            if is_bad and condition.reason in CREATE_CONDITIONS:
                return f"its condition {condition.type} says: {condition.message or condition.reason}"
        events = self._failed_creates(workload)
        return quote("its controller", events[-1]) if events and self.lacks_pods(workload) else None

    def _failed_creates(self, workload: Workload) -> Sequence[Event]:
        """Those since it last created a pod or a Job, oldest first."""
        key = id_of(workload)
        if isinstance(workload, CronJob):
            times = workload.status.last_schedule_time, workload.status.last_successful_time
            last_run = max(*(each[:19] for each in times), *map(created, self._children[key]))
            return [each for each in self._records.events_of(workload, [CREATE_FAILED]) if time_of(each) > last_run]
        since = max(map(created, (workload, *self._pods[key])))
        events = (*self._records.events_of(workload), *self._orphaned[key])
        failed = (each for each in events if each.reason == CREATE_FAILED)
        return sorted((each for each in failed if not time_of(each) or time_of(each) >= since), key=time_of)
