"""Whether a node takes a pod, devices aside. The reasons are worded as kube-scheduler's."""

from collections.abc import Collection, Mapping

from kubedevice.model.core import HOSTNAME, Node, NodeSelector, PodSpec, Taint
from kubedevice.model.meta import ObjectMeta
from kubedevice.model.names import is_extended_resource
from kubedevice.model.selectors import selects

NOT_SELECTED = "node(s) didn't match Pod's node affinity/selector"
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
