"""Finds and validates the pod templates in kinds that we cannot expand, such as a JobSet or a ReplicationController.

An operator completes its templates, so in a custom kind nothing is asked for that may be added later.
"""

import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any, NamedTuple

from kubedevice.manifests.pod_fields import unknown_in_pod_spec, unknown_pod_fields
from kubedevice.model import codec
from kubedevice.model.core import PodSpec
from kubedevice.model.labels import LabelSelector
from kubedevice.model.meta import Json, ObjectMeta, PartialStruct
from kubedevice.model.names import dns_subdomain
from kubedevice.model.pod_template import PodTemplate
from kubedevice.model.problems import ErrorType, FieldPath, Problem, required
from kubedevice.model.validation import pods, rules, workloads, written
from kubedevice.model.validation.objects import MOST_PROBLEMS
from kubedevice.model.versions import with_inline_claim_sources

BUILT_IN_KINDS = ("PodTemplate", "ReplicationController")
"""Those of Kubernetes itself that we do not expand."""
# What these hold is a pattern, a patch or a setting, and need not be a pod.
_POLICY_GROUPS = re.compile(r"(.*\.)?(kyverno\.io|gatekeeper\.sh|kustomize\.config\.k8s\.io)/.*")
_NO_PODS_BELOW = re.compile(r"values(Object|Inline)?|status|.*patch.*|(any)?pattern|.*schema", re.IGNORECASE)
_PLACEHOLDER = re.compile(r"\{\{|\$[{(]")
_SHARED_FIELDS = (
    "affinity",
    "containers",
    "initContainers",
    "nodeSelector",
    "resourceClaims",
    "tolerations",
    "topologySpreadConstraints",
)


class FoundPod(NamedTuple):
    """A pod's spec inside another kind. `spec` is None if it cannot be decoded."""

    path: FieldPath
    written: Json
    spec: PodSpec | None


class _ControllerSpec(PartialStruct, frozen=True):
    replicas: int = 1
    selector: dict[str, str] = {}
    template: PodTemplate | None = None


class _BuiltIn(PartialStruct, frozen=True):
    """A ReplicationController, which has `spec`, or a PodTemplate, which has `template`."""

    metadata: ObjectMeta = ObjectMeta()
    spec: _ControllerSpec = _ControllerSpec()
    template: PodTemplate = PodTemplate()


def read_pod_templates(raw: Json) -> tuple[list[FoundPod], list[Problem]]:
    """The pod specs in a new object of a kind that the loader does not know, and what is wrong with them."""
    if raw["apiVersion"] == "v1" and raw["kind"] in BUILT_IN_KINDS:
        return _built_in(raw)
    found: list[FoundPod] = []
    problems: list[Problem] = []
    if raw["kind"] != "ControllerRevision" and not _POLICY_GROUPS.fullmatch(raw["apiVersion"]):
        for path, spec, is_template in _pod_specs(raw, ()):
            pod, more = _partial(path, spec) if is_template else _inlined(path, spec)
            found.append(pod)
            problems += (each for each in more if not is_placeholder(raw, each.path))
    return found, problems[:MOST_PROBLEMS]


def _built_in(raw: Json) -> tuple[list[FoundPod], list[Problem]]:
    is_controller = raw["kind"] == "ReplicationController"
    path = ("spec", "template", "spec") if is_controller else ("template", "spec")
    obj, problems = codec.check_json(_BuiltIn, with_inline_claim_sources(raw, path))
    reported = {each.path for each in problems}
    problems += (x.problem for x in unknown_pod_fields(raw) if x.is_mistake and x.problem.path not in reported)
    if obj is None:
        return [], problems
    template = obj.spec.template if is_controller else obj.template
    if template is None:
        return [], [*problems, required(path[:-1]), *([] if obj.spec.selector else [required(("spec", "selector"))])]
    found = chain(
        rules.metadata(obj.metadata, dns_subdomain) if obj.metadata.name or not obj.metadata.generate_name else (),
        rules.new_metadata(obj.metadata),
        rules.finalizer_domains(obj.metadata),
        pods.template(path[:-1], template),
        pods.new_template(path[:-1], template),
        _controller(obj.spec, template) if is_controller else (),
        written.new_object(raw),
    )
    return [FoundPod(path, _at(raw, path) or {}, template.spec)], [*problems, *islice(found, MOST_PROBLEMS)]


