"""How many more pods like one would fit."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import count, islice
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from kubedevice.allocator import MissingClass, in_turn
from kubedevice.model.claims import ResourceClaim
from kubedevice.model.codec import content_key
from kubedevice.model.core import Pod
from kubedevice.model.meta import Object, ObjectMeta
from kubedevice.model.resources import claimed_resources, pod_requests
from kubedevice.model.workloads import DaemonSet, StatefulSet, Workload
from kubedevice.scheduling.candidate import Candidate
from kubedevice.scheduling.claims import MissingClaim
from kubedevice.scheduling.outcome import NOT_EVALUATED, Outcome, Verdict
from kubedevice.scheduling.pod_info import PodInfo
from kubedevice.scheduling.snapshot import NodeSet, Snapshot
from kubedevice.simulation.admission.refusal import Refused
from kubedevice.simulation.copies import Copies, copies_by_node, hard_spread
from kubedevice.simulation.dumps import with_identity
from kubedevice.simulation.planner import Planner
from kubedevice.simulation.reason import Reason
from kubedevice.simulation.why.explainer import Explainer
from kubedevice.simulation.workloads import (
    MAX_PODS,
    Expander,
    WorkloadId,
    as_copy,
    belongs_to_its_node,
    controller_of,
    id_of,
    named_pod,
    pinned,
)

_EXHAUSTIBLE = (
    "budget",
    "in-use",
    "capacity-in-use",
    "counters",
    "compatibility-group",
    "constraint",
    "competing-requests",
    "node-resource",
    "device-plugin",
    "host-port",
    "pod-anti-affinity",
    "topology-spread",
    "volume-in-use",
    "volume-limit",
    "volume-binding",
    "storage-capacity",
)


class Headroom(Struct, frozen=True):
    """How many more pods or whole copies of one workload would fit, and what limits them."""

    kind: str
    namespace: str
    name: str
    more: int | None
    """How many more fit after the plan, with no other workload growing. None if nothing limits them."""
    exact: bool
    """If false, at least that many do."""
    limit: Reason | None
    """What stops the next."""
    unit: str = "pod"
    """What `more` counts: `pod`, or `job` for whole copies of the workload."""


class _Room(NamedTuple):
    more: int | None
    limit: Reason | None = None


class Growing(NamedTuple):
    """A workload whose headroom is counted, or a pod that has none."""

    id: WorkloadId
    source: Object
    """The workload, or else a pod that stands for it."""
    model: Pod


def growing(objects: Sequence[Object]) -> list[Growing]:
    """The workloads, and one of each kind of pod that has none among them. The last pod of an owner stands for it."""
    workloads = [each for each in objects if isinstance(each, Workload)]
    declared = set(map(id_of, workloads))
    expander = Expander(workloads, [each for each in objects if isinstance(each, Pod)], [])
    found: dict[object, Growing] = {}
    for each in objects:
        if isinstance(each, Workload) and not isinstance(each, DaemonSet) and controller_of(each) not in declared:
            model = Pod(expander.pod_metadata(each), each.pod_source[1].template.spec)
            found[id_of(each)] = Growing(id_of(each), each, model)
        elif isinstance(each, Pod) and not each.finished and not belongs_to_its_node(each):
            if expander.workload_of(each) in declared:
                continue
            # In a pod from a server, the node's name is the scheduler's choice and not the author's.
            spec = replace(each.spec, node_name="") if each.status.phase else each.spec
            if owner := expander.top_owner(each):
                found[owner] = Growing(owner, each, Pod(each.metadata, spec))
            else:
                key = each.namespace, content_key((each.metadata.labels, replace(spec, volumes=())))
                found.setdefault(key, Growing(id_of(each), each, Pod(each.metadata, spec)))
    return list(found.values())


def headroom(planner: Planner, subject: Growing, tick: Callable[[], None]) -> Headroom:
    """Counts how many more pods like the model fit, without preempting any. The planner is left as it was."""
    _, owner, model = subject
    spec = model.spec
    spec = replace(pinned(spec, spec.node_name) if spec.node_name else spec, node_name="", scheduling_gates=())
    meta = model.metadata
    model = Pod(ObjectMeta(namespace=meta.namespace, labels=meta.labels, owner_references=meta.owner_references), spec)
    if isinstance(owner, Pod) and owner.key in planner.scenario.stored:
        model = as_copy(model)
    room = _node_by_node(planner, owner, model) or _pod_by_pod(planner, owner, model, tick)
    exact = not room.limit or room.limit.code not in ("budget", "pod-limit", NOT_EVALUATED)
    return Headroom(*subject.id, room.more, exact, room.limit)


def _copies(planner: Planner, owner: Object, model: Pod) -> Iterator[Pod]:
    """A StatefulSet's take its free ordinals, whose claims may exist. A space keeps other names from any real pod's."""
    names = (f"copy {number}" for number in count())
    if isinstance(owner, StatefulSet):
        keys = (*(pod.key for pod in planner.scenario.pods), *planner.snapshot.node_of)
        taken = {name for namespace, name in keys if namespace == owner.namespace}
        names = (name for each in count(owner.spec.ordinals.start) if (name := f"{owner.name}-{each}") not in taken)
    return (with_identity(named_pod(model.metadata, model.spec, name, owner)) for name in names)


def _pod_by_pod(planner: Planner, owner: Object, model: Pod, tick: Callable[[], None]) -> _Room:
    with planner.snapshot.transaction():
        for placed, written in enumerate(islice(_copies(planner, owner, model), MAX_PODS)):
            outcome, pod = planner.decide(written, may_preempt=False), written
            with suppress(Refused):
                pod = planner.creation.admitted(written)[0]
            if outcome.verdict is not Verdict.FITS:
                # What has run out, as opposed to what always kept the pod off some nodes.
                reasons = Explainer(planner.framework).reasons(pod, outcome)
                return _Room(placed, next((each for each in reasons if each.code in _EXHAUSTIBLE), reasons[0]))
            is_unlimited = (
                not _uses_anything_up(planner, pod, outcome) and _quota_room(planner, pod, outcome.claims) is None
            )
            if is_unlimited and _only_resources_run_out(
                planner, planner.framework.pod_info(Candidate.of(pod, outcome.claims))
            ):
                return _Room(None)
            planner.commit(written, outcome)
            tick()
    return _Room(MAX_PODS, Reason("pod-limit", f"Kubernetes supports no more than {MAX_PODS} pods in a cluster"))


def _quota_room(planner: Planner, pod: Pod, claims: Mapping[str, ResourceClaim]) -> int | None:
    return planner.creation.quotas.room(planner.creation.to_create(pod, claims.values()))


def _uses_anything_up(planner: Planner, pod: Pod, outcome: Outcome) -> bool:
    """A claim that pods share has a limited number of places."""
    requests = pod_requests(pod.spec, claimed=claimed_resources(outcome.node_allocatable))
    results = (each for allocation in outcome.allocations.values() for each in allocation.devices.results)
    return (
        any(entry.resource_claim_name for entry in pod.spec.resource_claims)
        or bool(requests.keys() & planner.snapshot.nodes[outcome.node].left.keys())
        or any(
            not each.admin_access and (not each.share_id or any(map(int, each.consumed_capacity.values())))
            for each in results
        )
    )


def _node_by_node(planner: Planner, owner: Object, model: Pod) -> _Room | None:
    """The quick way, which counts without placing. None if nodes bear on each other, or there is no plain count."""
    snapshot, written = planner.snapshot, next(_copies(planner, owner, model))
    with snapshot.transaction():
        if isinstance(pending := planner.admit(written), Outcome):
            return None
        pod, allowed = pending.pod, _quota_room(planner, pending.pod, pending.claims)
        pod_info = _independent_pod_info(planner, pod)
        counts = pod_info and copies_by_node(planner.framework, pod_info)
    if not pod_info or not counts:
        return None
    total, skewed = sum(each.number * each.nodes.bit_count() for each in counts), ""
    if spread := hard_spread(pod_info):
        room = {node.name: each.number for each in counts for node in snapshot.list_nodes(each.nodes)}
        total, skewed = spread.most_copies(room) or (0, "")
        if not total or not model.spec.topology_spread_constraints or not _would_fit(planner, written):
            return None
        # Where the skew stops no copy, it must not stop those that fill one node below.
        soft = [
            replace(x, when_unsatisfiable="ScheduleAnyway", min_domains=None)
            for x in pod.spec.topology_spread_constraints
        ]
        model = replace(model, spec=replace(model.spec, topology_spread_constraints=tuple(soft)))
    if allowed is not None and allowed <= total:
        return None
    if skewed:
        return _Room(total, Reason("topology-spread", skewed))
    names = snapshot.shared(_InputOrder).with_commonest_limit(counts)
    # One of those nodes is really filled, to learn what then stops the pod, and whether the scheduler has a doubt.
    with snapshot.transaction():
        node = snapshot.nodes[names[0]]
        if pod_info.devices.skips_filter:
            snapshot.set_aside(node, pod.spec, next(each.number for each in counts if each.nodes & node.bit) - 1)
        more, limit = _pod_by_pod(planner, owner, replace(model, spec=pinned(model.spec, node.name)), lambda: None)
    return _Room(total, limit and replace(limit, nodes=names)) if more else None


def _would_fit(planner: Planner, pod: Pod) -> bool:
    with planner.snapshot.transaction():
        return planner.decide(pod, may_preempt=False).verdict is Verdict.FITS


class _InputOrder:
    """Lists nodes as the input does."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self._position = snapshot, {name: index for index, name in enumerate(snapshot.nodes)}
        self._names = lru_cache(maxsize=256)(self._in_order)

    def with_commonest_limit(self, counts: Sequence[Copies]) -> tuple[str, ...]:
        by_limit: dict[str, NodeSet] = defaultdict(int)
        for each in counts:
            by_limit[each.limit] |= each.nodes
        most = max(map(int.bit_count, by_limit.values()))
        commonest = (self._names(each) for each in by_limit.values() if each.bit_count() == most)
        return min(commonest, key=lambda names: self._position[names[0]])

    def _in_order(self, nodes: NodeSet) -> tuple[str, ...]:
        return tuple(sorted([each.name for each in self._snapshot.list_nodes(nodes)], key=self._position.__getitem__))


