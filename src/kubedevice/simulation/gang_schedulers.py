"""The schedulers of gangs, and the signs by which an input calls for each. No other is imported."""

from kubedevice.model.custom_kinds import CustomObject
from kubedevice.model.meta import Object
from kubedevice.model.workloads import CronJob
from kubedevice.scheduling.framework import POD_GROUP_LABEL
from kubedevice.simulation.scenario import Scenario

_REGISTERED: tuple[tuple[str, set[str]], ...] = (
    # One line each: where it is under `gangs`, and its signs.
    ("kueue.scheduler:Kueue", {"kueue.x-k8s.io/queue-name", "kind=LocalQueue", "kind=Configuration"}),
    (
        "volcano.scheduler:Volcano",
        {"schedulerName=volcano", "ray.io/scheduler-name", "volcano.sh/queue-name", "kind=Queue"},
    ),
    ("kai.scheduler:Kai", {"schedulerName=kai-scheduler", "kai.scheduler/queue"}),
    ("kube_scheduler:KubeScheduler", {"schedulingGroup"}),
    (
        "coscheduling:Coscheduling",
        {
            POD_GROUP_LABEL,
            "schedulerName=scheduler-plugins-scheduler",
            "ray.io/scheduler-name",
            "kind=TrainJob",
        },
    ),
)
"""A sign is the key of a label or an annotation of a waiting pod or of its workload.

It may also be `schedulerName=NAME`, `kind=KIND` for a custom object, or `schedulingGroup`.
"""


def called_for(scenario: Scenario) -> list[str]:
    """The schedulers that may have a gang among the waiting pods, each as `module:Class`."""
    waiting = [pod for pod in scenario.pods if not pod.spec.node_name]
    owners: dict[int, Object] = {id(each): each for each in scenario.made_by.values()}
    owners |= {id(each.workload): each.workload for each in scenario.jobs.values()}
    signs = {f"schedulerName={name}" for name in {pod.spec.scheduler_name for pod in waiting}}
    signs |= {f"kind={type(each).__name__}" for each in scenario.others if isinstance(each, CustomObject)}
    for job in (each.spec.job_template for each in owners.values() if isinstance(each, CronJob)):
        signs.update(job.metadata.labels if job else ())
    signs |= {"schedulingGroup"} if scenario.pod_groups or scenario.absent_groups else set()
    for each in (*waiting, *owners.values()):
        signs.update(each.metadata.labels, each.metadata.annotations)
    return [f"kubedevice.simulation.gangs.{name}" for name, own in _REGISTERED if not signs.isdisjoint(own)]
