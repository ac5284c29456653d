"""From manifests to a consistent little cluster and the pods to place on it, with warnings of what is assumed."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import islice
from typing import TYPE_CHECKING, TypeVar

from msgspec.structs import replace

from kubedevice.manifests.codes import Code
from kubedevice.manifests.findings import Finding, describe
from kubedevice.manifests.loader import Manifest, Manifests
from kubedevice.model.claims import ResourceClaim, ResourceClaimTemplate
from kubedevice.model.configuration import UNNAMED, Configuration
from kubedevice.model.core import Namespace, Node, Pod, PodSpec, PodStatus
from kubedevice.model.custom_kinds import CustomObject, CustomWorkload
from kubedevice.model.kinds import POLICY_KINDS, STORAGE_KINDS, WORKLOAD_KINDS
from kubedevice.model.meta import NamespacedName, Object, ObjectMeta
from kubedevice.model.phrases import some
from kubedevice.model.problems import ErrorType, InputError, Problem, invalid
from kubedevice.model.releases import WORKLOAD_WITH_JOB
from kubedevice.model.slices import DeviceClass, DeviceTaintRule, ResourceSlice
from kubedevice.model.validation.objects import admin_access_problems
from kubedevice.model.workloads import CronJob, DaemonSet, Job, Workload, WorkloadSpec
from kubedevice.scheduling.claim_costs import CostlyDevices, UnknownCost, claim_statuses, costly_devices
from kubedevice.scheduling.claims import MissingClaim, existing_claims, reserved
from kubedevice.scheduling.listers import Listers
from kubedevice.scheduling.outcome import Outcome
from kubedevice.scheduling.plugins.node_affinity import required_affinity
from kubedevice.scheduling.snapshot import assumed_namespace, assumed_node, is_assumed
from kubedevice.simulation.admission.priority import with_priority
from kubedevice.simulation.applying import Applying
from kubedevice.simulation.dumps import settle, with_identity
from kubedevice.simulation.rollout.revisions import Rollout
from kubedevice.simulation.what_if import WhatIf
from kubedevice.simulation.what_if.objects import UNREACHABLE, ClusterObjects, closed
from kubedevice.simulation.workloads import (
    Expander,
    TooManyPods,
    WorkloadId,
    belongs_to_its_node,
    id_of,
    is_copy,
    pin_of,
    requesting_its_node,
)
from kubedevice.system.caches import by_identity

if TYPE_CHECKING:
    from kubedevice.simulation.job_order import Predecessors
    from kubedevice.simulation.jobs import ExpandedJob

if TYPE_CHECKING:
    from kubedevice.model.custom.pod_groups import PodGroup

_NO_NODE_DECLARED = "no Node is declared"


def _label_warnings(pods: Iterable[Pod], unannounced_nodes: Sequence[str]) -> list[str]:
    if unannounced_nodes and any(pod.spec.node_selector or required_affinity(pod.spec) for pod in pods):
        return [f"{_NO_NODE_DECLARED} for {some(unannounced_nodes)}: assuming it has any labels a pod selects"]
    return []


DEFAULT_NODE = "node-1"
_CONSULTED = {kind.type for kind in (*WORKLOAD_KINDS, *POLICY_KINDS, *STORAGE_KINDS)}

T = TypeVar("T", bound=Object)


@dataclass
class Scenario:
    """A cluster's objects, and the pods to place on it."""

    nodes: list[Node]
    slices: list[ResourceSlice]
    classes: list[DeviceClass]
    rules: list[DeviceTaintRule]
    templates: dict[NamespacedName, ResourceClaimTemplate]
    namespaces: list[Namespace] = field(default_factory=list)
    claims: dict[NamespacedName, ResourceClaim] = field(default_factory=dict)
    pods: list[Pod] = field(default_factory=list)
    """In input order. Exactly those that are bound have a `node_name`, and their claims are reserved for them."""
    early: set[NamespacedName] = field(default_factory=set)
    """Pods that name their node and need no allocation. They would bypass the scheduler, so they go first."""
    daemons: set[NamespacedName] = field(default_factory=set)
    """The DaemonSet and static pods of added nodes. They start with their node, so they go first too."""
    copies: dict[str, list[str]] = field(default_factory=dict)
    """The names of the added nodes, by the node that they are copies of."""
    drained: set[str] = field(default_factory=set)
    """The nodes that are taken away."""
    displaced: dict[NamespacedName, Pod] = field(default_factory=dict)
    """The pods of removed nodes, as they were. `pods` has the replacements of those that can move."""
    pinned: dict[NamespacedName, PodSpec] = field(default_factory=dict)
    """The specs as they were written of the pods whose `nodeName` has become an affinity."""
    consumers: dict[NamespacedName, list[str]] = field(default_factory=dict)
    """By claim, the pods that the input says it is reserved for, whether or not it has them."""
    leaving: set[NamespacedName] = field(default_factory=set)
    """Bound pods that are being deleted."""
    warnings: list[str] = field(default_factory=list)
    others: list[Object] = field(default_factory=list)
    """The workloads, and the objects of the kinds that only admission and the scheduler's plugins consult."""
    listed: Collection[type[Object]] = ()
    """The kinds of which a live cluster gave all that it has."""
    stored: set[NamespacedName] = field(default_factory=set)
    """The pods that have passed admission: they came with a `resourceVersion` or a `nodeName`."""
    ended: list[Pod] = field(default_factory=list)
    """The pods that will not run again, and so are not among `pods`."""
    replaced: list[Object] = field(default_factory=list)
    """The stored objects that written ones replace. Their quota goes to those."""
    made_by: dict[NamespacedName, Workload | CustomWorkload] = field(default_factory=dict)
    """The workload of each pod that was expanded from one."""
    terminating: set[str] = field(default_factory=set)
    """The namespaces that are being deleted."""
    applied: set[WorkloadId] = field(default_factory=set)
    """The workloads that are new, or whose manifest is applied to a stored one."""
    wanted: dict[WorkloadId, int] = field(default_factory=dict)
    """How many pods each workload wants."""
    rollouts: dict[WorkloadId, Rollout] = field(default_factory=dict)
    """The workloads that have pods to replace or to delete. The pods that they create are not among `pods`."""
    refused_edits: dict[WorkloadId, str] = field(default_factory=dict)
    """The workloads whose manifests the API server would refuse as changes, each with why."""
    asked_about: set[NamespacedName] | None = None
    """The pods that are new, of a new workload, or displaced. None if nothing is new and no node is drained."""
    configuration: Configuration = UNNAMED
    jobs: dict[WorkloadId, "ExpandedJob"] = field(default_factory=dict)
    """The custom workloads, such as JobSets, with their pod sets."""
    job_of: dict[NamespacedName, WorkloadId] = field(default_factory=dict)
    """The one of `jobs` that each pod belongs to, whether the pod is stored or new."""
    part_of: dict[WorkloadId, WorkloadId] = field(default_factory=dict)
    """The one of `jobs` that owns each Job, StatefulSet or other custom workload."""
    awaited: dict[NamespacedName, "Predecessors"] = field(default_factory=dict)
    """For the new pods that a job creates only after others."""
    unlisted: Mapping[tuple[str, str], str] | None = None
    """See `Listers`."""
    pod_groups: "dict[NamespacedName, PodGroup]" = field(default_factory=dict)
    """Kubernetes' own, with those that stand for a Job's or a Workload's. Empty if no pod is in any."""
    absent_groups: dict[NamespacedName, Outcome] = field(default_factory=dict)
    """What it means for their pods that the input lacks those groups."""

    def top_of(self, workload: Workload | CustomWorkload) -> WorkloadId:
        """The workload that a person made, which is this one or one that owns it."""
        key = id_of(workload)
        if key not in self.part_of and isinstance(workload, Workload):
            key = Expander.top_of(workload)
        seen = {key}  # owner references may go in a circle
        while (owner := self.part_of.get(key)) and owner not in seen:
            seen.add(key := owner)
        return key

    def listers(self) -> Listers:
        has_nodes = not all(map(is_assumed, self.nodes))
        return Listers([*self.namespaces, *self.others], self.listed, has_nodes, self.unlisted)

    def turns(self) -> list[Pod]:
        """The pods in the order in which they are placed.

        After those that have their node come the cluster's pending pods, by priority and age, then the displaced
        ones by priority, and then the new ones.
        """

        def turn(pod: Pod) -> tuple[int, int, str]:
            if pod.spec.node_name or pod.key in self.early or pod.key in self.daemons:
                return int(not pod.spec.node_name), 0, ""
            if pod.key in self.displaced:
                return 3, -pod.priority, ""
            return (2, -pod.priority, pod.metadata.creation_timestamp) if pod.metadata.resource_version else (4, 0, "")

        return sorted(self.pods, key=turn)


