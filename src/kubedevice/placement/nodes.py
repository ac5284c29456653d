"""Whether a node takes a pod, devices aside. The reasons are worded as kube-scheduler's."""

from collections import Counter
from collections.abc import Collection, Mapping

from kubedevice.model.core import Container, Node, NodeSelector, PodSpec, Taint
from kubedevice.model.matching import selects
from kubedevice.model.meta import ObjectMeta
from kubedevice.model.names import is_extended_resource
from kubedevice.model.quantity import NANO

NOT_SELECTED = "node(s) didn't match Pod's node affinity/selector"
HOSTNAME = "kubernetes.io/hostname"
_ASSUMED = "kubedevice.io/assumed"
CORDON = Taint("node.kubernetes.io/unschedulable", effect="NoSchedule")


def assumed_node(name: str) -> Node:
    """A node that the input does not declare. Its labels are unknown, so it satisfies any pod's selector."""
    return Node(ObjectMeta(name=name, labels={HOSTNAME: name}, annotations={_ASSUMED: "true"}))


def required_affinity(spec: PodSpec) -> NodeSelector | None:
    affinity = spec.affinity.node_affinity if spec.affinity else None
    return affinity.required_during_scheduling_ignored_during_execution if affinity else None


def repels(node: Node, spec: PodSpec) -> str:
    """Why the pod may not go there however empty the node is, or nothing."""
    if (node.spec.unschedulable or node.spec.taints) and (taints := untolerated(node, spec)):
        key, value = taints[0].key, taints[0].value
        return (
            "node(s) were unschedulable" if taints[0] is CORDON else f"node(s) had untolerated taint {{{key}: {value}}}"
        )
    return "" if is_selected(node, spec) else NOT_SELECTED


def untolerated(node: Node, spec: PodSpec) -> list[Taint]:
    return [
        taint
        for taint in (*[CORDON] * node.spec.unschedulable, *node.spec.taints)
        if taint.effect != "PreferNoSchedule" and not any(each.tolerates(taint) for each in spec.tolerations)
    ]


def is_selected(node: Node, spec: PodSpec) -> bool:
    if not spec.node_selector and not spec.affinity:
        return True
    any_labels = is_assumed(node)
    if not any_labels and not spec.node_selector.items() <= node.metadata.labels.items():
        return False
    affinity = required_affinity(spec)
    return not affinity or selects(affinity, node, any_labels)


def is_assumed(node: Node) -> bool:
    return _ASSUMED in node.metadata.annotations


def allocatable(node: Node) -> dict[str, int]:
    return {name: amount.nanos for name, amount in (node.status.allocatable or node.status.capacity).items()}


def lacks(left: Mapping[str, int], requests: Mapping[str, int], from_claims: Collection[str]) -> str:
    """The resource that runs out, or nothing. A node that does not list CPU, memory or pods has no limit on them."""
    for name, amount in requests.items():
        if name in left:
            short = amount > left[name]
        else:
            short = name not in from_claims if is_extended_resource(name) else bool(left) and "hugepages-" in name
        if short:
            return name
    return ""


def container_requests(container: Container) -> dict[str, int]:
    """A limit without a request is also the request."""
    return {name: amount.nanos for name, amount in (container.resources.limits | container.resources.requests).items()}


def pod_requests(spec: PodSpec) -> dict[str, int]:
    """The most that the pod needs at any one time. Sidecars keep running while later containers start."""
    running: Counter[str] = Counter()
    peak: Counter[str] = Counter()
    for container in spec.init_containers:
        with_this = running + Counter(container_requests(container))
        peak |= with_this
        if container.restart_policy == "Always":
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
