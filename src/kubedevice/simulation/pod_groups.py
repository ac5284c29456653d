"""Does for Kubernetes' pod groups what their controllers do, so that the rest sees one shape.

Afterwards each member names a PodGroup in its `schedulingGroup`, and names the claims of its group directly.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from typing import NamedTuple

from msgspec.structs import replace

from kubedevice.model.claims import POD_CLAIM_ANNOTATION, Consumer, ResourceClaim
from kubedevice.model.configuration import Configuration
from kubedevice.model.core import Pod, PodClaim, PodSpec, SchedulingGroup, WorkloadReference
from kubedevice.model.custom.pod_groups import PodGroup, PodGroupSpec, Workload
from kubedevice.model.group_scheduling import GangPolicy, GroupScheduling, SchedulingPolicy
from kubedevice.model.meta import NamespacedName, ObjectMeta
from kubedevice.model.names import generated_name, stable_uid
from kubedevice.model.phrases import some
from kubedevice.model.releases import (
    GANG_SCHEDULING,
    GENERIC_WORKLOAD,
    GROUP_CLAIMS,
    GROUP_PREEMPTION,
    TOPOLOGY_AWARE,
    WORKLOAD_WITH_JOB,
)
from kubedevice.model.workloads import WorkloadSpec
from kubedevice.scheduling.claims import Templates
from kubedevice.scheduling.listers import Listers
from kubedevice.scheduling.outcome import Outcome, Verdict
from kubedevice.system.caches import by_identity


class Linked(NamedTuple):
    """The pods and claims as the controllers leave them, and the groups that the pods name."""

    pods: list[Pod]
    claims: list[ResourceClaim]
    groups: dict[NamespacedName, PodGroup]
    absent: dict[NamespacedName, Outcome]
    """What it means for their pods that the input lacks those groups."""


def link(
    pods: Sequence[Pod],
    claims: Sequence[ResourceClaim],
    job_specs: Mapping[NamespacedName, WorkloadSpec],
    templates: Templates,
    listers: Listers,
    configuration: Configuration,
) -> Linked:
    """`job_specs` has the spec of the Job of each pod that a Job is about to make."""
    groups = _Groups(pods, listers, configuration)
    named = [(pod, groups.name_for(pod, job_specs.get(pod.key))) for pod in pods]
    shared = _GroupClaims(claims, templates, named)
    edited: dict[tuple[int, str, str], PodSpec] = {}
    linked = []
    for pod, name in named:
        group = groups.found.get((pod.namespace, name)) or shared.implied_group(pod, name)
        if name or pod.spec.scheduling_group or pod.spec.workload_ref:
            if (key := (id(pod.spec), pod.namespace, name)) not in edited:
                entries = tuple(shared.entry(group, each) for each in pod.spec.resource_claims)
                joined = SchedulingGroup(name) if name else None
                edited[key] = replace(pod.spec, scheduling_group=joined, workload_ref=None, resource_claims=entries)
            direct = {each.name for each in edited[key].resource_claims if each.resource_claim_name}
            own = tuple(each for each in pod.status.resource_claim_statuses if each.name not in direct)
            pod = Pod(pod.metadata, edited[key], replace(pod.status, resource_claim_statuses=own))
        linked.append(pod)
    return Linked(linked, list(shared.claims.values()), groups.found, groups.absent)


def gate_warnings(groups: Mapping[NamespacedName, PodGroup], configuration: Configuration) -> Iterator[str]:
    """The API server stores a gang's policy whether or not the scheduler heeds it."""
    release = configuration.release
    is_off = release.has(GANG_SCHEDULING) and not configuration.enables(GANG_SCHEDULING)
    if is_off and (names := [each.full_name for each in groups.values() if each.spec.gang]):
        yield f"the pods of {some(names)} are placed one by one: a gang {release.why_off(GANG_SCHEDULING)}"


