"""How many more pods like one would fit."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from kubedevice.allocator import MissingClass, count_copies, in_turn, translate
from kubedevice.model.codec import content_key
from kubedevice.model.core import Pod, PodSpec
from kubedevice.model.meta import Object, ObjectMeta
from kubedevice.model.resources import pod_requests
from kubedevice.model.workloads import DaemonSet, Workload
from kubedevice.scheduling.candidate import Candidate
from kubedevice.scheduling.claims import MissingClaim
from kubedevice.scheduling.outcome import Outcome, Verdict
from kubedevice.scheduling.pod_info import PodInfo
from kubedevice.simulation.dumps import with_identity
from kubedevice.simulation.planner import Planner
from kubedevice.simulation.reason import Reason
from kubedevice.simulation.why.explainer import Explainer
from kubedevice.simulation.workloads import MAX_PODS, Expander, belongs_to_its_node, controller_of, id_of, pinned

_EXHAUSTIBLE = (
    "budget",
    "in-use",
    "capacity-in-use",
    "counters",
    "constraint",
    "competing-requests",
    "node-resource",
    "device-plugin",
)


class Headroom(Struct, frozen=True):
    """How many more pods of one workload would fit, and what limits them."""

    kind: str
    namespace: str
    name: str
    more: int | None
    """How many more of its pods fit after the plan, with no other workload growing. None if nothing limits them."""
    exact: bool
    """If false, at least that many do."""
    limit: Reason | None
    """What stops the next."""


class _Room(NamedTuple):
    more: int | None
    limit: Reason | None = None


def growing(objects: Sequence[Object]) -> Iterator[tuple[Object, PodSpec]]:
    """The workloads, and one of each kind of pod that has none among them."""
    workloads = [each for each in objects if isinstance(each, Workload)]
    declared, expander, seen = set(map(id_of, workloads)), Expander(workloads, [], []), set()
    for each in objects:
        if isinstance(each, Workload) and not isinstance(each, DaemonSet) and controller_of(each) not in declared:
            yield each, each.pod_source[1].template.spec
        elif isinstance(each, Pod) and not each.finished and not belongs_to_its_node(each):
            owner = expander.workload_of(each)
            # In a pod from a server, the node's name is the scheduler's choice and not the author's.
            spec = replace(each.spec, node_name="") if each.status.phase else each.spec
            key = owner or (each.namespace, content_key(replace(spec, volumes=())))
            if owner not in declared and key not in seen:
                seen.add(key)
                yield each, spec


def headroom(planner: Planner, owner: Object, spec: PodSpec, tick: Callable[[], None]) -> Headroom:
    """Counts how many more pods with that spec fit. The planner is left as it was."""
    spec = replace(pinned(spec, spec.node_name) if spec.node_name else spec, node_name="", scheduling_gates=())
    room = _node_by_node(planner, owner.namespace, spec) or _pod_by_pod(planner, owner.namespace, spec, tick)
    exact = not room.limit or room.limit.code not in ("budget", "pod-limit")
    return Headroom(type(owner).__name__, owner.namespace, owner.name, room.more, exact, room.limit)


def _copy(namespace: str, spec: PodSpec, number: int) -> Pod:
    """The space in its name keeps it apart from any real pod."""
    return with_identity(Pod(ObjectMeta(f"copy {number}", namespace=namespace), spec))


def _pod_by_pod(planner: Planner, namespace: str, spec: PodSpec, tick: Callable[[], None]) -> _Room:
    with planner.snapshot.transaction():
        for placed in range(MAX_PODS):
            outcome = planner.decide(pod := _copy(namespace, spec, placed))
            if outcome.verdict is not Verdict.FITS:
                # What has run out, as opposed to what always kept the pod off some nodes.
                reasons = Explainer(planner.framework).reasons(pod, outcome)
                return _Room(placed, next((each for each in reasons if each.code in _EXHAUSTIBLE), reasons[0]))
            if not _uses_anything_up(planner, pod, outcome):
                return _Room(None)
            planner.commit(pod, outcome)
            tick()
    return _Room(MAX_PODS, Reason("pod-limit", f"Kubernetes supports no more than {MAX_PODS} pods in a cluster"))


def _uses_anything_up(planner: Planner, pod: Pod, outcome: Outcome) -> bool:
    """A claim that pods share has a limited number of places."""
    results = (each for allocation in outcome.allocations.values() for each in allocation.devices.results)
    return (
        any(entry.resource_claim_name for entry in pod.spec.resource_claims)
        or bool(pod_requests(pod.spec).keys() & planner.snapshot.nodes[outcome.node].left.keys())
        or any(
            not each.admin_access and (not each.share_id or any(map(int, each.consumed_capacity.values())))
            for each in results
        )
    )


def _node_by_node(planner: Planner, namespace: str, spec: PodSpec) -> _Room | None:
    """The quick way, which counts without placing. None if nodes bear on each other, or there is no plain count."""
    pod_info, snapshot = _independent_pod_info(planner, _copy(namespace, spec, 0)), planner.snapshot
    if pod_info is None:
        return None
    total, by_limit = 0, defaultdict(list)
    for name, node in snapshot.nodes.items():
        demand, view, left = pod_info.devices.demand_on(node)[0], snapshot.inventory.view(name), node.left
        if pod_info.filter(node) or demand.plainly_lacks_devices(view):
            continue
        bounds = [(left[each] // amount, each) for each, amount in snapshot.requests(spec).items() if each in left]
        most, resource = min(bounds, default=(MAX_PODS, ""))
        copies, is_certain = count_copies(translate(demand, view), most, planner.framework.budget)
        if not is_certain or copies == MAX_PODS:
            return None
        total += copies
        if copies:
            by_limit[resource if copies == most else ""].append(name)
    if not total:
        return None
    nodes = max(by_limit.values(), key=len)
    limit = _pod_by_pod(planner, namespace, pinned(spec, nodes[0]), lambda: None).limit
    return _Room(total, limit and replace(limit, nodes=tuple(nodes)))


def _independent_pod_info(planner: Planner, pod: Pod) -> PodInfo | None:
    if any(entry.resource_claim_name for entry in pod.spec.resource_claims):
        return None
    with suppress(MissingClaim, MissingClass):
        pod_info = planner.framework.pod_info(Candidate.of(pod, planner.claims_of(pod)))
        demand = pod_info.devices.widest_demand
        wanted = [each.selections for _, alternatives in demand.requests for each in alternatives]
        shared = demand.inventory.shared_slices
        if (
            pod_info.is_monotonic
            and not demand.risky_nodes
            and not any(in_turn(each, indexed)[0] for each in wanted for indexed in shared)
        ):
            return pod_info
    return None
