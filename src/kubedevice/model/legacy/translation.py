"""Converts 1.30's classes and claims to the modern types, which are all that the allocator and the controllers know.

The parameters that they refer to are looked up as 1.30's scheduler does. A claim's own parameters become the config
for all requests, and a request's the config that names it. A claim of a class without structured parameters gets a
`spec.controller`, as in 1.31. An annotation carries what the modern type cannot say, for the way back.
"""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from kubedevice.model import claims
from kubedevice.model.core import HOSTNAME, NodeSelector, NodeSelectorTerm, Requirement
from kubedevice.model.kinds import RESOURCE_GROUP
from kubedevice.model.legacy import v1alpha2
from kubedevice.model.meta import TRANSLATED, Object, ObjectMeta, StrictStruct
from kubedevice.model.selectors import only_node
from kubedevice.model.slices import CelSelector, ClassConfig, DeviceClass, DeviceClassSpec, Opaque, Selector


class Notes(StrictStruct, frozen=True):
    """What a translated claim cannot say about the legacy claim that it stands for."""

    spec: v1alpha2.ClaimSpec = v1alpha2.ClaimSpec()
    driver: str = ""
    """That of its class."""
    shareable: bool = True
    obstacle: str = ""
    """Why it cannot be allocated, on any node."""
    handlers: tuple[str, ...] = ()
    """The drivers that prepare it. One with an opaque handle has no device among the results."""


def notes_in(meta: ObjectMeta) -> Notes:
    """The notes in a translated object's annotation, or empty ones."""
    return _decode_notes(meta.annotations.get(TRANSLATED, "{}"))


@lru_cache(maxsize=1024)
def _decode_notes(text: str) -> Notes:
    try:
        return msgspec.json.decode(text, type=Notes)
    except msgspec.DecodeError:
        return Notes()


def with_notes(meta: ObjectMeta, notes: Notes) -> ObjectMeta:
    """The metadata with the notes in its annotation."""
    return replace(meta, annotations=meta.annotations | {TRANSLATED: msgspec.json.encode(notes).decode()})


def without_notes(meta: ObjectMeta) -> ObjectMeta:
    return replace(meta, annotations={key: value for key, value in meta.annotations.items() if key != TRANSLATED})


def is_immediate(meta: ObjectMeta) -> bool:
    """Whether the claim's allocation mode is Immediate, so that it stays allocated when its last consumer has gone."""
    return notes_in(meta).spec.allocation_mode == v1alpha2.IMMEDIATE


P = TypeVar("P", v1alpha2.ResourceClaimParameters, v1alpha2.ResourceClassParameters)
_Lookup = tuple[type, str, str, str, str]
"""What is looked for, its namespace, and the group, kind and name by which it is referred to."""


class Unresolved(LookupError):
    """A reference leads to no parameters."""


