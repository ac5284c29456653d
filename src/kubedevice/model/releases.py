"""What differs between Kubernetes releases: one table of releases, and one of feature gates.

No other module compares release numbers, and a `Release` cannot be ordered. Code asks one what it serves, whether
it has or enables a gate, or for a named behaviour. In this module a number such as 34 stands for 1.34.

To add a release, add its row to `_ROWS`, and a stage to each gate that moved. If it behaves in a new way, add a
line to `Release` that names the behaviour and says when it begins.

To add a gate, add a `Gate` with its stages and fields. `--feature-gates` and a kubelet's config then take it, the
API server drops its fields while it is off, `plan` does the same, and `lint` reports their use.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from kubedevice.model.problems import InputError, quoted


class Stage(NamedTuple):
    """How mature a feature gate is in some release, and what that allows."""

    group: str | None
    """The switch that sets all gates of this stage. There is none for those that are generally available."""
    default: bool
    locked: bool = False


ALPHA = Stage("AllAlpha", default=False)
BETA_OFF = Stage("AllBeta", default=False)
BETA = Stage("AllBeta", default=True)
GA = Stage(None, default=True)
LOCKED = Stage(None, default=True, locked=True)
GATE_GROUPS = ("AllAlpha", "AllBeta")


@dataclass(frozen=True, eq=False)
class Gate:
    """A feature gate, with its history and the parts of the API that it guards."""

    name: str
    stages: Mapping[int, Stage | None]
    """By the release that each begins in, oldest first. None means that the gate was removed."""
    fields: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """By kind, dotted paths in the shape of v1, where `*` is every member of a list or map.

    A kind of `custom_kinds` goes by its resource, here and in `kinds`.
    """
    kinds: tuple[str, ...] = ()
    """The kinds that need it whatever their fields."""
    cel: str = ""
    """The code, without spaces, by which a selector shows that it needs the gate."""
    needs: tuple["Gate", ...] = ()
    """The gates without which it cannot be on, as far as a release has them."""
    bears_on_devices: bool = True

    def with_needs(self) -> list["Gate"]:
        """The gate, after all that it needs."""
        return [*(each for needed in self.needs for each in needed.with_needs()), self]


@dataclass(frozen=True)
class _Behaviour:
    """An attribute of `Release` that is true from one release until another, both included."""

    since: int = 0
    until: int | None = None

    def __get__(self, release: "Release", owner: type) -> bool:
        return self.since <= release.minor <= (self.until or release.minor)


@dataclass(frozen=True)
class Release:
    """A minor release of Kubernetes, which prints as `1.34`."""

    minor: int
    class_version: str = ""
    """The version in which `kubedevice manifests` writes a DeviceClass."""
    dra_service: str = ""
    """The newest version of the DRA node service that its kubelet calls, unless it `has_v1alpha2`."""
    resources: Mapping[str, tuple[str, ...]] = field(default_factory=dict, compare=False)
    """What it has in resource.k8s.io, by version in order of preference."""

    # The API server
    can_be_embedded = _Behaviour(since=30)
    has_v1alpha2 = _Behaviour(since=30, until=30)  # with kinds of its own, and slices that the kubelet publishes
    has_classic_dra = _Behaviour(since=30, until=31)  # where a driver's own controller may allocate claims
    misnames_slice_list_metadata = _Behaviour(since=31, until=31)
    nests_claim_source = _Behaviour(until=30)  # a pod names a claim under `source`
    has_workload_ref = _Behaviour(since=35, until=35)  # by which a pod names its group
    has_scheduling_group = _Behaviour(since=36)  # which replaces it
    takes_container_restart_policies = _Behaviour(since=34)  # other than that of a sidecar
    drops_container_restart_policies = _Behaviour(since=34, until=34)  # those, before it validates them
    checks_admin_access_label = _Behaviour(since=33)
    has_old_admin_access_label = _Behaviour(until=33)
    names_fields_as_v1 = _Behaviour(since=33)  # in validation errors, whichever version was sent
    keeps_distinct_attribute = _Behaviour(since=34, until=34)  # though its gate is off
    checks_gate_dependencies = _Behaviour(since=35)  # and does not start without them
    has_counters_apart = _Behaviour(since=35)  # in slices without devices
    has_taint_effect_none = _Behaviour(since=35)
    takes_16_device_taints = _Behaviour(since=35)  # rather than 4
    halves_advanced_slices = _Behaviour(since=35)  # to 64 devices, if one has taints, counters or a list attribute
    has_rule_selectors = _Behaviour(until=34)  # a taint rule may select by class and by CEL
    has_rule_for_all = _Behaviour(since=38)  # the field `all` in its selector
    has_node_overhead = _Behaviour(since=37)  # in nodeAllocatableResources, which replace the mappings of 1.36
    charges_devices_for_storage = _Behaviour(since=38)  # ephemeral-storage may be among those
    checks_capacity_names = _Behaviour(since=38)  # in a request
    bounds_version_attributes = _Behaviour(since=38)  # each of whose numbers must fit in 64 bits
    has_taint_rule_status = _Behaviour(since=35)
    renews_taint_time = _Behaviour(since=36)  # when a rule's effect changes
    selects_slices_by_pool = _Behaviour(since=37)  # with the field selector spec.pool.name
    counts_claims_as_extended_resources = _Behaviour(since=35)  # in a ResourceQuota

    # The allocator, as in each release's latest patch
    passes_over_troubled_pools = _Behaviour(since=35)  # the incomplete and the invalid ones
    counts_slices_of_other_nodes = _Behaviour(since=35)  # when it decides whether a pool is complete
    admin_access_yields = _Behaviour(since=35)  # its devices to the pod's other claims
    orders_slices_by_name_alone = _Behaviour(since=36)  # rather than putting those with binding conditions last
    cannot_read_gated_lists = _Behaviour(since=36, until=36)  # so that every selector fails on such a device
    omits_requests_of_common_config = _Behaviour(since=37)
    prints_share_as_step = _Behaviour(since=37)  # rather than in binary notation, if it has rounded the share
    selects_counters_by_node = _Behaviour(since=37)  # rather than showing their slices to every node
    checks_gates_in_every_allocator = _Behaviour(since=38)  # those of distinctAttribute and skipNodeOperations
    refuses_node_for_all = _Behaviour(since=38)  # if a pool is in trouble, rather than failing the pod
    gives_admin_access_no_share = _Behaviour(since=38)
    fails_on_gated_lists = _Behaviour(since=38)  # under a constraint
    ignores_build_metadata = _Behaviour(since=38)  # of the versions that a constraint compares
    refuses_negative_counters = _Behaviour(since=38)
    gates_binding_to_node = _Behaviour(since=38)  # a device with bindsToNode needs the gate of binding conditions

    # The scheduler
    preempts_only_where_pod_could_fit = _Behaviour(since=33)
    names_untolerated_taint = _Behaviour(until=33)
    widens_namespace_selectors = _Behaviour(since=34)
    """For the pod that it is placing, a namespaceSelector that matches an empty set of labels selects all."""
    scores_change_of_balance = _Behaviour(since=36)  # rather than the balance that a node is left with
    tries_each_device_set_once = _Behaviour(since=36)
    has_implicit_extended_resources = _Behaviour(since=35)  # deviceclass.resource.kubernetes.io/<class>
    passes_over_leftover_zero = _Behaviour(since=35)  # a class serves a resource that a node lists at 0
    reuses_devices_of_init_containers = _Behaviour(since=35)  # in the claim for extended resources
    scores_devices_of_classes = _Behaviour(since=35)  # as the extended resources that they serve
    scores_device_alternatives = _Behaviour(since=35)
    """It prefers the nodes that serve earlier entries of `firstAvailable`."""
    sorts_gang_into_like_pods = _Behaviour(since=37)

    # The controllers
    makes_gangs_of_indexed_jobs = _Behaviour(since=36, until=36)  # later, a Job asks in `spec.scheduling`
    has_extra_node_resources = _Behaviour(since=38)  # the new name for what a pod's devices cost its node
    evicts_from_unpublished_devices = _Behaviour(since=35)  # a rule reaches a device that no slice lists
    summarises_pools = _Behaviour(since=37)  # by partition type and shared capacity, in a pool's status

    # The kubelet
    refuses_second_instance = _Behaviour(until=31)
    has_rolling_update = _Behaviour(since=33)  # one instance of a driver can go without taking the other with it
    delays_wiping_slices = _Behaviour(since=33)
    can_be_checked = _Behaviour(since=34)  # `check` calls v1 of the DRA node service
    monitors_driver_connections = _Behaviour(since=34)
    lists_finished_pods = _Behaviour(until=33)
    has_token_cache_type = _Behaviour(since=34)
    reads_provider_config_directory = _Behaviour(since=34)
    reads_health_timeout = _Behaviour(since=35)
    reads_share_id = _Behaviour(since=35)  # of a prepared device
    declares_device_features = _Behaviour(since=37)  # in its Node's status
    has_health_v1 = _Behaviour(since=37)
    requires_metadata_v1beta1 = _Behaviour(since=37)  # in device metadata files

    def __str__(self) -> str:
        return f"1.{self.minor}"

    def versions_of(self, plural: str) -> list[str]:
        """The versions of resource.k8s.io that have a resource, best first."""
        return [version for version, plurals in self.resources.items() if plural in plurals]

    def stage(self, gate: Gate) -> Stage | None:
        """The gate's stage in this release, or None if it has no such gate."""
        return next((stage for since, stage in reversed([*gate.stages.items()]) if since <= self.minor), None)

    def has(self, gate: Gate) -> bool:
        """Whether this release has the gate at all, on or off."""
        return self.stage(gate) is not None

    def precedes(self, gate: Gate) -> bool:
        """Whether the gate came only in a later release."""
        return self.minor < min(gate.stages)

    def enables(self, gate: Gate) -> bool:
        """Whether the gate is on by default."""
        return (stage := self.stage(gate)) is not None and stage.default

    def locks(self, gate: Gate) -> bool:
        """Whether the gate can no longer be switched off."""
        return (stage := self.stage(gate)) is not None and stage.locked

    def resolve(self, gates: Iterable[Gate], switches: Mapping[str, bool]) -> dict[str, bool]:
        """The gates of this release that the switches set, by name or else through AllAlpha and AllBeta."""
        keys = {gate.name: (gate.name, stage.group) for gate in gates if (stage := self.stage(gate))}
        return {name: switches[key] for name, both in keys.items() for key in both[::-1] if key and key in switches}

    def gates_without(self, on: Collection[str]) -> tuple[Gate, ...]:
        """The gates whose features a cluster lacks if it has those on. Two features are older than their gates."""
        ungated = TAINT_RULES, *[ADMIN_ACCESS] * self.has_classic_dra
        return tuple(each for each in GATES if each.name not in on and (self.has(each) or each not in ungated))

    def gates_off_by_default(self) -> tuple[Gate, ...]:
        return self.gates_without([each.name for each in GATES if self.enables(each)])

    def stand_in(self) -> "Release | None":
        """The newest release that we know, if this one is newer still."""
        return NEWEST_RELEASE if self.minor > NEWEST_RELEASE.minor else None

    def why_off(self, gate: Gate) -> str:
        """Why a cluster that has the gate off lacks the feature."""
        if self.enables(gate):
            return f"needs the feature gate {gate.name}, which is turned off"
        if self.has(gate):
            return f"needs the feature gate {gate.name}, which is off by default in Kubernetes {self}"
        return f"needs the feature gate {gate.name}, which Kubernetes {self} does not have (1.{min(gate.stages)} does)"


