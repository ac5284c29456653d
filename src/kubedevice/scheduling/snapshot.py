"""Decides where pods go, and keeps count of what those already placed use."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from itertools import count

from kubedevice.allocator.demand import MissingClass
from kubedevice.allocator.inventory import Inventory
from kubedevice.allocator.pools import Pool
from kubedevice.allocator.results import allocations
from kubedevice.allocator.search import DEFAULT_BUDGET
from kubedevice.allocator.translate import AllocationError
from kubedevice.model.claims import MAX_CONSUMERS, Allocation, ResourceClaim
from kubedevice.model.core import Pod
from kubedevice.model.meta import TRANSLATED, NamespacedName
from kubedevice.model.resources import allocatable, pod_requests
from kubedevice.scheduling.claims import EXTENDED_RESOURCES, claim_for_extended_resources, classes_by_resource, consumer
from kubedevice.scheduling.outcome import ExtendedClaim, Outcome, Verdict
from kubedevice.scheduling.pod_info import OUT_OF_STEPS, NodeFit, PodInfo, shape_key, wants_of
from kubedevice.scheduling.ranking import Loads, Ranking
from kubedevice.system.caches import by_identity

_MOST_RANKINGS = 512
_HURRIED_STEPS = 2000
_HURRIED_NODES = 64


class TakesLong(Exception):
    """A decision cannot be had in a hurry. What was learned on the way is kept."""


class Snapshot:
    def __init__(
        self, inventory: Inventory, claims: Mapping[NamespacedName, ResourceClaim], budget: int = DEFAULT_BUDGET
    ) -> None:
        """`claims` is the caller's live collection. It is read only to keep new names unique."""
        self.inventory = inventory
        self.left = {name: allocatable(node) for name, node in inventory.nodes.items()}
        self._claims = claims
        self.budget = budget
        self.classes = classes_by_resource(inventory.classes.values())
        self.loads = Loads(inventory.nodes)
        self.residents: dict[str, dict[NamespacedName, dict[str, int]]] = defaultdict(dict)
        """By node, its pods and what each requests."""
        self.version = 0
        """Goes up with every change."""
        self.node_of: dict[NamespacedName, str] = {}
        self._requests = by_identity(pod_requests)
        self._shape_key = by_identity(lambda spec, *wants: shape_key(spec, wants))
        self._changes: list[str | Pool] = []
        self._rankings: dict[bytes, tuple[Ranking, int]] = {}
        """Least recently used first, each with the number of changes that it has seen."""

    def add_pod(self, pod: Pod, node_name: str) -> None:
        key = pod.key
        if key not in self.node_of and node_name in self.left:
            self.node_of[key] = node_name
            requests = self.residents[node_name][key] = self._requests(pod.spec)
            self._count(node_name, requests, 1)
            self._changes.append(node_name)

    def remove_pod(self, key: NamespacedName) -> None:
        if node_name := self.node_of.pop(key, ""):
            self._count(node_name, self.residents[node_name].pop(key), -1)
            self._forget()

    def set_allocation(self, claim: NamespacedName, allocation: Allocation | None) -> None:
        held = self.inventory.holdings.get(claim)
        if held == allocation:
            return
        self.version += 1
        if held:
            self.inventory.release(claim)
            self._forget()
        if allocation:
            self._changes += self.inventory.hold(claim, allocation)

    def _count(self, node_name: str, requests: dict[str, int], sign: int) -> None:
        self.version += 1
        self.loads.add(node_name, sign)
        left = self.left[node_name]
        for name in requests.keys() & left.keys():
            left[name] -= sign * requests[name]

    def _forget(self) -> None:
        self._rankings.clear()
        self._changes.clear()

    def decide(self, pod: Pod, claims: Mapping[str, ResourceClaim], hurry: bool = False) -> Outcome:
        """Takes nothing: on a fit, call `add_pod` and `set_allocation`. `claims` is by the pod's name for each.

        In a hurry it gives the same answer, or raises TakesLong.
        """
        distinct = list({claim.name: claim for claim in claims.values()}.values())
        if waiting := must_wait(pod, distinct):
            return waiting
        pending = [claim for claim in distinct if not claim.status.allocation]
        try:
            ranking = self._ranking(pod, distinct, hurry)
            found = ranking.best(self._trying(ranking.shape, hurry))
        except MissingClass as missing:
            return Outcome(Verdict.DOES_NOT_FIT, str(missing), code="missing-class")
        except AllocationError as error:
            owner = f"claim {pending[error.claim].full_name}" if error.claim < len(pending) else "extended resources"
            return Outcome(Verdict.ERROR, f"{owner}: {error}")
        if isinstance(found, Counter):
            return no_node(found, len(self.left))
        return self._fit(pod, claims, pending, *found)

    def _trying(self, shape: PodInfo, hurry: bool) -> Callable[[str], NodeFit | str]:
        tried = count()

        def try_briefly(name: str) -> NodeFit | str:
            answer = shape.try_node(name, self.left[name], min(self.budget, _HURRIED_STEPS))
            if answer == OUT_OF_STEPS or next(tried) == _HURRIED_NODES:
                raise TakesLong
            return answer

        return try_briefly if hurry else lambda name: shape.try_node(name, self.left[name], self.budget)

    def _ranking(self, pod: Pod, claims: list[ResourceClaim], hurry: bool) -> Ranking:
        key = self._shape_key(pod.spec, *wants_of(claims))
        if key in self._rankings:
            ranking, seen = self._rankings.pop(key)
            if ranking.needs_news:
                news = set(self._changes[seen:])
                slices = (indexed for pool in news if isinstance(pool, Pool) for indexed in pool.slices)
                ranking.changed(self.inventory.nodes_near(slices) | {name for name in news if isinstance(name, str)})
        elif hurry:
            raise TakesLong  # its selectors may have to see every device
        else:
            ranking = Ranking(PodInfo(pod.spec, claims, self.inventory, self.classes), self.loads)
            if len(self._rankings) == _MOST_RANKINGS:
                del self._rankings[next(iter(self._rankings))]
        self._rankings[key] = ranking, len(self._changes)
        return ranking

    def _fit(
        self,
        pod: Pod,
        claims: Mapping[str, ResourceClaim],
        pending: list[ResourceClaim],
        node_name: str,
        offer: NodeFit,
    ) -> Outcome:
        extended = None
        if offer.mappings:
            claim = claim_for_extended_resources(pod, offer.demand.claims[-1], self._claims)
            extended = ExtendedClaim(claim, offer.mappings)
            claims, pending = {**claims, EXTENDED_RESOURCES: claim}, [*pending, claim]
        names = [claim.full_name for claim in pending]
        fresh = dict(
            zip(names, allocations(offer.demand, self.inventory.view(node_name), offer.solution, names), strict=True)
        )
        by_entry = {entry: claim.status.allocation or fresh[claim.full_name] for entry, claim in claims.items()}
        return Outcome(
            Verdict.FITS, node=node_name, allocations=by_entry, claims=claims, extended=extended, offer=offer
        )


