"""What decides where a pod can go. Pods that differ only in name have one shape, and share what is learned."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kubedevice.allocator.allocate import allocate
from kubedevice.allocator.demand import Demand
from kubedevice.allocator.inventory import Inventory
from kubedevice.allocator.problem import Impossible, Solution
from kubedevice.allocator.translate import AllocationError
from kubedevice.cel import is_named
from kubedevice.model.claims import ClaimSpec, ResourceClaim
from kubedevice.model.codec import content_key
from kubedevice.model.core import NodeSelector, PodSpec, RequestMapping
from kubedevice.model.meta import TRANSLATED
from kubedevice.model.resources import pod_requests
from kubedevice.model.selectors import selects
from kubedevice.scheduling.claims import extended_requests
from kubedevice.scheduling.nodes import lacks, repels, required_affinity

CANNOT_ALLOCATE = "cannot allocate all claims"
CLAIM_ELSEWHERE = "resourceclaim not available on the node"
OUT_OF_STEPS = "search budget ran out"
SELECTOR_FAILS = "checking structured parameters failed"
"""In 1.30 an error of a selector rules out only the node."""
UNSUITABLE = "excluded by resource class node filter"


class NodeFit(NamedTuple):
    """How a node would serve the pod."""

    demand: Demand
    solution: Solution
    mappings: tuple[RequestMapping, ...]
    """Not empty if the demand's last claim stands in for extended resources."""

    @property
    def regret(self) -> int:
        """How far down its `firstAvailable` lists the pod had to go."""
        return sum([choice.option for choice in self.solution.choices])


def wants_of(claims: Sequence[ResourceClaim]) -> list[ClaimSpec | NodeSelector | None]:
    """Of an allocated claim, only where it can be reached matters."""
    return [claim.status.allocation.node_selector if claim.status.allocation else claim.spec for claim in claims]


def shape_key(spec: PodSpec, wants: Sequence[ClaimSpec | NodeSelector | None]) -> bytes:
    containers = [
        (each.name, each.resources, each.restart_policy) for each in (*spec.init_containers, *spec.containers)
    ]
    node_choice = spec.node_selector, spec.affinity, spec.tolerations
    return content_key((containers, len(spec.init_containers), spec.resources, spec.overhead, node_choice, wants))


class PodInfo:
    """Raises MissingClass."""

    def __init__(
        self, spec: PodSpec, claims: Sequence[ResourceClaim], inventory: Inventory, classes: Mapping[str, str]
    ) -> None:
        self.spec = spec
        self.requests = pod_requests(spec)
        self._inventory = inventory
        self._pending = [claim.spec for claim in claims if not claim.status.allocation]
        allocations = (claim.status.allocation for claim in claims)
        self.claim_reach = [each.node_selector for each in allocations if each and each.node_selector]
        self._classes = {name: classes[name] for name in self.requests if name in classes}
        self._demands = {frozenset[str](): (Demand(self._pending, inventory), tuple[RequestMapping, ...]())}
        self.widest_demand = self.demand_for({})[0]
        used = (each.device_class for _, alternatives in self.widest_demand.requests for each in alternatives)
        self.class_reach = {
            each.name: each.spec.suitable_nodes
            for each in used
            if each.spec.suitable_nodes and TRANSLATED in each.metadata.annotations
        }
        """Only the classes of 1.30 limit the nodes of claims that the scheduler allocates."""

    def possible_nodes(self) -> set[str] | None:
        """The only nodes worth a look, if the pod's affinity names them."""
        affinity = required_affinity(self.spec)
        return _named_nodes(affinity) if affinity else None

    def demand_for(self, left: Mapping[str, int]) -> tuple[Demand, tuple[RequestMapping, ...]]:
        """An extended resource comes from a class only on nodes that do not offer it through a device plugin."""
        resources = frozenset([name for name in self._classes if name not in left] if self._classes else ())
        if resources not in self._demands:
            claim, mappings = extended_requests(self.spec, {name: self._classes[name] for name in resources})
            self._demands[resources] = (
                Demand([*self._pending, claim] if mappings else self._pending, self._inventory),
                mappings,
            )
        return self._demands[resources]

    def refusal(self, node_name: str, left: Mapping[str, int]) -> str:
        """Why the node is out before any device is looked at, or nothing."""
        node = self._inventory.nodes[node_name]
        if reason := repels(node, self.spec):
            return reason
        if resource := self.lacks(left):
            return "Too many pods" if resource == "pods" else f"Insufficient {resource}"
        if self.class_reach and not all(selects(each, node) for each in self.class_reach.values()):
            return UNSUITABLE
        return CLAIM_ELSEWHERE if self.claim_reach and not all(selects(each, node) for each in self.claim_reach) else ""

    def lacks(self, left: Mapping[str, int]) -> str:
        return lacks(left, self.requests, self._classes)

    def try_node(self, node_name: str, left: Mapping[str, int], budget: int) -> NodeFit | str:
        """An offer, or the reason why there is none. Raises AllocationError."""
        try:
            return self.refusal(node_name, left) or self.try_devices(node_name, left, budget)
        except AllocationError as error:
            if is_named(error.expression):
                return SELECTOR_FAILS
            raise

    def try_devices(self, node_name: str, left: Mapping[str, int], budget: int) -> NodeFit | str:
        demand, mappings = self.demand_for(left)
        view = self._inventory.view(node_name)
        if node_name not in demand.risky_nodes and demand.plainly_lacks_devices(view):
            return CANNOT_ALLOCATE
        answer = allocate(demand, view, budget)
        if isinstance(answer, Solution):
            return NodeFit(demand, answer, mappings)
        return CANNOT_ALLOCATE if isinstance(answer, Impossible) else OUT_OF_STEPS


def _named_nodes(selector: NodeSelector) -> set[str] | None:
    names: set[str] = set()
    for term in selector.node_selector_terms:
        named = next((each.values for each in term.match_fields if each.operator == "In"), None)
        if named is None:
            return None
        names.update(named)
    return names