def build_scenario(
    manifests: Manifests,
    extra_nodes: Sequence[str] = (),
    what_if: WhatIf | None = None,
    sees_nodes: bool = True,
    listed: Collection[type[Object]] = (),
    owners: Sequence[Workload | CustomWorkload] = (),
    unlisted: Mapping[tuple[str, str], str] | None = None,
    configuration: Configuration = UNNAMED,
) -> Scenario:
    """Makes a scenario of the input, in which `extra_nodes` exist even if nothing names them. Raises InputError.

    Unless it `sees_nodes`, their absence is the account's doing and not the input's, and is not warned of here.
    `owners` are a live cluster's workloads. Their controllers make their pods, so only their rollouts are played.
    """
    manifests.raise_first_error()
    objects = [manifest.object for manifest in manifests.items]
    given, rest = [x for x in objects if type(x) is Pod], [x for x in objects if type(x) is not Pod]
    rest += _made_objects([*rest, *owners])
    scenario = Scenario(
        of_kind(Node, rest),
        of_kind(ResourceSlice, rest),
        of_kind(DeviceClass, rest),
        of_kind(DeviceTaintRule, rest),
        {template.key: template for template in of_kind(ResourceClaimTemplate, rest)},
        warnings=describe(_telling_findings(manifests)),
        others=[*(each for each in rest if type(each) in _CONSULTED or isinstance(each, CustomObject)), *owners],
        replaced=manifests.replaced,
        listed=listed,
        unlisted=unlisted,
        configuration=configuration,
    )
    claims = of_kind(ResourceClaim, rest)
    _check_uids(manifests.items)
    assumed = _assume_nodes(scenario, given, extra_nodes, sees_nodes)
    _assume_namespaces(scenario, manifests.items)
    scenario.stored = {pod.key for pod in given if pod.metadata.resource_version or pod.spec.node_name}
    given = _with_priorities(given, scenario)
    gone = scenario.drained = what_if.drained(scenario.nodes) if what_if else set()
    scenario.displaced = {x.key: x for x in given if x.spec.node_name in gone and not x.finished} if gone else {}
    scenario.stored -= scenario.displaced.keys()
    old_nodes = {node.name for node in scenario.nodes}
    if what_if:
        before = ClusterObjects(scenario.nodes, scenario.slices, given, claims, scenario.others, scenario.templates)
        after = what_if.applied_to(before, of_kind(Workload, rest), gone)
        scenario.nodes, scenario.slices, given, claims, scenario.others, _ = after
        added = iter([node.name for node in after.nodes if node.name not in old_nodes])
        scenario.copies = {name: list(islice(added, number)) for name, number in what_if.add_nodes.items()}
        kept = set(map(id, after.others))
        specs = {each.key: each.spec for each in claims}
        outdated = (each for each in before.claims if specs[each.key] is not each.spec)
        scenario.replaced = [*scenario.replaced, *outdated, *(each for each in before.others if id(each) not in kept)]
    scenario.leaving = {pod.key for pod in given if pod.metadata.deletion_timestamp}
    scenario.consumers = {
        claim.key: [each.name for each in claim.status.reserved_for] for claim in claims if claim.status.reserved_for
    }
    pods = [with_identity(pod) for pod in _expand(manifests.items, given, scenario, old_nodes)]
    pods, claims = _in_groups(scenario, pods, claims)
    pods, scenario.claims = settle(pods, claims)
    scenario.ended = [pod for pod in pods if pod.is_done]
    _sort_out_bound_pods(scenario, [pod for pod in pods if not pod.is_done] if scenario.ended else pods)
    if copies := {name for names in scenario.copies.values() for name in names}:
        daemons = (x for x in scenario.pods if is_copy(x) or isinstance(scenario.made_by.get(x.key), DaemonSet))
        scenario.daemons = {pod.key for pod in daemons if pin_of(pod.spec) in copies}
    scenario.asked_about = _asked_about(scenario, given)
    scenario.warnings += _label_warnings((pod for pod in scenario.pods if not pod.spec.node_name), assumed)
    return scenario


