"""JobSet: each replicated job is a number of like Jobs."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from functools import cache
from typing import ClassVar

import msgspec
from msgspec.structs import replace

from kubedevice.model import names
from kubedevice.model.core import PodSpec, Toleration
from kubedevice.model.counts import Count, count_at
from kubedevice.model.custom.exclusive_topology import alone_in_domain, following
from kubedevice.model.custom_kinds import CustomStruct, CustomWorkload
from kubedevice.model.labels import LabelRequirement, LabelSelector
from kubedevice.model.meta import Condition, ObjectMeta, OwnerReference, PartialStruct, true_condition
from kubedevice.model.pod_sets import Expansion, Lookup, PodSet, Replica, foreign_manager
from kubedevice.model.pod_template import TEMPLATE_DIGEST, PodTemplate
from kubedevice.model.policy import SYSTEM_PRIORITIES, PriorityClass
from kubedevice.model.problems import FieldPath, Problem, invalid
from kubedevice.model.validation import rules
from kubedevice.model.validation.objects import validate
from kubedevice.model.volumes import PersistentVolumeClaimTemplate
from kubedevice.model.workloads import Job, JobTemplate

PREFIX = "jobset.sigs.k8s.io/"
NAME, REPLICATED_JOB, JOB_INDEX = PREFIX + "jobset-name", PREFIX + "replicatedjob-name", PREFIX + "job-index"
JOB_KEY, PRIORITY = PREFIX + "job-key", PREFIX + "priority"
COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"
EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"
_BY_NODE_SELECTOR = "alpha.jobset.sigs.k8s.io/node-selector"
_NODE_LABEL = "alpha.jobset.sigs.k8s.io/namespaced-job"
_TOLERATION = Toleration("alpha.jobset.sigs.k8s.io/no-schedule", "Exists", effect="NoSchedule")


class DependsOn(CustomStruct, frozen=True):
    name: str
    status: str


class ReplicatedJob(CustomStruct, frozen=True):
    name: str
    template: JobTemplate
    group_name: str = "default"
    replicas: int = 1
    depends_on: tuple[DependsOn, ...] = ()

    @property
    def pods_per_job(self) -> int:
        return self.template.spec.at_once

    @property
    def is_indexed(self) -> bool:
        return self.template.spec.completion_mode != "NonIndexed"


class StartupPolicy(CustomStruct, frozen=True):
    startup_policy_order: str = "AnyOrder"


class VolumeClaimPolicy(CustomStruct, frozen=True):
    templates: tuple[PersistentVolumeClaimTemplate, ...] = ()
    unread = "retentionPolicy"


class Network(CustomStruct, frozen=True):
    enable_dns_hostnames: bool = msgspec.field(default=True, name="enableDNSHostnames")
    subdomain: str = ""
    unread = "publishNotReadyAddresses"


class Coordinator(CustomStruct, frozen=True):
    replicated_job: str
    job_index: int = 0
    pod_index: int = 0


class JobSetSpec(CustomStruct, frozen=True):
    replicated_jobs: tuple[ReplicatedJob, ...] = ()
    startup_policy: StartupPolicy = StartupPolicy()
    suspend: bool = False
    managed_by: str = ""
    volume_claim_policies: tuple[VolumeClaimPolicy, ...] = ()
    network: Network = Network()
    coordinator: Coordinator | None = None
    unread = "failurePolicy successPolicy ttlSecondsAfterFinished"


class ReplicatedJobStatus(PartialStruct, frozen=True):
    name: str = ""
    succeeded: int = 0


class JobSetStatus(PartialStruct, frozen=True):
    conditions: tuple[Condition, ...] = ()
    restarts: int = 0
    replicated_jobs_status: tuple[ReplicatedJobStatus, ...] = ()


class JobSet(CustomWorkload, frozen=True):
    """A jobset.x-k8s.io JobSet."""

    spec: JobSetSpec = JobSetSpec()
    status: JobSetStatus = JobSetStatus()
    immutable: ClassVar[str] = "spec.replicatedJobs"

    @property
    def pod_labels(self) -> dict[str, str]:
        return {NAME: self.name}

    @property
    def is_suspended(self) -> bool:
        return self.spec.suspend

    @property
    def ended_as(self) -> str:
        return true_condition(self.status.conditions, "Completed", "Failed")

    def problems(self) -> Iterator[Problem]:
        earlier: set[str] = set()
        for index, job in enumerate(self.spec.replicated_jobs):
            yield from _problems(("spec", "replicatedJobs", index), self.name, job, earlier)
            earlier.add(job.name)
        if pod := self.spec.coordinator:
            yield from _coordinator_problems(pod, self.spec.replicated_jobs)

    def counts(self, pod_set: PodSet) -> Iterator[Count]:
        for index, job in enumerate(self.spec.replicated_jobs):
            if job.name == pod_set.name:
                path = ("spec", "replicatedJobs", index)
                yield count_at((*path, "replicas"), job.replicas)
                yield job.template.spec.job_count((*path, "template", "spec"))

    def expand(self, lookup: Lookup) -> Expansion:
        of_jobs = (foreign_manager(x.template.spec.managed_by, "kubernetes.io/") for x in self.spec.replicated_jobs)
        doubt = foreign_manager(self.spec.managed_by, PREFIX) or next(filter(None, of_jobs), "")
        refusal, services = next(self._refusals(), ""), int(self.spec.network.enable_dns_hostnames)
        return Expansion(list(self._pod_sets(lookup)), refusal=refusal, doubt=doubt, creates={"services": services})

    def _pod_sets(self, lookup: Lookup) -> Iterator[PodSet]:
        jobs, in_order = self.spec.replicated_jobs, self.spec.startup_policy.startup_policy_order == "InOrder"
        succeeded = {each.name: each.succeeded for each in self.status.replicated_jobs_status}
        totals, before = Counter[str | None](), Counter[str | None]()  # by group, and under None for the whole set
        for job in jobs:
            totals.update({None: job.replicas, job.group_name: job.replicas})
        for index, job in enumerate(jobs):
            labels = {
                **self.pod_labels,
                REPLICATED_JOB: job.name,
                PREFIX + "restart-attempt": str(self.status.restarts),
                PREFIX + "replicatedjob-replicas": str(job.replicas),
                PREFIX + "global-replicas": str(totals[None]),
                PREFIX + "group-name": job.group_name,
                PREFIX + "group-replicas": str(totals[job.group_name]),
            }
            if pod := self.spec.coordinator:
                host = f"{self.name}-{pod.replicated_job}-{pod.job_index}-{pod.pod_index}"
                labels[PREFIX + "coordinator"] = f"{host}.{self.spec.network.subdomain or self.name}"
            first = {JOB_INDEX: 0, PREFIX + "job-global-index": before[None]}
            first[PREFIX + "job-group-index"] = before[job.group_name]
            before.update({None: job.replicas, job.group_name: job.replicas})
            ready = [each.name for each in job.depends_on if each.status == "Ready"]
            yield self._pod_set(job, labels, first, _priority(job.template.spec.template.spec, lookup))._replace(
                after_ready=(jobs[index - 1].name,) if in_order and index else tuple(ready),
                after_complete=tuple(each.name for each in job.depends_on if each.status == "Complete"),
                is_complete=succeeded.get(job.name, 0) >= job.replicas,
            )

    def _pod_set(self, job: ReplicatedJob, shared: dict[str, str], first: dict[str, int], priority: str) -> PodSet:
        template, asked = _with_defaults(job.template.spec.template), self._exclusivity(job)
        templates = (each for policy in self.spec.volume_claim_policies for each in policy.templates)
        claims = {f"{x.metadata.name}-{self.name}": x for x in templates if _may_mount(template, x.metadata.name)}
        written = template.spec
        level = (template.metadata.annotations | asked).get(EXCLUSIVE)

        @cache
        def of_job(index: int) -> tuple[Replica, PodSpec]:
            """Its first pod, and the spec of the others."""
            name = f"{self.name}-{job.name}-{index}"
            key = hashlib.sha1(f"{self.namespace}/{name}".encode(), usedforsecurity=False).hexdigest()
            own = shared | {label: str(start + index) for label, start in first.items()} | {JOB_KEY: key}
            labels = own | {"job-name": name, "batch.kubernetes.io/job-name": name}
            leader = follower = written
            if _BY_NODE_SELECTOR in asked:
                selector = written.node_selector | {_NODE_LABEL: f"{self.namespace}_{name}"}
                tolerations = (*written.tolerations, _TOLERATION)
                leader = follower = replace(written, node_selector=selector, tolerations=tolerations)
            elif _BY_NODE_SELECTOR not in template.metadata.annotations:
                labels[PRIORITY] = priority
                if level is not None:
                    peers = LabelRequirement(PRIORITY, "In", (priority,))
                    leader = alone_in_domain(written, level, JOB_KEY, key, peers, namespaces=LabelSelector())
                    follower = following(written, level, {JOB_KEY: key, COMPLETION_INDEX: "0"})
            owner = OwnerReference("batch/v1", "Job", name, controller=True)
            return Replica(name, labels, own | asked, leader, owner, volume_claims=claims), follower

        def replica(number: int) -> Replica:
            job_index, index = divmod(number, job.pods_per_job)
            pod, follower = of_job(job_index)
            own = {COMPLETION_INDEX: str(index)} if job.is_indexed else {}
            pod = pod._replace(
                name=f"{pod.name}-{index}", labels={**pod.labels, **own}, annotations={**pod.annotations, **own}
            )
            return pod._replace(spec=follower, wave=1) if index and follower is not pod.spec else pod

        count, selector = max(0, job.replicas) * job.pods_per_job, {REPLICATED_JOB: job.name}
        index_labels = (JOB_INDEX, COMPLETION_INDEX)
        return PodSet(job.name, template, count, replica, selector, index_labels)

    def _exclusivity(self, job: ReplicatedJob) -> dict[str, str]:
        """The annotations that ask for it. Those of the replicated job win over the set's."""
        asking = (each for each in (self.metadata.annotations, job.template.metadata.annotations) if EXCLUSIVE in each)
        return {key: each[key] for each in asking for key in (EXCLUSIVE, _BY_NODE_SELECTOR) if key in each}

    def _refusals(self) -> Iterator[str]:
        for job in (each for each in self.spec.replicated_jobs if each.replicas > 0):
            spec, asked = job.template.spec, self._exclusivity(job)
            spec = replace(
                spec, template=_with_defaults(spec.template), completion_mode=spec.completion_mode or "Indexed"
            )
            for problem in validate(Job(ObjectMeta("job"), spec)):
                yield f'the API server refuses the Jobs of "{job.name}": {problem}'
            if not job.is_indexed and EXCLUSIVE in asked and _BY_NODE_SELECTOR not in asked:
                yield f'the pods of "{job.name}" are never created: exclusive topology needs an Indexed Job'


