"""What a real scheduler has recorded about a pod that it has not bound. `stuck` reads the other records."""

from collections.abc import Iterable, Iterator

from kubedevice.model.core import Pod
from kubedevice.model.meta import NamespacedName, Object
from kubedevice.model.phrases import some
from kubedevice.scheduling.outcome import Outcome
from kubedevice.simulation.reason import Reason


class PodEvents:
    """The pods as they were given, and what their conditions say of them."""

    def __init__(self, objects: Iterable[Object]) -> None:
        self.pods = {each.key: each for each in objects if isinstance(each, Pod)}
        """As they were given."""

    def refusal(self, key: NamespacedName) -> Reason | None:
        """The scheduler's last word on a pod that it has not placed."""
        pod = self.pods.get(key)
        for each in pod.status.conditions if pod and not pod.spec.node_name else ():
            if each.type == "PodScheduled" and each.status == "False" and each.message:
                return Reason("scheduler-said", f"kube-scheduler last said: {each.message}")
        return None

    def other_scheduler(self, key: NamespacedName) -> Reason | None:
        pod = self.pods.get(key)
        if (
            not pod
            or pod.spec.node_name
            or not pod.status.phase
            or pod.spec.scheduler_name in ("", "default-scheduler")
        ):
            return None
        return Reason("other-scheduler", f"the pod waits for the scheduler {pod.spec.scheduler_name}; does that run?")


def unmet_bindings(outcome: Outcome) -> Iterator[Reason]:
    """For a pod that is not bound yet, though its claims are allocated."""
    for claim in outcome.claims.values():
        for result in claim.status.allocation.devices.results if claim.status.allocation else ():
            reports = (
                each for each in claim.status.devices if (each.pool, each.device) == (result.pool, result.device)
            )
            met = {condition.type for each in reports for condition in each.conditions if condition.status == "True"}
            if unmet := [each for each in result.binding_conditions if each not in met]:
                message = f"the pod is not bound until {result.driver} reports {some(unmet)} for {result.device}"
                yield Reason("binding-conditions", message, (outcome.node,))
