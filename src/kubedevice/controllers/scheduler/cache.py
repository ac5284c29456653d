"""The scheduler's cache. It runs ahead of the informers, so that no device is given out twice."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TypeVar

from kubedevice.allocator import Inventory
from kubedevice.controllers.context import ControllerContext
from kubedevice.model.claims import Allocation, ResourceClaim
from kubedevice.model.core import Node, Pod
from kubedevice.model.meta import NamespacedName
from kubedevice.model.releases import EXTENDED_RESOURCE, TAINTS
from kubedevice.model.slices import DeviceClass, DeviceTaintRule, ResourceSlice
from kubedevice.scheduling.framework import Framework, TakesLong
from kubedevice.scheduling.outcome import Outcome
from kubedevice.scheduling.snapshot import Snapshot
from kubedevice.system.tasks import in_daemon_thread

T = TypeVar("T")
_Source = Node | ResourceSlice | DeviceClass | DeviceTaintRule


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
        if pod.key not in self.pods or self.pods[pod.key][1] != node_name:
            self.pods[pod.key] = pod, node_name
            self._changed_pods.add(pod.key)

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
        if new and not new.is_done:
            if new.spec.node_name:
                self.assume_pod(new, new.spec.node_name)
        elif old:
            self.forget_pod(old.key)

    def _source_changed(self, old: _Source | None, new: _Source | None) -> None:
        if not old or not new or _what_matters(old) != _what_matters(new):
            self._outdated = True
            self._requeue()

    def _snapshot_update(self) -> Callable[[], Framework]:
        """Copies what has changed, and leaves the work of applying it to the caller's thread."""
        kept = None if self._outdated else self._framework
        claim_keys = self._changed_claims if kept else [*self.claims, *self._assumed]
        allocations = {key: self._allocation(key) for key in claim_keys}
        pods = {key: self.pods.get(key) for key in (self._changed_pods if kept else self.pods)}
        starting_point: Callable[[], Framework] = (lambda: kept) if kept else self._snapshot_rebuild()
        self._outdated, self._changed_claims, self._changed_pods = False, set(), set()

        def update() -> Framework:
            framework = starting_point()
            snapshot = framework.snapshot
            for key, allocation in allocations.items():
                snapshot.set_allocation(key, allocation)
            for key, place in pods.items():
                snapshot.remove_pod(key)
                if place:
                    snapshot.add_pod(*place)
            return framework

        return update

    def _snapshot_rebuild(self) -> Callable[[], Framework]:
        context = self._context
        nodes, slices = list(context.informers.nodes.objects.values()), list(context.informers.slices.objects.values())
        classes = list(context.informers.classes.objects.values())
        rules = list(context.informers.rules.objects.values()) if context.has(TAINTS) else []

        def rebuild() -> Framework:
            snapshot = Snapshot(Inventory(nodes, slices, classes, rules), self.claims)
            if not context.has(EXTENDED_RESOURCE):
                snapshot.classes = {}
            return Framework(snapshot, context.budget)

        return rebuild


def _what_matters(obj: _Source) -> object:
    if isinstance(obj, Node):
        return obj.spec, obj.metadata.labels, obj.status.allocatable or obj.status.capacity
    return obj.spec
