"""Finds the smallest changes with which a pod fits, by proposing some and trying each."""

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from kubedevice.allocator import MissingClass
from kubedevice.cel import CompileError
from kubedevice.model.quantity import NANO
from kubedevice.scheduling.candidate import Candidate, Change, FixSequence, changed
from kubedevice.scheduling.plugins.node_resources_fit import lowering
from kubedevice.scheduling.plugins.scheduling_gates import LIFT_GATES
from kubedevice.scheduling.pod_info import PodInfo
from kubedevice.simulation.admission.refusal import Refused
from kubedevice.simulation.planner import Planner
from kubedevice.simulation.why import claim_fixes
from kubedevice.simulation.why.holders import holders_of
from kubedevice.simulation.why.node_misses import NodeMiss, devices_shown, errors, grouped, node_misses, nodes_to_try
from kubedevice.simulation.why.policies import are_siblings, origins, refusal_fixes

_MOST_EDITS = 3
_MOST_SEQUENCES = 48
_MOST_ROUNDS = 6
_NODES_TO_LOOK_AT = 200
_NODES_TO_CLEAR = 4


class Proposal(NamedTuple):
    """The changes that are worth trying against what stops a candidate now."""

    sequences: list[FixSequence]
    """These can be combined."""
    miss: NodeMiss | None = None
    """None while the trouble is not with one node."""
    alone: tuple[FixSequence, ...] = ()
    last_resorts: tuple[FixSequence, ...] = ()


def propose(planner: Planner, candidate: Candidate, node_name: str = "") -> Proposal:
    """Proposes changes to a pod as it is written: for admission, or for that node, or else for the nearest."""
    try:
        with planner.trial(candidate) as admitted:
            return _for_scheduler(planner, admitted, node_name)
    except Refused as refusal:
        return Proposal(refusal_fixes(planner, candidate, refusal))


def _for_scheduler(planner: Planner, candidate: Candidate, node_name: str) -> Proposal:
    snapshot, framework = planner.snapshot, planner.framework
    if candidate.spec.scheduling_gates:
        return Proposal([[LIFT_GATES]])
    try:
        pod_info = framework.pod_info(candidate)
    except MissingClass as missing:
        return Proposal([claim_fixes.class_changes(missing.name, sorted(snapshot.inventory.classes))])
    except CompileError:
        return Proposal([])
    for error, _ in errors(pod_info, framework):
        if error.expression:
            return Proposal(claim_fixes.selector_repairs(error.expression, devices_shown(pod_info, error.expression)))
        return Proposal(
            list(claim_fixes.whole_claim_fixes(candidate, error.claim)) if error.claim < len(candidate.pending) else []
        )
    groups = grouped(
        node_misses(candidate, pod_info, framework, [node_name] if node_name else nodes_to_try(pod_info, snapshot))
    )
    return _on_node(candidate, pod_info, planner, groups[0][0]) if groups else Proposal([])


