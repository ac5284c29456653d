"""Which PodGroup each of KAI's pods is in: one of the input, or the one that its pod grouper would make."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from kubedevice.model.core import Pod, whole_number
from kubedevice.model.custom.jobset import REPLICATED_JOB, JobSet
from kubedevice.model.custom.kai import PodGroup, PodGroupSpec, SubGroup, TopologyConstraint
from kubedevice.model.custom.kubeflow import REPLICA_INDEX, REPLICA_TYPE, KubeflowJob, MPIJob, PyTorchJob
from kubedevice.model.custom.leader_worker_set import GROUP_INDEX, WORKER_INDEX, LeaderWorkerSet
from kubedevice.model.custom.ray import RayWorkload
from kubedevice.model.meta import NamespacedName, Object, ObjectMeta
from kubedevice.model.policy import PriorityClass
from kubedevice.model.workloads import Workload
from kubedevice.scheduling.gang import Decision
from kubedevice.scheduling.outcome import Verdict
from kubedevice.simulation.gangs.startup import states_minimum
from kubedevice.simulation.gangs.trial import GangScheduler
from kubedevice.simulation.jobs import ExpandedJob
from kubedevice.simulation.workloads import id_of

SCHEDULER, PREFIX = "kai-scheduler", "kai.scheduler/"
QUEUE, GROUP_NAME, _SUBGROUP = PREFIX + "queue", "pod-group-name", PREFIX + "subgroup-name"
_TOPOLOGY, _SEGMENT_SIZE = PREFIX + "topology", PREFIX + "segment-size"
_INSTALLED_PRIORITIES = {"train": 50, "build-preemptible": 75, "build": 100, "inference": 125}
_LEAST_NOT_PREEMPTIBLE = 100
_POD_BY_POD = ("Deployment", "Job", "Pod")


class _NoGroup(Exception):
    """Why the pod grouper makes no PodGroup for a workload."""


@dataclass(eq=False)
class Group:
    """A PodGroup with its pods."""

    kind: str
    """Of the object that declares it, as is the name."""
    name: str
    spec: PodGroupSpec
    subgroup_of: Callable[[Pod], str] = lambda pod: pod.metadata.labels.get(_SUBGROUP, "")
    pods: list[Pod] = field(default_factory=list)
    priority: int = 0
    wants_all: bool = False
    """Whether nobody asked for a gang, so that every pod counts for the verdict."""
    states_minimum: bool = False
    obstacle: Decision | None = None

    @property
    def is_preemptible(self) -> bool:
        stated = {"preemptible": True, "non-preemptible": False}
        return stated.get(self.spec.preemptibility, self.priority < _LEAST_NOT_PREEMPTIBLE)


class Groups:
    """Sorts pods into groups."""

    def __init__(self, scheduler: GangScheduler) -> None:
        self._scheduler, self._scenario, self._listers = scheduler, scheduler.scenario, scheduler.listers
        self._workloads, self._job = scheduler.workloads, scheduler.job_of

    def of(self, pods: Iterable[Pod]) -> Iterator[Group]:
        """The groups of those that are KAI's, in the order of their first pods."""
        found: dict[tuple[str, Hashable], list[Pod]] = defaultdict(list)
        for pod in pods:
            if pod.spec.scheduler_name == SCHEDULER or self._is_handed_over(pod):
                found[pod.namespace, self._key(pod)].append(pod)
        for (_, key), members in found.items():
            group = self._named(key, members) if isinstance(key, str) else self._made(members)
            group.pods = members
            priority = self._priority(group.spec.priority_class_name)
            group.priority = _INSTALLED_PRIORITIES["train"] if priority is None else priority
            yield group

    def _is_handed_over(self, pod: Pod) -> bool:
        """KubeRay names the scheduler itself, by a flag of which the queue's label is the sign."""
        job = None if pod.key in self._scenario.stored else self._job(pod)
        return bool(job and isinstance(job.workload, RayWorkload) and QUEUE in job.workload.metadata.labels)

    def _key(self, pod: Pod) -> Hashable:
        """A name, for a PodGroup of the input. The pods of a workload that we know go by that."""
        owner, name, labels = (
            self._scheduler.owner_of(pod),
            pod.metadata.annotations.get(GROUP_NAME),
            pod.metadata.labels,
        )
        job = self._job(pod)
        is_by_owner = job or (owner in self._workloads and not (owner[0] in _POD_BY_POD and pod.spec.node_name))
        if name and not is_by_owner:
            return name
        if job and isinstance(source := job.expansion.source or job.workload, JobSet):
            return owner, source.spec.startup_policy.startup_policy_order == "AnyOrder" or labels.get(REPLICATED_JOB)
        return id_of(pod) if owner[0] in _POD_BY_POD and not job else (owner, labels.get(GROUP_INDEX))

    def _priority(self, name: str) -> int | None:
        found = self._listers.get(PriorityClass, name)
        return found.value if found else _INSTALLED_PRIORITIES.get(name)

    def _named(self, name: str, pods: Sequence[Pod]) -> Group:
        if found := self._listers.get(PodGroup, name, pods[0].namespace):
            return Group("PodGroup", name, found.spec, states_minimum=True)
        message, meta = f'there is no PodGroup "{name}"', pods[0].metadata
        absent = self._listers.absent(PodGroup, name, "missing-group", message, meta.namespace)
        spec = replace(self._inherited(meta, pods[0], "train"), min_member=len(pods))
        return Group("PodGroup", name, spec, obstacle=Decision.of(absent) if absent else None)

    def _inherited(self, top: ObjectMeta, pod: Pod, priority_class: str) -> PodGroupSpec:
        """What every group takes from the labels and annotations of its top owner, or else of its pod."""
        labels = pod.metadata.labels | top.labels
        named = (
            labels.get("ray.io/priority-class-name"),
            labels.get("priorityClassName"),
            pod.spec.priority_class_name,
        )
        return PodGroupSpec(
            1,
            labels.get(QUEUE) or labels.get("project") or "default-queue",
            next((each for each in named if each and self._priority(each) is not None), priority_class),
            labels.get(PREFIX + "preemptibility", ""),
            _constraint(top.annotations, "topology"),
        )

    def _made(self, pods: Sequence[Pod]) -> Group:
        pod, job = pods[0], self._job(pods[0])
        kind, _, name = owner = self._scheduler.owner_of(pod)
        top: Object = job.workload if job else self._workloads.get(owner, pod)
        meta, source = top.metadata, job and (job.expansion.source or job.workload)
        if source and source is not top:
            below = source.metadata
            meta = replace(meta, labels=meta.labels | below.labels, annotations=meta.annotations | below.annotations)
        elif isinstance(top, Workload) and top.spec.job_template:
            meta = top.spec.job_template.metadata
        spec = self._inherited(meta, pod, "inference" if kind == "Deployment" else "train")
        group = Group(kind, name, spec, lambda pod: "")
        try:
            if job and isinstance(source, JobSet):
                _of_job_set(group, job, pods)
            elif job and isinstance(top, KubeflowJob):
                _of_kubeflow(group, job, top)
            elif job and isinstance(top, RayWorkload):
                _of_ray(group, job, top)
            elif isinstance(top, LeaderWorkerSet):
                _of_leader_worker_set(group, top, pod)
            else:
                group.wants_all = True
                if kind in _POD_BY_POD and not job:
                    group.kind, group.name = "Pod", pod.name
        except _NoGroup as error:
            group.obstacle = Decision(Verdict.DOES_NOT_FIT, f"KAI makes no PodGroup for it: {error}", "missing-group")
        named = pod.metadata.annotations.get(GROUP_NAME)
        if named and pod.key not in self._scenario.stored:
            doubt = f'its pods name the PodGroup "{named}", which the pod grouper may replace since they have an owner'
            group.obstacle = Decision.undecided(doubt)
        return group