class ParameterIndex:
    """Finds the ResourceClassParameters or ResourceClaimParameters that a class or claim of 1.30 refers to."""

    def __init__(self, objects: Iterable[Object] = ()) -> None:
        self.classes: dict[str, v1alpha2.ResourceClass] = {}
        self.requested_drivers: set[str] = set()
        self._parameters: dict[_Lookup, list[Object]] = defaultdict(list)
        for obj in objects:
            if isinstance(obj, v1alpha2.ResourceClass):
                self.classes[obj.name] = obj
            elif isinstance(obj, v1alpha2.ResourceClaimParameters | v1alpha2.ResourceClassParameters):
                self._add(obj)

    def _add(self, obj: v1alpha2.ResourceClaimParameters | v1alpha2.ResourceClassParameters) -> None:
        self._parameters[type(obj), obj.namespace, RESOURCE_GROUP, type(obj).__name__, obj.name].append(obj)
        source = obj.generated_from
        if source and not _is_built_in(source, type(obj)) and _namespace(source, obj.namespace) == obj.namespace:
            self._parameters[type(obj), obj.namespace, source.api_group, source.kind, source.name].append(obj)
        if isinstance(obj, v1alpha2.ResourceClaimParameters):
            self.requested_drivers.update(each.driver_name for each in obj.driver_requests)

    def of_class(self, resource_class: v1alpha2.ResourceClass) -> v1alpha2.ResourceClassParameters:
        """The class's parameters, which are empty if it refers to none. Raises Unresolved."""
        if reference := resource_class.parameters_ref:
            return self._find(v1alpha2.ResourceClassParameters, reference, reference.namespace)
        return v1alpha2.ResourceClassParameters()

    def of_claim(self, spec: v1alpha2.ClaimSpec, namespace: str, driver: str) -> v1alpha2.ResourceClaimParameters:
        """The claim's parameters, which by default ask for one device of its class's `driver`. Raises Unresolved."""
        if spec.parameters_ref:
            return self._find(v1alpha2.ResourceClaimParameters, spec.parameters_ref, namespace)
        any_one = v1alpha2.DriverRequests(
            driver, requests=(v1alpha2.Request(named_resources=v1alpha2.InstanceSelector("true")),)
        )
        return v1alpha2.ResourceClaimParameters(shareable=True, driver_requests=(any_one,))

    def _find(self, kind: type[P], reference: v1alpha2.ClaimParametersReference, namespace: str) -> P:
        candidates = self._parameters.get((kind, namespace, reference.api_group, reference.kind, reference.name), ())
        found = [each for each in candidates if isinstance(each, kind)]
        if found:  # of several, Kubernetes takes whichever it meets first
            return min(found, key=lambda each: each.name)
        name = f'{reference.kind} "{namespace}/{reference.name}"'
        if _is_built_in(reference, kind):
            raise Unresolved(f"could not find {name}")
        raise Unresolved(f"no {kind.__name__} is generated from {name}; the driver's controller makes them")


def _is_built_in(reference: v1alpha2.ClaimParametersReference, kind: type) -> bool:
    return (reference.api_group, reference.kind) == (RESOURCE_GROUP, kind.__name__)


def _namespace(reference: v1alpha2.ClaimParametersReference, default: str) -> str:
    return reference.namespace if isinstance(reference, v1alpha2.ClassParametersReference) else default


def _request_name(driver: str, index: int, drivers: Collection[str]) -> str:
    """1.30's requests have only a position, in their driver's list."""
    return f"request-{index}" if len(drivers) == 1 else f"driver-{sorted(drivers).index(driver)}-request-{index}"


def _opaque(driver: str, parameters: Any) -> list[Opaque]:
    """Nothing, unless they are an object."""
    return [Opaque(driver, parameters)] if isinstance(parameters, dict) else []


def _modern_allocation(allocation: v1alpha2.Allocation, controller: str) -> claims.Allocation:
    handles = [(each.driver_name, data) for each in allocation.resource_handles if (data := each.structured_data)]
    drivers = {driver for driver, _ in handles}
    results = [
        claims.DeviceResult(_request_name(driver, index, drivers), driver, data.node_name, result.named_resources.name)
        for driver, data in handles
        for index, result in enumerate(data.results)
        if result.named_resources
    ]
    config = (each for driver, data in handles for each in _config(driver, data, drivers))
    devices = claims.DeviceAllocation(tuple(results), tuple(config))
    return claims.Allocation(devices, allocation.available_on_nodes, controller=controller)


def _config(driver: str, data: v1alpha2.StructuredData, drivers: Collection[str]) -> Iterator[claims.AllocationConfig]:
    yield from (
        claims.AllocationConfig("FromClass", (), each) for each in _opaque(driver, data.vendor_class_parameters)
    )
    yield from (
        claims.AllocationConfig("FromClaim", (), each) for each in _opaque(driver, data.vendor_claim_parameters)
    )
    for index, result in enumerate(data.results):
        for each in _opaque(driver, result.vendor_request_parameters):
            yield claims.AllocationConfig("FromClaim", (_request_name(driver, index, drivers),), each)


def _legacy_allocation(allocation: claims.Allocation, shareable: bool) -> v1alpha2.Allocation:
    drivers = dict.fromkeys(each.driver for each in allocation.devices.results)
    handles = (v1alpha2.ResourceHandle(each, structured_data=_data(each, allocation.devices)) for each in drivers)
    return v1alpha2.Allocation(tuple(handles), _available_on(allocation), shareable)


