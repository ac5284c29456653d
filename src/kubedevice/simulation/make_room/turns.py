"""Gives waiting pods and gangs their turns in a simulator."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from kubedevice.model.core import Pod
from kubedevice.model.meta import NamespacedName
from kubedevice.scheduling.gang import Decision, Gang
from kubedevice.scheduling.outcome import DEPENDS_ON, Outcome, Verdict
from kubedevice.scheduling.retries import waits_for_pods
from kubedevice.simulation.make_room.simulator import Simulator


@dataclass
class Turns:
    """What becomes of some waiting pods."""

    placed: dict[NamespacedName, tuple[Pod, Outcome]] = field(default_factory=dict)
    """Those that certainly fit, in the order of their placing."""
    refused: dict[NamespacedName, tuple[Pod, Outcome]] = field(default_factory=dict)
    """The others, each as its gang's scheduler has edited it."""
    gangs: dict[Gang, Decision] = field(default_factory=dict)
    arranged: Sequence[NamespacedName] = ()
    """Those that went first, in this order, to nodes that we chose."""


def take_turns(simulator: Simulator, pods: Sequence[Pod], may_preempt: bool = False) -> Turns:
    """Gives waiting pods their turns, as `plan` would."""
    turns = Turns()
    for pod in pods:
        if not (gang := simulator.gang_of(pod)):
            _place_pod(simulator, pod, may_preempt, turns)
        elif gang not in turns.gangs:
            _place_gang(simulator, gang, may_preempt, turns)
    before = 0
    while before < (before := len(turns.placed)):
        for pod, outcome in list(turns.refused.values()):
            if not outcome.is_final and (waits_for_pods(outcome) or outcome.code == DEPENDS_ON):
                _place_pod(simulator, pod, may_preempt, turns)
    return turns


def _place_pod(simulator: Simulator, pod: Pod, may_preempt: bool, turns: Turns) -> None:
    simulator.spend(2)
    outcome = simulator.planner.decide(pod, may_preempt)
    if outcome.node:
        simulator.planner.commit(pod, outcome)
    else:
        simulator.planner.leave_pending(pod)
    turns.refused.pop(pod.key, None)
    (turns.placed if outcome.verdict is Verdict.FITS else turns.refused)[pod.key] = pod, outcome


def _place_gang(simulator: Simulator, gang: Gang, may_preempt: bool, turns: Turns) -> None:
    from kubedevice.simulation.gangs.trial import Trial

    assert simulator.gangs
    simulator.spend(4 * len(gang.pods))
    trial = Trial(simulator.planner, simulator.gangs.schedulers)
    decision = turns.gangs[gang] = trial.run(gang)
    for key, (pod, outcome) in trial.placed.items() if decision.fits else ():
        (turns.placed if outcome.verdict is Verdict.FITS else turns.refused)[key] = pod, outcome
    for pod in decision.released if decision.fits else ():
        _place_pod(simulator, pod, may_preempt, turns)
    verdict = Verdict.DOES_NOT_FIT if decision.fits else decision.verdict
    left_out = Outcome(verdict, decision.message, code=decision.code, is_final=True)
    turns.refused |= {
        pod.key: (pod, left_out) for pod in gang.pods if pod.key not in turns.placed and pod.key not in turns.refused
    }
