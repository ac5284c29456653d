"""The feature gates of DRA: which release has each on, and which fields need it."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from kubedevice.model.claims import DeviceClaim, ExactRequest, ResourceClaim, ResourceClaimTemplate, Wish
from kubedevice.model.core import Pod, PodSpec
from kubedevice.model.meta import Object
from kubedevice.model.problems import FieldPath, InputError, Key, quoted
from kubedevice.model.slices import DeviceClass, DeviceTaintRule, ResourceSlice, Selector, SliceSpec
from kubedevice.model.workloads import Workload

DEFAULT_RELEASE = "1.34"
RELEASES = range(30, 38)
"""A release is the minor number of its version."""


class Gate(NamedTuple):
    name: str
    since: int
    on_since: int | None
    until: int | None = None
    """The last release that has it, if it was withdrawn."""

    def exists_in(self, release: int) -> bool:
        return self.since <= release <= (self.until or release)

    def complaint(self, release: int) -> str:
        """Why a default cluster of that release lacks the feature, or nothing."""
        if release < self.since:
            return (
                f"needs the feature gate {self.name}, which Kubernetes 1.{release} does not have (1.{self.since} does)"
            )
        if self.on_since is None or release < self.on_since:
            return f"needs the feature gate {self.name}, which is off by default in Kubernetes 1.{release}"
        return ""


DRA = Gate("DynamicResourceAllocation", 26, 34)
ADMIN_ACCESS = Gate("DRAAdminAccess", 32, 34)
DEVICE_STATUS = Gate("DRAResourceClaimDeviceStatus", 32, 33)
PRIORITIZED_LIST = Gate("DRAPrioritizedList", 33, 34)
PARTITIONS = Gate("DRAPartitionableDevices", 33, 36)
TAINTS = Gate("DRADeviceTaints", 33, 36)
TAINT_RULES = Gate("DRADeviceTaintRules", 35, 37)
CONSUMABLE_CAPACITY = Gate("DRAConsumableCapacity", 34, 36)
BINDING_CONDITIONS = Gate("DRADeviceBindingConditions", 34, 36)
EXTENDED_RESOURCE = Gate("DRAExtendedResource", 34, 36)
LIST_ATTRIBUTES = Gate("DRAListTypeAttributes", 36, None)
NODE_ALLOCATABLE = Gate("DRANodeAllocatableResources", 36, None)
HEALTH_STATUS = Gate("ResourceHealthStatus", 31, 36)
LISTED_CLAIMS = Gate("KubeletPodResourcesDynamicResources", 27, 34)
POD_RESOURCES_GET = Gate("KubeletPodResourcesGet", 27, 34)
CONTROL_PLANE_CONTROLLER = Gate("DRAControlPlaneController", 31, None, until=31)
GATES = (
    DRA,
    ADMIN_ACCESS,
    DEVICE_STATUS,
    PRIORITIZED_LIST,
    PARTITIONS,
    TAINTS,
    TAINT_RULES,
    CONSUMABLE_CAPACITY,
    BINDING_CONDITIONS,
    EXTENDED_RESOURCE,
    LIST_ATTRIBUTES,
    NODE_ALLOCATABLE,
    HEALTH_STATUS,
    CONTROL_PLANE_CONTROLLER,
    Gate("DRASchedulerFilterTimeout", 34, 34),
    LISTED_CLAIMS,
    POD_RESOURCES_GET,
)

Uses = Iterator[tuple[Gate, FieldPath]]

_DEVICE_FIELDS = (
    ("consumes_counters", "consumesCounters", PARTITIONS),
    ("taints", "taints", TAINTS),
    ("allow_multiple_allocations", "allowMultipleAllocations", CONSUMABLE_CAPACITY),
    ("binds_to_node", "bindsToNode", BINDING_CONDITIONS),
    ("binding_conditions", "bindingConditions", BINDING_CONDITIONS),
)


def parse_release(text: str) -> int:
    """Takes 1.34, v1.34 and 1.34.3. Raises InputError."""
    major, minor, *_ = (*text.strip().removeprefix("v").split("."), "")
    if major != "1" or minor not in map(str, RELEASES):
        raise InputError(f"the release {quoted(text)} is not known; use one from 1.{RELEASES[0]} to 1.{RELEASES[-1]}")
    return int(minor)


def release_of(version: str) -> int | None:
    """From what a server or kubelet says of itself, such as v1.33.4+k3s1."""
    found = re.match(r"v?1\.([0-9]{1,4})\b", version)
    return int(found[1]) if found else None


def gates_needed(obj: Object, release: int) -> Uses:
    """Each gate that the object's spec needs, with a field that needs it."""
    if isinstance(obj, Pod):
        yield from _pod(("spec",), obj.spec)
    elif isinstance(obj, Workload):
        yield from _pod((*obj.pod_source[0], "template", "spec"), obj.pod_source[1].template.spec)
    elif isinstance(obj, ResourceClaim | ResourceClaimTemplate | ResourceSlice | DeviceClass | DeviceTaintRule):
        yield DRA, ("kind",)
    match obj:
        case ResourceClaim():
            yield from _claim(("spec", "devices"), obj.spec.devices)
        case ResourceClaimTemplate():
            yield from _claim(("spec", "spec", "devices"), obj.spec.spec.devices)
        case ResourceSlice():
            yield from _slice(obj.spec)
        case DeviceClass():
            yield from _selectors(("spec",), obj.spec.selectors)
            if obj.spec.extended_resource_name:
                yield EXTENDED_RESOURCE, ("spec", "extendedResourceName")
        case DeviceTaintRule():
            yield from ((gate, ("kind",)) for gate in (TAINTS, TAINT_RULES)[: 1 + (release >= TAINT_RULES.since)])


