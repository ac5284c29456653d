"""A pod and its claims as they might be, and whether they would then fit."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from msgspec.structs import replace

from kubedevice.allocator.demand import MissingClass
from kubedevice.allocator.translate import AllocationError
from kubedevice.cel import CompileError
from kubedevice.model.claims import DeviceClaim, ExactRequest, Request, ResourceClaim, SubRequest, Wish
from kubedevice.model.core import PodSpec, RequestMapping
from kubedevice.placement.claims import Key
from kubedevice.placement.placer import Placer
from kubedevice.placement.ranking import Ranking
from kubedevice.placement.shape import Offer, Shape

_TRIAL_BUDGET = 100_000


class Draft(NamedTuple):
    spec: PodSpec
    claims: tuple[ResourceClaim, ...]
    """Those still to be allocated come first, so that a demand's claim indexes hold here too."""
    entries: tuple[str, ...]
    """The pod's name for each claim."""
    released: frozenset[Key] = frozenset()
    evicted: frozenset[Key] = frozenset()

    @staticmethod
    def of(spec: PodSpec, claims: Mapping[str, ResourceClaim]) -> "Draft":
        first_entries = {claim.name: entry for entry, claim in reversed(list(claims.items()))}.values()
        entries = sorted(
            (each for each in claims if each in first_entries), key=lambda e: bool(claims[e].status.allocation)
        )
        return Draft(spec, tuple(claims[each] for each in entries), tuple(entries))

    @property
    def pending(self) -> list[DeviceClaim]:
        return [claim.spec.devices for claim in self.claims if not claim.status.allocation]

    def with_claim(self, index: int, edit: Callable[[DeviceClaim], DeviceClaim]) -> "Draft":
        claim = self.claims[index]
        edited = replace(claim, spec=replace(claim.spec, devices=edit(claim.spec.devices)))
        return self._replace(claims=(*self.claims[:index], edited, *self.claims[index + 1 :]))

    def with_wish(self, index: int, name: str, edit: Callable[[Wish], Wish]) -> "Draft":
        """`name` is that of a request, or `request/alternative`."""

        def edited(request: Request) -> Request:
            wishes = [edit(wish) if each == name else wish for each, wish in request.alternatives()]
            if isinstance(wishes[0], ExactRequest):
                return replace(request, exactly=wishes[0])
            return replace(request, first_available=tuple(each for each in wishes if isinstance(each, SubRequest)))

        return self.with_claim(index, lambda claim: replace(claim, requests=tuple(map(edited, claim.requests))))

    def with_spec(self, **fields: Any) -> "Draft":
        return self._replace(spec=replace(self.spec, **fields))

    def with_every_wish(self, edit: Callable[[Wish], Wish]) -> "Draft":
        draft = self
        for index, claim in enumerate(self.pending):
            for name, _ in (each for request in claim.requests for each in request.alternatives()):
                draft = draft.with_wish(index, name, edit)
        return draft

    def labels(self, mappings: Sequence[RequestMapping]) -> list[str]:
        """What to call each request of its demand. `{}` stands for the request's name."""
        several = len(self.pending) > 1
        return [
            *(
                f"request {{}} of claim {entry}" if several else "request {}"
                for entry, claim in zip(self.entries, self.pending, strict=False)
                for _ in claim.requests
            ),
            *(f"{each.resource_name} in container {each.container_name}" for each in mappings),
        ]

    def shape(self, placer: Placer) -> Shape:
        """Raises MissingClass."""
        return Shape(self.spec, self.claims, placer.inventory, placer.classes)


class Change(NamedTuple):
    text: str
    apply: Callable[[Draft], Draft]


Ladder = list[Change]
"""Ever larger steps in one direction. Only the first that works is offered."""


def changed(draft: Draft, changes: Sequence[Change]) -> Draft:
    for change in changes:
        draft = change.apply(draft)
    return draft


def node_for(draft: Draft, placer: Placer, node_name: str = "") -> str:
    """Where the draft would fit, or nothing. Given a node, only that one is tried. The placer is left as it was."""
    if draft.spec.scheduling_gates:
        return ""
    budget = min(placer.budget, _TRIAL_BUDGET)
    try:
        with _released(placer, draft.released):
            shape = draft.shape(placer)

            def try_node(name: str) -> Offer | str:
                return shape.try_node(name, _left_without(placer, name, draft.evicted), budget)

            if not node_name:
                found = Ranking(shape, placer.loads).best(try_node)
                return "" if isinstance(found, Counter) else found[0]
            if not isinstance(try_node(node_name), Offer):
                return ""
            # An error on any other node would still stop the pod.
            for name in shape.widest_demand.risky_nodes:
                try_node(name)
            return node_name
    except (MissingClass, AllocationError, CompileError):
        return ""


@contextmanager
def _released(placer: Placer, claims: frozenset[Key]) -> Iterator[None]:
    inventory = placer.inventory
    held = {key: inventory.holdings[key] for key in claims}
    for key in held:
        inventory.release(key)
    try:
        yield
    finally:
        for key, allocation in held.items():
            inventory.hold(key, allocation)


def _left_without(placer: Placer, node_name: str, pods: frozenset[Key]) -> Mapping[str, int]:
    left, residents = placer.left[node_name], placer.residents[node_name]
    leaving = [residents[key] for key in pods if key in residents]
    return (
        {name: amount + sum(each.get(name, 0) for each in leaving) for name, amount in left.items()}
        if leaving
        else left
    )
