"""Exclusive topology, by which a JobSet or a LeaderWorkerSet gives a leader and its followers a domain of their own."""

from collections.abc import Mapping

from msgspec.structs import replace

from kubedevice.model.core import Affinity, PodAffinity, PodAffinityTerm, PodSpec
from kubedevice.model.labels import LabelRequirement, LabelSelector


def alone_in_domain(
    spec: PodSpec, level: str, key: str, value: str, *also: LabelRequirement, namespaces: LabelSelector | None = None
) -> PodSpec:
    """The pod, kept with those that have that value of the label `key`, and away from those with another."""
    own = LabelSelector(match_expressions=(LabelRequirement(key, "In", (value,)),))
    others = LabelSelector(
        match_expressions=(LabelRequirement(key, "Exists"), LabelRequirement(key, "NotIn", (value,)), *also)
    )
    near, far = (
        PodAffinityTerm(label_selector=each, topology_key=level, namespace_selector=namespaces)
        for each in (own, others)
    )
    affinity = spec.affinity or Affinity()
    together, apart = _with_term(affinity.pod_affinity, near), _with_term(affinity.pod_anti_affinity, far)
    return replace(spec, affinity=replace(affinity, pod_affinity=together, pod_anti_affinity=apart))


def following(spec: PodSpec, level: str, leader_labels: Mapping[str, str]) -> PodSpec:
    """The pod, kept in its leader's domain.

    Its controller writes a node selector once the leader is bound. This affinity admits the same nodes.
    """
    term = PodAffinityTerm(label_selector=LabelSelector(dict(leader_labels)), topology_key=level)
    affinity = spec.affinity or Affinity()
    return replace(spec, affinity=replace(affinity, pod_affinity=_with_term(affinity.pod_affinity, term)))


def _with_term(rules: PodAffinity | None, term: PodAffinityTerm) -> PodAffinity:
    rules = rules or PodAffinity()
    terms = (*rules.required_during_scheduling_ignored_during_execution, term)
    return replace(rules, required_during_scheduling_ignored_during_execution=terms)
