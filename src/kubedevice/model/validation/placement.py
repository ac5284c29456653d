"""Validation of a pod's affinity, topology spread and host ports, and of disruption budgets."""

from collections.abc import Iterator

from kubedevice.model import names
from kubedevice.model.core import Affinity, Pod, PodAffinityTerm, PodSpec, TopologySpreadConstraint
from kubedevice.model.labels import LabelRequirement, LabelSelector
from kubedevice.model.policy import DisruptionBudgetSpec
from kubedevice.model.problems import FieldPath, duplicate, forbidden, invalid, required, unsupported
from kubedevice.model.validation import rules
from kubedevice.model.validation.rules import Problems

PREEMPTION_POLICIES = ("Never", "PreemptLowerPriority")
_SPREAD_ACTIONS = ("DoNotSchedule", "ScheduleAnyway")
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def pod_spec(path: FieldPath, spec: PodSpec) -> Problems:
    if spec.topology_spread_constraints:
        yield from spread_constraints((*path, "topologySpreadConstraints"), spec.topology_spread_constraints)
    if spec.preemption_policy:
        yield from rules.optional_choice((*path, "preemptionPolicy"), spec.preemption_policy, PREEMPTION_POLICIES)
    yield from _ports(path, spec)


def _weight(path: FieldPath, weight: int) -> Problems:
    if not 1 <= weight <= 100:
        yield invalid((*path, "weight"), weight, "must be in the range 1-100")


def affinity(path: FieldPath, given: Affinity) -> Problems:
    """All but the required node affinity."""
    nodes = given.node_affinity
    for index, liked in enumerate(nodes.preferred_during_scheduling_ignored_during_execution if nodes else ()):
        here = (*path, "nodeAffinity", _PREFERRED, index)
        yield from _weight(here, liked.weight)
        for position, each in enumerate(liked.preference.match_expressions):
            found = rules.label_requirement((*here, "preference", "matchExpressions", position), each)
            yield from (problem for problem in found if isinstance(problem.path[-1], str))  # any value may be preferred
        for position, each in enumerate(liked.preference.match_fields):
            yield from rules.field_requirement((*here, "preference", "matchFields", position), each)
    for field, pods in (("podAffinity", given.pod_affinity), ("podAntiAffinity", given.pod_anti_affinity)):
        for index, weighted in enumerate(pods.preferred_during_scheduling_ignored_during_execution if pods else ()):
            yield from _weight((*path, field, _PREFERRED, index), weighted.weight)
    for where, term in _pod_terms(path, given):
        yield from _term(where, term)


def _pod_terms(path: FieldPath, given: Affinity) -> Iterator[tuple[FieldPath, PodAffinityTerm]]:
    for field, pods in (("podAffinity", given.pod_affinity), ("podAntiAffinity", given.pod_anti_affinity)):
        for index, term in enumerate(pods.required_during_scheduling_ignored_during_execution if pods else ()):
            yield (*path, field, _REQUIRED, index), term
        for index, weighted in enumerate(pods.preferred_during_scheduling_ignored_during_execution if pods else ()):
            yield (*path, field, _PREFERRED, index, "podAffinityTerm"), weighted.pod_affinity_term


def _label_keys(path: FieldPath, keys: tuple[str, ...], selector: LabelSelector | None) -> Problems:
    if keys and not selector:
        yield forbidden(path, "must not be specified when labelSelector is not set")
    for index, key in enumerate(keys):
        yield from rules.name((*path, index), key, names.label_key)


def _term(path: FieldPath, term: PodAffinityTerm) -> Problems:
    yield from rules.label_selector((*path, "labelSelector"), term.label_selector)
    yield from rules.label_selector((*path, "namespaceSelector"), term.namespace_selector)
    yield from rules.name((*path, "topologyKey"), term.topology_key, names.label_key)
    for index, namespace in enumerate(term.namespaces):
        yield from rules.name((*path, "namespaces", index), namespace, names.dns_label)
    yield from _label_keys((*path, "matchLabelKeys"), term.match_label_keys, term.label_selector)
    yield from _label_keys((*path, "mismatchLabelKeys"), term.mismatch_label_keys, term.label_selector)
    for index, key in enumerate(term.match_label_keys):
        if key in term.mismatch_label_keys:
            yield invalid((*path, "matchLabelKeys", index), key, "exists in both matchLabelKeys and mismatchLabelKeys")


