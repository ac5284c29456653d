"""Expands Deployments, Jobs and their like into the pods that their controllers would make."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count, islice

from msgspec.structs import replace

from kubedevice.model.core import Affinity, Node, NodeAffinity, NodeSelector, NodeSelectorTerm, Pod, PodSpec, Toleration
from kubedevice.model.kinds import kind_of
from kubedevice.model.meta import Object, ObjectMeta, OwnerReference, true_condition
from kubedevice.model.names import is_extended_resource, stable_uid
from kubedevice.model.resources import pod_requests
from kubedevice.model.selectors import only_node
from kubedevice.model.volumes import ClaimSource, Volume
from kubedevice.model.workloads import CronJob, DaemonSet, Deployment, Job, ReplicaSet, StatefulSet, Workload
from kubedevice.scheduling.plugins.node_affinity import is_selected, required_affinity
from kubedevice.scheduling.plugins.taint_toleration import untolerated

MAX_PODS = 150_000
"""As many as the largest cluster that Kubernetes supports."""

TEMPLATE_HASH = "pod-template-hash"
JOB_LABELS = ("job-name", "controller-uid", "batch.kubernetes.io/job-name", "batch.kubernetes.io/controller-uid")

_COPY = "kubedevice.io/copy"
_DAEMON_TOLERATIONS = tuple(
    Toleration(f"node.kubernetes.io/{condition}", "Exists", effect=effect)
    for effect, conditions in (
        ("NoExecute", ("not-ready", "unreachable")),
        ("NoSchedule", ("disk-pressure", "memory-pressure", "pid-pressure", "unschedulable")),
    )
    for condition in conditions
)
_NO_POD_NETWORK = Toleration("node.kubernetes.io/network-unavailable", "Exists", effect="NoSchedule")

WorkloadId = tuple[str, str, str]
"""Kind, namespace and name."""


class TooManyPods(ValueError):
    """The workloads expand to more pods than a cluster can have."""


def pinned(spec: PodSpec, node_name: str) -> PodSpec:
    """The pod, allowed on that node only."""
    affinity = spec.affinity or Affinity()
    own = affinity.node_affinity or NodeAffinity()
    pin = only_node(node_name).node_selector_terms[0].match_fields
    required = required_affinity(spec)
    terms = required.node_selector_terms if required else (NodeSelectorTerm(),)
    selector = NodeSelector(tuple(replace(term, match_fields=pin + term.match_fields) for term in terms))
    return replace(
        spec,
        affinity=replace(
            affinity, node_affinity=replace(own, required_during_scheduling_ignored_during_execution=selector)
        ),
    )


def daemon_spec(daemon_set: DaemonSet) -> PodSpec:
    """The spec of its pods, with the tolerations that its controller adds."""
    spec = daemon_set.spec.template.spec
    return replace(spec, tolerations=spec.tolerations + _DAEMON_TOLERATIONS + (_NO_POD_NETWORK,) * spec.host_network)


def requesting_its_node(spec: PodSpec) -> PodSpec:
    """The pod with an affinity in place of any `nodeName`, so that the scheduler checks what the kubelet would."""
    if not spec.node_name:
        return spec
    # `nodeName` bypasses cordons and NoSchedule taints.
    tolerations = (*spec.tolerations, Toleration(operator="Exists", effect="NoSchedule"))
    return replace(pinned(spec, spec.node_name), node_name="", tolerations=tolerations)


class Expander:
    """Works out which pods each workload still lacks, given those that exist."""

    def __init__(self, workloads: Sequence[Workload], pods: Sequence[Pod], nodes: Sequence[Node]) -> None:
        self._nodes = sorted(nodes, key=lambda node: node.name)
        self._taken = {pod.key for pod in pods}
        self._room = MAX_PODS
        self._top_owners: dict[object, WorkloadId | None] = {}
        self._workloads = {id_of(each): each for each in workloads}
        self._pods: dict[WorkloadId, list[Pod]] = defaultdict(list)
        self._terminating: dict[WorkloadId, list[Pod]] = defaultdict(list)
        for pod in pods:
            if not pod.is_done and (owner := self.workload_of(pod)):
                (self._terminating if pod.metadata.deletion_timestamp else self._pods)[owner].append(pod)
        self._running_crons = {controller_of(job) for job in workloads if isinstance(job, Job) and not _ended(job)}

    def workload_of(self, pod: Pod) -> WorkloadId | None:
        """The kind, namespace and name of the pod's top owner, which need not be in the input."""
        owner = controller_of(pod)
        if owner is None:
            # As an earlier expansion would have named and labelled it.
            stem, _, ordinal = pod.name.rpartition("-")
            namesakes = (self._workloads.get((kind, pod.namespace, stem)) for kind in _KINDS if ordinal.isdigit())
            return next((id_of(each) for each in namesakes if each and _has_template_labels(pod, each)), None)
        kind, namespace, name = owner
        parent = _PARENTS.get(kind)
        if parent and owner not in self._workloads:
            # A dump may hold a Deployment and its pods without the ReplicaSet between them, whose name extends its own.
            return parent, namespace, name.rpartition("-")[0]
        if kind == "ReplicaSet" and (deployment := controller_of(self._workloads[owner])) in self._workloads:
            return deployment
        return owner

    def top_owner(self, pod: Pod) -> WorkloadId | None:
        """The workload that a person made, of any kind. Unlike `workload_of`, it guesses only on good evidence."""
        meta = pod.metadata
        if not meta.owner_references:
            return self._top_owner(pod) if self._workloads else None
        if (key := (meta.namespace, meta.owner_references, TEMPLATE_HASH in meta.labels)) not in self._top_owners:
            self._top_owners[key] = self._top_owner(pod)
        return self._top_owners[key]

    def _top_owner(self, pod: Pod) -> WorkloadId | None:
        key, owner = self.workload_of(pod), controller_of(pod)
        if key not in self._workloads:
            is_of_deployment = owner and owner[0] == "ReplicaSet" and TEMPLATE_HASH in pod.metadata.labels
            if not pod.controller or pod.controller.kind == "Node":
                return None
            return key if is_of_deployment else owner
        return self.top_of(self._workloads[key])

    @staticmethod
    def top_of(workload: Workload) -> WorkloadId:
        """The workload itself, or its controller, such as the CronJob or JobSet of a Job."""
        owner = workload.controller
        is_part = owner and isinstance(workload, ReplicaSet | Job)
        return (owner.kind, workload.namespace, owner.name) if owner and is_part else id_of(workload)

    def pods_of(self, key: WorkloadId) -> list[Pod]:
        """The pods that count as the workload's replicas."""
        return self._pods.get(key, [])

    def terminating_pods_of(self, key: WorkloadId) -> list[Pod]:
        return self._terminating.get(key, [])

    def start_next_job(self, cron_job: WorkloadId) -> None:
        """From now on, what the CronJob has running does not stand for the pods of its next Job."""
        self._running_crons.discard(cron_job)
        self._pods.pop(cron_job, None)

    def reserve(self, pods: int) -> None:
        """Counts that many new pods against the limit. Raises TooManyPods."""
        self._room -= pods
        if self._room < 0:
            raise TooManyPods(f"the workloads expand to more than the limit of {MAX_PODS} pods")

    def missing_pods(self, workload: Workload) -> list[Pod]:
        """The pods that the workload's controller would create. Raises TooManyPods."""
        template = workload.pod_source[1].template
        specs = self._daemon_specs(workload) if isinstance(workload, DaemonSet) else None
        missing = len(specs) if specs is not None else max(0, self.wanted(workload) - len(self._pods[id_of(workload)]))
        self.reserve(missing)
        metadata = self.pod_metadata(workload)
        if isinstance(workload, StatefulSet) and workload.spec.volume_claim_templates:
            return list(islice(self._stateful_pods(workload, metadata), missing))
        return [
            named_pod(metadata, spec, name, workload)
            for spec, name in zip(specs or [template.spec] * missing, self._free_names(workload), strict=False)
        ]

    def _stateful_pods(self, workload: StatefulSet, metadata: ObjectMeta) -> Iterator[Pod]:
        """A pod that has ended is succeeded under its ordinal, and so with its claims, though here by another name."""
        running = {each.name for each in self._pods[id_of(workload)]}
        for ordinal in count(workload.spec.ordinals.start):
            if (name := f"{workload.name}-{ordinal}") not in running:
                pod = named_pod(metadata, workload.spec.template.spec, name, workload)
                while (workload.namespace, name) in self._taken:
                    name += "-next"
                self._taken.add((workload.namespace, name))
                yield replace(pod, metadata=replace(pod.metadata, name=name))

    def pod_metadata(self, workload: Workload, revision: str = "") -> ObjectMeta:
        """The metadata that its controller gives the pods of a revision, or else of the newest."""
        kind, name, labels = type(workload).__name__, workload.name, workload.pod_source[1].template.metadata.labels
        uid = workload.metadata.uid or stable_uid(*id_of(workload))
        newest = max(self._pods[id_of(workload)], key=lambda each: each.metadata.creation_timestamp, default=Pod())
        revision = revision or revision_of(newest) or uid[:8]
        if isinstance(workload, Deployment):
            kind, name, labels = "ReplicaSet", f"{name}-{revision}", labels | {TEMPLATE_HASH: revision}
        elif isinstance(workload, StatefulSet | DaemonSet):
            labels = labels | {_REVISION_HASH: revision}
        elif isinstance(workload, Job | CronJob):
            own = {"job-name": name[:63].rstrip("-."), "controller-uid": uid}
            kind, labels = "Job", own | {f"batch.kubernetes.io/{key}": value for key, value in own.items()} | labels
        owner = OwnerReference(kind_of(type(workload)).api_version(), kind, name, uid, controller=True)
        annotations = workload.pod_source[1].template.metadata.annotations
        return ObjectMeta(
            namespace=workload.namespace, labels=labels, annotations=annotations, owner_references=(owner,)
        )

    def _free_names(self, workload: Workload) -> Iterator[str]:
        for ordinal in count(workload.spec.ordinals.start):
            if (key := (workload.namespace, f"{workload.name}-{ordinal}")) not in self._taken:
                self._taken.add(key)
                yield key[1]

    def wanted(self, workload: Workload) -> int:
        """How many pods its controller keeps running. This is not for a DaemonSet."""
        spec, parent = workload.pod_source[1], self._workloads.get(controller_of(workload) or ("", "", ""))
        if workload.metadata.deletion_timestamp or (
            isinstance(workload, ReplicaSet) and isinstance(parent, Deployment)
        ):
            return 0
        if not isinstance(workload, Job | CronJob):
            return spec.replicas
        # In a manifest, `suspend` is how a job is handed to a queue, and the question is still whether it fits.
        paused = workload.spec.suspend and workload.metadata.resource_version
        if paused or _ended(workload) or id_of(workload) in self._running_crons:
            return 0
        if spec.completions is None:
            return 0 if workload.status.succeeded else spec.parallelism
        return min(spec.parallelism, spec.completions - workload.status.succeeded)

    def daemon_nodes(self, workload: DaemonSet) -> list[str]:
        """Where its controller would create a pod if there were none."""
        spec = daemon_spec(workload)
        nodes = (node for node in self._nodes if spec.node_name in ("", node.name))
        return [node.name for node in nodes if is_selected(node, spec) and not untolerated(node, spec)]

    def _daemon_specs(self, workload: DaemonSet) -> list[PodSpec]:
        spec, covered = daemon_spec(workload), set(map(node_of, self._pods[id_of(workload)]))
        return [pinned(spec, name) for name in self.daemon_nodes(workload) if name not in covered]