def _constraint(annotations: Mapping[str, str], prefix: str, topology: str = "") -> TopologyConstraint:
    required, preferred = (annotations.get(f"{PREFIX}{prefix}-{x}-placement", "") for x in ("required", "preferred"))
    return TopologyConstraint(annotations.get(_TOPOLOGY) or topology, required, preferred)


def _segment_constraint(annotations: Mapping[str, str], group: Group) -> TopologyConstraint:
    found = _constraint(annotations, "segment-topology", group.spec.topology_constraint.topology)
    return found if found.required_topology_level or found.preferred_topology_level else TopologyConstraint()


def _segment_size(text: str, least: int) -> int:
    if text and (whole_number(text) or 0) < least:
        raise _NoGroup(f"its segment size must be a whole number of {least} or more")
    return int(text or 0)


def _index(pod: Pod, label: str) -> int:
    return whole_number(pod.metadata.labels.get(label, "")) or 0


def _of_job_set(group: Group, job: ExpandedJob, pods: Sequence[Pod]) -> None:
    names = {pod.metadata.labels.get(REPLICATED_JOB) for pod in pods}
    group.spec = replace(group.spec, min_member=sum(x.wanted for x in job.members if x.pod_set.name in names))
    if len(names) == 1 < len(job.members):
        group.kind, group.name = "PodGroup", f"{group.name}-{names.pop()}"


