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
from kubedevice.model.labels import LabelSelector, LabelTerm
from kubedevice.model.phrases import some
from kubedevice.scheduling.candidate import Candidate, Change, FixKind
from kubedevice.scheduling.interface import MAX_SCORE, Explanation, Plugin, Scores, regrouped, split
from kubedevice.scheduling.outcome import NOT_EVALUATED, Outcome, Status, Verdict
from kubedevice.scheduling.snapshot import NodeInfo, NodeSet, Snapshot, is_assumed, union
from kubedevice.scheduling.topology import NO_POD, DomainCounts, PodIndex, PodQuery, QueryIndex
from kubedevice.system.caches import by_identity

_NAME_LABEL = "kubernetes.io/metadata.name"
_NOT_NEAR = Status("node(s) didn't match pod affinity rules")
_TOO_NEAR = Status("node(s) didn't match pod anti-affinity rules", resolvable=True)
_REPELLED = Status("node(s) didn't satisfy existing pods anti-affinity rules", resolvable=True)
AFFINITY_STATUSES = (_NOT_NEAR, _TOO_NEAR, _REPELLED)


class _Term(NamedTuple):
    query: PodQuery
    key: str
    sign: int
    """1 for affinity, and -1 for anti-affinity."""
    weight: int | None
    """None if it is required."""
    perhaps: PodQuery
    """The further pods that it selects if the namespaces that the input lacks have the right labels."""


class _Namespaces:
    """The labels of the namespaces, as far as they are known."""

    def __init__(self, snapshot: Snapshot) -> None:
        every = snapshot.listers.list(Namespace)
        self._labels = {each.name: each.metadata.labels | {_NAME_LABEL: each.name} for each in every}
        describes_cluster = not all(is_assumed(each.node) for each in snapshot.nodes.values())
        self._unknown = [x.name for x in every if describes_cluster and is_assumed(x) and not x.metadata.uid]

    def selected(self, selector: LabelSelector) -> set[str]:
        terms = selector.terms()
        return {name for name, labels in self._labels.items() if all(each.matches(labels) for each in terms)}

    def in_doubt(self, selector: LabelSelector) -> set[str]:
        """Those for which the answer rests on labels that the input lacks."""
        by_name = [each for each in selector.terms() if each.key == _NAME_LABEL]
        unknown = self._unknown if len(by_name) < len(selector.terms()) else ()
        return {name for name in unknown if all(each.matches({_NAME_LABEL: name}) for each in by_name)}


def _terms(known: _Namespaces, widens: bool, affinity: Affinity, namespace: str, labels: dict[str, str]) -> list[_Term]:
    def queries(term: PodAffinityTerm) -> tuple[PodQuery, PodQuery]:
        if not (selector := term.label_selector):
            return NO_POD, NO_POD
        # The API server adds these to the selector once, so a pod that is relabelled keeps its first value.
        merged = {each.key for each in selector.match_expressions}
        own = [
            LabelTerm(key, operator, (labels[key],))
            for operator, keys in (("in", {*term.match_label_keys} - merged), ("notin", term.mismatch_label_keys))
            for key in keys
            if key in labels
        ]
        terms, named = tuple(sorted({*selector.terms(), *own})), frozenset(term.namespaces)
        if not (scope := term.namespace_selector):
            return PodQuery(named or frozenset([namespace]), terms), NO_POD
        if not scope.terms() or (widens and scope.matches({})):
            return PodQuery(None, terms), NO_POD
        in_doubt = frozenset(known.in_doubt(scope) - named)
        return PodQuery(named | known.selected(scope), terms), PodQuery(in_doubt, terms) if in_doubt else NO_POD

    found = []
    for sign, rules in ((1, affinity.pod_affinity), (-1, affinity.pod_anti_affinity)):
        if rules:
            preferred = rules.preferred_during_scheduling_ignored_during_execution
            weighted: list[tuple[PodAffinityTerm, int | None]] = [(x.pod_affinity_term, x.weight) for x in preferred]
            weighted += ((each, None) for each in rules.required_during_scheduling_ignored_during_execution)
            for term, weight in weighted:
                query, perhaps = queries(term)
                found.append(_Term(query, term.topology_key, sign, weight, NO_POD if weight else perhaps))
    return found


