"""What keeps a pod waiting for a claim that was translated from Kubernetes 1.30 or 1.31."""

from kubedevice.model.claims import ResourceClaim
from kubedevice.model.core import Pod
from kubedevice.model.legacy import v1alpha2
from kubedevice.model.legacy.translation import notes_in
from kubedevice.scheduling.outcome import Outcome, Verdict


def obstacle(pod: Pod, claim: ResourceClaim) -> Outcome | None:
    """Why the pod must wait for a translated claim, whatever the node."""
    notes, name = notes_in(claim.metadata), f'ResourceClaim "{claim.full_name}"'
    if not claim.status.allocation:
        if notes.obstacle:
            return Outcome(Verdict.DOES_NOT_FIT, f"{name}: {notes.obstacle}", code="missing-claim")
        return None
    others = [each.name for each in claim.status.reserved_for if each.uid != pod.metadata.uid]
    if others and (not notes.shareable or len(others) >= v1alpha2.MAX_CONSUMERS):
        cause = (
            f"has the most consumers allowed, {len(others)}"
            if notes.shareable
            else f"is not shareable, and {others[0]} has it"
        )
        return Outcome(Verdict.DOES_NOT_FIT, f"resourceclaim in use: {name} {cause}", code="claim-full")
    return None
