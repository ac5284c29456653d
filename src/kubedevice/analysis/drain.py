"""What `kubectl drain` does to the pods that `--without` displaces, once each has been placed again."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from kubedevice.analysis.answers import Drain, DrainObstacle, Move, PodPlan
from kubedevice.analysis.inputs import Inputs
from kubedevice.analysis.permissions import Gap, permission_reason
from kubedevice.analysis.question import Question
from kubedevice.model.claims import ResourceClaim
from kubedevice.model.core import Pod
from kubedevice.model.meta import NamespacedName
from kubedevice.model.phrases import some
from kubedevice.model.policy import PodDisruptionBudget
from kubedevice.model.workloads import Job, StatefulSet
from kubedevice.scheduling.outcome import Verdict
from kubedevice.scheduling.plugins.node_unschedulable import CORDON
from kubedevice.simulation.eviction import Evictions, Obstacle, local_data
from kubedevice.simulation.eviction_order import unlucky_pods
from kubedevice.simulation.queue import SchedulingQueue
from kubedevice.simulation.reason import Reason
from kubedevice.simulation.what_if import only_node_of
from kubedevice.simulation.workloads import belongs_to_its_node

_FLAGS = {"no-controller": "--force", "local-storage": "--delete-emptydir-data"}
"""What kubectl checks before it evicts any pod, each with the flag that skips the check."""
_BUDGET, _LOST, _ORDER = "disruption-budget", "not-recreated", "eviction-order"


class Drained(NamedTuple):
    """The result of a drain."""

    drain: Drain
    moves: tuple[Move, ...]
    corrected: dict[NamespacedName, PodPlan]
    """The answers for the pods that meet an obstacle."""
    warnings: list[str]


def play_drain(
    inputs: Inputs, question: Question, queue: SchedulingQueue, answers: Mapping[NamespacedName, PodPlan]
) -> Drained:
    """`answers` are for the replacements. They are placed as if no obstacle were in the way."""
    scenario = queue.planner.scenario
    replaced = {pod.key for pod in queue.rollouts.deleted}
    evicted = (pod for pod in scenario.displaced.values() if not belongs_to_its_node(pod))
    pods = [pod for pod in evicted if not pod.metadata.deletion_timestamp and pod.key not in replaced]
    evictions = Evictions(scenario, queue.planner.snapshot.listers)
    lost = dict(_not_recreated(pods, evictions, inputs.gaps))
    found: dict[NamespacedName, list[Obstacle]] = defaultdict(list)
    for pod in pods:
        if pod.key in lost and not question.force:
            found[pod.key].append(lost[pod.key])
        if not question.delete_emptydir_data and (data := local_data(pod)):
            found[pod.key].append(data)
    unlucky = {key: Obstacle(_ORDER, text, is_certain=False) for key, text in unlucky_pods(queue, pods).items()}
    for key, obstacle in unlucky.items():
        found[key].append(obstacle)
    # Whether each pod comes back, or None if that is undecided.
    returns = {pod.key: _returns(answers.get(pod.key), lost.get(pod.key) or unlucky.get(pod.key)) for pod in pods}
    for key, obstacle in _budget_obstacles(pods, returns, evictions, inputs, scenario.drained):
        found[key].append(obstacle)
    stopping = [each for obstacles in found.values() for each in obstacles if each.code not in (_LOST, _ORDER)]
    is_refused, is_blind = any(each.is_certain for each in stopping), Gap(Pod) in inputs.gaps
    drain = Drain(
        tuple(sorted(scenario.drained)),
        "refused" if is_refused else "undecided" if stopping or is_blind else "succeeds",
        tuple(
            DrainObstacle(pod.full_name, pod.spec.node_name, each.code, _told(each))
            for pod in pods
            for each in found.get(pod.key, ())
        ),
    )
    moving = [pod for pod in pods if pod.key not in found and pod.key in answers and answers[pod.key].fits]
    moves = tuple(Move(pod.full_name, pod.spec.node_name, answers[pod.key].node) for pod in moving)
    corrected = {key: _held_back(answers[key], obstacles) for key, obstacles in found.items() if key in answers}
    return Drained(drain, moves, corrected, list(_warnings(moving)))


def _returns(answer: PodPlan | None, lost: Obstacle | None) -> bool | None:
    if (lost and lost.is_certain) or not answer or answer.verdict in (Verdict.DOES_NOT_FIT, Verdict.ERROR):
        return False
    return True if answer.fits and not lost else None


def _not_recreated(
    pods: Sequence[Pod], evictions: Evictions, gaps: Sequence[Gap]
) -> Iterator[tuple[NamespacedName, Obstacle]]:
    evicted = Counter((pod.namespace, pod.controller) for pod in pods)
    for pod in pods:
        owner = pod.controller
        kinds = (kind for kind in (Job, StatefulSet) if owner and owner.kind == kind.__name__)
        if obstacle := _hidden([Gap(kind, pod.namespace) for kind in kinds], gaps):
            yield pod.key, obstacle._replace(code=_LOST)
        elif obstacle := evictions.not_recreated(pod, evicted[pod.namespace, owner] - 1):
            yield pod.key, obstacle


def _hidden(needed: Sequence[Gap], gaps: Sequence[Gap]) -> Obstacle | None:
    hidden = [gap for gap in gaps if gap in needed]
    return Obstacle("permission", permission_reason(hidden).message, is_certain=False) if hidden else None


def _budget_obstacles(
    pods: Sequence[Pod],
    returns: Mapping[NamespacedName, bool | None],
    evictions: Evictions,
    inputs: Inputs,
    nodes: set[str],
) -> Iterator[tuple[NamespacedName, Obstacle]]:
    """kubectl repeats a refused eviction, so a budget stops it only once the pods that stay away have used it up."""
    claims = (each.object for each in inputs.manifests.items if isinstance(each.object, ResourceClaim))
    local = {x.key for x in claims if x.status.allocation and only_node_of(x.status.allocation.node_selector) in nodes}
    members: dict[NamespacedName, list[Pod]] = defaultdict(list)
    for pod in pods:
        if obstacle := evictions.refusal(pod) or _hidden([Gap(PodDisruptionBudget, pod.namespace)], inputs.gaps):
            yield pod.key, obstacle
        elif budget := evictions.budget_of(pod):
            members[budget.key].append(pod)
    for group in members.values():
        away = [pod for pod in group if not returns[pod.key]]
        certain = sum(returns[pod.key] is False for pod in away)
        for count, pod in enumerate(away):
            if obstacle := evictions.refusal(pod, count):
                yield pod.key, obstacle._replace(is_certain=bool(evictions.refusal(pod, certain - 1)))
        # Among like pods, the first to be evicted get what room there is. Among others, the order is chance.
        back = [pod for pod in group if returns[pod.key]]
        if back and len(set(map(_shape, group))) > 1 and (obstacle := evictions.refusal(back[0], len(away))):
            message = f"{obstacle.message}, if kubectl happens to evict those first"
            yield from ((pod.key, Obstacle(_BUDGET, message, is_certain=False)) for pod in back)
        yield from _sharing_obstacles(back, local, evictions)


def _shape(pod: Pod) -> object:
    """What tells apart the pods of one budget when they look for a node."""
    claims = (each.persistent_volume_claim for each in pod.spec.volumes)
    return pod.controller, tuple(filter(None, claims))


def _sharing_obstacles(
    pods: Sequence[Pod], local: set[NamespacedName], evictions: Evictions
) -> Iterator[tuple[NamespacedName, Obstacle]]:
    """A claim stays on its node until all its pods have gone, and their replacements wait for it."""
    earlier = Counter[NamespacedName]()
    for pod in pods:
        keys = [key for key in pod.claim_keys() if key in local]
        if keys and (obstacle := evictions.refusal(pod, earlier[key := max(keys, key=earlier.__getitem__)])):
            yield pod.key, obstacle._replace(message=f"{obstacle.message} while this one holds their claim {key[1]}")
        earlier.update(keys)


def _told(obstacle: Obstacle) -> str:
    flag = _FLAGS.get(obstacle.code)
    return obstacle.message + (f", and kubectl drain refuses that without {flag}" if flag else "")


def _held_back(answer: PodPlan, obstacles: Sequence[Obstacle]) -> PodPlan:
    messages = list(map(_told, obstacles))
    is_certain = any(each.is_certain for each in obstacles)
    verdict = Verdict.DOES_NOT_FIT if is_certain else Verdict.UNDECIDED if answer.fits else answer.verdict
    rest = f"otherwise it would fit on {answer.node}" if answer.fits else f"and then {answer.message}"
    own = tuple(Reason(each.code, message) for each, message in zip(obstacles, messages, strict=True))
    reasons = None if answer.reasons is None else (*own, *answer.reasons)
    message = "; ".join([*messages, rest])
    return replace(answer, verdict=verdict, message=message, node="", allocations={}, reasons=reasons, preempts=())


def _warnings(moving: Sequence[Pod]) -> Iterator[str]:
    if names := [pod.full_name for pod in moving if pod.spec.tolerates(CORDON)]:
        yield f"{some(names)}: it tolerates a cordon, so it may return to a drained node until that is shut down"
