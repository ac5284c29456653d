"""What depends on which of its three allocators the scheduler runs: stable, incubating or experimental.

It takes the first that knows every gate that is on. They differ on stored objects that have a field whose gate is off.
"""

from kubedevice.model.configuration import Configuration
from kubedevice.model.releases import (
    BINDING_CONDITIONS,
    COMPATIBILITY_GROUPS,
    CONSUMABLE_CAPACITY,
    DERIVED_ATTRIBUTES,
    DEVICE_STATUS,
    LIST_ATTRIBUTES,
    OPTIONAL_NODE_OPERATIONS,
)

_EXPERIMENTAL_GATES = LIST_ATTRIBUTES, DERIVED_ATTRIBUTES, COMPATIBILITY_GROUPS, OPTIONAL_NODE_OPERATIONS


def waits_for_binding(configuration: Configuration) -> bool:
    return configuration.enables(BINDING_CONDITIONS) and configuration.enables(DEVICE_STATUS)


def _is_experimental(configuration: Configuration) -> bool:
    return any(map(configuration.enables, _EXPERIMENTAL_GATES))


def _is_stable(configuration: Configuration) -> bool:
    knows_more = waits_for_binding(configuration) or configuration.enables(CONSUMABLE_CAPACITY)
    return not (knows_more or _is_experimental(configuration))


def reads_binding_fields(configuration: Configuration) -> bool:
    """Whether binding conditions bear on the order of devices, and `bindsToNode` on an allocation's node selector."""
    return not _is_stable(configuration)


def reads_skipped_operations(configuration: Configuration) -> bool:
    """If not, a device with `skipNodeOperations` is given out like any other, and its result lacks the field."""
    return configuration.release.checks_gates_in_every_allocator or _is_experimental(configuration)


def applies_distinct_without_gate(configuration: Configuration) -> bool:
    """If not, `distinctAttribute` is an error while its gate is off."""
    release = configuration.release
    is_unchecked = not (release.checks_gates_in_every_allocator or _is_stable(configuration))
    return release.keeps_distinct_attribute or is_unchecked


def shows_counters_to_all_nodes(configuration: Configuration) -> bool:
    """Whether every node sees a slice of counters, whichever nodes it is for."""
    release = configuration.release
    return release.has_counters_apart and (not release.selects_counters_by_node or _is_stable(configuration))
