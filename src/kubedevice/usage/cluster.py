"""Who holds what in files or a live cluster, as it is or as a plan leaves it, and which pods wait."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from msgspec import structs

from kubedevice.analysis.answering import Progress
from kubedevice.analysis.answers import Plan, PodPlan
from kubedevice.analysis.inputs import Inputs
from kubedevice.analysis.nodes_needed import with_needed_nodes
from kubedevice.analysis.permissions import Gap, device_gaps, permission_reason
from kubedevice.analysis.planning import answer, why_from
from kubedevice.analysis.question import Question
from kubedevice.manifests.findings import describe
from kubedevice.model.claims import ResourceClaim
from kubedevice.model.core import Node, Pod
from kubedevice.model.holders import HolderIndex
from kubedevice.model.meta import NamespacedName
from kubedevice.model.names import is_extended_resource
from kubedevice.model.phrases import some
from kubedevice.model.quantity import NANO
from kubedevice.model.resources import allocatable
from kubedevice.model.selectors import only_node_of
from kubedevice.scheduling.snapshot import Snapshot
from kubedevice.simulation.planner import Planner
from kubedevice.simulation.scenario import of_kind
from kubedevice.simulation.why.siblings import Owner, siblings_in
from kubedevice.usage.devices import UNHEALTHY, DeviceId, DeviceUse, Holder, HoldingPod, State, Usage, doubted, in_order
from kubedevice.usage.fragmentation import node_state, room_by_class
from kubedevice.usage.published import classes_of, dra_devices, partitions_of, pool_warnings, resources_of


def _plugin_devices(snapshot: Snapshot, bound: Iterable[tuple[Pod, str]], idle: State) -> Usage:
    """Counts device plugins' devices. The API server knows only how many a node has and a pod asks for."""
    nodes = snapshot.inventory.nodes.values()
    capacities = {(node.name, name): sizes for node in nodes for name, sizes in _capacities(node)}
    held: dict[tuple[str, str], list[tuple[Pod, int]]] = defaultdict(list)
    for pod, node in bound:
        extended = pod.status.extended_resource_claim_status
        claimed = {each.resource_name for each in extended.request_mappings} if extended else ()
        counted = snapshot.node_of.get(pod.key)
        for name, amount in (counted.requests[pod.key][0] if counted else snapshot.requests(pod.spec)).items():
            if not is_extended_resource(name):
                continue
            is_from_plugin = (node, name) in capacities or name not in snapshot.classes
            if is_from_plugin and not pod.status.phase and node in snapshot.nodes:  # the plan has placed it
                is_from_plugin = not snapshot.is_from_class(name, snapshot.nodes[node])
            if is_from_plugin and name not in claimed:
                held[node, name].append((pod, amount // NANO))
    usage = Usage([], [])
    for node, name in capacities.keys() | held.keys():
        taken = sum(count for _, count in held[node, name])
        capacity, healthy = capacities.get((node, name), (taken, taken))
        groups = (
            *((State.HELD, count, (Holder(pod.namespace, (pod.name,)),)) for pod, count in held[node, name]),
            (State.TAINTED, capacity - max(healthy, taken), ()),
            (idle, healthy - taken, ()),
        )
        usage.devices.extend(
            DeviceUse(node, "", state, holders, (UNHEALTHY,) * (state is State.TAINTED), resource=name, count=count)
            for state, count, holders in groups
            if count > 0
        )
        if taken > healthy:
            usage.warnings.append(f"pods on {node} hold {taken} of {name}, but the node has only {healthy} healthy")
    usage.warnings.sort()
    return usage


def _capacities(node: Node) -> Iterator[tuple[str, tuple[int, int]]]:
    """By resource, how many there are and how many of them are healthy."""
    healthy = allocatable(node)
    for name in filter(is_extended_resource, healthy.keys() | node.status.capacity.keys()):
        size = node.status.capacity[name].nanos if name in node.status.capacity else 0
        if capacity := max(size, healthy.get(name, 0)) // NANO:
            yield name, (capacity, healthy.get(name, 0) // NANO)


BoundPods = Sequence[tuple[Pod, str]]
"""Pods, each with its node."""


def usage_now(inputs: Inputs, planner: Planner) -> Usage:
    """The devices as the input has them. Pods that wait hold nothing. The new planner gets the running pods."""
    bound = [(pod, pod.spec.node_name) for pod in _given_pods(inputs) if pod.spec.node_name and not pod.is_done]
    snapshot, running = planner.snapshot, {pod.key: pod for pod in planner.scenario.pods if pod.spec.node_name}
    for pod in running.values():
        snapshot.add_pod(pod, pod.spec.node_name)
    unsettled = [pod for pod, _ in bound if pod.key not in running]
    lacking = [pod for pod in unsettled if pod.status.phase]
    with snapshot.transaction():  # a plan would place these itself
        for pod in unsettled:
            snapshot.add_pod(pod, pod.spec.node_name)
        usage = _usage(inputs, planner, bound, {"", *(pod.spec.node_name for pod in lacking)} if lacking else ())
    if lacking:
        usage.warnings.append(
            f"{some([pod.full_name for pod in lacking])}: bound, but with a claim that the input lacks or shows "
            "unallocated, so the state of the idle devices within its reach is unknown"
        )
    usage.warnings[:0] = describe(inputs.manifests.findings)
    return usage


def usage_after(inputs: Inputs, planner: Planner) -> Usage:
    """The devices once the planner has placed its pods."""
    nodes = planner.snapshot.node_of
    keys = dict.fromkeys([*(pod.key for pod in planner.scenario.pods), *nodes])  # rollouts add pods of their own
    placed = [(node.pods[key], node.name) for key in keys if (node := nodes.get(key))]
    return _usage(inputs, planner, placed)


def _given_pods(inputs: Inputs) -> list[Pod]:
    return of_kind(Pod, (each.object for each in inputs.manifests.items))


def _usage(inputs: Inputs, planner: Planner, bound: BoundPods, in_doubt: Collection[str] = ()) -> Usage:
    """A claim that we cannot see may hold the DRA devices of the nodes `in_doubt`."""

    def idle(holder_kind: type[Pod | ResourceClaim]) -> State:
        return State.UNKNOWN if Gap(holder_kind) in inputs.gaps else State.FREE

    inventory = planner.snapshot.inventory
    pods = [*(pod for pod in _given_pods(inputs) if pod.is_done), *(pod for pod, _ in bound)]
    holders, nodes, asked_as = _holders(planner, pods)
    counted = _plugin_devices(planner.snapshot, bound, idle(Pod))
    classes, states = classes_of(inventory), {name: node_state(node) for name, node in inventory.nodes.items()}

    def completed(device: DeviceUse) -> DeviceUse:
        own = (classes if device.published else asked_as).get(device.id, ())
        device = structs.replace(device, node_state=states.get(device.node, ""), device_classes=own)
        return doubted(device) if device.driver and device.node in in_doubt else device

    devices = in_order(map(completed, dra_devices(inventory, holders, nodes, idle(ResourceClaim)) + counted.devices))
    warnings, room = [*pool_warnings(inventory), *counted.warnings], None
    if hidden := device_gaps(inputs.gaps):
        warnings.insert(0, f"devices, holders or taints may be missing: {permission_reason(hidden).message}")
    else:
        room = room_by_class(planner, devices, warnings.append)
    labels = {name: node.metadata.labels for name, node in inventory.nodes.items()}
    workloads, holding = _owners(planner, devices)
    return Usage(devices, warnings, labels, workloads, holding, partitions_of(inventory), resources_of(inventory), room)


def _owners(
    planner: Planner, devices: Iterable[DeviceUse]
) -> tuple[dict[str, list[tuple[str, str]]], dict[NamespacedName, HoldingPod]]:
    """The pods of each workload that holds devices, and the pods that hold them."""
    keys = {(holder.namespace, name) for each in devices for holder in each.holders for name in holder.pods}
    nodes, siblings = planner.snapshot.node_of, siblings_in(planner)
    members: dict[Owner, dict[NamespacedName, None]] = {}
    holding: dict[NamespacedName, HoldingPod] = {}
    for key in sorted(keys):
        # A rollout makes pods that the scenario lacks, and a claim may be reserved for a pod that is not bound yet.
        if pod := nodes[key].pods[key] if key in nodes else siblings.pods.get(key):
            owner = siblings.owner_of(pod)
            if owner.kind in ("Pod", "Node"):
                owner = Owner("Pod", *key)
            else:
                if owner not in members:
                    members[owner] = dict.fromkeys(each.key for each in siblings.of(pod))
                members[owner][key] = None
            holding[key] = HoldingPod(str(owner), pod.metadata.labels)
    return {
        str(owner): [("/".join(key), nodes[key].name) for key in sorted(own) if key in nodes]
        for owner, own in members.items()
    }, holding


def _holders(
    planner: Planner, pods: Iterable[Pod]
) -> tuple[dict[DeviceId, list[Holder]], dict[DeviceId, str], dict[DeviceId, tuple[str, ...]]]:
    """For each allocated device its holders, the node that its allocation names, and the class that was asked for."""
    index = HolderIndex(planner.snapshot.claims, pods, planner.scenario.consumers)
    holders: dict[DeviceId, list[Holder]] = defaultdict(list)
    nodes: dict[DeviceId, str] = {}
    classes: dict[DeviceId, tuple[str, ...]] = {}
    for key, claim in planner.snapshot.claims.items():
        if allocation := claim.status.allocation:
            groups = {each.name for each in claim.status.reserved_for if each.resource != "pods"}
            names = tuple(name for name in index.pods_of(key) if name not in groups)
            node = only_node_of(allocation.node_selector)
            asked = {
                name: x.device_class_name for each in claim.spec.devices.requests for name, x in each.alternatives()
            }
            for each in index.devices_of(key):
                nodes[id := (each.driver, each.pool, each.device)] = node
                holders[id].append(
                    Holder(key[0], names, key[1], capacity=each.consumed_capacity, admin_access=each.admin_access)
                )
                if each.request in asked:
                    classes[id] = (asked[each.request],)
    return holders, nodes, classes


def _explained(plan: Plan) -> tuple[PodPlan, ...]:
    """The pods with their reasons. A pod of a gang that is refused has those of its workload."""
    told = {(x.namespace, name, x.message): x.reasons for x in plan.workloads if x.reasons for name in x.pods}
    return tuple(structs.replace(x, reasons=told.get((x.namespace, x.name, x.message), x.reasons)) for x in plan.pods)


def pending_now(inputs: Inputs, stored: Inputs, planner: Planner, progress: Progress) -> list[PodPlan]:
    """The pods that wait, with the reasons that `why` gives. Those that would fit but are not bound are included.

    It goes on with the planner of `usage_now`, which has the running pods in place.
    """
    scenario = planner.scenario
    if all(pod.spec.node_name and pod.status.phase != "Pending" for pod in scenario.pods):
        return []
    # Neither those that have started nor those that a rollout has yet to create wait now.
    waiting = {pod.key: pod for pod in (*scenario.pods, *scenario.ended) if pod.status.phase in ("", "Pending")}
    placed = {key for key, pod in waiting.items() if pod.spec.node_name and not pod.is_done} | scenario.early
    pods = _explained(why_from(planner, inputs, stored, progress))
    unplaced = waiting.keys() - placed
    return [
        each
        for each in pods
        if (key := (each.namespace, each.name)) in unplaced or (not each.fits and (each.preempted_by or key in waiting))
    ]


def pending_after(inputs: Inputs, plan: Plan, question: Question, progress: Progress) -> list[PodPlan]:
    """The pods that the plan leaves pending, with their reasons.

    `why` is asked apart, since it leaves pods that the real scheduler has refused out of the state.
    """
    if all(each.fits for each in plan.pods):
        return []
    if needed := plan.nodes_needed:  # they need not be counted again
        question = with_needed_nodes(question, needed)
    pods = _explained(answer(inputs, replace(question, explain=True), progress))
    explained = {(each.namespace, each.name): each for each in pods if not each.fits}
    return [explained.get((each.namespace, each.name), each) for each in plan.pods if not each.fits]
