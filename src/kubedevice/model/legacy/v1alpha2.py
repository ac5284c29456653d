"""The types of resource.k8s.io/v1alpha2, which Kubernetes 1.30 serves. 1.31 kept only PodSchedulingContext as it was.

Three kinds have the name of a modern one, and little else in common with it.
"""

from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from kubedevice.model.claims import Consumer
from kubedevice.model.core import NodeSelector
from kubedevice.model.meta import LegacyObject, ObjectMeta, StrictStruct
from kubedevice.model.quantity import Quantity

T = TypeVar("T", bound=StrictStruct)

DELETE_PROTECTION = "dra.k8s.io/delete-protection"
MAX_CONSUMERS = 32
MAX_HANDLES = 32
MAX_NODES = 128
DELAYED = "WaitForFirstConsumer"
IMMEDIATE = "Immediate"


class ClaimParametersReference(StrictStruct, frozen=True):
    """A ResourceClaimParametersReference."""

    api_group: str = ""
    kind: str = ""
    name: str = ""


class ClassParametersReference(ClaimParametersReference, frozen=True):
    """A ResourceClassParametersReference."""

    namespace: str = ""


class ResourceClass(LegacyObject, frozen=True):
    """A ResourceClass, which DeviceClass replaced."""

    driver_name: str = ""
    parameters_ref: ClassParametersReference | None = None
    suitable_nodes: NodeSelector | None = None
    structured_parameters: bool | None = None


class ClaimSpec(StrictStruct, frozen=True):
    """A ResourceClaimSpec."""

    resource_class_name: str = ""
    parameters_ref: ClaimParametersReference | None = None
    allocation_mode: str = ""


class InstanceReference(StrictStruct, frozen=True):
    """A NamedResourcesAllocationResult."""

    name: str = ""


class Result(StrictStruct, frozen=True):
    """A DriverAllocationResult: the device that was allocated for one request."""

    vendor_request_parameters: Any = None
    named_resources: InstanceReference | None = None


class StructuredData(StrictStruct, frozen=True):
    """A StructuredResourceHandle."""

    vendor_class_parameters: Any = None
    vendor_claim_parameters: Any = None
    node_name: str = ""
    results: tuple[Result, ...] = ()


class ResourceHandle(StrictStruct, frozen=True):
    """A ResourceHandle: what one driver is given to prepare a claim."""

    driver_name: str = ""
    data: str = ""
    structured_data: StructuredData | None = None


class Allocation(StrictStruct, frozen=True):
    """An AllocationResult."""

    resource_handles: tuple[ResourceHandle, ...] = ()
    available_on_nodes: NodeSelector | None = None
    shareable: bool = False


class ClaimStatus(StrictStruct, frozen=True):
    """A ResourceClaimStatus."""

    driver_name: str = ""
    allocation: Allocation | None = None
    reserved_for: tuple[Consumer, ...] = ()
    deallocation_requested: bool = False


class ResourceClaim(LegacyObject, frozen=True):
    """A ResourceClaim, whose requests are in the parameters that it refers to."""

    spec: ClaimSpec = ClaimSpec()
    status: ClaimStatus = ClaimStatus()


class TemplateSpec(StrictStruct, frozen=True):
    """A ResourceClaimTemplateSpec."""

    metadata: ObjectMeta = ObjectMeta()
    spec: ClaimSpec = ClaimSpec()


class ResourceClaimTemplate(LegacyObject, frozen=True):
    """A ResourceClaimTemplate."""

    spec: TemplateSpec = TemplateSpec()


class InstanceSelector(StrictStruct, frozen=True):
    """A NamedResourcesRequest or a NamedResourcesFilter, both of which are a CEL expression."""

    selector: str = ""


class Request(StrictStruct, frozen=True):
    """A ResourceRequest, which is for one device."""

    vendor_parameters: Any = None
    named_resources: InstanceSelector | None = None


