"""Keeps pods off nodes that lack the CPU or memory that their devices cost.

It is the last step of DynamicResources' filter. It judges the devices that the search found, and tries no others.
"""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from kubedevice.allocator import AllocationError, allocations
from kubedevice.model.claims import ResourceClaim
from kubedevice.model.core import NodeAllocatableClaimStatus, Pod, PodSpec
from kubedevice.model.releases import NODE_ALLOCATABLE
from kubedevice.model.resources import (
    pod_level_requests,
    pod_requests,
    requests_of_containers,
    rounded_up,
)
from kubedevice.scheduling.candidate import Candidate
from kubedevice.scheduling.claim_costs import (
    COSTS_FEATURE,
    UnknownCost,
    container_limits,
    containers_served,
    containers_using,
    costly_devices,
    costs_of_claim,
    mappings_of,
    pod_cost,
)
from kubedevice.scheduling.free_amounts import is_short_of
from kubedevice.scheduling.interface import Explanation
from kubedevice.scheduling.outcome import NodeFit, Outcome, Status, Verdict
from kubedevice.scheduling.plugins.node_resources_fit import (
    NodeResourcesFit,
    Shortage,
    amount_of,
    lowering,
)
from kubedevice.scheduling.snapshot import NodeInfo, Snapshot, is_assumed


class DeviceCosts:
    """The snapshot's devices that cost node resources, and the nodes that may see them."""

    def __init__(self, snapshot: Snapshot) -> None:
        inventory, self._release = snapshot.inventory, snapshot.configuration.release
        slices = inventory.slices if snapshot.configuration.enables(NODE_ALLOCATABLE) else []
        by_slice = {indexed: found for indexed in slices if (found := costly_devices([indexed.spec]))}
        self.devices = {key: device for found in by_slice.values() for key, device in found.items()}
        self.nodes = snapshot.named(inventory.nodes_near(by_slice))
        self.risky_nodes = inventory.nodes_near(
            indexed
            for indexed, found in by_slice.items()
            for device in found.values()
            if not (device.allow_multiple_allocations and device.capacity)
            if any(each.capacity_key for each in mappings_of(device).values())
        )
        """Those on which a cost may be unknown, which is an error."""

    def obstacle(self, claim: ResourceClaim, is_shared: bool) -> Outcome | None:
        """Why an allocated claim keeps a pod off every node. It `is_shared` if another pod has reserved it."""
        allocation = claim.status.allocation
        try:
            costs = costs_of_claim(claim.name, (), allocation, self.devices, self._release) if allocation else []
        except UnknownCost as unknown:
            return Outcome(Verdict.ERROR, f"claim {claim.full_name}: {unknown}", code="device-cost")
        mapped = [name for cost in costs for name in (*cost.resources, *(each.name for each in cost.mapping))]
        if is_shared and mapped:
            message = (
                f'another pod uses the ResourceClaim "{claim.full_name}", and pods cannot share devices that stand '
                f"for a node's {' and '.join(mapped)}; give each pod a claim of its own"
            )
            return Outcome(Verdict.DOES_NOT_FIT, message, code="claim-not-shareable")
        return None


class _Cost(NamedTuple):
    claimed: dict[str, int]
    """What the devices cost."""
    requests: dict[str, int]
    """What the pod then requests of those resources in all."""
    flaws: list[tuple[Status, Explanation]]
    """What is wrong with the pod, however much the node has left."""


_FREE = _Cost({}, {}, [])
_UNDECLARED = (
    Status("node(s) didn't match Pod's required features"),
    Explanation(
        "node-feature",
        COSTS_FEATURE,
        f"devices that cost node resources need the feature {COSTS_FEATURE}, which the node's kubelet does not "
        f"declare; turn on its gate {NODE_ALLOCATABLE.name}",
    ),
)


