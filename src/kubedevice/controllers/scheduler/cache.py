"""The scheduler's cache. It runs ahead of the informers, so that no device is given out twice."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TypeVar

from msgspec.structs import replace

from kubedevice.allocator import Inventory
from kubedevice.controllers.context import ControllerContext
from kubedevice.controllers.pods import is_ready
from kubedevice.model.claims import Allocation, ResourceClaim
from kubedevice.model.core import Namespace, Node, Pod
from kubedevice.model.kinds import STORAGE_KINDS
from kubedevice.model.meta import NamespacedName, Object
from kubedevice.model.policy import PodDisruptionBudget, Service
from kubedevice.model.slices import DeviceClass, DeviceTaintRule, ResourceSlice
from kubedevice.model.storage import PersistentVolume, PersistentVolumeClaim
from kubedevice.model.workloads import ReplicaSet, StatefulSet, Workload
from kubedevice.scheduling.framework import Framework, TakesLong
from kubedevice.scheduling.outcome import Outcome
from kubedevice.scheduling.snapshot import Snapshot
from kubedevice.system.tasks import in_daemon_thread

T = TypeVar("T")
_ObjectId = tuple[type[Object], str, str]
"""Kind, name and namespace."""

_LISTED: tuple[type[Object], ...] = (
    Namespace,
    Service,
    PodDisruptionBudget,
    ReplicaSet,
    StatefulSet,
    *(each.type for each in STORAGE_KINDS),
)
"""The kinds that the plugins get from the listers."""
_READ_AFRESH = (ReplicaSet, StatefulSet, PersistentVolume, PersistentVolumeClaim)
"""Those that can be stored in a snapshot that is in use. Any other change takes a new one."""


class SchedulerCache:
    """The pods and claims as the scheduler knows or assumes them, and the framework that decides over them.

    A change reaches the snapshot only when that is next consulted, since a search may be reading it. Hold the
    context's `scheduling_cycle` to consult it, and until the answer is assumed here.
    """

    def __init__(self, context: ControllerContext, requeue: Callable[[], None]) -> None:
        """`requeue` hears of each change after which a refused pod might fit."""
        self.claims: dict[NamespacedName, ResourceClaim] = {}
        self.pods: dict[NamespacedName, tuple[Pod, str]] = {}
        """The pods that are bound or about to be, each with its node."""
        self._context, self._requeue = context, requeue
        self._assumed: dict[NamespacedName, Allocation] = {}
        self._framework: Framework | None = None
        self._outdated = True
        self._changed_claims: set[NamespacedName] = set()
        self._changed_pods: set[NamespacedName] = set()
        self._changed_objects: dict[_ObjectId, Object | None] = {}
        self._assumed_objects: dict[_ObjectId, Object] = {}
        watched = _LISTED if context.profile.follows_updates else ()
        self._stored = {kind: context.informers.informer(kind).objects for kind in watched}
        waiting = (pod for pod in context.expected_pods.values() if not pod.spec.node_name)
        self._nominated = {pod.key: pod for pod in waiting if pod.status.nominated_node_name}
        self._kept_room: dict[NamespacedName, Pod] = {}
        """The nominations as the snapshot has them."""
        self._configuration = context.scheduler_configuration or context.configuration
        for kind in watched:
            context.informers.subscribe(kind, self._listed_changed)
        context.informers.subscribe(Node, self._source_changed)
        context.informers.subscribe(ResourceSlice, self._source_changed)
        context.informers.subscribe(DeviceClass, self._source_changed)
        context.informers.subscribe(DeviceTaintRule, self._source_changed)
        context.informers.subscribe(ResourceClaim, self._claim_changed)
        context.informers.subscribe(Pod, self._pod_changed)

    async def schedule_pod(self, pod: Pod, claims: Mapping[str, ResourceClaim]) -> Outcome:
        """Decides on a pod, if possible in a hurry: most decisions cost less than a thread does."""
        if not self._outdated:
            with suppress(TakesLong):
                return self._snapshot_update()().schedule_pod(pod, claims, hurry=True)
        return await self.consult(lambda framework: framework.schedule_pod(pod, claims))

    async def consult(self, question: Callable[[Framework], T]) -> T:
        """Asks the framework a question. That takes a thread, so that the API server goes on answering."""
        current = self._snapshot_update()

        def answer() -> T:
            self._framework = current()
            return question(self._framework)

        return await in_daemon_thread(answer, "scheduler")

    def assume_pod(self, pod: Pod, node_name: str) -> None:
        self.pods[pod.key] = pod, node_name
        self._nominated.pop(pod.key, None)
        self._changed_pods.add(pod.key)

    def nominate(self, pod: Pod, node_name: str) -> None:
        """Keeps room on the node for a pending pod. With no node, it keeps none."""
        before = self._nominated.get(pod.key)
        if node_name == (before.status.nominated_node_name if before else ""):
            return
        if node_name:
            self._nominated[pod.key] = replace(pod, status=replace(pod.status, nominated_node_name=node_name))
        else:
            del self._nominated[pod.key]
        self._changed_pods.add(pod.key)
        self._requeue()

    def assume_object(self, obj: Object) -> Object | None:
        """The plugins see this in place of the stored object, until `forget_object`. Returns what they last saw."""
        self._assumed_objects[_id_of(obj)] = self._changed_objects[_id_of(obj)] = obj
        return self._context.listers.get(*_id_of(obj))

    def forget_object(self, obj: Object) -> None:
        if self._assumed_objects.get(_id_of(obj)) is obj:
            del self._assumed_objects[_id_of(obj)]
            self._listed_changed(obj, self._stored[type(obj)].get(obj.key))

    def forget_pod(self, key: NamespacedName) -> None:
        if self.pods.pop(key, None):
            self._changed_pods.add(key)
            self._requeue()

    def assume_claim(self, claim: NamespacedName, allocation: Allocation) -> None:
        """The devices are taken until `forget_claim`, by when the claim has them or never will."""
        self._assumed[claim] = allocation
        self._changed_claims.add(claim)

    def forget_claim(self, claim: NamespacedName) -> None:
        if (assumed := self._assumed.pop(claim, None)) and assumed != self._allocation(claim):
            self._changed_claims.add(claim)
            self._requeue()

    def update_claim(self, claim: ResourceClaim) -> ResourceClaim:
        """Notes the server's reply to a write, unless the claim has gone since."""
        if claim.key in self.claims:
            self.add_claim(claim)
        return claim

    def add_claim(self, claim: ResourceClaim) -> ResourceClaim:
        known = self.claims.get(claim.key)
        if known is None or int(known.metadata.resource_version) < int(claim.metadata.resource_version):
            self.claims[claim.key] = claim
            self._allocation_changed(claim.key, known.status.allocation if known else None)
        return claim

    def _claim_changed(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        if new:
            self.add_claim(new)
        elif old and (known := self.claims.get(old.key)) and known.metadata.uid == old.metadata.uid:
            del self.claims[old.key]
            self._allocation_changed(old.key, known.status.allocation)

    def _allocation_changed(self, key: NamespacedName, before: Allocation | None) -> None:
        if before != self._allocation(key):
            self._changed_claims.add(key)
            if before:
                self._requeue()

    def _allocation(self, key: NamespacedName) -> Allocation | None:
        claim = self.claims.get(key)
        return (claim.status.allocation if claim else None) or self._assumed.get(key)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if not new or new.is_done:
            if old:
                self.forget_pod(old.key)
                self.nominate(old, "")
        elif new.spec.node_name:
            self._bound_pod_changed(new)
        elif new.status.nominated_node_name != (old.status.nominated_node_name if old else ""):
            self.nominate(new, "" if new.key in self.pods else new.status.nominated_node_name)

    def _bound_pod_changed(self, pod: Pod) -> None:
        known, node_name = self.pods.get(pod.key, (None, ""))
        follows_updates = self._context.profile.follows_updates
        if not known or node_name != pod.spec.node_name:
            self.assume_pod(
                pod if follows_updates else self._context.expected_pods.get(pod.key, pod), pod.spec.node_name
            )
        elif follows_updates and _for_filters(known) != _for_filters(pod):
            self.assume_pod(pod, node_name)
            self._requeue()
        elif follows_updates and _for_preemption(known) != _for_preemption(pod):
            self.assume_pod(pod, node_name)

    def _listed_changed(self, old: Object | None, new: Object | None) -> None:
        if old and new and _what_matters(old) == _what_matters(new):
            return
        if (obj := new or old) and _id_of(obj) not in self._assumed_objects:
            self._changed_objects[_id_of(obj)] = new
            if not isinstance(obj, Workload):  # which only says what to spread its own pods among
                self._outdated |= not isinstance(new, _READ_AFRESH)
                self._requeue()

    def _source_changed(self, old: Object | None, new: Object | None) -> None:
        if not old or not new or _what_matters(old) != _what_matters(new):
            self._outdated = True
            self._requeue()

    def _snapshot_update(self) -> Callable[[], Framework]:
        """Copies what has changed, and leaves the work of applying it to the caller's thread."""
        kept = None if self._outdated else self._framework
        claim_keys = self._changed_claims if kept else [*self.claims, *self._assumed]
        allocations = {key: self._allocation(key) for key in claim_keys}
        pod_keys = self._changed_pods if kept else [*self.pods, *self._nominated]
        pods = {key: (self.pods.get(key), self._nominated.get(key)) for key in pod_keys}
        objects, listers = self._changed_objects, self._context.listers
        kept_room = self._kept_room = self._kept_room if kept else {}
        starting_point: Callable[[], Framework] = (lambda: kept) if kept else self._snapshot_rebuild()
        self._outdated, self._changed_claims, self._changed_pods, self._changed_objects = False, set(), set(), {}

        def update() -> Framework:
            for where, obj in objects.items():
                if kept and obj:
                    kept.snapshot.update(obj)
                else:
                    listers.put(*where, obj)
            framework = starting_point()
            snapshot = framework.snapshot
            for key, allocation in allocations.items():
                snapshot.set_allocation(key, allocation)
            for key, (place, nominated) in pods.items():
                snapshot.remove_pod(key)
                if before := kept_room.pop(key, None):
                    snapshot.nominate(before, keep_room=False)
                if place:
                    snapshot.add_pod(*place)
                elif nominated:
                    snapshot.nominate(kept_room.setdefault(key, nominated))
            return framework

        return update

    def _snapshot_rebuild(self) -> Callable[[], Framework]:
        context = self._context
        nodes, slices = list(context.informers.nodes.objects.values()), list(context.informers.slices.objects.values())
        classes = list(context.informers.classes.objects.values())
        rules = context.taint_rules()

        def rebuild() -> Framework:
            snapshot = Snapshot(
                Inventory(nodes, slices, classes, rules, self._configuration), self.claims, context.listers
            )
            return Framework(snapshot, context.budget)

        return rebuild


def _id_of(obj: Object) -> _ObjectId:
    return type(obj), obj.name, obj.namespace


def _for_filters(pod: Pod) -> object:
    return pod.metadata.labels, bool(pod.metadata.deletion_timestamp)


def _for_preemption(pod: Pod) -> object:
    return pod.status.start_time, is_ready(pod)


def _what_matters(obj: Object) -> object:
    if isinstance(obj, Node):
        status = obj.status
        return (
            obj.spec,
            obj.metadata.labels,
            status.allocatable or status.capacity,
            status.images,
            status.declared_features,
        )
    if isinstance(obj, ResourceSlice | DeviceClass | DeviceTaintRule):
        return obj.spec
    if isinstance(obj, Workload):
        return obj.spec.selector
    return replace(obj, metadata=replace(obj.metadata, resource_version="", managed_fields=()))
