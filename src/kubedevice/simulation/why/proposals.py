"""The changes that are worth trying against what stops a candidate now."""

from functools import partial
from typing import NamedTuple

from kubedevice.allocator.demand import MissingClass
from kubedevice.cel import CompileError
from kubedevice.model.quantity import NANO
from kubedevice.scheduling.pod_info import PodInfo
from kubedevice.simulation.planning import Planner
from kubedevice.simulation.why import changes
from kubedevice.simulation.why.amounts import lowering
from kubedevice.simulation.why.candidate import Candidate, Change, FixSequence
from kubedevice.simulation.why.holders import holders_of
from kubedevice.simulation.why.obstacles import NodeMiss, devices_shown, errors, grouped, node_misses, nodes_to_try

LIFT_GATES = Change("remove the scheduling gates", partial(Candidate.with_spec, scheduling_gates=()))


class Proposal(NamedTuple):
    sequences: list[FixSequence]
    """These can be combined."""
    miss: NodeMiss | None = None
    """None while the trouble is not with one node."""
    alone: tuple[FixSequence, ...] = ()
    last_resorts: tuple[FixSequence, ...] = ()


def propose(planner: Planner, candidate: Candidate, node_name: str = "") -> Proposal:
    """For that node, or else for the nearest."""
    snapshot = planner.snapshot
    if candidate.spec.scheduling_gates:
        return Proposal([[LIFT_GATES]])
    try:
        shape = candidate.shape(snapshot)
    except MissingClass as missing:
        return Proposal([changes.class_changes(missing.name, sorted(snapshot.inventory.classes))])
    except CompileError:
        return Proposal([])
    for error, _ in errors(shape, snapshot):
        if error.expression:
            return Proposal(changes.selector_repairs(error.expression, devices_shown(shape, error.expression)))
        return Proposal(
            list(changes.whole_claim_fixes(candidate, error.claim)) if error.claim < len(candidate.pending) else []
        )
    groups = grouped(
        node_misses(candidate, shape, snapshot, [node_name] if node_name else nodes_to_try(shape, snapshot))
    )
    return _on_node(candidate, shape, planner, groups[0][0]) if groups else Proposal([])


def _on_node(candidate: Candidate, shape: PodInfo, planner: Planner, nearest: NodeMiss) -> Proposal:
    sequences = [each.sequence for each in nearest.refusals]
    if not (miss := nearest.devices):
        return Proposal(sequences, nearest)
    sequences += changes.claim_fixes(candidate, miss, nearest.labels)
    for resource in dict.fromkeys(
        each.resource_name for each in shape.demand_for(planner.snapshot.left[nearest.name])[1]
    ):
        fewer = range(min(shape.requests[resource] // NANO, 33) - 1, 0, -1)
        sequences.append([change for count in fewer for change in lowering(candidate.spec, resource, count * NANO)])
    alone = tuple(changes.other_classes(candidate, miss, nearest.labels))
    return Proposal(sequences, nearest, alone, tuple(changes.request_removals(candidate, miss, nearest.labels)))


def releases(planner: Planner, candidate: Candidate, miss: NodeMiss) -> list[FixSequence]:
    return [[change] for group in holders_of(planner, candidate, miss).values() for _, change in group]
