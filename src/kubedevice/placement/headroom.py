"""How many more pods like one would fit."""

from collections.abc import Callable
from itertools import count

from msgspec import Struct
from msgspec.structs import replace

from kubedevice.model.core import Pod, PodSpec
from kubedevice.model.meta import ObjectMeta
from kubedevice.placement.dumps import with_identity
from kubedevice.placement.nodes import pod_requests
from kubedevice.placement.outcome import Outcome, Verdict
from kubedevice.placement.planning import Planner
from kubedevice.placement.why.explainer import Explainer
from kubedevice.placement.why.reason import Reason
from kubedevice.placement.workloads import MAX_PODS


class Headroom(Struct, frozen=True):
    kind: str
    namespace: str
    name: str
    more: int | None
    """How many more of its pods fit after the plan, with no other workload growing. None if nothing limits them."""
    limit: Reason | None
    """What stops the next."""


def headroom(
    planner: Planner, namespace: str, spec: PodSpec, tick: Callable[[], None]
) -> tuple[int | None, Reason | None]:
    """Places copies until one does not fit, then takes them all back."""
    spec = replace(spec, node_name="", scheduling_gates=())
    with planner.trying_out():
        for placed in count():
            # The space keeps it apart from any real pod.
            pod = with_identity(Pod(ObjectMeta(f"copy {placed}", namespace=namespace), spec))
            outcome = planner.decide(pod)
            if outcome.verdict is not Verdict.FITS:
                return placed, Explainer(planner, thorough=False).limit(pod, outcome)
            if placed == MAX_PODS:
                return placed, Reason("pod-limit", f"Kubernetes supports no more than {MAX_PODS} pods in a cluster")
            if not _uses_anything_up(planner, pod, outcome):
                break
            planner.commit(pod, outcome)
            tick()
    return None, None


def _uses_anything_up(planner: Planner, pod: Pod, outcome: Outcome) -> bool:
    """A claim that pods share has a limited number of places."""
    results = (each for allocation in outcome.allocations.values() for each in allocation.devices.results)
    return (
        any(entry.resource_claim_name for entry in pod.spec.resource_claims)
        or bool(pod_requests(pod.spec).keys() & planner.placer.left[outcome.node].keys())
        or any(
            not each.admin_access and (not each.share_id or any(map(int, each.consumed_capacity.values())))
            for each in results
        )
    )
