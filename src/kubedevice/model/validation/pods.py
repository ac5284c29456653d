"""Validation of pods and pod templates, as far as placement reads them."""

import re
from collections.abc import Collection
from functools import lru_cache

from kubedevice.model import names
from kubedevice.model.core import Affinity, Container, Pod, PodSpec, Toleration
from kubedevice.model.pod_template import PodTemplate
from kubedevice.model.problems import (
    FieldPath,
    did_you_mean,
    duplicate,
    forbidden,
    invalid,
    not_found,
    required,
    unsupported,
)
from kubedevice.model.validation import nodes, placement, resources, rules, storage
from kubedevice.model.validation.rules import Problems

RESTART_POLICIES = ("Always", "Never", "OnFailure")
_PORT_NAME = re.compile(r"(?=.*[a-z])(?=.{1,15}$)[a-z0-9]+(-[a-z0-9]+)*")
_TOLERATION_OPERATORS = ("Equal", "Exists", "Gt", "Lt")
_PULL_POLICIES = ("Always", "IfNotPresent", "Never")


def pod_spec(path: FieldPath, spec: PodSpec) -> Problems:
    """`manifests.json_items` checks a stored pod's node name and affinity apart from the rest."""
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
    for field, containers in (("containers", spec.containers), ("initContainers", spec.init_containers)):
        for index, container in enumerate(containers):
            if container.name in seen:
                yield duplicate((*path, field, index, "name"), container.name)
            seen.add(container.name)
            if (policy := container.image_pull_policy) and policy not in _PULL_POLICIES:
                yield unsupported((*path, field, index, "imagePullPolicy"), policy, _PULL_POLICIES)
            yield from _container((*path, field, index), container, claims)
    if spec.resources:
        yield from resources.requirements((*path, "resources"), spec.resources)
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
        if not _is_sound(each):
            yield from toleration((*path, "tolerations", index), each)
    if spec.affinity:
        yield from affinity((*path, "affinity"), spec.affinity)


def affinity(path: FieldPath, given: Affinity) -> Problems:
    if given.node_affinity and (selector := given.node_affinity.required_during_scheduling_ignored_during_execution):
        here = (*path, "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution")
        yield from rules.node_selector(here, selector)
    yield from placement.affinity(path, given)


def toleration(path: FieldPath, given: Toleration) -> Problems:
    yield from rules.toleration(path, given, _TOLERATION_OPERATORS, nodes.TAINT_EFFECTS)
    if not given.key and given.operator != "Exists":
        yield invalid((*path, "operator"), given.operator, "must be `Exists` when there is no key")
    if given.toleration_seconds is not None and given.effect != "NoExecute":
        yield invalid((*path, "effect"), given.effect, "must be `NoExecute` with `tolerationSeconds`")


@lru_cache(maxsize=1024)  # nearly every pod has the same few
def _is_sound(given: Toleration) -> bool:
    return not any(toleration((), given))


def _container(path: FieldPath, container: Container, pod_claims: Collection[str]) -> Problems:
    yield from rules.name((*path, "name"), container.name, names.dns_label)
    path, asked = (*path, "resources"), container.resources
    used: dict[str, set[str]] = {}
    for index, claim in enumerate(asked.claims):
        # Naming no request uses them all.
        earlier = used.setdefault(claim.name, set())
        if earlier and (not claim.request or claim.request in earlier or "" in earlier):
            yield duplicate((*path, "claims", index), f"{claim.name}/{claim.request}".removesuffix("/"))
        earlier.add(claim.request)
        if not claim.name:
            yield required((*path, "claims", index, "name"))
        elif claim.name not in pod_claims:
            detail = "must be a name in the pod's resourceClaims" + did_you_mean(claim.name, pod_claims)
            yield not_found((*path, "claims", index, "name"), claim.name, detail)
        yield from rules.optional_name((*path, "claims", index, "request"), claim.request, names.dns_label)
    if asked.limits or asked.requests:
        yield from resources.requirements(path, asked)


def template(path: FieldPath, given: PodTemplate) -> Problems:
    yield from rules.labels_and_annotations((*path, "metadata"), given.metadata)
    yield from pod_spec((*path, "spec"), given.spec)


