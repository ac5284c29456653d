"""Validation of what a device costs its node, in the form of 1.36 and in that of later releases."""

from kubedevice.model.problems import FieldPath, MapKey, did_you_mean, invalid, not_found, required
from kubedevice.model.quantity import Quantity
from kubedevice.model.slices import NodeAllocatableMapping, NodeAllocatableOverhead, SliceDevice
from kubedevice.model.validation import rules
from kubedevice.model.validation.rules import Problems


def node_resources(path: FieldPath, device: SliceDevice) -> Problems:
    for name, old in device.node_allocatable_resource_mappings.items():
        here = (*path, "nodeAllocatableResourceMappings", MapKey(name))
        yield from _resource_name(here, name)
        yield from _capacity_key(here, old.capacity_key, device)
        yield from _positive((*here, "allocationMultiplier"), old.allocation_multiplier)
    for name, cost in device.node_allocatable_resources.items():
        here = (*path, "nodeAllocatableResources", MapKey(name))
        yield from _resource_name(here, name)
        if cost.mapping:
            yield from _mapping((*here, "mapping"), cost.mapping, device)
        if cost.overhead:
            yield from _overhead((*here, "overhead"), cost.overhead)
        if not (cost.mapping or cost.overhead):
            yield required(here, "at least one of `mapping` and `overhead` must be set")


def _resource_name(path: FieldPath, name: str) -> Problems:
    if name not in ("cpu", "memory", "ephemeral-storage") and not name.startswith("hugepages-"):
        yield invalid(path, name, "must be a resource of the node itself, such as cpu, memory or hugepages-2Mi")


def _capacity_key(path: FieldPath, key: str, device: SliceDevice) -> Problems:
    if key and key not in device.capacity:
        detail = "must name a capacity of the device" + did_you_mean(key, device.capacity)
        yield not_found((*path, "capacityKey"), key, detail)


def _positive(path: FieldPath, amount: Quantity | None) -> Problems:
    if amount is not None and amount.nanos <= 0:
        yield invalid(path, amount, "must be positive")


def _mapping(path: FieldPath, mapping: NodeAllocatableMapping, device: SliceDevice) -> Problems:
    if mapping.capacity_key and mapping.capacity_multiplier is None:
        yield required((*path, "capacityMultiplier"), "required with `capacityKey`")
    if mapping.capacity_multiplier is not None and not mapping.capacity_key:
        yield required((*path, "capacityKey"), "required with `capacityMultiplier`")
    else:
        is_per_device = mapping.device_multiplier is not None
        yield from rules.exactly_one(path, capacityKey=mapping.capacity_key, deviceMultiplier=is_per_device)
    yield from _capacity_key(path, mapping.capacity_key, device)
    yield from _positive((*path, "capacityMultiplier"), mapping.capacity_multiplier)
    yield from _positive((*path, "deviceMultiplier"), mapping.device_multiplier)


def _overhead(path: FieldPath, overhead: NodeAllocatableOverhead) -> Problems:
    if overhead == NodeAllocatableOverhead():
        yield required(path, "at least one of `perPod` and `perContainer` must be set")
    for field, amount in (("perPod", overhead.per_pod), ("perContainer", overhead.per_container)):
        if amount is not None and amount.nanos < 0:
            yield invalid((*path, field), amount, "must not be negative")
