"""Squares our answer for a pod with what the cluster has recorded, and with what cannot be seen of it."""

from collections.abc import Sequence
from typing import NamedTuple

from kubedevice.analysis.permissions import Gap, permission_reason
from kubedevice.model.claims import ResourceClaim, ResourceClaimTemplate
from kubedevice.model.core import Node
from kubedevice.model.slices import DeviceClass, ResourceSlice
from kubedevice.scheduling.outcome import Outcome, Verdict
from kubedevice.simulation.reason import Reason

# Without these a pod seems not to fit when it does. Without the others it seems to fit when it does not.
_SUPPLY = (Node, ResourceSlice, DeviceClass)


class Evidence(NamedTuple):
    gaps: Sequence[Gap] = ()
    """Those that bear on the pod."""
    said: Reason | None = None
    """The real scheduler's refusal."""
    is_live: bool = False
    uses_unmodelled: bool = False


def stands(outcome: Outcome, gaps: Sequence[Gap]) -> bool:
    """Whether the verdict would be the same if everything could be seen."""
    if not gaps or outcome.code in ("scheduling-gates", "claim-deleted", "claim-full"):
        return True
    if outcome.code == "missing-claim":
        return not any(gap.namespace for gap in gaps)
    if outcome.code == "missing-class":
        return Gap(DeviceClass) not in gaps
    return outcome.verdict is not Verdict.FITS and not any(gap.kind in _SUPPLY for gap in gaps)


def can_explain(outcome: Outcome, gaps: Sequence[Gap]) -> bool:
    """Without the nodes, the slices still tell much."""
    own = (ResourceClaim, ResourceClaimTemplate)
    is_blind = any(gap.kind in (ResourceSlice, DeviceClass) or (gap.kind in own and gap.namespace) for gap in gaps)
    return outcome.verdict is not Verdict.FITS and (stands(outcome, gaps) or not is_blind)


def reconcile(outcome: Outcome, evidence: Evidence) -> tuple[Outcome, list[Reason]]:
    """The outcome to report, and the reasons that follow ours."""
    gaps, said, is_live, uses_unmodelled = evidence
    permission = [permission_reason(gaps)] if gaps else []
    if not stands(outcome, gaps):
        reasons = [said, *permission] if said else permission
        verdict = Verdict.DOES_NOT_FIT if said and is_live else Verdict.UNDECIDED
        return Outcome(verdict, "; ".join(each.message for each in reasons)), reasons
    if said and outcome.verdict is Verdict.FITS:
        # Otherwise its word may be out of date: the input can have been edited since.
        return Outcome(Verdict.DOES_NOT_FIT, said.message) if uses_unmodelled else outcome, [said]
    return outcome, permission
