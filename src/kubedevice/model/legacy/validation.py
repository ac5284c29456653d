"""The API server's rules for the legacy kinds."""

from collections.abc import Sized

from kubedevice.model import names
from kubedevice.model.claims import ResourceClaim
from kubedevice.model.codec import to_json
from kubedevice.model.legacy import v1alpha2 as api
from kubedevice.model.legacy.v1alpha2 import MAX_NODES, PodSchedulingContext
from kubedevice.model.meta import Object
from kubedevice.model.problems import ErrorType, FieldPath, Problem, forbidden, invalid, required, too_long, unsupported
from kubedevice.model.semver import Version
from kubedevice.model.slices import NAMED_RESOURCES_MARK
from kubedevice.model.validation import claims, rules
from kubedevice.model.validation.rules import Problems, SelectorCheck

_MAX_HANDLE_BYTES = 16 * 1024
_ONE_MODEL = "exactly one structured model field must be set"


def content_problems(obj: Object, check: SelectorCheck | None) -> Problems:
    """The problems with a legacy object, apart from its metadata."""
    match obj:
        case api.ResourceClass():
            yield from _driver(("driverName",), obj.driver_name)
            yield from _reference(("parametersRef",), obj.parameters_ref)
            if obj.suitable_nodes:
                yield from rules.node_selector(("suitableNodes",), obj.suitable_nodes)
        case api.ResourceClaim():
            yield from _claim_spec(("spec",), obj.spec)
            yield from _claim_status(obj.status)
        case api.ResourceClaimTemplate():
            yield from claims.template_metadata(obj.spec.metadata)
            yield from _claim_spec(("spec", "spec"), obj.spec.spec)
        case api.ResourceClaimParameters():
            yield from _claim_parameters(obj, check)
        case api.ResourceClassParameters():
            yield from _class_parameters(obj, check)
        case api.ResourceSlice():
            yield from _slice(obj)
        case PodSchedulingContext():
            yield from _scheduling_context(obj)


def update_problems(old: Object, new: Object) -> Problems:
    """The problems with changing one legacy object into another."""
    if isinstance(old, api.ResourceSlice) and isinstance(new, api.ResourceSlice):
        yield from rules.immutable(("nodeName",), old.node_name, new.node_name)
        yield from rules.immutable(("driverName",), old.driver_name, new.driver_name)
    elif isinstance(old, api.ResourceClaimTemplate) and isinstance(new, api.ResourceClaimTemplate):
        yield from rules.immutable(("spec",), old.spec, new.spec)
    elif isinstance(old, api.ResourceClaim) and isinstance(new, api.ResourceClaim):
        yield from claims.claim_update(old, new)


def translated_claim(claim: ResourceClaim, check: SelectorCheck | None) -> Problems:
    """The problems with a translated claim, which may also have the selectors and dotted device names of 1.30."""
    either = check and (lambda x: (not isinstance(x, str) or check(NAMED_RESOURCES_MARK + x)) and check(x))
    yield from claims.claim_spec(("spec",), claim.spec, either)
    yield from claims.claim_status(claim, names.dns_subdomain)


def _driver(path: FieldPath, name: str) -> Problems:
    if len(name) > 63:
        yield too_long(path, 63)
    else:
        yield from rules.name(path, name, names.driver_name)


def _reference(path: FieldPath, reference: api.ClaimParametersReference | None) -> Problems:
    if reference:
        yield from rules.optional_name((*path, "apiGroup"), reference.api_group, names.dns_subdomain)
        yield from (required((*path, field)) for field in ("kind", "name") if not getattr(reference, field))
    if isinstance(reference, api.ClassParametersReference):
        yield from rules.optional_name((*path, "namespace"), reference.namespace, names.dns_label)


def _subdomain(path: FieldPath, name: str) -> Problems:
    """In this version an empty name counts as invalid, not as missing."""
    if problem := names.dns_subdomain(name):
        yield invalid(path, name, problem)


def _at_most(path: FieldPath, items: Sized, limit: int) -> Problems:
    if len(items) > limit:
        yield Problem(path, ErrorType.TOO_LONG, f"Too long: may not be longer than {limit}")


def _claim_spec(path: FieldPath, spec: api.ClaimSpec) -> Problems:
    yield from _subdomain((*path, "resourceClassName"), spec.resource_class_name)
    yield from _reference((*path, "parametersRef"), spec.parameters_ref)
    if spec.allocation_mode not in (api.DELAYED, api.IMMEDIATE):
        yield unsupported((*path, "allocationMode"), spec.allocation_mode, (api.DELAYED, api.IMMEDIATE))


def _claim_status(status: api.ClaimStatus) -> Problems:
    if status.driver_name:
        yield from _driver(("status", "driverName"), status.driver_name)
    elif status.allocation:
        yield required(("status", "driverName"), "must be specified when `allocation` is set")
    if status.allocation:
        yield from _allocation(("status", "allocation"), status.allocation)
        if len(status.reserved_for) > 1 and not status.allocation.shareable:
            yield forbidden(("status", "reservedFor"), "a claim that is not shareable may have only one consumer")
    yield from _at_most(("status", "reservedFor"), status.reserved_for, api.MAX_CONSUMERS)
    yield from claims.use_of_allocation(status)


