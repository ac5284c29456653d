"""The types of kubescheduler.config.k8s.io/v1, with their defaults."""

from typing import Any

from msgspec import field

from kubedevice.model.core import NodeSelector, PreferredSchedulingTerm, TopologySpreadConstraint
from kubedevice.model.meta import Json, StrictStruct

API_VERSION, KIND = "kubescheduler.config.k8s.io/v1", "KubeSchedulerConfiguration"


class Plugin(StrictStruct, frozen=True):
    """A plugin's name, and the weight of its score, where 0 stands for 1."""

    name: str = ""
    weight: int = 0


class PluginSet(StrictStruct, frozen=True):
    """How the plugins at an extension point differ from the default."""

    enabled: tuple[Plugin, ...] = ()
    disabled: tuple[Plugin, ...] = ()


class PluginConfig(StrictStruct, frozen=True):
    """A plugin's arguments, whose type follows from its name."""

    name: str = ""
    args: Any = None


class KubeSchedulerProfile(StrictStruct, frozen=True):
    """The settings for the pods with one `schedulerName`."""

    scheduler_name: str | None = None
    percentage_of_nodes_to_score: int = 0
    plugins: dict[str, PluginSet] = {}
    """By extension point, or `multiPoint` for all that a plugin has."""
    plugin_config: tuple[PluginConfig, ...] = ()


class ManagedResource(StrictStruct, frozen=True):
    """An extended resource for which an extender is called."""

    name: str = ""
    ignored_by_scheduler: bool = False


class Extender(StrictStruct, frozen=True):
    """A web service that the scheduler consults."""

    url_prefix: str = ""
    filter_verb: str = ""
    preempt_verb: str = ""
    prioritize_verb: str = ""
    weight: int = 0
    bind_verb: str = ""
    enable_https: bool = field(default=False, name="enableHTTPS")
    tls_config: Json = {}
    http_timeout: str = ""
    node_cache_capable: bool = False
    managed_resources: tuple[ManagedResource, ...] = ()
    ignorable: bool = False


class Typed(StrictStruct, frozen=True):
    """The base of what may name its version and kind."""

    api_version: str = ""
    kind: str = ""


class KubeSchedulerConfiguration(Typed, frozen=True):
    """The file that kube-scheduler takes with `--config`."""

    parallelism: int = 16
    leader_election: Json = {}
    client_connection: Json = {}
    enable_profiling: bool = True
    enable_contention_profiling: bool = True
    percentage_of_nodes_to_score: int = 0
    pod_initial_backoff_seconds: int = 1
    pod_max_backoff_seconds: int = 10
    profiles: tuple[KubeSchedulerProfile, ...] = ()
    extenders: tuple[Extender, ...] = ()
    delay_cache_until_active: bool = False


class ResourceSpec(StrictStruct, frozen=True):
    """A resource that is scored, and its weight, where 0 stands for 1."""

    name: str = ""
    weight: int = 0


class ShapePoint(StrictStruct, frozen=True):
    """The score for a utilisation in percent."""

    utilization: int = 0
    score: int = 0


class RequestedToCapacityRatio(StrictStruct, frozen=True):
    """The points between which scores are interpolated."""

    shape: tuple[ShapePoint, ...] = ()


class ScoringStrategy(StrictStruct, frozen=True):
    """How NodeResourcesFit scores."""

    type: str = ""
    resources: tuple[ResourceSpec, ...] = ()
    requested_to_capacity_ratio: RequestedToCapacityRatio | None = None


class NodeResourcesFitArgs(Typed, frozen=True):
    """The arguments of NodeResourcesFit."""

    ignored_resources: tuple[str, ...] = ()
    ignored_resource_groups: tuple[str, ...] = ()
    scoring_strategy: ScoringStrategy = ScoringStrategy("LeastAllocated")


class NodeResourcesBalancedAllocationArgs(Typed, frozen=True):
    """The arguments of NodeResourcesBalancedAllocation."""

    resources: tuple[ResourceSpec, ...] = ()


class AddedAffinity(StrictStruct, frozen=True):
    """A core/v1 NodeAffinity in which an unknown field is a mistake."""

    required_during_scheduling_ignored_during_execution: NodeSelector | None = None
    preferred_during_scheduling_ignored_during_execution: tuple[PreferredSchedulingTerm, ...] = ()


class NodeAffinityArgs(Typed, frozen=True):
    """The arguments of NodeAffinity."""

    added_affinity: AddedAffinity | None = None


class InterPodAffinityArgs(Typed, frozen=True):
    """The arguments of InterPodAffinity."""

    hard_pod_affinity_weight: int = 1
    ignore_preferred_terms_of_existing_pods: bool = False


class PodTopologySpreadArgs(Typed, frozen=True):
    """The arguments of PodTopologySpread."""

    default_constraints: tuple[TopologySpreadConstraint, ...] = ()
    defaulting_type: str = ""


class DefaultPreemptionArgs(Typed, frozen=True):
    """The arguments of DefaultPreemption."""

    min_candidate_nodes_percentage: int = 10
    min_candidate_nodes_absolute: int = 100


class VolumeBindingArgs(Typed, frozen=True):
    """The arguments of VolumeBinding."""

    bind_timeout_seconds: int = 600
    shape: tuple[ShapePoint, ...] | None = None


class DynamicResourcesArgs(Typed, frozen=True):
    """The arguments of DynamicResources."""

    filter_timeout: str = "10s"
    binding_timeout: str = "10m"


ARGS: dict[str, type[Typed]] = {
    each.__name__.removesuffix("Args"): each
    for each in (
        NodeResourcesFitArgs,
        NodeResourcesBalancedAllocationArgs,
        NodeAffinityArgs,
        InterPodAffinityArgs,
        PodTopologySpreadArgs,
        DefaultPreemptionArgs,
        VolumeBindingArgs,
        DynamicResourcesArgs,
    )
}
"""By the name of the plugin."""
