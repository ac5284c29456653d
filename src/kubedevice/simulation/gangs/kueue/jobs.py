"""Sorts the waiting pods into what Kueue admits as one: a job, a LeaderWorkerSet's group, a pod group or a pod."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

from kubedevice.model.core import Pod, whole_number
from kubedevice.model.custom.jobset import JobSet
from kubedevice.model.custom.kueue import Configuration, LocalQueue
from kubedevice.model.kinds import kind_of
from kubedevice.model.labels import LabelRequirement, LabelSelector
from kubedevice.model.meta import Object, ObjectMeta
from kubedevice.model.phrases import counted
from kubedevice.model.workloads import CronJob, Deployment
from kubedevice.scheduling.gang import Decision, Gang, PodSet
from kubedevice.scheduling.listers import Listers
from kubedevice.scheduling.outcome import Verdict
from kubedevice.simulation.gangs.kueue.capacity import WORKLOAD
from kubedevice.simulation.gangs.kueue.queues import Settled, configuration_of, refusal, selects_namespace
from kubedevice.simulation.gangs.kueue.topology_request import (
    PREFIX,
    InvalidRequest,
    TopologyRequest,
    check_groups,
    topology_request,
)
from kubedevice.simulation.gangs.trial import pod_sets_of
from kubedevice.simulation.scenario import Scenario
from kubedevice.simulation.workloads import WorkloadId, id_of

KUEUE = "Kueue"
QUEUE_NAME, ADMISSION_GATE = PREFIX + "queue-name", PREFIX + "admission"
_POD_GROUP, _TOTAL_COUNT = PREFIX + "pod-group-name", PREFIX + "pod-group-total-count"
_MIN_PARALLELISM = PREFIX + "job-min-parallelism"
_LWS_GROUP, _LWS_WORKER = "leaderworkerset.sigs.k8s.io/group-index", "leaderworkerset.sigs.k8s.io/worker-index"
_NOT_MODELLED = tuple(
    PREFIX + each
    for each in ("admission-gated-by", "prebuilt-workload-name", "pod-group-fast-admission", "elastic-job")
)
_FRAMEWORKS = {
    ("batch", "Job"): "batch/job",
    ("batch", "CronJob"): "batch/job",
    ("apps", "Deployment"): "deployment",
    ("apps", "StatefulSet"): "statefulset",
    ("jobset.x-k8s.io", "JobSet"): "jobset.x-k8s.io/jobset",
    ("leaderworkerset.x-k8s.io", "LeaderWorkerSet"): "leaderworkerset.x-k8s.io/leaderworkerset",
    ("trainer.kubeflow.org", "TrainJob"): "trainer.kubeflow.org/trainjob",
    **{("kubeflow.org", x): f"kubeflow.org/{x.lower()}" for x in ("PyTorchJob", "TFJob", "JAXJob", "MPIJob")},
    **{("ray.io", x): f"ray.io/{x.lower()}" for x in ("RayCluster", "RayJob", "RayService")},
}
"""The kinds whose own label Kueue reads, by the name that its configuration has for each."""
_KIND_NAMES = {name for _, name in _FRAMEWORKS}
_MANAGED_NAMESPACES = LabelSelector(
    match_expressions=(LabelRequirement("kubernetes.io/metadata.name", "NotIn", ("kube-system", "kueue-system")),)
)


class Queued(NamedTuple):
    """What Kueue reads of a gang besides its pod sets."""

    queue: str
    metadata: ObjectMeta
    """Of the job, or of its first pod."""
    turn: int
    owners: frozenset[tuple[str, str]] = frozenset()
    """The kinds and names of the objects that a stored Workload for it would belong to."""
    requests: dict[str, TopologyRequest] = {}
    """By pod set."""
    models: dict[str, Pod] = {}
    """For each pod set that has no pods, what one would be. It needs a flavor all the same."""
    is_pod_group: bool = False
    settled: Decision | None = None


class _Managed(NamedTuple):
    """The object by whose label Kueue manages a pod."""

    subject: Object
    metadata: ObjectMeta
    queue: str
    framework: str

    @property
    def is_pod_by_pod(self) -> bool:
        return isinstance(self.subject, Pod | Deployment)


class QueuedJobs:
    """Finds the pods that Kueue manages."""

    def __init__(self, scenario: Scenario, listers: Listers, owner_of: Callable[[Pod], WorkloadId]) -> None:
        self._scenario, self._listers, self._owner_of = scenario, listers, owner_of
        self._configuration = configuration_of(listers) or Configuration()
        self._objects = {id_of(each): each for each in scenario.others if _framework(each)}

    def admitted_pods(self) -> Iterator[tuple[Pod, str]]:
        """The pods that a queue has let start, each with its LocalQueue. A default queue may have come later."""
        for pod in self._scenario.pods:
            if (managed := self._managed(pod, "")) and not self._is_queued(managed, pod):
                yield pod, managed.queue

    def _is_admitted(self, pod: Pod) -> bool:
        is_gated = any(each.name == ADMISSION_GATE for each in pod.spec.scheduling_gates)
        return pod.key in self._scenario.stored and not is_gated

    def _managed(self, pod: Pod, default: str) -> _Managed | None:
        owner = self._objects.get(self._owner_of(pod))
        for subject in (owner, pod) if owner else (pod,):
            template = subject.spec.job_template if isinstance(subject, CronJob) else None
            metadata = (template or subject).metadata
            queue = metadata.labels.get(QUEUE_NAME) or default or _queue_of_parts(subject)
            if queue or self._configuration.manage_jobs_without_queue_name:
                return _Managed(subject, metadata, queue, _framework(subject) or "pod")
        return None

    def gangs(self, waiting: Sequence[Pod]) -> Iterator[Gang]:
        units: dict[Hashable, tuple[_Managed, list[Pod]]] = {}
        for pod in waiting:
            default = "default" if self._listers.get(LocalQueue, "default", pod.namespace) else ""
            before = self._scenario.displaced.get(pod.key)
            if before and WORKLOAD in before.metadata.annotations:
                doubt = Decision.undecided("Kueue has admitted it, and we do not model how it replaces a lost node")
                details = Queued("", pod.metadata, -1, settled=doubt)
                yield Gang("Pod", *pod.key, pod_sets_of([pod]), 1, KUEUE, details=details)
            elif (managed := self._managed(pod, default)) and self._is_queued(managed, pod):
                units.setdefault(_unit(managed, pod), (managed, []))[1].append(pod)
        running: dict[Hashable, list[Pod]] = defaultdict(list)
        namespaces = {pods[0].namespace for _, pods in units.values()}
        for pod in self._scenario.pods:
            if pod.namespace in namespaces and self._is_admitted(pod) and (managed := self._managed(pod, "")):
                running[_unit(managed, pod)].append(pod)
        for turn, (key, (managed, pods)) in enumerate(units.items()):
            if gang := self._gang(managed, pods, running[key], turn):
                yield gang

    def _is_queued(self, managed: _Managed, pod: Pod) -> bool:
        """A stored job that is not suspended has been admitted, unless it is of a kind whose pods are gated instead."""
        if self._is_admitted(pod) or managed.is_pod_by_pod:
            return not self._is_admitted(pod)
        if pod.key in self._scenario.displaced:
            return False
        job = managed.subject
        expanded = self._scenario.jobs.get(id_of(job))
        is_applied = expanded.is_applied if expanded else id_of(job) in self._scenario.applied
        return is_applied or type(job).__name__ in ("StatefulSet", "LeaderWorkerSet", "CronJob")

    def _gang(self, managed: _Managed, pods: list[Pod], running: list[Pod], turn: int) -> Gang | None:
        first, group = pods[0], _pod_group(pods[0]) if managed.is_pod_by_pod else ""
        subject = first if managed.is_pod_by_pod else managed.subject
        details = Queued(managed.queue, managed.metadata, turn, _owners(managed, pods), is_pod_group=bool(group))
        pod_sets, models = self._pod_sets(managed, pods)
        least = len(pods)
        try:
            selector = self._configuration.managed_jobs_namespace_selector or _MANAGED_NAMESPACES
            if not selects_namespace(self._listers, selector, first.namespace):
                return None
            self._check(managed, pods, running, group)
            requests = _requests(pod_sets, models, managed.is_pod_by_pod)
            least = _least(managed, len(pods))
            pod_sets = [PodSet(each.name, each.pods, requests[each.name].constraint) for each in pod_sets]
            details = details._replace(requests=requests, models=models)
        except InvalidRequest as error:
            details = details._replace(settled=refusal(f"Kueue's webhook refuses it: {error}", "invalid-job"))
        except Settled as settled:
            details = details._replace(settled=settled.decision)
        kind, name = ("pod group", group) if group else (type(subject).__name__, subject.name)
        return Gang(
            kind, first.namespace, name, tuple(pod_sets), least, KUEUE, details=details, states_minimum=bool(group)
        )

    def _check(self, managed: _Managed, pods: list[Pod], running: list[Pod], group: str) -> None:
        """Raises Settled."""
        integrations, metadata = self._configuration.integrations, managed.metadata
        if integrations and managed.framework not in integrations.frameworks:
            if QUEUE_NAME not in metadata.labels:
                raise Settled(Decision(Verdict.FITS))
            raise Settled(Decision.undecided(f"Kueue's integrations leave out {managed.framework}, yet it has a queue"))
        if not managed.queue:
            raise Settled(refusal(f"Kueue holds back every job here, and this one lacks the label {QUEUE_NAME}"))
        if QUEUE_NAME not in metadata.labels and _queue_of_parts(managed.subject):
            raise Settled(Decision.undecided("its Jobs are queued one by one, which we do not model; label the JobSet"))
        if running:
            raise Settled(Decision.undecided("some of its pods are admitted, and we do not model how Kueue adds more"))
        for key in _NOT_MODELLED:
            if (metadata.labels | metadata.annotations).get(key, "false") != "false":
                raise Settled(Decision.undecided(f"it has {key}, which we do not model"))
        if group:
            _check_pod_group(group, pods)

    def _pod_sets(self, managed: _Managed, pods: list[Pod]) -> tuple[list[PodSet], dict[str, Pod]]:
        key = None if managed.is_pod_by_pod else self._scenario.job_of.get(pods[0].key)
        job = self._scenario.jobs.get(key) if key else None
        if job and _LWS_GROUP in pods[0].metadata.labels:
            sets = job.expansion.pod_sets
            if sets[0].template is sets[1].template:
                return [PodSet("main", tuple(pods))], {}
            leader = tuple(pod for pod in pods if pod.metadata.labels.get(_LWS_WORKER) == "0")
            found = [PodSet("leader", leader), PodSet("worker", tuple(pod for pod in pods if pod not in leader))]
        elif job:
            by_key = {pod.key: pod for pod in pods}
            found = [PodSet(x.pod_set.name, tuple(filter(None, map(by_key.get, x.pods)))) for x in job.members]
        else:
            return (list(pod_sets_of(pods)) if managed.is_pod_by_pod else [PodSet("main", tuple(pods))]), {}
        templates = {each.name: each.template for each in job.expansion.pod_sets}
        metadata = {x.name: templates[x.name].metadata for x in found if not x.pods}
        return found, {
            name: Pod(ObjectMeta(name, namespace=pods[0].namespace, annotations=each.annotations), templates[name].spec)
            for name, each in metadata.items()
        }


def _framework(obj: Object) -> str:
    name = type(obj).__name__
    return _FRAMEWORKS.get((kind_of(type(obj)).group, name), "") if name in _KIND_NAMES else ""


def _queue_of_parts(obj: Object) -> str:
    jobs = obj.spec.replicated_jobs if isinstance(obj, JobSet) else ()
    return next(filter(None, (each.template.metadata.labels.get(QUEUE_NAME) for each in jobs)), "")


def _pod_group(pod: Pod) -> str:
    return pod.metadata.annotations.get(_POD_GROUP) or pod.metadata.labels.get(_POD_GROUP, "")


def _unit(managed: _Managed, pod: Pod) -> Hashable:
    if managed.is_pod_by_pod:
        return (pod.namespace, group, None) if (group := _pod_group(pod)) else pod.key
    return *id_of(managed.subject), pod.metadata.labels.get(_LWS_GROUP)


def _owners(managed: _Managed, pods: list[Pod]) -> frozenset[tuple[str, str]]:
    """A LeaderWorkerSet owns the Workloads of its other groups too, and a CronJob none."""
    if managed.is_pod_by_pod:
        return frozenset(("Pod", each.name) for each in pods)
    if isinstance(managed.subject, CronJob) and (job := pods[0].controller):
        return frozenset([(job.kind, job.name)])
    return frozenset([] if _LWS_GROUP in pods[0].metadata.labels else [id_of(managed.subject)[::2]])


def _check_pod_group(name: str, pods: list[Pod]) -> None:
    """Raises Settled or InvalidRequest."""
    totals = {whole_number(pod.metadata.annotations.get(_TOTAL_COUNT, "")) or 0 for pod in pods}
    if (total := min(totals)) < 1:
        raise InvalidRequest(f"each pod of a group needs the annotation {_TOTAL_COUNT}")
    if len(totals) > 1 or len({pod.metadata.labels.get(QUEUE_NAME) for pod in pods}) > 1:
        raise Settled(refusal(f'the pods of the group "{name}" differ in their queue or their total count'))
    if len(pods) < total:
        message = f'the pod group "{name}" needs {counted(total, "pod")}, and has {len(pods)}'
        raise Settled(refusal(message, "gang-incomplete"))
    if len(pods) > total:
        message = f'the pod group "{name}" has more than its {counted(total, "pod")}, and Kueue deletes the newest'
        raise Settled(Decision.undecided(message))


def _requests(pod_sets: list[PodSet], models: dict[str, Pod], is_pod_by_pod: bool) -> dict[str, TopologyRequest]:
    """Raises InvalidRequest."""
    requests = {}
    for each in pod_sets:
        annotations = (each.pods[0] if each.pods else models[each.name]).metadata.annotations
        requests[each.name] = topology_request(annotations, None if is_pod_by_pod else len(each.pods))
    if len(pod_sets) > 1:
        check_groups([(requests[each.name], len(each.pods)) for each in pod_sets])
    return requests


def _least(managed: _Managed, count: int) -> int:
    """With how few pods Kueue may start it. Raises InvalidRequest."""
    text = managed.metadata.annotations.get(_MIN_PARALLELISM)
    if text is None or managed.framework != "batch/job":
        return count
    if not 0 < (least := whole_number(text) or 0) < count:
        raise InvalidRequest(f"{_MIN_PARALLELISM} must be from 1 to {count - 1}")
    return least
