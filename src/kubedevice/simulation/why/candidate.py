"""A pod and its claims as they might be, and whether they would then fit."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from msgspec.structs import replace

from kubedevice.allocator.demand import MissingClass
from kubedevice.allocator.translate import AllocationError
from kubedevice.cel import CompileError
from kubedevice.model.claims import DeviceClaim, ExactRequest, Request, RequestSpec, ResourceClaim, SubRequest
from kubedevice.model.core import PodSpec, RequestMapping
from kubedevice.model.meta import NamespacedName
from kubedevice.scheduling.pod_info import NodeFit, PodInfo
from kubedevice.scheduling.ranking import Ranking
from kubedevice.scheduling.snapshot import Snapshot

_TRIAL_BUDGET = 100_000


class Candidate(NamedTuple):
    spec: PodSpec
    claims: tuple[ResourceClaim, ...]
    """Those still to be allocated come first, so that a demand's claim indexes hold here too."""
    entries: tuple[str, ...]
    """The pod's name for each claim."""
    released: frozenset[NamespacedName] = frozenset()
    evicted: frozenset[NamespacedName] = frozenset()

    @staticmethod
    def of(spec: PodSpec, claims: Mapping[str, ResourceClaim]) -> "Candidate":
        first_entries = {claim.name: entry for entry, claim in reversed(list(claims.items()))}.values()
        entries = sorted(
            (each for each in claims if each in first_entries), key=lambda e: bool(claims[e].status.allocation)
        )
        return Candidate(spec, tuple(claims[each] for each in entries), tuple(entries))

    @property
    def pending(self) -> list[DeviceClaim]:
        return [claim.spec.devices for claim in self.claims if not claim.status.allocation]

    def with_claim(self, index: int, edit: Callable[[DeviceClaim], DeviceClaim]) -> "Candidate":
        claim = self.claims[index]
        edited = replace(claim, spec=replace(claim.spec, devices=edit(claim.spec.devices)))
        return self._replace(claims=(*self.claims[:index], edited, *self.claims[index + 1 :]))

    def with_request(self, index: int, name: str, edit: Callable[[RequestSpec], RequestSpec]) -> "Candidate":
        """`name` is that of a request, or `request/alternative`."""

        def edited(request: Request) -> Request:
            request_specs = [
                edit(request_spec) if each == name else request_spec for each, request_spec in request.alternatives()
            ]
            if isinstance(request_specs[0], ExactRequest):
                return replace(request, exactly=request_specs[0])
            return replace(
                request, first_available=tuple(each for each in request_specs if isinstance(each, SubRequest))
            )

        return self.with_claim(index, lambda claim: replace(claim, requests=tuple(map(edited, claim.requests))))

    def with_spec(self, **fields: Any) -> "Candidate":
        return self._replace(spec=replace(self.spec, **fields))

    def with_every_request(self, edit: Callable[[RequestSpec], RequestSpec]) -> "Candidate":
        candidate = self
        for index, claim in enumerate(self.pending):
            for name, _ in (each for request in claim.requests for each in request.alternatives()):
                candidate = candidate.with_request(index, name, edit)
        return candidate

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

    def shape(self, snapshot: Snapshot) -> PodInfo:
        """Raises MissingClass."""
        return PodInfo(self.spec, self.claims, snapshot.inventory, snapshot.classes)


class Change(NamedTuple):
    text: str
    apply: Callable[[Candidate], Candidate]


FixSequence = list[Change]
"""Ever larger steps in one direction. Only the first that works is offered."""


def changed(candidate: Candidate, changes: Sequence[Change]) -> Candidate:
    for change in changes:
        candidate = change.apply(candidate)
    return candidate


def node_for(candidate: Candidate, snapshot: Snapshot, node_name: str = "") -> str:
    """Where the candidate would fit, or nothing. Given a node, only that one is tried."""
    if candidate.spec.scheduling_gates:
        return ""
    budget = min(snapshot.budget, _TRIAL_BUDGET)
    try:
        with _released(snapshot, candidate.released):
            shape = candidate.shape(snapshot)

            def try_node(name: str) -> NodeFit | str:
                return shape.try_node(name, _left_without(snapshot, name, candidate.evicted), budget)

            if not node_name:
                found = Ranking(shape, snapshot.loads).best(try_node)
                return "" if isinstance(found, Counter) else found[0]
            if not isinstance(try_node(node_name), NodeFit):
                return ""
            # An error on any other node would still stop the pod.
            for name in shape.widest_demand.risky_nodes:
                try_node(name)
            return node_name
    except (MissingClass, AllocationError, CompileError):
        return ""


@contextmanager
def _released(snapshot: Snapshot, claims: frozenset[NamespacedName]) -> Iterator[None]:
    inventory = snapshot.inventory
    held = {key: inventory.holdings[key] for key in claims}
    for key in held:
        inventory.release(key)
    try:
        yield
    finally:
        for key, allocation in held.items():
            inventory.hold(key, allocation)


def _left_without(snapshot: Snapshot, node_name: str, pods: frozenset[NamespacedName]) -> Mapping[str, int]:
    left, residents = snapshot.left[node_name], snapshot.residents[node_name]
    leaving = [residents[key] for key in pods if key in residents]
    return (
        {name: amount + sum(each.get(name, 0) for each in leaving) for name, amount in left.items()}
        if leaving
        else left
    )
