"""Which plugins a scheduler runs, with their weights and arguments: one profile of a KubeSchedulerConfiguration."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from kubedevice.model.core import NodeAffinity, TopologySpreadConstraint

DEFAULT_SCHEDULER = "default-scheduler"
_CPU_AND_MEMORY = (("cpu", 1), ("memory", 1))


class ScoringStrategy(NamedTuple):
    """How NodeResourcesFit scores: `LeastAllocated`, `MostAllocated` or `RequestedToCapacityRatio`."""

    type: str = "LeastAllocated"
    resources: tuple[tuple[str, int], ...] = _CPU_AND_MEMORY
    """Each with its weight."""
    shape: tuple[tuple[int, int], ...] = ()
    """For the last type, pairs of a utilisation from 0 to 100 and a score from 0 to 10."""


@dataclass(frozen=True, eq=False)
class Profile:
    """One scheduler's settings. The defaults are kube-scheduler's. Plugins go by the names of their classes."""

    disabled_filters: frozenset[str] = frozenset()
    weights: Mapping[str, int] = field(default_factory=dict)
    """Those that differ from the plugin's own. With 0 it does not score."""
    preempts: bool = True
    deallocates: bool = True
    """Whether an idle claim that keeps a pod from the nodes is deallocated, as DynamicResources' PostFilter does."""
    scoring_strategy: ScoringStrategy = field(default_factory=ScoringStrategy)
    ignored_resources: frozenset[str] = frozenset()
    ignored_resource_groups: frozenset[str] = frozenset()
    balanced_resources: tuple[str, ...] = ("cpu", "memory")
    added_affinity: NodeAffinity | None = None
    hard_pod_affinity_weight: int = 1
    ignores_preferred_terms_of_existing_pods: bool = False
    default_constraints: tuple[TopologySpreadConstraint, ...] | None = None
    """None for the system's, which spread softly over hosts and zones."""
    not_evaluated: tuple[str, ...] = ()
    """What the configuration holds and we do not model. Any of it makes every pod's verdict `undecided`."""