def _allocation(path: FieldPath, allocation: api.Allocation) -> Problems:
    yield from _at_most((*path, "resourceHandles"), allocation.resource_handles, api.MAX_HANDLES)
    for index, handle in enumerate(allocation.resource_handles):
        here = (*path, "resourceHandles", index)
        yield from _driver((*here, "driverName"), handle.driver_name)
        if len(handle.data.encode()) > _MAX_HANDLE_BYTES:
            yield too_long((*here, "data"), _MAX_HANDLE_BYTES)
        if handle.structured_data:
            yield from _structured_data((*here, "structuredData"), handle.structured_data)
            if handle.data:
                yield invalid(here, None, "data and structuredData are mutually exclusive")
    if allocation.available_on_nodes:
        yield from rules.node_selector((*path, "availableOnNodes"), allocation.available_on_nodes)


def _structured_data(path: FieldPath, data: api.StructuredData) -> Problems:
    yield from rules.optional_name((*path, "nodeName"), data.node_name, names.dns_subdomain)
    for index, result in enumerate(data.results):
        if result.named_resources:
            yield from _subdomain((*path, "results", index, "namedResources", "name"), result.named_resources.name)
        else:
            yield required((*path, "results", index), _ONE_MODEL)


def _drivers(path: FieldPath, drivers: list[str]) -> Problems:
    yield from rules.unique(path, drivers, "driverName")
    for index, driver in enumerate(drivers):
        yield from _driver((*path, index, "driverName"), driver)


def _selector(path: FieldPath, model: api.InstanceSelector | None, check: SelectorCheck | None) -> Problems:
    if model is None:
        yield required(path, _ONE_MODEL)
    elif not model.selector:
        yield required((*path, "namedResources", "selector"))
    elif check and (problem := check(NAMED_RESOURCES_MARK + model.selector)):
        yield Problem((*path, "namedResources", "selector"), ErrorType.INVALID, problem)


def _claim_parameters(parameters: api.ResourceClaimParameters, check: SelectorCheck | None) -> Problems:
    yield from _reference(("generatedFrom",), parameters.generated_from)
    yield from _drivers(("driverRequests",), [each.driver_name for each in parameters.driver_requests])
    for index, entry in enumerate(parameters.driver_requests):
        if not entry.requests:
            yield required(("driverRequests", index, "requests"), "empty entries with no requests are not allowed")
        for position, request in enumerate(entry.requests):
            yield from _selector(("driverRequests", index, "requests", position), request.named_resources, check)


def _class_parameters(parameters: api.ResourceClassParameters, check: SelectorCheck | None) -> Problems:
    yield from _reference(("generatedFrom",), parameters.generated_from)
    yield from _drivers(("vendorParameters",), [each.driver_name for each in parameters.vendor_parameters])
    yield from _drivers(("filters",), [each.driver_name for each in parameters.filters])
    for index, entry in enumerate(parameters.filters):
        yield from _selector(("filters", index), entry.named_resources, check)


def _slice(source: api.ResourceSlice) -> Problems:
    yield from rules.optional_name(("nodeName",), source.node_name, names.dns_subdomain)
    yield from _driver(("driverName",), source.driver_name)
    if source.named_resources is None:
        yield required(("namedResources",), _ONE_MODEL)
        return
    path, instances = ("namedResources", "instances"), source.named_resources.instances
    yield from rules.unique(path, (each.name for each in instances), "name")
    for index, instance in enumerate(instances):
        yield from _subdomain((*path, index, "name"), instance.name)
        yield from rules.unique((*path, index, "attributes"), (each.name for each in instance.attributes), "name")
        for position, attribute in enumerate(instance.attributes):
            yield from _attribute((*path, index, "attributes", position), attribute)


def _attribute(path: FieldPath, attribute: api.Attribute) -> Problems:
    yield from _subdomain((*path, "name"), attribute.name)
    chosen = [field for field in to_json(attribute) if field != "name"]
    if not chosen:
        yield required(path, "exactly one value must be set")
    elif len(chosen) > 1:
        yield invalid(path, sorted(chosen), "exactly one field must be set, not several")
    numbers = attribute.int_slice.ints if attribute.int_slice else (attribute.int_value or 0,)
    yield from (invalid(path, number, "must fit in 64 bits") for number in numbers if number not in rules.INT64)
    if attribute.version is not None:
        try:
            Version(attribute.version)
        except ValueError:
            yield invalid((*path, "version"), attribute.version, "must be a semantic version, such as 1.2.3")


def _node_names(path: FieldPath, nodes: tuple[str, ...]) -> Problems:
    yield from _at_most(path, nodes, MAX_NODES)
    yield from rules.unique(path, nodes)
    for index, node in enumerate(nodes):
        yield from _subdomain((*path, index), node)


def _scheduling_context(context: PodSchedulingContext) -> Problems:
    yield from _node_names(("spec", "potentialNodes"), context.spec.potential_nodes)
    path = ("status", "resourceClaims")
    yield from rules.unique(path, (each.name for each in context.status.resource_claims))
    for index, claim in enumerate(context.status.resource_claims):
        yield from _node_names((*path, index, "unsuitableNodes"), claim.unsuitable_nodes)
