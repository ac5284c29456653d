"""From a driver's devices to their entries in slices."""

from collections.abc import Iterable
from typing import Any, TypeVar

from msgspec import Struct

from kubedevice.model import names
from kubedevice.model.core import Taint
from kubedevice.model.quantity import Quantity
from kubedevice.model.slices import (
    Capacity,
    Counter,
    CounterConsumption,
    CounterRequirement,
    CounterSet,
    NodeAllocatableMapping,
    NodeAllocatableOverhead,
    NodeAllocatableResource,
    PoolReference,
    RequestPolicy,
    SliceDevice,
    SliceSpec,
    ValidRange,
)
from kubedevice.model.validation.slices import resource_slice
from kubedevice.sdk.api import devices as public
from kubedevice.sdk.api.attributes import published_attributes
from kubedevice.sdk.api.validation import entries, expect, items, list_of, text, texts

# Our validation takes what any release takes, but one device over 1.34's limits would cost its whole slice.
MAX_TAINTS = 4
_C = TypeVar("_C", Counter, CounterRequirement)
_MAX_COUNTERS_USED = 32


class ValidDevice(Struct, frozen=True):
    """A valid device, its entry in a slice, and the counter sets that must be published with it."""

    device: public.Device
    entry: SliceDevice
    counter_sets: tuple[CounterSet, ...]


def valid_devices(devices: Iterable[public.Device]) -> tuple[list[ValidDevice], list[str]]:
    """The valid devices, and for each other a message."""
    by_name: dict[str, ValidDevice] = {}
    counter_sets: dict[str, CounterSet] = {}
    problems = []
    for device in devices:
        try:
            valid = _validated(device)
            if valid.entry.name in by_name:
                raise ValueError("an earlier device has the same name")
            for each in valid.counter_sets:
                if counter_sets.get(each.name, each) != each:
                    raise ValueError(f"an earlier device gives another total for the counters {each.name!r}")
        except ValueError as error:
            problems.append(f"the device {device.name!r} is left out: {error}")
        else:
            by_name[valid.entry.name] = valid
            counter_sets.update((each.name, each) for each in valid.counter_sets)
    return list(by_name.values()), problems


def resource_problem(resource: str) -> str:
    """Why the kubelet would refuse it as a device plugin's, or nothing."""
    if "/" not in resource:
        problem: str | None = "needs a domain, as in example.com/gpu"
    elif "kubernetes.io/" in resource or resource.startswith("requests."):
        problem = "is reserved for Kubernetes"
    else:
        problem = names.label_key(resource) or names.label_key(f"requests.{resource}")
    return f"the resource {resource!r} {problem}" if problem else ""


def _validated(device: public.Device) -> ValidDevice:
    counters = list_of(device.counters, public.Counters, "counters")
    sets = tuple(
        CounterSet(text(each.name, "Counters.name"), _counters(each.total, "total", Counter)) for each in counters
    )
    entry = SliceDevice(
        name=text(device.name, "name"),
        attributes=published_attributes(device),
        capacity={name: _capacity(value, f"capacity[{name}]") for name, value in entries(device.capacity, "capacity")},
        consumes_counters=tuple(
            CounterConsumption(
                named.name,
                _counters(each.used, "used", CounterRequirement),
                texts(each.compatibility_groups, "Counters.compatibility_groups"),
            )
            for named, each in zip(sets, counters, strict=True)
        ),
        taints=tuple(map(slice_taint, list_of(device.taints, public.Taint, "taints"))),
        allow_multiple_allocations=expect(device.shared, bool, "shared"),
        binds_to_node=bool(device.binding_conditions),
        binding_conditions=texts(device.binding_conditions, "binding_conditions"),
        binding_failure_conditions=texts(device.binding_failure_conditions, "binding_failure_conditions"),
        node_allocatable_resources={
            name: _node_resource(value, f"node_resources[{name}]")
            for name, value in entries(device.node_resources, "node_resources")
        },
    )
    if text(device.resource, "resource") and (problem := resource_problem(device.resource)):
        raise ValueError(problem)
    text(device.plugin_id, "plugin_id")
    texts(device.hardware, "hardware")
    expect(device.shares_hardware, bool, "shares_hardware")
    if not device.shared and any(each.request_policy for each in entry.capacity.values()):
        raise ValueError("a Capacity with a default, range or choices needs shared=True")
    if len(entry.taints) > MAX_TAINTS:
        raise ValueError(f"it has more than {MAX_TAINTS} taints")
    if sum(len(each.counters) for each in entry.consumes_counters) > _MAX_COUNTERS_USED:
        raise ValueError(f"it uses more than {_MAX_COUNTERS_USED} counters")
    alone = SliceSpec("any", PoolReference("any", 1, 1), "any", devices=(entry,), shared_counters=sets)
    if problems := list(resource_slice(alone)):
        raise ValueError("; ".join(str(each).removeprefix("spec.devices[0]").lstrip(".: ") for each in problems))
    return ValidDevice(device, entry, sets)


def _amount(value: public.Amount, what: str) -> Quantity:
    try:
        return Quantity.parse(value)
    except ValueError as error:
        raise ValueError(f"{what}: {error}") from None


def _capacity(given: public.Amount | public.Capacity, what: str) -> Capacity:
    if not isinstance(given, public.Capacity):
        return Capacity(_amount(given, what))
    default, *bounds = (
        None if each is None else _amount(each, what) for each in (given.default, given.min, given.max, given.step)
    )
    policy = RequestPolicy(
        default=default,
        valid_values=tuple(_amount(each, what) for each in items(given.choices, f"{what}.choices")),
        valid_range=ValidRange(*bounds) if any(each is not None for each in bounds) else None,
    )
    return Capacity(_amount(given.value, what), None if policy == RequestPolicy() else policy)


def _node_resource(given: Any, what: str) -> NodeAllocatableResource:
    from kubedevice.sdk.api.node_resources import NodeResource

    cost = given if isinstance(given, NodeResource) else NodeResource(given)
    amount, *overhead = (
        None if it is None else _amount(it, what) for it in (cost.amount, cost.per_pod, cost.per_container)
    )
    mapping = None if amount is None else NodeAllocatableMapping(device_multiplier=amount)
    if capacity := text(cost.capacity, f"{what}.capacity"):
        mapping = NodeAllocatableMapping(capacity, Quantity.parse(1) if amount is None else amount)
    return NodeAllocatableResource(mapping, None if overhead == [None, None] else NodeAllocatableOverhead(*overhead))


def _counters(amounts: object, field: str, kind: type[_C]) -> dict[str, _C]:
    what = f"Counters.{field}"
    return {name: kind(_amount(value, f"{what}[{name}]")) for name, value in entries(amounts, what)}


def slice_taint(taint: public.Taint) -> Taint:
    if taint.effect not in ("NoSchedule", "NoExecute"):
        raise ValueError(f"Taint.effect must be NoSchedule or NoExecute, not {taint.effect!r}")
    return Taint(text(taint.key, "Taint.key"), text(taint.value, "Taint.value"), text(taint.effect, "Taint.effect"))
