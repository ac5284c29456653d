"""The kinds besides nodes, pods and volumes that admission and the scheduler consult."""

from kubedevice.model.core import Toleration
from kubedevice.model.labels import LabelSelector
from kubedevice.model.meta import Json, Object, PartialStruct, StrictStruct
from kubedevice.model.quantity import Quantity


class ServiceSpec(PartialStruct, frozen=True):
    selector: dict[str, str] = {}


class Service(Object, frozen=True):
    """A Service. The scheduler spreads the pods that it selects."""

    spec: ServiceSpec = ServiceSpec()
    status: Json = {}


class DisruptionBudgetSpec(PartialStruct, frozen=True):
    selector: LabelSelector | None = None
    min_available: int | str | None = None
    max_unavailable: int | str | None = None
    unhealthy_pod_eviction_policy: str = ""


class DisruptionBudgetStatus(PartialStruct, frozen=True):
    observed_generation: int = 0
    disruptions_allowed: int = 0
    current_healthy: int = 0
    desired_healthy: int = 0
    disrupted_pods: dict[str, str] = {}


class PodDisruptionBudget(Object, frozen=True):
    """A PodDisruptionBudget. It limits evictions, and preemption spares the pods that it protects where it can."""

    spec: DisruptionBudgetSpec = DisruptionBudgetSpec()
    status: DisruptionBudgetStatus = DisruptionBudgetStatus()


class PriorityClass(Object, frozen=True):
    """A scheduling.k8s.io/v1 PriorityClass."""

    value: int = 0
    global_default: bool = False
    description: str = ""
    preemption_policy: str = ""


SYSTEM_PRIORITIES = {"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}
"""The values of the PriorityClasses that every cluster has."""


class Overhead(StrictStruct, frozen=True):
    """What a RuntimeClass adds to the requests of each pod."""

    pod_fixed: dict[str, Quantity] = {}


class Scheduling(StrictStruct, frozen=True):
    """What a RuntimeClass adds to a pod, to bring it to the nodes that have the runtime."""

    node_selector: dict[str, str] = {}
    tolerations: tuple[Toleration, ...] = ()


class RuntimeClass(Object, frozen=True):
    """A node.k8s.io/v1 RuntimeClass."""

    handler: str = ""
    overhead: Overhead = Overhead()
    scheduling: Scheduling = Scheduling()


class LimitRangeItem(StrictStruct, frozen=True):
    """The bounds and defaults for each `Container`, `Pod` or `PersistentVolumeClaim`, as `type` says."""

    type: str = ""
    max: dict[str, Quantity] = {}
    min: dict[str, Quantity] = {}
    default: dict[str, Quantity] = {}
    default_request: dict[str, Quantity] = {}
    max_limit_request_ratio: dict[str, Quantity] = {}

    @property
    def default_limits(self) -> dict[str, Quantity]:
        """`default` as the API server stores it: a maximum stands in for a missing one."""
        return self.max | self.default if self.type == "Container" else {}

    @property
    def default_requests(self) -> dict[str, Quantity]:
        """`defaultRequest` as the API server stores it: the default limit stands in, or else the minimum."""
        return self.min | self.default_limits | self.default_request if self.type == "Container" else {}


class LimitRangeSpec(StrictStruct, frozen=True):
    limits: tuple[LimitRangeItem, ...] = ()


class LimitRange(Object, frozen=True):
    """A core/v1 LimitRange."""

    spec: LimitRangeSpec = LimitRangeSpec()


class ScopeRequirement(StrictStruct, frozen=True):
    """A core/v1 ScopedResourceSelectorRequirement."""

    scope_name: str = ""
    operator: str = ""
    values: tuple[str, ...] = ()


class ScopeSelector(StrictStruct, frozen=True):
    match_expressions: tuple[ScopeRequirement, ...] = ()


class ResourceQuotaSpec(StrictStruct, frozen=True):
    hard: dict[str, Quantity] = {}
    scopes: tuple[str, ...] = ()
    scope_selector: ScopeSelector = ScopeSelector()

    @property
    def requirements(self) -> tuple[ScopeRequirement, ...]:
        """All that an object must match for the quota to count it."""
        return (*(ScopeRequirement(name, "Exists") for name in self.scopes), *self.scope_selector.match_expressions)


class ResourceQuotaStatus(StrictStruct, frozen=True):
    hard: dict[str, Quantity] = {}
    used: dict[str, Quantity] = {}


class ResourceQuota(Object, frozen=True):
    """A core/v1 ResourceQuota."""

    spec: ResourceQuotaSpec = ResourceQuotaSpec()
    status: ResourceQuotaStatus = ResourceQuotaStatus()
