"""Volcano's Job: each task is a number of like pods."""

import re
from collections import Counter
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter

from msgspec.structs import replace

from kubedevice.model import names
from kubedevice.model.core import Container, PodSpec, whole_number
from kubedevice.model.counts import Count, Fields, capped
from kubedevice.model.custom.additions import refusal_of, with_init_container, with_port, with_volume_claim
from kubedevice.model.custom_kinds import CustomStruct, CustomWorkload, IsSameTemplate
from kubedevice.model.meta import Json, Object, ObjectMeta, PartialStruct
from kubedevice.model.pod_sets import Expansion, Lookup, PodSet, Replica
from kubedevice.model.pod_template import PodTemplate
from kubedevice.model.problems import FieldPath, Problem, forbidden, invalid, required, unsupported
from kubedevice.model.storage import PersistentVolumeClaim
from kubedevice.model.validation import rules
from kubedevice.model.volumes import PersistentVolumeClaimSpec

PREFIX = "volcano.sh/"
JOB_NAME, TASK, TASK_INDEX = PREFIX + "job-name", PREFIX + "task-spec", PREFIX + "task-index"
PARTITION = PREFIX + "partition-id"
_INHERITED_LABELS = (PREFIX + "preemptable", PREFIX + "cooldown-time")
_INHERITED_ANNOTATIONS = (*_INHERITED_LABELS, PREFIX + "revocable-zone")
_ENDED = ("Completing", "Completed", "Aborting", "Aborted", "Terminating", "Terminated", "Failed")

_PLUGINS = ("env", "hcclrank", "mpi", "pytorch", "ray", "ssh", "svc", "tensorflow")
_PLUGINS_THAT_CHANGE_PODS = ("mpi", "pytorch", "ray")
_NEED_A_SERVICE = {"mpi", "pytorch", "ray", "svc", "tensorflow"}
_CREATED_BY = {"services": _NEED_A_SERVICE, "configmaps": _NEED_A_SERVICE, "secrets": {"mpi", "ssh"}}
_RAY_PORTS = (("gcs", "port", 6379), ("dashboard", "dashboardPort", 8265), ("client-server", "clientPort", 10001))
_FLAG = re.compile(r"--?(\w[\w-]*)(?:[= ]([^-\s]\S*))?")


class NetworkTopology(CustomStruct, frozen=True):
    mode: str = "hard"
    highest_tier_allowed: int | None = None
    highest_tier_name: str = ""


class PartitionPolicy(CustomStruct, frozen=True):
    total_partitions: int
    partition_size: int
    min_partitions: int = 0
    network_topology: NetworkTopology | None = None


class DependsOn(CustomStruct, frozen=True):
    name: tuple[str, ...] = ()
    iteration: str = ""


class Task(CustomStruct, frozen=True):
    name: str = ""
    replicas: int = 0
    min_available: int | None = None
    template: PodTemplate = PodTemplate()
    topology_policy: str = ""
    depends_on: DependsOn = DependsOn()
    partition_policy: PartitionPolicy | None = None
    unread = "maxRetry policies"

    @property
    def least(self) -> int:
        """`minAvailable`, or its default."""
        if self.min_available is not None:
            return self.min_available
        policy = self.partition_policy
        return policy.min_partitions * policy.partition_size if policy and policy.min_partitions else self.replicas


class JobVolume(CustomStruct, frozen=True):
    mount_path: str = ""
    volume_claim_name: str = ""
    volume_claim: PersistentVolumeClaimSpec | None = None


class JobSpec(CustomStruct, frozen=True):
    tasks: tuple[Task, ...] = ()
    min_available: int = 0
    queue: str = "default"
    scheduler_name: str = "volcano"
    priority_class_name: str = ""
    network_topology: NetworkTopology | None = None
    volumes: tuple[JobVolume, ...] = ()
    plugins: dict[str, tuple[str, ...]] = {}
    unread = "maxRetry minSuccess policies runningEstimate ttlSecondsAfterFinished"


class JobState(PartialStruct, frozen=True):
    phase: str = ""


class JobStatus(PartialStruct, frozen=True):
    state: JobState = JobState()