def _in_groups(
    scenario: Scenario, pods: list[Pod], claims: list[ResourceClaim]
) -> tuple[list[Pod], list[ResourceClaim]]:
    """Puts pods in Kubernetes' own groups, and gives those their claims."""
    every = scenario.configuration.release.makes_gangs_of_indexed_jobs
    jobs = {key: spec for key, spec in _job_specs(scenario) if every or spec.scheduling}
    if not jobs and not any(pod.spec.scheduling_group or pod.spec.workload_ref for pod in pods):
        return pods, claims
    from kubedevice.simulation.pod_groups import gate_warnings, link

    listers = scenario.listers()
    pods, claims, scenario.pod_groups, scenario.absent_groups = link(
        pods, claims, jobs, scenario.templates, listers, scenario.configuration
    )
    scenario.warnings += (*listers.warnings(), *gate_warnings(scenario.pod_groups, scenario.configuration))
    return pods, claims


def _job_specs(scenario: Scenario) -> Iterator[tuple[NamespacedName, WorkloadSpec]]:
    """The new pods that Jobs make, each with its Job's spec."""
    if not scenario.configuration.enables(WORKLOAD_WITH_JOB):
        return
    yield from ((key, x.pod_source[1]) for key, x in scenario.made_by.items() if isinstance(x, Job | CronJob))
    for job in scenario.jobs.values():
        spec = getattr(job.expansion.source or job.workload, "spec", None)
        specs = {each.name: each.template.spec for each in getattr(spec, "replicated_jobs", ())}
        for pod_set, pods, _ in job.members if specs else ():
            yield from ((key, specs[pod_set.name]) for key in pods if key in scenario.made_by)


