"""The kinds of kueue.x-k8s.io, and the Configuration of Kueue's manager."""

from collections.abc import Iterator
from typing import ClassVar

from kubedevice.model import names
from kubedevice.model.core import HOSTNAME, Taint, Toleration
from kubedevice.model.custom_kinds import CustomObject, CustomStruct
from kubedevice.model.labels import LabelSelector
from kubedevice.model.meta import Condition, Json, PartialStruct
from kubedevice.model.pod_template import PodTemplate
from kubedevice.model.problems import Problem, invalid, required
from kubedevice.model.quantity import Quantity
from kubedevice.model.validation import rules

_STOP_POLICIES = ("None", "Hold", "HoldAndDrain")


class LocalQueueSpec(CustomStruct, frozen=True):
    cluster_queue: str = ""
    stop_policy: str = "None"
    unread = "fairSharing"


class LocalQueue(CustomObject, frozen=True):
    """A namespace's way into a ClusterQueue."""

    spec: LocalQueueSpec = LocalQueueSpec()

    def problems(self) -> Iterator[Problem]:
        return rules.optional_choice(("spec", "stopPolicy"), self.spec.stop_policy, _STOP_POLICIES)


class ResourceQuota(CustomStruct, frozen=True):
    name: str
    nominal_quota: Quantity
    borrowing_limit: Quantity | None = None
    lending_limit: Quantity | None = None


class FlavorQuotas(CustomStruct, frozen=True):
    name: str
    resources: tuple[ResourceQuota, ...] = ()


class ResourceGroup(CustomStruct, frozen=True):
    """Resources that a pod set gets in one flavor."""

    covered_resources: tuple[str, ...] = ()
    flavors: tuple[FlavorQuotas, ...] = ()


class FlavorFungibility(CustomStruct, frozen=True):
    when_can_borrow: str = "MayStopSearch"
    when_can_preempt: str = "TryNextFlavor"
    unread = "preference"


class Preemption(CustomStruct, frozen=True):
    reclaim_within_cohort: str = "Never"
    within_cluster_queue: str = "Never"
    unread = "borrowWithinCohort"


class AdmissionCheckRule(CustomStruct, frozen=True):
    name: str = ""
    on_flavors: tuple[str, ...] = ()


class AdmissionChecksStrategy(CustomStruct, frozen=True):
    admission_checks: tuple[AdmissionCheckRule, ...] = ()


class ClusterQueueSpec(CustomStruct, frozen=True):
    resource_groups: tuple[ResourceGroup, ...] = ()
    cohort_name: str = ""
    queueing_strategy: str = "BestEffortFIFO"
    namespace_selector: LabelSelector | None = None
    flavor_fungibility: FlavorFungibility = FlavorFungibility()
    preemption: Preemption = Preemption()
    admission_checks_strategy: AdmissionChecksStrategy = AdmissionChecksStrategy()
    stop_policy: str = "None"
    unread = "admissionScope concurrentAdmissionPolicy fairSharing"


class ResourceUsage(PartialStruct, frozen=True):
    name: str = ""
    total: Quantity = Quantity(0)


class FlavorUsage(PartialStruct, frozen=True):
    name: str = ""
    resources: tuple[ResourceUsage, ...] = ()


class ClusterQueueStatus(PartialStruct, frozen=True):
    conditions: tuple[Condition, ...] = ()
    flavors_reservation: tuple[FlavorUsage, ...] = ()
    pending_workloads: int = 0


