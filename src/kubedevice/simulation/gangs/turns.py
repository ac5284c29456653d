"""A gang's turn in the queue: its scheduler decides in a trial, and each pod is then given its part of the answer."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pkgutil import resolve_name

from kubedevice.model.core import Pod
from kubedevice.model.meta import NamespacedName
from kubedevice.scheduling.gang import GANG, Decision, Gang
from kubedevice.scheduling.outcome import NOT_EVALUATED, Outcome, Verdict
from kubedevice.scheduling.preemption import Priorities
from kubedevice.simulation.gangs.trial import GangScheduler, Trial
from kubedevice.simulation.gangs.whole import WholeWorkloads
from kubedevice.simulation.planner import Planner
from kubedevice.simulation.reason import Reason


@dataclass(frozen=True)
class Placement:
    """The answer for a gang."""

    gang: Gang
    decision: Decision
    placed: dict[NamespacedName, tuple[Pod, Outcome]]
    """The pods that get a node, in the order of their placing."""
    refused: dict[NamespacedName, Outcome]
    """Why those have none that were tried and are not needed."""
    admissions: tuple[tuple[Gang, Decision], ...] = ()
    reasons: tuple[Reason, ...] = ()
    """What `why` says of it."""


class Gangs:
    """The gangs among a scenario's waiting pods. Each has one turn, when its first pod's comes."""

    def __init__(self, planner: Planner, waiting: Sequence[Pod], schedulers: Sequence[str], within: str | None) -> None:
        """`schedulers` are as `module:Class`. `within` is empty for `--gang`, or the label of `--within`."""
        self.planner = planner
        found: list[GangScheduler] = [resolve_name(each)(planner) for each in schedulers]
        self.gang_of: dict[NamespacedName, Gang] = {}
        """By waiting pod."""
        self._contested: dict[Gang, str] = {}
        for gang in (each for scheduler in found for each in scheduler.gangs(waiting)):
            for pod in gang.pods:
                if (first := self.gang_of.setdefault(pod.key, gang)) is not gang:
                    both = f"both {first.scheduler} and {gang.scheduler} decide on the pod {pod.full_name}"
                    self._contested[first] = self._contested[gang] = f"{both}, and we do not model them together"
        self.declared = set(self.gang_of)
        """The pods that are in a gang without `--gang`."""
        if within is not None:
            declared = [each for each in dict.fromkeys(self.gang_of.values()) if each not in self._contested]
            found.append(whole := WholeWorkloads(planner, within, declared))
            free = [pod for pod in waiting if self.gang_of.get(pod.key) not in self._contested]
            self.gang_of |= {pod.key: gang for gang in whole.gangs(free) for pod in gang.pods}
        self.schedulers = {each.name: each for each in found}
        self.placements: dict[Gang, Placement] = {}
        """Of those that have had their turn."""
        self.spare: set[NamespacedName] = set()
        """The pods without which their gangs start."""
        self.explain: Callable[[Placement], tuple[Reason, ...]] | None = None
        """Gives a placement its reasons, while the planner is as the gang found it."""

    def attempt(self, gang: Gang, planner: Planner | None = None) -> Placement:
        """What its scheduler would do with the gang now, without preempting. Nothing is changed."""
        if gang in self._contested:
            return Placement(gang, Decision.undecided(self._contested[gang]), {}, {})
        trial = Trial(planner or self.planner, self.schedulers)
        with trial.snapshot.transaction():
            decision = trial.run(gang)
            doubts = (each for _, each in trial.placed.values() if each.verdict is Verdict.UNDECIDED)
            doubt = next(doubts, None) if decision.fits else trial.doubt
            if doubt and decision.verdict is not Verdict.UNDECIDED:
                decision = replace(decision, verdict=Verdict.UNDECIDED, message=doubt.message, code=NOT_EVALUATED)
            return Placement(gang, decision, dict(trial.placed), dict(trial.refused), tuple(trial.admissions))

    def decide(self, gang: Gang, without_guesses: Callable[[], Planner | None]) -> Placement:
        """Like `attempt`, but a refusal is undecided if preemption or an undecided pod's room could overturn it."""
        placement = self.attempt(gang)
        verdict, has_spare = placement.decision.verdict, len(placement.placed) < len(gang.pods)
        if verdict is not Verdict.DOES_NOT_FIT and not (verdict is Verdict.FITS and has_spare and placement.refused):
            return placement

        def gains(planner: Planner) -> bool:
            other = self.attempt(gang, planner)
            if verdict is Verdict.FITS:
                return len(other.placed) > len(placement.placed)
            return other.decision.verdict in (Verdict.FITS, Verdict.UNDECIDED)

        if (certain := without_guesses()) and gains(certain):
            doubt = "it might fit but for the room that is kept for undecided pods"
        elif self._if_it_preempted(gang, gains):
            doubt = "it might fit if less important pods were preempted, and we do not model that for gangs"
        else:
            return placement
        if verdict is Verdict.FITS:
            spare = [pod.key for pod in gang.pods if pod.key not in placement.placed]
            return replace(placement, refused=dict.fromkeys(spare, Outcome(Verdict.UNDECIDED, doubt)))
        message = f"{placement.decision.message}; {doubt}"
        decision = replace(placement.decision, verdict=Verdict.UNDECIDED, message=message, code=NOT_EVALUATED)
        return replace(placement, decision=decision)

    def _if_it_preempted(self, gang: Gang, ask: Callable[[Planner], bool]) -> bool:
        planner, snapshot = self.planner, self.planner.snapshot
        priority = self.schedulers[gang.scheduler].priority(gang)
        if priority is None or not snapshot.shared(Priorities).has_below(priority):
            return False
        own = {pod.key for pod in gang.bound}
        with snapshot.transaction():
            for key, node in list(snapshot.node_of.items()):
                if node.pods[key].priority < priority and key not in own:
                    planner.delete(node.pods[key])
            return ask(planner)

    def turns(self, placement: Placement) -> Iterator[Pod]:
        """Yields the gang's pods, each once the planner knows what to say of it."""
        gang, decision, planner = placement.gang, placement.decision, self.planner
        self.placements[gang] = replace(placement, reasons=self.explain(placement)) if self.explain else placement
        trial = Trial(planner, self.schedulers)
        for each, admission in placement.admissions:
            self.schedulers[each.scheduler].admitted(each, admission, trial)
        is_undecided = decision.verdict is Verdict.UNDECIDED
        for key, (pod, outcome) in placement.placed.items():
            if is_undecided:
                outcome = replace(outcome, verdict=decision.verdict, message=decision.message, code=decision.code)
            planner.decided[key] = outcome
            yield pod
        released = {pod.key: pod for pod in decision.released}
        for pod in gang.pods:
            if pod.key in placement.placed or self.gang_of.get(pod.key) is not gang:
                continue
            if pod.key not in released:
                planner.decided[pod.key] = _without_node(placement, pod)
                if decision.fits:
                    self.spare.add(pod.key)
                if not placement.admissions and not self.schedulers[gang.scheduler].creates_refused_pods:
                    planner.not_created.add(pod.key)
            elif is_undecided:
                planner.doubts[pod.key] = decision.message
            else:
                planner.imposed[pod.key] = dict(
                    released[pod.key].spec.node_selector.items() - pod.spec.node_selector.items()
                )
            yield released.get(pod.key, pod)


def _without_node(placement: Placement, pod: Pod) -> Outcome:
    decision = placement.decision
    if not decision.fits:
        return Outcome(decision.verdict, decision.message, code=decision.code, is_final=True)
    own = placement.refused.get(pod.key) or (decision.blocker and decision.blocker.outcome)
    message = f"the {placement.gang} starts without it" + (f": {own.message}" if own else "")
    verdict = own.verdict if own else Verdict.DOES_NOT_FIT
    return Outcome(verdict, message, code=NOT_EVALUATED if verdict is Verdict.UNDECIDED else GANG, is_final=True)