_BASIC = ("deviceclasses", "resourceclaims", "resourceclaimtemplates", "resourceslices")
_RULES = ("devicetaintrules",)
_WITH_RULES = _BASIC + _RULES
_ALPHA_OF_1_36 = (*_RULES, "resourcepoolstatusrequests")
_OF_V1ALPHA2 = (
    "podschedulingcontexts",
    "resourceclaimparameters",
    "resourceclaims",
    "resourceclaimtemplates",
    "resourceclasses",
    "resourceclassparameters",
    "resourceslices",
)
_ROWS = (
    Release(30, "", "", {"v1alpha2": _OF_V1ALPHA2}),
    Release(31, "v1alpha3", "v1alpha3", {"v1alpha3": (*_BASIC, "podschedulingcontexts")}),
    Release(32, "v1beta1", "v1beta1", {"v1beta1": _BASIC, "v1alpha3": _BASIC}),
    Release(33, "v1beta1", "v1beta1", {"v1beta2": _BASIC, "v1beta1": _BASIC, "v1alpha3": _WITH_RULES}),
    Release(34, "v1", "v1", {"v1": _BASIC, "v1beta2": _BASIC, "v1beta1": _BASIC, "v1alpha3": _RULES}),
    Release(35, "v1", "v1", {"v1": _BASIC, "v1beta2": _BASIC, "v1beta1": _BASIC, "v1alpha3": _RULES}),
    Release(36, "v1", "v1", {"v1": _BASIC, "v1beta2": _WITH_RULES, "v1beta1": _BASIC, "v1alpha3": _ALPHA_OF_1_36}),
    Release(37, "v1", "v1", {"v1": _WITH_RULES, "v1beta2": _WITH_RULES, "v1beta1": _BASIC, "v1alpha3": _ALPHA_OF_1_36}),
    Release(38, "v1", "v1", {"v1": _WITH_RULES, "v1beta2": _WITH_RULES, "v1alpha3": _ALPHA_OF_1_36}),
)
RELEASES = {each.minor: each for each in _ROWS}
"""The releases that we know, oldest first."""
DEFAULT_RELEASE = RELEASES[34]
"""The newest that a real cluster confirms."""
NEWEST_RELEASE = _ROWS[-1]