def _made_objects(objects: Sequence[Object]) -> list[Object]:
    """What the controllers of custom kinds create, unless the input has it already."""
    made = {(type(x), x.key): x for each in of_kind(CustomObject, objects) for x in each.made_objects()}
    for each in objects if made else ():
        made.pop((type(each), each.key), None)
    return list(made.values())


def _telling_findings(manifests: Manifests) -> list[Finding]:
    """A stored workload has made its pods already, so nothing is lost if we cannot expand it."""
    are_all_stored = all(manifests.unexpanded.values())
    return [each for each in manifests.findings if not (are_all_stored and each.code is Code.UNKNOWN_WORKLOAD)]


def of_kind(kind: type[T], objects: Iterable[Object]) -> list[T]:
    return [obj for obj in objects if isinstance(obj, kind)]


def _with_priorities(pods: list[Pod], scenario: Scenario) -> list[Pod]:
    """A pod that has passed admission may have been written down without the priority that its class gave it."""
    filled = by_identity(partial(with_priority, listers=scenario.listers()))
    specs = (filled(x.spec) if x.spec.priority is None and x.key in scenario.stored else x.spec for x in pods)
    return [pod if spec is pod.spec else replace(pod, spec=spec) for pod, spec in zip(pods, specs, strict=True)]


