"""Finds what stops a pod on each node, and orders the nodes by how near they came."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from operator import attrgetter
from typing import NamedTuple

from msgspec import Struct, structs

from kubedevice.allocator import AllocationError, in_turn, members
from kubedevice.allocator.explain import Miss, Seen, Shortfall, Stage, find_miss, like_miss, pooled_lack
from kubedevice.model.quantity import NANO
from kubedevice.scheduling.candidate import Candidate
from kubedevice.scheduling.framework import Framework
from kubedevice.scheduling.interface import Explanation
from kubedevice.scheduling.outcome import NodeFit, Status
from kubedevice.scheduling.plugins.dynamic_resources import OUT_OF_STEPS
from kubedevice.scheduling.pod_info import PodInfo
from kubedevice.scheduling.snapshot import NodeInfo, Snapshot, union


class Distance(NamedTuple):
    """How far a node is from taking the pod, the weightiest field first.

    A node with the wrong hardware is farther than any that is only busy or closed.
    """

    unfitness: int
    lacks_resource: bool
    obstacles: int
    is_refused: bool
    missing_devices: int
    stages_short: int
    missing_resources: int


class NodeMiss(Struct, frozen=True, gc=False):
    """All that stops the pod on one node: the filters' explanations, and what its devices lack."""

    name: str
    refusals: Sequence[Explanation]
    alike: Miss | None
    """What the devices lack on this node or on one like it. It has the right code, topic, stage and funnels."""
    labels: list[str]
    is_undecided: bool
    distance: Distance

    @property
    def devices(self) -> Miss | None:
        return self.alike and like_miss(self.alike, self.alike.survey.demand.inventory.view(self.name))

    @property
    def kind_of_cause(self) -> Explanation | Miss:
        """The cause, or that on a like node. That it has no such devices says more than that it is tainted as well."""
        if self.alike and (not self.refusals or self.alike.stage <= Stage.CLASS):
            return self.alike
        return self.refusals[0]

    @property
    def cause(self) -> Explanation | Miss:
        cause = self.kind_of_cause
        return cause if isinstance(cause, Explanation) else self.devices or cause


class _Search(NamedTuple):
    """How the search for devices ends on a node, and on any like it."""

    answer: NodeFit | Status | None
    """None if it ends in an error."""
    miss: Miss | None
    labels: list[str]
    stage: Stage
    missing: int


def _distance(refusals: Sequence[Explanation], search: _Search, too_small: set[str]) -> Distance:
    """`too_small` has the resources of which the node would have too little even if it were empty."""
    of_plugins = missing_of_plugins = missing = 0
    lacks_resource = False
    for each in refusals:
        missing += each.missing
        lacks_resource |= each.code == "node-down"
        if each.code == "device-plugin":
            of_plugins += 1
            missing_of_plugins += each.missing
            lacks_resource |= not each.resource or each.resource in too_small
    return Distance(
        Stage.TOGETHER - search.stage if search.stage < Stage.TAINTS else 0,
        lacks_resource,
        len(refusals) - of_plugins + bool(search.miss or of_plugins),
        len(refusals) > of_plugins,
        search.missing + missing_of_plugins // NANO,
        Stage.TOGETHER - search.stage,
        missing,
    )


def nodes_to_try(pod_info: PodInfo, snapshot: Snapshot) -> Iterable[str]:
    """The nodes to report on. A pod that names its node, as a DaemonSet's does, has no business with the others."""
    named = set.intersection(*(names for names, _ in pod_info.limits)) if pod_info.limits else ()
    return sorted(name for name in named if name in snapshot.nodes) or snapshot.nodes


def node_misses(candidate: Candidate, pod_info: PodInfo, framework: Framework, names: Iterable[str]) -> list[NodeMiss]:
    """What stops the pod on each of the nodes, in outline. Those that would take it are left out."""
    snapshot, misses = framework.snapshot, dict[str, NodeMiss | None].fromkeys(names)
    requests, nodes = snapshot.requests(candidate.spec), snapshot.named(misses)
    by_filter = framework.refused(pod_info, nodes).items()
    suspects = union(refused for _, refused in by_filter) | snapshot.named(snapshot.nominated)
    for first, alike in pod_info.devices.like_nodes.groups(nodes):
        search = _search(candidate, pod_info, first, framework.budget)
        answer, miss, labels = search[:3]
        fit = answer if isinstance(answer, NodeFit) else None
        others = alike & (suspects | pod_info.costs.nodes)
        if miss or answer is OUT_OF_STEPS:
            rest = (), miss, labels, answer is OUT_OF_STEPS, _distance((), search, set())
            misses.update({each.name: NodeMiss(each.name, *rest) for each in snapshot.list_nodes(alike ^ others)})
        for node in snapshot.list_nodes(others):
            refused = pod_info.outline(node, [each for each, having in by_filter if having & node.bit])
            is_undecided = answer is OUT_OF_STEPS and not refused
            if fit and pod_info.costs.nodes & node.bit:
                with suppress(AllocationError):
                    refused = pod_info.explain(node, fit)
            if miss or refused or is_undecided:
                too_small = {each for each, amount in requests.items() if amount > node.allocatable.get(each, 0)}
                distance = _distance(refused, search, too_small)
                misses[node.name] = NodeMiss(node.name, refused, miss, labels, is_undecided, distance)
    return list(filter(None, misses.values()))


