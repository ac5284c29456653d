"""Whether a manifest changes a stored workload, and whether the API server allows that."""

import hashlib
import hmac
from collections.abc import Hashable, Iterable, Iterator, Sequence

from msgspec.structs import replace

from kubedevice.model.codec import content_key, from_json, to_json
from kubedevice.model.core import Affinity, Container, Pod, PodSpec
from kubedevice.model.labels import LabelSelector, LabelTerm
from kubedevice.model.meta import Json
from kubedevice.model.names import is_extended_resource
from kubedevice.model.pod_template import TEMPLATE_DIGEST, PodTemplate
from kubedevice.model.resources import container_requests, pod_level_requests, rounded_up
from kubedevice.model.workloads import DaemonSet, Job, StatefulSet, Workload
from kubedevice.scheduling.plugins.node_affinity import required_affinity
from kubedevice.scheduling.profile import DEFAULT_SCHEDULER
from kubedevice.simulation.rollout.defaults import normal_pod_spec, without_defaults
from kubedevice.simulation.workloads import JOB_LABELS, TEMPLATE_HASH

ENV_DIGEST = "KUBEDEVICE_ENV_DIGEST"
"""The variable that stands for a container's environment in a dump."""

RESTARTED_AT = "kubectl.kubernetes.io/restartedAt"
"""The annotation that `kubectl rollout restart` puts on a template."""

_Need = tuple[str, Hashable]
"""A field that placement reads, and one thing that it states."""


def is_same_template(one: PodTemplate, other: PodTemplate) -> bool:
    """Whether they are equal once the API server's defaults are filled in. Either may come from a dump."""
    if _as_written(one) == _as_written(other):  # as a stored Deployment's and its ReplicaSet's are
        return True
    if not _is_dumped(one) and not _is_dumped(other):
        return _whole(one) == _whole(other)
    if _visible(one) != _visible(other):
        return False
    digest = one.metadata.annotations.get(TEMPLATE_DIGEST) or other.metadata.annotations.get(TEMPLATE_DIGEST)
    salt = digest.rpartition(":")[0] if digest else ""
    return not digest or template_digest(one, salt) == template_digest(other, salt)


def is_same_once_filled_in(one: PodTemplate, other: PodTemplate) -> bool:
    """The same for templates whose `spec` a controller has changed since they were read."""
    if not is_same_template(one, other):
        return False
    if (TEMPLATE_DIGEST in one.metadata.annotations) != (TEMPLATE_DIGEST in other.metadata.annotations):
        return True
    return normal_pod_spec(to_json(one.spec)) == normal_pod_spec(to_json(other.spec))


def template_digest(template: PodTemplate, salt: str) -> str:
    """The value of `TEMPLATE_DIGEST`. It begins with the salt, so that a manifest can be held against it."""
    if known := template.metadata.annotations.get(TEMPLATE_DIGEST):
        return known
    return f"{salt}:{hmac.new(salt.encode(), content_key(_whole(template)), hashlib.sha256).hexdigest()[:32]}"


def _is_dumped(template: PodTemplate) -> bool:
    variables = (each.name for container in _containers(template.spec) for each in container.env)
    return TEMPLATE_DIGEST in template.metadata.annotations or ENV_DIGEST in variables


def _containers(spec: PodSpec) -> tuple[Container, ...]:
    return *spec.init_containers, *spec.containers


def _as_written(template: PodTemplate) -> object:
    return _own_labels(template), template.metadata.annotations, template.raw_spec or to_json(template.spec)


def _whole(template: PodTemplate) -> Json:
    spec = normal_pod_spec(template.raw_spec or to_json(template.spec))
    return {"labels": _own_labels(template), "annotations": template.metadata.annotations, "spec": spec}


def _visible(template: PodTemplate) -> Json:
    """What a dump shows of it."""
    spec = template.spec
    containers, init = (tuple(replace(x, env=()) for x in each) for each in (spec.containers, spec.init_containers))
    spec = replace(spec, containers=containers, init_containers=init)
    return {"labels": _own_labels(template), "spec": normal_pod_spec(to_json(spec))}


def _own_labels(template: PodTemplate) -> dict[str, str]:
    return {key: value for key, value in template.metadata.labels.items() if key not in (TEMPLATE_HASH, *JOB_LABELS)}


def could_have_made(workload: Workload, pod: Pod) -> bool:
    """Whether the pod has the template's images, and what it states of the fields that placement reads.

    Admission and webhooks add to a pod, so in most fields only what the pod lacks shows an edit.
    """
    template = workload.pod_source[1].template
    images = {(each.name, each.image) for each in _containers(pod.spec)}
    if any((each.name, each.image) not in images for each in _containers(template.spec)):
        return False
    if any(pod.metadata.labels.get(key, value) != value for key, value in _own_labels(template).items()):
        return False
    return is_placed_alike(workload, pod)


