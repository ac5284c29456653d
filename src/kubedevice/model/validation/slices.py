"""Validation of slices, classes and taint rules.

Where releases differ, the wider limit applies and both counter layouts pass: we read objects from many releases.
`by_release` has the rest.
"""

from collections.abc import Collection
from functools import lru_cache

from msgspec.structs import astuple

from kubedevice.model import names
from kubedevice.model.codec import to_json
from kubedevice.model.core import NodeSelector
from kubedevice.model.problems import FieldPath, MapKey, Problem, forbidden, invalid, required, too_long
from kubedevice.model.quantity import NANO, Quantity
from kubedevice.model.semver import Version
from kubedevice.model.slices import (
    MAX_DEVICES_PER_SLICE,
    Attribute,
    CounterConsumption,
    CounterSet,
    DeviceClassSpec,
    DeviceTaintRule,
    RequestPolicy,
    SliceDevice,
    SliceSpec,
    TaintRuleSelector,
    ValidRange,
)
from kubedevice.model.validation import rules
from kubedevice.model.validation.node_resources import node_resources
from kubedevice.model.validation.rules import Problems, SelectorCheck

_MAX_VALUE_BYTES = 64


def device_class(spec: DeviceClassSpec, check: SelectorCheck | None) -> Problems:
    yield from rules.selectors(("spec", "selectors"), spec.selectors, check)
    yield from rules.at_most(("spec", "config"), spec.config, 32)
    for index, config in enumerate(spec.config):
        yield from rules.opaque(("spec", "config", index, "opaque"), config.opaque)
    resource = spec.extended_resource_name
    if resource and ("/" not in resource or "kubernetes.io/" in resource or names.label_key(resource)):
        yield invalid(("spec", "extendedResourceName"), resource, "must be a name such as example.com/gpu")
    if request := spec.extended_resource_request:
        yield from rules.capacity_requests(("spec", "extendedResourceRequest", "capacity"), request.capacity)


def taint_rule(rule: DeviceTaintRule, check: SelectorCheck | None) -> Problems:
    spec = rule.spec
    if isinstance(conditions := rule.status.get("conditions"), list):
        yield from rules.at_most(("status", "conditions"), conditions, 8)
    yield from rules.device_taint(("spec", "taint"), spec.taint)
    if selector := spec.device_selector:
        path = ("spec", "deviceSelector")
        yield from rules.optional_name((*path, "deviceClassName"), selector.device_class_name, names.dns_subdomain)
        yield from rules.optional_name((*path, "driver"), selector.driver, names.driver_name)
        yield from rules.optional_name((*path, "pool"), selector.pool, names.pool_name)
        yield from rules.optional_name((*path, "device"), selector.device, names.dns_label)
        yield from rules.selectors((*path, "selectors"), selector.selectors, check)
        if selector.all and selector != TaintRuleSelector(all=True):
            yield forbidden((*path, "all"), "a selector of all devices can have no other field")


def resource_slice(spec: SliceSpec) -> Problems:
    yield from rules.name(("spec", "driver"), spec.driver, names.driver_name)
    yield from rules.name(("spec", "pool", "name"), spec.pool.name, names.pool_name)
    yield from rules.at_least(("spec", "pool", "generation"), spec.pool.generation, 0)
    yield from rules.at_least(("spec", "pool", "resourceSliceCount"), spec.pool.resource_slice_count, 1)
    yield from rules.exactly_one(
        ("spec",),
        nodeName=spec.node_name,
        nodeSelector=spec.node_selector,
        allNodes=spec.all_nodes,
        perDeviceNodeSelection=spec.per_device_node_selection,
    )
    yield from _nodes(("spec",), spec.node_name, spec.node_selector)
    yield from rules.at_most(("spec", "sharedCounters"), spec.shared_counters, 32)
    yield from rules.unique(("spec", "sharedCounters"), (each.name for each in spec.shared_counters), "name")
    for index, counter_set in enumerate(spec.shared_counters):
        yield from rules.name(("spec", "sharedCounters", index, "name"), counter_set.name, names.dns_label)
        yield from _counters(("spec", "sharedCounters", index, "counters"), counter_set.counters)
        for name, counter in counter_set.counters.items():
            if counter.consumption_policy:
                path = ("spec", "sharedCounters", index, "counters", MapKey(name), "consumptionPolicy")
                yield from _policy(path, counter.consumption_policy, counter.value)
    if spec.partition_type_attribute:
        yield from _partition_types(spec)
    if spec.skip_node_operations:
        yield from rules.skipped_operations(("spec", "skipNodeOperations"), spec.skip_node_operations)
    yield from rules.at_most(("spec", "devices"), spec.devices, MAX_DEVICES_PER_SLICE)
    yield from rules.unique(("spec", "devices"), [device.name for device in spec.devices], "name")
    counter_sets = {each.name: each for each in spec.shared_counters}
    # A fleet has tens of thousands of devices, and those of a slice share most of their names and values.
    needs_a_look = _has_bad_entry_or_list(spec.devices)
    for index, device in enumerate(spec.devices):
        if needs_a_look:
            yield from _entries(("spec", "devices", index), device)
        yield from _device(("spec", "devices", index), device, spec.per_device_node_selection, counter_sets)