def _asked_about(scenario: Scenario, given: list[Pod]) -> set[NamespacedName] | None:
    workloads = of_kind(Workload, scenario.others)
    jobs = {key for key, each in scenario.jobs.items() if each.is_applied}
    new, expander = scenario.applied | jobs, Expander(workloads, [], [])
    waiting = {pod.key for pod in scenario.pods if not pod.spec.node_name}
    displaced = {key for key, pod in scenario.displaced.items() if not belongs_to_its_node(pod)}
    asked = {key for key, workload in scenario.made_by.items() if id_of(workload) in new} | (displaced & waiting)
    for pod in given:
        if pod.metadata.resource_version and not new:
            continue
        # Without a phase, a `nodeName` is only what the pod asks for.
        is_unbound = pod.key in waiting and not (pod.spec.node_name and pod.status.phase)
        is_new = is_unbound and not pod.metadata.resource_version and not is_copy(pod)
        job = scenario.job_of.get(pod.key)
        is_of_new_job = job and (job in jobs or scenario.part_of.get(job) in jobs)
        if is_new or is_of_new_job or (new and expander.workload_of(pod) in new):
            asked.add(pod.key)
    return asked if asked or new or scenario.drained else None


def _check_uids(manifests: list[Manifest]) -> None:
    """People make a pod by copying one from a dump. Claims know their pods by uid, and would mix the two up."""
    owners: dict[str, Object] = {}
    for manifest in manifests:
        pod = manifest.object
        if isinstance(pod, Pod) and (uid := pod.metadata.uid) and (first := owners.setdefault(uid, pod)) is not pod:
            problem = invalid(
                ("metadata", "uid"), uid, f"the pod {first.full_name} has it too; remove it from the copy"
            )
            raise InputError(describe([manifest.finding(problem)])[0])


def _assume_nodes(scenario: Scenario, pods: list[Pod], extra: Sequence[str], warns: bool) -> list[str]:
    specs = [each.spec for each in scenario.slices]
    named = {spec.node_name for spec in specs}
    named |= {device.node_name for spec in specs if spec.per_device_node_selection for device in spec.devices}
    declared = {node.name for node in scenario.nodes}
    named |= {x.spec.node_name for x in pods if x.spec.node_name not in declared and x.status.phase and not x.is_done}
    tells_of_nodes = any(named) or declared or extra or Node in scenario.listed
    missing = sorted(named - declared - {""}) if tells_of_nodes else [DEFAULT_NODE]
    if Node in scenario.listed and warns:
        # The slices and pods of a deleted node stay until the controllers have caught up.
        written = {x.spec.node_name for x in scenario.slices if not x.metadata.resource_version}
        if deleted := [name for name in missing if name not in written and name not in extra]:
            scenario.warnings.append(f"the cluster has no Node {some(deleted)}, though slices or pods name it")
            scenario.nodes += (closed(Node(ObjectMeta(name)), UNREACHABLE) for name in deleted)
            missing = [name for name in missing if name in written or name in extra]
    if (unexpected := [name for name in missing if name not in extra]) and warns:
        scenario.warnings.append(
            f"{_NO_NODE_DECLARED} for {some(unexpected)}: assuming unlimited CPU and memory, "
            "and any labels that a pod selects"
        )
    assumed = sorted({*missing, *extra} - declared)
    scenario.nodes += map(assumed_node, assumed)
    return [name for name in assumed if name not in unexpected and warns]