def release_numbered(minor: int) -> Release:
    """Any release, known or not. One that is newer than the table behaves as the newest in it."""
    return replace(RELEASES.get(min(minor, max(RELEASES)), Release(minor)), minor=minor)


def parse_release(text: str) -> Release:
    """The release that a user names, as 1.34+ or v1.34.3-gke.1. It may be newer than we know. Raises InputError."""
    found = re.fullmatch(r"[vV]?1\.([1-9][0-9])([-+.].*)?", text.strip())
    if not found or int(found[1]) < min(RELEASES):
        raise InputError(f"the release {quoted(text)} is not known; use one from {_ROWS[0]} to {_ROWS[-1]}")
    return release_numbered(int(found[1]))


def release_of(version: str) -> Release | None:
    """The release in what a server or kubelet says of itself, such as v1.33.4+k3s1."""
    found = re.match(r"v?1\.([0-9]{1,4})\b", version)
    return release_numbered(int(found[1])) if found else None


def newest_of(versions: Iterable[str]) -> Release | None:
    """The newest release among what some kubelets say of themselves."""
    return max(filter(None, map(release_of, versions)), key=lambda each: each.minor, default=None)


def _under(parent: str, names: str) -> tuple[str, ...]:
    """The paths of some fields of `parent`, whose names are separated by spaces."""
    return tuple(f"{parent}.{name}" for name in names.split())


