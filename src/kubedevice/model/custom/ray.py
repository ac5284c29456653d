"""KubeRay's RayCluster, and the RayJob and RayService that make one."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import ClassVar

from msgspec.structs import replace

from kubedevice.model import names
from kubedevice.model.core import Container, PodSpec
from kubedevice.model.counts import Count
from kubedevice.model.custom.additions import refusal_of, resources, with_containers
from kubedevice.model.custom.ray_cluster_spec import CLUSTER, RayClusterSpec, as_read
from kubedevice.model.custom_kinds import CustomStruct, CustomWorkload, IsSameTemplate
from kubedevice.model.meta import Json, OwnerReference, PartialStruct
from kubedevice.model.pod_sets import Expansion, Lookup, PodSet, Replica, foreign_manager
from kubedevice.model.pod_template import PodTemplate
from kubedevice.model.workloads import Job

_MADE_BY, _MADE_BY_KIND = "ray.io/originated-from-cr-name", "ray.io/originated-from-crd"


class RayWorkload(CustomWorkload, frozen=True):
    """What the three kinds have in common."""

    nested_in: ClassVar[str] = ""
    """The field of `spec` that holds the cluster's."""
    services: ClassVar[int] = 1
    """How many it gets, without the one for workers that span hosts."""

    @classmethod
    def in_newest_shape(cls, raw: Json) -> Json:
        if not isinstance(spec := raw.get("spec"), dict):
            return raw
        if not cls.nested_in:
            return raw | {"spec": as_read(spec)}
        return raw | {"spec": spec | {key: as_read(each) for key, each in spec.items() if key == cls.nested_in}}

    @property
    def cluster_spec(self) -> RayClusterSpec | None:
        """None for a RayJob that runs on a cluster that exists."""
        raise NotImplementedError

    @property
    def cluster_name(self) -> str:
        raise NotImplementedError

    @property
    def pod_labels(self) -> dict[str, str]:
        return {CLUSTER: self.cluster_name}

    def is_edit_of(self, stored: CustomWorkload, pods_differ: bool, is_same: IsSameTemplate) -> bool:
        """Only a RayCluster follows a change to its numbers of workers."""
        new, old = self.cluster_spec, stored.cluster_spec if isinstance(stored, RayWorkload) else None
        if pods_differ or not new or not old:
            return pods_differ or new is not old
        counts = [[each.pod_count for each in spec.worker_group_specs] for spec in (new, old)]
        return not is_same(new.fingerprint, old.fingerprint) or bool(self.nested_in and counts[0] != counts[1])

    def counts(self, pod_set: PodSet) -> Iterator[Count]:
        path = ("spec", self.nested_in) if self.nested_in else ("spec",)
        for index, group in enumerate(self.cluster_spec.worker_group_specs if self.cluster_spec else ()):
            if group.group_name == pod_set.name:
                yield group.count((*path, "workerGroupSpecs", index))

    @property
    def _other_scheduler(self) -> str:
        """KubeRay hands the pods to a batch scheduler by a flag, of which these labels are the sign."""
        labels = self.metadata.labels
        is_for_yunikorn = any(key.startswith("yunikorn.apache.org/") for key in labels)
        name = "yunikorn" if is_for_yunikorn else labels.get("ray.io/scheduler-name", "")
        is_known = name in ("", "default", "volcano", "kai-scheduler", "scheduler-plugins")
        return "" if is_known else f"its labels are for the scheduler {name}, which we do not model"

    def _expansion(self, pod_sets: Sequence[PodSet], managed_by: str, refusals: Iterable[str] = ()) -> Expansion:
        spec, longest = self.cluster_spec, 47 if self.nested_in else 53
        if names.dns_label(self.name) or not self.name[0].isalpha() or len(self.name) > longest:
            refusals = [f"its name must be a DNS label of at most {longest} characters that starts with a letter"]
        elif spec and spec.upgrade_strategy and self.nested_in:
            refusals = ["only a RayCluster of its own can have a cluster's `upgradeStrategy`"]
        refusal = next(chain(refusals, spec.refusals(self.metadata.annotations) if spec else ()), "")
        if refusal:
            return Expansion(
                [each._replace(count=0) for each in pod_sets], refusal=f"KubeRay creates no pods: {refusal}"
            )
        invalid = (refusal_of(each.name, each.template.spec) for each in pod_sets if each.count)
        doubt = foreign_manager(managed_by, "ray.io/") or (spec.doubt if spec else "") or self._other_scheduler
        has_hosts = bool(spec and any(each.num_of_hosts > 1 for each in spec.worker_group_specs))
        creates = {"services": self.services + has_hosts} if spec else {}
        return Expansion(pod_sets, refusal=next(filter(None, invalid), ""), doubt=doubt, creates=creates)


