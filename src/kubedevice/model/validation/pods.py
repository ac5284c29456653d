"""Validation of pods and nodes, as far as it bears on devices."""

from collections.abc import Collection

from kubedevice.model import names
from kubedevice.model.core import Container, NodeSpec, PodSpec, Resources, Toleration
from kubedevice.model.problems import (
    FieldPath,
    MapKey,
    did_you_mean,
    duplicate,
    forbidden,
    invalid,
    not_found,
    required,
    unsupported,
)
from kubedevice.model.quantity import NANO
from kubedevice.model.validation import placement, rules, storage
from kubedevice.model.validation.rules import Problems
from kubedevice.model.workloads import Workload

_NODE_TAINT_EFFECTS = ("NoExecute", "NoSchedule", "PreferNoSchedule")
_TOLERATION_OPERATORS = ("Equal", "Exists", "Gt", "Lt")
_PULL_POLICIES = ("Always", "IfNotPresent", "Never")
_STANDARD_RESOURCES = ("cpu", "memory", "ephemeral-storage")


def node_spec(spec: NodeSpec) -> Problems:
    yield from rules.unique(("spec", "taints"), (f"{taint.key}:{taint.effect}" for taint in spec.taints))
    for index, taint in enumerate(spec.taints):
        yield from rules.name(("spec", "taints", index, "key"), taint.key, names.label_key)
        yield from rules.optional_name(("spec", "taints", index, "value"), taint.value, names.label_value)
        if taint.effect not in _NODE_TAINT_EFFECTS:
            yield unsupported(("spec", "taints", index, "effect"), taint.effect, _NODE_TAINT_EFFECTS)


def workload(obj: Workload) -> Problems:
    path, spec = obj.pod_source
    counts = {"replicas": spec.replicas, "parallelism": spec.parallelism, "completions": spec.completions or 0}
    for field, count in counts.items():
        yield from rules.at_least((*path, field), count, 0)
    yield from rules.label_selector((*path, "selector"), spec.selector)
    yield from rules.labels_and_annotations((*path, "template", "metadata"), spec.template.metadata)
    yield from pod_spec((*path, "template", "spec"), spec.template.spec)
    yield from rules.at_least((*path, "ordinals", "start"), spec.ordinals.start, 0)
    for index, template in enumerate(spec.volume_claim_templates):
        yield from storage.claim_spec((*path, "volumeClaimTemplates", index, "spec"), template.spec)


def pod_spec(path: FieldPath, spec: PodSpec) -> Problems:
    if not spec.containers:
        yield required((*path, "containers"))
    claims = {entry.name: entry for entry in spec.resource_claims}
    yield from rules.unique((*path, "resourceClaims"), [entry.name for entry in spec.resource_claims], "name")
    for index, entry in enumerate(spec.resource_claims):
        here = (*path, "resourceClaims", index)
        sources = {
            "resourceClaimName": entry.resource_claim_name,
            "resourceClaimTemplateName": entry.resource_claim_template_name,
        }
        yield from rules.name((*here, "name"), entry.name, names.dns_label)
        yield from rules.exactly_one(here, **sources)
        for field, name in sources.items():
            yield from rules.optional_name((*here, field), name, names.dns_subdomain)
    seen = set()
    for field, containers in (("initContainers", spec.init_containers), ("containers", spec.containers)):
        for index, container in enumerate(containers):
            if container.name in seen:
                yield duplicate((*path, field, index, "name"), container.name)
            seen.add(container.name)
            if (policy := container.image_pull_policy) and policy not in _PULL_POLICIES:
                yield unsupported((*path, field, index, "imagePullPolicy"), policy, _PULL_POLICIES)
            yield from _container((*path, field, index), container, claims)
    if spec.resources:
        yield from _amounts((*path, "resources"), spec.resources)
        if spec.resources.claims:
            yield forbidden((*path, "resources", "claims"), "claims belong under a container's resources")
    yield from _node_choice(path, spec)
    yield from placement.pod_spec(path, spec)
    if spec.volumes:
        yield from storage.pod_volumes((*path, "volumes"), spec.volumes)


def _node_choice(path: FieldPath, spec: PodSpec) -> Problems:
    yield from rules.optional_name((*path, "nodeName"), spec.node_name, names.dns_subdomain)
    yield from rules.labels((*path, "nodeSelector"), spec.node_selector)
    for index, each in enumerate(spec.tolerations):
        yield from toleration((*path, "tolerations", index), each)
    affinity = spec.affinity.node_affinity if spec.affinity else None
    if affinity and (selector := affinity.required_during_scheduling_ignored_during_execution):
        here = (*path, "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution")
        yield from rules.node_selector(here, selector)


def toleration(path: FieldPath, given: Toleration) -> Problems:
    yield from rules.toleration(path, given, _TOLERATION_OPERATORS, _NODE_TAINT_EFFECTS)
    if not given.key and given.operator != "Exists":
        yield invalid((*path, "operator"), given.operator, "must be `Exists` when there is no key")
    if given.toleration_seconds is not None and given.effect != "NoExecute":
        yield invalid((*path, "effect"), given.effect, "must be `NoExecute` with `tolerationSeconds`")


def _container(path: FieldPath, container: Container, pod_claims: Collection[str]) -> Problems:
    yield from rules.name((*path, "name"), container.name, names.dns_label)
    path, resources = (*path, "resources"), container.resources
    used: dict[str, set[str]] = {}
    for index, claim in enumerate(resources.claims):
        # Naming no request uses them all.
        earlier = used.setdefault(claim.name, set())
        if earlier and (not claim.request or claim.request in earlier or "" in earlier):
            yield duplicate((*path, "claims", index), f"{claim.name}/{claim.request}".removesuffix("/"))
        earlier.add(claim.request)
        if claim.name not in pod_claims:
            detail = "must be a name in the pod's resourceClaims" + did_you_mean(claim.name, pod_claims)
            yield not_found((*path, "claims", index, "name"), claim.name, detail)
        yield from rules.optional_name((*path, "claims", index, "request"), claim.request, names.dns_label)
    if resources.limits or resources.requests:
        yield from _amounts(path, resources)


def _resource_name(text: str) -> str:
    if "/" in text or text in _STANDARD_RESOURCES or text.startswith("hugepages-"):
        return names.label_key(text)
    return "must be cpu, memory, ephemeral-storage, hugepages-<size>, or have a domain, as in example.com/gpu"


def _amounts(path: FieldPath, resources: Resources) -> Problems:
    for field, amounts in (("limits", resources.limits), ("requests", resources.requests)):
        for name, amount in amounts.items():
            yield from rules.name((*path, field, MapKey(name)), name, _resource_name)
            if amount.nanos < 0:
                yield invalid((*path, field, MapKey(name)), amount, "must not be negative")
            elif names.is_extended_resource(name) and amount.nanos % NANO:
                yield invalid((*path, field, MapKey(name)), amount, "must be a whole number")
    for name, amount in resources.requests.items():
        limit = resources.limits.get(name)
        if names.is_extended_resource(name) and amount != limit:
            yield invalid((*path, "requests", MapKey(name)), amount, "an extended resource needs an equal limit")
        elif limit is not None and amount > limit:
            yield invalid((*path, "requests", MapKey(name)), amount, f"must not exceed the limit of {limit}")
