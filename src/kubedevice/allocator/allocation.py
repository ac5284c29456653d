"""Finds a demand's devices on a node, writes them as AllocationResults, and counts how many times over they fit."""

from collections.abc import Sequence
from functools import lru_cache, partial

from msgspec.structs import replace

from kubedevice.allocator.barriers import INVALID_POOL, skipped_operations
from kubedevice.allocator.demand import Alternative, Demand
from kubedevice.allocator.pools import IndexedSlice
from kubedevice.allocator.problem import Impossible, OutOfSteps, Problem, Raised, Solution
from kubedevice.allocator.search import solve
from kubedevice.allocator.translation import device_error, node_refusal, translate
from kubedevice.allocator.variants import reads_binding_fields
from kubedevice.allocator.views import NodeView
from kubedevice.model.claims import (
    Allocation,
    AllocationConfig,
    ClaimSpec,
    ConsumedCounters,
    DeviceAllocation,
    DeviceResult,
    names_request,
)
from kubedevice.model.core import NodeSelector, NodeSelectorTerm, Requirement
from kubedevice.model.names import stable_uid
from kubedevice.model.quantity import Quantity

_solve_once = lru_cache(maxsize=4096)(solve)


def allocate(demand: Demand, view: NodeView, budget: int) -> Solution | Impossible | OutOfSteps:
    """Finds the devices without taking them. Raises AllocationError."""
    answer = _solve_once(translate(demand, view), budget)
    if isinstance(answer, Raised):
        claim, alternatives = demand.requests[answer.need]
        raise device_error(demand, claim, alternatives[answer.option], view, answer.device)
    if view.troubles and isinstance(answer, Impossible):
        if refusal := node_refusal(demand, view):
            return Impossible(refusal.cause)
        is_invalid = any(each.code == INVALID_POOL for each in view.troubles)
        if is_invalid and view.configuration.release.passes_over_troubled_pools:
            return Impossible("invalid resource pools were encountered")
    return answer


@lru_cache(maxsize=8192)
def _step(problem: Problem, budget: int) -> Problem | bool:
    """What is left after one more. Otherwise, whether it is certain that no more fit."""
    answer = solve(problem, budget)
    return _after(problem, answer) if isinstance(answer, Solution) else not isinstance(answer, OutOfSteps)


def count_copies(problem: Problem, most: int, budget: int) -> tuple[int, bool]:
    """Each takes the devices that the scheduler would give it. Returns the number, and whether it is certain."""
    for count in range(most):
        left = _step(problem, budget)
        if isinstance(left, bool):
            return count, left
        if left == problem:
            break
        problem = left
    return most, True


def _after(problem: Problem, solution: Solution) -> Problem:
    supply, draws, taken = list(problem.supply), list(problem.draws), 0
    common: dict[int, int] = {}
    for need, (index, devices) in zip(problem.needs, solution.choices, strict=True):
        option = need.options[index]
        for device in () if option.admin else devices:
            taken |= 1 << device
            for resource, amount in (draws[device] if draws else ()) + (option.shares[device] if option.shares else ()):
                supply[resource] -= amount
            if draws:
                draws[device] = ()  # a shared device pays its counters once
            for number, own in problem.groups[device] if problem.groups else ():
                common[number] = common.get(number, own) & own
    free = ~(taken & ~problem.shareable)
    needs = (
        need._replace(options=tuple(o if o.admin else o._replace(candidates=o.candidates & free) for o in need.options))
        for need in problem.needs
    )
    groups = tuple(tuple([(number, own & common.get(number, own)) for number, own in each]) for each in problem.groups)
    return problem._replace(needs=tuple(needs), supply=tuple(supply), draws=tuple(draws), groups=groups)


_NO_CONFIG: tuple[AllocationConfig, ...] = ()
_Picks = list[tuple[Alternative, tuple[int, ...]]]


def allocations(demand: Demand, view: NodeView, solution: Solution, claim_names: Sequence[str]) -> list[Allocation]:
    """One for each claim. Share ids derive from `claim_names`, so that they repeat from run to run."""
    picks: list[_Picks] = [[] for _ in demand.claims]
    for need, (option, devices) in enumerate(solution.choices):
        claim, alternatives = demand.requests[need]
        picks[claim].append((alternatives[option], devices))
    return list(map(partial(_allocation, view), demand.claims, claim_names, picks))


def _allocation(view: NodeView, claim: ClaimSpec, claim_name: str, picks: _Picks) -> Allocation:
    places, results, config = [], [], _NO_CONFIG
    has_config = bool(claim.devices.config)
    for alternative, numbers in picks:
        has_config |= bool(alternative.device_class.spec.config)
        for number in numbers:
            places.append(place := view.place(number))
            results.append(_result(view, claim_name, alternative, *place))
    if has_config:
        config = _config(claim, chosen := [alternative for alternative, _ in picks])
        if view.configuration.release.omits_requests_of_common_config:
            config = tuple(replace(each, requests=()) if _covers(each, chosen) else each for each in config)
    return Allocation(DeviceAllocation(tuple(results), config), _node_selector(view, places))


def _result(
    view: NodeView, claim_name: str, alternative: Alternative, indexed: IndexedSlice, position: int
) -> DeviceResult:
    pool, device = indexed.pool, indexed.spec.devices[position]
    result = DeviceResult(
        alternative.name,
        pool.driver,
        pool.name,
        device.name,
        alternative.admin,
        alternative.request_spec.tolerations,
        device.binding_conditions,
        device.binding_failure_conditions,
    )
    if indexed.spec.skip_node_operations:
        result = replace(result, skip_node_operations=skipped_operations(indexed.spec, view.configuration))
    is_share = indexed.shareable >> position & 1
    if not alternative.takes_shares or not (is_share or indexed.counters.by_request):
        return result
    take = alternative.take(indexed, position)
    assert take
    sets: dict[str, dict[str, Quantity]] = {}
    for index, amount in take.counters.items():
        counter_set, name = pool.counters.names[index]
        sets.setdefault(counter_set, {})[name] = amount
    return replace(
        result,
        share_id=stable_uid(claim_name, alternative.name, pool, device.name) if is_share else "",
        consumed_capacity=take.capacity,
        consumed_counters=tuple(ConsumedCounters(*each) for each in sets.items()),
    )


def _covers(config: AllocationConfig, chosen: list[Alternative]) -> bool:
    return all(names_request(config.requests, each.name) for each in chosen)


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


def _node_selector(view: NodeView, places: list[tuple[IndexedSlice, int]]) -> NodeSelector | None:
    terms: list[NodeSelectorTerm] = []
    for indexed, position in places:
        device = indexed.spec.devices[position]
        if (
            indexed.spec.node_name
            or device.node_name
            or (device.binds_to_node and reads_binding_fields(view.configuration))
        ):
            return view.only_this_node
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
