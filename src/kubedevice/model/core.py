"""The types of core/v1, as far as devices need them, and the Lease of leader election."""

import re

import msgspec

from kubedevice.model.labels import LabelSelector
from kubedevice.model.meta import Condition, Json, NamespacedName, Object, PartialStruct, StrictStruct
from kubedevice.model.quantity import Quantity
from kubedevice.model.security import Handler, Lifecycle, Named, SecurityContext
from kubedevice.model.volumes import Volume

HOSTNAME = "kubernetes.io/hostname"
_WHOLE_NUMBER = re.compile(r"[-+]?[0-9]{1,19}")


def whole_number(text: str) -> int | None:
    """The integer that the text spells, or None."""
    return int(text) if _WHOLE_NUMBER.fullmatch(text) else None


def is_beyond(value: str, operator: str, bound: str) -> bool:
    """Evaluates the operator `Gt` or `Lt`, which holds for whole numbers only."""
    left, right = whole_number(value), whole_number(bound)
    return left is not None and right is not None and (left > right if operator == "Gt" else left < right)


class Requirement(StrictStruct, frozen=True):
    """A core/v1 NodeSelectorRequirement."""

    key: str = ""
    operator: str = ""
    values: tuple[str, ...] = ()


class NodeSelectorTerm(StrictStruct, frozen=True):
    """A core/v1 NodeSelectorTerm, which matches a node if all of its requirements do."""

    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()


class NodeSelector(StrictStruct, frozen=True):
    """A core/v1 NodeSelector, which matches a node if any of its terms does."""

    node_selector_terms: tuple[NodeSelectorTerm, ...] = ()


class Taint(StrictStruct, frozen=True):
    """A node's core/v1 Taint, or a resource.k8s.io DeviceTaint, which has the same fields."""

    key: str = ""
    value: str = ""
    effect: str = ""
    time_added: str = ""

    def __str__(self) -> str:
        """As `kubectl taint` writes it."""
        return f"{self.key}{'=' if self.value else ''}{self.value}:{self.effect}"


