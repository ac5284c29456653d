"""What stands in the way of `kubectl drain`, and of its pods' coming back, once each has been placed again."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from kubedevice.model.claims import ResourceClaim
from kubedevice.model.core import Node, Pod
from kubedevice.model.meta import NamespacedName, Object
from kubedevice.model.selectors import only_node_of, selects
from kubedevice.model.storage import PersistentVolume, PersistentVolumeClaim
from kubedevice.scheduling.outcome import Verdict
from kubedevice.scheduling.plugins.node_unschedulable import CORDON
from kubedevice.scheduling.plugins.taint_toleration import untolerated
from kubedevice.simulation.drain_order import pending_in_other_orders
from kubedevice.simulation.eviction import NO_CONTROLLER, Code, Evictions, Obstacle, local_data
from kubedevice.simulation.queue import SchedulingQueue
from kubedevice.simulation.replacement import with_sure_tolerations
from kubedevice.simulation.workloads import belongs_to_its_node

STOPS_KUBECTL = (Code.NO_CONTROLLER, Code.EMPTY_DIR, Code.BUDGET, Code.UNREACHABLE, Code.PERMISSION)
"""With any other obstacle, the command succeeds."""

_Found = Iterator[tuple[NamespacedName, Obstacle]]


def drain_obstacles(
    queue: SchedulingQueue, verdicts: Mapping[NamespacedName, Verdict], before: Sequence[Object]
) -> dict[NamespacedName, list[Obstacle]]:
    """By pod, with none of kubectl's flags. `verdicts` are for the replacements, and `before` is the input."""
    planner, scenario = queue.planner, queue.planner.scenario
    evictions = Evictions(scenario, planner.snapshot.listers)
    evicted = [pod for pod in scenario.displaced.values() if not belongs_to_its_node(pod)]
    running = [pod for pod in evicted if not pod.metadata.deletion_timestamp]
    # A rollout's own verdict says whether the pods that it deletes come back.
    rolled = {pod.key for pod in queue.rollouts.deleted}
    moving = [pod for pod in running if pod.key not in rolled]
    pending = {pod.key for pod in moving if verdicts.get(pod.key) not in (Verdict.FITS, Verdict.UNDECIDED)}
    losses = [*_losses(moving, pending, evictions), *_local_volumes(moving, pending, queue), *_unsure(moving, queue)]
    # Whether each pod comes back, or None if that is undecided.
    returns = {pod.key: None if verdicts.get(pod.key) is Verdict.UNDECIDED else True for pod in running}
    returns |= {key: None for key, each in losses if each.code is not Code.TOLERATES_CORDON}
    returns |= dict.fromkeys([*pending, *(key for key, each in losses if each.is_certain)], False)
    local = set(_local_claims(before, scenario.drained))
    found: dict[NamespacedName, list[Obstacle]] = defaultdict(list)
    for key, obstacle in (*_refusals(evicted, before), *_budgets(running, returns, local, evictions), *losses):
        found[key].append(obstacle)
    return {pod.key: found[pod.key] for pod in evicted if pod.key in found}


def _refusals(pods: Sequence[Pod], before: Sequence[Object]) -> _Found:
    """kubectl looks at the pods that are being deleted too, and waits until each has gone."""
    nodes = (each for each in before if isinstance(each, Node))
    silent = {x.name for x in nodes if any((y.type, y.status) == ("Ready", "Unknown") for y in x.status.conditions)}
    for pod in pods:
        if not pod.controller:
            yield pod.key, NO_CONTROLLER
        if data := local_data(pod):
            yield pod.key, data
        if pod.spec.node_name in silent:
            message = "its node is unreachable, so it would stay Terminating until the Node is deleted or comes back"
            yield pod.key, Obstacle(Code.UNREACHABLE, message)


def _losses(pods: Sequence[Pod], pending: set[NamespacedName], evictions: Evictions) -> _Found:
    """The pods of a Job that fails are all lost, and not only the one that is too many."""
    evicted = Counter((pod.namespace, pod.controller) for pod in pods)
    for pod in (each for each in pods if each.controller):
        if obstacle := evictions.not_recreated(pod, evicted[pod.namespace, pod.controller] - 1, pending):
            yield pod.key, obstacle


