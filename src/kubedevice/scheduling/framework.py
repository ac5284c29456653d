"""The scheduling cycle: from a pod and its claims to a node and devices."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count

from kubedevice.allocator import DEFAULT_BUDGET, AllocationError, MissingClass, allocations
from kubedevice.cel import CompileError
from kubedevice.model.claims import ResourceClaim
from kubedevice.model.codec import content_key
from kubedevice.model.core import Pod
from kubedevice.scheduling.candidate import Candidate
from kubedevice.scheduling.claims import EXTENDED_RESOURCES, claim_for_extended_resources
from kubedevice.scheduling.interface import Plugin
from kubedevice.scheduling.outcome import ExtendedClaim, NodeFit, Outcome, Status, Verdict
from kubedevice.scheduling.plugins import PLUGINS
from kubedevice.scheduling.plugins.dynamic_resources import OUT_OF_STEPS, wants_of
from kubedevice.scheduling.pod_info import PodInfo
from kubedevice.scheduling.ranking import Ranking
from kubedevice.scheduling.snapshot import NodeInfo, Snapshot
from kubedevice.system.caches import by_identity

_MOST_RANKINGS = 512
_HURRIED_STEPS = 2000
_HURRIED_NODES = 64
_TRIAL_BUDGET = 100_000


class TakesLong(Exception):
    """A decision cannot be had in a hurry. What was learned on the way is kept."""


class Framework:
    """Runs the plugins over a snapshot. What it learns of one pod serves the next with the same signature."""

    def __init__(
        self, snapshot: Snapshot, budget: int = DEFAULT_BUDGET, plugins: Sequence[type[Plugin]] = PLUGINS
    ) -> None:
        """`budget` bounds the search for one pod's devices on one node."""
        self.snapshot, self.budget, self._plugins = snapshot, budget, plugins
        self._gates = [each.pre_enqueue for each in plugins if each.pre_enqueue is not Plugin.pre_enqueue]
        self._signatures = by_identity(lambda *parts: list[bytes]())
        self._rankings: dict[bytes, Ranking] = {}
        """By signature, the least recently used first."""
        self._additions = snapshot.additions

    def pod_info(self, candidate: Candidate) -> PodInfo:
        """Sets the plugins up for the pod. Raises MissingClass."""
        return PodInfo(self._plugins, candidate, self.snapshot)

    def signature(self, pod: Pod, claims: Sequence[ResourceClaim]) -> bytes:
        """All that the plugins read of the pod. Pods that agree in it can go to the same nodes."""
        meta = pod.metadata
        known = self._signatures(
            pod.spec, meta.namespace, meta.labels or None, meta.owner_references, *wants_of(claims)
        )
        if not known:
            known.append(content_key([each.sign(pod, claims) for each in self._plugins]))
        return known[0]

    def pre_enqueue(self, pod: Pod, claims: Sequence[ResourceClaim]) -> Outcome | None:
        """Why the pod must wait whatever the nodes are like, if it must."""
        for gate in self._gates:
            if outcome := gate(pod, claims):
                return outcome
        return None

    def schedule_pod(self, pod: Pod, claims: Mapping[str, ResourceClaim], hurry: bool = False) -> Outcome:
        """Chooses the pod's node and devices, and leaves the snapshot as it is. `claims` is by the pod's name for each.

        In a hurry it gives the same answer, or raises TakesLong.
        """
        outcome = self._schedule(pod, claims, hurry)
        return outcome if outcome.verdict is Verdict.FITS else replace(outcome, claims=claims)

    def _schedule(self, pod: Pod, claims: Mapping[str, ResourceClaim], hurry: bool) -> Outcome:
        distinct = list({claim.name: claim for claim in claims.values()}.values())
        if waiting := self.pre_enqueue(pod, distinct):
            return waiting
        pending = [claim for claim in distinct if not claim.status.allocation]
        try:
            ranking = self._ranking(self.signature(pod, distinct), pod, claims, hurry)
            found = ranking.best(self._trying(ranking.pod_info, hurry))
        except MissingClass as missing:
            return Outcome(Verdict.DOES_NOT_FIT, str(missing), code="missing-class")
        except AllocationError as error:
            owner = f"claim {pending[error.claim].full_name}" if error.claim < len(pending) else "extended resources"
            return Outcome(Verdict.ERROR, f"{owner}: {error}")
        return self.no_node(found) if isinstance(found, Counter) else self._fits(pod, claims, pending, *found)

    def node_for(self, candidate: Candidate, node_name: str = "") -> str:
        """Where a changed pod would fit once its releases and evictions are made, or nothing. It undoes them again.

        Given a node, only that one is tried.
        """
        if candidate.spec.scheduling_gates:
            return ""
        snapshot, budget = self.snapshot, min(self.budget, _TRIAL_BUDGET)
        with snapshot.transaction(), suppress(MissingClass, AllocationError, CompileError):
            for key in candidate.released:
                snapshot.set_allocation(key, None)
            for key in candidate.evicted:
                snapshot.remove_pod(key)
            pod_info = self.pod_info(candidate)
            if not node_name:
                found = Ranking(pod_info, snapshot).best(lambda node: pod_info.try_node(node, budget))
                return "" if isinstance(found, Counter) else found[0].name
            if isinstance(pod_info.try_node(snapshot.nodes[node_name], budget), NodeFit):
                for name in pod_info.devices.widest_demand.risky_nodes:  # an error there would still stop the pod
                    pod_info.try_node(snapshot.nodes[name], budget)
                return node_name
        return ""

    def no_node(self, statuses: Counter[Status]) -> Outcome:
        """The outcome for a pod that every node has refused."""
        verdict = Verdict.UNDECIDED if OUT_OF_STEPS in statuses else Verdict.DOES_NOT_FIT
        messages = Counter[str]()
        for status, number in statuses.items():
            messages[status.message] += number
        counts = ", ".join(f"{number} {message}" for message, number in sorted(messages.items()))
        nodes = len(self.snapshot.nodes)
        message = f"0/{nodes} nodes are available: {counts}" if nodes else "there are no nodes"
        return Outcome(verdict, message, misses=statuses)

    def _trying(self, pod_info: PodInfo, hurry: bool) -> Callable[[NodeInfo], NodeFit | Status]:
        tried = count()

        def try_briefly(node: NodeInfo) -> NodeFit | Status:
            answer = pod_info.try_node(node, min(self.budget, _HURRIED_STEPS))
            if answer is OUT_OF_STEPS or next(tried) == _HURRIED_NODES:
                raise TakesLong
            return answer

        return try_briefly if hurry else lambda node: pod_info.try_node(node, self.budget)

    def _ranking(self, signature: bytes, pod: Pod, claims: Mapping[str, ResourceClaim], hurry: bool) -> Ranking:
        if self._additions is not self.snapshot.additions:
            self._rankings, self._additions = {}, self.snapshot.additions
        if not (ranking := self._rankings.pop(signature, None)):
            if hurry:
                raise TakesLong  # its selectors may have to see every device
            ranking = Ranking(self.pod_info(Candidate.of(pod, claims)), self.snapshot)
            if len(self._rankings) == _MOST_RANKINGS:
                del self._rankings[next(iter(self._rankings))]
        self._rankings[signature] = ranking
        return ranking

    def _fits(
        self, pod: Pod, claims: Mapping[str, ResourceClaim], pending: list[ResourceClaim], node: NodeInfo, fit: NodeFit
    ) -> Outcome:
        extended = None
        if fit.mappings:
            claim = claim_for_extended_resources(pod, fit.demand.claims[-1], self.snapshot.claims)
            extended = ExtendedClaim(claim, fit.mappings)
            claims, pending = {**claims, EXTENDED_RESOURCES: claim}, [*pending, claim]
        names, view = [claim.full_name for claim in pending], self.snapshot.inventory.view(node.name)
        fresh = dict(zip(names, allocations(fit.demand, view, fit.solution, names), strict=True))
        by_entry = {entry: claim.status.allocation or fresh[claim.full_name] for entry, claim in claims.items()}
        return Outcome(Verdict.FITS, node=node.name, allocations=by_entry, claims=claims, extended=extended, fit=fit)
