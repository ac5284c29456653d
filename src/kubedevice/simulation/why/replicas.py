"""Counts how many of a workload's waiting replicas a fix serves."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress

from kubedevice.model.claims import ResourceClaim
from kubedevice.model.core import Pod
from kubedevice.model.meta import NamespacedName, Object
from kubedevice.scheduling.candidate import Candidate, Change, FixKind, changed
from kubedevice.scheduling.claims import MissingClaim
from kubedevice.scheduling.outcome import Verdict
from kubedevice.simulation.admission.refusal import Refused
from kubedevice.simulation.planner import Planner
from kubedevice.simulation.why.siblings import siblings_in

_MOST_REPLICAS = 64


def replica_caveats(planner: Planner, candidate: Candidate, changes: Sequence[Change]) -> Iterator[str]:
    """Says how many replicas the fix serves, where several wait. Those that have a node keep what they hold."""
    pod, placed = candidate.pod, planner.snapshot.node_of
    others = [x for x in siblings_in(planner).of(pod) if x.controller == pod.controller and x.key not in placed]
    if not others or not pod.controller:
        return
    total = len(others) + 1
    # The way in which an uncordoning is tried cannot be repeated for a second pod.
    if any(each.kind is FixKind.UNCORDON for each in changes) or any(_shape(each) != _shape(pod) for each in others):
        yield f"it was tried for one of the {total} waiting replicas"
        return
    with suppress(MissingClaim):
        replicas = [Candidate.of(each, planner.claims_of(each)) for each in others[: _MOST_REPLICAS - 1]]
        if any(each.entries != candidate.entries or len(each.pending) != len(candidate.pending) for each in replicas):
            return
        served = _served(planner, [changed(each, changes) for each in (candidate, *replicas)])
        if served == total:
            yield f"it serves all {total} waiting replicas"
        elif served:
            yield f"it serves {'at least ' * (served == _MOST_REPLICAS)}{served} of the {total} waiting replicas"


def _shape(pod: Pod) -> Hashable:
    """What replicas must agree in for one edit to suit all. Volume claims of their own may not have been made yet."""
    spec = pod.spec
    names = [each.name for each in (*spec.init_containers, *spec.containers)]
    volumes = filter(None, (each.claim_name(pod.name) for each in spec.volumes))
    return spec.resource_claims, *names, *volumes


def _served(planner: Planner, replicas: list[Candidate]) -> int:
    """Places the changed replicas in turn until one does not fit, and undoes it all."""
    quotas = planner.creation.quotas
    with planner.snapshot.transaction(), quotas.without(_recounted(planner, replicas)):
        planner.framework.make_way(replicas[0])
        return next((count for count, each in enumerate(replicas) if not _place(planner, each)), len(replicas))


def _recounted(planner: Planner, replicas: list[Candidate]) -> Iterator[tuple[type[Object], NamespacedName]]:
    """What quotas have counted that the fix deletes or edits."""
    quotas = planner.creation.quotas
    for key in replicas[0].evicted:
        if isinstance(pod := quotas.counted(Pod, key), Pod):
            yield from ((type(each), each.key) for each in (pod, *quotas.owned_by(pod)))
    for each in replicas:
        yield Pod, each.pod.key
        yield from ((ResourceClaim, claim.key) for claim in each.claims if not claim.status.allocation)


def _place(planner: Planner, written: Candidate) -> bool:
    snapshot = planner.snapshot
    claims = dict(zip(written.entries, written.claims, strict=True))
    for entry, claim in claims.items():
        if (stored := snapshot.claims.get(claim.key)) and stored.status.allocation:
            claims[entry] = stored  # an earlier replica shares it
    try:
        with planner.trial(written) as admitted:
            outcome = planner.framework.schedule_pod(admitted.pod, claims, may_preempt=False)
            if outcome.verdict is not Verdict.FITS:
                return False
            if planner.creation.check(admitted.pod, outcome.claims.values()):
                return False
            created = planner.creation.to_create(admitted.pod, outcome.claims.values())
    except Refused:
        return False
    for each in created:  # after the trial, which would undo it
        planner.creation.quotas.add(each)
    snapshot.add_pod(outcome.charged(admitted.pod), outcome.node)
    for entry, claim in outcome.claims.items():
        snapshot.reserve(claim, outcome.allocations[entry], admitted.pod)
    return True
