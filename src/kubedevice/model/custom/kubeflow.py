"""Kubeflow's PyTorchJob, TFJob, JAXJob and MPIJob: each role has a template and a number of replicas."""

from collections.abc import Iterator, Mapping
from typing import ClassVar

import msgspec
from msgspec.structs import replace

from kubedevice.model import names
from kubedevice.model.core import Container, ContainerPort, PodSpec, Resources
from kubedevice.model.counts import Count, Fields, capped
from kubedevice.model.custom_kinds import CustomStruct, CustomWorkload
from kubedevice.model.meta import Condition, Json, OwnerReference, PartialStruct, true_condition
from kubedevice.model.pod_sets import Expansion, Lookup, PodSet, Replica, foreign_manager
from kubedevice.model.pod_template import PodTemplate
from kubedevice.model.problems import FieldPath, MapKey, Problem, forbidden, required, unsupported
from kubedevice.model.quantity import Quantity
from kubedevice.model.validation import rules

PREFIX = "training.kubeflow.org/"
NAME, OPERATOR, JOB_ROLE = PREFIX + "job-name", PREFIX + "operator-name", PREFIX + "job-role"
REPLICA_TYPE, REPLICA_INDEX = PREFIX + "replica-type", PREFIX + "replica-index"
_ORDER = ("launcher", "chief", "master", "ps", "worker", "evaluator")
_IS_V1 = "kubedevice.io/v1"


def _amounts(**amounts: str) -> dict[str, Quantity]:
    return {name.replace("_", "-"): Quantity.decode(each) for name, each in amounts.items()}


_WAITS_FOR_MASTER = Container(
    "init-pytorch",
    "alpine:3.10",
    resources=Resources(_amounts(cpu="100m", memory="20Mi"), _amounts(cpu="50m", memory="10Mi")),
)
_DELIVERS_KUBECTL = Container(
    "kubectl-delivery",
    "kubeflow/kubectl-delivery",
    resources=Resources(_amounts(cpu="100m", memory="512Mi", ephemeral_storage="5Gi")),
)


class ReplicaSpec(CustomStruct, frozen=True):
    template: PodTemplate = PodTemplate()
    replicas: int | None = None
    restart_policy: str = ""


class SchedulingPolicy(CustomStruct, frozen=True):
    """What the operator writes in a PodGroup, if it was started with a gang scheduler."""

    min_available: int | None = None
    queue: str = ""
    priority_class: str = ""
    min_resources: dict[str, Quantity] | None = None
    unread = "scheduleTimeoutSeconds"


class RunPolicy(CustomStruct, frozen=True):
    scheduling_policy: SchedulingPolicy | None = None
    suspend: bool = False
    managed_by: str = ""
    unread = "activeDeadlineSeconds backoffLimit cleanPodPolicy ttlSecondsAfterFinished"


class JobSpec(CustomStruct, frozen=True):
    run_policy: RunPolicy = RunPolicy()
    roles: dict[str, ReplicaSpec] = {}
    """Each kind has its own name for this field."""


class JobStatus(PartialStruct, frozen=True):
    conditions: tuple[Condition, ...] = ()


