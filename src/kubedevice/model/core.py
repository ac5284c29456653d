"""The core kinds, as far as devices need them.

The kinds through which components talk to each other. They do not bear on placement.
"""

import re

import msgspec

from kubedevice.model.meta import Condition, Json, NamespacedName, Object, PartialStruct, StrictStruct
from kubedevice.model.quantity import Quantity

HOSTNAME = "kubernetes.io/hostname"
_WHOLE_NUMBER = re.compile(r"[-+]?[0-9]{1,19}")


def whole_number(text: str) -> int | None:
    return int(text) if _WHOLE_NUMBER.fullmatch(text) else None


def is_beyond(value: str, operator: str, bound: str) -> bool:
    """The operators `Gt` and `Lt`, which hold for whole numbers only."""
    left, right = whole_number(value), whole_number(bound)
    return left is not None and right is not None and (left > right if operator == "Gt" else left < right)


class Requirement(StrictStruct, frozen=True):
    key: str = ""
    operator: str = ""
    values: tuple[str, ...] = ()


class NodeSelectorTerm(StrictStruct, frozen=True):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()


class NodeSelector(StrictStruct, frozen=True):
    node_selector_terms: tuple[NodeSelectorTerm, ...] = ()


class Taint(StrictStruct, frozen=True):
    """On a node or on a device."""

    key: str = ""
    value: str = ""
    effect: str = ""
    time_added: str = ""

    def __str__(self) -> str:
        """As `kubectl taint` writes it."""
        return f"{self.key}{'=' if self.value else ''}{self.value}:{self.effect}"


class Toleration(StrictStruct, frozen=True):
    """Of a pod or of a device request."""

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
    spec: Json = {}
    status: Json = {}


class NodeSpec(PartialStruct, frozen=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class NodeSystemInfo(PartialStruct, frozen=True):
    kubelet_version: str = ""
    container_runtime_version: str = ""


class NodeAddress(PartialStruct, frozen=True):
    type: str = ""
    address: str = ""


class NodeStatus(PartialStruct, frozen=True):
    capacity: dict[str, Quantity] = {}
    allocatable: dict[str, Quantity] = {}
    node_info: NodeSystemInfo = NodeSystemInfo()
    addresses: tuple[NodeAddress, ...] = ()


class Node(Object, frozen=True):
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()


class ContainerClaim(StrictStruct, frozen=True):
    name: str = ""
    request: str = ""


class Resources(StrictStruct, frozen=True):
    limits: dict[str, Quantity] = {}
    requests: dict[str, Quantity] = {}
    claims: tuple[ContainerClaim, ...] = ()


class EnvVar(PartialStruct, frozen=True):
    name: str = ""
    value: str = ""
    value_from: Json | None = None


class Container(PartialStruct, frozen=True):
    name: str = ""
    image: str = ""
    image_pull_policy: str = ""
    env: tuple[EnvVar, ...] = ()
    resources: Resources = Resources()
    restart_policy: str = ""
    ports: tuple[Json, ...] = ()

    @property
    def is_sidecar(self) -> bool:
        """Whether this init container keeps running beside the pod's other containers."""
        return self.restart_policy == "Always"


class PodClaim(StrictStruct, frozen=True):
    name: str = ""
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class NodeAffinity(PartialStruct, frozen=True):
    required_during_scheduling_ignored_during_execution: NodeSelector | None = None


class Affinity(StrictStruct, frozen=True):
    node_affinity: NodeAffinity | None = None
    pod_affinity: Json | None = None
    pod_anti_affinity: Json | None = None


class SchedulingGate(StrictStruct, frozen=True):
    name: str = ""


class LocalReference(PartialStruct, frozen=True):
    name: str = ""


class PodSpec(PartialStruct, frozen=True):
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
    topology_spread_constraints: tuple[Json, ...] = ()
    volumes: tuple[Json, ...] = ()
    scheduler_name: str = ""
    priority_class_name: str = ""
    scheduling_group: Json | None = None
    image_pull_secrets: tuple[LocalReference, ...] = ()
    service_account_name: str = ""
    service_account: str = ""

    def tolerates(self, taint: Taint) -> bool:
        return any(each.tolerates(taint) for each in self.tolerations)


class PodClaimStatus(PartialStruct, frozen=True):
    """The claim made from a template. Without a `resource_claim_name`, none is needed."""

    name: str = ""
    resource_claim_name: str = ""


class RequestMapping(PartialStruct, frozen=True):
    container_name: str = ""
    resource_name: str = ""
    request_name: str = ""


class ExtendedResourceClaimStatus(PartialStruct, frozen=True):
    """The claim that the scheduler made for the pod's extended resources."""

    request_mappings: tuple[RequestMapping, ...] = ()
    resource_claim_name: str = ""


class ResourceHealth(PartialStruct, frozen=True):
    resource_id: str = msgspec.field(default="", name="resourceID")
    health: str = ""
    message: str = ""


class ResourceStatus(PartialStruct, frozen=True):
    """`name` is an extended resource, or `claim:` with the pod's name for a claim and perhaps `/` and a request."""

    name: str = ""
    resources: tuple[ResourceHealth, ...] = ()


class ContainerStatus(PartialStruct, frozen=True):
    name: str = ""
    ready: bool = False
    restart_count: int = 0
    allocated_resources_status: tuple[ResourceStatus, ...] = ()


class PodStatus(PartialStruct, frozen=True):
    phase: str = ""
    conditions: tuple[Condition, ...] = ()
    resource_claim_statuses: tuple[PodClaimStatus, ...] = ()
    extended_resource_claim_status: ExtendedResourceClaimStatus | None = None
    reason: str = ""
    message: str = ""
    start_time: str = ""
    container_statuses: tuple[ContainerStatus, ...] = ()


class Pod(Object, frozen=True):
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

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
        recorded = (each for each in self.status.resource_claim_statuses if each.name == entry.name)
        return next((each.resource_claim_name for each in recorded), None)


class ObjectReference(PartialStruct, frozen=True):
    api_version: str = ""
    kind: str = ""
    namespace: str = ""
    name: str = ""
    uid: str = ""


class EventSource(PartialStruct, frozen=True):
    component: str = ""
    host: str = ""


class Event(Object, frozen=True, forbid_unknown_fields=False):
    involved_object: ObjectReference = ObjectReference()
    type: str = ""
    reason: str = ""
    message: str = ""
    source: EventSource = EventSource()
    count: int = 0
    first_timestamp: str = ""
    last_timestamp: str = ""


class ConfigMap(Object, frozen=True):
    data: dict[str, str] = {}
    binary_data: dict[str, str] = {}
    immutable: bool = False


class LeaseSpec(PartialStruct, frozen=True):
    holder_identity: str = ""
    lease_duration_seconds: int = 0
    acquire_time: str = ""
    renew_time: str = ""
    lease_transitions: int = 0


class Lease(Object, frozen=True):
    spec: LeaseSpec = LeaseSpec()
