"""Holds back a pod that has scheduling gates."""

from collections.abc import Sequence

from kubedevice.model.claims import ResourceClaim
from kubedevice.model.core import Pod
from kubedevice.scheduling.interface import Plugin
from kubedevice.scheduling.outcome import Outcome, Verdict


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
