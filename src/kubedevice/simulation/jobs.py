"""Expands the custom workloads, such as JobSets, to the pods that they lack beside those that they have."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from kubedevice.model.core import Pod
from kubedevice.model.custom_kinds import CustomWorkload
from kubedevice.model.kinds import kind_of
from kubedevice.model.meta import NamespacedName, Object, ObjectMeta, OwnerReference
from kubedevice.model.names import stable_uid
from kubedevice.model.pod_sets import Expansion, PodSet, Replica
from kubedevice.model.policy import ResourceQuota
from kubedevice.model.unknown_fields import newer_spec_field
from kubedevice.model.workloads import Job, Workload
from kubedevice.scheduling.listers import Listers
from kubedevice.scheduling.outcome import NOT_EVALUATED, Outcome, Verdict
from kubedevice.simulation.job_edits import edit_outcome
from kubedevice.simulation.job_order import Predecessors, predecessors
from kubedevice.simulation.volumes import PodVolumeClaims, with_claimed_volumes
from kubedevice.simulation.workloads import Expander, WorkloadId, controller_of, id_of


class Members(NamedTuple):
    """A pod set with its pods: those that exist and have not ended, and then the new ones by index."""

    pod_set: PodSet
    pods: list[NamespacedName]
    wanted: int


@dataclass
class ExpandedJob:
    """A custom workload and its pods."""

    workload: CustomWorkload
    is_applied: bool
    """Whether it is new, or is a manifest that is applied to a stored one."""
    is_stored: bool
    expansion: Expansion = field(default_factory=Expansion)
    members: list[Members] = field(default_factory=list)
    outcome: Outcome | None = None
    """What settles its verdict, or leaves it open, whatever its pods do."""
    is_of_unknown_size: bool = False
    """Whether it may make pods that we have not."""

    @property
    def wanted(self) -> int:
        return sum(each.wanted for each in self.members)


class JobExpander:
    """Takes the custom workloads one at a time. The Jobs and StatefulSets that one owns make no pods of their own."""

    def __init__(self, objects: Sequence[Object], replaced: Sequence[Object], pods: Sequence[Pod], listers: Listers):
        """`replaced` are the stored objects whose place some of the `objects` take."""
        self.jobs: dict[WorkloadId, ExpandedJob] = {}
        self.awaited: dict[NamespacedName, Predecessors] = {}
        self._created = Counter[tuple[str, str]]()
        self.volume_claims: list[PodVolumeClaims] = []
        self._listers, self._taken = listers, {pod.key for pod in pods}
        self._before = {(type(each), each.key): each for each in replaced if isinstance(each, CustomWorkload)}
        self._workloads = {id_of(x): self._with_status(x) for x in objects if isinstance(x, CustomWorkload)}
        self._built_in = {id_of(each): each for each in objects if isinstance(each, Workload)}
        self._delegating = {self._owner(each) for each in self._workloads.values()}
        """Those whose pods come through another custom workload of the input, as a TrainJob's through its JobSet."""
        self._by_label: dict[tuple[str, str, str], list[WorkloadId]] = defaultdict(list)
        for key, each in self._workloads.items():
            if key not in self._delegating:
                self._by_label[each.namespace, *min(each.pod_labels.items())].append(key)
        self._pods: dict[WorkloadId, list[Pod]] = defaultdict(list)
        self.job_of: dict[NamespacedName, WorkloadId] = {}
        for pod in pods:
            if selecting := self._selecting(pod.namespace, pod.metadata.labels):
                self._pods[selecting].append(pod)
                self.job_of[pod.key] = selecting
        self.part_of = {key: job for key, x in (self._built_in | self._workloads).items() if (job := self._owner(x))}
        """The custom workload that each Job, StatefulSet or other custom workload belongs to."""

    def _with_status(self, written: CustomWorkload) -> CustomWorkload:
        """Applying a manifest leaves the stored status as it is."""
        status = getattr(self._before.get((type(written), written.key)), "status", None)
        return replace(written, status=status) if status else written

    def _selecting(self, namespace: str, labels: Mapping[str, str]) -> WorkloadId | None:
        keys = (key for label in labels.items() for key in self._by_label.get((namespace, *label), ()))
        return next((key for key in keys if self._workloads[key].pod_labels.items() <= labels.items()), None)

    def _owner(self, workload: Workload | CustomWorkload) -> WorkloadId | None:
        """A LeaderWorkerSet's workers belong to their leader pod, so a StatefulSet is known by its pods' labels too."""
        owner = controller_of(workload)
        if owner in self._workloads and owner != id_of(workload):
            return owner
        if owner and isinstance(workload, Workload):
            return self._selecting(workload.namespace, workload.pod_source[1].template.metadata.labels)
        return None

    def makes_own_pods(self, workload: Workload) -> bool:
        owner = self.part_of.get(id_of(workload))
        return owner is None or owner in self._delegating

    def apply(self, written: CustomWorkload, expander: Expander, makes_pods: bool = True) -> list[Pod]:
        """Returns the pods that the workload adds. Raises TooManyPods."""
        key, before = id_of(written), self._before.get((type(written), written.key))
        is_applied = not written.metadata.resource_version or bool(before and before != written)
        stored, pods = before or (None if is_applied else written), self._pods[key]
        job = self.jobs[key] = ExpandedJob(written, is_applied, bool(stored or pods or key in self._delegating))
        written = self._with_status(written)
        job.expansion = expansion = written.expand(self._listers)
        if is_applied and job.is_stored:
            found = [each for job_id in self._with_parts(key) for each in self._pods[job_id]]
            by_set = _sorted_into(expansion.pod_sets, found)
            job.outcome = edit_outcome(written, before, by_set, self._listers)
            if not before and not job.outcome and sum(len(each) for _, each in by_set) < len(found):
                message = "it is edited, since it has pods that this manifest would not make"
                job.outcome = Outcome(Verdict.UNDECIDED, message, code=NOT_EVALUATED)
            job.is_of_unknown_size = bool(job.outcome and job.outcome.verdict is Verdict.UNDECIDED)
        is_idle = written.metadata.deletion_timestamp or (stored and stored.ended_as)
        # In a manifest, `suspend` is how a job is handed to a queue, and the question is still whether it fits.
        if key in self._delegating or is_idle or (written.is_suspended and not is_applied):
            return []
        if is_applied or not pods:
            job.outcome = job.outcome or self._obstacle(job)
        makes_pods &= not job.is_of_unknown_size and not (job.outcome and job.is_stored and is_applied)
        made: list[list[tuple[Replica, Pod]]] = []
        for pod_set, existing in _sorted_into(expansion.pod_sets, pods):
            expander.reserve(max(0, pod_set.count - len(existing)) if makes_pods else 0)
            alive = [pod.key for pod in existing if not pod.is_done and not pod.metadata.deletion_timestamp]
            wanted, missing = self._missing(written, pod_set, existing, len(alive), expander, makes_pods)
            new = [(each, self._pod(written, pod_set, each)) for each in missing]
            job.members.append(Members(pod_set, [*alive, *(pod.key for _, pod in new)], wanted))
            made.append(new)
        in_order = self._in_order(job, made)
        if (
            in_order
            and not job.outcome
            and (doubt := expansion.doubt or newer_spec_field(filter(None, (written, expansion.runtime))))
        ):
            job.outcome = Outcome(Verdict.UNDECIDED, doubt, code=NOT_EVALUATED)
        self.job_of |= {pod.key: key for pod in in_order}
        return in_order

    def _in_order(self, job: ExpandedJob, made: list[list[tuple[Replica, Pod]]]) -> list[Pod]:
        """Notes what the new pods of each set wait for. A pod that waits has its turn after those that do not."""
        turns, stages = [], dict[str, int]()
        known = {key for each in job.members for key in each.pods}
        awaited = predecessors([(each.pod_set, each.pods) for each in job.members])
        for (pod_set, _, _), before, new in zip(job.members, awaited, made, strict=True):
            names = (*pod_set.after_ready, *pod_set.after_complete)
            stages[pod_set.name] = max((stages.get(name, 0) + 1 for name in names), default=0)
            for replica, pod in new:
                turns.append(((stages[pod_set.name], replica.wave), pod))
                if (leader := (pod.namespace, replica.after)) in known:
                    self.awaited[pod.key] = Predecessors([leader])
                elif before.pods:
                    self.awaited[pod.key] = before
        return [pod for _, pod in sorted(turns, key=lambda each: each[0])]

    def _with_parts(self, key: WorkloadId) -> list[WorkloadId]:
        parts = (part for part, whole in self.part_of.items() if whole == key) if key in self._delegating else ()
        return [key, *parts]

    def _obstacle(self, job: ExpandedJob) -> Outcome | None:
        expansion = job.expansion
        if expansion.lacks:
            kind, name = expansion.lacks
            message = f'there is no {kind.__name__} "{name}"'
            if outcome := self._listers.absent(kind, name, "missing-runtime", message, job.workload.namespace):
                job.is_of_unknown_size = True
                return outcome
        if expansion.refusal:
            return Outcome(Verdict.DOES_NOT_FIT, expansion.refusal, code="invalid-job")
        doubt = expansion.doubt or ("" if job.is_stored else self._quota_doubt(job))
        return Outcome(Verdict.UNDECIDED, doubt, code=NOT_EVALUATED) if doubt else None

    def _quota_doubt(self, job: ExpandedJob) -> str:
        """Its controller may or may not go on to the pods if a quota refuses a Service or a ConfigMap."""
        namespace = job.workload.namespace
        for resource, number in job.expansion.creates.items():
            self._created[namespace, resource] += number
            for quota in self._listers.list(ResourceQuota, namespace):
                for name in quota.spec.hard.keys() & {resource, f"count/{resource}"}:
                    used = int(quota.status.used.get(name, 0)) + self._created[namespace, resource]
                    if used > int(quota.spec.hard[name]):
                        return f"the ResourceQuota {quota.name} has no room for the {resource} that it needs"
        return ""

    def _missing(
        self, workload: Object, pod_set: PodSet, existing: list[Pod], alive: int, expander: Expander, makes_pods: bool
    ) -> tuple[int, list[Replica]]:
        """How many pods the set wants, less those that have done their work, and the replicas that it lacks."""
        if pod_set.is_complete:
            return alive, []
        if not makes_pods and pod_set.count > max(len(existing), _MOST_UNMADE):
            return pod_set.count, []

        def identity(name: str, labels: Mapping[str, str]) -> object:
            return tuple(map(labels.get, pod_set.index_labels)) or name

        running = (x for x in existing if not x.is_done and not x.metadata.deletion_timestamp)
        present = {identity(pod.name, pod.metadata.labels) for pod in running}
        done = {identity(x.name, x.metadata.labels) for x in existing if x.status.phase == "Succeeded"}
        by_job, wanted, missing = Counter[str](), 0, []
        for replica in map(pod_set.replica, range(pod_set.count)):
            own = identity(replica.name, replica.labels)
            stored = replica.owner and self._built_in.get((replica.owner.kind, workload.namespace, replica.owner.name))
            if isinstance(stored, Job) and not stored.spec.suspend:
                by_job[stored.name] += 1
                is_wanted = by_job[stored.name] <= expander.wanted(stored)
            else:
                is_wanted = own not in done or (replica.spec or pod_set.template.spec).restart_policy in ("", "Always")
            wanted += is_wanted
            if is_wanted and own not in present:
                missing.append(replica)
        return max(wanted, alive), missing[: max(0, wanted - alive)] if makes_pods else []

    def _pod(self, workload: CustomWorkload, pod_set: PodSet, replica: Replica) -> Pod:
        name, namespace, template = replica.name, workload.namespace, pod_set.template
        while (namespace, name) in self._taken:
            name += "-next"
        self._taken.add((namespace, name))
        kind = kind_of(type(workload))
        owner = replica.owner or OwnerReference(kind.api_version(), kind.name, workload.name, workload.metadata.uid)
        owner = replace(owner, uid=owner.uid or stable_uid(owner.kind, namespace, owner.name), controller=True)
        metadata = ObjectMeta(
            name,
            namespace=namespace,
            labels={**template.metadata.labels, **replica.labels},
            annotations={**template.metadata.annotations, **replica.annotations},
            owner_references=(owner,),
        )
        spec = replica.spec or template.spec
        if replica.volume_claims:
            spec = with_claimed_volumes(spec, replica.volume_claims)
            self.volume_claims.append(PodVolumeClaims(ObjectMeta(name, namespace=namespace), replica.volume_claims))
        return Pod(metadata, spec)


_MOST_UNMADE = 10_000
"""Beyond this, a set that makes no pods is not gone through replica by replica."""


def _sorted_into(pod_sets: Sequence[PodSet], pods: Iterable[Pod]) -> list[tuple[PodSet, list[Pod]]]:
    found: list[tuple[PodSet, list[Pod]]] = [(each, []) for each in pod_sets]
    for pod in pods:
        labels = pod.metadata.labels.items()
        next((own for each, own in found if each.selector.items() <= labels), []).append(pod)
    return found