class NodeAllocatable:
    """Adds what a pod's devices cost to its requests, and refuses a node that has less left."""

    def __init__(self, candidate: Candidate, snapshot: Snapshot) -> None:
        self._candidate, self._spec, self._snapshot = candidate, candidate.spec, snapshot
        self._costs, self._release = snapshot.shared(DeviceCosts), snapshot.configuration.release
        self.nodes = self._costs.nodes if self._may_use_devices(candidate.spec, snapshot) else 0
        """Those on which it may have anything to say."""
        self.risky_nodes = self._costs.risky_nodes if self.nodes else set()
        self._known: dict[str, tuple[NodeFit, _Cost]] = {}

    @staticmethod
    def _may_use_devices(spec: PodSpec, snapshot: Snapshot) -> bool:
        return bool(spec.resource_claims) or not snapshot.classes.keys().isdisjoint(snapshot.requests(spec))

    @staticmethod
    def sign(pod: Pod, claims: Sequence[ResourceClaim]) -> object:
        spec = pod.spec
        return (
            NodeResourcesFit.sign(pod, claims),
            [(each.name, each.is_sidecar, each.resources.claims) for each in (*spec.init_containers, *spec.containers)],
            len(spec.init_containers),
            spec.resource_claims,
            [claim.status.allocation for claim in claims],
        )

    def _statuses(self, node: NodeInfo, fit: NodeFit) -> Iterator[NodeAllocatableClaimStatus]:
        """Each goes by the pod's name for its claim."""
        candidate, pending = self._candidate, len(self._candidate.pending)
        names = [*candidate.entries[:pending], *["for extended resources"] * bool(fit.mappings)]
        fresh = allocations(fit.demand, self._snapshot.inventory.view(node.name), fit.solution, names)
        claims = dict(zip(candidate.entries, candidate.claims, strict=True))
        held = ((entry, each.status.allocation) for entry, each in claims.items() if each.status.allocation)
        served = containers_served(fit.mappings, self._release)
        for index, (entry, allocation) in enumerate(chain(zip(names, fresh, strict=True), held)):
            users = containers_using(self._spec, entry, claims[entry]) if entry in claims else served
            try:
                yield from costs_of_claim(entry, users, allocation, self._costs.devices, self._release)
            except UnknownCost as unknown:
                raise AllocationError(index, "device-cost", str(unknown)) from None

    def _cost(self, node: NodeInfo, fit: NodeFit) -> _Cost:
        if not self.nodes & node.bit:
            return _FREE
        known_for, cost = self._known.get(node.name, (None, _FREE))
        if known_for is not fit:
            statuses = list(self._statuses(node, fit))
            claimed = pod_cost(self._spec, statuses, self._release)
            requests = rounded_up(pod_requests(self._spec, claimed=claimed))
            flaws = [*_unused_claims(statuses), *_beyond_pod_level(self._spec, statuses, claimed)]
            if claimed and self._lacks_feature(node):
                flaws.insert(0, _UNDECLARED)
            cost = _Cost(claimed, {name: requests[name] for name in claimed if name in requests}, flaws)
            self._known[node.name] = fit, cost
        return cost

    def _lacks_feature(self, node: NodeInfo) -> bool:
        is_needed = self._release.has_extra_node_resources and self._snapshot.configuration.is_named
        return is_needed and not is_assumed(node.node) and COSTS_FEATURE not in node.node.status.declared_features

    def filter(self, node: NodeInfo, fit: NodeFit) -> Status | None:
        """Why the pod cannot have those devices on the node, or None. Raises AllocationError."""
        _, requests, flaws = self._cost(node, fit)
        if flaws:
            return flaws[0][0]
        if short := [name for name, amount in requests.items() if is_short_of(node, name, amount)]:
            could_fit = all(requests[name] <= node.allocatable.get(name, 0) for name in short)
            return Status(f"Insufficient {short[0]}", could_fit)
        return None

    def explain(self, node: NodeInfo, fit: NodeFit) -> Iterator[Explanation]:
        """Everything for which `filter` refuses the node. Raises AllocationError."""
        claimed, requests, flaws = self._cost(node, fit)
        yield from (explanation for _, explanation in flaws)
        for name, wanted in requests.items():
            if is_short_of(node, name, wanted) and name not in pod_level_requests(self._spec):
                size, left = node.allocatable.get(name, 0), node.left.get(name, 0)
                message = (
                    f"the pod wants {amount_of(name, wanted)} of {name}, of which its devices cost "
                    f"{amount_of(name, claimed[name])}; {amount_of(name, size)} allocatable, "
                    f"{amount_of(name, size - left)} held"
                )
                fixes, holders = lowering(self._spec, name, left - claimed[name]), name if size > left else ""
                yield Explanation("node-resource", Shortage(name, "held"), message, fixes, wanted - left, holders)


def _unused_claims(statuses: Sequence[NodeAllocatableClaimStatus]) -> Iterator[tuple[Status, Explanation]]:
    """Only 1.36, whose form has `resources`, insists that a container names the claim."""
    for each in statuses:
        if each.resources and not each.containers:
            message = (
                f"the devices of the claim {each.resource_claim_name} stand for the node's "
                f"{' and '.join(each.resources)}, so a container must list the claim in its resources.claims"
            )
            status = Status("node-allocatable resource claim not referenced by any container within the pod")
            yield status, Explanation("device-cost", each.resource_claim_name, message)


def _beyond_pod_level(
    spec: PodSpec, statuses: Sequence[NodeAllocatableClaimStatus], claimed: dict[str, int]
) -> Iterator[tuple[Status, Explanation]]:
    """A pod's own `resources` must cover its containers with their devices."""
    if not spec.resources:
        return
    of_containers = requests_of_containers(spec)
    for name, stated in pod_level_requests(spec).items():
        if name in claimed and (needed := of_containers.get(name, 0) + claimed[name]) > stated:
            yield _too_low("request", name, stated, needed, "its containers and devices")
    later_form = [each for each in statuses if not each.resources]  # 1.36 checks no limits
    for container in spec.containers:
        for name, cost in container_limits(container, later_form).items():
            limit, most = container.resources.limits.get(name), spec.resources.limits.get(name)
            if limit is not None and most is not None and limit.nanos + cost > most.nanos:
                whose = f"the container {container.name} and its devices"
                yield _too_low("limit", name, most.nanos, limit.nanos + cost, whose)


def _too_low(field: str, name: str, stated: int, needed: int, whose: str) -> tuple[Status, Explanation]:
    message = (
        f"the pod's own {field} for {name} is {amount_of(name, stated)}, and {whose} need {amount_of(name, needed)}; "
        f"raise spec.resources.{field}s"
    )
    status = Status(f"pod level {field} for {name} is insufficient to cover its containers and devices")
    return status, Explanation("device-cost", (field, name), message)
