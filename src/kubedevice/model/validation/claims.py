"""Validation of claims and their templates."""

import ipaddress
from typing import TYPE_CHECKING

from kubedevice.model import names
from kubedevice.model.claims import (
    MAX_CONSUMERS,
    MAX_RESULTS,
    Allocation,
    ClaimSpec,
    ClaimStatus,
    Derivations,
    DeviceClaim,
    DeviceStatus,
    NetworkData,
    Request,
    RequestSpec,
    ResourceClaim,
    names_request,
)
from kubedevice.model.codec import to_json
from kubedevice.model.meta import ObjectMeta
from kubedevice.model.problems import (
    ErrorType,
    FieldPath,
    Problem,
    did_you_mean,
    forbidden,
    invalid,
    required,
    too_long,
    unsupported,
)
from kubedevice.model.validation import rules
from kubedevice.model.validation.rules import Problems, SelectorCheck

if TYPE_CHECKING:
    from kubedevice.model.legacy import v1alpha2


def template_metadata(meta: ObjectMeta) -> Problems:
    path = ("spec", "metadata")
    yield from rules.labels_and_annotations(path, meta)
    for field in to_json(meta):
        if field not in ("labels", "annotations"):
            yield forbidden((*path, field), "a template gives its claims only labels and annotations")


def claim_spec(path: FieldPath, spec: ClaimSpec, check: SelectorCheck | None) -> Problems:
    yield from rules.optional_name((*path, "controller"), spec.controller, names.driver_name)
    path, devices = (*path, "devices"), spec.devices
    known = _request_names(spec)
    yield from rules.at_most((*path, "requests"), devices.requests, 32)
    yield from rules.unique((*path, "requests"), (request.name for request in devices.requests), "name")
    for index, request in enumerate(devices.requests[:32]):
        yield from _request((*path, "requests", index), request, check)
    yield from _derived_attributes(path, devices, check)
    yield from rules.at_most((*path, "constraints"), devices.constraints, 32)
    for index, constraint in enumerate(devices.constraints[:32]):
        here = (*path, "constraints", index)
        fields = {"matchAttribute": constraint.match_attribute, "distinctAttribute": constraint.distinct_attribute}
        yield from _references((*here, "requests"), constraint.requests, known)
        yield from rules.exactly_one(here, **fields)
        for field, attribute in fields.items():
            yield from rules.optional_name((*here, field), attribute, names.full_attribute_name)
    yield from rules.at_most((*path, "config"), devices.config, 32)
    for index, config in enumerate(devices.config[:32]):
        yield from _references((*path, "config", index, "requests"), config.requests, known)
        yield from rules.opaque((*path, "config", index, "opaque"), config.opaque)


def _request_names(spec: ClaimSpec) -> set[str]:
    requests = spec.devices.requests
    return {each.name for each in requests} | {name for each in requests for name, _ in each.alternatives()}


def _references(path: FieldPath, references: tuple[str, ...], known: set[str]) -> Problems:
    yield from rules.at_most(path, references, 32)
    yield from rules.unique(path, references)
    for index, reference in enumerate(references[:32]):
        yield from _reference((*path, index), reference, known)


def _reference(path: FieldPath, reference: str, known: set[str]) -> Problems:
    if reference not in known:
        yield invalid(path, reference, "must name a request of the claim" + did_you_mean(reference, sorted(known)))


def _request(path: FieldPath, request: Request, check: SelectorCheck | None) -> Problems:
    yield from rules.name((*path, "name"), request.name, names.dns_label)
    yield from rules.exactly_one(path, exactly=request.exactly, firstAvailable=request.first_available)
    if request.exactly:
        yield from _request_spec((*path, "exactly"), request.exactly, check)
    path = (*path, "firstAvailable")
    yield from rules.at_most(path, request.first_available, 8)
    yield from rules.unique(path, (each.name for each in request.first_available), "name")
    for index, alternative in enumerate(request.first_available[:8]):
        yield from rules.name((*path, index, "name"), alternative.name, names.dns_label)
        yield from _request_spec((*path, index), alternative, check)