def _independent_pod_info(planner: Planner, pod: Pod) -> PodInfo | None:
    if any(entry.resource_claim_name for entry in pod.spec.resource_claims):
        return None
    if pod.namespace in planner.creation.quotas.namespaces and any(
        map(planner.snapshot.classes.get, pod_requests(pod.spec))
    ):
        return None  # whether it needs a claim, and quota for that, depends on its node
    with suppress(MissingClaim, MissingClass):
        pod_info = planner.framework.pod_info(Candidate.of(pod, planner.claims_of(pod)))
        demand = pod_info.devices.widest_demand
        wanted = [each.selections for _, alternatives in demand.requests for each in alternatives]
        shared = demand.inventory.shared_slices
        limiting = (each for each in pod_info.filters if each.limits_copies() and each is not hard_spread(pod_info))
        if (
            all(each.allows_one_copy_a_node() for each in limiting)
            and _is_settled(planner, pod_info)
            and not (demand.risky_nodes or pod_info.costs.nodes)
            and not any(in_turn(each, indexed)[0] for each in wanted for indexed in shared)
        ):
            return pod_info
    return None


def _only_resources_run_out(planner: Planner, pod_info: PodInfo) -> bool:
    """Whether copies of the pod stand in each other's way through nothing but resources and devices."""
    return not any(each.limits_copies() for each in pod_info.filters) and _is_settled(planner, pod_info)


def _is_settled(planner: Planner, pod_info: PodInfo) -> bool:
    """Whether the filters have the last word: no room is kept for another pod, and nothing is in doubt."""
    return not (planner.snapshot.nominated or planner.framework.not_evaluated(pod_info.pod) or pod_info.pre_filter())
