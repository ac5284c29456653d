"""The kinds that make pods from a template."""

from kubedevice.model.core import PodSpec
from kubedevice.model.labels import LabelSelector
from kubedevice.model.meta import Condition, Object, ObjectMeta, PartialStruct, StrictStruct
from kubedevice.model.problems import FieldPath
from kubedevice.model.volumes import PersistentVolumeClaimTemplate


class PodTemplate(StrictStruct, frozen=True):
    """A core/v1 PodTemplateSpec."""

    metadata: ObjectMeta = ObjectMeta()
    spec: PodSpec = PodSpec()


class Ordinals(StrictStruct, frozen=True):
    """An apps/v1 StatefulSetOrdinals."""

    start: int = 0


class WorkloadSpec(PartialStruct, frozen=True):
    """The fields that we read from the spec of any workload, such as a DeploymentSpec or a JobSpec."""

    template: PodTemplate = PodTemplate()
    selector: LabelSelector | None = None
    replicas: int = 1
    parallelism: int = 1
    completions: int | None = None
    completion_mode: str = ""
    suspend: bool = False
    job_template: "JobTemplate | None" = None
    ordinals: Ordinals = Ordinals()
    volume_claim_templates: tuple[PersistentVolumeClaimTemplate, ...] = ()


class JobTemplate(PartialStruct, frozen=True):
    """A batch/v1 JobTemplateSpec."""

    metadata: ObjectMeta = ObjectMeta()
    spec: WorkloadSpec = WorkloadSpec()


class WorkloadStatus(PartialStruct, frozen=True):
    """The fields that we read from the status of any workload."""

    succeeded: int = 0
    conditions: tuple[Condition, ...] = ()


class Workload(Object, frozen=True):
    """The base of the kinds that make pods from a template."""

    spec: WorkloadSpec = WorkloadSpec()
    status: WorkloadStatus = WorkloadStatus()

    @property
    def pod_source(self) -> tuple[FieldPath, WorkloadSpec]:
        """The spec that holds the pod template, and its path."""
        return ("spec",), self.spec


class Deployment(Workload, frozen=True):
    """An apps/v1 Deployment."""


class ReplicaSet(Workload, frozen=True):
    """An apps/v1 ReplicaSet."""


class StatefulSet(Workload, frozen=True):
    """An apps/v1 StatefulSet."""


class DaemonSet(Workload, frozen=True):
    """An apps/v1 DaemonSet."""


class Job(Workload, frozen=True):
    """A batch/v1 Job."""


class CronJob(Workload, frozen=True):
    """A batch/v1 CronJob."""

    @property
    def pod_source(self) -> tuple[FieldPath, WorkloadSpec]:
        return ("spec", "jobTemplate", "spec"), (self.spec.job_template or JobTemplate()).spec
