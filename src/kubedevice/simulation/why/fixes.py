"""Finds the smallest changes with which a pod fits, by trying them."""

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from kubedevice.simulation.planning import Planner
from kubedevice.simulation.why.candidate import Candidate, Change, FixSequence, changed, node_for
from kubedevice.simulation.why.obstacles import NodeMiss
from kubedevice.simulation.why.proposals import propose, releases

_MOST_EDITS = 3
_MOST_SEQUENCES = 48
_MOST_ROUNDS = 6
_NODES_TO_LOOK_AT = 200
_NODES_TO_CLEAR = 4


class Fix(NamedTuple):
    changes: list[Change]
    node: str

    def __str__(self) -> str:
        return f"{', and '.join(change.text for change in self.changes)} (fits on {self.node})"


def find_fixes(planner: Planner, candidate: Candidate, group: Sequence[NodeMiss] = ()) -> list[Fix]:
    """Edits for the group's nearest node, or for any node, and the fewest releases on one of the group."""
    workshop = _Workshop(planner, candidate, group[0].name if group else "")
    proposal = propose(planner, candidate, workshop.node_name)
    edits = workshop.single([*proposal.sequences, *proposal.alone]) or workshop.round_by_round(with_releases=False)
    found = edits + _fewest_releases(planner, candidate, group)
    return found or workshop.round_by_round(with_releases=True) + workshop.single(proposal.last_resorts)


def _fewest_releases(planner: Planner, candidate: Candidate, group: Sequence[NodeMiss]) -> list[Fix]:
    """On the nearest node, or on one of those with the fewest holders."""
    if group and group[0].distance.unfitness:
        return []
    options = [(miss.name, releases(planner, candidate, miss)) for miss in group[:_NODES_TO_LOOK_AT]]
    likely = options[:1] + sorted(options[1:], key=lambda each: len(each[1]))[:_NODES_TO_CLEAR]
    found = [fix for name, sequences in likely for fix in _Workshop(planner, candidate, name).together(sequences)]
    return sorted(found, key=lambda fix: len(fix.changes))[:1]


class _Workshop:
    def __init__(self, planner: Planner, candidate: Candidate, node_name: str) -> None:
        self._planner, self._candidate = planner, candidate
        self.node_name = node_name

    def _node_for(self, changes: Sequence[Change]) -> str:
        return node_for(changed(self._candidate, changes), self._planner.snapshot, self.node_name)

    def single(self, sequences: Sequence[FixSequence]) -> list[Fix]:
        found = (self._lowest_rung(sequence, [], []) for sequence in sequences[:_MOST_SEQUENCES])
        return list(islice(filter(None, found), _MOST_EDITS))

    def _lowest_rung(self, sequence: FixSequence, before: list[Change], after: list[Change]) -> Fix | None:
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
            if found := _Workshop(self._planner, self._candidate, node_name).together(list(sequences.values())):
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
            fix = self._lowest_rung(sequence, fix.changes[:index], fix.changes[index + 1 :]) or fix
        return [fix] if kept else []
