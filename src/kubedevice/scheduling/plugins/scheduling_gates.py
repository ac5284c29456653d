"""Holds back a pod that has scheduling gates."""

from collections.abc import Sequence
from functools import partial

from kubedevice.model.claims import ResourceClaim
from kubedevice.model.core import Pod
from kubedevice.scheduling.candidate import Candidate, Change, FixKind
from kubedevice.scheduling.interface import Plugin
from kubedevice.scheduling.outcome import Outcome, Verdict

LIFT_GATES = Change(
    "remove the scheduling gates", partial(Candidate.with_spec, scheduling_gates=()), FixKind.REMOVE_GATES
)


class SchedulingGates(Plugin):
    """Refuses a pod until its scheduling gates are removed."""

    node_local = True

    @staticmethod
    def sign(pod: Pod, claims: Sequence[ResourceClaim]) -> object:
        return pod.spec.scheduling_gates

    @staticmethod
    def pre_enqueue(pod: Pod, claims: Sequence[ResourceClaim]) -> Outcome | None:
        if gates := pod.spec.scheduling_gates:
            message = f"waiting for scheduling gates: {', '.join(gate.name for gate in gates)}"
            return Outcome(Verdict.DOES_NOT_FIT, message, code="scheduling-gates")
        return None