def _partition_types(spec: SliceSpec) -> Problems:
    """Whether devices of one type consume the same is left to the answer to a pool status request."""
    path, name = ("spec", "partitionTypeAttribute"), spec.partition_type_attribute
    if problem := names.full_attribute_name(name):
        yield invalid(path, name, problem)
        return
    partitions = [(index, each.attributes) for index, each in enumerate(spec.devices) if each.consumes_counters]
    if not partitions:
        yield invalid(path, name, "may only be set on a slice whose devices consume counters")
    for index, attributes in partitions:
        key = name if name in attributes else name.removeprefix(f"{spec.driver}/")
        here = ("spec", "devices", index, "attributes", MapKey(key))
        if key not in attributes:
            yield required(here, "`partitionTypeAttribute` names it, and the device consumes counters")
        elif attributes[key].string is None:
            yield invalid(here, to_json(attributes[key]), "must be a string, since `partitionTypeAttribute` names it")


def _nodes(path: FieldPath, node_name: str, selector: NodeSelector | None) -> Problems:
    yield from rules.optional_name((*path, "nodeName"), node_name, names.dns_subdomain)
    if selector:
        yield from rules.node_selector((*path, "nodeSelector"), selector)
        if (count := len(selector.node_selector_terms)) > 1:
            yield invalid((*path, "nodeSelector", "nodeSelectorTerms"), count, "must have exactly one term")


def _counters(path: FieldPath, counters: Collection[str]) -> Problems:
    if not counters:
        yield required(path)
    yield from rules.at_most(path, counters, 32)
    for name in counters:
        if problem := names.dns_label(name):
            yield invalid((*path, MapKey(name)), name, problem)


def _has_bad_entry_or_list(devices: tuple[SliceDevice, ...]) -> bool:
    """Whether `_entries` can find anything. It looks at each distinct name and value once."""
    keys: set[str] = set()
    values: set[Attribute] = set()
    for device in devices:
        keys.update(device.attributes, device.capacity)
        values.update(device.attributes.values())
    return any(map(names.attribute_name, keys)) or not all(map(_is_sound_single_value, values))


@lru_cache(maxsize=1024)
def _is_sound_single_value(value: Attribute) -> bool:
    return not value.members and not _attribute(value)


def _entries(path: FieldPath, device: SliceDevice) -> Problems:
    if len(device.attributes) <= 32 and (count := sum(len(x.members) or 1 for x in device.attributes.values())) > 48:
        yield invalid(path, count, "the total number of attribute values must not exceed 48")
    for name, attribute in device.attributes.items():
        yield from rules.name((*path, "attributes", MapKey(name)), name, names.attribute_name)
        if problem := _attribute(attribute):
            yield problem.under(*path, "attributes", MapKey(name))
    for name in device.capacity:
        yield from rules.name((*path, "capacity", MapKey(name)), name, names.attribute_name)