class DriverRequests(StrictStruct, frozen=True):
    """A DriverRequests: all that a claim asks of one driver."""

    driver_name: str = ""
    vendor_parameters: Any = None
    requests: tuple[Request, ...] = ()


class ResourceClaimParameters(LegacyObject, frozen=True):
    """A ResourceClaimParameters: the requests of the claims that refer to it."""

    generated_from: ClaimParametersReference | None = None
    shareable: bool = False
    driver_requests: tuple[DriverRequests, ...] = ()


class VendorParameters(StrictStruct, frozen=True):
    """A VendorParameters: a class's opaque configuration for one driver."""

    driver_name: str = ""
    parameters: Any = None


class Filter(StrictStruct, frozen=True):
    """A ResourceFilter."""

    driver_name: str = ""
    named_resources: InstanceSelector | None = None


class ResourceClassParameters(LegacyObject, frozen=True):
    """A ResourceClassParameters: the filters and configuration of the classes that refer to it."""

    generated_from: ClassParametersReference | None = None
    vendor_parameters: tuple[VendorParameters, ...] = ()
    filters: tuple[Filter, ...] = ()


class IntSlice(StrictStruct, frozen=True):
    """A NamedResourcesIntSlice."""

    ints: tuple[int, ...] = ()


class StringSlice(StrictStruct, frozen=True):
    """A NamedResourcesStringSlice."""

    strings: tuple[str, ...] = ()


class Attribute(StrictStruct, frozen=True):
    """A NamedResourcesAttribute. Besides the name, exactly one field is set."""

    name: str = ""
    quantity: Quantity | None = None
    bool_value: bool | None = msgspec.field(default=None, name="bool")
    int_value: int | None = msgspec.field(default=None, name="int")
    int_slice: IntSlice | None = None
    string: str | None = None
    string_slice: StringSlice | None = None
    version: str | None = None


class Instance(StrictStruct, frozen=True):
    """A NamedResourcesInstance, which is one device."""

    name: str = ""
    attributes: tuple[Attribute, ...] = ()


class NamedResources(StrictStruct, frozen=True):
    """A NamedResourcesResources."""

    instances: tuple[Instance, ...] = ()


class ResourceSlice(LegacyObject, frozen=True):
    """A ResourceSlice, which the kubelet publishes for a driver."""

    node_name: str = ""
    driver_name: str = ""
    named_resources: NamedResources | None = None


class NodeResourceSlice(ResourceSlice, frozen=True):
    """What ResourceSlice was called until shortly before the release."""


class SchedulingSpec(StrictStruct, frozen=True):
    """A PodSchedulingContextSpec."""

    selected_node: str = ""
    potential_nodes: tuple[str, ...] = ()


class ClaimSchedulingStatus(StrictStruct, frozen=True):
    """A ResourceClaimSchedulingStatus."""

    name: str = ""
    """The pod's own name for the claim."""
    unsuitable_nodes: tuple[str, ...] = ()


class SchedulingStatus(StrictStruct, frozen=True):
    """A PodSchedulingContextStatus."""

    resource_claims: tuple[ClaimSchedulingStatus, ...] = ()


class PodSchedulingContext(LegacyObject, frozen=True):
    """A PodSchedulingContext, in which the scheduler and drivers' controllers agree on a pod's node."""

    spec: SchedulingSpec = SchedulingSpec()
    status: SchedulingStatus = SchedulingStatus()


READ_FOR_PLANNING = (
    ResourceClass,
    ResourceClaim,
    ResourceClaimTemplate,
    ResourceClaimParameters,
    ResourceClassParameters,
    ResourceSlice,
)
"""The kinds that `--live` lists on 1.30."""


def with_defaults(obj: T) -> T:
    """Fills in a claim's allocation mode, which is the only default of 1.30."""
    if isinstance(obj, ResourceClaim | TemplateSpec):
        return replace(obj, spec=replace(obj.spec, allocation_mode=obj.spec.allocation_mode or DELAYED))
    return replace(obj, spec=with_defaults(obj.spec)) if isinstance(obj, ResourceClaimTemplate) else obj
