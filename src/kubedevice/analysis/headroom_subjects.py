"""What `--headroom` counts: the pods of most workloads, and whole copies of jobs and gangs."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from kubedevice.model.core import Pod
from kubedevice.model.custom_kinds import CustomWorkload
from kubedevice.model.meta import Object, ObjectMeta
from kubedevice.model.workloads import Deployment, Workload
from kubedevice.scheduling.framework import POD_GROUP_LABEL
from kubedevice.simulation.headroom import Growing, growing
from kubedevice.simulation.queue import SchedulingQueue
from kubedevice.simulation.queued_workloads import QUEUE_NAME
from kubedevice.simulation.scenario import Scenario
from kubedevice.simulation.workloads import WorkloadId, id_of

_BATCH_SCHEDULERS = ("volcano", "kai-scheduler")


class WholeJob(NamedTuple):
    """The workloads and pods that are submitted together, and of which copies are planned."""

    id: WorkloadId
    objects: Sequence[Object]
    first: Growing
    unit: str = "job"
    """It is `pod` for those that a queue takes one by one."""


def headroom_subjects(objects: Sequence[Object], queue: SchedulingQueue) -> list[Growing | WholeJob]:
    """One for each workload among the objects, for each kind of pod that has none, and for each gang of several."""
    scenario, found = queue.planner.scenario, dict[object, Growing | WholeJob]()
    gang_of = queue.gangs.gang_of if queue.gangs else {}
    pods = {pod.key: pod for pod in scenario.pods} if gang_of or scenario.jobs else {}
    gangs = {id_of(scenario.made_by.get(key) or pods[key]): gang for key, gang in gang_of.items()}
    members: dict[object, list[Object]] = defaultdict(list)
    for obj in objects:
        job = _job_of(obj, scenario)
        if (gang := gangs.get(id_of(job or obj))) and len(gang.pods) > 1:
            members[gang].append(job or obj)
        elif job:
            members[id_of(job)] = [job]
    for key, together in members.items():
        first, gang = together[0], gangs.get(id_of(together[0]))
        unique = list({id_of(each): each for each in together}.values())
        own = (pod for pod in pods.values() if id_of(_job_of(pod, scenario) or pod) == id_of(first))
        model = gang.pods[0] if gang else next(own, Pod(ObjectMeta(namespace=first.namespace)))
        name = (gang.kind, gang.namespace, gang.name) if gang and len(unique) > 1 else id_of(first)
        found[key] = WholeJob(name, unique, Growing(name, first, model))
    taken = {id_of(each) for together in members.values() for each in together}
    for each in growing([x for x in objects if id_of(_job_of(x, scenario) or x) not in taken]):
        is_whole = isinstance(each.source, Workload) and (queue.within is not None or _names_a_group(each))
        if is_whole or each.id in gangs or _is_queued(each, scenario):
            unit = "pod" if isinstance(each.source, Pod | Deployment) and not is_whole else "job"
            found[each.id] = WholeJob(each.id, [each.source], each, unit)
        else:
            found[each.id] = each
    return list(found.values())


def _job_of(obj: Object, scenario: Scenario) -> CustomWorkload | None:
    """The custom workload that the object is, or is part of."""
    key = scenario.job_of.get(obj.key) if isinstance(obj, Pod) else id_of(obj)
    key = key if key in scenario.jobs else key and scenario.part_of.get(key)
    job = scenario.jobs.get(scenario.top_of(scenario.jobs[key].workload)) if key else None
    return job.workload if job else None


def _names_a_group(subject: Growing) -> bool:
    spec, source = subject.model.spec, subject.source
    is_declared = isinstance(source, Workload) and source.pod_source[1].scheduling
    return (
        bool(is_declared or spec.scheduling_group or spec.workload_ref)
        or POD_GROUP_LABEL in subject.model.metadata.labels
    )


def _is_queued(subject: Growing, scenario: Scenario) -> bool:
    """For one that has no pod waiting, which would have shown it."""
    source, model = subject.source, subject.model
    has_default = any(
        type(x).__name__ == "LocalQueue" and x.key == (source.namespace, "default") for x in scenario.others
    )
    is_named = QUEUE_NAME in source.metadata.labels | model.metadata.labels
    return is_named or has_default or model.spec.scheduler_name in _BATCH_SCHEDULERS
