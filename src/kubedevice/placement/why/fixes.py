"""Finds the smallest changes with which a pod fits, by trying them."""

from collections.abc import Callable, Sequence
from itertools import islice

from kubedevice.placement.placer import Placer
from kubedevice.placement.why.changes import Ladder
from kubedevice.placement.why.draft import Change, Draft, changed, node_for

MOST_FIXES = 4
_MOST_LADDERS = 48

Fix = tuple[list[Change], str]
"""The changes, and the node that the pod then gets."""


class Workshop:
    """Tries changes to one pod, on one node or on any."""

    def __init__(self, draft: Draft, placer: Placer, node_name: str = "") -> None:
        self._node_for: Callable[[Sequence[Change]], str] = lambda changes: node_for(
            changed(draft, changes), placer, node_name
        )

    def single(self, ladders: Sequence[Ladder]) -> list[Fix]:
        found = (self._lowest_rung(ladder, []) for ladder in ladders[:_MOST_LADDERS] if ladder)
        return list(islice(filter(None, found), MOST_FIXES - 1))

    def _lowest_rung(self, ladder: Ladder, others: list[Change]) -> Fix | None:
        tried = (([*others, change], self._node_for([*others, change])) for change in ladder)
        return next((fix for fix in tried if fix[1]), None)

    def together(self, ladders: Sequence[Ladder]) -> list[Fix]:
        """Makes every change, then takes back each that is not needed, the last first. Irreducible, not minimal."""
        kept = [ladder for ladder in ladders if ladder]
        if not kept or not (node := self._node_for([ladder[-1] for ladder in kept])):
            return []
        for ladder in reversed(kept.copy()):
            if self._node_for([each[-1] for each in kept if each is not ladder]):
                kept = [each for each in kept if each is not ladder]
        changes = [ladder[-1] for ladder in kept]
        for index, ladder in enumerate(kept):
            if fix := self._lowest_rung(ladder, changes[:index] + changes[index + 1 :]):
                changes[index], node = fix[0][-1], fix[1]
        return [(changes, node)] if changes else []