def _with_defaults(template: PodTemplate) -> PodTemplate:
    """As the webhook stores it."""
    if template.spec.restart_policy:
        return template
    raw_spec = template.raw_spec and template.raw_spec | {"restartPolicy": "OnFailure"}
    return PodTemplate(template.metadata, replace(template.spec, restart_policy="OnFailure"), raw_spec)


def _may_mount(template: PodTemplate, volume: str) -> bool:
    """A dump does not show mounts, so a template that has none at all is taken to have this one."""
    containers = (
        (each for field in ("initContainers", "containers") for each in template.raw_spec.get(field) or ())
        if template.raw_spec
        else ()
    )
    mounts = [each["volumeMounts"] for each in containers if isinstance(each, dict) and each.get("volumeMounts")]
    names = (x.get("name") for each in mounts if isinstance(each, list) for x in each if isinstance(x, dict))
    return volume in names or (not mounts and TEMPLATE_DIGEST in template.metadata.annotations)


def _priority(spec: PodSpec, lookup: Lookup) -> str:
    """What admission gives the pod, before JobSet's webhook copies it to a label."""
    if name := spec.priority_class_name:
        found = lookup.get(PriorityClass, name)
        return str(found.value if found else SYSTEM_PRIORITIES.get(name, spec.priority or 0))
    return str(min((each.value for each in lookup.list(PriorityClass) if each.global_default), default=0))


