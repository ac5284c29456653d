"""Kubeflow's TrainJob, which has no template of its own: it fills in the JobSet of the runtime that it names."""

from collections.abc import Iterator
from typing import Any, ClassVar

from msgspec.structs import replace

from kubedevice.model import names
from kubedevice.model.codec import from_json, to_json
from kubedevice.model.core import Container, ContainerPort, EnvVar, PodSpec, Resources
from kubedevice.model.counts import Count, count_at
from kubedevice.model.custom.jobset import NAME, JobSet, JobSetSpec, ReplicatedJob
from kubedevice.model.custom.volcano_job import NetworkTopology
from kubedevice.model.custom_kinds import CustomObject, CustomStruct, CustomWorkload
from kubedevice.model.meta import Condition, Json, ObjectMeta, PartialStruct, true_condition
from kubedevice.model.pod_sets import Expansion, Lookup, PodSet, foreign_manager
from kubedevice.model.pod_template import PodTemplate
from kubedevice.model.problems import FieldPath, Problem, invalid, required, unknown_field
from kubedevice.model.validation import rules
from kubedevice.model.workloads import JobTemplate, WorkloadSpec

ANCESTOR = "trainer.kubeflow.org/trainjob-ancestor-step"
_NODE = "node"
_CONTAINER_OF = {
    "trainer": _NODE,
    "dataset-initializer": "dataset-initializer",
    "model-initializer": "model-initializer",
}
_PORT = ContainerPort(container_port=29500)
_MERGED_BY_NAME = ("containers", "initContainers", "volumes", "schedulingGates", "imagePullSecrets", "env")
_PATCHED_IN_POD = (*_MERGED_BY_NAME, "serviceAccountName", "securityContext", "nodeSelector", "affinity", "tolerations")
_PATCHED_IN_CONTAINER = ("name", "env", "securityContext")


class Unread(PartialStruct, frozen=True):
    """A part of which we ask only whether it is there."""


class FrameworkPolicy(CustomStruct, frozen=True):
    unread = "elasticPolicy envInjection numProcPerNode"


class Coscheduling(CustomStruct, frozen=True):
    unread = "scheduleTimeoutSeconds"


class Download(CustomStruct, frozen=True):
    unread = "env secretRef storageUri"


class MPIPolicy(CustomStruct, frozen=True):
    run_launcher_as_node: bool = False
    unread = "mpiImplementation numProcPerNode sshAuthMountPath"


class MLPolicy(CustomStruct, frozen=True):
    num_nodes: int = 1
    mpi: MPIPolicy | None = None
    torch: FrameworkPolicy | None = None
    jax: FrameworkPolicy | None = None
    xgboost: FrameworkPolicy | None = None
    flux: FrameworkPolicy | None = None


class VolcanoPolicy(CustomStruct, frozen=True):
    network_topology: NetworkTopology | None = None


class PodGroupPolicy(CustomStruct, frozen=True):
    coscheduling: Coscheduling | None = None
    volcano: VolcanoPolicy | None = None


class JobSetTemplate(CustomStruct, frozen=True):
    metadata: ObjectMeta = ObjectMeta()
    spec: JobSetSpec = JobSetSpec()


class RuntimeSpec(CustomStruct, frozen=True):
    template: JobSetTemplate = JobSetTemplate()
    ml_policy: MLPolicy | None = None
    pod_group_policy: PodGroupPolicy = PodGroupPolicy()


class Runtime(CustomObject, frozen=True):
    """The base of the two kinds of runtime."""

    spec: RuntimeSpec = RuntimeSpec()

    def problems(self) -> Iterator[Problem]:
        for index, job in enumerate(self.spec.template.spec.replicated_jobs):
            path = ("spec", "template", "spec", "replicatedJobs", index)
            if name := _CONTAINER_OF.get(_ancestor(job)):
                if job.replicas != 1:
                    yield invalid((*path, "replicas"), job.replicas, "must be 1")
                if all(each.name != name for each in job.template.spec.template.spec.containers):
                    here = (*path, "template", "spec", "template", "spec", "containers")
                    yield required(here, f'one must be named "{name}"')


class TrainingRuntime(Runtime, frozen=True):
    """A trainer.kubeflow.org TrainingRuntime."""