class _ExistingTerms:
    """The terms of the pods that are on nodes, each with the domains of the pods that have it."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._terms = by_identity(partial(_terms, snapshot.shared(_Namespaces), False))
        self._owners: dict[tuple[_Term, int], DomainCounts] = {}
        self.count = 0
        self.index = QueryIndex[tuple[_Term, DomainCounts]]()
        self.perhaps_repelling = QueryIndex[DomainCounts]()
        snapshot.watch_pods(self._changed)

    def _changed(self, pod: Pod, node: NodeInfo, sign: int) -> None:
        affinity = pod.spec.affinity
        if not affinity or not (affinity.pod_affinity or affinity.pod_anti_affinity):
            return
        # A pod may have one term twice, and then it counts twice.
        for position, term in enumerate(self._terms(affinity, pod.metadata.namespace, pod.metadata.labels)):
            if (term, position) not in self._owners:
                topology = self._snapshot.shared(PodIndex).topology(term.key)
                owners = self._owners[term, position] = DomainCounts(topology, self._snapshot.all_nodes)
                self.count += 1
                self.index.add(term.query, (term, owners))
                if term.sign < 0 and term.perhaps != NO_POD:
                    self.perhaps_repelling.add(term.perhaps, owners)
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
        known, widens = (
            self.snapshot.shared(_Namespaces),
            self.snapshot.configuration.release.widens_namespace_selectors,
        )
        terms = _terms(known, widens, self.spec.affinity or Affinity(), pod.namespace, pod.metadata.labels)
        self._perhaps = [self._counts(x.perhaps, x.key) for x in terms if x.perhaps != NO_POD]
        near = [each for each in terms if each.weight is None and each.sign > 0]
        # Only a pod that matches all the required affinity terms counts for any of them.
        scopes = [each.query.namespaces for each in near if each.query.namespaces is not None]
        wanted = PodQuery(frozenset.intersection(*scopes) if scopes else None, sum((x.query.terms for x in near), ()))
        self._wanted, self._wants_itself = wanted, wanted.matches(pod)
        self._near = [self._counts(wanted, each.key) for each in near]
        apart = [each for each in terms if each.weight is None and each.sign < 0]
        self._apart = [self._counts(each.query, each.key) for each in apart]
        self._repels_itself = any(each.query.matches(pod) for each in apart)
        self._preferred = [(self._counts(x.query, x.key), x.sign * x.weight) for x in terms if x.weight]
        self._terms_seen = -1

    def _counts(self, query: PodQuery, key: str) -> DomainCounts:
        return self.snapshot.shared(PodIndex).counts(query, key)

    def pre_filter(self) -> Outcome | None:
        if self._terms_seen != self._existing.count:
            self._terms_seen, profile = self._existing.count, self.profile
            theirs = list(self._existing.index.matching(self.candidate.pod))
            self._repelling = [owners for term, owners in theirs if term.weight is None and term.sign < 0]
            weights = (
                (owners, x.sign * (x.weight or profile.hard_pod_affinity_weight * (x.sign > 0))) for x, owners in theirs
            )
            is_heeded = self._preferred or not profile.ignores_preferred_terms_of_existing_pods
            self._scoring = self._preferred + [each for each in weights if each[1] and is_heeded]
            self.is_idle = not (self._near or self._apart or self._repelling or self._scoring)
            self._perhaps_repelling = list(self._existing.perhaps_repelling.matching(self.candidate.pod))
        return self._doubt() if self._perhaps or self._perhaps_repelling else None

    def _doubt(self) -> Outcome | None:
        """The outcome if a required term may or may not apply, by the labels of a namespace that the input lacks."""
        names = {name for each in self._perhaps for pods in each.pods.values() for name, _ in pods}
        if any(each.occupied() for each in self._perhaps_repelling):
            names.add(self.candidate.pod.namespace)
        if not names:
            return None
        message = f"a pod affinity's namespaceSelector needs the labels of the Namespace {some(sorted(names))}"
        return Outcome(
            Verdict.UNDECIDED, f"{message}, which the input lacks; add it, or use --live", code=NOT_EVALUATED
        )

    def _is_first(self) -> bool:
        """A pod that wants to be near its own kind may be the first of them."""
        return self._wants_itself and not any(any(each.by_count) for each in self._near)

    def filter(self, node: NodeInfo) -> Status | None:
        return next((status for nodes, status in self.refusals(node.bit) if nodes & node.bit), None)

    def refusals(self, nodes: NodeSet) -> Iterator[tuple[NodeSet, Status]]:
        for each in self._near:
            yield nodes & ~(each.topology.labelled if self._is_first() else each.occupied()), _NOT_NEAR
        for each in self._apart:
            yield each.occupied(), _TOO_NEAR
        if self._repelling and not (self.snapshot.nominated and self._is_skipped()):
            yield from ((each.occupied(), _REPELLED) for each in self._repelling)

    def _is_skipped(self) -> bool:
        """kube-scheduler skips this filter unless the pod has a required term, or a bound pod repels it."""
        if self._near or self._apart:
            return False
        snapshot = self.snapshot
        repelling = (key for each in self._repelling for pods in each.pods.values() for key in pods)
        return all(key in snapshot.nominated.get(snapshot.node_of[key].name, ()) for key in repelling)

    def nodes_to_preempt_on(self, priority: int) -> NodeSet:
        return union(each.hosts_below(priority) for each in (*self._near, *self._apart, *self._repelling))

    def nodes_affected_by(self, changed: NodeSet) -> NodeSet:
        if self._near or self._perhaps or self._perhaps_repelling:
            return self.snapshot.all_nodes
        return union(each.topology.spanning(changed) for each in (*self._apart, *self._repelling))

    def limits_copies(self) -> bool:
        return bool(self._near or self._apart)

    def allows_one_copy_a_node(self) -> bool:
        nodes = self.snapshot.all_nodes
        is_by_node = all(each.topology.count(nodes) == nodes.bit_count() for each in self._apart)
        return self._repels_itself and is_by_node and not self._near

    def explain(self, node: NodeInfo) -> Iterator[Explanation]:
        def where(counts: DomainCounts) -> str:
            key = counts.topology.key
            return "on the node" if key == HOSTNAME else f"in {key}={counts.topology.value_of[node.name]}"

        def who(counts: DomainCounts) -> str:
            return f"pod {'/'.join(min(counts.near(node)))}"

        def preferring(field: str, what: str) -> list[Change]:
            return [
                Change(
                    f"make the pod's {what} preferred, not required",
                    partial(_preferring, field),
                    FixKind.PREFER_POD_AFFINITY,
                )
            ]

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
    edited = candidate.with_spec(affinity=replace(affinity, **{field: PodAffinity((), preferred)}))
    return edited._replace(shares_affinity=bool(candidate.pod.controller))