class Toleration(StrictStruct, frozen=True):
    """A pod's core/v1 Toleration, or a request's DeviceToleration, which has the same fields."""

    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""
    toleration_seconds: int | None = None

    @staticmethod
    def of(taint: Taint) -> "Toleration":
        """The toleration of exactly that taint."""
        return Toleration(taint.key, "Equal" if taint.value else "Exists", taint.value, taint.effect)

    def tolerates(self, taint: Taint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        if self.operator in ("Gt", "Lt"):
            return is_beyond(taint.value, self.operator, self.value)
        return self.operator == "Exists" or self.value == taint.value


class Namespace(Object, frozen=True):
    """A core/v1 Namespace."""

    spec: Json = {}
    status: Json = {}


class NodeSpec(PartialStruct, frozen=True):
    """A core/v1 NodeSpec."""

    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class NodeSystemInfo(PartialStruct, frozen=True):
    """A core/v1 NodeSystemInfo."""

    kubelet_version: str = ""
    container_runtime_version: str = ""


class NodeAddress(PartialStruct, frozen=True):
    """A core/v1 NodeAddress."""

    type: str = ""
    address: str = ""


class ContainerImage(PartialStruct, frozen=True):
    """An image that a node has pulled."""

    names: tuple[str, ...] = ()
    size_bytes: int = 0


class NodeCondition(PartialStruct, frozen=True):
    """A core/v1 NodeCondition."""

    type: str = ""
    status: str = ""


class NodeStatus(PartialStruct, frozen=True):
    """A core/v1 NodeStatus."""

    capacity: dict[str, Quantity] = {}
    allocatable: dict[str, Quantity] = {}
    conditions: tuple[NodeCondition, ...] = ()
    node_info: NodeSystemInfo = NodeSystemInfo()
    addresses: tuple[NodeAddress, ...] = ()
    images: tuple[ContainerImage, ...] = ()
    declared_features: tuple[str, ...] = ()


class Node(Object, frozen=True):
    """A core/v1 Node."""

    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()


class ContainerClaim(StrictStruct, frozen=True):
    """A core/v1 ResourceClaim: a container's use of one of its pod's claims, or of one request in it."""

    name: str = ""
    request: str = ""


class Resources(StrictStruct, frozen=True):
    """A core/v1 ResourceRequirements."""

    limits: dict[str, Quantity] = {}
    requests: dict[str, Quantity] = {}
    claims: tuple[ContainerClaim, ...] = ()


class EnvVar(PartialStruct, frozen=True):
    """A core/v1 EnvVar."""

    name: str = ""
    value: str = ""
    value_from: Json | None = None


class ContainerPort(StrictStruct, frozen=True):
    """A port that a container listens on, and perhaps takes on its node."""

    name: str = ""
    container_port: int = 0
    host_port: int = 0
    protocol: str = ""
    host_ip: str = msgspec.field(default="", name="hostIP")


class Container(PartialStruct, frozen=True):
    """A core/v1 Container."""

    name: str = ""
    image: str = ""
    image_pull_policy: str = ""
    env: tuple[EnvVar, ...] = ()
    resources: Resources = Resources()
    restart_policy: str = ""
    restart_policy_rules: tuple[Json, ...] = ()
    ports: tuple[ContainerPort, ...] = ()
    security_context: SecurityContext = SecurityContext()
    liveness_probe: Handler = Handler()
    readiness_probe: Handler = Handler()
    startup_probe: Handler = Handler()
    lifecycle: Lifecycle = Lifecycle()

    @property
    def is_sidecar(self) -> bool:
        """Whether this init container keeps running beside the pod's other containers."""
        return self.restart_policy == "Always"


class PodClaim(StrictStruct, frozen=True):
    """A core/v1 PodResourceClaim: a pod's name for a ResourceClaim, or for one to be made from a template."""

    name: str = ""
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class PreferredSchedulingTerm(StrictStruct, frozen=True):
    """Nodes that a pod prefers, and by how much."""

    weight: int = 0
    preference: NodeSelectorTerm = NodeSelectorTerm()


class NodeAffinity(PartialStruct, frozen=True):
    """A core/v1 NodeAffinity."""

    required_during_scheduling_ignored_during_execution: NodeSelector | None = None
    preferred_during_scheduling_ignored_during_execution: tuple[PreferredSchedulingTerm, ...] = ()


class PodAffinityTerm(StrictStruct, frozen=True):
    """Some pods, and the node label by which another pod counts as near them."""

    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    topology_key: str = ""
    namespace_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()


class WeightedPodAffinityTerm(StrictStruct, frozen=True):
    """A PodAffinityTerm that is only preferred, and by how much."""

    weight: int = 0
    pod_affinity_term: PodAffinityTerm = PodAffinityTerm()


class PodAffinity(StrictStruct, frozen=True):
    """A pod's `podAffinity` or `podAntiAffinity`."""

    required_during_scheduling_ignored_during_execution: tuple[PodAffinityTerm, ...] = ()
    preferred_during_scheduling_ignored_during_execution: tuple[WeightedPodAffinityTerm, ...] = ()


class TopologySpreadConstraint(StrictStruct, frozen=True):
    """How unevenly some pods may be spread over the values of a node label."""

    max_skew: int = 0
    topology_key: str = ""
    when_unsatisfiable: str = ""
    label_selector: LabelSelector | None = None
    min_domains: int | None = None
    node_affinity_policy: str = ""
    node_taints_policy: str = ""
    match_label_keys: tuple[str, ...] = ()


class Affinity(StrictStruct, frozen=True):
    """A core/v1 Affinity."""

    node_affinity: NodeAffinity | None = None
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None


class SchedulingGate(StrictStruct, frozen=True):
    """A core/v1 PodSchedulingGate."""

    name: str = ""


class LocalReference(PartialStruct, frozen=True):
    """A core/v1 LocalObjectReference."""

    name: str = ""


class SchedulingGroup(PartialStruct, frozen=True):
    """A core/v1 PodSchedulingGroup."""

    pod_group_name: str = ""


class WorkloadReference(PartialStruct, frozen=True):
    """How a pod names its group in Kubernetes 1.35."""

    name: str = ""
    pod_group: str = ""
    pod_group_replica_key: str = ""


class PodSpec(PartialStruct, frozen=True):
    """A core/v1 PodSpec."""

    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resource_claims: tuple[PodClaim, ...] = ()
    node_name: str = ""
    node_selector: dict[str, str] = {}
    affinity: Affinity | None = None
    tolerations: tuple[Toleration, ...] = ()
    scheduling_gates: tuple[SchedulingGate, ...] = ()
    overhead: dict[str, Quantity] = {}
    resources: Resources | None = None
    topology_spread_constraints: tuple[TopologySpreadConstraint, ...] = ()
    volumes: tuple[Volume, ...] = ()
    scheduler_name: str = ""
    priority_class_name: str = ""
    scheduling_group: SchedulingGroup | None = None
    workload_ref: WorkloadReference | None = None
    image_pull_secrets: tuple[LocalReference, ...] = ()
    service_account_name: str = ""
    service_account: str = ""
    priority: int | None = None
    preemption_policy: str = ""
    runtime_class_name: str = ""
    host_network: bool = False
    host_users: bool | None = None
    active_deadline_seconds: int | None = None
    host_pid: bool = msgspec.field(default=False, name="hostPID")
    host_ipc: bool = msgspec.field(default=False, name="hostIPC")
    security_context: SecurityContext = SecurityContext()
    os: Named = Named()
    restart_policy: str = ""
    termination_grace_period_seconds: int | None = None

    def tolerates(self, taint: Taint) -> bool:
        return any(each.tolerates(taint) for each in self.tolerations)


class PodClaimStatus(PartialStruct, frozen=True):
    """A core/v1 PodResourceClaimStatus: the claim made from a template. It has no name if none is needed."""

    name: str = ""
    resource_claim_name: str = ""


class RequestMapping(PartialStruct, frozen=True):
    """A core/v1 ContainerExtendedResourceRequest: the request that serves a container's extended resource."""

    container_name: str = ""
    resource_name: str = ""
    request_name: str = ""


class ExtendedResourceClaimStatus(PartialStruct, frozen=True):
    """A core/v1 PodExtendedResourceClaimStatus: the claim that the scheduler made for extended resources."""

    request_mappings: tuple[RequestMapping, ...] = ()
    resource_claim_name: str = ""


class ResourceHealth(PartialStruct, frozen=True):
    """A core/v1 ResourceHealth: the health of one device that a container has."""

    resource_id: str = msgspec.field(default="", name="resourceID")
    health: str = ""
    message: str = ""


class ResourceStatus(PartialStruct, frozen=True):
    """A core/v1 ResourceStatus: the health of the devices that a container has for one resource or claim.

    `name` is an extended resource, or `claim:` with the pod's name for a claim and perhaps `/` and a request.
    """

    name: str = ""
    resources: tuple[ResourceHealth, ...] = ()


class ContainerStateDetail(PartialStruct, frozen=True):
    """A core/v1 ContainerStateWaiting, ContainerStateRunning or ContainerStateTerminated."""

    reason: str = ""
    message: str = ""
    exit_code: int = 0


class ContainerState(PartialStruct, frozen=True):
    """A core/v1 ContainerState, of which one member is set."""

    waiting: ContainerStateDetail | None = None
    running: ContainerStateDetail | None = None
    terminated: ContainerStateDetail | None = None


class ContainerStatus(PartialStruct, frozen=True):
    """A core/v1 ContainerStatus."""

    name: str = ""
    ready: bool = False
    restart_count: int = 0
    state: ContainerState = ContainerState()
    last_state: ContainerState = ContainerState()
    allocated_resources_status: tuple[ResourceStatus, ...] = ()
    allocated_resources: dict[str, Quantity] = {}
    resources: Resources | None = None


class MappedResource(PartialStruct, frozen=True):
    """A core/v1 NodeAllocatableMappedResources: how much of a node's resource a claim's devices are."""

    name: str = ""
    quantity: Quantity | None = None


class OverheadResource(PartialStruct, frozen=True):
    """A core/v1 NodeAllocatableOverheadResources: how much of a node's resource the use of a claim costs besides."""

    name: str = ""
    per_pod: Quantity | None = None
    per_container: Quantity | None = None


class NodeAllocatableClaimStatus(PartialStruct, frozen=True):
    """A core/v1 NodeAllocatableResourceClaimStatus: what one of a pod's claims costs the node."""

    resource_claim_name: str = ""
    containers: tuple[str, ...] = ()
    resources: dict[str, Quantity] = {}
    """Only in 1.36. The next two take its place."""
    mapping: tuple[MappedResource, ...] = ()
    overhead: tuple[OverheadResource, ...] = ()


class ExtraNodeAllocatableResource(PartialStruct, frozen=True):
    """A core/v1 ExtraNodeAllocatableResource of 1.38: what devices add to a container's resources, or to the pod's."""

    container_name: str = ""
    """The entry without one is the pod's, and includes the containers' requests."""
    requests: dict[str, Quantity] = {}
    limits: dict[str, Quantity] = {}
    # Some of upstream's source has an entry for each claim instead, so a pod in that form is charged too.
    containers: tuple[str, ...] = ()
    mapping: tuple[MappedResource, ...] = ()
    overhead: tuple[OverheadResource, ...] = ()


class PodStatus(PartialStruct, frozen=True):
    """A core/v1 PodStatus."""

    phase: str = ""
    conditions: tuple[Condition, ...] = ()
    resource_claim_statuses: tuple[PodClaimStatus, ...] = ()
    extended_resource_claim_status: ExtendedResourceClaimStatus | None = None
    reason: str = ""
    message: str = ""
    start_time: str = ""
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    nominated_node_name: str = ""
    allocated_resources: dict[str, Quantity] = {}
    resources: Resources | None = None
    node_allocatable_resource_claim_statuses: tuple[NodeAllocatableClaimStatus, ...] = ()
    extra_node_allocatable_resources: tuple[ExtraNodeAllocatableResource, ...] = ()

    @property
    def node_costs(self) -> tuple[NodeAllocatableClaimStatus, ...]:
        """What the pod's claims cost its node, from the field of whichever release bound it."""
        if self.node_allocatable_resource_claim_statuses or not self.extra_node_allocatable_resources:
            return self.node_allocatable_resource_claim_statuses
        return tuple(
            NodeAllocatableClaimStatus("", each.containers, each.requests, each.mapping, each.overhead)
            for each in self.extra_node_allocatable_resources
            if not each.container_name
        )


class Pod(Object, frozen=True):
    """A core/v1 Pod."""

    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

    @property
    def priority(self) -> int:
        return self.spec.priority or 0

    @property
    def finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def is_done(self) -> bool:
        """Whether the pod will never run again, and so holds nothing: it has finished, or was deleted while unbound."""
        return self.finished or bool(self.metadata.deletion_timestamp and not self.spec.node_name)

    def claim_keys(self) -> list[NamespacedName]:
        """The pod's ResourceClaims that have a name by now, with the one for its extended resources."""
        extended = self.status.extended_resource_claim_status
        names = [*map(self.claim_name, self.spec.resource_claims), extended.resource_claim_name if extended else ""]
        return [(self.namespace, name) for name in names if name]

    def claim_name(self, entry: PodClaim) -> str | None:
        """The ResourceClaim behind an entry: None if it is yet to be made, empty if none is needed."""
        if entry.resource_claim_name:
            return entry.resource_claim_name
        for each in self.status.resource_claim_statuses:
            if each.name == entry.name:
                return each.resource_claim_name
        return None


class ObjectReference(PartialStruct, frozen=True):
    """A core/v1 ObjectReference."""

    api_version: str = ""
    kind: str = ""
    namespace: str = ""
    name: str = ""
    uid: str = ""


class EventSource(PartialStruct, frozen=True):
    """A core/v1 EventSource."""

    component: str = ""
    host: str = ""


class Event(Object, frozen=True, forbid_unknown_fields=False):
    """A core/v1 Event."""

    involved_object: ObjectReference = ObjectReference()
    type: str = ""
    reason: str = ""
    message: str = ""
    source: EventSource = EventSource()
    count: int = 0
    first_timestamp: str = ""
    last_timestamp: str = ""
    event_time: str = ""


class ConfigMap(Object, frozen=True):
    """A core/v1 ConfigMap."""

    data: dict[str, str] = {}
    binary_data: dict[str, str] = {}
    immutable: bool = False


class ServiceAccount(Object, frozen=True, forbid_unknown_fields=False):
    """A core/v1 ServiceAccount, of which admission asks only whether it exists."""


class LeaseSpec(PartialStruct, frozen=True):
    """A coordination.k8s.io/v1 LeaseSpec."""

    holder_identity: str = ""
    lease_duration_seconds: int = 0
    acquire_time: str = ""
    renew_time: str = ""
    lease_transitions: int = 0


class Lease(Object, frozen=True):
    """A coordination.k8s.io/v1 Lease."""

    spec: LeaseSpec = LeaseSpec()