class _Groups:
    """Finds or makes each pod's PodGroup."""

    def __init__(self, pods: Sequence[Pod], listers: Listers, configuration: Configuration) -> None:
        self._listers, self._configuration = listers, configuration
        self.found = {each.key: each for each in listers.list(PodGroup)}
        self.absent: dict[NamespacedName, Outcome] = {}
        self._of_running_jobs = {
            (pod.namespace, pod.controller.name): pod.spec.scheduling_group.pod_group_name
            for pod in pods
            if pod.spec.scheduling_group and pod.controller and pod.controller.kind == "Job" and pod.status.phase
        }
        # Before 1.37 the API alone does nothing, and each use of a group has a gate of its own.
        uses = GANG_SCHEDULING, TOPOLOGY_AWARE, GROUP_CLAIMS, GROUP_PREEMPTION
        self._are_heeded = not configuration.release.has(GANG_SCHEDULING) or any(map(configuration.enables, uses))
        self._asked_by = by_identity(self._asked_for)

    def name_for(self, pod: Pod, job: WorkloadSpec | None) -> str:
        """The name of its group, or nothing if it has none or we assume that it does not matter."""
        name = self._name_for(pod, job) if self._configuration.enables(GENERIC_WORKLOAD) else ""
        return name if self._are_heeded else ""

    def _name_for(self, pod: Pod, job: WorkloadSpec | None) -> str:
        spec, namespace = pod.spec, pod.namespace
        if spec.scheduling_group:
            return self._stated(pod, spec.scheduling_group.pod_group_name)
        if spec.workload_ref:
            return self._of_workload(pod, spec.workload_ref)
        if job and pod.controller and (asked := self._asked_by(job)):
            name = self._of_running_jobs.get((namespace, pod.controller.name))
            # A slash keeps it from the name of any real group.
            name = name or f"{pod.controller.kind.lower()}/{pod.controller.name}"
            self.found.setdefault((namespace, name), PodGroup(ObjectMeta(name, namespace=namespace), asked))
            return name
        return ""

    def _stated(self, pod: Pod, name: str) -> str:
        if (pod.namespace, name) in self.found or pod.spec.node_name:
            return name
        message = f'the pod waits for the PodGroup "{name}", which does not exist'
        return self._lacking(pod, name, self._listers.absent(PodGroup, name, "missing-group", message, pod.namespace))

    def _lacking(self, pod: Pod, name: str, outcome: Outcome | None) -> str:
        if outcome:
            self.absent[pod.namespace, name] = outcome
        return name if outcome else ""

    def _of_workload(self, pod: Pod, ref: WorkloadReference) -> str:
        name = "/".join(filter(None, (ref.name, ref.pod_group, ref.pod_group_replica_key)))
        workload = self._listers.get(Workload, ref.name, pod.namespace)
        if not workload:
            message = f'the pod waits for the Workload "{ref.name}", which does not exist'
            absent = self._listers.absent(Workload, ref.name, "missing-group", message, pod.namespace)
            return self._lacking(pod, name, absent)
        for each in workload.spec.pod_groups:
            if each.name == ref.pod_group:
                group = PodGroup(ObjectMeta(name, namespace=pod.namespace), PodGroupSpec(each.policy))
                return self.found.setdefault(group.key, group).name
        message = f'the Workload "{ref.name}" has no pod group "{ref.pod_group}"'
        return self._lacking(pod, name, Outcome(Verdict.DOES_NOT_FIT, message, code="missing-group"))

    def _asked_for(self, job: WorkloadSpec) -> PodGroupSpec | None:
        """The spec of the PodGroup that the Job controller makes, if it makes one."""
        configuration, whole = self._configuration, SchedulingPolicy(gang=GangPolicy(job.parallelism))
        if not configuration.enables(WORKLOAD_WITH_JOB):
            return None
        if configuration.release.makes_gangs_of_indexed_jobs:
            is_gang = job.completion_mode == "Indexed" and job.completions == job.parallelism > 1
            return PodGroupSpec(whole) if is_gang else None
        if not job.scheduling:
            return None
        asked: GroupScheduling = job.scheduling
        return PodGroupSpec(
            whole if asked.gang and asked.gang.min_count is None else asked.scheduling_policy,
            asked.scheduling_constraints if configuration.enables(TOPOLOGY_AWARE) else None,
            asked.resource_claims if configuration.enables(GROUP_CLAIMS) else (),
            asked.disruption_mode,
        )


class _GroupClaims:
    """Makes one claim for each template that a group names, and reserves a group's claims for the group."""

    def __init__(self, claims: Sequence[ResourceClaim], templates: Templates, pods: list[tuple[Pod, str]]) -> None:
        self.claims, self._templates = {each.key: each for each in claims}, templates
        self._made: dict[NamespacedName, dict[str, str]] = defaultdict(dict)
        """By group and entry, the name of the claim that it has."""
        for claim in claims:
            if claim.controller and claim.controller.kind == "PodGroup":
                entry = claim.metadata.annotations.get(POD_CLAIM_ANNOTATION, "")
                self._made[claim.namespace, claim.controller.name][entry] = claim.name
        for pod, group in pods:
            for each in pod.status.resource_claim_statuses if group else ():
                if (pod.namespace, each.resource_claim_name) in self.claims:
                    self._made[pod.namespace, group].setdefault(each.name, each.resource_claim_name)

    def implied_group(self, pod: Pod, name: str) -> PodGroup | None:
        """What the claims that it has show of a running pod's group, which the input lacks."""
        shared = {
            each.name
            for each in pod.status.resource_claim_statuses
            if (claim := self.claims.get((pod.namespace, each.resource_claim_name)))
            and any(consumer.resource == "podgroups" for consumer in claim.status.reserved_for)
        }
        entries = tuple(each for each in pod.spec.resource_claims if each.name in shared)
        spec = PodGroupSpec(resource_claims=entries)
        return PodGroup(ObjectMeta(name, namespace=pod.namespace), spec) if name and entries else None

    def entry(self, group: PodGroup | None, entry: PodClaim) -> PodClaim:
        """A pod's entry, which names the group's claim if it equals one of the group's."""
        if not group or entry not in group.spec.resource_claims:
            return entry
        name = entry.resource_claim_name or self._from_template(group, entry)
        if not (claim := self.claims.get((group.namespace, name))):
            return entry  # the pod then reports what is missing
        if all((each.resource, each.name) != ("podgroups", group.name) for each in claim.status.reserved_for):
            uid = group.metadata.uid or stable_uid("PodGroup", *group.key)
            consumers = (*claim.status.reserved_for, Consumer("scheduling.k8s.io", "podgroups", group.name, uid))
            self.claims[claim.key] = replace(claim, status=replace(claim.status, reserved_for=consumers))
        return PodClaim(entry.name, name)

    def _from_template(self, group: PodGroup, entry: PodClaim) -> str:
        made = self._made[group.key]
        for each in group.status.resource_claim_statuses:
            if (group.namespace, each.resource_claim_name) in self.claims:
                made[each.name] = each.resource_claim_name
        template = self._templates.get((group.namespace, entry.resource_claim_template_name))
        if entry.name not in made and template:
            names = (generated_name(f"{group.name.rpartition('/')[2]}-{entry.name}-", each) for each in count())
            name = made[entry.name] = next(each for each in names if (group.namespace, each) not in self.claims)
            metadata = ObjectMeta(name, namespace=group.namespace, labels=template.spec.metadata.labels)
            self.claims[group.namespace, name] = ResourceClaim(metadata, template.spec.spec)
        return made.get(entry.name, "")
