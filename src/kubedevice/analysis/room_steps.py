"""Puts the steps of `--make-room` in order: when each node is closed and opened, and what is waited for in between."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from kubedevice.analysis.answers import Step
from kubedevice.analysis.room_shell import Selection, Shell
from kubedevice.model.core import Pod
from kubedevice.model.meta import NamespacedName
from kubedevice.model.names import stable_uid
from kubedevice.model.phrases import counted, some
from kubedevice.scheduling.claims import owns
from kubedevice.scheduling.snapshot import NodeSet, union
from kubedevice.simulation.make_room.movable import Group, Movable
from kubedevice.simulation.make_room.simulator import Simulator
from kubedevice.simulation.make_room.steering import Stage, Steering
from kubedevice.simulation.workloads import JOB_LABELS, TEMPLATE_HASH

_OWNER_LABELS = (TEMPLATE_HASH, *reversed(JOB_LABELS))
"""Each selects a pod's replacement, whatever labels the pod itself has been given since it was created."""
_GENERATED_LABELS = (TEMPLATE_HASH, "controller-revision-hash", "controller-uid", "batch.kubernetes.io/controller-uid")
"""We cannot foretell their values for a workload that is yet to be created."""


def _replacements(pods: Sequence[Pod], movable: Movable) -> Iterator[Selection]:
    """Those of each controller. A StatefulSet's has the name of its pod."""
    by_labels = defaultdict(list)
    for pod in pods:
        if pod.controller and pod.controller.kind == "StatefulSet":
            yield Selection(f"the replacement of {pod.full_name}", 1, pod.namespace, {}, pod.name)
        else:
            labels, stated = pod.metadata.labels, movable.labels_of_replacement(pod)
            own = next((((key, labels[key]),) for key in _OWNER_LABELS if key in labels), tuple(sorted(stated.items())))
            by_labels[own].append(pod.full_name)
    for own, names in by_labels.items():
        yield Selection(f"the replacement of {some(names)}", len(names), pods[0].namespace, dict(own))


def _new_pods(kind: str, name: str, pods: Sequence[Pod]) -> Selection:
    """Those of an object that is yet to be created."""
    first, title = pods[0], f"the {kind} {pods[0].namespace}/{name}"
    if kind == "Pod" and not first.metadata.generate_name:
        return Selection(title, 1, first.namespace, {}, name)
    unknown = (*_GENERATED_LABELS, *(JOB_LABELS if kind == "CronJob" else ()))
    labels = {
        key: value
        for key, value in first.metadata.labels.items()
        if key not in unknown and all(pod.metadata.labels.get(key) == value for pod in pods)
    }
    return Selection(f"{counted(len(pods), 'pod')} of {title}", len(pods), first.namespace, labels)


def _by_namespace(keys: Iterable[NamespacedName]) -> Iterable[tuple[str, list[str]]]:
    names = defaultdict(list)
    for namespace, name in keys:
        names[namespace].append(name)
    return names.items()


