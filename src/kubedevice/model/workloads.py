"""The kinds that make pods from a template."""

from kubedevice.model.core import PodSpec
from kubedevice.model.meta import Condition, Object, ObjectMeta, PartialStruct, StrictStruct
from kubedevice.model.problems import FieldPath


class PodTemplate(StrictStruct, frozen=True):
    metadata: ObjectMeta = ObjectMeta()
    spec: PodSpec = PodSpec()


class WorkloadSpec(PartialStruct, frozen=True):
    template: PodTemplate = PodTemplate()
    replicas: int = 1
    parallelism: int = 1
    completions: int | None = None
    suspend: bool = False
    job_template: "JobTemplate | None" = None


class JobTemplate(PartialStruct, frozen=True):
    spec: WorkloadSpec = WorkloadSpec()


class WorkloadStatus(PartialStruct, frozen=True):
    succeeded: int = 0
    conditions: tuple[Condition, ...] = ()


class Workload(Object, frozen=True):
    spec: WorkloadSpec = WorkloadSpec()
    status: WorkloadStatus = WorkloadStatus()

    @property
    def pod_source(self) -> tuple[FieldPath, WorkloadSpec]:
        """The spec that holds the pod template, and its path."""
        return ("spec",), self.spec


class Deployment(Workload, frozen=True):
    pass


class ReplicaSet(Workload, frozen=True):
    pass


class StatefulSet(Workload, frozen=True):
    pass


class DaemonSet(Workload, frozen=True):
    pass


class Job(Workload, frozen=True):
    pass


class CronJob(Workload, frozen=True):
    @property
    def pod_source(self) -> tuple[FieldPath, WorkloadSpec]:
        return ("spec", "jobTemplate", "spec"), (self.spec.job_template or JobTemplate()).spec
