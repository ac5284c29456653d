"""A pod with its claims, as it is or as a fix would leave it."""

import enum
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from kubedevice.model.claims import DeviceClaim, ExactRequest, Request, RequestSpec, ResourceClaim, SubRequest
from kubedevice.model.core import Pod, PodSpec, RequestMapping, Taint, Toleration
from kubedevice.model.meta import NamespacedName, Object


class Candidate(NamedTuple):
    """A pod to be placed, with its claims. Each `with_` method returns an edited copy."""

    pod: Pod
    claims: tuple[ResourceClaim, ...]
    """Those still to be allocated come first, so that a demand's claim indexes hold here too."""
    entries: tuple[str, ...]
    """The pod's name for each claim."""
    released: frozenset[NamespacedName] = frozenset()
    """Claims that are to give up their devices first."""
    evicted: frozenset[NamespacedName] = frozenset()
    """Pods that are to be deleted first."""
    shares_affinity: bool = False
    """Whether its affinity was edited in a template, so that the workload's other new pods get it too."""
    edited: tuple[Object, ...] = ()
    """Other objects, such as a ResourceQuota, as they are to be first."""

    @staticmethod
    def of(pod: Pod, claims: Mapping[str, ResourceClaim]) -> "Candidate":
        """`claims` is by the pod's name for each. One that has two names counts once."""
        first_entries = {claim.name: entry for entry, claim in reversed(list(claims.items()))}.values()
        entries = sorted(
            (each for each in claims if each in first_entries), key=lambda e: bool(claims[e].status.allocation)
        )
        return Candidate(pod, tuple(claims[each] for each in entries), tuple(entries))

    @property
    def spec(self) -> PodSpec:
        return self.pod.spec

    @property
    def pending(self) -> list[DeviceClaim]:
        return [claim.spec.devices for claim in self.claims if not claim.status.allocation]

    def with_claim(self, index: int, edit: Callable[[DeviceClaim], DeviceClaim]) -> "Candidate":
        if index >= len(self.claims):  # another step of the fix brings that claim, or has dropped it
            return self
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
        return self._replace(pod=replace(self.pod, spec=replace(self.spec, **fields)))

    def tolerating(self, taint: Taint) -> "Candidate":
        return self.with_spec(tolerations=(*self.spec.tolerations, Toleration.of(taint)))

    def with_every_request(self, edit: Callable[[RequestSpec], RequestSpec]) -> "Candidate":
        candidate = self
        for index, claim in enumerate(self.pending):
            for name, _ in (each for request in claim.requests for each in request.alternatives()):
                candidate = candidate.with_request(index, name, edit)
        return candidate

    def labels(self, mappings: Sequence[RequestMapping]) -> list[str]:
        """What to call each request of its demand. `{}` stands for the request's name."""
        several, first_users = len(self.pending) > 1, mappings[: len({each.request_name for each in mappings})]
        return [
            *(
                f"request {{}} of claim {entry}" if several else "request {}"
                for entry, claim in zip(self.entries, self.pending, strict=False)
                for _ in claim.requests
            ),
            *(f"{each.resource_name} in container {each.container_name}" for each in first_users),
        ]


class FixKind(enum.Enum):
    """What a change does. tests/simulation/why/typed_in.py has a case of each, which is tried on a real cluster."""

    LOWER_COUNT = enum.auto()
    LOWER_CAPACITY = enum.auto()
    CORRECT_CAPACITY = enum.auto()
    DROP_CAPACITY = enum.auto()
    TOLERATE_DEVICE_TAINT = enum.auto()
    CORRECT_SELECTOR = enum.auto()
    GUARD_SELECTOR = enum.auto()
    CHANGE_CONDITION = enum.auto()
    DROP_CONDITION = enum.auto()
    CORRECT_CONSTRAINT = enum.auto()
    DROP_CONSTRAINT = enum.auto()
    DROP_REQUEST = enum.auto()
    OTHER_DEVICE_CLASS = enum.auto()
    SHARE_CLAIM = enum.auto()
    RELEASE_CLAIM = enum.auto()
    DELETE_POD = enum.auto()
    WAIT_FOR_POD = enum.auto()
    LOWER_AMOUNT = enum.auto()
    OTHER_RESOURCE = enum.auto()
    CLAIM_FOR_RESOURCE = enum.auto()
    RESOURCE_FOR_CLAIM = enum.auto()
    DROP_RESOURCE = enum.auto()
    TOLERATE_NODE_TAINT = enum.auto()
    UNCORDON = enum.auto()
    CORRECT_NODE_SELECTOR = enum.auto()
    DROP_NODE_SELECTOR = enum.auto()
    DROP_NODE_AFFINITY = enum.auto()
    DROP_HOST_PORT = enum.auto()
    PREFER_POD_AFFINITY = enum.auto()
    RAISE_MAX_SKEW = enum.auto()
    SCHEDULE_ANYWAY = enum.auto()
    REMOVE_GATES = enum.auto()
    STATE_AMOUNT = enum.auto()
    RAISE_QUOTA = enum.auto()
    CORRECT_CLASS_NAME = enum.auto()
    DROP_CLASS_NAME = enum.auto()
    DROP_OVERHEAD = enum.auto()
    DROP_PRIORITY = enum.auto()
    REORDER_REQUESTS = enum.auto()
    NARROW_SELECTOR = enum.auto()


class Change(NamedTuple):
    """One step of a fix: what to tell the user, and how to try it."""

    text: str
    apply: Callable[[Candidate], Candidate]
    kind: FixKind
    caveat: str = ""
    """What is lost by it, if the text does not make that plain. It is a clause, and is told after the whole fix."""


FixSequence = list[Change]
"""Ever larger steps in one direction. Only the first that works is offered."""


def changed(candidate: Candidate, changes: Sequence[Change]) -> Candidate:
    for change in changes:
        candidate = change.apply(candidate)
    return candidate