def must_wait(pod: Pod, claims: Iterable[ResourceClaim]) -> Outcome | None:
    if gates := pod.spec.scheduling_gates:
        message = f"waiting for scheduling gates: {', '.join(gate.name for gate in gates)}"
        return Outcome(Verdict.DOES_NOT_FIT, message, code="scheduling-gates")
    for claim in claims:
        if claim.metadata.deletion_timestamp:
            message = f'ResourceClaim "{claim.full_name}" is being deleted'
            return Outcome(Verdict.DOES_NOT_FIT, message, code="claim-deleted")
        if claim.status.deallocation_requested:
            return Outcome(Verdict.DOES_NOT_FIT, "resourceclaim must be reallocated", code="claim-deleted")
        if len(claim.status.reserved_for) >= MAX_CONSUMERS and consumer(pod) not in claim.status.reserved_for:
            message = f'ResourceClaim "{claim.full_name}" already has the most consumers allowed, {MAX_CONSUMERS}'
            return Outcome(Verdict.DOES_NOT_FIT, message, code="claim-full")
        if TRANSLATED in claim.metadata.annotations:
            from kubedevice.scheduling.legacy import obstacle

            if outcome := obstacle(pod, claim):
                return outcome
    return None


def no_node(reasons: Counter[str], nodes: int) -> Outcome:
    verdict = Verdict.UNDECIDED if OUT_OF_STEPS in reasons else Verdict.DOES_NOT_FIT
    counts = ", ".join(f"{number} {reason}" for reason, number in sorted(reasons.items()))
    message = f"0/{nodes} nodes are available: {counts}" if nodes else "there are no nodes"
    return Outcome(verdict, message, misses=reasons)
