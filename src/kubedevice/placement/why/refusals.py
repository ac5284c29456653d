"""What keeps a pod off a node before any device is looked at, and the edits that would lift it."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from kubedevice.allocator.explain.shortfall import taint_text
from kubedevice.model.claims import ClaimStatus
from kubedevice.model.core import Container, Node, PodSpec, Resources, Taint
from kubedevice.model.matching import selects
from kubedevice.model.names import is_extended_resource
from kubedevice.model.phrases import some
from kubedevice.model.problems import did_you_mean
from kubedevice.model.quantity import NANO, Notation, Quantity
from kubedevice.placement.nodes import CORDON, container_requests, is_assumed, is_selected, untolerated
from kubedevice.placement.placer import Key, Placer
from kubedevice.placement.shape import Shape
from kubedevice.placement.why.changes import Ladder, toleration_of
from kubedevice.placement.why.draft import Change, Draft


@dataclass
class Refusal:
    code: str
    topic: Hashable
    message: str
    ladder: Ladder = field(default_factory=list)
    missing: int = 0
    resource: str = ""
    """One that other pods hold."""


def refusals(draft: Draft, shape: Shape, placer: Placer, node_name: str) -> Iterator[Refusal]:
    """All of them, in the scheduler's order."""
    node, spec = placer.inventory.nodes[node_name], draft.spec
    for taint in untolerated(node, spec):
        change = Change(f"let the pod tolerate the taint {taint_text(taint)}", partial(_tolerating, taint))
        if taint is CORDON:
            yield Refusal("cordoned", None, "the node is cordoned", [change._replace(text=f"uncordon {node_name}")])
        elif taint.key != CORDON.key or not node.spec.unschedulable:
            yield Refusal(
                "node-taint", taint_text(taint), f"the pod does not tolerate the taint {taint_text(taint)}", [change]
            )
    if not is_selected(node, spec):
        yield from _selection(node, spec)
    left = dict(placer.left[node_name])
    while resource := shape.lacks(left):
        yield _scarcity(draft, shape, placer, node, resource)
        left[resource] = shape.requests[resource]
    for index, claim in enumerate(draft.claims):
        reach = claim.status.allocation.node_selector if claim.status.allocation else None
        if reach and not selects(reach, node):
            results = claim.status.allocation.devices.results if claim.status.allocation else ()
            devices = some([f"{each.pool}/{each.device}" for each in results])
            message = f"claim {draft.entries[index]} is already allocated {devices}, which the node cannot reach"
            anew = Change(f"allocate claim {claim.full_name} anew", partial(_deallocated, claim.key))
            yield Refusal("claim-elsewhere", index, message, [] if claim.status.reserved_for else [anew])


def _tolerating(taint: Taint, draft: Draft) -> Draft:
    return draft._replace(spec=replace(draft.spec, tolerations=(*draft.spec.tolerations, toleration_of(taint))))


def _deallocated(key: Key, draft: Draft) -> Draft:
    claims = tuple(replace(each, status=ClaimStatus()) if each.key == key else each for each in draft.claims)
    return draft._replace(claims=claims, released=draft.released | {key})


def _selection(node: Node, spec: PodSpec) -> Iterator[Refusal]:
    labels = node.metadata.labels
    for key, value in () if is_assumed(node) else spec.node_selector.items():
        if labels.get(key) != value:
            found = f"has {labels[key]}" if key in labels else f"lacks that label{did_you_mean(key, labels)}"
            change = Change(f"drop {key} from the pod's nodeSelector", partial(_without_label, key))
            yield Refusal("node-selector", key, f"the pod selects {key}={value}; the node {found}", [change])
    if not is_selected(node, replace(spec, node_selector={})):
        change = Change(
            "drop the pod's node affinity or nodeName", lambda d: d._replace(spec=replace(d.spec, affinity=None))
        )
        yield Refusal(
            "node-affinity", None, "the pod's required node affinity or nodeName rules the node out", [change]
        )


def _without_label(key: str, draft: Draft) -> Draft:
    selector = {name: value for name, value in draft.spec.node_selector.items() if name != key}
    return draft._replace(spec=replace(draft.spec, node_selector=selector))


def amount_of(resource: str, nanos: int) -> Quantity:
    in_bytes = resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-")
    return Quantity(nanos, Notation.BINARY if in_bytes else Notation.DECIMAL)


def _scarcity(draft: Draft, shape: Shape, placer: Placer, node: Node, resource: str) -> Refusal:
    code = "device-plugin" if is_extended_resource(resource) else "node-resource"
    wanted, left = shape.requests[resource], placer.left[node.name]
    shown = partial(amount_of, resource)
    if resource not in left:
        hint = did_you_mean(resource, [*left, *placer.classes])
        message = f"the pod wants {shown(wanted)} of {resource}, which the node does not offer{hint}"
        return Refusal(code, (resource, "absent"), message, missing=wanted)
    allocatable = (node.status.allocatable or node.status.capacity)[resource].nanos
    held = allocatable - left[resource]
    if resource == "pods":
        message = f"the node takes {shown(allocatable)} pods, and has {shown(held)}"
        return Refusal(code, resource, message, missing=NANO, resource=resource)
    message = f"the pod wants {shown(wanted)} of {resource}; {shown(allocatable)} allocatable, {shown(held)} held"
    if (capacity := node.status.capacity.get(resource)) and code == "device-plugin" and capacity.nanos > allocatable:
        message += f", {shown(capacity.nanos - allocatable)} more unhealthy"
    missing = wanted - left[resource]
    ladder = _smaller_request(draft.spec, resource, missing)
    return Refusal(code, resource, message, ladder, missing, resource if held else "")


def _smaller_request(spec: PodSpec, resource: str, missing: int) -> Ladder:
    largest = max(spec.containers, key=lambda each: container_requests(each).get(resource, 0))
    was = container_requests(largest).get(resource, 0)
    if was <= missing:
        return []
    less = amount_of(resource, was - missing)

    def lowered(container: Container) -> Container:
        resources = container.resources
        limits = resources.limits | {resource: less} if is_extended_resource(resource) else resources.limits
        return replace(container, resources=Resources(limits, resources.requests | {resource: less}, resources.claims))

    def apply(draft: Draft) -> Draft:
        containers = (lowered(each) if each.name == largest.name else each for each in draft.spec.containers)
        return draft._replace(spec=replace(draft.spec, containers=tuple(containers)))

    return [Change(f"in container {largest.name}, ask for {less} of {resource}, not {amount_of(resource, was)}", apply)]