class ClusterTrainingRuntime(Runtime, frozen=True):
    """A trainer.kubeflow.org ClusterTrainingRuntime."""


class RuntimeRef(CustomStruct, frozen=True):
    name: str = ""
    kind: str = "ClusterTrainingRuntime"
    api_group: str = "trainer.kubeflow.org"


class Trainer(CustomStruct, frozen=True):
    image: str = ""
    num_nodes: int | None = None
    resources_per_node: Resources | None = None
    resource_claims_per_node: tuple[Unread, ...] = ()
    env: tuple[EnvVar, ...] = ()
    """With one more for its command, so that an edit of that shows and a dump hides it."""
    unread = "args command numProcPerNode"


class Initializer(CustomStruct, frozen=True):
    dataset: Download | None = None
    model: Download | None = None


class PodPatch(PodTemplate, frozen=True):
    unread: ClassVar[str] = ""


class JobSpecPatch(CustomStruct, frozen=True):
    template: PodPatch = PodPatch()


class JobTemplatePatch(CustomStruct, frozen=True):
    metadata: ObjectMeta = ObjectMeta()
    spec: JobSpecPatch = JobSpecPatch()


class JobPatch(CustomStruct, frozen=True):
    name: str
    template: JobTemplatePatch = JobTemplatePatch()


class JobSetSpecPatch(CustomStruct, frozen=True):
    replicated_jobs: tuple[JobPatch, ...] = ()


class JobSetPatch(CustomStruct, frozen=True):
    metadata: ObjectMeta = ObjectMeta()
    spec: JobSetSpecPatch = JobSetSpecPatch()


class RuntimeSpecPatch(CustomStruct, frozen=True):
    template: JobSetPatch = JobSetPatch()


class RuntimePatch(CustomStruct, frozen=True):
    training_runtime_spec: RuntimeSpecPatch = RuntimeSpecPatch()
    unread = "manager time"


class TrainJobSpec(CustomStruct, frozen=True):
    runtime_ref: RuntimeRef = RuntimeRef()
    trainer: Trainer = Trainer()
    initializer: Initializer = Initializer()
    runtime_patches: tuple[RuntimePatch, ...] = ()
    suspend: bool = False
    managed_by: str = ""
    labels: dict[str, str] = {}
    """This and the rest are those of earlier releases, which had no `runtimePatches`."""
    annotations: Unread | None = None
    pod_spec_overrides: tuple[Unread, ...] = ()
    pod_template_overrides: tuple[Unread, ...] = ()
    unread = "activeDeadlineSeconds"


class TrainJobStatus(PartialStruct, frozen=True):
    conditions: tuple[Condition, ...] = ()


_ASSUMED_POD = PodTemplate(spec=PodSpec((Container(_NODE, "assumed"),)))
_ASSUMED_JOB = ReplicatedJob(_NODE, JobTemplate(ObjectMeta(labels={ANCESTOR: "trainer"}), WorkloadSpec(_ASSUMED_POD)))
_ASSUMED_RUNTIME = RuntimeSpec(JobSetTemplate(spec=JobSetSpec((_ASSUMED_JOB,))), MLPolicy())