class KubeflowJob(CustomWorkload, frozen=True):
    """The base of the kinds of Kubeflow's training operator."""

    spec: JobSpec = JobSpec()
    status: JobStatus = JobStatus()
    field: ClassVar[str]
    container: ClassVar[str] = ""
    """The one that every template must have, which gets `port`."""
    port: ClassVar[ContainerPort]
    known_roles: ClassVar[tuple[str, ...]] = ()
    """If there are none, any name will do."""

    @property
    def operator(self) -> str:
        return f"{type(self).__name__.lower()}-controller"

    @property
    def pod_labels(self) -> dict[str, str]:
        return {NAME: self.name, OPERATOR: self.operator}

    @property
    def is_suspended(self) -> bool:
        return self.spec.run_policy.suspend

    @property
    def ended_as(self) -> str:
        return true_condition(self.status.conditions, "Succeeded", "Failed")

    @property
    def roles(self) -> dict[str, ReplicaSpec]:
        """By the name that pods have in their labels, with the leading role first."""
        roles = {name.lower(): each for name, each in self.spec.roles.items()}
        return {name: roles[name] for name in (*_ORDER, *sorted(roles)) if name in roles}

    def problems(self) -> Iterator[Problem]:
        yield from rules.name(("metadata", "name"), self.name, names.rfc1035_label)
        if not self.spec.roles:
            yield required(("spec", self.field))
        for name, role in self.spec.roles.items():
            path, containers = ("spec", self.field, MapKey(name)), role.template.spec.containers
            here = (*path, "template", "spec", "containers")
            if self.known_roles and name not in self.known_roles:
                yield unsupported(path, name, self.known_roles)
            yield from rules.at_least((*path, "replicas"), role.replicas or 0, 0)
            yield from (required((*here, index, "image")) for index, each in enumerate(containers) if not each.image)
            if not any(self.container in ("", each.name) for each in containers):
                yield required(here, f'one must be named "{self.container}"' if self.container else "")
        yield from self._role_problems()

    def _role_problems(self) -> Iterator[Problem]:
        return iter(())

    def expand(self, lookup: Lookup) -> Expansion:
        doubt = foreign_manager(self.spec.run_policy.managed_by, "kubeflow.org/")
        pod_sets = [self._pod_set(name, role) for name, role in self.roles.items()]
        return Expansion(pod_sets, doubt=doubt, creates=self._creates(sum(each.count for each in pod_sets)))

    def counts(self, pod_set: PodSet) -> Iterator[Count]:
        role = next(name for name in self.spec.roles if name.lower() == pod_set.name)
        others = sum(self._pod_set(name, each).count for name, each in self.roles.items() if name != pod_set.name)
        policy = self.spec.run_policy.scheduling_policy or SchedulingPolicy()

        def lowered(number: int) -> Fields:
            least: dict[FieldPath, int | None] = {
                ("spec", "runPolicy", "schedulingPolicy", "minAvailable"): policy.min_available
            }
            own: Fields = {("spec", self.field, role, "replicas"): number}
            return {**own, **capped(number, self._minimums(role)), **capped(number + others, least)}

        yield Count(pod_set.count, lowered)

    def _minimums(self, role: str) -> Mapping[FieldPath, int | None]:
        """The fields that must not exceed the role's `replicas`."""
        return {}

    def _creates(self, pods: int) -> dict[str, int]:
        return {"services": pods}

    def _pod_set(self, name: str, role: ReplicaSpec) -> PodSet:
        spec, leading = self._spec(name, role), self._leading_role()

        def replica(index: int) -> Replica:
            labels = self.pod_labels | {REPLICA_TYPE: name, REPLICA_INDEX: str(index)}
            is_master = name == leading and (name != "worker" or not index)
            return Replica(
                f"{self.name}-{name}-{index}", labels | ({JOB_ROLE: "master"} if is_master else {}), {}, spec
            )

        count = 1 if role.replicas is None else max(0, role.replicas)
        return PodSet(name, role.template, count, replica, {REPLICA_TYPE: name})

    def _leading_role(self) -> str:
        return next((each for each in ("chief", "master") if each in self.roles), "worker")

    def _spec(self, name: str, role: ReplicaSpec) -> PodSpec:
        """The port matters on the host's network, where two pods cannot both have it."""

        def with_port(each: Container) -> Container:
            lacks = each.name == self.container and all(x.name != self.port.name for x in each.ports)
            return replace(each, ports=(*each.ports, self.port)) if lacks else each

        spec, policy = role.template.spec, role.restart_policy.replace("ExitCode", "Never") or "Never"
        return replace(spec, containers=tuple(map(with_port, spec.containers)), restart_policy=policy)


class ElasticPolicy(CustomStruct, frozen=True):
    min_replicas: int | None = None
    unread = "maxReplicas maxRestarts metrics nProcPerNode rdzvBackend rdzvConf rdzvHost rdzvId rdzvPort standalone"


class PyTorchJobSpec(JobSpec, frozen=True):
    elastic_policy: ElasticPolicy = ElasticPolicy()
    roles: dict[str, ReplicaSpec] = msgspec.field(default={}, name="pytorchReplicaSpecs")
    unread = "nprocPerNode"


class PyTorchJob(KubeflowJob, frozen=True):
    """A kubeflow.org PyTorchJob. An elastic one starts with its `replicas` too."""

    spec: PyTorchJobSpec = PyTorchJobSpec()
    field: ClassVar[str] = "pytorchReplicaSpecs"
    container: ClassVar[str] = "pytorch"
    port: ClassVar[ContainerPort] = ContainerPort("pytorchjob-port", 23456)
    known_roles: ClassVar[tuple[str, ...]] = ("Master", "Worker")

    def _role_problems(self) -> Iterator[Problem]:
        roles = self.spec.roles
        if "Master" in roles and roles["Master"].replicas != 1:
            yield forbidden(("spec", self.field, MapKey("Master"), "replicas"), "must be 1")
        if "Worker" in roles and roles["Worker"].replicas == 0:
            yield forbidden(("spec", self.field, MapKey("Worker"), "replicas"), "must be at least 1")

    def _minimums(self, role: str) -> Mapping[FieldPath, int | None]:
        return (
            {("spec", "elasticPolicy", "minReplicas"): self.spec.elastic_policy.min_replicas}
            if role == "Worker"
            else {}
        )

    def _spec(self, name: str, role: ReplicaSpec) -> PodSpec:
        spec = super()._spec(name, replace(role, restart_policy=role.restart_policy or "OnFailure"))
        waits = name == "worker" and "master" in self.roles
        return replace(spec, init_containers=(*spec.init_containers, _WAITS_FOR_MASTER)) if waits else spec


