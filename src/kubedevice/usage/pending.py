"""The pods that wait, with the reasons that `why` gives."""

from dataclasses import replace

from kubedevice.analysis.answers import Plan, PodPlan
from kubedevice.analysis.inputs import Inputs
from kubedevice.analysis.planning import Progress, Question, answer
from kubedevice.model.releases import Release
from kubedevice.simulation.scenario import Scenario


def pending_now(inputs: Inputs, scenario: Scenario, release: Release, progress: Progress) -> list[PodPlan]:
    """With those that would fit, but are not bound yet."""
    if all(pod.spec.node_name and pod.status.phase != "Pending" for pod in scenario.pods):
        return []
    placed = {pod.key for pod in scenario.pods if pod.spec.node_name} | scenario.early
    pods = answer(inputs, Question(release, explain=True), progress).pods
    return [each for each in pods if not each.fits or (each.namespace, each.name) not in placed]


def pending_after(inputs: Inputs, plan: Plan, question: Question, progress: Progress) -> list[PodPlan]:
    """`why` is asked apart, since it leaves pods that the real scheduler has refused out of the state."""
    if plan.fits:
        return []
    pods = answer(inputs, replace(question, explain=True), progress).pods
    explained = {(each.namespace, each.name): each for each in pods if not each.fits}
    return [explained.get((each.namespace, each.name), each) for each in plan.pods if not each.fits]
