"""What Volcano's scheduler reads: PodGroups, Queues and HyperNodes."""

from collections.abc import Iterator

from kubedevice.model.custom.volcano_job import NetworkTopology, topology_problems
from kubedevice.model.custom_kinds import CustomObject, CustomStruct
from kubedevice.model.labels import LabelSelector
from kubedevice.model.meta import PartialStruct
from kubedevice.model.problems import Problem
from kubedevice.model.quantity import Quantity
from kubedevice.model.validation import rules


class SubGroupPolicy(CustomStruct, frozen=True):
    name: str = ""
    sub_group_size: int = 1
    min_sub_groups: int = 0
    label_selector: LabelSelector = LabelSelector()
    match_label_keys: tuple[str, ...] = ()
    network_topology: NetworkTopology | None = None

    def values_of(self, labels: dict[str, str]) -> tuple[str, ...]:
        """What tells the subgroup of a pod with those labels. Empty if the policy does not take the pod."""
        values = tuple(labels.get(key, "") for key in self.match_label_keys)
        return values if all(values) and self.label_selector.matches(labels) else ()


class PodGroupSpec(CustomStruct, frozen=True):
    min_member: int = 0
    min_task_member: dict[str, int] = {}
    min_resources: dict[str, Quantity] | None = None
    queue: str = "default"
    priority_class_name: str = ""
    network_topology: NetworkTopology | None = None
    sub_group_policy: tuple[SubGroupPolicy, ...] = ()


class PodGroupStatus(PartialStruct, frozen=True):
    phase: str = ""


class PodGroup(CustomObject, frozen=True):
    """A scheduling.volcano.sh PodGroup."""

    spec: PodGroupSpec = PodGroupSpec()
    status: PodGroupStatus = PodGroupStatus()

    def problems(self) -> Iterator[Problem]:
        yield from rules.at_least(("spec", "minMember"), self.spec.min_member, 0)
        yield from topology_problems(("spec", "networkTopology"), self.spec.network_topology)
        for index, each in enumerate(self.spec.sub_group_policy):
            path = ("spec", "subGroupPolicy", index)
            yield from rules.at_least((*path, "subGroupSize"), each.sub_group_size, 1)
            yield from rules.at_least((*path, "minSubGroups"), each.min_sub_groups, 0)
            yield from topology_problems((*path, "networkTopology"), each.network_topology)


class Guarantee(CustomStruct, frozen=True):
    resource: dict[str, Quantity] = {}


class NodeGroupAffinity(CustomStruct, frozen=True):
    required_during_scheduling_ignored_during_execution: tuple[str, ...] = ()
    unread = "preferredDuringSchedulingIgnoredDuringExecution"


class QueueAffinity(CustomStruct, frozen=True):
    node_group_affinity: NodeGroupAffinity = NodeGroupAffinity()
    node_group_anti_affinity: NodeGroupAffinity = NodeGroupAffinity()


class QueueSpec(CustomStruct, frozen=True):
    weight: int = 1
    capability: dict[str, Quantity] = {}
    deserved: dict[str, Quantity] = {}
    guarantee: Guarantee = Guarantee()
    reclaimable: bool = True
    parent: str = ""
    affinity: QueueAffinity = QueueAffinity()
    unread = "dequeueStrategy extendClusters priority type"


class QueueStatus(PartialStruct, frozen=True):
    state: str = ""


class Queue(CustomObject, frozen=True):
    """A scheduling.volcano.sh Queue."""

    spec: QueueSpec = QueueSpec()
    status: QueueStatus = QueueStatus()


class ExactMatch(CustomStruct, frozen=True):
    name: str = ""


class RegexMatch(CustomStruct, frozen=True):
    pattern: str = ""


class MemberSelector(CustomStruct, frozen=True):
    exact_match: ExactMatch | None = None
    regex_match: RegexMatch | None = None
    label_match: LabelSelector | None = None


class Member(CustomStruct, frozen=True):
    type: str
    selector: MemberSelector = MemberSelector()


class HyperNodeSpec(CustomStruct, frozen=True):
    tier: int = 0
    tier_name: str = ""
    members: tuple[Member, ...] = ()


class HyperNode(CustomObject, frozen=True):
    """A topology.volcano.sh HyperNode: some nodes, or some HyperNodes of a lower tier."""

    spec: HyperNodeSpec = HyperNodeSpec()

    def problems(self) -> Iterator[Problem]:
        yield from rules.at_least(("spec", "tier"), self.spec.tier, 0)
        for index, member in enumerate(self.spec.members):
            path, by = ("spec", "members", index), member.selector
            yield from rules.optional_choice((*path, "type"), member.type, ("Node", "HyperNode"))
            yield from rules.exactly_one(
                (*path, "selector"), exactMatch=by.exact_match, regexMatch=by.regex_match, labelMatch=by.label_match
            )