def new_template(path: FieldPath, given: PodTemplate) -> Problems:
    yield from rules.annotation_size((*path, "metadata"), given.metadata)
    yield from new_pod_spec((*path, "spec"), given.spec)


def new_pod_spec(path: FieldPath, spec: PodSpec) -> Problems:
    for field, containers in (("initContainers", spec.init_containers), ("containers", spec.containers)):
        for index, container in enumerate(containers):
            yield from _new_container((*path, field, index), container)
    if spec.resources:
        yield from resources.pod_level(path, spec, spec.resources)
    if spec.overhead:
        yield from resources.overhead((*path, "overhead"), spec.overhead)
    yield from rules.optional_choice((*path, "restartPolicy"), spec.restart_policy, RESTART_POLICIES)
    yield from rules.optional_choice((*path, "os", "name"), spec.os.name, ("linux", "windows"))
    account = spec.service_account_name or spec.service_account
    yield from rules.optional_name((*path, "serviceAccountName"), account, names.dns_subdomain)
    yield from rules.optional_name((*path, "priorityClassName"), spec.priority_class_name, names.dns_subdomain)
    yield from rules.optional_name((*path, "runtimeClassName"), spec.runtime_class_name, names.dns_subdomain)
    if group := spec.scheduling_group:
        yield from rules.name((*path, "schedulingGroup", "podGroupName"), group.pod_group_name, names.dns_subdomain)
    if ref := spec.workload_ref:
        yield from rules.name((*path, "workloadRef", "name"), ref.name, names.dns_subdomain)
        yield from rules.name((*path, "workloadRef", "podGroup"), ref.pod_group, names.dns_label)
    if (seconds := spec.active_deadline_seconds) is not None and not 0 < seconds < 2**31:
        yield invalid((*path, "activeDeadlineSeconds"), seconds, f"must be between 1 and {2**31 - 1}, inclusive")
    yield from rules.unique((*path, "schedulingGates"), [each.name for each in spec.scheduling_gates])
    for index, gate in enumerate(spec.scheduling_gates):
        yield from rules.name((*path, "schedulingGates", index, "name"), gate.name, names.label_key)
    yield from storage.new_pod_volumes((*path, "volumes"), spec.volumes)


def _new_container(path: FieldPath, container: Container) -> Problems:
    if not container.image:
        yield required((*path, "image"))
    yield from resources.huge_pages((*path, "resources"), container.resources)
    port_names = set()
    for index, port in enumerate(container.ports):
        if port.name and not _PORT_NAME.fullmatch(port.name):
            detail = "must be up to 15 lower-case letters, digits and single inner '-', with at least one letter"
            yield invalid((*path, "ports", index, "name"), port.name, detail)
        elif port.name and port.name in port_names:
            yield duplicate((*path, "ports", index, "name"), port.name)
        port_names.add(port.name)


def as_created(pod: Pod) -> Problems:
    """What the API server refuses in a pod and allows in a template, mostly because of the defaults of a pod."""
    spec = pod.spec
    yield from placement.new_pod(pod)
    if spec.resources:
        yield from resources.defaulted_pod_level(spec, spec.resources)
    if spec.node_name and spec.scheduling_gates:
        yield forbidden(("spec", "nodeName"), "a pod with schedulingGates cannot be on a node yet")
    for field, containers in (("initContainers", spec.init_containers), ("containers", spec.containers)):
        for index, container in enumerate(containers):
            if container.image != container.image.strip():
                yield invalid(("spec", field, index, "image"), container.image, "must not begin or end with a space")
    ephemeral = {each.claim_name(pod.name) for each in spec.volumes if each.ephemeral}
    for index, volume in enumerate(spec.volumes):
        if volume.ephemeral and len(volume.claim_name(pod.name)) > 253:
            detail = "with the pod's name before it, the name of its claim is longer than 253 characters"
            yield invalid(("spec", "volumes", index, "name"), volume.name, detail)
        if (source := volume.persistent_volume_claim) and source.claim_name in ephemeral:
            path = ("spec", "volumes", index, "persistentVolumeClaim", "claimName")
            yield invalid(path, source.claim_name, "must not be the claim of one of the pod's ephemeral volumes")