def _of_kubeflow(group: Group, job: ExpandedJob, workload: KubeflowJob) -> None:
    policy, counts = workload.spec.run_policy.scheduling_policy, {x.pod_set.name: x.pod_set.count for x in job.members}
    least = policy.min_available if policy else None
    if least is None and (empty := [name for name, each in workload.spec.roles.items() if each.replicas == 0]):
        raise _NoGroup(f"its role {empty[0]} has no replicas")
    if least is None and isinstance(workload, PyTorchJob):
        least = workload.spec.elastic_policy.min_replicas
    least = job.wanted if least is None else least
    if isinstance(workload, MPIJob) and workload.spec.launcher_creation_policy == "WaitForWorkersReady":
        least, group.wants_all = least - counts.get("launcher", 0), least == job.wanted
    group.spec, group.states_minimum = replace(group.spec, min_member=least), states_minimum(job)
    if not isinstance(workload, PyTorchJob):
        return
    masters, workers = counts.get("master", 0), counts.get("worker", 0)
    own = next((x.pod_set.template.metadata.annotations for x in job.members if x.pod_set.name == "worker"), {})
    parts = [SubGroup("master", masters)] * bool(masters) + [SubGroup("worker", max(0, least - masters))]
    if size := _segment_size(own.get(_SEGMENT_SIZE, ""), 1):
        constraint, starts = _segment_constraint(own, group), enumerate(range(0, workers, size))
        parts += (SubGroup(f"worker-{n}", min(size, workers - first), "worker", constraint) for n, first in starts)

    def subgroup_of(pod: Pod) -> str:
        role = pod.metadata.labels.get(REPLICA_TYPE, "")
        return f"worker-{_index(pod, REPLICA_INDEX) // size}" if size and role == "worker" else role

    group.spec, group.subgroup_of = replace(group.spec, sub_groups=tuple(parts)), subgroup_of


def _of_leader_worker_set(group: Group, workload: LeaderWorkerSet, pod: Pod) -> None:
    template, own = workload.spec.leader_worker_template, workload.spec.leader_worker_template.worker_template.metadata
    group.kind, group.name = "PodGroup", f"{group.name}-group-{_index(pod, GROUP_INDEX)}"
    policy, size = template.sub_group_policy, template.size
    stated = (
        policy.sub_group_size if policy else (own.annotations | workload.metadata.annotations).get(_SEGMENT_SIZE, "")
    )
    if (segment := _segment_size(str(stated), 2)) > size or (segment and workload.spec.startup_policy == "LeaderReady"):
        raise _NoGroup("its segments are larger than the group that it starts with")
    is_apart = not segment or bool(policy and policy.sub_group_policy_type == "LeaderExcluded")

    def name_of(index: int) -> str:
        if not segment or (is_apart and not index):
            return "workers" if index else "leader"
        return f"segment-{max(0, index - ((size - 1) % segment == 0)) // segment}"

    constraint, sizes = _segment_constraint(own.annotations, group), Counter(map(name_of, range(size)))
    parts = (SubGroup(x, n, "", constraint if "segment" in x else TopologyConstraint()) for x, n in sizes.items())
    group.spec = replace(group.spec, min_member=size, sub_groups=tuple(parts))
    group.subgroup_of = lambda pod: name_of(_index(pod, WORKER_INDEX))
    if workload.spec.startup_policy == "LeaderReady":  # the leader is bound by itself
        group.spec, group.wants_all = replace(group.spec, min_member=1, sub_groups=()), True


def _of_ray(group: Group, job: ExpandedJob, workload: RayWorkload) -> None:
    """Each group of workers needs its `minReplicas`, or all its replicas if that is 0."""
    cluster = workload.cluster_spec
    fewest = {x.group_name: x.min_replicas * x.num_of_hosts for x in (cluster.worker_group_specs if cluster else ())}
    parts, names = [], dict[NamespacedName, str]()
    for pod_set, pods, _ in job.members:
        constraint = _constraint(pod_set.template.metadata.annotations, "topology")
        if not (constraint.required_topology_level or constraint.preferred_topology_level):
            constraint = TopologyConstraint()
        elif not constraint.topology:
            raise _NoGroup(f"the group {pod_set.name} asks for a level, and has no annotation {_TOPOLOGY}")
        least = 0 if pod_set.after_ready else min(pod_set.count, fewest.get(pod_set.name) or pod_set.count)
        parts.append(SubGroup(pod_set.name, least, "", constraint))
        names |= dict.fromkeys(pods, pod_set.name)
    group.spec = replace(group.spec, sub_groups=tuple(parts))
    group.subgroup_of = lambda pod: names.get(pod.key, "")
