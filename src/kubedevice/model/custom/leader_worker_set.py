"""LeaderWorkerSet: each replica is a group of a leader and its workers."""

import hashlib
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain

from kubedevice.model import names
from kubedevice.model.core import PodSpec
from kubedevice.model.counts import Count, count_at
from kubedevice.model.custom.exclusive_topology import alone_in_domain, following
from kubedevice.model.custom_kinds import CustomStruct, CustomWorkload
from kubedevice.model.meta import OwnerReference
from kubedevice.model.pod_sets import Expansion, Lookup, PodSet, Replica
from kubedevice.model.pod_template import PodTemplate
from kubedevice.model.problems import MapKey, Problem, forbidden, invalid
from kubedevice.model.validation import pods, rules, workloads
from kubedevice.model.volumes import PersistentVolumeClaimTemplate

PREFIX = "leaderworkerset.sigs.k8s.io/"
NAME, GROUP_INDEX, WORKER_INDEX = PREFIX + "name", PREFIX + "group-index", PREFIX + "worker-index"
EXCLUSIVE, SUBGROUP_EXCLUSIVE = PREFIX + "exclusive-topology", PREFIX + "subgroup-exclusive-topology"
_GROUP_KEY, _SUBGROUP_KEY = PREFIX + "group-key", PREFIX + "subgroup-key"
_LONGEST_STATEFUL_SET = 52
"""Its name and a hash of up to ten characters make a label's value."""


class SubGroupPolicy(CustomStruct, frozen=True):
    sub_group_size: int
    sub_group_policy_type: str = "LeaderWorker"


class LeaderWorkerTemplate(CustomStruct, frozen=True):
    worker_template: PodTemplate
    leader_template: PodTemplate | None = None
    size: int = 1
    sub_group_policy: SubGroupPolicy | None = None
    volume_claim_templates: tuple[PersistentVolumeClaimTemplate, ...] = ()
    unread = "persistentVolumeClaimRetentionPolicy restartPolicy"

    def subgroup(self, index: int) -> int | None:
        """That of the worker with that index, or of the leader at 0. A leader that is left over joins the first."""
        policy = self.sub_group_policy
        if not policy or (not index and policy.sub_group_policy_type == "LeaderExcluded"):
            return None
        size = max(1, policy.sub_group_size)
        return max(0, index - 1 if self.size % size else index) // size


class NetworkConfig(CustomStruct, frozen=True):
    subdomain_policy: str = "Shared"


class LeaderWorkerSetSpec(CustomStruct, frozen=True):
    leader_worker_template: LeaderWorkerTemplate
    replicas: int = 1
    startup_policy: str = "LeaderCreated"
    network_config: NetworkConfig = NetworkConfig()
    unread = "rolloutStrategy"