class TrainJob(CustomWorkload, frozen=True):
    """A trainer.kubeflow.org TrainJob."""

    spec: TrainJobSpec = TrainJobSpec()
    status: TrainJobStatus = TrainJobStatus()
    immutable: ClassVar[str] = "spec.trainer"

    @classmethod
    def in_newest_shape(cls, raw: Json) -> Json:
        match raw:
            case {"spec": {"trainer": dict(trainer)} as spec} if isinstance(env := trainer.get("env") or [], list):
                if command := [trainer[each] for each in ("command", "args") if trainer.get(each)]:
                    env = [*env, {"name": "KUBEDEVICE_COMMAND", "value": str(command)}]
                    return raw | {"spec": spec | {"trainer": trainer | {"env": env}}}
        return raw

    @property
    def pod_labels(self) -> dict[str, str]:
        return {NAME: self.name}

    @property
    def is_suspended(self) -> bool:
        return self.spec.suspend

    @property
    def ended_as(self) -> str:
        return true_condition(self.status.conditions, "Complete", "Failed")

    @property
    def _runtime_kind(self) -> type[Runtime]:
        return TrainingRuntime if self.spec.runtime_ref.kind == "TrainingRuntime" else ClusterTrainingRuntime

    @property
    def _patches(self) -> list[JobSetPatch]:
        return [each.training_runtime_spec.template for each in self.spec.runtime_patches]

    def runtime(self, lookup: Lookup) -> Runtime | None:
        kind = self._runtime_kind
        return lookup.get(kind, self.spec.runtime_ref.name, self.namespace if kind is TrainingRuntime else "")

    def problems(self) -> Iterator[Problem]:
        named, kinds = self.spec.runtime_ref, ("ClusterTrainingRuntime", "TrainingRuntime")
        yield from rules.name(("metadata", "name"), self.name, names.rfc1035_label)
        yield from rules.name(("spec", "runtimeRef", "name"), named.name, names.dns_subdomain)
        yield from rules.optional_choice(("spec", "runtimeRef", "kind"), named.kind, kinds)
        yield from rules.optional_choice(("spec", "runtimeRef", "apiGroup"), named.api_group, (RuntimeRef().api_group,))
        yield from rules.at_least(("spec", "trainer", "numNodes"), self.spec.trainer.num_nodes or 0, 0)
        for index, patch in enumerate(self._patches):
            path = ("spec", "runtimePatches", index, "trainingRuntimeSpec", "template", "spec", "replicatedJobs")
            for position, job in enumerate(patch.spec.replicated_jobs):
                here = (*path, position, "template", "spec", "template", "spec")
                yield from _unpatchable(here, to_json(job.template.spec.template.spec))

    def expand(self, lookup: Lookup) -> Expansion:
        found = self.runtime(lookup)
        runtime = found.spec if found else _ASSUMED_RUNTIME
        metadata = ObjectMeta(self.name, namespace=self.namespace)
        for each in (runtime.template.metadata, *(patch.metadata for patch in self._patches)):
            metadata = _with_metadata(metadata, each)
        jobs = tuple(self._job(self._patched(each), runtime) for each in runtime.template.spec.replicated_jobs)
        jobset = JobSet(metadata, replace(runtime.template.spec, replicated_jobs=jobs, suspend=self.spec.suspend))
        expansion, spec = jobset.expand(lookup), self.spec
        doubt = foreign_manager(spec.managed_by, "trainer.kubeflow.org/") or expansion.doubt
        if spec.labels or spec.annotations or spec.pod_spec_overrides or spec.pod_template_overrides:
            doubt = "it has the labels, annotations or overrides of an earlier Trainer; we read only `runtimePatches`"
        if spec.trainer.resource_claims_per_node:
            doubt = "`resourceClaimsPerNode` needs an alpha feature gate of Trainer; put the claims in its runtime"
        is_mpi = bool(runtime.ml_policy and runtime.ml_policy.mpi)
        return Expansion(
            expansion.pod_sets,
            None if found else (self._runtime_kind, spec.runtime_ref.name),
            next(self._refusals(jobset), expansion.refusal) if found else "",
            doubt,
            jobset,
            {**expansion.creates, "configmaps": 1 + is_mpi, "secrets": int(is_mpi)},
            found,
        )

    def counts(self, pod_set: PodSet) -> Iterator[Count]:
        """Without `numNodes`, an MPI launcher may be one node more than the set has."""
        yield count_at(("spec", "trainer", "numNodes"), self.spec.trainer.num_nodes or pod_set.count + 1)

    def _refusals(self, jobset: JobSet) -> Iterator[str]:
        jobs = {each.name for each in jobset.spec.replicated_jobs}
        named = [job.name for each in self._patches for job in each.spec.replicated_jobs]
        named += (f"{each}-initializer" for each in ("dataset", "model") if getattr(self.spec.initializer, each))
        yield from (f'its runtime has no replicated job "{each}"' for each in named if each not in jobs)
        yield from (f"its JobSet is refused: {each}" for each in jobset.problems())

    def _patched(self, job: ReplicatedJob) -> ReplicatedJob:
        for patch in (x.template for each in self._patches for x in each.spec.replicated_jobs if x.name == job.name):
            old, new = job.template.spec.template, patch.spec.template
            spec = from_json(PodSpec, _merged(to_json(old.spec), to_json(new.spec)))
            job = _with_pod(job, replace(old, metadata=_with_metadata(old.metadata, new.metadata), spec=spec))
            metadata = _with_metadata(job.template.metadata, patch.metadata)
            job = replace(job, template=replace(job.template, metadata=metadata))
        return job

    def _job(self, job: ReplicatedJob, runtime: RuntimeSpec) -> ReplicatedJob:
        pod, count, groups = job.template.spec.template, self._count(job, runtime.ml_policy), runtime.pod_group_policy
        labels = {"scheduling.x-k8s.io/pod-group": self.name} if groups.coscheduling else {}
        annotations = {"scheduling.k8s.io/group-name": self.name} if groups.volcano else {}
        containers = (self._node(x, job, runtime.ml_policy) if x.name == _NODE else x for x in pod.spec.containers)
        spec = replace(pod.spec, containers=tuple(containers))
        if runtime.ml_policy and runtime.ml_policy.flux and job.name == _NODE:
            spec = replace(spec, init_containers=(*spec.init_containers, Container("flux-installer", "flux-view")))
        metadata = _with_metadata(pod.metadata, ObjectMeta(labels=labels, annotations=annotations))
        return _with_pod(job, replace(pod, metadata=metadata, spec=spec), parallelism=count, completions=count)

    def _count(self, job: ReplicatedJob, policy: MLPolicy | None) -> int:
        asked, is_trainer = self.spec.trainer.num_nodes, _ancestor(job) == "trainer"
        if asked is not None and policy and policy.mpi:
            if job.name == _NODE:
                return max(asked - 1, 1) if policy.mpi.run_launcher_as_node else asked
        elif asked is not None and is_trainer:
            return asked
        return policy.num_nodes if policy and is_trainer else job.template.spec.parallelism

    def _node(self, container: Container, job: ReplicatedJob, policy: MLPolicy | None) -> Container:
        """The container that trains. Trainer drops its `resources.claims` if it sets the resources."""
        trainer, is_trainer = self.spec.trainer, _ancestor(job) == "trainer"
        is_mpi_node = policy and policy.mpi and policy.mpi.run_launcher_as_node and job.name == _NODE
        if (asked := trainer.resources_per_node) and policy and (is_trainer or is_mpi_node):
            own = container.resources
            container = replace(
                container, resources=Resources(own.limits | asked.limits, own.requests | asked.requests)
            )
        if not is_trainer:
            return container
        ports = container.ports
        if policy and (policy.torch or policy.jax or policy.xgboost):
            ports = (*(each for each in ports if each.container_port != _PORT.container_port), _PORT)
        return replace(container, image=trainer.image or container.image, ports=ports, env=container.env + trainer.env)