def _available_on(allocation: claims.Allocation) -> NodeSelector | None:
    """1.30 names a node by its label."""
    results = allocation.devices.results
    if results and allocation.node_selector == only_node(results[0].pool):
        return NodeSelector((NodeSelectorTerm((Requirement(HOSTNAME, "In", (results[0].pool,)),)),))
    return allocation.node_selector


def _data(driver: str, devices: claims.DeviceAllocation) -> v1alpha2.StructuredData:
    own = [each for each in devices.results if each.driver == driver]
    parameters = {
        (each.source, *(each.requests if each.source == "FromClaim" else ())): each.opaque.parameters
        for each in devices.config
        if each.opaque.driver == driver
    }
    results = (
        v1alpha2.Result(parameters.get(("FromClaim", each.request)), v1alpha2.InstanceReference(each.device))
        for each in own
    )
    of_class, of_claim = parameters.get(("FromClass",)), parameters.get(("FromClaim",))
    return v1alpha2.StructuredData(of_class, of_claim, own[0].pool, tuple(results))


def modern_classes(resource_class: v1alpha2.ResourceClass, known: ParameterIndex) -> Iterator[DeviceClass]:
    """A DeviceClass for the class's own driver, and then one for each other driver that a claim might ask for."""
    own, parameters = resource_class.driver_name, v1alpha2.ResourceClassParameters()
    with suppress(Unresolved):  # its claims say so
        parameters = known.of_class(resource_class)
    for driver in (own, *sorted(known.requested_drivers - {own})):
        filters = (each.named_resources for each in parameters.filters if each.driver_name == driver)
        selectors = (
            *_selectors(_of_driver(driver)),
            *(s for each in filters if each for s in _selectors(_as_legacy_selector(each.selector))),
        )
        vendor = (each.parameters for each in parameters.vendor_parameters if each.driver_name == driver)
        config = tuple(ClassConfig(each) for one in vendor for each in _opaque(driver, one))
        metadata = replace(resource_class.metadata, name=_class_name(resource_class, driver))
        spec = DeviceClassSpec(selectors, config, suitable_nodes=resource_class.suitable_nodes)
        yield DeviceClass(with_notes(metadata, Notes(driver=own)), spec)


def _class_name(resource_class: v1alpha2.ResourceClass, driver: str) -> str:
    name = resource_class.name
    return name if driver == resource_class.driver_name else f"{name}-for-{driver.lower()}"


def _of_driver(driver: str) -> str:
    return f"device.driver == {json.dumps(driver)}"


def _as_legacy_selector(selector: str) -> str:
    """A selector is known to be of 1.30, with that release's limits and rule for errors, by what it reads."""
    is_evident = selector in ("true", "false") or re.search(r"attributes\s*\.", selector)
    return selector if is_evident else f"({selector}\n) || size(attributes.int) < 0"


def _selectors(*expressions: str) -> tuple[Selector, ...]:
    return tuple(Selector(CelSelector(each)) for each in expressions if each not in ("", "true"))


def modern_template(template: v1alpha2.ResourceClaimTemplate, known: ParameterIndex) -> claims.ResourceClaimTemplate:
    """Converts a ResourceClaimTemplate of 1.30."""
    spec, notes = _modern_spec(template.spec.spec, template.namespace, known)
    return claims.ResourceClaimTemplate(
        template.metadata, claims.TemplateSpec(with_notes(template.spec.metadata, notes), spec)
    )


