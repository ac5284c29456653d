"""Finds the devices for a pod's ResourceClaims, and for the extended resources that a DeviceClass serves."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property

from kubedevice.allocator import Demand, Impossible, Reads, Solution, allocate
from kubedevice.model.claims import MAX_CONSUMERS, Allocation, ClaimSpec, ResourceClaim
from kubedevice.model.core import NodeSelector, Pod, RequestMapping
from kubedevice.model.meta import TRANSLATED
from kubedevice.model.phrases import some
from kubedevice.model.releases import EXTENDED_RESOURCE_CAPACITY, OPTIONAL_NODE_OPERATIONS, Release
from kubedevice.model.selectors import selects
from kubedevice.scheduling.claims import consumer
from kubedevice.scheduling.extended_resources import capacity_of, extended_requests
from kubedevice.scheduling.interface import Explanation, Plugin, Scores, scaled_to_highest
from kubedevice.scheduling.like_nodes import LikeNodes
from kubedevice.scheduling.outcome import NodeFit, Outcome, Status, Verdict
from kubedevice.scheduling.snapshot import NodeInfo, NodeSet


class _CannotAllocate(Status, frozen=True):
    def in_release(self, release: Release) -> Status:
        return DECLINED if release.has_v1alpha2 else self


class _OutOfSteps(Status, frozen=True):
    def in_release(self, release: Release) -> Status:
        return Status("timed out trying to allocate devices")


CANNOT_ALLOCATE = _CannotAllocate("cannot allocate all claims")
OUT_OF_STEPS = _OutOfSteps("search budget ran out", transient=True)
CLAIM_ELSEWHERE = Status("resourceclaim not available on the node")
# These three arise only in Kubernetes 1.30 and 1.31, where a selector's error rules out just the node.
SELECTOR_FAILS = Status("checking structured parameters failed", transient=True)
UNSUITABLE = Status("excluded by resource class node filter")
DECLINED = Status("resourceclaim cannot be allocated for the node (unsuitable)")


def wants_of(claims: Sequence[ResourceClaim]) -> list[ClaimSpec | Allocation | NodeSelector | None]:
    """What each claim asks of a node. Of an allocated one, as a rule only where it can be reached matters."""
    return [
        (held if _skips_operations(held) else held.node_selector) if (held := claim.status.allocation) else claim.spec
        for claim in claims
    ]


def _skips_operations(allocation: Allocation) -> bool:
    return any(each.skip_node_operations for each in allocation.devices.results)


def _unavailability(allocation: Allocation, node: NodeInfo) -> str:
    """Why the node cannot use the allocated devices, or nothing."""
    if allocation.node_selector and not selects(allocation.node_selector, node.node):
        return "which the node cannot reach"
    if _skips_operations(allocation) and OPTIONAL_NODE_OPERATIONS.name not in node.node.status.declared_features:
        return f"whose driver skips calls of the kubelet, and the node does not declare {OPTIONAL_NODE_OPERATIONS.name}"
    return ""


class DynamicResources(Plugin):
    """Refuses nodes that cannot reach a pod's allocated claims, and searches for the devices of the others.

    The search costs far more than any filter, so it is a step of its own, `allocate`, which comes last.
    Making one raises MissingClass.
    """

    weight = 2

    def set_up(self) -> None:
        candidate, snapshot = self.candidate, self.snapshot
        self._pending = [claim.spec for claim in candidate.claims if not claim.status.allocation]
        self._reach = {
            index: held
            for index, claim in enumerate(candidate.claims)
            if (held := claim.status.allocation) and (held.node_selector or _skips_operations(held))
        }
        self._classes = {
            name: snapshot.classes[name] for name in snapshot.requests(self.spec) if name in snapshot.classes
        }
        classes = snapshot.inventory.classes
        self._capacities = {name: x for name, each in self._classes.items() if (x := capacity_of(classes[each]))}
        self._heeds_capacities = snapshot.configuration.enables(EXTENDED_RESOURCE_CAPACITY)
        self._demands = {frozenset[str](): (Demand(self._pending, snapshot.inventory), tuple[RequestMapping, ...]())}
        self.widest_demand = self._demand_for(frozenset(self._classes))[0]
        """On a node that has no device plugin."""
        used = (each.device_class for _, alternatives in self.widest_demand.requests for each in alternatives)
        # Only the classes of 1.30 limit the nodes of claims that the scheduler allocates.
        self._class_reach = {
            each.name: each.spec.suitable_nodes
            for each in used
            if each.spec.suitable_nodes and TRANSLATED in each.metadata.annotations
        }
        self.skips_filter = not (self._reach or self._class_reach or self.widest_demand.requests)
        self.skips_score = not (
            self.widest_demand.has_choices and self.snapshot.configuration.release.scores_device_alternatives
        )

    @cached_property
    def like_nodes(self) -> LikeNodes:
        """The nodes of which `filter` and `allocate` say the same."""
        reads = None if self._reach or self._class_reach else Reads.of(self.widest_demand)
        return self.snapshot.shared(LikeNodes, reads, frozenset(self._classes))

    @staticmethod
    def pre_enqueue(pod: Pod, claims: Sequence[ResourceClaim]) -> Outcome | None:
        for claim in claims:
            if claim.metadata.deletion_timestamp:
                message = f'ResourceClaim "{claim.full_name}" is being deleted'
                return Outcome(Verdict.DOES_NOT_FIT, message, code="claim-deleted")
            if claim.status.deallocation_requested:
                return Outcome(Verdict.DOES_NOT_FIT, "resourceclaim must be reallocated", code="claim-deleted")
            if len(claim.status.reserved_for) >= MAX_CONSUMERS and consumer(pod) not in claim.status.reserved_for:
                message = f'ResourceClaim "{claim.full_name}" already has the most consumers allowed, {MAX_CONSUMERS}'
                return Outcome(Verdict.DOES_NOT_FIT, message, code="claim-full")
            if TRANSLATED in claim.metadata.annotations:
                from kubedevice.scheduling.legacy import obstacle

                if outcome := obstacle(pod, claim):
                    return outcome
        return None

    @staticmethod
    def sign(pod: Pod, claims: Sequence[ResourceClaim]) -> object:
        containers = (*pod.spec.init_containers, *pod.spec.containers)
        if not any("/" in name for each in containers for name in each.resources.limits):
            return wants_of(claims)
        amounts = [(each.name, each.is_sidecar, each.resources.limits, each.resources.requests) for each in containers]
        return wants_of(claims), amounts, len(pod.spec.init_containers)

    def filter(self, node: NodeInfo) -> Status | None:
        if self._class_reach and not all(selects(each, node.node) for each in self._class_reach.values()):
            return UNSUITABLE
        return CLAIM_ELSEWHERE if self._reach and self.unavailable_on(node) else None

    def refusals(self, nodes: NodeSet) -> Iterable[tuple[NodeSet, Status]]:
        return super().refusals(nodes) if self._reach or self._class_reach else ()

    def unavailable_on(self, node: NodeInfo) -> dict[int, str]:
        """The allocated claims that the node cannot use, by their place in the candidate, each with why."""
        return {index: why for index, held in self._reach.items() if (why := _unavailability(held, node))}

    def limits_copies(self) -> bool:
        return False

    def not_evaluated(self, node: NodeInfo | None, fitting: Callable[[], NodeSet]) -> str:
        for name in () if self._heeds_capacities else self._capacities:
            if node and self.snapshot.is_from_class(name, node):
                return (
                    f"the class {self._classes[name]} has an extendedResourceRequest while the feature gate "
                    f"{EXTENDED_RESOURCE_CAPACITY.name} is off, so the scheduler may refuse the pod or give it whole "
                    "devices; turn the gate on, or remove the field"
                )
        return ""

    def explain(self, node: NodeInfo) -> Iterator[Explanation]:
        for name, suitable in self._class_reach.items():
            if not selects(suitable, node.node):
                yield Explanation("class", name, f"the node is not among the suitableNodes of the ResourceClass {name}")
        for index, why in self.unavailable_on(node).items():
            devices = some([f"{each.pool}/{each.device}" for each in self._reach[index].devices.results])
            message = f"claim {self.candidate.entries[index]} is already allocated {devices}, {why}"
            yield Explanation("claim-elsewhere", (index, why), message)

    def score_of(self, fit: NodeFit) -> int:
        """Each request with alternatives earns 8 for its first, and a point less for each later one."""
        choices = zip(fit.demand.requests, fit.solution.choices, strict=True)
        return sum(8 - choice.option for (_, alternatives), choice in choices if "/" in alternatives[0].name)

    def normalize(self, scores: Scores) -> Scores:
        return scaled_to_highest(scores)

    def demand_on(self, node: NodeInfo) -> tuple[Demand, tuple[RequestMapping, ...]]:
        """An extended resource comes from a class only on nodes that do not offer it through a device plugin."""
        if not self._classes:
            return self.widest_demand, ()
        return self._demand_for(frozenset([name for name in self._classes if self.snapshot.is_from_class(name, node)]))

    def _demand_for(self, resources: frozenset[str]) -> tuple[Demand, tuple[RequestMapping, ...]]:
        if resources not in self._demands:
            classes = {name: self._classes[name] for name in resources}
            capacities = self._capacities if self._heeds_capacities else {}
            claim, mappings = extended_requests(self.spec, classes, self.snapshot.configuration.release, capacities)
            claims = [*self._pending, claim] if mappings else self._pending
            self._demands[resources] = Demand(claims, self.snapshot.inventory), mappings
        return self._demands[resources]

    def plainly_refuses(self, node: NodeInfo) -> bool:
        """Whether the node has too few free devices, so that `allocate` would refuse it without a search."""
        demand = self.demand_on(node)[0]
        view = self.snapshot.inventory.view(node.name)
        return node.name not in demand.risky_nodes and demand.plainly_lacks_devices(view)

    def allocate(self, node: NodeInfo, budget: int) -> NodeFit | Status:
        """Searches the node's devices, and takes none. Raises AllocationError."""
        if self.plainly_refuses(node):
            return CANNOT_ALLOCATE
        demand, mappings = self.demand_on(node)
        answer = allocate(demand, self.snapshot.inventory.view(node.name), budget)
        if isinstance(answer, Solution):
            return NodeFit(demand, answer, mappings)
        if isinstance(answer, Impossible):
            return Status(answer.message) if answer.message else CANNOT_ALLOCATE
        return OUT_OF_STEPS
