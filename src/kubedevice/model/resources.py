"""What a pod requests of a node, and what a node offers, in nano-units by resource name."""

from collections import Counter

from kubedevice.model.core import Container, Node, PodSpec
from kubedevice.model.quantity import NANO


def allocatable(node: Node) -> dict[str, int]:
    """What the node offers to pods: its `allocatable`, or its capacity if it has none."""
    return {name: amount.nanos for name, amount in (node.status.allocatable or node.status.capacity).items()}


def container_requests(container: Container) -> dict[str, int]:
    """What the container requests. A limit without a request is also the request."""
    return {name: amount.nanos for name, amount in (container.resources.limits | container.resources.requests).items()}


def pod_requests(spec: PodSpec) -> dict[str, int]:
    """The most that the pod needs at any one time. Sidecars keep running while later containers start."""
    running: Counter[str] = Counter()
    peak: Counter[str] = Counter()
    for container in spec.init_containers:
        with_this = running + Counter(container_requests(container))
        peak |= with_this
        if container.is_sidecar:
            running = with_this
    for container in spec.containers:
        running.update(container_requests(container))
    peak |= running
    if spec.resources:
        for name, amount in spec.resources.limits.items():
            peak[name] = peak[name] or amount.nanos
        for name, amount in spec.resources.requests.items():
            peak[name] = amount.nanos
    peak.update({name: amount.nanos for name, amount in spec.overhead.items()})
    return {"pods": NANO, **+peak}
