"""What a real cluster has recorded about a pod, for troubles that solving cannot find."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from msgspec.structs import replace

from kubedevice.model.claims import ResourceClaim
from kubedevice.model.core import Event, Pod
from kubedevice.model.meta import NamespacedName, Object
from kubedevice.model.phrases import some
from kubedevice.scheduling.outcome import Outcome
from kubedevice.simulation.reason import Reason

_FAILURES: dict[str, str] = {
    "FailedPrepareDynamicResources": "prepare-failed",
    "UnexpectedAdmissionError": "admission-failed",
}
# The kubelet gets to these only once the devices are prepared.
_LATER_STEPS = ("Pulling", "Pulled", "Created", "Started", "FailedCreatePodSandBox")


def for_a_dump(event: Event) -> Event | None:
    """As much of the event as `PodEvents` reads, if any. Other messages can hold what a container has printed."""
    if event.involved_object.kind != "Pod" or event.reason not in (*_FAILURES, *_LATER_STEPS):
        return None
    return event if event.reason in _FAILURES else replace(event, message="")


class PodEvents:
    """The pods as they were given, and what their conditions and events say of them."""

    def __init__(self, objects: Iterable[Object]) -> None:
        self.pods: dict[NamespacedName, Pod] = {}
        """As they were given."""
        self._events: dict[NamespacedName, list[Event]] = defaultdict(list)
        for each in objects:
            if isinstance(each, Pod):
                self.pods[each.key] = each
            elif isinstance(each, Event) and each.involved_object.kind == "Pod":
                self._events[each.involved_object.namespace or each.namespace, each.involved_object.name].append(each)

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

    def is_starting(self, key: NamespacedName) -> bool:
        pod = self.pods.get(key)
        return pod is not None and bool(pod.spec.node_name) and pod.status.phase == "Pending"

    def failure(self, key: NamespacedName) -> Reason | None:
        """Why the kubelet has not started a bound pod, if that is to do with devices."""
        pod = self.pods.get(key)
        if pod is None or not pod.spec.node_name or pod.status.phase not in ("Pending", "Failed"):
            return None
        uid = pod.metadata.uid
        own = (each for each in self._events[key] if not uid or each.involved_object.uid in ("", uid))
        telling = [each for each in own if each.reason in _FAILURES or each.reason in _LATER_STEPS]
        last = max(telling, key=lambda each: (each.last_timestamp, each.reason in _LATER_STEPS), default=None)
        if last is None or last.reason not in _FAILURES:
            return None
        times = f" ({last.count} times)" if last.count > 1 else ""
        return Reason(_FAILURES[last.reason], f"the kubelet reports{times}: {last.message}", (pod.spec.node_name,))

    def bypass(self, key: NamespacedName, claims: Mapping[NamespacedName, ResourceClaim]) -> Reason | None:
        """A pod that names its node is never seen by the scheduler, which alone allocates."""
        if not self.is_starting(key):
            return None
        pod = self.pods[key]
        found = (claims.get((pod.namespace, pod.claim_name(entry) or "")) for entry in pod.spec.resource_claims)
        if not (waiting := [claim.name for claim in found if claim and not claim.status.allocation]):
            return None
        message = f"nodeName bypasses the scheduler, so nothing will allocate {some(waiting)}; use a nodeSelector"
        return Reason("bypasses-scheduler", message, (pod.spec.node_name,))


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
