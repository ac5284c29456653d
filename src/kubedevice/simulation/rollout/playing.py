"""All of a scenario's rollouts, which take their steps side by side."""

from collections.abc import Collection, Mapping, Sequence

from kubedevice.model.core import Pod
from kubedevice.model.meta import NamespacedName
from kubedevice.model.workloads import DaemonSet, StatefulSet
from kubedevice.simulation.rollout.controller import Controller
from kubedevice.simulation.rollout.daemon_set import DaemonSetController
from kubedevice.simulation.rollout.deployment import DeploymentController
from kubedevice.simulation.rollout.revisions import Rollout
from kubedevice.simulation.rollout.stateful_set import StatefulSetController
from kubedevice.simulation.workloads import WorkloadId

_CONTROLLERS: dict[type, type[Controller]] = {StatefulSet: StatefulSetController, DaemonSet: DaemonSetController}


class Rollouts:
    """The controllers, and the pods that they have created and deleted so far."""

    def __init__(self) -> None:
        self.controllers: dict[WorkloadId, Controller] = {}
        self.failing: Collection[NamespacedName] = ()
        """Set it before the start to the bound pods that, by the cluster's record, will neither start nor stop."""
        self.created: dict[NamespacedName, Pod] = {}
        """Without those that are deleted again. A StatefulSet's pod has its predecessor's name."""
        self.deleted: list[Pod] = []
        self._members: dict[NamespacedName, tuple[Pod, Controller]] = {}
        self._unsynced: dict[Controller, None] = {}

    def start(self, rollouts: Mapping[WorkloadId, Rollout], pods: Sequence[Pod]) -> None:
        """`pods` are all that the cluster has, ended ones included."""
        by_key = {pod.key: pod for pod in pods}
        taken = set(by_key)
        for key, rollout in rollouts.items():
            controller = _CONTROLLERS.get(type(rollout.workload), DeploymentController)(rollout, taken, self.failing)
            self.controllers[key], self._unsynced[controller] = controller, None
            for each in (*controller.replicas, *(pod.key for pod in rollout.leaving)):
                self._members[each] = by_key[each], controller

    @property
    def may_move(self) -> bool:
        """Whether a `sync` might do anything."""
        return bool(self._unsynced)

    def sync(self) -> tuple[list[Pod], list[Pod]]:
        """Takes one step of each rollout that may move. Returns the pods to delete, and those to create after that."""
        steps = {each: each.sync() for each in self._unsynced}
        self._unsynced = {each: None for each, step in steps.items() if step.deleted or step.created}
        deleted = [self._members.pop(key)[0] for step in steps.values() for key in step.deleted]
        self.deleted += deleted
        for pod in deleted:
            self.created.pop(pod.key, None)
        for controller, step in steps.items():
            for pod in step.created:
                self.created[pod.key], self._members[pod.key] = pod, (pod, controller)
        return deleted, [pod for step in steps.values() for pod in step.created]

    def moved(self, pod: Pod, node: str) -> None:
        """Notes that a pod has got a node, or with an empty name that it was preempted."""
        if pod.key in self._members:
            controller = self._members[pod.key][1]
            controller.moved(pod.key, node)
            self._unsynced[controller] = None

    def refused(self, pod: Pod) -> None:
        if pod.key in self._members:
            self._members[pod.key][1].has_waited = True
