"""Which PodGroup each of Volcano's pods is in: one of the input, or the one that a controller would make for it."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from kubedevice.model.core import Pod, whole_number
from kubedevice.model.custom import volcano_job
from kubedevice.model.custom.jobset import REPLICATED_JOB, JobSet
from kubedevice.model.custom.kubeflow import KubeflowJob
from kubedevice.model.custom.leader_worker_set import GROUP_INDEX, LeaderWorkerSet
from kubedevice.model.custom.ray import RayWorkload
from kubedevice.model.custom.trainer import TrainJob
from kubedevice.model.custom.volcano import PodGroup, PodGroupSpec, Queue, SubGroupPolicy
from kubedevice.model.custom.volcano_job import PARTITION, TASK, NetworkTopology
from kubedevice.model.labels import LabelSelector
from kubedevice.model.workloads import StatefulSet
from kubedevice.scheduling.gang import Decision
from kubedevice.scheduling.outcome import Verdict
from kubedevice.simulation.gangs.startup import states_minimum
from kubedevice.simulation.gangs.trial import GangScheduler
from kubedevice.simulation.jobs import ExpandedJob
from kubedevice.simulation.workloads import id_of

SCHEDULER = "volcano"
GROUP_NAME, MIN_MEMBER = "scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-min-member"
QUEUE_NAME, _RAY_QUEUE = "scheduling.volcano.sh/queue-name", "volcano.sh/queue-name"
_MODE, _TIER = "volcano.sh/network-topology-mode", "volcano.sh/network-topology-highest-tier"
_GENERATED = "podgroup-"


@dataclass(eq=False)
class Group:
    """A PodGroup with its pods."""

    kind: str
    """Of the object that declares it, as is the name."""
    name: str
    spec: PodGroupSpec
    pods: list[Pod] = field(default_factory=list)
    """Those that wait, run or have succeeded."""
    stored: PodGroup | None = None
    reserves: int = 0
    """Unless the spec has `minResources`, those are what this many of its first pods request."""
    wants_all: bool = False
    """Whether nobody asked for a gang, so that every pod counts for the verdict."""
    states_minimum: bool = False
    obstacle: Decision | None = None

    @property
    def queue(self) -> str:
        return self.spec.queue or "default"

    @property
    def is_enqueued(self) -> bool:
        return bool(self.stored and self.stored.status.phase not in ("", "Pending"))


def role_of(pod: Pod) -> str:
    return pod.metadata.annotations.get(TASK) or pod.metadata.labels.get(TASK, "")


class Groups:
    """Sorts pods into groups."""

    def __init__(self, scheduler: GangScheduler) -> None:
        self._scheduler, self._scenario, self._listers = scheduler, scheduler.scenario, scheduler.listers
        self._workloads, self._job = scheduler.workloads, scheduler.job_of
        self._namespaces = {each.name: each.metadata.annotations for each in self._scenario.namespaces}

    def of(self, pods: Iterable[Pod]) -> Iterator[Group]:
        """The groups of those that are Volcano's, in the order of their first pods."""
        found: dict[Hashable, list[Pod]] = defaultdict(list)
        for pod in pods:
            if pod.spec.scheduler_name == SCHEDULER or self._is_handed_over(pod):
                found[pod.namespace, self._key(pod)].append(pod)
        for members in found.values():
            group = self._group(members)
            group.pods = members
            if group.spec.queue == "default" and not (group.stored and group.stored.metadata.resource_version):
                queue = self._namespaces.get(members[0].namespace, {}).get(QUEUE_NAME, "default")
                group.spec = replace(group.spec, queue=queue)
            yield group

    def _is_handed_over(self, pod: Pod) -> bool:
        """Whether its operator will name Volcano as its scheduler. That is a flag, of which we see only signs."""
        if pod.key in self._scenario.stored or not (job := self._job(pod)):
            return False
        workload, labels = job.workload, job.workload.metadata.labels
        if isinstance(workload, RayWorkload):
            return labels.get("ray.io/scheduler-name") == SCHEDULER or _RAY_QUEUE in labels
        policy = workload.spec.run_policy.scheduling_policy if isinstance(workload, KubeflowJob) else None
        return bool(policy and not pod.spec.scheduler_name and self._listers.get(Queue, policy.queue))

    def _named(self, pod: Pod) -> PodGroup | None:
        return self._listers.get(PodGroup, pod.metadata.annotations.get(GROUP_NAME, ""), pod.namespace)

    def _key(self, pod: Pod) -> Hashable:
        """The pods that a controller has yet to make do not name their group, so its pods go by their owner."""
        name, named, job = pod.metadata.annotations.get(GROUP_NAME), self._named(pod), self._job(pod)
        if named and not named.controller:
            return name
        if job and self._operator_makes_it(job):
            return id_of(job.workload), pod.metadata.labels.get(GROUP_INDEX)
        if name and not name.startswith(_GENERATED):
            return name
        return (owner.kind, owner.name) if (owner := pod.controller) else ("Pod", pod.name)

    def _operator_makes_it(self, job: ExpandedJob) -> bool:
        if isinstance(job.workload, TrainJob):
            return bool((runtime := job.workload.runtime(self._listers)) and runtime.spec.pod_group_policy.volcano)
        return isinstance(job.workload, volcano_job.Job | KubeflowJob | RayWorkload | LeaderWorkerSet)

    def _group(self, pods: Sequence[Pod]) -> Group:
        pod, job = pods[0], self._job(pods[0])
        stored, key = next(filter(None, map(self._named, pods)), None), self._key(pod)
        is_rewritten = bool(job and job.is_applied) or self._scheduler.owner_of(pod) in self._scenario.applied
        if stored and (isinstance(key, str) or not is_rewritten):
            wants_all = stored.name.startswith(_GENERATED) and stored.spec.min_member <= 1
            return Group("PodGroup", stored.name, stored.spec, stored=stored, wants_all=wants_all, states_minimum=True)
        if isinstance(key, str):
            absent = self._listers.absent(
                PodGroup, key, "missing-group", f'there is no PodGroup "{key}"', pod.namespace
            )
            return Group("PodGroup", key, PodGroupSpec(len(pods)), obstacle=Decision.of(absent) if absent else None)
        group = self._of_operator(job, pods) if job and self._operator_makes_it(job) else self._of_owner(pod, job)
        group.stored = stored
        return group

    def _of_operator(self, job: ExpandedJob, pods: Sequence[Pod]) -> Group:
        workload = job.workload
        kind, name, meta = type(workload).__name__, workload.name, workload.metadata
        if isinstance(workload, volcano_job.Job):
            is_stated = bool(workload.spec.min_available or any(each.min_available for each in workload.spec.tasks))
            least = workload.min_available
            return Group(kind, name, _of_volcano_job(workload), reserves=least, states_minimum=is_stated)
        if isinstance(workload, RayWorkload):
            return _of_ray(workload)
        if isinstance(workload, LeaderWorkerSet):
            size, is_staged = workload.spec.leader_worker_template.size, workload.spec.startup_policy == "LeaderReady"
            spec = PodGroupSpec(1 if is_staged else size, queue=meta.annotations.get(QUEUE_NAME, "default"))
            name = f"{name}-{pods[0].metadata.labels.get(GROUP_INDEX)}"
            return Group("PodGroup", name, spec, reserves=size, wants_all=is_staged)
        if isinstance(workload, KubeflowJob):
            spec = PodGroupSpec(job.wanted)
            if policy := workload.spec.run_policy.scheduling_policy:
                least = job.wanted if policy.min_available is None else policy.min_available
                spec = PodGroupSpec(least, {}, policy.min_resources, policy.queue or "default", policy.priority_class)
            return Group(kind, name, spec, reserves=spec.min_member, states_minimum=states_minimum(job))
        assert isinstance(workload, TrainJob)
        runtime = workload.runtime(self._listers)
        assert runtime
        assert runtime.spec.pod_group_policy.volcano
        asked = runtime.spec.pod_group_policy.volcano.network_topology
        annotations = (job.expansion.source or workload).metadata.annotations
        spec = PodGroupSpec(
            job.wanted,
            queue=(runtime.spec.template.metadata.annotations | annotations).get(QUEUE_NAME, "default"),
            network_topology=NetworkTopology(asked.mode, asked.highest_tier_allowed) if asked else None,
        )
        return Group(kind, name, spec, reserves=job.wanted)

    def _of_owner(self, pod: Pod, job: ExpandedJob | None) -> Group:
        """Volcano's own controller makes one group for each ReplicaSet, StatefulSet, Job or lone pod."""
        owner, own = pod.controller, pod.metadata.annotations
        workload = self._workloads.get(self._scheduler.owner_of(pod))
        above = (workload.spec.job_template or workload).metadata.annotations if workload else {}
        if job and isinstance(source := job.expansion.source or job.workload, JobSet):
            parts = (x for x in source.spec.replicated_jobs if x.name == pod.metadata.labels.get(REPLICATED_JOB))
            above = next((each.template.metadata.annotations for each in parts), {})
        stated = whole_number(above.get(MIN_MEMBER, ""))
        least = 1 if stated is None or stated < 0 else stated
        mode = "soft" if own.get(_MODE, "").lower() == "soft" else "hard"
        topology = NetworkTopology(mode, whole_number(own.get(_TIER, ""))) if own.keys() & {_MODE, _TIER} else None
        spec = PodGroupSpec(least, {}, None, own.get(QUEUE_NAME, "default"), pod.spec.priority_class_name, topology)
        kind, _, name = id_of(workload or pod) if workload or not owner else (owner.kind, "", owner.name)
        group = Group(kind, name, spec, reserves=least, wants_all=stated is None, states_minimum=bool(stated))
        is_ordered = isinstance(workload, StatefulSet) and workload.spec.pod_management_policy != "Parallel"
        if is_ordered and least > 1 and pod.key not in self._scenario.stored:
            message = f"its gang needs {least} pods, but it creates one at a time; set `podManagementPolicy: Parallel`"
            group.obstacle = Decision(Verdict.DOES_NOT_FIT, message, "gang-incomplete")
        return group


