"""Keeps a pod near some pods and away from others, as its affinity and theirs say."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from kubedevice.model.claims import ResourceClaim
from kubedevice.model.core import (
    HOSTNAME,
    Affinity,
    Namespace,
    Pod,
    PodAffinity,
    PodAffinityTerm,
    WeightedPodAffinityTerm,
)
from kubedevice.model.labels import LabelTerm
from kubedevice.scheduling.candidate import Candidate, Change
from kubedevice.scheduling.interface import MAX_SCORE, Explanation, Plugin, Scores, regrouped, split
from kubedevice.scheduling.listers import Listers
from kubedevice.scheduling.outcome import Status
from kubedevice.scheduling.snapshot import NodeInfo, NodeSet, Snapshot, union
from kubedevice.scheduling.topology import NO_POD, DomainCounts, PodIndex, PodQuery, QueryIndex
from kubedevice.system.caches import by_identity

_NOT_NEAR = Status("node(s) didn't match pod affinity rules")
_TOO_NEAR = Status("node(s) didn't match pod anti-affinity rules", resolvable=True)
_REPELLED = Status("node(s) didn't satisfy existing pods anti-affinity rules", resolvable=True)


class _Term(NamedTuple):
    query: PodQuery
    key: str
    sign: int
    """1 for affinity, and -1 for anti-affinity."""
    weight: int | None
    """None if it is required."""


def _terms(listers: Listers, affinity: Affinity, namespace: str, labels: dict[str, str]) -> list[_Term]:
    def query(term: PodAffinityTerm) -> PodQuery:
        if not term.label_selector:
            return NO_POD
        own = [
            LabelTerm(key, operator, (labels[key],))
            for operator, keys in (("in", term.match_label_keys), ("notin", term.mismatch_label_keys))
            for key in keys
            if key in labels
        ]
        return PodQuery(namespaces(term), tuple(sorted({*term.label_selector.terms(), *own})))

    def namespaces(term: PodAffinityTerm) -> frozenset[str] | None:
        if not (selector := term.namespace_selector):
            return frozenset(term.namespaces or [namespace])
        if not selector.terms():
            return None
        named = ((x.name, x.metadata.labels | {"kubernetes.io/metadata.name": x.name}) for x in listers.list(Namespace))
        return frozenset([*term.namespaces, *(name for name, having in named if selector.matches(having))])

    found = []
    for sign, rules in ((1, affinity.pod_affinity), (-1, affinity.pod_anti_affinity)):
        if rules:
            preferred = rules.preferred_during_scheduling_ignored_during_execution
            weighted: list[tuple[PodAffinityTerm, int | None]] = [(x.pod_affinity_term, x.weight) for x in preferred]
            weighted += ((each, None) for each in rules.required_during_scheduling_ignored_during_execution)
            found += [_Term(query(term), term.topology_key, sign, weight) for term, weight in weighted]
    return found


class _ExistingTerms:
    """The terms of the pods that are on nodes, each with the domains of the pods that have it."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._terms = by_identity(partial(_terms, snapshot.listers))
        self._owners: dict[tuple[_Term, int], DomainCounts] = {}
        self.index = QueryIndex[tuple[_Term, DomainCounts]]()
        snapshot.watch_pods(self._changed)

    def __len__(self) -> int:
        return len(self._owners)

    def of(self, pod: Pod) -> list[_Term]:
        affinity = pod.spec.affinity
        if not affinity or not (affinity.pod_affinity or affinity.pod_anti_affinity):
            return []
        return self._terms(affinity, pod.metadata.namespace, pod.metadata.labels)

    def _changed(self, pod: Pod, node: NodeInfo, sign: int) -> None:
        # A pod may have one term twice, and then it counts twice.
        for position, term in enumerate(self.of(pod)):
            if (term, position) not in self._owners:
                topology = self._snapshot.shared(PodIndex).topology(term.key)
                owners = self._owners[term, position] = DomainCounts(topology, self._snapshot.all_nodes)
                self.index.add(term.query, (term, owners))
            self._owners[term, position].add(pod, node, sign)