def _in_claims(names: str, *status: str) -> dict[str, tuple[str, ...]]:
    """Fields under `devices` in a claim or a template, and those of a claim's status."""
    return {
        "ResourceClaim": (*_under("spec.devices", names), *status),
        "ResourceClaimTemplate": _under("spec.spec.devices", names),
    }


def _in_pods(names: str, *status: str) -> dict[str, tuple[str, ...]]:
    """Fields of a pod's spec, in a pod or a workload, and those of a pod's status."""
    workloads = ("DaemonSet", "Deployment", "Job", "ReplicaSet", "StatefulSet")
    return dict.fromkeys(workloads, _under("spec.template.spec", names)) | {
        "CronJob": _under("spec.jobTemplate.spec.template.spec", names),
        "Pod": (*_under("spec", names), *status),
    }


_DEVICE = "spec.devices.*"
_RESULT = "status.allocation.devices.results.*"

DRA = Gate(
    "DynamicResourceAllocation",
    {26: ALPHA, 32: BETA_OFF, 34: GA, 35: LOCKED},
    _in_pods(
        "resourceClaims containers.*.resources.claims initContainers.*.resources.claims", "status.resourceClaimStatuses"
    ),
    kinds=("DeviceClass", "DeviceTaintRule", "ResourceClaim", "ResourceClaimTemplate", "ResourceSlice"),
)
CONTROL_PLANE_CONTROLLER = Gate(
    "DRAControlPlaneController",
    {31: ALPHA, 32: None},
    {  # 1.31 leaves a template's controller, to drop it from each claim
        "ResourceClaim": ("spec.controller", "status.deallocationRequested", "status.allocation.controller"),
        "DeviceClass": ("spec.suitableNodes",),
    },
    needs=(DRA,),
)
ADMIN_ACCESS = Gate(
    "DRAAdminAccess",
    {32: ALPHA, 34: BETA, 36: LOCKED},
    _in_claims("requests.*.exactly.adminAccess", f"{_RESULT}.adminAccess"),
    needs=(DRA,),
)
PRIORITIZED_LIST = Gate(
    "DRAPrioritizedList",
    {33: ALPHA, 34: BETA, 36: GA, 37: LOCKED},
    _in_claims("requests.*.firstAvailable"),
    needs=(DRA,),
)
PARTITIONS = Gate(
    "DRAPartitionableDevices",
    {33: ALPHA, 36: BETA, 38: LOCKED},
    {
        "ResourceSlice": _under("spec", "sharedCounters perDeviceNodeSelection")
        + _under(_DEVICE, "consumesCounters nodeName nodeSelector allNodes")
    },
    needs=(DRA,),
)
TAINTS = Gate(
    "DRADeviceTaints",
    {33: ALPHA, 36: BETA, 37: GA, 38: LOCKED},
    _in_claims("requests.*.exactly.tolerations requests.*.firstAvailable.*.tolerations", f"{_RESULT}.tolerations")
    | {"ResourceSlice": _under(_DEVICE, "taints")},
    kinds=("DeviceTaintRule",),
    needs=(DRA,),
)
TAINT_RULES = Gate(
    "DRADeviceTaintRules", {35: ALPHA, 36: BETA_OFF, 37: GA, 38: LOCKED}, kinds=("DeviceTaintRule",), needs=(TAINTS,)
)
DEVICE_STATUS = Gate(
    "DRAResourceClaimDeviceStatus", {32: ALPHA, 33: BETA, 37: LOCKED}, {"ResourceClaim": ("status.devices",)}
)
CONSUMABLE_CAPACITY = Gate(
    "DRAConsumableCapacity",
    {34: ALPHA, 36: BETA, 38: GA},
    _in_claims(
        "requests.*.exactly.capacity requests.*.firstAvailable.*.capacity constraints.*.distinctAttribute",
        *_under(_RESULT, "shareID consumedCapacity"),
        "status.devices.*.shareID",
    )
    | {"ResourceSlice": _under(_DEVICE, "allowMultipleAllocations capacity.*.requestPolicy")},
    cel="device.allowMultipleAllocations",
    needs=(DRA,),
)
FRACTIONAL_RANGE = Gate("DRAFractionalCapacityRange", {37: BETA_OFF, 38: GA}, needs=(CONSUMABLE_CAPACITY,))
"""1.37 has it on only if its minimum compatibility version is raised to 1.37."""
BINDING_CONDITIONS = Gate(
    "DRADeviceBindingConditions",
    {34: ALPHA, 36: BETA, 38: LOCKED},
    {
        "ResourceClaim": (
            *_under(_RESULT, "bindingConditions bindingFailureConditions"),
            "status.allocation.allocationTimestamp",
        ),
        "ResourceSlice": _under(_DEVICE, "bindsToNode bindingConditions bindingFailureConditions"),
    },
    needs=(DRA, DEVICE_STATUS),
)
EXTENDED_RESOURCE = Gate(
    "DRAExtendedResource",
    {34: ALPHA, 36: BETA, 37: LOCKED},
    {"DeviceClass": ("spec.extendedResourceName",), "Pod": ("status.extendedResourceClaimStatus",)},
    needs=(DRA,),
)
LIST_ATTRIBUTES = Gate(
    "DRAListTypeAttributes",
    {36: ALPHA, 38: BETA},
    {"ResourceSlice": _under(f"{_DEVICE}.attributes.*", "ints bools strings versions")},
    cel=".includes(",
    needs=(DRA,),
)
NODE_ALLOCATABLE = Gate(
    "DRANodeAllocatableResources",
    {36: ALPHA, 38: BETA_OFF},
    {
        "ResourceSlice": _under(_DEVICE, "nodeAllocatableResourceMappings nodeAllocatableResources"),
        "Pod": _under("status", "nodeAllocatableResourceClaimStatuses extraNodeAllocatableResources"),
    },
    needs=(DRA,),
)
DERIVED_ATTRIBUTES = Gate(
    "DRADerivedAttributes",
    {37: ALPHA},
    _in_claims("requests.*.exactly.derivedAttributes requests.*.firstAvailable.*.derivedAttributes"),
    needs=(DRA,),
)
COMPATIBILITY_GROUPS = Gate(
    "DRADeviceCompatibilityGroups",
    {37: ALPHA},
    {"ResourceSlice": _under(_DEVICE, "consumesCounters.*.compatibilityGroups")},
    needs=(DRA, PARTITIONS),
)
SHARED_CAPACITY = Gate(
    "DRASharedConsumableCapacity",
    {38: ALPHA},
    {
        "ResourceSlice": (
            "spec.sharedCounters.*.counters.*.consumptionPolicy",
            f"{_DEVICE}.consumesCounters.*.counters.*.valueFrom",
        ),
        "ResourceClaim": _under(_RESULT, "consumedCounters"),
    },
    needs=(PARTITIONS, CONSUMABLE_CAPACITY),
)
EXTENDED_RESOURCE_CAPACITY = Gate(
    "DRAExtendedResourceCapacity",
    {38: ALPHA},
    {"DeviceClass": ("spec.extendedResourceRequest",)},
    needs=(CONSUMABLE_CAPACITY,),
)
DECLARED_FEATURES = Gate(
    "NodeDeclaredFeatures", {35: ALPHA, 36: BETA, 37: LOCKED}, {"Node": ("status.declaredFeatures",)}
)
OPTIONAL_NODE_OPERATIONS = Gate(
    "DRAOptionalNodeOperations",
    {37: ALPHA, 38: BETA},
    {"ResourceSlice": ("spec.skipNodeOperations",), "ResourceClaim": _under(_RESULT, "skipNodeOperations")},
    needs=(DRA, DECLARED_FEATURES),
)
POOL_STATUS = Gate("DRAResourcePoolStatus", {36: ALPHA}, kinds=("ResourcePoolStatusRequest",), needs=(DRA,))
PARTITION_TYPES = Gate(
    "DRAPartitionableDevicesType",
    {37: ALPHA},
    {
        "ResourceSlice": ("spec.partitionTypeAttribute",),
        "ResourcePoolStatusRequest": ("spec.defaultPartitionTypeAttribute",),
    },
    needs=(DRA, PARTITIONS, POOL_STATUS),
)
STATUS_AUTHORIZATION = Gate("DRAResourceClaimGranularStatusAuthorization", {36: BETA}, needs=(DRA, DEVICE_STATUS))
HEALTH_STATUS = Gate(
    "ResourceHealthStatus",
    {31: ALPHA, 36: BETA},
    {
        "Pod": _under(
            "status", "containerStatuses.*.allocatedResourcesStatus initContainerStatuses.*.allocatedResourcesStatus"
        )
    },
)
HEALTH_MESSAGE = Gate(
    "ResourceHealthStatusMessage",
    {36: BETA},
    {"Pod": tuple(f"{each}.*.resources.*.message" for each in HEALTH_STATUS.fields["Pod"])},
    needs=(HEALTH_STATUS,),
)
DRA_PREEMPTION = Gate("DRAPreemption", {38: ALPHA}, needs=(DRA,))
"""We do not model it: a pod that it could help is undecided."""
FILTER_TIMEOUT = Gate("DRASchedulerFilterTimeout", {34: BETA}, needs=(DRA,))
COMPARING_TOLERATIONS = Gate("TaintTolerationComparisonOperators", {35: ALPHA})
MAX_UNAVAILABLE = Gate(
    "MaxUnavailableStatefulSet",
    {24: ALPHA, 35: BETA_OFF, 37: BETA},
    {"StatefulSet": ("spec.updateStrategy.rollingUpdate.maxUnavailable",)},
)
STORAGE_SCORING = Gate("StorageCapacityScoring", {33: ALPHA, 37: BETA})
VOLUME_LIMIT_SCALING = Gate(
    "VolumeLimitScaling", {35: ALPHA, 37: BETA}, {"CSIDriver": ("spec.preventPodSchedulingIfMissing",)}
)
_GROUPS, _COMPOSITES = "podgroups.scheduling.k8s.io", "compositepodgroups.scheduling.k8s.io"
GENERIC_WORKLOAD = Gate(
    "GenericWorkload",
    {35: ALPHA, 37: BETA_OFF},
    _in_pods("schedulingGroup workloadRef"),
    kinds=("workloads.scheduling.k8s.io", _GROUPS),
)
GANG_SCHEDULING = Gate("GangScheduling", {35: ALPHA, 37: None}, needs=(GENERIC_WORKLOAD,))
GROUP_PREEMPTION = Gate("WorkloadAwarePreemption", {36: ALPHA, 37: None}, needs=(GANG_SCHEDULING,))
GROUP_PREEMPTION_POLICY = Gate("PodGroupPreemptionPolicy", {37: ALPHA}, needs=(GENERIC_WORKLOAD,))
GROUP_CLAIMS = Gate(
    "DRAWorkloadResourceClaims",
    {36: ALPHA, 37: BETA_OFF},
    {_GROUPS: ("spec.resourceClaims",)},
    needs=(DRA, GENERIC_WORKLOAD),
)
TOPOLOGY_AWARE = Gate(
    "TopologyAwareWorkloadScheduling",
    {36: ALPHA},
    {_GROUPS: ("spec.schedulingConstraints",)},
    needs=(GENERIC_WORKLOAD,),
)
COMPOSITE_GROUPS = Gate(
    "CompositePodGroup",
    {37: ALPHA},
    {_GROUPS: ("spec.parentCompositePodGroupName",)},
    kinds=(_COMPOSITES,),
    needs=(GENERIC_WORKLOAD, TOPOLOGY_AWARE),
)
WORKLOAD_WITH_JOB = Gate(
    "WorkloadWithJob",
    {36: ALPHA},
    {"Job": ("spec.scheduling",), "CronJob": ("spec.jobTemplate.spec.scheduling",)},
    needs=(GENERIC_WORKLOAD,),
)
LISTED_CLAIMS = Gate("KubeletPodResourcesDynamicResources", {27: ALPHA, 34: BETA, 36: LOCKED})
POD_RESOURCES_GET = Gate("KubeletPodResourcesGet", {27: ALPHA, 34: BETA, 36: LOCKED})
VERIFICATION = Gate("KubeletEnsureSecretPulledImages", {33: ALPHA, 35: BETA}, bears_on_devices=False)
PROVIDER_TOKENS = Gate(
    "KubeletServiceAccountTokenForCredentialProviders", {33: ALPHA, 34: BETA}, bears_on_devices=False
)
TRACING = Gate("KubeletTracing", {25: ALPHA, 27: BETA, 34: LOCKED}, bears_on_devices=False)