def _pod(path: FieldPath, spec: PodSpec) -> Uses:
    if spec.resource_claims:
        yield DRA, (*path, "resourceClaims")
    for field, containers in (("initContainers", spec.init_containers), ("containers", spec.containers)):
        for index, container in enumerate(containers):
            for name in container.resources.limits:
                if name.startswith("deviceclass.resource.kubernetes.io/"):
                    yield EXTENDED_RESOURCE, (*path, field, index, "resources", "limits", Key(name))


def _claim(path: FieldPath, claim: DeviceClaim) -> Uses:
    for index, request in enumerate(claim.requests):
        here = (*path, "requests", index)
        if request.exactly:
            yield from _wish((*here, "exactly"), request.exactly)
        if request.first_available:
            yield PRIORITIZED_LIST, (*here, "firstAvailable")
        for position, wish in enumerate(request.first_available):
            yield from _wish((*here, "firstAvailable", position), wish)
    for index, constraint in enumerate(claim.constraints):
        if constraint.distinct_attribute:
            yield CONSUMABLE_CAPACITY, (*path, "constraints", index, "distinctAttribute")


def _wish(path: FieldPath, wish: Wish) -> Uses:
    if isinstance(wish, ExactRequest) and wish.admin_access:
        yield ADMIN_ACCESS, (*path, "adminAccess")
    if wish.tolerations:
        yield TAINTS, (*path, "tolerations")
    if wish.capacity:
        yield CONSUMABLE_CAPACITY, (*path, "capacity")
    yield from _selectors(path, wish.selectors)


def _selectors(path: FieldPath, selectors: tuple[Selector, ...]) -> Uses:
    for index, selector in enumerate(selectors):
        for word, gate in (("device.allowMultipleAllocations", CONSUMABLE_CAPACITY), (".includes(", LIST_ATTRIBUTES)):
            if word in selector.cel.expression:
                yield gate, (*path, "selectors", index, "cel", "expression")


def _slice(spec: SliceSpec) -> Uses:
    if spec.shared_counters:
        yield PARTITIONS, ("spec", "sharedCounters")
    if spec.per_device_node_selection:
        yield PARTITIONS, ("spec", "perDeviceNodeSelection")
    for index, device in enumerate(spec.devices):
        for attribute, field, gate in _DEVICE_FIELDS:
            if getattr(device, attribute):
                yield gate, ("spec", "devices", index, field)
        for name, value in device.attributes.items():
            if value.ints or value.strings or value.bools or value.versions:
                yield LIST_ATTRIBUTES, ("spec", "devices", index, "attributes", Key(name))
