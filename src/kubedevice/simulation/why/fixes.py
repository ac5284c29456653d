"""Finds the smallest changes with which a pod fits, by proposing some and trying each."""

from collections.abc import Sequence
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from kubedevice.allocator import MissingClass
from kubedevice.cel import CompileError
from kubedevice.model.quantity import NANO
from kubedevice.scheduling.candidate import Candidate, Change, FixKind, FixSequence, changed
from kubedevice.scheduling.plugins.node_resources_fit import lowering
from kubedevice.scheduling.pod_info import PodInfo
from kubedevice.simulation.admission.refusal import Refused
from kubedevice.simulation.admission.resource_quota import QuotaExceeded
from kubedevice.simulation.planner import Planner
from kubedevice.simulation.why import claim_fixes, device_plugins, gates
from kubedevice.simulation.why.deletions import deletion_caveats, highest_priority, may_delete, moving_instead
from kubedevice.simulation.why.holders import holders_of, with_fewest_holders
from kubedevice.simulation.why.node_misses import (
    NodeMiss,
    devices_shown,
    errors,
    grouped,
    in_full,
    node_misses,
    nodes_to_try,
)
from kubedevice.simulation.why.objections import is_advisable, revises_itself
from kubedevice.simulation.why.other_classes import DeviceClasses, class_caveats
from kubedevice.simulation.why.policies import origins, refusal_fixes
from kubedevice.simulation.why.replicas import replica_caveats
from kubedevice.simulation.why.selector_fixes import selector_repairs
from kubedevice.simulation.why.sharing import shared_claims
from kubedevice.system.caches import by_identity

_MOST_EDITS = 3
_MOST_SEQUENCES = 48
_MOST_ROUNDS = 6
_NODES_TO_LOOK_AT = 200
_NODES_TO_CLEAR = 4
_FEW_CHANGES = 12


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
            return _advisable(planner, admitted, _for_scheduler(planner, admitted, node_name))
    except Refused as refusal:
        proposal = Proposal(refusal_fixes(planner, candidate, refusal))
        if isinstance(refusal, QuotaExceeded):  # all else in admission has passed it
            return _advisable(planner, _admitted(planner, candidate), proposal)
        return proposal


def _admitted(planner: Planner, candidate: Candidate) -> Candidate:
    return candidate._replace(pod=planner.creation.admitted(candidate.pod)[0])


def _advisable(planner: Planner, admitted: Candidate, proposal: Proposal) -> Proposal:
    kept = ([change for change in each if is_advisable(planner, admitted, change)] for each in proposal.sequences)
    return proposal._replace(sequences=list(filter(None, kept)))


def _for_scheduler(planner: Planner, candidate: Candidate, node_name: str) -> Proposal:
    snapshot, framework = planner.snapshot, planner.framework
    if candidate.spec.scheduling_gates:
        return Proposal([[gates.REMOVE_GATES]])
    try:
        pod_info = framework.pod_info(candidate)
    except MissingClass as missing:
        return Proposal([claim_fixes.class_changes(missing.name, snapshot.shared(DeviceClasses))])
    except CompileError:
        return Proposal([])
    for error, _ in errors(pod_info, framework):
        if error.expression:
            return Proposal(selector_repairs(error.expression, devices_shown(pod_info, error.expression)))
        return Proposal(
            list(claim_fixes.whole_claim_fixes(candidate, error.claim)) if error.claim < len(candidate.pending) else []
        )
    groups = grouped(
        node_misses(candidate, pod_info, framework, [node_name] if node_name else nodes_to_try(pod_info, snapshot))
    )
    return _on_node(candidate, pod_info, planner, in_full(groups[0][0], pod_info)) if groups else Proposal([])


