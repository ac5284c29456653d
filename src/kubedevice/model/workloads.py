"""The kinds that make pods from a template."""

import msgspec

from kubedevice.model.counts import Count, capped, count_at
from kubedevice.model.group_scheduling import GroupScheduling
from kubedevice.model.labels import LabelSelector
from kubedevice.model.meta import Condition, Object, ObjectMeta, PartialStruct, StrictStruct
from kubedevice.model.pod_template import PodTemplate
from kubedevice.model.problems import FieldPath
from kubedevice.model.volumes import PersistentVolumeClaimTemplate


class Ordinals(StrictStruct, frozen=True):
    """An apps/v1 StatefulSetOrdinals."""

    start: int = 0


class RollingUpdate(PartialStruct, frozen=True):
    """The `rollingUpdate` of a Deployment, StatefulSet or DaemonSet. An amount is a number or a percentage."""

    max_surge: int | str | None = None
    max_unavailable: int | str | None = None
    partition: int = 0


class Strategy(PartialStruct, frozen=True):
    """A Deployment's `strategy`, or the `updateStrategy` of a StatefulSet or DaemonSet."""

    type: str = ""
    rolling_update: RollingUpdate | None = None


class OnExitCodes(PartialStruct, frozen=True):
    """A batch/v1 PodFailurePolicyOnExitCodesRequirement."""

    operator: str = ""
    values: tuple[int, ...] = ()


class PodFailureRule(PartialStruct, frozen=True):
    """A batch/v1 PodFailurePolicyRule."""

    action: str = ""
    on_exit_codes: OnExitCodes | None = None
    on_pod_conditions: tuple[Condition, ...] = ()


class PodFailurePolicy(PartialStruct, frozen=True):
    """A batch/v1 PodFailurePolicy."""

    rules: tuple[PodFailureRule, ...] = ()


class WorkloadSpec(PartialStruct, frozen=True):
    """The fields that we read from the spec of any workload, such as a DeploymentSpec or a JobSpec."""

    template: PodTemplate = PodTemplate()
    selector: LabelSelector | None = None
    stated_replicas: int | None = msgspec.field(default=None, name="replicas")
    parallelism: int = 1
    completions: int | None = None
    completion_mode: str = ""
    backoff_limit: int | None = None
    backoff_limit_per_index: int | None = None
    pod_failure_policy: PodFailurePolicy | None = None
    manual_selector: bool = False
    suspend: bool = False
    managed_by: str = ""
    job_template: "JobTemplate | None" = None
    ordinals: Ordinals = Ordinals()
    volume_claim_templates: tuple[PersistentVolumeClaimTemplate, ...] = ()
    strategy: Strategy = Strategy()
    update_strategy: Strategy = Strategy()
    paused: bool | None = None
    pod_management_policy: str = ""
    service_name: str = ""
    scheduling: GroupScheduling | None = None

    @property
    def replicas(self) -> int:
        return 1 if self.stated_replicas is None else self.stated_replicas

    def job_count(self, path: FieldPath, is_stored: bool = False) -> Count:
        """How many pods a Job runs at once. The `completions` of a stored one cannot change."""
        gang = self.scheduling and self.scheduling.gang
        fields = {
            (*path, "parallelism"): self.parallelism,
            # More completions than pods mean a queue of work, which is as long as before.
            (*path, "completions"): None if is_stored or self.completions != self.at_once else self.completions,
            (*path, "scheduling", "schedulingPolicy", "gang", "minCount"): gang.min_count if gang else None,
        }
        return Count(self.at_once, lambda number: capped(number, fields))

    @property
    def at_once(self) -> int:
        return max(0, self.parallelism if self.completions is None else min(self.parallelism, self.completions))


class JobTemplate(PartialStruct, frozen=True):
    """A batch/v1 JobTemplateSpec."""

    metadata: ObjectMeta = ObjectMeta()
    spec: WorkloadSpec = WorkloadSpec()


class WorkloadStatus(PartialStruct, frozen=True):
    """The fields that we read from the status of any workload."""

    replicas: int = 0
    succeeded: int = 0
    start_time: str = ""
    last_schedule_time: str = ""
    last_successful_time: str = ""
    update_revision: str = ""
    desired_number_scheduled: int = 0
    current_number_scheduled: int = 0
    updated_number_scheduled: int = 0
    conditions: tuple[Condition, ...] = ()


class JobStatus(WorkloadStatus, frozen=True):
    """A batch/v1 JobStatus. It is apart since a CronJob's `active` is a list."""

    active: int = 0
    failed: int = 0


class Workload(Object, frozen=True):
    """The base of the kinds that make pods from a template."""

    spec: WorkloadSpec = WorkloadSpec()
    status: WorkloadStatus = WorkloadStatus()

    @property
    def pod_source(self) -> tuple[FieldPath, WorkloadSpec]:
        """The spec that holds the pod template, and its path."""
        return ("spec",), self.spec

    @property
    def count(self) -> Count | None:
        """What sets its number of pods."""
        return count_at(("spec", "replicas"), self.spec.replicas)


class Deployment(Workload, frozen=True):
    """An apps/v1 Deployment."""


class ReplicaSet(Workload, frozen=True):
    """An apps/v1 ReplicaSet."""


class StatefulSet(Workload, frozen=True):
    """An apps/v1 StatefulSet."""


class DaemonSet(Workload, frozen=True):
    """An apps/v1 DaemonSet."""

    @property
    def count(self) -> None:
        return None


class Job(Workload, frozen=True):
    """A batch/v1 Job."""

    status: JobStatus = JobStatus()

    @property
    def count(self) -> Count:
        return self.spec.job_count(("spec",), bool(self.metadata.resource_version))


class CronJob(Workload, frozen=True):
    """A batch/v1 CronJob."""

    @property
    def pod_source(self) -> tuple[FieldPath, WorkloadSpec]:
        return ("spec", "jobTemplate", "spec"), (self.spec.job_template or JobTemplate()).spec

    @property
    def count(self) -> Count | None:
        """An edit does not reach the Jobs that a stored one has made."""
        path, spec = self.pod_source
        return None if self.metadata.resource_version else spec.job_count(path)
