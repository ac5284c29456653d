"""A device plugin's devices as the API server knows them: only how many a node has, and how many a pod asks for."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from kubedevice.model.core import Node, Pod
from kubedevice.model.names import is_extended_resource
from kubedevice.model.quantity import NANO
from kubedevice.model.resources import allocatable, pod_requests
from kubedevice.system.caches import by_identity
from kubedevice.usage.devices import UNHEALTHY, DeviceUse, Holder, State, Usage


def counted_devices(
    nodes: Iterable[Node], residents: Iterable[tuple[Pod, str]], from_classes: Collection[str], idle: State
) -> Usage:
    """`residents` are pods with their nodes. DRA serves `from_classes` on the nodes that do not list them."""
    stock = {(node.name, name): sizes for node in nodes for name, sizes in _stock(node)}
    held: dict[tuple[str, str], list[tuple[Pod, int]]] = defaultdict(list)
    requests = by_identity(pod_requests)
    for pod, node in residents:
        extended = pod.status.extended_resource_claim_status
        claimed = {each.resource_name for each in extended.request_mappings} if extended else ()
        for name, amount in requests(pod.spec).items():
            is_plugins = (node, name) in stock or name not in from_classes
            if is_extended_resource(name) and is_plugins and name not in claimed:
                held[node, name].append((pod, amount // NANO))
    usage = Usage([], [])
    for node, name in stock.keys() | held.keys():
        taken = sum(count for _, count in held[node, name])
        capacity, healthy = stock.get((node, name), (taken, taken))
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


def _stock(node: Node) -> Iterator[tuple[str, tuple[int, int]]]:
    """By resource, how many there are and how many of them are healthy."""
    healthy = allocatable(node)
    for name in filter(is_extended_resource, healthy.keys() | node.status.capacity.keys()):
        size = node.status.capacity[name].nanos if name in node.status.capacity else 0
        if capacity := max(size, healthy.get(name, 0)) // NANO:
            yield name, (capacity, healthy.get(name, 0) // NANO)