def _request_spec(path: FieldPath, spec: RequestSpec, check: SelectorCheck | None) -> Problems:
    yield from rules.name((*path, "deviceClassName"), spec.device_class_name, names.dns_subdomain)
    yield from rules.selectors((*path, "selectors"), spec.selectors, check)
    if spec.allocation_mode not in ("All", "ExactCount"):
        yield unsupported((*path, "allocationMode"), spec.allocation_mode, ("All", "ExactCount"))
    elif spec.allocation_mode == "All" and spec.count:
        yield invalid((*path, "count"), spec.count, "must not be specified when allocationMode is 'All'")
    elif spec.allocation_mode == "ExactCount":
        yield from rules.at_least((*path, "count"), spec.count, 1)
    for index, toleration in enumerate(spec.tolerations):
        yield from rules.toleration(
            (*path, "tolerations", index), toleration, ("Equal", "Exists"), rules.DEVICE_TAINT_EFFECTS
        )
    yield from rules.capacity_requests((*path, "capacity"), spec.capacity)


def _derived_attributes(path: FieldPath, devices: DeviceClaim, check: SelectorCheck | None) -> Problems:
    problems: list[Problem] = []
    expressions: list[str] = []
    for index, request in enumerate(devices.requests[:32]):
        for position, (name, spec) in enumerate(request.alternatives()[:8]):
            if spec.derived_attributes:
                step = ("exactly",) if request.exactly else ("firstAvailable", position)
                covering = [each for each in devices.constraints[:32] if names_request(each.requests, name)]
                used = {each.match_attribute or each.distinct_attribute for each in covering}
                problems += _derived_in((*path, "requests", index, *step, "derivedAttributes"), spec, used, check)
                expressions += (each.expression for each in spec.derived_attributes)
    yield from problems
    if check and expressions and not problems and (excess := check(Derivations(tuple(expressions)))):
        yield forbidden(path, excess)


def _derived_in(path: FieldPath, spec: RequestSpec, used: set[str], check: SelectorCheck | None) -> Problems:
    yield from rules.at_most(path, spec.derived_attributes, 32)
    yield from rules.unique(path, (each.name for each in spec.derived_attributes), "name")
    for index, each in enumerate(spec.derived_attributes[:32]):
        if misnamed := list(rules.name((*path, index, "name"), each.name, names.full_attribute_name)):
            yield from misnamed
        elif each.name not in used:
            detail = "must be the attribute of a constraint on this request" + did_you_mean(each.name, sorted(used))
            yield invalid((*path, index, "name"), each.name, detail)
        if not each.expression:
            yield required((*path, index, "expression"))
        elif check and (problem := check(Derivations((each.expression,)))):
            yield Problem((*path, index, "expression"), ErrorType.INVALID, problem)


def claim_update(
    old: "ResourceClaim | v1alpha2.ResourceClaim", new: "ResourceClaim | v1alpha2.ResourceClaim"
) -> Problems:
    before, after = old.status, new.status
    if set(after.reserved_for) - set(before.reserved_for):
        if new.metadata.deletion_timestamp:
            yield forbidden(("status", "reservedFor"), "a claim that is being deleted takes no new consumers")
        elif after.deallocation_requested:
            yield forbidden(("status", "reservedFor"), "a claim that is to be deallocated takes no new consumers")
    yield from rules.immutable(("spec",), old.spec, new.spec)
    if before.allocation and after.allocation:
        yield from rules.immutable(("status", "allocation"), before.allocation, after.allocation)
    if after.deallocation_requested and not before.deallocation_requested and after.reserved_for:
        yield forbidden(("status", "deallocationRequested"), "cannot be requested while `reservedFor` is set")
    if before.deallocation_requested and not after.deallocation_requested and after.allocation:
        yield forbidden(("status", "deallocationRequested"), "may not be cleared when `allocation` is set")


