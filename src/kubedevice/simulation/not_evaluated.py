"""Finds the workloads whose answer rests on what we do not model: a rollout, or a Kueue queue."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from kubedevice.model.codec import content_key
from kubedevice.model.core import Affinity, PodSpec
from kubedevice.model.labels import LabelSelector, LabelTerm
from kubedevice.model.meta import NamespacedName, Object
from kubedevice.model.phrases import some
from kubedevice.model.resources import container_requests, pod_level_requests, rounded_up
from kubedevice.model.workloads import DaemonSet, Deployment, StatefulSet, Workload
from kubedevice.scheduling.plugins.node_affinity import required_affinity
from kubedevice.scheduling.profile import DEFAULT_SCHEDULER
from kubedevice.scheduling.snapshot import is_assumed
from kubedevice.simulation.scenario import Scenario, of_kind
from kubedevice.simulation.workloads import Expander, controller_of, id_of

_QUEUE_LABEL = "kueue.x-k8s.io/queue-name"

_Need = tuple[str, Hashable]
"""A field that placement reads, and one thing that it states."""


class NotEvaluated(NamedTuple):
    """A workload or a pod that is undecided, and why."""

    subject: Object
    message: str
    pods: Sequence[NamespacedName] = ()
    """Those that are undecided with it."""


def not_evaluated(scenario: Scenario) -> list[NotEvaluated]:
    """Without Nodes the input describes no cluster, and a queue is assumed to admit its workloads."""
    queued = queued_workloads(scenario) if not all(map(is_assumed, scenario.nodes)) else []
    found = [
        NotEvaluated(subject, f'it waits for the Kueue queue "{queue}", and we do not model queues', pods)
        for subject, queue, pods in queued
    ]
    known = {id_of(each.subject) for each in found}
    return found + [each for each in _edited(scenario) if id_of(each.subject) not in known]


def queued_workloads(scenario: Scenario) -> list[tuple[Object, str, list[NamespacedName]]]:
    """The new workloads and pods that name a queue, each with the queue and the pods that it would hold back."""
    found: dict[Hashable, tuple[Object, str, list[NamespacedName]]] = {}
    for pod in scenario.pods:
        if pod.spec.node_name or pod.metadata.resource_version or pod.key in scenario.displaced:
            continue
        queue, workload = pod.metadata.labels.get(_QUEUE_LABEL), scenario.made_by.get(pod.key)
        if workload and workload.metadata.resource_version:
            continue
        if workload:
            queue = (workload.spec.job_template or workload).metadata.labels.get(_QUEUE_LABEL, queue)
            queue = queue or workload.metadata.labels.get(_QUEUE_LABEL)
        if queue:
            found.setdefault(id_of(workload or pod), (workload or pod, queue, []))[2].append(pod.key)
    return list(found.values())


def _edited(scenario: Scenario) -> Iterator[NotEvaluated]:
    """The written workloads that would replace their pods with pods that are placed differently."""
    workloads = of_kind(Workload, scenario.others)
    rolling = (each for each in workloads if isinstance(each, Deployment | StatefulSet | DaemonSet))
    if not (written := {id_of(each): each for each in rolling if not each.metadata.resource_version}):
        return
    stored = {id_of(x): x for x in of_kind(Workload, (*workloads, *scenario.replaced)) if x.metadata.resource_version}
    expander, pods = Expander(list(written.values()), [], []), defaultdict(list)
    for pod in (*(each for each in scenario.pods if each.key in scenario.stored), *scenario.displaced.values()):
        if (owner := expander.workload_of(pod)) in written:
            pods[owner].append(pod)
    for key, workload in written.items():
        wanted = _needs(workload.spec.template.spec, workload)
        differences = []
        for pod in pods[key]:
            owner = controller_of(pod)
            if before := stored.get(key) or (stored.get(owner) if owner else None):
                differences.append(wanted ^ _needs(before.spec.template.spec, workload))
            else:
                differences.append(_lacking(wanted, scenario.pinned.get(pod.key, pod.spec), workload))
            if not differences[-1]:
                break
        if differences and differences[-1]:
            fields = some(sorted({name for name, _ in min(differences, key=len)}))
            message = f"its template differs from its running pods in {fields}, and we do not model the rollout"
            yield NotEvaluated(workload, message)


def _lacking(wanted: set[_Need], spec: PodSpec, workload: Workload) -> set[_Need]:
    """Admission and webhooks add to a pod, so only what it lacks shows an edit."""
    lacking = wanted - _needs(spec, workload)
    # Their controller puts a node's name in place of a DaemonSet's node affinity.
    unknown = {"nodeAffinity"} if isinstance(workload, DaemonSet) else set()
    return {each for each in lacking if each[0] not in unknown}


def _needs(spec: PodSpec, workload: Workload) -> set[_Need]:
    """What decides whether a pod fits, in a form that the API server's defaults leave alone."""
    containers, affinity = (*spec.init_containers, *spec.containers), spec.affinity or Affinity()
    claimed = {each.metadata.name for each in workload.spec.volume_claim_templates}
    volumes = [each for each in spec.volumes if each.name not in claimed]
    required = required_affinity(spec)
    stated: dict[str, Iterable[Hashable]] = {
        "resources": [
            *((x.name, x.is_sidecar, *each) for x in containers for each in rounded_up(container_requests(x)).items()),
            *rounded_up(pod_level_requests(spec) if spec.resources and spec.resources.requests else {}).items(),
        ],
        "ports": [
            (port, each.protocol or "TCP")
            for x in containers
            for each in x.ports
            if (port := each.host_port or (spec.host_network and each.container_port))
        ],
        "resourceClaims": map(content_key, spec.resource_claims),
        "volumes": filter(None, (each.claim_name("") for each in volumes)),
        "nodeName": filter(None, [spec.node_name]),
        "nodeSelector": spec.node_selector.items(),
        "nodeAffinity": [content_key(required)] if required else (),
        "tolerations": ((x.key, x.operator or "Equal", x.value, x.effect) for x in spec.tolerations),
        "topologySpreadConstraints": (
            (x.topology_key, x.max_skew, x.min_domains, _terms(x.label_selector, x.match_label_keys))
            for x in spec.topology_spread_constraints
            if x.when_unsatisfiable == "DoNotSchedule"
        ),
        "priorityClassName": filter(None, [spec.priority_class_name]),
        "runtimeClassName": filter(None, [spec.runtime_class_name]),
        "schedulerName": {spec.scheduler_name} - {"", DEFAULT_SCHEDULER},
    }
    for name, rules in (("podAffinity", affinity.pod_affinity), ("podAntiAffinity", affinity.pod_anti_affinity)):
        stated[name] = [
            (
                x.topology_key,
                content_key((x.namespaces, x.namespace_selector)),
                _terms(x.label_selector, (*x.match_label_keys, *x.mismatch_label_keys)),
            )
            for x in (rules.required_during_scheduling_ignored_during_execution if rules else ())
        ]
    return {(name, each) for name, values in stated.items() for each in values}


def _terms(selector: LabelSelector | None, own_keys: Sequence[str]) -> frozenset[LabelTerm | str]:
    """The API server adds a term to a pod's selector for each of its `matchLabelKeys`."""
    terms = selector.terms() if selector else ()
    return frozenset([*own_keys, *(each for each in terms if each.key not in own_keys)])