KUBELET_GATES = tuple(each for each in globals().values() if isinstance(each, Gate))
"""Every gate above, in that order. A kubelet's config may name any of them."""
GATES = tuple(each for each in KUBELET_GATES if each.bears_on_devices)
"""Those that `--feature-gates` takes."""


class PodSecurityVersion:
    """A version of the Pod Security Standards. A namespace chooses it, whatever the release of its cluster."""

    def __init__(self, minor: int = 34) -> None:
        self.checks_privilege_escalation = minor >= 8
        self.checks_seccomp_fields = minor >= 19
        self.restricts_capabilities = minor >= 22
        self.checks_run_as_user = minor >= 23
        self.exempts_windows = minor >= 25
        self.checks_probe_hosts = minor >= 34
        self.selinux_types = {name for since, names in _SELINUX_TYPES.items() if minor >= since for name in names}
        sysctls = (name for since, names in _SAFE_IPV4_SYSCTLS.items() if minor >= since for name in names)
        self.safe_sysctls = {"kernel.shm_rmid_forced", *(f"net.ipv4.{name}" for name in sysctls)}


_SELINUX_TYPES = {0: ("", "container_t", "container_init_t", "container_kvm_t"), 31: ("container_engine_t",)}
_SAFE_IPV4_SYSCTLS = {
    0: ("ip_local_port_range", "ip_unprivileged_port_start", "ping_group_range", "tcp_syncookies"),
    27: ("ip_local_reserved_ports",),
    29: ("tcp_fin_timeout", "tcp_keepalive_intvl", "tcp_keepalive_probes", "tcp_keepalive_time"),
    32: ("tcp_rmem", "tcp_wmem"),
}
