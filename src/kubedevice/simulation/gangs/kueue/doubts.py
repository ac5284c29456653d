"""What else in Kueue could overturn an answer that quota and room have given."""

from collections import defaultdict
from collections.abc import Iterator

from kubedevice.model.custom.kueue import ClusterQueue, Configuration, LocalQueue, ResourceFlavor, Workload
from kubedevice.model.meta import NamespacedName
from kubedevice.scheduling.gang import Gang
from kubedevice.scheduling.listers import Listers
from kubedevice.simulation.gangs.kueue.jobs import Queued
from kubedevice.simulation.gangs.kueue.queues import Queue, configuration_of
from kubedevice.simulation.gangs.kueue.usage import Quota, is_holding
from kubedevice.simulation.scenario import Scenario

_DEFAULT_GATES = {
    **dict.fromkeys(("TopologyAwareScheduling", "TASProfileMixed", "TASMultiLayerTopology"), True),
    **dict.fromkeys(("FlavorFungibility", "PartialAdmission", "TASHandleOverlappingFlavors"), True),
    **dict.fromkeys(("KueueDRAIntegration", "KueueDRAIntegrationExtendedResource", "QuotaCheckStrategy"), True),
    **dict.fromkeys(("TASBalancedPlacement", "TASRespectNodeAffinityPreferred", "SchedulerLibraryIntegration"), False),
    "ConcurrentAdmission": False,
}
"""Those of Kueue's feature gates that bear on what we answer."""


class Doubts:
    """Knows Kueue's configuration, and the stored Workloads that wait."""

    def __init__(self, scenario: Scenario, listers: Listers) -> None:
        self._listers, self._configuration = listers, configuration_of(listers) or Configuration()
        self._waiting: dict[str, list[Workload]] = defaultdict(list)
        """By ClusterQueue."""
        self._by_owner: dict[tuple[str, str, str], Workload] = {}
        for each in (x for x in listers.list(Workload) if x.condition("Finished").status != "True"):
            self._by_owner |= {(each.namespace, x.kind, x.name): each for x in each.metadata.owner_references}
            local = listers.get(LocalQueue, each.spec.queue_name, each.namespace)
            if local and local.spec.stop_policy == "None" and each.spec.active and not each.status.admission:
                self._waiting[local.spec.cluster_queue].append(each)
        edited = any(isinstance(each, ClusterQueue | LocalQueue | ResourceFlavor) for each in scenario.replaced)
        self._has_changed = edited or len({bool(each.metadata.resource_version) for each in scenario.nodes}) > 1
        """Whether the input gives the waiting Workloads a chance that they have not had."""

    def of_refusal(self, gang: Gang, queue: Queue) -> str:
        for each in filter(is_holding, self._own(gang).values()):
            return f"its own Workload {each.name} holds quota, and we do not model how Kueue replaces that"
        return next(self._of_any_answer(queue), "")

    def of_admission(self, gang: Gang, queue: Queue, priority: int, quota: Quota) -> str:
        return next(self._of_admission(gang, queue, priority, {flavor for flavor, _ in quota}), "")

    def _own(self, gang: Gang) -> dict[NamespacedName, Workload]:
        job: Queued = gang.details
        return {x.key: x for owner in job.owners if (x := self._by_owner.get((gang.namespace, *owner)))}

    def _of_any_answer(self, queue: Queue) -> Iterator[str]:
        for gate, is_on in self._configuration.feature_gates.items():
            if _DEFAULT_GATES.get(gate, is_on) != is_on:
                yield f"Kueue runs with {gate}={str(is_on).lower()}, which we do not model"
        # A check may add nodes, or send the job to another cluster, before any domain is assigned.
        for rule in queue.cluster_queue.spec.admission_checks_strategy.admission_checks if queue.levels else ():
            yield f'{queue} has the admission check "{rule.name}", which may find it other nodes'

    def _of_admission(self, gang: Gang, queue: Queue, priority: int, flavors: set[str]) -> Iterator[str]:
        spec = queue.cluster_queue.spec
        for rule in spec.admission_checks_strategy.admission_checks:
            if not rule.on_flavors or flavors.intersection(rule.on_flavors):
                yield f'{queue} has quota for it, but we cannot tell whether the admission check "{rule.name}" passes'
        yield from self._of_any_answer(queue)
        own = self._own(gang)
        for each in own.values():
            tried = each.condition("QuotaReserved")
            if tried.status == "False" and gang.pods[0].metadata.resource_version and not self._has_changed:
                yield f"we find quota and room for it, but Kueue has not admitted it: {tried.message}"
        yield from self._ahead(
            queue, priority, [x for x in self._waiting[queue.cluster_queue.name] if x.key not in own]
        )
        if self._configuration.wait_for_pods_ready.block_admission:
            for each in filter(is_holding, self._listers.list(Workload)):
                if each.condition("PodsReady").status != "True":
                    yield f"Kueue admits nothing until the pods of the Workload {each.full_name} are ready"

    def _ahead(self, queue: Queue, priority: int, waiting: list[Workload]) -> Iterator[str]:
        """A Workload that Kueue has tried in vain stands in nobody's way, unless the queue is strict."""
        is_strict = queue.cluster_queue.spec.queueing_strategy == "StrictFIFO"
        for each in waiting:
            is_untried = self._has_changed or not each.condition("QuotaReserved").status
            if each.spec.priority >= priority and (is_strict or is_untried):
                yield f"the Workload {each.full_name} waits ahead of it in {queue}"
        pending = queue.cluster_queue.status.pending_workloads
        if is_strict and pending > len(self._waiting[queue.cluster_queue.name]):
            yield f"{queue} is StrictFIFO, and Workloads that the input lacks wait in it; add them, or use --live"
