"""Finds what stops a pod on each node, and orders the nodes by how near they came."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from contextlib import suppress
from typing import NamedTuple

from kubedevice.allocator.explain import Miss, find_miss
from kubedevice.allocator.explain.funnel import Stage
from kubedevice.allocator.explain.selectors import Seen
from kubedevice.allocator.explain.shortfall import Shortfall
from kubedevice.allocator.problem import members
from kubedevice.allocator.selection import in_turn
from kubedevice.allocator.translate import AllocationError
from kubedevice.scheduling.pod_info import OUT_OF_STEPS, NodeFit, PodInfo
from kubedevice.scheduling.snapshot import Snapshot
from kubedevice.simulation.why.candidate import Candidate
from kubedevice.simulation.why.refusals import Refusal, refusals


class Distance(NamedTuple):
    """The weightiest first: a node with the wrong hardware is farther than any that is only busy or closed."""

    unfitness: int
    lacks_resource: bool
    obstacles: int
    is_refused: bool
    missing_devices: int
    stages_short: int
    missing_resources: int


class NodeMiss(NamedTuple):
    name: str
    refusals: list[Refusal]
    devices: Miss | None
    labels: list[str]
    is_undecided: bool

    @property
    def cause(self) -> Refusal | Miss:
        """That a node has no such devices says more than that it is tainted as well."""
        if self.devices and (not self.refusals or self.devices.stage <= Stage.CLASS):
            return self.devices
        return self.refusals[0]

    @property
    def distance(self) -> Distance:
        stages, missing = self.devices.distance if self.devices else (0, 0)
        return Distance(
            stages if self.devices and self.devices.stage < Stage.TAINTS else 0,
            any(
                each.code == "node-down" or (each.code == "device-plugin" and not each.resource)
                for each in self.refusals
            ),
            len(self.refusals) + bool(self.devices),
            bool(self.refusals),
            missing,
            stages,
            sum(each.missing for each in self.refusals),
        )


def nodes_to_try(shape: PodInfo, snapshot: Snapshot) -> Iterable[str]:
    """A pod that names its node, as a DaemonSet's does, has no business with the others."""
    return sorted((shape.possible_nodes() or set()) & snapshot.left.keys()) or snapshot.left


def node_misses(candidate: Candidate, shape: PodInfo, snapshot: Snapshot, names: Iterable[str]) -> list[NodeMiss]:
    """Those that would take the pod are left out."""
    misses, labels = [], {}
    for name in names:
        left = snapshot.left[name]
        refused = list(refusals(candidate, shape, snapshot, name)) if shape.refusal(name, left) else []
        demand, mappings = shape.demand_for(left)
        devices, is_undecided = None, False
        # The scheduler never gets as far as the devices of a node that it refuses, so errors there do not count.
        with suppress(AllocationError):
            answer = shape.try_devices(name, left, snapshot.budget)
            is_undecided = answer == OUT_OF_STEPS and not refused
            if answer != OUT_OF_STEPS and not isinstance(answer, NodeFit):
                devices = find_miss(demand, snapshot.inventory.view(name))
        if mappings not in labels:
            labels[mappings] = candidate.labels(mappings)
        if devices or refused or is_undecided:
            misses.append(NodeMiss(name, refused, devices, labels[mappings], is_undecided))
    return misses


def grouped(misses: Iterable[NodeMiss]) -> list[list[NodeMiss]]:
    """By cause. The nearest come first, among the groups and within each."""
    groups: dict[Hashable, list[NodeMiss]] = defaultdict(list)
    for miss in sorted((each for each in misses if not each.is_undecided), key=lambda each: (each.distance, each.name)):
        groups[miss.cause.code, miss.cause.topic].append(miss)
    return [_nearest_values_first(group) for group in groups.values()]


def _nearest_values_first(group: list[NodeMiss]) -> list[NodeMiss]:
    """Of the nodes whose GPUs are all too small, those with the largest came nearest."""
    offers = {
        each.name: found for each in group if isinstance(each.cause, Shortfall) and (found := each.cause.best_offer())
    }
    if not offers:
        return group
    upward = any(more_is_better for _, more_is_better in offers.values())
    known = sorted(
        (each for each in group if each.name in offers), key=lambda each: offers[each.name][0], reverse=upward
    )
    return sorted(known + [each for each in group if each.name not in offers], key=lambda each: each.distance)


def errors(shape: PodInfo, snapshot: Snapshot) -> list[tuple[AllocationError, tuple[str, ...]]]:
    """One of each kind, with the nodes on which the scheduler would meet it."""
    groups: dict[Hashable, tuple[AllocationError, list[str]]] = {}
    for name in sorted(shape.widest_demand.risky_nodes):
        try:
            if not shape.refusal(name, snapshot.left[name]):
                shape.try_devices(name, snapshot.left[name], snapshot.budget)
        except AllocationError as error:
            groups.setdefault((error.code, error.expression), (error, []))[1].append(name)
    return [(first, tuple(names)) for first, names in groups.values()]


def devices_shown(shape: PodInfo, expression: str) -> Seen:
    """Those that get as far as the selector."""
    demand = shape.widest_demand
    chains = (each.selections for _, alternatives in demand.requests for each in alternatives)
    chain = next(each for each in chains if expression in [selection.expression for selection in each])
    earlier = chain[: [selection.expression for selection in chain].index(expression)]
    return [
        (indexed.spec.driver, indexed.spec.devices[position])
        for indexed in demand.inventory.slices
        for position in members(in_turn(earlier, indexed)[0])
    ]
