"""The Job controller."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby, islice

from kubedevice.controllers.context import ControllerContext
from kubedevice.controllers.owners import (
    BATCH,
    WorkloadController,
    condition,
    controller_of,
    pod_from,
    with_entries,
)
from kubedevice.controllers.pods import active, least_valuable, ready_count
from kubedevice.model.codec import from_json
from kubedevice.model.core import Pod, whole_number
from kubedevice.model.meta import Condition, Json, PartialStruct
from kubedevice.model.workloads import Job, Workload
from kubedevice.simulation.workloads import MAX_PODS
from kubedevice.system.clock import seconds_of, timestamp

_INDEX = "batch.kubernetes.io/job-completion-index"


class _Spec(PartialStruct, frozen=True):
    parallelism: int = 1
    completions: int | None = None
    completion_mode: str = ""
    backoff_limit: int = 6
    suspend: bool = False
    active_deadline_seconds: int | None = None
    ttl_seconds_after_finished: int | None = None
    managed_by: str = "kubernetes.io/job-controller"
    template: Json = {}


class _Status(PartialStruct, frozen=True):
    succeeded: int = 0
    failed: int = 0
    completed_indexes: str = ""
    start_time: str = ""
    conditions: tuple[Condition, ...] = ()


@dataclass
class _Tally:
    """The counts of a Job's pods that have ended. They outlive the pods."""

    succeeded: int
    failed: int
    indexes: set[int]
    dismissed: set[str] = field(default_factory=set)
    """The uids of pods that the Job itself has deleted, which is no failure."""

    def count(self, pod: Pod) -> None:
        if pod.metadata.uid in self.dismissed:
            self.dismissed.remove(pod.metadata.uid)
        elif pod.status.phase != "Succeeded":
            self.failed += 1
        elif (index := _index(pod)) not in self.indexes:
            self.succeeded += 1
            self.indexes |= set() if index is None else {index}


class JobController(WorkloadController[Pod]):
    """Runs a Job's pods until enough have succeeded, or too many have failed."""

    def __init__(self, context: ControllerContext) -> None:
        super().__init__(context, Job, Pod)
        self._tallies: dict[str, _Tally] = {}

    def _owner_changed(self, old: Workload | None, new: Workload | None) -> None:
        super()._owner_changed(old, new)
        if old and not new:
            self._tallies.pop(old.metadata.uid, None)

    def _dependent_changed(self, old: Pod | None, new: Pod | None) -> None:
        super()._dependent_changed(old, new)
        has_ended = (not old or active([old])) and (not new or not active([new]))
        if has_ended and (pod := new or old) and (owner := controller_of(pod)) and owner.uid in self._tallies:
            self._tallies[owner.uid].count(pod)

    async def sync(self, owner: Workload, whole: Json) -> Json:
        spec, status = from_json(_Spec, whole["spec"]), from_json(_Status, whole.get("status") or {})
        if spec.managed_by != _Spec().managed_by:
            return {}
        if ended := [
            each for each in status.conditions if each.type in ("Complete", "Failed") and each.status == "True"
        ]:
            if spec.ttl_seconds_after_finished is not None:
                await self._expire(owner, seconds_of(ended[0].last_transition_time) + spec.ttl_seconds_after_finished)
            return {}
        pods = self._dependents
        if (tally := self._tallies.get(owner.metadata.uid)) is None:
            tally = self._tallies[owner.metadata.uid] = _resumed(status, pods.of(owner))
        started = "" if spec.suspend else status.start_time or timestamp()
        overdue = False
        if started and spec.active_deadline_seconds is not None:
            deadline = seconds_of(started) + spec.active_deadline_seconds
            if not (overdue := deadline <= time.time()):
                self._timers.add_at(owner.key, deadline)
        state = _state(spec, tally, len(active(pods.of(owner))), overdue)
        await self._adjust(owner, spec, tally, stop=state is not None)
        return {
            "active": len(active(pods.of(owner))),
            "ready": ready_count(pods.of(owner)),
            "succeeded": tally.succeeded,
            "failed": tally.failed,
            "completedIndexes": _spelled(tally.indexes),
            "startTime": started,
            "completionTime": timestamp() if state and state[0] == "Complete" else "",
            "conditions": [condition(whole, state[0], True, *state[1:])] if state else [],
        }

    async def _expire(self, job: Workload, at: float) -> None:
        if at > time.time():
            self._timers.add_at(job.key, at)
        else:
            await self._client.delete(self._kind, job.name, job.namespace, job.metadata.uid)

    async def _adjust(self, job: Workload, spec: _Spec, tally: _Tally, stop: bool) -> None:
        pods = self._dependents
        running = active(pods.of(job))
        missing = (0 if stop else _wanted(spec, tally, len(running))) - len(running)
        unwanted = least_valuable(running, -missing)
        tally.dismissed |= {pod.metadata.uid for pod in unwanted}
        await pods.delete(unwanted)
        count = max(0, min(missing, BATCH, MAX_PODS - len(pods.objects)))
        await pods.create(job, list(islice(_new_pods(job.name, spec, {*tally.indexes, *map(_index, running)}), count)))


