"""The answer for a drain: its outcome, its moves, and the verdicts of the pods that meet an obstacle."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from kubedevice.analysis.answers import Drain, DrainObstacle, Move, PodPlan
from kubedevice.analysis.inputs import Inputs
from kubedevice.analysis.permissions import Gap, permission_reason
from kubedevice.analysis.question import Question
from kubedevice.model.claims import ResourceClaimTemplate
from kubedevice.model.core import Pod
from kubedevice.model.meta import NamespacedName
from kubedevice.model.phrases import some
from kubedevice.model.policy import PodDisruptionBudget
from kubedevice.model.workloads import Job, ReplicaSet, StatefulSet
from kubedevice.scheduling.outcome import Verdict
from kubedevice.simulation.drain import STOPS_KUBECTL, drain_obstacles
from kubedevice.simulation.eviction import Code, Obstacle
from kubedevice.simulation.queue import SchedulingQueue
from kubedevice.simulation.reason import Reason
from kubedevice.simulation.workloads import belongs_to_its_node

_FLAGS = {Code.NO_CONTROLLER: "--force", Code.EMPTY_DIR: "--delete-emptydir-data"}
"""What kubectl checks before it evicts any pod, each with the flag that skips the check."""


class DrainAnswer(NamedTuple):
    """What a drain adds to a plan."""

    drain: Drain
    moves: tuple[Move, ...]
    corrected: dict[NamespacedName, PodPlan]
    """The answers for the pods that meet an obstacle."""
    warnings: list[str]


def answer_drain(
    inputs: Inputs, question: Question, queue: SchedulingQueue, answers: Mapping[NamespacedName, PodPlan]
) -> DrainAnswer:
    """`answers` are for the replacements. They are placed as if no obstacle were in the way."""
    scenario = queue.planner.scenario
    pods = [pod for pod in scenario.displaced.values() if not belongs_to_its_node(pod)]
    verdicts = {pod.key: answers[pod.key].verdict for pod in pods if pod.key in answers}
    met = drain_obstacles(queue, verdicts, [each.object for each in inputs.manifests.items])
    lifted = {Code.NO_CONTROLLER: question.force, Code.EMPTY_DIR: question.delete_emptydir_data}
    found = {
        pod.key: _visible(pod, [x for x in met.get(pod.key, ()) if not lifted.get(x.code)], inputs) for pod in pods
    }
    stopping = [each for obstacles in found.values() for each in obstacles if each.code in STOPS_KUBECTL]
    is_refused, is_blind = any(each.is_certain for each in stopping), Gap(Pod) in inputs.gaps
    # A rollout may have given the name of a pod that it deleted to another.
    rolled = {pod.key for pod in queue.rollouts.deleted}
    placed = [pod for pod in pods if pod.key in answers and pod.key not in rolled]
    drain = Drain(
        tuple(sorted(scenario.drained)),
        "refused" if is_refused else "undecided" if stopping or is_blind else "succeeds",
        tuple(
            DrainObstacle(x.full_name, x.spec.node_name, y.code.value, _message(y)) for x in pods for y in found[x.key]
        ),
        tuple(pod.full_name for pod in placed if answers[pod.key].verdict is Verdict.DOES_NOT_FIT),
    )
    moving = [pod for pod in placed if not found[pod.key] and answers[pod.key].fits]
    moves = tuple(Move(pod.full_name, pod.spec.node_name, answers[pod.key].node) for pod in moving)
    corrected = {pod.key: _corrected(answers[pod.key], found[pod.key]) for pod in placed if found[pod.key]}
    return DrainAnswer(drain, moves, corrected, list(_warnings(moving)))


def _visible(pod: Pod, obstacles: list[Obstacle], inputs: Inputs) -> list[Obstacle]:
    """The obstacles, with doubts in place of those that rest on what the account may not list."""
    owners = (
        kind for kind in (Job, StatefulSet, ReplicaSet) if pod.controller and pod.controller.kind == kind.__name__
    )
    templates = [ResourceClaimTemplate] * any(each.resource_claim_template_name for each in pod.spec.resource_claims)
    for code, kinds in ((Code.NOT_RECREATED, [*owners, *templates]), (Code.PERMISSION, [PodDisruptionBudget])):
        if hidden := [gap for gap in inputs.gaps if gap.kind in kinds and gap.namespace == pod.namespace]:
            doubt = Obstacle(code, permission_reason(hidden).message, is_certain=False)
            obstacles = [*(each for each in obstacles if each.code is not code), doubt]
    return obstacles


def _message(obstacle: Obstacle) -> str:
    flag = _FLAGS.get(obstacle.code)
    return obstacle.message + (f", and kubectl drain refuses that without {flag}" if flag else "")


def _corrected(answer: PodPlan, obstacles: Sequence[Obstacle]) -> PodPlan:
    messages = list(map(_message, obstacles))
    is_certain = any(each.is_certain for each in obstacles)
    verdict = Verdict.DOES_NOT_FIT if is_certain else Verdict.UNDECIDED if answer.fits else answer.verdict
    own = tuple(Reason(each.code.value, message) for each, message in zip(obstacles, messages, strict=True))
    reasons = None if answer.reasons is None else (*own, *answer.reasons)
    message = "; ".join([*messages, f"otherwise it would fit on {answer.node}" if answer.fits else answer.message])
    return replace(answer, verdict=verdict, message=message, node="", allocations={}, reasons=reasons, preempts=())


def _warnings(moving: Sequence[Pod]) -> Iterator[str]:
    if names := [pod.full_name for pod in moving if not pod.controller]:
        yield f"{some(names)}: --force deletes it, and it moves only if you create it again"
    if names := [pod.full_name for pod in moving if any(each.host_path for each in pod.spec.volumes)]:
        yield f"{some(names)}: whatever is in its hostPath volume stays on the drained node"