class ClusterQueue(CustomObject, frozen=True):
    """Quota by flavor and resource."""

    spec: ClusterQueueSpec = ClusterQueueSpec()
    status: ClusterQueueStatus = ClusterQueueStatus()

    @classmethod
    def in_newest_shape(cls, raw: Json) -> Json:
        spec = raw.get("spec")
        if not str(raw.get("apiVersion")).endswith("v1beta1") or not isinstance(spec, dict):
            return raw
        spec = dict(spec)
        spec["cohortName"] = spec.pop("cohort", None) or ""
        if isinstance(checks := spec.pop("admissionChecks", None), list) and checks:
            spec["admissionChecksStrategy"] = {"admissionChecks": [{"name": each} for each in checks]}
        return raw | {"spec": spec}

    @property
    def quotas(self) -> dict[tuple[str, str], ResourceQuota]:
        """By flavor and resource."""
        flavors = (flavor for group in self.spec.resource_groups for flavor in group.flavors)
        return {(flavor.name, each.name): each for flavor in flavors for each in flavor.resources}

    def problems(self) -> Iterator[Problem]:
        spec, covered, flavors = self.spec, set[str](), set[str]()
        yield from rules.optional_choice(("spec", "stopPolicy"), spec.stop_policy, _STOP_POLICIES)
        strategies = ("BestEffortFIFO", "StrictFIFO")
        yield from rules.optional_choice(("spec", "queueingStrategy"), spec.queueing_strategy, strategies)
        yield from rules.label_selector(("spec", "namespaceSelector"), spec.namespace_selector)
        for index, group in enumerate(spec.resource_groups):
            path = "spec", "resourceGroups", index
            for name in sorted(covered.intersection(group.covered_resources)):
                yield invalid((*path, "coveredResources"), name, "an earlier resource group covers it")
            covered.update(group.covered_resources)
            if not group.flavors:
                yield required((*path, "flavors"))
            for number, flavor in enumerate(group.flavors):
                if flavor.name in flavors:
                    yield invalid((*path, "flavors", number, "name"), flavor.name, "the queue lists it already")
                flavors.add(flavor.name)
                if sorted(each.name for each in flavor.resources) != sorted(group.covered_resources):
                    yield required((*path, "flavors", number, "resources"), "one for each of the coveredResources")


class CohortSpec(CustomStruct, frozen=True):
    parent_name: str = ""
    unread = "fairSharing resourceGroups"


class Cohort(CustomObject, frozen=True):
    """Queues that lend each other quota. It needs an object only to have a parent or quota of its own."""

    spec: CohortSpec = CohortSpec()

    @classmethod
    def in_newest_shape(cls, raw: Json) -> Json:
        match raw:
            case {"apiVersion": "kueue.x-k8s.io/v1alpha1", "spec": {"parent": parent, **spec}}:
                return raw | {"spec": spec | {"parentName": parent}}
        return raw


