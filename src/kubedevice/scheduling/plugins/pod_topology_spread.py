"""Spreads pods over zones, hosts or any other node label."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial, reduce
from operator import and_
from typing import NamedTuple

from msgspec.structs import replace

from kubedevice.model.claims import ResourceClaim
from kubedevice.model.codec import content_key
from kubedevice.model.core import (
    HOSTNAME,
    Pod,
    PodSpec,
    TopologySpreadConstraint,
)
from kubedevice.model.labels import LabelSelector, LabelTerm
from kubedevice.model.phrases import counted
from kubedevice.model.policy import Service
from kubedevice.model.workloads import ReplicaSet, StatefulSet, Workload
from kubedevice.scheduling.candidate import Candidate, Change, FixKind
from kubedevice.scheduling.interface import MAX_SCORE, Explanation, Plugin, Scores, regrouped, split
from kubedevice.scheduling.listers import Listers
from kubedevice.scheduling.outcome import Status
from kubedevice.scheduling.plugins.node_affinity import is_selected, required_affinity
from kubedevice.scheduling.plugins.taint_toleration import heeded, untolerated
from kubedevice.scheduling.snapshot import NodeInfo, NodeSet, Snapshot, union
from kubedevice.scheduling.topology import BY_NODE, NO_POD, DomainCounts, PodIndex, PodQuery

_SYSTEM_DEFAULTS = (
    TopologySpreadConstraint(3, HOSTNAME, "ScheduleAnyway"),
    TopologySpreadConstraint(5, "topology.kubernetes.io/zone", "ScheduleAnyway"),
)
SKEWED = Status("node(s) didn't match pod topology spread constraints", resolvable=True)
_UNLABELLED = Status(f"{SKEWED.message} (missing required label)")
_SPREADING: dict[tuple[str, str], type[Workload] | None] = {
    ("apps/v1", "ReplicaSet"): ReplicaSet,
    ("apps/v1", "StatefulSet"): StatefulSet,
    ("v1", "ReplicationController"): None,
}
_OF_ONE_POD = ("statefulset.kubernetes.io/pod-name", "apps.kubernetes.io/pod-index")


class _Constraint(NamedTuple):
    given: TopologySpreadConstraint
    counts: DomainCounts
    matches_itself: bool
    domains: int

    def least(self) -> int:
        """The number of pods in the emptiest domain, or 0 while there are fewer domains than `minDomains`."""
        return min(self.counts.by_count) if self.domains >= (self.given.min_domains or 1) else 0

    def most(self) -> int:
        """How many pods a domain may have and still take this one."""
        return self.least() + self.given.max_skew - self.matches_itself


class _Eligible:
    """The nodes whose pods count under a constraint's inclusion policies. Many pods agree in them."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._known: dict[bytes, NodeSet] = {}

    def nodes(self, spec: PodSpec, constraint: TopologySpreadConstraint) -> NodeSet:
        by_labels, by_taints = constraint.node_affinity_policy != "Ignore", constraint.node_taints_policy == "Honor"
        key = content_key((by_labels and (spec.node_selector, required_affinity(spec)), by_taints and spec.tolerations))
        if key not in self._known:
            spec = heeded(spec, self._snapshot.configuration)
            self._known[key] = union(
                each.bit
                for each in self._snapshot.nodes.values()
                if (not by_labels or is_selected(each.node, spec)) and not (by_taints and untolerated(each.node, spec))
            )
        return self._known[key]


