"""Validation of pods and nodes, as far as it bears on devices."""

from kubedevice.model import names
from kubedevice.model.core import Container, NodeSpec, PodSpec
from kubedevice.model.problems import FieldPath, Key, did_you_mean, duplicate, invalid, not_found, required, unsupported
from kubedevice.model.quantity import NANO
from kubedevice.model.validation import rules
from kubedevice.model.validation.rules import Problems
from kubedevice.model.workloads import Workload

_NODE_TAINT_EFFECTS = ("NoExecute", "NoSchedule", "PreferNoSchedule")


def node_spec(spec: NodeSpec) -> Problems:
    for index, taint in enumerate(spec.taints):
        yield from rules.name(("spec", "taints", index, "key"), taint.key, names.label_key)
        if taint.effect not in _NODE_TAINT_EFFECTS:
            yield unsupported(("spec", "taints", index, "effect"), taint.effect, _NODE_TAINT_EFFECTS)


def workload(obj: Workload) -> Problems:
    path, spec = obj.pod_source
    counts = {"replicas": spec.replicas, "parallelism": spec.parallelism, "completions": spec.completions or 0}
    yield from (invalid((*path, field), count, "must not be negative") for field, count in counts.items() if count < 0)
    yield from rules.labels((*path, "template", "metadata", "labels"), spec.template.metadata.labels)
    yield from pod_spec((*path, "template", "spec"), spec.template.spec)


def pod_spec(path: FieldPath, spec: PodSpec) -> Problems:
    if not spec.containers:
        yield required((*path, "containers"))
    claims = [entry.name for entry in spec.resource_claims]
    yield from rules.unique((*path, "resourceClaims"), claims, "name")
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
            yield from _container((*path, field, index), container, claims)
    yield from _node_choice(path, spec)


def _node_choice(path: FieldPath, spec: PodSpec) -> Problems:
    yield from rules.optional_name((*path, "nodeName"), spec.node_name, names.dns_subdomain)
    yield from rules.labels((*path, "nodeSelector"), spec.node_selector)
    for index, toleration in enumerate(spec.tolerations):
        yield from rules.toleration((*path, "tolerations", index), toleration, _NODE_TAINT_EFFECTS)
    affinity = spec.affinity.node_affinity if spec.affinity else None
    if affinity and (selector := affinity.required_during_scheduling_ignored_during_execution):
        here = (*path, "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution")
        yield from rules.node_selector(here, selector)


def _container(path: FieldPath, container: Container, pod_claims: list[str]) -> Problems:
    yield from rules.name((*path, "name"), container.name, names.dns_label)
    path, resources = (*path, "resources"), container.resources
    yield from rules.unique((*path, "claims"), ("/".join(filter(None, (c.name, c.request))) for c in resources.claims))
    for index, claim in enumerate(resources.claims):
        if claim.name not in pod_claims:
            detail = "must be a name in the pod's resourceClaims" + did_you_mean(claim.name, pod_claims)
            yield not_found((*path, "claims", index, "name"), claim.name, detail)
        yield from rules.optional_name((*path, "claims", index, "request"), claim.request, names.dns_label)
    for field, amounts in (("limits", resources.limits), ("requests", resources.requests)):
        for name, amount in amounts.items():
            if amount.nanos < 0:
                yield invalid((*path, field, Key(name)), amount, "must not be negative")
            elif names.is_extended_resource(name) and amount.nanos % NANO:
                yield invalid((*path, field, Key(name)), amount, "must be a whole number")
    for name, amount in resources.requests.items():
        limit = resources.limits.get(name)
        if names.is_extended_resource(name) and amount != limit:
            yield invalid((*path, "requests", Key(name)), amount, "an extended resource needs an equal limit")
        elif limit is not None and amount > limit:
            yield invalid((*path, "requests", Key(name)), amount, f"must not exceed the limit of {limit}")