def use_of_allocation(status: "ClaimStatus | v1alpha2.ClaimStatus") -> Problems:
    path = ("status", "reservedFor")
    if status.reserved_for and not status.allocation:
        yield forbidden(path, "may not be specified when the claim is not allocated")
    if status.deallocation_requested and not status.allocation:
        yield forbidden(("status",), "`allocation` must be set when `deallocationRequested` is set")
    yield from rules.unique(path, (consumer.uid or consumer.name for consumer in status.reserved_for))
    for index, consumer in enumerate(status.reserved_for):
        fields = {"resource": consumer.resource, "name": consumer.name, "uid": consumer.uid}
        yield from (required((*path, index, field)) for field, value in fields.items() if not value)


def claim_status(claim: ResourceClaim, device_name: names.NameCheck = names.dns_label) -> Problems:
    status = claim.status
    if status.allocation:
        yield from _allocation(("status", "allocation"), status.allocation, _request_names(claim.spec), device_name)
    yield from rules.at_most(("status", "reservedFor"), status.reserved_for, MAX_CONSUMERS)
    yield from use_of_allocation(status)
    yield from rules.unique(("status", "devices"), ((d.driver, d.pool, d.device, d.share_id) for d in status.devices))
    results = status.allocation.devices.results if status.allocation else ()
    allocated = {(each.driver, each.pool, each.device, each.share_id) for each in results}
    for index, device in enumerate(status.devices):
        yield from _device_status(("status", "devices", index), device, allocated)


def _allocation(path: FieldPath, allocation: Allocation, known: set[str], device_name: names.NameCheck) -> Problems:
    yield from rules.at_most((*path, "devices", "results"), allocation.devices.results, MAX_RESULTS)
    for index, result in enumerate(allocation.devices.results):
        here = (*path, "devices", "results", index)
        yield from _reference((*here, "request"), result.request, known)
        yield from rules.name((*here, "driver"), result.driver, names.driver_name)
        yield from rules.name((*here, "pool"), result.pool, names.pool_name)
        yield from rules.name((*here, "device"), result.device, device_name)
        if result.skip_node_operations:
            yield from rules.skipped_operations((*here, "skipNodeOperations"), result.skip_node_operations)
    yield from rules.at_most((*path, "devices", "config"), allocation.devices.config, 64)
    for index, config in enumerate(allocation.devices.config):
        here = (*path, "devices", "config", index)
        if config.source not in ("FromClaim", "FromClass"):
            yield unsupported((*here, "source"), config.source, ("FromClaim", "FromClass"))
        yield from _references((*here, "requests"), config.requests, known)
        yield from rules.opaque((*here, "opaque"), config.opaque)
    yield from rules.optional_name((*path, "controller"), allocation.controller, names.driver_name)
    if allocation.node_selector:
        yield from rules.node_selector((*path, "nodeSelector"), allocation.node_selector)


def _device_status(path: FieldPath, device: DeviceStatus, allocated: set[tuple[str, str, str, str]]) -> Problems:
    identity = (device.driver, device.pool, device.device, device.share_id)
    if identity not in allocated:
        yield invalid(path, "/".join(filter(None, identity)), "must be an allocated device in the claim")
    yield from rules.at_most((*path, "conditions"), device.conditions, 8)
    yield from rules.payload((*path, "data"), device.data)
    if device.network_data:
        yield from _network_data((*path, "networkData"), device.network_data)


def _network_data(path: FieldPath, data: NetworkData) -> Problems:
    if len(data.interface_name.encode()) > 256:
        yield too_long((*path, "interfaceName"), 256)
    if len(data.hardware_address.encode()) > 128:
        yield too_long((*path, "hardwareAddress"), 128)
    yield from rules.at_most((*path, "ips"), data.ips, 16)
    yield from rules.unique((*path, "ips"), data.ips)
    for index, address in enumerate(data.ips):
        if not _is_interface_address(address):
            yield invalid((*path, "ips", index), address, "must be an address with a prefix length, as in 10.9.8.7/24")


def _is_interface_address(text: str) -> bool:
    try:
        ipaddress.ip_interface(text)
    except ValueError:
        return False
    return text.partition("/")[2].isdigit()
