"""What kube-scheduler would say of a pod that it cannot place."""

from collections import Counter
from collections.abc import Collection

from kubedevice.model.core import Node, Pod
from kubedevice.model.releases import Release
from kubedevice.model.resources import pod_requests
from kubedevice.scheduling.outcome import Outcome, Verdict
from kubedevice.scheduling.pod_info import CANNOT_ALLOCATE, OUT_OF_STEPS

_TAINTED = "node(s) had untolerated taint"
_SHORT_OF = "Insufficient "


def upstream_sentence(
    pod: Pod, outcome: Outcome, nodes: Collection[Node], release: Release, deallocated: bool = False
) -> str:
    if not nodes:
        return "no nodes available to schedule pods"
    if outcome.verdict is Verdict.ERROR:
        return f'running "DynamicResources" filter plugin: {outcome.message}'
    misses: Counter[str] = Counter()
    for reason, count in outcome.misses.items():
        misses[_reworded(reason, release)] += count
    claims = "still not schedulable" if misses and pod.spec.resource_claims else "no new claims to deallocate"
    claims = "deallocation of ResourceClaim completed" if deallocated else claims
    crowded = sum(_crowded_nodes(pod, reason, count, nodes, release) for reason, count in misses.items())
    preemption = Counter(
        {
            "No preemption victims found for incoming pod": crowded,
            "Preemption is not helpful for scheduling": len(nodes) - crowded,
        }
    )
    none = f"0/{len(nodes)} nodes are available"
    return f"{none}: {_tally(misses) or outcome.message}. {claims}, preemption: {none}: {_tally(preemption)}."


def _reworded(reason: str, release: Release) -> str:
    if reason == CANNOT_ALLOCATE and release.has_v1alpha2:
        return "resourceclaim cannot be allocated for the node (unsuitable)"
    if reason == OUT_OF_STEPS:
        return "timed out trying to allocate devices"
    return f"{_TAINTED}(s)" if not release.names_untolerated_taint and reason.startswith(_TAINTED) else reason


def _crowded_nodes(pod: Pod, reason: str, count: int, nodes: Collection[Node], release: Release) -> int:
    """How many of the nodes with that reason might take the pod if others left."""
    if not reason.startswith(_SHORT_OF):
        return count if reason == "Too many pods" else 0
    if not release.preempts_only_where_pod_could_fit:
        return count
    resource = reason.removeprefix(_SHORT_OF)
    wanted = pod_requests(pod.spec)[resource]
    sizes = ((node.status.allocatable or node.status.capacity).get(resource) for node in nodes)
    return min(count, sum(size.nanos >= wanted for size in sizes if size is not None))


def _tally(counts: Counter[str]) -> str:
    return ", ".join(sorted(f"{count} {reason}" for reason, count in counts.items() if count))