class ResourceFlavorSpec(CustomStruct, frozen=True):
    node_labels: dict[str, str] = {}
    node_taints: tuple[Taint, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    topology_name: str = ""


class ResourceFlavor(CustomObject, frozen=True):
    """A kind of node."""

    spec: ResourceFlavorSpec = ResourceFlavorSpec()

    def problems(self) -> Iterator[Problem]:
        yield from rules.labels(("spec", "nodeLabels"), self.spec.node_labels)
        if self.spec.topology_name and not self.spec.node_labels:
            yield required(("spec", "nodeLabels"), "a flavor with a topologyName needs at least one")


class TopologyLevel(CustomStruct, frozen=True):
    node_label: str


class TopologySpec(CustomStruct, frozen=True):
    levels: tuple[TopologyLevel, ...] = ()


class Topology(CustomObject, frozen=True):
    """Node labels that nest."""

    spec: TopologySpec = TopologySpec()

    @property
    def levels(self) -> tuple[str, ...]:
        """The widest first."""
        return tuple(each.node_label for each in self.spec.levels)

    def problems(self) -> Iterator[Problem]:
        path = "spec", "levels"
        if not self.levels:
            yield required(path)
        yield from rules.unique(path, self.levels, "nodeLabel")
        for index, level in enumerate(self.levels):
            yield from rules.name((*path, index, "nodeLabel"), level, names.label_key)
            if level == HOSTNAME and index < len(self.levels) - 1:
                yield invalid((*path, index, "nodeLabel"), level, "it can only be the lowest level")


class WorkloadPriorityClass(CustomObject, frozen=True):
    """A priority that only Kueue reads."""

    value: int = 0
    unread = "description"


class PodSet(CustomStruct, frozen=True):
    name: str = "main"
    template: PodTemplate = PodTemplate()
    count: int = 1
    unread = "minCount topologyRequest"


class WorkloadSpec(CustomStruct, frozen=True):
    pod_sets: tuple[PodSet, ...] = ()
    queue_name: str = ""
    priority: int = 0
    active: bool = True
    unread = "maximumExecutionTimeSeconds preemptionGates priorityClassName priorityClassRef priorityClassSource"


class IndividualValues(PartialStruct, frozen=True):
    prefix: str = ""
    suffix: str = ""
    roots: tuple[str, ...] = ()


class LevelValues(PartialStruct, frozen=True):
    universal: str = ""
    individual: IndividualValues | None = None

    def of(self, count: int) -> list[str]:
        own = self.individual
        return [own.prefix + root + own.suffix for root in own.roots] if own else [self.universal] * count


class PodCounts(PartialStruct, frozen=True):
    universal: int = 0
    individual: tuple[int, ...] = ()


class AssignmentSlice(PartialStruct, frozen=True):
    values_per_level: tuple[LevelValues, ...] = ()
    pod_counts: PodCounts = PodCounts()


class AssignedDomain(PartialStruct, frozen=True):
    values: tuple[str, ...] = ()
    count: int = 0


class TopologyAssignment(PartialStruct, frozen=True):
    levels: tuple[str, ...] = ()
    slices: tuple[AssignmentSlice, ...] = ()
    domains: tuple[AssignedDomain, ...] = ()
    """Only in v1beta1, in place of the slices."""

    def counts(self) -> Iterator[tuple[tuple[str, ...], int]]:
        """Each domain's values of the levels, and its number of pods."""
        yield from ((each.values, each.count) for each in self.domains)
        for each in self.slices:
            size = max((len(x.individual.roots) for x in each.values_per_level if x.individual), default=1)
            values = zip(*(level.of(size) for level in each.values_per_level), strict=False)
            yield from zip(values, each.pod_counts.individual or [each.pod_counts.universal] * size, strict=False)


class PodSetAssignment(PartialStruct, frozen=True):
    name: str = "main"
    flavors: dict[str, str] = {}
    resource_usage: dict[str, Quantity] = {}
    count: int | None = None
    topology_assignment: TopologyAssignment | None = None


class Admission(PartialStruct, frozen=True):
    cluster_queue: str = ""
    pod_set_assignments: tuple[PodSetAssignment, ...] = ()


class ReclaimablePod(PartialStruct, frozen=True):
    name: str = ""
    count: int = 0


class WorkloadStatus(PartialStruct, frozen=True):
    conditions: tuple[Condition, ...] = ()
    admission: Admission | None = None
    reclaimable_pods: tuple[ReclaimablePod, ...] = ()


class Workload(CustomObject, frozen=True):
    """Kueue's record of a job: what it asks for, and what it has been given."""

    spec: WorkloadSpec = WorkloadSpec()
    status: WorkloadStatus = WorkloadStatus()

    def condition(self, name: str) -> Condition:
        return next((each for each in self.status.conditions if each.type == name), Condition())


class Transformation(PartialStruct, frozen=True):
    input: str = ""
    strategy: str = "Retain"
    multiply_by: str = ""
    outputs: dict[str, Quantity] = {}


class DeviceClassMapping(PartialStruct, frozen=True):
    name: str = ""
    device_class_names: tuple[str, ...] = ()
    sources: tuple[PartialStruct, ...] = ()


class Resources(PartialStruct, frozen=True):
    quota_check_strategy: str = ""
    exclude_resource_prefixes: tuple[str, ...] = ()
    transformations: tuple[Transformation, ...] = ()
    device_class_mappings: tuple[DeviceClassMapping, ...] = ()


class Integrations(PartialStruct, frozen=True):
    frameworks: tuple[str, ...] = ()


class WaitForPodsReady(PartialStruct, frozen=True):
    block_admission: bool = False


class Configuration(CustomObject, frozen=True):
    """The file that Kueue's manager reads. No server serves it: a cluster keeps it in a ConfigMap."""

    manage_jobs_without_queue_name: bool = False
    managed_jobs_namespace_selector: LabelSelector | None = None
    integrations: Integrations | None = None
    resources: Resources = Resources()
    wait_for_pods_ready: WaitForPodsReady = WaitForPodsReady()
    feature_gates: dict[str, bool] = {}
    unread: ClassVar[str | None] = None

    @classmethod
    def in_newest_shape(cls, raw: Json) -> Json:
        return raw | {"metadata": raw.get("metadata") or {"name": "kueue"}}
