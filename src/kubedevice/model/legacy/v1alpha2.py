"""The kinds of Kubernetes 1.30. Three have the name of a modern kind and little else in common with it.

Where the scheduler and the control-plane controllers of drivers agree on a pod's node, in 1.30 and 1.31.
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
    api_group: str = ""
    kind: str = ""
    name: str = ""


class ClassParametersReference(ClaimParametersReference, frozen=True):
    namespace: str = ""


class ResourceClass(LegacyObject, frozen=True):
    driver_name: str = ""
    parameters_ref: ClassParametersReference | None = None
    suitable_nodes: NodeSelector | None = None
    structured_parameters: bool | None = None


class ClaimSpec(StrictStruct, frozen=True):
    resource_class_name: str = ""
    parameters_ref: ClaimParametersReference | None = None
    allocation_mode: str = ""


class InstanceReference(StrictStruct, frozen=True):
    name: str = ""


class Result(StrictStruct, frozen=True):
    vendor_request_parameters: Any = None
    named_resources: InstanceReference | None = None


class StructuredData(StrictStruct, frozen=True):
    vendor_class_parameters: Any = None
    vendor_claim_parameters: Any = None
    node_name: str = ""
    results: tuple[Result, ...] = ()


class ResourceHandle(StrictStruct, frozen=True):
    driver_name: str = ""
    data: str = ""
    structured_data: StructuredData | None = None


class Allocation(StrictStruct, frozen=True):
    resource_handles: tuple[ResourceHandle, ...] = ()
    available_on_nodes: NodeSelector | None = None
    shareable: bool = False


class ClaimStatus(StrictStruct, frozen=True):
    driver_name: str = ""
    allocation: Allocation | None = None
    reserved_for: tuple[Consumer, ...] = ()
    deallocation_requested: bool = False


class ResourceClaim(LegacyObject, frozen=True):
    spec: ClaimSpec = ClaimSpec()
    status: ClaimStatus = ClaimStatus()


class TemplateSpec(StrictStruct, frozen=True):
    metadata: ObjectMeta = ObjectMeta()
    spec: ClaimSpec = ClaimSpec()


class ResourceClaimTemplate(LegacyObject, frozen=True):
    spec: TemplateSpec = TemplateSpec()


class InstanceSelector(StrictStruct, frozen=True):
    selector: str = ""


class Request(StrictStruct, frozen=True):
    vendor_parameters: Any = None
    named_resources: InstanceSelector | None = None


class DriverRequests(StrictStruct, frozen=True):
    driver_name: str = ""
    vendor_parameters: Any = None
    requests: tuple[Request, ...] = ()


class ResourceClaimParameters(LegacyObject, frozen=True):
    generated_from: ClaimParametersReference | None = None
    shareable: bool = False
    driver_requests: tuple[DriverRequests, ...] = ()


class VendorParameters(StrictStruct, frozen=True):
    driver_name: str = ""
    parameters: Any = None


class Filter(StrictStruct, frozen=True):
    driver_name: str = ""
    named_resources: InstanceSelector | None = None


class ResourceClassParameters(LegacyObject, frozen=True):
    generated_from: ClassParametersReference | None = None
    vendor_parameters: tuple[VendorParameters, ...] = ()
    filters: tuple[Filter, ...] = ()


class IntSlice(StrictStruct, frozen=True):
    ints: tuple[int, ...] = ()


class StringSlice(StrictStruct, frozen=True):
    strings: tuple[str, ...] = ()


class Attribute(StrictStruct, frozen=True):
    """Besides the name, exactly one field is set."""

    name: str = ""
    quantity: Quantity | None = None
    bool_value: bool | None = msgspec.field(default=None, name="bool")
    int_value: int | None = msgspec.field(default=None, name="int")
    int_slice: IntSlice | None = None
    string: str | None = None
    string_slice: StringSlice | None = None
    version: str | None = None


class Instance(StrictStruct, frozen=True):
    name: str = ""
    attributes: tuple[Attribute, ...] = ()


class NamedResources(StrictStruct, frozen=True):
    instances: tuple[Instance, ...] = ()


class ResourceSlice(LegacyObject, frozen=True):
    node_name: str = ""
    driver_name: str = ""
    named_resources: NamedResources | None = None


class NodeResourceSlice(ResourceSlice, frozen=True):
    """What ResourceSlice was called until shortly before the release."""


class SchedulingSpec(StrictStruct, frozen=True):
    selected_node: str = ""
    potential_nodes: tuple[str, ...] = ()


class ClaimSchedulingStatus(StrictStruct, frozen=True):
    name: str = ""
    """The pod's own name for the claim."""
    unsuitable_nodes: tuple[str, ...] = ()


class SchedulingStatus(StrictStruct, frozen=True):
    resource_claims: tuple[ClaimSchedulingStatus, ...] = ()


class PodSchedulingContext(LegacyObject, frozen=True):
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
