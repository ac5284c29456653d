"""Finds the smallest changes with which a pod fits, by trying them."""

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from kubedevice.placement.planning import Planner
from kubedevice.placement.why.draft import Change, Draft, Ladder, changed, node_for
from kubedevice.placement.why.obstacles import NodeMiss
from kubedevice.placement.why.proposals import propose, releases

_MOST_EDITS = 3
_MOST_LADDERS = 48
_MOST_ROUNDS = 6
_NODES_TO_LOOK_AT = 200
_NODES_TO_CLEAR = 4


class Fix(NamedTuple):
    changes: list[Change]
    node: str

    def __str__(self) -> str:
        return f"{', and '.join(change.text for change in self.changes)} (fits on {self.node})"


def find_fixes(planner: Planner, draft: Draft, group: Sequence[NodeMiss] = ()) -> list[Fix]:
    """Edits for the group's nearest node, or for any node, and the fewest releases on one of the group."""
    workshop = _Workshop(planner, draft, group[0].name if group else "")
    proposal = propose(planner, draft, workshop.node_name)
    edits = workshop.single([*proposal.ladders, *proposal.alone]) or workshop.round_by_round(with_releases=False)
    found = edits + _fewest_releases(planner, draft, group)
    return found or workshop.round_by_round(with_releases=True) + workshop.single(proposal.last_resorts)


def _fewest_releases(planner: Planner, draft: Draft, group: Sequence[NodeMiss]) -> list[Fix]:
    """On the nearest node, or on one of those with the fewest holders."""
    if group and group[0].distance.unfitness:
        return []
    options = [(miss.name, releases(planner, draft, miss)) for miss in group[:_NODES_TO_LOOK_AT]]
    likely = options[:1] + sorted(options[1:], key=lambda each: len(each[1]))[:_NODES_TO_CLEAR]
    found = [fix for name, ladders in likely for fix in _Workshop(planner, draft, name).together(ladders)]
    return sorted(found, key=lambda fix: len(fix.changes))[:1]


class _Workshop:
    def __init__(self, planner: Planner, draft: Draft, node_name: str) -> None:
        self._planner, self._draft = planner, draft
        self.node_name = node_name

    def _node_for(self, changes: Sequence[Change]) -> str:
        return node_for(changed(self._draft, changes), self._planner.placer, self.node_name)

    def single(self, ladders: Sequence[Ladder]) -> list[Fix]:
        found = (self._lowest_rung(ladder, [], []) for ladder in ladders[:_MOST_LADDERS])
        return list(islice(filter(None, found), _MOST_EDITS))

    def _lowest_rung(self, ladder: Ladder, before: list[Change], after: list[Change]) -> Fix | None:
        tried = ([*before, change, *after] for change in ladder)
        return next((Fix(changes, node) for changes in tried if (node := self._node_for(changes))), None)

    def round_by_round(self, with_releases: bool) -> list[Fix]:
        """One obstacle hides the next, so each round removes all that it can see, and looks again."""
        ladders: dict[str, Ladder] = {}
        node_name = self.node_name
        for _ in range(_MOST_ROUNDS):
            draft = changed(self._draft, [each[-1] for each in ladders.values()])
            proposal = propose(self._planner, draft, node_name)
            node_name = proposal.miss.name if proposal.miss else node_name
            freeing = releases(self._planner, draft, proposal.miss) if with_releases and proposal.miss else []
            fresh = {
                each[-1].text: each for each in (*proposal.ladders, *freeing) if each and each[-1].text not in ladders
            }
            if not fresh:
                break
            ladders |= fresh
            if found := _Workshop(self._planner, self._draft, node_name).together(list(ladders.values())):
                return found
        return []

    def together(self, ladders: Sequence[Ladder]) -> list[Fix]:
        """Makes every change, then takes back each that is not needed, the last first. Irreducible, not minimal."""
        kept = list(ladders)
        if not kept or not (node := self._node_for([ladder[-1] for ladder in kept])):
            return []
        for ladder in reversed(ladders):
            if self._node_for([each[-1] for each in kept if each is not ladder]):
                kept = [each for each in kept if each is not ladder]
        fix = Fix([ladder[-1] for ladder in kept], node)
        for index, ladder in enumerate(kept):
            fix = self._lowest_rung(ladder, fix.changes[:index], fix.changes[index + 1 :]) or fix
        return [fix] if kept else []
