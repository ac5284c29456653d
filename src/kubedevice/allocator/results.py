"""Turns a solution into the AllocationResults that Kubernetes would store."""

from collections.abc import Sequence

from msgspec.structs import replace

from kubedevice.allocator.capacity import consumption
from kubedevice.allocator.demand import Alternative, Demand
from kubedevice.allocator.problem import Solution
from kubedevice.allocator.views import NodeView
from kubedevice.model.claims import (
    Allocation,
    AllocationConfig,
    ClaimSpec,
    DeviceAllocation,
    DeviceResult,
    names_request,
)
from kubedevice.model.core import NodeSelector, NodeSelectorTerm, Requirement
from kubedevice.model.names import stable_uid
from kubedevice.model.selectors import only_node

_Picks = list[tuple[Alternative, tuple[int, ...]]]


def allocations(demand: Demand, view: NodeView, solution: Solution, claim_names: Sequence[str]) -> list[Allocation]:
    """One for each claim. Share ids derive from `claim_names`, so that they repeat from run to run."""
    picks: list[_Picks] = [[] for _ in demand.claims]
    for (claim, alternatives), choice in zip(demand.requests, solution.choices, strict=True):
        picks[claim].append((alternatives[choice.option], choice.devices))
    return [_allocation(view, *each) for each in zip(demand.claims, claim_names, picks, strict=True)]


def _allocation(view: NodeView, claim: ClaimSpec, claim_name: str, picks: _Picks) -> Allocation:
    results = [_result(view, claim_name, alternative, number) for alternative, numbers in picks for number in numbers]
    devices = DeviceAllocation(tuple(results), _config(claim, [alternative for alternative, _ in picks]))
    return Allocation(devices, _node_selector(view, [number for _, numbers in picks for number in numbers]))


def _result(view: NodeView, claim_name: str, alternative: Alternative, number: int) -> DeviceResult:
    pool, device = view.device(number)
    result = DeviceResult(
        request=alternative.name,
        driver=pool.driver,
        pool=pool.name,
        device=device.name,
        admin_access=alternative.admin,
        tolerations=alternative.request_spec.tolerations,
        binding_conditions=device.binding_conditions,
        binding_failure_conditions=device.binding_failure_conditions,
    )
    if not device.allow_multiple_allocations:
        return result
    share_id = stable_uid(claim_name, alternative.name, pool, device.name)
    return replace(result, share_id=share_id, consumed_capacity=consumption(pool.driver, device, alternative.capacity))


def _config(claim: ClaimSpec, chosen: list[Alternative]) -> tuple[AllocationConfig, ...]:
    users: dict[str, list[Alternative]] = {}
    for alternative in chosen:
        users.setdefault(alternative.device_class.name, []).append(alternative)
    from_classes = [
        AllocationConfig("FromClass", tuple(each.name for each in group), config.opaque)
        for group in users.values()
        for config in group[0].device_class.spec.config
    ]
    from_claim = [
        AllocationConfig("FromClaim", config.requests, config.opaque)
        for config in claim.devices.config
        if not config.requests or any(names_request(config.requests, each.name) for each in chosen)
    ]
    return (*from_classes, *from_claim)


def _node_selector(view: NodeView, numbers: list[int]) -> NodeSelector | None:
    terms: list[NodeSelectorTerm] = []
    for indexed, position in map(view.place, numbers):
        device = indexed.spec.devices[position]
        if indexed.spec.node_name or device.node_name or device.binds_to_node:
            return only_node(view.node.name)
        if selector := indexed.spec.node_selector or device.node_selector:
            terms += selector.node_selector_terms
    expressions = _distinct([each for term in terms for each in term.match_expressions])
    fields = _distinct([each for term in terms for each in term.match_fields])
    return NodeSelector((NodeSelectorTerm(expressions, fields),)) if expressions or fields else None


def _distinct(requirements: list[Requirement]) -> tuple[Requirement, ...]:
    first: dict[object, Requirement] = {}
    for each in requirements:
        first.setdefault((each.key, each.operator, frozenset(each.values)), each)
    return tuple(first.values())
