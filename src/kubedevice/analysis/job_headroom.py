"""Headroom in whole jobs: copies of a job are added to the input, and planned like any other new job."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from kubedevice.analysis.answers import Plan
from kubedevice.analysis.headroom_subjects import WholeJob
from kubedevice.model.core import Pod, WorkloadReference
from kubedevice.model.custom_kinds import CustomObject, CustomWorkload
from kubedevice.model.labels import LabelRequirement, LabelSelector
from kubedevice.model.meta import Object, ObjectMeta
from kubedevice.model.workloads import Deployment, Job, StatefulSet
from kubedevice.scheduling.outcome import NOT_EVALUATED, Verdict
from kubedevice.simulation.headroom import Headroom
from kubedevice.simulation.reason import Reason
from kubedevice.simulation.workloads import JOB_LABELS, id_of

_COPIES = (4, 32, 256, 1024)
"""How many are added for each plan, until one does not fit."""
_MOST_PODS = 20_000
_SHORT_NAME = 20
"""A copy's name is no longer than this or than its original's, since controllers limit the length."""
_GROUP_NAMES = (
    "scheduling.x-k8s.io/pod-group",
    "scheduling.k8s.io/group-name",
    "scheduling.volcano.sh/group-name",
    "pod-group-name",
    "kueue.x-k8s.io/pod-group-name",
)
"""The labels and annotations by which a pod names its group."""


def job_headroom(job: WholeJob, others: Sequence[Object], ask: Callable[[list[Object]], Plan]) -> Headroom:
    """`ask` plans the input with more objects. Each copy has its own of the PodGroups among `others` that it names."""
    unit, most = job.unit, _COPIES[-1]
    originals = [_one_replica(each) if unit == "pod" else each for each in job.objects]
    named = set[str]()
    for each in originals:
        _Copier("", named).copy(each)
    groups = [
        x for x in others if isinstance(x, CustomObject) and (x.namespace, x.name) in {(job.id[1], y) for y in named}
    ]
    groups = [each for each in groups if type(each).__name__ == "PodGroup"]
    if any(getattr(getattr(each, "spec", None), "parent_composite_pod_group_name", "") for each in groups):
        return Headroom(*job.id, 0, False, Reason(NOT_EVALUATED, "we do not copy a CompositePodGroup"), unit)
    for count in _COPIES:
        copiers = [_Copier(f"-copy-{number + 1}", set()) for number in range(min(count, most))]
        copies = [[each.copy(obj) for obj in originals] for each in copiers]
        answers = _Answers(ask([*(x.copy(y) for x in copiers for y in groups), *(x for y in copies for x in y)]))
        for done, copy in enumerate(copies):
            if stop := next(filter(None, map(answers.obstacle, copy)), None):
                return Headroom(*job.id, done, stop.code != NOT_EVALUATED, stop, unit)
        if not (size := sum(map(answers.size, copies[0]))):
            return Headroom(*job.id, None, True, None, unit)
        if len(copies) >= (most := min(most, _MOST_PODS // size)):
            break
    return Headroom(*job.id, len(copies), False, Reason("pod-limit", "no more copies were tried"), unit)


class _Answers:
    def __init__(self, plan: Plan) -> None:
        self._workloads = {(each.kind, each.namespace, each.name): each for each in plan.workloads}
        self._pods = {(each.namespace, each.name): each for each in plan.pods}

    def size(self, obj: Object) -> int:
        return 1 if isinstance(obj, Pod) else self._workloads[id_of(obj)].placed

    def obstacle(self, obj: Object) -> Reason | None:
        """Why not all its pods fit in room that is free."""
        workload = None if isinstance(obj, Pod) else self._workloads[id_of(obj)]
        pods = [self._pods[obj.namespace, name] for name in (workload.pods if workload else [obj.name])]
        answer = workload if workload and not workload.fits else next((each for each in pods if not each.fits), None)
        if answer:
            return Reason(NOT_EVALUATED if answer.verdict is Verdict.UNDECIDED else "job-does-not-fit", answer.message)
        victim = next((name for each in pods for name in each.preempts), None)
        return Reason("preemption", f"the next would preempt {victim}") if victim else None


def _one_replica(obj: Object) -> Object:
    return replace(obj, spec=replace(obj.spec, stated_replicas=1)) if isinstance(obj, Deployment | StatefulSet) else obj


class _Copier:
    """Gives objects other names, and with them the groups that they name and the selectors of their own pods."""

    def __init__(self, suffix: str, groups: set[str]) -> None:
        """It adds to `groups` the names that it meets."""
        self._suffix, self._groups = suffix, groups
        self._own: Mapping[str, str] = {}

    def copy(self, obj: Object) -> Object:
        self._own = obj.pod_labels if isinstance(obj, CustomWorkload) else dict.fromkeys(JOB_LABELS[::2], obj.name)
        meta, fields = self._within(obj.metadata), dict[str, Any]()
        if (spec := getattr(obj, "spec", None)) is not None:
            fields["spec"] = replace(self._within(spec), node_name="") if isinstance(obj, Pod) else self._within(spec)
        fresh = ObjectMeta(
            self._name(obj.name) if isinstance(obj, CustomWorkload | Job) else obj.name + self._suffix,
            namespace=obj.namespace,
            labels=meta.labels,
        )
        return type(obj)(replace(fresh, annotations=meta.annotations), **fields)

    def _name(self, name: str) -> str:
        return name[: max(len(name), _SHORT_NAME) - len(self._suffix)] + self._suffix

    def _within(self, value: Any) -> Any:
        match value:
            case ObjectMeta():
                labels = {key: each for key, each in value.labels.items() if key not in JOB_LABELS}
                return replace(value, labels=self._renamed(labels), annotations=self._renamed(value.annotations))
            case LabelSelector():
                labels = {key: self._selected(key, each) for key, each in value.match_labels.items()}
                return replace(value, match_labels=labels, match_expressions=self._within(value.match_expressions))
            case LabelRequirement():
                return replace(value, values=tuple(self._selected(value.key, each) for each in value.values))
            case WorkloadReference():
                return replace(value, pod_group_replica_key=value.pod_group_replica_key + self._suffix)
            case Struct():
                fields = {name: self._within(getattr(value, name)) for name in value.__struct_fields__}
                return replace(value, **self._renamed(fields, ("pod_group_name",)))
            case tuple():
                return tuple(map(self._within, value))
            case dict():
                return {key: self._within(each) for key, each in value.items()}
        return value

    def _renamed(self, values: dict[str, Any], keys: Collection[str] = _GROUP_NAMES) -> dict[str, Any]:
        groups = {key: values[key] for key in keys if values.get(key)}
        self._groups.update(groups.values())
        return values | {key: name + self._suffix for key, name in groups.items()}

    def _selected(self, key: str, value: str) -> str:
        if key in _GROUP_NAMES:
            return value + self._suffix
        return self._name(value) if self._own.get(key) == value else value
