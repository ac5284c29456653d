"""What the KAI scheduler reads: PodGroups, Queues and Topologies."""

from collections.abc import Iterator

from kubedevice.model.custom_kinds import CustomObject, CustomStruct
from kubedevice.model.problems import Problem, invalid
from kubedevice.model.quantity import Quantity
from kubedevice.model.validation import rules

_MOST_NESTED = 32


class TopologyConstraint(CustomStruct, frozen=True):
    topology: str = ""
    required_topology_level: str = ""
    preferred_topology_level: str = ""


class SubGroup(CustomStruct, frozen=True):
    name: str
    min_member: int = 0
    parent: str = ""
    topology_constraint: TopologyConstraint = TopologyConstraint()


class PodGroupSpec(CustomStruct, frozen=True):
    min_member: int = 0
    queue: str = ""
    priority_class_name: str = ""
    preemptibility: str = ""
    topology_constraint: TopologyConstraint = TopologyConstraint()
    sub_groups: tuple[SubGroup, ...] = ()
    unread = "backoffLimit completions markUnschedulable parallelism schedulingBackoff"


class PodGroup(CustomObject, frozen=True):
    """A scheduling.run.ai PodGroup."""

    spec: PodGroupSpec = PodGroupSpec()

    def problems(self) -> Iterator[Problem]:
        parents = {each.name: each.parent for each in self.spec.sub_groups}
        yield from rules.unique(("spec", "subGroups"), (each.name for each in self.spec.sub_groups), "name")
        for index, each in enumerate(self.spec.sub_groups):
            above = each.parent
            for _ in range(_MOST_NESTED):
                above = parents.get(above, above) if above else ""
            if above or not each.name:
                rule = f"must lead up through named subgroups to the top, in at most {_MOST_NESTED} steps"
                yield invalid(("spec", "subGroups", index, "parent"), each.parent, rule)


class QueueResource(CustomStruct, frozen=True):
    """-1 stands for no bound. What is left out is 0, and so allows nothing."""

    quota: Quantity = Quantity(0)
    limit: Quantity = Quantity(0)
    unread = "overQuotaWeight"


class QueueResources(CustomStruct, frozen=True):
    """In GPUs, thousandths of a CPU, and millions of bytes."""

    gpu: QueueResource = QueueResource()
    cpu: QueueResource = QueueResource()
    memory: QueueResource = QueueResource()


class QueueSpec(CustomStruct, frozen=True):
    parent_queue: str = ""
    resources: QueueResources = QueueResources()
    unread = "displayName preemptMinRuntime priority reclaimMinRuntime"


class Queue(CustomObject, frozen=True):
    """A scheduling.run.ai Queue."""

    spec: QueueSpec = QueueSpec()


class Level(CustomStruct, frozen=True):
    node_label: str


class TopologySpec(CustomStruct, frozen=True):
    levels: tuple[Level, ...] = ()


class Topology(CustomObject, frozen=True):
    """A kai.scheduler Topology: node labels, the widest first."""

    spec: TopologySpec = TopologySpec()