def modern_claim(claim: v1alpha2.ResourceClaim, known: ParameterIndex) -> claims.ResourceClaim:
    """Converts a ResourceClaim of 1.30, with its allocation."""
    spec, notes = _modern_spec(claim.spec, claim.namespace, known)
    status, allocation = claim.status, None
    if status.allocation:
        handles = status.allocation.resource_handles
        is_built_in = v1alpha2.DELETE_PROTECTION in claim.metadata.finalizers or (
            not spec.controller and any(each.structured_data for each in handles)
        )
        allocation = _modern_allocation(status.allocation, "" if is_built_in else status.driver_name)
        handlers = tuple(dict.fromkeys(each.driver_name for each in handles)) or (status.driver_name,)
        notes = replace(notes, shareable=status.allocation.shareable, handlers=handlers)
    metadata = _renamed_finalizer(claim.metadata, v1alpha2.DELETE_PROTECTION, claims.DELETE_PROTECTION)
    modern_status = claims.ClaimStatus(
        allocation, status.reserved_for, deallocation_requested=status.deallocation_requested
    )
    return claims.ResourceClaim(with_notes(metadata, notes), spec, modern_status)


def _modern_spec(spec: v1alpha2.ClaimSpec, namespace: str, known: ParameterIndex) -> tuple[claims.ClaimSpec, Notes]:
    """Without its class in the index, a claim goes by a DeviceClass of that name, if there is one."""
    resource_class = known.classes.get(spec.resource_class_name)
    driver = resource_class.driver_name if resource_class else ""
    notes = Notes(spec, driver)
    any_one = claims.DeviceClaim((claims.Request(_request_name("", 0, [""]), _one_of(spec.resource_class_name)),))
    if resource_class and not resource_class.structured_parameters:
        return claims.ClaimSpec(any_one, controller=driver), notes
    try:
        if resource_class:
            known.of_class(resource_class)
        parameters = known.of_claim(spec, namespace, driver)
    except Unresolved as error:
        return claims.ClaimSpec(any_one), replace(notes, obstacle=str(error))
    devices = _devices(parameters, spec.resource_class_name, resource_class)
    return claims.ClaimSpec(devices), replace(notes, shareable=parameters.shareable)


def _devices(
    parameters: v1alpha2.ResourceClaimParameters, class_name: str, resource_class: v1alpha2.ResourceClass | None
) -> claims.DeviceClaim:
    requests, config = list[claims.Request](), list[claims.ClaimConfig]()
    drivers = [each.driver_name for each in parameters.driver_requests]
    for entry in parameters.driver_requests:
        driver = entry.driver_name
        own_class = _class_name(resource_class, driver) if resource_class else class_name
        pin = _of_driver(driver) if driver and not resource_class else ""
        config += (claims.ClaimConfig((), each) for each in _opaque(driver, entry.vendor_parameters))
        for index, request in enumerate(entry.requests):
            name = _request_name(driver, index, drivers)
            selector = _as_legacy_selector(request.named_resources.selector) if request.named_resources else ""
            requests.append(claims.Request(name, _one_of(own_class, pin, selector)))
            config += (claims.ClaimConfig((name,), each) for each in _opaque(driver, request.vendor_parameters))
    return claims.DeviceClaim(tuple(requests), config=tuple(config))


def _one_of(class_name: str, *expressions: str) -> claims.ExactRequest:
    return claims.ExactRequest(class_name, _selectors(*expressions), "ExactCount", 1)


def legacy_claim(claim: claims.ResourceClaim, stored: v1alpha2.ClaimStatus) -> v1alpha2.ResourceClaim:
    """Converts a translated claim back. An allocation that is `stored` stays as it is, opaque handles and all."""
    notes, status = notes_in(claim.metadata), claim.status
    driver, allocation = stored.driver_name, None
    if status.allocation:
        allocation = stored.allocation or _legacy_allocation(status.allocation, notes.shareable)
        driver = driver if stored.allocation else status.allocation.controller or notes.driver
    metadata = _renamed_finalizer(without_notes(claim.metadata), claims.DELETE_PROTECTION, v1alpha2.DELETE_PROTECTION)
    legacy_status = v1alpha2.ClaimStatus(driver, allocation, status.reserved_for, status.deallocation_requested)
    return v1alpha2.ResourceClaim(metadata, notes.spec, legacy_status)


def _renamed_finalizer(meta: ObjectMeta, old: str, new: str) -> ObjectMeta:
    return replace(meta, finalizers=tuple(new if each == old else each for each in meta.finalizers))
