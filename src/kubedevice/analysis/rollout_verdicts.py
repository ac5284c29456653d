"""Says how a rollout ends: what it has replaced, or why it stops and what would let it finish."""

from collections.abc import Mapping
from typing import NamedTuple

from kubedevice.analysis.answers import PodPlan
from kubedevice.model.meta import NamespacedName
from kubedevice.model.phrases import counted
from kubedevice.model.workloads import Deployment, StatefulSet
from kubedevice.scheduling.outcome import NOT_EVALUATED, Verdict
from kubedevice.simulation import replay
from kubedevice.simulation.queue import SchedulingQueue
from kubedevice.simulation.reason import Reason
from kubedevice.simulation.rollout.controller import Controller
from kubedevice.simulation.rollout.multi_attach import held_volume

_REPLAYED_PODS, _LEAST_ADVISED = 20_000, 4
"""Each fix plays the whole scenario again, so the more pods there are, the fewer rollouts get fixes."""


class Ending(NamedTuple):
    """A workload's own verdict, apart from those of its pods."""

    verdict: Verdict = Verdict.FITS
    message: str = ""
    reason: Reason | None = None

    @staticmethod
    def because(verdict: Verdict, code: str, message: str) -> "Ending":
        return Ending(verdict, message, Reason(code, message))


class RolloutVerdicts:
    """Judges rollouts that have been played."""

    def __init__(self, queue: SchedulingQueue, answers: Mapping[NamespacedName, PodPlan], can_promise: bool) -> None:
        """Unless it `can_promise`, part of the cluster is hidden, and no fix is offered."""
        self._queue, self._answers = queue, answers
        affordable = _REPLAYED_PODS // (len(queue.planner.scenario.pods) + 1)
        self._advice_left = max(_LEAST_ADVISED, affordable) if can_promise else 0

    def ending(self, controller: Controller, is_asked_about: bool) -> Ending:
        if controller.rollout.is_held and controller.outdated():
            return self._held(controller)
        if controller.is_complete():
            if is_asked_about and self._rests_on_chance(controller):
                message = "whether the rollout finishes depends on which of its old pods the controller deletes first"
                return Ending.because(Verdict.UNDECIDED, NOT_EVALUATED, message)
            if is_asked_about and self._stops_with_kept_strategy(controller):
                message = (
                    "the rollout stops if the cluster keeps its stored rollingUpdate, as it does unless an earlier "
                    "manifest set that; state all of rollingUpdate in the manifest"
                )
                return Ending.because(Verdict.UNDECIDED, NOT_EVALUATED, message)
            if is_asked_about and (claim := held_volume(controller, self._queue.planner.snapshot.listers)):
                message = (
                    f"a new pod goes to another node than the old one that has the ReadWriteOnce claim {claim}, and "
                    "the rollout stops if the volume cannot be attached to both; use the strategy Recreate"
                )
                return Ending.because(Verdict.UNDECIDED, NOT_EVALUATED, message)
            verb = "the rollout finishes, and deletes" if controller.rollout.old else "it deletes"
            return Ending(message=_summary(controller, verb))
        waiting = sorted(controller.unready(), key=lambda each: each.revision is not controller.rollout.new)
        unfit = [each for x in waiting if (each := self._answers.get(x.pod.key)) and not each.fits]
        updated = sum(bool(each.node) for each in controller.kept())
        if not controller.outdated():
            if unfit and not controller.deleted:
                return Ending()  # its pods say it all
            if not unfit and updated >= controller.rollout.wanted:
                return Ending(message=_summary(controller, "it deletes"))
        progress = f"with {updated} of {counted(controller.rollout.wanted, 'pod')} updated"
        refused = next((each for each in unfit if each.verdict is not Verdict.UNDECIDED), None)
        if not refused:
            name = unfit[0].name if unfit else waiting[0].pod.name if waiting else ""
            cause = "is undecided" if unfit else "is not ready"
            cause = f"the pod {name}, which {cause}" if name else "a pod that does not terminate"
            return Ending.because(Verdict.UNDECIDED, NOT_EVALUATED, f"{progress}, the rollout waits for {cause}")
        fixes = self._fixes(controller) if is_asked_about else []
        trouble = "fails" if refused.node else "does not fit"
        if not fixes:
            message = f"the rollout stops {progress}: the pod {refused.name} {trouble}"
            return Ending.because(refused.verdict, "rollout-stops", message)
        if isinstance(controller.rollout.workload, StatefulSet):
            cause = f"its controller waits for the old pod {refused.name}, which {trouble}"
        else:
            cause = "the old revision holds what the new pods need, and the strategy lets no more old pods go"
        message = f"the rollout can never finish, and stops {progress}: {cause}"
        reason = Reason("rollout-deadlock", message, fixes=tuple(fixes))
        return Ending(Verdict.DOES_NOT_FIT, f"{message}; it finishes if you {', or '.join(fixes)}", reason)

    def _rests_on_chance(self, controller: Controller) -> bool:
        rollout = controller.rollout
        is_rolling = isinstance(rollout.workload, Deployment) and rollout.strategy.type != "Recreate"
        is_tight = controller.has_waited or rollout.is_rescaled
        if not (is_rolling and is_tight and any(len(each.pods) > 1 for each in rollout.old)):
            return False
        return not replay.finishes(self._queue, replay.in_another_order(rollout))

    def _stops_with_kept_strategy(self, controller: Controller) -> bool:
        rollout, kept = controller.rollout, controller.rollout.kept_strategy
        return bool(kept and rollout.old and not replay.finishes(self._queue, replay.with_strategy(rollout, kept)))

    def _fixes(self, controller: Controller) -> list[str]:
        if not self._advice_left or not controller.outdated():
            return []
        self._advice_left -= 1
        return replay.fixes(self._queue, controller)

    def _held(self, controller: Controller) -> Ending:
        """Nothing is replaced now, so the answer is about what happens once somebody acts."""
        rollout, old = controller.rollout, counted(len(controller.outdated()), "old pod")
        finishes = replay.finishes(self._queue, replay.released(rollout))
        if rollout.workload.spec.paused:
            then = "finish" if finishes else "not finish"
            message = f"it is paused, and keeps its {old}; once resumed, the rollout would {then}"
            return Ending.because(Verdict.UNDECIDED if finishes else Verdict.DOES_NOT_FIT, "rollout-paused", message)
        message = f"with OnDelete it keeps its {old} until you delete them; their successors would"
        if finishes:
            return Ending(message=f"{message} fit")
        return Ending.because(Verdict.DOES_NOT_FIT, "rollout-stops", f"{message} not all fit")


def _summary(controller: Controller, verb: str) -> str:
    return f"{verb} {counted(len(controller.deleted), 'pod')}" if controller.deleted else ""