def _of_volcano_job(job: volcano_job.Job) -> PodGroupSpec:
    policies = tuple(
        SubGroupPolicy(
            task.name,
            each.partition_size,
            each.min_partitions,
            LabelSelector({TASK: task.name}),
            (PARTITION,),
            each.network_topology,
        )
        for task in job.tasks
        if (each := task.partition_policy)
    )
    by_task, spec = {each.name: each.least for each in job.tasks}, job.spec
    return PodGroupSpec(
        job.min_available, by_task, None, spec.queue, spec.priority_class_name, spec.network_topology, policies
    )


def _of_ray(workload: RayWorkload) -> Group:
    """The head and the workers, or with autoscaling the fewest workers."""
    labels, cluster, workers = workload.metadata.labels, workload.cluster_spec, Counter[str]()
    for each in cluster.worker_group_specs if cluster else ():
        fewest = min(each.pod_count, each.min_replicas * each.num_of_hosts)
        workers[each.group_name] += fewest if cluster and cluster.enable_in_tree_autoscaling else each.pod_count
    tier = whole_number(labels.get(f"{_TIER}-allowed", ""))
    spec = PodGroupSpec(
        1 + workers.total(),
        queue=labels.get(_RAY_QUEUE, "default"),
        priority_class_name=labels.get("ray.io/priority-class-name", ""),
        network_topology=NetworkTopology(labels[_MODE], tier) if _MODE in labels else None,
    )
    group = Group(type(workload).__name__, workload.name, spec, reserves=spec.min_member)
    if not cluster:
        group.obstacle = Decision.undecided("KubeRay makes no gang for a RayJob that uses an existing cluster")
    return group
