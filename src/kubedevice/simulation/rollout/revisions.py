"""Sorts the pods that a workload has into those of its template and those of older ones."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kubedevice.model.core import Node, Pod, PodSpec
from kubedevice.model.meta import ObjectMeta
from kubedevice.model.names import stable_uid
from kubedevice.model.workloads import DaemonSet, Deployment, StatefulSet, Strategy, Workload
from kubedevice.scheduling.plugins.node_affinity import is_selected
from kubedevice.simulation.rollout.edits import could_have_made, is_same_template
from kubedevice.simulation.rollout.merging import kept_strategy, strategy_of
from kubedevice.simulation.workloads import (
    Expander,
    WorkloadId,
    as_copy,
    controller_of,
    daemon_spec,
    id_of,
    node_of,
    recreated,
    revision_of,
)


@dataclass(frozen=True, eq=False)
class Revision:
    """The pods that one template has made, and what a further one would be like."""

    metadata: ObjectMeta
    spec: PodSpec
    pods: Sequence[Pod]


@dataclass(frozen=True)
class Rollout:
    """A workload whose controller has pods to delete, because they are outdated or too many."""

    workload: Workload
    wanted: int
    new: Revision
    old: Sequence[Revision] = ()
    """The oldest first."""
    leaving: Sequence[Pod] = ()
    """The pods that go whatever the strategy: they are terminating, or on a node that a DaemonSet leaves."""
    nodes: Sequence[str] = ()
    """Where a DaemonSet wants a pod."""
    is_rescaled: bool = False
    """Whether `replicas` changes."""
    kept_strategy: Strategy | None = None
    """The strategy if applying keeps the stored amounts that the manifest leaves out, where that makes it another."""

    @property
    def strategy(self) -> Strategy:
        return strategy_of(self.workload)

    @property
    def is_held(self) -> bool:
        """Whether the controller leaves outdated pods alone until somebody acts."""
        return bool(self.workload.spec.paused) or self.strategy.type == "OnDelete"


def replicas_of(pods: Sequence[Pod]) -> int:
    """The `replicas` of a workload of which the input has only these pods."""
    return max(map(len, _by_revision(pods)))


def _by_revision(pods: Sequence[Pod]) -> list[list[Pod]]:
    """The oldest revision first. Where the pods have no dates, one that has nothing running is taken to be newer."""
    groups: dict[object, list[Pod]] = defaultdict(list)
    for pod in sorted(pods, key=lambda each: each.metadata.creation_timestamp):
        # Pods that were written by hand may lack the label of their revision.
        groups[revision_of(pod) or tuple(each.image for each in pod.spec.containers)].append(pod)

    def age(group: list[Pod]) -> tuple[str, bool]:
        dates = filter(None, (each.metadata.creation_timestamp for each in group))
        return min(dates, default=""), not any(each.spec.node_name for each in group)

    return sorted(groups.values(), key=age)


class RolloutFinder:
    """Finds what each workload's controller has to replace or to delete."""

    def __init__(self, expander: Expander, stored: Mapping[WorkloadId, Workload], nodes: Sequence[Node]) -> None:
        """`stored` has the workloads as the cluster has them, ReplicaSets included."""
        self._expander, self._stored, self._nodes = expander, stored, {each.name: each for each in nodes}

    def rollout(self, workload: Workload, is_applied: bool) -> Rollout | None:
        """None if the controller has only pods to add. A workload that `is_applied` comes from a manifest."""
        expander, key = self._expander, id_of(workload)
        pods, terminating = expander.pods_of(key), expander.terminating_pods_of(key)
        if not (pods or terminating) or workload.metadata.deletion_timestamp:
            return None
        groups = _by_revision([*pods, *terminating])
        updates = isinstance(workload, Deployment | StatefulSet | DaemonSet)
        current = self._current(workload, groups) if updates else [pod for each in groups for pod in each]
        old = [each for each in groups if each is not current] if updates else []
        if not old and not is_applied:
            return None
        nodes = expander.daemon_nodes(workload) if isinstance(workload, DaemonSet) else []
        wanted = len(nodes) if isinstance(workload, DaemonSet) else expander.wanted(workload)
        evicted = self._on_nodes_that_it_leaves(workload, pods) if isinstance(workload, DaemonSet) else []
        if not old and not evicted and not _has_surplus(workload, pods, wanted):
            return None
        gone = {pod.key for pod in (*terminating, *evicted)}
        revision = revision_of(current[0]) if current else stable_uid(*key, *map(revision_of, pods[:1]))[:8]
        spec = daemon_spec(workload) if isinstance(workload, DaemonSet) else workload.spec.template.spec
        new = Revision(expander.pod_metadata(workload, revision), spec, [x for x in current if x.key not in gone])
        stored = self._stored.get(key)
        count = stored.spec.replicas if stored else len(pods) if len(groups) == 1 else wanted
        outdated = [_old_revision(each[0], [x for x in each if x.key not in gone]) for each in old]
        kept = kept_strategy(workload, stored) if stored else None
        rollout = Rollout(workload, wanted, new, outdated, [*terminating, *evicted], nodes, count != wanted, kept)
        return rollout if is_applied or not rollout.is_held else None

    def _current(self, workload: Workload, groups: list[list[Pod]]) -> list[Pod]:
        """The group whose pods have the workload's template, by the best evidence that there is."""
        template, stored = workload.spec.template, self._stored.get(id_of(workload))
        is_edit = bool(stored and stored is not workload and not is_same_template(template, stored.spec.template))
        unknown = []
        for group in reversed(groups):
            owner = controller_of(group[0])
            if not (replica_set := self._stored.get(owner) if owner and owner[0] == "ReplicaSet" else None):
                unknown.append(group)
            elif is_same_template(
                stored.spec.template if stored and not is_edit else template, replica_set.spec.template
            ):
                return group
        alike = [each for each in unknown if could_have_made(workload, each[0])]
        if not stored:
            return next(iter(alike), [])
        # The pods of the stored template are current unless this is an edit. If it is, it may be a rollback.
        latest = _of_stored_template(stored, unknown) if len(unknown) == len(groups) else []
        if not is_edit:
            return latest if len(unknown) == len(groups) else next(iter(alike), [])
        return next((each for each in alike if each is not latest and not could_have_made(stored, each[0])), [])

    def _on_nodes_that_it_leaves(self, workload: DaemonSet, pods: Sequence[Pod]) -> list[Pod]:
        spec = daemon_spec(workload)

        def may_stay(node: Node) -> bool:
            evicting = (each for each in node.spec.taints if each.effect == "NoExecute")
            return is_selected(node, spec) and all(map(spec.tolerates, evicting))

        return [pod for pod in pods if (node := self._nodes.get(node_of(pod))) and not may_stay(node)]


def _of_stored_template(stored: Workload, groups: list[list[Pod]]) -> list[Pod]:
    """Among groups with the newest first, the one that the stored template has made."""
    status = stored.status
    if status.update_revision:
        return next((each for each in groups if revision_of(each[0]) == status.update_revision), [])
    if status.current_number_scheduled and not status.updated_number_scheduled:
        return []
    return next((each for each in groups if could_have_made(stored, each[0])), groups[0])


def _has_surplus(workload: Workload, pods: Sequence[Pod], wanted: int) -> bool:
    if isinstance(workload, StatefulSet):
        start = workload.spec.ordinals.start
        return any(not start <= ordinal_of(each.name) < start + wanted for each in pods if ordinal_of(each.name) >= 0)
    return len(pods) > wanted and not isinstance(workload, DaemonSet)


def ordinal_of(name: str) -> int:
    """The number at the end of the name of a StatefulSet's pod, or -1."""
    suffix = name.rpartition("-")[2]
    return int(suffix) if suffix.isdecimal() else -1


def _old_revision(model: Pod, pods: Sequence[Pod]) -> Revision:
    copy = as_copy(recreated(model))
    return Revision(copy.metadata, copy.spec, pods)