def in_full(miss: NodeMiss, pod_info: PodInfo) -> NodeMiss:
    """With the messages and fixes that an outline lacks."""
    if all(each.message for each in miss.refusals):
        return miss
    return structs.replace(miss, refusals=pod_info.explain(pod_info.snapshot.nodes[miss.name]))


def _search(candidate: Candidate, pod_info: PodInfo, node: NodeInfo, budget: int) -> _Search:
    demand, mappings = pod_info.devices.demand_on(node)
    answer = miss = None
    # The scheduler never gets as far as the devices of a node that it refuses, so errors there do not count.
    with suppress(AllocationError):
        answer = pod_info.devices.allocate(node, budget)
        if answer is not OUT_OF_STEPS and not isinstance(answer, NodeFit):
            miss = find_miss(demand, demand.inventory.view(node.name))
    lack = (pooled_lack(miss.survey) or (Stage.TOGETHER, miss.missing)) if miss else (Stage.TOGETHER, 0)
    return _Search(answer, miss, candidate.labels(mappings), *lack)


def grouped(misses: Iterable[NodeMiss]) -> list[list[NodeMiss]]:
    """Groups the nodes by cause. The nearest come first, among the groups and within each."""
    groups: dict[Hashable, list[NodeMiss]] = defaultdict(list)
    by_name = sorted([each for each in misses if not each.is_undecided], key=attrgetter("name"))
    for miss in sorted(by_name, key=attrgetter("distance")):
        cause = miss.kind_of_cause
        groups[cause.code, cause.topic].append(miss)
    return [_nearest_values_first(group) for group in groups.values()]


def _nearest_values_first(group: list[NodeMiss]) -> list[NodeMiss]:
    """Of the nodes whose GPUs are all too small, those with the largest came nearest."""
    if not any(isinstance(each, Shortfall) and each.best_offer for each in {each.alike for each in group}):
        return group
    causes = [(each.name, each.kind_of_cause) for each in group]
    offers = {name: found for name, cause in causes if isinstance(cause, Shortfall) and (found := cause.best_offer)}
    if not offers:
        return group
    upward = any(more_is_better for _, more_is_better in offers.values())
    known = sorted(
        (each for each in group if each.name in offers), key=lambda each: offers[each.name][0], reverse=upward
    )
    return sorted(known + [each for each in group if each.name not in offers], key=lambda each: each.distance)


def errors(pod_info: PodInfo, framework: Framework) -> list[tuple[AllocationError, tuple[str, ...]]]:
    """One allocation error of each kind, with the nodes on which the scheduler would meet it."""
    groups: dict[Hashable, tuple[AllocationError, list[str]]] = {}
    for name in sorted(pod_info.risky_nodes()):
        try:
            if not pod_info.filter(node := framework.snapshot.nodes[name]):
                answer = pod_info.devices.allocate(node, framework.budget)
                if isinstance(answer, NodeFit):
                    pod_info.filter_cost(node, answer)
        except AllocationError as error:
            groups.setdefault((error.code, error.expression), (error, []))[1].append(name)
    return [(first, tuple(names)) for first, names in groups.values()]


def devices_shown(pod_info: PodInfo, expression: str) -> Seen:
    """The devices that get as far as the selector."""
    demand = pod_info.devices.widest_demand
    chains = (each.selections for _, alternatives in demand.requests for each in alternatives)
    chain = next(each for each in chains if expression in [selection.expression for selection in each])
    earlier = chain[: [selection.expression for selection in chain].index(expression)]
    return [
        (indexed.spec.driver, indexed.spec.devices[position])
        for indexed in demand.inventory.slices
        for position in members(in_turn(earlier, indexed)[0])
    ]