def _ancestor(job: ReplicatedJob) -> str:
    return job.template.metadata.labels.get(ANCESTOR, "")


def _with_pod(job: ReplicatedJob, pod: PodTemplate, **more: int) -> ReplicatedJob:
    return replace(job, template=replace(job.template, spec=replace(job.template.spec, template=pod, **more)))


def _with_metadata(old: ObjectMeta, new: ObjectMeta) -> ObjectMeta:
    """The digest that a dump has put on a patch is not that of the template."""
    annotations = {key: each for key, each in new.annotations.items() if not key.startswith("kubedevice.io/")}
    return replace(old, labels=old.labels | new.labels, annotations=old.annotations | annotations)


def _merged(old: Any, patch: Any, field: str = "") -> Any:
    """A strategic merge, for the fields that a runtime patch may have."""
    if isinstance(old, dict) and isinstance(patch, dict):
        return old | {key: _merged(old.get(key), each, key) for key, each in patch.items()}
    return _by_name(old, patch) if old and field in _MERGED_BY_NAME else patch


def _by_name(old: list[Json], patch: list[Json]) -> list[Json]:
    items = {each.get("name"): each for each in old}
    return list((items | {each.get("name"): _merged(items.get(each.get("name")), each) for each in patch}).values())


def _unpatchable(path: FieldPath, spec: Json) -> Iterator[Problem]:
    hint = "; a runtime patch cannot set it"
    yield from (unknown_field((*path, name), hint) for name in spec if name not in _PATCHED_IN_POD)
    for field in ("initContainers", "containers"):
        for index, each in enumerate(spec.get(field, ())):
            yield from (unknown_field((*path, field, index, x), hint) for x in each if x not in _PATCHED_IN_CONTAINER)
