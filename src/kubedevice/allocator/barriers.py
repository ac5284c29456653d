"""What keeps the scheduler from published devices, whatever the request: a gate that is off, or a pool in trouble."""

from collections.abc import Callable, Iterator
from itertools import compress, count
from operator import attrgetter
from typing import NamedTuple

from kubedevice.allocator.variants import reads_skipped_operations, waits_for_binding
from kubedevice.model.configuration import Configuration
from kubedevice.model.releases import (
    BINDING_CONDITIONS,
    COMPATIBILITY_GROUPS,
    DEVICE_STATUS,
    OPTIONAL_NODE_OPERATIONS,
    PARTITIONS,
    SHARED_CAPACITY,
    Gate,
)
from kubedevice.model.slices import ResourceSlice, SliceDevice, SliceSpec

FEATURE_GATE = "feature-gate"
INCOMPLETE_POOL = "incomplete-pool"
INVALID_POOL = "invalid-pool"


class Barrier(NamedTuple):
    """Devices that cannot be allocated, with the reason code and the cause."""

    code: str
    cause: str
    devices: int
    is_late: bool = False
    """The search refuses them only after their selectors, and `All` counts them. It never looks at the others."""


def gate_is_off(gate: Gate) -> str:
    return f"the feature gate {gate.name} is off"


def uncounted(spec: SliceSpec, configuration: Configuration) -> str:
    """Why the scheduler does not even count a slice, which leaves its pool incomplete. Empty if it does."""
    uses = [use for device in spec.devices for use in device.consumes_counters]
    if not uses and not spec.shared_counters:
        return ""
    if not configuration.enables(COMPATIBILITY_GROUPS) and any(use.compatibility_groups for use in uses):
        return f"has compatibility groups, and {gate_is_off(COMPATIBILITY_GROUPS)}"
    if not configuration.enables(SHARED_CAPACITY) and (
        any(each.value_from for use in uses for each in use.counters.values())
        or any(each.consumption_policy for own in spec.shared_counters for each in own.counters.values())
    ):
        return f"has counters that depend on the request, and {gate_is_off(SHARED_CAPACITY)}"
    return ""


def unseen(spec: SliceSpec, configuration: Configuration) -> str:
    """Why the scheduler shows a slice to no node, though it counts it. Empty if it does show it."""
    if configuration.enables(PARTITIONS):
        return ""
    if spec.per_device_node_selection:
        return f"selects nodes for each device, and {gate_is_off(PARTITIONS)}"
    if spec.shared_counters and configuration.release.has_counters_apart:
        return f"has counters, and {gate_is_off(PARTITIONS)}"
    return ""


def skipped_operations(spec: SliceSpec, configuration: Configuration) -> tuple[str, ...]:
    """A slice's `skipNodeOperations`, if the scheduler reads them."""
    return spec.skip_node_operations if spec.skip_node_operations and reads_skipped_operations(configuration) else ()


def barriers_of(source: ResourceSlice, configuration: Configuration) -> Iterator[Barrier]:
    """Those of a slice that the scheduler sees, which are the same on every node. Some may hold no device."""
    spec, release = source.spec, configuration.release

    def devices(test: Callable[[SliceDevice], object] = bool) -> int:
        return sum([1 << position for position in compress(count(), map(test, spec.devices))])

    if spec.shared_counters and configuration.is_named and release.has_counters_apart:
        cause = f"slice {source.name} has counters, so Kubernetes {release} ignores its devices"
        yield Barrier(INVALID_POOL, cause, devices())
    if not waits_for_binding(configuration) and any(x.binding_conditions or x.binds_to_node for x in spec.devices):
        gate = DEVICE_STATUS if configuration.enables(BINDING_CONDITIONS) else BINDING_CONDITIONS
        if late := devices(attrgetter("binding_conditions")):
            yield Barrier(FEATURE_GATE, f"devices have binding conditions, and {gate_is_off(gate)}", late)
        if release.gates_binding_to_node and (bound := devices(attrgetter("binds_to_node")) & ~late):
            yield Barrier(FEATURE_GATE, f"devices have bindsToNode, and {gate_is_off(gate)}", bound)
    if skipped_operations(spec, configuration) and not configuration.enables(OPTIONAL_NODE_OPERATIONS):
        cause = f"devices skip node operations, and {gate_is_off(OPTIONAL_NODE_OPERATIONS)}"
        yield Barrier(FEATURE_GATE, cause, devices(), is_late=True)
    if not configuration.enables(PARTITIONS):
        cause = f"devices consume counters, and {gate_is_off(PARTITIONS)}"
        yield Barrier(FEATURE_GATE, cause, devices(lambda each: each.consumes_counters), is_late=True)