class RayCluster(RayWorkload, frozen=True, kw_only=True):
    """A ray.io RayCluster."""

    spec: RayClusterSpec

    @property
    def cluster_spec(self) -> RayClusterSpec:
        return self.spec

    @property
    def cluster_name(self) -> str:
        return self.name

    @property
    def is_suspended(self) -> bool:
        return self.spec.suspend

    def expand(self, lookup: Lookup) -> Expansion:
        serves = self.metadata.labels.get(_MADE_BY_KIND) == "RayService"
        return self._expansion(list(self.spec.pod_sets(self.name, serves)), self.spec.managed_by)


class SubmitterConfig(CustomStruct, frozen=True):
    unread = "backoffLimit"


class RayJobSpec(CustomStruct, frozen=True):
    ray_cluster_spec: RayClusterSpec | None = None
    cluster_selector: dict[str, str] = {}
    submission_mode: str = "K8sJobMode"
    submitter_pod_template: PodTemplate | None = None
    shutdown_after_job_finishes: bool = False
    ttl_seconds_after_finished: int = 0
    backoff_limit: int = 0
    active_deadline_seconds: int = 1
    pre_running_deadline_seconds: int = 1
    submitter_config: SubmitterConfig | None = None
    suspend: bool = False
    managed_by: str = ""
    unread = """deletionPolicy deletionStrategy entrypoint entrypointNumCpus entrypointNumGpus entrypointResources jobId
        metadata runtimeEnvYAML"""


class RayJobStatus(PartialStruct, frozen=True):
    ray_cluster_name: str = ""
    job_deployment_status: str = ""