class TFJobSpec(JobSpec, frozen=True):
    roles: dict[str, ReplicaSpec] = msgspec.field(default={}, name="tfReplicaSpecs")
    unread = "enableDynamicWorker successPolicy"


class TFJob(KubeflowJob, frozen=True):
    """A kubeflow.org TFJob."""

    spec: TFJobSpec = TFJobSpec()
    field: ClassVar[str] = "tfReplicaSpecs"
    container: ClassVar[str] = "tensorflow"
    port: ClassVar[ContainerPort] = ContainerPort("tfjob-port", 2222)

    def _role_problems(self) -> Iterator[Problem]:
        if {"Chief", "Master"} <= self.spec.roles.keys():
            yield forbidden(("spec", self.field), "it may have a Chief or a Master, but not both")


class JAXJobSpec(JobSpec, frozen=True):
    roles: dict[str, ReplicaSpec] = msgspec.field(default={}, name="jaxReplicaSpecs")


class JAXJob(KubeflowJob, frozen=True):
    """A kubeflow.org JAXJob."""

    spec: JAXJobSpec = JAXJobSpec()
    field: ClassVar[str] = "jaxReplicaSpecs"
    container: ClassVar[str] = "jax"
    port: ClassVar[ContainerPort] = ContainerPort("jaxjob-port", 6666)
    known_roles: ClassVar[tuple[str, ...]] = ("Worker",)


class MPIJobSpec(JobSpec, frozen=True):
    roles: dict[str, ReplicaSpec] = msgspec.field(default={}, name="mpiReplicaSpecs")
    run_launcher_as_worker: bool = False
    launcher_creation_policy: str = ""
    is_v1: bool = msgspec.field(default=False, name=_IS_V1)
    unread = "cleanPodPolicy mainContainer mpiImplementation slotsPerWorker sshAuthMountPath"


class MPIJob(KubeflowJob, frozen=True):
    """A kubeflow.org MPIJob. The MPI operator serves v2beta1 and the training operator v1, and their pods differ."""

    spec: MPIJobSpec = MPIJobSpec()
    field: ClassVar[str] = "mpiReplicaSpecs"
    known_roles: ClassVar[tuple[str, ...]] = ("Launcher", "Worker")

    @classmethod
    def in_newest_shape(cls, raw: Json) -> Json:
        is_v1 = raw.get("apiVersion") == "kubeflow.org/v1" and isinstance(raw.get("spec"), dict)
        return raw | {"spec": raw["spec"] | {_IS_V1: True}} if is_v1 else raw

    @property
    def operator(self) -> str:
        return "mpijob-controller" if self.spec.is_v1 else "mpi-operator"

    def _role_problems(self) -> Iterator[Problem]:
        path, roles = ("spec", self.field), self.spec.roles
        if roles and "Launcher" not in roles:
            yield required((*path, MapKey("Launcher")))
        elif roles and roles["Launcher"].replicas not in (None, 1):
            yield forbidden((*path, MapKey("Launcher"), "replicas"), "must be 1")
        if "Worker" in roles and not roles["Worker"].replicas and not self.spec.is_v1:
            yield forbidden((*path, MapKey("Worker"), "replicas"), "must be at least 1")

    def _creates(self, pods: int) -> dict[str, int]:
        return {"configmaps": 1} | ({} if self.spec.is_v1 else {"services": 1, "secrets": 1})

    def _pod_set(self, name: str, role: ReplicaSpec) -> PodSet:
        is_v1, is_launcher = self.spec.is_v1, name == "launcher"
        selector, stem = {REPLICA_TYPE if is_v1 else JOB_ROLE: name}, f"{self.name}-{name}"
        spec = replace(role.template.spec, restart_policy=role.restart_policy.replace("ExitCode", "Never") or "Never")
        labels, first = self.pod_labels | selector, int(self.spec.run_launcher_as_worker)
        if not is_launcher:

            def worker(index: int) -> Replica:
                return Replica(
                    f"{stem}-{index}", labels | ({} if is_v1 else {REPLICA_INDEX: str(first + index)}), {}, spec
                )

            return PodSet(name, role.template, max(0, role.replicas or 0), worker, selector)
        if is_v1:
            spec = replace(spec, init_containers=(*spec.init_containers, _DELIVERS_KUBECTL))
            launcher = Replica(stem, labels | {JOB_ROLE: "master"}, {}, spec)
        else:
            labels |= {"job-name": stem, "batch.kubernetes.io/job-name": stem} | ({REPLICA_INDEX: "0"} if first else {})
            launcher = Replica(stem, labels, {}, spec, OwnerReference("batch/v1", "Job", stem))
        waits = self.spec.launcher_creation_policy == "WaitForWorkersReady" and "worker" in self.roles
        launcher = launcher._replace(wave=1)
        return PodSet(name, role.template, 1, lambda _: launcher, selector, tuple(selector), ("worker",) * waits)
