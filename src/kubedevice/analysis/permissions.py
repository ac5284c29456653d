"""What an account may not see of a cluster, and which of our answers stand in spite of that."""

from collections.abc import Sequence
from typing import NamedTuple

from kubedevice.model.claims import ResourceClaim, ResourceClaimTemplate
from kubedevice.model.core import Node, Pod
from kubedevice.model.kinds import kind_of
from kubedevice.model.meta import Object
from kubedevice.model.slices import DeviceClass, DeviceTaintRule, ResourceSlice
from kubedevice.scheduling.outcome import Outcome, Verdict
from kubedevice.simulation.reason import Reason

_DECISIVE = (Node, ResourceSlice, DeviceClass, ResourceClaim, Pod, DeviceTaintRule)


class Gap(NamedTuple):
    """A kind that the account may not list."""

    kind: type[Object]
    namespace: str = ""
    """Empty for the whole cluster."""

    def __str__(self) -> str:
        kind = kind_of(self.kind)
        scope = f" in the namespace {self.namespace}" if self.namespace else " in all namespaces" * kind.namespaced
        return ".".join(filter(None, (kind.plural, kind.group))) + scope


def gaps_for(pod: Pod, gaps: Sequence[Gap]) -> list[Gap]:
    """Those that bear on where the pod can go."""
    return [
        gap
        for gap in gaps
        if (gap.kind in _DECISIVE and not gap.namespace)
        or (gap.kind in (ResourceClaim, ResourceClaimTemplate) and gap.namespace == pod.namespace)
    ]


def permission_reason(gaps: Sequence[Gap]) -> Reason:
    return Reason("permission", f"this account may not list {', '.join(map(str, gaps))}")


# Without these a pod seems not to fit when it does. Without the others it seems to fit when it does not.
_SUPPLY = (Node, ResourceSlice, DeviceClass)


class Evidence(NamedTuple):
    """What is known of a pod besides our own answer."""

    gaps: Sequence[Gap] = ()
    """Those that bear on the pod."""
    said: Reason | None = None
    """The real scheduler's refusal."""
    is_live: bool = False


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
    gaps, said, is_live = evidence
    permission = [permission_reason(gaps)] if gaps else []
    if not stands(outcome, gaps):
        reasons = [said, *permission] if said else permission
        verdict = Verdict.DOES_NOT_FIT if said and is_live else Verdict.UNDECIDED
        return Outcome(verdict, "; ".join(each.message for each in reasons)), reasons
    if said and outcome.verdict is Verdict.FITS:
        return outcome, [said]  # its word may be out of date: the input can have been edited since
    return outcome, permission
