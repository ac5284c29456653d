"""Proposes one shared claim where two pods each want the same one device."""

from collections.abc import Iterator
from functools import partial
from typing import cast

from msgspec.structs import replace

from kubedevice.allocator import members
from kubedevice.allocator.explain import Miss, Stage
from kubedevice.model.claims import MAX_CONSUMERS, ResourceClaim
from kubedevice.model.core import Pod, PodClaim
from kubedevice.model.meta import NamespacedName
from kubedevice.scheduling.candidate import Candidate, Change, FixKind, FixSequence
from kubedevice.simulation.planner import Planner
from kubedevice.simulation.why.deletions import must_be_left_alone, pod_named

_CAVEAT = "the pods then use the same device at once, and nothing divides its memory or time between them"


def shared_claims(planner: Planner, candidate: Candidate, miss: Miss) -> Iterator[FixSequence]:
    """For each claim of the pod that wants a single device, a claim in its namespace that holds such a one."""
    survey = miss.survey
    for need in miss.needs if miss.stage is Stage.FREE else ():
        index, funnel = survey.demand.requests[need][0], survey.funnels[need][0]
        if index >= len(candidate.pending) or len(candidate.pending[index].requests) > 1 or funnel.wanted > 1:
            continue
        for pool, device in map(survey.view.device, members(funnel.suitable & survey.view.held_whole())):
            held = planner.snapshot.claims[cast(NamespacedName, next(iter(pool.uses[device.name].holders)))]
            if _serves(held, candidate, index) and (other := _user(planner, held, candidate.pod)):
                yield [_sharing(candidate, index, held, other)]
                break


def _serves(held: ResourceClaim, candidate: Candidate, index: int) -> bool:
    """Whether it gives just the one device, set up as the pod's own claim would have it."""
    own, entry, allocation = candidate.claims[index], candidate.entries[index], held.status.allocation
    if not allocation or len(allocation.devices.results) > 1 or held.metadata.deletion_timestamp:
        return False
    containers = (*candidate.spec.init_containers, *candidate.spec.containers)
    named = {use.request for each in containers for use in each.resources.claims if use.name == entry}
    return (
        held.namespace == own.namespace
        and held.key not in [each.key for each in candidate.claims]
        and held.spec.devices.config == own.spec.devices.config
        and named <= {"", held.spec.devices.requests[0].name}
        and not allocation.devices.results[0].admin_access
    )


def _user(planner: Planner, held: ResourceClaim, pod: Pod) -> Pod | None:
    """A pod that has the claim. None if that is about to be free, or if sharing would slow a more important pod."""
    keys = [(held.namespace, each.name) for each in held.status.reserved_for]
    users = [pod_named(planner, key) for key in keys if key not in planner.scenario.leaving]
    if not 0 < len(users) < MAX_CONSUMERS or any(not each or must_be_left_alone(each, pod) for each in users):
        return None
    return users[0]


def _sharing(candidate: Candidate, index: int, held: ResourceClaim, other: Pod) -> Change:
    entry = candidate.entries[index]
    how = f"set resourceClaimName: {held.name} for its claim {entry}"
    if held.controller and held.controller.kind == "Pod":  # it was made from a template, and ends with its pod
        how = "make one ResourceClaim, and have both name it with resourceClaimName in place of a claim each"
    text = f"share one claim with pod {other.full_name}: {how}"
    return Change(text, partial(_with_claim, entry, held), FixKind.SHARE_CLAIM, _CAVEAT)


def _with_claim(entry: str, held: ResourceClaim, candidate: Candidate) -> Candidate:
    named = tuple(PodClaim(entry, held.name) if each.name == entry else each for each in candidate.spec.resource_claims)
    pod = replace(candidate.pod, spec=replace(candidate.spec, resource_claims=named))
    shared = Candidate.of(pod, dict(zip(candidate.entries, candidate.claims, strict=True)) | {entry: held})
    return candidate._replace(pod=pod, claims=shared.claims, entries=shared.entries)