_REVISION_HASH = "controller-revision-hash"
_KINDS = ("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "Job", "CronJob")
_PARENTS = {"ReplicaSet": "Deployment", "Job": "CronJob"}


def named_pod(metadata: ObjectMeta, spec: PodSpec, name: str, workload: Object) -> Pod:
    """The workload's pod of that name. A StatefulSet's or an indexed Job's has labels, or claims, that go by it."""
    if isinstance(workload, Job | CronJob) and workload.pod_source[1].completion_mode == "Indexed":
        index = {"batch.kubernetes.io/job-completion-index": name.rpartition("-")[2]}
        return Pod(replace(metadata, name=name, labels=metadata.labels | index), spec)
    if not isinstance(workload, StatefulSet):
        return Pod(replace(metadata, name=name), spec)
    if templates := [each.metadata.name for each in workload.spec.volume_claim_templates]:
        claimed = (Volume(name=each, persistent_volume_claim=ClaimSource(f"{each}-{name}")) for each in templates)
        spec = replace(spec, volumes=(*claimed, *(each for each in spec.volumes if each.name not in templates)))
    own = {"statefulset.kubernetes.io/pod-name": name, "apps.kubernetes.io/pod-index": name.rpartition("-")[2]}
    return Pod(replace(metadata, name=name, labels=metadata.labels | own), spec)


def as_copy(pod: Pod) -> Pod:
    """Marks a pod that is new, but has the spec of one that has passed admission."""
    return replace(pod, metadata=replace(pod.metadata, annotations=pod.metadata.annotations | {_COPY: "true"}))


def is_copy(pod: Pod) -> bool:
    return _COPY in pod.metadata.annotations


def replacement(pod: Pod) -> Pod | None:
    """The pod that its controller would create after its eviction, under the same name. None if nothing would."""
    if not pod.controller or pod.controller.kind == "Node" or pod.metadata.deletion_timestamp:
        return None
    return recreated(pod)


def recreated(pod: Pod) -> Pod:
    """The pod as it would be created again, under the same name."""
    meta, spec = pod.metadata, replace(pod.spec, node_name="")
    metadata = ObjectMeta(pod.name, namespace=pod.namespace, labels=meta.labels, owner_references=meta.owner_references)
    is_pinned = pod.controller and pod.controller.kind == "DaemonSet" and pod.spec.node_name
    return Pod(
        replace(metadata, uid=stable_uid("Pod", meta.uid, "again")),
        pinned(spec, pod.spec.node_name) if is_pinned else spec,
    )


def id_of(obj: Object) -> WorkloadId:
    return type(obj).__name__, obj.namespace, obj.name


def controller_of(obj: Object) -> WorkloadId | None:
    if not (owners := obj.metadata.owner_references):
        return None
    owner = obj.controller or owners[0]
    return owner.kind, obj.metadata.namespace, owner.name


def _has_template_labels(pod: Pod, workload: Workload) -> bool:
    labels = workload.pod_source[1].template.metadata.labels
    return bool(labels) and labels.items() <= pod.metadata.labels.items()


def _ended(job: Workload) -> bool:
    return bool(true_condition(job.status.conditions, "Complete", "Failed"))


def pin_of(spec: PodSpec) -> str:
    """The node to which a DaemonSet's pod is pinned, or nothing."""
    required = required_affinity(spec)
    fields = required.node_selector_terms[0].match_fields if required and required.node_selector_terms else ()
    return fields[0].values[0] if fields and fields[0].values else ""


def node_of(pod: Pod) -> str:
    """The node of a DaemonSet's pod, whether it is bound or not."""
    return pod.spec.node_name or pin_of(pod.spec)


def revision_of(pod: Pod) -> str:
    """The hash of the template that it was made from, or nothing."""
    labels, owner = pod.metadata.labels, pod.controller
    from_name = owner.name.rpartition("-")[2] if owner and owner.kind == "ReplicaSet" else ""
    return labels.get(TEMPLATE_HASH) or labels.get(_REVISION_HASH) or from_name


def uses_devices(pod: Pod) -> bool:
    """Whether it has a claim, or asks for an extended resource."""
    return bool(pod.spec.resource_claims) or any(map(is_extended_resource, pod_requests(pod.spec)))


def belongs_to_its_node(pod: Pod) -> bool:
    """A DaemonSet's pod or a static one, which comes and goes with the node."""
    owner = controller_of(pod)
    return owner is not None and owner[0] in ("DaemonSet", "Node")
