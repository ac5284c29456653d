"""Validation of claims and their templates."""

from kubedevice.model import names
from kubedevice.model.claims import (
    MAX_CONSUMERS,
    MAX_RESULTS,
    Allocation,
    ClaimSpec,
    ClaimStatus,
    DeviceStatus,
    Request,
    ResourceClaim,
    Wish,
)
from kubedevice.model.problems import FieldPath, Key, did_you_mean, forbidden, invalid, required, unsupported
from kubedevice.model.validation import rules
from kubedevice.model.validation.rules import Problems, SelectorCheck


def claim_spec(path: FieldPath, spec: ClaimSpec, check: SelectorCheck | None) -> Problems:
    path, devices = (*path, "devices"), spec.devices
    known = _request_names(spec)
    yield from rules.at_most((*path, "requests"), devices.requests, 32)
    yield from rules.unique((*path, "requests"), (request.name for request in devices.requests), "name")
    for index, request in enumerate(devices.requests[:32]):
        yield from _request((*path, "requests", index), request, check)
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
        yield from _wish((*path, "exactly"), request.exactly, check)
    path = (*path, "firstAvailable")
    yield from rules.at_most(path, request.first_available, 8)
    yield from rules.unique(path, (each.name for each in request.first_available), "name")
    for index, alternative in enumerate(request.first_available[:8]):
        yield from rules.name((*path, index, "name"), alternative.name, names.dns_label)
        yield from _wish((*path, index), alternative, check)


def _wish(path: FieldPath, wish: Wish, check: SelectorCheck | None) -> Problems:
    yield from rules.name((*path, "deviceClassName"), wish.device_class_name, names.dns_subdomain)
    yield from rules.selectors((*path, "selectors"), wish.selectors, check)
    if wish.allocation_mode not in ("All", "ExactCount"):
        yield unsupported((*path, "allocationMode"), wish.allocation_mode, ("All", "ExactCount"))
    elif wish.allocation_mode == "All" and wish.count:
        yield invalid((*path, "count"), wish.count, "must not be specified when allocationMode is 'All'")
    elif wish.allocation_mode == "ExactCount" and wish.count <= 0:
        yield invalid((*path, "count"), wish.count, "must be greater than zero")
    elif wish.count not in rules.INT64:
        yield invalid((*path, "count"), wish.count, "must fit in 64 bits")
    yield from rules.at_most((*path, "tolerations"), wish.tolerations, 16)
    for index, toleration in enumerate(wish.tolerations):
        yield from rules.toleration((*path, "tolerations", index), toleration, rules.DEVICE_TAINT_EFFECTS)
    for name, amount in wish.capacity.requests.items() if wish.capacity else ():
        here = (*path, "capacity", "requests", Key(name))
        yield from rules.name(here, name, names.attribute_name)
        if amount.nanos < 0:
            yield invalid(here, amount, "must not be negative")


def claim_status(claim: ResourceClaim) -> Problems:
    status, path = claim.status, ("status", "reservedFor")
    if status.allocation:
        yield from _allocation(("status", "allocation"), status.allocation, _request_names(claim.spec))
    elif status.reserved_for:
        yield forbidden(path, "may not be specified when the claim is not allocated")
    yield from rules.at_most(path, status.reserved_for, MAX_CONSUMERS)
    yield from rules.unique(path, (consumer.uid or consumer.name for consumer in status.reserved_for))
    for index, consumer in enumerate(status.reserved_for):
        fields = {"resource": consumer.resource, "name": consumer.name, "uid": consumer.uid}
        yield from (required((*path, index, field)) for field, value in fields.items() if not value)
    yield from rules.unique(("status", "devices"), ((d.driver, d.pool, d.device, d.share_id) for d in status.devices))
    for index, device in enumerate(status.devices):
        yield from _device_status(("status", "devices", index), device, status)


def _allocation(path: FieldPath, allocation: Allocation, known: set[str]) -> Problems:
    yield from rules.at_most((*path, "devices", "results"), allocation.devices.results, MAX_RESULTS)
    for index, result in enumerate(allocation.devices.results):
        here = (*path, "devices", "results", index)
        yield from _reference((*here, "request"), result.request, known)
        yield from rules.name((*here, "driver"), result.driver, names.driver_name)
        yield from rules.name((*here, "pool"), result.pool, names.pool_name)
        yield from rules.name((*here, "device"), result.device, names.dns_label)
    yield from rules.at_most((*path, "devices", "config"), allocation.devices.config, 64)
    for index, config in enumerate(allocation.devices.config):
        here = (*path, "devices", "config", index)
        if config.source not in ("FromClaim", "FromClass"):
            yield unsupported((*here, "source"), config.source, ("FromClaim", "FromClass"))
        yield from _references((*here, "requests"), config.requests, known)
        yield from rules.opaque((*here, "opaque"), config.opaque)
    if allocation.node_selector:
        yield from rules.node_selector((*path, "nodeSelector"), allocation.node_selector)


def _device_status(path: FieldPath, device: DeviceStatus, status: ClaimStatus) -> Problems:
    results = status.allocation.devices.results if status.allocation else ()
    identity = (device.driver, device.pool, device.device, device.share_id)
    if identity not in {(each.driver, each.pool, each.device, each.share_id) for each in results}:
        yield invalid(path, "/".join(filter(None, identity)), "must be an allocated device in the claim")
    yield from rules.at_most((*path, "conditions"), device.conditions, 8)
    yield from rules.payload((*path, "data"), device.data)
    if device.network_data:
        yield from rules.at_most((*path, "networkData", "ips"), device.network_data.ips, 16)
        yield from rules.unique((*path, "networkData", "ips"), device.network_data.ips)