def _device(path: FieldPath, device: SliceDevice, per_device: bool, counter_sets: dict[str, CounterSet]) -> Problems:
    if names.dns_label(device.name):
        yield from rules.name((*path, "name"), device.name, names.dns_label)
    if (count := len(device.attributes) + len(device.capacity)) > 32:
        yield invalid(path, count, "the total number of attributes and capacities must not exceed 32")
    for name, capacity in device.capacity.items():
        if capacity.request_policy:
            here = (*path, "capacity", MapKey(name), "requestPolicy")
            if device.allow_multiple_allocations:
                yield from _policy(here, capacity.request_policy, capacity.value)
            else:
                yield forbidden(here, "allowMultipleAllocations must be true")
    if per_device or device.node_name or device.node_selector or device.all_nodes:
        yield from _device_nodes(path, device, per_device)
    if device.consumes_counters and not _draws_on_one_known_set(device, counter_sets):
        yield from _consumption((*path, "consumesCounters"), device, counter_sets)
    if device.taints:
        yield from rules.at_most((*path, "taints"), device.taints, 16)
        for index, taint in enumerate(device.taints):
            yield from rules.device_taint((*path, "taints", index), taint)
    if device.binding_conditions or device.binding_failure_conditions:
        yield from _binding(path, device)
    if device.node_allocatable_resources or device.node_allocatable_resource_mappings:
        yield from node_resources(path, device)


def _attribute(value: Attribute) -> Problem | None:
    fields = astuple(value)
    if fields.count(None) != len(fields) - 1:
        return invalid((), to_json(value), "exactly one value must be specified: int, bool, string or version")
    if value.string is not None:
        return too_long(("string",), _MAX_VALUE_BYTES) if len(value.string.encode()) > _MAX_VALUE_BYTES else None
    if () in fields:
        return invalid((), [], "a list must not be empty")
    for number in value.ints or (value.int_value or 0,):
        if number not in rules.INT64:
            return invalid(("ints" if value.ints else "int",), number, "must fit in 64 bits")
    if any(len(text.encode()) > _MAX_VALUE_BYTES for text in value.strings or ()):
        return too_long(("strings",), _MAX_VALUE_BYTES)
    for text in value.versions or (() if value.version is None else (value.version,)):
        field = ("versions" if value.versions else "version",)
        if len(text) > _MAX_VALUE_BYTES:
            return too_long(field, _MAX_VALUE_BYTES)
        try:
            Version(text)
        except ValueError:
            return invalid(field, text, "must be a semantic version such as 1.2.0, with no 'v' and no leading zeros")
    return None


def _device_nodes(path: FieldPath, device: SliceDevice, per_device: bool) -> Problems:
    if not per_device:
        yield forbidden(path, "a device may choose its nodes only if the slice sets `perDeviceNodeSelection`")
        return
    yield from rules.exactly_one(
        path, nodeName=device.node_name, nodeSelector=device.node_selector, allNodes=device.all_nodes
    )
    yield from _nodes(path, device.node_name, device.node_selector)


def _draws_on_one_known_set(device: SliceDevice, counter_sets: dict[str, CounterSet]) -> bool:
    """The usual case, which needs no check beyond those of the set itself."""
    use = device.consumes_counters[0]
    defined = counter_sets.get(use.counter_set)
    if defined is None or len(device.consumes_counters) > 1 or not use.counters or use.compatibility_groups:
        return False
    has_values = all(each.value is not None and each.value_from is None for each in use.counters.values())
    return has_values and use.counters.keys() <= defined.counters.keys()


def _requirements(path: FieldPath, use: CounterConsumption) -> Problems:
    for name, each in use.counters.items():
        here = (*path, "counters", MapKey(name))
        if each.value_from:
            yield from rules.exactly_one(here, value=each.value is not None, valueFrom=True)
            capacity = each.value_from.capacity_name
            yield from rules.name((*here, "valueFrom", "capacityName"), capacity, names.attribute_name)
        elif each.value is None:
            yield required((*here, "value"))
    if groups := use.compatibility_groups:
        path = (*path, "compatibilityGroups")
        yield from rules.at_most(path, groups, 2)
        yield from rules.unique(path, groups)
        for index, group in enumerate(groups):
            yield from rules.name((*path, index), group, names.dns_label)


