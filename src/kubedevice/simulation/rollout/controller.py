"""What the controllers of all kinds of workload share: their pods, and the step that one sync decides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from itertools import count

from msgspec.structs import replace

from kubedevice.model.core import Pod, PodSpec
from kubedevice.model.meta import NamespacedName
from kubedevice.model.names import stable_uid
from kubedevice.simulation.rollout.revisions import Revision, Rollout
from kubedevice.simulation.workloads import named_pod, requesting_its_node


@dataclass
class Step:
    """The pods that are gone by the end of one sync, and those that are created then."""

    deleted: list[NamespacedName] = field(default_factory=list)
    created: list[Pod] = field(default_factory=list)


@dataclass(eq=False)
class Replica:
    """One of the workload's pods."""

    pod: Pod
    revision: Revision
    node: str = ""
    """Empty while it is pending, or while admission refuses it."""


def scaled(amount: int | str | None, default: int | str, total: int, rounding: Callable[[float], int]) -> int:
    """A `maxSurge` or `maxUnavailable` as a number of pods."""
    amount = default if amount is None else amount
    if isinstance(amount, int):
        return max(0, amount)
    percent = amount.removesuffix("%")
    return rounding(total * int(percent[:9]) / 100) if percent.isdecimal() else 0


def _is_ready(pod: Pod) -> bool:
    """A pod that was written by hand need not say that it is."""
    is_unready = any(each.type == "Ready" and each.status != "True" for each in pod.status.conditions)
    return pod.status.phase in ("", "Running") and not is_unready


class Controller(ABC):
    """Plays one rollout. It is told where its pods go, and says in `sync` what it does next.

    A pod of the new revision is ready once it has a node, unless the cluster has a record against it or the rollout is
    past its deadline. An old pod that is not ready stays so.
    """

    def __init__(self, rollout: Rollout, taken: set[NamespacedName], failing: Collection[NamespacedName]) -> None:
        """`taken` has the names of all pods, and gains those of new ones. The `failing` pods never start or stop."""
        self.rollout, self._taken = rollout, taken
        self.replicas: dict[NamespacedName, Replica] = {}
        self.deleted: list[str] = []
        """The names of the pods that the workload had at first, and has no longer."""
        self.has_waited = False
        """Whether one of its pods has ever been refused."""
        revisions = (*rollout.old, rollout.new)
        self._ready: dict[Revision, dict[NamespacedName, Replica]] = {each: {} for each in revisions}
        self._unready: dict[Revision, dict[NamespacedName, Replica]] = {each: {} for each in revisions}
        self._given = {pod.key for each in revisions for pod in each.pods}
        self._names, self._serials, self._step = self._free_names(), count(), Step()
        self._is_blocked = any(x.metadata.deletion_timestamp and x.key in failing for x in rollout.leaving)
        if not self._is_blocked:
            self._step.deleted += (pod.key for pod in rollout.leaving)
            self.deleted += (pod.name for pod in rollout.leaving)
        self.set_up()
        is_overdue = any(each.reason == "ProgressDeadlineExceeded" for each in rollout.workload.status.conditions)
        for revision in revisions:
            for pod in revision.pods:
                is_ready = pod.key not in failing and (_is_ready(pod) or (revision is rollout.new and not is_overdue))
                self._add(Replica(pod, revision, pod.spec.node_name), is_ready and bool(pod.spec.node_name))

    @abstractmethod
    def set_up(self) -> None:
        """Makes the state of the kind, before any replica is added."""

    @abstractmethod
    def _reconcile(self) -> None:
        """Calls `_create` and `_delete` for all that can be done without waiting for a pod."""

    def sync(self) -> Step:
        if not self._is_blocked:
            self._reconcile()
        step, self._step = self._step, Step()
        return step

    def moved(self, key: NamespacedName, node: str) -> None:
        """Notes that a pod has got a node, or with an empty name that it was preempted."""
        if (replica := self.replicas.get(key)) and replica.node != node:
            self._remove(replica)
            self._add(Replica(replica.pod, replica.revision, node), bool(node))

    def outdated(self) -> list[Replica]:
        """The pods that are still to be replaced or deleted."""
        return [each for each in self.replicas.values() if each.revision is not self.rollout.new]

    def unready(self) -> list[Replica]:
        return [each for group in self._unready.values() for each in group.values()]

    def kept(self) -> list[Replica]:
        """The pods that count towards those that the workload wants."""
        outdated = set() if self.rollout.is_held else set(self.outdated())
        return [each for each in self.replicas.values() if each not in outdated]

    def is_complete(self) -> bool:
        return sum(map(self._is_ready, self.kept())) >= self.rollout.wanted and not self.outdated()

    def _size(self, revision: Revision) -> int:
        return len(self._ready[revision]) + len(self._unready[revision])

    def _is_ready(self, replica: Replica) -> bool:
        return replica.pod.key in self._ready[replica.revision]

    def _add(self, replica: Replica, is_ready: bool) -> None:
        self.replicas[replica.pod.key] = replica
        (self._ready if is_ready else self._unready)[replica.revision][replica.pod.key] = replica

    def _remove(self, replica: Replica) -> None:
        del self.replicas[replica.pod.key]
        del (self._ready if self._is_ready(replica) else self._unready)[replica.revision][replica.pod.key]

    def _create(self, revision: Revision, name: str = "", spec: PodSpec | None = None) -> None:
        spec = requesting_its_node(spec or revision.spec)
        pod = named_pod(revision.metadata, spec, name or next(self._names), self.rollout.workload)
        uid = stable_uid("Pod", *pod.key, "rollout", str(next(self._serials)))
        pod = replace(pod, metadata=replace(pod.metadata, uid=uid))
        self._add(Replica(pod, revision), False)
        self._step.created.append(pod)

    def _delete(self, replica: Replica, among: list[NamespacedName] | None = None) -> None:
        """Its key goes to `among`, which is this step's deletions unless the caller keeps it for a later one."""
        key = replica.pod.key
        self._remove(replica)
        (self._step.deleted if among is None else among).append(key)
        if key in self._given:
            self._given.remove(key)
            self.deleted.append(replica.pod.name)

    def _free_names(self) -> Iterator[str]:
        workload = self.rollout.workload
        for ordinal in count():
            if (key := (workload.namespace, f"{workload.name}-{ordinal}")) not in self._taken:
                self._taken.add(key)
                yield key[1]
