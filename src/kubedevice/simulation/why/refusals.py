"""What keeps a pod off a node before any device is looked at, and the edits that would lift it."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from kubedevice.allocator.codes import Code
from kubedevice.allocator.explain.shortfall import taint_text
from kubedevice.model.claims import ClaimStatus
from kubedevice.model.core import Node, NodeSelector, NodeSelectorTerm, PodSpec, Taint
from kubedevice.model.meta import NamespacedName
from kubedevice.model.names import is_extended_resource
from kubedevice.model.phrases import nearest, some
from kubedevice.model.problems import did_you_mean
from kubedevice.model.quantity import NANO
from kubedevice.model.selectors import selects
from kubedevice.scheduling.nodes import CORDON, is_assumed, is_selected, required_affinity, untolerated
from kubedevice.scheduling.pod_info import PodInfo
from kubedevice.scheduling.snapshot import Snapshot
from kubedevice.simulation.why.amounts import amount_of, lowering, renaming
from kubedevice.simulation.why.candidate import Candidate, Change, FixSequence
from kubedevice.simulation.why.changes import toleration_of

_DOWN = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")


@dataclass
class Refusal:
    code: Code
    topic: Hashable
    message: str
    sequence: FixSequence = field(default_factory=list)
    missing: int = 0
    resource: str = ""
    """One that other pods hold."""


def refusals(candidate: Candidate, shape: PodInfo, snapshot: Snapshot, node_name: str) -> Iterator[Refusal]:
    """All of them, in the scheduler's order."""
    node, spec = snapshot.inventory.nodes[node_name], candidate.spec
    for taint in untolerated(node, spec):
        change = Change(f"let the pod tolerate the taint {taint_text(taint)}", partial(_tolerating, taint))
        if taint is CORDON:
            yield Refusal("cordoned", None, "the node is cordoned", [change._replace(text=f"uncordon {node_name}")])
        elif taint.key in _DOWN:
            yield Refusal("node-down", None, f"the node is {taint.key.rpartition('/')[2].replace('-', ' ')}")
        elif taint.key != CORDON.key or not node.spec.unschedulable:
            yield Refusal(
                "node-taint", taint_text(taint), f"the pod does not tolerate the taint {taint_text(taint)}", [change]
            )
    if not is_selected(node, spec):
        yield from _selection(node, spec)
    left = dict(snapshot.left[node_name])
    while resource := shape.lacks(left):
        yield _scarcity(candidate, shape, snapshot, node, resource)
        left[resource] = shape.requests[resource]
    for name, suitable in shape.class_reach.items():
        if not selects(suitable, node):
            yield Refusal("class", name, f"the node is not among the suitableNodes of the ResourceClass {name}")
    for index, claim in enumerate(candidate.claims):
        reach = claim.status.allocation.node_selector if claim.status.allocation else None
        if reach and not selects(reach, node):
            results = claim.status.allocation.devices.results if claim.status.allocation else ()
            devices = some([f"{each.pool}/{each.device}" for each in results])
            message = f"claim {candidate.entries[index]} is already allocated {devices}, which the node cannot reach"
            anew = Change(f"allocate claim {claim.full_name} anew", partial(_deallocated, claim.key))
            yield Refusal("claim-elsewhere", index, message, [] if claim.status.reserved_for else [anew])


def _tolerating(taint: Taint, candidate: Candidate) -> Candidate:
    return candidate.with_spec(tolerations=(*candidate.spec.tolerations, toleration_of(taint)))


def _deallocated(key: NamespacedName, candidate: Candidate) -> Candidate:
    claims = tuple(replace(each, status=ClaimStatus()) if each.key == key else each for each in candidate.claims)
    return candidate._replace(claims=claims, released=candidate.released | {key})


def _selection(node: Node, spec: PodSpec) -> Iterator[Refusal]:
    labels = node.metadata.labels
    for key, value in () if is_assumed(node) else spec.node_selector.items():
        if labels.get(key) != value:
            sequence = [Change(f"drop {key} from the pod's nodeSelector", partial(_with_label, key, {}))]
            meant = key if key in labels else nearest(key, labels)
            if meant and nearest(value, [labels[meant]]) is not None:
                text = f"select {meant}={labels[meant]}, not {key}={value}"
                sequence.insert(0, Change(text, partial(_with_label, key, {meant: labels[meant]})))
            yield Refusal("node-selector", key, f"the pod selects {key}={value}; {_label_text(node, key)}", sequence)
    if (affinity := required_affinity(spec)) and not is_selected(node, replace(spec, node_selector={})):
        unmet = (
            each
            for each in affinity.node_selector_terms[0].match_expressions
            if not selects(NodeSelector((NodeSelectorTerm((each,)),)), node)
        )
        message = "the pod's node affinity or nodeName names other nodes"
        if first := next(unmet, None):
            wanted = " ".join([first.key, first.operator, some(first.values)]).strip()
            message = f"the pod's node affinity requires {wanted}; {_label_text(node, first.key)}"
        change = Change("drop the pod's node affinity", partial(Candidate.with_spec, affinity=None))
        yield Refusal("node-affinity", first and first.key, message, [change] if first else [])


def _label_text(node: Node, key: str) -> str:
    labels = node.metadata.labels
    return f"the node has {labels[key]}" if key in labels else f"the node lacks that label{did_you_mean(key, labels)}"


def _with_label(key: str, instead: dict[str, str], candidate: Candidate) -> Candidate:
    others = {name: value for name, value in candidate.spec.node_selector.items() if name != key}
    return candidate.with_spec(node_selector=others | instead)


def _scarcity(candidate: Candidate, shape: PodInfo, snapshot: Snapshot, node: Node, resource: str) -> Refusal:
    code: Code = "device-plugin" if is_extended_resource(resource) else "node-resource"
    wanted, left = shape.requests[resource], snapshot.left[node.name]
    shown = partial(amount_of, resource)
    if resource not in left:
        known = [*left, *snapshot.classes]
        message = f"the pod wants {shown(wanted)} of {resource}, which the node does not offer"
        sequence = renaming(candidate.spec, resource, close) if (close := nearest(resource, known)) else []
        return Refusal(code, (resource, "absent"), message + did_you_mean(resource, known), sequence, wanted)
    allocatable = (node.status.allocatable or node.status.capacity)[resource].nanos
    held = allocatable - left[resource]
    if resource == "pods":
        message = f"the node takes {shown(allocatable)} pods, and has {shown(held)}"
        return Refusal(code, resource, message, missing=NANO, resource=resource)
    message = f"the pod wants {shown(wanted)} of {resource}; {shown(allocatable)} allocatable, {shown(held)} held"
    if (capacity := node.status.capacity.get(resource)) and code == "device-plugin" and capacity.nanos > allocatable:
        message += f", {shown(capacity.nanos - allocatable)} more unhealthy"
    sequence = lowering(candidate.spec, resource, left[resource])
    return Refusal(code, resource, message, sequence, wanted - left[resource], resource if held else "")