def _controller(spec: _ControllerSpec, template: PodTemplate) -> rules.Problems:
    yield from rules.at_least(("spec", "replicas"), spec.replicas, 0)
    if not spec.selector and not template.metadata.labels:
        yield required(("spec", "selector"), "without it, the template needs labels")
    yield from workloads.selects_template(LabelSelector(spec.selector), template)
    yield from workloads.long_running(template)


def _pod_specs(value: Any, path: FieldPath) -> Iterator[tuple[FieldPath, Json, bool]]:
    """Each mapping that has containers or is a pod template's spec, and whether it is a pod's spec and no more."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _pod_specs(item, (*path, index))
    elif isinstance(value, dict):
        holders = [step.lower() for step in path if isinstance(step, str)][-2:]
        is_spec = len(holders) == 2 and path[-1] == "spec"
        if is_spec and holders[0].endswith(("podtemplate", "podtemplatespec")):
            yield path, value, True
        elif isinstance(value.get("containers"), list):
            yield path, value, (is_spec and "template" in holders[0]) or path[-1:] == ("podSpec",)
        else:
            for name, item in value.items():
                if not _NO_PODS_BELOW.fullmatch(name):
                    yield from _pod_specs(item, (*path, name))


def _partial(path: FieldPath, given: Json) -> tuple[FoundPod, list[Problem]]:
    spec, found = codec.check_json(PodSpec, with_inline_claim_sources(given, ()))
    problems = [each.under(*path) for each in found]
    reported = {each.path for each in problems}
    problems += (x.problem for x in unknown_in_pod_spec(given, path) if x.is_mistake and x.problem.path not in reported)
    if spec:
        problems += _of_values(path, spec)
        problems += written.values(given, path)
    return FoundPod(path, given, spec), problems


def _inlined(path: FieldPath, given: Json) -> tuple[FoundPod, list[Problem]]:
    """Beside an operator's own fields, only those count that have both the name and the shape of a pod's."""
    shared = {name: given[name] for name in _SHARED_FIELDS if name in given}
    spec, found = codec.check_json(PodSpec, shared)
    if spec is None or found:
        return FoundPod(path, {}, None), []
    return FoundPod(path, {}, spec), list(_of_values(path, spec))


def _of_values(path: FieldPath, spec: PodSpec) -> rules.Problems:
    for problem in islice(chain(pods.pod_spec(path, spec), pods.new_pod_spec(path, spec)), MOST_PROBLEMS):
        if not _may_be_completed(problem, problem.path[len(path) :], spec):
            yield problem


def _may_be_completed(problem: Problem, within: FieldPath, spec: PodSpec) -> bool:
    """Operators add containers, and give them names, images and port numbers."""
    match within:
        case ("containers",) | ("containers" | "initContainers", _, "image"):
            return True
        case ("containers" | "initContainers" as field, int(index), "name"):
            return not (spec.containers if field == "containers" else spec.init_containers)[index].name
        case ("containers" | "initContainers", _, "ports", _, "containerPort"):
            return problem.reason is ErrorType.REQUIRED
    return False


def _at(value: Any, path: FieldPath) -> Any:
    for step in path:
        try:
            value = value[step]
        except (LookupError, TypeError):
            return None
    return value


def is_placeholder(raw: Json, path: FieldPath) -> bool:
    """Whether the field's name or value is one that is filled in later, such as `{{inputs.gpus}}` or `${GPUS}`."""
    return any(map(has_placeholder, (*path[-1:], _at(raw, path))))


def has_placeholder(value: object) -> bool:
    return isinstance(value, str) and bool(_PLACEHOLDER.search(value))