def spread_constraints(path: FieldPath, constraints: tuple[TopologySpreadConstraint, ...]) -> Problems:
    yield from rules.unique(path, (f"{{{each.topology_key}, {each.when_unsatisfiable}}}" for each in constraints))
    for index, each in enumerate(constraints):
        here = (*path, index)
        yield from rules.at_least((*here, "maxSkew"), each.max_skew, 1)
        yield from rules.name((*here, "topologyKey"), each.topology_key, lambda _: "")
        if each.when_unsatisfiable not in _SPREAD_ACTIONS:
            yield unsupported((*here, "whenUnsatisfiable"), each.when_unsatisfiable, _SPREAD_ACTIONS)
        yield from rules.label_selector((*here, "labelSelector"), each.label_selector)
        yield from rules.optional_choice((*here, "nodeAffinityPolicy"), each.node_affinity_policy, ("Honor", "Ignore"))
        yield from rules.optional_choice((*here, "nodeTaintsPolicy"), each.node_taints_policy, ("Honor", "Ignore"))
        yield from _label_keys((*here, "matchLabelKeys"), each.match_label_keys, each.label_selector)
        if each.min_domains is not None:
            yield from rules.at_least((*here, "minDomains"), each.min_domains, 1)
            if each.when_unsatisfiable != "DoNotSchedule":
                yield invalid((*here, "minDomains"), each.min_domains, "needs whenUnsatisfiable: DoNotSchedule")


def _ports(path: FieldPath, spec: PodSpec) -> Problems:
    for field, containers in (("initContainers", spec.init_containers), ("containers", spec.containers)):
        for index, container in enumerate(containers):
            for position, port in enumerate(container.ports):
                here = (*path, field, index, "ports", position)
                if not port.container_port:
                    yield required((*here, "containerPort"))
                for name, number in (("containerPort", port.container_port), ("hostPort", port.host_port)):
                    if not 0 <= number <= 65535:
                        yield invalid((*here, name), number, "must be between 1 and 65535, inclusive")
                yield from rules.optional_choice((*here, "protocol"), port.protocol, ("SCTP", "TCP", "UDP"))
                if field == "containers" and spec.host_network and port.host_port not in (0, port.container_port):
                    yield invalid((*here, "hostPort"), port.host_port, "must match `containerPort` with `hostNetwork`")
    yield from _repeated_host_ports(path, spec, False)


def _repeated_host_ports(path: FieldPath, spec: PodSpec, is_defaulted: bool) -> Problems:
    """Each init container is checked on its own."""
    shared: set[str] = set()
    for field, containers in (("initContainers", spec.init_containers), ("containers", spec.containers)):
        for index, container in enumerate(containers):
            taken = shared if field == "containers" else set()
            for position, port in enumerate(container.ports):
                if number := port.host_port or port.container_port * is_defaulted:
                    if (text := f"{port.protocol or 'TCP'}/{port.host_ip}/{number}") in taken:
                        yield duplicate((*path, field, index, "ports", position, "hostPort"), text)
                    taken.add(text)


def new_pod(pod: Pod) -> Problems:
    """What shows only as a pod is created, once the API server has filled in its host ports and selectors."""
    spec, labels = pod.spec, pod.metadata.labels
    if spec.host_network:
        written = set(_repeated_host_ports(("spec",), spec, False))
        yield from (each for each in _repeated_host_ports(("spec",), spec, True) if each not in written)
    terms: list[tuple[FieldPath, PodAffinityTerm | TopologySpreadConstraint]] = [
        *_pod_terms(("spec", "affinity"), spec.affinity or Affinity()),
        *((("spec", "topologySpreadConstraints", i), each) for i, each in enumerate(spec.topology_spread_constraints)),
    ]
    for path, term in terms:
        for index, key in enumerate(term.match_label_keys):
            if term.label_selector and key in labels and _has_key(term.label_selector, key, labels[key]):
                yield invalid((*path, "matchLabelKeys", index), key, "exists in both matchLabelKeys and labelSelector")


def _has_key(selector: LabelSelector, key: str, value: str) -> bool:
    """The expression that the API server adds does not count, since a copy of a stored pod has it."""
    others = (each for each in selector.match_expressions if each != LabelRequirement(key, "In", (value,)))
    return key in selector.match_labels or any(each.key == key for each in others)


def disruption_budget(spec: DisruptionBudgetSpec) -> Problems:
    yield from rules.label_selector(("spec", "selector"), spec.selector)
    if spec.min_available is not None and spec.max_unavailable is not None:
        yield forbidden(("spec",), "minAvailable and maxUnavailable cannot be both set")
    yield from rules.count_or_percentage(("spec", "minAvailable"), spec.min_available)
    yield from rules.count_or_percentage(("spec", "maxUnavailable"), spec.max_unavailable)
