"""The verdicts of the workloads in a Kueue queue that have no waiting pods, and so no gang."""

from collections.abc import Iterator

from kubedevice.model.custom_kinds import CustomObject
from kubedevice.model.meta import Object
from kubedevice.model.workloads import Job
from kubedevice.scheduling.outcome import NOT_EVALUATED, Outcome, Verdict
from kubedevice.scheduling.snapshot import is_assumed
from kubedevice.simulation.scenario import Scenario, of_kind
from kubedevice.simulation.workloads import id_of

QUEUE_NAME = "kueue.x-k8s.io/queue-name"


def queued_rollouts(scenario: Scenario) -> Iterator[tuple[Object, Outcome]]:
    """Without Nodes the input describes no cluster, and a queue is assumed to admit what a rollout creates."""
    if not scenario.rollouts or all(map(is_assumed, scenario.nodes)):
        return
    queues = (each for each in of_kind(CustomObject, scenario.others) if id_of(each)[::2] == ("LocalQueue", "default"))
    defaults = {each.namespace: each.name for each in queues}
    for key, rollout in scenario.rollouts.items():
        labels = rollout.new.metadata.labels | rollout.workload.metadata.labels
        if rollout.old and key in scenario.applied and (queue := labels.get(QUEUE_NAME) or defaults.get(key[1])):
            message = f'its new pods wait for the Kueue queue "{queue}", and we do not model rollouts through a queue'
            yield rollout.workload, Outcome(Verdict.UNDECIDED, message, code=NOT_EVALUATED)


def suspended_in_queues(scenario: Scenario) -> Iterator[tuple[Object, Outcome]]:
    """The stored jobs that Kueue keeps suspended, with the cause that their Workloads give."""
    jobs: list[Object] = [
        x for x in of_kind(Job, scenario.others) if x.spec.suspend and id_of(x) not in scenario.applied
    ]
    jobs += (each.workload for each in scenario.jobs.values() if each.workload.is_suspended and not each.is_applied)
    if not (queued := {id_of(each): each for each in jobs if QUEUE_NAME in each.metadata.labels}):
        return
    from kubedevice.model.custom.kueue import Workload

    for record in of_kind(Workload, scenario.others):
        owner, reserved = record.controller, record.condition("QuotaReserved")
        job = queued.get((owner.kind, record.namespace, owner.name)) if owner else None
        if job and record.spec.active and record.condition("Finished").status != "True":
            waits = f'it waits in the Kueue queue "{record.spec.queue_name}"'
            if reserved.status == "False":
                yield job, Outcome(Verdict.DOES_NOT_FIT, f"{waits}: {reserved.message}", code="queued")
            else:
                yield job, Outcome(Verdict.UNDECIDED, f"{waits}, which has yet to start it", code=NOT_EVALUATED)
