"""Makes the pods and claims of a dump consistent with each other, since it may hold only part of a cluster."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from kubedevice.model.claims import POD_CLAIM_ANNOTATION, ClaimStatus, Consumer, ResourceClaim
from kubedevice.model.core import Pod, PodClaimStatus
from kubedevice.model.meta import NamespacedName, OwnerReference
from kubedevice.model.names import stable_uid
from kubedevice.scheduling.claims import outlives_consumers


def with_identity(pod: Pod) -> Pod:
    """The pod with a uid."""
    if (meta := pod.metadata).uid:
        return pod
    return replace(pod, metadata=replace(meta, uid=stable_uid("Pod", meta.namespace, meta.name)))


def settle(
    pods: Sequence[Pod], claims: Sequence[ResourceClaim]
) -> tuple[list[Pod], dict[NamespacedName, ResourceClaim]]:
    """Does what the claim controller would: links claims to their pods, and frees those of pods that are done.

    Reservations of pods are dropped, to be made again as the pods are placed. An allocation stays unless all
    that reserved it are known to be done.
    """
    by_key = {pod.key: pod for pod in pods} if claims else {}
    users = {
        (pod.namespace, status.resource_claim_name): pod
        for pod in pods
        for status in pod.status.resource_claim_statuses
    }
    settled: dict[NamespacedName, ResourceClaim] = {}
    made_for: dict[NamespacedName, dict[str, str]] = defaultdict(dict)
    for claim in claims:
        owner = _owner(claim, by_key) or users.get(claim.key)
        if owner and owner.is_done:
            continue
        references = (OwnerReference("v1", "Pod", owner.name, owner.metadata.uid, True, True),) if owner else ()
        metadata = replace(claim.metadata, owner_references=references)
        settled[claim.key] = replace(claim, metadata=metadata, status=_status(claim, by_key))
        if owner and (entry := claim.metadata.annotations.get(POD_CLAIM_ANNOTATION)):
            made_for[owner.key][entry] = claim.name
    return [_recording(pod, made_for[pod.key]) if pod.key in made_for else pod for pod in pods], settled


def _owner(claim: ResourceClaim, pods: dict[NamespacedName, Pod]) -> Pod | None:
    named = (_pod(claim, each, pods) for each in claim.metadata.owner_references if each.kind == "Pod")
    return next(filter(None, named), None)


def _pod(claim: ResourceClaim, reference: OwnerReference | Consumer, pods: dict[NamespacedName, Pod]) -> Pod | None:
    """A pod of the same name with another uid is a successor. One that had no uid in the input is given the benefit."""
    pod = pods.get((claim.namespace, reference.name))
    if not pod or reference.uid in ("", pod.metadata.uid):
        return pod
    return pod if pod.metadata.uid == stable_uid("Pod", pod.namespace, pod.name) else None


def _status(claim: ResourceClaim, pods: dict[NamespacedName, Pod]) -> ClaimStatus:
    consumers = claim.status.reserved_for
    known = [_pod(claim, each, pods) if each.resource == "pods" else None for each in consumers]
    if consumers and all(pod and pod.is_done for pod in known) and not outlives_consumers(claim):
        return ClaimStatus()
    return replace(claim.status, reserved_for=tuple(each for each in consumers if each.resource != "pods"))


def _recording(pod: Pod, made: dict[str, str]) -> Pod:
    names = made | {each.name: each.resource_claim_name for each in pod.status.resource_claim_statuses}
    statuses = tuple(PodClaimStatus(entry, name) for entry, name in names.items())
    return replace(pod, status=replace(pod.status, resource_claim_statuses=statuses))
