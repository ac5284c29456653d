"""The checks of `lint` for what the API server would accept, and the scheduler or kubelet then stumble over."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator

from kubedevice.allocator import group_into_pools
from kubedevice.analysis.definitions import Definitions, devices_of
from kubedevice.analysis.ignored_annotations import misplaced
from kubedevice.cel import bad_constants, check_selector
from kubedevice.manifests.codes import Code
from kubedevice.manifests.files import InputFile
from kubedevice.manifests.findings import Finding
from kubedevice.manifests.loader import Manifest, Manifests
from kubedevice.manifests.pod_templates import has_placeholder, is_placeholder
from kubedevice.manifests.slips import slips
from kubedevice.model.claims import MAX_RESULTS, DeviceClaim
from kubedevice.model.core import Namespace, Pod, PodSpec
from kubedevice.model.custom_kinds import CustomObject, CustomWorkload
from kubedevice.model.kinds import RESOURCE_GROUP
from kubedevice.model.meta import Object
from kubedevice.model.problems import ErrorType, FieldPath, Problem, did_you_mean, forbidden, invalid, not_found, quoted
from kubedevice.model.releases import Release
from kubedevice.model.slices import DeviceClass, DeviceTaintRule, ResourceSlice, Selector
from kubedevice.model.validation import pods
from kubedevice.model.validation.objects import admin_access_problems, tolerated_problems
from kubedevice.model.workloads import Workload
from kubedevice.scheduling.listers import Listers

_Found = tuple[Code, Problem, bool]
"""The last part says whether it is an error rather than a warning."""


def check(manifests: Manifests, everything: list[Manifest], release: Release) -> Iterator[Finding]:
    """The findings about `everything`, which is each version of each object that has the shape of its kind."""
    references = _References(Definitions(manifests, everything))
    for manifest in everything:
        yield from (manifest.finding(problem, is_error, code) for code, problem, is_error in references.of(manifest))
        yield from _doomed_selectors(manifest)
        yield from _unserved(manifest, release)
        if not manifests.is_dumped(manifest.origin):
            yield from _refused_later(manifest)
            problems = (Problem((), ErrorType.INVALID, each) for each in misplaced(manifest.object))
            yield from (manifest.finding(each, False, Code.IGNORED_ANNOTATION) for each in problems)
    yield from _jobs_without_pods(everything)
    for pod in manifests.embedded:
        # A cluster-wide template is used in namespaces that we cannot know.
        if not pod.holder["kind"].startswith("Cluster"):
            found = references.pod(pod.path, pod.spec, pod.namespace, pod.origin.file)
            yield from (
                pod.finding(x, is_error, code) for code, x, is_error in found if not is_placeholder(pod.holder, x.path)
            )
    for together in _applied_together([*manifests.superseded, *manifests.items]):
        yield from _duplicates(together)
        yield from _flawed_pools(together)


def _jobs_without_pods(everything: list[Manifest]) -> Iterator[Finding]:
    """Only a warning, since the API server stores such a job."""
    custom = [each for each in everything if isinstance(each.object, CustomObject)]
    listers = Listers(each.object for each in custom)
    for manifest in custom:
        job = manifest.object
        if (
            isinstance(job, CustomWorkload)
            and not job.metadata.resource_version
            and (why := job.expand(listers).refusal)
        ):
            yield manifest.finding(Problem(("spec",), ErrorType.INVALID, why), is_error=False)


def _applied_together(manifests: Iterable[Manifest]) -> Iterable[list[Manifest]]:
    """The named files are one set, and so is each directory. Two directories may be alternatives."""
    sets = defaultdict(list)
    for each in manifests:
        file = each.origin.file
        sets[os.path.dirname(file.name) if file.found_in else None].append(each)
    return sets.values()


def _duplicates(manifests: list[Manifest]) -> Iterator[Finding]:
    known: dict[tuple[type, str, str], Manifest] = {}
    for each in manifests:
        obj = each.object
        if (earlier := known.get((type(obj), *obj.key))) and earlier.object != obj:
            text = (
                f"{type(obj).__name__} {quoted(obj.name)} replaces the one of that name in {earlier.origin.file.name}"
            )
            yield Finding(each.origin, text, is_error=False, code=Code.DUPLICATE_OBJECT)
        known[type(obj), *obj.key] = each


def _flawed_pools(manifests: list[Manifest]) -> Iterator[Finding]:
    slices = {each.object.name: (each.object, each) for each in manifests if isinstance(each.object, ResourceSlice)}
    for pool in group_into_pools(each for each, _ in slices.values()):
        if pool.flaw:
            _, last = slices[pool.slices[-1].name]
            yield last.finding(invalid(("spec", "pool", "name"), pool.name, pool.flaw), code=Code.INVALID_POOL)


def _selectors_of(obj: Object) -> Iterator[tuple[FieldPath, tuple[Selector, ...]]]:
    if isinstance(obj, DeviceClass):
        yield ("spec",), obj.spec.selectors
    elif found := devices_of(obj):
        for index, request in enumerate(found[1].requests):
            for position, (_, request_spec) in enumerate(request.alternatives()):
                within = ("exactly",) if request.exactly else ("firstAvailable", position)
                yield (*found[0], "requests", index, *within), request_spec.selectors


def _doomed_selectors(manifest: Manifest) -> Iterator[Finding]:
    for path, selectors in _selectors_of(manifest.object):
        for index, expression in enumerate(each.cel.expression for each in selectors):
            for error in () if check_selector(expression) else bad_constants(expression):
                here = (*path, "selectors", index, "cel", "expression")
                problem = invalid(here, expression, f"fails on every device: {error}")
                yield manifest.finding(problem, code=Code.SELECTOR)


def _unserved(manifest: Manifest, release: Release) -> Iterator[Finding]:
    """A version that only has to be turned on is a warning."""
    group, _, version = manifest.api_version.rpartition("/")
    exists = version in release.versions_of("resourceclaims")
    if (
        group == RESOURCE_GROUP
        and not isinstance(manifest.object, DeviceTaintRule)
        and not (exists and version == "v1")
    ):
        cause = "serves it only with --runtime-config" if exists else "does not have it"
        problem = invalid(("apiVersion",), manifest.api_version, f"Kubernetes {release} {cause}")
        yield manifest.finding(problem, is_error=not exists, code=Code.API_VERSION)


def _refused_later(manifest: Manifest) -> Iterator[Finding]:
    """What the API server would refuse if a stored object were created anew, or once a template's pods are."""
    obj = manifest.object
    if obj.metadata.resource_version:
        for problem in tolerated_problems(obj):
            yield manifest.finding(problem._replace(message=f"{problem.message} (in a new object)"), is_error=False)
    elif isinstance(obj, Pod):
        yield from map(manifest.finding, pods.as_created(obj))
    elif isinstance(obj, Workload):
        path, spec = obj.pod_source
        for problem in pods.as_created(Pod(spec.template.metadata, spec.template.spec)):
            message = f"{problem.message} (the workload would be stored, but none of its pods)"
            yield manifest.finding(problem.under(*path, "template")._replace(message=message), is_error=False)


