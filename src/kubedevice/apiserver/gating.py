"""The fields that belong to feature gates, and what becomes of them when a gate is off or is not in the release."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from kubedevice.model import features
from kubedevice.model.configuration import Configuration
from kubedevice.model.features import Gate
from kubedevice.model.meta import Json
from kubedevice.model.problems import FieldPath

Fields = Mapping[Gate, tuple[str, ...]]
"""Dotted paths in the shape of v1, where `*` is every member of a list or map."""


def _under(parent: str, names: str) -> tuple[str, ...]:
    return tuple(f"{parent}.{name}" for name in names.split())


def _of_claim_spec(spec: str) -> dict[Gate, tuple[str, ...]]:
    request = f"{spec}.devices.requests.*"
    return {
        features.ADMIN_ACCESS: (f"{request}.exactly.adminAccess",),
        features.PRIORITIZED_LIST: (f"{request}.firstAvailable",),
        features.TAINTS: _under(request, "exactly.tolerations firstAvailable.*.tolerations"),
        features.CONSUMABLE_CAPACITY: (
            *_under(request, "exactly.capacity firstAvailable.*.capacity"),
            f"{spec}.devices.constraints.*.distinctAttribute",
        ),
    }


def _of_pod_spec(spec: str) -> tuple[str, ...]:
    return _under(spec, "resourceClaims containers.*.resources.claims initContainers.*.resources.claims")


_RESULT, _DEVICE = "status.allocation.devices.results.*", "spec.devices.*"
_OF_CLAIM_ALONE = {
    features.CONTROL_PLANE_CONTROLLER: (  # 1.31 leaves a template's controller, to drop it from each claim
        "spec.controller",
        *_under("status", "deallocationRequested allocation.controller"),
    ),
    features.ADMIN_ACCESS: _under(_RESULT, "adminAccess"),
    features.PRIORITIZED_LIST: (),
    features.TAINTS: _under(_RESULT, "tolerations"),
    features.DEVICE_STATUS: ("status.devices",),
    features.CONSUMABLE_CAPACITY: (*_under(_RESULT, "shareID consumedCapacity"), "status.devices.*.shareID"),
    features.BINDING_CONDITIONS: (
        *_under(_RESULT, "bindingConditions bindingFailureConditions"),
        "status.allocation.allocationTimestamp",
    ),
}

CLAIM: Fields = {gate: _of_claim_spec("spec").get(gate, ()) + paths for gate, paths in _OF_CLAIM_ALONE.items()}
TEMPLATE: Fields = _of_claim_spec("spec.spec")
CLASS: Fields = {
    features.CONTROL_PLANE_CONTROLLER: ("spec.suitableNodes",),
    features.EXTENDED_RESOURCE: ("spec.extendedResourceName",),
}
SLICE: Fields = {
    features.PARTITIONS: (
        *_under("spec", "sharedCounters perDeviceNodeSelection"),
        *_under(_DEVICE, "consumesCounters nodeName nodeSelector allNodes"),
    ),
    features.TAINTS: _under(_DEVICE, "taints"),
    features.BINDING_CONDITIONS: _under(_DEVICE, "bindsToNode bindingConditions bindingFailureConditions"),
    features.CONSUMABLE_CAPACITY: _under(_DEVICE, "allowMultipleAllocations capacity.*.requestPolicy"),
    features.LIST_ATTRIBUTES: _under(f"{_DEVICE}.attributes.*", "ints bools strings versions"),
    features.NODE_ALLOCATABLE: _under(_DEVICE, "nodeAllocatableResourceMappings"),
}
POD: Fields = {
    features.DRA: (*_of_pod_spec("spec"), "status.resourceClaimStatuses"),
    features.EXTENDED_RESOURCE: ("status.extendedResourceClaimStatus",),
    features.HEALTH_STATUS: _under(
        "status", "containerStatuses.*.allocatedResourcesStatus initContainerStatuses.*.allocatedResourcesStatus"
    ),
}
WORKLOAD: Fields = {features.DRA: _of_pod_spec("spec.template.spec")}


def remove_unknown(fields: Fields, configuration: Configuration, sent: Json) -> tuple[Json, list[FieldPath]]:
    """The object without the fields that the release has never heard of, and where they were."""
    unknown = [
        path
        for gate, paths in fields.items()
        if not configuration.is_on(gate.name) and not gate.exists_in(configuration.release)
        for path in paths
        if not path.endswith("exactly.adminAccess")  # 1.31 has it, with no gate
    ]
    found = list(_uses(sent, unknown))
    return _without(sent, unknown) if found else sent, found


def drop_disabled(fields: Fields, configuration: Configuration, new: Json, old: Json | None) -> Json:
    """The fields of a gate that is off go silently, unless the stored object already uses one of them."""
    for gate, paths in fields.items():
        is_off = gate.exists_in(configuration.release) and not _is_on(configuration, gate)
        if is_off and any(_uses(new, paths)) and not any(_uses(old, paths)):
            new = _without(new, paths)
    return new


def _is_on(configuration: Configuration, gate: Gate) -> bool:
    also = features.DEVICE_STATUS if gate is features.BINDING_CONDITIONS else gate
    return configuration.is_on(gate.name) and configuration.is_on(also.name)


def _uses(obj: Json | None, paths: Iterable[str]) -> Iterator[FieldPath]:
    return (found for path in paths for found in _find(obj, path.split("."), ()))


def _find(value: Any, steps: list[str], here: FieldPath) -> Iterator[FieldPath]:
    if not steps:
        yield here
    elif steps[0] == "*" and isinstance(value, dict | list):
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _find(member, steps[1:], (*here, key))
    elif isinstance(value, dict) and steps[0] in value:
        yield from _find(value[steps[0]], steps[1:], (*here, steps[0]))


def _without(obj: Json, paths: Iterable[str]) -> Json:
    for path in paths:
        obj = _strip(obj, *path.split("."))
    return obj


def _strip(value: Any, step: str, *rest: str) -> Any:
    if isinstance(value, list):
        return [_strip(each, *rest) for each in value] if step == "*" else value
    if not isinstance(value, dict):
        return value
    if not rest:
        return {key: each for key, each in value.items() if key != step}
    return {key: _strip(each, *rest) if step in ("*", key) else each for key, each in value.items()}