def _local_volumes(pods: Sequence[Pod], pending: set[NamespacedName], queue: SchedulingQueue) -> _Found:
    listers, scenario = queue.planner.snapshot.listers, queue.planner.scenario
    others = [node for node in scenario.nodes if node.name not in scenario.drained]
    for pod in (each for each in pods if each.key in pending):
        for name in filter(None, (each.claim_name(pod.name) for each in pod.spec.volumes)):
            claim = listers.get(PersistentVolumeClaim, name, pod.namespace)
            volume = listers.get(PersistentVolume, claim.spec.volume_name) if claim else None
            where = volume.spec.node_affinity.required if volume and volume.spec.node_affinity else None
            if where and not any(selects(where, node) for node in others):
                yield pod.key, Obstacle(Code.LOCAL_VOLUME, f"no other node can reach the volume of its claim {name}")


def _unsure(pods: Sequence[Pod], queue: SchedulingQueue) -> _Found:
    """The pods that have a node in our plan, and may not get one like it."""
    snapshot = queue.planner.snapshot
    for pod in pods:
        node = snapshot.node_of.get(pod.key)
        if node and untolerated(node.node, with_sure_tolerations(node.pods[pod.key], snapshot.listers)):
            message = f"it needs a toleration for {node.name} that its controller's template lacks"
            yield pod.key, Obstacle(Code.NOT_RECREATED, message, is_certain=False)
        if pod.controller and pod.spec.tolerates(CORDON):
            message = "it tolerates a cordon, so its replacement may return to the drained node"
            yield pod.key, Obstacle(Code.TOLERATES_CORDON, message, is_certain=False)
    gangs = queue.gangs.gang_of if queue.gangs else {}
    single = [pod for pod in pods if pod.key not in gangs or len(gangs[pod.key].pods) == 1]
    message = "it gets no node if the pods are evicted in another order, and kubectl keeps to none"
    for key in pending_in_other_orders(queue.planner, single):
        yield key, Obstacle(Code.ORDER, message, is_certain=False)


def _local_claims(objects: Iterable[Object], nodes: set[str]) -> Iterator[NamespacedName]:
    for each in objects:
        allocation = each.status.allocation if isinstance(each, ResourceClaim) else None
        if allocation and only_node_of(allocation.node_selector) in nodes:
            yield each.key


def _budgets(
    pods: Sequence[Pod], returns: Mapping[NamespacedName, bool | None], local: set[NamespacedName], evictions: Evictions
) -> _Found:
    """kubectl repeats a refused eviction, so a budget stops it only once the pods that stay away have used it up."""
    members: dict[NamespacedName, list[Pod]] = defaultdict(list)
    for pod in pods:
        if obstacle := evictions.refusal(pod):
            yield pod.key, obstacle
        elif budget := evictions.budget_of(pod):
            members[budget.key].append(pod)
    for group in members.values():
        away = [pod for pod in group if not (pod.controller and returns[pod.key])]
        certain = sum(not pod.controller or returns[pod.key] is False for pod in away)
        for count, pod in enumerate(away):
            if obstacle := evictions.refusal(pod, count):
                yield pod.key, obstacle._replace(is_certain=bool(evictions.refusal(pod, certain - 1)))
        # Among like pods, the first to be evicted get what room there is. Among others, the order is chance.
        back = [pod for pod in group if pod.controller and returns[pod.key]]
        kinds = {(x.controller, *filter(None, (y.persistent_volume_claim for y in x.spec.volumes))) for x in group}
        if back and len(kinds) > 1 and (obstacle := evictions.refusal(back[0], len(away))):
            message = f"{obstacle.message}, if kubectl happens to evict those first"
            yield from ((pod.key, Obstacle(Code.BUDGET, message, is_certain=False)) for pod in back)
        yield from _shared_claims(back, local, evictions)


def _shared_claims(pods: Sequence[Pod], local: set[NamespacedName], evictions: Evictions) -> _Found:
    """A claim stays on its node until all its pods have gone, and their replacements wait for it."""
    earlier = Counter[NamespacedName]()
    for pod in pods:
        keys = [key for key in pod.claim_keys() if key in local]
        if keys and (obstacle := evictions.refusal(pod, earlier[key := max(keys, key=earlier.__getitem__)])):
            yield pod.key, obstacle._replace(message=f"{obstacle.message} while this one holds their claim {key[1]}")
        earlier.update(keys)
