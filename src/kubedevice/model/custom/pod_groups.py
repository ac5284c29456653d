"""Kubernetes' own groups of pods, in scheduling.k8s.io: the Workload of 1.35, and the PodGroups that followed it."""

from collections.abc import Iterator
from typing import ClassVar

from kubedevice.model.core import PodClaimStatus
from kubedevice.model.custom_kinds import CustomObject, CustomStruct
from kubedevice.model.group_scheduling import GroupScheduling, SchedulingPolicy
from kubedevice.model.meta import Json, PartialStruct
from kubedevice.model.problems import Problem


class WorkloadGroup(CustomStruct, frozen=True):
    name: str = ""
    policy: SchedulingPolicy = SchedulingPolicy()


class WorkloadSpec(CustomStruct, frozen=True):
    pod_groups: tuple[WorkloadGroup, ...] = ()
    unread = "compositePodGroupTemplates controllerRef podGroupTemplates"


class Workload(CustomObject, frozen=True):
    """In 1.35 it holds the groups that pods name. Later it holds only templates, which no scheduler reads."""

    spec: WorkloadSpec = WorkloadSpec()

    def problems(self) -> Iterator[Problem]:
        for index, each in enumerate(self.spec.pod_groups):
            yield from each.policy.problems(("spec", "podGroups", index, "policy"))


class PodGroupSpec(GroupScheduling, frozen=True):
    parent_composite_pod_group_name: str = ""
    priority_class_name: str = ""
    priority: int | None = None
    unread: ClassVar[str] = "podGroupTemplateRef preemptionPolicy workloadRef"


class PodGroupStatus(PartialStruct, frozen=True):
    resource_claim_statuses: tuple[PodClaimStatus, ...] = ()


class PodGroup(CustomObject, frozen=True):
    """The pods that name it in their `schedulingGroup`."""

    spec: PodGroupSpec = PodGroupSpec()
    status: PodGroupStatus = PodGroupStatus()

    @classmethod
    def in_newest_shape(cls, raw: Json) -> Json:
        match raw:
            case {"spec": {"disruptionMode": "Pod" | "PodGroup" as mode} as spec}:
                return raw | {"spec": spec | {"disruptionMode": {"single" if mode == "Pod" else "all": {}}}}
        return raw

    def problems(self) -> Iterator[Problem]:
        return self.spec.problems(("spec",))

    @property
    def is_plain(self) -> bool:
        """Whether each of its pods is placed as it would be without the group."""
        spec = self.spec
        return not (spec.gang or spec.level or spec.parent_composite_pod_group_name or self.has_priority)

    @property
    def has_priority(self) -> bool:
        return bool(self.spec.priority or self.spec.priority_class_name)

    @property
    def bears_on_preemption(self) -> bool:
        """Whether its pods may be spared, or taken, otherwise than each for itself."""
        spec = self.spec
        return self.has_priority or "all" in (spec.disruption_mode or ()) or bool(spec.parent_composite_pod_group_name)


class CompositePodGroup(CustomObject, frozen=True):
    """The groups that name it as their parent."""

    spec: PodGroupSpec = PodGroupSpec()

    def problems(self) -> Iterator[Problem]:
        return self.spec.problems(("spec",), "minGroupCount")
