"""What kube-scheduler would say of a pod that it cannot place."""

from collections import Counter

from kubedevice.model.core import Pod
from kubedevice.model.releases import Release
from kubedevice.scheduling.outcome import Outcome, Verdict


def upstream_sentence(pod: Pod, outcome: Outcome, nodes: int, release: Release, deallocated: bool = False) -> str:
    """The message of the pod's PodScheduled condition, on a cluster with that many nodes."""
    if not nodes:
        return "no nodes available to schedule pods"
    if outcome.verdict is Verdict.ERROR:
        return f'running "DynamicResources" filter plugin: {outcome.message}'
    misses, resolvable = Counter[str](), 0
    for found, count in outcome.misses.items():
        status = found.in_release(release)
        misses[status.message] += count
        resolvable += count * status.resolvable
    claims = "still not schedulable" if misses and pod.spec.resource_claims else "no new claims to deallocate"
    claims = "deallocation of ResourceClaim completed" if deallocated else claims
    preemption = Counter(
        {
            "No preemption victims found for incoming pod": resolvable,
            "Preemption is not helpful for scheduling": nodes - resolvable,
        }
    )
    none = f"0/{nodes} nodes are available"
    return f"{none}: {_tally(misses) or outcome.message}. {claims}, preemption: {none}: {_tally(preemption)}."


def _tally(counts: Counter[str]) -> str:
    return ", ".join(sorted(f"{count} {reason}" for reason, count in counts.items() if count))
