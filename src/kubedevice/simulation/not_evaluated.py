"""Finds the workloads whose answer rests on what we do not model: a Kueue queue."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from kubedevice.model.meta import NamespacedName, Object
from kubedevice.model.workloads import Workload
from kubedevice.scheduling.snapshot import is_assumed
from kubedevice.simulation.scenario import Scenario
from kubedevice.simulation.workloads import id_of

_QUEUE_LABEL = "kueue.x-k8s.io/queue-name"


class NotEvaluated(NamedTuple):
    """A workload or a pod that is undecided, and why."""

    subject: Object
    message: str
    pods: Sequence[NamespacedName] = ()
    """Those that are undecided with it."""


def not_evaluated(scenario: Scenario) -> list[NotEvaluated]:
    """Without Nodes the input describes no cluster, and a queue is assumed to admit its workloads."""
    queued = queued_workloads(scenario) if not all(map(is_assumed, scenario.nodes)) else []
    return [
        NotEvaluated(subject, f'it waits for the Kueue queue "{queue}", and we do not model queues', pods)
        for subject, queue, pods in queued
    ]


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
            job = workload.spec.job_template if isinstance(workload, Workload) else None
            queue = (job or workload).metadata.labels.get(_QUEUE_LABEL, queue)
            queue = queue or workload.metadata.labels.get(_QUEUE_LABEL)
        if queue:
            found.setdefault(id_of(workload or pod), (workload or pod, queue, []))[2].append(pod.key)
    for key, rollout in scenario.rollouts.items():
        labels = rollout.workload.metadata.labels | rollout.new.metadata.labels
        if rollout.old and key in scenario.applied and _QUEUE_LABEL in labels:
            found[key] = rollout.workload, labels[_QUEUE_LABEL], []
    return list(found.values())