def _assume_namespaces(scenario: Scenario, manifests: list[Manifest]) -> None:
    rest = [each for each in manifests if type(each.object) is not Pod]
    declared = {each.object.name: each.object for each in rest if isinstance(each.object, Namespace)}
    missing = sorted({each.object.metadata.namespace for each in manifests} - declared.keys() - {""})
    wants_admin = set()
    for manifest in rest:
        obj = manifest.object
        problems = admin_access_problems(
            obj, declared[obj.namespace].metadata.labels if obj.namespace in declared else {}
        )
        # The label is checked on creation, so a stored object may outlive it.
        if problems and obj.namespace in declared and not obj.metadata.resource_version:
            raise InputError(describe([manifest.finding(problems[0])])[0])
        if problems and not (isinstance(obj, ResourceClaim) and obj.metadata.resource_version):
            wants_admin.add(obj.namespace)
    if missing and Namespace not in scenario.listed:
        scenario.warnings += _namespace_warnings(missing, wants_admin, manifests if declared else [])
    assumed = map(assumed_namespace, missing)
    ending = [name for name, each in declared.items() if _is_terminating(each)]
    new = (each.object for each in manifests if not each.object.metadata.uid)
    if ending and (in_use := sorted({each.namespace for each in new} & set(ending))):
        scenario.warnings.append(f"the namespace {some(in_use)} is being deleted: a real cluster would refuse new pods")
    scenario.terminating = set(ending)
    for name in ending:
        declared[name] = Namespace(replace(declared[name].metadata, deletion_timestamp=""))
    scenario.namespaces = [*declared.values(), *assumed]


def _namespace_warnings(missing: list[str], wants_admin: set[str], manifests: list[Manifest]) -> Iterator[str]:
    """A missing namespace matters to a claim with admin access, and to those of `manifests` that are to be created."""
    created_in = {each.object.namespace for each in manifests if not each.object.metadata.resource_version}
    if names := [name for name in missing if name in wants_admin]:
        yield f"no Namespace is declared for {some(names)}: assuming it allows admin access"
    if names := [name for name in missing if name in created_in and name != "default" and name not in wants_admin]:
        yield f"no Namespace is declared for {some(names)}, though others are: assuming it exists"


def _is_terminating(namespace: Namespace) -> bool:
    return bool(namespace.metadata.deletion_timestamp) or namespace.status.get("phase") == "Terminating"


def _expand(manifests: list[Manifest], given: list[Pod], scenario: Scenario, old_nodes: set[str]) -> list[Pod]:
    """Applies the workloads, and returns the given pods with those that are only added."""
    objects = [manifest.object for manifest in manifests]
    workloads, custom, jobs = of_kind(Workload, scenario.others), of_kind(CustomWorkload, scenario.others), None
    if custom:
        from kubedevice.simulation.jobs import JobExpander

        jobs = JobExpander(scenario.others, scenario.replaced, given, listers := scenario.listers())
        workloads = list(filter(jobs.makes_own_pods, workloads))
    nodes = [node for node in scenario.nodes if node.name not in scenario.drained]
    applying = Applying(objects, scenario.replaced, workloads, given, nodes)
    scenario.warnings += applying.warnings
    if not workloads and not jobs:
        return given
    pods, unlisted = [], {pod.key: pod for pod in given}
    for manifest in manifests:
        if isinstance(manifest.object, Pod) and manifest.object.key in unlisted:
            pods.append(unlisted.pop(manifest.object.key))
        elif isinstance(workload := manifest.object, Workload | CustomWorkload):
            try:
                if isinstance(workload, CustomWorkload):
                    made = jobs.apply(workload, applying.expander) if jobs else []
                else:
                    made = applying.apply(workload) if not jobs or jobs.makes_own_pods(workload) else []
            except TooManyPods as error:
                path = workload.pod_source[0] if isinstance(workload, Workload) else ("spec",)
                problem = Problem(path, ErrorType.TOO_MANY, str(error))
                raise InputError(describe([manifest.finding(problem)])[0]) from None
            pods += made
            scenario.made_by |= {pod.key: workload for pod in made}
    if jobs:
        for each in custom:
            if id_of(each) not in jobs.jobs:  # it is a live cluster's, whose controller makes its pods
                jobs.apply(each, applying.expander, makes_pods=False)
        scenario.jobs, scenario.job_of, scenario.part_of = jobs.jobs, jobs.job_of, jobs.part_of
        scenario.others += jobs.volume_claims
        scenario.awaited = jobs.awaited
        scenario.warnings += listers.warnings()
    applying.follow_the_others(old_nodes)
    scenario.applied, scenario.wanted = applying.applied, applying.wanted
    scenario.rollouts, scenario.refused_edits = applying.rollouts, applying.refused_edits
    return [*unlisted.values(), *pods]


