"""Finds the mistakes in manifests that show without nodes or devices."""

from collections.abc import Iterable, Iterator
from difflib import SequenceMatcher
from typing import NamedTuple

from kubedevice.allocator import group_into_pools
from kubedevice.analysis.inputs import checked_namespace, gate_findings, uses_legacy
from kubedevice.cel import bad_constants, check_selector
from kubedevice.manifests.files import InputFile
from kubedevice.manifests.findings import Finding, lines_of
from kubedevice.manifests.loader import Manifest, Manifests, read_manifests
from kubedevice.model.claims import MAX_RESULTS, DeviceClaim, ResourceClaim, ResourceClaimTemplate
from kubedevice.model.core import Namespace, Pod, PodSpec
from kubedevice.model.kinds import RESOURCE_GROUP
from kubedevice.model.meta import Object
from kubedevice.model.problems import FieldPath, Problem, did_you_mean, forbidden, invalid, not_found
from kubedevice.model.releases import Release
from kubedevice.model.slices import DeviceClass, DeviceTaintRule, ResourceSlice, Selector
from kubedevice.model.validation import admin_access_problems
from kubedevice.model.workloads import Workload


class Remark(NamedTuple):
    """One finding of `lint`, with its code and its place."""

    file: str
    line: int
    code: str
    message: str


def lint(files: Iterable[InputFile], namespace: str, release: Release) -> tuple[list[Remark], list[Remark]]:
    """The findings, and the warnings, which are no mistake in themselves. Both are in file order."""
    order: dict[str, int] = {}
    manifests = read_manifests(
        (file for file in files if order.setdefault(file.name, len(order)) >= 0),
        check_selector,
        checked_namespace(namespace),
    )
    everything = [*manifests.items, *manifests.invalid]
    found = [("invalid", each) for each in manifests.findings]
    found += _CrossChecks(manifests).findings(everything)
    found += (each for manifest in everything for each in (*_doomed_selectors(manifest), *_unserved(manifest, release)))
    found += (("feature-gate", each) for each in gate_findings(everything, release))
    if uses_legacy(everything):
        from kubedevice.analysis.legacy import legacy_findings

        found += legacy_findings(everything)
    lines = lines_of([finding for _, finding in found])
    remarks = [
        (finding.is_error, Remark(finding.origin.file.name, line, code, finding.message))
        for (code, finding), line in zip(found, lines, strict=True)
    ]
    remarks.sort(key=lambda each: (order[each[1].file], each[1].line))
    return [each for is_error, each in remarks if is_error], [each for is_error, each in remarks if not is_error]


def _devices_of(obj: Object | None) -> tuple[FieldPath, DeviceClaim] | None:
    if isinstance(obj, ResourceClaim):
        return ("spec", "devices"), obj.spec.devices
    return (("spec", "spec", "devices"), obj.spec.spec.devices) if isinstance(obj, ResourceClaimTemplate) else None


def _one_slip_apart(one: str, other: str) -> bool:
    """Classes such as gpu.nvidia.com and mig.nvidia.com are alike on purpose."""
    common = sum(each.size for each in SequenceMatcher(None, one.lower(), other).get_matching_blocks())
    return common >= max(len(one), len(other)) - 1


def _selectors_of(obj: Object) -> Iterator[tuple[FieldPath, tuple[Selector, ...]]]:
    if isinstance(obj, DeviceClass):
        yield ("spec",), obj.spec.selectors
    elif found := _devices_of(obj):
        for index, request in enumerate(found[1].requests):
            for position, (_, request_spec) in enumerate(request.alternatives()):
                within = ("exactly",) if request.exactly else ("firstAvailable", position)
                yield (*found[0], "requests", index, *within), request_spec.selectors


def _doomed_selectors(manifest: Manifest) -> Iterator[tuple[str, Finding]]:
    for path, selectors in _selectors_of(manifest.object):
        for index, expression in enumerate(each.cel.expression for each in selectors):
            for error in () if check_selector(expression) else bad_constants(expression):
                here = (*path, "selectors", index, "cel", "expression")
                yield "selector", manifest.finding(invalid(here, expression, f"fails on every device: {error}"))


def _unserved(manifest: Manifest, release: Release) -> Iterator[tuple[str, Finding]]:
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
        yield "api-version", manifest.finding(problem, is_error=not exists)