class Steps:
    """Give it each stage in turn, once that stage's move has been made in the cluster."""

    def __init__(self, simulator: Simulator, movable: Movable, steering: Steering, kubectl: Sequence[str]) -> None:
        self._snapshot, self._scenario, self._movable = simulator.snapshot, simulator.planner.scenario, movable
        self._simulator, self._left = simulator, list(steering.stages)
        self._reserved = steering.reserved | union(each.opened for each in self._left if each.is_contested)
        self._untouched = union(each.bit for each in self._snapshot.nodes.values() if each.node.spec.unschedulable)
        """Somebody else has cordoned those."""
        # A toleration outlasts the steps, and must not let its pod into the room that later ones make.
        self._shell = Shell(kubectl, stable_uid(*(pod.metadata.uid for each in self._left for pod in each.pods))[:8])
        self._steps: list[Step] = []
        self._cordoned = self._tainted = self._ever_cordoned = self._ever_tainted = 0
        self._cordon(self._reserved | (self._left[0].closed if self._left[0].move else 0))
        for pod, node in steering.terminating:
            self._await_end([pod], node, (key for key in pod.claim_keys() if self._is_owned(key, [pod])))
        nodes = self._names(union(steering.fit_already.values()))
        for namespace, names in _by_namespace(steering.fit_already):
            self._steps.append(self._shell.check_not_on(namespace, names, nodes))

    def add(self, stage: Stage) -> None:
        self._left.pop(0)
        awaited = union(each.opened for each in self._left if each.opened > 0)
        held = self._tainted | stage.opened
        self._cordon(stage.closed | (self._reserved & awaited & ~held))
        if stage.move:
            self._move(stage, stage.move.group, stage.move.to.bit)
        else:
            is_over = not any(each.closed or each.is_contested for each in (stage, *self._left))
            self._open(-1 if is_over and not self._reserved & ~stage.opened else stage.opened, stage.is_contested)
            self._arrive(stage)

    def finished(self) -> tuple[Step, ...]:
        self._open(-1, is_contested=False)
        return self._shell.prologue(self._names(self._ever_cordoned), self._names(self._ever_tainted)), *self._steps

    def _names(self, nodes: NodeSet) -> list[str]:
        return [node.name for node in self._snapshot.nodes_in(nodes)]

    def _on_nodes(self, step: Callable[[Sequence[str]], Step], nodes: NodeSet) -> None:
        if names := self._names(nodes):
            self._steps.append(step(names))

    def _cordon(self, nodes: NodeSet) -> None:
        self._on_nodes(self._shell.cordon, new := nodes & ~self._cordoned & ~self._untouched)
        self._cordoned |= new
        self._ever_cordoned |= new

    def _open(self, nodes: NodeSet, is_contested: bool) -> None:
        """Opens the nodes to all pods, or only to those with the toleration."""
        if is_contested:
            self._on_nodes(self._shell.taint, nodes & ~self._tainted)
            self._tainted |= nodes
            self._ever_tainted |= nodes
        else:
            self._on_nodes(self._shell.untaint, nodes & self._tainted)
            self._tainted &= ~nodes
        self._on_nodes(self._shell.uncordon, nodes & self._cordoned)
        self._cordoned &= ~nodes

    def _move(self, stage: Stage, group: Group, to: NodeSet) -> None:
        """A replacement may be created while its pod is still ending, so its own node opens only once that has gone."""
        shell, stays, replacements = self._shell, to == group.node.bit, list(_replacements(group.pods, self._movable))
        if stays:
            self._cordon(to)
        else:
            self._open(stage.opened, stage.is_contested)
        self._steps += (shell.note_pods(replacements), *map(shell.evict, group.pods))
        # A replacement allocates a claim that it names again, unless its node is still closed.
        claims = (key for key in self._movable.claims_freed_by(group) if stays or self._is_owned(key, group.pods))
        self._await_end(group.pods, group.node.name, claims)
        if stays:
            self._open(stage.opened, stage.is_contested)
        for each in replacements if stage.is_contested else ():
            self._steps += (shell.wait_for_unbound(each), shell.tolerate_found(group.pods[0]))
        self._steps += (
            shell.wait_for_bound(each, "" if stage.is_free else self._names(to)[0]) for each in replacements
        )

    def _is_owned(self, claim: NamespacedName, pods: Sequence[Pod]) -> bool:
        return claim in self._snapshot.claims and any(owns(pod, self._snapshot.claims[claim]) for pod in pods)

    def _await_end(self, pods: Sequence[Pod], node: str, claims: Iterable[NamespacedName]) -> None:
        self._steps += (self._shell.wait_for_end(pod, node) for pod in pods)
        self._steps += map(self._shell.wait_for_deallocation, claims)

    def _arrive(self, stage: Stage) -> None:
        stored = [pod for pod in stage.pods if pod.metadata.resource_version]
        if new := [pod for pod in stage.pods if not pod.metadata.resource_version]:
            self._create(new, stage.is_contested)
        self._steps += map(self._shell.tolerate, stored if stage.is_contested else ())
        self._steps += (self._shell.wait_for_scheduled(*each) for each in _by_namespace(pod.key for pod in stored))

    def _create(self, pods: Sequence[Pod], is_contested: bool) -> None:
        """Asks for the pods' manifests to be applied, and waits for the pods unless nothing is left to do."""
        shell, scenario, by_object = self._shell, self._scenario, defaultdict(list)
        for pod in pods:
            workload = scenario.made_by.get(pod.key)
            by_object[scenario.top_of(workload) if workload else ("Pod", *pod.key)].append(pod)
        selections = [_new_pods(kind, name, own) for (kind, _, name), own in by_object.items()]
        # A queue reads a gang's tolerations before any patch could come.
        can_patch = all(each.name for each in selections) and not any(map(self._simulator.gang_of, pods))
        what = " and ".join(f"the {kind} {namespace}/{name}" for kind, namespace, name in by_object)
        create = shell.create(what, with_toleration=is_contested and not can_patch)
        if not (self._left or self._cordoned or self._tainted):
            self._steps.append(create)
            return
        self._steps += (shell.note_pods(selections, only_bound=True), create)
        for pod, each in zip(pods, selections, strict=True) if is_contested and can_patch else ():
            self._steps += (shell.wait_for_unbound(each, is_by_hand=True), shell.tolerate(pod))
        self._steps += (shell.wait_for_bound(each, is_by_hand=True) for each in selections)