class PodTopologySpread(Plugin):
    """Enforces a pod's `topologySpreadConstraints`, and scores by the soft ones.

    A pod that has none is spread softly among the pods of its Services and of its ReplicaSet or StatefulSet.
    """

    weight = 2

    @staticmethod
    def sign(pod: Pod, claims: Sequence[ResourceClaim]) -> object:
        spec, meta = pod.spec, pod.metadata
        if not meta.labels and not spec.topology_spread_constraints:
            return None
        nodes = spec.node_selector, required_affinity(spec), spec.tolerations
        return spec.topology_spread_constraints, nodes, meta.namespace, meta.labels, pod.controller

    def set_up(self) -> None:
        pod, given = self.candidate.pod, self.spec.topology_spread_constraints
        # With the system's defaults, a node that has no zone is still spread by host.
        self._needs_all_labels = bool(given) or self.profile.default_constraints is not None
        if not given and (selector := _default_selector(pod, self.snapshot.listers)):
            defaults = (
                _SYSTEM_DEFAULTS if self.profile.default_constraints is None else self.profile.default_constraints
            )
            given = tuple(replace(each, label_selector=selector, match_label_keys=()) for each in defaults)
        self._hard, _ = self._constraints([each for each in given if each.when_unsatisfiable == "DoNotSchedule"], False)
        self._soft, self._scored = self._constraints(
            [x for x in given if x.when_unsatisfiable != "DoNotSchedule"], True
        )
        self.skips_filter, self.skips_score = not self._hard, not self._soft

    def _constraints(self, given: list[TopologySpreadConstraint], is_soft: bool) -> tuple[list[_Constraint], NodeSet]:
        pod, snapshot, labelled, found = self.candidate.pod, self.snapshot, self.snapshot.all_nodes, []
        for each in given if self._needs_all_labels else ():
            labelled &= snapshot.shared(PodIndex).topology(each.topology_key).labelled
        for each in given:
            labels = pod.metadata.labels
            own = tuple(LabelTerm(key, "=", (labels[key],)) for key in each.match_label_keys if key in labels)
            terms = each.label_selector.terms() + own if each.label_selector else None
            query = PodQuery(frozenset([pod.namespace]), terms, skips_terminating=True) if terms else NO_POD
            if is_soft and each.topology_key == HOSTNAME:
                eligible, key = labelled & snapshot.shared(PodIndex).topology(HOSTNAME).labelled, BY_NODE
            else:
                eligible, key = labelled & snapshot.shared(_Eligible).nodes(self.spec, each), each.topology_key
            counts = snapshot.shared(PodIndex).counts(query, key, eligible)
            matches_itself = terms is not None and all(term.matches(labels) for term in terms)
            found.append(_Constraint(each, counts, matches_itself, 0 if is_soft else counts.topology.count(eligible)))
        return found, labelled

    def filter(self, node: NodeInfo) -> Status | None:
        for each in self._hard:
            if not node.bit & each.counts.topology.labelled:
                return _UNLABELLED
            if len(each.counts.near(node)) > each.most():
                return SKEWED
        return None

    def refusals(self, nodes: NodeSet) -> Iterator[tuple[NodeSet, Status]]:
        for each in self._hard:
            yield nodes & ~each.counts.topology.labelled, _UNLABELLED
            most = each.most()
            yield union(having for count, having in each.counts.by_count.items() if count > most), SKEWED

    def nodes_to_preempt_on(self, priority: int) -> NodeSet:
        return union(each.counts.hosts_below(priority) for each in self._hard)

    def limits_copies(self) -> bool:
        return any(each.matches_itself for each in self._hard)

    def labelled(self) -> NodeSet:
        """The nodes that have the labels of all the hard constraints."""
        return reduce(and_, (each.counts.topology.labelled for each in self._hard), self.snapshot.all_nodes)

    def most_copies(self, room: Mapping[str, int]) -> tuple[int, str] | None:
        """How many copies fit, given the room on some `labelled` nodes, and why if that is fewer than have room.

        With one hard constraint they stop once the emptiest domain is full, whatever their order. With several it
        depends on the order, and the answer is None.
        """
        given, counts, _, domains = self._hard[0]
        if len(self._hard) > 1 or self.snapshot.named(room) & ~counts.eligible:
            return None
        free: dict[str, int] = defaultdict(int)
        for node in self.snapshot.list_nodes(counts.eligible):
            free[counts.topology.value_of[node.name]] += room.get(node.name, 0)
        pods = {value: len(counts.pods.get(value, ())) for value in free}
        least, emptiest = min((pods[value] + free[value], value) for value in free)
        cause = f"{emptiest} stops at {counted(least, 'matching pod')}"
        if domains < (given.min_domains or 1):
            least, cause = 0, f"there are only {domains} of the {given.min_domains} domains that minDomains wants"
        total = sum(min(free[value], max(0, least + given.max_skew - pods[value])) for value in free)
        message = f"topology spread over {given.topology_key} allows a skew of {given.max_skew}, and {cause}"
        return total, message if total < sum(room.values()) else ""

    def explain(self, node: NodeInfo) -> Iterator[Explanation]:
        for each in self._hard:
            key, counts, given = each.given.topology_key, each.counts, each.given
            soften = Change(
                f"set whenUnsatisfiable: ScheduleAnyway for {key}",
                partial(_with_constraint, given, None),
                FixKind.SCHEDULE_ANYWAY,
            )
            if not node.bit & counts.topology.labelled:
                message = f"the pod is to be spread over {key}, and the node lacks that label"
                yield Explanation("topology-spread", (key, "absent"), message, [soften] if self._is_own(given) else [])
            elif (here := len(counts.near(node))) > each.most():
                emptiest = next(self.snapshot.nodes_in(counts.by_count[min(counts.by_count)])).name
                least = f"{counts.topology.value_of[emptiest]} has {each.least()}"
                if each.domains < (given.min_domains or 1):
                    least = f"there are only {each.domains} of the {given.min_domains} domains that minDomains wants"
                message = (
                    f"topology spread over {key} allows a skew of {given.max_skew}: "
                    f"{counts.topology.value_of[node.name]} has {counted(here, 'matching pod')}, and {least}"
                )
                skew = given.max_skew + here - each.most()
                widen = Change(
                    f"raise maxSkew for {key} to {skew}", partial(_with_constraint, given, skew), FixKind.RAISE_MAX_SKEW
                )
                yield Explanation("topology-spread", key, message, [widen, soften] if self._is_own(given) else [])

    def _is_own(self, constraint: TopologySpreadConstraint) -> bool:
        return constraint in self.spec.topology_spread_constraints

    def tells_apart(self, nodes: NodeSet) -> bool:
        sets = [
            self._scored,
            *(x for each in self._soft for x in (each.counts.topology.labelled, *each.counts.by_count.values())),
        ]
        return any(nodes & each not in (0, nodes) for each in sets)

    def scores(self, nodes: NodeSet) -> Scores:
        """Each matching pod in a node's domain counts against it, and more so where there are many domains."""
        scored, columns = nodes & self._scored, []
        for each in self._soft:
            topology = self.snapshot.shared(PodIndex).topology(each.given.topology_key)
            domains = topology.count(scored) + bool(scored & ~topology.labelled)
            weight = math.log((scored.bit_count() if topology.key == HOSTNAME else domains) + 2)
            columns += [(each.counts.by_count, weight), ({each.given.max_skew - 1: topology.labelled}, 1)]
        crowding = regrouped((int(total + 0.5), having) for total, having in split(scored, columns).items())
        least, most = min(crowding, default=0), max(crowding, default=0)
        scores = ((MAX_SCORE * (most + least - x) // most if most else MAX_SCORE, y) for x, y in crowding.items())
        return regrouped([*scores, (0, nodes ^ scored)])


def _default_selector(pod: Pod, listers: Listers) -> LabelSelector | None:
    """The pods among which one with no constraints is spread. Its own labels stand in for an unknown controller."""
    labels, owner = pod.metadata.labels, pod.controller
    selector = LabelSelector()
    if labels and owner and (owner.api_version, owner.kind) in _SPREADING:
        kind = _SPREADING[owner.api_version, owner.kind]
        workload = listers.get(kind, owner.name, pod.namespace) if kind else None
        shared = LabelSelector({key: value for key, value in labels.items() if key not in _OF_ONE_POD})
        selector = (workload and workload.spec.selector) or shared
    for service in listers.list(Service, pod.namespace) if labels else ():
        if service.spec.selector.items() <= labels.items():
            selector = replace(selector, match_labels=selector.match_labels | service.spec.selector)
    return selector if selector.match_labels or selector.match_expressions else None


def _with_constraint(old: TopologySpreadConstraint, max_skew: int | None, candidate: Candidate) -> Candidate:
    """With another `maxSkew`, or with None made soft."""
    soft = replace(old, when_unsatisfiable="ScheduleAnyway", min_domains=None)
    new = replace(old, max_skew=max_skew) if max_skew else soft
    constraints = tuple(new if each == old else each for each in candidate.spec.topology_spread_constraints)
    return candidate.with_spec(topology_spread_constraints=constraints)