class _CrossChecks:
    """What the API server would accept, and the scheduler or kubelet then stumble over."""

    def __init__(self, manifests: Manifests) -> None:
        self._objects: dict[tuple[str, str, str], Object | None] = dict.fromkeys(manifests.unreadable)
        for each in (manifest.object for manifest in (*manifests.invalid, *manifests.items)):
            self._objects[type(each).__name__, each.namespace, each.name] = each
        self._names: dict[tuple[str, str], list[str]] = {}
        self._homes: dict[tuple[str, str], str] = {}
        for kind, namespace, name in self._objects:
            self._names.setdefault((kind, namespace), []).append(name)
            self._homes[kind, name] = namespace
        self._slices = {each.object.name: each for each in manifests.items if isinstance(each.object, ResourceSlice)}

    def findings(self, manifests: list[Manifest]) -> Iterator[tuple[str, Finding]]:
        for manifest in manifests:
            obj = manifest.object
            if isinstance(obj, Pod) and not obj.metadata.resource_version:
                problems = self._pod(("spec",), obj.spec, obj.namespace)
            elif isinstance(obj, Workload):
                path, spec = obj.pod_source
                problems = self._pod((*path, "template", "spec"), spec.template.spec, obj.namespace)
            else:
                problems = self._claim(obj)
            yield from ((code, manifest.finding(problem, code != "unknown-class")) for code, problem in problems)
        for pool in group_into_pools(m.object for m in self._slices.values() if isinstance(m.object, ResourceSlice)):
            if pool.flaw:
                problem = invalid(("spec", "pool", "name"), pool.name, pool.flaw)
                yield "invalid-pool", self._slices[pool.slices[-1].name].finding(problem)

    def _pod(self, path: FieldPath, spec: PodSpec, namespace: str) -> Iterator[tuple[str, Problem]]:
        requests, needs_scheduler = {}, False
        for index, entry in enumerate(spec.resource_claims):
            kind = "ResourceClaim" if entry.resource_claim_name else "ResourceClaimTemplate"
            name = entry.resource_claim_name or entry.resource_claim_template_name
            if name and (kind, namespace, name) not in self._objects:
                home = self._homes.get((kind, name))
                hint = (
                    f"; there is one in {home}" if home else did_you_mean(name, self._names.get((kind, namespace), ()))
                )
                here = (*path, "resourceClaims", index, f"resource{kind.removeprefix('Resource')}Name")
                yield (
                    "reference",
                    not_found(here, name, f"the input has no such {kind} in the namespace {namespace}{hint}"),
                )
            source = self._objects.get((kind, namespace, name))
            if found := _devices_of(source):
                requests[entry.name] = [each.name for each in found[1].requests]
                needs_scheduler |= not (isinstance(source, ResourceClaim) and source.status.allocation)
        if spec.node_name and needs_scheduler:
            detail = "it bypasses the scheduler, so nothing would allocate the claims; use a nodeSelector"
            yield "bypasses-scheduler", forbidden((*path, "nodeName"), detail)
        for field, containers in (("initContainers", spec.init_containers), ("containers", spec.containers)):
            for position, container in enumerate(containers):
                for index, use in enumerate(container.resources.claims):
                    if use.request and use.request not in (known := requests.get(use.name, [use.request])):
                        here = (*path, field, position, "resources", "claims", index, "request")
                        detail = f"the claim has no such request{did_you_mean(use.request, known)}"
                        yield "reference", not_found(here, use.request, detail)

    def _claim(self, obj: Object) -> Iterator[tuple[str, Problem]]:
        if not (found := _devices_of(obj)):
            return
        path, claim = found
        namespace = self._objects.get(("Namespace", "", obj.namespace))
        if isinstance(namespace, Namespace) and not obj.metadata.resource_version:
            yield from (("admin-access", each) for each in admin_access_problems(obj, namespace.metadata.labels))
        least = sum(
            min((request_spec.count for _, request_spec in each.alternatives()), default=0) for each in claim.requests
        )
        if least > MAX_RESULTS:
            yield (
                "claim-limit",
                forbidden((*path, "requests"), f"{least} devices exceed a claim's limit of {MAX_RESULTS}"),
            )
        # Classes usually live in the cluster. Only input that brings its own can be held against them.
        classes = self._names.get((DeviceClass.__name__, ""), [])
        for index, request in enumerate(claim.requests if classes else ()):
            for position, (_, request_spec) in enumerate(request.alternatives()):
                if (DeviceClass.__name__, "", name := request_spec.device_class_name) not in self._objects and name:
                    within = ("exactly",) if request.exactly else ("firstAvailable", position)
                    hint = did_you_mean(name, classes)
                    is_slip = any(_one_slip_apart(name, each) for each in classes)
                    problem = not_found(
                        (*path, "requests", index, *within, "deviceClassName"),
                        name,
                        f"not among the input's classes{hint}",
                    )
                    yield "reference" if is_slip else "unknown-class", problem
