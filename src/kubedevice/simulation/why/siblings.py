"""Which pods belong to the same workload, across its revisions and Jobs."""

import re
from collections import defaultdict
from collections.abc import Hashable
from functools import cache
from typing import NamedTuple
from weakref import WeakKeyDictionary

from kubedevice.model.core import Pod, PodSpec
from kubedevice.model.meta import NamespacedName, Object
from kubedevice.model.workloads import Workload
from kubedevice.simulation.planner import Planner
from kubedevice.simulation.scenario import Scenario

_GROUP_LABELS = {
    "jobset.sigs.k8s.io/jobset-name": "JobSet",
    "leaderworkerset.sigs.k8s.io/name": "LeaderWorkerSet",
    "ray.io/cluster": "RayCluster",
}
"""These name the top owner, so the objects in between need not be in the input."""
_POD_GROUP_LABELS = ("kueue.x-k8s.io/pod-group-name", "scheduling.x-k8s.io/pod-group")
_GENERATED_NAMES = {"ReplicaSet": ("Deployment", r"(.+)-[^-]+"), "Job": ("CronJob", r"(.+)-\d{8,}")}
"""For an owner that the input lacks, the kind that probably made it, and how its name extends that one's."""


class Owner(NamedTuple):
    """A pod's top owner. A pod that has none stands for itself."""

    kind: str
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}"


class Siblings:
    """A scenario's pods by their top owner."""

    def __init__(self, scenario: Scenario) -> None:
        self._made_by, self._job_of = scenario.made_by, scenario.job_of
        self._jobs = {key: Owner(*scenario.top_of(job.workload)) for key, job in scenario.jobs.items()}
        self._workloads = {_id_of(each): each for each in scenario.others if isinstance(each, Workload)}
        self._top = cache(self._find_top)
        self.pods: dict[NamespacedName, Pod] = {pod.key: pod for pod in scenario.pods}
        self._by_owner: dict[Owner, list[Pod]] = defaultdict(list)
        self._owners: dict[int, Owner] = {}
        """By the `id` of each of the scenario's pods, which `_by_owner` keeps alive."""
        for pod in scenario.pods:
            owner = self._owners[id(pod)] = self._find_owner(pod)
            self._by_owner[owner].append(pod)

    def owner_of(self, pod: Pod) -> Owner:
        return self._owners.get(id(pod)) or self._find_owner(pod)

    def _find_owner(self, pod: Pod) -> Owner:
        if job := self._job_of.get(pod.key):
            return self._jobs[job]
        labels = pod.metadata.labels
        for label, kind in _GROUP_LABELS.items():
            if label in labels:
                return Owner(kind, pod.namespace, labels[label])
        if workload := self._made_by.get(pod.key):
            return self._top(_id_of(workload))
        if controller := pod.controller:
            return self._top((controller.kind, pod.namespace, controller.name))
        group = next((labels[each] for each in _POD_GROUP_LABELS if each in labels), "")
        return Owner("PodGroup", pod.namespace, group) if group else _id_of(pod)

    def _find_top(self, start: tuple[str, str, str]) -> Owner:
        owner, seen = Owner(*start), set()  # owner references may go in a circle
        while owner not in seen:
            seen.add(owner)
            if known := self._workloads.get(owner):
                if known.controller:
                    owner = Owner(known.controller.kind, owner.namespace, known.controller.name)
            elif owner.kind in _GENERATED_NAMES:
                kind, pattern = _GENERATED_NAMES[owner.kind]
                if found := re.fullmatch(pattern, owner.name):
                    owner = Owner(kind, owner.namespace, found[1])
        return owner

    def template_of(self, pod: Pod) -> PodSpec | None:
        """The template from which its controller made it, if the input has that."""
        owner = pod.controller
        known = self._workloads.get(Owner(owner.kind, pod.namespace, owner.name)) if owner else None
        return known.pod_source[1].template.spec if known else None

    def of(self, pod: Pod) -> list[Pod]:
        """The other pods of its workload."""
        return [each for each in self._by_owner.get(self.owner_of(pod), ()) if each.key != pod.key]

    def sign(self, pod: Pod) -> Hashable:
        """What tells its fixes from those of a like pod. It is nothing for the only pod of a workload."""
        owner = self.owner_of(pod)
        return (owner, pod.controller) if len(self._by_owner.get(owner, ())) > 1 or pod.spec.scheduling_gates else None


_KNOWN: WeakKeyDictionary[Planner, Siblings] = WeakKeyDictionary()


def siblings_in(planner: Planner) -> Siblings:
    """The one index for the planner's scenario, which is made when it is first needed."""
    if (known := _KNOWN.get(planner)) is None:
        known = _KNOWN[planner] = Siblings(planner.scenario)
    return known


def _id_of(obj: Object) -> Owner:
    return Owner(type(obj).__name__, obj.namespace, obj.name)
