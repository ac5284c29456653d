"""Deletes the victims of preemption. Which pods those are is decided by `scheduling.preemption`."""

from contextlib import suppress

from kubedevice.controllers.context import ControllerContext
from kubedevice.controllers.pods import set_condition
from kubedevice.controllers.scheduler.events import EventRecorder
from kubedevice.kube import Conflict, NotFound
from kubedevice.model.core import Pod
from kubedevice.scheduling.outcome import Outcome
from kubedevice.scheduling.profile import DEFAULT_SCHEDULER


async def delete_victims(context: ControllerContext, recorder: EventRecorder, pod: Pod, outcome: Outcome) -> None:
    """Marks and deletes those that are not ending already. They hold what they have until their kubelet is done."""
    for victim in outcome.victims:
        with suppress(NotFound):
            if await _mark(context, victim):
                await context.client.delete(Pod, victim.name, victim.namespace, victim.metadata.uid)
                message = f"Preempted by pod {pod.metadata.uid} on node {outcome.node}"
                recorder.record(victim, "Normal", "Preempted", message)


async def _mark(context: ControllerContext, victim: Pod) -> bool:
    """Sets the DisruptionTarget condition. Says whether the pod is still to be deleted."""
    message = f"{DEFAULT_SCHEDULER}: preempting to accommodate a higher priority pod"
    while True:
        stored = await context.client.get(Pod, victim.name, victim.namespace)
        if stored.metadata.uid != victim.metadata.uid or stored.metadata.deletion_timestamp:
            return False
        with suppress(Conflict):  # with its kubelet
            await set_condition(context.client, stored, "DisruptionTarget", "True", "PreemptionByScheduler", message)
            return True