class InterPodAffinity(Plugin):
    """Enforces required pod affinity and anti-affinity, that of running pods included, and scores by the preferred."""

    weight = 2

    @staticmethod
    def sign(pod: Pod, claims: Sequence[ResourceClaim]) -> object:
        affinity = pod.spec.affinity
        return affinity and (affinity.pod_affinity, affinity.pod_anti_affinity), pod.namespace, pod.metadata.labels

    def set_up(self) -> None:
        pod, self._existing = self.candidate.pod, self.snapshot.shared(_ExistingTerms)
        terms = self._existing.of(pod)
        near = [each for each in terms if each.weight is None and each.sign > 0]
        # Only a pod that matches all the required affinity terms counts for any of them.
        scopes = [each.query.namespaces for each in near if each.query.namespaces is not None]
        wanted = PodQuery(frozenset.intersection(*scopes) if scopes else None, sum((x.query.terms for x in near), ()))
        self._wanted, self._wants_itself = wanted, wanted.matches(pod)
        self._near = [self._counts(wanted, each.key) for each in near]
        self._apart = [self._counts(x.query, x.key) for x in terms if x.weight is None and x.sign < 0]
        self._preferred = [(self._counts(x.query, x.key), x.sign * x.weight) for x in terms if x.weight]
        self._terms_seen = -1

    def _counts(self, query: PodQuery, key: str) -> DomainCounts:
        return self.snapshot.shared(PodIndex).counts(query, key)

    def pre_filter(self) -> None:
        if self._terms_seen != len(self._existing):
            self._terms_seen, profile = len(self._existing), self.profile
            theirs = list(self._existing.index.matching(self.candidate.pod))
            self._repelling = [owners for term, owners in theirs if term.weight is None and term.sign < 0]
            weights = (
                (owners, x.sign * (x.weight or profile.hard_pod_affinity_weight * (x.sign > 0))) for x, owners in theirs
            )
            is_heeded = self._preferred or not profile.ignores_preferred_terms_of_existing_pods
            self._scoring = self._preferred + [each for each in weights if each[1] and is_heeded]

    def _is_first(self) -> bool:
        """A pod that wants to be near its own kind may be the first of them."""
        return self._wants_itself and not any(any(each.by_count) for each in self._near)

    def filter(self, node: NodeInfo) -> Status | None:
        return next((status for nodes, status in self.refusals(node.bit) if nodes & node.bit), None)

    def refusals(self, nodes: NodeSet) -> Iterator[tuple[NodeSet, Status]]:
        for each in self._near:
            yield nodes & ~(each.topology.labelled if self._is_first() else each.occupied()), _NOT_NEAR
        yield from ((each.occupied(), _TOO_NEAR) for each in self._apart)
        yield from ((each.occupied(), _REPELLED) for each in self._repelling)

    def nodes_to_preempt_on(self, priority: int) -> NodeSet:
        return union(each.hosts_below(priority) for each in (*self._near, *self._apart, *self._repelling))

    def explain(self, node: NodeInfo) -> Iterator[Explanation]:
        def where(counts: DomainCounts) -> str:
            key = counts.topology.key
            return "on the node" if key == HOSTNAME else f"in {key}={counts.topology.value_of[node.name]}"

        def who(counts: DomainCounts) -> str:
            return f"pod {'/'.join(min(counts.near(node)))}"

        def preferring(field: str, what: str) -> list[Change]:
            return [Change(f"make the pod's {what} preferred, not required", partial(_preferring, field))]

        for each in self._near:
            key, wanted = each.topology.key, ",".join(map(str, self._wanted.terms)) or "its selector"
            if not node.bit & each.topology.labelled:
                message = f"the pod's affinity goes by {key}, and the node lacks that label"
            elif not each.near(node) and not self._is_first():
                message = f"the pod's affinity wants a pod with {wanted}, and there is none {where(each)}"
            else:
                continue
            yield Explanation("pod-affinity", key, message, preferring("pod_affinity", "podAffinity"))
        for each in self._apart:
            if each.near(node):
                message = f"the pod's anti-affinity keeps it from {who(each)}, which is {where(each)}"
                fixes = preferring("pod_anti_affinity", "podAntiAffinity")
                yield Explanation("pod-anti-affinity", each.topology.key, message, fixes)
        for each in self._repelling:
            if each.near(node):
                message = f"{who(each)}, which is {where(each)}, has an anti-affinity for this pod"
                yield Explanation("pod-anti-affinity", (each.topology.key, "theirs"), message)

    def tells_apart(self, nodes: NodeSet) -> bool:
        return any(nodes & x not in (0, nodes) for each, _ in self._scoring for x in each.by_count.values())

    def scores(self, nodes: NodeSet) -> Scores:
        totals = split(nodes, ((counts.by_count, weight) for counts, weight in self._scoring))
        least, span = min(totals), max(totals) - min(totals)
        return regrouped((int(MAX_SCORE * ((x - least) / span)) if span else 0, y) for x, y in totals.items())


def _preferring(field: str, candidate: Candidate) -> Candidate:
    affinity = candidate.spec.affinity or Affinity()
    rules: PodAffinity = getattr(affinity, field)
    softened = (WeightedPodAffinityTerm(100, x) for x in rules.required_during_scheduling_ignored_during_execution)
    preferred = (*rules.preferred_during_scheduling_ignored_during_execution, *softened)
    return candidate.with_spec(affinity=replace(affinity, **{field: PodAffinity((), preferred)}))
