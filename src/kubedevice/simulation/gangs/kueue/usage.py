"""What Kueue has admitted: in the cluster that the input describes, and then in the plan."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from math import inf
from typing import NamedTuple

from kubedevice.model.core import Pod
from kubedevice.model.custom.kueue import ClusterQueue, LocalQueue, ResourceFlavor, Workload
from kubedevice.model.meta import NamespacedName
from kubedevice.model.quantity import NANO
from kubedevice.model.resources import pod_requests, rounded_up
from kubedevice.scheduling.snapshot import Snapshot
from kubedevice.simulation.gangs.kueue.capacity import Amounts, Selector, selector_of
from kubedevice.simulation.scenario import Scenario, of_kind

Quota = Mapping[tuple[str, str], int]
"""In nano-units by flavor and resource."""


class Admitted(NamedTuple):
    """What one job holds, or several of which no more is known."""

    cluster_queue: str
    quota: Quota | None
    """None if that is not known."""
    priority: float = -inf
    reserved: tuple[tuple[Selector, Amounts, int], ...] = ()
    """The domains that are kept for it, each with a pod's requests and a number of pods."""
    turn: int = -1


class Usage:
    """The sums of what is admitted."""

    def __init__(self, admitted: Iterable[Admitted]) -> None:
        self.quota: dict[str, Counter[tuple[str, str]]] = defaultdict(Counter)
        """By ClusterQueue, as are the next two."""
        self.priorities: dict[str, Counter[float]] = defaultdict(Counter)
        self.of_unknown_size = Counter[str]()
        self.reserved: dict[Selector, Counter[str]] = defaultdict(Counter)
        self.turns, self.jobs = Counter[int](), 0
        for each in admitted:
            self.add(each)

    def add(self, admitted: Admitted, sign: int = 1) -> None:
        name = admitted.cluster_queue
        self.quota[name].update({key: sign * amount for key, amount in (admitted.quota or {}).items()})
        self.priorities[name][admitted.priority] += sign
        self.of_unknown_size[name] += sign * (admitted.quota is None)
        self.turns[admitted.turn] += sign
        self.jobs += sign
        for selector, requests, pods in admitted.reserved:
            self.reserved[selector].update({key: sign * pods * amount for key, amount in requests.items()})


def is_holding(workload: Workload) -> bool:
    return bool(workload.status.admission) and workload.condition("Finished").status != "True"


def with_topology(workloads: Iterable[Workload]) -> set[NamespacedName]:
    """Those that hold domains."""
    return {each.key for each in workloads if is_holding(each) and _of_workload(each).reserved}


def stored_admissions(
    scenario: Scenario, snapshot: Snapshot, queued_pods: Iterable[tuple[Pod, str]], cost: Callable[[Pod], Amounts]
) -> Iterator[Admitted]:
    """From the Workloads, and from each queue's status for any that are not in the input.

    Only for a queue that has neither do the `queued_pods` count, each of which comes with its LocalQueue.
    """
    listers = snapshot.listers
    admitted = [_of_workload(each) for each in listers.list(Workload) if is_holding(each)]
    yield from admitted
    usage, known = Usage(admitted), {each.cluster_queue for each in admitted}
    for queue in {x.name: x for x in (*listers.list(ClusterQueue), *of_kind(ClusterQueue, scenario.replaced))}.values():
        stated = {(x.name, y.name): y.total.nanos for x in queue.status.flavors_reservation for y in x.resources}
        known.update([queue.name] if stated else [])
        if rest := Counter(stated) - usage.quota[queue.name]:
            yield Admitted(queue.name, rest)
    for pod, name in queued_pods if any(each.name not in known for each in listers.list(ClusterQueue)) else ():
        local = listers.get(LocalQueue, name, pod.namespace)
        cluster = listers.get(ClusterQueue, local.spec.cluster_queue) if local else None
        if cluster and cluster.name not in known:
            yield Admitted(cluster.name, dict(_of_pod(pod, {**cost(pod), "pods": NANO}, cluster, snapshot)))


def _of_workload(workload: Workload) -> Admitted:
    assert workload.status.admission
    quota, reserved = Counter[tuple[str, str]](), list[tuple[Selector, Amounts, int]]()
    pod_sets = {each.name: each for each in workload.spec.pod_sets}
    done = {each.name: each.count for each in workload.status.reclaimable_pods}
    for each in workload.status.admission.pod_set_assignments:
        pod_set = pod_sets.get(each.name)
        total = pod_set.count if pod_set else 1
        given = max(1, total if each.count is None else each.count)
        left = max(0, min(given, total - done[each.name])) if each.name in done else given
        for resource, flavor in each.flavors.items():
            if amount := each.resource_usage.get(resource):
                quota[flavor, resource] += amount.nanos * left // given
        if pod_set and (topology := each.topology_assignment):
            requests = rounded_up(pod_requests(pod_set.template.spec))
            reserved += ((selector_of(topology.levels, values), requests, pods) for values, pods in topology.counts())
    return Admitted(workload.status.admission.cluster_queue, quota, workload.spec.priority, tuple(reserved))


def _of_pod(pod: Pod, cost: Amounts, queue: ClusterQueue, snapshot: Snapshot) -> Iterator[tuple[tuple[str, str], int]]:
    """It is taken to have the first flavor whose labels its node has."""
    node = snapshot.nodes.get(pod.spec.node_name)
    labels = (node.node.metadata.labels if node else pod.spec.node_selector).items()
    for group in (each for each in queue.spec.resource_groups if each.flavors):
        flavors = filter(None, (snapshot.listers.get(ResourceFlavor, each.name) for each in group.flavors))
        name = next((each.name for each in flavors if each.spec.node_labels.items() <= labels), group.flavors[0].name)
        yield from (((name, each), cost[each]) for each in group.covered_resources if each in cost)
