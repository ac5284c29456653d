"""What drivers and administrators publish, in the shape of resource.k8s.io/v1."""

import msgspec

from kubedevice.model.core import NodeSelector, Taint
from kubedevice.model.meta import Json, Object, StrictStruct
from kubedevice.model.quantity import Quantity

MAX_DEVICES_PER_SLICE = 128
ORIGIN_ANNOTATION = "kubedevice.io/fault"
"""On a DeviceTaintRule: the hardware fault that it stands for, in words."""
NAMED_RESOURCES_MARK = "\0"
"""Starts an expression that is in the CEL environment of 1.30. No valid one of a later release can start so."""


class Attribute(StrictStruct, frozen=True):
    """Exactly one field is set."""

    int_value: int | None = msgspec.field(default=None, name="int")
    bool_value: bool | None = msgspec.field(default=None, name="bool")
    string: str | None = None
    version: str | None = None
    ints: tuple[int, ...] | None = None
    bools: tuple[bool, ...] | None = None
    strings: tuple[str, ...] | None = None
    versions: tuple[str, ...] | None = None


class ValidRange(StrictStruct, frozen=True):
    min: Quantity | None = None
    max: Quantity | None = None
    step: Quantity | None = None


class RequestPolicy(StrictStruct, frozen=True):
    default: Quantity | None = None
    valid_values: tuple[Quantity, ...] = ()
    valid_range: ValidRange | None = None


class Capacity(StrictStruct, frozen=True):
    value: Quantity
    request_policy: RequestPolicy | None = None


class Counter(StrictStruct, frozen=True):
    value: Quantity


class CounterSet(StrictStruct, frozen=True):
    name: str = ""
    counters: dict[str, Counter] = {}


class CounterConsumption(StrictStruct, frozen=True):
    counter_set: str = ""
    counters: dict[str, Counter] = {}


class SliceDevice(StrictStruct, frozen=True):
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
    node_allocatable_resource_mappings: Json = {}


class PoolReference(StrictStruct, frozen=True, omit_defaults=False):
    name: str = ""
    generation: int = 0
    resource_slice_count: int = 0


class SliceSpec(StrictStruct, frozen=True):
    driver: str = ""
    pool: PoolReference = PoolReference()
    node_name: str = ""
    node_selector: NodeSelector | None = None
    all_nodes: bool = False
    per_device_node_selection: bool = False
    devices: tuple[SliceDevice, ...] = ()
    shared_counters: tuple[CounterSet, ...] = ()


class ResourceSlice(Object, frozen=True):
    spec: SliceSpec = SliceSpec()


class CelSelector(StrictStruct, frozen=True):
    expression: str = ""


class Selector(StrictStruct, frozen=True):
    cel: CelSelector = CelSelector()


class Opaque(StrictStruct, frozen=True):
    driver: str = ""
    parameters: Json | None = None


class ClassConfig(StrictStruct, frozen=True):
    opaque: Opaque = Opaque()


class DeviceClassSpec(StrictStruct, frozen=True):
    selectors: tuple[Selector, ...] = ()
    config: tuple[ClassConfig, ...] = ()
    extended_resource_name: str = ""
    suitable_nodes: NodeSelector | None = None
    """Only in 1.31."""


class DeviceClass(Object, frozen=True):
    spec: DeviceClassSpec = DeviceClassSpec()


class TaintRuleSelector(StrictStruct, frozen=True):
    device_class_name: str = ""
    driver: str = ""
    pool: str = ""
    device: str = ""
    selectors: tuple[Selector, ...] = ()


class TaintRuleSpec(StrictStruct, frozen=True):
    device_selector: TaintRuleSelector | None = None
    taint: Taint = Taint()


class DeviceTaintRule(Object, frozen=True):
    spec: TaintRuleSpec = TaintRuleSpec()
    status: Json = {}
