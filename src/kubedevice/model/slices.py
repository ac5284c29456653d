"""The types of resource.k8s.io/v1 that drivers and administrators publish: slices, classes and taint rules."""

import msgspec

from kubedevice.model.core import NodeSelector, Taint
from kubedevice.model.meta import Json, Object, StrictStruct
from kubedevice.model.quantity import Quantity

MAX_DEVICES_PER_SLICE = 128
NODE_PREPARE = "NodePrepareResources"
NODE_UNPREPARE = "NodeUnprepareResources"
ALL_NODE_OPERATIONS = "*"
"""The three values of `skipNodeOperations`."""
ORIGIN_ANNOTATION = "kubedevice.io/fault"
"""On a DeviceTaintRule: the hardware fault that it stands for, in words."""
NAMED_RESOURCES_MARK = "\0"
"""Starts an expression that is in the CEL environment of 1.30. No valid one of a later release can start so."""


class Attribute(StrictStruct, frozen=True):
    """A DeviceAttribute. Exactly one field is set."""

    int_value: int | None = msgspec.field(default=None, name="int")
    bool_value: bool | None = msgspec.field(default=None, name="bool")
    string: str | None = None
    version: str | None = None
    ints: tuple[int, ...] | None = None
    bools: tuple[bool, ...] | None = None
    strings: tuple[str, ...] | None = None
    versions: tuple[str, ...] | None = None

    @property
    def members(self) -> tuple[int | bool | str, ...]:
        """Those of a list. A single value has none."""
        return self.ints or self.bools or self.strings or self.versions or ()


class ValidRange(StrictStruct, frozen=True):
    """A CapacityRequestPolicyRange."""

    min: Quantity | None = None
    max: Quantity | None = None
    step: Quantity | None = None


class RequestPolicy(StrictStruct, frozen=True):
    """A CapacityRequestPolicy: the amounts in which a shared device's capacity is given out."""

    default: Quantity | None = None
    valid_values: tuple[Quantity, ...] = ()
    valid_range: ValidRange | None = None


class Capacity(StrictStruct, frozen=True):
    """A DeviceCapacity."""

    value: Quantity
    request_policy: RequestPolicy | None = None


class Counter(StrictStruct, frozen=True):
    """A Counter: an amount that a counter set has."""

    value: Quantity
    consumption_policy: RequestPolicy | None = None


class CounterValueFrom(StrictStruct, frozen=True):
    """A CounterValueFrom: the capacity request that says how much of a counter an allocation takes."""

    capacity_name: str = ""


class CounterRequirement(StrictStruct, frozen=True):
    """A CounterRequirement: what a device takes of one counter. Exactly one field is set, and before 1.38 `value`."""

    value: Quantity | None = None
    value_from: CounterValueFrom | None = None


class CounterSet(StrictStruct, frozen=True):
    """A CounterSet: the counters that the partitions of one piece of hardware share."""

    name: str = ""
    counters: dict[str, Counter] = {}


class CounterConsumption(StrictStruct, frozen=True):
    """A DeviceCounterConsumption: what a device takes from a counter set while it is allocated."""

    counter_set: str = ""
    counters: dict[str, CounterRequirement] = {}
    compatibility_groups: tuple[str, ...] = ()
    """The devices in use on one counter set need a name in common, or must all have none."""


class NodeAllocatableResourceMapping(StrictStruct, frozen=True):
    """What a device costs its node of one resource, as only 1.36 writes it."""

    capacity_key: str = ""
    allocation_multiplier: Quantity | None = None


class NodeAllocatableMapping(StrictStruct, frozen=True):
    """The amount of a node's resource that a device is: so much per device, or per unit of a consumed capacity."""

    capacity_key: str = ""
    capacity_multiplier: Quantity | None = None
    device_multiplier: Quantity | None = None


class NodeAllocatableOverhead(StrictStruct, frozen=True):
    """The amount of a node's resource that each user of a device needs besides."""

    per_pod: Quantity | None = None
    per_container: Quantity | None = None