def _consumption(path: FieldPath, device: SliceDevice, counter_sets: dict[str, CounterSet]) -> Problems:
    yield from rules.unique(path, [each.counter_set for each in device.consumes_counters], "counterSet")
    for index, use in enumerate(device.consumes_counters):
        yield from rules.name((*path, index, "counterSet"), use.counter_set, names.dns_label)
        yield from _counters((*path, index, "counters"), use.counters)
        yield from _requirements((*path, index), use)
        # A slice without counter sets has the layout of 1.35, where they are in another slice of the pool.
        if not counter_sets:
            continue
        defined = counter_sets.get(use.counter_set)
        if defined is None:
            yield invalid((*path, index, "counterSet"), use.counter_set, "must name one of the slice's sharedCounters")
        elif unknown := [name for name in use.counters if name not in defined.counters]:
            yield invalid((*path, index, "counters"), unknown[0], f"must name a counter of the set {defined.name}")


def _binding(path: FieldPath, device: SliceDevice) -> Problems:
    lists = {
        "bindingConditions": device.binding_conditions,
        "bindingFailureConditions": device.binding_failure_conditions,
    }
    for field, conditions in lists.items():
        if not conditions:
            yield required((*path, field), "bindingConditions and bindingFailureConditions go together")
        yield from rules.at_most((*path, field), conditions, 4)
        yield from rules.unique((*path, field), conditions)
        for index, condition in enumerate(conditions):
            yield from rules.name((*path, field, index), condition, names.label_key)
    for index, condition in enumerate(device.binding_failure_conditions):
        if condition in device.binding_conditions[:4]:
            yield invalid((*path, "bindingFailureConditions", index), condition, "must not be a binding condition too")


def _policy(path: FieldPath, policy: RequestPolicy, total: Quantity) -> Problems:
    if policy.valid_values and policy.valid_range:
        yield forbidden(path, "only one of `validValues` and `validRange` may be set")
    elif policy.default is None:
        if policy.valid_values or policy.valid_range:
            yield required((*path, "default"), "required with `validValues` or `validRange`")
    elif policy.valid_range:
        yield from _range((*path, "validRange"), policy.valid_range, policy.default, total)
        if any(off_the_steps(path, policy, NANO)):
            yield from off_the_steps(path, policy, 1)
    elif values := policy.valid_values:
        path = (*path, "validValues")
        yield from rules.at_most(path, values, 10)
        yield from rules.unique(path, values)
        for index, value in enumerate(values):
            if index and value < values[index - 1]:
                yield invalid((*path, index), value, "values must be in ascending order")
            if value > total:
                yield invalid((*path, index), value, f"must not exceed the capacity of {total}")
        if policy.default not in values:
            yield invalid(path, policy.default, "the default must be one of the values")


def _range(path: FieldPath, valid: ValidRange, default: Quantity, total: Quantity) -> Problems:
    if valid.min is None:
        yield required((*path, "min"))
        return
    for field, bound in (("min", valid.min), ("max", valid.max)):
        if bound is not None and bound > total:
            yield invalid((*path, field), bound, f"must not exceed the capacity of {total}")
    if default < valid.min:
        yield invalid((*path, "min"), valid.min, f"must not exceed the default of {default}")
    if valid.max is not None and valid.max < default:
        yield invalid((*path, "max"), valid.max, f"must not be below the default of {default}")
    if valid.step is not None and (valid.step.nanos <= 0 or valid.min + valid.step > total):
        yield invalid((*path, "step"), valid.step, f"must be positive, and min + step must not exceed {total}")


def off_the_steps(path: FieldPath, policy: RequestPolicy, unit: int) -> Problems:
    """Whether a range's steps miss its default or maximum, when all are rounded up to a unit of so many nanos."""
    valid = policy.valid_range
    if not valid or valid.min is None or valid.step is None or valid.step.nanos <= 0:
        return
    least, step = (-(-each.nanos // unit) for each in (valid.min, valid.step))
    for value in (policy.default, valid.max):
        if value is not None and (-(-value.nanos // unit) - least) % step:
            yield invalid((*path, "validRange", "step"), valid.step, f"{value} is not a whole number of steps from min")