def _on_node(candidate: Candidate, pod_info: PodInfo, planner: Planner, nearest: NodeMiss) -> Proposal:
    sequences = [fixes for _, fixes in origins(candidate.pod, nearest, planner.snapshot)]
    sequences += (each.fixes for each in nearest.refusals)
    if not (miss := nearest.devices):
        return Proposal(sequences, nearest)
    sequences += claim_fixes.request_fixes(candidate, miss, nearest.labels)
    for resource in dict.fromkeys(
        each.resource_name for each in pod_info.devices.demand_on(planner.snapshot.nodes[nearest.name])[1]
    ):
        fewer = range(min(planner.snapshot.requests(candidate.spec)[resource] // NANO, 33) - 1, 0, -1)
        sequences.append([change for count in fewer for change in lowering(candidate.spec, resource, count * NANO)])
    alone = tuple(claim_fixes.other_classes(candidate, miss, nearest.labels))
    return Proposal(sequences, nearest, alone, tuple(claim_fixes.request_removals(candidate, miss, nearest.labels)))


def releases(planner: Planner, candidate: Candidate, miss: NodeMiss) -> list[FixSequence]:
    """A change for each holder of what the pod wants on the node. Another replica would only wait in its place."""
    changes = (change for group in holders_of(planner, candidate, miss).values() for _, change in group)
    pod, residents = candidate.pod, planner.snapshot.nodes[miss.name].pods
    siblings = {key for key, each in residents.items() if are_siblings(each, pod)} - planner.scenario.leaving
    return [[change] for change in changes if siblings.isdisjoint(change.apply(candidate).evicted)]


class Fix(NamedTuple):
    """Changes with which the pod fits, and where."""

    changes: list[Change]
    node: str

    def __str__(self) -> str:
        return f"{', and '.join(change.text for change in self.changes)} (fits on {self.node})"


def find_fixes(planner: Planner, candidate: Candidate, group: Sequence[NodeMiss] = ()) -> list[Fix]:
    """Edits for the group's nearest node, or for any node, and the fewest releases on one of the group."""
    search = _FixSearch(planner, candidate, group[0].name if group else "")
    proposal = propose(planner, candidate, search.node_name)
    edits = search.single([*proposal.sequences, *proposal.alone]) or search.round_by_round(with_releases=False)
    found = edits + _fewest_releases(planner, candidate, group)
    found = found or search.round_by_round(with_releases=True) + search.single(proposal.last_resorts)
    return list({str(each): each for each in found}.values())


def _fewest_releases(planner: Planner, candidate: Candidate, group: Sequence[NodeMiss]) -> list[Fix]:
    """On the nearest node, or on one of those with the fewest holders."""
    if group and group[0].distance.unfitness:
        return []
    options = [(miss.name, releases(planner, candidate, miss)) for miss in group[:_NODES_TO_LOOK_AT]]
    likely = options[:1] + sorted(options[1:], key=lambda each: len(each[1]))[:_NODES_TO_CLEAR]
    found = [fix for name, sequences in likely for fix in _FixSearch(planner, candidate, name).together(sequences)]
    return sorted(found, key=lambda fix: len(fix.changes))[:1]


class _FixSearch:
    def __init__(self, planner: Planner, candidate: Candidate, node_name: str) -> None:
        self._planner, self._candidate = planner, candidate
        self.node_name = node_name

    def _node_for(self, changes: Sequence[Change]) -> str:
        return self._planner.node_for(changed(self._candidate, changes), self.node_name)

    def single(self, sequences: Sequence[FixSequence]) -> list[Fix]:
        found = (self._smallest_step(sequence, [], []) for sequence in sequences[:_MOST_SEQUENCES])
        return list(islice(filter(None, found), _MOST_EDITS))

    def _smallest_step(self, sequence: FixSequence, before: list[Change], after: list[Change]) -> Fix | None:
        tried = ([*before, change, *after] for change in sequence)
        return next((Fix(changes, node) for changes in tried if (node := self._node_for(changes))), None)

    def round_by_round(self, with_releases: bool) -> list[Fix]:
        """One obstacle hides the next, so each round removes all that it can see, and looks again."""
        sequences: dict[str, FixSequence] = {}
        node_name = self.node_name
        for _ in range(_MOST_ROUNDS):
            candidate = changed(self._candidate, [each[-1] for each in sequences.values()])
            proposal = propose(self._planner, candidate, node_name)
            node_name = proposal.miss.name if proposal.miss else node_name
            freeing = releases(self._planner, candidate, proposal.miss) if with_releases and proposal.miss else []
            fresh = {
                each[-1].text: each
                for each in (*proposal.sequences, *freeing)
                if each and each[-1].text not in sequences
            }
            if not fresh:
                break
            sequences |= fresh
            if found := _FixSearch(self._planner, self._candidate, node_name).together(list(sequences.values())):
                return found
        return []

    def together(self, sequences: Sequence[FixSequence]) -> list[Fix]:
        """Makes every change, then takes back each that is not needed, the last first. Irreducible, not minimal."""
        kept = list(sequences)
        if not kept or not (node := self._node_for([sequence[-1] for sequence in kept])):
            return []
        for sequence in reversed(sequences):
            if self._node_for([each[-1] for each in kept if each is not sequence]):
                kept = [each for each in kept if each is not sequence]
        fix = Fix([sequence[-1] for sequence in kept], node)
        for index, sequence in enumerate(kept):
            fix = self._smallest_step(sequence, fix.changes[:index], fix.changes[index + 1 :]) or fix
        return [fix] if kept else []