def _unused_claims(path: FieldPath, spec: PodSpec) -> Iterator[_Found]:
    """Only a warning, since a network driver gives its devices to the pod as a whole."""
    listed = {use.name for each in (*spec.init_containers, *spec.containers) for use in each.resources.claims}
    for index, entry in enumerate(spec.resource_claims):
        if entry.name not in listed:
            detail = f"no container lists {quoted(entry.name)} in resources.claims, so none gets its devices"
            yield Code.UNUSED_CLAIM, Problem((*path, "resourceClaims", index), ErrorType.INVALID, detail), False


class _References:
    """Checks an object against those that it names."""

    def __init__(self, definitions: Definitions) -> None:
        self._definitions = definitions
        self._classes = definitions.names(DeviceClass.__name__)
        self._class_by_slip = {slip: name for name in self._classes for slip in slips(name)}

    def of(self, manifest: Manifest) -> Iterator[_Found]:
        obj, file = manifest.object, manifest.origin.file
        if isinstance(obj, Pod) and not obj.metadata.resource_version:
            yield from self.pod(("spec",), obj.spec, obj.namespace, file)
        elif isinstance(obj, Workload):
            path, spec = obj.pod_source
            yield from self.pod((*path, "template", "spec"), spec.template.spec, obj.namespace, file)
        elif found := devices_of(obj):
            yield from self._claim(obj, *found, file)

    def pod(self, path: FieldPath, spec: PodSpec, namespace: str, file: InputFile) -> Iterator[_Found]:
        requests, needs_scheduler = {}, False
        for index, entry in enumerate(spec.resource_claims):
            kind = "ResourceClaim" if entry.resource_claim_name else "ResourceClaimTemplate"
            name = entry.resource_claim_name or entry.resource_claim_template_name
            if source := self._definitions.find(kind, namespace, name, file):
                needs_scheduler |= source.needs_scheduler
                if source.requests:
                    requests[entry.name] = source.requests
            elif name and not has_placeholder(name):
                here = (*path, "resourceClaims", index, f"resource{kind.removeprefix('Resource')}Name")
                yield from self._missing(here, kind, namespace, name, file)
        if spec.node_name and needs_scheduler:
            detail = "it bypasses the scheduler, so nothing would allocate the claims; use a nodeSelector"
            yield Code.BYPASSES_SCHEDULER, forbidden((*path, "nodeName"), detail), True
        for field, containers in (("initContainers", spec.init_containers), ("containers", spec.containers)):
            for position, container in enumerate(containers):
                for index, use in enumerate(container.resources.claims):
                    if use.request and use.name in requests and use.request not in requests[use.name]:
                        here = (*path, field, position, "resources", "claims", index, "request")
                        detail = f"the claim has no such request{did_you_mean(use.request, requests[use.name])}"
                        yield Code.REFERENCE, not_found(here, use.request, detail), True
        yield from _unused_claims(path, spec)

    def _missing(self, path: FieldPath, kind: str, namespace: str, name: str, file: InputFile) -> Iterator[_Found]:
        home = self._definitions.namespace_of(kind, name, file)
        if home and file.namespace_may_change:
            return
        detail = f"the input has no such {kind} in the namespace {namespace}"
        nearby = self._definitions.names_near(kind, namespace, file)
        hint = f"; there is one in {home}" if home else did_you_mean(name, nearby)
        if file.is_part_of_more and not hint:
            yield Code.REFERENCE, not_found(path, name, f"{detail}, unless rendering makes it"), False
        else:
            yield Code.REFERENCE, not_found(path, name, detail + hint), True

    def _claim(self, obj: Object, path: FieldPath, claim: DeviceClaim, file: InputFile) -> Iterator[_Found]:
        namespace = self._definitions.find(Namespace.__name__, "", obj.namespace, file)
        if namespace and namespace.labels is not None and not obj.metadata.resource_version:
            yield from ((Code.ADMIN_ACCESS, each, True) for each in admin_access_problems(obj, namespace.labels))
        least = sum(
            min((request_spec.count for _, request_spec in each.alternatives()), default=0) for each in claim.requests
        )
        if least > MAX_RESULTS:
            detail = f"{least} devices exceed a claim's limit of {MAX_RESULTS}"
            yield Code.CLAIM_LIMIT, forbidden((*path, "requests"), detail), True
        # Classes usually live in the cluster. Only input that brings its own can be held against them.
        for index, request in enumerate(claim.requests if self._classes else ()):
            for position, (_, request_spec) in enumerate(request.alternatives()):
                if (name := request_spec.device_class_name) and name not in self._classes:
                    within = ("exactly",) if request.exactly else ("firstAvailable", position)
                    yield from self._missing_class((*path, "requests", index, *within, "deviceClassName"), name, file)

    def _missing_class(self, path: FieldPath, name: str, file: InputFile) -> Iterator[_Found]:
        """Only one slip makes a typo, since classes such as gpu.nvidia.com and mig.nvidia.com are alike on purpose."""
        detail = "not among the input's classes"
        if meant := next(filter(None, map(self._class_by_slip.get, slips(name))), None):
            yield Code.REFERENCE, not_found(path, name, f"{detail}; did you mean {quoted(meant)}?"), True
        elif self._definitions.has_classes_beside(file):
            hint = did_you_mean(name, self._definitions.names_near(DeviceClass.__name__, "", file))
            yield Code.UNKNOWN_CLASS, not_found(path, name, detail + hint), False
