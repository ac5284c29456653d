"""Who holds what in files or a live cluster: as it is, or as a plan leaves it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from kubedevice.analysis.inputs import Inputs
from kubedevice.analysis.permissions import Gap, gaps_for, permission_reason
from kubedevice.manifests.findings import describe
from kubedevice.model.claims import Allocation, ResourceClaim
from kubedevice.model.core import Pod
from kubedevice.model.meta import NamespacedName
from kubedevice.model.phrases import some
from kubedevice.simulation.planner import Planner
from kubedevice.simulation.scenario import Scenario, of_kind
from kubedevice.usage.counted import counted_devices
from kubedevice.usage.devices import Holder, State, Usage, doubted, in_order
from kubedevice.usage.published import DeviceId, dra_devices, pool_warnings

Residents = Sequence[tuple[Pod, str]]
"""Pods, each with its node."""


def usage_now(inputs: Inputs, scenario: Scenario) -> Usage:
    """Pods that wait hold nothing."""
    given = _given_pods(inputs)
    residents = [(pod, pod.spec.node_name) for pod in given if pod.spec.node_name and not pod.is_done]
    usage = _usage(inputs, Planner(scenario), residents)
    unbound = {pod.key for pod in scenario.pods if not pod.spec.node_name}
    if lacking := [pod for pod, _ in residents if pod.status.phase and pod.key in unbound]:
        nodes = {"", *(pod.spec.node_name for pod in lacking)}
        usage.devices[:] = (doubted(each) if each.driver and each.node in nodes else each for each in usage.devices)
        usage.warnings.append(
            f"{some([pod.full_name for pod in lacking])}: bound, but with a claim that the input lacks or shows "
            "unallocated, so the state of the idle devices within its reach is unknown"
        )
    usage.warnings[:0] = describe(inputs.manifests.findings)
    return usage


def usage_after(inputs: Inputs, planner: Planner) -> Usage:
    nodes = {key: node.name for key, node in planner.snapshot.node_of.items()}
    placed = ((pod, pod.spec.node_name or nodes.get(pod.key, "")) for pod in planner.scenario.pods)
    return _usage(inputs, planner, [(pod, node) for pod, node in placed if node])


def _given_pods(inputs: Inputs) -> list[Pod]:
    return of_kind(Pod, (each.object for each in inputs.manifests.items))


def _usage(inputs: Inputs, planner: Planner, residents: Residents) -> Usage:
    def idle(holder_kind: type[Pod | ResourceClaim]) -> State:
        return State.UNKNOWN if Gap(holder_kind) in inputs.gaps else State.FREE

    inventory = planner.snapshot.inventory
    users = _users(planner, residents, {pod.key for pod in _given_pods(inputs) if pod.is_done})
    holders, nodes = _holders(planner.snapshot.claims, users)
    counted = counted_devices(inventory.nodes.values(), residents, planner.snapshot.classes, idle(Pod))
    devices = dra_devices(inventory, holders, nodes, idle(ResourceClaim)) + counted.devices
    warnings = [*pool_warnings(inventory), *counted.warnings]
    if hidden := gaps_for(Pod(), inputs.gaps):
        warnings.insert(0, f"devices, holders or taints may be missing: {permission_reason(hidden).message}")
    return Usage(in_order(devices), warnings)


def _users(planner: Planner, residents: Residents, done: set[NamespacedName]) -> dict[NamespacedName, dict[str, None]]:
    """By claim, the names of its pods, even of those that the input lacks."""
    users: dict[NamespacedName, dict[str, None]] = defaultdict(dict)
    for key, claim in planner.snapshot.claims.items():
        names = (*planner.scenario.consumers.get(key, ()), *(each.name for each in claim.status.reserved_for))
        users[key] = dict.fromkeys(name for name in names if (claim.namespace, name) not in done)
    for pod, _ in residents:
        for entry in pod.spec.resource_claims:
            users[pod.namespace, pod.claim_name(entry) or ""][pod.name] = None
    return users


def _holders(
    claims: Mapping[NamespacedName, ResourceClaim], users: Mapping[NamespacedName, Mapping[str, None]]
) -> tuple[dict[DeviceId, list[Holder]], dict[DeviceId, str]]:
    holders: dict[DeviceId, list[Holder]] = defaultdict(list)
    nodes: dict[DeviceId, str] = {}
    for key, claim in claims.items():
        if allocation := claim.status.allocation:
            pods, node = tuple(users[key]), next(_named_node(allocation), "")
            for each in allocation.devices.results:
                id = each.driver, each.pool, each.device
                nodes[id] = node
                holders[id].append(
                    Holder(key[0], pods, key[1], capacity=each.consumed_capacity, admin_access=each.admin_access)
                )
    return holders, nodes


def _named_node(allocation: Allocation) -> Iterator[str]:
    for term in allocation.node_selector.node_selector_terms if allocation.node_selector else ():
        yield from (each.values[0] for each in term.match_fields if each.operator == "In" and len(each.values) == 1)
