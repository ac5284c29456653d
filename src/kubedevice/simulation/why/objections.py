"""Rules out the changes that would let a pod fit, and that no colleague would advise."""

from collections.abc import Sequence

from kubedevice.model.core import Affinity, Pod, Toleration
from kubedevice.model.resources import pod_requests
from kubedevice.scheduling.candidate import Candidate, Change, FixKind, changed
from kubedevice.simulation.planner import Planner
from kubedevice.simulation.why.deletions import may_delete

DEEPEST_CUT = 8
"""A program will not run on less than an eighth of the CPU or memory that it asked for."""

_FAULT_NAMES = ("unhealthy", "xid", "gpu-lost")
_CLOSED_NODES = (
    "kubedevice/",
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "node.cilium.io/agent-not-ready",
    "ToBeDeletedByClusterAutoscaler",
    "karpenter.sh/",
    "cloud.google.com/impending-node-termination",
    "aws-node-termination-handler/",
)
"""How the keys of those taints begin that mark a node as faulty, not yet ready, or about to go."""


def is_advisable(planner: Planner, candidate: Candidate, change: Change) -> bool:
    """Whether the change to an admitted pod is worth trying."""
    match change.kind:
        case FixKind.DELETE_POD | FixKind.RELEASE_CLAIM:
            return may_delete(planner, candidate.pod, change.apply(candidate).evicted - candidate.evicted)
        case FixKind.TOLERATE_NODE_TAINT | FixKind.TOLERATE_DEVICE_TAINT:
            return not any(map(_is_for_a_fault, _tolerations(change.apply(candidate)) - _tolerations(candidate)))
        case FixKind.PREFER_POD_AFFINITY:
            return not _has_generated_affinity(planner, candidate.pod)
        case FixKind.LOWER_AMOUNT:
            return not any(_starves(planner, candidate, change.apply(candidate), each) for each in ("cpu", "memory"))
    return True


def revises_itself(candidate: Candidate, changes: Sequence[Change]) -> bool:
    """Whether a step only edits what another wrote, as in "ask for 4 of a resource, and then for 2"."""
    if len(changes) > 1 and any(each.apply(candidate) == candidate for each in changes):
        return True

    def resources_set_by(*kinds: FixKind) -> set[str]:
        edited = changed(candidate, [each for each in changes if each.kind in kinds])
        return {name for name, _ in pod_requests(edited.spec).items() - pod_requests(candidate.spec).items()}

    substitutes = resources_set_by(FixKind.OTHER_RESOURCE, FixKind.RESOURCE_FOR_CLAIM)
    return not substitutes.isdisjoint(resources_set_by(FixKind.LOWER_AMOUNT))


def _has_generated_affinity(planner: Planner, pod: Pod) -> bool:
    """What a job's controller writes for exclusive topology is in no manifest, so its author cannot edit it."""
    job = planner.scenario.job_of.get(pod.key)
    sets = (each.pod_set for each in planner.scenario.jobs[job].members if pod.key in each.pods) if job else ()
    own, written = pod.spec.affinity or Affinity(), (each.template.spec.affinity or Affinity() for each in sets)
    return any((x.pod_affinity, x.pod_anti_affinity) != (own.pod_affinity, own.pod_anti_affinity) for x in written)


def _tolerations(candidate: Candidate) -> set[Toleration]:
    specs = (spec for claim in candidate.pending for each in claim.requests for _, spec in each.alternatives())
    return {*candidate.spec.tolerations, *(each for spec in specs for each in spec.tolerations)}


def _is_for_a_fault(toleration: Toleration) -> bool:
    return toleration.key.startswith(_CLOSED_NODES) or toleration.key.rpartition("/")[2] in _FAULT_NAMES


def _starves(planner: Planner, before: Candidate, after: Candidate, resource: str) -> bool:
    """An amount that no node has is a slip, so the cut is then measured from the largest node."""
    was, now = (planner.snapshot.requests(each.spec).get(resource, 0) for each in (before, after))
    nodes = planner.snapshot.nodes.values()
    return now * DEEPEST_CUT < was and any(now * DEEPEST_CUT < each.allocatable.get(resource, was) for each in nodes)
