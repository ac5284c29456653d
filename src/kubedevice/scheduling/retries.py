"""Which refusals are worth another try."""

from kubedevice.scheduling.outcome import Outcome
from kubedevice.scheduling.plugins.inter_pod_affinity import AFFINITY_STATUSES
from kubedevice.scheduling.plugins.pod_topology_spread import SKEWED

_RETRIED = frozenset({*AFFINITY_STATUSES, SKEWED})


def waits_for_pods(outcome: Outcome) -> bool:
    """Whether it is a refusal that the placing of other pods may overturn."""
    return not outcome.node and not _RETRIED.isdisjoint(outcome.misses)
