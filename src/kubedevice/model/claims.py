"""The types of resource.k8s.io/v1 for what workloads ask for and what they are given."""

from typing import NamedTuple

import msgspec

from kubedevice.model.core import NodeSelector, Toleration
from kubedevice.model.meta import Condition, Json, Object, ObjectMeta, StrictStruct
from kubedevice.model.quantity import Quantity
from kubedevice.model.slices import ALL_NODE_OPERATIONS, Opaque, Selector
from kubedevice.model.slices import CapacityRequirements as CapacityRequirements

MAX_RESULTS = 32
MAX_CONSUMERS = 256
DELETE_PROTECTION = "resource.kubernetes.io/delete-protection"
POD_CLAIM_ANNOTATION = "resource.kubernetes.io/pod-claim-name"
ADMIN_ACCESS_LABEL = "resource.kubernetes.io/admin-access"


class DerivedAttribute(StrictStruct, frozen=True):
    """A DeviceDerivedAttribute: a value for constraints that an expression computes from each device."""

    name: str = ""
    expression: str = ""


class Derivations(NamedTuple):
    """The expressions of some derived attributes, which share one cost limit."""

    expressions: tuple[str, ...]
    may_be_lists: bool = True


class RequestSpec(StrictStruct, frozen=True):
    """The fields that an ExactDeviceRequest and a DeviceSubRequest have in common."""

    device_class_name: str = ""
    selectors: tuple[Selector, ...] = ()
    allocation_mode: str = ""
    count: int = 0
    tolerations: tuple[Toleration, ...] = ()
    capacity: CapacityRequirements | None = None
    derived_attributes: tuple[DerivedAttribute, ...] = ()


class ExactRequest(RequestSpec, frozen=True):
    """An ExactDeviceRequest: a request that has no alternatives."""

    admin_access: bool = False


class SubRequest(RequestSpec, frozen=True):
    """A DeviceSubRequest: one alternative in a prioritized list."""

    name: str = ""


class Request(StrictStruct, frozen=True):
    """A DeviceRequest, which has either `exactly` or `first_available`."""

    name: str = ""
    exactly: ExactRequest | None = None
    first_available: tuple[SubRequest, ...] = ()

    def alternatives(self) -> list[tuple[str, RequestSpec]]:
        """Each way to satisfy the request, best first, under the name that its results would carry."""
        if self.exactly:
            return [(self.name, self.exactly)]
        return [(f"{self.name}/{each.name}", each) for each in self.first_available]


class Constraint(StrictStruct, frozen=True):
    """A DeviceConstraint: an attribute that must match, or differ, among the devices of some requests."""

    requests: tuple[str, ...] = ()
    match_attribute: str = ""
    distinct_attribute: str = ""


class ClaimConfig(StrictStruct, frozen=True):
    """A DeviceClaimConfiguration: a driver's parameters for some of a claim's requests, or for all."""

    requests: tuple[str, ...] = ()
    opaque: Opaque = Opaque()


class DeviceClaim(StrictStruct, frozen=True):
    """A DeviceClaim, which is a claim's `spec.devices`."""

    requests: tuple[Request, ...] = ()
    constraints: tuple[Constraint, ...] = ()
    config: tuple[ClaimConfig, ...] = ()


class ClaimSpec(StrictStruct, frozen=True):
    """A ResourceClaimSpec."""

    devices: DeviceClaim = DeviceClaim()
    controller: str = ""
    """Only in 1.31: the driver whose control-plane controller allocates the claim."""


class ConsumedCounters(StrictStruct, frozen=True):
    """A CounterSetConsumption: what an allocation takes from a counter set through `valueFrom`."""

    counter_set: str = ""
    counters: dict[str, Quantity] = {}


class DeviceResult(StrictStruct, frozen=True):
    """A DeviceRequestAllocationResult: one device, or a share of one, that was allocated for a request."""

    request: str = ""
    driver: str = ""
    pool: str = ""
    device: str = ""
    admin_access: bool = False
    tolerations: tuple[Toleration, ...] = ()
    binding_conditions: tuple[str, ...] = ()
    binding_failure_conditions: tuple[str, ...] = ()
    share_id: str = msgspec.field(default="", name="shareID")
    consumed_capacity: dict[str, Quantity] = {}
    skip_node_operations: tuple[str, ...] = ()
    consumed_counters: tuple[ConsumedCounters, ...] = ()

    def skips(self, operation: str) -> bool:
        """Whether the device does without that call of the kubelet, such as NodePrepareResources."""
        return operation in self.skip_node_operations or ALL_NODE_OPERATIONS in self.skip_node_operations


class AllocationConfig(StrictStruct, frozen=True):
    """A DeviceAllocationConfiguration: parameters that were copied from the class or the claim."""

    source: str = ""
    requests: tuple[str, ...] = ()
    opaque: Opaque = Opaque()


class DeviceAllocation(StrictStruct, frozen=True):
    """A DeviceAllocationResult."""

    results: tuple[DeviceResult, ...] = ()
    config: tuple[AllocationConfig, ...] = ()


class Allocation(StrictStruct, frozen=True):
    """An AllocationResult: a claim's devices, and the nodes from which they can be used."""

    devices: DeviceAllocation = DeviceAllocation()
    node_selector: NodeSelector | None = None
    allocation_timestamp: str = ""
    controller: str = ""
    """Only in 1.31."""


class Consumer(StrictStruct, frozen=True):
    """A ResourceClaimConsumerReference: an entry of `reservedFor`, usually a pod."""

    api_group: str = ""
    resource: str = ""
    name: str = ""
    uid: str = ""


class NetworkData(StrictStruct, frozen=True):
    """A NetworkDeviceData."""

    interface_name: str = ""
    ips: tuple[str, ...] = ()
    hardware_address: str = ""


class DeviceStatus(StrictStruct, frozen=True):
    """An AllocatedDeviceStatus: what a driver reports about one of a claim's devices."""

    driver: str = ""
    pool: str = ""
    device: str = ""
    share_id: str = msgspec.field(default="", name="shareID")
    conditions: tuple[Condition, ...] = ()
    data: Json | None = None
    network_data: NetworkData | None = None


class ClaimStatus(StrictStruct, frozen=True):
    """A ResourceClaimStatus."""

    allocation: Allocation | None = None
    reserved_for: tuple[Consumer, ...] = ()
    devices: tuple[DeviceStatus, ...] = ()
    deallocation_requested: bool = False
    """Only in 1.31."""


class ResourceClaim(Object, frozen=True):
    """A ResourceClaim: a request for devices and, once allocated, the devices that it has."""

    spec: ClaimSpec = ClaimSpec()
    status: ClaimStatus = ClaimStatus()


class TemplateSpec(StrictStruct, frozen=True):
    """A ResourceClaimTemplateSpec."""

    metadata: ObjectMeta = ObjectMeta()
    spec: ClaimSpec = ClaimSpec()


class ResourceClaimTemplate(Object, frozen=True):
    """A ResourceClaimTemplate, from which each pod gets a claim of its own."""

    spec: TemplateSpec = TemplateSpec()


def names_request(references: tuple[str, ...], request: str) -> bool:
    """Whether a constraint's or config's `requests` cover `request`, which may be `name/alternative`."""
    return not references or request in references or request.partition("/")[0] in references