class Job(CustomWorkload, frozen=True):
    """A batch.volcano.sh Job."""

    spec: JobSpec = JobSpec()
    status: JobStatus = JobStatus()

    @classmethod
    def in_newest_shape(cls, raw: Json) -> Json:
        """The arguments of the ssh plugin can hold a private key. An empty queue or scheduler means the default."""
        if not isinstance(spec := raw.get("spec"), dict):
            return raw
        spec = {key: each for key, each in spec.items() if each != "" or key not in ("queue", "schedulerName")}
        if isinstance(plugins := spec.get("plugins"), dict):
            spec["plugins"] = {
                x: (each if x in _PLUGINS_THAT_CHANGE_PODS else None) or [] for x, each in plugins.items()
            }
        return raw | {"spec": spec}

    @property
    def tasks(self) -> list[Task]:
        """With the names and minimums that the webhook fills in."""
        tasks = enumerate(self.spec.tasks)
        return [replace(each, name=each.name or f"default{index}", min_available=each.least) for index, each in tasks]

    @property
    def min_available(self) -> int:
        return self.spec.min_available or sum(each.least for each in self.spec.tasks)

    @property
    def pod_group_name(self) -> str:
        return f"{self.name}-{self.metadata.uid or names.stable_uid('Job', *self.key)}"

    @property
    def pod_labels(self) -> dict[str, str]:
        return {JOB_NAME: self.name}

    @property
    def ended_as(self) -> str:
        return phase if (phase := self.status.state.phase) in _ENDED else ""

    def is_edit_of(self, stored: CustomWorkload, pods_differ: bool, is_same: IsSameTemplate) -> bool:
        """Its pods differ in any case, since a manifest lacks the uid that is in their group's name."""

        def fixed(job: Job) -> object:
            spec, policies = job.spec, [(each.partition_policy, each.depends_on) for each in job.spec.tasks]
            volumes = [(each.mount_path, each.volume_claim or each.volume_claim_name) for each in spec.volumes]
            plugins = [spec.plugins.get(name) for name in _PLUGINS_THAT_CHANGE_PODS]
            return spec.queue, spec.scheduler_name, spec.network_topology, volumes, plugins, policies

        assert isinstance(stored, Job)
        new, old = ([(each.name, _as_stored(each.template)) for each in job.tasks] for job in (self, stored))
        are_same = len(new) == len(old) and all(
            x[0] == y[0] and is_same(x[1], y[1]) for x, y in zip(new, old, strict=True)
        )
        return not are_same or fixed(self) != fixed(stored)

    def made_objects(self) -> Iterator[Object]:
        for index, volume in enumerate(self.spec.volumes):
            if volume.volume_claim and not volume.volume_claim_name:
                metadata = ObjectMeta(self._claim_name(index), namespace=self.namespace)
                yield PersistentVolumeClaim(metadata, volume.volume_claim)

    def _claim_name(self, index: int) -> str:
        return self.spec.volumes[index].volume_claim_name or f"{self.name}-pvc-{index}"

    def expand(self, lookup: Lookup) -> Expansion:
        tasks = self.tasks
        waves = _waves(tasks) or {}
        pod_sets = [self._pod_set(x, waves.get(x.name, 0)) for x in sorted(tasks, key=lambda x: waves.get(x.name, 0))]
        refusals = (refusal_of(each.name, each.template.spec) for each in pod_sets if each.count)
        numa = [each.name for each in tasks if each.topology_policy not in ("", "none")]
        return Expansion(
            pod_sets,
            refusal=next(filter(None, refusals), "") or self._deadlock(),
            doubt=f'the task "{numa[0]}" has a `topologyPolicy`, and we do not model NUMA nodes' if numa else "",
            creates={name: 1 for name, plugins in _CREATED_BY.items() if plugins & self.spec.plugins.keys()},
        )

    def counts(self, pod_set: PodSet) -> Iterator[Count]:
        index = [each.name for each in self.tasks].index(pod_set.name)
        task, path = self.spec.tasks[index], ("spec", "tasks", index)
        policy, others = task.partition_policy, sum(each.replicas for each in self.spec.tasks) - task.replicas

        def lowered(number: int) -> Fields:
            pods = number * policy.partition_size if policy else number
            fields = capped(pods, {(*path, "replicas"): task.replicas, (*path, "minAvailable"): task.min_available})
            if policy:
                partitions = {"totalPartitions": policy.total_partitions, "minPartitions": policy.min_partitions}
                fields |= capped(number, {(*path, "partitionPolicy", name): x for name, x in partitions.items()})
            return fields | capped(pods + others, {("spec", "minAvailable"): self.spec.min_available})

        yield Count(policy.total_partitions if policy else task.replicas, lowered)

    def _deadlock(self) -> str:
        first = sum(each.replicas for each in self.spec.tasks if not each.depends_on.name)
        if self.spec.scheduler_name != "volcano" or self.min_available <= first:
            return ""
        return (
            f"its gang needs {self.min_available} pods, but the tasks with `dependsOn` get theirs only once others "
            f"run; set `minAvailable` to {first} or less"
        )

    def _pod_set(self, task: Task, wave: int) -> PodSet:
        meta, spec, policy = self.metadata, self._pod_spec(task), task.partition_policy
        shared = {JOB_NAME: self.name, TASK: task.name, PREFIX + "queue-name": self.spec.queue}
        labels = shared | {key: meta.labels[key] for key in _INHERITED_LABELS if key in meta.labels}
        labels[PREFIX + "job-namespace"] = self.namespace
        annotations = shared | {key: meta.annotations[key] for key in _INHERITED_ANNOTATIONS if key in meta.annotations}
        annotations["scheduling.k8s.io/group-name"] = self.pod_group_name

        def replica(index: int) -> Replica:
            own = {TASK_INDEX: str(index)}
            partition = {PARTITION: str(index // max(1, policy.partition_size))} if policy else {}
            name = f"{self.name}-{task.name}-{index}"
            return Replica(name, labels | own | partition, annotations | own, wave=wave)

        after = task.depends_on
        ready = () if after.iteration == "any" and len(after.name) > 1 else after.name
        template = replace(task.template, spec=spec)
        return PodSet(task.name, template, max(0, task.replicas), replica, {TASK: task.name}, after_ready=ready)

    def _pod_spec(self, task: Task) -> PodSpec:
        spec = task.template.spec
        spec = replace(
            spec,
            scheduler_name=spec.scheduler_name or self.spec.scheduler_name,
            priority_class_name=spec.priority_class_name or self.spec.priority_class_name,
        )
        for index, claim in enumerate(dict.fromkeys(map(self._claim_name, range(len(self.spec.volumes))))):
            spec = with_volume_claim(spec, f"volcano-volume-{index}", claim)
        return self._with_plugins(task.name, spec)

    def _flags(self, plugin: str) -> dict[str, str]:
        return {name: value or "true" for name, value in _FLAG.findall(" ".join(self.spec.plugins[plugin]))}

    def _with_plugins(self, task: str, spec: PodSpec) -> PodSpec:
        """The ports that they open, and PyTorch's init container."""
        tasks, plugins = {each.name for each in self.tasks}, self.spec.plugins
        if "pytorch" in plugins and (flags := self._flags("pytorch")).get("master", "master") in tasks:
            port = "pytorchjob-port", _port(flags, "port", 23456)
            spec = replace(spec, containers=tuple(_opened(each, *port) for each in spec.containers))
            if task == flags.get("worker", "worker") and flags.get("wait-master-enabled") == "true":
                spec = with_init_container(spec, Container("wait-for-master", "busybox:1.36.1"))
        if "mpi" in plugins and (flags := self._flags("mpi")).get("worker", "worker") in tasks:
            port = "mpijob-port", _port(flags, "port", 22)
            spec = replace(spec, containers=tuple(_opened(each, *port) for each in spec.containers))
        if "ray" in plugins and task == (flags := self._flags("ray")).get("head", "head"):
            for name, flag, default in _RAY_PORTS:
                port, head = (name, _port(flags, flag, default)), flags.get("headContainer", "head")
                spec = replace(
                    spec, containers=tuple(_opened(x, *port) if x.name == head else x for x in spec.containers)
                )
        return spec

    def problems(self) -> Iterator[Problem]:
        spec, tasks = self.spec, self.tasks
        if not tasks:
            yield required(("spec", "tasks"))
        yield from rules.unique(("spec", "tasks"), (each.name for each in tasks), "name")
        yield from rules.at_least(("spec", "minAvailable"), spec.min_available, 0)
        if spec.min_available > sum(each.replicas for each in tasks):
            yield invalid(("spec", "minAvailable"), spec.min_available, "must not exceed the tasks' replicas")
        yield from topology_problems(("spec", "networkTopology"), spec.network_topology)
        for index, task in enumerate(tasks):
            yield from _task_problems(("spec", "tasks", index), task)
            if problem := names.label_value(name := f"{self.name}-{task.name}-{index}"):
                yield invalid(("spec", "tasks", index, "name"), task.name, f"the pod name {name} {problem}")
        if _waves(tasks) is None:
            yield forbidden(("spec", "tasks"), "`dependsOn` must name other tasks, and not in a circle")
        yield from (unsupported(("spec", "plugins"), each, _PLUGINS) for each in spec.plugins if each not in _PLUGINS)
        if "mpi" in spec.plugins and (master := self._flags("mpi").get("master", "master")) not in (
            each.name for each in tasks
        ):
            yield invalid(("spec", "plugins", "mpi"), master, "its master must be one of the tasks")
        yield from rules.unique(("spec", "volumes"), (each.mount_path for each in spec.volumes), "mountPath")
        for index, each in enumerate(spec.volumes):
            path = ("spec", "volumes", index)
            yield from rules.exactly_one(path, volumeClaim=each.volume_claim, volumeClaimName=each.volume_claim_name)
            if not each.mount_path:
                yield required((*path, "mountPath"))


def _as_stored(template: PodTemplate) -> PodTemplate:
    """With the webhook's one default, so that it is no edit to apply the manifest again."""
    if not template.spec.host_network or not template.raw_spec:
        return template
    return replace(template, raw_spec={"dnsPolicy": "ClusterFirstWithHostNet"} | template.raw_spec)


def _port(flags: dict[str, str], name: str, default: int) -> int:
    return whole_number(flags.get(name, "")) or default


def _opened(container: Container, name: str, number: int) -> Container:
    is_open = any(each.container_port == number for each in container.ports)
    return container if is_open else with_port(container, name, number)


def _waves(tasks: list[Task]) -> dict[str, int] | None:
    """How many tasks lead up to each. None if `dependsOn` names no task, or goes round in a circle."""
    graph, waves = {each.name: each.depends_on.name for each in tasks}, Counter[str]()
    try:
        for name in TopologicalSorter(graph).static_order():
            waves[name] = max((waves[each] + 1 for each in graph[name]), default=0)
    except (CycleError, KeyError):
        return None
    return waves


def _task_problems(path: FieldPath, task: Task) -> Iterator[Problem]:
    yield from rules.at_least((*path, "replicas"), task.replicas, 0)
    if not 0 <= task.least <= task.replicas and task.replicas >= 0:
        yield invalid((*path, "minAvailable"), task.least, "must be between 0 and `replicas`")
    if policy := task.partition_policy:
        where = (*path, "partitionPolicy")
        yield from rules.at_least((*where, "totalPartitions"), policy.total_partitions, 1)
        yield from rules.at_least((*where, "partitionSize"), policy.partition_size, 1)
        yield from rules.at_least((*where, "minPartitions"), policy.min_partitions, 0)
        yield from topology_problems((*where, "networkTopology"), policy.network_topology)
        if task.replicas != policy.total_partitions * policy.partition_size:
            yield invalid((*path, "replicas"), task.replicas, "must be `totalPartitions` times `partitionSize`")
        if policy.min_partitions and task.least != policy.min_partitions * policy.partition_size:
            yield invalid((*path, "minAvailable"), task.least, "must be `minPartitions` times `partitionSize`")


def topology_problems(path: FieldPath, topology: NetworkTopology | None) -> Iterator[Problem]:
    if topology:
        yield from rules.optional_choice((*path, "mode"), topology.mode, ("hard", "soft"))
        yield from rules.at_least((*path, "highestTierAllowed"), topology.highest_tier_allowed or 0, 0)
        if topology.highest_tier_allowed is not None and topology.highest_tier_name:
            yield forbidden(path, "give `highestTierAllowed` or `highestTierName`, not both")