def is_placed_alike(workload: Workload, pod: Pod) -> bool:
    """Whether the pod has what the template states of the fields that placement reads."""
    template = workload.pod_source[1].template
    # Their controller puts a node's name in place of a DaemonSet's node affinity.
    unknown = {"nodeAffinity"} if isinstance(workload, DaemonSet) else set()
    lacking = {name for name, _ in _needs(template.spec, workload) - _needs(pod.spec, workload)}
    return lacking <= unknown and (_asks_for_devices(template.spec) or not _asks_for_devices(pod.spec))


def _asks_for_devices(spec: PodSpec) -> bool:
    resources = (name for each in _containers(spec) for name in container_requests(each))
    return bool(spec.resource_claims) or any(map(is_extended_resource, resources))


def immutable_fields(written: Workload, stored: Workload) -> Iterator[str]:
    """The fields that the manifest changes, and that the API server lets nobody change."""
    new, old = written.spec, stored.spec
    if new.selector and old.selector and new.selector != old.selector:
        yield "spec.selector"
    if isinstance(written, StatefulSet):
        if _claim_templates(written) != _claim_templates(stored):
            yield "spec.volumeClaimTemplates"
        if (new.pod_management_policy == "Parallel") != (old.pod_management_policy == "Parallel"):
            yield "spec.podManagementPolicy"
        if new.service_name and new.service_name != old.service_name:
            yield "spec.serviceName"
    if isinstance(written, Job):
        template = new.template
        if old.suspend and not stored.status.start_time:
            template = _placed_as(template, old.template)
        if not is_same_template(template, old.template):
            yield "spec.template"
        if (new.completion_mode == "Indexed") != (old.completion_mode == "Indexed"):
            yield "spec.completionMode"
        if new.completions not in (None, old.completions) and new.completion_mode != "Indexed":
            yield "spec.completions"


def _claim_templates(workload: Workload) -> object:
    return [
        (x.metadata.name, x.metadata.labels, without_defaults(to_json(x.spec), "spec"))
        for x in workload.spec.volume_claim_templates
    ]


def _placed_as(template: PodTemplate, other: PodTemplate) -> PodTemplate:
    """The template with the other's values in the fields that may change until a suspended Job starts."""
    theirs = other.raw_spec or {}
    placement = {name: theirs.get(name) for name in ("nodeSelector", "affinity", "tolerations", "schedulingGates")}
    raw_spec = (template.raw_spec or {}) | placement
    return PodTemplate(other.metadata, from_json(PodSpec, raw_spec), raw_spec)


def _needs(spec: PodSpec, workload: Workload) -> set[_Need]:
    """What decides whether a pod fits, in a form that the API server's defaults leave alone."""
    containers, affinity = (*spec.init_containers, *spec.containers), spec.affinity or Affinity()
    claimed = {each.metadata.name for each in workload.spec.volume_claim_templates}
    volumes = [each for each in spec.volumes if each.name not in claimed]
    required = required_affinity(spec)
    stated: dict[str, Iterable[Hashable]] = {
        "resources": [
            *((x.name, x.is_sidecar, *each) for x in containers for each in rounded_up(container_requests(x)).items()),
            *rounded_up(pod_level_requests(spec) if spec.resources and spec.resources.requests else {}).items(),
        ],
        "ports": [
            (port, each.protocol or "TCP")
            for x in containers
            for each in x.ports
            if (port := each.host_port or (spec.host_network and each.container_port))
        ],
        "resourceClaims": map(content_key, spec.resource_claims),
        "volumes": filter(None, (each.claim_name("") for each in volumes)),
        "nodeName": filter(None, [spec.node_name]),
        "nodeSelector": spec.node_selector.items(),
        "nodeAffinity": [content_key(required)] if required else (),
        "tolerations": ((x.key, x.operator or "Equal", x.value, x.effect) for x in spec.tolerations),
        "topologySpreadConstraints": (
            (x.topology_key, x.max_skew, x.min_domains, _terms(x.label_selector, x.match_label_keys))
            for x in spec.topology_spread_constraints
            if x.when_unsatisfiable == "DoNotSchedule"
        ),
        "priorityClassName": filter(None, [spec.priority_class_name]),
        "runtimeClassName": filter(None, [spec.runtime_class_name]),
        "schedulerName": {spec.scheduler_name} - {"", DEFAULT_SCHEDULER},
    }
    for name, rules in (("podAffinity", affinity.pod_affinity), ("podAntiAffinity", affinity.pod_anti_affinity)):
        stated[name] = [
            (
                x.topology_key,
                content_key((x.namespaces, x.namespace_selector)),
                _terms(x.label_selector, (*x.match_label_keys, *x.mismatch_label_keys)),
            )
            for x in (rules.required_during_scheduling_ignored_during_execution if rules else ())
        ]
    return {(name, each) for name, values in stated.items() for each in values}


def _terms(selector: LabelSelector | None, own_keys: Sequence[str]) -> frozenset[LabelTerm | str]:
    """The API server adds a term to a pod's selector for each of its `matchLabelKeys`."""
    terms = selector.terms() if selector else ()
    return frozenset([*own_keys, *(each for each in terms if each.key not in own_keys)])