class LeaderWorkerSet(CustomWorkload, frozen=True, kw_only=True):
    """A leaderworkerset.x-k8s.io LeaderWorkerSet."""

    spec: LeaderWorkerSetSpec

    @property
    def pod_labels(self) -> dict[str, str]:
        return {NAME: self.name}

    def problems(self) -> Iterator[Problem]:
        group, path = self.spec.leader_worker_template, ("spec", "leaderWorkerTemplate")
        yield from rules.name(("metadata", "name"), self.name, names.rfc1035_label)
        yield from rules.at_least(("spec", "replicas"), self.spec.replicas, 0)
        yield from rules.at_least((*path, "size"), group.size, 1)
        yield from rules.optional_choice(
            ("spec", "startupPolicy"), self.spec.startup_policy, ("LeaderCreated", "LeaderReady")
        )
        if not (policy := group.sub_group_policy):
            if SUBGROUP_EXCLUSIVE in self.metadata.annotations:
                yield forbidden(("metadata", "annotations", MapKey(SUBGROUP_EXCLUSIVE)), "it needs a subGroupPolicy")
            return
        here, size = (*path, "subGroupPolicy", "subGroupSize"), policy.sub_group_size
        if not 1 <= size <= group.size:
            yield invalid(here, size, "must be from 1 to the group's size")
        elif (group.size - 1) % size and policy.sub_group_policy_type == "LeaderExcluded":
            yield invalid(here, size, "must divide the number of workers")
        elif (group.size - 1) % size and group.size % size:
            yield invalid(here, size, "must divide the group's size, or the number of workers")

    def counts(self, pod_set: PodSet) -> Iterator[Count]:
        yield count_at(("spec", "replicas"), self.spec.replicas)
        yield count_at(("spec", "leaderWorkerTemplate", "size"), self.spec.leader_worker_template.size)

    def expand(self, lookup: Lookup) -> Expansion:
        group, groups = self.spec.leader_worker_template, max(0, self.spec.replicas)
        leader, workers = group.leader_template or group.worker_template, max(0, group.size - 1)

        @cache
        def spec_of(number: int, subgroup: int | None, is_leader: bool) -> PodSpec:
            return self._spec((leader if is_leader else group.worker_template).spec, number, subgroup, is_leader)

        def replica(number: int, index: int) -> Replica:
            return self._replica(number, index)._replace(spec=spec_of(number, group.subgroup(index), not index))

        def worker(each: int) -> Replica:
            return replica(each // workers, each % workers + 1)

        index_labels = (GROUP_INDEX, WORKER_INDEX)
        pod_sets = (
            PodSet("leader", leader, groups, lambda each: replica(each, 0), {WORKER_INDEX: "0"}, index_labels),
            PodSet("worker", group.worker_template, groups * workers, worker, {}, index_labels),
        )
        services = groups if self.spec.network_config.subdomain_policy == "UniquePerReplica" else 1
        return Expansion(pod_sets, refusal=next(self._refusals(pod_sets), ""), creates={"services": services})

    def _refusals(self, pod_sets: Sequence[PodSet]) -> Iterator[str]:
        for each in (each for each in pod_sets if each.count):
            name = self.name if each.name == "leader" else f"{self.name}-{self.spec.replicas - 1}"
            if len(name) > _LONGEST_STATEFUL_SET:
                yield f"the name of its StatefulSet {name} is too long for its pods' label controller-revision-hash"
            path = ("spec", "template")
            for problem in chain(
                pods.template(path, each.template),
                pods.new_template(path, each.template),
                workloads.long_running(each.template),
            ):
                yield f"the API server refuses its StatefulSet {name}: {problem}"

    def _replica(self, number: int, index: int) -> Replica:
        group, leader = self.spec.leader_worker_template, f"{self.name}-{number}"
        name = f"{leader}-{index}" if index else leader
        labels = self.pod_labels | {
            GROUP_INDEX: str(number),
            WORKER_INDEX: str(index),
            _GROUP_KEY: _key(self.namespace, leader),
            "statefulset.kubernetes.io/pod-name": name,
            "apps.kubernetes.io/pod-index": str(index or number),
        }
        annotations = {PREFIX + "size": str(group.size)} | ({PREFIX + "leader-name": leader} if index else {})
        annotations |= {key: x for key in (EXCLUSIVE, SUBGROUP_EXCLUSIVE) if (x := self.metadata.annotations.get(key))}
        if policy := group.sub_group_policy:
            annotations[PREFIX + "subgroup-size"] = str(policy.sub_group_size)
            annotations[PREFIX + "subgroup-policy-type"] = policy.sub_group_policy_type
        if (subgroup := group.subgroup(index)) is not None:
            labels |= {PREFIX + "subgroup-index": str(subgroup), _SUBGROUP_KEY: _key(leader, subgroup)}
        return Replica(
            name,
            labels,
            annotations,
            owner=OwnerReference("apps/v1", "StatefulSet", leader if index else self.name),
            after=leader if index and self.spec.startup_policy == "LeaderReady" else "",
            volume_claims={f"{each.metadata.name}-{name}": each for each in group.volume_claim_templates},
        )

    def _spec(self, spec: PodSpec, number: int, subgroup: int | None, is_leader: bool) -> PodSpec:
        leader, annotations = f"{self.name}-{number}", self.metadata.annotations
        key, level = _key(self.namespace, leader), annotations.get(EXCLUSIVE)
        if level and is_leader and not _is_exclusive(spec, level):
            spec = alone_in_domain(spec, level, _GROUP_KEY, key)
        sublevel = annotations.get(SUBGROUP_EXCLUSIVE)
        if sublevel and subgroup is not None and not _is_exclusive(spec, sublevel):
            spec = alone_in_domain(spec, sublevel, _SUBGROUP_KEY, _key(leader, subgroup))
        if level and not is_leader:
            spec = following(spec, level, {_GROUP_KEY: key, WORKER_INDEX: "0"})
        return spec


def _key(scope: str, name: object) -> str:
    return hashlib.sha1(f"{scope}/{name}".encode(), usedforsecurity=False).hexdigest()


def _is_exclusive(spec: PodSpec, level: str) -> bool:
    """The webhook takes any required affinity and anti-affinity at that level for its own."""
    both = (spec.affinity.pod_affinity, spec.affinity.pod_anti_affinity) if spec.affinity else (None,)
    return all(
        each and any(x.topology_key == level for x in each.required_during_scheduling_ignored_during_execution)
        for each in both
    )
