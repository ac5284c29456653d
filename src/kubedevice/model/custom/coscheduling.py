"""The PodGroup of the Coscheduling plugin of scheduler-plugins."""

from collections.abc import Iterator

from kubedevice.model.custom_kinds import CustomObject, CustomStruct
from kubedevice.model.problems import Problem
from kubedevice.model.quantity import Quantity
from kubedevice.model.validation import rules


class PodGroupSpec(CustomStruct, frozen=True):
    min_member: int = 0
    min_resources: dict[str, Quantity] = {}
    unread = "scheduleTimeoutSeconds"


class PodGroup(CustomObject, frozen=True):
    """The pods that name it in the label `scheduling.x-k8s.io/pod-group`."""

    spec: PodGroupSpec = PodGroupSpec()

    def problems(self) -> Iterator[Problem]:
        return iter(rules.at_least(("spec", "minMember"), self.spec.min_member, 0))
