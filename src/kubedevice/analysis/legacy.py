"""The mistakes that show across the objects of Kubernetes 1.30, and in 1.31's classic claims."""

from collections.abc import Iterator

from kubedevice.cel import bad_constants, check_selector
from kubedevice.manifests.codes import Code
from kubedevice.manifests.findings import Finding
from kubedevice.manifests.loader import Manifest
from kubedevice.model.claims import ResourceClaim, ResourceClaimTemplate
from kubedevice.model.kinds import RESOURCE_GROUP
from kubedevice.model.legacy import v1alpha2
from kubedevice.model.legacy.translation import ParameterIndex, Unresolved
from kubedevice.model.meta import Object
from kubedevice.model.problems import FieldPath, Problem, did_you_mean, forbidden, invalid, not_found
from kubedevice.model.releases import CONTROL_PLANE_CONTROLLER
from kubedevice.model.slices import NAMED_RESOURCES_MARK


def legacy_findings(manifests: list[Manifest]) -> Iterator[Finding]:
    catalog = ParameterIndex(each.object for each in manifests)
    for manifest in manifests:
        for code, problem in _problems(manifest.object, catalog):
            yield manifest.finding(problem, is_error=code in (Code.REFERENCE, Code.SELECTOR), code=code)


def legacy_configs(obj: Object) -> Iterator[tuple[FieldPath, str, object, tuple[str, ...]]]:
    """The vendor parameters in an object: their place, their driver, themselves, and the requests that they are for."""
    if isinstance(obj, v1alpha2.ResourceClassParameters):
        for index, each in enumerate(obj.vendor_parameters):
            yield ("vendorParameters", index, "parameters"), each.driver_name, each.parameters, ()
    elif isinstance(obj, v1alpha2.ResourceClaimParameters):
        for index, entry in enumerate(obj.driver_requests):
            names = tuple(map(str, range(len(entry.requests))))
            yield ("driverRequests", index, "vendorParameters"), entry.driver_name, entry.vendor_parameters, names
            for position, request in enumerate(entry.requests):
                path = ("driverRequests", index, "requests", position, "vendorParameters")
                yield path, entry.driver_name, request.vendor_parameters, (str(position),)


def _problems(obj: Object, catalog: ParameterIndex) -> Iterator[tuple[Code, Problem]]:
    match obj:
        case v1alpha2.ResourceClaim():
            yield from _claim(("spec",), obj.spec, obj.namespace, catalog)
        case v1alpha2.ResourceClaimTemplate():
            yield from _claim(("spec", "spec"), obj.spec.spec, obj.namespace, catalog)
        case v1alpha2.ResourceClass(parameters_ref=reference) if reference and reference.api_group == RESOURCE_GROUP:
            try:
                catalog.of_class(obj)
            except Unresolved as error:
                yield Code.REFERENCE, not_found(("parametersRef", "name"), reference.name, str(error))
        case v1alpha2.ResourceClaimParameters():
            for index, entry in enumerate(obj.driver_requests):
                for position, request in enumerate(entry.requests):
                    yield from _doomed(("driverRequests", index, "requests", position), request.named_resources)
        case v1alpha2.ResourceClassParameters():
            for index, each in enumerate(obj.filters):
                yield from _doomed(("filters", index), each.named_resources)
        case ResourceClaim() if obj.spec.controller:
            yield _gated(("spec", "controller"))
        case ResourceClaimTemplate() if obj.spec.spec.controller:
            yield _gated(("spec", "spec", "controller"))


def _gated(path: FieldPath) -> tuple[Code, Problem]:
    detail = f"needs the feature gate {CONTROL_PLANE_CONTROLLER.name}, which only Kubernetes 1.31 has, off by default"
    return Code.FEATURE_GATE, forbidden(path, detail)


def _claim(
    path: FieldPath, spec: v1alpha2.ClaimSpec, namespace: str, catalog: ParameterIndex
) -> Iterator[tuple[Code, Problem]]:
    """Classes usually live in the cluster, and so do parameters that a driver generates."""
    if catalog.classes and (name := spec.resource_class_name) not in catalog.classes:
        detail = f"not among the input's classes{did_you_mean(name, catalog.classes)}"
        yield Code.UNKNOWN_CLASS, not_found((*path, "resourceClassName"), name, detail)
    if spec.parameters_ref and spec.parameters_ref.api_group == RESOURCE_GROUP:
        try:
            catalog.of_claim(spec, namespace, "")
        except Unresolved as error:
            yield Code.REFERENCE, not_found((*path, "parametersRef", "name"), spec.parameters_ref.name, str(error))


def _doomed(path: FieldPath, model: v1alpha2.InstanceSelector | None) -> Iterator[tuple[Code, Problem]]:
    if model and not check_selector(NAMED_RESOURCES_MARK + model.selector):
        for error in bad_constants(model.selector):
            here = (*path, "namedResources", "selector")
            yield Code.SELECTOR, invalid(here, model.selector, f"fails on every device: {error}")
