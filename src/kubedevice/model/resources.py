"""What a pod requests of a node, and what a node offers, in nano-units by resource name."""

from collections import Counter
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from kubedevice.model.core import Container, Node, NodeAllocatableClaimStatus, Pod, PodSpec, Resources
from kubedevice.model.quantity import NANO, Notation, Quantity


def allocatable(node: Node) -> dict[str, int]:
    """What the node offers to pods. One that states only its capacity offers all of that."""
    return {name: amount.nanos for name, amount in (node.status.allocatable or node.status.capacity).items()}


def container_requests(container: Container) -> dict[str, int]:
    """What the container requests. A limit without a request is also the request."""
    return {name: amount.nanos for name, amount in (container.resources.limits | container.resources.requests).items()}


def pod_requests(spec: PodSpec, defaults: Mapping[str, int] = {}, claimed: Mapping[str, int] = {}) -> dict[str, int]:
    """The most that the pod needs at any one time.

    `defaults` stand in for the requests that a container leaves out. `claimed` is what its devices cost.
    """
    peak = {"pods": NANO} | requests_of_containers(spec, defaults)
    for name, cost in claimed.items():
        peak[name] = peak.get(name, 0) + cost
    peak |= pod_level_requests(spec)
    for name, extra in spec.overhead.items():
        peak[name] = peak.get(name, 0) + extra.nanos
    return {name: amount for name, amount in peak.items() if amount}


def requests_of_containers(spec: PodSpec, defaults: Mapping[str, int] = {}) -> dict[str, int]:
    """The most that the containers need at any one time. Sidecars keep running while later containers start."""
    running: dict[str, int] = {}
    peak: dict[str, int] = {}
    for containers, is_init in ((spec.init_containers, True), (spec.containers, False)):
        for container in containers:
            for name, amount in {**defaults, **container_requests(container)}.items():
                total = running.get(name, 0) + amount
                peak[name] = max(peak.get(name, 0), total)
                if not is_init or container.is_sidecar:
                    running[name] = total
    return peak


def pod_level_requests(spec: PodSpec) -> dict[str, int]:
    """`spec.resources.requests`, with the API server's defaults: what the containers request, or else the limit."""
    if not spec.resources:
        return {}
    found = {name: amount.nanos for name, amount in spec.resources.limits.items()}
    if found:
        found |= {name: amount for name, amount in requests_of_containers(spec).items() if name in ("cpu", "memory")}
    return found | {name: amount.nanos for name, amount in spec.resources.requests.items()}


def claimed_resources(statuses: Iterable[NodeAllocatableClaimStatus], containers: int = 0) -> dict[str, int]:
    """What those claims cost a pod's node, as if that many `containers` used each, or else those that do."""
    totals = Counter[str]()
    for status in statuses:
        costs = [
            *((name, amount, 1) for name, amount in status.resources.items()),
            *((each.name, each.quantity, 1) for each in status.mapping),
            *((each.name, each.per_pod, 1) for each in status.overhead),
            *((each.name, each.per_container, containers or len(status.containers)) for each in status.overhead),
        ]
        for name, amount, times in costs:
            totals[name] += 0 if amount is None else amount.nanos * times
    return dict(+totals)


def rounded_up(amounts: Mapping[str, int]) -> dict[str, int]:
    """As the scheduler counts: in whole millicores, bytes and devices."""
    return {name: amount + -amount % (NANO // 1000 if name == "cpu" else NANO) for name, amount in amounts.items()}


def pod_limits(spec: PodSpec) -> dict[str, int]:
    """The pod's limits, added up as its requests are. Overhead adds only to a limit that it has."""
    containers, init_containers = (
        tuple(replace(each, resources=Resources(each.resources.limits)) for each in group)
        for group in (spec.containers, spec.init_containers)
    )
    own = Resources(requests=spec.resources.limits) if spec.resources else None
    totals = pod_requests(PodSpec(containers, init_containers, resources=own))
    del totals["pods"]
    return {name: amount + spec.overhead.get(name, Quantity(0)).nanos for name, amount in totals.items()}


def quantity_of(nanos: int) -> Quantity:
    """An amount as people write it: whole mebibytes are in binary units."""
    return Quantity(nanos, Notation.DECIMAL if nanos % (NANO << 20) else Notation.BINARY)


def _may_be_resized(pod: Pod) -> bool:
    """False if its status says nothing of its resources, or just repeats the requests, as nearly all do."""
    spec, status = pod.spec, pod.status
    for each in status.container_statuses + status.init_container_statuses:
        if each.resources:
            own = next((x.resources for x in spec.containers + spec.init_containers if x.name == each.name), None)
            is_same = own and own.requests == each.resources.requests and each.allocated_resources in (own.requests, {})
            if not (own and is_same and own.limits.keys() <= own.requests.keys()):
                return True
    return bool(spec.resources and status.resources)


def resized_spec(pod: Pod) -> PodSpec:
    """The pod's spec with the requests that it holds while it is being resized: the larger of the old and the new.

    A resize that the kubelet has found infeasible holds nothing.
    """
    if not _may_be_resized(pod):
        return pod.spec
    statuses = {
        each.name: [each.resources.requests, each.allocated_resources]
        for each in (*pod.status.container_statuses, *pod.status.init_container_statuses)
        if each.resources
    }
    is_infeasible = any(
        (each.type, each.reason) == ("PodResizePending", "Infeasible") for each in pod.status.conditions
    )

    def largest(written: dict[str, Quantity], holdings: list[dict[str, Quantity]]) -> dict[str, Quantity]:
        wanted = {} if is_infeasible else written
        for held in holdings:
            wanted = wanted | {name: max(amount, wanted.get(name, amount)) for name, amount in held.items()}
        return wanted

    def resized(container: Container) -> Container:
        if container.name not in statuses:
            return container
        wanted = largest(container.resources.limits | container.resources.requests, statuses[container.name])
        return replace(container, resources=Resources(requests=wanted))

    if (own := pod.spec.resources) and pod.status.resources:
        held = largest(own.requests, [pod.status.resources.requests, pod.status.allocated_resources])
        own = replace(own, requests={name: held.get(name, amount) for name, amount in own.requests.items()})
    init_containers = tuple(resized(each) if each.is_sidecar else each for each in pod.spec.init_containers)
    containers = tuple(map(resized, pod.spec.containers))
    return replace(pod.spec, containers=containers, init_containers=init_containers, resources=own)
