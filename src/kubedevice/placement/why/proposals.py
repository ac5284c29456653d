"""The changes that are worth trying against what stops a draft now."""

from functools import partial
from typing import NamedTuple

from kubedevice.allocator.demand import MissingClass
from kubedevice.cel import CompileError
from kubedevice.model.quantity import NANO
from kubedevice.placement.planning import Planner
from kubedevice.placement.shape import Shape
from kubedevice.placement.why import changes
from kubedevice.placement.why.amounts import lowering
from kubedevice.placement.why.draft import Change, Draft, Ladder
from kubedevice.placement.why.holders import holders_of
from kubedevice.placement.why.obstacles import NodeMiss, candidates, devices_shown, errors, grouped, node_misses

LIFT_GATES = Change("remove the scheduling gates", partial(Draft.with_spec, scheduling_gates=()))


class Proposal(NamedTuple):
    ladders: list[Ladder]
    """These can be combined."""
    miss: NodeMiss | None = None
    """None while the trouble is not with one node."""
    alone: tuple[Ladder, ...] = ()
    last_resorts: tuple[Ladder, ...] = ()


def propose(planner: Planner, draft: Draft, node_name: str = "") -> Proposal:
    """For that node, or else for the nearest."""
    placer = planner.placer
    if draft.spec.scheduling_gates:
        return Proposal([[LIFT_GATES]])
    try:
        shape = draft.shape(placer)
    except MissingClass as missing:
        return Proposal([changes.class_changes(missing.name, sorted(placer.inventory.classes))])
    except CompileError:
        return Proposal([])
    for error, _ in errors(shape, placer):
        if error.expression:
            return Proposal(changes.selector_repairs(error.expression, devices_shown(shape, error.expression)))
        return Proposal(
            list(changes.whole_claim_ladders(draft, error.claim)) if error.claim < len(draft.pending) else []
        )
    groups = grouped(node_misses(draft, shape, placer, [node_name] if node_name else candidates(shape, placer)))
    return _on_node(draft, shape, planner, groups[0][0]) if groups else Proposal([])


def _on_node(draft: Draft, shape: Shape, planner: Planner, nearest: NodeMiss) -> Proposal:
    ladders = [each.ladder for each in nearest.refusals]
    if not (miss := nearest.devices):
        return Proposal(ladders, nearest)
    ladders += changes.claim_ladders(draft, miss, nearest.labels)
    for resource in dict.fromkeys(
        each.resource_name for each in shape.demand_for(planner.placer.left[nearest.name])[1]
    ):
        fewer = range(min(shape.requests[resource] // NANO, 33) - 1, 0, -1)
        ladders.append([change for count in fewer for change in lowering(draft.spec, resource, count * NANO)])
    alone = tuple(changes.other_classes(draft, miss, nearest.labels))
    return Proposal(ladders, nearest, alone, tuple(changes.request_removals(draft, miss, nearest.labels)))


def releases(planner: Planner, draft: Draft, miss: NodeMiss) -> list[Ladder]:
    return [[change] for group in holders_of(planner, draft, miss).values() for _, change in group]