def _coordinator_problems(pod: Coordinator, jobs: tuple[ReplicatedJob, ...]) -> Iterator[Problem]:
    path, job = ("spec", "coordinator"), next((each for each in jobs if each.name == pod.replicated_job), None)
    if not job:
        yield invalid((*path, "replicatedJob"), pod.replicated_job, "must name a replicated job")
    elif pod.job_index >= job.replicas:
        yield invalid((*path, "jobIndex"), pod.job_index, "must be less than the replicated job's `replicas`")
    elif pod.pod_index >= (job.template.spec.completions or 1):
        yield invalid((*path, "podIndex"), pod.pod_index, "must be less than the Job's `completions`")


def _problems(path: FieldPath, set_name: str, job: ReplicatedJob, earlier: set[str]) -> Iterator[Problem]:
    spec = job.template.spec
    yield from rules.at_least((*path, "replicas"), job.replicas, 0)
    yield from rules.at_least((*path, "template", "spec", "parallelism"), spec.parallelism, 0)
    yield from rules.at_least((*path, "template", "spec", "completions"), spec.completions or 0, 0)
    if job.name in earlier:
        yield invalid((*path, "name"), job.name, "an earlier replicated job has this name")
    longest = f"{set_name}-{job.name}-{max(0, job.replicas - 1)}"
    longest += f"-{spec.completions - 1}-abcde" if job.is_indexed and spec.completions else ""
    if problem := names.rfc1035_label(longest):
        yield invalid((*path, "name"), job.name, f"it gives names such as {longest}, which {problem}")
    for index, each in enumerate(job.depends_on):
        if each.name not in earlier:
            yield invalid((*path, "dependsOn", index, "name"), each.name, "must name an earlier replicated job")
        if each.status not in ("Ready", "Complete"):
            yield invalid((*path, "dependsOn", index, "status"), each.status, "must be Ready or Complete")