def _on_node(candidate: Candidate, pod_info: PodInfo, planner: Planner, nearest: NodeMiss) -> Proposal:
    sequences = [fixes for _, fixes in origins(candidate.pod, nearest, planner.snapshot)]
    sequences += (each.fixes for each in nearest.refusals)
    # Only the closest substitute is combined with other changes, since each undoes the others.
    substitutes = list(filter(None, device_plugins.alternatives(candidate, nearest, planner.snapshot)))
    sequences += substitutes[:1]
    if not (miss := nearest.devices):
        return Proposal(sequences, nearest, tuple(substitutes[1:]))
    sequences += claim_fixes.request_fixes(candidate, miss, nearest.labels)
    for resource in dict.fromkeys(
        each.resource_name for each in pod_info.devices.demand_on(planner.snapshot.nodes[nearest.name])[1]
    ):
        fewer = range(min(planner.snapshot.requests(candidate.spec)[resource] // NANO, 33) - 1, 0, -1)
        sequences.append([change for count in fewer for change in lowering(candidate.spec, resource, count * NANO)])
    alone = (
        *substitutes[1:],
        *claim_fixes.other_classes(candidate, miss, nearest.labels, planner.snapshot.shared(DeviceClasses)),
        *shared_claims(planner, candidate, miss),
    )
    return Proposal(sequences, nearest, alone, tuple(claim_fixes.request_removals(candidate, miss, nearest.labels)))


def releases(planner: Planner, candidate: Candidate, miss: NodeMiss) -> list[FixSequence]:
    """A change for each holder of what the pod wants on the node that may go, the least important first."""
    try:
        admitted = _admitted(planner, candidate)
    except Refused:
        return []
    changes = [change for group in holders_of(planner, candidate, miss).values() for _, change in group]
    going = [(change.apply(candidate).evicted - candidate.evicted, change) for change in changes]
    going = [each for each in going if may_delete(planner, admitted.pod, each[0])]
    return [[change] for _, change in sorted(going, key=lambda each: highest_priority(planner, each[0]))]


class Fix(NamedTuple):
    """Changes with which the pod fits, and where."""

    changes: list[Change]
    node: str
    caveats: tuple[str, ...] = ()
    """What is lost by it, and what else to know first."""

    def __str__(self) -> str:
        steps = ", and ".join(change.text for change in self.changes)
        return "; ".join([f"{steps} (fits on {self.node})", *self.caveats])


def find_fixes(planner: Planner, candidate: Candidate, group: Sequence[NodeMiss] = ()) -> list[Fix]:
    """Edits for the group's nearest node, or for any node, and the fewest releases on one of the group.

    A pod that waits in a queue gets edits for when its turn has come, and takes nothing from other pods.
    """
    is_queued = bool(gates.kept_gates(candidate.pod, planner))
    if is_queued:  # any gates of its own are then left to its author too
        candidate = gates.REMOVE_GATES.apply(candidate)
    search = _FixSearch(planner, candidate, group[0].name if group else "")
    if is_queued and not group and planner.node_for(candidate):
        return []
    proposal = search.first_proposal
    edits = search.single(proposal.sequences) or search.round_by_round(with_releases=False)
    found = edits + search.single(proposal.alone) + _fewest_releases(planner, candidate, group)
    found = found or search.round_by_round(with_releases=True) + search.single(proposal.last_resorts)
    found = [each for each in found if not revises_itself(candidate, each.changes)]
    distinct = {str(each): each for each in found if _spares_others(planner, candidate, each, is_queued)}
    return [
        fix._replace(caveats=_caveats(planner, candidate, fix, is_queued, bool(group))) for fix in distinct.values()
    ]


def _spares_others(planner: Planner, candidate: Candidate, fix: Fix, is_queued: bool) -> bool:
    """A chain may have changed the pod's priority since its deletions were proposed."""
    fixed = _admitted(planner, changed(candidate, fix.changes))
    if is_queued:
        return fixed.evicted <= planner.scenario.leaving
    return may_delete(planner, fixed.pod, fixed.evicted)


def _caveats(planner: Planner, candidate: Candidate, fix: Fix, is_queued: bool, lacks_room: bool) -> tuple[str, ...]:
    fixed = changed(candidate, fix.changes)
    caveats = [each.caveat for each in fix.changes if each.caveat]
    caveats += class_caveats(planner.snapshot, candidate, fixed, fix.node)
    caveats += deletion_caveats(planner, fixed.evicted)
    caveats += moving_instead(planner, fixed.evicted) if lacks_room else ()
    if is_queued:
        caveats.append("that is once its scheduling gates have been lifted")
    else:
        caveats += replica_caveats(planner, candidate, fix.changes)
    return tuple(dict.fromkeys(caveats))


def _fewest_releases(planner: Planner, candidate: Candidate, group: Sequence[NodeMiss]) -> list[Fix]:
    """On the nearest node, or on one of those with the fewest holders. Less important pods go before fewer."""
    if not group or group[0].distance.unfitness:
        return []
    try:
        admitted = _admitted(planner, candidate).pod
    except Refused:
        return []

    def harm(changes: Sequence[Change]) -> tuple[float, int]:
        return highest_priority(planner, changed(candidate, changes).evicted), len(changes)

    best: list[Fix] = []
    for miss in with_fewest_holders(planner, candidate, admitted, group[:_NODES_TO_LOOK_AT], _NODES_TO_CLEAR):
        sequences = releases(planner, candidate, miss)
        # Nothing on a node does less harm than its first release alone.
        if not best or harm(sequences[0] if sequences else []) < harm(best[0].changes):
            found = _FixSearch(planner, candidate, miss.name).together(sequences)
            best = sorted(best + found, key=lambda fix: harm(fix.changes))[:1]
    return best


class _FixSearch:
    def __init__(self, planner: Planner, candidate: Candidate, node_name: str) -> None:
        self._planner, self._candidate = planner, candidate
        self.node_name = node_name
        self._tried = by_identity(lambda *changes: planner.node_for(changed(candidate, changes), node_name))

    @cached_property
    def first_proposal(self) -> Proposal:
        return propose(self._planner, self._candidate, self.node_name)

    def _node_for(self, changes: Sequence[Change]) -> str:
        return self._tried(*changes)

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
            proposal = propose(self._planner, candidate, node_name) if sequences else self.first_proposal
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
            search = self if node_name == self.node_name else _FixSearch(self._planner, self._candidate, node_name)
            if found := search.together(list(sequences.values())):
                return found
        return []

    def together(self, sequences: Sequence[FixSequence]) -> list[Fix]:
        """Makes every change, then takes back each that is not needed, and makes the others as small as they can be."""
        kept = list(sequences)
        if not kept or not (node := self._node_for([sequence[-1] for sequence in kept])):
            return []
        kept = [kept[index] for index in self._needed([each[-1] for each in kept])]
        fix = Fix([sequence[-1] for sequence in kept], node)
        for index, sequence in enumerate(kept):
            fix = self._smallest_step(sequence, fix.changes[:index], fix.changes[index + 1 :]) or fix
        changes = [fix.changes[index] for index in self._needed(fix.changes)]
        if [each[-1].kind for each in sequences].count(FixKind.LOWER_AMOUNT) > 1:
            changes = self._lowered_once(changes)
        changes = self._with_least_quota(changes)
        return [Fix(changes, self._node_for(changes))] if changes else []

    def _needed(self, changes: Sequence[Change]) -> list[int]:
        """The positions of changes that are enough together, and of which none can be left out. The last go first."""
        needed, before = list(range(len(changes))), None
        while needed != before:  # a step may have been needed only for one that has gone since
            before = needed
            end, run = len(needed), 1
            while end:
                # Of a node's many pods few need go, so ever longer runs of them are tried at once.
                start = max(0, end - run)
                fewer = needed[:start] + needed[end:]
                if self._node_for([changes[each] for each in fewer]):
                    needed, end, run = fewer, start, 2 * run if len(changes) > _FEW_CHANGES else 1
                elif end - start > 1:
                    run = (end - start) // 2
                else:
                    end = start
        return needed

    def _lowered_once(self, changes: list[Change]) -> list[Change]:
        """An amount that was lowered for a quota and again for a node is told as one step, from what the pod has."""
        requests, spec = self._planner.snapshot.requests, self._candidate.spec
        lowered = changed(self._candidate, [each for each in changes if each.kind is FixKind.LOWER_AMOUNT])
        others = [each for each in changes if each.kind is not FixKind.LOWER_AMOUNT]
        amounts = requests(lowered.spec).items() - requests(spec).items()
        once = [*others, *(step for resource, amount in sorted(amounts) for step in lowering(spec, resource, amount))]
        return once if self._node_for(once) else changes

    def _with_least_quota(self, changes: list[Change]) -> list[Change]:
        """A quota was raised for what the pod asked at first, and the other steps may have lowered that."""
        others = [each for each in changes if each.kind is not FixKind.RAISE_QUOTA]
        if len(others) in (0, len(changes)):
            return changes
        anew = propose(self._planner, changed(self._candidate, others), self.node_name).sequences
        least = [*(each[0] for each in anew if each and each[0].kind is FixKind.RAISE_QUOTA), *others]
        return least if self._node_for(least) else changes