def _resumed(status: _Status, pods: Iterable[Pod]) -> _Tally:
    """After a restart, the status may be behind the pods, and some of the pods that it counts may be gone."""
    seen = _Tally(0, 0, set())
    for pod in pods:
        if pod.finished:
            seen.count(pod)
    for part in status.completed_indexes.split(","):
        first, _, last = map(whole_number, part.partition("-"))
        if first is not None:
            seen.indexes.update(range(first, min(last or first, MAX_PODS) + 1))
    return _Tally(max(status.succeeded, seen.succeeded), max(status.failed, seen.failed), seen.indexes)


def _state(spec: _Spec, tally: _Tally, running: int, overdue: bool) -> tuple[str, str, str] | None:
    """The type, reason and message of the condition that keeps it from running pods."""
    if tally.failed > spec.backoff_limit:
        return "Failed", "BackoffLimitExceeded", "Job has reached the specified backoff limit"
    if tally.succeeded and not running if spec.completions is None else tally.succeeded >= spec.completions:
        return "Complete", "CompletionsReached", "Reached expected number of succeeded pods"
    if overdue:
        return "Failed", "DeadlineExceeded", "Job was active longer than specified deadline"
    return ("Suspended", "JobSuspended", "Job suspended") if spec.suspend else None


def _wanted(spec: _Spec, tally: _Tally, running: int) -> int:
    if spec.completions is None:
        return running if tally.succeeded else spec.parallelism
    return min(spec.parallelism, spec.completions - tally.succeeded)


def _new_pods(job_name: str, spec: _Spec, taken: set[int | None]) -> Iterator[Json]:
    while spec.completion_mode != "Indexed":
        yield pod_from(spec.template, f"{job_name}-")
    for index in range(spec.completions or 0):
        if index not in taken:
            yield _indexed(pod_from(spec.template, f"{job_name[:50].rstrip('.')}-{index}-"), index)


def _indexed(pod: Json, index: int) -> Json:
    variable = {"name": "JOB_COMPLETION_INDEX", "value": str(index)}
    containers = {
        group: [each | {"env": [variable, *(each.get("env") or ())]} for each in pod["spec"][group]]
        for group in ("initContainers", "containers")
        if pod["spec"].get(group)
    }
    marked = with_entries(with_entries(pod, "labels", {_INDEX: str(index)}), "annotations", {_INDEX: str(index)})
    return marked | {"spec": pod["spec"] | containers}


def _index(pod: Pod) -> int | None:
    return whole_number(pod.metadata.annotations.get(_INDEX, ""))


def _spelled(indexes: Iterable[int]) -> str:
    """Such as 0,2-4."""
    runs = (
        [index for _, index in run] for _, run in groupby(enumerate(sorted(indexes)), lambda pair: pair[1] - pair[0])
    )
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 2 else ",".join(map(str, run)) for run in runs)
