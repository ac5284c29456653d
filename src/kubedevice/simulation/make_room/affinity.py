"""Which pods bear on each other across nodes, by required affinity, anti-affinity or spread."""

from collections.abc import Sequence

from kubedevice.model.core import HOSTNAME, Pod, PodAffinityTerm


def required_terms(pod: Pod) -> tuple[Sequence[PodAffinityTerm], Sequence[PodAffinityTerm]]:
    """Those of its affinity for other pods, and those of its anti-affinity."""
    rules = (pod.spec.affinity.pod_affinity, pod.spec.affinity.pod_anti_affinity) if pod.spec.affinity else (None, None)
    near, far = (each.required_during_scheduling_ignored_during_execution if each else () for each in rules)
    return near, far


def looks_beyond_node(pod: Pod) -> bool:
    """Whether a pod that lands on one node may decide if this one fits on another."""
    near, far = required_terms(pod)
    is_spread = any(each.when_unsatisfiable == "DoNotSchedule" for each in pod.spec.topology_spread_constraints)
    return bool(near) or is_spread or any(each.topology_key != HOSTNAME for each in far)


def counts(pod: Pod, other: Pod) -> bool:
    """Whether a rule by which the pod looks beyond its node may select the other."""
    near, far = required_terms(pod)
    is_near = pod.namespace == other.namespace
    terms = (*near, *(each for each in far if each.topology_key != HOSTNAME))
    selectors = [x.label_selector for x in terms if is_near or x.namespaces or x.namespace_selector is not None]
    spread = pod.spec.topology_spread_constraints if is_near else ()
    selectors += (each.label_selector for each in spread if each.when_unsatisfiable == "DoNotSchedule")
    return any(each is not None and each.matches(other.metadata.labels) for each in selectors)