def _sort_out_bound_pods(scenario: Scenario, pods: list[Pod]) -> None:
    """A `nodeName` is a fact about a pod that came from a server with all its claims, and otherwise a request_spec."""
    unallocated, incomplete, lost = [], [], []
    nodes = {node.name for node in scenario.nodes}
    costly = cache(lambda: costly_devices(each.spec for each in scenario.slices))
    for pod in pods:
        has_claims = pod.spec.resource_claims or pod.status.extended_resource_claim_status
        if pod.spec.node_name and pod.status.phase and not has_claims:
            scenario.pods.append(pod)
            continue
        claims = _allocated_claims(scenario, pod) if pod.spec.node_name else None
        if claims is not None and pod.status.phase:
            scenario.claims |= {claim.key: reserved(claim, pod) for claim in claims}
            is_by_hand = claims and not pod.metadata.resource_version
            scenario.pods.append(_with_costs(scenario, pod, costly()) if is_by_hand and costly() else pod)
            continue
        if pod.spec.node_name:
            if claims is not None:
                scenario.early.add(pod.key)
            elif not pod.status.phase:
                unallocated.append(pod.full_name)
            else:
                incomplete.append(pod.full_name)
            if pod.spec.node_name not in nodes and not pod.metadata.resource_version:
                lost.append(f"{pod.spec.node_name} (for {pod.full_name})")
            scenario.pinned[pod.key] = pod.spec
            pod = replace(pod, spec=requesting_its_node(pod.spec))
        kept = pod.status.resource_claim_statuses, pod.status.nominated_node_name
        scenario.pods.append(
            replace(pod, status=PodStatus(resource_claim_statuses=kept[0], nominated_node_name=kept[1]))
        )
    if lost:
        scenario.warnings.append(f"there is no node {some(lost)}")
    if incomplete:
        scenario.warnings.append(
            f"{some(incomplete)}: bound, but with a claim that the input lacks or shows unallocated; "
            "allocating it anew, perhaps to other devices than it really has"
        )
    if unallocated:
        scenario.warnings.append(
            f"{some(unallocated)}: on a real cluster `nodeName` bypasses the scheduler, so nothing would allocate "
            "the claims; use a `nodeSelector`"
        )


def _with_costs(scenario: Scenario, pod: Pod, devices: CostlyDevices) -> Pod:
    """A running pod that was written by hand, with what its scheduler would have recorded of its devices' cost."""
    claims = {name: x for name, x in existing_claims(pod, scenario.claims, scenario.templates).items() if x}
    held = {name: each.status.allocation for name, each in claims.items() if each.status.allocation}
    with suppress(UnknownCost):
        costs = pod.status.node_costs or claim_statuses(pod.spec, claims, held, devices, scenario.configuration.release)
        pod = replace(pod, status=replace(pod.status, node_allocatable_resource_claim_statuses=costs))
    return pod


def _allocated_claims(scenario: Scenario, pod: Pod) -> list[ResourceClaim] | None:
    try:
        claims = existing_claims(pod, scenario.claims, scenario.templates).values()
    except MissingClaim:
        return None
    allocated = [claim for claim in claims if claim and claim.status.allocation]
    return allocated if len(allocated) == len(claims) else None