class RayJob(RayWorkload, frozen=True):
    """A ray.io RayJob: a cluster, and the Job that submits the work once the cluster is ready."""

    spec: RayJobSpec = RayJobSpec()
    status: RayJobStatus = RayJobStatus()
    nested_in: ClassVar[str] = "rayClusterSpec"
    services: ClassVar[int] = 2

    @property
    def cluster_spec(self) -> RayClusterSpec | None:
        return None if self.spec.cluster_selector else self.spec.ray_cluster_spec

    @property
    def cluster_name(self) -> str:
        return self.status.ray_cluster_name or names.generated_name(f"{self.name}-", 0)

    @property
    def pod_labels(self) -> dict[str, str]:
        """The submitter and the cluster's pods have no label in common."""
        return {CLUSTER: self.cluster_name} if self.cluster_spec else self._submitter_labels

    @property
    def _submitter_labels(self) -> dict[str, str]:
        return {_MADE_BY: self.name, _MADE_BY_KIND: "RayJob"}

    @property
    def is_suspended(self) -> bool:
        return self.spec.suspend

    @property
    def ended_as(self) -> str:
        return state if (state := self.status.job_deployment_status) in ("Complete", "Failed") else ""

    def expand(self, lookup: Lookup) -> Expansion:
        spec, mode = self.cluster_spec, self.spec.submission_mode
        pod_sets = list(spec.pod_sets(self.cluster_name)) if spec else []
        selected = self.spec.cluster_selector.get(CLUSTER, "")
        if cluster := lookup.get(RayCluster, selected, self.namespace):
            spec = cluster.spec
        image = spec.head_image if spec else "rayproject/ray"
        submitter = Container("ray-job-submitter", image, resources=resources("500m", "200Mi", "1", "1Gi"))
        if mode == "SidecarMode" and pod_sets:
            head = pod_sets[0].template
            pod_sets[0] = pod_sets[0]._replace(template=replace(head, spec=with_containers(head.spec, submitter)))
        elif mode == "K8sJobMode":
            pod_sets.append(self._submitter(submitter, tuple(each.name for each in pod_sets), lookup))
        expansion = self._expansion(pod_sets, self.spec.managed_by, self._refusals())
        return expansion._replace(lacks=(RayCluster, selected)) if selected and not cluster else expansion

    def _submitter(self, default: Container, after: tuple[str, ...], lookup: Lookup) -> PodSet:
        template = self.spec.submitter_pod_template or PodTemplate(spec=PodSpec((default,), restart_policy="Never"))
        labels = self._submitter_labels | {"job-name": self.name, "batch.kubernetes.io/job-name": self.name}
        labels["app.kubernetes.io/created-by"] = "kuberay-operator"
        owner = OwnerReference("batch/v1", "Job", self.name, controller=True)
        pod = Replica(f"{self.name}-submitter", labels, owner=owner)
        job = lookup.get(Job, self.name, self.namespace)
        exists = self.status.job_deployment_status == "Running" or bool(job and job.controller)
        return PodSet("submitter", template, 1, lambda _: pod, self._submitter_labels, (), after, is_complete=exists)

    def _refusals(self) -> Iterator[str]:
        spec, own = self.spec, self.cluster_spec
        if not own and not spec.cluster_selector.get(CLUSTER):
            yield f"it needs `rayClusterSpec`, or {CLUSTER} in `clusterSelector`"
        if (spec.suspend or spec.ttl_seconds_after_finished > 0) and not spec.shutdown_after_job_finishes:
            yield "`suspend` and `ttlSecondsAfterFinished` need `shutdownAfterJobFinishes`"
        if min(spec.ttl_seconds_after_finished, spec.backoff_limit) < 0:
            yield "`ttlSecondsAfterFinished` and `backoffLimit` must not be negative"
        if min(spec.active_deadline_seconds, spec.pre_running_deadline_seconds) < 1:
            yield "its deadlines must be greater than zero"
        if spec.cluster_selector and (spec.suspend or spec.backoff_limit or spec.submission_mode == "SidecarMode"):
            yield "`clusterSelector` rules out `suspend`, `backoffLimit` and SidecarMode"
        if spec.submission_mode == "InteractiveMode" and spec.backoff_limit:
            yield "InteractiveMode rules out `backoffLimit`"
        if own and spec.submission_mode == "SidecarMode":
            restarts = own.head_group_spec.template.spec.restart_policy not in ("", "Never")
            if restarts or spec.submitter_pod_template or spec.submitter_config:
                yield "SidecarMode rules out `submitterPodTemplate`, `submitterConfig` and a head that restarts"
        if own and own.auth_options.enable_k8s_token_auth:
            yield "a RayJob cannot have `enableK8sTokenAuth`"


class RayServiceSpec(CustomStruct, frozen=True):
    ray_cluster_config: RayClusterSpec
    suspend: bool = False
    managed_by: str = ""
    unread = """deploymentUnhealthySecondThreshold excludeHeadPodFromServeSvc rayClusterDeletionDelaySeconds
        serveConfigV2 serveService serviceUnhealthySecondThreshold upgradeStrategy"""


class ClusterStatus(PartialStruct, frozen=True):
    ray_cluster_name: str = ""


class RayServiceStatus(PartialStruct, frozen=True):
    active_service_status: ClusterStatus = ClusterStatus()
    pending_service_status: ClusterStatus = ClusterStatus()


class RayService(RayWorkload, frozen=True, kw_only=True):
    """A ray.io RayService."""

    spec: RayServiceSpec
    status: RayServiceStatus = RayServiceStatus()
    nested_in: ClassVar[str] = "rayClusterConfig"
    services: ClassVar[int] = 3

    @property
    def cluster_spec(self) -> RayClusterSpec:
        return self.spec.ray_cluster_config

    @property
    def cluster_name(self) -> str:
        """During an upgrade, the spec describes the pending cluster."""
        pending, active = self.status.pending_service_status, self.status.active_service_status
        return pending.ray_cluster_name or active.ray_cluster_name or names.generated_name(f"{self.name}-", 1)

    @property
    def is_suspended(self) -> bool:
        return self.spec.suspend

    def expand(self, lookup: Lookup) -> Expansion:
        spec = self.cluster_spec
        refusals = ["a RayService cannot have `enableK8sTokenAuth`"] * spec.auth_options.enable_k8s_token_auth
        return self._expansion(list(spec.pod_sets(self.cluster_name, serves=True)), self.spec.managed_by, refusals)