class NodeAllocatableResource(StrictStruct, frozen=True):
    """What a device costs its node of one resource, from 1.37."""

    mapping: NodeAllocatableMapping | None = None
    overhead: NodeAllocatableOverhead | None = None


class SliceDevice(StrictStruct, frozen=True):
    """A Device, as a ResourceSlice lists it."""

    name: str = ""
    attributes: dict[str, Attribute] = {}
    capacity: dict[str, Capacity] = {}
    consumes_counters: tuple[CounterConsumption, ...] = ()
    node_name: str = ""
    node_selector: NodeSelector | None = None
    all_nodes: bool = False
    taints: tuple[Taint, ...] = ()
    binds_to_node: bool = False
    binding_conditions: tuple[str, ...] = ()
    binding_failure_conditions: tuple[str, ...] = ()
    allow_multiple_allocations: bool = False
    node_allocatable_resource_mappings: dict[str, NodeAllocatableResourceMapping] = {}
    node_allocatable_resources: dict[str, NodeAllocatableResource] = {}


class PoolReference(StrictStruct, frozen=True, omit_defaults=False):
    """A ResourcePool: the pool that a slice is part of, and how many slices the pool has."""

    name: str = ""
    generation: int = 0
    resource_slice_count: int = 0


class SliceSpec(StrictStruct, frozen=True):
    """A ResourceSliceSpec."""

    driver: str = ""
    pool: PoolReference = PoolReference()
    node_name: str = ""
    node_selector: NodeSelector | None = None
    all_nodes: bool = False
    per_device_node_selection: bool = False
    devices: tuple[SliceDevice, ...] = ()
    shared_counters: tuple[CounterSet, ...] = ()
    partition_type_attribute: str = ""
    skip_node_operations: tuple[str, ...] = ()


class ResourceSlice(Object, frozen=True):
    """A ResourceSlice: some or all of the devices in one of a driver's pools."""

    spec: SliceSpec = SliceSpec()


class CelSelector(StrictStruct, frozen=True):
    """A CELDeviceSelector."""

    expression: str = ""


class Selector(StrictStruct, frozen=True):
    """A DeviceSelector."""

    cel: CelSelector = CelSelector()


class Opaque(StrictStruct, frozen=True):
    """An OpaqueDeviceConfiguration: parameters that only their driver understands."""

    driver: str = ""
    parameters: Json | None = None


class ClassConfig(StrictStruct, frozen=True):
    """A DeviceClassConfiguration."""

    opaque: Opaque = Opaque()


class CapacityRequirements(StrictStruct, frozen=True):
    """A CapacityRequirements: how much of each of a device's capacities a request needs."""

    requests: dict[str, Quantity] = {}


class ExtendedResourceRequest(StrictStruct, frozen=True):
    """An ExtendedResourceRequest: what one unit of a class's extended resource asks of a device."""

    capacity: CapacityRequirements | None = None


class DeviceClassSpec(StrictStruct, frozen=True):
    """A DeviceClassSpec."""

    selectors: tuple[Selector, ...] = ()
    config: tuple[ClassConfig, ...] = ()
    extended_resource_name: str = ""
    extended_resource_request: ExtendedResourceRequest | None = None
    suitable_nodes: NodeSelector | None = None
    """Only in 1.31."""


class DeviceClass(Object, frozen=True):
    """A DeviceClass: selectors and configuration that a request refers to by name."""

    spec: DeviceClassSpec = DeviceClassSpec()


class TaintRuleSelector(StrictStruct, frozen=True):
    """A DeviceTaintSelector. A field that is empty matches every device."""

    device_class_name: str = ""
    driver: str = ""
    pool: str = ""
    device: str = ""
    selectors: tuple[Selector, ...] = ()
    all: bool = False
    """It says that the other fields are empty on purpose."""


class TaintRuleSpec(StrictStruct, frozen=True):
    """A DeviceTaintRuleSpec."""

    device_selector: TaintRuleSelector | None = None
    taint: Taint = Taint()


class DeviceTaintRule(Object, frozen=True):
    """A DeviceTaintRule, which taints devices without a change to their slices."""

    spec: TaintRuleSpec = TaintRuleSpec()
    status: Json = {}
